"""Positions and lenses of the demo town's cameras."""

import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from groundsight.demo.layout import (
    BUILDING_OCCLUDED_PLOT,
    GARDEN_ROAD_Y,
    GRID_BEARING_DEG,
    HIGH_STREET_Y,
    PLOTS,
    Plot,
    convert_to_lon_lat,
)

CAMERA_HEIGHT_M = 2.0
_START_TIME = datetime(2025, 6, 14, 10, tzinfo=UTC)
_FAR_KERB_M = 5.0
# 3:2 like 35 mm film, so that width and diagonal give the same field of view for a focal length.
_LONG_SIDE_PX, _SHORT_SIDE_PX = 1008, 672
_PANORAMA_WIDTH_PX = 2560


@dataclass(frozen=True)
class CameraSpec:
    """A camera without pitch or roll. Sizes and angles (degrees) refer to the upright picture."""

    file_name: str
    lon: float
    lat: float
    heading: float
    hfov: float
    projection: str  # perspective, fisheye (equidistant) or equirectangular
    width_px: int
    height_px: int
    taken_at: datetime = _START_TIME
    orientation: int = 1  # EXIF orientation of the stored file
    has_gps: bool = True


def plan_cameras() -> tuple[CameraSpec, ...]:
    """Return a camera facing each visible plot, two panoramic cameras and one without GPS."""
    cameras = [_plan_plot_camera(plot) for plot in PLOTS if plot is not BUILDING_OCCLUDED_PLOT]
    cameras += [
        # With this heading, the café crosses the panorama's seam.
        _plan_panorama_camera("high-street", -92.0, HIGH_STREET_Y, 180.0),
        _plan_panorama_camera("garden-road", -110.0, GARDEN_ROAD_Y, 80.0),
        replace(cameras[1], file_name="no-gps.jpg", heading=cameras[1].heading + 50, has_gps=False),
    ]
    return tuple(
        replace(camera, taken_at=_START_TIME + timedelta(minutes=3 * index))
        for index, camera in enumerate(cameras)
    )


def _plan_plot_camera(plot: Plot) -> CameraSpec:
    is_portrait = plot.style == "church"
    width_px, height_px = (
        (_SHORT_SIDE_PX, _LONG_SIDE_PX) if is_portrait else (_LONG_SIDE_PX, _SHORT_SIDE_PX)
    )
    width_mm, height_mm = (24, 36) if is_portrait else (36, 24)
    lateral_offset_m = (plot.number * 3 % 7 - 3) * 1.2  # avoids perfectly frontal views
    x, y = plot.front_centre[0] + lateral_offset_m, plot.street_y - plot.inward_sign * _FAR_KERB_M
    distance_m = abs(plot.front_centre[1] - y)
    max_focal_mm = distance_m * min(width_mm / plot.width_m / 1.5, height_mm / 2 / plot.height_m)
    focal_mm = min(max(int(max_focal_mm), 16), 28)
    bearing = (
        math.degrees(math.atan2(-lateral_offset_m, plot.front_centre[1] - y))
        + plot.number % 5 * 2
        - 4
    )
    return CameraSpec(
        f"street-{plot.number:02}.jpg",
        *convert_to_lon_lat(x, y),
        heading=round((bearing + GRID_BEARING_DEG) % 360, 1),
        hfov=math.degrees(2 * math.atan(width_mm / 2 / focal_mm)),
        projection="perspective",
        width_px=width_px,
        height_px=height_px,
        orientation=6 if is_portrait else 1,
    )


def _plan_panorama_camera(street_name: str, x: float, y: float, grid_bearing: float) -> CameraSpec:
    return CameraSpec(
        f"panorama-{street_name}.jpg",
        *convert_to_lon_lat(x, y),
        heading=grid_bearing + GRID_BEARING_DEG,
        hfov=360.0,
        projection="equirectangular",
        width_px=_PANORAMA_WIDTH_PX,
        height_px=_PANORAMA_WIDTH_PX // 2,
    )
