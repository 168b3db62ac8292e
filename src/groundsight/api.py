"""`map_uses`: the whole job from a caller's tables to a table of uses."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight._typing import AnyPath
from groundsight.classification.classifier import check_selected_model
from groundsight.classification.predictions import assign_status
from groundsight.commands.arguments import configure_classification, read_model_classes
from groundsight.errors import InputError
from groundsight.geometry.morton import compute_shape_morton_codes
from groundsight.geometry.repair import repair_objects
from groundsight.io.parquet import convert_to_arrow, open_batch_writer, read_batches
from groundsight.models.encoder import open_encoder
from groundsight.objects.column_mapping import find_levels_column
from groundsight.objects.extent import compute_covering_boxes
from groundsight.objects.levels import normalize_levels
from groundsight.objects.provenance import find_source_file, resolve_classes
from groundsight.objects.user_columns import join_user_columns
from groundsight.options import (
    MAX_RANGE_M,
    ClassifyOptions,
    EncoderOptions,
    LinkOptions,
    Rule,
    create_type_error,
)
from groundsight.pipeline.graph import build_stage_graph
from groundsight.pipeline.link_diagnostics import require_usable_pictures
from groundsight.pipeline.runner import update_stages
from groundsight.pipeline.settings import Settings
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.stages.objects import write_object_table
from groundsight.pipeline.stages.surroundings import copy_map_layers
from groundsight.pipeline.tiling import OBJECTS_PER_BATCH
from groundsight.schemas import (
    OBJECT_COLUMNS,
    PICTURE_COLUMNS,
    SUBJECT_COLUMNS,
    WGS84,
    normalize_objects,
    select_usable_pictures,
)
from groundsight.taxonomy import ClassesInput
from groundsight.workspace import Summary, layout, open_workspace


def map_uses(
    objects: gpd.GeoDataFrame,
    pictures: pd.DataFrame | None = None,
    classes: ClassesInput | None = None,
    *,
    model: AnyPath | None = None,
    rule: str = LinkOptions.rule,
    range_m: float | None = None,
    roads: gpd.GeoDataFrame | None = None,
    min_confidence: float = ClassifyOptions.min_confidence,
    max_views: int = ClassifyOptions.max_views,
    encoder: AnyPath = EncoderOptions.encoder,
    precision: str = EncoderOptions.precision,
    device: str = EncoderOptions.device,
) -> gpd.GeoDataFrame:
    """Return the use of each object. It runs the stages of `run_map` in a temporary directory.

    Args:
        objects: From `read_objects`, or any table with `object_id`, polygons and a CRS.
        pictures: From `read_pictures`, or any table with `picture_id`, `path`, `lon`, `lat` and
            `heading` in degrees. Without pictures, uses come from labels and context alone.
        classes: A built-in class set's name, a class file, class names or a class set. The default
            is the trained model's, else the one that `objects` was read with.
        model: A trained model's directory, or "zero-shot". By default, a head is trained on the
            labels and used if it beats zero-shot.
        rule: The link rule: "visible", "line-of-sight" or "facade".
        range_m: The rule's range in metres; by default, its own.
        roads: The roads for the rule "facade" and, if they have `highway`, for context. By
            default, they come from the file of `objects`, as land use and points always do.
        min_confidence: The confidence, from 0 to 1, below which an object is "uncertain".
        max_views: The number of views per object that are pooled.
        encoder: The encoder's name on the Hugging Face hub, or its directory.
        precision: "auto", "int8", "float32", "float16" or "bfloat16".
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        A row per object in WGS 84, with the columns of the layer `uses` in map.gpkg, and the
        caller's own. These and `object_id` keep their dtypes.

    Raises:
        InputError: A table lacks a column or has an invalid value, or no picture shows an object.
        ModelError: A model cannot be loaded, or does not match the classes or the encoder.
    """
    _check_table_types(objects, pictures, roads)
    options = ClassifyOptions(min_confidence, max_views, model)
    encoding = EncoderOptions(os.fspath(encoder), precision, device)
    caller_objects = objects
    classes = read_model_classes(model) if classes is None else classes
    if "levels" not in objects and (levels_column := find_levels_column(objects)):
        objects = objects.assign(levels=objects[levels_column])
    objects, class_set = resolve_classes(normalize_levels(objects), classes)
    settings = Settings(
        classes=class_set,
        picture_sources=() if pictures is None else ("pictures",),  # any name enables their stages
        linking=LinkOptions(rule, range_m),
        **configure_classification(options, encoding),
    )
    if options.model_directory and pictures is not None:
        check_selected_model(options, class_set, open_encoder(settings.encoding))
    needs_roads = rule == Rule.FACADE and roads is None and pictures is not None
    source_file = find_source_file(objects, needs_roads=needs_roads)
    objects = repair_objects(normalize_objects(objects))
    if objects.empty:
        raise InputError("`objects` has no row with a polygon: pass at least one footprint.")
    boxes = compute_covering_boxes(objects.bounds.dropna().to_numpy(), MAX_RANGE_M)
    copy_layers = partial(
        copy_map_layers, map_file=source_file, within=shapely.union_all(shapely.box(*boxes.T))
    )
    writers: dict[str, Callable[[StageContext], Summary]] = {
        "objects": partial(_write_objects, objects),
        "roads": partial(copy_layers, table=layout.ROADS),
        "surroundings": partial(copy_layers, table=layout.SURROUNDINGS),
    }
    if pictures is not None:
        writers["pictures"] = partial(_write_pictures, pictures)
    if roads is not None:
        writers["roads"] = partial(_write_roads, roads)
    stages = [
        replace(stage, run=writers[stage.name], fingerprint=None)
        if stage.name in writers
        else stage
        for stage in build_stage_graph()
    ]
    with (
        tempfile.TemporaryDirectory(prefix="groundsight-") as directory,
        open_workspace(directory, create=True) as workspace,
    ):
        update_stages(workspace, stages, ["classify"], settings)
        predictions = pd.concat(
            read_batches(workspace.root / layout.PREDICTIONS), ignore_index=True
        )
    rows = pd.Index(predictions["object_id"]).get_indexer(objects["object_id"])
    uses = assign_status(predictions.take(rows[rows >= 0]).reset_index(drop=True), min_confidence)
    return join_user_columns(uses, caller_objects)


def _check_table_types(objects: object, pictures: object, roads: object) -> None:
    if not isinstance(objects, gpd.GeoDataFrame):
        raise create_type_error("objects", objects, "a GeoDataFrame, as from read_objects()")
    if not isinstance(pictures, pd.DataFrame | None):
        raise create_type_error("pictures", pictures, "a DataFrame, as from read_pictures()")
    if not isinstance(roads, gpd.GeoDataFrame | gpd.GeoSeries | None):
        raise create_type_error("roads", roads, "a GeoDataFrame, as from read_roads()")


def _write_objects(objects: gpd.GeoDataFrame, context: StageContext) -> Summary:
    objects = objects[[*OBJECT_COLUMNS, "geometry"]]
    if len(objects) > OBJECTS_PER_BATCH:  # a compact batch has few neighbours to read
        objects = objects.take(np.argsort(compute_shape_morton_codes(objects.geometry.array)))
    return write_object_table(context, [convert_to_arrow(objects)])


def _write_pictures(pictures: pd.DataFrame, context: StageContext) -> Summary:
    usable = select_usable_pictures(pictures).filter([*PICTURE_COLUMNS, *SUBJECT_COLUMNS])
    require_usable_pictures(pictures)
    if usable.empty:
        raise InputError("No row of `pictures` has a position (no_position): give `lon` and `lat`.")
    context.write_table(layout.PICTURE_LIST, usable.assign(skip_reason=usable["skip_reason"][:0]))
    return {}


def _write_roads(roads: gpd.GeoDataFrame, context: StageContext) -> Summary:
    lines = (roads.to_crs(WGS84) if roads.crs else roads).geometry.array
    columns = pd.DataFrame(roads).reindex(columns=["highway"]).astype("str")
    with open_batch_writer(context.get_output_path(layout.ROADS)) as write_batch:
        write_batch(gpd.GeoDataFrame(columns, geometry=lines))
    return {}
