"""The map layers from which context features are computed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from groundsight.objects.categories import LAYERS, Layer

# Minimum number of elements per building for a layer to count as mapped.
_MINIMUM_DENSITY: dict[Layer, float] = {
    "roads": 0.005,
    "railways": 0.0,
    "sites": 0.001,
    "points": 0.001,
}


def _create_empty_layer() -> pd.DataFrame:
    return pd.DataFrame(columns=["highway", "category", "geometry"])


@dataclass(frozen=True)
class Surroundings:
    """Tables with a `geometry` column of shapely geometries in WGS 84 (longitude, latitude).

    Attributes:
        buildings: Footprints with `object_id`. May include the targets.
        roads: Lines with `highway`, the value of that OSM tag.
        railways: Lines.
        sites: Land-use and site polygons that are not buildings, with `category`.
        points: Points of interest with `category`.
        available_layers: The layers that the whole map has; identical for all of its tiles. An
            available layer without rows means that nothing is nearby. The features of any other
            layer are missing values, whatever its table holds.
    """

    buildings: pd.DataFrame
    roads: pd.DataFrame = field(default_factory=_create_empty_layer)
    railways: pd.DataFrame = field(default_factory=_create_empty_layer)
    sites: pd.DataFrame = field(default_factory=_create_empty_layer)
    points: pd.DataFrame = field(default_factory=_create_empty_layer)
    available_layers: frozenset[Layer] = field(kw_only=True)


def detect_available_layers(
    building_count: int, row_counts: Mapping[Layer, int]
) -> frozenset[Layer]:
    """Return the layers that have enough rows to count as mapped.

    Args:
        building_count: Number of buildings in the whole map, not in one tile.
        row_counts: Number of rows of each layer in the whole map.
    """
    return frozenset(
        layer
        for layer in LAYERS
        if row_counts.get(layer, 0) > _MINIMUM_DENSITY[layer] * building_count
    )
