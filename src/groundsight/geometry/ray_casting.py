"""Numba kernels that compute visibility with one angular depth buffer per camera.

Each camera uses its own planar frame in metres, which is accurate to millimetres within its range
anywhere on Earth. All kernels are in one file because numba's cache does not detect edits to a
compiled function in another file.
"""

import math
from typing import NamedTuple

import numpy as np

from groundsight._typing import BoolArray, FloatArray, IndexArray
from groundsight.geometry.compilation import compile_kernel

GPS_ERROR_M = 6.0  # a camera up to this far inside a footprint may actually be outdoors
_WALL_CLEARANCE_M = 1.5  # such a camera is moved to this distance outside the wall
_SHARED_WALL_TOLERANCE_M = 0.5  # keeps a site boundary that coincides with a wall visible

# Column indices of the result of `cast_rays`. Angles are radians clockwise from the heading.
(
    CAMERA_COLUMN,
    OBJECT_COLUMN,
    FROM_RAD_COLUMN,
    TO_RAD_COLUMN,
    NEAREST_M_COLUMN,
    TYPICAL_M_COLUMN,
    FACING_COLUMN,
    INSIDE_COLUMN,
) = range(8)


class OutlineArrays(NamedTuple):
    """Outlines of all objects. Object i's corners start at `corner_offsets[i]`."""

    corners: FloatArray  # lon, lat
    corner_offsets: IndexArray
    is_wall_end: BoolArray  # a wall runs from the previous corner to this one
    bounds: FloatArray  # west, south, east, north
    is_building: BoolArray
    blocks_view: BoolArray
    underground: BoolArray


class CameraArrays(NamedTuple):
    """Position, orientation and search cell of all cameras, with one element per camera."""

    lon: FloatArray
    lat: FloatArray
    east_m_per_deg: FloatArray
    north_m_per_deg: FloatArray
    heading_rad: FloatArray  # NaN if unknown
    hfov_rad: FloatArray
    ray_count: IndexArray
    indoor: BoolArray
    outdoor: BoolArray  # `indoor` and `outdoor` are both false if unknown
    cell_index: IndexArray


class _LocalFrame(NamedTuple):
    lon: float
    lat: float
    east_m_per_deg: float
    north_m_per_deg: float


@compile_kernel
def index_rings(corners: FloatArray, corner_offsets: IndexArray) -> tuple[BoolArray, FloatArray]:
    """Return `is_wall_end` and `bounds` for `OutlineArrays`.

    Also unwraps the longitudes in `corners` in place, so that each object is continuous across the
    antimeridian.
    """
    is_wall_end = np.ones(len(corners), np.bool_)
    bounds = np.empty((len(corner_offsets) - 1, 4))
    for index in range(len(corner_offsets) - 1):
        ring_start = corner_offsets[index]
        west = east = first_lon = corners[ring_start, 0]
        south = north = corners[ring_start, 1]
        for corner in range(corner_offsets[index], corner_offsets[index + 1]):
            corners[corner, 0] -= 360 * round((corners[corner, 0] - first_lon) / 360)
            lon, lat = corners[corner, 0], corners[corner, 1]
            west, east = min(west, lon), max(east, lon)
            south, north = min(south, lat), max(north, lat)
            if corner == ring_start:
                is_wall_end[corner] = False
            elif (
                corner >= ring_start + 3
                and lon == corners[ring_start, 0]
                and lat == corners[ring_start, 1]
            ):
                ring_start = corner + 1
        bounds[index, 0], bounds[index, 1] = west, south
        bounds[index, 2], bounds[index, 3] = east, north
    return is_wall_end, bounds


@compile_kernel
def _unwrap_frame(frame: _LocalFrame, lon: float) -> _LocalFrame:
    """Return `frame` shifted to the same side of the antimeridian as `lon`."""
    shift_deg = 360.0 * (int(lon - frame.lon > 180) - int(lon - frame.lon < -180))
    return _LocalFrame(
        frame.lon + shift_deg, frame.lat, frame.east_m_per_deg, frame.north_m_per_deg
    )


@compile_kernel
def _compute_offset_m(frame: _LocalFrame, lon: float, lat: float) -> tuple[float, float]:
    return (lon - frame.lon) * frame.east_m_per_deg, (lat - frame.lat) * frame.north_m_per_deg


@compile_kernel
def _is_origin_inside(
    corners: FloatArray, is_wall_end: BoolArray, first: int, stop: int, frame: _LocalFrame
) -> bool:
    inside = False
    for corner in range(first + 1, stop):
        x0, y0 = _compute_offset_m(frame, corners[corner - 1, 0], corners[corner - 1, 1])
        x1, y1 = _compute_offset_m(frame, corners[corner, 0], corners[corner, 1])
        if is_wall_end[corner] and (y0 > 0) != (y1 > 0) and (x0 * y1 - x1 * y0) / (y1 - y0) > 0:
            inside = not inside
    return inside


@compile_kernel
def _find_containing_objects(
    outlines: OutlineArrays, candidates: IndexArray, camera: _LocalFrame
) -> list[int]:
    """Return the indices of the objects that contain the camera, smallest bounding box first."""
    corners, corner_offsets, is_wall_end, bounds, _, _, _ = outlines
    containing = []
    for index in candidates:
        frame = _unwrap_frame(camera, bounds[index, 0])
        x0, y0 = _compute_offset_m(frame, bounds[index, 0], bounds[index, 1])
        x1, y1 = _compute_offset_m(frame, bounds[index, 2], bounds[index, 3])
        if x0 <= 0 <= x1 and y0 <= 0 <= y1:  # noqa: SIM102 - the second test is expensive
            if _is_origin_inside(
                corners, is_wall_end, corner_offsets[index], corner_offsets[index + 1], frame
            ):
                containing.append(index)
                position = len(containing) - 1
                while position and _compute_box_area(
                    bounds, containing[position - 1]
                ) > _compute_box_area(bounds, index):
                    containing[position - 1], containing[position] = index, containing[position - 1]
                    position -= 1
    return containing


@compile_kernel
def _compute_box_area(bounds: FloatArray, index: int) -> float:
    return float((bounds[index, 2] - bounds[index, 0]) * (bounds[index, 3] - bounds[index, 1]))


@compile_kernel
def _find_first_match(objects: list[int], mask: BoolArray) -> int:
    for index in objects:
        if mask[index]:
            return index
    return -1


@compile_kernel
def _move_past_nearest_wall(
    outlines: OutlineArrays, candidates: IndexArray, camera: _LocalFrame, require_outdoor: bool
) -> tuple[int, _LocalFrame]:
    """Return the building with the nearest wall within `GPS_ERROR_M`, and a frame next to it.

    With `require_outdoor`, the frame must be outside all buildings. Returns -1 and `camera` if no
    wall qualifies.
    """
    corners, corner_offsets, is_wall_end, bounds, _, blocks_view, _ = outlines
    min_distance_m, building, moved_frame = GPS_ERROR_M, -1, camera
    for index in candidates:
        frame = _unwrap_frame(camera, bounds[index, 0])
        west, south = _compute_offset_m(frame, bounds[index, 0], bounds[index, 1])
        east, north = _compute_offset_m(frame, bounds[index, 2], bounds[index, 3])
        if not blocks_view[index] or max(west, south, -east, -north) > min_distance_m:
            continue
        for corner in range(corner_offsets[index] + 1, corner_offsets[index + 1]):
            x, y = _compute_offset_m(frame, corners[corner - 1, 0], corners[corner - 1, 1])
            x1, y1 = _compute_offset_m(frame, corners[corner, 0], corners[corner, 1])
            dx, dy = x1 - x, y1 - y
            if not is_wall_end[corner] or (dx == 0 and dy == 0):
                continue
            fraction = min(max(-(x * dx + y * dy) / (dx * dx + dy * dy), 0.0), 1.0)
            x, y = x + fraction * dx, y + fraction * dy
            distance_m = math.hypot(x, y)
            if distance_m >= min_distance_m:
                continue
            for side in (1.0, -1.0):
                step = side * _WALL_CLEARANCE_M / math.hypot(dx, dy)
                trial_frame = _LocalFrame(
                    camera.lon + (x + step * dy) / camera.east_m_per_deg,
                    camera.lat + (y - step * dx) / camera.north_m_per_deg,
                    camera.east_m_per_deg,
                    camera.north_m_per_deg,
                )
                if (
                    not require_outdoor
                    or _find_first_match(
                        _find_containing_objects(outlines, candidates, trial_frame), blocks_view
                    )
                    < 0
                ):
                    min_distance_m, building, moved_frame = distance_m, index, trial_frame
    return building, moved_frame


class _DepthBuffer(NamedTuple):
    """The rays of one camera and the nearest wall hit by each."""

    hfov_rad: float
    sin: FloatArray
    cos: FloatArray
    depth_m: FloatArray
    object_index: IndexArray
    facing: FloatArray  # cosine of the angle between the ray and the wall's normal
    wall_ends_rad: FloatArray  # azimuths of the wall's left and right ends


@compile_kernel
def _create_depth_buffer(hfov_rad: float, ray_count: int) -> _DepthBuffer:
    angles = (np.arange(ray_count) + 0.5) * (hfov_rad / ray_count) - hfov_rad / 2
    hits = (
        np.empty(ray_count),
        np.empty(ray_count, np.intp),
        np.empty(ray_count),
        np.empty((ray_count, 2)),
    )
    return _DepthBuffer(hfov_rad, np.sin(angles), np.cos(angles), *hits)


@compile_kernel
def _clip_wall_to_range(
    x: float, y: float, dx: float, dy: float, range_m: float
) -> tuple[float, float]:
    """Return the azimuths in radians of a wall's ends after clipping to `range_m`, or NaNs."""
    squared_length = dx * dx + dy * dy
    nearest = -(x * dx + y * dy) / squared_length
    discriminant = nearest * nearest - (x * x + y * y - range_m * range_m) / squared_length
    half_chord = math.sqrt(max(discriminant, 0.0))
    first, last = max(nearest - half_chord, 0.0), min(nearest + half_chord, 1.0)
    if not first < last:
        return math.nan, math.nan
    return math.atan2(x + first * dx, y + first * dy), math.atan2(x + last * dx, y + last * dy)


@compile_kernel
def _rasterize_walls(
    outlines: OutlineArrays,
    objects: IndexArray,
    blocking: np.bool_,  # numba would compile one specialization per literal bool
    camera: _LocalFrame,
    heading_rad: float,
    range_m: float,
    buffer: _DepthBuffer,
) -> None:
    """Write into `buffer` the walls of those `objects` whose `blocks_view` equals `blocking`."""
    corners, corner_offsets, is_wall_end, bounds, _, blocks_view, _ = outlines
    hfov_rad, ray_sin, ray_cos, depth_m, object_index, facing, ends_rad = buffer
    sin, cos = math.sin(heading_rad), math.cos(heading_rad)
    edge_sin, edge_cos = math.sin(hfov_rad / 2), math.cos(hfov_rad / 2)
    rays_per_rad = len(object_index) / hfov_rad
    for index in objects:
        frame = _unwrap_frame(camera, bounds[index, 0])
        west, south = _compute_offset_m(frame, bounds[index, 0], bounds[index, 1])
        east, north = _compute_offset_m(frame, bounds[index, 2], bounds[index, 3])
        gap_x, gap_y = max(west, -east, 0.0), max(south, -north, 0.0)
        if blocks_view[index] != blocking or gap_x * gap_x + gap_y * gap_y > range_m * range_m:
            continue
        x, y = (west + east) / 2, (south + north) / 2
        outside_m = abs(x * cos - y * sin) * edge_cos - (x * sin + y * cos) * edge_sin
        if hfov_rad <= math.pi and outside_m > (east - west + north - south) / 2:
            continue
        x1 = y1 = angle1 = 0.0
        for corner in range(corner_offsets[index], corner_offsets[index + 1]):
            x0, y0, angle0 = x1, y1, angle1
            x, y = _compute_offset_m(frame, corners[corner, 0], corners[corner, 1])
            x1, y1 = x * cos - y * sin, x * sin + y * cos  # camera frame: x right, y forward
            angle1 = math.atan2(x1, y1)
            if not is_wall_end[corner]:
                continue
            dx, dy, cross = x1 - x0, y1 - y0, x0 * y1 - x1 * y0
            end0_rad, end1_rad = angle0, angle1
            if max(x0 * x0 + y0 * y0, x1 * x1 + y1 * y1) > range_m * range_m:
                end0_rad, end1_rad = _clip_wall_to_range(x0, y0, dx, dy, range_m)
                if math.isnan(end0_rad):
                    continue
            low, high = min(end0_rad, end1_rad), max(end0_rad, end1_rad)
            wraps_around = high - low > math.pi  # the wall crosses ±π, behind the camera
            inverse_length = 1 / math.sqrt(dx * dx + dy * dy)
            for interval in range(2 if wraps_around else 1):
                begin, end = (low, high)
                if wraps_around:
                    begin, end = (high, math.pi) if interval else (-math.pi, low)
                first = max(math.ceil((begin + hfov_rad / 2) * rays_per_rad - 0.5), 0)
                last = min(
                    math.floor((end + hfov_rad / 2) * rays_per_rad - 0.5), len(object_index) - 1
                )
                for ray in range(first, last + 1):
                    determinant = ray_sin[ray] * dy - ray_cos[ray] * dx
                    distance_m = cross / determinant
                    if 0 < distance_m < depth_m[ray]:
                        depth_m[ray], object_index[ray] = distance_m, index
                        facing[ray] = abs(determinant) * inverse_length
                        ends_rad[ray, 0], ends_rad[ray, 1] = begin, end


type _Row = tuple[float, float, float, float, float, float, float, float]


@compile_kernel
def _compute_segment_edge_rad(buffer: _DepthBuffer, ray: int, side: int) -> float:
    """Return the azimuth of a segment's left (`side` 0) or right (1) edge, given its outer `ray`.

    The edge is the end of the ray's wall, else the end of the occluding wall on the adjacent ray,
    else the midpoint between the two rays.
    """
    ray_count, sign = len(buffer.object_index), 2 * side - 1
    step_rad = buffer.hfov_rad / ray_count
    angle_rad = (ray + 0.5) * step_rad - buffer.hfov_rad / 2
    wrapped_ray, neighbour = ray % ray_count, ray % ray_count + sign
    offset_rad = step_rad / 2
    if 0 <= neighbour < ray_count:
        wrapped_rad = angle_rad - (ray - wrapped_ray) * step_rad
        wall_rad = sign * (buffer.wall_ends_rad[wrapped_ray, side] - wrapped_rad)
        occluder_rad = sign * (buffer.wall_ends_rad[neighbour, 1 - side] - wrapped_rad)
        if wall_rad < step_rad:
            offset_rad = wall_rad
        elif buffer.object_index[neighbour] >= 0 and occluder_rad > 0:
            offset_rad = occluder_rad
    return angle_rad + sign * max(offset_rad, 1e-5)


@compile_kernel
def _append_visible_segments(rows: list[_Row], camera: int, buffer: _DepthBuffer) -> None:
    """Append one row for each run of consecutive rays that hit the same object."""
    hfov_rad, _, _, depth_m, object_index, facing, _ = buffer
    ray_count, first = len(object_index), 0
    if hfov_rad >= 2 * math.pi - 1e-9:  # skip a run that wraps around the seam
        while first < ray_count and object_index[first] == object_index[ray_count - 1]:
            first += 1
        first %= ray_count
    stop = first + ray_count
    while first < stop:
        index, end = object_index[first if first < ray_count else first - ray_count], first
        nearest_m, inverse_depth_sum, facing_sum = np.inf, 0.0, 0.0
        while end < stop:
            ray = end if end < ray_count else end - ray_count
            if object_index[ray] != index:
                break
            nearest_m = min(nearest_m, depth_m[ray])
            inverse_depth_sum += 1 / depth_m[ray]
            facing_sum += facing[ray]
            end += 1
        if index >= 0:
            span = (
                _compute_segment_edge_rad(buffer, first, 0),
                _compute_segment_edge_rad(buffer, end - 1, 1),
            )
            measures = (
                nearest_m,
                (end - first) / inverse_depth_sum,
                facing_sum / (end - first),
                0.0,
            )
            rows.append((float(camera), float(index)) + span + measures)  # noqa: RUF005
        first = end


@compile_kernel
def _build_inside_row(camera: int, index: int, hfov_rad: float) -> _Row:
    return (float(camera), float(index), -hfov_rad / 2, hfov_rad / 2, 0.0, 0.0, 1.0, 1.0)


@compile_kernel
def _find_indoor_object(
    outlines: OutlineArrays, candidates: IndexArray, frame: _LocalFrame, containing: list[int]
) -> int:
    """Return the index of the object to link an indoor picture to, or -1."""
    index = _find_first_match(containing, outlines.blocks_view)
    if index < 0:
        index = _find_first_match(containing, outlines.is_building)
    if index < 0:
        index = _move_past_nearest_wall(outlines, candidates, frame, require_outdoor=False)[0]
    return containing[0] if index < 0 and len(containing) else index


@compile_kernel
def cast_rays(
    outlines: OutlineArrays,
    cameras: CameraArrays,
    camera_indices: IndexArray,
    cell_offsets: IndexArray,
    cell_objects: IndexArray,
    range_m: float,
) -> FloatArray:
    """Return one row per visible segment, and per containing object, for `camera_indices`.

    The candidate objects of cell i are `cell_objects[cell_offsets[i] : cell_offsets[i + 1]]`. The
    `*_COLUMN` constants index the result's columns.
    """
    # The dummy row lets numba infer the list type. With a comprehension, numba drops writes to
    # `buffer`.
    rows = [_build_inside_row(0, 0, 0.0)]
    rows.clear()
    buffer, max_depth_m = _create_depth_buffer(1.0, 1), np.empty(1)
    for camera in camera_indices:
        cell, hfov_rad = cameras.cell_index[camera], cameras.hfov_rad[camera]
        candidates = cell_objects[cell_offsets[cell] : cell_offsets[cell + 1]]
        frame = _LocalFrame(
            cameras.lon[camera],
            cameras.lat[camera],
            cameras.east_m_per_deg[camera],
            cameras.north_m_per_deg[camera],
        )
        containing = _find_containing_objects(outlines, candidates, frame)
        if cameras.indoor[camera]:
            indoor_object = _find_indoor_object(outlines, candidates, frame, containing)
            if indoor_object >= 0:
                rows.append(_build_inside_row(camera, indoor_object, hfov_rad))
            continue
        building, heading_rad = (
            _find_first_match(containing, outlines.blocks_view),
            cameras.heading_rad[camera],
        )
        if building >= 0:
            if not cameras.outdoor[camera]:  # may be a GPS error; the image content decides later
                rows.append(_build_inside_row(camera, building, hfov_rad))
            exited_building, frame = _move_past_nearest_wall(
                outlines, candidates, frame, require_outdoor=True
            )
            if exited_building < 0:
                continue
        for index in containing:
            if not outlines.blocks_view[index] and not outlines.underground[index]:
                rows.append(_build_inside_row(camera, index, hfov_rad))
        if math.isnan(heading_rad):
            continue
        if hfov_rad != buffer.hfov_rad or cameras.ray_count[camera] != len(buffer.object_index):
            buffer, max_depth_m = (
                _create_depth_buffer(hfov_rad, cameras.ray_count[camera]),
                np.empty(cameras.ray_count[camera]),
            )
        buffer.depth_m.fill(range_m)
        buffer.object_index.fill(-1)
        _rasterize_walls(outlines, candidates, np.bool_(True), frame, heading_rad, range_m, buffer)
        _append_visible_segments(rows, camera, buffer)
        for ray in range(len(max_depth_m)):
            max_depth_m[ray] = min(buffer.depth_m[ray] + _SHARED_WALL_TOLERANCE_M, range_m)
        # Rasterize each non-occluding object separately.
        for position, index in enumerate(candidates):
            if not (
                outlines.blocks_view[index] or outlines.underground[index] or index in containing
            ):
                for ray in range(len(max_depth_m)):
                    buffer.depth_m[ray], buffer.object_index[ray] = max_depth_m[ray], -1
                single_object = candidates[position : position + 1]
                _rasterize_walls(
                    outlines, single_object, np.bool_(False), frame, heading_rad, range_m, buffer
                )
                _append_visible_segments(rows, camera, buffer)
    table = np.empty((len(rows), 8))
    for position, row in enumerate(rows):
        for column in range(8):
            table[position, column] = row[column]
    return table
