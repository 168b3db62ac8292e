import datetime
import sys
from contextlib import suppress
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from groundsight.errors import InputError
from groundsight.io.tabular import read_user_table, resolve_table_paths
from groundsight.io.tabular.headers import KNOWN_COLUMNS
from groundsight.pictures import read_pictures

CLEAN = "path,lon,lat,label\nin/é.jpg,-1.5,44.25,shop\nb.jpg,2,45,park\n"
EXPECTED = {
    "path": ["in/é.jpg", "b.jpg"],
    "lon": [-1.5, 2],
    "lat": [44.25, 45],
    "label": ["shop", "park"],
    "unreadable": [False, False],
}
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read_table(tmp_path):
    def read_text(text, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_user_table(tmp_path / "t.csv", **options)

    return read_text


@pytest.fixture
def parse_column(read_table):
    def read_column(name, *cells):
        header = f"path\t{name}\t" + {"lon": "lat", "lat": "lon"}.get(name, "")
        return read_table("\n".join([header, *(f"a.jpg\t{cell}" for cell in cells)]))[name]

    return read_column


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("44.25", "44,25"),
        CLEAN.replace("44.25", '"44,25"'),
        CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        "Survey of 2024; photos, by street\n\nPhoto\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,lon,lat,label", "File Name,LONGITUDE (°), Latitude ,Class"),
        CLEAN.replace("path,lon,lat", "Datei,Längengrad,Breitengrad"),
        CLEAN.replace("shop", "\xa0shop\0") + "Total,0.5,89.25,\n",
        f"```csv\n{CLEAN}```",
        CLEAN.replace("b.jpg", "# second day\npath,lon,lat,label\nb.jpg"),
    ],
)
def test_read_table_accepts_layouts(read_table, text):
    assert read_table(text).to_dict("list") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_table_detects_encoding(read_table, encoding):
    assert read_table(CLEAN, encoding).to_dict("list") == EXPECTED


def test_read_table_accepts_xlsx_and_parquet(tmp_path):
    timestamp = datetime.datetime(2025, 6, 3, 9, 30)
    header = ["Path", "lon", "lat", "Date", "object_id", "indoor"]
    row = ["a.jpg", 2, 44.25, timestamp, 7.0, True]
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    worksheet = workbook.create_sheet()
    for cells in (["Survey"], [], header, row):
        worksheet.append(cells)
    workbook.save(tmp_path / "t.xlsx")
    pd.DataFrame([row], columns=header).to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        assert list(read_user_table(tmp_path / name).iloc[0]) == [
            *("a.jpg", 2, 44.25, timestamp.replace(tzinfo=datetime.UTC), "7", True, False)
        ]


def test_read_table_rejects_two_visible_sheets(tmp_path):
    workbook = openpyxl.Workbook()
    for title, rows in {"Form": [], "Day 1": [["a.jpg"]], "Day 2": [["b.jpg"]]}.items():
        worksheet = workbook.create_sheet(title)
        for row in [["path"], *rows]:
            worksheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="'Day 1' and 'Day 2' both hold a table"):
        read_user_table(tmp_path / "t.xlsx")
    workbook["Day 1"].sheet_state = "hidden"
    workbook.save(tmp_path / "t.xlsx")
    assert list(read_user_table(tmp_path / "t.xlsx").path) == ["b.jpg"]


def test_read_table_keeps_row_numbers_across_batches(read_table, monkeypatch):
    monkeypatch.setattr("groundsight.io.tabular.readers._CELLS_PER_BATCH", 7)
    table = read_table("path\n\n" + "\n".join(map(str, range(3, 100))))
    assert table.path.to_dict() == {row: str(row) for row in range(3, 100)}


def test_coordinates_parse_all_notations(parse_column):
    cells = """-33.5|\u221233,5|33.5 S|33.5 s|33.5° South|S33.5°|-33.5 S|33°30'0"S|-33 30|-33:30:00
        33 deg 30' 0.00" S|S 33° 30.0'|33º30\u20190\u201d S|33°30\u20320\u2033S|33°30'0,0''S"""
    assert set(parse_column("lat", *cells.replace("\n", "|").split("|"))) == {-33.5}
    assert list(parse_column("lon", "2.5 E", "2.5W", "+2.5", "2.5 east")) == [2.5, -2.5, 2.5, 2.5]


def test_coordinates_are_null_if_ambiguous(parse_column):
    cells = ["2.5 O", "2.5O", "2.5 o", "-2.5 E", "W 2.5 E", "2.5 N", "2.5 30", "2°61'", "2.350.120"]
    assert parse_column("lon", *cells, *["1"] * 10).count() == 10


def test_headings_parse_all_notations(parse_column):
    expected = {"12°": 12, "045": 45, "12,5 deg": 12.5, "N": 0, "NE": 45, "wsw": 247.5}
    expected |= {"North-East": 45, "south west": 225, "47° NE": 47, "350 N": 350}
    expected |= {"N47E": 47, "S 30° E": 150, "S 30°30' W": 210.5, "N 10 W": 350}
    unparsable = [
        "NO",
        "SO",
        "O",
        "45 W",
        "45 M",
        "N 100 E",
        "NS",
    ]  # NO is NE in German, NW in French
    headings = parse_column("heading", *expected, *unparsable)
    assert list(headings.dropna()) == list(expected.values())


@pytest.mark.parametrize(
    "cell",
    [
        "2025-06-24T17:30:00+02:00",
        "2025:06:24 15:30:00",
        "2025/6/24 15:30",
        "24.06.2025 15:30",
        "24/06/25 15:30",
        "6/24/2025 3:30 PM",
        "24 June 2025 15:30",
        "20250624_153000",
        "24-Jun-25 15:30",
        "1750779000",
        "1750779000000",
        "45832.6458333333",
    ],
)
def test_datetimes_parse_all_formats(parse_column, cell):
    assert parse_column("taken_at", cell).item().round("s") == pd.Timestamp("2025-06-24 15:30Z")


def test_datetimes_are_null_if_incomplete(parse_column):
    dates = parse_column("taken_at", "now", "today", "June 3", "15:30", "3/6", *["24/06/98"] * 6)
    assert list(dates.dropna().dt.year) == [1998] * 6


def test_datetimes_infer_day_month_order_per_column(parse_column):
    assert list(parse_column("taken_at", "01/02/2024", "13/02/2024").dt.month) == [2, 2]
    assert list(parse_column("taken_at", "01/02/2024", "01/13/2024").dt.month) == [1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "Date,Time\na,24.06.2025,15:30",
        "Date,Time\na,45832,15h30",
        'Date,Time\na,24 June 2025,"0,6458333"',
        "date,time\na,2025-06-24,17:30+02:00",
        "time\na,2025-06-24 15:30",
        "date,time\na,2025-06-24 15:30,9:00",
    ],
)
def test_read_table_combines_date_and_time(read_table, text):
    assert read_table("path," + text).taken_at.item() == pd.Timestamp("2025-06-24 15:30Z")


def test_read_table_marks_unparsable_rows(read_table, caplog):
    table = read_table("path,lat,lon\na,1\nb,1O\nc,N/A\nd,3")
    assert list(table.unreadable) == [False, True, False, False]
    assert "row 3: cannot read '1O' as lat" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row with 'path'"),
        ("lon,lat\n1,2", "no header row with 'path'"),
        ("path,date\na,01/02/2024", "row 2: the date '01/02/2024' could be day first"),
        ("path,lon,lat\na,1,5,44,25", "row 2: more cells"),
        ("path,lon,lat\na,35.6,139.7", "swapped"),
        ("path,lon,lat\na,48.85 N,2.35 E", "swapped"),
        ("path,lat,Länge\na,48.85,2.35", "a column for lat and none for lon"),
        ("path,object_id\na,1.10077E+15", "rounded the object_id"),
        ("PK\3\4 an OpenDocument sheet", "save it as CSV"),
        ("path,x,y\na,392000,5820000", "not degrees"),
        ("path,bearing,azimuth\na,1,2", "'bearing' and 'azimuth' both give 'heading'"),
        ("path,heading (rad)\na,1", "convert 'heading \\(rad\\)'"),
        ("path,lat,lon\na,north", "row 2: cannot read 'north' as lat"),
        ('path,label\n"a,shop\nb,park', "cannot be read as a table"),
    ],
)
def test_read_table_reports_errors_in_one_line(read_table, text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_table(text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("text", ["path,,\na.jpg,,", ";path\n0;a.jpg", "path\na.jpg"])
def test_read_table_detects_delimiter_from_one_column(read_table, text):
    assert list(read_table(text).path) == ["a.jpg"]


def test_read_table_rejects_binary_column(tmp_path):
    pd.DataFrame({"path": [b"\xff"]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="store it as text"):
        read_user_table(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    "header",
    [
        "Nom du fichier;Cap (°);Auteur",
        "Fichier;Direction (en degrés);Photographe",
        "Ruta;Rumbo (grados);Autor",
        "Bild;Richtung;Fotograf",
    ],
)
def test_read_table_accepts_translated_headers(read_table, header):
    row = read_table(f"{header}\na.jpg;100,5;me").iloc[0]
    assert row[["path", "heading", "author"]].tolist() == ["a.jpg", 100.5, "me"]


def test_read_table_checks_required_columns(read_table):
    with pytest.raises(InputError, match="'path' and 'label'"):
        read_table("path\na.jpg", required=("path", "label"))


def test_read_table_does_not_parse_unused_columns(read_table):
    table = read_table("path,date,Direction,y\na,01/02/2024,front,1", used=["path", "lon", "lat"])
    assert list(table.columns) == ["path", "date", "Direction", "y", "unreadable"]


@pytest.mark.parametrize("name", ["Coordinates", "WKT", "Easting", "yaw", "Orientation"])
def test_read_table_warns_about_ambiguous_columns(read_table, caplog, name):
    read_table(f"path;{name}\na;1, 2")
    assert f"the column '{name}' is not read" in caplog.text


def test_read_table_strips_decimal_suffix_from_ids(parse_column):
    assert list(parse_column("object_id", "7.0", "12", "007")) == ["7", "12", "007"]
    assert list(parse_column("object_id", "7.0", "7.1")) == ["7.0", "7.1"]


@pytest.fixture
def resolve_names(tmp_path):
    for name in ("survey/Photos/IMG_é.JPG", "survey/Photos/b.jpg", "survey/c.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def resolve(*raw_paths):
        paths = map(Path, resolve_table_paths(tmp_path / "survey/t.csv", pd.Series(raw_paths)))
        return [path.name.lower() if path.exists() else None for path in paths]

    return resolve


@pytest.mark.parametrize(
    "prefix", ["", "C:/Users/Ann/survey/", "D:/", "//nas/share/x/", "/Volumes/card/", "survey/"]
)
def test_resolve_paths_tolerates_case_and_relocation(resolve_names, prefix):
    raw_paths = [f"{prefix}photos/{name}" for name in ("img_e\u0301.jpg", "B", "gone.jpg")]
    assert resolve_names(*raw_paths) == ["img_é.jpg", "b.jpg", None]


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that differ only in case")
def test_resolve_paths_does_not_substitute_another_file(resolve_names):
    assert resolve_names("c.jpg", "C.jpg", "other/c.jpg") == ["c.jpg", None, None]
    assert resolve_names("/media/card/day2/c.jpg") == [None]
    assert resolve_names("C:/survey/c.jpg") == ["c.jpg"]
    with pytest.raises(InputError, match="on a Windows drive"):
        resolve_names("C:/day2/c.jpg")


def test_resolve_paths_starts_at_table_directory(tmp_path):
    raw_paths = pd.Series(["../a.jpg", (tmp_path / "b.jpg").as_posix()])
    paths = resolve_table_paths(tmp_path / "lists/t.csv", raw_paths)
    assert list(paths) == [str(tmp_path / "a.jpg"), str(tmp_path / "b.jpg")]


@settings(with_fixtures, max_examples=10)
@given(st.lists(st.floats(-90, 90), min_size=1), st.sampled_from(".,"))
def test_coordinates_round_trip(parse_column, numbers, mark):
    cells = [repr(number).replace(".", mark) for number in numbers]
    assert list(parse_column("lat", *cells)) == numbers


@settings(with_fixtures, max_examples=10)
@given(
    st.lists(st.datetimes(datetime.datetime(1971, 1, 1), datetime.datetime(2060, 1, 1))),
    st.sampled_from(["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%Y:%m:%d %H:%M", "%d %b %Y %H:%M"]),
)
def test_datetimes_round_trip(parse_column, timestamps, date_format):
    timestamps = [datetime.datetime(2025, 6, 24), *timestamps]
    dates = parse_column("taken_at", *(timestamp.strftime(date_format) for timestamp in timestamps))
    assert list(dates) == [
        pd.Timestamp(timestamp, tz="UTC").floor("min") for timestamp in timestamps
    ]


FRAGMENTS = [*"0123456789.,:/-+ °'eSNWTZ", "2025", "06", "24", "Jun", "PM", "99999", "\u0663", "\0"]
CELLS = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join) | st.text()


@settings(with_fixtures, max_examples=20)
@given(st.sampled_from(["lat", "heading", "taken_at", "indoor"]), st.lists(CELLS, min_size=1))
def test_any_cell_parses_or_raises_input_error(parse_column, name, cells):
    with suppress(InputError):
        assert parse_column(name, *cells).dtype.kind in "fMb"


@settings(with_fixtures, max_examples=20)
@given(
    st.lists(st.sampled_from([*sorted(KNOWN_COLUMNS), "", "note", "unreadable"]), max_size=4),
    st.lists(st.lists(CELLS, max_size=5), max_size=3),
)
def test_any_table_parses_or_raises_input_error(tmp_path, header, rows):
    text = "\n".join(map(";".join, [["path", *header], *rows]))
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    with suppress(InputError):
        assert read_pictures(tmp_path / "t.csv").skip_reason.notna().all()
