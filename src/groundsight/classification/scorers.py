"""Scorers for a map: a saved model, a head trained on the map's labels, or zero-shot.

A scorer is created once from a sample of the map, and then applied to each batch of objects.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from groundsight._typing import IndexArray
from groundsight.classification.head_training import train_head
from groundsight.classification.linear_head import (
    LinearHead,
    PooledFeatures,
    deserialize_head,
    pool_views,
)
from groundsight.classification.zero_shot import compute_zero_shot_scores
from groundsight.errors import InputError
from groundsight.models.encoder import Encoder
from groundsight.training.dataset import Dataset, compute_allowed_class_mask, select_trainable_ids
from groundsight.training.options import Method
from groundsight.training.serialization import ModelCard, compute_object_keys, read_model_arrays

MIN_LABEL_COUNT = 30  # cross-validation is uninformative with fewer labels
_MIN_CALIBRATION_LABEL_COUNT = 100
_MAX_UNTRAINED_FRACTION = 0.1  # of objects predicted as a class without training labels


@dataclass(frozen=True)
class Scorer:
    """A scoring function, and a description of its method."""

    # returns one row per object and one column per class
    scores: Callable[[Dataset], pd.DataFrame]
    method: str
    confidence: str = "score"  # or "probability" if calibrated on labels of this map
    cross_validation: dict[str, Any] | None = None  # set if a head was cross-validated

    @property
    def summary(self) -> dict[str, Any]:
        """All fields except `scores`, for the command summary."""
        return {name: value for name, value in vars(self).items() if name != "scores"}


def create_zero_shot_scorer(encoder: Encoder) -> Scorer:
    """Return a scorer that uses only the class prompts."""
    return Scorer(
        lambda data: compute_zero_shot_scores(data.view_embeddings, data.classes, encoder),
        Method.ZERO_SHOT,
    )


def select_scorer_by_cross_validation(
    sample: Dataset, representative_ids: pd.Index, encoder: Encoder
) -> Scorer:
    """Train a head on `sample`.

    Return its scorer if it outperforms zero-shot, else zero-shot's. `representative_ids` are the
    objects of `sample` that were drawn independently of their labels.
    """
    ids = select_trainable_ids(sample.objects)
    if len(ids) < MIN_LABEL_COUNT or sample.objects.loc[ids, "label"].nunique() < 2:
        return create_zero_shot_scorer(encoder)
    trained = train_head(sample.select_objects(ids), encoder, seed=0)
    fold_by_id = pd.Series(trained.folds, trained.objects.ids)

    def get_folds(objects: pd.DataFrame) -> IndexArray:
        return np.asarray(fold_by_id.reindex(objects.index, fill_value=-1))

    scorer = _create_head_scorer(trained.head, sample, representative_ids, get_folds, encoder)
    cross_validation = trained.summarize_cross_validation(
        scorer.scores(sample.select_objects(ids)).to_numpy()
    )
    is_more_accurate = cross_validation["head_accuracy"] > cross_validation["zero_shot_accuracy"]
    selected = (
        scorer
        if is_more_accurate and trained.is_better_than_zero_shot()
        else create_zero_shot_scorer(encoder)
    )
    return replace(selected, cross_validation=cross_validation)


def load_head_scorer(
    sample: Dataset,
    representative_ids: pd.Index,
    card: ModelCard,
    directory: Path,
    encoder: Encoder,
) -> Scorer:
    """Return a scorer for the head saved in `directory`, with class priors fitted to `sample`.

    `representative_ids` is as in `select_scorer_by_cross_validation`. Raise ModelError if the
    weights are corrupt.
    """

    def get_folds(objects: pd.DataFrame) -> IndexArray:
        return np.array(
            [card.trained_on.get(key, -1) for key in compute_object_keys(objects)], np.intp
        )

    head = deserialize_head(read_model_arrays(directory, card))
    # saved untrained, as it did not outperform zero-shot
    if not head.full_parameters.shares.any():
        return create_zero_shot_scorer(encoder)
    scorer = _create_head_scorer(head, sample, representative_ids, get_folds, encoder)
    # Cross-validation results from another area do not apply to this map.
    is_same_area = (get_folds(sample.objects) >= 0).any()
    return replace(scorer, cross_validation=card.cross_validation if is_same_area else None)


def _create_head_scorer(
    head: LinearHead,
    sample: Dataset,
    representative_ids: pd.Index,
    get_folds: Callable[[pd.DataFrame], IndexArray],
    encoder: Encoder,
) -> Scorer:
    def pool_objects(data: Dataset) -> tuple[PooledFeatures, IndexArray]:
        objects = pool_views(data.view_embeddings, data.objects["kind"], data.classes, encoder)
        return objects, get_folds(data.objects.loc[objects.ids])

    representative = pool_objects(sample.select_objects(representative_ids))
    score_features = head.create_area_scorer(*representative)

    def predict_scores(data: Dataset) -> pd.DataFrame:
        objects, folds = pool_objects(data)
        return objects.build_score_table(score_features(objects, folds), data.classes)

    untrained_fraction = (
        head.full_parameters.shares[score_features(*representative).argmax(axis=1)] == 0
    ).mean()
    local_label_count = (get_folds(sample.objects) >= 0).sum()
    is_calibrated = (
        local_label_count >= _MIN_CALIBRATION_LABEL_COUNT
        and untrained_fraction <= _MAX_UNTRAINED_FRACTION
    )
    return Scorer(predict_scores, Method.HEAD, "probability" if is_calibrated else "score")


def load_cnn_scorer(card: ModelCard, directory: Path, device: str) -> Scorer:
    """Return a scorer for the CNN saved in `directory`.

    Raise ModelError for corrupt weights. The scorer raises InputError for a dataset without
    readable pictures.
    """
    from groundsight.baselines.cnn import deserialize_cnn_ensemble

    ensemble = deserialize_cnn_ensemble(card, read_model_arrays(directory, card), device)

    def predict_scores(data: Dataset) -> pd.DataFrame:
        if data.views.empty:
            raise InputError(
                f"The {card.method} model needs the picture files, but none can be read. "
                "Restore them."
            )
        scores = ensemble.predict(data).objects
        kinds = data.objects.loc[scores.index, "kind"]
        scores = scores.clip(lower=1e-300) * compute_allowed_class_mask(kinds, data.classes)
        return scores.div(scores.sum(axis=1), axis=0)

    return Scorer(predict_scores, card.method)
