"""The `context_features` stage: measure each building's footprint and surroundings once."""

from collections import Counter
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import shapely

from groundsight.errors import InputError
from groundsight.evidence.context.blocks import BLOCK_COLUMN, compute_blocks
from groundsight.evidence.context.features import compute_context_features, compute_polygon_mask
from groundsight.evidence.context.surroundings import Surroundings, detect_available_layers
from groundsight.io.parquet import match_bounds, read_batches, read_matching_rows
from groundsight.objects.categories import LAYERS, TAG_CATEGORIES, Layer
from groundsight.objects.extent import CONTEXT_RADIUS_M, compute_covering_boxes
from groundsight.pipeline import tiling
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.stages.evidence import BATCH_COLUMN
from groundsight.workspace import Summary, layout

_BOUNDS_COLUMNS = ["west", "south", "east", "north"]
_MAX_THREAD_COUNT = 4  # each holds a batch and its surroundings in memory


def write_context_features(context: StageContext) -> Summary:
    """Write the features of every building, and return the layers that the map has."""
    paths = {name: context.get_path(name) for name in context.inputs}
    layers = _detect_layers(context)
    with tiling.open_tile_directory(context) as directory:
        tiles = []  # each is the range of one batch index
        for batch_index, objects in enumerate(tiling.iterate_object_batches(context)):
            tiles.append(tiling.Tile(batch_index, batch_index + 1, directory))
            _list_targets(objects).to_parquet(_get_targets_path(tiles[-1]), index=False)
        if not tiles:
            raise InputError(
                "No class of `classes` (--classes) applies to any object of the map: give a class "
                "set for its kind of objects, buildings or sites."
            )
        measure_tile = partial(_measure_tile, paths, layers)
        context.executor.map_tiles(
            "Measuring the buildings' context",
            measure_tile,
            tiles,
            max_thread_count=_MAX_THREAD_COUNT,
        )
        tiling.merge_tile_outputs(tiles, context.get_output_path(layout.CONTEXT_FEATURES))
    return {"layers": [layer for layer in LAYERS if layer in layers]}


def _detect_layers(context: StageContext) -> frozenset[Layer]:
    counts: Counter[Layer] = Counter()
    for batch in read_batches(context.get_path(layout.SURROUNDINGS), ["layer"]):
        counts.update(batch["layer"].value_counts().to_dict())
    for batch in read_batches(context.get_path(layout.ROADS), ["highway"]):
        counts["roads"] += int(batch["highway"].isin(TAG_CATEGORIES["roads"]["highway"]).sum())
    return detect_available_layers(context.get_stage_summary("objects")["buildings"], counts)


def _get_targets_path(tile: tiling.Tile) -> Path:
    return tile.output_path.with_suffix(".targets")


def _list_targets(objects: pd.DataFrame) -> pd.DataFrame:
    """Return the ids and bounds of the buildings; a tile reads their shapes with the neighbours."""
    shapes = objects["geometry"].to_numpy()
    targets = pd.DataFrame(shapely.bounds(shapes), objects["object_id"], _BOUNDS_COLUMNS)
    is_building = (objects["kind"] == "building").to_numpy()
    return targets[is_building & compute_polygon_mask(shapes)].reset_index()


def _measure_tile(paths: dict[str, Path], layers: frozenset[Layer], tile: tiling.Tile) -> None:
    targets = pd.read_parquet(_get_targets_path(tile))
    boxes = compute_covering_boxes(targets[_BOUNDS_COLUMNS].to_numpy(), CONTEXT_RADIUS_M)
    is_nearby = match_bounds(*boxes)
    is_building = is_nearby & (pc.field("kind") == "building")
    buildings = pd.concat(
        read_matching_rows(paths[name], is_building, ["object_id", "geometry"])
        for name in (layout.OBJECTS, layout.NEIGHBOURS)
        if name in paths
    )
    others = read_matching_rows(paths[layout.SURROUNDINGS], is_nearby)
    surroundings = Surroundings(
        buildings,
        roads=read_matching_rows(paths[layout.ROADS], is_nearby, ["highway", "geometry"]),
        railways=others[others["layer"] == "railways"],
        sites=others[others["layer"] == "sites"],
        points=others[others["layer"] == "points"],
        available_layers=layers,
    )
    targets = targets[["object_id"]].merge(buildings, on="object_id")
    keys = {
        "object_id": targets["object_id"],
        BATCH_COLUMN: tile.start,
        BLOCK_COLUMN: compute_blocks(targets["geometry"].to_numpy()),
    }
    tile.write_output(pd.DataFrame(keys).join(compute_context_features(targets, surroundings)))
