from dataclasses import replace

import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from groundsight.demo.exif import save_photo
from groundsight.demo.town import generate_town, render_picture
from groundsight.objects import read_objects, read_roads
from groundsight.pictures import read_pictures
from groundsight.taxonomy import load_classes

OFFICE_ID = "way/7"


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return generate_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="module")
def objects(town):
    return read_objects(town.osm_path).set_index("object_id")


def get_camera(town, file_name):
    return next(camera for camera in town.cameras if camera.file_name == file_name)


def test_osm_file_contains_all_objects_with_correct_labels(town, objects):
    assert set(objects.index) == set(town.uses)
    assert set(town.uses.values()) <= set(load_classes("urban").names)
    labels = objects["label"].dropna().to_dict()
    assert 8 < len(labels) < len(objects) - 8
    assert labels.items() <= town.uses.items()
    assert objects.loc[objects["kind"] == "building", "height_m"].notna().all()
    assert len(shapely.get_rings(shapely.get_parts(objects.geometry["relation/6"]))) == 2
    assert len(read_roads(town.osm_path)) == 3


def test_photo_metadata_matches_camera(town):
    pictures = read_pictures(town.photo_directory)
    assert len(pictures) == len(town.cameras)
    for camera in town.cameras:
        [row] = pictures[pictures["path"].str.endswith(camera.file_name)].itertuples()
        assert isinstance(row.skip_reason, str) != camera.has_gps
        if camera.has_gps:
            assert (row.lon, row.lat) == pytest.approx((camera.lon, camera.lat), abs=1e-7)
            assert (row.heading, row.hfov) == pytest.approx((camera.heading, camera.hfov), abs=0.01)
            assert (row.width_px, row.height_px) == (camera.width_px, camera.height_px)
            assert (row.projection, row.taken_at) == (camera.projection, camera.taken_at)


def test_only_two_buildings_are_occluded(town):
    visible_ids, prominent_ids = set(), set()
    for camera in town.cameras:
        _, pixel_ids = render_picture(
            replace(camera, width_px=camera.width_px // 3, height_px=camera.height_px // 3)
        )
        picture_object_ids = set(pixel_ids.ravel())
        visible_ids |= picture_object_ids
        prominent_ids |= {
            object_id
            for object_id in picture_object_ids
            if camera.has_gps and (pixel_ids == object_id).mean() > 0.01
        }
    assert set(town.uses) - visible_ids == {town.hedge_occluded_id, town.building_occluded_id}
    assert prominent_ids == visible_ids


def test_cafe_crosses_panorama_seam(town):
    _, pixel_ids = render_picture(
        replace(get_camera(town, "panorama-high-street.jpg"), width_px=400, height_px=200)
    )
    assert pixel_ids[99, 0] == pixel_ids[99, -1] == "way/2"


@settings(max_examples=20)
@given(st.sampled_from(["perspective", "fisheye", "equirectangular"]), st.floats(-15, 15))
def test_rendered_columns_match_footprint(town, objects, projection, heading_offset_deg):
    camera = get_camera(town, "street-07.jpg")
    hfov = {"perspective": 110, "fisheye": 170, "equirectangular": 360}[projection]
    heading = camera.heading + heading_offset_deg
    _, pixel_ids = render_picture(
        replace(
            camera, projection=projection, hfov=hfov, heading=heading, width_px=601, height_px=301
        )
    )
    lon, lat = shapely.get_coordinates(objects.geometry[OFFICE_ID]).T
    position = np.full_like(lon, camera.lon), np.full_like(lat, camera.lat)
    bearings, _, distances_m = pyproj.Geod(ellps="WGS84").inv(*position, lon, lat)
    off_axis = (bearings - heading + 180) % 360 - 180
    if projection == "perspective":
        x = np.tan(np.radians(off_axis)) / np.tan(np.radians(hfov / 2)) / 2
    else:
        x = off_axis / hfov
    columns = np.flatnonzero(pixel_ids[150] == OFFICE_ID)
    expected = (np.array([x.min(), x.max()]) + 0.5) * 601
    assert [columns[0], columns[-1] + 1] == pytest.approx(expected, abs=1)
    if projection == "equirectangular":
        corner = off_axis.argmin()
        elevation_rad = np.arctan((objects.loc[OFFICE_ID, "height_m"] - 2) / distances_m[corner])
        top = np.flatnonzero(pixel_ids[:, columns[0]] == OFFICE_ID)[0]
        assert top == pytest.approx(150.5 - elevation_rad / (2 * np.pi) * 601, abs=1.5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_save_photo_round_trips_every_orientation(town, tmp_path, orientation):
    camera = replace(town.cameras[1], width_px=90, height_px=60, orientation=orientation)
    picture, _ = render_picture(camera)
    save_photo(picture, tmp_path / "a.jpg", camera)
    with Image.open(tmp_path / "a.jpg") as stored:
        assert (stored.size == (60, 90)) == (orientation > 4)
        upright = np.asarray(ImageOps.exif_transpose(stored), dtype=float)
    assert np.abs(upright - np.asarray(picture)).mean() < 5


def test_render_picture_is_deterministic(town, tmp_path):
    camera = town.cameras[0]
    save_photo(render_picture(camera)[0], tmp_path / "a.jpg", camera)
    assert (tmp_path / "a.jpg").read_bytes() == (
        town.photo_directory / camera.file_name
    ).read_bytes()
