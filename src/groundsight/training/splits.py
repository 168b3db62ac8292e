"""Assignment of objects to class-stratified folds that keep neighbouring objects together."""

import numpy as np
import pandas as pd

from groundsight._typing import IndexArray
from groundsight.training.dataset import Dataset, compute_shared_picture_mask
from groundsight.training.options import FOLD_COUNT

_BLOCK_SIDES_DEG = (0.01, 0.005, 0.0025, 0.00125, 0.000625)  # from about 1 km down to 70 m
_MIN_BLOCK_COUNT = 4 * FOLD_COUNT
_MAX_SAME_OBJECT_OFFSET_DEG = (
    0.01  # objects with the same id but further apart are different objects
)


def assign_spatial_blocks(objects: pd.DataFrame) -> IndexArray:
    """Return each object's cell index in the coarsest grid with `_MIN_BLOCK_COUNT` occupied cells.

    The finest grid is the fallback. An object without coordinates forms its own block.
    """
    coordinates = objects[["lon", "lat"]].to_numpy(float)
    lacks_coordinates = np.isnan(coordinates).any(axis=1)
    singleton_ids = np.where(lacks_coordinates, np.arange(len(objects)), -1)
    for side_deg in _BLOCK_SIDES_DEG:
        cells = np.column_stack([np.floor(np.nan_to_num(coordinates) / side_deg), singleton_ids])
        blocks = np.unique(cells, axis=0, return_inverse=True)[1]
        if blocks.max() + 1 >= _MIN_BLOCK_COUNT:
            break
    return blocks


def assign_stratified_group_folds(labels: IndexArray, groups: IndexArray, seed: int) -> IndexArray:
    """Return a fold index per object, such that no group is split.

    Groups are assigned largest first, each to the fold where its classes are least represented.
    """
    counts = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(counts, (groups, labels), 1)
    fractions = counts / np.maximum(counts.sum(axis=0), 1)
    # The extra column balances fold sizes when the class distribution is a tie.
    fractions = np.column_stack([fractions, counts.sum(axis=1) / len(labels) / 100])
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    fold_totals = np.zeros((FOLD_COUNT, fractions.shape[1]))
    folds = np.zeros(len(counts), np.intp)
    for group in shuffled[np.argsort(-fractions[shuffled, -1], kind="stable")]:
        folds[group] = fold = np.argmin(fold_totals @ fractions[group])
        fold_totals[fold] += fractions[group]
    return folds[groups]


def find_overlapping_objects(data: Dataset, other: Dataset) -> pd.Index:
    """Return the ids of the objects in `data` that share an id or a picture with `other`."""
    ids = data.objects.index.intersection(other.objects.index)
    coordinates, other_coordinates = (
        dataset.objects.loc[ids, ["lon", "lat"]] for dataset in (data, other)
    )
    is_distant = ((coordinates - other_coordinates).abs() > _MAX_SAME_OBJECT_OFFSET_DEG).any(axis=1)
    shared_picture_ids = data.views.loc[
        compute_shared_picture_mask(data.views, other.views), "object_id"
    ]
    return ids[~is_distant].union(shared_picture_ids.unique())
