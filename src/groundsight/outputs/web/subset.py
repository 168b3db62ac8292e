"""Selection of the objects and roads that map.html includes, to bound its size."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight._typing import FloatArray
from groundsight.outputs.map_sampling import (
    EMPTY_BOUNDING_CIRCLES,
    EMPTY_ROADS,
    GeoBatches,
    LowestRankRows,
    MapSampler,
    compute_bounding_circles,
)
from groundsight.outputs.web.payload import project_to_web_mercator

MAX_OBJECTS = 100_000
MIN_UNSEEN_OBJECTS = 20_000  # included even if the seen objects reach MAX_OBJECTS
MAX_ROAD_COUNT = 20_000
_SAMPLED_FRACTION = 0.25


def select_map_subset(
    sampler: MapSampler, roads: GeoBatches
) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """Return the seen objects, as many unseen objects as fit, and the nearest roads.

    If `sampler.is_subsampled`, the seen objects are complete around the map's centre and sampled
    elsewhere. The unseen objects are complete near the seen ones, or else around the map's centre,
    and sampled elsewhere.
    """
    seen, unseen_sample = sampler.seen_sample, sampler.unseen_sample
    unseen_capacity = max(MAX_OBJECTS - len(seen), MIN_UNSEEN_OBJECTS)
    if sampler.category_counts.total() - sampler.seen_count <= unseen_capacity:
        unseen_sample = unseen_sample[:0]
    unseen_sample = unseen_sample.nsmallest(int(unseen_capacity * _SAMPLED_FRACTION), "rank")
    targets = _project_centres(compute_bounding_circles(sampler.focus_objects))
    if sampler.is_subsampled or seen.empty:
        targets = np.median(targets, axis=0, keepdims=True)
    sample_size = int(len(seen) * _SAMPLED_FRACTION)
    central = _NearestRows(len(seen) - sample_size, targets, EMPTY_BOUNDING_CIRCLES)
    unseen = _NearestRows(unseen_capacity - len(unseen_sample), targets, EMPTY_BOUNDING_CIRCLES)
    nearest_roads = _NearestRows(MAX_ROAD_COUNT, targets, EMPTY_ROADS)
    for circles in sampler.iterate_bounding_circles():
        unseen.add_candidates(circles[~circles["seen"]])
        if sampler.is_subsampled:
            central.add_candidates(circles[circles["seen"]])
    for batch in roads:
        nearest_roads.add_candidates(batch.join(compute_bounding_circles(batch)))
    if sampler.is_subsampled:
        seen = seen.nsmallest(sample_size, "rank", keep="all")  # confirmed objects all tie
    nearest = sampler.read_objects(pd.concat([central.rows, unseen.rows]))
    uses = pd.concat([seen, unseen_sample, nearest]).drop_duplicates("object_id")
    # Features are drawn in order, so sort by descending area: a site must not cover its buildings.
    order = np.argsort(-shapely.area(uses.geometry.to_numpy()), kind="stable")
    return uses.iloc[order], nearest_roads.rows


class _NearestRows(LowestRankRows):
    """A buffer of the `max_rows` rows nearest to any of `targets` (Web Mercator points)."""

    def __init__(self, max_rows: int, targets: FloatArray, empty: pd.DataFrame) -> None:
        super().__init__(max_rows, empty)
        self._low, self._high = targets.min(axis=0), targets.max(axis=0)
        self._targets = shapely.STRtree(shapely.points(targets))

    def add_candidates(self, circles: pd.DataFrame) -> None:
        points = _project_centres(circles)
        is_candidate = (
            np.maximum(self._low - points, points - self._high) < self.rank_threshold
        ).all(axis=1)
        (rows, _), distances = self._targets.query_nearest(
            shapely.points(points[is_candidate]), return_distance=True, all_matches=False
        )
        self.add(circles[is_candidate].iloc[rows], distances)


def _project_centres(circles: pd.DataFrame) -> FloatArray:
    return project_to_web_mercator(circles[["lon", "lat"]].to_numpy())
