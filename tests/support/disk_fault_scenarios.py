"""Run commands on a real full disk and on a read-only disk. It needs a mount namespace:

unshare -rm python -m support.disk_fault_scenarios PROJECT EMPTY_DIRECTORY FREE_KB...
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import geopandas as gpd
import pytest
from support.sample_project import Project, assert_uses_equal

import groundsight as gs

EXPORT_FORMATS = ["gpkg", "geojson", "csv", "parquet", "shp", "html"]


def prepare_full_rerun(project):
    """Invalidate every stage and cache, and return the function that rebuilds the map."""
    for file in [project.osm_path, *project.photo_directory.iterdir()]:
        file.touch()
    shutil.rmtree(os.environ["GROUNDSIGHT_CACHE"])
    for name in ("embeddings.sqlite", "thumbnails.sqlite"):
        (project.workspace_directory / name).unlink(missing_ok=True)
    return project.run_map


def export_and_verify(project, suffix):
    file = project.root / f"out.{suffix}"
    row_count = gs.run_export(project.workspace_directory, file)["objects"]
    if suffix not in ("html", "parquet"):
        assert len(gpd.read_file(file, layer=0)) == row_count


def iterate_tasks(project, voter):
    """Yield (name, function) per task. Its setup runs here, before the disk is filled."""
    yield "map", prepare_full_rerun(project)
    yield "train", project.run_train
    yield "evaluate", project.run_evaluate
    yield "vote", partial(project.cast_vote, voter)
    for suffix in EXPORT_FORMATS:
        yield suffix, partial(export_and_verify, project, suffix)


def run_with_low_disk_space(task, disk, free_kb):
    """Run `task` with `free_kb` left on `disk`, and return its error message or None."""
    filler = disk / "filler"
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - 1024 * free_kb)
    try:
        task()
    except (gs.GroundsightError, OSError) as error:
        return str(error)
    finally:
        filler.unlink()


def check_full_disk(project, disk, free_sizes_kb):
    """Assert that each task fails at some of `free_sizes_kb`, and that no failure loses data."""
    expected_uses, vote_count, failed_tasks = project.export_uses(), project.count_votes(), set()
    for free_kb in free_sizes_kb:
        for name, task in iterate_tasks(project, f"voter {free_kb}"):
            if message := run_with_low_disk_space(task, disk, free_kb):
                print(name, free_kb, message)
                assert "space" in message.replace("workspace", "")
                failed_tasks.add(name)
            else:
                vote_count += name == "vote"
            assert not project.list_temporary_files()
            assert project.count_votes() == vote_count
        assert_uses_equal(project.export_uses(), expected_uses)
    assert failed_tasks == {"map", "train", "evaluate", "vote", *EXPORT_FORMATS}
    prepare_full_rerun(project)()
    assert_uses_equal(project.export_uses(), expected_uses)


def check_read_only_disk(project, disk, output_directory):
    """Assert that exports from a read-only workspace succeed, and that writes to it fail."""
    vote_count = project.count_votes()
    subprocess.run(["mount", "-o", "remount,ro,bind", disk], check=True)
    for name in ("map.gpkg", "map.html"):
        assert gs.run_export(project.workspace_directory, output_directory / name)["objects"] == 27
    assert (
        gs.export_votes(project.workspace_directory, output_directory / "votes.csv")["votes"]
        == vote_count
    )
    for task in (partial(project.run_classify, "function3"), partial(project.cast_vote, "late")):
        with pytest.raises(OSError, match="Read-only"):
            task()


def main(project_directory, disk, *free_sizes_kb):
    disk = Path(disk)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", disk], check=True)
    os.environ["GROUNDSIGHT_CACHE"] = str(disk / "cache")
    tempfile.tempdir = os.environ["TMPDIR"] = str(disk)
    project = Project(Path(project_directory)).copy_to(disk / "project")
    project.run_map()
    check_full_disk(project, disk, map(int, free_sizes_kb))
    tempfile.tempdir = os.environ["TMPDIR"] = str(disk.parent)
    check_read_only_disk(project, disk, disk.parent)


if __name__ == "__main__":
    main(*sys.argv[1:])
