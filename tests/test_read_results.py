"""`read_uses`, `read_scores`, `read_evidence` and `read_crop`."""

import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from support.synthetic_workspace import build_finished_workspace

import groundsight as gs
from groundsight.workspace import open_workspace


@contextmanager
def make_read_only(directory):
    modes = {path: path.stat().st_mode for path in [directory, *directory.iterdir()]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


def assert_results_agree(workspace):
    uses, scores = gs.read_uses(workspace).set_index("object_id"), gs.read_scores(workspace)
    evidence = gs.read_evidence(workspace, embeddings=True)
    seen = uses[uses["use"].notna()]
    assert uses.crs == "EPSG:4326"
    assert (uses["final_use_source"] == "review").sum() == 3
    assert np.allclose(scores.sum(axis=1), 1, atol=1e-4)
    assert seen.index.isin(scores.index).all()
    views = evidence[evidence["row_type"] == "view"]
    view_counts = views.loc[views["is_accepted"], "object_id"].value_counts()
    assert view_counts.to_dict() == seen["n_views"].to_dict()
    assert np.allclose(np.linalg.norm(np.stack(views["embedding"]), axis=1), 1, atol=1e-3)
    assert gs.read_crop(workspace, seen.index[0]).mode == "RGB"
    return evidence


def test_readers_work_while_the_workspace_is_locked(project):
    with open_workspace(project.workspace_directory):
        evidence = assert_results_agree(project.workspace_directory)
    rows = evidence[evidence["row_type"] == "scores"]
    assert "street" in set(rows["modality"])
    assert np.allclose(rows.filter(like="score:").sum(axis=1), 1, atol=1e-3)
    object_id = rows["object_id"].iloc[0]
    pd.testing.assert_frame_equal(
        gs.read_evidence(project.workspace_directory, object_id),
        evidence[evidence["object_id"] == object_id].iloc[:, :-1].reset_index(drop=True),
    )
    assert gs.read_evidence(project.workspace_directory, []).empty


def test_readers_work_on_a_read_only_released_workspace(released_project):
    with make_read_only(released_project.workspace_directory):
        assert_results_agree(released_project.workspace_directory)


def test_read_crop_falls_back_to_the_thumbnail(project, caplog):
    workspace = project.workspace_directory
    object_id = gs.read_uses(workspace).query("n_views > 0")["object_id"].iloc[0]
    thumbnail, crop = (gs.read_crop(workspace, object_id, size_px=size) for size in (None, 300))
    assert crop.size == (300, 300)
    assert np.abs(np.asarray(crop.resize(thumbnail.size), float) - thumbnail).mean() < 20
    shutil.rmtree(project.photo_directory)
    assert gs.read_crop(workspace, object_id, size_px=300).size == thumbnail.size
    assert "thumbnail" in caplog.text
    (workspace / "thumbnails.sqlite").unlink()
    with pytest.raises(gs.PictureError):
        gs.read_crop(workspace, object_id)


def test_read_crop_of_a_rejected_or_missing_view(tmp_path):
    workspace = build_finished_workspace(tmp_path / "street", views_each=2)
    path = workspace / "evidence.parquet"
    pd.read_parquet(path).assign(counts=False).to_parquet(path)
    assert gs.read_crop(workspace, "way/1", 1).size == (224, 224)
    for arguments, message in [
        (["way/1"], "no accepted view: set `rank` to one of 0, 1"),
        (["way/1", 5], "no view with `rank` 5"),
        (["way/7"], "'way/7' has no view"),
    ]:
        with pytest.raises(gs.InputError, match=message):
            gs.read_crop(workspace, *arguments)
    with pytest.raises(gs.InputError, match="size_px"):
        gs.read_crop(workspace, "way/1", 1, size_px=0)


@pytest.mark.parametrize("released_project", ["0.2.0"], indirect=True)
def test_map_without_pictures_has_only_context_evidence(released_project, tmp_path):
    workspace = tmp_path / "map"
    gs.run_map(workspace, released_project.osm_path)
    buildings = gs.read_uses(workspace).query("kind == 'building'")
    evidence = gs.read_evidence(workspace, embeddings=True)
    assert set(evidence["modality"]) == {"context"}
    assert set(buildings["object_id"]) <= set(evidence["object_id"])
    assert set(evidence["object_id"]) == set(gs.read_scores(workspace).index)
    assert gs.export_crops(workspace, tmp_path / "crops")["crops"] == 0
    with pytest.raises(gs.InputError, match="has no view"):
        gs.read_crop(workspace, buildings["object_id"].iloc[0])


def test_readers_reject_a_directory_that_is_no_workspace(tmp_path):
    with pytest.raises(gs.WorkspaceError):
        gs.read_uses(tmp_path)
    assert not list(tmp_path.iterdir())
