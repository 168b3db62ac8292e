"""The `select_views` stage: keep the views that are large enough, with their crop geometry."""

from functools import partial
from pathlib import Path

from groundsight.geometry.linking import compute_link_margin_m
from groundsight.geometry.view_selection import build_candidate_views
from groundsight.pipeline import tiling
from groundsight.pipeline.stage import StageContext
from groundsight.schemas import normalize_objects, select_usable_pictures
from groundsight.workspace import Summary, layout


def write_candidate_views(context: StageContext) -> Summary:
    """Write the candidate views. They are computed per camera tile, but indexed by their object."""
    paths = context.get_path(layout.OBJECTS), context.get_path(layout.VIEWS)
    select_in_tile = partial(
        _select_in_tile, *paths, compute_link_margin_m(context.options.linking)
    )
    with tiling.open_picture_tiles(context) as tiles:
        view_counts = context.executor.map_tiles("Selecting views", select_in_tile, tiles)
        tiling.merge_tile_outputs(tiles, context.get_output_path(layout.CANDIDATE_VIEWS))
    return {"views": sum(view_counts)}


def _select_in_tile(
    objects_path: Path, views_path: Path, margin_m: float, tile: tiling.Tile
) -> int:
    pictures = tile.read_pictures()
    objects = normalize_objects(tiling.read_nearby_rows(objects_path, pictures, margin_m))
    views = tile.read_rows(views_path)
    candidates = build_candidate_views(views, objects, select_usable_pictures(pictures))
    camera_codes = pictures.set_index("picture_id")[tiling.MORTON_COLUMN]
    candidates[tiling.CAMERA_MORTON_COLUMN] = candidates["picture_id"].map(camera_codes).astype(int)
    tile.write_output(candidates.sort_values(tiling.MORTON_COLUMN, kind="stable"))
    return len(candidates)
