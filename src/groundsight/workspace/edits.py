"""Preserving a workspace file that the user edited or created, before a run replaces it."""

import logging
import os
from itertools import count
from pathlib import Path

from groundsight.errors import WorkspaceError
from groundsight.workspace.overwrite import (
    is_modified,
    list_sidecars,
    move_with_sidecars,
    read_checksums,
    record_checksum,
    recover_database,
)

logger = logging.getLogger(__name__)

_COMMAND = "map"  # all stages record their checksums under this command name


def record_version(path: Path, content_file: Path) -> None:
    """Record the checksum of `content_file` as an unedited version of `path`."""
    record_checksum(_COMMAND, path, content_file)


def has_record(path: Path) -> bool:
    """Return whether a stage has recorded any checksum for `path`."""
    return bool(read_checksums(_COMMAND, path))


def is_edited(path: Path) -> bool:
    """Return whether `path` differs from all recorded versions, as it does if there are none."""
    return is_modified(path, read_checksums(_COMMAND, path))


def choose_kept_path(path: Path) -> Path:
    """Return the first unused name of map.edited-1.gpkg, map.edited-2.gpkg and so on."""
    candidates = (path.with_stem(f"{path.stem}.edited-{number}") for number in count(1))
    return next(file for file in candidates if not (os.path.lexists(file) or list_sidecars(file)))


def keep_file(path: Path, kept_path: Path) -> None:
    """Rename `path` and its SQLite journals to `kept_path`, and log a warning.

    Raises:
        WorkspaceError: The file cannot be renamed, as when it is open on Windows.
    """
    recover_database(path)
    try:
        move_with_sidecars(path, kept_path)
    except PermissionError as error:  # Windows cannot rename an open file
        raise WorkspaceError(f"Cannot rename {path}: close it, and run again.") from error
    logger.warning("%s may contain your edits, so it was kept as %s", path, kept_path.name)
