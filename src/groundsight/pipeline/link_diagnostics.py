"""Diagnosing why pictures show no object, and the errors that say how to fix it."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight._typing import BoolArray
from groundsight.errors import InputError
from groundsight.geometry.geodesy import compute_search_boxes
from groundsight.schemas import compute_membership_mask, normalize_objects

NEAR_MAP_DISTANCE_M = 300


def require_usable_pictures(pictures: pd.DataFrame) -> None:
    """Raise InputError if `pictures` has no row without a `skip_reason`."""
    if pictures.empty:
        raise InputError("There are no pictures: give a directory or a table that has some.")
    if "skip_reason" in pictures and (pictures["skip_reason"].astype("str").fillna("") != "").all():
        raise InputError(
            f"No picture is usable ({_format_reason_counts(pictures['skip_reason'])}): "
            "give readable pictures with a position, in their metadata or in a table."
        )


def diagnose_unlinked_pictures(
    objects: gpd.GeoDataFrame, pictures: pd.DataFrame, views: pd.DataFrame
) -> pd.Series:
    """Return the skip reason of each of the usable `pictures` that has no view, by picture_id."""
    has_view = compute_membership_mask(pictures["picture_id"], views["picture_id"])
    unlinked = pictures[~has_view].set_index("picture_id")
    reasons = pd.Series("no_position", unlinked.index, "str")
    if len(unlinked := unlinked.dropna(subset=["lon", "lat"])):
        is_near = _compute_near_map_mask(objects, unlinked["lon"], unlinked["lat"])
        reasons_on_map = np.where(unlinked["heading"].isna(), "no_heading", "sees_no_object")
        reasons[unlinked.index] = np.where(is_near, reasons_on_map, "outside_map")
    return reasons


def create_no_links_error(
    objects: gpd.GeoDataFrame, pictures: pd.DataFrame, reasons: pd.Series
) -> InputError:
    """Return the error for a run without any view. `reasons` are by picture_id."""
    if (reasons == "no_heading").any():
        remedy = "give their compass headings in a table"
    elif (reasons == "sees_no_object").any():
        remedy = "check their headings, the rule and the range"
    else:
        cameras = pictures[pictures["picture_id"].isin(reasons.index)].dropna(subset=["lon", "lat"])
        west, south, east, north = normalize_objects(objects).total_bounds
        remedy = (
            f"they lie around longitude {cameras['lon'].median():.3f}, latitude "
            f"{cameras['lat'].median():.3f} and the map spans {west:.3f},{south:.3f},{east:.3f},"
            f"{north:.3f}, so give a map of their area"
        )
        if _compute_near_map_mask(objects, cameras["lat"], cameras["lon"].clip(-90, 90)).any():
            remedy = (
                "longitude and latitude are swapped, in the pictures or the map; swap them back"
            )
    return InputError(
        f"No picture shows any object on the map ({_format_reason_counts(reasons)}): {remedy}."
    )


def _format_reason_counts(reasons: pd.Series) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in reasons.value_counts().items())


def _compute_near_map_mask(objects: gpd.GeoDataFrame, lon: pd.Series, lat: pd.Series) -> BoolArray:
    camera_cells, boxes, box_cells = compute_search_boxes(
        lon.to_numpy(float), lat.to_numpy(float), NEAR_MAP_DISTANCE_M
    )
    geometries = np.asarray(normalize_objects(objects).geometry.array)
    return np.isin(camera_cells, box_cells[shapely.STRtree(boxes).query(geometries)[1]])
