"""Constant-memory statistics and sampling of a map that is streamed in batches.

`MapSampler` holds exact category counts and a bounded sample in memory. It writes each object's
bounding circle to a temporary file, so that more objects can be selected by location later.
"""

import io
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike, NDArray

from groundsight._typing import FloatArray
from groundsight.geometry.geodesy import compute_metres_per_degree, wrap_angle_deg
from groundsight.io.atomic_write import TEMPORARY_PREFIX
from groundsight.outputs.symbology import (
    CategoryCounts,
    compute_display_attributes,
    compute_seen_mask,
    count_categories,
)
from groundsight.schemas import WGS84

type GeoBatches = Iterable[gpd.GeoDataFrame]
type RowReader = Callable[[NDArray[np.intp]], gpd.GeoDataFrame]

MAX_SAMPLE_SIZE = 100_000
EMPTY_ROADS = gpd.GeoDataFrame({"highway": [], "name": []}, geometry=[], crs=WGS84).astype(
    {"highway": "str", "name": "str"}
)
EMPTY_BOUNDING_CIRCLES = pd.DataFrame({"row": []})
_LARGE_RADIUS_M = 120.0


class LowestRankRows:
    """A buffer of the `max_rows` rows with the lowest `rank` so far, in insertion order.

    `rows` is `empty` until the first row is added.
    """

    def __init__(self, max_rows: int, empty: pd.DataFrame | None = None) -> None:
        self.rows: pd.DataFrame = empty
        self.rank_threshold = np.inf  # rows at or above this rank are rejected
        self._max_rows = max_rows

    def add(self, batch: pd.DataFrame, rank: ArrayLike) -> None:
        """Merge `batch`, given one `rank` per row. Rows with an infinite rank are ignored."""
        candidates = batch.assign(rank=rank)[np.less(rank, self.rank_threshold)]
        if len(candidates):
            self.rows = pd.concat([self.rows, candidates], ignore_index=True)
            if len(self.rows) > self._max_rows:
                lowest_indices = np.argsort(self.rows["rank"].to_numpy(), kind="stable")[
                    : self._max_rows
                ]
                self.rows = self.rows.iloc[np.sort(lowest_indices)]
                self.rank_threshold = self.rows["rank"].max()


class MapSampler:
    """Counts and a sample that prefers confirmed, then seen, then unseen objects.

    Create it with `open_map_sampler`. An object is seen if it has a predicted or confirmed use.
    """

    def __init__(self, circle_file: IO[bytes], read_rows: RowReader) -> None:
        self.category_counts: CategoryCounts = Counter()
        self.seen_count = 0
        self.use_names = pd.Index([""], dtype="str")  # indexed by the circles' `use_index`
        self._circle_file, self._read_rows = circle_file, read_rows
        self._sample = LowestRankRows(MAX_SAMPLE_SIZE)
        self._rng = np.random.default_rng(0)

    def add_batch(self, batch: gpd.GeoDataFrame) -> None:
        """Add the next batch of the use table to the counts, the sample and the circle file."""
        attributes = compute_display_attributes(batch)
        seen = attributes["seen"].astype(bool)
        self.use_names = self.use_names.append(pd.Index(attributes["use"].unique())).unique()
        circles = compute_bounding_circles(batch).assign(
            row=self.category_counts.total() + np.arange(len(batch)),
            seen=seen,
            site=attributes["site"].astype(bool),
            status=attributes["status"],
            use_index=self.use_names.get_indexer(attributes["use"]).astype("int16"),
        )
        np.save(self._circle_file, circles.to_records(index=False))
        rank = np.where(
            batch["confirmed_use"].notna(), -1, draw_sampling_priorities(circles, self._rng) + ~seen
        )
        self._sample.add(batch.drop(columns="credits"), rank)
        self.seen_count += int(seen.sum())
        self.category_counts += count_categories(attributes)

    def record_batches(self, batches: GeoBatches) -> Iterator[gpd.GeoDataFrame]:
        """Yield `batches` unchanged, adding each one as it is consumed."""
        for batch in batches:
            self.add_batch(batch)
            yield batch

    @property
    def seen_sample(self) -> gpd.GeoDataFrame:
        """The sampled seen objects, which are all seen objects unless `is_subsampled`."""
        return self._sample.rows[compute_seen_mask(self._sample.rows)]

    @property
    def unseen_sample(self) -> gpd.GeoDataFrame:
        """The sampled unseen objects, which fill the capacity that the seen objects leave."""
        return self._sample.rows[~compute_seen_mask(self._sample.rows)]

    @property
    def is_subsampled(self) -> bool:
        """Whether the number of seen objects exceeds `MAX_SAMPLE_SIZE`."""
        return self.seen_count > MAX_SAMPLE_SIZE

    @property
    def focus_objects(self) -> gpd.GeoDataFrame:
        """The seen sample, or the whole sample if no object is seen."""
        return self.seen_sample if self.seen_count else self._sample.rows

    def iterate_bounding_circles(self) -> Iterator[pd.DataFrame]:
        """Yield all objects' bounding circles in batches.

        The other columns are `row`, `seen`, `site`, `status` and `use_index`.
        """
        end = self._circle_file.seek(0, io.SEEK_END)
        self._circle_file.seek(0)
        while self._circle_file.tell() < end:
            yield pd.DataFrame(np.load(self._circle_file))

    def read_objects(self, circles: pd.DataFrame) -> gpd.GeoDataFrame:
        """Return the objects at the indices `circles["row"]`, deduplicated and in row order."""
        rows = np.unique(circles["row"]).astype(np.intp)
        if len(self._sample.rows) == self.category_counts.total() or not len(rows):
            return self._sample.rows.iloc[rows]
        return self._read_rows(rows)


@contextmanager
def open_map_sampler(directory: Path, read_rows: RowReader) -> Iterator[MapSampler]:
    """Yield a `MapSampler` whose temporary file is in `directory`.

    `read_rows` returns the objects at ascending row indices. It is called only after all batches
    have been added.
    """
    with tempfile.TemporaryFile(prefix=TEMPORARY_PREFIX, dir=directory) as circle_file:
        yield MapSampler(circle_file, read_rows)


def compute_bounding_circles(table: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return `lon`, `lat` and `radius_m` of the circle around each geometry's bounding box."""
    west, south, east, north = shapely.bounds(unwrap_antimeridian(table.geometry.to_numpy())).T
    lon, lat = wrap_angle_deg((west + east) / 2), (south + north) / 2
    east_m, north_m = compute_metres_per_degree(lat)
    radius_m = np.hypot((east - west) * east_m, (north - south) * north_m) / 2
    return pd.DataFrame({"lon": lon, "lat": lat, "radius_m": radius_m}, table.index)


def draw_sampling_priorities(circles: pd.DataFrame, rng: np.random.Generator) -> FloatArray:
    """Return a random priority in [0, 1) per circle. Lower values are sampled first.

    Circles larger than `_LARGE_RADIUS_M` are weighted by area, since they remain visible at small
    map scales.
    """
    weight = np.maximum(circles["radius_m"].to_numpy() / _LARGE_RADIUS_M, 1) ** 2
    return np.asarray(rng.random(len(circles)) / weight)


def unwrap_antimeridian(geometries: np.ndarray) -> np.ndarray:
    """Return a copy in which geometries that cross the antimeridian use longitudes 0 to 360."""
    west, _, east, _ = shapely.bounds(geometries).T
    crosses = east - west > 180
    geometries = geometries.copy()
    geometries[crosses] = shapely.transform(
        geometries[crosses], lambda x, y: (x % 360, y), interleaved=False
    )
    return geometries
