"""The SQLite store of review votes, and the uses that they confirm. No stage writes to it."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import astuple, dataclass, field, fields
from enum import StrEnum
from pathlib import Path

from groundsight.io.database import Database
from groundsight.io.integrity import translate_corruption_errors
from groundsight.workspace.layout import CLASSES, OBJECTS, VOTES

FORMAT_VERSION = 1
_LOCATION_TOLERANCE_DEG = 1e-4  # about 10 m: a redrawn footprint is still the same building

_SCHEMA = f"""
PRAGMA journal_mode = WAL; -- readers do not block the writer
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS items (
    item_id TEXT PRIMARY KEY, object_id TEXT NOT NULL, lon REAL NOT NULL, lat REAL NOT NULL,
    label TEXT NOT NULL, osm_label TEXT, other_labels TEXT, sample TEXT NOT NULL,
    votes_needed INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS votes (
    number INTEGER PRIMARY KEY AUTOINCREMENT, item_id TEXT NOT NULL REFERENCES items,
    voter TEXT NOT NULL, answer TEXT NOT NULL, use TEXT, picture_id TEXT NOT NULL,
    shareable INTEGER NOT NULL, cast_at TEXT NOT NULL, UNIQUE (item_id, voter)
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Answer(StrEnum):
    """A voter's answer to whether an object has the proposed use."""

    YES = "yes"
    UNSURE = "unsure"
    NO = "no"
    WRONG_BUILDING = "wrong_building"
    NO_BUILDING = "no_building"


@dataclass(frozen=True)
class Vote:
    """One voter's answer on one item. Field names and order are SQL columns."""

    voter: str
    answer: str
    use: str | None  # the item's label for "yes", the corrected class for "no"
    picture_id: str
    shareable: bool  # the picture is the user's own or openly licensed
    cast_at: str


@dataclass
class ReviewItem:
    """The question whether an object has the use `label`, with its votes.

    The names and order of all fields but `votes` are SQL columns.
    """

    item_id: str
    object_id: str
    lon: float
    lat: float
    label: str
    osm_label: str | None  # None if `label` is the model's prediction
    other_labels: str | None
    sample: str
    votes_needed: int
    votes: list[Vote] = field(default_factory=list)

    @property
    def counted_votes(self) -> list[Vote]:
        """The first `votes_needed` votes. Later votes are stored but have no effect."""
        return self.votes[: self.votes_needed]

    @property
    def is_closed(self) -> bool:
        """Whether the item has all the votes that it needs."""
        return len(self.votes) >= self.votes_needed

    @property
    def unanimous_vote(self) -> Vote | None:
        """The last counted vote if the item is closed and its counted votes agree, else None."""
        is_unanimous = len({(vote.answer, vote.use) for vote in self.counted_votes}) == 1
        return self.counted_votes[-1] if self.is_closed and is_unanimous else None

    @property
    def confirmed_use(self) -> str | None:
        """The class that the unanimous vote names, or None."""
        return vote.use if (vote := self.unanimous_vote) else None

    def is_valid_for_classes(self, class_names: Collection[str]) -> bool:
        """Return whether the label and every voted use are in `class_names`."""
        used_names = [self.label, *(vote.use for vote in self.votes if vote.use)]
        return all(name in class_names for name in used_names)


class VoteStore:
    """The votes of a workspace. Each change is synced to disk before its method returns.

    Raises WorkspaceError if the database is corrupt, unwritable or of a newer format.
    """

    def __init__(self, workspace_root: Path) -> None:
        path = workspace_root.absolute() / VOTES
        # Reading a WAL database creates files next to it, unless it is opened as immutable.
        immutable = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        self._database = Database(path, _SCHEMA, max_version=FORMAT_VERSION, immutable=immutable)

    def close(self) -> None:
        """Close the database connection."""
        self._database.close()

    def read_items(self) -> list[ReviewItem]:
        """Return the items that have votes, ordered by their first vote."""
        vote_columns = [column.name for column in fields(Vote)]
        query = f"""SELECT items.*, {", ".join(vote_columns)}
            FROM votes JOIN items USING (item_id) ORDER BY number"""
        items: dict[str, ReviewItem] = {}
        vote_offset = -len(vote_columns)
        with self._database.open_transaction() as connection:
            rows = connection.execute(query).fetchall()
        for row in rows:
            items.setdefault(row[0], ReviewItem(*row[:vote_offset])).votes.append(
                Vote(*row[vote_offset:])
            )
        return list(items.values())

    def add_vote(self, item: ReviewItem, vote: Vote) -> None:
        """Store `item` and `vote`, and append `vote` to `item.votes`."""
        with self._database.open_transaction() as connection:
            self._save_item(connection, item)
            connection.execute(
                "INSERT INTO votes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                (item.item_id, *astuple(vote)),
            )
        item.votes.append(vote)

    def remove_vote(self, item: ReviewItem, voter: str) -> None:
        """Delete the vote of `voter` from the database and from `item.votes`."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "DELETE FROM votes WHERE item_id = ? AND voter = ?", (item.item_id, voter)
            )
        item.votes = [vote for vote in item.votes if vote.voter != voter]

    def set_votes_needed(self, items: Iterable[ReviewItem], votes_needed: int) -> None:
        """Set `votes_needed` of `items`, but never below an item's current vote count."""
        with self._database.open_transaction() as connection:
            for item in items:
                item.votes_needed = max(votes_needed, len(item.votes))
                self._save_item(connection, item)

    def _save_item(self, connection: sqlite3.Connection, item: ReviewItem) -> None:
        row = [getattr(item, column.name) for column in fields(ReviewItem)[:-1]]
        connection.execute("REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def read_all_items(workspace_root: Path) -> list[ReviewItem]:
    """Return every item that has votes, regardless of the current objects and classes."""
    if not (workspace_root / VOTES).exists():
        return []
    with closing(VoteStore(workspace_root)) as store:
        return store.read_items()


def select_items_on_map(items: list[ReviewItem], workspace_root: Path) -> list[ReviewItem]:
    """Return the items whose `object_id` still names an object at the item's coordinates.

    The location is checked because another footprint file may reuse the ids.
    """
    if not items:
        return []
    import pyarrow.compute as pc
    import shapely

    from groundsight.io.parquet import read_matching_rows

    condition = pc.field("object_id").isin([item.object_id for item in items])
    with translate_corruption_errors(workspace_root):
        objects = read_matching_rows(workspace_root / OBJECTS, condition, ["object_id", "geometry"])
    envelopes = dict(zip(objects["object_id"], objects.envelope, strict=True))
    points = shapely.points([(item.lon, item.lat) for item in items])
    matches = shapely.dwithin(
        [envelopes.get(item.object_id) for item in items], points, _LOCATION_TOLERANCE_DEG
    )
    return [item for item, is_match in zip(items, matches, strict=True) if is_match]


def select_confirmed_items(
    items: Iterable[ReviewItem], class_names: Collection[str]
) -> dict[str, ReviewItem]:
    """Return, by object_id, the last item whose confirmed use is in `class_names`."""
    return {item.object_id: item for item in items if item.confirmed_use in class_names}


def read_confirmed_uses(workspace_root: Path) -> dict[str, str]:
    """Return the class that voters confirmed, by object_id.

    Classes that are not in the workspace's current class set are omitted; their votes are kept.
    """
    items = select_items_on_map(read_all_items(workspace_root), workspace_root)
    confirmed = select_confirmed_items(items, _read_class_names(workspace_root)) if items else {}
    return {object_id: str(item.confirmed_use) for object_id, item in confirmed.items()}


def read_current_items(workspace_root: Path) -> list[ReviewItem]:
    """Return each object's last item that is valid for the current objects and classes."""
    items = select_items_on_map(read_all_items(workspace_root), workspace_root)
    names = _read_class_names(workspace_root) if items else set()
    return list(
        {item.object_id: item for item in items if item.is_valid_for_classes(names)}.values()
    )


def read_closed_items(workspace_root: Path) -> list[ReviewItem]:
    """Return the current items that have all their votes."""
    return [item for item in read_current_items(workspace_root) if item.is_closed]


def _read_class_names(workspace_root: Path) -> set[str]:
    return {
        entry["name"] for entry in json.loads((workspace_root / CLASSES).read_bytes())["classes"]
    }
