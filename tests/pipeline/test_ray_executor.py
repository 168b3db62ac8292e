"""`--ray` on a real two-node cluster that uses only the loopback interface."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

import groundsight as gs
from groundsight.outputs.geopackage import read_geopackage


@pytest.fixture
def cluster():
    pytest.importorskip("ray.data", reason="needs the extra 'ray'")
    # Not under tmp_path, which exceeds the maximum length of a socket path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        env = {
            "HOME": home,
            "USERPROFILE": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
            "RAY_enable_metrics_collection": "0",
            "GRPC_DNS_RESOLVER": "native",  # the default queries DNS even for localhost
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        command = [sys.executable, Path(__file__).parents[1] / "support" / "ray_cluster.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env={**os.environ, **env}, **pipes) as cluster_process:
            yield SimpleNamespace(env=env, **json.loads(cluster_process.stdout.readline()))


def is_running_tile(node):
    with suppress(psutil.Error):
        return any("ray::Map" in " ".join(worker.cmdline()) for worker in node.children())


def has_encoded_tile(workspace):
    """Return whether a tile of `encode_views`, the stage after the candidate views, is finished."""
    with suppress(FileNotFoundError):  # the previous stage deletes its tile directory
        manifest = json.loads((workspace / "workspace.json").read_bytes())
        return "select_views" in manifest["stages"] and any(workspace.glob(".*/[0-9]*.parquet"))


def test_map_equals_local_map_even_if_a_node_is_killed(cluster, cli, town, tiny_encoder, tmp_path):
    gs.run_map(
        tmp_path / "local",
        town.osm_path,
        town.photo_directory,
        encoding=gs.EncoderOptions(str(tiny_encoder)),
    )

    def map_on_cluster(name):
        inputs = [
            "--osm",
            town.osm_path,
            "--pictures",
            town.photo_directory,
            "--encoder",
            tiny_encoder,
        ]
        workspace = tmp_path / name
        cli("map", *inputs, "-o", workspace, "--ray", cluster.address, env=cluster.env)
        for read_table in (
            lambda directory: read_geopackage(directory / "map.gpkg"),
            lambda directory: pd.read_parquet(directory / "scores.parquet"),
        ):
            pd.testing.assert_frame_equal(read_table(workspace), read_table(tmp_path / "local"))
        assert not list(workspace.glob(".partial-*"))

    map_on_cluster("healthy")

    node = psutil.Process(cluster.second_node_pid)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(map_on_cluster, "node-killed")
        while not (has_encoded_tile(tmp_path / "node-killed") and is_running_tile(node)):
            assert not future.done(), future.result()
            time.sleep(0.01)
        for process in [node, *node.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
        assert not (tmp_path / "node-killed" / "evidence.parquet").exists()
        future.result()


def test_invalid_address_creates_no_directory(town, tmp_path):
    pytest.importorskip("ray.data", reason="needs the extra 'ray'")
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        for address in (
            f"127.0.0.1:{closed_socket.getsockname()[1]}",
            "local",
            "ray://head:10001",
            "",
        ):
            with pytest.raises(gs.ClusterError, match="HOST:PORT"):
                gs.run_map(tmp_path / "space", town.osm_path, town.photo_directory, ray=address)
    assert not (tmp_path / "space").exists()


def test_missing_extra_error_names_install_command(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "groundsight.pipeline.ray_executor", raising=False)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(gs.InputError, match=r'pip install "groundsight\[ray\]"'):
        gs.run_classify(tmp_path, ray="auto")
