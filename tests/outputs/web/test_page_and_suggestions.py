"""The content of an exported map.html and of the MapRoulette suggestions."""

import base64
import gzip
import json
import re
import shutil
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from support.synthetic_workspace import (
    FORMULA,
    MARKUP,
    STEP_DEG,
    STREET_OBJECTS,
    build_finished_workspace,
    compute_grid_coordinates,
    generate_random_objects,
    is_crop_of_photo,
)

from groundsight.commands.export import export_suggestions, run_export
from groundsight.errors import InputError
from groundsight.evidence.base import build_evidence_rows
from groundsight.outputs import geopackage, map_sampling
from groundsight.outputs.web import page, subset
from groundsight.outputs.web.payload import build_object_cards
from groundsight.pictures.licences import is_shareable
from groundsight.pipeline.finished_map import read_finished_map_data
from groundsight.taxonomy import load_classes
from groundsight.workspace import StageRecord, open_workspace
from groundsight.workspace.layout import get_evidence_file
from groundsight.workspace.votes import ReviewItem, Vote, VoteStore


@pytest.mark.parametrize(
    ("source", "licences", "expected"),
    [
        ("flickr", "CC-BY-SA-4.0|CC0-1.0|CC-BY-2.0|public-domain|etalab-2.0", True),
        ("flickr", "|all-rights-reserved|CC-BY-NC-2.0|CC-BY-ND-2.0|Permit needed", False),
        ("streetview", "google-terms|CC0-1.0|", False),
        ("table", "|Own|MIT|cc by sa 4.0|https://creativecommons.org/licenses/by/4.0/", True),
        ("table", "All Rights Reserved|google-terms|© An Agency|CC BY-NC|proprietary", False),
        ("folder", "|© 2024 Ada", True),
        ("folder", "© Ada. All rights reserved.|Tous droits réservés|© 2024 Google", False),
    ],
)
def test_is_shareable_depends_on_source_and_licence(source, licences, expected):
    assert {is_shareable(source, licence) for licence in licences.split("|")} == {expected}


def export_page(workspace):
    path = workspace.parent / "out.html"
    run_export(workspace, path, include_own_pictures=True)
    text = path.read_text(encoding="utf-8")
    crops, cards = (
        [base64.b64decode(block) for block in re.findall(rf'id="{name}-\w+">([^<]+)', text)]
        for name in ("crop", "cards")
    )
    return text + b"".join(map(gzip.decompress, cards)).decode(), crops


def test_page_embeds_own_and_open_pictures_and_links_to_others(tmp_path):
    text, crops = export_page(build_finished_workspace(tmp_path / "street"))
    assert len(crops) == 4
    assert all(is_crop_of_photo(crop, index) for index, crop in enumerate(crops))
    assert "https://pictures.example/p4" in text
    for forbidden_text in (tmp_path.name, "javascript:alert", MARKUP):
        assert forbidden_text not in text


def test_demo_cards_have_no_osm_links(tmp_path):
    workspace = build_finished_workspace(tmp_path / "street")
    assert build_object_cards(read_finished_map_data(workspace), np.array([0]))[0]["inOsm"]
    with open_workspace(workspace) as opened_workspace:
        opened_workspace.finish_stage("demo", StageRecord("run"))
    assert not build_object_cards(read_finished_map_data(workspace), np.array([0]))[0]["inOsm"]


def test_thumbnail_is_cached_after_picture_is_deleted(tmp_path):
    workspace = build_finished_workspace(tmp_path / "street")
    _, expected_crops = export_page(workspace)
    shutil.rmtree(workspace / "photos")
    assert export_page(workspace)[1] == expected_crops


def test_overflow_crops_are_written_to_side_directory_until_restricted(tmp_path, monkeypatch):
    workspace = build_finished_workspace(tmp_path / "street", views_each=2)
    best_crops = export_page(workspace)[1][:4]
    assert all(is_crop_of_photo(crop, 2 * index) for index, crop in enumerate(best_crops))
    monkeypatch.setattr(page, "MAX_EMBEDDED_BYTES", sum(map(len, best_crops)))
    assert export_page(workspace)[1] == best_crops
    assert len(list((tmp_path / "out-crops").iterdir())) == 4
    build_finished_workspace(
        workspace, STREET_OBJECTS.assign(licence="all-rights-reserved"), views_each=2
    )
    assert export_page(workspace)[1] == []
    assert not (tmp_path / "out-crops").exists()


def test_page_subset_keeps_nearest_unseen_objects(tmp_path, monkeypatch):
    monkeypatch.setattr(subset, "MAX_OBJECTS", 3)
    monkeypatch.setattr(subset, "MIN_UNSEEN_OBJECTS", 1)
    text, _ = export_page(
        build_finished_workspace(
            tmp_path / "street", STREET_OBJECTS.iloc[[0] + [6] * 8].reset_index()
        )
    )
    data = json.loads(re.search(r'id="data-json">([^<]+)', text).group(1))
    assert sorted(data["objects"]["object_id"]) == ["way/1", "way/2", "way/4"]
    assert (data["leftOut"], sum(category["count"] for category in data["tally"])) == (6, 9)


@pytest.mark.parametrize("columns", [{}, {"use": None, "estimate": "shop"}], ids=["seen", "unseen"])
def test_page_subset_keeps_centre_and_sample(tmp_path, monkeypatch, columns):
    monkeypatch.setattr(subset, "MAX_OBJECTS", 100)
    monkeypatch.setattr(subset, "MIN_UNSEEN_OBJECTS", 10)
    monkeypatch.setattr(map_sampling, "MAX_SAMPLE_SIZE", 100)
    monkeypatch.setattr(geopackage, "ROWS_PER_BATCH", 200)
    text, _ = export_page(
        build_finished_workspace(
            tmp_path / "city", generate_random_objects(900).assign(**columns), photos=False
        )
    )
    data, anchors = (
        json.loads(re.search(f'id="{name}-json">([^<]+)', text).group(1))
        for name in ("data", "anchors")
    )
    steps = np.abs((anchors - compute_grid_coordinates(900).mean(axis=0)) / STEP_DEG).max(axis=1)
    assert (steps < 2).sum() == 16
    assert (steps > 10).sum() > 5
    assert len(steps) == 900 - data["leftOut"] <= 100
    assert sum(category["count"] for category in data["tally"]) == 900


def export_tasks(workspace, **options):
    summary = export_suggestions(workspace, workspace.parent / "tasks.geojson", **options)
    features = json.loads((workspace.parent / "tasks.geojson").read_bytes())["features"]
    return summary, {feature["properties"]["@id"]: feature["properties"] for feature in features}


def test_suggestions_require_confidence_and_shareable_pictures(tmp_path):
    workspace = build_finished_workspace(tmp_path / "street")
    summary, tasks = export_tasks(workspace)
    actual = {
        key: (task["reason"], task["suggested_use"], task["name"]) for key, task in tasks.items()
    }
    assert actual == {
        "way/2": ("disagrees", "shop", MARKUP),
        "way/3": ("unlabelled", "residential", FORMULA),
    }
    assert summary["withheld_for_licence"] == 2
    assert list(export_tasks(workspace, min_confidence=0.75)[1]) == ["way/2"]


def test_suggestions_never_rest_on_context_alone(tmp_path):
    plan = STREET_OBJECTS.copy()
    plan.loc[6, ["label", "estimate", "confidence"]] = [None, "shop", 0.99]
    workspace = build_finished_workspace(tmp_path / "street", plan)
    assert list(export_tasks(workspace)[1]) == ["way/2", "way/3"]

    # Context has outweighed the pictures of way/3, whose fused use is residential.
    scores = pd.DataFrame(0.01, ["way/2", "way/3"], load_classes("urban").names).assign(shop=0.7)
    build_evidence_rows(scores, view_count=1).to_parquet(workspace / get_evidence_file("street"))
    assert list(export_tasks(workspace)[1]) == ["way/2"]


def test_page_omits_picture_date(tmp_path):
    plan = STREET_OBJECTS.assign(picture_date="2019-03-04")
    assert "2019-03-04" not in export_page(build_finished_workspace(tmp_path / "street", plan))[0]


def test_suggestions_skip_use_that_matches_secondary_label(tmp_path):
    workspace = build_finished_workspace(
        tmp_path / "street", STREET_OBJECTS.assign(other_labels="office;shop")
    )
    assert list(export_tasks(workspace)[1]) == ["way/3"]


def test_votes_add_and_remove_suggestions(tmp_path):
    workspace = build_finished_workspace(tmp_path / "street")
    votes = [
        (0, "no", "office", False),  # cast on a picture that has since been replaced
        (1, "wrong_building", None, True),
        (3, "no", "office", True),
    ]
    with closing(VoteStore(workspace)) as store:
        for row, answer, use, shareable in votes:
            coordinates = compute_grid_coordinates(len(STREET_OBJECTS))[row]
            item = ReviewItem(
                str(row), f"way/{row + 1}", *coordinates, "hotel", None, None, "chosen", 1
            )
            store.add_vote(item, Vote("ada", answer, use, "p", shareable, "2024-05-17"))
    summary, tasks = export_tasks(workspace)
    assert {key: task["basis"] for key, task in tasks.items()} == {
        "way/3": "model",
        "way/4": "votes",
    }
    assert (summary["withheld_for_licence"], summary["withheld_by_voters"]) == (3, 1)


def test_custom_footprints_have_no_suggestions_or_osm_links(tmp_path):
    workspace = build_finished_workspace(tmp_path / "street", from_osm=False)
    with pytest.raises(InputError, match="--osm"):
        export_tasks(workspace)
    assert export_page(workspace)[0].count('"inOsm":false') == len(STREET_OBJECTS)
