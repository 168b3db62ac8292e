import json
import shutil

import geopandas as gpd
import pandas as pd
import pytest
import shapely
from PIL import Image
from support.fake_overpass import FakeOverpass
from support.scene_factories import convert_to_lon_lat, make_objects, make_pictures

import groundsight as gs
from groundsight.commands.arguments import configure_classes
from groundsight.commands.update import update_workspace
from groundsight.workspace import open_workspace


def read_object_ids(workspace, table="objects"):
    return set(pd.read_parquet(workspace / f"{table}.parquet")["object_id"])


@pytest.fixture
def west_side(town, overpass):
    """Return the western half of the demo town, registered on the server as "West Side"."""
    west, south, east, north = gs.read_objects(town.osm_path).total_bounds
    west_half = shapely.box(west, south, (west + east) / 2, north)
    overpass.handler = FakeOverpass(town.osm_path)
    overpass.handler.add_boundary(1_000_000, "West Side", 8, west_half)
    return west_half


def test_map_with_place_name_sends_no_request_on_rerun(
    west_side, town, overpass, cli, tiny_encoder, tmp_path
):
    def run_map_command(area):
        options = (
            "--pictures",
            town.photo_directory,
            "--encoder",
            tiny_encoder,
            "--precision",
            "float32",
        )
        return json.loads(
            cli("map", "--area", area, *options, "-o", tmp_path / "w", "--json").stdout
        )

    summary = run_map_command("West Side")
    assert read_object_ids(tmp_path / "w") == set(
        gs.read_objects(town.osm_path, within=west_side)["object_id"]
    )
    assert 0 < summary["objects"] < len(gs.read_objects(town.osm_path))
    mtime_ns = (tmp_path / "w" / "map.gpkg").stat().st_mtime_ns
    assert run_map_command("West Side")["objects"] == summary["objects"]
    assert len(overpass.requests) == 3
    assert (tmp_path / "w" / "map.gpkg").stat().st_mtime_ns == mtime_ns


def test_objects_clips_local_file_to_negative_bbox(cli, overpass, tmp_path):
    origin, file = (-1.2, -44.6), tmp_path / "footprints.gpkg"
    make_objects({"near": (0, 0, 10, 10), "far": (100, 0, 110, 10)}, origin).to_file(file)
    box = ",".join(map(str, convert_to_lon_lat([(5, 5), (50, 50)], origin).ravel()))
    cli("objects", "--objects", file, "--area", box, "-o", tmp_path / "w")
    assert read_object_ids(tmp_path / "w") == {"near"}
    assert not overpass.requests
    gs.run_objects(tmp_path / "w", file)
    assert read_object_ids(tmp_path / "w") == {"near", "far"}


def test_building_outside_area_occludes_building_inside(tmp_path):
    scene = {"outside": (-40, 10, 40, 20), "hidden": (-5, 40, 5, 50), "seen": (95, 40, 105, 50)}
    make_objects(scene).to_file(tmp_path / "footprints.gpkg")
    Image.new("RGB", (400, 300)).save(tmp_path / "a.jpg")
    Image.new("RGB", (400, 300)).save(tmp_path / "b.jpg")
    make_pictures([(0, 0), (100, 0)], path=["a.jpg", "b.jpg"], hfov=60).to_csv(
        tmp_path / "photos.csv"
    )
    area = shapely.box(*convert_to_lon_lat([(-50, 30), (150, 60)]).ravel())
    gs.run_objects(tmp_path / "w", tmp_path / "footprints.gpkg", area=area)
    gs.run_pictures(tmp_path / "w", tmp_path / "photos.csv")
    gs.run_link(tmp_path / "w")
    assert read_object_ids(tmp_path / "w") == {"hidden", "seen"}
    assert read_object_ids(tmp_path / "w", "views") == {"seen"}


def test_class_change_preserves_area_after_cache_deletion(west_side, maps_folder, tmp_path):
    gs.run_objects(tmp_path / "w", area="West Side")
    before = gpd.read_parquet(tmp_path / "w" / "objects.parquet").query("kind == 'building'")
    shutil.rmtree(maps_folder)
    with open_workspace(tmp_path / "w") as workspace:
        assert update_workspace(workspace, ["objects"], configure_classes(workspace, "function3"))
    assert read_object_ids(tmp_path / "w") == set(before["object_id"])


@pytest.mark.parametrize(
    ("area", "message"), [(None, "--area, --osm"), ("Atlantis", "no boundary")]
)
def test_invalid_area_creates_no_workspace_directory(town, tmp_path, area, message):
    with pytest.raises(gs.InputError, match=message):
        gs.run_map(tmp_path / "w", None, town.photo_directory, area=area)
    assert not (tmp_path / "w").exists()


def test_run_objects_rejects_area_without_objects(tmp_path):
    make_objects({"house": (0, 0, 10, 10)}).to_file(tmp_path / "footprints.gpkg")
    area = shapely.box(*convert_to_lon_lat([(50, 50), (60, 60)]).ravel())
    with pytest.raises(gs.InputError, match="only around it"):
        gs.run_objects(tmp_path / "w", tmp_path / "footprints.gpkg", area=area)
