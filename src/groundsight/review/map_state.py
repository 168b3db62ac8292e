"""The map that the review app serves: the result of one run plus the confirmed uses."""

import json
import secrets
import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from groundsight.outputs.map_data import MapData
from groundsight.outputs.thumbnails import open_thumbnail_store, render_large_crop
from groundsight.outputs.web.payload import (
    JsonObject,
    build_count_records,
    build_map_metadata,
    build_object_cards,
    convert_to_records,
    serialize_geometries,
)
from groundsight.review.vector_tiles import MAX_ZOOM, VectorTileRenderer

_LARGE_CROP_SIZE_PX = 720
_MAX_SEARCH_RESULTS = 8


class MapState:
    """Thread-safe access to the metadata, tiles, object cards and crops of a map."""

    def __init__(self, map_data: MapData, root: Path) -> None:
        self.map_data, self._root = map_data, root
        self.instance_id = secrets.token_hex(8)  # the page reloads when this changes
        self.version = 0  # incremented on each update of the confirmed uses
        self._tile_renderer = VectorTileRenderer(map_data)
        self._display_attributes = map_data.compute_display_attributes()
        self._metadata = build_map_metadata(map_data, self._display_attributes)
        self._crop_keys = pd.Index(map_data.accepted_views["key"])
        self._search_texts = _normalize_search_text(
            map_data.uses["name"].fillna("") + "\n" + map_data.uses["object_id"]
        )
        self._pending_updates: list[Mapping[str, str | None]] = []
        self._lock = threading.Lock()

    def queue_confirmed_uses(self, confirmed_uses: Mapping[str, str | None]) -> None:
        """Queue updates of the confirmed use by object id. None removes a confirmation.

        The next read applies them, so that a vote does not wait for a large table to be updated.
        """
        self._pending_updates.append(confirmed_uses)
        self.version += 1

    def _apply_pending_updates(self) -> pd.DataFrame:
        """Apply the queued updates, and return the display attributes of all objects."""
        with self._lock:
            changes: dict[str, str | None] = {}
            while self._pending_updates:
                changes |= self._pending_updates.pop(0)
            if changes:
                self.map_data.set_confirmed_uses(changes)
                rows = self.map_data.object_index.get_indexer(list(changes))
                attributes = self._display_attributes.copy()  # another thread may be reading it
                attributes.iloc[rows[rows >= 0]] = self.map_data.compute_display_attributes(
                    rows[rows >= 0]
                )
                self._display_attributes = attributes
            return self._display_attributes

    def get_metadata(self) -> JsonObject:
        """Return the map's metadata with the current legend counts and version."""
        version = self.version
        return {
            **self._metadata,
            "tally": build_count_records(self._apply_pending_updates()),
            "instanceId": self.instance_id,
            "version": version,
            "maxZoom": MAX_ZOOM,
        }

    def render_tile(self, zoom: int, x: int, y: int) -> bytes:
        """Return the Mapbox Vector Tile at these XYZ coordinates."""
        return self._tile_renderer.render_tile(zoom, x, y, self._apply_pending_updates())

    def build_object_card(self, row: int) -> JsonObject:
        """Return the details and GeoJSON geometry of the object at index `row`."""
        self._apply_pending_updates()
        with self._lock:
            (card,) = build_object_cards(self.map_data, np.array([row]))
            (geometry,) = json.loads(
                serialize_geometries(self.map_data.uses.geometry.to_numpy()[[row]])
            )
        return {**card, "shape": geometry}

    def search_objects(self, text: str) -> list[JsonObject]:
        """Return objects whose name or id contains `text`, shortest first."""
        query = _normalize_search_text(pd.Series([text], dtype="str")).iloc[0]
        matches = self._search_texts[self._search_texts.str.contains(query, regex=False)]
        rows = matches.str.len().nsmallest(_MAX_SEARCH_RESULTS).index
        attributes = self._apply_pending_updates().loc[rows]
        with self._lock:
            names = self.map_data.uses.loc[rows, ["object_id", "name"]]
        return convert_to_records(
            attributes.join(names).rename(columns={"object_id": "id"}).assign(row=rows)
        )

    def load_crop(self, key: str, *, large: bool) -> bytes | None:
        """Return the WebP crop of the view `key`, or None if it is unknown or unreadable.

        `large` prefers a full-size crop to the cached thumbnail. `key` only selects a row of the
        view table, so a request cannot supply a file path.
        """
        if key not in self._crop_keys:
            return None
        view = self.map_data.accepted_views.iloc[self._crop_keys.get_indexer_for([key])[:1]]
        if large and (crop := render_large_crop(self._root, view, _LARGE_CROP_SIZE_PX)):
            return crop
        with open_thumbnail_store(self._root) as thumbnails:
            return thumbnails.get(key) or render_large_crop(self._root, view, _LARGE_CROP_SIZE_PX)


def _normalize_search_text(texts: pd.Series) -> pd.Series:
    return texts.str.normalize("NFKD").str.replace("[\u0300-\u036f]", "", regex=True).str.lower()
