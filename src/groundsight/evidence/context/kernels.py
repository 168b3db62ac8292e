"""Compiled feature kernels. One file, because numba's cache ignores edits to callees elsewhere.

Each target is measured in its own tangent plane, in metres from the centre of its bounding box.
Results are independent of row order: sums have quantized terms, so they are exact, and ties are
resolved by value. Each `measure_*` function returns one row per target, ordered as in `columns`.
"""

import math
from typing import NamedTuple

import numpy as np

from groundsight._typing import BoolArray, FloatArray, IndexArray
from groundsight.geometry.compilation import compile_kernel

_STRIP_DEG = 0.0004  # height of a latitude strip of the index, about 44 m
_SEGMENT_M = 30.0  # maximum length of an indexed segment
_WALL_TOLERANCE_M = 0.6
_OWN_POINT_TOLERANCE_M = 1.0
_OWN_SITE_TOLERANCE_M = 3.0


class Shapes(NamedTuple):
    """Geometries as edges. Geometry `i` owns `edges[starts[i]:starts[i + 1]]`."""

    edges: FloatArray  # longitude and latitude of both ends; a polygon's interior is on the left
    starts: IndexArray
    frames: FloatArray  # centre longitude and latitude, metres per degree east and north
    half_sizes_m: FloatArray  # of the bounding box, east and north
    areas_m2: FloatArray
    perimeters_m: FloatArray


class Index(NamedTuple):
    """Segments or points, sorted by latitude strip and longitude."""

    keys: FloatArray
    segments: FloatArray  # midpoint longitude and latitude, half extent in longitude and latitude
    owners: IndexArray


@compile_kernel
def _wrap_deg(angle_deg: float) -> float:
    return angle_deg - 360 if angle_deg >= 180 else angle_deg + 360 * (angle_deg < -180)


@compile_kernel
def _quantize(value: float) -> float:
    return math.floor(value * 1024 + 0.5) / 1024


@compile_kernel
def _compute_scale(latitude: float) -> tuple[float, float]:
    """Return the metres per degree east and north on the WGS 84 ellipsoid."""
    angle = math.radians(latitude)
    term = 1 - 0.00669437999014 * math.sin(angle) ** 2
    normal_m = 111319.49079327357 / math.sqrt(term)
    return max(normal_m * math.cos(angle), 1.0), normal_m * 0.99330562000986 / term


@compile_kernel
def _project(frame: FloatArray, longitude: float, latitude: float) -> tuple[float, float]:
    return _wrap_deg(longitude - frame[0]) * frame[2], (latitude - frame[1]) * frame[3]


@compile_kernel
def _project_edges(shapes: Shapes, target: int) -> FloatArray:
    """Return the edges of `target` as midpoint x, y and half extent x, y, in metres."""
    edges, frame = shapes.edges, shapes.frames[target]
    first = shapes.starts[target]
    walls = np.empty((shapes.starts[target + 1] - first, 4))
    for row in range(len(walls)):
        x0, y0 = _project(frame, edges[first + row, 0], edges[first + row, 1])
        x1, y1 = _project(frame, edges[first + row, 2], edges[first + row, 3])
        walls[row] = (x0 + x1) / 2, (y0 + y1) / 2, (x1 - x0) / 2, (y1 - y0) / 2
    return walls


@compile_kernel
def _project_segment(frame: FloatArray, segments: FloatArray, row: int) -> tuple[float, ...]:
    x, y = _project(frame, segments[row, 0], segments[row, 1])
    return x, y, segments[row, 2] * frame[2], segments[row, 3] * frame[3]


@compile_kernel
def _compute_norm(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y)  # several times faster than math.hypot


@compile_kernel
def _find_nearest(x: float, y: float, dx: float, dy: float) -> tuple[float, float]:
    """Return the point nearest to the origin on the segment (x, y) ± (dx, dy)."""
    position = min(1.0, max(-1.0, -(x * dx + y * dy) / (dx * dx + dy * dy + 1e-12)))
    return x + position * dx, y + position * dy


@compile_kernel
def _compute_wall_distance(walls: FloatArray, x: float, y: float, dx: float, dy: float) -> float:
    """Return the distance between `walls` and the segment (x, y) ± (dx, dy), ignoring crossings."""
    squared = np.inf
    for row in range(len(walls)):
        wx, wy, wdx, wdy = walls[row, 0] - x, walls[row, 1] - y, walls[row, 2], walls[row, 3]
        for px, py in (
            _find_nearest(wx + dx, wy + dy, wdx, wdy),
            _find_nearest(wx - dx, wy - dy, wdx, wdy),
            _find_nearest(wx + wdx, wy + wdy, dx, dy),
        ):
            squared = min(squared, px * px + py * py)
    return math.sqrt(squared)


@compile_kernel
def _compute_box_distance(box: FloatArray, x: float, y: float) -> float:
    """Return the distance from (x, y) to an oriented rectangle of `measure_shapes`."""
    u, v = x * box[0] + y * box[1], y * box[0] - x * box[1]
    return _compute_norm(max(box[2] - u, u - box[3], 0.0), max(box[4] - v, v - box[5], 0.0))


@compile_kernel
def build_shapes(edges: FloatArray, starts: IndexArray) -> Shapes:
    """Compute the frame, size, area and perimeter of each geometry."""
    count = len(starts) - 1
    frames, half_sizes_m = np.zeros((count, 4)), np.zeros((count, 2))
    shapes = Shapes(edges, starts, frames, half_sizes_m, np.zeros(count), np.zeros(count))
    for owner in range(count):
        if starts[owner] == starts[owner + 1]:
            continue
        longitude = edges[starts[owner], 0]
        west, east, south, north = 0.0, 0.0, 90.0, -90.0
        for row in range(starts[owner], starts[owner + 1]):
            offset = _wrap_deg(edges[row, 2] - longitude)
            west, east = min(west, offset), max(east, offset)
            south, north = min(south, edges[row, 3]), max(north, edges[row, 3])
        latitude = (south + north) / 2
        east_m, north_m = _compute_scale(latitude)
        frames[owner] = _wrap_deg(longitude + (west + east) / 2), latitude, east_m, north_m
        half_sizes_m[owner] = (east - west) * east_m / 2, (north - south) * north_m / 2
        area_m2 = perimeter_m = 0.0
        for x, y, dx, dy in _project_edges(shapes, owner):
            area_m2 += x * dy - y * dx
            perimeter_m += 2 * _compute_norm(dx, dy)
        shapes.areas_m2[owner] = max(_quantize(abs(area_m2)), 0.125)
        shapes.perimeters_m[owner] = max(perimeter_m, 1.0)
    return shapes


@compile_kernel
def split_edges(edges: FloatArray, starts: IndexArray) -> tuple[FloatArray, IndexArray]:
    """Split edges into the segments of an `Index`, and return them with their owners."""
    counts = np.empty(len(edges), np.intp)
    for row, (x0, y0, x1, y1) in enumerate(edges):
        east_m, north_m = _compute_scale(min(abs(y0), abs(y1)))
        length_m = _compute_norm(_wrap_deg(x1 - x0) * east_m, (y1 - y0) * north_m)
        counts[row] = int(length_m / _SEGMENT_M) + 1
    segments, owners = np.empty((counts.sum(), 4)), np.empty(counts.sum(), np.intp)
    size = 0
    for owner in range(len(starts) - 1):
        for row in range(starts[owner], starts[owner + 1]):
            x0, y0, x1, y1 = edges[row]
            dx, dy = _wrap_deg(x1 - x0) / (2 * counts[row]), (y1 - y0) / (2 * counts[row])
            for step in range(1, 2 * counts[row], 2):
                segments[size] = _wrap_deg(x0 + step * dx), y0 + step * dy, dx, dy
                owners[size] = owner
                size += 1
    return segments, owners


def build_index(segments: FloatArray, owners: IndexArray) -> Index:
    """Index `segments` by their first two columns, longitude and latitude."""
    keys = np.floor(segments[:, 1] / _STRIP_DEG) * 512 + (segments[:, 0] + 180) % 360
    order = np.argsort(keys)
    return Index(keys[order], segments[order], owners[order])


@compile_kernel
def _query_index(
    index: Index, frame: FloatArray, radius_m: float, buffer: IndexArray
) -> IndexArray:
    """Return the rows of `index` in a box that covers `radius_m` around the origin of `frame`."""
    width, height = min((radius_m + 1) / frame[2], 179.0), (radius_m + 1) / frame[3]
    west, east = frame[0] + 180 - width, frame[0] + 180 + width
    size = 0
    south, north = (frame[1] - height) / _STRIP_DEG, (frame[1] + height) / _STRIP_DEG
    for strip in range(math.floor(south), math.floor(north) + 1):
        for shift in (-360.0, 0.0, 360.0):
            low, high = max(west + shift, 0.0), min(east + shift, 360.0)
            if low <= high:
                row = int(np.searchsorted(index.keys, strip * 512 + low))
                while row < len(buffer) and index.keys[row] <= strip * 512 + high:
                    buffer[size] = row
                    size, row = size + 1, row + 1
    return buffer[:size]


@compile_kernel
def _compute_extent(walls: FloatArray, cosine: float, sine: float) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for x, y, dx, dy in walls:
        position = (x + dx) * cosine + (y + dy) * sine
        low, high = min(low, position), max(high, position)
    return low, high


@compile_kernel
def measure_shapes(targets: Shapes) -> tuple[FloatArray, FloatArray]:
    """Return the shape features, and the bounding rectangles along the dominant wall direction.

    A rectangle is the cosine and sine of its first axis, then its range on both axes in metres.
    """
    result, boxes = np.empty((len(targets.frames), 12)), np.empty((len(targets.frames), 6))
    for target in range(len(result)):
        walls = _project_edges(targets, target)
        lengths = 2 * np.sqrt(walls[:, 2] ** 2 + walls[:, 3] ** 2)
        angles = np.arctan2(walls[:, 3], walls[:, 2])
        real = imaginary = corner_count = longest_m = straight_m = oblique_m = 0.0
        for row in range(len(walls)):
            real += lengths[row] ** 2 * math.cos(4 * angles[row])
            imaginary += lengths[row] ** 2 * math.sin(4 * angles[row])
            is_corner = math.cos(angles[row] - angles[row - 1]) < 0.9
            corner_count += is_corner
            straight_m = lengths[row] + (0.0 if is_corner else straight_m)
            longest_m = max(longest_m, straight_m)
        axis = math.atan2(imaginary, real) / 4
        for row in range(len(walls)):
            oblique_m += lengths[row] * (math.cos(4 * (angles[row] - axis)) < 0.6)
        cosine, sine = math.cos(axis), math.sin(axis)
        u0, u1 = _compute_extent(walls, cosine, sine)
        v0, v1 = _compute_extent(walls, -sine, cosine)
        boxes[target] = cosine, sine, u0, u1, v0, v1
        length, width = max(u1 - u0, v1 - v0, 0.1), max(min(u1 - u0, v1 - v0), 0.1)
        area, perimeter = targets.areas_m2[target], targets.perimeters_m[target]
        result[target] = (
            *(area, perimeter, 4 * math.pi * area / perimeter**2, corner_count, length, width),
            *(length / width, round(area / (length * width), 2)),
            *(round(perimeter / (2 * (length + width)), 2), area / perimeter),
            *(longest_m, oblique_m / perimeter),
        )
    return result, boxes


@compile_kernel
def _compute_shared_length(walls: FloatArray, x: float, y: float, dx: float, dy: float) -> float:
    """Return the length over which the segment (x, y) ± (dx, dy) runs along `walls`."""
    shared_m = 0.0
    for wx, wy, wdx, wdy in walls:
        half_m = _compute_norm(wdx, wdy) + 1e-9
        ux, uy = wdx / half_m, wdy / half_m
        along, half_along = (x - wx) * ux + (y - wy) * uy, dx * ux + dy * uy
        low, high = max(along - abs(half_along), -half_m), min(along + abs(half_along), half_m)
        if high > low:
            slope = (dy * ux - dx * uy) / half_along
            offset = (y - wy) * ux - (x - wx) * uy + slope * ((low + high) / 2 - along)
            if abs(slope) < 0.25 and abs(offset) < _WALL_TOLERANCE_M:
                shared_m += _quantize(high - low)
    return shared_m


@compile_kernel
def measure_walls(
    targets: Shapes,
    boxes: FloatArray,
    own: IndexArray,
    index: Index,
    areas_m2: FloatArray,
    radius_m: float,
) -> FloatArray:
    """Measure shared walls, and gaps up to `radius_m`. `own` is each target's owner in `index`."""
    result = np.empty((len(own), 10))
    buffer = np.empty(len(index.keys), np.intp)
    gaps_m = np.full(len(areas_m2), np.inf)
    for target in range(len(own)):
        frame, box, walls = targets.frames[target], boxes[target], _project_edges(targets, target)
        query_m = targets.half_sizes_m[target].max() + radius_m + _SEGMENT_M / 2
        rows = _query_index(index, frame, query_m, buffer)
        shared_m = 0.0
        for row in rows:
            owner = index.owners[row]
            x, y, dx, dy = _project_segment(frame, index.segments, row)
            bound_m = _compute_box_distance(box, x, y) - _compute_norm(dx, dy) - 0.01
            limit_m = max(min(radius_m, gaps_m[owner]), _WALL_TOLERANCE_M)
            if owner != own[target] and bound_m < limit_m:
                gap_m = _compute_wall_distance(walls, x, y, dx, dy)
                gaps_m[owner] = min(gaps_m[owner], gap_m)
                if gap_m < _WALL_TOLERANCE_M:
                    shared_m += _compute_shared_length(walls, x, y, dx, dy)
        count = total_m2 = maximum = minimum = 0.0
        nearest_m = detached_m = larger_m = smaller_m = radius_m
        for row in rows:
            owner = index.owners[row]
            gap_m, ratio = gaps_m[owner], areas_m2[owner] / targets.areas_m2[target]
            gaps_m[owner] = np.inf
            if gap_m < _WALL_TOLERANCE_M:
                maximum, minimum = max(maximum, ratio), min(minimum, ratio) if count else ratio
                count, total_m2, gap_m = count + 1, total_m2 + areas_m2[owner], 0.0
            else:
                detached_m = min(detached_m, gap_m)
            nearest_m = min(nearest_m, gap_m)
            larger_m = min(larger_m, gap_m) if ratio >= 2 else larger_m
            smaller_m = min(smaller_m, gap_m) if ratio <= 0.5 else smaller_m
        result[target] = (
            *(count, shared_m, min(shared_m / targets.perimeters_m[target], 1.0), total_m2),
            *(maximum, minimum, nearest_m, detached_m, larger_m, smaller_m),
        )
    return result


@compile_kernel
def measure_neighbours(
    targets: Shapes, own: IndexArray, centres: Index, radii_m: tuple[float, float, float]
) -> FloatArray:
    """Summarize the buildings whose centres lie within each of the ascending `radii_m`.

    The last two columns of `centres.segments` are the area in m² and the perimeter in m.
    """
    result = np.empty((len(own), 3, 12))
    buffer, buildings = np.empty(len(centres.keys), np.intp), centres.segments
    log_areas = np.floor(np.log(buildings[:, 2]) * 1024) / 1024
    for target in range(len(own)):
        frame, area = targets.frames[target], targets.areas_m2[target]
        perimeter, sums = targets.perimeters_m[target], np.zeros((3, 11))
        for row in _query_index(centres, frame, radii_m[2], buffer):
            x, y = _project(frame, buildings[row, 0], buildings[row, 1])
            squared, other, log_area = x * x + y * y, buildings[row, 2], log_areas[row]
            if squared > radii_m[2] ** 2 or centres.owners[row] == own[target]:
                continue
            ring = int(squared > radii_m[0] ** 2) + int(squared > radii_m[1] ** 2)
            difference = max(abs(other / area - 1), abs(buildings[row, 3] / perimeter - 1))
            sums[ring, 0] += 1
            sums[ring, 1] += other
            sums[ring, 2] += log_area
            sums[ring, 3] += log_area * log_area
            sums[ring, 4] += log_area * other
            sums[ring, 5] += other < 0.98 * area
            sums[ring, 6] += (other > 0.75 * area) & (area > 0.75 * other)
            sums[ring, 7] += difference < 0.05
            sums[ring, 8] += other < 35
            sums[ring, 9] += other > 500
            sums[ring, 10] = max(sums[ring, 10], other)
        total, log_area = np.zeros(10), math.log(area)
        for ring in range(3):
            total += sums[ring, :10]
            count = max(total[0], 1.0)
            mean = total[2] / count if total[0] else log_area
            spread = math.sqrt(max(total[3] / count - mean * mean, 0.0)) if total[0] else 0.0
            weighted_mean = (total[4] + log_area * area) / (total[1] + area)
            result[target, ring] = (
                *(total[0], min((total[1] + area) / (math.pi * radii_m[ring] ** 2), 1.0)),
                *(math.exp(mean), math.exp(spread), sums[: ring + 1, 10].max()),
                *(math.exp(log_area - mean), math.exp(log_area - weighted_mean)),
                *(total[5] / count, total[6] / count, total[7], total[8] / count, total[9] / count),
            )
    return result.reshape(len(own), 36)


@compile_kernel
def measure_distances(
    targets: Shapes,
    boxes: FloatArray,
    index: Index,
    categories: IndexArray,
    category_count: int,
    radius_m: float,
    sites: Shapes,
) -> FloatArray:
    """Return the distance from each target's rectangle to each category, at most `radius_m`.

    `sites` has the polygons that own the segments, to exclude own outlines; it is empty for lines.
    """
    result = np.full((len(boxes), category_count), radius_m)
    buffer = np.empty(len(index.keys), np.intp)
    for target in range(len(boxes)):
        frame, box = targets.frames[target], boxes[target]
        for row in _query_index(index, frame, radius_m + _SEGMENT_M / 2, buffer):
            x, y, dx, dy = _project_segment(frame, index.segments, row)
            x, y = _find_nearest(x, y, dx, dy)
            owner, distance_m = index.owners[row], _compute_box_distance(box, x, y)
            if (
                distance_m < result[target, categories[owner]]
                and _compute_norm(x, y) <= radius_m
                and not (len(sites.frames) and _is_own_site(targets, target, sites, owner))
            ):
                result[target, categories[owner]] = distance_m
    return result


@compile_kernel
def _is_own_site(targets: Shapes, target: int, sites: Shapes, site: int) -> bool:
    """Return whether the bounding box of `site` lies within that of `target`, with a tolerance."""
    x, y = _project(targets.frames[target], sites.frames[site, 0], sites.frames[site, 1])
    east_m = abs(x) + sites.half_sizes_m[site, 0] - targets.half_sizes_m[target, 0]
    north_m = abs(y) + sites.half_sizes_m[site, 1] - targets.half_sizes_m[target, 1]
    return bool(max(east_m, north_m) <= _OWN_SITE_TOLERANCE_M)


@compile_kernel
def find_own_sites(targets: Shapes, sites: Shapes, pairs: IndexArray) -> BoolArray:
    """Return whether each (target, site) row of `pairs` is a target and its own outline."""
    return np.array([_is_own_site(targets, target, sites, site) for target, site in pairs])


@compile_kernel
def measure_streets(
    targets: Shapes,
    own: IndexArray,
    centres: Index,
    index: Index,
    kinds: IndexArray,
    radius_m: float,
) -> FloatArray:
    """Measure the position relative to the nearest street, and road lengths.

    `kinds` is 0 for a street, 1 for a service road and 2 for a path, per owner of `index`.
    """
    result = np.zeros((len(own), 10))
    buffer, centre_buffer = np.empty_like(index.owners), np.empty_like(centres.owners)
    for target in range(len(own)):
        frame, nearest = targets.frames[target], (radius_m, 0.0, 0.0)
        for row in _query_index(index, frame, radius_m + _SEGMENT_M / 2, buffer):
            x, y, dx, dy = _project_segment(frame, index.segments, row)
            kind, length_m = kinds[index.owners[row]], _quantize(2 * _compute_norm(dx, dy))
            x, y = _find_nearest(x, y, dx, dy)
            distance_m = _compute_norm(x, y)
            result[target, 4 + kind] += length_m * (distance_m < radius_m / 4)
            result[target, 7 + kind] += length_m * (distance_m < radius_m)
            if kind == 0 and distance_m > 0.01 and (distance_m, x, y) < nearest:
                nearest = (distance_m, x, y)
        distance_m, x, y = nearest
        if distance_m >= radius_m:
            result[target, :4] = np.nan
            continue
        ux, uy, walls = x / distance_m, y / distance_m, _project_edges(targets, target)
        left, right = _compute_extent(walls, -uy, ux)
        back, front = _compute_extent(walls, ux, uy)
        front_count = offset_sum = weight_sum = 0.0
        for row in _query_index(centres, frame, max(distance_m, 30.0) + 30, centre_buffer):
            x, y = _project(frame, centres.segments[row, 0], centres.segments[row, 1])
            ahead_m, aside_m = x * ux + y * uy, abs(y * ux - x * uy)
            if centres.owners[row] != own[target] and aside_m < 30 and -25 < ahead_m < distance_m:
                front_count += aside_m < 10 and ahead_m > front
                weight = min(centres.segments[row, 2], 200.0)
                offset_sum, weight_sum = (
                    offset_sum + _quantize(weight * ahead_m),
                    weight_sum + weight,
                )
        result[target, :4] = (
            *(right - left, (right - left) / max(front - back, 0.1)),
            *(front_count, offset_sum / max(weight_sum, 1.0)),
        )
    return result


@compile_kernel
def _is_own_point(walls: FloatArray, x: float, y: float) -> bool:
    """Return whether (x, y) lies inside `walls` or within the tolerance of them."""
    is_inside = False
    for wx, wy, dx, dy in walls:
        # A wall's end is rounded here, so exact ties are avoided by an offset of the ray.
        offset = y + 1.234e-6 - wy
        if abs(offset) < abs(dy) and x < wx + dx * offset / dy:
            is_inside = not is_inside
    return is_inside or _compute_wall_distance(walls, x, y, 0.0, 0.0) <= _OWN_POINT_TOLERANCE_M


@compile_kernel
def measure_points(
    targets: Shapes, boxes: FloatArray, index: Index, category_count: int, radius_m: float
) -> FloatArray:
    """Measure distances to and counts of the points outside each target; owners are categories."""
    result = np.zeros((len(boxes), category_count + 4))
    result[:, : category_count + 1] = radius_m
    buffer = np.empty(len(index.keys), np.intp)
    for target in range(len(boxes)):
        frame, box, walls = targets.frames[target], boxes[target], _project_edges(targets, target)
        for row in _query_index(index, frame, radius_m, buffer):
            x, y = _project(frame, index.segments[row, 0], index.segments[row, 1])
            distance_m = _compute_box_distance(box, x, y)
            if _compute_norm(x, y) > radius_m or (
                distance_m <= _OWN_POINT_TOLERANCE_M and _is_own_point(walls, x, y)
            ):
                continue
            for column in (index.owners[row], category_count):
                result[target, column] = min(result[target, column], distance_m)
            result[target, -3] += distance_m < 25
            result[target, -2] += distance_m < 80
            result[target, -1] += 1
    return result
