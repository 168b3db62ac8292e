"""Context evidence through the pipeline, on an OSM file of the synthetic town."""

import geopandas as gpd
import osmium
import pandas as pd
import pytest
import shapely
from pandas.testing import assert_frame_equal
from support.context_town import create_town

import groundsight as gs
from groundsight.evidence.context.class_mapping import map_shipped_classes
from groundsight.evidence.context.classifier import ContextClassifier
from groundsight.evidence.context.model import CLASS_NAMES
from groundsight.io.parquet import read_batches
from groundsight.pipeline import fingerprints, tiling
from groundsight.pipeline.graph import build_stage_graph
from groundsight.pipeline.runner import update_stages
from groundsight.pipeline.settings import Settings
from groundsight.pipeline.stages import context_evidence
from groundsight.workspace import layout, open_workspace

TOWN = create_town(street_count=3)
EVIDENCE = layout.get_evidence_file("context")
BUILDING_TAGS = {"residential": "house", "outbuilding": "shed", "industrial": "industrial"}


def write_town(path, first_tags=None, point_count=0):
    """Write the town with two thirds of it labelled, and a shop in `point_count` buildings."""
    buildings = [
        {"building": BUILDING_TAGS[use], "building:levels": "4" if use == "residential" else "1"}
        if index % 3 < 2
        else {"building": "yes"}
        for index, use in enumerate(TOWN.buildings["use"])
    ]
    buildings[0] = first_tags or buildings[0]
    ways = [
        *zip(buildings, TOWN.buildings["geometry"], strict=True),
        *(({"highway": name}, line) for name, line in TOWN.roads.to_numpy()),
        *(({"landuse": name}, area) for name, area in TOWN.sites.to_numpy()),
        ({"railway": "rail"}, TOWN.railways["geometry"][0]),
    ]
    points = [*TOWN.points["geometry"], *shapely.centroid(TOWN.buildings["geometry"][:point_count])]
    coordinates = dict.fromkeys(map(tuple, shapely.get_coordinates([way for _, way in ways])))
    node_ids = {location: index for index, location in enumerate(coordinates, 1)}
    with osmium.SimpleWriter(path) as writer:
        for location, index in node_ids.items():
            writer.add(osmium.osm.mutable.Node(id=index, location=location))
        for index, point in enumerate(points, len(node_ids) + 1):
            location = point.coords[0]
            writer.add(osmium.osm.mutable.Node(id=index, location=location, tags={"shop": "gift"}))
        for index, (tags, shape) in enumerate(ways, 1):
            nodes = [node_ids[tuple(location)] for location in shapely.get_coordinates(shape)]
            writer.add(osmium.osm.mutable.Way(id=index, nodes=nodes, tags=tags))
    return path


def run_stages(directory, map_file, classes="urban", target="classify", **options):
    """Return the names of the stages that ran, and the summary of the context evidence."""
    settings = Settings(str(map_file), classes=gs.load_classes(classes), **options)
    with open_workspace(directory, create=True) as workspace:
        executed = update_stages(workspace, build_stage_graph(), [target], settings)
        return executed, workspace.get_stage_summary("context_evidence")


def read_table(directory, name):
    table = pd.concat(read_batches(directory / name)).set_index("object_id")
    return table.drop(columns="batch_index", errors="ignore")


@pytest.fixture(scope="module")
def map_file(tmp_path_factory):
    return write_town(tmp_path_factory.mktemp("map") / "town.osm.pbf")


@pytest.fixture(scope="module")
def baseline(tmp_path_factory, map_file):
    directory = tmp_path_factory.mktemp("baseline")
    run_stages(directory, map_file)
    return directory


def test_unlabelled_buildings_get_use_and_levels(baseline, map_file):
    executed, summary = run_stages(baseline, map_file)
    assert not executed
    assert summary == {
        "method": "adapted",
        "labels": sum(index % 3 < 2 for index in range(len(TOWN.buildings))),
        "layers": ["roads", "railways", "sites", "points"],
        "note": None,
        "confidence": "probability",
    }
    expected = TOWN.buildings["use"][2::3]
    uses = read_table(baseline, layout.PREDICTIONS).loc[[f"way/{i + 1}" for i in expected.index]]
    assert (uses["final_use"].to_numpy() == expected).mean() > 0.95
    assert uses["estimate_basis"].str.len().between(1, 100).all()
    assert uses.loc[uses["final_use"] == "residential", "levels"].median() == 4
    evidence = read_table(baseline, EVIDENCE)
    assert len(evidence) == len(TOWN.buildings)
    assert (evidence["log_p:park"] == float("-inf")).all()


@pytest.mark.parametrize("point_count", [0, 1])
def test_own_tags_name_and_points_are_not_used(baseline, tmp_path, point_count):
    tags = {"building": "church", "amenity": "school", "name": "Hotel Adler", "height": "40"}
    run_stages(tmp_path / "changed", write_town(tmp_path / "town.osm.pbf", tags, point_count))
    # A point is a feature of the neighbours, so it can change the model that they train.
    for name in (layout.CONTEXT_FEATURES, EVIDENCE)[: 2 - point_count]:
        actual, expected = read_table(tmp_path / "changed", name), read_table(baseline, name)
        assert_frame_equal(actual.loc[["way/1"]], expected.loc[["way/1"]], check_exact=True)
        assert actual.equals(expected) == (name == layout.CONTEXT_FEATURES and not point_count)


def test_small_batches_and_map_uses_give_the_same_map(baseline, map_file, tmp_path, monkeypatch):
    monkeypatch.setattr(tiling, "OBJECTS_PER_BATCH", 110)
    monkeypatch.setattr("groundsight.api.OBJECTS_PER_BATCH", 110)
    run_stages(tmp_path, map_file)
    for name in (layout.CONTEXT_FEATURES, EVIDENCE, layout.ESTIMATED_LEVELS, layout.PREDICTIONS):
        assert_frame_equal(read_table(tmp_path, name), read_table(baseline, name), check_exact=True)
    columns = ["final_use", "final_confidence", "estimate_basis", "levels"]
    actual = gs.map_uses(gs.read_objects(map_file)).set_index("object_id")
    assert_frame_equal(actual[columns], read_table(baseline, layout.PREDICTIONS)[columns])


def test_buildings_outside_the_area_are_neighbours(baseline, map_file, tmp_path):
    area = TOWN.buildings["geometry"][30].buffer(1e-5)
    run_stages(tmp_path, map_file, area=area.wkb_hex)
    actual = read_table(tmp_path, layout.CONTEXT_FEATURES).filter(regex="_80m|roads_|sites_")
    expected = read_table(baseline, layout.CONTEXT_FEATURES).loc[["way/31"], actual.columns]
    assert_frame_equal(actual, expected)


def test_votes_are_sampled_first_and_reuse_stored_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(context_evidence, "MAXIMUM_LABEL_COUNT", 40)
    map_file = write_town(tmp_path / "town.osm.pbf")
    assert run_stages(tmp_path / "workspace", map_file)[1]["labels"] == 40
    map_file.unlink()
    homes = TOWN.buildings.query("use == 'residential'").index[:40]
    votes = {f"way/{index + 1}": "shop" for index in homes}
    for module in (context_evidence, fingerprints):
        monkeypatch.setattr(module, "read_confirmed_uses", lambda _: votes)
    executed, summary = run_stages(tmp_path / "workspace", map_file)
    assert executed == ["context_evidence", "classify"]
    assert (summary["method"], "40 local labels" in summary["note"]) == ("shipped", True)


def test_point_labels_are_not_learnt(tmp_path):
    map_file = write_town(tmp_path / "town.osm.pbf", point_count=len(TOWN.buildings))
    _, summary = run_stages(tmp_path / "workspace", map_file, target="context_evidence")
    objects = read_table(tmp_path / "workspace", layout.OBJECTS).query("kind == 'building'")
    assert summary["labels"] == (objects["label_source"] == "tag").sum() < objects["label"].count()


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("function3", "shipped"),
        ('classes = ["residential", "outbuilding"]', "local"),
        ('classes = ["barn", "tower"]', "none"),
    ],
)
def test_other_class_sets(map_file, tmp_path, classes, expected):
    if "=" in classes:
        (tmp_path / "classes.toml").write_text(classes)
        classes = tmp_path / "classes.toml"
    _, summary = run_stages(tmp_path / "workspace", map_file, classes)
    assert summary["method"] == expected
    assert summary["note"]
    uses = read_table(tmp_path / "workspace", layout.PREDICTIONS).query("kind == 'building'")
    assert uses["final_use"].notna().all() == (expected != "none")
    assert uses["levels"].notna().all()


def test_shipped_classes_are_those_of_urban():
    classes = gs.load_classes("urban")
    names = [use.name for use in classes.for_kind("building")]
    assert tuple(names[index] for index in map_shipped_classes(classes)) == CLASS_NAMES
    assert map_shipped_classes(gs.load_classes("landuse16")) is None


def test_bare_footprints():
    footprints = gpd.GeoDataFrame(TOWN.buildings[["object_id", "geometry"]], crs=4326)
    uses = gs.map_uses(footprints)
    assert (uses["final_use"] == TOWN.buildings["use"]).mean() > 0.9
    with pytest.raises(gs.InputError, match="`objects` has no row"):
        gs.map_uses(footprints[:0])


def test_map_without_buildings():
    sites = gpd.GeoDataFrame(TOWN.sites.assign(object_id=["a", "b"], kind="site"), crs=4326)
    uses = gs.map_uses(sites)
    assert uses["object_id"].tolist() == ["a", "b"]
    assert uses[["final_use", "levels"]].isna().all(axis=None)


def test_confidence_is_a_score_without_local_labels(baseline):
    sample = read_table(baseline, layout.CONTEXT_FEATURES).assign(label=None)
    summary = ContextClassifier(gs.load_classes("urban"), sample).summarize()
    assert (summary["method"], summary["confidence"]) == ("shipped", "score")


def test_map_uses_detects_a_levels_column():
    footprints = gpd.GeoDataFrame(TOWN.buildings[["object_id", "geometry"]], crs=4326)[:2]
    footprints["Floors"], footprints[0] = [7, None], "a column whose name is no string"
    uses = gs.map_uses(footprints)
    assert uses["levels_source"].tolist() == ["column", "estimate"]
    assert uses.loc[0, "levels"] == uses.loc[0, "Floors"] == 7
