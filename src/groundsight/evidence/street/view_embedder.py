"""Embedding views on demand: from the cache, or by downloading, cropping and encoding."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight._typing import BoolArray
from groundsight.errors import PictureError
from groundsight.evidence.street.cropping import compute_required_width_px, crop_picture_views
from groundsight.models.base import Pixels, Vectors
from groundsight.models.encoder import Encoder
from groundsight.models.vector_store import VectorStore

_CROPS_PER_TRANSACTION = 16  # the most that a killed run loses

# From rows of picture_id and needed_width_px to each picture's file or error, by picture_id.
type PictureFetcher = Callable[[pd.DataFrame], Mapping[str, str | PictureError]]


@dataclass(frozen=True)
class EmbeddingStorage:
    """The embedding cache, the source of pictures without a path, and a sink for new crops."""

    vector_cache: VectorStore
    fetch_pictures: PictureFetcher | None = None
    save_crops: Callable[[dict[str, Pixels]], None] | None = None


def fetch_missing_pictures(
    views: pd.DataFrame, side_px: int, fetch_pictures: PictureFetcher | None
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Download the pictures that have no `path`, at the size that crops of `side_px` need.

    Returns:
        The views that now have a path, and the skip reason of the other pictures by picture_id.
    """
    widths_px = {
        picture_id: compute_required_width_px(group, side_px)
        for picture_id, group in views[views["path"].isna()].groupby("picture_id")
    }
    if not widths_px:
        return views, {}
    if not fetch_pictures:
        return views.dropna(subset="path"), dict.fromkeys(widths_px, "no_path")
    requests = pd.DataFrame(widths_px.items(), columns=["picture_id", "needed_width_px"])
    results = fetch_pictures(requests).items()
    paths = {picture_id: result for picture_id, result in results if isinstance(result, str)}
    reasons = {key: result.reason for key, result in results if isinstance(result, PictureError)}
    views = views.assign(path=views["path"].fillna(views["picture_id"].map(paths)))
    return views.dropna(subset="path"), reasons


class ViewEmbedder:
    """Embeds any subset of `views`, which have the columns of `add_crop_keys`.

    Decoding a picture also crops its views that may be requested later, so it is decoded once.

    Attributes:
        unreadable_reasons: The skip reason of each unreadable picture, by picture_id.
        encoded_count: The number of crops encoded so far.
    """

    def __init__(self, views: pd.DataFrame, encoder: Encoder, storage: EmbeddingStorage) -> None:
        self._encoder, self._storage = encoder, storage
        self._vectors = storage.vector_cache.get(views["key"].tolist())
        uncached = views[~self.compute_embedded_mask(views)]
        self._uncropped_views = uncached.drop_duplicates(["picture_id", "key"])
        self._pending_crops: dict[str, Pixels] = {}
        self.unreadable_reasons: dict[str, str] = {}
        self.encoded_count = 0

    def compute_embedded_mask(self, views: pd.DataFrame) -> BoolArray:
        """Return which of `views` have an embedding."""
        return np.array([key in self._vectors for key in views["key"]], bool)

    def stack_embeddings(self, views: pd.DataFrame) -> Vectors:
        """Return a row for each of `views`, which must all have an embedding."""
        rows = np.array([self._vectors[key] for key in views["key"]], np.float32)
        return rows.reshape(len(views), self._encoder.checkpoint.embedding_size)

    def embed_views(self, views: pd.DataFrame) -> Iterator[int]:
        """Encode those of `views` whose pictures can be read, and yield each batch's size."""
        unsaved_crops: dict[str, Pixels] = {}
        tagged_crops = (((key, crop), crop) for key, crop in self._iterate_crops(views))
        for tags, vectors in self._encoder.encode(tagged_crops):
            unsaved_crops.update(tags)
            self._vectors.update(zip((key for key, _ in tags), vectors, strict=True))
            if len(unsaved_crops) >= _CROPS_PER_TRANSACTION:
                self._flush_crops(unsaved_crops)
            yield len(tags)
        self._flush_crops(unsaved_crops)

    def _flush_crops(self, crops: dict[str, Pixels]) -> None:
        if crops:
            if self._storage.save_crops:
                self._storage.save_crops(crops)
            vectors = np.stack([self._vectors[key] for key in crops])
            self._storage.vector_cache.put(list(crops), vectors)
            self.encoded_count += len(crops)
            crops.clear()

    def _iterate_crops(self, views: pd.DataFrame) -> Iterator[tuple[str, Pixels]]:
        requested_keys, pending = dict.fromkeys(views["key"]), self._pending_crops
        yield from [(key, pending.pop(key)) for key in requested_keys if key in pending]
        is_requested = self._uncropped_views["picture_id"].isin(views["picture_id"])
        croppable, reasons = fetch_missing_pictures(
            self._uncropped_views[is_requested],
            self._encoder.checkpoint.side_px,
            self._storage.fetch_pictures,
        )
        self._uncropped_views = self._uncropped_views[~is_requested]
        self.unreadable_reasons |= reasons
        groups = (group for _, group in croppable.groupby("picture_id"))
        for crops in map_with_prefetch(self._crop_picture, groups, count_usable_cores()):
            for key, crop in crops.items():
                if key in requested_keys:
                    yield key, crop
                else:
                    pending[key] = crop

    def _crop_picture(self, views: pd.DataFrame) -> dict[str, Pixels]:
        try:
            crops = crop_picture_views(views, self._encoder.checkpoint.side_px)
        except PictureError as error:
            self.unreadable_reasons[views["picture_id"].iloc[0]] = error.reason
            return {}
        return dict(zip(views["key"], crops, strict=True))
