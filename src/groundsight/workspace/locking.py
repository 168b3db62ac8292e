"""Opening a workspace under a lock, so that a run changes either the whole map or nothing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from groundsight._typing import AnyPath
from groundsight.errors import WorkspaceError
from groundsight.io.atomic_write import TEMPORARY_PREFIX, acquire_file_lock, register_replace_hook
from groundsight.io.integrity import translate_corruption_errors
from groundsight.workspace import layout, rollback
from groundsight.workspace.directory import Workspace
from groundsight.workspace.manifest import Manifest, has_workspace_files, write_manifest
from groundsight.workspace.overwrite import CHECKSUM_DIRECTORY
from groundsight.workspace.relocation import apply_relocations, find_relocations

_LOCK_FILE = ".groundsight.lock"
# A directory with only such entries counts as empty.
_IGNORED_PREFIXES = (_LOCK_FILE, TEMPORARY_PREFIX, CHECKSUM_DIRECTORY, ".DS_Store")


@contextmanager
def open_workspace(directory: AnyPath, *, create: bool = False) -> Iterator[Workspace]:
    """Lock a workspace for one run. With `create`, a new or empty directory becomes one.

    If the run fails or is killed, a finished map is restored.

    Raises:
        WorkspaceError: `directory` is not a workspace, or another run is using it.
    """
    root = Path(directory).expanduser().absolute()
    if (root / layout.MANIFEST).exists() or not create:
        read_workspace_unlocked(root)  # before a lock file is created in a foreign directory
    elif root.exists() and not (_is_empty(root) or has_workspace_files(root)):
        raise WorkspaceError(
            f"{root} exists and is not a workspace, so it was left unchanged: "
            "give a new or empty directory."
        )
    root.mkdir(parents=True, exist_ok=True)
    if not os.access(root, os.W_OK):  # no run can change it, so reading needs no lock
        with translate_corruption_errors(root):
            yield Workspace(root)
        return
    with lock_directory(root):
        rollback.restore_snapshot(root)
        if not (root / layout.MANIFEST).exists():
            write_manifest(root, Manifest())
        workspace = Workspace(root)
        with register_replace_hook(workspace.prepare_replacement):
            with _roll_back_on_error(root):
                apply_relocations(workspace)
            with _roll_back_on_error(root):
                yield workspace


@contextmanager
def _roll_back_on_error(root: Path) -> Iterator[None]:
    try:
        with translate_corruption_errors(root):
            yield
    except BaseException:
        rollback.restore_snapshot(root)
        raise
    rollback.discard_snapshot(root)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock a workspace or output directory, and delete the temporary files of killed runs."""
    message = f"Another run is using {directory}: wait until it has ended."
    with acquire_file_lock(directory / _LOCK_FILE, message):
        for leftover in directory.glob(f"{TEMPORARY_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield


def read_workspace_unlocked(directory: AnyPath) -> Workspace:
    """Return a workspace for reading. A concurrent run shows as a change of its manifest file."""
    return Workspace(Path(directory).expanduser().absolute())


def recover_workspace(directory: AnyPath) -> Workspace:
    """Return an unlocked workspace, after rolling back a killed run and relocating moved inputs."""
    workspace = read_workspace_unlocked(directory)
    if (workspace.root / rollback.SNAPSHOT_DIRECTORY).exists() or find_relocations(workspace):
        with suppress(WorkspaceError), open_workspace(directory):  # a live run does both itself
            pass
    return read_workspace_unlocked(directory)


def _is_empty(directory: Path) -> bool:
    return directory.is_dir() and all(
        entry.name.startswith(_IGNORED_PREFIXES) for entry in directory.iterdir()
    )
