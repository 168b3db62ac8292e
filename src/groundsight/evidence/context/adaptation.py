"""Learning uses from local labels: as a correction of the shipped model, or from scratch.

Labels are not a random sample: mappers label some classes far more often than others. The class
intercepts that best fit the labels absorb this selection while the trees are fitted, and only a
bounded part of them is kept for prediction. Labels that lack a common class teach nothing.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax

from groundsight._typing import FloatArray
from groundsight.errors import InputError
from groundsight.evidence.context.boosting import fit_forest
from groundsight.evidence.context.forest import Forest, predict_scores
from groundsight.evidence.context.model import (
    CLASS_GROUPS,
    CLASS_NAMES,
    ContextModel,
    mask_other_groups,
    predict_group_scores,
)
from groundsight.evidence.context.samples import Sample, build_sample, fit_folds, limit_rows

MINIMUM_LABEL_COUNT = 20

_MAXIMUM_SHIFT = 0.4  # of a class logit, by the intercepts
_PRESENCE_RATIOS = (0.1, 0.4)  # labelled / expected weight at which a class is absent; present
_MAXIMUM_ABSENT_SHARE = 0.3  # of the expected weight, at which the labels are ignored
_MAXIMUM_ROWS_PER_CLASS = 2500
_GROUP_PARAMETERS = {
    "num_iterations": 60,
    "learning_rate": 0.12,
    "num_leaves": 16,
    "max_depth": 6,
    "min_data_in_leaf": 8,
    "lambda_l2": 8.0,
    "feature_fraction": 0.2,
    "max_delta_step": 2.0,
}
_CLASS_PARAMETERS = _GROUP_PARAMETERS | {"num_iterations": 15, "num_leaves": 6, "max_depth": 3}


class Correction(NamedTuple):
    """Forests whose scores are added to those of the shipped model; None adds nothing.

    Without a shipped model, `groups` has one output per class and `classes` is None.
    """

    groups: Forest | None
    classes: Forest | None


@dataclass(frozen=True)
class LocalUseModel:
    """Corrections by the fold that they were not trained on, and the width of the class set."""

    corrections: dict[int, Correction]
    class_count: int


def fit_local_uses(
    features: pd.DataFrame,
    class_indices: ArrayLike,
    blocks: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    prior: ContextModel | None,
    class_count: int = len(CLASS_NAMES),
) -> LocalUseModel | None:
    """Learn from local labels. The result does not depend on the order of the rows.

    Args:
        features: Context features of the labelled buildings.
        class_indices: Their main uses, as indices into `CLASS_NAMES` or the user's class set.
        blocks: Their spatial blocks, from `compute_blocks`.
        weights: 1 (the default) for a reliable label, less for an uncertain one.
        prior: The shipped model, or None for a user's class set.
        class_count: Number of classes in the user's class set.

    Returns:
        None if there are fewer than `MINIMUM_LABEL_COUNT` labels; if they contradict `prior` by
        lacking a common group; or, without `prior`, if they are all of one class.

    Raises:
        InputError: If a class index is out of range, or the arrays differ in length.
    """
    sample = build_sample(features, class_indices, blocks, weights)
    class_count = class_count if prior is None else len(CLASS_NAMES)
    if not (is_valid := np.isin(sample.targets, range(class_count))).all():
        raise InputError(
            f"`class_indices` must be integers from 0 to {class_count - 1}, "
            f"got {sample.targets[~is_valid][0]:g}."
        )
    if len(sample.targets) < MINIMUM_LABEL_COUNT:
        return None
    if prior is not None:
        fit_member = functools.partial(_fit_correction, prior=prior)
    elif np.ptp(sample.targets) > 0:
        fit_member = functools.partial(_fit_from_scratch, class_count=class_count)
    else:
        return None
    full_member = fit_member(sample)
    if full_member.groups is None:
        return None
    return LocalUseModel(fit_folds(sample, fit_member, full_member), class_count)


def _fit_from_scratch(sample: Sample, class_count: int) -> Correction:
    sample = limit_rows(sample, _MAXIMUM_ROWS_PER_CLASS)
    if len(sample.targets) < 2:
        return Correction(None, None)
    intercepts = np.log(np.bincount(sample.targets.astype(int), sample.weights, class_count) + 0.1)
    scores = np.tile(intercepts, (len(sample.targets), 1))
    forest = fit_forest(sample.matrix, sample.targets, sample.weights, scores, _GROUP_PARAMETERS)
    return Correction(forest._replace(intercepts=intercepts), None)


def _fit_correction(sample: Sample, prior: ContextModel) -> Correction:
    sample = limit_rows(sample, _MAXIMUM_ROWS_PER_CLASS)
    groups = CLASS_GROUPS[sample.targets.astype(int)]
    group_scores = predict_group_scores(prior, sample.matrix)
    group_forest = _fit_residuals(
        sample._replace(targets=groups.astype(float)), group_scores, _GROUP_PARAMETERS
    )
    sample = sample.select_rows(np.bincount(CLASS_GROUPS)[groups] > 1)
    class_scores = mask_other_groups(
        predict_scores(prior.classes, sample.matrix), sample.targets.astype(int)
    )
    return Correction(group_forest, _fit_residuals(sample, class_scores, _CLASS_PARAMETERS))


def _fit_residuals(
    sample: Sample, scores: FloatArray, parameters: dict[str, float]
) -> Forest | None:
    """Fit a forest to add to the logits `scores`, or return None if the labels are unusable."""
    if len(sample.targets) < MINIMUM_LABEL_COUNT // 2:
        return None
    observed = np.bincount(sample.targets.astype(int), sample.weights, scores.shape[1])
    expected = sample.weights @ softmax(scores, axis=1)
    presence = np.interp((observed + 1) / (expected + 1), _PRESENCE_RATIOS, (0, 1))
    absent_share = (1 - presence) @ expected / expected.sum()
    strength = min(2 - 2 * absent_share / _MAXIMUM_ABSENT_SHARE, 1.0)
    if strength <= 0:
        return None
    shifts = _fit_intercepts(scores, sample.weights, observed)
    forest = fit_forest(sample.matrix, sample.targets, sample.weights, scores + shifts, parameters)
    return forest._replace(
        intercepts=strength * presence * np.clip(shifts, -_MAXIMUM_SHIFT, _MAXIMUM_SHIFT),
        values=forest.values * np.float32(strength),
    )


def _fit_intercepts(scores: FloatArray, weights: FloatArray, observed: FloatArray) -> FloatArray:
    """Return the logit shifts under which the expected class weights match `observed`.

    Uses iterative scaling, with a pseudo-count that draws rare classes towards no shift.
    """
    probabilities, factors = softmax(scores, axis=1), np.ones(scores.shape[1])
    for _ in range(100):
        factors = (observed + 3) / (weights / (probabilities @ factors) @ probabilities + 3)
        factors /= np.exp(observed @ np.log(factors) / observed.sum())
    return np.log(factors)
