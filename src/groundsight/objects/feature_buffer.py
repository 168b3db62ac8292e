"""Disk-backed buffers that collect map features and return spatially compact batches."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from groundsight.geometry.morton import DISTRICT_CELL_BITS, compute_cell_ids, compute_morton_codes
from groundsight.io.external_sort import ExternalSorter, concatenate_tables
from groundsight.objects.polygons import unpack_bounds
from groundsight.schemas import WGS84

FEATURE_BATCH_ROWS = 100_000
FILE_ORDER_COLUMN = "file order"  # sort key that restores the row order of the source file


class SpatiallySortedBuffer:
    """Packed shapes (see `polygons`) sorted by Morton code, and their total `bounds`."""

    def __init__(self) -> None:
        self._sorter = ExternalSorter()
        self.bounds = np.array([np.inf, np.inf, -np.inf, -np.inf])

    def __len__(self) -> int:
        return self._sorter.rows

    def add(self, packed: pa.Table, order: NDArray[np.int64] | None = None) -> None:
        """Append `packed`. `order` is each row's file order, by default the insertion order."""
        if len(packed):
            order = len(self) + np.arange(len(packed)) if order is None else order
            bounds = unpack_bounds(packed)
            self.bounds[:2] = np.minimum(self.bounds[:2], bounds[:2].min(axis=1))
            self.bounds[2:] = np.maximum(self.bounds[2:], bounds[2:].max(axis=1))
            self._sorter.add(
                packed.append_column(FILE_ORDER_COLUMN, [order]), compute_morton_codes(*bounds[:2])
            )

    def iter_batches(self) -> Iterator[pa.Table]:
        """Yield spatially compact batches. If all rows fit in one, it is in file order."""
        for batch in self._sorter.iter_batches(FEATURE_BATCH_ROWS):
            yield batch.sort_by(FILE_ORDER_COLUMN) if len(batch) == len(self) else batch


class FeatureBuffer:
    """The WGS 84 areas and points of a map, with one text column per OSM key.

    `skipped` counts dropped features by reason. `from_osm` is whether OSM attribution is required.
    """

    def __init__(self, *, from_osm: bool) -> None:
        # Also has the columns object_id, kind and, for user-supplied footprints, given_label.
        self.areas = SpatiallySortedBuffer()
        self.skipped: Counter[str] = Counter()
        self.from_osm = from_osm
        self.crs = WGS84  # of the source file
        self.id_column: str | None = "osm_id"  # None if the ids are row numbers
        # The name in the objects table, by column of `areas` that is copied there.
        self.copied_columns: dict[str, str] = {}
        self._points = ExternalSorter(indexed=("lon", "lat"))

    def add_points(self, tags: pa.Table, lon_lat: NDArray[np.float64]) -> None:
        """Add the points within the total bounds of the areas, which must be added first."""
        bounds = self.areas.bounds
        in_bounds = ((lon_lat >= bounds[:2]) & (lon_lat <= bounds[2:])).all(axis=1)
        lon, lat = lon_lat[in_bounds].T
        points = tags.filter(in_bounds).append_column("lon", [lon]).append_column("lat", [lat])
        self._points.add(points, compute_morton_codes(lon, lat))

    def find_points_near(self, areas: pa.Table) -> pa.Table:
        """Return a superset of the points inside the packed `areas`, with `lon` and `lat`."""
        # Query one box per cell, because a batch in Morton order can span distant regions.
        bounds = unpack_bounds(areas)
        cells = compute_cell_ids(compute_morton_codes(*bounds[:2]), DISTRICT_CELL_BITS)
        cell_starts = np.flatnonzero(np.diff(cells, prepend=-1))
        low, high = (
            np.minimum.reduceat(bounds[:2], cell_starts, 1),
            np.maximum.reduceat(bounds[2:], cell_starts, 1),
        )
        (west, east), (south, north) = (
            self._points.get_chunk_ranges("lon"),
            self._points.get_chunk_ranges("lat"),
        )
        _, chunk_indices = shapely.STRtree(shapely.box(west, south, east, north)).query(
            shapely.box(*low, *high)
        )
        empty_table = pa.table({"lon": np.empty(0), "lat": np.empty(0)})
        return concatenate_tables(
            [empty_table, *self._points.read_chunks(np.unique(chunk_indices))]
        )
