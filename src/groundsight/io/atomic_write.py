"""Atomic file replacement and file locks."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from groundsight.errors import GroundsightError, WorkspaceError
from groundsight.io.fingerprints import compute_digest

TEMPORARY_PREFIX = ".partial-"
_PROBE_BYTES = 65_536

type ReplaceHook = Callable[[Path, Path], None]
_replace_hooks: ContextVar[tuple[ReplaceHook, ...]] = ContextVar("replace_hooks", default=())


@contextmanager
def register_replace_hook(hook: ReplaceHook) -> Iterator[None]:
    """Make `write_atomically` call `hook(new_file, target)` before it replaces any file.

    The hook applies to the current context until the block ends.
    """
    with _replace_hooks.set((*_replace_hooks.get(), hook)):
        yield


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path with the name of `target`; rename it to `target` on success.

    Other files written next to the temporary path, such as shapefile sidecars, are moved too.
    Raises OSError if the disk is full.
    """
    with _create_temporary_directory(target) as temporary_directory:
        try:
            yield temporary_directory / target.name
        except Exception as error:
            if not isinstance(error, GroundsightError | OSError):
                _check_free_space(temporary_directory, target)
            raise
        _check_free_space(temporary_directory, target)
        new_files = list(temporary_directory.iterdir())
        for path in new_files:
            with path.open("r+b") as file:
                os.fsync(file.fileno())  # or a power failure can leave an empty target
        for path in new_files:
            for hook in _replace_hooks.get():
                hook(path, target.parent / path.name)
        for path in new_files:
            path.replace(target.parent / path.name)


@contextmanager
def _create_temporary_directory(target: Path) -> Iterator[Path]:
    """Yield an empty directory next to `target`, after deleting those of killed writers.

    A directory is locked while in use, so an unlocked one is known to be stale.
    """
    prefix = f"{TEMPORARY_PREFIX}{compute_digest(target.name)[:8]}-"
    for existing in target.parent.glob(f"{prefix}*"):
        with suppress(OSError):  # includes Timeout: the directory is in use
            with FileLock(existing / "lock", blocking=False):
                shutil.rmtree(existing, ignore_errors=True)
            existing.rmdir()  # Windows cannot delete a lock file while it is held
    with ExitStack() as stack:
        while True:
            directory = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
            stack.callback(shutil.rmtree, directory, ignore_errors=True)
            # Until it is locked, another writer may delete the directory as stale; then retry.
            with suppress(FileNotFoundError, FileExistsError):
                stack.enter_context(FileLock(directory / "lock"))
                (directory / "new").mkdir()
                break
        yield directory / "new"


def _check_free_space(temporary_directory: Path, target: Path) -> None:
    """Raise OSError if the disk is full, which libraries misreport or ignore by truncating."""
    try:
        with tempfile.TemporaryFile(dir=temporary_directory) as probe:
            probe.write(bytes(_PROBE_BYTES))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error


@contextmanager
def acquire_file_lock(lock_file: Path, error_message: str) -> Iterator[None]:
    """Hold a lock on `lock_file` for the block; the OS releases it if the process dies.

    Raises WorkspaceError with `error_message`, without waiting, if the lock is already held.
    """
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise WorkspaceError(error_message) from None
    with lock:
        yield
