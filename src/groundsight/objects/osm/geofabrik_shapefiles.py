"""Reader of Geofabrik's OSM shapefiles, which maps their feature classes back to OSM tags."""

import re

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight.io.parquet import convert_to_arrow
from groundsight.objects.columns import convert_to_text
from groundsight.objects.feature_buffer import FeatureBuffer
from groundsight.objects.polygons import (
    build_geodataframe,
    concatenate_geodataframes,
    repair_areas,
    select_intersecting_rows,
)
from groundsight.objects.tags import TagSchema
from groundsight.objects.vector_layers import VectorLayer

_LAYER_NAME_PATTERN = re.compile(r"gis[._]osm_(\w+?)_free(_\d+)?")
POINT_THEMES = ("pois", "pofw", "traffic", "transport")
AREA_THEMES = ("buildings_a", *(f"{theme}_a" for theme in POINT_THEMES), "landuse_a")

# Feature classes whose name equals the OSM tag value, by OSM key.
_FEATURE_CLASSES_BY_KEY = {
    "amenity": (
        "police fire_station post_office library courthouse prison embassy community_centre "
        "nursing_home arts_centre university school kindergarten college pharmacy hospital clinic "
        "doctors dentist veterinary theatre nightclub cinema restaurant fast_food cafe pub bar "
        "food_court biergarten bank car_rental car_wash shelter fuel parking bus_station "
        "ferry_terminal"
    ),
    "shop": (
        "supermarket bakery kiosk mall department_store general convenience clothes florist "
        "chemist butcher beverages optician stationery greengrocer newsagent doityourself "
        "garden_centre hairdresser laundry"
    ),
    "tourism": "hotel motel hostel chalet camp_site caravan_site museum attraction zoo theme_park",
    "leisure": (
        "park playground dog_park sports_centre pitch swimming_pool golf_course stadium ice_rink "
        "track marina nature_reserve"
    ),
    "historic": "monument memorial castle ruins fort",
    "man_made": "wastewater_plant water_works water_tower windmill lighthouse",
    "landuse": (
        "forest residential industrial commercial retail cemetery allotments meadow military "
        "recreation_ground quarry orchard vineyard grass farmland farmyard"
    ),
}
_TAG_BY_FEATURE_CLASS = {
    value: f"{key}={value}"
    for key, text in _FEATURE_CLASSES_BY_KEY.items()
    for value in text.split()
} | {
    "town_hall": "amenity=townhall",
    "market_place": "amenity=marketplace",
    "graveyard": "amenity=grave_yard",
    "toilet": "amenity=toilets",
    "parking_site": "amenity=parking",
    "parking_multistorey": "amenity=parking",
    "parking_underground": "amenity=parking",
    "guesthouse": "tourism=guest_house",
    "bed_and_breakfast": "tourism=guest_house",
    "archaeological": "historic=archaeological_site",
    "railway_station": "railway=station",
    "airport": "aeroway=aerodrome",
    "bookshop": "shop=books",
    "jeweller": "shop=jewelry",
    "shoe_shop": "shop=shoes",
    "toy_shop": "shop=toys",
    "car_dealership": "shop=car",
    "car_repair": "shop=car_repair",
    "travel_agent": "shop=travel_agency",
}


def find_theme_layers(layers: list[VectorLayer]) -> dict[str, VectorLayer]:
    """Return Geofabrik's layers by theme, such as "buildings_a"; empty for other files."""
    matches = ((_LAYER_NAME_PATTERN.fullmatch(layer.name.lower()), layer) for layer in layers)
    return {match[1]: layer for match, layer in matches if match}


def read_geofabrik_shapefiles(
    layers: dict[str, VectorLayer], tag_schema: TagSchema, within: shapely.Geometry | None
) -> FeatureBuffer:
    """Read the buildings and sites that intersect `within`, and the points around them.

    `layers` comes from `find_theme_layers`. The tags of an area in several layers are merged.
    """
    features = FeatureBuffer(from_osm=True)
    rows = concatenate_geodataframes(
        [read_theme_tags(layers, theme, within) for theme in AREA_THEMES if theme in layers]
    )
    if rows.empty:
        return features
    # The files omit the OSM element type, but only a relation can have several rings.
    shapes = rows.geometry.to_numpy()
    has_single_ring = (rows.geom_type == "Polygon") & (shapely.get_num_interior_rings(shapes) == 0)
    rows["object_id"] = np.where(has_single_ring, "way/", "relation/") + rows.pop("osm_id")
    tags = pd.DataFrame(rows.drop(columns="geometry"))
    tags = tags.groupby("object_id", sort=False, as_index=False).first()
    tags["kind"] = tag_schema.infer_kinds(tags)
    shapes = shapes[~rows["object_id"].duplicated()]
    is_selected = tags["kind"].notna().to_numpy() & ~shapely.is_missing(shapes)
    areas = select_intersecting_rows(
        repair_areas(tags[is_selected], shapes[is_selected], features.skipped), within
    )
    features.areas.add(convert_to_arrow(areas))
    for theme in POINT_THEMES:
        if theme in layers and len(areas):
            points = read_theme_tags(layers, theme, shapely.box(*areas.total_bounds))
            lon_lat = points.bounds.to_numpy()[:, :2]
            features.add_points(convert_to_arrow(points.drop(columns="geometry")), lon_lat)
    return features


def read_theme_tags(
    layers: dict[str, VectorLayer], theme: str, within: shapely.Geometry | None
) -> gpd.GeoDataFrame:
    """Return the features of `theme` near `within`, with `osm_id` and one column per OSM key."""
    rows = layers[theme].read(within)
    table = pd.DataFrame(
        {"osm_id": convert_to_text(rows["osm_id"]), "name": convert_to_text(rows["name"])}
    )
    if theme == "buildings_a":
        table["building"] = convert_to_text(rows["type"]).fillna("yes")
    elif theme.startswith("pofw"):
        table["amenity"] = "place_of_worship"
    else:
        for feature_class, row_indices in rows.groupby("fclass").groups.items():
            if feature_class in _TAG_BY_FEATURE_CLASS:
                key, value = _TAG_BY_FEATURE_CLASS[feature_class].split("=")
            elif feature_class.endswith("_shop"):
                key, value = "shop", feature_class.removesuffix("_shop")
            else:
                continue
            table.loc[row_indices, key] = pd.Series(value, index=row_indices, dtype="str")
        is_underground = rows["fclass"] == "parking_underground"
        table["parking"] = pd.Series("underground", index=rows.index[is_underground], dtype="str")
    return build_geodataframe(table, rows.geometry.to_numpy())
