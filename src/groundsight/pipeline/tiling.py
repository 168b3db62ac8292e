"""Splitting a stage's work into tiles and batches, so that no table has to fit in memory.

A tile is a range of Morton codes. Its function reads the stage's inputs and writes one temporary
file, so tiles can run in any order, on any node, and more than once.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely

from groundsight.geometry.geodesy import compute_search_boxes
from groundsight.geometry.morton import (
    DISTRICT_CELL_BITS,
    STREET_CELL_BITS,
    MortonCodeArray,
    compute_morton_codes,
    compute_tile_starts,
)
from groundsight.io.atomic_write import TEMPORARY_PREFIX
from groundsight.io.parquet import (
    ROWS_PER_BATCH,
    open_batch_writer,
    read_batches,
    read_matching_rows,
    read_rows_in_bounds,
)
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.tables import read_classes, read_usable_pictures
from groundsight.schemas import PICTURE_COLUMNS, SUBJECT_COLUMNS, normalize_objects
from groundsight.workspace import layout

PICTURES_PER_TILE = 10_000
OBJECTS_PER_BATCH = 20_000  # the embeddings of their views take 200 MB at most
MORTON_COLUMN = "place"  # the documented name in views.parquet
CAMERA_MORTON_COLUMN = "camera_morton_code"  # in candidate views, which are indexed by object
_MORTON_CODE_LIMIT = 2**62


class Tile(NamedTuple):
    """The Morton codes from `start` up to but not including `end`."""

    start: int
    end: int
    directory: Path  # temporary, shared by the tiles of one stage

    @property
    def output_path(self) -> Path:
        """The tile's own output file."""
        return self.directory / f"{self.start}.parquet"

    def read_rows(self, path: Path) -> pd.DataFrame:
        """Return the rows of the table at `path` whose Morton code is in the tile."""
        return read_matching_rows(path, match_morton_range(self.start, self.end))

    def read_pictures(self) -> pd.DataFrame:
        """Return the usable pictures of a tile from `open_picture_tiles`."""
        return self.read_rows(self.directory / layout.PICTURE_LIST)

    def write_output(self, rows: pd.DataFrame) -> None:
        """Store the tile's share of the stage's output table."""
        with open_batch_writer(self.output_path) as write_batch:
            write_batch(rows)


def match_morton_range(start: int, end: int) -> pc.Expression:
    """Return a Parquet filter for Morton codes in [start, end), which prunes row groups."""
    return (pc.field(MORTON_COLUMN) >= start) & (pc.field(MORTON_COLUMN) < end)


@contextmanager
def open_tiles(context: StageContext, starts: MortonCodeArray) -> Iterator[list[Tile]]:
    """Yield a tile for each of the ascending Morton codes `starts`, and clean up their files."""
    ends = [*starts[1:].tolist(), _MORTON_CODE_LIMIT]
    with open_tile_directory(context) as directory:
        yield [Tile(*span, directory) for span in zip(starts.tolist(), ends, strict=True)]


@contextmanager
def open_tile_directory(context: StageContext) -> Iterator[Path]:
    """Yield a temporary directory in the workspace, which every node can access."""
    with tempfile.TemporaryDirectory(
        prefix=TEMPORARY_PREFIX, dir=context.root, ignore_cleanup_errors=True
    ) as directory:
        yield Path(directory)


@contextmanager
def open_picture_tiles(context: StageContext) -> Iterator[list[Tile]]:
    """Yield tiles that partition the usable pictures by camera position."""
    # A user's own columns are left out: the first batch might not reveal their types.
    pictures = read_usable_pictures(context, [*PICTURE_COLUMNS, *SUBJECT_COLUMNS])
    codes = compute_morton_codes(*pictures[["lon", "lat"]].fillna(0).to_numpy(float).T)
    starts = compute_tile_starts(
        codes,
        min(PICTURES_PER_TILE, len(codes) / context.executor.min_tile_count),
        min_cell_bits=STREET_CELL_BITS,
        max_cell_bits=DISTRICT_CELL_BITS,
    )
    with open_tiles(context, starts) as tiles:
        order = np.argsort(codes, kind="stable")
        with open_batch_writer(tiles[0].directory / layout.PICTURE_LIST) as write_batch:
            for rows in np.array_split(order, len(order) // ROWS_PER_BATCH + 1):
                write_batch(pictures.take(rows).assign(**{MORTON_COLUMN: codes[rows]}))
        del pictures, codes, order  # they grow with the region
        yield tiles


def read_nearby_rows(path: Path, pictures: pd.DataFrame, margin_m: float) -> gpd.GeoDataFrame:
    """Return the rows of the GeoParquet table at `path` within `margin_m` of the cameras."""
    lon, lat = pictures[["lon", "lat"]].fillna(0).to_numpy(float).T
    boxes = compute_search_boxes(lon, lat, margin_m)[1]
    return read_rows_in_bounds(path, shapely.total_bounds(boxes))


def merge_tile_outputs(tiles: Sequence[Tile], path: Path) -> None:
    """Concatenate the outputs of `tiles` into the table at `path`."""
    files = [tile.output_path for tile in tiles]
    # An empty table may lack column types, so it sets the schema only if all are empty.
    nonempty_files = [file for file in files if pq.read_metadata(file).num_rows]
    with open_batch_writer(path) as write_batch:
        for file in nonempty_files or files[:1]:
            write_batch(pq.read_table(file))


def iterate_object_batches(context: StageContext) -> Iterator[gpd.GeoDataFrame]:
    """Yield the objects that some class applies to, in the same batches for every stage."""
    classes = read_classes(context)
    for stored in read_batches(context.get_path(layout.OBJECTS), batch_size=OBJECTS_PER_BATCH):
        kinds = [kind for kind in stored["kind"].unique() if classes.for_kind(kind)]
        if kinds:
            yield normalize_objects(stored[stored["kind"].isin(kinds)])
