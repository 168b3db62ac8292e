"""The `link` stage: find the objects that each picture shows."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groundsight.geometry.linking import compute_link_margin_m, link
from groundsight.io.parquet import read_batches
from groundsight.options import LinkOptions
from groundsight.pipeline import tiling
from groundsight.pipeline.link_diagnostics import (
    NEAR_MAP_DISTANCE_M,
    create_no_links_error,
    diagnose_unlinked_pictures,
)
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.tables import read_pictures, write_skip_reasons
from groundsight.schemas import compute_membership_mask
from groundsight.workspace import Summary, layout


class _TileResult(NamedTuple):
    view_count: int
    picture_count: int
    object_hashes: NDArray[np.uint64]  # another tile may see the same objects
    skip_reasons: pd.Series  # by picture_id


def write_views(context: StageContext) -> Summary:
    """Write every view, and the reason for each picture that has none."""
    options = context.options.linking
    paths = {name: context.get_path(name) for name in context.inputs}
    with tiling.open_picture_tiles(context) as tiles:
        link_tile = partial(_link_tile, paths, options)
        results = context.executor.map_tiles("Linking pictures to objects", link_tile, tiles)
        reasons = pd.concat(result.skip_reasons for result in results)
        if not any(result.view_count for result in results):
            pictures = read_pictures(context, ["picture_id", "lon", "lat"])
            raise create_no_links_error(context.read_table(layout.OBJECTS), pictures, reasons)
        tiling.merge_tile_outputs(tiles, context.get_output_path(layout.VIEWS))
    object_hashes = np.concatenate([result.object_hashes for result in results])
    return {
        "rule": options.rule,
        "range_m": options.effective_range_m,
        "views": sum(result.view_count for result in results),
        "objects_in_view": len(np.unique(object_hashes)),
        "pictures_linked": sum(result.picture_count for result in results),
        "skipped": write_skip_reasons(context, layout.LINK_SKIPS, reasons),
    }


def _link_tile(paths: dict[str, Path], options: LinkOptions, tile: tiling.Tile) -> _TileResult:
    pictures = tile.read_pictures()
    margin_m = max(compute_link_margin_m(options), NEAR_MAP_DISTANCE_M)
    objects = occluders = tiling.read_nearby_rows(paths[layout.OBJECTS], pictures, margin_m)
    if neighbours_path := paths.get(layout.NEIGHBOURS):  # buildings outside the area still occlude
        neighbours = tiling.read_nearby_rows(neighbours_path, pictures, margin_m)
        occluders = pd.concat([objects, neighbours], ignore_index=True)
    roads = None
    if roads_path := paths.get(layout.ROADS):
        # One road from anywhere tells a tile without roads from a map without roads.
        any_road = next(read_batches(roads_path, batch_size=1), None)
        roads = pd.concat([tiling.read_nearby_rows(roads_path, pictures, margin_m), any_road])
    views = link(occluders, pictures, options.rule, range_m=options.range_m, roads=roads)
    views = views[compute_membership_mask(views["object_id"], objects["object_id"])]
    morton_codes = pictures.set_index("picture_id")[tiling.MORTON_COLUMN]
    tile.write_output(views.join(morton_codes, on="picture_id"))
    return _TileResult(
        len(views),
        views["picture_id"].nunique(),
        pd.util.hash_array(views["object_id"].unique().to_numpy(object)),
        diagnose_unlinked_pictures(objects, pictures, views),
    )
