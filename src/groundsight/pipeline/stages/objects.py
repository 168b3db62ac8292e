"""The `objects` stage: read and label the buildings and sites of the map file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import shapely

from groundsight._progress import show_progress
from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.parquet import open_batch_writer
from groundsight.objects.extent import buffer_area, compute_area_km2, format_bbox
from groundsight.objects.feature_buffer import FILE_ORDER_COLUMN
from groundsight.objects.polygons import compute_intersects_mask
from groundsight.objects.reader import read_object_batches
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.tables import compute_picture_surroundings
from groundsight.workspace import Summary, layout


def write_objects(context: StageContext) -> Summary:
    """Write the objects, their class set, and the area with the buildings that border on it."""
    options, path = context.options, Path(context.options.map_file)
    if not path.exists():
        raise InputError(
            f"The map file {path} no longer exists: run `groundsight map` with its new path."
        )
    area, within = shapely.from_wkb(options.area), None
    if area:
        within = buffer_area(area)
    elif options.near_pictures:
        within = compute_picture_surroundings(context)
    with show_progress("Reading the map"):
        batches, attributes = read_object_batches(path, options.classes, within, options.footprints)
        tables = (batch.drop_columns(FILE_ORDER_COLUMN) for batch in batches)
        counts = write_object_table(
            context, _clip_to_area(context, tables, area) if area else tables
        )
    area_summary = None
    if area:
        with write_atomically(context.get_output_path(layout.AREA)) as temporary_path:
            temporary_path.write_text(shapely.to_geojson(area), encoding="utf-8")
        area_summary = {"km2": round(compute_area_km2(area), 4), "bounds": list(area.bounds)}
    return {**counts, **attributes, "near_pictures": options.near_pictures, "area": area_summary}


def _clip_to_area(
    context: StageContext, batches: Iterable[pa.Table], area: shapely.Geometry
) -> Iterator[pa.Table]:
    """Yield the objects that intersect `area`, and store the other buildings as its neighbours."""
    with open_batch_writer(context.get_output_path(layout.NEIGHBOURS)) as write_neighbours:
        has_objects = False
        for batch in batches:
            is_inside = compute_intersects_mask(batch, area)
            has_objects |= bool(is_inside.any())
            write_neighbours(batch.filter(~is_inside & batch["blocks_view"].to_numpy()))
            yield batch.filter(is_inside)
        if not has_objects:
            raise InputError(
                f"The map has no building or site in the area {format_bbox(area)} (W,S,E,N), "
                "only around it: give a larger area."
            )


def write_object_table(context: StageContext, batches: Iterable[pa.Table]) -> Summary:
    """Write `batches` as the objects table, and the class set beside it. Return their counts."""
    kinds: Counter[str] = Counter()
    labels: Counter[str] = Counter()
    with open_batch_writer(context.get_output_path(layout.OBJECTS)) as write_batch:
        for batch in batches:
            write_batch(batch)
            kinds.update(batch["kind"].to_pandas().value_counts().to_dict())
            labels.update(batch["label"].to_pandas().value_counts().to_dict())
    with write_atomically(context.get_output_path(layout.CLASSES)) as temporary_path:
        temporary_path.write_text(context.options.classes.model_dump_json(indent=1), "utf-8")
    return {
        "objects": kinds.total(),
        "buildings": kinds["building"],
        "sites": kinds["site"],
        "labels": dict(labels.most_common()),
        "unlabelled": kinds.total() - labels.total(),
    }
