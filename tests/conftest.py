"""Fixtures and settings for all tests."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pillow_heif
import pytest
from filelock import FileLock
from hypothesis import settings

pytest_plugins = [f"support.{topic}_fixtures" for topic in ("browser", "project", "training")]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
pillow_heif.register_heif_opener()  # tests write HEIC files; the package registers no plugin

IS_XDIST_WORKER = "PYTEST_XDIST_WORKER" in os.environ
if IS_XDIST_WORKER:  # each worker has one core, so extra OpenMP threads would only busy-wait
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Return a function that caches `build(directory)` under `name` for the session.

    All xdist workers share the result, so tests must not modify its files.
    """
    worker_directory = tmp_path_factory.getbasetemp()
    shared_directory = worker_directory.parent if IS_XDIST_WORKER else worker_directory

    def load_or_build(name, build):
        result = shared_directory / f"{name}.pickle"
        with FileLock(shared_directory / f"{name}.lock"):
            if not result.exists():
                result.write_bytes(pickle.dumps(build(tmp_path_factory.mktemp(name))))
        return pickle.loads(result.read_bytes())

    return load_or_build


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real photos and maps. A test is skipped if it is absent."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the real photos and maps in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def town(build_once):
    """The demo town. Tests must not modify its files."""
    from groundsight.demo.town import generate_town

    return build_once("town", generate_town)


@pytest.fixture(scope="session")
def tiny_encoder(build_once):
    """The directory of a SigLIP model with random weights, for data flow tests but not accuracy.

    Its vocabulary is empty, so all prompts score equally and every view is accepted.
    """
    from support.tiny_siglip import save_tiny_siglip

    return build_once("encoder", save_tiny_siglip)


@pytest.fixture(scope="session")
def cli():
    """Return a function that runs `groundsight` in a subprocess and asserts its exit `status`."""

    def run_command(*arguments, status=0, env=None, cwd=None):
        result = subprocess.run(
            [sys.executable, "-m", "groundsight", *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, "PYTHONIOENCODING": "utf-8", **(env or {})},
            cwd=cwd,
            timeout=900,
        )
        assert result.returncode == status, result.stderr
        if status == 2:
            assert len(result.stderr.strip().splitlines()) == 1, result.stderr
        return result

    return run_command
