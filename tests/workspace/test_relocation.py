"""Directories that move, and inputs that change between runs."""

import os
import shutil

import pandas as pd
import pytest
from support.sample_project import STORED_VOTE_COUNT, Project, assert_uses_equal

import groundsight as gs
from groundsight.commands.review import open_review_session
from groundsight.io.fingerprints import compute_picture_fingerprint


def read_evidence_paths(project):
    return pd.read_parquet(project.workspace_directory / "evidence.parquet")["path"]


def test_workspace_moved_alone_keeps_its_inputs(project, expected_uses, tmp_path):
    other_project = Project(tmp_path / "elsewhere")
    other_project.photo_directory.mkdir(parents=True)
    for photo in project.photo_directory.iterdir():  # different content under the same names
        (other_project.photo_directory / photo.name).write_bytes(photo.read_bytes() + b"\0")
    project.workspace_directory.rename(other_project.workspace_directory)
    assert (
        gs.run_classify(other_project.workspace_directory, encoding=project.encoder_options)[
            "encoded"
        ]
        == 0
    )
    assert read_evidence_paths(other_project).str.startswith(str(project.photo_directory)).all()
    assert_uses_equal(other_project.export_uses(), expected_uses)


def test_moved_project_reuses_its_embeddings(project, expected_uses, tmp_path):
    moved = project.copy_to(tmp_path / "disk" / "renamed")
    shutil.rmtree(project.root)
    with open_review_session(moved.workspace_directory):
        assert read_evidence_paths(moved).str.startswith(str(moved.photo_directory)).all()
    moved.run_train()
    assert_uses_equal(moved.export_uses(), expected_uses)
    assert moved.run_classify("function3")["encoded"] == 0
    assert moved.run_classify("urban")["encoded"] == 0
    assert_uses_equal(moved.export_uses(), expected_uses)
    assert moved.count_votes() == STORED_VOTE_COUNT


def test_copied_project_reads_its_own_table_and_photos(project, tmp_path):
    table = project.root / "tables" / "photos.csv"
    table.parent.mkdir()
    names = sorted(photo.name for photo in project.photo_directory.iterdir())
    table.write_text("path\n" + "".join(f"../photos/{name}\n" for name in names))
    project.run_map(table)
    copy = project.copy_to(tmp_path / "copy")
    (copy.photo_directory / "street-03.jpg").unlink()
    assert copy.run_classify()["skipped"]["file_missing"] == 1
    (copy.photo_directory / "street-04.jpg").unlink()
    assert copy.run_classify()["skipped"]["file_missing"] == 2


def test_moved_photos_reuse_their_embeddings(project, expected_uses, tmp_path):
    archive = shutil.copytree(
        project.photo_directory, tmp_path / "archive", copy_function=shutil.copyfile
    )
    shutil.rmtree(project.photo_directory)
    with pytest.raises(gs.InputError, match="groundsight pictures"):
        project.run_classify(max_views=20)
    assert_uses_equal(project.export_uses(), expected_uses)
    gs.run_pictures(project.workspace_directory, archive)
    assert project.run_classify()["encoded"] == 0
    assert_uses_equal(project.export_uses(), expected_uses)


def test_missing_source_is_an_error_only_if_another_changes(project, tmp_path):
    (tmp_path / "card").mkdir()
    (project.photo_directory / "street-02.jpg").rename(tmp_path / "card" / "more.jpg")
    project.run_map([project.photo_directory, tmp_path / "card"])
    (tmp_path / "card" / "more.jpg").unlink()  # simulates an unmounted drive
    assert project.run_classify()["encoded"] == 0
    (project.photo_directory / "street-03.jpg").unlink()
    with pytest.raises(gs.InputError, match="card are missing"):
        project.run_classify()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no inode change time")
def test_replaced_photo_with_same_size_and_mtime_is_detected(project):
    photo, other_photo = (
        project.photo_directory / "street-02.jpg",
        project.photo_directory / "street-03.jpg",
    )
    photo.write_bytes(photo.read_bytes().ljust(20_000, b"\0"))
    project.run_classify()
    before, file_status = project.export_uses(), photo.stat()
    photo.write_bytes(other_photo.read_bytes().ljust(20_000, b"\0"))
    os.utime(photo, ns=(file_status.st_atime_ns, file_status.st_mtime_ns))
    assert 0 < project.run_classify()["encoded"] < 5
    assert not project.export_uses().equals(before)
    assert_uses_equal(project.export_uses(), project.compute_uses_from_scratch())


@pytest.mark.parametrize(("name", "offset"), [("a.jpg", 40), ("a.jpg", -40), ("a.TIF", 100_000)])
def test_picture_fingerprint_depends_only_on_content(tmp_path, name, offset):
    content, file = bytearray(1_000_000), tmp_path / name
    file.write_bytes(content)
    before = compute_picture_fingerprint(str(file))
    assert (
        compute_picture_fingerprint(str(shutil.copyfile(file, tmp_path / f"copy of {name}")))
        == before
    )
    content[offset] = 1
    file.write_bytes(content)
    assert compute_picture_fingerprint(str(file)) != before


def test_changed_encoder_weight_invalidates_all_embeddings(project):
    weights = project.root / "encoder" / "model.safetensors"
    content = bytearray(weights.read_bytes())
    content[-40_000] ^= 1
    weights.write_bytes(content)
    summary = project.run_classify()
    assert summary["encoded"] == summary["views_looked_at"]
