"""Overwrite protection: which files groundsight wrote, and whether they have changed since.

Each output directory stores the checksums of the files written to it. They therefore move with
the outputs, and depend on neither a workspace nor the cache.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

from groundsight.errors import InputError
from groundsight.io.atomic_write import register_replace_hook
from groundsight.io.integrity import build_sqlite_uri
from groundsight.workspace.layout import MANIFEST, is_workspace_file

CHECKSUM_DIRECTORY = ".groundsight-checksums"
SQLITE_SIDECARS = ("-wal", "-shm", "-journal")

# The journal mode, change counter and library version, which change when QGIS only opens a file.
_VOLATILE_HEADER_BYTES = (*range(18, 20), *range(24, 28), *range(92, 100))
_SQLITE_HEADER_BYTES = 100


class OutputGuard:
    """Prevents a command from replacing files that it did not write, or that were edited since.

    Args:
        command: The subcommand under whose name the checksums are recorded.
        paths: The files that it will write.
        inputs: Files that must never be replaced. Iterated only if one of `paths` exists.
        overwrite: Allow replacing any file except an input or a workspace's file.

    Raises:
        InputError: One of `paths` must not be replaced.
    """

    def __init__(
        self,
        command: str,
        paths: Sequence[Path],
        inputs: Iterable[str | Path] = (),
        *,
        overwrite: bool,
    ) -> None:
        self._command, self._paths, self._overwrite = command, paths, overwrite
        _refuse_inputs(paths, inputs)
        for path in paths:
            self._require_replaceable(path)

    def record_writes(self) -> AbstractContextManager[None]:
        """Return a context that rechecks each path before its replacement and records it."""
        return register_replace_hook(self._prepare_replacement)

    def _prepare_replacement(self, new_file: Path, target: Path) -> None:
        if target in self._paths:
            self._require_replaceable(target)
            record_checksum(self._command, target, new_file)
            remove_sidecars(target)

    def _require_replaceable(self, path: Path) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a directory: give another name.")
        checksums = read_checksums(self._command, path)
        if not self._overwrite and is_modified(path, checksums):
            problem = (
                f"has changed since `groundsight {self._command}` wrote it, or is open for editing"
                if checksums
                else f"exists, and `groundsight {self._command}` has no record of writing it"
            )
            raise InputError(f"{path} {problem}: give another name, or add --overwrite.")
        if not recover_database(path):
            raise InputError(f"{path} is open in another program: close it, or give another name.")


def _refuse_inputs(paths: Sequence[Path], inputs: Iterable[str | Path]) -> None:
    def create_error(path: Path) -> InputError:
        return InputError(
            f"{path} is one of the inputs or a workspace's own files, which even --overwrite "
            "does not replace: give another name."
        )

    for path in paths:
        resolved = Path(os.path.realpath(path))
        if is_workspace_file(resolved.name.lower()) and resolved.with_name(MANIFEST).exists():
            raise create_error(path)
    existing = {identity: path for path in paths if (identity := _identify_file(path))}
    for source in inputs if existing else ():
        if (identity := _identify_file(source)) and identity in existing:
            raise create_error(existing[identity])


def _identify_file(path: str | Path) -> tuple[int, int] | str | None:
    """Return a key that is equal for all links to a file, or None if it does not exist."""
    try:
        status = os.stat(path)  # noqa: PTH116 - there may be millions of pictures
    except OSError, ValueError:
        return None
    # Some network file systems report inode 0 for every file.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def read_checksums(command: str, path: Path) -> set[str]:
    """Return the checksum of every version of `path` that `command` wrote."""
    try:
        text = _get_record_path(path).read_text(encoding="ascii", errors="replace")
    except OSError:
        return set()
    entries = (line.partition(" ") for line in text.splitlines())
    return {checksum for writer, _, checksum in entries if writer == command}


def record_checksum(command: str, path: Path, content_file: Path) -> None:
    """Record the checksum of `content_file` as a version of `path` that `command` wrote.

    Earlier checksums are retained, so that neither a kill nor a rollback is mistaken for an edit.
    """
    checksum = _compute_checksum(content_file)
    if checksum not in read_checksums(command, path):
        record = _get_record_path(path)
        record.parent.mkdir(exist_ok=True)
        with record.open("a", encoding="ascii") as file:
            file.write(f"\n{command} {checksum}")  # the newline ends a truncated entry


def _get_record_path(path: Path) -> Path:
    # The suffix keeps directory scans for pictures or layers from matching the record.
    return path.parent / CHECKSUM_DIRECTORY / f"{path.name}.sum"


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        header = bytearray(file.read(_SQLITE_HEADER_BYTES))
        if header.startswith(b"SQLite format 3\0") and len(header) == _SQLITE_HEADER_BYTES:
            for index in _VOLATILE_HEADER_BYTES:
                header[index] = 0
        return hashlib.file_digest(file, lambda: hashlib.sha256(header)).hexdigest()


def is_modified(path: Path, checksums: set[str]) -> bool:
    """Return whether replacing `path` could lose data that is not among `checksums`."""
    if path.is_symlink() or (checksums and not recover_database(path)):
        return True
    journals = (sidecar for sidecar in list_sidecars(path) if not sidecar.name.endswith("-shm"))
    if any(journal.stat().st_size for journal in journals):
        return True
    if not path.is_file() or not path.stat().st_size:
        return False
    return not checksums or _compute_checksum(path) not in checksums


def list_sidecars(path: Path) -> list[Path]:
    """Return the SQLite journal files that exist beside `path`."""
    candidates = (path.with_name(path.name + suffix) for suffix in SQLITE_SIDECARS)
    return [candidate for candidate in candidates if candidate.exists()]


def remove_sidecars(path: Path) -> None:
    """Delete the journals of `path`, which SQLite would apply to the next file of that name."""
    for sidecar in list_sidecars(path):
        sidecar.unlink(missing_ok=True)


def recover_database(path: Path) -> bool:
    """Apply the journal that a crash left. Return False if another process has `path` open."""
    if path.is_file() and list_sidecars(path):
        try:
            uri = build_sqlite_uri(path, "mode=rw")
            with closing(sqlite3.connect(uri, uri=True, timeout=0)) as database:
                database.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        except sqlite3.Error as error:
            return not error.sqlite_errorname.startswith("SQLITE_BUSY")
    return True


def move_with_sidecars(source: Path, target: Path) -> None:
    """Rename a file and its SQLite journals. If interrupted, a second call completes the move.

    A process that has `source` open continues to write to `target`.
    """
    with suppress(FileNotFoundError):
        source.replace(target)
    for sidecar in list_sidecars(source):
        sidecar.replace(target.with_name(target.name + sidecar.name.removeprefix(source.name)))
