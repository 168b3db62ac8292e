"""The feature columns, in the order in which the kernels write them, with their descriptions."""

from groundsight.objects.categories import CATEGORIES, Layer

NEIGHBOUR_RADII_M = (30.0, 80.0, 300.0)
ROAD_RADIUS_M = 200.0
RAILWAY_RADIUS_M = 300.0
SITE_RADIUS_M = 150.0
POINT_RADIUS_M = 300.0
GAP_RADIUS_M = 15.0

# The description of every distance starts with this. A distance is negative inside a site.
DISTANCE_PREFIX = "{:.0f} m from "

# Each value is a format string for the feature's value, used in explanations.
SHAPE_COLUMNS = {
    "area_m2": "footprint of {:,.0f} m²",
    "perimeter_m": "perimeter of {:,.0f} m",
    "compactness": "outline {:.0%} as compact as a circle",
    "corner_count": "{:.0f} corners",
    "length_m": "{:,.0f} m long",
    "width_m": "{:,.0f} m wide",
    "elongation": "{:.1f} times as long as wide",
    "rectangularity": "fills {:.0%} of its bounding rectangle",
    "perimeter_ratio": "perimeter {:.1f} times that of its bounding rectangle",
    "mean_depth_m": "{:.1f} m² of footprint per metre of wall",
    "longest_wall_m": "longest wall of {:,.0f} m",
    "oblique_wall_share": "{:.0%} of its walls oblique or curved",
}
WALL_COLUMNS = {
    "attached_count": "attached buildings: {:.0f}",
    "shared_wall_m": "{:,.0f} m of shared wall",
    "shared_wall_share": "{:.0%} of its walls shared",
    "attached_area_m2": "attached buildings cover {:,.0f} m²",
    "attached_maximum_ratio": "largest attached building {:.1f} times its size",
    "attached_minimum_ratio": "smallest attached building {:.1f} times its size",
    "gap_m": "{:.0f} m from another building",
    "detached_gap_m": "{:.0f} m from an unattached building",
    "larger_gap_m": "{:.0f} m from a building at least twice its size",
    "smaller_gap_m": "{:.0f} m from a building at most half its size",
}
_NEIGHBOUR_STATISTICS = {
    "count": "buildings within RADIUS: {:,.0f}",
    "coverage": "buildings cover {:.0%} of the ground within RADIUS",
    "typical_area_m2": "typical footprint within RADIUS is {:,.0f} m²",
    "area_spread": "footprints within RADIUS vary by a factor of {:.1f}",
    "maximum_area_m2": "largest footprint within RADIUS is {:,.0f} m²",
    "area_ratio": "{:.1f} times the typical footprint within RADIUS",
    "weighted_area_ratio": "{:.1f} times the area-weighted footprint within RADIUS",
    "smaller_share": "larger than {:.0%} of the buildings within RADIUS",
    "similar_share": "{:.0%} of the buildings within RADIUS have a similar size",
    "identical_count": "buildings of the same size and shape within RADIUS: {:.0f}",
    "small_share": "{:.0%} of the buildings within RADIUS are under 35 m²",
    "large_share": "{:.0%} of the buildings within RADIUS are over 500 m²",
}
NEIGHBOUR_COLUMNS = {
    f"neighbour_{name}_{radius_m:.0f}m": text.replace("RADIUS", f"{radius_m:.0f} m")
    for radius_m in NEIGHBOUR_RADII_M
    for name, text in _NEIGHBOUR_STATISTICS.items()
}
_CATEGORY_NOUNS: dict[Layer, dict[str, str]] = {
    "roads": {
        "motorway": "a motorway or trunk road",
        "main": "a main road",
        "collector": "a collector road",
        "unclassified": "a minor road",
        "residential": "a residential street",
        "pedestrian": "a pedestrian street",
        "service": "a service road",
        "path": "a footpath",
        "track": "a track",
    },
    "railways": {"railway": "a railway"},
    "sites": {
        "education": "a school or campus",
        "health": "hospital grounds",
        "religious": "religious grounds or a cemetery",
        "public": "a public site",
        "retail": "a retail area",
        "parking": "a car park",
        "lodging": "hotel grounds",
        "sports": "a sports ground",
        "transport": "a transport site",
        "industrial": "an industrial area",
        "commercial": "a commercial area",
        "residential": "a residential area",
        "farmyard": "a farmyard",
        "farmland": "farmland",
        "allotments": "allotments or a garage area",
        "park": "a park or playground",
    },
    "points": {
        "food": "a restaurant, café or bar",
        "education": "a school or library",
        "health": "a clinic or practice",
        "religious": "a place of worship",
        "public": "a public institution",
        "vehicle": "a vehicle or trade business",
        "shop": "a shop",
        "office": "an office",
        "lodging": "a hotel",
    },
}
_SUMMARY_COLUMNS: dict[Layer, dict[str, str]] = {
    "roads": {
        "street_m": "{:.0f} m from a street",
        "through_road_m": "{:.0f} m from a through road",
        "vehicle_access_m": "{:.0f} m from a street or service road",
        "frontage_m": "{:,.0f} m wide along the street",
        "frontage_ratio": "street frontage {:.1f} times its depth",
        "front_building_count": "buildings between it and the street: {:.0f}",
        "relative_setback_m": "street setback {:+.0f} m relative to its neighbours",
        "street_length_50m": "{:,.0f} m of street within 50 m",
        "service_length_50m": "{:,.0f} m of service road within 50 m",
        "path_length_50m": "{:,.0f} m of footpath within 50 m",
        "street_length_200m": "{:,.0f} m of street within 200 m",
        "service_length_200m": "{:,.0f} m of service road within 200 m",
        "path_length_200m": "{:,.0f} m of footpath within 200 m",
    },
    "railways": {},
    "sites": {
        "civic_site_m": "{:.0f} m from a civic site",
        "business_site_m": "{:.0f} m from a business area",
        "work_site_m": "{:.0f} m from a non-residential site",
        "site_area_m2": "on a site of {:,.0f} m²",
        "site_coverage": "covers {:.1%} of its site",
    },
    "points": {
        "point_m": "{:.0f} m from a point of interest",
        "point_count_25m": "points of interest within 25 m: {:.0f}",
        "point_count_80m": "points of interest within 80 m: {:.0f}",
        "point_count_300m": "points of interest within 300 m: {:.0f}",
    },
}
LAYER_COLUMNS = {
    layer: {f"{layer}_{name}_m": DISTANCE_PREFIX + _CATEGORY_NOUNS[layer][name] for name in names}
    | _SUMMARY_COLUMNS[layer]
    for layer, names in CATEGORIES.items()
}
DESCRIPTIONS = (
    SHAPE_COLUMNS
    | WALL_COLUMNS
    | NEIGHBOUR_COLUMNS
    | {name: text for columns in LAYER_COLUMNS.values() for name, text in columns.items()}
)
FEATURE_COLUMNS = tuple(DESCRIPTIONS)
