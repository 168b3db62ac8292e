"""Column schemas of the tables that stages exchange. docs/formats.md defines each column."""

from collections.abc import Mapping

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groundsight.errors import InputError

WGS84 = "EPSG:4326"

_DEFAULT_HFOV_DEG = {"perspective": 67.0, "fisheye": 110.0, "equirectangular": 360.0}

OBJECT_COLUMNS = {
    "object_id": "str",
    "kind": "str",  # building or site
    "name": "str",
    "label": "str",
    "label_source": "str",
    "other_labels": "str",  # additional classes of a mixed-use object, joined by ";"
    "height_m": "float64",
    "levels": "float64",  # above ground, where the map gives them or a height
    "levels_source": "str",  # tag, height or column
    "blocks_view": "bool",  # false for sites, canopies and underground objects
    "underground": "bool",  # invisible to any camera outside it
}

PICTURE_COLUMNS = {
    "picture_id": "str",
    "source": "str",
    "path": "str",
    "lon": "float64",
    "lat": "float64",
    "heading": "float64",
    "hfov": "float64",
    "projection": "str",
    "indoor": "boolean",
    "taken_at": "datetime64[us, UTC]",
    "author": "str",
    "licence": "str",
    "url": "str",  # the picture's web page, for attribution
    "skip_reason": "str",
    "width_px": "Int32",  # of the upright picture
    "height_px": "Int32",
    "vfov": "float64",  # of a partial panorama; null where square pixels imply it
    "pitch": "float64",  # degrees above the horizon at the picture's centre; null is level
    "heading_source": "str",
    "file_stamp": "str",  # fingerprint of the file when it was read
    "skipped_by": "str",  # the later stage that set skip_reason
}

# For pictures that passed the filter: the building's bounding box, as fractions of the image size.
SUBJECT_COLUMNS = ["subject_left", "subject_top", "subject_right", "subject_bottom"]

VIEW_COLUMNS = {
    "picture_id": "str",
    "object_id": "str",
    "distance_m": "float64",
    "x_from": "float64",
    "x_to": "float64",
    "score": "float64",
    "typical_distance_m": "float64",  # of the visible segment; distance_m is its minimum
    "bearing": "float64",  # from the camera to the middle of the view, degrees from true north
    "inside": "bool",  # the picture was taken within the object
}

# The columns of evidence.parquet that pages and readers rely on.
ENCODED_VIEW_COLUMNS = {
    **VIEW_COLUMNS,
    **{name: PICTURE_COLUMNS[name] for name in ("path", "taken_at", "author", "licence", "url")},
    "file_stamp": "str",
    "kind": "str",
    "from_deg": "float64",  # the view's left and right edge, from the picture's centre
    "to_deg": "float64",
    "rank": "int64",
    "key": "str",  # of the crop's embedding and thumbnail
    "shows": "float64",  # the visibility score
    "room_score": "float64",
    "counts": "bool",  # whether the view is accepted
}

USE_COLUMNS = {
    "object_id": "str",
    "use": "str",
    "confidence": "float64",
    "second_use": "str",
    "status": "str",
    "n_views": "int32",
    "osm_label": "str",
    "confirmed_use": "str",
    "agrees_with_osm": "boolean",  # null if the OSM label is missing or inconclusive
    "confidence_kind": "str",  # score, or probability where labels calibrated it
    "kind": "str",
    "name": "str",
    "credits": "str",  # authors and licences of the pictures used for the prediction
    "final_use": "str",
    "final_use_source": "str",  # review, label, picture or context
    "final_group": "str",
    "final_confidence": "float64",  # null if the source is review or label
    "final_group_confidence": "float64",
    "estimate_basis": "str",  # the main features behind a final_use from context
    "ground_floor_use": "str",
    "mixed_use": "boolean",
    "sign_text": "str",
    "levels": "float64",
    "levels_source": "str",  # tag, height, column or estimate
    "footprint_area_m2": "float64",
    "floor_area_m2": "float64",
    "unseen_reason": "str",  # no_picture_in_range, too_small, unreadable or obstructed
    "picture_date": "str",  # YYYY-MM-DD of the newest picture used
}


def conform_to_schema(table: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """Return `table` with the names and dtypes of `columns` first, adding missing ones as null."""
    extra = [name for name in table.columns if name not in columns]
    missing = {
        name: pd.Series(index=table.index, dtype=dtype)
        for name, dtype in columns.items()
        if name not in table.columns
    }
    return table.assign(**missing).astype(dict(columns))[[*columns, *extra]].reset_index(drop=True)


def compute_membership_mask(
    ids: pd.Series | pd.Index, others: pd.Series | pd.Index
) -> NDArray[np.bool_]:
    """Return `ids.isin(others)` as an array, but faster: no Python string is created per value."""
    codes, _ = pd.factorize(pd.concat([pd.Series(others), pd.Series(ids)], ignore_index=True))
    return np.isin(codes[len(others) :], codes[: len(others)])


def build_picture_table(rows: pd.DataFrame) -> gpd.GeoDataFrame:
    """Return `rows` in the pictures schema, with a point geometry where lon and lat are known."""
    table = conform_to_schema(
        pd.DataFrame(rows).drop(columns="geometry", errors="ignore"), PICTURE_COLUMNS
    )
    points = gpd.points_from_xy(table["lon"], table["lat"], crs=WGS84)
    points[(table["lon"].isna() | table["lat"].isna()).to_numpy()] = None
    return gpd.GeoDataFrame(table, geometry=points)


def normalize_objects(objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Convert a caller's table with `object_id` and polygons to the objects schema, in WGS 84.

    Raises InputError for a missing column or CRS, a duplicate id or an unknown `kind`.
    """
    _check_required_columns(objects, ["object_id", "geometry"], "objects", "read_objects")
    if objects.crs is None:
        raise InputError("`objects` has no CRS: assign it with set_crs().")
    optional = objects.reindex(columns=["kind", "blocks_view", "underground"])
    kind = optional["kind"].astype("str").fillna("building")
    if len(unknown := kind[~kind.isin(["building", "site"])]):
        raise InputError(f"`kind` must be building or site, got '{unknown.iloc[0]}'.")
    complete = objects.assign(
        kind=kind,
        blocks_view=optional["blocks_view"].astype("boolean").fillna(kind == "building"),
        underground=optional["underground"].astype("boolean").fillna(False),
    )
    table = conform_to_schema(complete, OBJECT_COLUMNS)
    return table if table.crs == WGS84 else table.to_crs(WGS84)


def select_usable_pictures(pictures: pd.DataFrame) -> pd.DataFrame:
    """Return the pictures with a position and no `skip_reason`, with default projection and hfov.

    Raises InputError for a missing column, a duplicate id or an invalid value.
    """
    _check_required_columns(pictures, ["picture_id", "lon", "lat"], "pictures", "read_pictures")
    table = pd.DataFrame(pictures).drop(columns="geometry", errors="ignore")
    try:
        if "taken_at" in table:
            table["taken_at"] = pd.to_datetime(table["taken_at"], utc=True, format="ISO8601")
        table = conform_to_schema(table, PICTURE_COLUMNS)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"`pictures` has a value of the wrong type ({str(error).splitlines()[0]}): "
            "correct it, or use read_pictures()."
        ) from error
    is_usable = table["skip_reason"].fillna("") == ""
    table = table[is_usable & table["lon"].notna() & table["lat"].notna()]
    projection = table["projection"].fillna("perspective")
    hfov = table["hfov"].fillna(projection.map(_DEFAULT_HFOV_DEG).astype(float))
    table = table.assign(heading=table["heading"].mask(table["heading"] == -1))  # "unknown"
    checks = {
        "a position that is not longitude and latitude in degrees": (
            table["lon"].between(-180, 180) & table["lat"].between(-90, 90)
        ),
        "an unknown projection": projection.isin(_DEFAULT_HFOV_DEG.keys()),
        "an impossible hfov": (
            hfov.between(0, 360, "right") & ((hfov < 180) | (projection != "perspective"))
        ),
    }
    for problem, is_valid in checks.items():
        if not is_valid.all():
            picture_id = table["picture_id"][~is_valid].iloc[0]
            raise InputError(
                f"Picture '{picture_id}' has {problem}: correct it, or use read_pictures()."
            )
    return table.assign(projection=projection, hfov=hfov).reset_index(drop=True)


def _check_required_columns(
    table: pd.DataFrame, columns: list[str], name: str, reader: str
) -> None:
    """Raise InputError unless `table` has all `columns` and the first of them is unique."""
    if missing := [column for column in columns if column not in table]:
        raise InputError(
            f"`{name}` lacks the columns {', '.join(missing)}: add them, or use {reader}()."
        )
    if not table[columns[0]].is_unique:
        raise InputError(f"`{name}` repeats a value of {columns[0]}: make the ids unique.")
