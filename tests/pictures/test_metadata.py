import json

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL.TiffImagePlugin import IFDRational

from groundsight.pictures import read_pictures

EQUIRECTANGULAR = {"GPano:ProjectionType": "equirectangular"}


def read_first_row(path):
    return read_pictures(path).iloc[0]


def make_gpano_tags(left, top, width, height):
    return EQUIRECTANGULAR | {
        "GPano:FullPanoWidthPixels": 3600,
        "GPano:FullPanoHeightPixels": 1800,
        "GPano:CroppedAreaLeftPixels": left,
        "GPano:CroppedAreaTopPixels": top,
        "GPano:CroppedAreaImageWidthPixels": width,
        "GPano:CroppedAreaImageHeightPixels": height,
    }


def test_metadata_matches_exiftool(shared_data):
    expected_records = json.loads((shared_data / "exif/exiftool_oracle.json").read_text())
    pictures = read_pictures(shared_data / "exif").set_index("picture_id")
    assert sorted(pictures.index) == sorted(record["SourceFile"] for record in expected_records)
    for record in expected_records:
        row = pictures.loc[record["SourceFile"]]
        if record.get("GPSLatitude"):
            position = record["GPSLongitude"], record["GPSLatitude"]
            assert (row.lon, row.lat) == pytest.approx(position, abs=1e-8)
            assert pd.isna(row.skip_reason)
        else:
            assert row.skip_reason == "no_position"
        heading = record.get("GPSImgDirection") or record.get("PoseHeadingDegrees") or float("nan")
        assert row.recorded_heading == pytest.approx(heading, nan_ok=True)
        size = [int(side) for side in record["ImageSize"].split()]
        assert [row.width_px, row.height_px] == size[
            :: -1 if record.get("Orientation", 1) > 4 else 1
        ]
        if record.get("GPSDateTime", "").startswith("20"):
            assert row.taken_at == pd.Timestamp(record["GPSDateTime"].replace(":", "-", 2))
        panorama = "ProjectionType" in record or record.get("Model") == "Theta S"
        assert (row.projection == "equirectangular") == panorama
    assert pictures.author["street/pic_with_float_lat.jpg"] == "Eurométropole Strasbourg"


@pytest.mark.parametrize("name", ["a.JPG", "a.png", "a.webp", "a.tif", "a.heic", "a.avif"])
def test_position_and_upright_size_in_every_format(write_photo, name):
    row = read_first_row(
        write_photo(name, position=(-70.65, -33.44), GPSImgDirection=12.5, Orientation=6)
    )
    assert (row.lon, row.lat, row.heading) == pytest.approx((-70.65, -33.44, 12.5))
    assert (row.width_px, row.height_px) == (48, 64)


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"position": None}, "no_position"),
        ({"GPSLatitude": (IFDRational(0, 0),) * 3}, "no_position"),
        ({"position": (0, 0)}, "position_at_0_0"),
        ({"position": (10, 95)}, "position_out_of_range"),
    ],
)
def test_invalid_position_sets_skip_reason(write_photo, tags, reason):
    assert read_first_row(write_photo(**tags)).skip_reason == reason


def test_position_with_decimal_minutes_and_unset_seconds(write_photo):
    assert read_first_row(write_photo(GPSLatitude=(48, 30.0, IFDRational(0, 0)))).lat == 48.5


def test_position_falls_back_to_xmp(write_photo):
    row = read_first_row(
        write_photo(
            position=None, xmp={"exif:GPSLatitude": "33,30.0S", "exif:GPSLongitude": "18,15,36E"}
        )
    )
    assert (row.lon, row.lat) == pytest.approx((18.26, -33.5))


@pytest.mark.parametrize(
    ("tags", "heading", "source"),
    [
        ({"GPSImgDirection": 360}, 0, "exif"),
        ({"GPSImgDirection": 0}, 0, "exif"),
        ({"xmp": {"exif:GPSImgDirection": "2455/10"}}, 245.5, "xmp"),
        ({"xmp": {"GPano:PoseHeadingDegrees": 67}}, 67, "gpano"),
        ({"xmp": {"GPano:PoseHeadingDegrees": 0}, "GPSImgDirection": 31}, 31, "exif"),
        ({"xmp": {"GPano:PoseHeadingDegrees": 67}, "GPSImgDirection": 0}, 67, "gpano"),
    ],
)
def test_heading_tag_priority(write_photo, tags, heading, source):
    row = read_first_row(write_photo(**tags))
    assert (row.heading, row.heading_source) == (heading, source)


@pytest.mark.parametrize(
    "tags",
    [
        {"GPSImgDirection": IFDRational(0, 0)},
        {"GPSImgDirection": IFDRational(2**32 - 1, 1)},
        {"xmp": {"exif:GPSImgDirection": "-1"}},
        {"xmp": {"exif:GPSImgDirection": ""}},
        {"xmp": {"GPano:PoseHeadingDegrees": 0}},
    ],
)
def test_unknown_heading_is_null_without_skip_reason(write_photo, tags):
    assert read_first_row(write_photo(**tags))[["heading", "skip_reason"]].isna().all()


@pytest.mark.parametrize("year", [2005, 2020, 2035])
def test_magnetic_heading_is_corrected_by_declination(write_photo, year):
    """The magnetic declination in Seattle is about 15° east."""
    tags = {"GPSImgDirection": 350, "GPSImgDirectionRef": "M"}
    row = read_first_row(
        write_photo(position=(-122.3, 47.6), DateTimeOriginal=f"{year}:06:01 12:00:00", **tags)
    )
    assert row.heading == pytest.approx(5.5, abs=1.5)
    assert (row.recorded_heading, row.heading_source) == (350, "exif_magnetic")


@pytest.mark.parametrize(
    ("tags", "projection", "hfov"),
    [
        ({"size": (90, 60), "FocalLengthIn35mmFilm": 18}, "perspective", 90),
        ({"size": (90, 60), "FocalLengthIn35mmFilm": 12, "Orientation": 8}, "perspective", 90),
        ({"FocalLengthIn35mmFilm": 0}, "perspective", 67.3),
        ({"Make": "GoPro", "FocalLengthIn35mmFilm": 15}, "fisheye", 110),
        ({"Make": "GoPro", "FocalLengthIn35mmFilm": 24}, "perspective", 71.6),
        ({"Model": "RICOH THETA S", "size": (64, 32)}, "equirectangular", 360),
        ({"Model": "GoPro Max"}, "fisheye", 110),
        ({"size": (64, 32)}, "perspective", 73.3),
    ],
)
def test_intrinsics_from_tags(write_photo, tags, projection, hfov):
    row = read_first_row(write_photo(**tags))
    assert (row.projection, row.hfov) == (projection, pytest.approx(hfov, abs=0.1))


def test_hfov_from_sensor_size(write_photo):
    sensor = {"ExifImageWidth": 4800, "ExifImageHeight": 3600, "FocalPlaneXResolution": 2000}
    row = read_first_row(write_photo(FocalLength=12, FocalPlaneResolutionUnit=3, **sensor))
    assert row.hfov == pytest.approx(90)


def test_partial_panorama_heading_is_its_centre(write_photo):
    xmp = make_gpano_tags(1800, 500, 900, 600) | {"GPano:PoseHeadingDegrees": 340}
    row = read_first_row(write_photo(size=(90, 60), xmp=xmp))
    assert (row.hfov, row.vfov, row.pitch, row.heading) == pytest.approx((90, 60, 10, 25))


def test_partial_panorama_heading_ignores_exiftool_table(write_photo, tmp_path):
    write_photo(size=(90, 60), xmp=make_gpano_tags(1800, 500, 900, 600), GPSImgDirection=340)
    (tmp_path / "t.csv").write_text("SourceFile,GPSImgDirection,GPSImgDirectionRef\na.jpg,340,")
    assert read_first_row(tmp_path / "t.csv").heading == 25


def test_padded_panorama_is_full_sphere(write_photo):
    row = read_first_row(
        write_photo(size=(72, 36), xmp=make_gpano_tags(1800, 500, 900, 600), GPSImgDirection=340)
    )
    assert (row.hfov, row.heading) == (360, 340)
    assert row[["vfov", "pitch"]].isna().all()


@pytest.mark.parametrize(
    ("tags", "utc"),
    [
        ({"GPSDateStamp": "2021:07:29", "GPSTimeStamp": (9, 16, 54)}, "2021-07-29 09:16:54"),
        ({"OffsetTimeOriginal": "-05:00"}, "2021-07-29 16:16:42"),
        ({"OffsetTimeOriginal": "   :  ", "SubsecTimeOriginal": "25"}, "2021-07-29 11:16:42.25"),
    ],
)
def test_capture_time_is_utc(write_photo, tags, utc):
    row = read_first_row(write_photo(DateTimeOriginal="2021:07:29 11:16:42", **tags))
    assert row.taken_at == pd.Timestamp(utc, tz="UTC")


def test_png_tags_after_pixel_data_are_read_without_decoding(write_photo, monkeypatch):
    path = write_photo("a.png", xmp={"exif:GPSImgDirection": "12"}, Orientation=6)
    content = path.read_bytes()
    pixels, end = content.index(b"IDAT") - 4, len(content) - 12
    path.write_bytes(content[:33] + content[pixels:end] + content[33:pixels] + content[end:])
    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.load", None)
    assert list(read_first_row(path)[["lon", "width_px"]]) == [2.35, 48]


ANY_VALUE = (
    st.sampled_from(["0", "1/0", "1e308", "1e-320", "-5", "3600", "1,2,3", "equirectangular"])
    | st.sampled_from(["cylindrical", "2021:07:29 11:16:42", "2199-12-31T23:59+23:59", "M"])
    | st.text("0123456789:/,.-+ eNT\u0663", max_size=20)
)
XMP_TAGS = [*make_gpano_tags(0, 0, 0, 0), "GPano:PoseHeadingDegrees", "exif:DateTimeOriginal"]
XMP_TAGS += [f"exif:GPS{name}" for name in ("Latitude", "Longitude", "ImgDirection", "TimeStamp")]
TEXT_TAGS = ["DateTimeOriginal", "OffsetTimeOriginal", "SubsecTimeOriginal", "GPSDateStamp"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(
    st.dictionaries(st.sampled_from(XMP_TAGS), ANY_VALUE),
    st.dictionaries(st.sampled_from(TEXT_TAGS), ANY_VALUE),
)
def test_arbitrary_tags_give_valid_row_or_skip_reason(write_photo, xmp, exif):
    row = read_first_row(
        write_photo(xmp=make_gpano_tags(1, 2, 30, 40) | xmp, GPSTimeStamp=(23, 59, 60), **exif)
    )
    assert pd.notna(row.skip_reason) or 0 < row.hfov <= 360
    assert pd.isna(row.heading) or 0 <= row.heading < 360


@pytest.mark.filterwarnings("ignore::Warning:PIL")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=2)
@given(st.randoms(use_true_random=True))
def test_corrupt_headers_do_not_raise(write_photo, suffix, random):
    tags = {"GPSImgDirection": 3, "GPSImgDirectionRef": "M", "FocalLengthIn35mmFilm": 26}
    path = write_photo(
        f"a.{suffix}",
        xmp=make_gpano_tags(1, 2, 30, 40),
        DateTimeOriginal="2021:07:29 11:16:42",
        **tags,
    )
    for number in range(200):
        content = bytearray(path.read_bytes())
        for _ in range(random.randint(1, 6)):
            content[random.randrange(min(len(content), 900))] = random.randrange(256)
        path.with_name(f"{number}.jpg").write_bytes(content)
    pictures = read_pictures(path.parent)
    usable = pictures[pictures.skip_reason.isna()]
    assert len(pictures) == 201
    assert usable.hfov.between(0, 360, inclusive="right").all()
    assert usable.heading.dropna().between(0, 360, inclusive="left").all()
