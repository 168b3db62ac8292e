"""Behaviour of an install without extras."""

import json
import shutil
import subprocess
import sys

import pytest
from support.sample_project import RELEASE_ARCHIVES

import groundsight as gs
from groundsight.models import runtime

EXTRA_MODULES = ["torch", "transformers", "timm", "ray"]
MAP_ARGUMENTS = ["map", "--osm", "town.osm", "-o", "new", "--encoder", "encoder", "--pictures"]


@pytest.fixture
def run_without_extras(tmp_path):
    """Return a function that runs the CLI in a stored project, with the extras unimportable."""
    shutil.unpack_archive(RELEASE_ARCHIVES["0.2.0"], tmp_path)
    # A None in sys.modules would be shorter, but SciPy takes it for an imported module.
    program = f"""
import sys
from importlib.machinery import PathFinder

class CoreFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        return None if name in {EXTRA_MODULES} else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = CoreFinder
from groundsight.cli import main
main()
"""

    def run_command(*arguments):
        command = [sys.executable, "-c", program, *arguments, "--json"]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300)

    return run_command


def test_core_commands_run_in_float32(run_without_extras):
    encoder_arguments = ["--encoder", "encoder", "--precision", "float32"]
    for arguments, expected_key in [
        ([*MAP_ARGUMENTS, "photos", "--precision", "float32"], "mapped"),
        (["train", "map", "-o", "trained", *encoder_arguments], "labels"),
        (["evaluate", "map", "-o", "report", "--split", "random", *encoder_arguments], "methods"),
        (["review", "map", "--results"], "votes"),
        (["export", "new", "uses.html"], "objects"),
    ]:
        result = run_without_extras(*arguments)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)[expected_key]


@pytest.mark.parametrize(
    "arguments",
    [
        [*MAP_ARGUMENTS, "photos", "--device", "cuda"],
        [*MAP_ARGUMENTS, "photos", "--precision", "bfloat16"],
        [*MAP_ARGUMENTS, "photos", "--model", "network", "--classes", "urban"],
        [*MAP_ARGUMENTS, "photos", "--filter"],
        [*MAP_ARGUMENTS, "yfcc100m:town.osm"],
        ["filter", "map"],
        ["train", "map", "-o", "new", "--method", "cnn-avg"],
        ["evaluate", "map", "-o", "new", "--method", "two-step"],
    ],
    ids=" ".join,
)
def test_torch_feature_is_rejected_before_any_work(run_without_extras, tmp_path, arguments):
    result = run_without_extras(*arguments)
    assert result.returncode == 2
    assert 'pip install "groundsight[torch]"' in result.stderr
    assert not (tmp_path / "new").exists()


def test_auto_device_uses_the_cpu_and_mentions_a_gpu_once(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "timm", None)
    monkeypatch.setattr(runtime.shutil, "which", lambda name: name)
    runtime._log_unused_gpu.cache_clear()
    assert [runtime.choose_device(gs.EncoderOptions()) for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.text.count("groundsight[torch]") == 1
