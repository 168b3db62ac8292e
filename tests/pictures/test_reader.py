import os
import sys

import pandas as pd
import pytest

from groundsight.errors import InputError
from groundsight.pictures import read_pictures
from groundsight.pictures.directory import list_pictures
from groundsight.schemas import PICTURE_COLUMNS
from groundsight.training.table_dataset import read_labelled_table


@pytest.fixture
def write_table(tmp_path):
    def write_csv(*lines):
        path = tmp_path / "photos.csv"
        path.write_text("\n".join(lines), encoding="utf-8")
        return path

    return write_csv


def get_skip_reasons(pictures):
    return dict(zip(pictures.picture_id, pictures.skip_reason.fillna("usable"), strict=True))


def test_directory_files_are_usable_or_have_skip_reason(write_photo, tmp_path):
    for name in ("one/a.jpg", "två/a.jpg", "._a.jpg", ".cache/a.jpg", "out/crops/a.jpg"):
        write_photo(name)
    (tmp_path / "out/workspace.json").write_text("{}")
    (tmp_path / "Thumbs.db").write_text("x")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("not found")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "one/a.jpg").read_bytes()[:60])
    pictures = read_pictures(tmp_path)
    assert get_skip_reasons(pictures) == {
        "one/a.jpg": "usable",
        "två/a.jpg": "usable",
        "empty.jpg": "empty_file",
        "text.jpg": "not_a_picture",
        "cut.jpg": "truncated_or_damaged",
    }
    assert list(pictures.path) == list_pictures(tmp_path)
    assert list(pictures.columns) == [*PICTURE_COLUMNS, "recorded_heading", "on_track", "geometry"]


@pytest.mark.skipif(sys.platform != "linux", reason="requires symlinks and non-Unicode file names")
def test_directory_with_symlink_cycle_and_non_unicode_name(write_photo, tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    write_photo(os.fsdecode(b"caf\xe9.jpg"))
    write_photo("a.jpg")
    assert get_skip_reasons(read_pictures(tmp_path)) == {
        "a.jpg": "usable",
        "caf?.jpg": "file_name_not_unicode",
    }


def test_colliding_ids_get_suffixes(write_photo, tmp_path):
    first, second = write_photo("x/a.jpg"), write_photo("y/a.jpg")
    pictures = read_pictures([first.parent, second.parent, first])
    assert get_skip_reasons(pictures) == {
        "a.jpg": "usable",
        "a.jpg#2": "usable",
        "a.jpg#3": "duplicate",
    }


def test_table_row_takes_priority_over_directory_row(write_photo, write_table, tmp_path):
    write_photo(position=None)
    pictures = read_pictures(tmp_path, write_table("path,lon,lat", "a.jpg,5,6"))
    assert get_skip_reasons(pictures) == {"a.jpg#2": "duplicate", "a.jpg": "usable"}


def test_empty_sources_give_empty_table(write_table, tmp_path):
    assert read_pictures(tmp_path, write_table("path,lon,lat,taken_at,indoor")).empty


def test_missing_source_raises(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_pictures(tmp_path / "nothing")


def test_table_overrides_metadata_per_cell(write_photo, write_table):
    for name in ("in/a.jpg", "in/b.jpg"):
        write_photo(name, GPSImgDirection=10, GPSImgDirectionRef="M", Artist="Ann", Make="GoPro")
    pictures = read_pictures(
        write_table(
            "path,heading,projection,author,object_id,note",
            r"in\a.jpg,-90,flat,,007,x",
            "in/b.jpg,,,Bo,,",
        )
    )
    a, b = pictures.itertuples()
    assert (a.picture_id, a.source, a.object_id, a.note) == ("in/a.jpg", "table", "007", "x")
    assert (a.lon, a.heading, a.heading_source, a.author) == (2.35, 270, "table", "Ann")
    assert (a.projection, round(a.hfov)) == ("perspective", 67)
    assert (b.heading_source, b.author, b.projection) == ("exif_magnetic", "Bo", "fisheye")


def test_invalid_table_rows_have_skip_reasons(write_photo, write_table):
    for name in "abcde":
        write_photo(f"{name}.jpg", position=None)
    rows = [
        "a.jpg,1,2,-1,360",
        "b.jpg,1,two,,",
        "c.jpg,1,2,,200",
        "d.jpg,1,,,",
        "z.jpg,1,2,,",
        ",1,2,,",
    ]
    pictures = read_pictures(write_table("path,lon,lat,heading,hfov", *rows))
    assert get_skip_reasons(pictures) == {
        "a.jpg": "usable",
        "b.jpg": "unreadable_cell",
        "c.jpg": "impossible_field_of_view",
        "d.jpg": "no_position",
        "z.jpg": "file_missing",
        "row 7": "no_path",
    }
    assert pictures.projection[0] == "equirectangular"
    assert pd.isna(pictures.heading[0])


def test_unknown_projection_raises(write_table):
    with pytest.raises(InputError, match=r"row 2: `projection` must be .* got 'cube'"):
        read_pictures(write_table("path,projection", "a.jpg,cube"))


def test_swapped_table_coordinates_raise(write_photo, write_table):
    write_photo(position=(2.35, 48.85))
    with pytest.raises(InputError, match="swapped"):
        read_pictures(write_table("path,lon,lat", "a.jpg,48.85,2.35"))


def test_single_swapped_row_is_skipped(write_photo, write_table):
    rows = [f"{write_photo(f'{name}.jpg')},2.35,48.85" for name in "ab"] + [
        f"{write_photo('c.jpg')},48.85,2.35"
    ]
    pictures = read_pictures(write_table("path,lon,lat", *rows))
    assert list(pictures.skip_reason.fillna("")) == ["", "", "position_swapped"]


def test_labelled_table_rejects_swap_and_drops_invalid_positions(write_photo, write_table):
    write_photo("a.jpg"), write_photo("b.jpg")
    with pytest.raises(InputError, match="swapped"):
        read_labelled_table(write_table("path,label,lon,lat", "a.jpg,shop,48.85,2.35"), None, None)
    rows = ["File;Class;lon;lat;date", "A.JPG;Post Office;2,35;48,85;1/2/24", "b;post-office;0;0;"]
    objects = read_labelled_table(write_table(*rows), None, None).objects
    assert objects[["label", "lat"]].fillna(-1).to_numpy().tolist() == [
        ["post_office", 48.85],
        ["post_office", -1],
    ]


@pytest.mark.parametrize(
    "cells",
    [
        """"47 deg 36' 0.00"" N",North,"122 deg 18' 0.00"" W",West,Magnetic North""",
        "47.6,N,-122.3,W,M",  # with -n
        "47.6,N,122.3,W,M",  # with -n -gps:all
    ],
)
def test_exiftool_table_matches_file_metadata(write_photo, write_table, cells):
    tags = {"GPSImgDirection": 350, "GPSImgDirectionRef": "M", "Orientation": 6}
    file = write_photo("in/a.jpg", position=(-122.3, 47.6), **tags)
    header = "SourceFile,FileName,FOV,Pitch,GPSImgDirection,DateTimeOriginal,GPSLatitude,"
    header += "GPSLatitudeRef,GPSLongitude,GPSLongitudeRef,GPSImgDirectionRef"
    listed = read_pictures(
        write_table(header, f"in/a.jpg,a.jpg,69.4 deg,7,350,0000:00:00 00:00:00,{cells}")
    )
    columns = ["lon", "lat", "heading", "hfov", "pitch", "taken_at", "skip_reason"]
    pd.testing.assert_frame_equal(listed[columns], read_pictures(file)[columns])


def test_parallel_reading_matches_serial_reading(write_photo, tmp_path, monkeypatch):
    for number in range(7):
        write_photo(f"{number}.jpg", position=(number, 1))
    expected = read_pictures(tmp_path)
    for name, value in {
        "_BATCH_SIZE": 2,
        "_FILES_PER_PROCESS": 3,
        "count_usable_cores": lambda: 2,
    }.items():
        monkeypatch.setattr(f"groundsight.pictures.metadata.{name}", value)
    pd.testing.assert_frame_equal(read_pictures(tmp_path), expected)


def test_pictures_table_round_trips_through_parquet(write_photo, tmp_path):
    write_photo(GPSImgDirection=12.5, DateTimeOriginal="2021:07:29 11:16:42")
    write_photo("b.jpg", position=None)
    pictures = read_pictures(tmp_path)
    pictures.to_parquet(tmp_path / "pictures.parquet")
    reloaded = read_pictures(tmp_path / "pictures.parquet")
    pd.testing.assert_frame_equal(
        *(frame.drop(columns="heading_source") for frame in (pictures, reloaded))
    )


@pytest.mark.parametrize("name", ["arcachon", "berlin", "la-rochelle", "meulan-360"])
def test_real_tables_keep_their_values(shared_data, name):
    path = shared_data / "streets" / name / "photos.csv"
    pictures, expected = read_pictures(path), pd.read_csv(path)
    assert pictures.skip_reason.isna().all()
    assert list(pictures.heading) == pytest.approx(list(expected.heading % 360))
    assert list(pictures.hfov) == pytest.approx(list(expected.hfov.fillna(98.17)), abs=0.01)
