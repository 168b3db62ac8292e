import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundsight.geometry.camera_model import (
    CameraModel,
    convert_azimuth_to_column,
    convert_column_to_azimuth,
)
from groundsight.geometry.crop_window import compute_crop_window


def build_camera_strategy(projection, hfovs):
    aspects = st.floats(2, 5) if projection == "equirectangular" else st.floats(0.5, 2.4)
    return st.tuples(hfovs, aspects).map(lambda sizes: CameraModel(projection, *sizes))


CAMERAS = st.one_of(
    build_camera_strategy("perspective", st.floats(10, 130)),
    build_camera_strategy("fisheye", st.floats(80, 190)),
    build_camera_strategy("equirectangular", st.floats(100, 300)),
    st.just(CameraModel("equirectangular", 360, 2)),
)


@given(CAMERAS, st.floats(0, 1))
def test_camera_model_projections_are_consistent(camera, column):
    is_perspective = np.array(camera.projection == "perspective")
    azimuth_deg = convert_column_to_azimuth(np.array(column), camera.hfov_deg, is_perspective)
    assert convert_azimuth_to_column(azimuth_deg, camera.hfov_deg, is_perspective) == pytest.approx(
        column, abs=1e-9
    )
    azimuth = np.radians(azimuth_deg * (1 - 1e-9))
    assert camera.project_rays(np.sin(azimuth), 0.0, np.cos(azimuth)) == pytest.approx(
        (column, 0.5), abs=1e-6
    )


@given(CAMERAS, st.floats(0, 0.9), st.floats(0.02, 1), st.floats(0, 200), st.floats(3, 150))
def test_crop_window_is_inside_picture_and_overlaps_segment(
    camera, start, width_fraction, distance_m, height_m
):
    from_deg = (start - 0.5) * camera.hfov_deg
    to_deg = from_deg + width_fraction * (1 - start) * camera.hfov_deg
    window = compute_crop_window(camera, from_deg, to_deg, distance_m, height_m)
    x, y = window.compute_source_grid(camera, 8)
    assert max(abs(x - 0.5).max(), abs(y - 0.5).max()) <= 0.505
    half_deg = np.degrees(np.arctan(window.side / 2))
    assert window.yaw_deg - half_deg < to_deg
    assert window.yaw_deg + half_deg > from_deg


def test_crop_window_covers_building_from_ground_to_roof():
    window = compute_crop_window(
        CameraModel("perspective", 90, 1.5), -11, 11, distance_m=25, height_m=7
    )
    ground_y, roof_y = -2 / 25, 5 / 25
    assert window.bottom < ground_y < roof_y < window.bottom + window.side
    assert window.side < 2 * (roof_y - ground_y)
