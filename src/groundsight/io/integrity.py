"""Detection of corrupt workspace files, and conversion of library errors to WorkspaceError."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from groundsight.errors import GroundsightError, WorkspaceError

_PARQUET_MAGIC = b"PAR1"
_CORRUPTION_ERROR_NAMES = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


def is_file_complete(path: Path) -> bool:
    """Return whether `path` exists and, if it is Parquet, is not truncated. Reads only 4 bytes."""
    try:
        if path.suffix != ".parquet":
            return path.exists()
        with path.open("rb") as file:
            file.seek(-len(_PARQUET_MAGIC), os.SEEK_END)
            return file.read() == _PARQUET_MAGIC
    except OSError:
        return False


@contextmanager
def translate_corruption_errors(root: Path) -> Iterator[None]:
    """Convert an exception to WorkspaceError if a missing or corrupt file in `root` explains it."""
    try:
        yield
    except FileNotFoundError as error:
        raise WorkspaceError(
            f"A file is missing ({error}): restore it, or run `groundsight map` again."
        ) from error
    except Exception as error:
        if isinstance(error, GroundsightError) or (isinstance(error, OSError) and error.errno):
            raise
        if corrupt_path := next(filter(_is_file_corrupt, sorted(root.glob("[!.]*"))), None):
            raise create_corruption_error(corrupt_path) from error
        if isinstance(error, sqlite3.OperationalError):
            raise _convert_sqlite_error(root, error) from error
        raise


def create_corruption_error(path: Path) -> WorkspaceError:
    """Return the error that names the corrupt file `path` and its remedy."""
    if path.stem == "votes":  # the only file that a run cannot recompute
        return WorkspaceError(f"{path} is damaged: restore it, or move it away.")
    return WorkspaceError(f"{path} is damaged: delete it and run `groundsight map` again.")


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Convert SQLite errors, which name no file, to a WorkspaceError that names `path`."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise _convert_sqlite_error(path, error) from error


def _convert_sqlite_error(path: Path, error: sqlite3.Error) -> WorkspaceError:
    if _is_corruption_error(error):
        return create_corruption_error(path)
    return WorkspaceError(
        f"Cannot use {path} ({error}): check the free disk space and the permissions."
    )


def _is_corruption_error(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(_CORRUPTION_ERROR_NAMES)


def build_sqlite_uri(path: Path, option: str) -> str:
    """Return the SQLite URI of `path` with the query string `option`, such as "mode=ro".

    `Path.as_uri` gives a Windows UNC path a host name, which SQLite rejects.
    """
    return f"file:{quote(os.fsencode(path))}?{option}"


def _is_file_corrupt(path: Path) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if path.suffix == ".parquet":
            with pq.ParquetFile(path) as file:
                for batch in file.iter_batches():
                    batch.validate(full=True)
        elif path.suffix in (".json", ".geojson"):
            json.loads(path.read_bytes())
        elif path.suffix in (".sqlite", ".gpkg"):
            with closing(sqlite3.connect(build_sqlite_uri(path, "mode=ro"), uri=True)) as database:
                return bool(database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
    except sqlite3.Error as error:
        return _is_corruption_error(error)
    except (ValueError, OSError, pa.ArrowException) as error:
        return not getattr(error, "errno", None)
    return False
