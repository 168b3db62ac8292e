"""Filter step 5: the first building along the camera's heading."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight._typing import BoolArray
from groundsight.geometry.geodesy import compute_search_boxes
from groundsight.geometry.linking import link
from groundsight.geometry.ray_casting import GPS_ERROR_M
from groundsight.options import Rule

_CAMERAS_PER_BATCH = 250_000  # bounds memory use
_PLACEHOLDER_HFOV_DEG = 60.0  # arbitrary: only the centre ray is cast


def find_buildings_in_sight(
    objects: gpd.GeoDataFrame, cameras: pd.DataFrame, range_m: float
) -> pd.DataFrame:
    """Return `object_id` and `distance_m` of the first building within `range_m` of each camera.

    `cameras` has `lon`, `lat`, `heading` and `indoor`. The result uses its index, and omits cameras
    whose heading intersects no building.
    """
    by_latitude = np.argsort(cameras["lat"].to_numpy())  # so each batch is near few buildings
    results = []
    for rows in np.array_split(by_latitude, len(cameras) // _CAMERAS_PER_BATCH + 1):
        batch = cameras.take(rows)
        batch = batch.assign(picture_id=batch.index, hfov=_PLACEHOLDER_HFOV_DEG)
        views = link(objects, batch, Rule.LINE_OF_SIGHT, range_m=range_m)
        index = views["picture_id"].astype("int64[pyarrow]").to_numpy(np.int64)
        results.append(views[["object_id", "distance_m"]].set_axis(index))
    return pd.concat(results)


def compute_building_in_range_mask(
    objects: gpd.GeoDataFrame, cameras: pd.DataFrame, range_m: float
) -> BoolArray:
    """Return a conservative mask: false only where no building is within `range_m`."""
    lon, lat = cameras["lon"].to_numpy(), cameras["lat"].to_numpy()
    cell_indices, boxes, box_cell_indices = compute_search_boxes(
        lon, lat, range_m + 2 * GPS_ERROR_M
    )
    buildings = np.asarray(objects.geometry.array)[objects["blocks_view"].to_numpy(bool)]
    return np.isin(cell_indices, box_cell_indices[shapely.STRtree(boxes).query(buildings)[1]])
