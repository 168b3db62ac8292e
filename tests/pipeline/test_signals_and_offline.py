"""Runs that receive a termination signal, and runs without the model hub."""

import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest
from support.fake_http_server import FakeResponse, run_server
from support.sample_project import assert_uses_equal


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_rolls_back_the_map(project, tmp_path, signal_number):
    """The signal arrives while the run waits for a mock hub, after `link` has run again."""
    request_received, original_views = (
        threading.Event(),
        (project.workspace_directory / "views.parquet").read_bytes(),
    )
    arguments = [
        "classify",
        project.workspace_directory,
        "--classes",
        "function3",
        "--encoder",
        "some/model",
    ]
    with run_server(lambda _: request_received.set() or FakeResponse(delay_s=60)) as hub:
        process = subprocess.Popen(
            [sys.executable, "-m", "groundsight", *map(str, arguments)],
            env={**os.environ, **build_hub_environment(hub, tmp_path)},
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        assert request_received.wait(300)
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal_number
    assert not project.list_temporary_files()
    assert (project.workspace_directory / "views.parquet").read_bytes() == original_views


def build_hub_environment(server, directory):
    return {
        "HF_ENDPOINT": server.url,
        "HF_HUB_CACHE": str(directory / "hub"),
        "HF_HUB_OFFLINE": "0",
    }


def test_cached_model_needs_no_hub(cli, project, expected_uses, tmp_path):
    arguments = [
        "classify",
        project.workspace_directory,
        "--encoder",
        "some/model",
        "--device",
        "cpu",
    ]
    with run_server(lambda _: FakeResponse(status=503)) as hub:
        offline = {**build_hub_environment(hub, tmp_path), "HF_HUB_OFFLINE": "1"}
        assert "network" in cli(*arguments, status=2, env=offline).stderr
        assert_uses_equal(project.export_uses(), expected_uses)

        model_cache, commit = tmp_path / "hub" / "models--some--model", "0" * 40
        shutil.copytree(project.root / "encoder", model_cache / "snapshots" / commit)
        (model_cache / "refs").mkdir()
        (model_cache / "refs" / "main").write_text(commit)
        cli(*arguments, env=build_hub_environment(hub, tmp_path))
        assert not hub.requests
    assert_uses_equal(project.export_uses(), expected_uses)
