"""Links and crops, compared with the demo's ray caster as an independent implementation."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import groundsight as gs
from groundsight.demo.exif import save_photo
from groundsight.demo.town import render_picture
from groundsight.evidence.street.cropping import crop_picture_views
from groundsight.geometry.camera_model import CameraModel
from groundsight.geometry.crop_window import CropWindow
from groundsight.geometry.view_selection import build_candidate_views
from groundsight.models.cropping import crop_windows
from groundsight.schemas import select_usable_pictures

CAFE_ID = "way/2"
CAMERA_OVERRIDES = {
    "perspective": {},
    "fisheye": {"projection": "fisheye", "hfov": 160.0},
    "seam": {"projection": "equirectangular", "hfov": 360.0, "width_px": 1344},
}


@pytest.mark.parametrize(
    ("camera_type", "orientation"), [*((name, 1) for name in CAMERA_OVERRIDES), ("fisheye", 7)]
)
def test_links_and_crops_match_the_rendered_building(town, tmp_path, camera_type, orientation):
    camera = next(camera for camera in town.cameras if camera.file_name == "street-02.jpg")
    rotation_deg = 175 if camera_type == "seam" else 12
    camera = replace(
        camera,
        heading=camera.heading + rotation_deg,
        orientation=orientation,
        **CAMERA_OVERRIDES[camera_type],
    )
    pixel_object_ids = render_picture(camera)[1]
    path = tmp_path / "mask.jpg"
    save_photo(
        Image.fromarray((pixel_object_ids == CAFE_ID).astype(np.uint8) * 255).convert("RGB"),
        path,
        camera,
    )
    objects = gs.read_objects(town.osm_path)
    pictures = select_usable_pictures(
        pd.DataFrame([{**asdict(camera), "picture_id": "p", "path": str(path)}])
    )
    views = build_candidate_views(gs.link(objects, pictures), objects, pictures)
    view = views[views["object_id"] == CAFE_ID]

    x_from, x_to = view["x_from"].item(), view["x_to"].item()
    assert (x_from > x_to) == (camera_type == "seam")
    columns = (np.arange(camera.width_px) + 0.5) / camera.width_px
    is_linked = (columns - x_from) % 1 < (x_to - x_from) % 1
    is_expected = pixel_object_ids[camera.height_px // 2 - 4] == CAFE_ID
    assert (is_linked & is_expected).sum() / (is_linked | is_expected).sum() > 0.93

    mask = crop_picture_views(view, 64)[0][..., 0] > 127
    assert mask.mean() > 0.4
    assert mask[36:52, 8:56].all()  # the rows above a low building show sky


def test_crop_is_upright_and_undistorted_at_the_seam(tmp_path):
    # A disc on the horizon of a panorama must project to a circle.
    panorama = Image.new("RGB", (2400, 1200))
    draw = ImageDraw.Draw(panorama)
    for centre in (0, 2400):
        draw.pieslice((centre - 60, 540, centre + 60, 660), 180, 360, fill="red")
        draw.pieslice((centre - 60, 540, centre + 60, 660), 0, 180, fill="blue")
    panorama.save(tmp_path / "p.png")
    for yaw_deg in (175, -175):
        window = CropWindow(yaw_deg, bottom=-0.3, side=0.6)
        crop = crop_windows(
            str(tmp_path / "p.png"), CameraModel("equirectangular", 360, 2), [window], 200
        )[0]
        rows, columns = np.nonzero(crop.max(axis=2) > 127)
        assert np.ptp(rows) == pytest.approx(np.ptp(columns), abs=2)
        assert np.ptp(rows) == pytest.approx(200 * 2 * np.tan(np.radians(9)) / 0.6, abs=3)
        assert crop[80, 100].argmax() == 0
        assert crop[120, 100].argmax() == 2
