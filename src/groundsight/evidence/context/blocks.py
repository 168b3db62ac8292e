"""Spatial blocks of about 500 m, and their cross-validation folds."""

import numpy as np
import shapely
from numpy.typing import NDArray

from groundsight._typing import BoolArray, IndexArray

BLOCK_COLUMN = "block"
FOLD_COUNT = 4
NO_FOLD = -1  # selects the model that was fitted on all folds

_BLOCK_DEG = 500 / 111_320


def compute_blocks(geometries: NDArray[np.object_]) -> NDArray[np.int64]:
    """Return the id of the block that holds the south-west corner of each WGS 84 geometry."""
    west, south, _, _ = shapely.bounds(geometries).T
    rows = np.floor((south + 90) / _BLOCK_DEG)
    scale = np.cos(np.radians((rows + 0.5) * _BLOCK_DEG - 90))
    columns = np.floor((west + 180) % 360 * scale / _BLOCK_DEG)
    return np.asarray((rows.astype(np.int64) << 20) + columns.astype(np.int64))


def assign_folds(blocks: NDArray[np.int64]) -> IndexArray:
    """Return the fold of each block id, in [0, `FOLD_COUNT`). It depends on the id alone."""
    hashes = blocks.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.asarray((hashes >> np.uint64(40)) % np.uint64(FOLD_COUNT), np.intp)


def select_folds(blocks: NDArray[np.int64], is_labelled: BoolArray) -> IndexArray:
    """Return the block's fold for each labelled row, and `NO_FOLD` for any other."""
    return np.where(is_labelled, assign_folds(blocks), NO_FOLD)
