"""Fixtures that provide the sample project."""

import shutil
from pathlib import Path

import pytest
from support.sample_project import RELEASE_ARCHIVES, Project

from groundsight.workspace import open_workspace


@pytest.fixture(params=RELEASE_ARCHIVES)
def released_project(request, tmp_path):
    """The sample project as each release wrote it on another machine."""
    shutil.unpack_archive(RELEASE_ARCHIVES[request.param], tmp_path / "released")
    return Project(tmp_path / "released")


@pytest.fixture(scope="session")
def mapped_project(build_once):
    """The sample project and its votes, mapped by the current code. Tests must not modify it."""

    def build_project(directory):
        project = Project(directory / "project")
        shutil.unpack_archive(RELEASE_ARCHIVES["0.2.0"], project.root)
        for kept_file in project.run_map()["kept_files"]:  # 0.2.0 recorded no checksums
            Path(kept_file).unlink()
        assert not list(project.workspace_directory.glob("*.edited-*"))
        return project

    return build_once("mapped", build_project)


@pytest.fixture(scope="session")
def expected_uses(build_once, mapped_project):
    """The sample project's map, computed without any cached result."""
    return build_once("clean", lambda _: mapped_project.compute_uses_from_scratch())


@pytest.fixture
def project(mapped_project, tmp_path):
    """A copy of `mapped_project` that a test may modify."""
    project = mapped_project.copy_to(tmp_path / "project")
    with open_workspace(project.workspace_directory):  # relocates the input paths to the copy
        pass
    return project
