"""`map_uses` takes the classes and roads of its objects' file, as `run_map` does."""

import json
import shutil

import geopandas as gpd
import pandas as pd
import pytest
import shapely

import groundsight as gs
from groundsight.outputs.geopackage import read_geopackage


@pytest.fixture(scope="module")
def pictures(town):
    return gs.read_pictures(town.photo_directory)


@pytest.fixture
def map_uses(pictures, tiny_encoder):
    def call_map_uses(objects, classes=None, **options):
        return gs.map_uses(objects, pictures, classes, encoder=tiny_encoder, **options)

    return call_map_uses


@pytest.fixture
def map_path(town, pictures, tmp_path):
    """The town's footprints, with a road that passes only some of the cameras."""
    path = tmp_path / "town.gpkg"
    gs.read_objects(town.osm_path).to_file(path, layer="footprints")
    road = shapely.LineString(pictures[["lon", "lat"]].dropna().to_numpy()[:4])
    gpd.GeoDataFrame({"highway": ["primary"]}, geometry=[road], crs=4326).to_file(
        path, layer="roads"
    )
    return path


def get_scored_classes(uses):
    return {*uses["use"].dropna(), *uses["second_use"].dropna()}


def test_class_set_survives_table_operations(town, map_uses, tmp_path):
    classes = gs.load_classes("function3")
    objects = gs.read_objects(town.osm_path, classes)
    expected = map_uses(objects, "function3")
    objects[objects["kind"].notna()].copy().to_crs(3857).to_parquet(tmp_path / "a.parquet")
    uses = map_uses(gpd.read_parquet(tmp_path / "a.parquet"))
    columns = ["use", "second_use", "osm_label"]
    pd.testing.assert_frame_equal(uses[columns], expected[columns])
    assert uses["osm_label"].notna().any()
    assert str(town.osm_path.name) not in json.dumps(uses.attrs)


def test_modified_class_set_is_used(town, map_uses):
    original = gs.load_classes("function3")
    renamed = tuple(use.model_copy(update={"name": f"my_{use.name}"}) for use in original.classes)
    classes = original.model_copy(update={"classes": renamed})
    objects = gs.read_objects(town.osm_path, classes)
    assert json.loads(json.dumps(objects.attrs)) == objects.attrs
    assert set() < get_scored_classes(map_uses(objects)) <= set(classes.names)


def test_relative_paths_survive_chdir(town, map_uses, tmp_path, monkeypatch):
    (tmp_path / "classes.toml").write_text('classes = ["barn", "tower"]')
    shutil.copy(town.osm_path, tmp_path / "town.osm")
    monkeypatch.chdir(tmp_path)
    objects = gs.read_objects("town.osm", "classes.toml")
    monkeypatch.chdir(tmp_path.parent)
    assert get_scored_classes(map_uses(objects, rule="facade", range_m=40)) == {"barn", "tower"}


def test_unknown_labels_without_attrs_are_reported(town, map_uses, caplog):
    objects = gs.read_objects(town.osm_path).assign(label="barn")
    objects.attrs = {}
    with pytest.raises(gs.InputError, match=r"'barn'.*`classes`"):
        map_uses(objects)
    assert map_uses(objects, "urban")["osm_label"].isna().all()
    assert "'barn'" in caplog.text


def test_roads_parameter_replaces_source_file(map_path, map_uses, caplog):
    objects, roads = gs.read_objects(map_path), gs.read_roads(map_path)
    options = {"rule": "facade", "range_m": 40}
    expected = map_uses(objects, **options)["n_views"]
    map_path.unlink()
    with pytest.raises(gs.InputError, match="`roads`"):
        map_uses(objects, **options)
    assert map_uses(objects, roads=roads.to_crs(3857), **options)["n_views"].equals(expected)
    objects.attrs = {}
    assert map_uses(objects, **options)["n_views"].sum() > expected.sum()
    assert "`roads`" in caplog.text


@pytest.mark.parametrize("rule", ["visible", "line-of-sight", "facade"])
def test_map_uses_equals_run_map(town, map_path, map_uses, tiny_encoder, tmp_path, rule):
    classes = gs.load_classes("function3")
    linking, encoding = gs.LinkOptions(rule, 40), gs.EncoderOptions(str(tiny_encoder))
    gs.run_map(
        tmp_path / "workspace",
        map_path,
        town.photo_directory,
        classes,
        linking=linking,
        encoding=encoding,
    )
    expected = read_geopackage(tmp_path / "workspace" / "map.gpkg")
    uses = map_uses(gs.read_objects(map_path, classes), rule=rule, range_m=40)
    columns = ["use", "second_use", "confidence", "status", "n_views", "osm_label"]
    tables = (table.set_index("object_id").sort_index()[columns] for table in (uses, expected))
    pd.testing.assert_frame_equal(*tables, check_dtype=False, atol=1e-3)
