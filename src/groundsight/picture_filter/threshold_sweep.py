"""Macro F1 and the fraction of remaining pictures per threshold value (the paper's Figure 2)."""

from collections.abc import Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from groundsight.classification.classifier import ObjectBatch, UseClassifier, check_selected_model
from groundsight.evidence.street.view_embedder import EmbeddingStorage
from groundsight.geometry.view_selection import build_candidate_views
from groundsight.models.cropping import FULL_IMAGE_BOX
from groundsight.models.vector_store import open_vector_store
from groundsight.options import ZERO_SHOT, ClassifyOptions
from groundsight.picture_filter.content_scores import ContentScorer
from groundsight.picture_filter.options import FilterOptions, Step
from groundsight.schemas import SUBJECT_COLUMNS, VIEW_COLUMNS
from groundsight.taxonomy import ClassSet
from groundsight.training.metrics import compute_metrics

_VALUES_PER_THRESHOLD = 41


def sweep_thresholds(
    pictures: pd.DataFrame, scores: pd.DataFrame, options: FilterOptions, scorer: ContentScorer
) -> pd.DataFrame:
    """Return one row per value of each threshold, with the other three held at `options`.

    `pictures` passed the filter, and has the filter's attributes and each building's `label`.
    `scores` holds the class scores of the labelled pictures, with the same index. The columns are
    `threshold`, `value`, `pictures` and `share` (remaining count and fraction), `labelled` and
    `f1`.
    """
    rows = []
    for name, value, is_remaining in _iterate_threshold_masks(pictures, options, scorer):
        labelled_rows = scores.index[is_remaining[scores.index]]
        f1 = np.nan
        if len(labelled_rows):
            split_ids = pd.Series(0, labelled_rows)
            f1 = compute_metrics(
                scores.loc[labelled_rows], pictures.loc[labelled_rows, "label"], split_ids
            )["macro_f1"]
        rows.append((name, value, is_remaining.sum(), is_remaining.mean(), len(labelled_rows), f1))
    return pd.DataFrame(rows, columns=["threshold", "value", "pictures", "share", "labelled", "f1"])


def _iterate_threshold_masks(
    pictures: pd.DataFrame, options: FilterOptions, scorer: ContentScorer
) -> Iterator[tuple[str, float, pd.Series]]:
    thresholds, is_indoor = options.thresholds, pictures["indoor"].fillna(False).astype(bool)

    def generate_values(first: float, last: float) -> list[float]:
        return list(np.linspace(first, last, _VALUES_PER_THRESHOLD).round(6))

    if Step.SIMILARITY not in options.skip:
        for value in generate_values(thresholds.similarity, 1):
            yield "min_similarity", value, is_indoor | (pictures["similarity"] >= value)
    if Step.DETECTOR not in options.skip:
        # Includes pictures for which the filter skipped the detector.
        boxes = scorer.detect_buildings(pictures[~is_indoor])

        def compute_detection_mask(score: float, size: float) -> pd.Series:
            detected_rows = boxes.index[(boxes["score"] >= score) & (boxes["size"] >= size)]
            return is_indoor | pictures.index.isin(detected_rows)

        for value in generate_values(thresholds.score, 1):
            yield "min_score", value, compute_detection_mask(value, thresholds.size)
        for value in generate_values(thresholds.size, 1):
            yield "min_size", value, compute_detection_mask(thresholds.score, value)
    if pictures["distance_m"].notna().any():
        for value in generate_values(0, options.max_distance_m):
            yield "max_distance_m", value, pictures["distance_m"] <= value


def classify_pictures(
    pictures: pd.DataFrame,
    objects: gpd.GeoDataFrame,
    classes: ClassSet,
    scorer: ContentScorer,
    model: Path | None,
) -> pd.DataFrame:
    """Return class scores by picture index, treating each picture as its building's only view.

    `model` is the directory of a trained model, or None for zero-shot classification.
    """
    vectors = scorer.embed_subjects(pictures)
    if not vectors:
        return pd.DataFrame(columns=classes.names, index=pictures.index[:0])
    pictures = pictures.loc[list(vectors)].fillna(
        dict(zip(SUBJECT_COLUMNS, FULL_IMAGE_BOX, strict=True))
    )
    picture_ids = pictures["picture_id"]
    # Stored column names: `shows` is a view's visibility score, `counts` whether it is accepted.
    constant_columns = {
        "kind": "building",
        "score": 1.0,
        "shows": 1.0,
        "counts": True,
        "inside": False,
    }
    evidence = pictures[["picture_id", "path"]].assign(
        object_id=picture_ids, key=picture_ids, **constant_columns
    )
    picture_objects = (
        objects.set_index("object_id").loc[pictures["object_id"]].reset_index(drop=True)
    )
    picture_objects["object_id"] = picture_ids.array

    def build_views() -> pd.DataFrame:
        full_width_views = evidence.assign(
            x_from=0.0, x_to=1.0, typical_distance_m=pictures["distance_m"]
        )
        files = pd.Series(scorer.source_client.fetch_files(pictures)).map(str)
        links = full_width_views.reindex(columns=list(VIEW_COLUMNS))
        return build_candidate_views(links, picture_objects, pictures.assign(path=files))

    options, batch = (
        ClassifyOptions(model=model or ZERO_SHOT),
        ObjectBatch(picture_objects, evidence, build_views),
    )
    check_selected_model(options, classes, scorer.encoder)
    with open_vector_store(None) as store:
        store.put(picture_ids.tolist(), np.stack(list(vectors.values())))
        scores = UseClassifier(
            [batch], classes, scorer.encoder, EmbeddingStorage(store), options, {}
        ).predict_scores(batch)
    return scores.set_axis(pictures.index[pd.Index(picture_ids).get_indexer(scores.index)])
