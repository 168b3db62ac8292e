"""End-to-end tests with the default pretrained encoder."""

import json

import pandas as pd
import pytest
from PIL import Image

import groundsight as gs
from groundsight.demo.exif import save_photo
from groundsight.outputs.geopackage import read_geopackage


def test_demo_maps_town_and_leaves_occluded_houses_unseen(cli, town, tmp_path):
    lines = cli("demo", cwd=tmp_path).stdout.splitlines()
    assert "synthetic" in lines[-3]
    assert lines[-1].strip().startswith("groundsight map ")
    workspace = tmp_path / "groundsight-demo"
    uses = read_geopackage(workspace / "map.gpkg").set_index("object_id")
    assert set(uses.index[uses["status"] == "unseen"]) == {
        town.hedge_occluded_id,
        town.building_occluded_id,
    }
    assert town.hedge_occluded_id in set(
        pd.read_parquet(workspace / "evidence.parquet")["object_id"]
    )
    assert (uses["use"] == pd.Series(town.uses).reindex(uses.index)).mean() > 0.7


def test_map_classifies_row_houses_as_residential(cli, shared_data, tmp_path):
    street = shared_data / "streets/la-rochelle"
    inputs = ["--osm", street / "map.osm.pbf", "--pictures", street / "photos"]
    summary = json.loads(cli("map", *inputs, "-o", tmp_path / "map", "--json").stdout)
    assert summary["uses"]["residential"] >= max(4, 0.7 * summary["mapped"])


def test_link_matches_berlin_ground_truth(shared_data):
    berlin = shared_data / "streets/berlin"
    views = gs.link(
        gs.read_objects(berlin / "map.osm.pbf"), gs.read_pictures(berlin / "photos.csv")
    )
    ground_truth = pd.read_csv(berlin / "facade_points.csv").rename(columns={"photo": "picture_id"})
    best_views = views.sort_values("score").drop_duplicates("picture_id", keep="last")
    assert best_views.merge(ground_truth)["picture_id"].nunique() >= 24
    assert views.merge(ground_truth)["picture_id"].nunique() >= 27


def test_map_rejects_blank_pictures(town, tmp_path):
    (tmp_path / "photos").mkdir()
    save_photo(Image.new("RGB", (900, 600)), tmp_path / "photos/black.jpg", town.cameras[1])
    with pytest.raises(gs.InputError, match="shows its object"):
        gs.run_map(tmp_path / "map", town.osm_path, tmp_path / "photos")
    assert not (tmp_path / "map/map.gpkg").exists()
