"""Every source of polygons rejects heavily self-intersecting rings in bounded time and memory."""

import json
import subprocess
import sys
from collections import Counter

import geopandas as gpd
import numpy as np
import osmium
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from osmium.osm.mutable import Node, Relation, Way

from groundsight.objects.osm.multipolygons import assemble_multipolygon
from groundsight.objects.polygons import repair_areas

REASON = "outline crosses itself too often"
HOUSE = shapely.box(5.002, 45.0001, 5.0021, 45.0002)
BUILDING_TAGS = {"building": "house", "type": "multipolygon"}

LIMITED_SCRIPT = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90,) * 2)
import geopandas as gpd, pandas as pd, shapely
from pathlib import Path
import groundsight as gs
for expression in sys.argv[1:]:
    try:
        print(json.dumps(eval(expression)))
    except gs.InputError as error:
        print(json.dumps(str(error)))
"""


def evaluate_with_limits(directory, expressions):
    """Return each expression's value or error message, and the subprocess's stderr."""
    if sys.platform != "linux":
        pytest.skip("requires Linux resource limits")
    command = [sys.executable, "-c", LIMITED_SCRIPT, *expressions]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def create_random_ring(vertex_count, seed=0):
    points = np.random.default_rng(seed).random((vertex_count, 2)) * 1e-3 + [5, 45]
    return np.concatenate([points, points[:1]]).round(7)


def create_forest_ring(vertex_count):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    radii = np.random.default_rng(0).uniform(0.0098, 0.01, vertex_count)
    return np.column_stack([5 + radii * np.cos(angles), 45 + radii * np.sin(angles)])


def write_osm(path, lines, relation_tags=None):
    """Write `HOUSE` and `lines`, as buildings or as the members of one relation."""
    node_ids, ways = {}, []
    for way_id, line in enumerate([shapely.get_coordinates(HOUSE), *lines], 1):
        nodes = [node_ids.setdefault(tuple(xy), len(node_ids) + 1) for xy in line.tolist()]
        tags = {} if relation_tags and way_id > 1 else BUILDING_TAGS
        ways.append(Way(id=way_id, nodes=nodes, tags=tags))
    with osmium.SimpleWriter(path) as writer:
        for location, node_id in node_ids.items():
            writer.add(Node(id=node_id, location=location))
        for way in ways:
            writer.add(way)
        if relation_tags:
            members = [("w", way.id, "outer") for way in ways[1:]]
            writer.add(Relation(id=1, members=members, tags=relation_tags))


def repair_polygons(polygons):
    skipped, table = Counter(), pd.DataFrame(index=range(len(polygons)))
    return repair_areas(table, np.array(polygons, object), skipped).geometry, +skipped


def test_map_readers_skip_and_count_rings(tmp_path):
    ring = create_random_ring(5000)
    write_osm(tmp_path / "way.osm.pbf", [ring])
    write_osm(tmp_path / "long.osm.pbf", [create_random_ring(60_000)])
    write_osm(tmp_path / "retraced.osm.pbf", [np.tile(create_random_ring(3), (20_000, 1))])
    write_osm(tmp_path / "antimeridian.osm.pbf", [np.add(ring, [354.9995, 0]) % 360 - [180, 0]])
    write_osm(tmp_path / "closed.osm.pbf", [ring], BUILDING_TAGS)
    write_osm(tmp_path / "open.osm.pbf", [ring[:2501], ring[2500:]], BUILDING_TAGS)
    steps = np.arange(20_000)
    upper, lower = (np.column_stack([steps, (steps + odd) % 2]) * 1e-6 + [5, 45] for odd in (0, 1))
    lower[[0, -1]] = upper[[0, -1]]
    write_osm(tmp_path / "interleaved.osm.pbf", [upper, lower], BUILDING_TAGS)
    triangles = [create_random_ring(3, seed) for seed in range(2000)]
    write_osm(tmp_path / "members.osm.pbf", triangles, BUILDING_TAGS)
    table = gpd.GeoDataFrame(geometry=[HOUSE, shapely.Polygon(ring)], crs=4326)
    for name in ("a.gpkg", "a.geojson", "a.fgb"):
        table.to_file(tmp_path / name)
    table.to_parquet(tmp_path / "a.parquet")
    table.to_wkt().rename(columns={"geometry": "wkt"}).to_csv(tmp_path / "a.csv")
    parts = shapely.MultiPolygon([shapely.Polygon(triangle) for triangle in triangles])
    table.set_geometry([HOUSE, parts], crs=4326).to_file(tmp_path / "parts.gpkg")
    (tmp_path / "geofabrik").mkdir()
    table.assign(osm_id=["1", "2"], fclass="building", name="", type="house").to_file(
        tmp_path / "geofabrik" / "gis_osm_buildings_a_free_1.shp"
    )
    expressions = [
        f"gs.read_objects({path.name!r}, within={within}).attrs['skipped']"
        for path in tmp_path.iterdir()
        for within in ("None", "shapely.box(5.0005, 44, 6, 46)")
        if within == "None" or "antimeridian" not in path.name
    ]
    results, _ = evaluate_with_limits(tmp_path, expressions)
    assert dict(zip(expressions, results, strict=True)) == {key: {REASON: 1} for key in expressions}


def test_file_of_many_rings_is_read(tmp_path):
    write_osm(tmp_path / "a.osm.pbf", [create_random_ring(250, seed) for seed in range(400)])
    results, _ = evaluate_with_limits(tmp_path, ["gs.read_objects('a.osm.pbf').attrs['skipped']"])
    assert results == [{REASON: 400}]


def test_area_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("GROUNDSIGHT_CACHE", str(tmp_path / "cache"))
    ring = create_random_ring(5000)
    gpd.GeoSeries([HOUSE, shapely.Polygon(ring)], crs=4326).to_file(tmp_path / "polygon.gpkg")
    gpd.GeoSeries([shapely.LineString(ring)], crs=4326).to_file(tmp_path / "line.gpkg")
    points = "\n".join(f"{lon} {lat}" for lon, lat in ring)
    (tmp_path / "a.poly").write_text(f"title\n1\n{points}\nEND\nEND\n")
    tags = {"type": "boundary", "boundary": "administrative", "name": "Town"}
    write_osm(tmp_path / "a.osm.pbf", [ring], tags)
    arguments = ["'polygon.gpkg'", "'line.gpkg'", "'a.poly'", "'Town', Path('a.osm.pbf')"]
    messages, _ = evaluate_with_limits(
        tmp_path, [f"gs.resolve_area({argument})" for argument in arguments]
    )
    assert ["crosses itself too often" in message for message in messages] == [True] * 4


def test_link_skips_ring_in_callers_table(tmp_path):
    polygons = [HOUSE, shapely.Polygon(create_random_ring(50_000))]
    table = gpd.GeoDataFrame({"object_id": ["house", "ring"]}, geometry=polygons, crs=4326)
    table.to_parquet(tmp_path / "a.parquet")
    pictures = "pd.DataFrame(dict(lon=5.0015, lat=45.00015, heading=[90, 270]))"
    views = f"gs.link(gpd.read_parquet('a.parquet'), {pictures}.assign(picture_id=['a', 'b']))"
    results, stderr = evaluate_with_limits(tmp_path, [f"{views}['object_id'].tolist()"])
    assert results == [["house"]]
    assert REASON in stderr


def test_ordinary_invalid_polygons_are_repaired():
    forest = create_forest_ring(20_000)
    repeated = shapely.MultiPolygon([shapely.Polygon(create_forest_ring(3000))] * 2)
    forest[[100, 5000, 9000]] = forest[[103, 5003, 9003]] + 1e-6
    grid = [shapely.box(x, y, x + 1, y + 1) for x in range(30) for y in range(30)]
    bow_tie = shapely.Polygon([(0, 0), (1, 1), (1, 0), (0, 1)])
    polygons = [shapely.Polygon(forest), repeated, shapely.MultiPolygon(grid), bow_tie]
    assert not shapely.is_valid(polygons).any()
    repaired, skipped = repair_polygons(polygons)
    assert not skipped
    expected = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    assert shapely.equals_identical(repaired.to_numpy(), expected).all()


def test_relation_of_many_disjoint_rings_is_assembled():
    squares = [shapely.box(x, y, x + 0.5, y + 0.5) for x in range(50) for y in range(50)]
    assert (
        assemble_multipolygon([shapely.get_coordinates(square) for square in squares]).area
        == 2500 / 4
    )


@given(st.integers(3, 200), st.integers(0, 1000))
def test_ring_is_skipped_only_above_crossing_limit(vertex_count, seed):
    ring = create_random_ring(vertex_count, seed)
    segments = shapely.linestrings(np.stack([ring[:-1], ring[1:]], axis=1))
    crossing_count = shapely.crosses(segments[:, None], segments).sum() // 2
    repaired, skipped = repair_polygons([shapely.Polygon(ring)])
    assert skipped == ({REASON: 1} if crossing_count > 500 else {})
    assert repaired.is_valid.tolist() == [True] * (1 - skipped.total())
