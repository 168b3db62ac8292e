"""A SQLite cache of embeddings, which lets an interrupted run resume without encoding again."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from groundsight.io.database import Database
from groundsight.models.base import Vectors

_SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)"


class VectorStore:
    """Float32 vectors by string key. Methods raise WorkspaceError if the database fails."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, keys: Iterable[str]) -> dict[str, Vectors]:
        """Return the stored vectors by key, omitting keys that are not stored."""
        query = "SELECT vector FROM vectors WHERE key = ?"
        with self._database.open_transaction() as connection:
            rows = ((key, connection.execute(query, (key,)).fetchone()) for key in keys)
            return {key: np.frombuffer(row[0], "<f4") for key, row in rows if row}

    def put(self, keys: Iterable[str], vectors: Vectors) -> None:
        """Store one row of `vectors` per key, in one transaction."""
        rows = zip(keys, (vector.astype("<f4").tobytes() for vector in vectors), strict=True)
        with self._database.open_transaction() as connection:
            connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)


@contextmanager
def open_vector_store(path: Path | None) -> Iterator[VectorStore]:
    """Open or create the store at `path`, or an in-memory store if `path` is None."""
    with closing(Database(path, _SCHEMA)) as database:
        yield VectorStore(database)
