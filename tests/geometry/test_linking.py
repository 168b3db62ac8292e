import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from support.scene_factories import convert_to_lon_lat, make_objects, make_pictures

import groundsight as gs

PANORAMA = {"hfov": 360.0, "projection": "equirectangular"}


def link_scene(shapes, position=(0, 0), rule="visible", sites=(), **camera):
    return gs.link(make_objects(shapes, sites=sites), make_pictures([position], **camera), rule)


@pytest.mark.parametrize("origin", [(13.4, 52.5), (15.6, 78.2), (180, -16.8), (-179.99995, 65)])
def test_link_columns_and_distance_are_independent_of_origin(origin):
    views = gs.link(make_objects({"a": (-10, 20, 5, 30)}, origin), make_pictures([(0, 0)], origin))
    assert views["object_id"].tolist() == ["a"]
    assert views.loc[0, ["x_from", "x_to"]].tolist() == pytest.approx([0.25, 0.625], abs=1e-4)
    assert views.loc[0, "distance_m"] == pytest.approx(20, abs=0.01)


def test_link_crosses_antimeridian():
    origin = (180, -16.8)
    objects = make_objects({"east": (10, -5, 20, 5)}, origin)
    views = gs.link(objects, make_pictures([(-30, 0)], origin, heading=90.0))
    assert views["distance_m"].tolist() == pytest.approx([40], abs=0.01)


def test_link_fisheye_columns_are_linear_in_azimuth():
    views = link_scene({"a": (0, 20, 20, 30)}, hfov=180.0, projection="fisheye")
    assert views.loc[0, ["x_from", "x_to"]].tolist() == pytest.approx([0.5, 0.75], abs=0.003)


def test_link_view_wraps_around_panorama_seam():
    views = link_scene({"behind": (-10, -20, 10, -10)}, **PANORAMA)
    assert views[["x_from", "x_to"]].to_numpy() == pytest.approx(
        np.array([[0.875, 0.125]]), abs=1e-5
    )
    assert views.loc[0, "bearing"] == pytest.approx(180)


def test_link_buildings_occlude_and_split_farther_objects():
    views = link_scene(
        {"front": (-3, 10, 3, 15), "small": (-2, 20, 2, 25), "wide": (-30, 40, 30, 50)}
    )
    assert views["object_id"].tolist() == ["wide", "front", "wide"]
    assert views["x_from"].tolist() == pytest.approx([0.125, 0.35, 0.65], abs=1e-4)
    assert views["x_to"].tolist() == pytest.approx([0.35, 0.65, 0.875], abs=1e-4)


def test_link_sites_and_roofs_are_occluded_but_do_not_occlude():
    shapes = {
        "park": (-20, 5, 20, 10),
        "roof": (-5, 12, 5, 15),
        "cellar": (-5, 16, 5, 18),
        "block": (-50, 20, 50, 30),
        "yard": (-5, 40, 5, 50),
    }
    objects = make_objects(
        shapes,
        sites=["park", "yard"],
        blocks_view=[False, False, False, True, False],
        underground=[False, False, True, False, False],
    )
    assert set(gs.link(objects, make_pictures([(0, 0)]))["object_id"]) == {"park", "roof", "block"}


def test_link_containing_site_needs_no_heading():
    shapes = {"park": (-50, -50, 50, 50), "kiosk": (-3, 10, 3, 15)}
    assert set(link_scene(shapes, sites=["park"])["object_id"]) == {"park", "kiosk"}
    views = link_scene(shapes, sites=["park"], heading=np.nan)
    assert views[["object_id", "x_from", "x_to"]].to_numpy().tolist() == [["park", 0, 1]]


def test_link_courtyard_is_outside_building():
    ring = shapely.box(-30, -30, 30, 30).difference(shapely.box(-10, -10, 10, 10))
    views = link_scene({"ring": ring, "beyond": (-5, 40, 5, 50)}, **PANORAMA)
    assert views[["object_id", "x_from", "x_to", "inside"]].to_numpy().tolist() == [
        ["ring", 0, 1, False]
    ]
    assert views.loc[0, "distance_m"] == pytest.approx(10, abs=0.01)


TERRACE = {
    "containing": (-1, -20, 9, 2),
    "adjacent": (-11, -20, -1, 2),
    "opposite": (-5, 15, 5, 25),
}


def test_link_moves_camera_near_wall_outdoors():
    views = link_scene(TERRACE).sort_values("score", ascending=False)
    assert views[["object_id", "inside"]].to_numpy().tolist() == [
        ["opposite", False],
        ["containing", True],
    ]
    assert link_scene(TERRACE, indoor=False)["object_id"].tolist() == ["opposite"]


@pytest.mark.parametrize("position", [(0, 0), (4, 4)], ids=["inside", "just outside"])
def test_link_assigns_whole_indoor_picture_to_building(position):
    views = link_scene(
        {**TERRACE, "campus": (-99, -99, 99, 99)}, position, sites=["campus"], indoor=True
    )
    assert views[["object_id", "x_from", "x_to"]].to_numpy().tolist() == [["containing", 0, 1]]


def test_link_camera_far_from_walls_links_only_containing_building():
    assert link_scene({"hall": (-30, -30, 30, 30), "far": (0, 50, 9, 60)})[
        "object_id"
    ].tolist() == ["hall"]


def test_link_ignores_skipped_pictures_and_outdoor_pictures_without_heading():
    shapes = {"a": (-5, 10, 5, 20)}
    assert link_scene(shapes, heading=np.nan).empty
    assert link_scene(shapes, heading=-1).empty
    views = link_scene(shapes, skip_reason="empty_file")
    assert views.empty
    assert views.dtypes.equals(link_scene(shapes).dtypes)


def test_line_of_sight_selects_first_building_on_centre_ray_within_250_m():
    shapes = {"park": (-9, 5, 9, 9), "aside": (2, 10, 9, 20), "far": (-5, 240, 5, 245)}
    views = link_scene(shapes, rule="line-of-sight", sites=["park"])
    assert views[["object_id", "x_from", "x_to"]].to_numpy().tolist() == [["far", 0, 1]]
    assert link_scene({"too far": (-5, 251, 5, 260)}, rule="line-of-sight").empty


def test_facade_requires_near_facing_recent_camera_on_road():
    objects = make_objects({"a": (-5, 10, 5, 20)})
    cameras = make_pictures(
        [(0, 0), (0, -3), (0, 0), (0, 0), (0, 30)],
        heading=[0.0, 0, 90, 0, 180],
        taken_at=pd.to_datetime(["2012", "2020", "2020", "2011", None], utc=True),
    )
    road = gpd.GeoDataFrame(
        geometry=[shapely.LineString(convert_to_lon_lat([(-99, 0), (99, 0)]))], crs=4326
    )
    assert gs.link(objects, cameras, "facade")["picture_id"].tolist() == ["p0", "p4"]
    assert gs.link(objects, cameras, "facade", roads=road)["picture_id"].tolist() == ["p0"]


def test_facade_splits_inside_panorama_into_four_views():
    views = link_scene({"hall": (-30, -30, 30, 30)}, rule="facade", **PANORAMA)
    assert views["x_from"].tolist() == [0, 0.25, 0.5, 0.75]
    assert views["x_to"].tolist() == [0.25, 0.5, 0.75, 1]


def test_view_score_prefers_near_frontal_view():
    cameras = make_pictures([(0, 0), (60, 18), (0, -90)], heading=[0.0, 275, 0])
    scores = gs.link(make_objects({"a": (-10, 20, 10, 22)}), cameras)["score"]
    assert scores[0] > 2 * scores[1:].max()


def test_link_accepts_projected_crs():
    objects, cameras = make_objects({"a": (-10, 20, 5, 30)}), make_pictures([(0, 0)])
    pd.testing.assert_frame_equal(
        gs.link(objects.to_crs(25833), cameras), gs.link(objects, cameras)
    )


@pytest.mark.parametrize(
    ("camera", "options", "expected_message"),
    [
        ({"hfov": 200.0}, {}, "hfov"),
        ({"heading": "north"}, {}, "north"),
        ({"projection": "cube"}, {}, "projection"),
        ({}, {"rule": "nearest"}, "line-of-sight"),
        ({}, {"range_m": -1}, "range"),
    ],
)
def test_link_error_names_invalid_input(camera, options, expected_message):
    with pytest.raises(gs.InputError, match=expected_message):
        gs.link(make_objects({"a": (0, 5, 5, 9)}), make_pictures([(0, 0)], **camera), **options)


@given(
    seed=st.integers(0, 2**32 - 1),
    heading=st.floats(0, 360, exclude_max=True),
    hfov=st.sampled_from([60.0, 90.0, 200.0, 360.0]),
)
def test_link_matches_shapely_ray_intersections(seed, heading, hfov):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-90, 90, (25, 1, 2)) + rng.uniform(-15, 15, (25, 5, 2))
    hulls = shapely.convex_hull(shapely.multipoints(corners))
    hulls = hulls[shapely.distance(hulls, shapely.Point(0, 0)) > 0.1]
    cameras = make_pictures([(0, 0)], heading=heading, hfov=hfov, projection="equirectangular")
    views = gs.link(
        make_objects({str(n): hull for n, hull in enumerate(hulls)}), cameras, range_m=80
    )

    columns = (np.arange(2 * hfov) + 0.5) / (2 * hfov)
    bearings = np.radians(heading + (columns - 0.5) * hfov)
    rays = shapely.linestrings([[(0, 0), (80 * np.sin(b), 80 * np.cos(b))] for b in bearings])
    depth = shapely.distance(shapely.intersection(rays[:, None], hulls), shapely.Point(0, 0))
    expected = np.where(
        np.isnan(depth).all(axis=1), -1, np.nan_to_num(depth, nan=1e9).argmin(axis=1)
    )
    actual = np.full(len(columns), -1)
    for view in views.itertuples():
        after, before = columns > view.x_from, columns < view.x_to
        actual[after & before if view.x_from < view.x_to else after | before] = int(view.object_id)
    assert (actual != expected).sum() <= 1  # a ray may be tangent to a corner
