"""The state of a running review: the item queue and the map of one workspace."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from groundsight.errors import GroundsightError
from groundsight.io.fingerprints import compute_file_fingerprint
from groundsight.outputs.map_data import MapData
from groundsight.review.map_state import MapState
from groundsight.review.options import ReviewOptions
from groundsight.review.results import summarize_votes
from groundsight.review.task_queue import ReviewQueue
from groundsight.summaries import ReviewSummary
from groundsight.workspace.layout import MANIFEST, MAP
from groundsight.workspace.votes import ReviewItem, VoteStore

logger = logging.getLogger(__name__)

_POLL_INTERVAL_S = 1.0


class ReviewSession:
    """A review of the workspace at `root`. `load_map` is called again when the map changes."""

    def __init__(
        self, root: Path, load_map: Callable[[], MapData], store: VoteStore, options: ReviewOptions
    ) -> None:
        self._root, self._load_map, self._store, self._options = root, load_map, store, options
        self._map_fingerprint = compute_file_fingerprint(root / MAP)
        self._set_map_state(MapState(load_map(), root))

    def _set_map_state(self, map_state: MapState) -> None:
        self.queue = ReviewQueue(self._store, map_state.map_data, self._options, self._root)
        self.map_state = map_state
        self._displayed_uses = self.queue.get_confirmed_uses()
        map_state.queue_confirmed_uses(dict(self._displayed_uses))

    def update_confirmed_use(self, item: ReviewItem) -> None:
        """Update the map after a vote on `item` was recorded or undone."""
        use = self.queue.get_confirmed_use(item.object_id)
        if use != self._displayed_uses.get(item.object_id):
            self._displayed_uses[item.object_id] = use
            self.map_state.queue_confirmed_uses({item.object_id: use})

    def summarize_results(self) -> ReviewSummary:
        """Return the statistics of the votes so far."""
        return summarize_votes(self.queue.items, self.map_state.map_data.uses)

    async def watch_workspace(self) -> None:
        """Poll the workspace, and reload the map after each completed run.

        The previous map is served until then. A failed load is retried when the manifest changes.
        """
        attempted_fingerprint = None
        while True:
            await asyncio.sleep(_POLL_INTERVAL_S)
            map_fingerprint, manifest_fingerprint = (
                compute_file_fingerprint(self._root / name) for name in (MAP, MANIFEST)
            )
            if (
                map_fingerprint != self._map_fingerprint
                and manifest_fingerprint != attempted_fingerprint
            ):
                attempted_fingerprint = manifest_fingerprint
                try:
                    self._set_map_state(
                        await asyncio.to_thread(lambda: MapState(self._load_map(), self._root))
                    )
                    self._map_fingerprint = map_fingerprint
                except (GroundsightError, OSError) as error:
                    logger.info("Cannot reload the map; serving the previous one: %s", error)
