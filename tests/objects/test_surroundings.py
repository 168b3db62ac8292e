from collections import Counter

import numpy as np
import pandas as pd
import pytest
import shapely

from groundsight.objects.categories import assign_categories
from groundsight.objects.extent import compute_covering_boxes
from groundsight.objects.surroundings import read_surroundings_batches


def count_categories(path, within=None):
    batches = read_surroundings_batches(path, within)
    return Counter((row["layer"], row["category"]) for rows in batches for row in rows.to_pylist())


def test_osm_layers(osm_builder):
    osm_builder.add_node(1, 1, {"shop": "bakery"})
    osm_builder.add_node(2, 1, {"amenity": "bench"})
    osm_builder.add_square(0, 0, {"building": "yes", "amenity": "school"})
    osm_builder.add_square(0, 0, {"building:part": "yes", "amenity": "school"})
    osm_builder.add_square(10, 0, {"landuse": "retail"})
    osm_builder.add_relation([osm_builder.add_square(500, 0)], {"landuse": "industrial"})
    osm_builder.add_way([(0, 5), (9, 5), None, (20, 5), (30, 5)], {"railway": "rail"})
    osm_builder.add_way([(0, 7), (9, 7)], {"railway": "rail", "tunnel": "yes"})
    path = osm_builder.save()
    nearby = {("points", "shop"): 1, ("sites", "retail"): 1, ("railways", "railway"): 2}
    assert count_categories(path) == nearby | {("sites", "industrial"): 1}
    assert count_categories(path, shapely.box(2, 48, 2.01, 48.01)) == nearby
    assert not count_categories(path, shapely.box(3, 48, 4, 49))


def test_geofabrik_shapefiles_match_source_extract(shared_data):
    oakham = shapely.box(-0.74, 52.66, -0.72, 52.68)
    actual = count_categories(shared_data / "osm" / "rutland-latest-free.shp.zip", oakham)
    expected = count_categories(shared_data / "osm" / "rutland-latest.osm.pbf", oakham)
    assert {layer for layer, _ in actual} == {"railways", "sites", "points"}
    assert (actual & expected).total() > 0.8 * (actual | expected).total()


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"shop": "car_repair"}, "vehicle"),
        ({"shop": "vacant"}, ""),
        ({"shop": "gift", "tourism": "hotel"}, "lodging"),
        ({"amenity": "Cafe;library", "tourism": "hotel"}, "food"),
    ],
)
def test_assign_categories(tags, expected):
    assert assign_categories("points", pd.DataFrame([tags])).fillna("").item() == expected


def test_covering_boxes_separate_clusters_and_wrap():
    corners = np.array([(10, 50), (11, 51), (179.999, 0)])
    boxes = compute_covering_boxes(np.hstack([corners, corners]), 350)
    covered = shapely.union_all(shapely.box(*boxes.T))
    assert shapely.contains_xy(covered, [10.004, 11, -179.999], [50, 50.997, 0]).all()
    assert not shapely.contains_xy(covered, 10.5, 50.5)
