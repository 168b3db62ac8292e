from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from support.context_town import Origin, create_town

from groundsight.errors import InputError
from groundsight.evidence.context import (
    FEATURE_COLUMNS,
    Surroundings,
    compute_context_features,
    detect_available_layers,
    drop_layers,
)
from groundsight.objects.categories import CATEGORIES, LAYERS
from groundsight.objects.extent import CONTEXT_RADIUS_M

SETTINGS = settings(max_examples=20, deadline=None, database=None)
TOWN = create_town()
FEATURES = compute_context_features(TOWN.buildings, TOWN)
ROWS = st.integers(0, len(FEATURES) - 1)


def append_rows(table, category, geometries):
    rows = pd.DataFrame({"category": category, "geometry": geometries})
    return pd.concat([table, rows], ignore_index=True)


def test_measurements():
    origin = Origin()
    shapes = [("a", shapely.box(0, 0, 10, 20)), ("b", shapely.box(10, 0, 15, 8))]
    buildings = origin.create_table("object_id", [*shapes, ("c", shapely.box(-9, 0, -4, 4))])
    surroundings = Surroundings(
        buildings,
        roads=origin.create_table(
            "highway", [("primary", shapely.LineString([(-99, -7), (99, -7)]))]
        ),
        sites=origin.create_table("category", [("retail", shapely.box(-50, -50, 50, 50))]),
        points=origin.create_table("category", [("food", shapely.Point(13, 4))]),
        available_layers=frozenset(LAYERS),
    )
    actual = compute_context_features(buildings, surroundings).iloc[0]
    expected = {
        "area_m2": 200,
        "length_m": 20,
        "width_m": 10,
        "corner_count": 4,
        "frontage_m": 10,
        "attached_count": 1,
        "shared_wall_m": 8,
        "detached_gap_m": 4,
        "neighbour_count_30m": 2,
        "roads_main_m": 7,
        "roads_service_m": 200,
        "railways_railway_m": 300,
        "sites_retail_m": -31,
        "site_area_m2": 10_000,
        "points_food_m": 3,
    }
    assert actual[list(expected)].to_dict() == pytest.approx(expected, rel=1e-3)


def test_courtyard_is_outside():
    origin = Origin()
    ring = shapely.box(0, 0, 30, 30) - shapely.box(10, 10, 20, 20)
    buildings = origin.create_table("object_id", [("a", ring)])
    points = origin.create_table("category", [("shop", shapely.Point(x, 15)) for x in (5, 15)])
    surroundings = Surroundings(buildings, points=points, available_layers=frozenset({"points"}))
    actual = compute_context_features(buildings, surroundings).iloc[0]
    assert actual["area_m2"] == pytest.approx(800, rel=1e-3)
    assert actual["point_count_25m"] == 1


@seed(1)
@SETTINGS
@given(row=ROWS, size=st.integers(1, 40), shuffle_seed=st.integers(0, 99))
def test_tile_invariance(row, size, shuffle_seed):
    targets = TOWN.buildings.iloc[row : row + size].sample(frac=1, random_state=shuffle_seed)
    margin_deg = CONTEXT_RADIUS_M / np.array([71_000, 111_000])
    bounds = shapely.total_bounds(targets["geometry"].to_numpy())
    tile = shapely.box(*bounds[:2] - margin_deg, *bounds[2:] + margin_deg)
    tables = {name: getattr(TOWN, name) for name in ("buildings", *LAYERS)}
    nearby = {
        name: table[shapely.intersects(table["geometry"].to_numpy(), tile)].sample(
            frac=1, random_state=shuffle_seed
        )
        for name, table in tables.items()
    }
    actual = compute_context_features(targets, replace(TOWN, **nearby))
    assert_frame_equal(actual, FEATURES.loc[targets.index], check_exact=True)


@seed(2)
@SETTINGS
@given(
    row=ROWS,
    fraction=st.floats(0, 1),
    point_category=st.sampled_from(CATEGORIES["points"]),
    site_category=st.sampled_from(CATEGORIES["sites"]),
)
def test_own_data_invariance(row, fraction, point_category, site_category):
    buildings = TOWN.buildings.assign(building="church", name="St Mary", height_m=30.0, use="shop")
    outline = buildings["geometry"][row]
    on_wall = outline.exterior.interpolate(fraction, normalized=True)
    inside = shapely.LineString([outline.centroid, on_wall]).interpolate(fraction, normalized=True)
    surroundings = replace(
        TOWN,
        buildings=buildings,
        points=append_rows(TOWN.points, point_category, [inside, on_wall]),
        sites=append_rows(TOWN.sites, site_category, [outline, outline.buffer(1e-5)]),
    )
    actual = compute_context_features(buildings, surroundings)
    assert_frame_equal(actual.iloc[[row]], FEATURES.iloc[[row]], check_exact=True)
    assert not actual.equals(FEATURES)


@pytest.mark.parametrize(
    "origin", [Origin(180, -17), Origin(-179.999, 65), Origin(15, 78), Origin(0, 0)]
)
def test_location_invariance(origin):
    town = create_town(origin)
    actual = compute_context_features(town.buildings, town)
    is_close = np.isclose(actual, FEATURES, rtol=0.02, atol=0.1, equal_nan=True)
    assert is_close.mean(axis=0).min() > 0.9  # counts change where a neighbour is on a radius
    assert is_close[:, FEATURE_COLUMNS.index("area_m2")].all()
    assert is_close[:, FEATURE_COLUMNS.index("sites_residential_m")].all()


@pytest.mark.parametrize("layer", LAYERS)
def test_unavailable_layer(layer):
    surroundings = replace(TOWN, available_layers=frozenset(LAYERS) - {layer})
    actual = compute_context_features(TOWN.buildings, surroundings)
    assert_frame_equal(actual, drop_layers(FEATURES, [layer]), check_exact=True)


def test_empty_tables():
    assert compute_context_features(TOWN.buildings[:0], TOWN).shape == (0, len(FEATURE_COLUMNS))
    empty = Surroundings(TOWN.buildings[:0], available_layers=frozenset(LAYERS))
    actual = compute_context_features(TOWN.buildings[:1], empty).iloc[0]
    assert actual[["neighbour_count_300m", "street_m", "point_m"]].tolist() == [0, 200, 300]


def test_degenerate_geometries():
    bow_tie = shapely.Polygon([(0, 0), (9, 9), (9, 0), (0, 9)])
    collapsed = shapely.Polygon([(20, 0)] * 4)
    buildings = Origin().create_table("object_id", [(1, bow_tie), (2, collapsed)])
    buildings["geometry"] = shapely.force_3d(buildings["geometry"].to_numpy())
    roads = pd.DataFrame({"highway": ["primary", None], "geometry": [None, shapely.LineString()]})
    sites = append_rows(TOWN.sites, "retail", [None, buildings["geometry"][0].buffer(1e-3)])
    surroundings = replace(TOWN, buildings=buildings, roads=roads, sites=sites)
    assert not np.isinf(compute_context_features(buildings, surroundings)).any(axis=None)


@pytest.mark.parametrize(
    ("geometry", "message"),
    [(shapely.Point(0, 0), "object a"), (shapely.box(4e5, 5e6, 4.1e5, 5.1e6), "EPSG:4326")],
)
def test_invalid_target(geometry, message):
    with pytest.raises(InputError, match=message):
        compute_context_features(pd.DataFrame({"object_id": ["a"], "geometry": [geometry]}), TOWN)


def test_detect_available_layers():
    assert detect_available_layers(50_000, {"roads": 9000, "points": 3}) == {"roads"}
