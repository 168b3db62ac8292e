"""A workspace's SQLite cache of listings and metadata from online picture services."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from groundsight.io.database import Database
from groundsight.io.fingerprints import compute_digest
from groundsight.workspace.layout import LISTINGS

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS facts (topic, key, value, PRIMARY KEY (topic, key));
"""


class ListingCache:
    """Thread-safe JSON values by topic and key. Raises WorkspaceError if the database fails."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, topic: str, key: str) -> Any:
        """Return the stored value, or None."""
        with self._database.open_transaction() as connection:
            row = connection.execute(
                "SELECT value FROM facts WHERE topic = ? AND key = ?", (topic, key)
            ).fetchone()
        return row and json.loads(row[0])

    def put(self, topic: str, values: Mapping[str, object]) -> None:
        """Store `values` by key under `topic`, in one transaction."""
        rows = ((topic, key, json.dumps(value)) for key, value in values.items())
        with self._database.open_transaction() as connection:
            connection.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", rows)

    def delete_topic(self, topic: str) -> None:
        """Delete all values of `topic`."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM facts WHERE topic = ?", (topic,))

    def get_or_fetch[T](self, topic: str, query: object, fetch: Callable[[], T]) -> T:
        """Return the cached result for `query` (any JSON value); on a miss, cache `fetch()`."""
        key = compute_digest(query)
        cached: list[T] | None = self.get(topic, key)  # wrapped in a list so that None is cacheable
        if cached is None:
            cached = [fetch()]
            self.put(topic, {key: cached})
        return cached[0]

    def close(self) -> None:
        """Close the database connection."""
        self._database.close()


@contextmanager
def open_listing_cache(workspace: Path | None) -> Iterator[ListingCache]:
    """Open or create the cache of `workspace`, or an in-memory cache if it is None."""
    path = workspace / LISTINGS if workspace else None
    with closing(ListingCache(Database(path, _SCHEMA, synchronous="NORMAL"))) as cache:
        yield cache
