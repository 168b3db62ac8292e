import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pyogrio
import pytest
from geopandas.testing import assert_geodataframe_equal

from groundsight.errors import InputError
from groundsight.outputs.geopackage import (
    read_attribution,
    read_geopackage,
    read_geopackage_batches,
    write_geopackage,
)

pytestmark = pytest.mark.filterwarnings("error")

ATTRIBUTION = "© OpenStreetMap contributors <ODbL> & 'others'"


@pytest.fixture
def path(tmp_path, uses, classes):
    write_geopackage([uses[:2], uses[2:]], tmp_path / "map.gpkg", classes, attribution=ATTRIBUTION)
    return tmp_path / "map.gpkg"


def run_query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def read_default_renderer(path):
    [(qml,)] = run_query(
        path,
        "SELECT styleQML FROM layer_styles JOIN gpkg_geometry_columns ON f_table_name = table_name"
        " WHERE f_geometry_column = column_name AND f_table_schema = '' AND useAsDefault",
    )
    return ElementTree.fromstring(qml).find("renderer-v2")


def test_geopackage_round_trips(path, uses):
    actual = read_geopackage(path)
    assert_geodataframe_equal(actual, uses, check_geom_type=True)
    assert_geodataframe_equal(*read_geopackage_batches(path), uses, check_geom_type=True)
    assert read_attribution(path) == ATTRIBUTION


def test_geopackage_is_one_file_with_uses_as_first_layer(path):
    assert list(path.parent.iterdir()) == [path]
    assert pyogrio.list_layers(path)[0].tolist() == ["uses", "MultiPolygon"]


@pytest.mark.parametrize("rows", [[], [2]], ids=["empty", "all unseen"])
def test_write_geopackage_replaces_existing_file(path, uses, classes, rows):
    subset = uses.iloc[rows].reset_index(drop=True)
    write_geopackage([subset], path, classes, attribution="")
    assert_geodataframe_equal(read_geopackage(path), subset)


def test_qgis_style_matches_each_row(path):
    renderer = read_default_renderer(path)
    categories = {category.get("value"): category for category in renderer.iter("category")}
    styles = []
    for (value,) in run_query(path, f"SELECT {renderer.get('attr')} FROM uses ORDER BY fid"):
        symbol = renderer.find(f"symbols/symbol[@name='{categories[value].get('symbol')}']")
        fill = {option.get("name"): option.get("value") for option in symbol.iter("Option")}
        styles.append(
            (categories[value].get("label"), fill["color"].rsplit(",", 1)[0], fill["style"])
        )
    assert styles == [
        ("Homes: pictures (1)", "0,0,255", "solid"),
        ('<"B&B"> $\\x$: pictures, low score (1)', "255,0,0", "b_diagonal"),
        ("Unknown use", "226,226,224", "solid"),
        ("公園: label or review (1)", "0,255,0", "solid"),
    ]


@pytest.mark.parametrize(
    ("kind", "other_kind"), [("score", "probability"), ("probability", "score")]
)
def test_layer_description_names_confidence_kind(path, uses, classes, kind, other_kind):
    write_geopackage([uses.assign(confidence_kind=kind)], path, classes, attribution=ATTRIBUTION)
    [(description,)] = run_query(
        path, "SELECT description FROM gpkg_contents WHERE table_name='uses'"
    )
    assert kind in description
    assert other_kind not in description
    assert ATTRIBUTION in description


@pytest.mark.parametrize("error_type", [InputError, KeyboardInterrupt])
def test_write_geopackage_propagates_batch_error_and_preserves_file(
    path, uses, classes, error_type
):
    def generate_batches():
        yield uses[:1]
        raise error_type("interrupted")

    with pytest.raises(error_type, match="interrupted"):
        write_geopackage(generate_batches(), path, classes, attribution="")
    assert len(read_geopackage(path)) == len(uses)


def test_spatial_index_covers_all_batches(path):
    assert run_query(path, "SELECT id FROM rtree_uses_geom ORDER BY id") == [(1,), (2,), (3,), (4,)]


def test_read_geopackage_rejects_invalid_file(tmp_path):
    (tmp_path / "map.gpkg").write_text("not a map")
    with pytest.raises(InputError, match="not a GeoPackage"):
        read_geopackage(tmp_path / "map.gpkg")
