"""Factories for object and picture tables, specified in metres east and north of an origin."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

ORIGIN = (13.4, 52.5)


def convert_to_lon_lat(xy, origin=ORIGIN):
    """Return the (lon, lat) of each (east, north) offset in metres from `origin`."""
    x, y = np.asarray(xy, float).T
    start = [np.full(len(x), value) for value in origin]
    lon, lat, _ = pyproj.Geod(ellps="WGS84").fwd(
        *start, np.degrees(np.arctan2(x, y)), np.hypot(x, y)
    )
    return np.column_stack([lon, lat])


def make_objects(shapes, origin=ORIGIN, sites=(), **columns):
    """Return an objects table. The IDs in `sites` are sites, and the others buildings.

    `shapes` maps each ID to a polygon or to (west, south, east, north) in metres.
    """
    polygons = [
        shapely.box(*shape) if isinstance(shape, tuple) else shape for shape in shapes.values()
    ]
    kinds = ["site" if object_id in sites else "building" for object_id in shapes]
    return gpd.GeoDataFrame(
        {"object_id": list(shapes), "kind": kinds, **columns},
        geometry=shapely.transform(np.array(polygons), lambda xy: convert_to_lon_lat(xy, origin)),
        crs=4326,
    )


def make_pictures(points, origin=ORIGIN, **columns):
    """Return a pictures table with IDs p0, p1, ... at `points`, facing north by default."""
    lon, lat = convert_to_lon_lat(points, origin).T
    defaults = {"heading": 0.0, "hfov": 90.0, "projection": "perspective"}
    picture_ids = [f"p{index}" for index in range(len(lon))]
    return pd.DataFrame({"picture_id": picture_ids, "lon": lon, "lat": lat, **defaults, **columns})
