import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import groundsight as gs
from groundsight.picture_filter import line_of_sight
from groundsight.picture_filter.duplicate_positions import compute_duplicate_position_mask

MODEL_STEPS = ("similarity", "detector")
NOON = pd.Timestamp("2024-05-01 12:30:05", tz="UTC")


def compute_skip_reasons(pictures, objects=None, **options):
    filter_options = gs.FilterOptions(skip=MODEL_STEPS, **options)
    return gs.filter_pictures(pictures, objects, filter_options)["skip_reason"].fillna("").tolist()


@given(st.lists(st.tuples(*[st.sampled_from([-1.5, 0.0, 2.0, np.nan])] * 2), max_size=12))
def test_duplicate_position_mask_matches_pandas(coordinates):
    table = pd.DataFrame(coordinates, columns=["lon", "lat"], dtype=float).assign(skip_reason=None)
    expected = table.duplicated(keep=False) & table[["lon", "lat"]].notna().all(axis=1)
    assert compute_duplicate_position_mask(table).tolist() == expected.tolist()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_position_check_counts_skipped_pictures(make_cameras, preset):
    pictures = make_cameras(
        [0, 0, 1, 1, 2, 2],
        heading=[10, None, 20, 30, 40, 40],
        skip_reason=[None, None, None, "empty_file", None, "duplicate"],
    )
    not_unique = "position_not_unique"
    assert compute_skip_reasons(pictures, preset=preset) == [not_unique] * 3 + [
        "empty_file",
        "",
        "duplicate",
    ]


@pytest.mark.parametrize(
    "columns", [{"sequence_id": "a"}, {"source": "mapillary"}, {"on_track": True}]
)
def test_position_check_accepts_stationary_street_sequence(make_cameras, columns):
    assert compute_skip_reasons(make_cameras([0, 0], heading=7.0, **columns)) == ["", ""]


@pytest.mark.parametrize(
    ("headings", "taken_at", "are_faces"),
    [
        ([12.3, 102.3, 192.3, 282.3], None, True),
        ([350, 62, 134, 206, 278], None, True),
        ([12.3, 282.3], NOON, True),
        ([12.3, 282.3], None, False),
        ([0, 180], NOON.normalize(), False),
        ([12, 57.5, 200], NOON, False),
        ([90, 90], NOON, False),
        ([0, 90, 180, 270], pd.date_range(NOON, periods=4, freq="h"), False),
    ],
)
def test_position_check_accepts_panorama_faces(make_cameras, headings, taken_at, are_faces):
    pictures = make_cameras([0] * len(headings), heading=headings, taken_at=taken_at)
    assert set(compute_skip_reasons(pictures)) == {"" if are_faces else "position_not_unique"}


def test_position_check_accepts_real_cube_faces(shared_data):
    pictures = gs.read_pictures(shared_data / "streets" / "arcachon" / "photos.csv")
    assert compute_skip_reasons(pictures.drop(columns="on_track")) == [""] * 400


def test_line_of_sight_requires_building_on_centre_ray(make_cameras, two_houses, monkeypatch):
    monkeypatch.setattr(line_of_sight, "_CAMERAS_PER_BATCH", 2)
    # The house is in the fourth camera's field of view, but not on its centre ray.
    pictures = make_cameras([0, 1, 2, 3, 4], heading=[0, 90, 180, 40, None], hfov=120.0)
    no_building = "no_building_in_sight"
    assert compute_skip_reasons(pictures, two_houses) == [
        "",
        "",
        no_building,
        no_building,
        "no_heading",
    ]
    assert compute_skip_reasons(pictures, two_houses, max_distance_m=100)[:2] == ["", no_building]
    assert compute_skip_reasons(pictures, two_houses, labelled_only=True)[:2] == [
        "",
        "building_unlabelled",
    ]


def test_filter_skips_content_and_heading_checks_for_indoor_pictures(make_cameras, two_houses):
    result = gs.filter_pictures(make_cameras([155, 80], indoor=True), two_houses)
    assert result["skip_reason"].fillna("").tolist() == ["", "no_building_in_sight"]


@pytest.mark.parametrize(
    "options",
    [{"min_size": 20}, {"sure": float("nan")}, {"preset": "fast"}, {"skip": ("gps",)}],
)
def test_filter_options_reject_invalid_values(options):
    with pytest.raises(gs.InputError):
        gs.FilterOptions(**options)
