"""The categories of roads, railways, sites and points, and the OSM tags that define them."""

import tomllib
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from groundsight.objects.tags import NEGATIONS, map_tag_values

type Layer = Literal["roads", "railways", "sites", "points"]

LAYERS: tuple[Layer, ...] = ("roads", "railways", "sites", "points")

_TABLES = tomllib.loads(Path(__file__).with_name("categories.toml").read_text(encoding="utf-8"))


def _index_tags(layer: Layer) -> dict[str, dict[str, str]]:
    index: dict[str, dict[str, str]] = {}
    for category, tags in _TABLES[layer].items():
        for key, _, values in (tag.partition("=") for tag in tags):
            index.setdefault(key, {}).update(dict.fromkeys(values.split("|"), category))
    return index


CATEGORIES: dict[Layer, tuple[str, ...]] = {layer: tuple(_TABLES[layer]) for layer in LAYERS}
# TAG_CATEGORIES[layer][key][value] is a category; the value "*" matches any other value.
TAG_CATEGORIES = {layer: _index_tags(layer) for layer in LAYERS}


def assign_categories(layer: Layer, tags: pd.DataFrame) -> pd.Series:
    """Return the category in `layer` of each row of `tags`, or null if it has none."""
    exact = wildcard = np.full(len(tags), -1)
    for key, categories in reversed(TAG_CATEGORIES[layer].items()):  # earlier keys overwrite
        if key not in tags:
            continue
        indices = {value: CATEGORIES[layer].index(name) for value, name in categories.items()}
        matches = map_tag_values(tags, key, partial(_match_value, indices), (-1, -1))
        exact, wildcard = np.where(matches.T >= 0, matches.T, [exact, wildcard])
    names = pd.array([*CATEGORIES[layer], None], dtype="str")
    return pd.Series(names.take(np.where(exact >= 0, exact, wildcard)), tags.index)


def _match_value(indices: dict[str, int], text: str) -> tuple[int, int]:
    """Return the category index of the value `text` and that of the wildcard; -1 is no match."""
    value = text.split(";")[0].strip().lower()
    return indices.get(value, -1), -1 if value in NEGATIONS else indices.get("*", -1)
