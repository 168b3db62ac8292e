"""The `roads` and `surroundings` stages: read the map's layers around the objects."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import shapely

from groundsight._progress import show_progress
from groundsight.io.integrity import is_file_complete
from groundsight.io.parquet import open_batch_writer
from groundsight.objects.extent import CONTEXT_RADIUS_M, buffer_area
from groundsight.objects.reader import create_empty_road_table, read_road_batches
from groundsight.objects.surroundings import (
    create_empty_surroundings_table,
    read_surroundings_batches,
)
from groundsight.options import MAX_RANGE_M
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.tables import compute_picture_surroundings
from groundsight.workspace import Summary, layout

type _Reader = Callable[[Path, shapely.Geometry | None], Iterable[pa.Table]]

_READERS: dict[str, tuple[_Reader, Callable[[], pa.Table]]] = {
    layout.ROADS: (read_road_batches, create_empty_road_table),
    layout.SURROUNDINGS: (read_surroundings_batches, create_empty_surroundings_table),
}


def write_roads(context: StageContext) -> Summary:
    """Write the roads. If the map file no longer exists, the stored ones are kept."""
    with show_progress("Reading the roads"):
        return _update_table(context, layout.ROADS)


def write_surroundings(context: StageContext) -> Summary:
    """Write the railways, sites and points. Without the map file, the stored ones are kept."""
    with show_progress("Reading the surroundings"):
        return _update_table(context, layout.SURROUNDINGS)


def copy_map_layers(
    context: StageContext, table: str, map_file: Path | None, within: shapely.Geometry | None
) -> Summary:
    """Write `table` from the part of `map_file` that intersects `within`; empty without a file."""
    read_batches, create_empty_table = _READERS[table]
    with open_batch_writer(context.get_output_path(table)) as write_batch:
        write_batch(create_empty_table())
        for batch in read_batches(map_file, within) if map_file else ():
            write_batch(batch)
    return {}


def _update_table(context: StageContext, table: str) -> Summary:
    if (map_file := Path(context.options.map_file)).exists():
        return copy_map_layers(context, table, map_file, _compute_extent(context))
    is_stored = is_file_complete(context.get_output_path(table))
    return {} if is_stored else copy_map_layers(context, table, None, None)


def _compute_extent(context: StageContext) -> shapely.Geometry | None:
    """Return an area that covers the objects' context and cameras, or None for the whole file."""
    if area := shapely.from_wkb(context.options.area):
        return buffer_area(area, max(CONTEXT_RADIUS_M, MAX_RANGE_M))
    if context.options.near_pictures:
        return compute_picture_surroundings(context, CONTEXT_RADIUS_M)
    return None
