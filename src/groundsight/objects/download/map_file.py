"""Choice between Overpass and Geofabrik as the download source for an area."""

import os
from pathlib import Path

import shapely

from groundsight.errors import InputError
from groundsight.objects.download.geofabrik import fetch_geofabrik_map
from groundsight.objects.download.overpass import fetch_overpass_map
from groundsight.objects.extent import buffer_area, compute_area_km2, format_bbox
from groundsight.taxonomy import ClassSet, load_classes

MAX_OVERPASS_KM2 = 100
MAX_DOWNLOAD_KM2 = 100_000


def map_file_for(
    area: shapely.Geometry, classes: str | os.PathLike[str] | ClassSet = "urban"
) -> Path:
    """Download an OSM file that covers an area, or reuse the cached one.

    Areas of up to 100 km² come from Overpass, and larger ones from Geofabrik.

    Args:
        area: A WGS 84 polygon or multipolygon, such as the result of `resolve_area`.
        classes: A built-in class set name, a class file path or a `ClassSet`. It determines the
            tags that are requested from Overpass.

    Returns:
        The path of the cached file. It extends beyond `area`, so pass `within=area` to
        `read_objects` and `read_roads`.

    Raises:
        InputError: `area` exceeds 100,000 km² or has no map data, or `classes` is invalid.
        ServiceError: The download failed and no earlier one is cached.
    """
    size_km2 = compute_area_km2(area)
    if size_km2 > MAX_DOWNLOAD_KM2:
        raise InputError(
            f"`area` (`--area`) {format_bbox(area)} covers {size_km2:,.0f} km², above the "
            f"download limit of {MAX_DOWNLOAD_KM2:,} km²: check that the order is W,S,E,N, or "
            "pass a map file with --osm."
        )
    if size_km2 > MAX_OVERPASS_KM2:
        return fetch_geofabrik_map(area)
    return fetch_overpass_map(buffer_area(area), load_classes(classes))
