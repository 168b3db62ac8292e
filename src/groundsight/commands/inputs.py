"""Listing the files that a run reads, which no output may replace."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from groundsight.io.integrity import is_file_complete
from groundsight.io.shapefile_paths import list_shapefile_paths
from groundsight.pipeline.settings import load_settings
from groundsight.workspace import Workspace, layout, read_workspace_unlocked

_MODEL_SUFFIXES = (".json", ".safetensors", ".onnx", ".bin", ".model")


def list_workspace_inputs(workspace: Workspace) -> Iterator[str | Path]:
    """Yield the workspace's own files and every file that its stages have read."""
    yield from (path for path in workspace.root.iterdir() if layout.is_workspace_file(path.name))
    yield from workspace.root.glob("*.sqlite*")
    other_inputs = workspace.manifest.input_files.values()
    for path in map(Path, [*workspace.list_input_paths(), *other_inputs]):
        yield from list_shapefile_paths(path) if path.suffix.lower() == ".shp" else [path]
    settings = load_settings(workspace)
    models = settings.model, settings.filter_encoding.encoder, settings.filtering.detector
    yield from _list_files(settings.class_file, *models, *other_inputs)
    yield from (source.partition(":")[2] for source in settings.picture_sources)  # NAME:DUMP
    if (seeds := settings.filtering.seeds) and Path(seeds).is_dir():
        from groundsight.picture_filter.seeds import compute_seed_fingerprints

        yield from compute_seed_fingerprints(Path(seeds))
    if is_file_complete(workspace.get_path(layout.PICTURES)):
        import pyarrow.parquet as pq

        with pq.ParquetFile(workspace.get_path(layout.PICTURES)) as file:
            for batch in file.iter_batches(columns=["path"]):
                yield from filter(None, batch["path"].to_pylist())


def list_argument_inputs(*arguments: object) -> Iterator[str | Path]:
    """Yield the files of each argument that names a file, a workspace or a model directory."""
    for argument in arguments:
        is_path = isinstance(argument, str | PathLike)
        if (
            is_path
            and (path := Path(str(argument)).expanduser()).joinpath(layout.MANIFEST).is_file()
        ):
            yield from list_workspace_inputs(read_workspace_unlocked(path))
        else:
            yield from _list_files(argument)


def _list_files(*arguments: object) -> Iterator[Path]:
    for path in (Path(item).expanduser() for item in arguments if isinstance(item, str | PathLike)):
        if path.is_dir():
            yield from (file for file in path.iterdir() if file.suffix in _MODEL_SUFFIXES)
        else:
            yield path
