"""Malformed and unusual picture files, in complete runs."""

import geopandas as gpd
import pandas as pd
import pytest
from PIL import Image
from support.fake_services import offset_to_lon_lat, write_street_osm

import groundsight as gs
from groundsight.errors import PictureError
from groundsight.io.images import decode_upright_image

pytestmark = pytest.mark.filterwarnings("ignore::Warning:PIL")


def test_run_map_skips_only_the_truncated_picture(write_photo, tmp_path, tiny_encoder):
    formats = {
        "one/a.JPG": ("L", {}),
        "två 照片/a.JPG": ("CMYK", {}),
        "deep.png": ("I;16", {}),
        "pair.mpo": ("RGB", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        "a.webp": ("RGB", {}),
        "a.heic": ("RGB", {}),
        "a.tif": ("RGB", {}),
        "truncated.jpg": ("RGB", {}),
    }
    for house, (name, (mode, options)) in enumerate(formats.items()):
        path = write_photo(f"in/{name}")
        with Image.open(
            write_photo("tags.jpg", offset_to_lon_lat(6 + 20 * house, -2), GPSImgDirection=1)
        ) as tags:
            Image.new(mode, (640, 480)).save(path, exif=tags.info["exif"], **options)
    path.write_bytes(path.read_bytes()[:-2000])
    street, encoding = write_street_osm(tmp_path / "s.osm"), gs.EncoderOptions(str(tiny_encoder))
    summary = gs.run_map(tmp_path / "out", street, tmp_path / "in", encoding=encoding)
    uses = gpd.read_file(tmp_path / "out/map.gpkg", layer="uses").dropna(subset="use")
    assert summary["skipped"] == {"truncated_or_damaged": 1}
    assert set(uses["object_id"]) == {f"way/{1 + 2 * house}" for house in range(7)}


@pytest.mark.parametrize(
    ("position", "expected_message"),
    [
        (None, "1 no_position"),
        ((13.4, 52.5), "a map of their area"),
        (offset_to_lon_lat(6, 0)[::-1], "swapped"),
    ],
)
def test_map_command_explains_why_no_picture_is_usable(
    cli, write_photo, tmp_path, position, expected_message
):
    street, directory = (
        write_street_osm(tmp_path / "s.osm"),
        write_photo("in/a.jpg", position, GPSImgDirection=1).parent,
    )
    result = cli("map", "--osm", street, "--pictures", directory, "-o", tmp_path / "out", status=2)
    assert expected_message in result.stderr
    assert not (tmp_path / "out/map.gpkg").exists()


@pytest.mark.parametrize("orientation", [0, 9, 65535])
def test_read_pictures_ignores_invalid_orientation(write_photo, orientation):
    row = gs.read_pictures(write_photo(Orientation=orientation)).iloc[0]
    assert (row.width_px, row.height_px, pd.isna(row.skip_reason)) == (64, 48, True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic"])
def test_decode_upright_image_rejects_truncated_file(tmp_path, suffix):
    Image.effect_noise((128, 128), 50).convert("RGB").save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(PictureError) as caught:
        decode_upright_image(path)
    assert caught.value.reason == "truncated_or_damaged"
