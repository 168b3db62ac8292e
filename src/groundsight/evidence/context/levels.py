"""Estimating the number of levels, with optional adaptation to local values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from groundsight._typing import FloatArray
from groundsight.evidence.context.boosting import fit_forest
from groundsight.evidence.context.forest import Forest, Matrix, build_matrix, predict_scores
from groundsight.evidence.context.model import ContextModel
from groundsight.evidence.context.samples import Sample, build_sample, fit_folds, iterate_folds

MINIMUM_LEVELS_COUNT = 30

_MAXIMUM_ROW_COUNT = 10_000
_PARAMETERS = {
    "objective": "huber",
    "alpha": 0.2,
    "num_iterations": 120,
    "learning_rate": 0.12,
    "num_leaves": 16,
    "max_depth": 6,
    "min_data_in_leaf": 8,
    "lambda_l2": 5.0,
    "feature_fraction": 0.25,
}


@dataclass(frozen=True)
class LocalLevelsModel:
    """Corrections of the logarithm of the levels, by the fold that they were not trained on."""

    corrections: dict[int, Forest | None]


def fit_local_levels(
    features: pd.DataFrame,
    levels: ArrayLike,
    blocks: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    prior: ContextModel,
) -> LocalLevelsModel | None:
    """Learn from buildings whose levels are known. The order of the rows does not matter.

    Args:
        features: Context features of those buildings.
        levels: Their levels above ground. Rows with NaN or less than 1 are ignored.
        blocks: Their spatial blocks, from `compute_blocks`.
        weights: 1 (the default) for a reliable value, less for an uncertain one.
        prior: The shipped model. Levels do not depend on the class set.

    Returns:
        None if there are fewer than `MINIMUM_LEVELS_COUNT` usable rows.
    """

    def fit_member(subset: Sample) -> Forest | None:
        if len(subset.targets) < MINIMUM_LEVELS_COUNT:
            return None
        matrix, targets, row_weights, _ = subset.select_rows(slice(_MAXIMUM_ROW_COUNT))
        scores = predict_scores(prior.levels, matrix)
        matrix = _append_scores(matrix, scores)
        return fit_forest(matrix, np.log(targets), row_weights, scores, _PARAMETERS)

    sample = build_sample(features, levels, blocks, weights)
    sample = sample.select_rows(np.isfinite(sample.targets) & (sample.targets >= 1))
    if (full_member := fit_member(sample)) is None:
        return None
    return LocalLevelsModel(fit_folds(sample, fit_member, full_member))


def predict_levels(
    features: pd.DataFrame,
    prior: ContextModel,
    local: LocalLevelsModel | None = None,
    folds: ArrayLike | None = None,
) -> FloatArray:
    """Return each building's estimated levels: a conditional median, whole and at least 1.

    Args:
        features: Context features.
        prior: The shipped model.
        local: The result of `fit_local_levels` with the same `prior`.
        folds: As in `predict_uses`.
    """
    matrix = build_matrix(features)
    scores = predict_scores(prior.levels, matrix)
    for fold, rows in iterate_folds(folds, len(matrix)):
        if local is not None and (forest := local.corrections[fold]) is not None:
            scores[rows] += predict_scores(forest, _append_scores(matrix[rows], scores[rows]))
    return np.maximum(np.rint(np.exp(scores[:, 0])), 1.0)


def _append_scores(matrix: Matrix, scores: FloatArray) -> Matrix:
    return np.concatenate([matrix, scores], axis=1, dtype=np.float32)
