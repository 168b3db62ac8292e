import numpy as np
import pandas as pd
import pytest
from support.scene_factories import make_objects, make_pictures

import groundsight as gs
from groundsight.geometry.view_selection import build_candidate_views, rank_views
from groundsight.schemas import normalize_objects, select_usable_pictures


def rank_scene_views(shapes, points, max_views=3, **camera):
    objects = normalize_objects(make_objects(shapes))
    pictures = select_usable_pictures(
        make_pictures(points, **{"width_px": 2000, "height_px": 1500, **camera})
    )
    return rank_views(
        build_candidate_views(gs.link(objects, pictures), objects, pictures), max_views
    )


def test_rank_views_prefers_distinct_camera_positions():
    views = rank_scene_views({"a": (-6, 15, 6, 25)}, [(0, 0), (0.3, 0), (9, 0)], max_views=2)
    assert views["picture_id"].tolist() in (["p0", "p2"], ["p1", "p2"])


def test_candidate_views_exclude_narrow_and_low_resolution_views():
    assert rank_scene_views({"a": (-2, 100, 2, 110)}, [(0, 0)]).empty
    assert rank_scene_views({"a": (-6, 15, 6, 25)}, [(0, 0)], width_px=60).empty


def test_candidate_views_split_inside_panorama_into_four():
    views = rank_scene_views(
        {"a": (-30, -30, 30, 30)}, [(0, 0)], 9, hfov=360.0, projection="equirectangular"
    )
    assert sorted(views["from_deg"]) == [-180, -90, 0, 90]


def test_rank_views_prefers_recent_picture():
    taken_at = pd.to_datetime(["2012", "2026"], utc=True)
    views = rank_scene_views({"a": (-6, 15, 6, 25)}, [(0, 0), (3, 0)], taken_at=taken_at)
    assert views["picture_id"][0] == "p1"


def test_rank_views_covers_dense_street_with_a_third_of_pictures():
    houses = {f"{x},{y}": (x, y, x + 10, y + 8) for x in range(0, 600, 14) for y in (10, -18)}
    points = [(x, 0) for x in np.arange(0, 600, 3)]
    views = rank_scene_views(
        houses, points, 12, heading=90.0, hfov=360.0, projection="equirectangular"
    )
    top_views = views[(views["rank"] < 3) & ~views["spare"]]
    assert set(top_views["object_id"]) == set(houses)
    assert top_views["picture_id"].nunique() <= len(points) / 3


def test_candidate_views_merge_fragments_of_partly_occluded_building():
    views = rank_scene_views(
        {"house": (-5, 40, 5, 50), "shed": (-1, 30, 1, 33)}, [(0, 0)], width_px=500
    )
    assert views["object_id"].tolist() == ["house"]
    assert views.loc[0, ["from_deg", "to_deg"]].tolist() == pytest.approx([-7.125, 7.125], abs=0.01)


def test_candidate_views_exclude_far_building_at_edge_of_occluder():
    shapes = {"near": (-9, 8, 0, 16), "at_edge": (1, 60, 15, 70), "clear": (38, 50, 50, 60)}
    assert set(rank_scene_views(shapes, [(0, 0)])["object_id"]) == {"near", "clear"}
