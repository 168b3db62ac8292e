"""A synthetic town for the tests of context evidence, laid out in metres."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyproj
import shapely

from groundsight.evidence.context import CLASS_NAMES, Surroundings
from groundsight.objects.categories import CATEGORIES, LAYERS


@dataclass(frozen=True)
class Origin:
    longitude: float = 10.0
    latitude: float = 50.0

    def convert_geometries(self, geometries):
        """Convert geometries from metres around the origin to WGS 84."""
        projection = pyproj.Proj(proj="aeqd", lon_0=self.longitude, lat_0=self.latitude)
        return shapely.transform(
            np.array(geometries, object),
            lambda x, y: projection(x, y, inverse=True),
            interleaved=False,
        )

    def create_table(self, column, rows):
        """Create a layer from (value of `column`, geometry in metres) pairs."""
        geometries = self.convert_geometries([geometry for _, geometry in rows])
        return pd.DataFrame({column: [value for value, _ in rows], "geometry": geometries})


def create_town(origin=None, seed=0, street_count=8):
    """Create streets of houses with sheds, and a row of factories; `use` holds the true class."""
    origin, rng = origin or Origin(), np.random.default_rng(seed)
    buildings, roads = [], []
    for y in np.arange(street_count) * 80.0 - 200:
        roads.append(("residential", shapely.LineString([(-601, y), (603, y)])))
        for x in np.arange(-600.0, 600, 24):
            width, depth = rng.uniform(8, 12, 2)
            buildings.append(("residential", shapely.box(x, y + 9, x + width, y + 9 + depth)))
            if rng.random() < 0.4:
                buildings.append(("outbuilding", shapely.box(x, y + 33, x + 3, y + 33 + depth / 3)))
    for x in np.arange(-600.0, 600, 100):
        buildings.append(("industrial", shapely.box(x, -420, x + rng.uniform(50, 80), -380)))
    roads.append(("service", shapely.LineString([(-601, -370), (603, -370)])))
    sites = [
        ("industrial", shapely.box(-650, -480, 650, -350)),
        ("residential", shapely.box(-650, -220, 650, street_count * 80 - 200)),
    ]
    points = [
        (str(rng.choice(CATEGORIES["points"])), shapely.Point(rng.uniform(-600, 600, 2)))
        for _ in range(12)
    ]
    table = origin.create_table("use", buildings)
    return Surroundings(
        table.assign(
            object_id=[f"way/{index}" for index in range(len(table))],
            class_index=table["use"].map(CLASS_NAMES.index),
        ),
        origin.create_table("highway", roads),
        origin.create_table(
            "category", [("railway", shapely.LineString([(-900, -500), (900, -510)]))]
        ),
        origin.create_table("category", sites),
        origin.create_table("category", points),
        available_layers=frozenset(LAYERS),
    )
