"""Conversion of a bounding box, polygon file or place name to a WGS 84 geometry."""

import logging
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight.errors import InputError
from groundsight.geometry.repair import (
    TOO_MANY_CROSSINGS,
    TooManyCrossingsError,
    build_area,
    has_too_many_crossings,
)
from groundsight.objects.extent import union_polygons
from groundsight.objects.geocoding import geocode_boundary
from groundsight.objects.osm.osmium_passes import OSM_SUFFIXES
from groundsight.objects.polygons import ShapeArray, repair_areas
from groundsight.objects.vector_layers import LAYER_SUFFIXES, list_layers
from groundsight.options import create_type_error
from groundsight.schemas import WGS84

_FILE_SUFFIXES = (*LAYER_SUFFIXES, *OSM_SUFFIXES, ".kml", ".poly")
_NUMBER_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_BBOX_HINT = "pass W,S,E,N in degrees, such as -1.18,44.65,-1.15,44.67"

type ExtentInput = shapely.Geometry | Sequence[float] | gpd.GeoDataFrame | gpd.GeoSeries

logger = logging.getLogger(__name__)


def resolve_area(
    area: str | os.PathLike[str] | ExtentInput, map_file: Path | None = None
) -> shapely.Geometry:
    """Convert an area specification to a valid WGS 84 polygon or multipolygon.

    Args:
        area: A bounding box "W,S,E,N" in degrees, the path of a polygon file, a place name ("Name",
            "Name, Region" or "relation/123"), a (west, south, east, north) tuple, a GeoDataFrame,
            or a WGS 84 geometry.
        map_file: An OSM file to search for a place name before querying Overpass. Files of other
            formats are ignored.

    Returns:
        The area, split at the antimeridian if it crosses it.

    Raises:
        InputError: `area` is malformed, contains no polygon, or is an unknown or ambiguous name.
        ServiceError: The Overpass query for a place name failed.
    """
    if isinstance(area, shapely.Geometry):
        return _merge_area_shapes(np.array([area]), "`area`")
    if not isinstance(area, str | os.PathLike):
        return _convert_extent(area, "area", "a place name, a file path, ")
    text = os.fspath(area).strip()
    if numbers := _parse_numbers(text):
        return _build_bbox_polygon(text, numbers)
    if file := _find_area_file(area):
        return _merge_area_shapes(_read_shapes(file), str(file))
    if len(re.findall(r"\d\.\d", text)) > 1:
        raise InputError(f"`area` (`--area`) {text[:60]!r} is not a bounding box: {_BBOX_HINT}.")
    is_osm = map_file and map_file.suffix.lower() in OSM_SUFFIXES
    return geocode_boundary(text, map_file if is_osm else None)


def resolve_within(within: ExtentInput | None) -> shapely.Geometry | None:
    """Return the parameter `within` as a WGS 84 geometry. Raise InputError if it is invalid."""
    if within is None or isinstance(within, shapely.Geometry):
        return within
    return _convert_extent(within, "within")


def _convert_extent(extent: object, parameter: str, other_types: str = "") -> shapely.Geometry:
    if isinstance(extent, gpd.GeoDataFrame | gpd.GeoSeries):
        if isinstance(extent, gpd.GeoDataFrame) and extent.active_geometry_name not in extent:
            raise InputError(f"`{parameter}` has no active geometry column: call set_geometry().")
        shapes = extent.geometry.to_crs(WGS84) if extent.crs else extent.geometry
        return _merge_area_shapes(shapes.to_numpy(), f"`{parameter}`")
    if not isinstance(extent, tuple | list | np.ndarray):
        expected = f"{other_types}a (west, south, east, north) tuple, a geometry or a GeoDataFrame"
        raise create_type_error(parameter, extent, expected)
    numbers = list(extent.ravel() if isinstance(extent, np.ndarray) else extent)
    text = ",".join(map(str, numbers))[:80]
    if not all(isinstance(number, Real) and math.isfinite(number) for number in numbers):
        raise InputError(f"`{parameter}` {text!r} is not a bounding box: {_BBOX_HINT}.")
    return _build_bbox_polygon(text, list(map(float, numbers)), f"`{parameter}`")


def _find_area_file(area: str | os.PathLike[str]) -> Path | None:
    """Return the file that `area` refers to, or None if `area` is not a file path.

    Directories never match, because a workspace may be named after the place.
    """
    text = os.path.expanduser(os.fspath(area).strip())  # noqa: PTH111 - never raises
    if isinstance(area, str) and not text.lower().endswith(_FILE_SUFFIXES):
        is_path = Path(text).suffix and os.path.isfile(text)  # noqa: PTH113 - never raises
        return Path(text).absolute() if is_path else None
    if not Path(text).is_file():
        raise InputError(f"`area` (`--area`) file {text} does not exist: check the path.")
    return Path(text).absolute()


def _parse_numbers(text: str) -> list[float]:
    """Parse a list of numbers with any common separator or brackets; return [] for other text."""
    normalized = text.replace("\N{MINUS SIGN}", "-").strip("()[] ")
    if "." not in normalized and len(re.split(r"[;\s]+", normalized)) == 4:
        normalized = re.sub(r"(?<=\d),(?=\d)", ".", normalized)  # decimal commas
    tokens = re.split(r"[,;\s]+", normalized)
    if len(tokens) > 1 and all(re.fullmatch(_NUMBER_PATTERN, token) for token in tokens):
        return [float(token) for token in tokens]
    return []


def _build_bbox_polygon(
    text: str, numbers: list[float], name: str = "`area` (`--area`)"
) -> shapely.Geometry:
    if len(numbers) != 4:
        raise InputError(f"{name} {text!r} has {len(numbers)} numbers: {_BBOX_HINT}.")
    lons, lats = numbers[::2], numbers[1::2]
    if max(map(abs, lons)) <= 90 < max(map(abs, lats)) <= 180:
        logger.warning("%s %r has latitude before longitude; swapping the axes.", name, text)
        lons, lats = lats, lons
    # Web maps report longitudes beyond 180 degrees.
    if max(map(abs, lats)) > 90 or min(map(abs, lons)) > 180 or max(map(abs, lons)) > 360:
        raise InputError(f"{name} {text!r} is out of range: {_BBOX_HINT}.")
    (west, east), (south, north) = lons, sorted(lats)
    if west - east > 180:
        east += 360
    west, east = sorted([west, east])
    if west == east or south == north:
        raise InputError(f"{name} {text!r} has zero width or height: {_BBOX_HINT}.")
    spans = (
        (max(west + offset_deg, -180), min(east + offset_deg, 180)) for offset_deg in (0, -360, 360)
    )
    return shapely.union_all([shapely.box(w, south, e, north) for w, e in spans if w < e])


def _read_shapes(file: Path) -> ShapeArray:
    if file.suffix.lower() == ".poly":
        return np.array([_read_poly_file(file)])
    layers = [] if file.suffix.lower() in OSM_SUFFIXES else list_layers(file)
    layers = [layer for layer in layers if layer.may_contain("Polygon")] or [
        layer for layer in layers if layer.may_contain("LineString")
    ]
    if len(layers) > 1 and file.suffix.lower() != ".kml":  # KML layers only group features
        names = ", ".join(layer.name for layer in layers)
        raise InputError(f"{file} has several layers ({names}): save the area as a separate file.")
    try:
        return np.array([shape for layer in layers for shape in layer.read(None).geometry], object)
    except InputError as error:
        if "--crs" not in str(error):  # --crs applies to footprints, not to the area
            raise
        raise InputError(f"The CRS of {file} is missing or wrong: save it with its CRS.") from error


def _read_poly_file(file: Path) -> shapely.Geometry:
    """Read an Osmosis polygon file.

    A title line is followed by rings. Each has a name ("!" marks a hole), points and "END".
    """
    body = file.read_text(encoding="latin-1").strip().partition("\n")[2]
    shape = shapely.Polygon()
    try:
        for section in filter(str.strip, re.split(r"(?im)^[ \t]*END[ \t]*$", body)):
            name, _, points = section.strip().partition("\n")
            coordinates = np.asarray_chkfinite(points.split(), dtype=float)
            ring = shapely.Polygon(coordinates.reshape(-1, 2))
            polygon = _merge_area_shapes(np.array([ring]), str(file))
            shape = shape - polygon if name.startswith("!") else shape | polygon
    except InputError:
        raise
    except (ValueError, shapely.errors.GEOSException) as error:
        raise InputError(f"{file} has a ring with invalid coordinates: export it again.") from error
    return shape


def _merge_area_shapes(shapes: ShapeArray, source_name: str) -> shapely.Geometry:
    """Return the valid union of the polygons in `shapes`, or else of its closed lines."""
    parts = shapely.get_parts(shapely.get_parts(shapely.force_2d(shapes)))
    if not (np.abs(shapely.get_coordinates(parts)) <= [360, 90]).all():
        raise InputError(
            f"{source_name} has coordinates out of range: use degrees, longitude first."
        )
    polygons, lines = (parts[shapely.get_dimensions(parts) == dimension] for dimension in (2, 1))
    crossing_error = (
        f"{source_name} has an outline that crosses itself too often: correct its vertex order."
    )
    if not len(polygons):
        if has_too_many_crossings(lines):
            raise InputError(crossing_error)
        try:
            polygons = np.array([build_area(shapely.union_all(lines), len(lines))])
        except TooManyCrossingsError:
            raise InputError(crossing_error) from None
    skipped: Counter[str] = Counter()
    repaired = repair_areas(pd.DataFrame(index=range(len(polygons))), polygons, skipped)
    if skipped[TOO_MANY_CROSSINGS]:
        raise InputError(crossing_error)
    area = union_polygons(repaired.geometry.to_numpy())
    if area.is_empty:
        raise InputError(
            f"{source_name} has no polygon: pass a polygon, a bounding box or a place name."
        )
    return area
