"""The distribution: built, installed outside the repository, and run there."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, timeout=600, **options)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel built from the source distribution, so that a file missing from either is noticed."""
    directory = tmp_path_factory.mktemp("dist")
    run_command(
        sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, REPOSITORY_ROOT
    )
    return next(directory.glob("*.whl"))


def test_wheel_contains_every_source_file(wheel):
    source = REPOSITORY_ROOT / "src"
    files = {
        file.relative_to(source).as_posix()
        for file in (source / "groundsight").rglob("[!.]*.*")
        if "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        packaged_files = {name for name in archive.namelist() if name.startswith("groundsight/")}
    assert packaged_files == files
    assert "groundsight/py.typed" in packaged_files


def test_installed_cli_runs_demo_with_cp1252_output(wheel, tiny_encoder, tmp_path):
    site_directory, directory = tmp_path / "site", "町 #1"
    run_command(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        site_directory,
        wheel,
    )
    # Redirected output is cp1252 on many Windows systems, which cannot encode `directory`.
    variables = {"PYTHONPATH": str(site_directory), "PYTHONIOENCODING": "cp1252"}
    run_options = {"cwd": tmp_path, "env": os.environ | variables}
    module_path = run_command(
        sys.executable, "-c", "import groundsight; print(groundsight.__file__)", **run_options
    )
    assert Path(module_path.decode().strip()).is_relative_to(site_directory)

    demo_command = [
        site_directory / "bin" / "groundsight",
        "demo",
        "--encoder",
        tiny_encoder,
        "-o",
        directory,
    ]
    assert b"map.gpkg" in run_command(*demo_command, **run_options)
    summary = json.loads(run_command(*demo_command, "--json", **run_options))
    assert summary["mapped"] + summary["uncertain"] > 20
    assert all(Path(tmp_path, file).stat().st_size for file in summary["files"].values())
