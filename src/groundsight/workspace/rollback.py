"""A snapshot of a workspace's files, which is restored if a run fails or is killed.

Stages replace files and never modify them in place, so a snapshot consists of hard links.
Restoring it needs only renames, which succeed on a full disk.
"""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from groundsight.io.atomic_write import TEMPORARY_PREFIX
from groundsight.workspace import edits
from groundsight.workspace.layout import EDITABLE_FILES
from groundsight.workspace.overwrite import move_with_sidecars, remove_sidecars

SNAPSHOT_DIRECTORY = ".before"
_RENAME_SEPARATOR = "+"  # an empty entry NAME+KEPT_NAME records that a file was renamed


def create_snapshot(root: Path, names: Iterable[str]) -> None:
    """Snapshot the files `names` of the workspace `root`, unless a snapshot already exists."""
    if (root / SNAPSHOT_DIRECTORY).exists():
        return
    temporary_directory = root / f"{TEMPORARY_PREFIX}before"
    temporary_directory.mkdir(exist_ok=True)
    for name in names:
        _link_file(root / name, temporary_directory / name)
    temporary_directory.rename(root / SNAPSHOT_DIRECTORY)


def add_file(path: Path) -> None:
    """Add an editable file to an existing snapshot, just before the file is replaced.

    Until then, a rollback does not affect the file, so concurrent edits survive.
    """
    backup = path.parent / SNAPSHOT_DIRECTORY / path.name
    if backup.parent.exists() and path.is_file() and not _list_entries(path):
        temporary_directory = path.parent / f"{TEMPORARY_PREFIX}before"
        temporary_directory.mkdir(exist_ok=True)
        _link_file(path, temporary_directory / path.name)
        (temporary_directory / path.name).rename(backup)
        temporary_directory.rmdir()


def record_rename(path: Path, kept_path: Path) -> None:
    """Make a rollback move `kept_path` back to `path`."""
    if (path.parent / SNAPSHOT_DIRECTORY).exists():
        exclude_file(path)
        (
            path.parent / SNAPSHOT_DIRECTORY / f"{path.name}{_RENAME_SEPARATOR}{kept_path.name}"
        ).touch()


def exclude_file(path: Path) -> None:
    """Remove `path` from the snapshot, so that a rollback does not change it."""
    for entry in _list_entries(path):
        entry.unlink()


def _list_entries(path: Path) -> list[Path]:
    entries = (path.parent / SNAPSHOT_DIRECTORY).glob("*")
    return [entry for entry in entries if entry.name.partition(_RENAME_SEPARATOR)[0] == path.name]


def _link_file(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # FAT and some network drives have no hard links
        shutil.copy2(source, target)


def restore_snapshot(root: Path) -> None:
    """Restore and delete the snapshot, if any. If interrupted, the next call completes it."""
    for entry in list((root / SNAPSHOT_DIRECTORY).glob("*")):
        name, _, kept_name = entry.name.partition(_RENAME_SEPARATOR)
        source, target = root / kept_name if kept_name else entry, root / name
        # Skip an unchanged file: Windows cannot replace one that QGIS has open.
        if source.exists() and target.exists() and source.samefile(target):
            continue
        # After a kill in mid-rename, the journals of a missing target belong to the renamed file.
        if os.path.lexists(source) and (target.exists() or not kept_name):
            _prepare_restore_target(target)
        move_with_sidecars(source, target)
    discard_snapshot(root)


def _prepare_restore_target(path: Path) -> None:
    """Preserve the user's edits of a file that a killed run wrote, and delete stale journals."""
    if (path.name in EDITABLE_FILES or edits.has_record(path)) and edits.is_edited(path):
        edits.keep_file(path, edits.choose_kept_path(path))
    remove_sidecars(path)


def discard_snapshot(root: Path) -> None:
    """Delete the snapshot of the workspace `root`, if any."""
    if (root / SNAPSHOT_DIRECTORY).exists():
        # Rename it first, so that a partially deleted snapshot is never restored.
        shutil.rmtree((root / SNAPSHOT_DIRECTORY).rename(root / f"{TEMPORARY_PREFIX}before"))
