"""Selecting and encoding each object's views, best first, until enough of them show it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from groundsight._progress import show_progress
from groundsight.evidence.street.cropping import add_crop_keys
from groundsight.evidence.street.occlusion import OcclusionClassifier
from groundsight.evidence.street.view_embedder import EmbeddingStorage, ViewEmbedder
from groundsight.geometry.linking import INSIDE_VIEW_SCORE
from groundsight.geometry.view_selection import rank_views
from groundsight.models.base import Vectors
from groundsight.models.encoder import Encoder
from groundsight.models.vector_store import VectorStore
from groundsight.schemas import SUBJECT_COLUMNS

ATTEMPTS_PER_VIEW = 4  # views that may be encoded for each accepted view that is requested
_MIN_RELATIVE_SCORE = 0.4  # of an object's best accepted view; worse views only add noise
_MIN_VISIBILITY = 0.5


@dataclass(frozen=True)
class ViewEmbeddings:
    """Accepted views, with a row of `vectors` for each."""

    views: pd.DataFrame
    vectors: Vectors


@dataclass(frozen=True)
class EncodedViews:
    """The result of `select_and_encode_views`.

    Attributes:
        views: The encoded views. `shows` is the visibility score from 0 to 1, and `counts` is
            whether the view is accepted.
        unreadable_reasons: The skip reason of each unreadable picture, by picture_id.
        encoded_count: The number of crops that were not in the cache.
    """

    views: pd.DataFrame
    unreadable_reasons: dict[str, str]
    encoded_count: int


def load_view_embeddings(
    encoded_views: pd.DataFrame, store: VectorStore, encoder: Encoder
) -> ViewEmbeddings:
    """Return the accepted rows of `encoded_views` with their embeddings from `store`."""
    views = encoded_views[encoded_views["counts"]].reset_index(drop=True)
    keys = views["key"].tolist()
    stored = store.get(keys)
    vectors = np.array([stored[key] for key in keys], np.float32)
    return ViewEmbeddings(views, vectors.reshape(len(keys), encoder.checkpoint.embedding_size))


def rank_candidate_views(views: pd.DataFrame, max_views: int) -> pd.DataFrame:
    """Return the views that may be encoded to find `max_views` per object, with their `rank`."""
    return rank_views(views, ATTEMPTS_PER_VIEW * max_views)


def select_and_encode_views(
    views: pd.DataFrame,
    picture_views: pd.DataFrame,
    encoder: Encoder,
    classifier: OcclusionClassifier,
    storage: EmbeddingStorage,
    max_views: int,
) -> EncodedViews:
    """Encode views until each object has `max_views` unoccluded ones, or has no more candidates.

    Args:
        views: Every candidate view of the objects to encode.
        picture_views: Every view in the same pictures, including other objects'. They set the
            decode resolution and the indoor test.
        encoder: The image encoder.
        classifier: Scores whether a crop shows its object.
        storage: The embedding cache and the source of online pictures.
        max_views: The number of accepted views per object.
    """
    ranked = rank_candidate_views(views, max_views)
    picture_views = picture_views[picture_views["picture_id"].isin(ranked["picture_id"])]
    probes = picture_views.loc[picture_views["in_doubt"], views.columns]
    keyed = add_crop_keys(pd.concat([ranked, probes]), picture_views, encoder, storage.vector_cache)
    ranked = keyed[: len(ranked)].astype({"rank": int})
    embedder = ViewEmbedder(keyed, encoder, storage)
    ranked = _resolve_indoor_ambiguity(ranked, keyed[len(ranked) :], embedder, classifier)
    encoded = _encode_until_enough_visible(ranked, embedder, classifier, max_views)
    return EncodedViews(
        encoded.drop(columns="in_doubt"), embedder.unreadable_reasons, embedder.encoded_count
    )


def _resolve_indoor_ambiguity(
    views: pd.DataFrame,
    probes: pd.DataFrame,
    embedder: ViewEmbedder,
    classifier: OcclusionClassifier,
) -> pd.DataFrame:
    """For a camera just inside a footprint, keep the inside views only if they show a room."""
    probes = _embed_views(probes, embedder, "Detecting indoor pictures")
    scored = probes.assign(score=classifier.score_indoor_scene(embedder.stack_embeddings(probes)))
    is_room = scored.groupby("picture_id")["score"].mean() >= 0.5
    return views[views["in_doubt"] == views["picture_id"].isin(is_room.index[is_room])]


def _encode_until_enough_visible(
    views: pd.DataFrame, embedder: ViewEmbedder, classifier: OcclusionClassifier, max_views: int
) -> pd.DataFrame:
    """Encode in rounds. Each round takes the next-ranked views of objects that need more."""
    score = views["score"].mask(views["inside"], INSIDE_VIEW_SCORE)
    views = views.assign(shows=np.nan, room_score=np.nan, score=score)
    object_ids, is_redundant = views["object_id"], views["spare"]
    is_untried = pd.Series(True, index=views.index)
    description = "Encoding the best views"
    while True:
        is_accepted = views["shows"] >= _MIN_VISIBILITY
        best_score = views["score"].where(is_accepted, 0).groupby(object_ids).transform("max")
        is_eligible = is_untried & (views["score"] >= _MIN_RELATIVE_SCORE * best_score)
        # One redundant picture is tried at a time, and only for an object that no other shows.
        has_other = (
            (is_accepted | (is_eligible & ~is_redundant)).groupby(object_ids).transform("any")
        )
        is_eligible &= ~is_redundant | (
            ~has_other & (is_eligible.groupby(object_ids).cumsum() == 1)
        )
        missing_count = max_views - is_accepted.groupby(object_ids).transform("sum")
        is_next = is_eligible & (is_eligible.groupby(object_ids).cumsum() <= missing_count)
        if not is_next.any():
            return views.assign(counts=is_accepted)[views["shows"].notna()]
        is_untried &= ~is_next
        embedded = _embed_views(views[is_next], embedder, description)
        vectors = embedder.stack_embeddings(embedded)
        views.loc[embedded.index, "shows"] = _compute_visibility_scores(
            embedded, vectors, classifier
        )
        views.loc[embedded.index, "room_score"] = classifier.score_indoor_scene(vectors)
        description = "Replacing occluded views"


def _embed_views(views: pd.DataFrame, embedder: ViewEmbedder, description: str) -> pd.DataFrame:
    """Embed `views`, and return those whose pictures could be read."""
    if len(uncached := views[~embedder.compute_embedded_mask(views)]):
        with show_progress(description, len(uncached)) as advance:
            for view_count in embedder.embed_views(uncached):
                advance(view_count)
    return views[embedder.compute_embedded_mask(views)]


def _compute_visibility_scores(
    views: pd.DataFrame, vectors: Vectors, classifier: OcclusionClassifier
) -> pd.Series:
    scores = pd.Series(classifier.score_building_visibility(vectors), index=views.index)
    scores = scores.mask(views["kind"] == "site", classifier.score_site_visibility(vectors))
    scores = scores.mask(
        views["inside"], np.maximum(scores, classifier.score_indoor_scene(vectors))
    )
    was_detected = views.filter(SUBJECT_COLUMNS).notna().any(axis=1)  # by the filter
    return scores.mask(views["indoor"].fillna(False) | was_detected, 1.0)
