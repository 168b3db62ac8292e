"""Class log-probabilities from context features."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from groundsight._typing import FloatArray
from groundsight.errors import InputError
from groundsight.evidence.context.adaptation import LocalUseModel
from groundsight.evidence.context.forest import build_matrix, predict_scores
from groundsight.evidence.context.model import ContextModel, combine_scores, predict_group_scores
from groundsight.evidence.context.samples import iterate_folds


def predict_uses(
    features: pd.DataFrame,
    prior: ContextModel | None,
    local: LocalUseModel | None = None,
    folds: ArrayLike | None = None,
) -> FloatArray:
    """Return natural log-probabilities, one row per building and one column per class.

    Args:
        features: Context features.
        prior: The shipped model, for `CLASS_NAMES`; or None for a user's class set.
        local: The result of `fit_local_uses` with the same `prior`.
        folds: For a building that `local` may have been trained on, the fold of its block from
            `assign_folds`, which gives an out-of-fold prediction; `NO_FOLD` for any other.

    Raises:
        InputError: If both `prior` and `local` are None.
    """
    matrix = build_matrix(features)
    if prior is not None:
        scores = [predict_group_scores(prior, matrix), predict_scores(prior.classes, matrix)]
    elif local is not None:
        scores = [np.zeros((len(matrix), local.class_count))]
    else:
        raise InputError("`prior` and `local` are both None; at least one model is required.")
    for fold, rows in iterate_folds(folds, len(matrix)):
        for total, forest in zip(scores, local.corrections[fold] if local else (), strict=False):
            if forest is not None:
                total[rows] += predict_scores(forest, matrix[rows])
    return combine_scores(*scores) if prior else np.asarray(log_softmax(scores[0], axis=1))
