"""The user's zones: reading named polygons, and finding the zone of each point."""

import logging
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely
from numpy.typing import NDArray

from groundsight.errors import InputError
from groundsight.geometry.repair import Geometries, repair_polygons
from groundsight.objects.columns import convert_to_text, find_column
from groundsight.objects.vector_layers import LAYER_SUFFIXES, densify_edges, list_layers
from groundsight.schemas import WGS84

logger = logging.getLogger(__name__)

_NAME_COLUMNS = (
    *("zone", "zone_name", "name", "nom", "nombre", "nome", "naam"),
    *("district", "neighbourhood", "neighborhood", "ward", "zone_id", "code", "id"),
)
_CRS_OPTION = "`zone_crs` (`--zone-crs`)"


def read_zones(
    source: Path | gpd.GeoDataFrame,
    column: str | None = None,
    layer: str | None = None,
    crs: str | None = None,
) -> gpd.GeoDataFrame:
    """Return `zone` and a WGS 84 multipolygon per distinct name, in the order of `source`.

    A feature without a name is a zone of its own. `crs` overrides the CRS of `source`.

    Raises:
        InputError: `source` is unreadable or has no polygon, or `column` or `layer` is ambiguous.
    """
    if isinstance(source, Path):
        description, rows = str(source), _read_layer(source, layer, crs)
    else:
        description, rows = "`zones`", _convert_table(source, crs)
    rows = rows.reset_index(drop=True)
    # The second call splits the multipolygons within a geometry collection.
    parts = rows.geometry.explode().explode()
    parts = parts[(parts.geom_type == "Polygon") & np.isfinite(parts.bounds).all(axis=1)]
    if parts.empty:
        raise InputError(f"{description} has no polygons: give zones as polygons.")
    if skipped_count := len(rows) - parts.index.nunique():
        logger.warning("Features of %s that are not polygons: %d.", description, skipped_count)
    names = _read_names(rows, column, description)[parts.index]
    codes, distinct_names = pd.factorize(names)
    order = np.argsort(codes, kind="stable")
    geometries = shapely.multipolygons(parts.to_numpy()[order], indices=codes[order])
    return gpd.GeoDataFrame({"zone": distinct_names}, geometry=geometries, crs=WGS84)


def _read_layer(path: Path, name: str | None, crs: str | None) -> gpd.GeoDataFrame:
    if not path.exists():
        raise InputError(f"`zones` (`--zones`) {path} does not exist: check the path.")
    if not path.is_dir() and path.suffix.lower() not in LAYER_SUFFIXES:
        raise InputError(
            f"`zones` (`--zones`) must end in one of {', '.join(LAYER_SUFFIXES)}, got {path}."
        )
    layers = list_layers(path)
    polygon_layers = [layer for layer in layers if layer.may_contain("Polygon")]
    if not polygon_layers:
        raise InputError(f"{path} has no polygons: give zones as polygons.")
    matches = [each for each in polygon_layers if not name or each.name.lower() == name.lower()]
    if len(matches) != 1:
        problem = "several layers of polygons" if matches else f"no polygon layer {name!r}"
        choices = ", ".join(layer.name for layer in polygon_layers)
        raise InputError(
            f"{path} has {problem}: set `zone_layer` (`--zone-layer`) to one of {choices}."
        )
    try:
        return pd.concat(matches[0].iter_batches(None, crs, densify=True))
    except InputError as error:  # the reader's messages name the options for footprints
        message = str(error).replace("`crs` (`--crs`)", _CRS_OPTION)
        message = message.replace("--crs ", "--zone-crs ").replace("read footprints", "read zones")
        raise InputError(message) from error


def _convert_table(table: gpd.GeoDataFrame, crs: str | None) -> gpd.GeoDataFrame:
    if not isinstance(table, gpd.GeoDataFrame) or table.active_geometry_name is None:
        raise InputError(
            f"`zones` must be a path or a GeoDataFrame with geometry, got {type(table).__name__}."
        )
    if not (crs or table.crs):
        raise InputError("`zones` has no CRS: assign it with set_crs(), or set `zone_crs`.")
    try:
        geometries = table.geometry.set_crs(crs or table.crs, allow_override=True)
        geometries = densify_edges(geometries).to_crs(WGS84)
    except pyproj.exceptions.ProjError as error:
        raise InputError(
            f"The CRS '{crs or table.crs.name}' of `zones` is not recognized: "
            "set `zone_crs` to a code such as EPSG:2154."
        ) from error
    attributes = pd.DataFrame(table.drop(columns=table.active_geometry_name))
    if table.index.name and table.index.name not in attributes:  # as after dissolve()
        attributes = attributes.reset_index()
    return gpd.GeoDataFrame(attributes.rename(columns=str), geometry=geometries.force_2d().array)


def _read_names(rows: gpd.GeoDataFrame, column: str | None, description: str) -> pd.Series:
    available = [name for name in rows if name != "geometry" and rows[name].notna().any()]
    numbered = "(unnamed " + (rows.index + 1).astype("str").to_series(index=rows.index) + ")"
    if not column and not available:
        return numbered
    candidates = [column] if column else available if len(available) == 1 else _NAME_COLUMNS
    if not (name := find_column(rows, candidates)):
        problem = f"no column {column!r} with values" if column else "no column `zone` or `name`"
        remedy = f"set `zone_column` (`--zone-column`) to one of {', '.join(available)}"
        raise InputError(
            f"{description} has {problem}: {remedy if available else 'omit `--zone-column`'}."
        )
    return convert_to_text(rows[name]).str.normalize("NFC").fillna(numbered)


class ZoneLocator:
    """Assigns each point to one zone: the smallest that covers it, and the first among equals.

    `polygons` holds the zones' parts, and `zone_indices` the zone of each part. Parts that cross
    the antimeridian have longitudes from 0 to 360.
    """

    def __init__(self, polygons: Geometries, zone_indices: NDArray[np.intp]) -> None:
        self._polygons, self._zone_indices = repair_polygons(polygons), zone_indices
        if shapely.is_missing(self._polygons).any():
            raise InputError("A polygon of `zones` crosses itself too often: repair it in a GIS.")
        self._zone_areas = np.bincount(zone_indices, shapely.area(self._polygons)).astype("f4")
        self._crosses_antimeridian = shapely.total_bounds(self._polygons)[2] > 180

    def locate_points(self, points: Geometries) -> tuple[NDArray[np.intp], int]:
        """Return each point's zone index or -1, and the number of points in several zones."""
        lon, lat = shapely.get_coordinates(points).T
        lon = np.where(lon > 180, lon - 360, lon)
        offsets = (0, 360) if self._crosses_antimeridian else (0,)
        tree = shapely.STRtree(np.concatenate([shapely.points(lon + x, lat) for x in offsets]))
        part_indices, point_indices = tree.query(self._polygons, "intersects")
        zone_indices = self._zone_indices[part_indices]
        pairs = pd.DataFrame(
            {
                "point": point_indices % len(points),
                "area": self._zone_areas[zone_indices],
                "zone": zone_indices,
            }
        )
        pairs = pairs.drop_duplicates().sort_values(["area", "zone"])
        is_extra = pairs["point"].duplicated()
        result = np.full(len(points), -1, np.intp)
        result[pairs.loc[~is_extra, "point"]] = pairs.loc[~is_extra, "zone"]
        return result, pairs.loc[is_extra, "point"].nunique()
