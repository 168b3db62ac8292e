"""Interpretation of OSM tags. Each key is a text column, which is absent or null if unset."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groundsight._typing import BoolArray
from groundsight.taxonomy import ClassSet, UseClass, load_classes

METRES_PER_LEVEL = 3.0

_ATTRIBUTE_KEYS = (
    *("name", "area", "building", "building:part", "height", "building:levels", "min_height"),
    *("building:min_level", "location", "layer", "parking", "wall", "indoor"),
)
# Values that a wildcard such as shop=* does not match.
NEGATIONS = {"no", "none", "vacant", "disused", "abandoned", "closed"}
_POSSIBLY_UNDERGROUND_BUILDINGS = (
    *("yes", "parking", "garage", "garages", "service", "bunker", "cellar", "basement"),
    *("train_station", "transportation"),
)
_MIN_CLEARANCE_M = 2.5
_MAX_HEIGHT_M = 1000
_METRES_PATTERN = re.compile(r"(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)\s*(?:m|met(?:er|re)s?)?")
_FEET_PATTERN = re.compile(r"(\d+(?:\.\d*)?)\s*(?:'|ft|feet)\s*(?:(\d+(?:\.\d*)?)\s*(?:\"|''|in))?")


class TagIndex:
    """A lookup from OSM tags to the names of `classes`."""

    def __init__(self, classes: Iterable[UseClass]) -> None:
        self._class_names: dict[str, dict[str, list[str]]] = {}
        for use_class in classes:
            for key, _, value in (tag.partition("=") for tag in use_class.tags):
                self._class_names.setdefault(key, {}).setdefault(value, []).append(use_class.name)

    @property
    def keys(self) -> list[str]:
        """The OSM keys that the classes use."""
        return list(self._class_names)

    def find_classes(self, key: str, text: str) -> list[str]:
        """Return the class names for the tag `key=text`; `text` may be a list: "cafe;library"."""
        by_value = self._class_names.get(key, {})
        class_names = []
        for value in (part.strip() for part in text.lower().split(";")):
            class_names += by_value.get(value, [] if value in NEGATIONS else by_value.get("*", []))
        return class_names

    def compute_match_mask(self, table: pd.DataFrame) -> BoolArray:
        """Return a mask of the rows with a tag that matches any class."""
        mask = np.zeros(len(table), dtype=bool)
        for key in self.keys:
            mask |= map_tag_values(table, key, partial(self._has_class, key), False)
        return mask

    def _has_class(self, key: str, text: str) -> bool:
        return bool(self.find_classes(key, text))


class TagSchema:
    """The OSM keys to read for a class set.

    `area_keys` identify buildings and sites, `label_keys` determine labels, and `keys` holds both
    plus the keys for name, height and visibility.
    """

    def __init__(self, classes: ClassSet) -> None:
        sites = classes.for_kind("site")
        self._site_index = TagIndex(
            [*sites, *load_classes("urban").for_kind("site")] if sites else []
        )
        self.area_keys = sorted({"building", *self._site_index.keys})
        self.label_keys = sorted({"building", "building:use", *TagIndex(classes.classes).keys})
        self.keys = sorted({*self.area_keys, *self.label_keys, *_ATTRIBUTE_KEYS})

    def infer_kinds(self, table: pd.DataFrame) -> pd.Series:
        """Return "building", "site" or null for each row of the tag `table`."""
        site = self._site_index.compute_match_mask(table) & ~has_tag(table, "building:part")
        return build_kind_column(has_tag(table, "building"), site, table.index)


def build_kind_column(building: BoolArray, site: BoolArray, index: pd.Index) -> pd.Series:
    """Return "building", "site" or null per row from two masks; `building` takes precedence."""
    choices = pd.array(["building", "site", None], dtype="str")
    return pd.Series(choices.take(np.select([building, site], [0, 1], 2)), index=index)


def map_tag_values(
    table: pd.DataFrame, key: str, convert: Callable[[str], Any], default: Any
) -> NDArray[Any]:
    """Return `convert(value)` for each row's tag `key`, or `default` where it is unset.

    `convert` is called once per distinct value, of which there are few.
    """
    if key not in table:
        return np.full(len(table), default)
    codes, values = pd.factorize(table[key])
    return np.array([*map(convert, values), default])[codes]  # type: ignore[no-any-return]


def has_tag_value(table: pd.DataFrame, key: str, *values: str) -> BoolArray:
    """Return a mask of the rows whose lowercased tag `key` is one of `values`."""
    return map_tag_values(table, key, lambda text: text.lower() in values, False)


def has_tag(table: pd.DataFrame, key: str) -> BoolArray:
    """Return a mask of the rows whose tag `key` is set to anything but "no"."""
    return map_tag_values(table, key, lambda text: text.lower() != "no", False)


def parse_length_m(text: str) -> float:
    """Parse an OSM length (12, 12.5 m, 12,5, 40 ft, 7'4") to metres; return NaN if invalid."""
    text = unicodedata.normalize("NFKC", text).lower().replace(",", ".").split(";")[0].strip()
    if feet := _FEET_PATTERN.fullmatch(text):
        return 0.3048 * (float(feet[1]) + float(feet[2] or 0) / 12)
    number = _METRES_PATTERN.fullmatch(text)
    return float(number[1]) if number else np.nan


def derive_height_and_visibility(areas: pd.DataFrame) -> dict[str, NDArray[Any]]:
    """Return the columns height_m, blocks_view and underground, derived from tags and kind."""
    height_m, levels, base_m, base_level, layer = (
        map_tag_values(areas, key, parse_length_m, np.nan)
        for key in ("height", "building:levels", "min_height", "building:min_level", "layer")
    )
    height_m = np.where(
        (height_m > 0) & (height_m < _MAX_HEIGHT_M), height_m, levels * METRES_PER_LEVEL
    )
    height_m[(height_m <= 0) | (height_m >= _MAX_HEIGHT_M)] = np.nan
    building = has_tag_value(areas, "kind", "building")
    car_park = has_tag_value(areas, "amenity", "parking")
    # A negative layer also marks objects under a bridge, and apartments may have underground
    # parking. These tags therefore apply only if no other tag puts the object above ground.
    is_above_ground = (height_m > 0) | has_tag_value(areas, "location", "surface", "overground")
    is_below_ground = ((building | car_park) & (layer < 0)) | (
        car_park & has_tag_value(areas, "parking", "underground")
    )
    may_be_underground = (
        ~building
        | has_tag_value(areas, "building", *_POSSIBLY_UNDERGROUND_BUILDINGS)
        | ~has_tag(areas, "building")
    )
    enclosed = (
        has_tag_value(areas, "parking", "rooftop", "underground")
        | has_tag_value(areas, "location", "indoor", "roof", "rooftop")
        | has_tag(areas, "indoor")
    )
    underground = (
        has_tag_value(areas, "location", "underground")
        | has_tag_value(areas, "building", "underground")
        | (is_below_ground & may_be_underground & ~is_above_ground)
        | (enclosed & ~building)
    )
    open_below = (
        has_tag_value(areas, "building", "roof", "carport", "canopy", "bridge")
        | has_tag_value(areas, "wall", "no")
        | has_tag_value(areas, "location", "overhead", "roof", "rooftop")
        | (base_m >= _MIN_CLEARANCE_M)
        | (base_level >= 1)
    )
    return {
        "height_m": height_m,
        "blocks_view": building & ~underground & ~open_below,
        "underground": underground,
    }
