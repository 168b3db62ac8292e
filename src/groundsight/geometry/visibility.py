"""Multithreaded ray casting over tables of objects and pictures."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight._concurrency import count_usable_cores
from groundsight._typing import FloatArray, IndexArray
from groundsight.geometry import ray_casting
from groundsight.geometry.geodesy import compute_metres_per_degree, compute_search_boxes

_RAY_STEP_DEG = 0.5
_MIN_RAY_COUNT = 120  # a narrow field of view needs a finer angular step
_CAMERAS_PER_TASK = 4096


def find_visible_segments(
    objects: gpd.GeoDataFrame,
    pictures: pd.DataFrame,
    range_m: float,
    transform_batch: Callable[[pd.DataFrame], pd.DataFrame],
    *,
    centre_ray_only: bool = False,
) -> pd.DataFrame:
    """Return the unoccluded segments within `range_m` of each camera, in the order of `pictures`.

    `transform_batch` is applied to each batch on a worker thread, and its results are concatenated.
    It receives one row per segment: `picture` and `object` (row indices), `from_deg` and `to_deg`
    (clockwise from the heading), `distance_m` (nearest point), `typical_distance_m` (harmonic
    mean), `facing` (1 frontal, 0 edge-on) and `inside`. With `centre_ray_only`, each camera casts a
    single ray along its heading.
    """
    lon, lat = (pictures[axis].to_numpy(np.float64, copy=True) for axis in ("lon", "lat"))
    cell_indices, boxes, box_cell_indices = compute_search_boxes(
        lon, lat, range_m + 2 * ray_casting.GPS_ERROR_M
    )
    box_indices, object_indices = shapely.STRtree(objects.geometry.array).query(boxes)
    # Sort by object index instead of tree order, so that coincident walls tie identically in every
    # tile.
    pairs = np.sort(box_cell_indices[box_indices] * len(objects) + object_indices)
    pair_cell_indices, object_indices = np.divmod(
        pairs[np.diff(pairs, prepend=-1) > 0], len(objects)
    )
    cell_offsets = np.searchsorted(pair_cell_indices, np.arange(cell_indices.max(initial=-1) + 2))
    is_in_range = np.bincount(object_indices, minlength=len(objects)) > 0
    object_rows, cell_objects = (
        np.flatnonzero(is_in_range),
        (np.cumsum(is_in_range) - 1)[object_indices],
    )
    outlines = _build_outline_arrays(objects, object_rows)

    hfov_deg = pictures["hfov"].to_numpy(np.float64)
    ray_counts = np.maximum(np.ceil(hfov_deg / _RAY_STEP_DEG), _MIN_RAY_COUNT).astype(np.intp)
    if centre_ray_only:
        hfov_deg, ray_counts = np.full_like(hfov_deg, _RAY_STEP_DEG), np.ones_like(ray_counts)
    cameras = ray_casting.CameraArrays(
        lon,
        lat,
        *compute_metres_per_degree(lat),
        np.radians(pictures["heading"].to_numpy(np.float64)),
        np.radians(hfov_deg),
        ray_counts,
        pictures["indoor"].to_numpy(bool, na_value=False, copy=True),
        ~pictures["indoor"].to_numpy(bool, na_value=True),
        cell_indices,
    )

    def process_batch(start_index: int) -> pd.DataFrame:
        camera_indices = np.arange(
            start_index, min(start_index + _CAMERAS_PER_TASK, len(cell_indices))
        )
        rows = ray_casting.cast_rays(
            outlines, cameras, camera_indices, cell_offsets, cell_objects, float(range_m)
        )
        return transform_batch(_build_segment_table(rows, object_rows))

    with ThreadPoolExecutor(count_usable_cores()) as pool:
        batches = pool.map(process_batch, range(0, max(len(cell_indices), 1), _CAMERAS_PER_TASK))
        return pd.concat(batches, ignore_index=True)


def _build_outline_arrays(objects: gpd.GeoDataFrame, rows: IndexArray) -> ray_casting.OutlineArrays:
    geometries = np.asarray(objects.geometry.array)[rows]
    corners = shapely.get_coordinates(geometries)
    corner_offsets = np.concatenate(
        [[0], np.cumsum(shapely.get_num_coordinates(geometries), dtype=np.intp)]
    )
    flags = (objects["kind"] == "building", objects["blocks_view"], objects["underground"])
    is_building, blocks_view, underground = (flag.to_numpy(bool)[rows] for flag in flags)
    is_wall_end, bounds = ray_casting.index_rings(corners, corner_offsets)
    return ray_casting.OutlineArrays(
        corners, corner_offsets, is_wall_end, bounds, is_building, blocks_view, underground
    )


def _build_segment_table(rows: FloatArray, object_rows: IndexArray) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "picture": rows[:, ray_casting.CAMERA_COLUMN].astype(np.intp),
            "object": object_rows[rows[:, ray_casting.OBJECT_COLUMN].astype(np.intp)],
            "from_deg": np.degrees(rows[:, ray_casting.FROM_RAD_COLUMN]),
            "to_deg": np.degrees(rows[:, ray_casting.TO_RAD_COLUMN]),
            "distance_m": rows[:, ray_casting.NEAREST_M_COLUMN],
            "typical_distance_m": rows[:, ray_casting.TYPICAL_M_COLUMN],
            "facing": rows[:, ray_casting.FACING_COLUMN],
            "inside": rows[:, ray_casting.INSIDE_COLUMN] > 0,
        }
    )
