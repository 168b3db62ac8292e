"""The number of levels above ground, from a tag, the user's column or a height."""

import re
import unicodedata
from functools import cache

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa

from groundsight._typing import BoolArray
from groundsight.geometry.geodesy import compute_area_m2
from groundsight.objects.columns import convert_to_text
from groundsight.objects.polygons import unpack_shapes
from groundsight.objects.tags import (
    TagIndex,
    has_tag_value,
    map_tag_values,
    parse_length_m,
)
from groundsight.taxonomy import load_classes

GIVEN_LEVELS_COLUMN = "given_levels"  # the text of the user's levels column

_MAX_LEVELS = 200
_LEVELS_PATTERN = re.compile(r"(\d+(?:\.\d*)?)\s*(?:levels?|floors?|storeys?|stor(?:y|ies))?")
_STOREY_HEIGHT_M = 3.3  # fits buildings with both tags better than the 3 m used for linking
_ROOF_HEIGHT_M = 1.0  # a height includes the roof or the parapet
_MAX_SINGLE_LEVEL_HEIGHT_M = 5.5
# Urban classes, and other building types, whose height does not tell their number of levels.
_HALL_CLASSES = (
    *("industrial", "agricultural", "outbuilding", "religious", "heritage", "sports"),
    *("transport", "fuel"),
)
_HALL_BUILDINGS = (
    *("roof", "canopy", "supermarket", "retail", "service", "tower", "water_tower"),
    *("transformer_tower", "storage_tank", "bunker"),
)
# An unlabelled building that is this large and this low is probably a hall.
_MIN_HALL_AREA_M2 = 1000
_MAX_HALL_HEIGHT_M = 15


def parse_levels(text: str) -> float:
    """Parse a level count (3, 3.0, 2,5, 3 floors, or the largest of 3;4); NaN if invalid."""
    parts = unicodedata.normalize("NFKC", text).lower().replace(",", ".").split(";")
    matches = (_LEVELS_PATTERN.fullmatch(part.strip()) for part in parts)
    levels = max((float(match[1]) for match in matches if match), default=0)
    return levels if 0 < levels <= _MAX_LEVELS else np.nan


def derive_levels(areas: pd.DataFrame, packed: pa.Table, labels: pd.Series) -> pd.DataFrame:
    """Return the columns `levels` and `levels_source`, which are null if unknown and for sites.

    `areas` holds the tags, `packed` the shapes and `labels` the class names of the same rows.
    """
    by_source = {
        "column": map_tag_values(areas, GIVEN_LEVELS_COLUMN, parse_levels, np.nan),
        "tag": map_tag_values(areas, "building:levels", parse_levels, np.nan),
        "height": _convert_heights_to_levels(areas, packed, labels),
    }
    is_building = has_tag_value(areas, "kind", "building")
    is_known = [is_building & ~np.isnan(levels) for levels in by_source.values()]
    source_indices = np.select(is_known, range(len(by_source)), len(by_source))
    columns = {
        "levels": np.select(is_known, list(by_source.values()), np.nan),
        "levels_source": pd.array([*by_source, None], dtype="str").take(source_indices),
    }
    return pd.DataFrame(columns, areas.index)


def normalize_levels(objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a caller's table with its `levels` parsed, and their source "column" by default."""
    if "levels" not in objects:
        return objects
    texts = convert_to_text(objects["levels"]).to_frame()
    levels = map_tag_values(texts, "levels", parse_levels, np.nan)
    sources = objects.reindex(columns=["levels_source"])["levels_source"].astype("str")
    return objects.assign(
        levels=levels, levels_source=sources.fillna("column").mask(np.isnan(levels)).array
    )


def _convert_heights_to_levels(
    areas: pd.DataFrame, packed: pa.Table, labels: pd.Series
) -> np.ndarray:
    height_m = map_tag_values(areas, "height", parse_length_m, np.nan)
    base_m = np.nan_to_num(map_tag_values(areas, "min_height", parse_length_m, np.nan))
    height_m = height_m - base_m.clip(min=0)
    if not (height_m > 0).any():
        return np.full(len(areas), np.nan)
    levels = np.floor((height_m - _ROOF_HEIGHT_M) / _STOREY_HEIGHT_M + 0.5).clip(min=1)
    is_low = height_m < _MAX_SINGLE_LEVEL_HEIGHT_M
    is_hall = _compute_hall_mask(areas, labels)
    rows = np.flatnonzero(labels.isna().to_numpy() & ~is_low & (height_m <= _MAX_HALL_HEIGHT_M))
    shapes = unpack_shapes(packed.select(["geometry"]).take(rows))
    is_hall[rows] |= compute_area_m2(shapes) >= _MIN_HALL_AREA_M2
    is_valid = (height_m > 0) & (levels <= _MAX_LEVELS) & (is_low | ~is_hall)
    return np.where(is_valid, levels, np.nan)


def _compute_hall_mask(areas: pd.DataFrame, labels: pd.Series) -> BoolArray:
    # Tags are matched too, since `labels` may come from a class set without these classes.
    is_hall: BoolArray = (
        labels.isin(_HALL_CLASSES).to_numpy()
        | _build_hall_index().compute_match_mask(areas)
        | has_tag_value(areas, "building", *_HALL_BUILDINGS)
    )
    return is_hall


@cache
def _build_hall_index() -> TagIndex:
    return TagIndex(use for use in load_classes("urban").classes if use.name in _HALL_CLASSES)
