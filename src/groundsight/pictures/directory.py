"""Recursive listing of the picture files in a directory."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from groundsight.io.images import IMAGE_SUFFIXES
from groundsight.workspace.layout import MANIFEST

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

# Directories in which Windows, macOS and network drives store thumbnails and deleted files.
_SYSTEM_DIRECTORIES = {
    "@eaDir",
    "#recycle",
    "$RECYCLE.BIN",
    "__MACOSX",
    "System Volume Information",
}


def list_pictures(directory: str | os.PathLike[str]) -> list[str]:
    """Return the sorted absolute paths of the pictures under `directory`, without opening them.

    Hidden files, system directories and nested workspaces are ignored.
    """
    return sorted(_iter_picture_paths(_get_absolute_path(directory)))


def _get_absolute_path(path: str | os.PathLike[str]) -> str:
    """Return the absolute path without resolving symlinks."""
    return os.path.abspath(path)  # noqa: PTH100 - pathlib cannot collapse ".." without resolving


def _iter_picture_paths(root: str) -> Iterator[str]:
    visited = set()
    for parent, subdirectories, files in os.walk(
        root, onerror=_log_listing_error, followlinks=True
    ):
        real_path = Path(parent).resolve()  # symlinks may form a cycle
        if real_path in visited or (parent != root and MANIFEST in files):
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not name.startswith(".") and name not in _SYSTEM_DIRECTORIES
        )
        prefix = parent.rstrip(os.sep) + os.sep
        for name in files:
            if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith("."):
                yield prefix + name


def _log_listing_error(error: OSError) -> None:
    logger.warning("Cannot list %s: %s", error.filename, error.strerror)


def list_directory_rows(source: Path) -> pd.DataFrame:
    """Return one row per picture in `source`, which is a directory or a single picture file."""
    import pandas as pd

    root = _get_absolute_path(source if source.is_dir() else source.parent)
    paths = list_pictures(source) if source.is_dir() else [_get_absolute_path(source)]
    # String columns require valid Unicode, which file names from old archives may not be.
    names = pd.Series([path.encode(errors="replace").decode() for path in paths], dtype="str")
    ids = names.str.slice(len(root.rstrip(os.sep)) + 1).str.replace(os.sep, "/")
    reasons = [
        None if name == path else "file_name_not_unicode"
        for name, path in zip(names, paths, strict=True)
    ]
    return pd.DataFrame(
        {"picture_id": ids, "source": "folder", "path": names, "skip_reason": reasons}
    )
