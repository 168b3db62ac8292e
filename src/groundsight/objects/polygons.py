"""Repair and filtering of polygons, as shapely geometries or as packed tables.

A packed table is an Arrow table with the stored columns `geometry` (WKB) and `bbox`. Areas are
passed around packed, because creating a shapely object costs more than all other processing of a
building.
"""

from collections import Counter
from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely
import shapely.affinity
from numpy.typing import NDArray

from groundsight._typing import BoolArray
from groundsight.geometry.repair import TOO_MANY_CROSSINGS, ZERO_AREA, repair_polygons
from groundsight.schemas import WGS84

MAX_VERTICES = 1_000_000  # per object
_MAX_FAST_CHECK_VERTICES = 30
_MIN_CROSS_PRODUCT = 1e-15  # square degrees: far above rounding error, below 1 square centimetre
_WKB_HEADER = np.dtype([("order", "u1"), ("type", "<u4"), ("rings", "<u4"), ("points", "<u4")])

type ShapeArray = NDArray[np.object_]


def format_vertex_limit_reason() -> str:
    """Return the skip reason for objects with more than `MAX_VERTICES` vertices."""
    return f"over {MAX_VERTICES:,} vertices"


def unpack_shapes(packed: pa.Table) -> ShapeArray:
    """Return the shapely geometries of a packed table."""
    shapes: ShapeArray = shapely.from_wkb(packed["geometry"].to_numpy())
    return shapes


def unpack_bounds(packed: pa.Table) -> NDArray[np.float64]:
    """Return a (4, row count) array of the west, south, east and north bounds in degrees."""
    return np.array([side.to_numpy() for side in packed["bbox"].flatten()])


def compute_intersects_mask(packed: pa.Table, within: shapely.Geometry | None) -> BoolArray:
    """Return a mask of the rows that intersect `within`, all True if it is None."""
    if within is None:
        return np.ones(len(packed), dtype=bool)
    shapely.prepare(within)
    intersects: BoolArray = shapely.intersects(within, unpack_shapes(packed))
    return intersects


def encode_rings_as_wkb(lon_lat: NDArray[np.float64], ring_offsets: NDArray[np.int64]) -> pa.Array:
    """Encode one WKB polygon per ring `lon_lat[ring_offsets[i] : ring_offsets[i + 1]]`."""
    headers = np.full(len(ring_offsets) - 1, np.array((1, 3, 1, 0), _WKB_HEADER))
    headers["points"] = np.diff(ring_offsets)

    def build_binary_array(values: NDArray[np.generic], offsets: NDArray[np.int64]) -> pa.Array:
        buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(values)]
        return pa.Array.from_buffers(pa.binary(), len(headers), buffers)

    return pc.binary_join_element_wise(
        build_binary_array(headers, np.arange(len(ring_offsets)) * headers.itemsize),
        build_binary_array(np.ascontiguousarray(lon_lat, "<f8"), ring_offsets * 16),
        b"",
    )


def build_geodataframe(table: pd.DataFrame, shapes: ShapeArray) -> gpd.GeoDataFrame:
    """Return `table` with the WGS 84 `shapes` as its geometry and a reset index."""
    geometry = gpd.array.GeometryArray(shapes, crs=WGS84)
    return gpd.GeoDataFrame(table.reset_index(drop=True).assign(geometry=geometry))


def concatenate_geodataframes(tables: Sequence[gpd.GeoDataFrame]) -> gpd.GeoDataFrame:
    """Concatenate `tables`, which may be an empty sequence."""
    if not tables:
        return build_geodataframe(pd.DataFrame(), np.empty(0, dtype=object))
    return pd.concat(tables, ignore_index=True)


def select_intersecting_rows(
    table: gpd.GeoDataFrame, within: shapely.Geometry | None
) -> gpd.GeoDataFrame:
    """Return the rows that intersect `within`, or all rows if it is None."""
    if within is None:
        return table
    shapely.prepare(within)
    return table[shapely.intersects(within, table.geometry.to_numpy())]


def repair_areas(
    table: pd.DataFrame, shapes: ShapeArray, skipped: Counter[str]
) -> gpd.GeoDataFrame:
    """Return `table` with the repaired `shapes`, counting dropped rows in `skipped` by reason."""
    is_oversized = shapely.get_num_coordinates(shapes) > MAX_VERTICES
    shapes = np.where(is_oversized, np.array(None), shapes)
    west, _, east, _ = shapely.bounds(shapes).T
    for row in np.flatnonzero((east - west > 180) | (east > 180)):
        shapes[row] = _split_at_antimeridian(shapes[row])
    is_invalid = ~shapely.is_valid(shapes)
    shapes[is_invalid] = repair_polygons(shapes[is_invalid])
    missing, empty = shapely.is_missing(shapes), shapely.is_empty(shapes)
    skipped[format_vertex_limit_reason()] += int(is_oversized.sum())
    skipped[TOO_MANY_CROSSINGS] += int((missing & ~is_oversized).sum())
    skipped[ZERO_AREA] += int(empty.sum())
    return build_geodataframe(table.loc[~(missing | empty)], shapes[~(missing | empty)])


def compute_simple_ring_mask(
    lon_lat: NDArray[np.float64], ring_offsets: NDArray[np.int64]
) -> BoolArray:
    """Return a mask of the closed rings that a fast test proves free of self-intersections.

    A small ring passes if, in each pair of non-adjacent edges, one lies entirely on one side of the
    other. Most buildings pass, several times faster than in a full validity check. Ring i is
    `lon_lat[ring_offsets[i] : ring_offsets[i + 1]]`.
    """
    vertex_counts = np.diff(ring_offsets)
    simple = np.zeros(len(vertex_counts), dtype=bool)
    for vertex_count in np.unique(
        vertex_counts[(vertex_counts > 4) & (vertex_counts <= _MAX_FAST_CHECK_VERTICES)]
    ):
        rings = np.flatnonzero(vertex_counts == vertex_count)
        x, y = (axis[ring_offsets[rings] + np.arange(vertex_count)[:, None]] for axis in lon_lat.T)
        # Cross products, indexed by [edge, vertex, ring]; the sign is the vertex's side of the
        # edge.
        side = np.diff(x, axis=0)[:, None] * (y - y[:-1, None])
        side -= np.diff(y, axis=0)[:, None] * (x - x[:-1, None])
        left, right = side > _MIN_CROSS_PRODUCT, side < -_MIN_CROSS_PRODUCT
        is_one_sided = (left[:, 1:] & left[:, :-1]) | (right[:, 1:] & right[:, :-1])
        first_edge, second_edge = np.triu_indices(vertex_count - 1, 2)
        is_disjoint = is_one_sided[first_edge, second_edge] | is_one_sided[second_edge, first_edge]
        simple[rings] = is_disjoint[second_edge - first_edge < vertex_count - 2].all(axis=0)
    return simple


def _split_at_antimeridian(shape: shapely.Geometry) -> shapely.Geometry | None:
    """Split `shape` at 180 degrees, since a ring that crosses it would span all longitudes."""
    shifted = shapely.transform([shape], lambda xy: xy + (xy[:, :1] < 0) * [360, 0])
    if (repaired := repair_polygons(shifted)[0]) is None:
        return None
    western = shapely.intersection(repaired, shapely.box(0, -90, 180, 90))
    eastern = shapely.intersection(repaired, shapely.box(180, -90, 360, 90))
    parts = shapely.get_parts([western, shapely.affinity.translate(eastern, -360)])
    return shapely.MultiPolygon([part for part in parts if part.area > 0])
