"""Labelled rows for local adaptation, and models that are cross-fitted on them by spatial fold."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from groundsight._typing import BoolArray, FloatArray, IndexArray
from groundsight.errors import InputError
from groundsight.evidence.context.blocks import FOLD_COUNT, NO_FOLD, assign_folds
from groundsight.evidence.context.forest import Matrix, build_matrix


class Sample(NamedTuple):
    """Labelled rows in an order that depends only on their content."""

    matrix: Matrix
    targets: FloatArray
    weights: FloatArray
    folds: IndexArray

    def select_rows(self, rows: IndexArray | BoolArray | slice) -> Self:
        """Return the sample of `rows`, given as indices, a mask or a slice."""
        return type(self)(
            self.matrix[rows], self.targets[rows], self.weights[rows], self.folds[rows]
        )


def build_sample(
    features: pd.DataFrame, targets: ArrayLike, blocks: ArrayLike, weights: ArrayLike | None
) -> Sample:
    """Return the rows of positive weight, in pseudo-random order.

    Raises:
        InputError: If an array's length differs from that of `features`, or a weight is invalid.
    """
    weights = np.ones(len(features)) if weights is None else np.asarray(weights, np.float64)
    targets, blocks = np.asarray(targets, np.float64), np.asarray(blocks, np.int64)
    if not targets.shape == blocks.shape == weights.shape == (len(features),):
        raise InputError(
            f"The labels, `blocks` and `weights` must have one value per row of `features` "
            f"({len(features)}), got shapes {targets.shape}, {blocks.shape} and {weights.shape}."
        )
    if not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"`weights` must be finite and at least 0, got {weights[~is_valid][0]}.")
    matrix = build_matrix(features)
    hashes = pd.util.hash_pandas_object(pd.DataFrame(matrix), index=False).to_numpy()
    order = np.lexsort((weights, targets, blocks, hashes))
    return Sample(matrix, targets, weights, assign_folds(blocks)).select_rows(
        order[weights[order] > 0]
    )


def limit_rows(sample: Sample, maximum_count: int) -> Sample:
    """Keep at most `maximum_count` rows per target value, preserving each value's total weight."""
    weights = np.zeros(len(sample.targets))
    for value in np.unique(sample.targets):
        rows = np.flatnonzero(sample.targets == value)
        kept = rows[:maximum_count]
        weights[kept] = (
            sample.weights[kept] * sample.weights[rows].sum() / sample.weights[kept].sum()
        )
    return sample._replace(weights=weights).select_rows(weights > 0)


def fit_folds[Member](
    sample: Sample, fit_member: Callable[[Sample], Member], full_member: Member
) -> dict[int, Member]:
    """Return one member per fold, fitted without that fold, and `full_member` under `NO_FOLD`."""
    return {NO_FOLD: full_member} | {
        fold: fit_member(sample.select_rows(sample.folds != fold))
        if (sample.folds == fold).any()
        else full_member
        for fold in range(FOLD_COUNT)
    }


def iterate_folds(folds: ArrayLike | None, row_count: int) -> Iterator[tuple[int, IndexArray]]:
    """Yield each value of `folds` with its rows. None stands for `NO_FOLD` in every row.

    Raises:
        InputError: If `folds` does not hold one valid fold per row.
    """
    folds = np.full(row_count, NO_FOLD) if folds is None else np.asarray(folds)
    if folds.shape != (row_count,) or not np.isin(folds, range(NO_FOLD, FOLD_COUNT)).all():
        raise InputError(
            f"`folds` must hold {row_count} integers from {NO_FOLD} to {FOLD_COUNT - 1}, "
            f"got {folds!r}. Compute them with `assign_folds`."
        )
    for fold in np.unique(folds):
        yield int(fold), np.flatnonzero(folds == fold)
