"""Repair of invalid polygons, with a bound on its time and memory.

GEOS creates a node for every self-intersection, and a ring of n vertices can have n² / 2 of them.
They are therefore counted first, in batches of bounded size, until a limit is exceeded.
"""

import logging
from collections.abc import Iterator, Sequence

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray

from groundsight._typing import FloatArray

TOO_MANY_CROSSINGS = "outline crosses itself too often"
ZERO_AREA = "outline encloses nothing"

# One crossing is allowed per segment, within this range, so repair time is linear in file size.
_CROSSING_LIMIT_RANGE = (500, 20_000)
_MAX_CONTACTS_PER_SEGMENT = 10  # parts that share all their edges, as in a grid, have about 7
_MAX_CANDIDATE_PAIRS = 50_000_000  # of segments whose bounding boxes intersect
_MAX_EXTRA_FACES = 1000  # beyond one per line
_BATCH_PAIR_RANGE = (10_000, 500_000)
_MAX_UNCHECKED_VERTICES = 32  # their segments form fewer than 500 pairs

type Geometries = NDArray[np.object_]

logger = logging.getLogger(__name__)


class TooManyCrossingsError(Exception):
    """An outline exceeds the limit on self-intersections."""


def repair_objects(objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return `objects` with invalid polygons repaired. Irreparable rows are dropped and logged."""
    geometries = np.array(objects.geometry.array)
    is_invalid = (shapely.get_dimensions(geometries) == 2) & ~shapely.is_valid(geometries)
    if not is_invalid.any():
        return objects
    geometries[is_invalid] = repair_polygons(geometries[is_invalid])
    skipped = {
        TOO_MANY_CROSSINGS: is_invalid & shapely.is_missing(geometries),
        ZERO_AREA: is_invalid & shapely.is_empty(geometries),
    }
    for reason, mask in skipped.items():
        if mask.any():
            first_id = objects["object_id"][mask].iloc[0]
            logger.warning("Objects skipped (%s): %d, first %r.", reason, mask.sum(), first_id)
    repaired = objects.set_geometry(geometries, crs=objects.crs)
    return repaired[~np.any([*skipped.values()], axis=0)].reset_index(drop=True)


def repair_polygons(polygons: Geometries) -> Geometries:
    """Return a valid polygon for each of `polygons`, or None where it has too many crossings."""
    polygons = polygons.copy()
    for index in np.flatnonzero(shapely.get_num_coordinates(polygons) > _MAX_UNCHECKED_VERTICES):
        rings = shapely.get_rings(shapely.get_parts(polygons[index]))
        if not polygons[index].is_valid and has_too_many_crossings(rings):
            polygons[index] = None
    return make_valid(polygons)


def make_valid(polygons: Geometries) -> Geometries:
    """Return valid polygons that keep both loops of a self-crossing ring. Checks no limit."""
    valid: Geometries = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    # A ring that traverses an edge twice can leave parts that share that edge.
    for index in np.flatnonzero(~shapely.is_valid(valid)):
        valid[index] = shapely.make_valid(valid[index], method="structure", keep_collapsed=False)
    return valid


def build_area(noded: shapely.Geometry, line_count: int) -> shapely.Geometry:
    """Return the area enclosed by `noded`, the result of noding `line_count` lines.

    Raises `TooManyCrossingsError` if it has too many faces: GEOS takes time quadratic in them.
    """
    max_faces = _MAX_EXTRA_FACES + line_count
    # There are fewer faces than edges, so valid outlines are not polygonized twice.
    has_many_edges = shapely.get_num_geometries(noded) > max_faces
    if has_many_edges and shapely.get_num_geometries(shapely.polygonize([noded])) > max_faces:
        raise TooManyCrossingsError
    return shapely.build_area(noded)


def has_too_many_crossings(lines: Geometries | Sequence[shapely.Geometry]) -> bool:
    """Return whether `lines`, LineStrings or LinearRings, intersect too often to be noded."""
    coordinates, line_indices = shapely.get_coordinates(lines, return_index=True)
    if len(coordinates) <= _MAX_UNCHECKED_VERTICES:
        return False
    segments = np.stack([coordinates[:-1], coordinates[1:]], axis=1)[np.diff(line_indices) == 0]
    has_length = (segments[:, 0] != segments[:, 1]).any(axis=1)
    segments = segments[has_length & np.isfinite(segments).all(axis=(1, 2))]
    max_crossings = np.clip(len(segments), *_CROSSING_LIMIT_RANGE)
    max_contacts = _CROSSING_LIMIT_RANGE[0] + _MAX_CONTACTS_PER_SEGMENT * len(segments)
    crossing_count = contact_count = candidate_count = 0
    for first, second in _iter_candidate_pairs(segments):
        sides = np.maximum(_compare_sides(first, second), _compare_sides(second, first))
        crossing_count += int((sides < 0).sum())
        contact_count += int((sides == 0).sum())  # touching or overlapping
        candidate_count += len(sides)
        if (
            crossing_count > max_crossings
            or contact_count > max_contacts
            or candidate_count > _MAX_CANDIDATE_PAIRS
        ):
            return True
    return False


def _iter_candidate_pairs(segments: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield batches of the segment pairs whose bounding boxes intersect, each pair once."""
    # Overlaps on one axis bound the size of a query's result before it is allocated.
    overlap_counts = [
        np.sort(low).searchsorted(high, "right") - np.sort(high).searchsorted(low)
        for low, high in zip(segments.min(axis=1).T, segments.max(axis=1).T, strict=True)
    ]
    cumulative_counts = np.cumsum(np.minimum(*overlap_counts))
    lines = shapely.linestrings(segments)
    tree = shapely.STRtree(lines)
    start, (batch_pairs, max_batch_pairs) = 0, _BATCH_PAIR_RANGE
    while start < len(segments):
        stop = int(cumulative_counts.searchsorted(cumulative_counts[start] + batch_pairs))
        first, second = tree.query(lines[start:stop])
        is_ordered = first + start < second
        yield segments[first[is_ordered] + start], segments[second[is_ordered]]
        start, batch_pairs = stop, min(2 * batch_pairs, max_batch_pairs)


def _compare_sides(segments: FloatArray, others: FloatArray) -> FloatArray:
    """Return -1 where the ends of `others[i]` straddle the line of `segments[i]`.

    The value is 0 where an end lies on that line, and 1 where both are on the same side.
    """
    direction, offsets = segments[:, 1:] - segments[:, :1], others - segments[:, :1]
    sides = np.sign(direction[..., 0] * offsets[..., 1] - direction[..., 1] * offsets[..., 0])
    return np.asarray(sides[:, 0] * sides[:, 1])
