"""Full and read-only disks, corrupt files, and concurrent runs."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.sample_project import STORED_VOTE_COUNT, assert_uses_equal

import groundsight as gs
from groundsight.commands.review import open_review_session
from groundsight.commands.train import lock_output_directory
from groundsight.commands.update import update_workspace
from groundsight.io.atomic_write import write_atomically
from groundsight.workspace import open_workspace

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--mount"]


def test_full_or_read_only_disk_loses_no_data(mapped_project, tmp_path):
    (tmp_path / "disk").mkdir()
    mount = [*UNSHARE_COMMAND, "mount", "-t", "tmpfs", "none", tmp_path / "disk"]
    if not shutil.which("unshare") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs to mount a small disk")
    script = [
        sys.executable,
        "-m",
        "support.disk_fault_scenarios",
        mapped_project.root,
        tmp_path / "disk",
    ]
    subprocess.run(
        [*UNSHARE_COMMAND, *script, "0", "150"], cwd=Path(__file__).parents[1], check=True
    )


def test_deleted_or_truncated_files_are_rebuilt(project, expected_uses):
    for name in ("workspace.json", "thumbnails.sqlite", "map.gpkg"):
        (project.workspace_directory / name).unlink()
    project.run_map()
    (project.workspace_directory / "embeddings.sqlite").unlink()
    for table in project.workspace_directory.glob("*.parquet"):
        os.truncate(table, table.stat().st_size // 2)
    with pytest.raises(gs.GroundsightError, match="classify"):
        project.export_uses()
    project.run_classify()
    assert_uses_equal(project.export_uses(), expected_uses)
    assert project.count_votes() == STORED_VOTE_COUNT


def test_corruption_error_names_the_file_and_a_working_remedy(project, expected_uses):
    project.run_map()
    tables = ["objects.parquet", "pictures.parquet", "views.parquet", "roads.parquet"]
    for name in [
        *tables,
        "classes.json",
        "workspace.json",
        "embeddings.sqlite",
        "thumbnails.sqlite",
    ]:
        file = project.workspace_directory / name
        file.write_bytes(b"PAR1".ljust(file.stat().st_size - 4, b"?") + b"PAR1")
        if name in ("views.parquet", "embeddings.sqlite"):  # `render` alone does not read them
            (project.workspace_directory / "candidate_views.parquet").unlink()
        with pytest.raises(gs.WorkspaceError, match=f"{name} is damaged: delete it"):
            project.run_classify(min_confidence=0.6)
        file.unlink()
        project.run_map()
        assert_uses_equal(project.export_uses(), expected_uses)


def test_review_continues_during_concurrent_runs(project):
    with open_review_session(project.workspace_directory) as session:
        item = session.queue.reserve_next_questions("c")["questions"][0]["item"]
        with open_workspace(project.workspace_directory) as workspace:
            update_workspace(workspace, ["link"], {"linking": gs.LinkOptions("line-of-sight")})
            session.queue.record_vote("c", item, "unsure", None)
            with pytest.raises(gs.WorkspaceError, match="Another run"):
                project.run_map()
        project.run_map()
        with pytest.raises(gs.InputError):
            project.run_map(linking=gs.LinkOptions(range_m=1))
        session.queue.record_vote("d", item, "unsure", None)
    assert project.count_votes() == STORED_VOTE_COUNT + 2


def test_train_rejects_locked_output_directory(project):
    with (
        lock_output_directory(project.root / "trained"),
        pytest.raises(gs.WorkspaceError, match="Another run"),
    ):
        project.run_train()


def test_concurrent_atomic_writes_do_not_interfere(tmp_path):
    def write_text(text):
        with write_atomically(tmp_path / "model.onnx") as temporary_path:
            temporary_path.write_text(text)

    with write_atomically(tmp_path / "model.onnx") as temporary_path, ThreadPoolExecutor(4) as pool:
        temporary_path.write_text("last")
        list(pool.map(write_text, ["other"] * 200))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("model.onnx", "last")
    ]
