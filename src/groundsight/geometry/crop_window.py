"""Computation of the square crop window of an object from its azimuth, distance and height."""

import math
from typing import NamedTuple

import numpy as np

from groundsight._typing import FloatArray
from groundsight.geometry.camera_model import CameraModel

FRAMING_REVISION = 2  # part of the embedding cache key: increment it when crops change
CAMERA_HEIGHT_M = 2.0
_HEADING_ERROR_DEG = 1.5
_POSITION_ERROR_M = 0.75
_MAX_CROP_FOV_DEG = 100.0  # a wider perspective crop is dominated by corner distortion
_MAX_SIDE_TO_HEIGHT = 1.8  # truncates long, low facades, or sky and road would dominate
_MIN_SIDE_TO_HEIGHT = 0.5  # tall, narrow objects are cropped from the ground up
_ROOF_HEIGHT_M = 1.5


class CropWindow(NamedTuple):
    """A square on the image plane of a virtual pinhole camera with a focal length of 1.

    The camera has yaw but no pitch, so vertical edges stay vertical.
    """

    yaw_deg: float  # clockwise from the optical axis of the source picture
    bottom: float  # height of the lower edge above the horizon
    side: float

    def compute_source_grid(
        self, camera: CameraModel, step_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the source image coordinates (x, y) of a regular grid over the window.

        The grid has `step_count + 1` points per axis, top row first. Coordinates are fractions of
        the image size.
        """
        right = np.linspace(-self.side / 2, self.side / 2, step_count + 1)
        up = np.linspace(self.bottom + self.side, self.bottom, step_count + 1)
        return _project_grid(camera, self.yaw_deg, right, up)


def estimate_height_m(area_m2: FloatArray) -> FloatArray:
    """Estimate building heights from footprint areas, for buildings without a mapped height."""
    return np.clip(0.55 * np.sqrt(area_m2), 3.5, 18.0)


def compute_crop_window(
    camera: CameraModel, from_deg: float, to_deg: float, distance_m: float, height_m: float
) -> CropWindow:
    """Return the window that frames an object between the azimuths `from_deg` and `to_deg`.

    Azimuths are clockwise from the optical axis. `height_m` is the object's height. A `distance_m`
    of 0 means that the camera is inside the object.
    """
    if distance_m > 0:
        error_deg = _HEADING_ERROR_DEG + math.degrees(math.atan2(_POSITION_ERROR_M, distance_m))
        padding_deg = min(error_deg, (to_deg - from_deg) / 4)
        from_deg, to_deg = from_deg - padding_deg, to_deg + padding_deg
    from_deg, to_deg = _clamp_to_fov(camera, from_deg, to_deg)
    side = _compute_window_side(to_deg - from_deg)
    centre_y = 0.0
    if distance_m > 0:
        ground_y = -CAMERA_HEIGHT_M / distance_m
        projected_height = (height_m + _ROOF_HEIGHT_M) / distance_m
        side = min(
            max(side, _MIN_SIDE_TO_HEIGHT * projected_height),
            _MAX_SIDE_TO_HEIGHT * projected_height,
            _compute_window_side(camera.hfov_deg),
        )
        # Most of the vertical margin goes to the sky, which misleads the model less than cars do.
        bottom = ground_y - max(0.25 * (side - projected_height), 0.06 * side)
        centre_y = max(bottom, -0.3 * side) + side / 2
    return _fit_window_to_picture(camera, (from_deg + to_deg) / 2, centre_y, side)


def _clamp_to_fov(camera: CameraModel, from_deg: float, to_deg: float) -> tuple[float, float]:
    if camera.is_full_panorama:
        return from_deg, to_deg
    return max(from_deg, -camera.hfov_deg / 2), min(to_deg, camera.hfov_deg / 2)


def _compute_window_side(width_deg: float) -> float:
    return 2 * math.tan(math.radians(min(width_deg, _MAX_CROP_FOV_DEG)) / 2)


def _fit_window_to_picture(
    camera: CameraModel, target_yaw_deg: float, centre_y: float, side: float
) -> CropWindow:
    """Shift the window, and shrink it if necessary, until it lies inside the picture."""
    up = np.tan(np.radians(np.linspace(-80, 80, 641)))
    while True:
        max_yaw_deg = max(camera.hfov_deg / 2 - math.degrees(math.atan(side / 2)), 0)
        yaw_deg = (
            target_yaw_deg
            if camera.is_full_panorama
            else min(max(target_yaw_deg, -max_yaw_deg), max_yaw_deg)
        )
        x, y = _project_grid(camera, yaw_deg, np.linspace(-side / 2, side / 2, 5), up)
        covered = up[((abs(x - 0.5) <= 0.502) & (abs(y - 0.5) <= 0.5)).all(axis=1)]
        if len(covered) and covered[-1] - covered[0] >= side:
            bottom = min(max(centre_y - side / 2, covered[0]), covered[-1] - side)
            return CropWindow(yaw_deg, float(bottom), side)
        if side < 1e-3:  # the direction is outside the picture
            return CropWindow(yaw_deg, centre_y, side)
        side *= 0.95


def _project_grid(
    camera: CameraModel, yaw_deg: float, right: FloatArray, up: FloatArray
) -> tuple[FloatArray, FloatArray]:
    sin, cos = math.sin(math.radians(yaw_deg)), math.cos(math.radians(yaw_deg))
    right, up = np.meshgrid(right, up)
    return camera.project_rays(right * cos + sin, up, cos - right * sin)
