"""Assignment of review items to voters, and recording of their votes."""

import json
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from groundsight.errors import InputError
from groundsight.io.fingerprints import compute_digest
from groundsight.outputs.map_data import MapData
from groundsight.outputs.web.payload import (
    JsonObject,
    RowIndices,
    build_view_records,
    convert_to_records,
    serialize_geometries,
)
from groundsight.review.options import ReviewOptions, SamplingStrategy
from groundsight.review.sampling import (
    order_by_informativeness,
    order_class_balanced,
    select_review_candidates,
)
from groundsight.workspace.votes import (
    Answer,
    ReviewItem,
    Vote,
    VoteStore,
    select_confirmed_items,
    select_items_on_map,
)

RESERVATION_TIMEOUT_S = 120.0  # after this, a reserved item is offered to other voters
QUESTIONS_PER_RESPONSE = 3  # one to display and two to prefetch
MANUAL_SAMPLE = "chosen"  # stored as the `sample` of an item selected on the map


class ReviewQueue:
    """The review items of one map, with their reservations and votes.

    A question is the JSON object that the page displays for an item. This class is not thread-safe:
    the server calls it only from the event loop.
    """

    def __init__(
        self, store: VoteStore, map_data: MapData, options: ReviewOptions, root: Path
    ) -> None:
        self._store, self._map_data, self._options = store, map_data, options
        self._candidates = select_review_candidates(map_data)
        class_names = map_data.classes.names
        stored_items = select_items_on_map(store.read_items(), root)
        self._items_of_other_class_sets = select_confirmed_items(
            (item for item in stored_items if not item.is_valid_for_classes(class_names)),
            class_names,
        )
        self._items_by_object_id = {
            item.object_id: item for item in stored_items if item.is_valid_for_classes(class_names)
        }
        store.set_votes_needed([item for item in self.items if not item.is_closed], options.votes)

        self._items_by_id: dict[str, ReviewItem] = {}
        self._questions: dict[str, JsonObject] = {}
        self._picture_ids: dict[str, str] = {}
        self._open_items: dict[str, ReviewItem] = {}
        # Expiry time (`time.monotonic`) by item id, then by voter.
        self._reservations: dict[str, dict[str, float]] = defaultdict(dict)
        self._voted_item_ids: dict[str, set[str]] = defaultdict(set)  # by voter
        for item in self.items:
            for vote in item.votes:
                self._voted_item_ids[vote.voter].add(item.item_id)
        voted_rows = map_data.object_index.get_indexer(list(self._items_by_object_id))
        self._add_items(voted_rows[np.isin(voted_rows, self._candidates.index)], options.sample)
        self._add_items(self._sample_rows(), options.sample)

    @property
    def items(self) -> list[ReviewItem]:
        """The items that are valid for the current map and class set."""
        return list(self._items_by_object_id.values())

    def get_confirmed_use(self, object_id: str) -> str | None:
        """Return the object's confirmed class, falling back to votes under another class set."""
        items = (
            self._items_by_object_id.get(object_id),
            self._items_of_other_class_sets.get(object_id),
        )
        return next((item.confirmed_use for item in items if item and item.confirmed_use), None)

    def get_confirmed_uses(self) -> dict[str, str | None]:
        """Return the confirmed class, or None, of each object that has an item."""
        return {
            object_id: self.get_confirmed_use(object_id)
            for object_id in [*self._items_of_other_class_sets, *self._items_by_object_id]
        }

    def reserve_next_questions(self, voter: str) -> JsonObject:
        """Reserve the next items for `voter`, and return their questions and progress counts.

        An item has at most as many reservations as it has missing votes. `waiting` in the result is
        True if other voters have reserved all the items that remain for `voter`.
        """
        now, voted_item_ids = time.monotonic(), self._voted_item_ids.get(voter, set())
        questions: list[JsonObject] = []
        has_reserved_items = False
        for item_id, item in self._open_items.items():
            if item_id in voted_item_ids:
                continue
            reservations = self._reservations[item_id]
            reserved_by = [name for name, expiry in reservations.items() if expiry > now]
            if voter not in reserved_by and len(item.votes) + len(reserved_by) >= item.votes_needed:
                has_reserved_items = True
                continue
            reservations[voter] = now + RESERVATION_TIMEOUT_S
            questions.append(self._questions[item_id])
            if len(questions) == QUESTIONS_PER_RESPONSE:
                break
        return {
            "questions": questions,
            "waiting": has_reserved_items and not questions,
            "cast": len(voted_item_ids),
            "open": len(self._open_items),
            "total": len(self._items_by_id),
        }

    def reserve_object_question(self, voter: str, object_id: str) -> JsonObject:
        """Reserve the item of an object selected on the map, and return its question.

        Raise InputError if the object has no view, its item is closed, or `voter` has voted on it.
        """
        rows = self._candidates.index[self._candidates["object_id"] == object_id]
        if not len(rows):
            raise InputError("This object has no view to vote on.")
        self._add_items(np.asarray(rows), MANUAL_SAMPLE)
        item = self._items_by_object_id[object_id]
        if item.item_id in self._voted_item_ids[voter]:
            raise InputError("You have already voted on this item.")
        if item.is_closed:
            raise InputError("This item is closed: it has all its votes.")
        return self._reserve_item(item, voter)

    def record_vote(
        self, voter: str, item_id: str, answer: Answer, correction: str | None
    ) -> ReviewItem:
        """Store a vote and return its item. Idempotent, so a request can be retried.

        `correction` is the class for the answer "no". Raise InputError if the item is unknown,
        `correction` is invalid, or `voter` has already voted differently.
        """
        item = self._get_item(item_id)
        question = self._questions[item_id]
        allowed_classes = {
            use_class.name for use_class in self._map_data.classes.for_kind(question["kind"])
        }
        if answer == Answer.NO and correction not in allowed_classes - {item.label}:
            raise InputError(
                f"For the answer no, `use` must be a {question['kind']} class other than "
                f"{item.label!r}, got {correction!r}."
            )
        use = {Answer.YES: item.label, Answer.NO: correction}.get(answer)
        if item_id in self._voted_item_ids[voter]:
            if (voter, answer, use) not in {(v.voter, v.answer, v.use) for v in item.votes}:
                raise InputError("You have already voted on this item: undo that vote first.")
            return item
        now = datetime.now(UTC).isoformat(timespec="seconds")
        picture_id, shareable = self._picture_ids[item_id], question["view"]["shareable"]
        self._store.add_vote(item, Vote(voter, str(answer), use, picture_id, shareable, now))
        self._voted_item_ids[voter].add(item_id)
        self._reservations[item_id].pop(voter, None)
        if item.is_closed:
            self._open_items.pop(item_id, None)
        return item

    def undo_vote(self, voter: str, item_id: str) -> tuple[ReviewItem, JsonObject]:
        """Delete the vote of `voter`, reserve the item again, and return it with its question."""
        item = self._get_item(item_id)
        self._store.remove_vote(item, voter)
        self._voted_item_ids[voter].discard(item_id)
        if not item.is_closed:
            self._open_items[item_id] = item
        return item, self._reserve_item(item, voter)

    def _reserve_item(self, item: ReviewItem, voter: str) -> JsonObject:
        self._reservations[item.item_id][voter] = time.monotonic() + RESERVATION_TIMEOUT_S
        return self._questions[item.item_id]

    def _get_item(self, item_id: str) -> ReviewItem:
        if item_id not in self._items_by_id:
            raise InputError("This item is no longer under review, because the map has changed.")
        return self._items_by_id[item_id]

    def _sample_rows(self) -> RowIndices:
        objects = self._candidates[
            ~self._candidates["object_id"].isin(self._items_of_other_class_sets.keys())
        ]
        if self._options.sample == SamplingStrategy.BALANCED:
            return order_class_balanced(objects)[: self._options.items]
        unqueued = objects[~objects["object_id"].isin(self._items_by_object_id.keys())]
        return order_by_informativeness(unqueued, self._map_data.scores)[: self._options.items]

    def _add_items(self, rows: RowIndices, sample: str) -> None:
        """Build the questions of the objects at `rows`, creating any missing items."""
        map_data, views = self._map_data, build_view_records(self._map_data, rows)
        best_picture_ids = map_data.accepted_views["picture_id"].iloc[
            map_data.accepted_views["row"].searchsorted(rows)
        ]
        records = convert_to_records(self._candidates.loc[rows])
        classes = sorted(map_data.classes.names)
        geometries = json.loads(serialize_geometries(map_data.uses.geometry.to_numpy()[rows]))
        for row, record, picture_id, geometry in zip(
            rows.tolist(), records, best_picture_ids, geometries, strict=True
        ):
            object_id = record["object_id"]
            lon, lat = map_data.centre_coordinates[row].round(7).tolist()
            new_item = ReviewItem(
                compute_digest([object_id, lon, lat, record["label"], classes]),
                object_id,
                lon,
                lat,
                record["label"],
                record.get("osm_label"),
                record.get("other_labels"),
                str(sample),
                self._options.votes,
            )
            item = self._items_by_object_id.setdefault(object_id, new_item)
            self._items_by_id[item.item_id] = item
            self._picture_ids[item.item_id] = picture_id
            self._questions[item.item_id] = {
                "item": item.item_id,
                "label": item.label,
                "kind": record["kind"],
                "shape": geometry,
                "view": views[row][0],
            }
            if not item.is_closed:
                self._open_items[item.item_id] = item
