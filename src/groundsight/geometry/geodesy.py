"""Local conversion of degrees to metres, so that no map projection has to fit the whole area."""

import numpy as np
import shapely
from numpy.typing import NDArray

from groundsight._typing import FloatArray

_EQUATOR_RADIUS_M = 6378137.0
_ECCENTRICITY_SQUARED = 0.00669437999014


def compute_metres_per_degree(lat: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the metres per degree of longitude and of latitude at `lat`, on WGS 84."""
    radians = np.radians(lat)
    curvature_term = 1 - _ECCENTRICITY_SQUARED * np.sin(radians) ** 2
    prime_vertical_m = np.radians(_EQUATOR_RADIUS_M) / np.sqrt(curvature_term)
    east_m = np.maximum(prime_vertical_m * np.cos(radians), 1.0)  # never zero, even at a pole
    return east_m, prime_vertical_m * (1 - _ECCENTRICITY_SQUARED) / curvature_term


def wrap_angle_deg(angle_deg: FloatArray) -> FloatArray:
    """Return `angle_deg` wrapped to [-180, 180)."""
    return (angle_deg + 180) % 360 - 180


def compute_area_m2(geometries: NDArray[np.object_]) -> FloatArray:
    """Return the area in square metres of each WGS 84 polygon."""
    east_m, north_m = compute_metres_per_degree(shapely.bounds(geometries)[:, 1])
    return np.asarray(shapely.area(geometries) * east_m * north_m)


def compute_search_boxes(
    lon: FloatArray, lat: FloatArray, radius_m: float
) -> tuple[NDArray[np.intp], NDArray[np.object_], NDArray[np.intp]]:
    """Group points into grid cells and return boxes that cover `radius_m` around every point.

    Returns the cell index of each point, the WGS 84 boxes, and the cell index of each box. A cell
    has one box, and a second if that crosses the antimeridian.
    """
    cell_deg = radius_m / 111_000
    row = np.floor((lat + 90) / cell_deg)
    column = np.floor((lon + 180) * np.cos(np.radians(row * cell_deg - 90)) / cell_deg)
    _, cell_indices = np.unique(
        (row.astype(np.int64) << 32) + column.astype(np.int64), return_inverse=True
    )
    east_m, north_m = compute_metres_per_degree(lat)
    lower = np.full((2, cell_indices.max(initial=-1) + 1), np.inf)
    upper = -lower
    for axis, (degrees, unit_m) in enumerate(((lon, east_m), (lat, north_m))):
        np.minimum.at(lower[axis], cell_indices, degrees - radius_m / unit_m)
        np.maximum.at(upper[axis], cell_indices, degrees + radius_m / unit_m)
    wrapping_cells = np.flatnonzero((lower[0] < -180) | (upper[0] > 180))
    box_cell_indices = np.concatenate([np.arange(lower.shape[1]), wrapping_cells])
    shift = np.concatenate(
        [np.zeros(lower.shape[1]), np.where(lower[0, wrapping_cells] < -180, 360, -360)]
    )
    (west, south), (east, north) = lower[:, box_cell_indices], upper[:, box_cell_indices]
    return cell_indices, shapely.box(west + shift, south, east + shift, north), box_cell_indices
