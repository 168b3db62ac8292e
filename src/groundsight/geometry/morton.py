"""Morton (Z-order) codes, and partitioning of a region into compact tiles of similar workload.

Codes that differ only in their lowest `2 * bits` bits form a square cell. A tile is a contiguous
range of whole cells. Tables store the code in a column named `place`.
"""

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

type MortonCodeArray = NDArray[np.int64]

_BITS_PER_AXIS = 24  # over 512°, so the resolution is about 3 m
STREET_CELL_BITS = 7  # a cell of 1/256°, 430 m from south to north
DISTRICT_CELL_BITS = 11  # 1/16°, 7 km


def compute_morton_codes(lon: ArrayLike, lat: ArrayLike) -> MortonCodeArray:
    """Return the Morton code of each WGS 84 position."""
    grid_coordinates = (np.array([lon, lat], np.float64) + 256) * (2**_BITS_PER_AXIS / 512)
    interleaved = grid_coordinates.astype(np.int64)
    for shift in (16, 8, 4, 2, 1):  # inserts a zero bit between adjacent bits
        mask = sum(1 << bit for bit in range(63) if not bit & shift)
        interleaved = (interleaved | interleaved << shift) & mask
    return np.asarray(interleaved[0] | interleaved[1] << 1)


def compute_shape_morton_codes(shapes: ArrayLike) -> MortonCodeArray:
    """Return the Morton code of the centre of each shape's bounding box."""
    west, south, east, north = shapely.bounds(np.asarray(shapes)).T
    return compute_morton_codes((west + east) / 2, (south + north) / 2)


def compute_cell_ids(morton_codes: MortonCodeArray, bits: int) -> MortonCodeArray:
    """Return the ID of each code's cell, whose side is `2**bits` grid steps."""
    return morton_codes >> 2 * bits


def compute_tile_starts(
    morton_codes: MortonCodeArray,
    max_workload: float,
    workloads: ArrayLike = 1,
    *,
    min_cell_bits: int = 0,
    max_cell_bits: int = _BITS_PER_AXIS,
) -> MortonCodeArray:
    """Return the first Morton code of each tile, ascending. `morton_codes` need not be sorted.

    `workloads` gives the cost of each code. A tile's total is at most `max_workload`, unless the
    tile is a single cell of `min_cell_bits`. Each tile lies within one cell of `max_cell_bits`.
    """
    order = np.argsort(morton_codes)
    sorted_codes = morton_codes[order]
    cumulative_workload = np.concatenate(
        [[0], np.cumsum(np.broadcast_to(workloads, morton_codes.shape)[order])]
    )
    tile_starts, first_index = [], 0
    while first_index < len(sorted_codes):
        tile_starts.append(_compute_cell_start(sorted_codes[first_index], min_cell_bits))
        overflow_index = (
            np.searchsorted(
                cumulative_workload, cumulative_workload[first_index] + max_workload, "right"
            )
            - 1
        )
        end_code = _compute_cell_start(sorted_codes[first_index], max_cell_bits) + 4**max_cell_bits
        if overflow_index < len(sorted_codes):
            end_code = min(
                end_code,
                max(
                    _compute_cell_start(sorted_codes[overflow_index], min_cell_bits),
                    tile_starts[-1] + 4**min_cell_bits,
                ),
            )
        first_index = int(np.searchsorted(sorted_codes, end_code))
    return np.array(tile_starts, np.int64)


def find_tile_indices(
    morton_codes: MortonCodeArray, tile_starts: MortonCodeArray
) -> NDArray[np.intp]:
    """Return the index of the tile that contains each code, given `compute_tile_starts`' result."""
    return np.searchsorted(tile_starts, morton_codes, "right") - 1


def _compute_cell_start(morton_code: int, bits: int) -> int:
    return int(morton_code) >> 2 * bits << 2 * bits
