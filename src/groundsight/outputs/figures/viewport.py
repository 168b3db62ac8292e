"""Projection of map content to local metres, and selection of the viewports to draw."""

from dataclasses import dataclass
from typing import Any, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely
from numpy.typing import NDArray

from groundsight._typing import FloatArray
from groundsight.outputs.map_sampling import (
    EMPTY_BOUNDING_CIRCLES,
    EMPTY_ROADS,
    GeoBatches,
    LowestRankRows,
    MapSampler,
    compute_bounding_circles,
    draw_sampling_priorities,
)
from groundsight.outputs.symbology import (
    FILL_STYLES,
    DisplayStatus,
    compute_display_attributes,
    find_extent_objects,
    get_road_widths_m,
    is_disputed,
)

type RowIndices = NDArray[np.intp]
type GeometryArray = NDArray[Any]

MIN_VIEWPORT_SIZE_M = 90.0
CLUSTER_SIZE_M = 250.0
_PADDING_PER_RADIUS = 0.75
_MAX_POINTS, _MAX_ROADS = 100_000, 50_000
_LARGE_SITE_RADIUS_M = 120.0  # a larger site is anchored at its point nearest to a camera


@dataclass(frozen=True)
class Viewport:
    """A rectangle in projected coordinates: its centre and size, in metres."""

    x: float
    y: float
    width_m: float
    height_m: float

    @classmethod
    def from_points(cls, points: FloatArray, aspect: float, min_size_m: float) -> Self:
        """Return a viewport that contains `points` with a margin.

        `aspect` is width divided by height. Both sides are at least `min_size_m` long.
        """
        low, high = points.min(axis=0), points.max(axis=0)
        width_m, height_m = np.maximum((high - low) * 1.12 + 20, min_size_m)
        width_m = max(width_m, height_m * aspect)
        x, y = (low + high) / 2
        return cls(x, y, width_m, width_m / aspect)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north, in metres."""
        half_x, half_y = self.width_m / 2, self.height_m / 2
        return self.x - half_x, self.y - half_y, self.x + half_x, self.y + half_y

    def compute_overlap_mask(
        self, points: FloatArray, radius_m: FloatArray | float = 0.0
    ) -> NDArray[np.bool_]:
        """Return a mask of the circles at `points` whose bounding boxes intersect the viewport."""
        overlaps_x = np.abs(points[:, 0] - self.x) <= self.width_m / 2 + radius_m
        return overlaps_x & (np.abs(points[:, 1] - self.y) <= self.height_m / 2 + radius_m)


class ProjectedLayer:
    """Geometries that are projected on demand, since most lie outside every viewport."""

    def __init__(self, table: gpd.GeoDataFrame, projection: pyproj.Proj) -> None:
        self._geometries = table.geometry.to_numpy()
        self._projection = projection
        circles = compute_bounding_circles(table)
        self.centres: FloatArray = project_centres(circles, projection)
        self.radius_m: FloatArray = circles["radius_m"].to_numpy()

    def project_geometries(self, rows: Any) -> Any:
        """Return the geometries selected by `rows` (indices or a mask) in projected metres."""
        return shapely.transform(self._geometries[rows], self._projection, interleaved=False)

    def compute_visible_mask(self, viewport: Viewport) -> NDArray[np.bool_]:
        """Return a mask of the geometries that may intersect `viewport`."""
        return viewport.compute_overlap_mask(self.centres, self.radius_m)


class ProjectedMap:
    """Objects, roads and cameras in metres.

    The default `projection` is conformal and centred on the seen objects.
    """

    def __init__(
        self,
        uses: gpd.GeoDataFrame,
        cameras: pd.DataFrame,
        roads: gpd.GeoDataFrame,
        projection: pyproj.Proj | None = None,
    ) -> None:
        attributes = compute_display_attributes(uses).reset_index(drop=True)
        self.displayed_uses = attributes[["use"]].assign(
            style=attributes["status"].map(FILL_STYLES)
        )
        self.use_mask: NDArray[np.bool_] = (attributes["use"] != "").to_numpy()
        self.seen_mask: NDArray[np.bool_] = attributes["seen"].to_numpy(bool)
        self.disputed_mask = is_disputed(attributes["status"], attributes["check"])
        self.site_mask: NDArray[np.bool_] = (uses["kind"] == "site").to_numpy()
        self.focus_rows: RowIndices = np.flatnonzero(
            self.seen_mask if self.seen_mask.any() else ~self.seen_mask
        )
        geometries = uses.geometry.to_numpy()
        projection = projection or _create_centred_projection(
            shapely.bounds(geometries[self.focus_rows])[:, :2]
        )
        self.projection = projection
        self.objects = ProjectedLayer(uses, projection)
        self.roads = ProjectedLayer(roads, projection)
        self.highways: pd.Series = roads["highway"]
        located = cameras.dropna(subset=["lon", "lat"])
        if "skip_reason" in located:
            located = located[located["skip_reason"].isna()]
        self.cameras: FloatArray = np.column_stack(projection(located["lon"], located["lat"]))
        self.headings: FloatArray = located["heading"].to_numpy(dtype=float)
        self.anchors, self._padding_m = self._compute_anchors()

    def find_densest_clusters(self, max_clusters: int) -> list[RowIndices]:
        """Return the rows of up to `max_clusters` clusters of seen objects, densest first.

        If none is seen, cluster the buildings with a use. The two most frequent uses, usually
        homes and outbuildings, are left out if there are others, to find mixed areas.
        """
        clusters: list[RowIndices] = []
        rows = np.flatnonzero(self.seen_mask)
        if not len(rows):
            uses = self.displayed_uses.loc[self.use_mask & ~self.site_mask, "use"]
            other_uses = uses[~uses.isin(uses.value_counts().index[:2])]
            rows = (other_uses if len(other_uses) else uses).index.to_numpy()
        while len(rows) and len(clusters) < max_clusters:
            clusters.append(rows[_find_densest_cell(self.anchors[rows])])
            rows = rows[
                ~self.fit_viewport(clusters[-1], 1).compute_overlap_mask(
                    self.anchors[rows], CLUSTER_SIZE_M / 4
                )
            ]
        return clusters

    def fit_viewport(
        self, rows: RowIndices, aspect: float, min_size_m: float = MIN_VIEWPORT_SIZE_M
    ) -> Viewport:
        """Return a viewport around the objects at `rows`. See `Viewport.from_points`."""
        return Viewport.from_points(self.compute_corners(rows), aspect, min_size_m)

    def compute_corners(self, rows: RowIndices) -> FloatArray:
        """Return the south-west and north-east corners of the box that shows the given objects."""
        anchors, padding_m = self.anchors[rows], self._padding_m[rows, None]
        return np.array([(anchors - padding_m).min(axis=0), (anchors + padding_m).max(axis=0)])

    def _compute_anchors(self) -> tuple[FloatArray, FloatArray]:
        """Return each object's representative point, and the padding in metres needed around it."""
        anchors, padding_m = (
            self.objects.centres.copy(),
            self.objects.radius_m * _PADDING_PER_RADIUS,
        )
        rows = np.flatnonzero(self.seen_mask & (self.objects.radius_m > _LARGE_SITE_RADIUS_M))
        if len(rows) and len(self.cameras):
            sites, cameras = (
                self.objects.project_geometries(rows),
                shapely.points(subsample_points(self.cameras)),
            )
            nearest = cameras[shapely.STRtree(cameras).nearest(sites)]
            anchors[rows] = shapely.get_coordinates(shapely.shortest_line(sites, nearest))[::2]
            padding_m[rows] = MIN_VIEWPORT_SIZE_M / 2
        return anchors, padding_m


def fit_main_viewport(focus_map: ProjectedMap, sampler: MapSampler, aspect: float) -> Viewport:
    """Return a viewport around the seen objects and every building that has a use."""
    corners = []
    for circles in sampler.iterate_bounding_circles():
        unseen = circles[find_extent_objects(circles) & ~circles["seen"]]
        if len(unseen):
            centres = project_centres(unseen, focus_map.projection)
            padding_m = unseen[["radius_m"]].to_numpy() * _PADDING_PER_RADIUS
            corners += [(centres - padding_m).min(axis=0), (centres + padding_m).max(axis=0)]
    if sampler.seen_count or not corners:
        corners += list(focus_map.compute_corners(focus_map.focus_rows))
    return Viewport.from_points(np.array(corners), aspect, MIN_VIEWPORT_SIZE_M)


def project_centres(circles: pd.DataFrame, projection: pyproj.Proj) -> FloatArray:
    """Return the centres of bounding `circles` in projected metres."""
    return np.column_stack(projection(circles["lon"].to_numpy(), circles["lat"].to_numpy()))


def find_gridded_objects(circles: pd.DataFrame, min_radius_m: float) -> pd.Series:
    """Return a mask of the unseen buildings with a use that are too small to draw as polygons."""
    is_small_building = (circles["radius_m"] < min_radius_m) & ~circles["site"]
    return is_small_building & ~circles["seen"] & (circles["status"] != DisplayStatus.NO_USE)


def build_projected_maps(
    viewport: Viewport,
    inset_viewports: list[Viewport],
    sampler: MapSampler,
    cameras: pd.DataFrame,
    roads: GeoBatches,
    projection: pyproj.Proj,
    min_radius_m: float,
) -> tuple[ProjectedMap, ProjectedMap]:
    """Return the content of the main `viewport` and the content of `inset_viewports`.

    The first has the seen sample and the unseen objects, except for `find_gridded_objects` at
    `min_radius_m`. The second has all objects in the insets. Both are capped at `_MAX_POINTS`
    additional objects and `_MAX_ROADS` roads.
    """
    rng = np.random.default_rng(1)
    unseen_objects = LowestRankRows(_MAX_POINTS, EMPTY_BOUNDING_CIRCLES)
    inset_objects = LowestRankRows(_MAX_POINTS, EMPTY_BOUNDING_CIRCLES)
    main_roads = LowestRankRows(_MAX_ROADS, EMPTY_ROADS)
    inset_roads = LowestRankRows(_MAX_ROADS, EMPTY_ROADS)

    def compute_outside_masks(circles: pd.DataFrame) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return masks of the circles outside the main viewport, and outside every inset."""
        centres = project_centres(circles, projection)
        radius_m = circles["radius_m"].to_numpy()
        outside = np.array(
            [
                ~rectangle.compute_overlap_mask(centres, radius_m)
                for rectangle in [viewport, *inset_viewports]
            ]
        )
        return outside[0], np.asarray(outside[1:].all(axis=0))

    for circles in sampler.iterate_bounding_circles():
        priorities = draw_sampling_priorities(circles, rng)
        outside_main, outside_insets = compute_outside_masks(circles)
        is_omitted = outside_main | circles["seen"] | find_gridded_objects(circles, min_radius_m)
        unseen_objects.add(circles, np.where(is_omitted, np.inf, priorities))
        inset_objects.add(circles, np.where(outside_insets, np.inf, priorities))
    for batch in roads:
        circles = compute_bounding_circles(batch)
        road_rank = -(get_road_widths_m(batch["highway"]) ** 2) * circles["radius_m"]
        outside_main, outside_insets = compute_outside_masks(circles)
        main_roads.add(batch, np.where(outside_main, np.inf, road_rank))
        inset_roads.add(batch, np.where(outside_insets, np.inf, road_rank))
    main_objects = pd.concat([sampler.seen_sample, sampler.read_objects(unseen_objects.rows)])
    return (
        ProjectedMap(main_objects, cameras, main_roads.rows, projection),
        ProjectedMap(
            sampler.read_objects(inset_objects.rows), cameras, inset_roads.rows, projection
        ),
    )


def _create_centred_projection(lon_lat: FloatArray) -> pyproj.Proj:
    lon, lat = np.radians(lon_lat[:, 0]), lon_lat[:, 1]
    lon_0 = np.degrees(np.arctan2(np.nanmean(np.sin(lon)), np.nanmean(np.cos(lon))))
    return pyproj.Proj(proj="stere", lon_0=lon_0, lat_0=np.nanmean(lat), ellps="WGS84")


def _find_densest_cell(points: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the points in the fullest cell. Four offset grids avoid split clusters."""
    candidates: list[NDArray[np.bool_]] = []
    for shift in ((0, 0), (0.5, 0), (0, 0.5), (0.5, 0.5)):
        cells = assign_grid_cells(points / CLUSTER_SIZE_M + shift)
        candidates.append(cells == np.bincount(cells).argmax())
    return max(candidates, key=lambda members: int(members.sum()))


def subsample_points(points: FloatArray) -> FloatArray:
    """Return at most `_MAX_POINTS` points at a regular stride. A figure cannot resolve more."""
    return points[:: len(points) // _MAX_POINTS + 1]


def assign_grid_cells(points: FloatArray) -> NDArray[np.intp]:
    """Return, per point, the index of its unit grid cell. Only occupied cells are numbered."""
    column, row = np.floor(points).astype(np.int64).T
    cells: NDArray[np.intp] = pd.factorize(column * 2**32 + row)[0]
    return cells
