import json

import geopandas as gpd
import pandas as pd
import pyogrio
import pytest
import shapely

from groundsight.errors import InputError
from groundsight.outputs.export import SHAPEFILE_FIELD_NAMES, export_map
from groundsight.schemas import USE_COLUMNS, conform_to_schema

pytestmark = pytest.mark.filterwarnings("error")

ATTRIBUTION = "© OpenStreetMap contributors"


def export_uses(uses, path):
    export_map([uses[:1], uses[1:]][: len(uses)], path, attribution=ATTRIBUTION)
    return path


@pytest.mark.parametrize(
    "name", ["a.geojson", "a.JSON", "a.parquet", "a.GeoParquet", "a.shp", "new/é.v2.SHP"]
)
def test_export_preserves_rows_and_geometries(tmp_path, uses, name):
    path = export_uses(uses, tmp_path / name)
    actual = gpd.read_parquet(path) if "arquet" in name else gpd.read_file(path)
    actual = actual.rename(columns={short: long for long, short in SHAPEFILE_FIELD_NAMES.items()})
    assert list(actual.columns) == [*USE_COLUMNS, "geometry"]
    assert actual.crs.to_epsg() == 4326
    assert actual.geometry.geom_equals(uses.geometry).all()
    for column in ["object_id", "use", "confidence", "name", "n_views", "confidence_kind"]:
        pd.testing.assert_series_equal(actual[column], uses[column], check_dtype=False)
    assert actual["agrees_with_osm"].isna().tolist() == [False, False, True, True]


@pytest.mark.parametrize("name", ["a.fgb", "a.FGB"])
def test_export_flatgeobuf_preserves_rows_in_any_order(tmp_path, uses, name):
    path = export_uses(uses, tmp_path / name)
    actual = gpd.read_file(path).set_index("object_id").loc[uses["object_id"]].reset_index()
    assert actual.geometry.geom_equals(uses.geometry).all()
    pd.testing.assert_frame_equal(
        conform_to_schema(actual, USE_COLUMNS)[[*USE_COLUMNS]], uses[[*USE_COLUMNS]]
    )
    assert ATTRIBUTION in pyogrio.read_info(path)["layer_metadata"]["DESCRIPTION"]


def test_export_includes_attribution(tmp_path, uses):
    geojson = json.loads(export_uses(uses, tmp_path / "a.geojson").read_bytes())
    assert ATTRIBUTION in geojson["description"]
    assert (
        gpd.read_parquet(export_uses(uses, tmp_path / "a.parquet")).attrs["attribution"]
        == ATTRIBUTION
    )
    assert uses.attrs == {}
    for name in ["a.shp", "a.csv"]:
        export_uses(uses, tmp_path / name)
        notes = (tmp_path / f"{name}.attribution.txt").read_text(encoding="utf-8")
        assert ATTRIBUTION in notes
        assert "uncalibrated score" in notes


def test_export_shapefile_truncates_long_text_and_stores_it_in_sidecar(tmp_path, uses, caplog):
    uses.loc[1, "credits"] = "é" * 200
    actual = gpd.read_file(export_uses(uses, tmp_path / "a.shp"))
    assert actual.loc[1, "credits"] == "é" * 125 + "…"
    assert "'credits'" in caplog.text
    assert "way/2\t" + "é" * 200 in (tmp_path / "a.shp.attribution.txt").read_text(encoding="utf-8")
    assert uses.loc[1, "credits"] == "é" * 200


def test_export_shapefile_deletes_stale_index(tmp_path, uses):
    (tmp_path / "a.qix").touch()
    export_uses(uses, tmp_path / "a.shp")
    assert not (tmp_path / "a.qix").exists()


def test_export_csv_points_lie_inside_geometries(tmp_path, uses):
    table = pd.read_csv(export_uses(uses, tmp_path / "a.csv"))
    assert shapely.contains_xy(uses.geometry, table["lon"], table["lat"]).all()
    assert shapely.equals(shapely.from_wkt(table["wkt"]), uses.geometry).all()


def test_export_csv_point_handles_antimeridian(tmp_path, uses):
    uses.loc[0, "geometry"] = shapely.box(179.9999, -16.8, -179.9997, -16.7999)
    assert pd.read_csv(export_uses(uses, tmp_path / "a.csv")).loc[0, "lon"] == -179.9999


def test_export_csv_omits_wkt_over_cell_limit(tmp_path, uses):
    uses.loc[0, "geometry"] = shapely.Point(13, 52).buffer(0.01, quad_segs=1000)
    table = pd.read_csv(export_uses(uses, tmp_path / "a.csv"))
    assert table["wkt"].isna().tolist() == [True, False, False, False]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\tx"])
def test_export_csv_escapes_formulas(tmp_path, uses, name):
    uses.loc[1, "name"] = name
    table = pd.read_csv(export_uses(uses, tmp_path / "a.csv"))
    assert table["name"].dropna().tolist() == ["Hôtel 東京", f"'{name}", 'a, "b"\nc']


@pytest.mark.parametrize("suffix", [".geojson", ".parquet", ".shp", ".csv"])
def test_export_handles_only_unseen_objects(tmp_path, uses, suffix):
    path = export_uses(uses.iloc[[2]], tmp_path / f"a{suffix}")
    read_table = {".parquet": gpd.read_parquet, ".csv": pd.read_csv}.get(suffix, gpd.read_file)
    assert read_table(path)["status"].tolist() == ["unseen"]


def test_export_rejects_unknown_suffix(tmp_path, uses):
    with pytest.raises(InputError, match=r"a\.kml.*\.geojson.*\.shp.*\.csv"):
        export_uses(uses, tmp_path / "a.kml")


def test_export_reports_unwritable_path(tmp_path, uses):
    (tmp_path / "a.csv").mkdir()
    with pytest.raises(InputError, match=r"Cannot write .*a\.csv"):
        export_uses(uses, tmp_path / "a.csv")
