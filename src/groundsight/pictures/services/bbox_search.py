"""Area search by recursive subdivision, for services that limit the results per request."""

import logging
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from groundsight._progress import show_progress
from groundsight.geometry.geodesy import compute_metres_per_degree
from groundsight.io.http import HttpClient
from groundsight.pictures.services.base import PictureRecord

_MIN_SIDE_M = 11.0  # Commons rejects boxes under 100 m²

logger = logging.getLogger(__name__)


class BoundingBox(NamedTuple):
    """A longitude and latitude range in degrees."""

    west: float
    south: float
    east: float
    north: float

    def __str__(self) -> str:
        return ",".join(f"{edge:.7f}" for edge in self)

    @property
    def side_lengths_m(self) -> tuple[float, float]:
        """The width and height in metres."""
        east_m, north_m = compute_metres_per_degree(np.array((self.south + self.north) / 2))
        return float((self.east - self.west) * east_m), float((self.north - self.south) * north_m)

    @property
    def is_minimum_size(self) -> bool:
        """Whether the box is too small to subdivide."""
        return max(self.side_lengths_m) < 2 * _MIN_SIDE_M

    def subdivide(self, area: shapely.Geometry) -> list[BoundingBox]:
        """Return the quadrants that intersect `area`, or the halves if the box is elongated."""
        split_threshold_m = max(max(self.side_lengths_m) / 2, 2 * _MIN_SIDE_M)
        columns, rows = (2 + (side_m >= split_threshold_m) for side_m in self.side_lengths_m)
        children = [
            BoundingBox(west, south, east, north)
            for west, east in pairwise(np.linspace(self.west, self.east, columns).tolist())
            for south, north in pairwise(np.linspace(self.south, self.north, rows).tolist())
        ]
        return [child for child in children if area.intersects(shapely.box(*child))]


def split_into_boxes(area: shapely.Geometry, max_side_m: float) -> list[BoundingBox]:
    """Return boxes that cover `area`, with sides of at most `max_side_m` metres."""
    pending, boxes = [BoundingBox(*area.bounds)], []
    while pending:
        box = pending.pop()
        if max(box.side_lengths_m) > max_side_m:
            pending += box.subdivide(area)
        else:
            boxes.append(box)
    return boxes


def search_area(
    client: HttpClient,
    area: shapely.Geometry,
    max_side_m: float,
    search: Callable[[BoundingBox], tuple[list[PictureRecord], bool]],
) -> Iterator[PictureRecord]:
    """Yield all records in `area`, starting with boxes of at most `max_side_m` metres.

    `search` returns a box's records and whether the service truncated them. Such a box is
    subdivided and searched again; at the minimum size, a warning is logged instead.
    """
    boxes, name = split_into_boxes(area, max_side_m), client.service.name
    while boxes:
        next_boxes = []
        with show_progress(f"Searching {name}", len(boxes)) as advance:
            for box, (records, is_truncated) in client.map_unordered(search, boxes):
                advance(1)
                if is_truncated and not box.is_minimum_size:
                    next_boxes += box.subdivide(area)
                    continue
                if is_truncated:
                    logger.warning(
                        "%s lists only %d pictures in the bounding box %s (its result limit); any "
                        "others are omitted.",
                        name,
                        len(records),
                        box,
                    )
                yield from records
        boxes = next_boxes
