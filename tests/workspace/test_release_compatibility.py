"""Each release's workspace, votes and models still load. See make_release_archive.py."""

import io
import shutil

import pandas as pd
import pyogrio
import pytest
from PIL import Image
from support.sample_project import STORED_VOTE_COUNT, assert_uses_equal

import groundsight as gs
from groundsight.commands.review import open_review_session
from groundsight.outputs.geopackage import read_geopackage

CONFIRMED_USES = ["office", "office", "residential"]


def get_confirmed_uses(uses):
    return uses.dropna(subset="confirmed_use").set_index("object_id")["confirmed_use"].to_dict()


def assert_workspace_intact(project, stored_uses):
    uses = project.export_uses()
    assert_uses_equal(uses[stored_uses.columns], stored_uses)
    assert uses["final_use"][stored_uses["use"].notna()].notna().all()
    assert sorted(get_confirmed_uses(stored_uses).values()) == CONFIRMED_USES
    gs.run_export(project.workspace_directory, project.root / "map.html")
    page = (project.root / "map.html").read_text(encoding="utf-8")
    assert all(f'"{object_id}"' in page for object_id in stored_uses["object_id"])
    assert 'id="crop-' not in page  # all pictures are the user's own
    gs.export_suggestions(project.workspace_directory, project.root / "tasks.geojson")
    assert (
        gs.export_votes(project.workspace_directory, project.root / "votes.csv")["votes"]
        == STORED_VOTE_COUNT
    )
    project.cast_vote("c")
    assert project.count_votes() == STORED_VOTE_COUNT + 1


@pytest.fixture
def stored_uses(released_project):
    """Return the columns that the release wrote, without those that later versions add."""
    path = released_project.workspace_directory / "map.gpkg"
    uses = read_geopackage(path)[pyogrio.read_info(path, layer="uses")["fields"]]
    return uses.sort_values("object_id", ignore_index=True)


def test_released_workspace_opens_intact(released_project, stored_uses):
    assert_workspace_intact(released_project, stored_uses)


def test_released_workspace_survives_missing_inputs(released_project, stored_uses):
    shutil.rmtree(released_project.photo_directory)
    released_project.osm_path.unlink()
    with pytest.raises(gs.InputError, match="are missing"):
        released_project.run_classify()
    with pytest.raises(gs.InputError):
        released_project.run_train()
    assert_workspace_intact(released_project, stored_uses)
    with open_review_session(released_project.workspace_directory) as session:
        key = pd.read_parquet(released_project.workspace_directory / "evidence.parquet")["key"][0]
        assert Image.open(io.BytesIO(session.map_state.load_crop(key, large=True))).format == "WEBP"


def test_released_workspace_survives_missing_encoder(released_project, stored_uses):
    shutil.rmtree(released_project.root / "encoder")
    with pytest.raises(gs.ModelError):
        released_project.run_map()
    assert_workspace_intact(released_project, stored_uses)


def test_classify_keeps_votes_when_all_crop_keys_change(
    released_project, stored_uses, expected_uses
):
    keys = set(pd.read_parquet(released_project.workspace_directory / "evidence.parquet")["key"])
    released_project.run_classify()
    assert keys.isdisjoint(
        pd.read_parquet(released_project.workspace_directory / "evidence.parquet")["key"]
    )
    assert_uses_equal(released_project.export_uses(), expected_uses)
    assert get_confirmed_uses(released_project.export_uses()) == get_confirmed_uses(stored_uses)
    assert released_project.run_map()["encoded"] == 0


def test_train_keeps_the_map_and_caches_embeddings(released_project, stored_uses):
    assert released_project.run_train()["labels"]["office"] == 2
    assert_uses_equal(released_project.export_uses()[stored_uses.columns], stored_uses)
    assert released_project.run_classify()["encoded"] == 0


def test_released_head_reproduces_its_map(released_project, stored_uses):
    assert released_project.run_classify(model=released_project.root / "head")["method"] == "head"
    # `use` includes context, which the release lacked.
    evidence = gs.read_evidence(released_project.workspace_directory).set_index("object_id")
    scores = evidence.query("modality == 'street' and row_type == 'scores'").filter(like="score:")
    picture_uses = stored_uses["object_id"].map(scores.idxmax(axis=1).str.removeprefix("score:"))
    assert (picture_uses.fillna("") == stored_uses["use"].fillna("")).mean() > 0.9


def test_released_cnn_classifies(released_project, stored_uses):
    assert (
        released_project.run_classify(model=released_project.root / "network")["method"]
        == "cnn-avg"
    )
    assert released_project.export_uses()["use"].count() == stored_uses["use"].count()
