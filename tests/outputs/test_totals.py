"""`summarize`, on a street of buildings 27 m apart whose columns the tests set."""

import json
import shutil
from contextlib import closing

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pyogrio
import pytest
import shapely
from PIL import Image
from support.synthetic_workspace import (
    ORIGIN,
    STEP_DEG,
    build_finished_workspace,
    compute_grid_coordinates,
)
from typer.testing import CliRunner

import groundsight as gs
from groundsight.cli import app
from groundsight.objects.zones import read_zones
from groundsight.outputs.geopackage import read_geopackage, write_geopackage
from groundsight.outputs.totals import compute_totals
from groundsight.workspace.votes import ReviewItem, Vote, VoteStore

# A grid of 3 by 2. The last building is a roof.
BUILDINGS = pd.DataFrame(
    [
        ("residential", "label", 100.0, 300.0, "tag", True),
        ("residential", "context", 50.0, 100.0, "estimate", True),
        ("shop", "picture", 200.0, 200.0, "estimate", True),
        ("shop", "context", 100.0, 400.0, "height", True),
        (None, None, 30.0, None, None, True),
        ("fuel", "label", 20.0, 20.0, "tag", False),
    ],
    columns=[
        *("final_use", "final_use_source", "footprint_area_m2"),
        *("floor_area_m2", "levels_source", "blocks_view"),
    ],
).assign(use="shop", confidence=0.9, label=None, source="panoramax", licence="CC0")
TEXT_NAMES = ["=1+1", "$\\nosuchsymbol$", "東区\x07"]


def create_zone(first_column, last_column):
    """Return a box around some columns of the grid."""
    corners = np.array([[first_column - 0.5, -0.5], [last_column + 0.5, 1.5]]) * STEP_DEG + ORIGIN
    return shapely.box(*corners.ravel())


def create_zones(names, columns, name_column="name"):
    geometry = [create_zone(*pair) for pair in columns]
    return gpd.GeoDataFrame({name_column: names}, geometry=geometry, crs=4326)


def count_by_zone(workspace, zones, **options):
    uses = read_geopackage(workspace / "map.gpkg")
    totals = compute_totals([uses], read_zones(zones, **options), gs.load_classes("urban"), [])
    return dict(zip(totals.by_zone["zone"], totals.by_zone["buildings"], strict=True))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = build_finished_workspace(tmp_path_factory.mktemp("totals") / "map", BUILDINGS)
    uses = read_geopackage(root / "map.gpkg").assign(**BUILDINGS.iloc[:, :5])
    write_geopackage(
        [uses], root / "map.gpkg", gs.load_classes("urban"), attribution="OpenStreetMap"
    )
    return root


@pytest.fixture
def no_chart(monkeypatch):
    monkeypatch.setattr("groundsight.commands.summarize.draw_totals", lambda *_: None)


@pytest.mark.usefixtures("no_chart")
def test_csv_has_sums_and_shares_by_zone_and_use(workspace, tmp_path):
    zones = create_zones(["west", "empty"], [(0, 1), (8, 9)]).to_crs(25833)
    summary = gs.run_summarize(workspace, tmp_path / "totals.csv", zones)
    table = pd.read_csv(tmp_path / "totals.csv").set_index(["zone", "use"])
    measures = ["buildings", "footprint_area_m2", "floor_area_m2"]
    total = table.loc["(all zones)", "(all uses)"]
    assert (
        list(total[measures]) == list(table[~table["is_total"]][measures].sum()) == [6, 500, 1020]
    )
    assert total["floor_area_share_estimated_levels"] == pytest.approx(300 / 1020, abs=1e-4)
    assert total["open_or_underground_floor_area_m2"] == 20
    homes = table.loc["west", "residential"]
    assert list(homes[["buildings_share_label", "floor_area_share_label"]]) == [0.5, 0.75]
    assert table.loc[("west", "shop"), "group"] == "commercial"
    assert list(table.loc[("empty", "(all uses)"), measures]) == [0, 0, 0]
    assert list(table.loc[("(outside zones)", "(all uses)"), measures]) == [2, 220, 220]
    unknown = table.loc["west", "(no use)"]
    assert unknown["buildings_without_levels"] == 1
    assert np.isnan(unknown["floor_area_m2"])
    assert list(summary["uses"]) == ["shop", "residential", "fuel", "(no use)"]
    assert (summary["outside_zones"], summary["zones"]["west"]["floor_area_m2"]) == (2, 800)
    assert "OpenStreetMap" in (tmp_path / "totals.csv.attribution.txt").read_text("utf-8")


def test_totals_do_not_depend_on_batches_and_exclude_sites(workspace):
    uses, classes = read_geopackage(workspace / "map.gpkg"), gs.load_classes("urban")
    zones = read_zones(create_zones(["a", "b"], [(0, 0), (1, 1)]))
    sites = uses[:2].assign(kind="site")
    batched = compute_totals([sites, uses[:1], uses[1:4], sites, uses[4:]], zones, classes, [])
    expected = compute_totals([uses], zones, classes, [])
    pd.testing.assert_frame_equal(batched.long_table, expected.long_table)
    assert batched.site_count == 4
    with pytest.raises(gs.InputError, match="only sites"):
        compute_totals([sites], zones, classes, [])


@pytest.mark.usefixtures("no_chart")
def test_votes_since_the_last_run_count(workspace, tmp_path):
    copy = shutil.copytree(workspace, tmp_path / "map")
    lon, lat = compute_grid_coordinates(len(BUILDINGS))[0]
    with closing(VoteStore(copy)) as store:
        item = ReviewItem("way/1", "way/1", lon, lat, "hotel", "hotel", None, "balanced", 1)
        store.add_vote(item, Vote("Ada", "yes", "hotel", "p0", True, "2025-06-14T10:00:00Z"))
    hotels = gs.run_summarize(copy, tmp_path / "totals.csv")["uses"]["hotel"]
    assert (hotels["floor_area_m2"], hotels["floor_area_share_review"]) == (300, 1)


@pytest.mark.parametrize(
    ("names", "columns", "expected"),
    [
        (["town", "centre"], [(0, 2), (1, 1)], {"town": 4, "centre": 2}),
        (["first", "copy"], [(0, 2), (0, 2)], {"first": 6, "copy": 0}),
        (["b", "a", "b", "b"], [(0, 0), (1, 1), (2, 2), (2, 3)], {"b": 4, "a": 2}),
        ([None, " ", "c"], [(0, 0), (1, 1), (2, 2)], {"(unnamed 1)": 2, "(unnamed 2)": 2, "c": 2}),
        ([7, None], [(0, 1), (2, 2)], {"7": 4, "(unnamed 2)": 2}),
    ],
)
def test_each_building_counts_in_one_zone(workspace, names, columns, expected):
    assert count_by_zone(workspace, create_zones(names, columns)) == expected


def test_zones_across_the_antimeridian_and_around_the_globe(workspace):
    uses = read_geopackage(workspace / "map.gpkg")[:3]
    footprints = [shapely.box(x, 0, x + 1e-4, 1e-4) for x in (179.5, -179.5, 0)]
    boxes = [shapely.box(179, -1, -179, 1), shapely.box(-180, -90, 180, 90)]
    zones = read_zones(gpd.GeoDataFrame(geometry=boxes, crs=4326))
    totals = compute_totals([uses.set_geometry(footprints)], zones, gs.load_classes("urban"), [])
    assert (list(totals.by_zone["buildings"]), totals.overlap_count) == ([2, 1], 2)


def test_long_projected_edges_stay_straight(workspace, tmp_path):
    x, y = gpd.points_from_xy([ORIGIN[0]], [ORIGIN[1]], crs=4326).to_crs(25833)[0].coords[0]
    between_rows = shapely.box(x - 50_000, y - 100, x + 50_000, y + 14)
    zones = gpd.GeoDataFrame({"name": ["south"]}, geometry=[between_rows], crs=25833)
    zones.to_file(tmp_path / "zones.fgb")
    for source in (zones, tmp_path / "zones.fgb"):
        assert count_by_zone(workspace, source) == {"south": 3, "(outside zones)": 3}


def test_zone_files_with_layers_columns_and_missing_crs(workspace, tmp_path):
    zones = create_zones(["a", "b"], [(0, 0), (1, 2)], "Bezirk").assign(size=1).to_crs(25833)
    path, expected = tmp_path / "zones.gpkg", {"a": 2, "b": 4}
    for layer in ("old", "new"):
        zones.to_file(path, layer=layer)
    with pytest.raises(gs.InputError, match=r"--zone-layer.*old, new"):
        read_zones(path)
    for column in (None, "missing"):
        with pytest.raises(gs.InputError, match=r"--zone-column.*Bezirk, size"):
            read_zones(path, column, "new")
    assert count_by_zone(workspace, path, column="bezirk", layer="new") == expected
    assert count_by_zone(workspace, zones.dissolve("Bezirk"), column="Bezirk") == expected
    path = tmp_path / "zones.csv"
    pd.DataFrame({"Bezirk": zones["Bezirk"], "WKT": zones.geometry.to_wkt()}).to_csv(
        path, index=False
    )
    with pytest.raises(gs.InputError, match="such as --zone-crs"):
        read_zones(path)
    assert count_by_zone(workspace, path, crs="EPSG:25833") == expected


@pytest.mark.parametrize(
    ("zones", "options", "message"),
    [
        ("missing.gpkg", {}, "does not exist"),
        (None, {"zone_column": "name"}, "no zones"),
        (pd.DataFrame({"name": ["a"]}), {}, "got DataFrame"),
        (gpd.GeoDataFrame(geometry=[create_zone(0, 1)]), {}, "no CRS"),
        (create_zones(["a"], [(0, 1)]), {"zone_crs": "nonsense"}, "not recognized"),
        (gpd.GeoDataFrame(geometry=[shapely.Point(0, 0), None], crs=4326), {}, "no polygons"),
    ],
)
def test_invalid_zones_are_rejected(workspace, tmp_path, zones, options, message):
    with pytest.raises(gs.InputError, match=message):
        gs.run_summarize(workspace, tmp_path / "totals.csv", zones, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_chart")
def test_zone_names_stay_text_in_every_format(workspace, tmp_path):
    zones = create_zones(TEXT_NAMES, [(0, 0), (1, 1), (7, 7)])
    for suffix in ("csv", "xlsx", "gpkg"):
        gs.run_summarize(workspace, tmp_path / f"totals.{suffix}", zones)
    assert pd.read_csv(tmp_path / "totals.csv")["zone"][0] == "'=1+1"
    workbook = openpyxl.load_workbook(tmp_path / "totals.xlsx")
    for sheet in ("totals", "zones"):
        assert (workbook[sheet]["A2"].value, workbook[sheet]["A2"].data_type) == ("=1+1", "s")
    polygons = gpd.read_file(tmp_path / "totals.gpkg", layer="zones")
    assert list(polygons["zone"]) == [*TEXT_NAMES, "(outside zones)"]
    assert list(polygons["use_shop_floor_area_m2"]) == [400, 0, 0, 200]
    assert list(polygons.geometry.isna()) == [False, False, False, True]
    long_table = pyogrio.read_dataframe(tmp_path / "totals.gpkg", layer="totals")
    assert len(long_table) == workbook["totals"].max_row - 1


def test_cli_prints_a_table_and_draws_a_chart(workspace, tmp_path):
    create_zones(TEXT_NAMES, [(0, 0), (1, 1), (0, 1)]).to_file(tmp_path / "zones.geojson")
    paths = [workspace, "--zones", tmp_path / "zones.geojson", "-o", tmp_path / "out" / "a.csv"]
    result = CliRunner().invoke(app, ["summarize", *map(str, paths)], catch_exceptions=False)
    assert ["total", "6", "500", "1,020"] in map(str.split, result.stdout.splitlines())
    assert "counted in the smallest: 4" in result.stdout
    with Image.open(tmp_path / "out" / "a.png") as chart:
        assert chart.width > 1000


@pytest.mark.usefixtures("no_chart")
def test_inputs_and_foreign_files_are_not_replaced(workspace, tmp_path):
    zones = tmp_path / "zones.gpkg"
    create_zones(["a"], [(0, 1)]).to_file(zones)
    for output in (zones, workspace / "map.csv"):  # the chart of the second would be map.png
        with pytest.raises(gs.InputError, match="even --overwrite"):
            gs.run_summarize(workspace, output, zones, overwrite=True)
    with pytest.raises(gs.InputError, match=r"must end in one of \.csv"):
        gs.run_summarize(workspace, tmp_path / "totals.txt")
    for _ in range(2):
        gs.run_summarize(workspace, tmp_path / "totals.gpkg")
    (tmp_path / "totals.png").write_text("the user's file")
    with pytest.raises(gs.InputError, match=r"totals\.png exists"):
        gs.run_summarize(workspace, tmp_path / "totals.gpkg")


def test_released_workspace_has_footprint_areas_but_no_floor_areas(
    released_project, tmp_path, caplog
):
    summary = gs.run_summarize(released_project.workspace_directory, tmp_path / "totals.xlsx")
    buildings = gs.read_uses(released_project.workspace_directory).query("kind == 'building'")
    expected_m2 = buildings.to_crs(buildings.estimate_utm_crs()).area.sum()
    assert summary["total"]["footprint_area_m2"] == pytest.approx(expected_m2, rel=0.005)
    assert summary["total"]["buildings"] == len(buildings)
    assert json.loads(json.dumps(summary, allow_nan=False))["total"]["floor_area_m2"] is None
    assert "groundsight classify" in caplog.text
