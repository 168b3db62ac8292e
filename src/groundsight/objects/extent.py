"""Measurement and buffering of areas, which are WGS 84 polygons or multipolygons."""

import itertools

import numpy as np
import shapely
import shapely.affinity

from groundsight._typing import FloatArray
from groundsight.geometry.geodesy import compute_area_m2, compute_metres_per_degree
from groundsight.geometry.morton import STREET_CELL_BITS, compute_cell_ids, compute_morton_codes
from groundsight.objects.polygons import ShapeArray

AREA_MARGIN_M = 250.0  # buildings this far outside an area can occlude objects inside it
# No context feature depends on an element whose bounding box is farther from the building's.
CONTEXT_RADIUS_M = 350.0

_MAX_COVERING_BOX_COUNT = 16


def format_bbox(area: shapely.Geometry) -> str:
    """Return the bounds of `area` as "W,S,E,N" in degrees."""
    return ",".join(f"{degrees:.4f}" for degrees in area.bounds)


def compute_area_km2(area: shapely.Geometry) -> float:
    """Return the surface area of `area` in square kilometres."""
    return float(compute_area_m2(shapely.get_parts(area)).sum() / 1e6)


def buffer_area(area: shapely.Geometry, margin_m: float = AREA_MARGIN_M) -> shapely.Geometry:
    """Return a simplified geometry that covers `area` and all points within `margin_m` of it."""
    parts = []
    for part in shapely.get_parts(area):
        east_m, north_m = compute_metres_per_degree(np.abs(part.bounds[1::2]).max())
        projected = shapely.affinity.scale(part, east_m, north_m, origin=(0, 0))
        tolerance_m = margin_m / 20
        buffered = projected.simplify(tolerance_m).buffer(margin_m + 2 * tolerance_m, quad_segs=4)
        parts.append(shapely.affinity.scale(buffered, 1 / east_m, 1 / north_m, origin=(0, 0)))
    merged = shapely.union_all(parts)
    copies = [shapely.affinity.translate(merged, offset_deg) for offset_deg in (-360, 0, 360)]
    return union_polygons(shapely.intersection(copies, shapely.box(-180, -90, 180, 90)))


def union_polygons(shapes: ShapeArray) -> shapely.Geometry:
    """Return the union of the polygons in `shapes`, ignoring points and lines."""
    parts = shapely.get_parts(shapes)
    return shapely.union_all(parts[shapely.area(parts) > 0])


def compute_covering_boxes(bounds: FloatArray, margin_m: float) -> FloatArray:
    """Return a few boxes that cover all points within `margin_m` of the boxes `bounds`.

    Both have a row (W, S, E, N) in degrees per box. Distant clusters get separate boxes, and a box
    that crosses the antimeridian is repeated on its other side.
    """
    codes = compute_morton_codes(bounds[:, 0], bounds[:, 1])
    order = np.argsort(codes)
    for bits in itertools.count(STREET_CELL_BITS):
        starts = np.flatnonzero(np.diff(compute_cell_ids(codes[order], bits), prepend=-1))
        if len(starts) <= _MAX_COVERING_BOX_COUNT:
            break
    low = np.minimum.reduceat(bounds[order, :2], starts)
    high = np.maximum.reduceat(bounds[order, 2:], starts)
    polar_latitudes = np.maximum(np.abs(low[:, 1]), np.abs(high[:, 1]))
    margins_deg = margin_m / np.column_stack(compute_metres_per_degree(polar_latitudes))
    boxes = np.hstack([low - margins_deg, high + margins_deg])
    shift = np.array([360, 0, 360, 0])
    boxes = np.vstack([boxes, boxes[boxes[:, 0] < -180] + shift, boxes[boxes[:, 2] > 180] - shift])
    return boxes.clip([-180, -90] * 2, [180, 90] * 2)
