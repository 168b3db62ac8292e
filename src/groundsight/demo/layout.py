"""Layout of the demo town on a grid in metres: x along High Street, y across it."""

from dataclasses import dataclass, field

import numpy as np
import pyproj

# The town is in the Atlantic, so that it cannot be mistaken for a real one. The grid is rotated, so
# that no wall is aligned with north.
_PROJECTION = pyproj.Proj(proj="aeqd", lon_0=-20.3, lat_0=47.5, ellps="WGS84")
GRID_BEARING_DEG = 17.0  # of the y axis
_ROTATION = np.exp(-1j * np.radians(GRID_BEARING_DEG))

STOREY_HEIGHT_M = 3.1
COURTYARD_WING_M = 10.0
HIGH_STREET_Y, GARDEN_ROAD_Y = 0.0, -110.0
STREETS = {
    "High Street": ((-150.0, HIGH_STREET_Y), (165.0, HIGH_STREET_Y)),
    "Garden Road": ((-150.0, GARDEN_ROAD_Y), (165.0, GARDEN_ROAD_Y)),
    "Cross Lane": ((0.0, -150.0), (0.0, 60.0)),
}

type Point = tuple[float, float]


def convert_to_lon_lat(x: float, y: float) -> Point:
    """Return the WGS 84 longitude and latitude of a grid point."""
    east_north = complex(x, y) * _ROTATION
    lon, lat = _PROJECTION(east_north.real, east_north.imag, inverse=True)
    return round(lon, 7), round(lat, 7)


def convert_to_grid(lon: float, lat: float) -> Point:
    """Return the grid coordinates in metres of a WGS 84 position."""
    grid_point = complex(*_PROJECTION(lon, lat)) / _ROTATION
    return grid_point.real, grid_point.imag


@dataclass(frozen=True)
class Plot:
    """A rectangular building or site that faces the nearer of High Street and Garden Road."""

    number: int
    use: str
    style: str
    front_centre: Point  # midpoint of the street-facing side
    width_m: float
    depth_m: float
    storeys: int = 0
    wall_colour: str = "#e8e0d0"
    trim_colour: str = "#23405c"
    sign_text: str = ""
    tags: dict[str, str] = field(default_factory=lambda: {"building": "yes"})

    @property
    def object_id(self) -> str:
        """The OSM type and ID, as in the objects table."""
        return f"{'relation' if self.style == 'courtyard' else 'way'}/{self.number}"

    @property
    def street_y(self) -> float:
        """The y coordinate of the street that the plot faces."""
        return min(HIGH_STREET_Y, GARDEN_ROAD_Y, key=lambda y: abs(y - self.front_centre[1]))

    @property
    def inward_sign(self) -> float:
        """+1 if y increases from the street into the plot, else -1."""
        return 1.0 if self.front_centre[1] > self.street_y else -1.0

    @property
    def eaves_height_m(self) -> float:
        """The height of the walls."""
        return self.storeys * STOREY_HEIGHT_M + (0.2 if self.style == "house" else 0.9)

    @property
    def height_m(self) -> float:
        """The total height, including the roof or steeple."""
        above_eaves_m = {"house": 2.6, "church": 13.0, "school": 2.6}
        return round(self.eaves_height_m + above_eaves_m.get(self.style, 0.0), 1)

    def compute_point(self, right_m: float, back_m: float) -> Point:
        """Return the grid point at an offset from `front_centre`, as seen from the street."""
        x, y = self.front_centre
        return x + self.inward_sign * right_m, y + self.inward_sign * back_m

    def compute_corners(self, inset_m: float = 0.0) -> list[Point]:
        """Return the corners anticlockwise from the front left, moved inwards by `inset_m`."""
        right, near, far = self.width_m / 2 - inset_m, inset_m, self.depth_m - inset_m
        return [
            self.compute_point(*offset)
            for offset in ((-right, near), (right, near), (right, far), (-right, far))
        ]


BRICK_COLOUR, BUFF_BRICK_COLOUR = "#9c5540", "#c4a679"
_HOUSE_TAGS = {"building": "house"}

# fmt: off
BUILDING_OCCLUDED_PLOT = Plot(27, "outbuilding", "factory", (-35, 38), 7, 4, 1, "#8b8f88")
HEDGE_OCCLUDED_PLOT = Plot(24, "residential", "house", (-62, -125), 10, 8, 1, tags=_HOUSE_TAGS)
PLOTS = (
    Plot(1, "hotel", "hotel", (-118, 15), 22, 14, 4, "#eadfc8", "#5c1a24", "GRAND HOTEL",
         {"building": "yes", "tourism": "hotel", "name": "Grand Hotel"}),
    Plot(2, "food", "cafe", (-92, 10), 11, 10, 1, "#e6d3b3", "#1f4a36", "CORNER CAFE",
         {"building": "yes", "amenity": "cafe", "name": "Corner Cafe"}),
    Plot(3, "shop", "shop", (-77, 10), 11, 10, 2, BRICK_COLOUR, "#1c2f52", "BOOK SHOP"),
    Plot(4, "shop", "shop", (-66, 10), 11, 10, 2, "#dcd8d0", "#202020", "GROCERY STORE"),
    Plot(5, "shop", "shop", (-35, 14), 20, 22, 2, "#d8d8d4", "#b81e1e", "SUPERMARKET",
         {"building": "retail", "shop": "supermarket"}),
    Plot(6, "residential", "courtyard", (32, 16), 32, 32, 4, "#e3c9a0",
         tags={"building": "apartments"}),
    Plot(7, "office", "office", (75, 16), 22, 16, 5, "#8e979e", "#26323c", "OFFICE CENTRE"),
    Plot(8, "hospital", "hospital", (122, 20), 34, 18, 4, "#eef0f0", "#12569c", "GENERAL HOSPITAL",
         {"building": "hospital", "amenity": "hospital", "name": "General Hospital"}),
    Plot(9, "post_office", "shop", (-122, -10), 12, 10, 1, BRICK_COLOUR, "#b3141c", "POST OFFICE"),
    Plot(10, "food", "cafe", (-102, -10), 13, 10, 1, "#d9b48a", "#7a1c18", "PIZZA RESTAURANT"),
    Plot(11, "residential", "flats", (-72, -15), 22, 12, 4, BUFF_BRICK_COLOUR),
    Plot(12, "religious", "church", (-32, -17), 13, 26, 2, "#aaa290", "#4a2c18",
         tags={"building": "church", "amenity": "place_of_worship"}),
    Plot(13, "parking", "car park", (36, -8), 36, 20, tags={"amenity": "parking"}),
    Plot(14, "fuel", "canopy", (84, -10), 18, 9, 2, "#f0f0ec", "#14803c", "PETROL STATION",
         {"building": "roof", "amenity": "fuel"}),
    Plot(15, "industrial", "factory", (130, -18), 34, 26, 3, "#9aa4ab", "#27507e", "STEEL FACTORY"),
    Plot(16, "residential", "house", (-128, -98), 10, 8, 2, BRICK_COLOUR, "#1d3d2c",
         tags=_HOUSE_TAGS),
    Plot(17, "residential", "house", (-106, -98), 11, 8, 2, "#efe9dc", "#28466e"),
    Plot(18, "residential", "house", (-84, -98), 12, 8, 1, "#ecdcae", "#6e3a22"),
    Plot(19, "residential", "house", (-62, -98), 10, 8, 2, BUFF_BRICK_COLOUR, "#7a1c1c"),
    Plot(20, "residential", "house", (-34, -98), 11, 8, 2, "#d7dee2", "#303030", tags=_HOUSE_TAGS),
    Plot(21, "park", "park", (48, -102), 70, 46, tags={"leisure": "park", "name": "Town Park"}),
    Plot(22, "residential", "house", (-124, -122), 11, 8, 2, "#e9d2c0", "#28466e"),
    Plot(23, "residential", "house", (-98, -122), 12, 8, 1, BRICK_COLOUR, "#1d3d2c"),
    HEDGE_OCCLUDED_PLOT,
    Plot(25, "residential", "house", (-28, -122), 10, 8, 2, "#f1ede4", "#6e3a22"),
    Plot(26, "educational", "school", (48, -127), 30, 12, 2, BRICK_COLOUR, "#1b4f8c",
         "PRIMARY SCHOOL", {"building": "school"}),
    BUILDING_OCCLUDED_PLOT,
)
# fmt: on
