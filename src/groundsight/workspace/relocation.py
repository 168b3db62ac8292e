"""Finding a workspace's pictures and map file again after the project directory has moved."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from groundsight.io.fingerprints import MISSING_FINGERPRINT, compute_file_fingerprint
from groundsight.io.integrity import is_file_complete
from groundsight.workspace import layout
from groundsight.workspace.directory import Workspace

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 20  # files compared to tell a moved directory from another of the same name
_TABLES_WITH_PATHS = (layout.PICTURES, layout.PICTURE_LIST, layout.CANDIDATE_VIEWS, layout.EVIDENCE)

type Relocations = dict[str, str]  # the new path prefix by the old; both end in a separator


def find_relocations(workspace: Workspace) -> Relocations:
    """Search around the workspace for its missing inputs, or for all inputs if it has moved.

    A copied project therefore uses its own pictures, although the original's still exist.
    """
    relocations: Relocations = {}
    for path in workspace.list_input_paths():
        if workspace.has_moved or not Path(path).exists():
            for old, new in _iterate_prefix_pairs(workspace.root, path):
                if old == new or _has_same_sizes(_sample_files(workspace, path, old), {old: new}):
                    relocations[old] = new
                    break
    return {old: new for old, new in relocations.items() if old != new}


def apply_relocations(workspace: Workspace) -> None:
    """Rewrite the paths in the manifest and the tables, if any input has moved."""
    if relocations := find_relocations(workspace):
        from groundsight.io.parquet import copy_with_columns

        relocate = partial(_relocate_paths, relocations=relocations)
        workspace.replace_paths(relocate)
        for path in filter(is_file_complete, map(workspace.get_path, _TABLES_WITH_PATHS)):
            copy_with_columns(
                path, path, lambda rows, _: {"path": relocate(rows["path"].to_pylist())}
            )
        for old, new in relocations.items():
            logger.info("Inputs in %s are now read from %s", old, new)
    elif workspace.has_moved:
        workspace.save_manifest()


def _iterate_prefix_pairs(root: Path, input_path: str) -> Iterator[tuple[str, str]]:
    """Yield (old prefix, ancestor of `root`) wherever the rest of `input_path` exists under it."""
    input_path = os.path.normpath(input_path)
    parts = input_path.replace("\\", "/").split("/")  # it may come from another operating system
    for ancestor in (root.resolve(), *root.resolve().parents):
        for index in range(1, len(parts)):
            if ancestor.joinpath(*parts[index:]).exists():
                old = input_path[: len("/".join(parts[:index])) + 1]
                yield old, os.path.join(ancestor, "")  # noqa: PTH118 - it appends the separator


def _sample_files(workspace: Workspace, input_path: str, prefix: str) -> dict[str, str]:
    """Return the fingerprints of some files that were read from `input_path`, by path."""
    if (record := workspace.records.get("objects")) and input_path in record.fingerprints:
        return {os.path.normpath(input_path): record.fingerprints[input_path]}
    tables = map(workspace.get_path, (layout.PICTURE_LIST, layout.PICTURES))
    if not (table := next(filter(is_file_complete, tables), None)):
        return {}
    import pyarrow.parquet as pq

    def iterate_files(directory: str) -> Iterator[tuple[str, str]]:
        with pq.ParquetFile(table) as file:
            for batch in file.iter_batches(columns=["path", "file_stamp"]):
                for path, fingerprint in zip(*batch.to_pydict().values(), strict=True):
                    if path and path.startswith(directory) and fingerprint != MISSING_FINGERPRINT:
                        yield path, fingerprint

    # A directory's pictures are below it, and a table's are beside it.
    sample = dict(islice(iterate_files(os.path.normpath(input_path)), _SAMPLE_SIZE))
    return sample or dict(islice(iterate_files(prefix), _SAMPLE_SIZE))


def _has_same_sizes(fingerprints: dict[str, str], relocations: Relocations) -> bool:
    """Return whether most files exist at their new paths with the size in their fingerprint."""
    match_count = sum(
        compute_file_fingerprint(new_path).split(":")[0] == fingerprint.split(":")[0]
        for path, fingerprint in fingerprints.items()
        if (new_path := _relocate_paths(path, relocations)) != path
    )
    return match_count > len(fingerprints) / 2


def _relocate_paths(value: Any, relocations: Relocations) -> Any:
    """Return a JSON value with each path replaced by its new one, if that exists."""
    match value:
        case dict():
            return dict(_relocate_paths(list(map(list, value.items())), relocations))
        case list():
            return [_relocate_paths(item, relocations) for item in value]
        case str():
            path = os.path.normpath(value)
            for old, new in relocations.items():
                new_path = new + path.removeprefix(old).replace(old[-1], os.sep)
                if path.startswith(old) and os.path.exists(new_path):  # noqa: PTH110 - faster
                    return new_path
    return value
