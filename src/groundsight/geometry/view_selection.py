"""Selection of the views to encode for each object.

`build_candidate_views` drops views that are too small or possibly occluded,
`find_redundant_pictures` thins dense picture sequences, and `rank_views` orders the candidates by
quality, recency and diversity.
"""

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from groundsight.geometry.camera_model import convert_column_to_azimuth
from groundsight.geometry.crop_window import estimate_height_m
from groundsight.geometry.geodesy import compute_area_m2, compute_metres_per_degree, wrap_angle_deg
from groundsight.geometry.linking import split_inside_panoramas
from groundsight.geometry.morton import (
    STREET_CELL_BITS,
    compute_cell_ids,
    compute_morton_codes,
    compute_shape_morton_codes,
)
from groundsight.schemas import SUBJECT_COLUMNS, VIEW_COLUMNS, compute_membership_mask

MIN_VIEW_WIDTH_DEG = 6.0  # below this, a typical compass error selects the adjacent object
MIN_VIEW_WIDTH_PX = 45  # a fifth of the encoder's input width
_POSITION_ERROR_M = 4.0  # typical GPS error
_SITE_HEIGHT_M = 8.0  # trees, stands and pavilions
_HALF_PRIORITY_AGE_YEARS = 8.0  # age relative to the newest picture of the same object
_SAME_POSITION_M = 8.0  # cameras closer together than this share the same occluders
_SPACING_M = 12.5  # target distance between pictures after thinning
_SAME_HEADING_DEG = 30.0  # perspective images whose headings differ by more are distinct
_MIN_CLUSTER_SIZE = 7  # similar pictures within `_SPACING_M`, as on a track with one every 4 m

PICTURE_ATTRIBUTES = [
    *("path", "projection", "hfov", "vfov", "pitch", "width_px", "height_px", "indoor"),
    *("file_stamp", "taken_at", "author", "licence", "url", "spare"),
]


def build_candidate_views(
    views: pd.DataFrame, objects: gpd.GeoDataFrame, pictures: pd.DataFrame
) -> pd.DataFrame:
    """Return the usable `views`, joined with the attributes that ranking and cropping need.

    Besides picture and object attributes, the result has `from_deg` and `to_deg` (azimuths from the
    optical axis), `in_doubt`, and two columns whose names are stored in workspaces: `place`, the
    Morton code of the view's object, and `spare`, whether its picture is redundant (see
    `find_redundant_pictures`).
    """
    pictures = pictures[compute_membership_mask(pictures["picture_id"], views["picture_id"])]
    pictures = pictures.assign(spare=find_redundant_pictures(pictures))
    columns = ["picture_id", *PICTURE_ATTRIBUTES, *pictures.columns.intersection(SUBJECT_COLUMNS)]
    views = views[list(VIEW_COLUMNS)].merge(pictures[columns], on="picture_id")
    projection_args = (views["hfov"].to_numpy(), (views["projection"] == "perspective").to_numpy())
    x_from = views["x_from"].to_numpy()
    x_to = views["x_to"].to_numpy() + (views["x_to"] < views["x_from"]).to_numpy()
    views = views.assign(
        from_deg=convert_column_to_azimuth(x_from, *projection_args),
        to_deg=convert_column_to_azimuth(x_to, *projection_args),
    )
    views = views[~_find_possibly_occluded_views(views, objects)]
    is_large = _is_large_enough(views)
    merged = _merge_view_fragments(views[~is_large])
    views = split_inside_panoramas(pd.concat([views[is_large], merged[_is_large_enough(merged)]]))

    linked_objects = objects[compute_membership_mask(objects["object_id"], views["object_id"])]
    estimate_m = estimate_height_m(compute_area_m2(np.asarray(linked_objects.geometry.array)))
    estimate_m = np.where(linked_objects["kind"] == "site", _SITE_HEIGHT_M, estimate_m)
    height_m = linked_objects["height_m"].where(linked_objects["height_m"] > 0, estimate_m)
    attributes = pd.DataFrame(linked_objects[["object_id", "kind", "blocks_view"]])
    attributes = attributes.assign(
        height_m=height_m, place=compute_shape_morton_codes(linked_objects.geometry.array)
    )
    views = views.merge(attributes, on="object_id")
    has_outside_view = compute_membership_mask(
        views["picture_id"], views.loc[~views["inside"], "picture_id"]
    )
    # `in_doubt` marks an inside view that may show either the interior or the street.
    in_doubt = views["inside"] & views["blocks_view"] & views["indoor"].isna() & has_outside_view
    return views.assign(in_doubt=in_doubt)


def _find_possibly_occluded_views(views: pd.DataFrame, objects: pd.DataFrame) -> pd.Series:
    """Return a mask of views that a much nearer building may fully occlude, given GPS error."""
    blocks_view = compute_membership_mask(
        views["object_id"], objects.loc[objects["blocks_view"], "object_id"]
    )
    walls = views[blocks_view & ~views["inside"]]
    tolerance_deg = np.degrees(np.arctan2(_POSITION_ERROR_M, walls["typical_distance_m"]))
    occluders = pd.DataFrame(
        {
            "picture_id": walls["picture_id"],
            "centre_deg": (walls["from_deg"] + walls["to_deg"]) / 2,
            "half_width_deg": (walls["to_deg"] - walls["from_deg"]) / 2 + tolerance_deg,
            "occluder_m": walls["typical_distance_m"],
        }
    )[tolerance_deg > MIN_VIEW_WIDTH_DEG]
    spans = views[["picture_id", "from_deg", "to_deg", "typical_distance_m"]].reset_index(
        names="row"
    )
    pairs = spans.merge(occluders, on="picture_id")
    separation_deg = abs(
        wrap_angle_deg((pairs["from_deg"] + pairs["to_deg"]) / 2 - pairs["centre_deg"])
    )
    is_covered = (
        separation_deg + (pairs["to_deg"] - pairs["from_deg"]) / 2 < pairs["half_width_deg"]
    )
    rows = pairs.loc[is_covered & (pairs["typical_distance_m"] > 3 * pairs["occluder_m"]), "row"]
    return pd.Series(views.index.isin(rows), views.index)


def _is_large_enough(views: pd.DataFrame) -> pd.Series:
    width_fraction = views["x_to"] - views["x_from"] + (views["x_to"] < views["x_from"])
    width_px = width_fraction * views["width_px"].to_numpy(float, na_value=np.inf)
    is_wide = (views["to_deg"] - views["from_deg"] >= MIN_VIEW_WIDTH_DEG) & (
        width_px >= MIN_VIEW_WIDTH_PX
    )
    return is_wide | views["inside"]


def _merge_view_fragments(fragments: pd.DataFrame) -> pd.DataFrame:
    """Merge an object's fragments in a picture into one view, if they fill over half its span."""
    fragments = fragments.sort_values("from_deg").assign(
        visible_deg=fragments["to_deg"] - fragments["from_deg"]
    )
    groups = fragments.groupby(["picture_id", "object_id"])
    merged = fragments.assign(**groups[["to_deg", "x_to"]].transform("last"))
    is_mostly_visible = (
        groups["visible_deg"].transform("sum") > (merged["to_deg"] - merged["from_deg"]) / 2
    )
    return merged[is_mostly_visible & (groups.cumcount() == 0)].drop(columns="visible_deg")


def rank_views(views: pd.DataFrame, max_views: int) -> pd.DataFrame:
    """Return up to `max_views` views per object, with a zero-based `rank` column.

    Views are selected greedily by score, recency and dissimilarity to those already selected.
    Redundant pictures (`spare`) rank last.
    """
    views = views.sort_values(["score", "picture_id", "from_deg"], ascending=[False, True, True])
    views = views.reset_index(drop=True)
    object_codes = pd.factorize(views["object_id"])[0]
    newest = views.groupby("object_id")["taken_at"].transform("max")
    age_years = ((newest - views["taken_at"]).dt.days / 365).fillna(0).to_numpy()
    priority = (views["score"].to_numpy() + 1e-3) / (1 + age_years / _HALF_PRIORITY_AGE_YEARS)
    priority = np.where(views["spare"], priority * 1e-6, priority)
    bearing = views["bearing"].fillna(0).to_numpy()
    distance_m = views["typical_distance_m"].to_numpy()
    inside = views["inside"].to_numpy()
    picture_codes = pd.factorize(views["picture_id"])[0]
    rank = np.full(len(views), -1)
    novelty = np.ones(len(views))
    for next_rank in range(max_views):
        unranked = np.flatnonzero(rank < 0)
        if not len(unranked):
            break
        weighted_priority = pd.Series((priority * novelty)[unranked], index=unranked)
        best = weighted_priority.groupby(object_codes[unranked]).idxmax()
        rank[best.to_numpy()] = next_rank
        selected = best.loc[object_codes[unranked]].to_numpy()
        # Approximate the distance between cameras from their bearings and distances to the object.
        bearing_difference_rad = np.radians(wrap_angle_deg(bearing[unranked] - bearing[selected]))
        separation_m = np.hypot(
            bearing_difference_rad * distance_m[unranked],
            distance_m[unranked] - distance_m[selected],
        )
        dissimilarity = np.where(
            inside[unranked],
            np.where(picture_codes[unranked] == picture_codes[selected], 0.5, 1.0),
            np.minimum(0.2 + separation_m / _SAME_POSITION_M, 1),
        )
        novelty[unranked] = np.minimum(novelty[unranked], dissimilarity)
    ranked = views.assign(rank=rank)[rank >= 0]
    return ranked.sort_values(["object_id", "rank"], ignore_index=True)


def find_redundant_pictures(pictures: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a mask of pictures in dense clusters that are near a retained, similar picture.

    Pictures of the newest day are retained first. Indoor pictures and pictures without a heading
    are never redundant.
    """
    is_redundant = np.zeros(len(pictures), bool)
    rows = np.flatnonzero(pictures["heading"].notna() & ~pictures["indoor"].fillna(False))
    outdoor = pictures.iloc[rows]
    lon, lat, heading = np.radians(outdoor[["lon", "lat", "heading"]].to_numpy(float)).T
    radius_m = np.degrees(compute_metres_per_degree(np.zeros(1))[0])
    position = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    # Heading is embedded as two more coordinates, so that a rotation counts as a distance. Full
    # panoramas map to the origin, far from every perspective image.
    heading_scale_m = np.where(outdoor["hfov"] < 360, _SPACING_M / np.radians(_SAME_HEADING_DEG), 0)
    direction = [heading_scale_m * np.sin(heading), heading_scale_m * np.cos(heading)]
    # Cells are thinned independently, so that a tile's result does not depend on adjacent tiles.
    cell_codes = pd.factorize(
        compute_cell_ids(compute_morton_codes(outdoor["lon"], outdoor["lat"]), STREET_CELL_BITS)
    )[0]
    points = np.column_stack(
        [*(radius_m * np.array(position)), *direction, cell_codes * 2 * _SPACING_M]
    )
    tree = KDTree(points)
    is_dense = np.isfinite(
        tree.query(points, [_MIN_CLUSTER_SIZE], distance_upper_bound=_SPACING_M)[0][:, 0]
    )
    # Visit the newest day first, and each day in capture order.
    order = pd.DataFrame(
        {
            "day": outdoor["taken_at"].dt.floor("D").array,
            "time": outdoor["taken_at"].array,
            "lon": lon,
            "lat": lat,
        }
    )[is_dense].sort_values(["day", "time", "lon", "lat"], ascending=[False, True, True, True])
    is_covered = np.zeros(len(rows), bool)
    for index in order.index:
        if not is_covered[index]:
            is_covered[tree.query_ball_point(points[index], _SPACING_M)] = True
            is_covered[index] = False
    is_redundant[rows] = is_covered
    return is_redundant
