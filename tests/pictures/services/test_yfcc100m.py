import bz2
import gzip
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.fake_services import make_scattered_photos

from groundsight.errors import InputError
from groundsight.pictures.services import Downloader, fetch_headings


def make_dump_row(photo, accuracy=16, video=0):
    cells = [0, photo.id, "hash", "1@N01", "Ren%C3%A9e+B", "2012-02-16 09:56:37.0", 1, "", '"', ""]
    cells += ["", "", photo.lon, photo.lat, accuracy, "page"]
    cells += [f"http://farm8.staticflickr.com/files/{photo.id}/500", "Attribution License"]
    cells += ["http://creativecommons.org/licenses/by-nc-sa/2.0/", 1, 8, "a", "b", "jpg", video]
    return list(map(str, cells))


@pytest.fixture
def dump_rows():
    first, second, third, fourth, fifth = make_scattered_photos(5)
    without_position, outside_area = make_dump_row(fourth), make_dump_row(fifth)
    without_position[12:15], outside_area[12] = ["", "", ""], "-81.8"
    return [
        make_dump_row(first),
        make_dump_row(second, accuracy=11),
        make_dump_row(third, video=1),
        without_position,
        outside_area,
    ]


def encode_dump(dump_rows, end="\n"):
    return "".join("\t".join(cells) + end for cells in dump_rows).encode()


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("yfcc100m_dataset", encode_dump),
        ("yfcc100m_dataset.bz2", lambda dump_rows: bz2.compress(encode_dump(dump_rows))),
        ("YFCC100M.tsv.gz", lambda dump_rows: gzip.compress(encode_dump(dump_rows))),
        (
            "yfcc100m_dataset-0",
            lambda dump_rows: encode_dump([[row[1], *row[3:]] for row in dump_rows]),
        ),
        (
            "yfcc100m.txt",
            lambda dump_rows: b"\xef\xbb\xbf" + encode_dump([[], *dump_rows, []], "\r\n"),
        ),
    ],
)
def test_dump_formats_give_identical_rows(list_pictures, tmp_path, dump_rows, name, encode):
    (tmp_path / name).write_bytes(encode(dump_rows))
    pictures = list_pictures(tmp_path / name)
    assert pictures["skip_reason"].fillna("").to_dict() == {
        "yfcc100m/1": "",
        "yfcc100m/2": "position_too_coarse",
        "yfcc100m/3": "not_a_photo",
    }
    first = pictures.iloc[0]
    assert (first.author, first.licence) == ("Renée B", "CC-BY-NC-SA-2.0")
    assert first.url == "https://www.flickr.com/photos/1@N01/1/"
    assert first.taken_at.year == 2012


@pytest.mark.parametrize(
    ("name", "encode", "expected_message"),
    [
        ("cut", lambda dump_rows: encode_dump(dump_rows)[:-90], "truncated or corrupt"),
        (
            "cut.bz2",
            lambda dump_rows: bz2.compress(encode_dump(dump_rows))[:-20],
            "truncated or corrupt",
        ),
        ("commas", lambda dump_rows: encode_dump(dump_rows).replace(b"\t", b","), "23 or 25"),
        ("decimals", lambda dump_rows: encode_dump(dump_rows).replace(b"2.35", b"2,35"), "2,35"),
        ("empty", lambda _: b"", "is empty"),
    ],
)
def test_corrupt_dump_raises(list_pictures, tmp_path, dump_rows, name, encode, expected_message):
    (tmp_path / name).write_bytes(encode(dump_rows))
    with pytest.raises(InputError, match=expected_message):
        list_pictures(f"yfcc100m:{tmp_path / name}")


def test_lines_spanning_blocks_are_read(list_pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("groundsight.pictures.services.yfcc100m._MAX_LINE_BYTES", 700)
    (tmp_path / "yfcc100m").write_bytes(encode_dump(map(make_dump_row, make_scattered_photos(40))))
    assert len(list_pictures(tmp_path / "yfcc100m")) == 40


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 24), st.binary(max_size=9) | st.text().map(str.encode))))
def test_arbitrary_cells_parse_or_raise_input_error(list_pictures, tmp_path, changes):
    rows = [
        [cell.encode() for cell in make_dump_row(photo)]
        for photo in make_scattered_photos(len(changes) + 1)
    ]
    for row, (column, cell) in zip(rows[1:], changes, strict=True):
        row[column] = cell
    (tmp_path / "yfcc100m").write_bytes(b"\n".join(map(b"\t".join, rows)))
    with suppress(InputError):
        assert "yfcc100m/1" in list_pictures(tmp_path / "yfcc100m", refresh=True).index


def test_files_and_headings_come_from_flickr(
    start, list_pictures, tmp_path, workspace, monkeypatch, caplog
):
    server = start("flickr", make_scattered_photos(1))
    monkeypatch.setenv("GROUNDSIGHT_YFCC100M_URL", server.url)
    (tmp_path / "dump").write_bytes(encode_dump(map(make_dump_row, make_scattered_photos(2))))
    pictures = list_pictures(f"yfcc100m:{tmp_path / 'dump'}").reset_index(drop=True)
    with Downloader(workspace) as downloader:
        files = downloader.fetch_pictures(pictures.assign(needed_width_px=300))
    assert (server.service.served, files["yfcc100m/2"].reason) == (
        [("1", 500)],
        "gone_from_service",
    )
    assert fetch_headings(pictures, workspace)[0] == 90
    monkeypatch.delenv("GROUNDSIGHT_FLICKR_KEY")
    assert fetch_headings(pictures).isna().all()
    assert "GROUNDSIGHT_FLICKR_KEY" in caplog.text
