"""A synthetic city of any size: rows of houses, and real photos at synthetic positions."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import osmium
import pandas as pd

from benchmarks.common import DATA_DIRECTORY

PLOT_WIDTH_M, HOUSE_WIDTH_M, HOUSE_DEPTH_M, ROW_SPACING_M, SETBACK_M = 16, 12, 10, 40, 14
WEST, SOUTH, DEGREES_PER_M = 10.0, 0.5, 1 / 111_000  # near the equator, so valid for both axes
BUILDING_TAG_PROBABILITIES = {
    "yes": 0.9,
    "house": 0.06,
    "retail": 0.02,
    "industrial": 0.01,
    "school": 0.01,
}


@dataclass(frozen=True)
class City:
    """The input files of a synthetic city, stored in `directory`."""

    directory: Path
    house_count: int

    @property
    def osm_path(self) -> Path:
        """The OSM file."""
        return self.directory / "city.osm.pbf"

    @property
    def table_path(self) -> Path:
        """The picture table."""
        return self.directory / "photos.csv"

    @property
    def input_arguments(self) -> list:
        """The CLI arguments that select both files."""
        return ["--osm", self.osm_path, "--pictures", self.table_path]

    def write_map(self) -> None:
        """Write a square grid of houses, 10% of them labelled, with a road in front of each row."""
        corners = [(0, 0), (HOUSE_WIDTH_M, 0), (HOUSE_WIDTH_M, HOUSE_DEPTH_M), (0, HOUSE_DEPTH_M)]
        origins = self._compute_house_origins()
        road_ends = [(0, -SETBACK_M), (origins[:, 0].max() + PLOT_WIDTH_M, -SETBACK_M)]
        roads = origins[origins[:, 0] == 0, None] + road_ends
        points = np.concatenate([origins[:, None] + corners, roads], axis=None).reshape(-1, 2)
        tags = np.random.default_rng(0).choice(
            list(BUILDING_TAG_PROBABILITIES),
            self.house_count,
            p=list(BUILDING_TAG_PROBABILITIES.values()),
        )
        opl_path = self.directory / "city.opl"  # much faster than one osmium call per object
        with opl_path.open("w", encoding="ascii") as file:
            for node_id, (lon, lat) in enumerate(_convert_to_degrees(points).tolist(), 1):
                file.write(f"n{node_id} x{lon:.7f} y{lat:.7f}\n")
            for house_index, tag in enumerate(tags):
                ring = ",".join(f"n{4 * house_index + corner}" for corner in (1, 2, 3, 4, 1))
                file.write(f"w{house_index + 1} Tbuilding={tag} N{ring}\n")
            for node_id in range(4 * self.house_count + 1, len(points), 2):
                file.write(f"w{node_id} Thighway=residential Nn{node_id},n{node_id + 1}\n")
        with osmium.io.Reader(opl_path) as reader, osmium.SimpleWriter(self.osm_path) as writer:
            osmium.apply(reader, writer)

    def add_photos(self, count: int) -> pd.Series:
        """Add `count` photos that face random houses from the road, and return their ids."""
        existing_rows = pd.read_csv(self.table_path) if self.table_path.exists() else pd.DataFrame()
        random = np.random.default_rng(len(existing_rows))
        positions_m = random.choice(self._compute_house_origins(), count, replace=False) + np.array(
            [0, -SETBACK_M]
        )
        lon, lat = _convert_to_degrees(
            positions_m + random.uniform((0, -2), (HOUSE_WIDTH_M, 2), positions_m.shape)
        ).T
        source_paths = sorted((DATA_DIRECTORY / "streets" / "arcachon" / "photos").iterdir())
        names = pd.Series([f"{len(existing_rows) + index}.jpg" for index in range(count)])
        for name in names:
            shutil.copyfile(source_paths[random.integers(len(source_paths))], self.directory / name)
        new_columns = {
            "path": names,
            "lon": lon,
            "lat": lat,
            "heading": random.normal(0, 10, count) % 360,
        }
        pd.concat([existing_rows, pd.DataFrame(new_columns).assign(hfov=90)]).to_csv(
            self.table_path, index=False
        )
        return names

    def _compute_house_origins(self) -> np.ndarray:
        """Return the south-west corner of each house in metres."""
        row, column = np.divmod(
            np.arange(self.house_count),
            math.isqrt(self.house_count * ROW_SPACING_M // PLOT_WIDTH_M),
        )
        return np.column_stack([column * PLOT_WIDTH_M, row * ROW_SPACING_M])


def _convert_to_degrees(points_m: np.ndarray) -> np.ndarray:
    return points_m * DEGREES_PER_M + (WEST, SOUTH)


def build_city(directory: Path, house_count: int, photo_count: int) -> City:
    """Create `directory`, and write a city's map and photos to it."""
    directory.mkdir()
    city = City(directory, house_count)
    city.write_map()
    city.add_photos(photo_count)
    return city
