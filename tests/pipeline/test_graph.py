"""The product's stage graph: its declarations, and the stale maps that it rules out."""

import json
import pkgutil
import shutil
from collections import Counter
from dataclasses import fields

import pandas as pd
import pytest
import shapely
from pictures.services.conftest import start  # noqa: F401
from PIL import Image
from support.fake_services import make_track_photos, offset_to_lon_lat, write_street_osm
from support.scene_factories import make_objects, make_pictures

import groundsight as gs
from groundsight.outputs.geopackage import read_geopackage
from groundsight.pipeline import graph
from groundsight.pipeline.settings import Settings


@pytest.fixture
def encoding(tiny_encoder):
    return gs.EncoderOptions(str(tiny_encoder))


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def write_inputs(tmp_path):
    """Return a function that writes footprints and a table of cameras that face north."""
    Image.effect_noise((1600, 1200), 80).save(tmp_path / "noise.jpg")

    def write(shapes, cameras):
        make_objects(shapes).to_file(tmp_path / "objects.gpkg")
        paths = [shutil.copy(tmp_path / "noise.jpg", tmp_path / f"{x}.jpg") for x, _ in cameras]
        make_pictures(cameras, path=paths).to_csv(tmp_path / "pictures.csv", index=False)
        return tmp_path / "objects.gpkg", tmp_path / "pictures.csv"

    return write


def read_uses(workspace):
    return read_geopackage(workspace / "map.gpkg").set_index("object_id")


def read_run_ids(workspace):
    stages = json.loads((workspace / "workspace.json").read_bytes())["stages"]
    return {name: record["run_id"] for name, record in stages.items()}


def test_declarations_are_consistent():
    stages = graph.build_stage_graph()
    producer_counts = Counter(name for stage in stages for name in stage.outputs)
    assert set(producer_counts.values()) == {1}
    for stage in stages:
        assert {*stage.inputs, *stage.optional_inputs} <= producer_counts.keys()
        assert callable(
            pkgutil.resolve_name(stage.run) if isinstance(stage.run, str) else stage.run
        )
    declared_options = {name for stage in stages for name in stage.options}
    assert declared_options == {field.name for field in fields(Settings)}


def test_min_confidence_reruns_only_render(write_inputs, workspace, encoding):
    inputs = write_inputs({"house": (-8, 10, 8, 20)}, [(0, 0)])
    gs.run_map(workspace, *inputs, options=gs.ClassifyOptions(0), encoding=encoding)
    assert read_uses(workspace).loc["house", "status"] == "mapped"
    before = read_run_ids(workspace)
    gs.run_map(workspace, *inputs, options=gs.ClassifyOptions(1), encoding=encoding)
    assert [name for name, run in read_run_ids(workspace).items() if run != before[name]] == [
        "render"
    ]
    assert read_uses(workspace).loc["house", "status"] == "uncertain"


def test_toy_modality_needs_one_registry_line(write_inputs, workspace, encoding, monkeypatch):
    shapes = {"west unseen": (-900, 10, -880, 20), "west": (-8, 10, 8, 20)}
    shapes |= {"east": (92, 10, 108, 20), "east unseen": (900, 10, 920, 20)}
    inputs = write_inputs(shapes, [(0, 0), (100, 0)])
    gs.run_map(workspace, *inputs, encoding=encoding)
    before = read_uses(workspace)
    assert before.loc["west", "use"] != "hotel"

    toy_stage = graph.declare_evidence_stage("toy", "support.toy_modality:WestExtractor")
    monkeypatch.setattr(graph, "EVIDENCE_STAGES", [*graph.EVIDENCE_STAGES, toy_stage])
    assert gs.run_map(workspace, *inputs, encoding=encoding)["encoded"] == 0

    after = read_uses(workspace)
    assert after.loc["west", "use"] == "hotel"
    assert after.loc["east", "confidence"] == pytest.approx(before.loc["east", "confidence"])
    scores = pd.read_parquet(workspace / "scores.parquet").set_index("object_id")
    assert scores.loc["west unseen", "hotel"] == 1
    objects, pictures = gs.read_objects(inputs[0]), gs.read_pictures(inputs[1])
    uses = gs.map_uses(objects, pictures, encoder=encoding.encoder).set_index("object_id")
    assert uses.loc["west", "use"] == "hotel"


def test_distant_new_pictures_extend_a_large_map(write_inputs, workspace, encoding, monkeypatch):
    monkeypatch.setattr("groundsight.commands.map.LARGE_MAP_BYTES", 0)
    shapes = {"near": (-8, 10, 8, 20), "far": (8992, 10, 9008, 20)}
    objects_path, table_path = write_inputs(shapes, [(0, 0), (9000, 0)])
    table = pd.read_csv(table_path)
    table[:1].to_csv(table_path, index=False)
    assert gs.run_map(workspace, objects_path, table_path, encoding=encoding)["objects"] == 1
    table.to_csv(table_path, index=False)
    assert gs.run_classify(workspace, encoding=encoding)["skipped"] == {}
    assert read_uses(workspace)["n_views"].to_dict() == {"near": 1, "far": 1}


def test_larger_area_lists_online_pictures_again(start, workspace, encoding, tmp_path):  # noqa: F811
    start("panoramax", make_track_photos(800, step_m=20, hfov=360, size=(1024, 512)))
    street = write_street_osm(tmp_path / "street.osm", houses=10, spacing_m=80)

    def build_area(length_m):
        return shapely.box(*offset_to_lon_lat(-20, -50), *offset_to_lon_lat(length_m, 50))

    small = gs.run_map(workspace, street, "panoramax", area=build_area(50), encoding=encoding)
    gs.run_objects(workspace, street, area=build_area(800))
    large = gs.run_classify(workspace, encoding=encoding)
    assert large["pictures"] > small["pictures"]
    assert (large["objects"], large["unseen"]) == (20, 0)


def test_decode_size_is_part_of_a_crops_key(write_inputs, workspace, encoding, tmp_path):
    """A small neighbour raises the decode size of the picture, and so changes the house's crop."""

    def map_house(directory, shapes):
        gs.run_map(directory, *write_inputs(shapes, [(0, 0)]), encoding=encoding)
        views = pd.read_parquet(directory / "evidence.parquet").set_index("object_id")
        return views.loc["house", ["from_deg", "to_deg", "key", "decode_scale"]]

    house = {"house": (-8, 10, 2, 20)}
    alone = map_house(workspace, house)
    with_shed = map_house(workspace, house | {"shed": (15, 30, 19, 34)})
    assert alone[["from_deg", "to_deg"]].tolist() == with_shed[["from_deg", "to_deg"]].tolist()
    assert alone["decode_scale"] < with_shed["decode_scale"]
    assert alone["key"] != with_shed["key"]
    assert (
        with_shed["key"] == map_house(tmp_path / "new", house | {"shed": (15, 30, 19, 34)})["key"]
    )


def test_map_without_pictures_drops_earlier_picture_results(write_inputs, workspace, encoding):
    objects_path, table_path = write_inputs({"house": (-8, 10, 8, 20)}, [(0, 0)])
    gs.run_map(workspace, objects_path, table_path, encoding=encoding)
    assert read_uses(workspace).loc["house", "final_use_source"] == "picture"

    gs.run_map(workspace, objects_path, encoding=gs.EncoderOptions("missing/never-loaded"))
    house = read_uses(workspace).loc["house"]
    assert (house["final_use_source"], house["status"], house["n_views"]) == (
        "context",
        "unseen",
        0,
    )
    assert house["floor_area_m2"] == pytest.approx(160 * house["levels"], rel=0.01)
    assert gs.run_map(workspace, objects_path, table_path, encoding=encoding)["encoded"] == 0


def test_map_with_only_unusable_pictures_stops(write_inputs, workspace, encoding):
    objects_path, table_path = write_inputs({"house": (-8, 10, 8, 20)}, [(0, 0)])
    pd.read_csv(table_path).assign(path="missing.jpg").to_csv(table_path, index=False)
    with pytest.raises(gs.InputError, match="missing"):
        gs.run_map(workspace, objects_path, table_path, encoding=encoding)
    assert not (workspace / "map.gpkg").exists()
