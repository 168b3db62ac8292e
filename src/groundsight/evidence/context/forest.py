"""Boosted trees as plain arrays, with compiled prediction and per-feature attribution."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groundsight._typing import FloatArray
from groundsight.evidence.context.columns import FEATURE_COLUMNS
from groundsight.geometry.compilation import compile_kernel

type Matrix = NDArray[np.float32]

MISSING_VALUE = -1e6  # below every feature value, so that trees need no rule for NaN
_BLOCK_ROW_COUNT = 64


class Forest(NamedTuple):
    """Additive trees. Tree `t` adds to output `t % len(intercepts)`.

    A row moves from `node` to `children[node] + (row[features[node]] > thresholds[node])`.
    A leaf is its own child and has an infinite threshold.
    """

    intercepts: FloatArray
    roots: NDArray[np.uint32]
    depths: NDArray[np.uint32]
    children: NDArray[np.uint32]
    features: NDArray[np.uint32]
    thresholds: Matrix
    values: Matrix  # for an internal node, the mean over its training rows


def build_matrix(features: pd.DataFrame) -> Matrix:
    """Return `FEATURE_COLUMNS` of `features` as the row-major input of a `Forest`."""
    matrix = np.array(features[list(FEATURE_COLUMNS)].to_numpy(np.float32), order="C")
    matrix[np.isnan(matrix)] = MISSING_VALUE
    return matrix


@compile_kernel
def predict_scores(forest: Forest, matrix: Matrix) -> FloatArray:
    """Return the raw scores of `forest`: one row per row of `matrix`, one column per output."""
    output_count = len(forest.intercepts)
    scores = np.zeros((len(matrix), output_count)) + forest.intercepts
    children, features, thresholds = forest.children, forest.features, forest.thresholds
    nodes = np.empty(_BLOCK_ROW_COUNT, np.uint32)
    # The innermost loop is over rows and has no branch, so that its memory loads overlap.
    for start in range(0, len(matrix), _BLOCK_ROW_COUNT):
        block = matrix[start : start + _BLOCK_ROW_COUNT]
        for tree in range(len(forest.roots)):
            nodes[:] = forest.roots[tree]
            for _ in range(forest.depths[tree]):
                for row in range(len(block)):
                    node = nodes[row]
                    nodes[row] = children[node] + (block[row, features[node]] > thresholds[node])
            output = tree % output_count
            for row in range(len(block)):
                scores[start + row, output] += forest.values[nodes[row]]
    return scores


@compile_kernel
def attribute_scores(forest: Forest, matrix: Matrix, output: int) -> Matrix:
    """Return each feature's contribution to the score `output`, for each row of `matrix`.

    Each split on a row's path is credited with the change of the node value (Saabas's method).
    """
    contributions = np.zeros(matrix.shape, np.float32)
    children, features, thresholds = forest.children, forest.features, forest.thresholds
    nodes = np.empty(_BLOCK_ROW_COUNT, np.uint32)
    for start in range(0, len(matrix), _BLOCK_ROW_COUNT):
        block = matrix[start : start + _BLOCK_ROW_COUNT]
        totals = contributions[start : start + _BLOCK_ROW_COUNT]
        for tree in range(output, len(forest.roots), len(forest.intercepts)):
            nodes[:] = forest.roots[tree]
            for _ in range(forest.depths[tree]):
                for row in range(len(block)):
                    node = nodes[row]
                    feature = features[node]
                    nodes[row] = children[node] + (block[row, feature] > thresholds[node])
                    totals[row, feature] += forest.values[nodes[row]] - forest.values[node]
    return contributions
