"""End-to-end runs with a tiny random model, which test storage and data flow but not accuracy."""

import json
import shutil
from collections import Counter

import geopandas as gpd
import pandas as pd
import pytest
from PIL import Image

import groundsight as gs
from groundsight.models import cropping
from groundsight.outputs.geopackage import read_geopackage
from groundsight.workspace import open_workspace


@pytest.fixture
def photos(town, tmp_path):
    return shutil.copytree(town.photo_directory, tmp_path / "photos")


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def encoding(tiny_encoder):
    return gs.EncoderOptions(str(tiny_encoder))


@pytest.fixture
def run_map(town, photos, workspace, encoding):
    return lambda **options: gs.run_map(
        workspace, town.osm_path, photos, encoding=encoding, **options
    )


def read_skip_reasons(workspace):
    pictures = pd.read_parquet(workspace / "pictures.parquet").dropna(subset="skip_reason")
    return dict(zip(pictures["picture_id"], pictures["skip_reason"], strict=True))


def test_map_decodes_each_picture_once_and_rerun_writes_nothing(
    run_map, workspace, town, monkeypatch
):
    decode_counts, decode = Counter(), cropping.decode_upright_image
    monkeypatch.setattr(
        cropping,
        "decode_upright_image",
        lambda path, px: decode_counts.update([path]) or decode(path, px),
    )
    first = run_map()
    assert set(decode_counts.values()) == {1}
    assert first["views_looked_at"] >= first["encoded"] > 40
    picture_count = first["pictures_used"] + sum(
        [*first["skipped"].values(), *first["unused"].values()]
    )
    assert picture_count == first["pictures"] == len(town.cameras)
    uses = read_geopackage(workspace / "map.gpkg").set_index("object_id")
    assert uses.loc[town.building_occluded_id, ["status", "n_views"]].tolist() == ["unseen", 0]
    assert uses["use"].isna().equals(uses["status"] == "unseen")
    assert uses["n_views"].max() == 3

    modification_times = {path.name: path.stat().st_mtime_ns for path in workspace.glob("[!.]*")}
    assert run_map() == {**first, "encoded": 0}
    assert modification_times == {
        path.name: path.stat().st_mtime_ns for path in workspace.glob("[!.]*")
    }


def test_map_uses_equals_workspace_map(run_map, workspace, town, photos, tiny_encoder):
    run_map()
    uses = gs.map_uses(
        gs.read_objects(town.osm_path), gs.read_pictures(photos), encoder=tiny_encoder
    )
    stored = read_geopackage(workspace / "map.gpkg")
    pd.testing.assert_frame_equal(uses.drop(columns="geometry"), stored.drop(columns="geometry"))


def test_class_change_needs_no_pictures(run_map, workspace, photos, encoding, tmp_path):
    run_map()
    shutil.rmtree(photos)
    summary = gs.run_classify(workspace, "function3", encoding=encoding)
    assert summary["encoded"] == 0
    uses = read_geopackage(workspace / "map.gpkg")
    assert {*uses["use"].dropna(), *uses["osm_label"].dropna()} == {
        "commercial",
        "residential",
        "other",
    }

    class_file = tmp_path / "custom.toml"
    class_file.write_text("[classes.tent]\n")
    gs.run_classify(workspace, class_file, encoding=encoding)
    class_file.write_text("[classes.igloo]\n")
    assert list(gs.run_classify(workspace, encoding=encoding)["uses"]) == ["igloo"]


def test_map_encodes_only_changed_photos(run_map, workspace, photos):
    first = run_map()
    content = (photos / "street-02.jpg").read_bytes()
    (photos / "street-02.jpg").write_bytes(content[: len(content) // 3])
    (photos / "street-03.jpg").unlink()
    second = run_map()
    assert read_skip_reasons(workspace) == {
        "no-gps.jpg": "no_position",
        "street-02.jpg": "truncated_or_damaged",
    }
    assert second["pictures"] == first["pictures"] - 1
    (photos / "street-02.jpg").write_bytes(content)
    assert run_map()["encoded"] == 0  # the cache key depends on the content
    (photos / "street-02.jpg").write_bytes(content + b"edited")
    assert 0 < run_map()["encoded"] < 10
    assert read_skip_reasons(workspace) == {"no-gps.jpg": "no_position"}


def test_rule_change_clears_skip_reasons(run_map, workspace):
    run_map(linking=gs.LinkOptions("facade", range_m=16))
    assert "sees_no_object" in read_skip_reasons(workspace).values()
    run_map()
    assert read_skip_reasons(workspace) == {"no-gps.jpg": "no_position"}


def test_large_map_file_is_read_around_pictures(workspace, town, photos, encoding, monkeypatch):
    near = gs.read_objects(town.osm_path)[["object_id", "geometry"]]
    far = near.assign(object_id="far " + near["object_id"], geometry=near.translate(1, 0))
    pd.concat([near, far]).to_file(photos.parent / "country.gpkg")
    monkeypatch.setattr("groundsight.commands.map.LARGE_MAP_BYTES", 0)
    summary = gs.run_map(workspace, photos.parent / "country.gpkg", photos, encoding=encoding)
    assert summary["objects"] == len(near)


def test_stage_commands_build_and_export_a_map(cli, town, workspace, tiny_encoder, tmp_path):
    assert "residential" in cli("objects", "--osm", town.osm_path, "-o", workspace).stdout
    assert "groundsight pictures" in cli("link", workspace, status=2).stderr
    assert "no_position" in cli("pictures", town.photo_directory, "-o", workspace).stdout
    assert (
        json.loads(cli("link", workspace, "--rule", "line-of-sight", "--json").stdout)["views"] > 20
    )
    assert "score" in cli("classify", workspace, "--encoder", tiny_encoder).stdout
    assert pd.read_parquet(workspace / "views.parquet")["picture_id"].is_unique
    cli("export", workspace, tmp_path / "uses.geojson")
    assert len(gpd.read_file(tmp_path / "uses.geojson")) == len(town.uses)
    assert "own files" in cli("export", workspace, workspace / "objects.parquet", status=2).stderr


@pytest.mark.parametrize("name", ["map.gpkg", "workspace.json"])
def test_map_leaves_foreign_directory_unchanged(run_map, workspace, name):
    workspace.mkdir()
    (workspace / name).write_text("{}")
    with pytest.raises(gs.WorkspaceError, match="is not a workspace"):
        run_map()
    assert [(path.name, path.read_text()) for path in workspace.iterdir()] == [(name, "{}")]


def test_map_rejects_locked_workspace(run_map, workspace):
    with (
        open_workspace(workspace, create=True),
        pytest.raises(gs.WorkspaceError, match="Another run"),
    ):
        run_map()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(lon=table["lat"], lat=table["lon"]), "swapped"),
        (lambda table: table.assign(lon=table["lon"] + 3), "outside_map"),
        (lambda table: table.assign(path=table["path"] + ".gone"), "file_missing"),
    ],
)
def test_map_without_usable_pictures_reports_the_cause(
    town, workspace, tmp_path, encoding, change, message
):
    table = gs.read_pictures(town.photo_directory).dropna(subset="lon")[["path", "lon", "lat"]]
    change(table).to_csv(tmp_path / "photos.csv", index=False)
    with pytest.raises(gs.InputError, match=message):
        gs.run_map(workspace, town.osm_path, tmp_path / "photos.csv", encoding=encoding)
    assert not (workspace / "map.gpkg").exists()


def test_invalid_arguments_create_no_directory(cli, town, workspace):
    arguments = ["map", "-o", workspace, "--pictures", town.photo_directory]
    assert "--osm" in cli(*arguments, status=2).stderr
    assert "nowhere" in cli(*arguments, "nowhere", "--osm", town.osm_path, status=2).stderr
    assert "facade" in cli(*arguments, "--rule", "best", status=2).stderr
    assert not workspace.exists()


def test_help_imports_no_heavy_module(cli):
    log = cli("map", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numba", "numpy", "pandas"}


def test_classify_detects_new_photos_and_edited_footprints(
    town, photos, workspace, encoding, tmp_path
):
    footprints, withheld_photo = tmp_path / "footprints.gpkg", tmp_path / "later.jpg"
    objects = gs.read_objects(town.osm_path)[["object_id", "geometry"]]
    objects.to_file(footprints)
    (photos / "street-02.jpg").rename(withheld_photo)
    first = gs.run_map(workspace, footprints, photos, encoding=encoding)
    withheld_photo.rename(photos / "street-02.jpg")
    objects[:10].to_file(footprints)
    second = gs.run_classify(workspace, encoding=encoding)
    assert (second["pictures"], second["objects"]) == (first["pictures"] + 1, 10)
    with pytest.raises(gs.InputError, match="inputs"):
        gs.run_export(workspace, footprints)
    assert len(gpd.read_file(footprints)) == 10


def test_map_uses_accepts_minimal_picture_table(town, tiny_encoder):
    photo_camera = town.cameras[1]
    row = {
        "picture_id": 3,
        "path": town.photo_directory / photo_camera.file_name,
        "skip_reason": "",
    }
    camera = {"lon": photo_camera.lon, "lat": photo_camera.lat, "heading": photo_camera.heading}
    pictures = pd.DataFrame([{**row, **camera, "taken_at": pd.Timestamp("2020-01-01")}])
    uses = gs.map_uses(gs.read_objects(town.osm_path), pictures, "function3", encoder=tiny_encoder)
    assert uses.set_index("object_id").loc["way/2", "n_views"] == 1
    assert uses["osm_label"].isna().all()


def test_summary_counts_headings_from_travel(cli, town, workspace, tiny_encoder, tmp_path):
    first = town.cameras[1]
    Image.new("RGB", (800, 600)).save(tmp_path / "bare.jpg")
    rows = [
        {
            "path": shutil.copy(tmp_path / "bare.jpg", tmp_path / f"{step}.jpg"),
            "lon": first.lon + step * 5e-5,
            "lat": first.lat,
            "taken_at": f"2024-05-01T10:00:0{step}",
        }
        for step in range(6)
    ]
    pd.DataFrame(rows).to_csv(table := tmp_path / "walk.csv", index=False)
    assert "6 pictures have no compass" in cli("pictures", table, "-o", workspace).stdout
    encoding = gs.EncoderOptions(str(tiny_encoder))
    assert (
        gs.run_map(workspace, town.osm_path, table, encoding=encoding)["headings_from_travel"] == 6
    )
