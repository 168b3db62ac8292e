"""Shareable files must not contain the pixels, names, dates or positions of private pictures."""

import base64
import gzip
import json
import re

import pandas as pd
import pytest
from support.synthetic_workspace import (
    STREET_OBJECTS,
    build_finished_workspace,
    is_crop_of_photo,
    write_workspace_page,
)

from groundsight.commands.export import export_suggestions, run_export
from groundsight.evidence.street.credits import format_credits
from groundsight.pictures.licences import is_private
from groundsight.workspace.layout import EVIDENCE, PICTURES

PRIVATE_OBJECTS = STREET_OBJECTS[:4].assign(
    source=["folder", "table", "folder", "my phone"],
    licence=[None, "own", "© Ada. All rights reserved.", None],
)


def decode_blocks(path, name):
    """Return the base64-decoded content of each block whose id starts with `name`."""
    blocks = re.findall(rf'id="{name}-\w+">([^<]+)', path.read_text(encoding="utf-8"))
    return list(map(base64.b64decode, blocks))


def read_views(path):
    """Return the views embedded in the page, by object id."""
    blocks = (json.loads(gzip.decompress(block)) for block in decode_blocks(path, "cards"))
    return {card["id"]: card["views"] for block in blocks for card in block}


def assert_redacted(path):
    views = [view for views in read_views(path).values() for view in views]
    assert views == [{"withheld": True}] * len(PRIVATE_OBJECTS)
    assert decode_blocks(path, "crop") == []
    assert not re.search(r"p\d\.png|2024-05-17|pictures\.example", path.read_text("utf-8"))


def update_table(workspace, name, **columns):
    pd.read_parquet(workspace / name).assign(**columns).to_parquet(workspace / name)


@pytest.mark.parametrize(
    ("source", "licences", "expected"),
    [
        ("folder", "|© 2024 Ada|All rights reserved|CC BY-NC 4.0|Foto mit Liebe|© Ada Fal", True),
        ("folder", "Not public domain|no Creative Commons licence|Apache Junction Photos", True),
        ("folder", "CC BY-SA 4.0|© Ada, CC0|MIT License|Public Domain|Apache-2.0", False),
        ("table", "|own|© An Agency", True),
        ("table", "MIT|https://creativecommons.org/licenses/by/4.0/|OGL-UK-3.0", False),
        ("my phone", "|own", True),
        ("flickr", "|all-rights-reserved|CC-BY-2.0", False),
    ],
)
def test_is_private_unless_local_picture_has_unambiguous_open_licence(source, licences, expected):
    assert {is_private(source, licence) for licence in licences.split("|")} == {expected}


def test_exported_page_omits_own_pictures(tmp_path):
    target = tmp_path / "public" / "out.html"
    run_export(build_finished_workspace(tmp_path / "street", PRIVATE_OBJECTS), target)
    assert_redacted(target)
    assert [path for path in target.parent.iterdir() if not path.name.startswith(".")] == [target]


def test_workspace_page_stores_own_pictures_in_side_directory(tmp_path):
    workspace = build_finished_workspace(tmp_path / "street", PRIVATE_OBJECTS)
    assert_redacted(write_workspace_page(workspace))
    side_directory = workspace / "map-own-pictures"
    assert sorted(path.suffix for path in side_directory.iterdir()) == [".js", ".webp", ".webp"]

    (side_directory / "notes.js").touch()
    write_workspace_page(
        build_finished_workspace(workspace, PRIVATE_OBJECTS.assign(licence="CC0-1.0"))
    )
    assert [path.name for path in side_directory.iterdir()] == ["notes.js"]
    assert len(decode_blocks(workspace / "map.html", "crop")) == len(PRIVATE_OBJECTS)


def test_include_own_pictures_embeds_only_outdoor_pictures(tmp_path, caplog):
    objects = STREET_OBJECTS.iloc[[0] * 5].reset_index().assign(source="folder", licence=None)
    workspace, target = (
        build_finished_workspace(tmp_path / "street", objects),
        tmp_path / "out.html",
    )
    update_table(workspace, PICTURES, indoor=pd.array([None, True, None, None, None], "boolean"))
    update_table(
        workspace,
        EVIDENCE,
        inside=[False, False, True, False, False],
        room_score=[0.1, 0.1, 0.1, 0.9, None],
    )
    run_export(workspace, target, include_own_pictures=True)
    (outdoor,), *indoor = (views for _, views in sorted(read_views(target).items()))
    assert (outdoor["file"], outdoor["date"]) == ("p0.png", "2024-05-17")
    assert indoor == [[{"withheld": True}]] * 4
    (crop,) = decode_blocks(target, "crop")
    assert is_crop_of_photo(crop, 0)
    assert "4 crops of indoor pictures" in caplog.text


def test_include_own_pictures_embeds_none_without_room_scores(tmp_path, caplog):
    workspace = build_finished_workspace(tmp_path / "street", PRIVATE_OBJECTS)
    target = tmp_path / "out.html"
    pd.read_parquet(workspace / EVIDENCE).drop(columns="room_score").to_parquet(
        workspace / EVIDENCE
    )
    run_export(workspace, target, include_own_pictures=True)
    assert_redacted(target)
    assert "groundsight classify" in caplog.text


def test_overview_is_independent_of_own_camera_positions(tmp_path):
    def draw_with_cameras_at(lat, licence):
        workspace = build_finished_workspace(
            tmp_path / "street", PRIVATE_OBJECTS.assign(licence=licence)
        )
        update_table(workspace, PICTURES, lat=lat)
        return write_workspace_page(workspace).with_name("map.png").read_bytes()

    assert draw_with_cameras_at(52.5001, "own") == draw_with_cameras_at(52.5002, "own")
    assert draw_with_cameras_at(52.5001, "CC0") != draw_with_cameras_at(52.5002, "CC0")


def test_credits_link_only_to_online_and_openly_licensed_pictures():
    ids = ["own", "open", "online"]
    views = pd.DataFrame(
        {
            "object_id": ids,
            "author": "Ada",
            "licence": ["own", "CC0", "all-rights-reserved"],
            "path": ["a.jpg", "b.jpg", None],
            "url": "https://pictures.example/IMG_1.jpg",
        }
    )
    assert format_credits(views)[ids].str.contains("IMG_1").tolist() == [False, True, True]


def test_suggestions_name_and_date_only_openly_licensed_pictures(tmp_path):
    objects = STREET_OBJECTS.iloc[[1, 2, 2]].reset_index().assign(licence=[None, None, "CC0-1.0"])
    export_suggestions(
        build_finished_workspace(tmp_path / "street", objects), tmp_path / "tasks.geojson"
    )
    features = json.loads((tmp_path / "tasks.geojson").read_bytes())["features"]
    tasks = [feature["properties"] for feature in features]
    assert [(task.get("picture"), task.get("picture_date")) for task in tasks] == [
        (None, None),
        (None, None),
        ("p2", "2024-05-17"),
    ]
