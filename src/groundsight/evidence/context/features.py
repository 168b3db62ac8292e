"""Context features of buildings: footprint, shared walls, neighbours, roads, sites and points."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from groundsight._typing import BoolArray, FloatArray, IndexArray
from groundsight.errors import InputError
from groundsight.evidence.context import columns, kernels
from groundsight.evidence.context.kernels import Index, Shapes
from groundsight.evidence.context.surroundings import Surroundings
from groundsight.objects.categories import CATEGORIES, LAYERS, TAG_CATEGORIES, Layer
from groundsight.objects.polygons import ShapeArray

_THROUGH_ROADS = ("motorway", "main", "collector")
_STREETS = (*_THROUGH_ROADS, "unclassified", "residential", "pedestrian")
_CIVIC_SITES = ("education", "health", "religious", "public", "sports", "transport")
_BUSINESS_SITES = ("retail", "commercial", "lodging")
_WORK_SITES = (*_CIVIC_SITES, *_BUSINESS_SITES, "industrial", "farmyard")


class _Batch(NamedTuple):
    targets: Shapes
    boxes: FloatArray  # oriented bounding rectangles of the targets
    own: IndexArray  # each target's row among the surrounding buildings, or -1
    centres: Index  # of the surrounding buildings


def compute_context_features(targets: pd.DataFrame, surroundings: Surroundings) -> pd.DataFrame:
    """Compute the context features of a batch of buildings.

    A target's features do not depend on its attributes, on points inside it or within 1 m of its
    outline, on sites within its bounding box plus 3 m, on the other targets, or on row order.

    Args:
        targets: Buildings with `object_id` and `geometry`, (multi)polygons in WGS 84.
        surroundings: At least every element whose bounding box lies within `CONTEXT_RADIUS_M` of
            a target's bounding box, unclipped. Rows of unknown category are ignored.

    Returns:
        A float32 table with `FEATURE_COLUMNS` and the index of `targets`. The columns of an
        unavailable layer are NaN. A distance equals its search radius if nothing was found.

    Raises:
        InputError: If a target is not a polygon, or coordinates are not in degrees.
    """
    geometries = targets["geometry"].to_numpy(dtype=object)
    if not (is_polygon := compute_polygon_mask(geometries)).all():
        object_id = targets["object_id"].to_numpy()[~is_polygon][0]
        raise InputError(f"`targets` must hold non-empty polygons; object {object_id} does not.")
    shapes = _build_polygons(geometries)
    shape_features, boxes = kernels.measure_shapes(shapes)

    buildings = surroundings.buildings.drop_duplicates("object_id")
    buildings = buildings[compute_polygon_mask(buildings["geometry"].to_numpy(dtype=object))]
    own = pd.Index(buildings["object_id"]).get_indexer(targets["object_id"])
    others = _build_polygons(buildings["geometry"].to_numpy(dtype=object))
    centres = np.column_stack([others.frames[:, :2], others.areas_m2, others.perimeters_m])
    batch = _Batch(shapes, boxes, own, kernels.build_index(centres, np.arange(len(centres))))
    walls = _index_edges(others.edges, others.starts)
    blocks = [
        shape_features,
        kernels.measure_walls(shapes, boxes, own, walls, others.areas_m2, columns.GAP_RADIUS_M),
        kernels.measure_neighbours(shapes, own, batch.centres, columns.NEIGHBOUR_RADII_M),
    ]
    for layer in LAYERS:
        if layer in surroundings.available_layers:
            blocks.append(_LAYER_FUNCTIONS[layer](batch, getattr(surroundings, layer)))
        else:
            blocks.append(np.full((len(targets), len(columns.LAYER_COLUMNS[layer])), np.nan))
    values = np.concatenate(blocks, axis=1, dtype=np.float32)
    return pd.DataFrame(values, targets.index, list(columns.FEATURE_COLUMNS), copy=False)


def drop_layers(features: pd.DataFrame, layers: Iterable[Layer]) -> pd.DataFrame:
    """Return `features` as they would be computed on a map without `layers`."""
    names = [name for layer in layers for name in columns.LAYER_COLUMNS[layer]]
    return features.assign(**dict.fromkeys(names, np.float32("nan")))


def compute_polygon_mask(geometries: ShapeArray) -> BoolArray:
    """Return a mask of the non-empty polygons and multipolygons."""
    polygon_types = [shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON]
    is_polygon = np.isin(shapely.get_type_id(geometries), polygon_types)
    return np.asarray(is_polygon & ~shapely.is_empty(geometries))


def _get_coordinates(geometries: ShapeArray) -> tuple[FloatArray, IndexArray]:
    coordinates, owners = shapely.get_coordinates(geometries, return_index=True)
    if not (is_valid := (np.abs(coordinates) <= (360, 90)).all(axis=1)).all():
        raise InputError(
            f"`geometry` must be in WGS 84 degrees, longitude first; got "
            f"{coordinates[~is_valid][0].tolist()}. Reproject it to EPSG:4326."
        )
    return coordinates, owners


def _extract_edges(
    lines: ShapeArray, owners: IndexArray, owner_count: int
) -> tuple[FloatArray, IndexArray]:
    """Return the edges of `lines`, and the first edge of each of their ascending `owners`."""
    coordinates, line_indices = _get_coordinates(lines)
    is_edge = (np.diff(line_indices) == 0) & np.diff(coordinates, axis=0).any(axis=1)
    edges = np.hstack([coordinates[:-1][is_edge], coordinates[1:][is_edge]])
    return edges, np.searchsorted(owners[line_indices[1:][is_edge]], np.arange(owner_count + 1))


def _build_polygons(geometries: ShapeArray) -> Shapes:
    parts, owners = shapely.get_parts(_unwrap_polygons(geometries), return_index=True)
    rings, part_indices = shapely.get_rings(shapely.orient_polygons(parts), return_index=True)
    return kernels.build_shapes(*_extract_edges(rings, owners[part_indices], len(geometries)))


def _unwrap_polygons(geometries: ShapeArray) -> ShapeArray:
    """Shift the western longitudes of polygons that span the 180th meridian by 360 degrees."""
    west, _, east, _ = shapely.bounds(geometries).T
    is_wrapped, result = (east - west > 180) & (east <= 180), geometries.copy()
    result[is_wrapped] = shapely.transform(
        geometries[is_wrapped], lambda points: points + (points[:, :1] < 0) * np.array([360, 0])
    )
    return result


def _index_edges(edges: FloatArray, starts: IndexArray) -> Index:
    return kernels.build_index(*kernels.split_edges(edges, starts))


def _index_lines(geometries: ShapeArray) -> Index:
    lines, owners = shapely.get_parts(geometries, return_index=True)
    return _index_edges(*_extract_edges(lines, owners, len(geometries)))


def _select_rows(
    table: pd.DataFrame, names: pd.Series, layer: Layer
) -> tuple[ShapeArray, IndexArray]:
    """Return the geometries and category indices of the rows whose name is a category."""
    categories = pd.Index(CATEGORIES[layer]).get_indexer(names)
    return table["geometry"].to_numpy(dtype=object)[categories >= 0], categories[categories >= 0]


def _get_minimum(distances_m: FloatArray, layer: Layer, names: Iterable[str]) -> FloatArray:
    return np.asarray(distances_m[:, [CATEGORIES[layer].index(name) for name in names]].min(axis=1))


def _measure_lines(
    batch: _Batch, index: Index, categories: IndexArray, layer: Layer, radius_m: float
) -> FloatArray:
    no_sites = _build_polygons(np.empty(0, object))
    return kernels.measure_distances(
        batch.targets, batch.boxes, index, categories, len(CATEGORIES[layer]), radius_m, no_sites
    )


def _measure_roads(batch: _Batch, roads: pd.DataFrame) -> FloatArray:
    names = roads["highway"].map(TAG_CATEGORIES["roads"]["highway"])
    geometries, categories = _select_rows(roads, names, "roads")
    index, radius_m = _index_lines(geometries), columns.ROAD_RADIUS_M
    distances_m = _measure_lines(batch, index, categories, "roads", radius_m)
    kinds = np.array(
        [0 if name in _STREETS else 1 if name == "service" else 2 for name in CATEGORIES["roads"]]
    )[categories]
    unions = (_STREETS, _THROUGH_ROADS, (*_STREETS, "service"))
    return np.column_stack(
        [
            distances_m,
            *(_get_minimum(distances_m, "roads", union) for union in unions),
            kernels.measure_streets(
                batch.targets, batch.own, batch.centres, index, kinds, radius_m
            ),
        ]
    )


def _measure_railways(batch: _Batch, railways: pd.DataFrame) -> FloatArray:
    index = _index_lines(railways["geometry"].to_numpy(dtype=object))
    categories = np.zeros(len(railways), np.intp)
    return _measure_lines(batch, index, categories, "railways", columns.RAILWAY_RADIUS_M)


def _measure_sites(batch: _Batch, table: pd.DataFrame) -> FloatArray:
    table = table[compute_polygon_mask(table["geometry"].to_numpy(dtype=object))]
    geometries, categories = _select_rows(table, table["category"], "sites")
    sites, targets = _build_polygons(geometries), batch.targets
    index, category_count = _index_edges(sites.edges, sites.starts), len(CATEGORIES["sites"])
    distances_m = kernels.measure_distances(
        targets, batch.boxes, index, categories, category_count, columns.SITE_RADIUS_M, sites
    )
    pairs = _find_enclosing_sites(targets, _unwrap_polygons(geometries))
    rows, site_rows = pairs[~kernels.find_own_sites(targets, sites, pairs)].T
    distances_m[rows, categories[site_rows]] = -1 - distances_m[rows, categories[site_rows]]
    site_areas_m2 = np.full(len(distances_m), np.nan)
    np.fmin.at(site_areas_m2, rows, sites.areas_m2[site_rows])
    unions = (_CIVIC_SITES, _BUSINESS_SITES, _WORK_SITES)
    return np.column_stack(
        [
            distances_m,
            *(_get_minimum(distances_m, "sites", union) for union in unions),
            site_areas_m2,
            np.minimum(targets.areas_m2 / site_areas_m2, 1),
        ]
    )


def _find_enclosing_sites(targets: Shapes, sites: ShapeArray) -> IndexArray:
    """Return the (target, site) pairs in which the site contains the target's centre."""
    longitudes, latitudes = targets.frames[:, :2].T
    bounds, pairs = shapely.bounds(sites), [np.empty((0, 2), np.intp)]
    for shift in (-360, 0, 360):
        if ((bounds[:, 0] <= 180 + shift) & (bounds[:, 2] >= shift - 180)).any():
            tree = shapely.STRtree(shapely.points(longitudes + shift, latitudes))
            pairs.append(tree.query(sites, predicate="intersects")[::-1].T)
    return np.ascontiguousarray(np.concatenate(pairs))


def _measure_points(batch: _Batch, points: pd.DataFrame) -> FloatArray:
    geometries, categories = _select_rows(points, points["category"], "points")
    coordinates, owners = _get_coordinates(geometries)
    index = kernels.build_index(coordinates, categories[owners])
    return kernels.measure_points(
        batch.targets, batch.boxes, index, len(CATEGORIES["points"]), columns.POINT_RADIUS_M
    )


_LAYER_FUNCTIONS: dict[Layer, Callable[[_Batch, pd.DataFrame], FloatArray]] = {
    "roads": _measure_roads,
    "railways": _measure_railways,
    "sites": _measure_sites,
    "points": _measure_points,
}
