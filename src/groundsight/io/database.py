"""The SQLite connection that the vector, thumbnail, listing and vote stores are built on."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from groundsight.errors import WorkspaceError
from groundsight.io.integrity import build_sqlite_uri, translate_sqlite_errors

_BUSY_TIMEOUT_S = 60


class Database:
    """A thread-safe SQLite connection that raises WorkspaceError in place of SQLite's errors.

    `path` is None for an in-memory database. The SQL script `schema` runs if the file's
    `user_version` is 0, and a `user_version` above `max_version` is rejected. `synchronous` sets
    the pragma of that name. `immutable` opens a file that no process can modify.
    """

    def __init__(
        self,
        path: Path | None,
        schema: str,
        *,
        max_version: int = 0,
        synchronous: Literal["NORMAL", "FULL"] = "FULL",
        immutable: bool = False,
    ) -> None:
        self._path = path = path or Path(":memory:")
        self._lock = threading.Lock()
        with translate_sqlite_errors(path):
            self._connection = sqlite3.connect(
                build_sqlite_uri(path, "immutable=1") if immutable else path,
                timeout=_BUSY_TIMEOUT_S,
                check_same_thread=False,
                uri=immutable,
            )
        try:
            with self.open_transaction() as connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > max_version:
                    raise WorkspaceError(
                        f"{path} was written by a newer groundsight (format version {version}): "
                        "upgrade to open it."
                    )
                connection.execute(f"PRAGMA synchronous = {synchronous}")
                if not version:
                    connection.executescript(schema)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection under a lock, then commit, or roll back if the block raises."""
        with self._lock, translate_sqlite_errors(self._path), self._connection:
            yield self._connection

    def close(self) -> None:
        """Close the connection once no transaction is open."""
        with self._lock:  # another thread may still be writing after an interrupt
            self._connection.close()
