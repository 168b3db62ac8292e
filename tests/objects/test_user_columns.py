import datetime as dt

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyogrio
import pytest
import shapely

import groundsight as gs
from groundsight.objects import vector_layers
from groundsight.objects.user_columns import UserColumnSchema, resolve_name_collisions
from groundsight.pipeline.finished_map import read_finished_map_data

LARGE_INTEGER = 2**53 + 1
SECRET = "tenant-in-arrears"


def make_footprints(**columns):
    boxes = [shapely.box(x, 6_800_000, x + 12, 6_800_010) for x in (600_000, 600_050, 600_100)]
    return gpd.GeoDataFrame(columns, geometry=boxes, crs=2154)


def make_register():
    return make_footprints(
        id=[30, 10, 20],
        parcel=pd.array([None, LARGE_INTEGER, 7], "Int64"),
        listed=pd.array([None, True, False], "boolean"),
        built=pd.array([None, dt.date(1650, 2, 3), dt.date(2001, 1, 1)], "date32[pyarrow]"),
        surveyed=pd.to_datetime([None, "2020-01-02 03:04:05", "2021-01-01 00:00:00"], utc=True),
        Status=[None, SECRET, "=1+1"],
        label=["shop", "residential", None],
        rank=[0.5, 1.5, None],
        local_time=pd.Timestamp("2020-06-01 10:00"),
        empty=None,
        OGC_FID=[1, 1, 1],
        construction_a=[1, 2, 3],
        construction_b=[4, 5, 6],
    )


def assert_has_register_columns(table):
    table = table.set_index("id").loc[[30, 10, 20]]
    assert table["parcel"].tolist() == [pd.NA, LARGE_INTEGER, 7]
    assert table["listed"].tolist() == [pd.NA, True, False]
    dates = table["built"].astype("date32[pyarrow]")  # FlatGeobuf has only a type for times
    assert dates.tolist() == [pd.NA, dt.date(1650, 2, 3), dt.date(2001, 1, 1)]
    assert table["surveyed"][10] == pd.Timestamp("2020-01-02 03:04:05Z")
    assert table["Status_input"][10] == SECRET
    assert table["rank"][10] == 1.5


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet", ".geojson"])
def test_read_objects_keeps_types_across_batches(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"register{suffix}"
    if suffix == ".parquet":
        make_register().to_parquet(path, write_covering_bbox=True)
    else:
        make_register().to_file(path, use_arrow=True)
    monkeypatch.setattr(vector_layers, "_BATCH_ROWS", 2)
    objects = gs.read_objects(path)
    assert_has_register_columns(objects)
    assert objects["built"].dtype == "date32[pyarrow]"
    assert not {"bbox_input", "fid_input"} & set(objects)
    assert (objects.attrs["crs"], objects.attrs["id_column"]) == ("EPSG:2154", "id")


def test_resolve_name_collisions_ignores_case():
    names = ["USE", "use_input", "fid", "Owner", "owner", "geom"]
    expected = ["USE_input2", "use_input", "fid_input", "Owner", "owner_input", "geom_input"]
    assert list(resolve_name_collisions(names).values()) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([None], [1], [pd.NA, 1]),
        ([1], [2.5], [1.0, 2.5]),
        ([1], ["a", 2], ["1", "a", "2"]),
        ([[1, 2]], [{"a": "é"}, b"\xff"], ["[1, 2]", '{"a": "é"}', "ff"]),
    ],
)
def test_user_column_schema_unifies_types(first, second, expected):
    schema, batches = UserColumnSchema(), [pd.DataFrame({"a": a}) for a in (first, second)]
    for batch in batches:
        schema.add_batch(batch)
    columns = [schema.convert_column(batch["a"]) for batch in batches]
    assert columns[0].dtype == columns[1].dtype
    assert pd.concat(columns).tolist() == expected


def test_feature_numbers_as_ids_are_reported(tmp_path, caplog):
    make_footprints(owner=list("abc")).to_file(tmp_path / "a.shp")
    assert gs.run_objects(tmp_path / "map", tmp_path / "a.shp")["id_column"] is None
    assert "a.shp has no id column" in caplog.text


def test_primary_key_is_kept(tmp_path, caplog):
    make_footprints(KEY=[5, 8, 13]).to_file(tmp_path / "a.gpkg", FID="KEY")
    objects = gs.read_objects(tmp_path / "a.gpkg", id_column="key")
    assert objects["KEY"].tolist() == [5, 8, 13]
    assert objects["object_id"].tolist() == ["5", "8", "13"]
    assert not caplog.text


def test_integer_object_id_merges_without_cast():
    footprints = make_footprints(object_id=[3, 1, 2])
    assert len(gs.read_objects(footprints).merge(footprints, on="object_id")) == 3


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("register") / "map"
    gs.run_map(directory, make_register())
    return directory


def test_user_columns_stay_out_of_web_pages(workspace, tmp_path):
    gs.run_export(workspace, tmp_path / "a.html")
    assert "Status_input" not in read_finished_map_data(workspace).uses
    assert SECRET not in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".gpkg", ".fgb", ".parquet"])
def test_export_restores_columns_and_source_crs(workspace, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    gs.run_export(workspace, path, crs="source")
    if suffix == ".parquet":
        table = gpd.read_parquet(path)
    else:
        dtypes = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
        dtypes[pa.date32()] = pd.ArrowDtype(pa.date32())
        options = {"use_arrow": True, "arrow_to_pandas_kwargs": {"types_mapper": dtypes.get}}
        table = pyogrio.read_dataframe(path, layer="uses", **options)
    assert_has_register_columns(table)
    assert table["OGC_FID_input"].tolist() == [1, 1, 1]
    assert table.crs.to_epsg() == 2154
    assert table.total_bounds == pytest.approx(make_register().total_bounds, abs=1e-3)


@pytest.mark.filterwarnings("error")
def test_export_shapefile_shortens_field_names(workspace, tmp_path):
    gs.run_export(workspace, tmp_path / "a.shp", crs=2154)
    table = gpd.read_file(tmp_path / "a.shp")
    assert table.crs.to_epsg() == 2154
    row = table.set_index("id").loc[10]
    assert (row["constructi"], row["construc_2"], row["listed"]) == (2, 5, "yes")
    assert (row["built"].year, row["surveyed"]) == (1650, "2020-01-02T03:04:05+00:00")
    assert "construc_2\tconstruction_b" in (tmp_path / "a.shp.attribution.txt").read_text("utf-8")


def test_export_csv_projects_only_wkt(workspace, tmp_path):
    gs.run_export(workspace, tmp_path / "a.csv", crs="source")
    row = pd.read_csv(tmp_path / "a.csv", dtype=str).set_index("id").loc["20"]
    assert (row["parcel"], row["built"], row["Status_input"]) == ("7", "2001-01-01", "'=1+1")
    assert row["local_time"] == "2020-06-01 10:00:00"
    assert float(row["lat"]) == pytest.approx(48.3, abs=0.1)
    assert shapely.from_wkt(row["wkt"]).bounds[0] == pytest.approx(600_100)


@pytest.mark.parametrize(
    ("name", "crs", "message"),
    [
        ("a.geojson", "source", "always in WGS 84"),
        ("a.html", "EPSG:3857", "always in WGS 84"),
        ("a.gpkg", "lambert", "`crs`.*'lambert'"),
        ("a.gpkg", "+proj=ortho +lat_0=-48 +lon_0=180", "outside `crs`"),
    ],
)
def test_export_rejects_unusable_crs(workspace, tmp_path, name, crs, message):
    with pytest.raises(gs.InputError, match=message):
        gs.run_export(workspace, tmp_path / name, crs=crs)
    assert not (tmp_path / name).exists()
