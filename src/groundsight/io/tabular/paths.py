"""Resolution of the file paths in a table, which may have been written on another machine."""

import logging
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pandas as pd

from groundsight.errors import InputError
from groundsight.io.images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 20


def resolve_table_paths(table: Path, raw_paths: pd.Series) -> pd.Series:
    """Return the absolute path of each of `raw_paths`, which may be relative to the file `table`.

    Tolerates differences in case, Unicode normalization and image suffix, and a directory that was
    moved together with the table. Raises InputError for unresolvable Windows drive paths.
    """
    directory = str(table.absolute().parent)
    paths = raw_paths.map(_create_path_resolver(directory), na_action="ignore").astype("str")
    missing = paths.notna() & ~paths.map(os.path.lexists, na_action="ignore").astype(bool)
    if missing.any():
        matches = paths[missing].map(_create_fuzzy_path_matcher())
        # If both a.jpg and A.jpg are listed, neither may resolve to the other.
        matches = matches[matches.notna() & ~matches.isin(paths)]
        paths[matches.index], missing[matches.index] = matches, False
    if not missing.any() or (paths.notna() & ~missing).any():
        return paths
    if old_prefix := _find_relocated_prefix(directory, raw_paths.dropna()):
        logger.warning(
            "%s: %s does not exist; using the table's directory instead.", table, old_prefix
        )
        return resolve_table_paths(table, raw_paths.str.removeprefix(old_prefix))
    if os.name != "nt" and raw_paths.str.match("[A-Za-z]:/").any():
        raise InputError(
            f"{table} names files on a Windows drive, such as "
            f"{raw_paths.dropna().iloc[0][:200]!r}: "
            "write the paths relative to the table."
        )
    return paths


def _create_path_resolver(directory: str) -> Callable[[str], str]:
    # pathlib is several times slower, and cannot collapse ".." without following links.
    return lambda path: os.path.normpath(os.path.join(directory, os.path.expanduser(path)))  # noqa: PTH111, PTH118


def _find_relocated_prefix(directory: str, raw_paths: pd.Series) -> str | None:
    """Return the common path prefix that corresponds to `directory` after a move, or None.

    Cameras reuse file names, so a directory name must match too.
    """
    common_segments = posixpath.commonprefix([raw_paths.min(), raw_paths.max()]).split("/")[:-1]
    sample, resolve_path, match_path = (
        raw_paths[:: len(raw_paths) // _SAMPLE_SIZE + 1],
        _create_path_resolver(directory),
        _create_fuzzy_path_matcher(),
    )
    for depth in range(1, len(common_segments) + 1):
        prefix = "/".join(common_segments[:depth]) + "/"
        relative_paths = sample.str.removeprefix(prefix)
        has_same_name = _normalize_file_name(common_segments[depth - 1]) == _normalize_file_name(
            Path(directory).name
        )
        found = relative_paths.map(resolve_path).map(match_path).notna()
        if found.mean() > 0.5 and (has_same_name or relative_paths.str.contains("/").all()):
            return prefix
    return None


def _create_fuzzy_path_matcher() -> Callable[[str], str | None]:
    """Return a function that finds the unique file matching a path, or None.

    The match ignores case, Unicode normalization and a missing image suffix.
    """

    @cache
    def index_directory(directory: str) -> dict[str, list[str]]:
        paths_by_name = defaultdict(list)
        try:
            for entry in Path(directory).iterdir():
                paths_by_name[_normalize_file_name(entry.name)].append(str(entry))
                if entry.suffix.lower() in IMAGE_SUFFIXES:
                    paths_by_name[_normalize_file_name(entry.stem)].append(str(entry))
        except OSError, ValueError:
            return {}
        return paths_by_name

    def match_path(path: str) -> str | None:
        names: list[str] = []
        while not os.path.lexists(path):
            path, name = os.path.split(path)
            if not name or len(names) > 100:
                return None
            names.append(name)
        for name in reversed(names):
            if len(matches := index_directory(path).get(_normalize_file_name(name), [])) != 1:
                return None
            path = matches[0]
        return path

    return match_path


def _normalize_file_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
