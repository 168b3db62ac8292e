"""Running tiles on a Ray cluster. Ray Data schedules them and retries those of a lost worker."""

import logging
import os
import pickle
import platform
import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
import ray.data
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from groundsight._progress import show_progress
from groundsight.errors import ClusterError, GroundsightError
from groundsight.models.encoder import Encoder, open_encoder
from groundsight.options import EncoderOptions, Precision
from groundsight.pipeline.executor import TileExecutor
from groundsight.pipeline.stores import WorkspaceStores, open_workspace_stores
from groundsight.workspace import layout

_TILES_PER_CORE = 4  # so that the last tiles finish at about the same time
_CONNECT_TIMEOUT_S = 10
_FORWARDED_VARIABLES = re.compile(r"^GROUNDSIGHT_|^SSL_CERT_|_PROXY$", re.IGNORECASE)
_ONE_CPU = {"num_cpus": 1}


@contextmanager
def connect_to_cluster(address: str, workspace_directory: Path) -> Iterator[TileExecutor]:
    """Join the cluster at `address` ("auto" or HOST:PORT), unless this process is in one already.

    Raises:
        ClusterError: The cluster cannot be joined, or fails within the block.
    """
    with ExitStack() as stack:
        try:
            if not ray.is_initialized():
                _check_address(address)
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
                stack.callback(ray.shutdown)
        except (OSError, ValueError, RuntimeError, RayError) as error:
            raise ClusterError(
                f"Cannot join a Ray cluster at `ray` (--ray) '{address}' ({_format_cause(error)}): "
                "run on one of its nodes, with the HOST:PORT that `ray start --head` printed, "
                "or auto."
            ) from error
        try:
            yield RayExecutor(workspace_directory)
        except RayError as error:
            raise ClusterError(
                f"The Ray cluster failed ({_format_cause(error)}): check that every node has this "
                "version of groundsight and enough memory, and run again. Embeddings are kept."
            ) from error


def _check_address(address: str) -> None:
    """Fail fast: Ray retries an unreachable address for minutes."""
    if address != "auto":
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.path:
            raise ValueError("expected HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_S).close()


def _format_cause(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")


class RayExecutor(TileExecutor):
    """Runs tiles in parallel. Every node must see `workspace_directory` at the same path."""

    def __init__(self, workspace_directory: Path) -> None:
        self._workspace_directory = workspace_directory
        self._precisions: dict[EncoderOptions, str] = {}
        slots = "GPU" if _list_gpu_nodes() else "CPU"
        slot_count = sum(node.get(slots, 0) for node in _list_node_resources())
        self.min_tile_count = _TILES_PER_CORE * max(int(slot_count), 1)

    def map_tiles[Tile, Result](
        self,
        description: str,
        function: Callable[[Tile], Result],
        tiles: Sequence[Tile],
        *,
        max_thread_count: int = 1,
    ) -> list[Result]:
        """Run each tile on one core of the cluster, whatever `max_thread_count` is."""
        return self._map_remotely(description, function, tiles, _ONE_CPU)

    def map_tiles_with_encoder[Tile, Result](
        self,
        description: str,
        function: Callable[[Encoder, Tile], Result],
        tiles: Sequence[Tile],
        encoding: EncoderOptions,
    ) -> list[Result]:
        """Run the tiles on the nodes with a GPU, if there are any and `encoding` allows it."""
        fingerprint = self.open_encoder(encoding).fingerprint
        run_tile = partial(_run_with_encoder, function, encoding, fingerprint)
        return self._map_remotely(description, run_tile, tiles, _get_encoding_resources(encoding))

    def open_encoder(self, encoding: EncoderOptions) -> Encoder:
        """Return a CPU encoder with the precision that the workers resolve `encoding` to."""
        if encoding not in self._precisions:
            [self._precisions[encoding]] = self._map_remotely(
                "Loading the model", _get_precision, [encoding], _get_encoding_resources(encoding)
            )
        return open_encoder(replace(encoding, precision=self._precisions[encoding], device="cpu"))

    @contextmanager
    def open_stores(self, workspace_directory: Path) -> Iterator[WorkspaceStores]:
        """Host the stores in one actor on this node, and yield proxies.

        SQLite cannot be shared between machines, API keys stay on this node, and a service's rate
        limit holds for the whole run.
        """
        this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
        actor_class: Any = ray.remote(_StoresActor)
        actor = actor_class.options(num_cpus=0, scheduling_strategy=this_node).remote()
        variables = {k: value for k, value in os.environ.items() if _FORWARDED_VARIABLES.search(k)}
        try:
            # Ray stores constructor arguments, and some variables are API keys.
            names = _raise_if_error(ray.get(actor.open.remote(workspace_directory, variables)))
            proxies: dict[str, Any] = {name: _StoreProxy(actor, name) for name in names}
            proxies.setdefault("downloader", None)
            yield WorkspaceStores(**proxies)
            ray.get(actor.close.remote())
        finally:
            ray.kill(actor)

    def _map_remotely[Tile, Result](
        self,
        description: str,
        function: Callable[[Tile], Result],
        tiles: Sequence[Tile],
        resources: Mapping[str, Any],
    ) -> list[Result]:
        if not tiles:
            return []
        # Pickled explicitly, because Ray Data would turn a tile's fields into columns.
        rows = [{"index": index, "tile": pickle.dumps(tile)} for index, tile in enumerate(tiles)]
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        dataset.context.enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        check_node = partial(_check_node, version("groundsight"), self._workspace_directory)
        run_row = partial(_run_row, function, check_node, resources["num_cpus"])
        results = {}
        with show_progress(f"{description} on the cluster", len(tiles)) as advance:
            for row in dataset.map(run_row, **resources).iter_rows():
                results[int(row["index"])] = _raise_if_error(pickle.loads(row["result"]))
                advance(1)
        return [results[index] for index in range(len(tiles))]


def _list_node_resources() -> list[Mapping[str, float]]:
    list_nodes: Any = ray.nodes
    return [node["Resources"] for node in list_nodes() if node["Alive"]]


def _list_gpu_nodes() -> list[Mapping[str, float]]:
    return [node for node in _list_node_resources() if node.get("GPU", 0) >= 1]


def _get_encoding_resources(encoding: EncoderOptions) -> Mapping[str, Any]:
    gpu_nodes = _list_gpu_nodes()
    if encoding.device == "cpu" or encoding.precision == Precision.INT8 or not gpu_nodes:
        return _ONE_CPU
    cores_per_gpu = min(max(int(node.get("CPU", 0) // node["GPU"]), 1) for node in gpu_nodes)
    # Without `max_calls`, Ray would reload the model for every tile.
    return {"num_cpus": cores_per_gpu, "num_gpus": 1, "max_calls": 0}


def _get_precision(encoding: EncoderOptions) -> str:
    return open_encoder(encoding).precision


def _run_with_encoder[Tile, Result](
    function: Callable[[Encoder, Tile], Result],
    encoding: EncoderOptions,
    expected_fingerprint: str,
    tile: Tile,
) -> Result:
    encoder = open_encoder(encoding)
    if encoder.fingerprint != expected_fingerprint:
        raise ClusterError(
            "The nodes differ in their model or its precision: set --precision, and give "
            "--encoder a shared directory."
        )
    return function(encoder, tile)


def _check_node(expected_version: str, workspace_directory: Path) -> None:
    if (installed := version("groundsight")) != expected_version:
        raise ClusterError(
            f"A node has groundsight {installed}: install {expected_version} on all."
        )
    if not (workspace_directory / layout.MANIFEST).exists():
        raise ClusterError(
            f"The node {platform.node()} cannot read {workspace_directory}: mount the workspace "
            "at that path on every node."
        )


def _run_row(
    function: Callable[[Any], object],
    check_node: Callable[[], None],
    core_count: int,
    row: dict[str, Any],
) -> dict[str, Any]:
    def run_tile() -> object:
        check_node()
        return function(pickle.loads(row["tile"]))

    os.environ["LOKY_MAX_CPU_COUNT"] = str(core_count)  # the node's other cores run other tiles
    return {"index": row["index"], "result": pickle.dumps(_capture_error(run_tile))}


def _capture_error(function: Callable[[], object]) -> object:
    """Return the result, or the user-facing error, which Ray would wrap in one of its own."""
    try:
        return function()
    except (GroundsightError, OSError) as error:
        return error


def _raise_if_error(result: Any) -> Any:
    if isinstance(result, Exception):
        raise result
    return result


class _StoresActor:
    """Holds the workspace's stores for the whole cluster."""

    def open(self, workspace_directory: Path, variables: dict[str, str]) -> object:
        def open_stores() -> list[str]:
            stores = self._stack.enter_context(open_workspace_stores(workspace_directory))
            self._stores = {name: store for name, store in stores._asdict().items() if store}
            return list(self._stores)

        os.environ.update(variables)
        self._stack = ExitStack()
        return _capture_error(open_stores)

    def call(self, store: str, attribute: str, *arguments: object) -> object:
        value = getattr(self._stores[store], attribute)
        return _capture_error(partial(value, *arguments)) if callable(value) else value

    def close(self) -> None:
        self._stack.close()


class _StoreProxy:
    """Forwards method calls to one store of a `_StoresActor`, from any node."""

    def __init__(self, actor: Any, store: str) -> None:
        self._actor, self._store = actor, store

    @property
    def downloaded(self) -> int:
        return int(self._call("downloaded"))

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call, method)

    def _call(self, attribute: str, *arguments: object) -> Any:
        return _raise_if_error(ray.get(self._actor.call.remote(self._store, attribute, *arguments)))
