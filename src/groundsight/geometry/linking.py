"""Linking of pictures to objects by the `visible`, `line-of-sight` or `facade` rule."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight._typing import FloatArray
from groundsight.geometry.camera_model import convert_azimuth_to_column
from groundsight.geometry.geodesy import compute_metres_per_degree, wrap_angle_deg
from groundsight.geometry.ray_casting import GPS_ERROR_M
from groundsight.geometry.repair import repair_objects
from groundsight.geometry.visibility import find_visible_segments
from groundsight.options import LinkOptions, Rule
from groundsight.schemas import (
    SUBJECT_COLUMNS,
    VIEW_COLUMNS,
    WGS84,
    normalize_objects,
    select_usable_pictures,
)

INSIDE_VIEW_SCORE = 0.75
FACADE_MIN_DATE = pd.Timestamp("2012-01-01", tz="UTC")
_ROAD_HALF_WIDTH_M = 12.0  # from the centre line, including GPS error
_FACADE_RANGE_FACTOR = 4  # a wall that starts within range is traced to this multiple of it
_PAPER_FOV_DEG = 90.0  # the papers use perspective images; panoramas are cropped to this


def link(
    objects: gpd.GeoDataFrame,
    pictures: pd.DataFrame,
    rule: str = LinkOptions.rule,
    *,
    range_m: float | None = None,
    roads: gpd.GeoDataFrame | None = None,
) -> pd.DataFrame:
    """Link pictures to the objects that they show.

    Args:
        objects: Building and site polygons, as returned by `read_objects`. Invalid polygons are
            repaired; irreparable ones are skipped with a warning.
        pictures: Camera positions and orientations, as returned by `read_pictures`. Rows with a
            `skip_reason` are ignored.
        rule: `visible` links every unoccluded object in the field of view. `line-of-sight` links
            the first building along the heading. `facade` links nearby objects that the camera
            faces, and ignores pictures taken before 2012.
        range_m: Maximum distance from camera to object in metres. Defaults to 200 for `visible`,
            250 for `line-of-sight` and 12 for `facade`.
        roads: Road centre lines. If given, `facade` requires an outside view's camera to be within
            12 m of one. The other rules ignore it.

    Returns:
        One row per view: `picture_id`, `object_id`, `distance_m` (to the nearest visible point),
        `typical_distance_m`, `x_from` and `x_to` (fractions of the image width; `x_to < x_from`
        across a panorama's seam), `score` (0 to 1), `bearing` (degrees from true north) and
        `inside` (the camera is within the object).

    Raises:
        InputError: If `rule` is unknown, `range_m` is out of range, or a table lacks a required
            column or holds an invalid value.
    """
    options = LinkOptions(rule, range_m)
    objects, pictures = repair_objects(normalize_objects(objects)), select_usable_pictures(pictures)
    has_subject = pictures.filter(SUBJECT_COLUMNS).notna().any(axis=1)
    if rule == Rule.VISIBLE and has_subject.any():
        # Pictures with a subject box come from the picture filter. Their heading is too inaccurate
        # for cropping, so each is linked uncropped to the first building on its heading.
        pictures_by_rule = {rule: pictures[~has_subject], Rule.LINE_OF_SIGHT: pictures[has_subject]}
        views = [
            link(objects, subset, subset_rule, range_m=range_m)
            for subset_rule, subset in pictures_by_rule.items()
        ]
        return pd.concat(views, ignore_index=True)
    ray_range_m = options.effective_range_m
    if rule == Rule.LINE_OF_SIGHT:
        objects = objects[objects["blocks_view"]]
    elif rule == Rule.FACADE:
        pictures = pictures[~(pictures["taken_at"] < FACADE_MIN_DATE)]
        pictures = pictures.assign(on_road=_is_on_road(pictures, roads))
        ray_range_m *= _FACADE_RANGE_FACTOR
    cameras = pd.DataFrame(pictures.filter(["heading", "hfov", "indoor", "on_road"])).assign(
        is_perspective=pictures["projection"] == "perspective",
        is_panorama=pictures["projection"] == "equirectangular",
    )
    blocks_view = objects["blocks_view"].to_numpy(bool)

    def build_views(segments: pd.DataFrame) -> pd.DataFrame:
        segments = segments.assign(score=compute_view_scores(segments))
        cameras_by_segment = cameras.take(segments["picture"]).set_axis(segments.index)
        # A picture located in a building but not marked indoor may show the street (GPS error), so
        # its inside view must not outrank its other views.
        may_be_outdoor = segments["inside"] & blocks_view[segments["object"]]
        segments.loc[may_be_outdoor & ~cameras_by_segment["indoor"].fillna(False), "score"] = 0.0
        if rule == Rule.LINE_OF_SIGHT:
            segments = _select_line_of_sight_views(segments, cameras_by_segment)
        elif rule == Rule.FACADE:
            segments = _select_facade_views(segments, cameras_by_segment, options.effective_range_m)
        return _build_view_table(segments, cameras.take(segments["picture"]), objects, pictures)

    return find_visible_segments(
        objects, pictures, ray_range_m, build_views, centre_ray_only=rule == Rule.LINE_OF_SIGHT
    )


def compute_link_margin_m(options: LinkOptions) -> float:
    """Return the maximum distance in metres at which an object or road affects a camera's links."""
    range_factor = _FACADE_RANGE_FACTOR if options.rule == Rule.FACADE else 1
    line_of_sight_options = LinkOptions(Rule.LINE_OF_SIGHT, options.range_m)
    return (
        max(options.effective_range_m * range_factor, line_of_sight_options.effective_range_m)
        + _ROAD_HALF_WIDTH_M
        + 2 * GPS_ERROR_M
    )


def compute_view_scores(segments: pd.DataFrame) -> FloatArray:
    """Return a quality score in [0, 1] for each visible segment.

    Wide, frontal and near segments score highest. Below 4 m the score falls again, because too
    little of the wall is in the picture.
    """
    width_deg = (segments["to_deg"] - segments["from_deg"]).to_numpy()
    distance_m = segments["typical_distance_m"].to_numpy()
    width_factor = width_deg / (width_deg + 30)
    facing_factor = 0.4 + 0.6 * segments["facing"].to_numpy()
    distance_factor = np.minimum(distance_m / 4, 1) / (1 + distance_m / 400)
    return np.where(
        segments["inside"], INSIDE_VIEW_SCORE, width_factor * facing_factor * distance_factor
    )


def _widen_to_perspective_image(
    segments: pd.DataFrame, cameras_by_segment: pd.DataFrame, azimuth_deg: FloatArray | float
) -> pd.DataFrame:
    """Widen each segment to its whole picture, or in a panorama to 90° around `azimuth_deg`."""
    half_fov_deg = cameras_by_segment["hfov"] / 2
    is_outdoor_panorama = cameras_by_segment["is_panorama"] & ~segments["inside"]
    limit_deg = half_fov_deg.where(half_fov_deg < 180, np.inf)
    return segments.assign(
        from_deg=(-half_fov_deg).mask(
            is_outdoor_panorama, np.maximum(azimuth_deg - _PAPER_FOV_DEG / 2, -limit_deg)
        ),
        to_deg=half_fov_deg.mask(
            is_outdoor_panorama, np.minimum(azimuth_deg + _PAPER_FOV_DEG / 2, limit_deg)
        ),
    )


def _select_line_of_sight_views(
    segments: pd.DataFrame, cameras_by_segment: pd.DataFrame
) -> pd.DataFrame:
    views = _widen_to_perspective_image(segments, cameras_by_segment, 0.0).drop_duplicates(
        "picture", keep="last"
    )
    return views.assign(score=views["score"].where(views["inside"], compute_view_scores(views)))


def _select_facade_views(
    segments: pd.DataFrame, cameras_by_segment: pd.DataFrame, range_m: float
) -> pd.DataFrame:
    central_deg = cameras_by_segment["hfov"] / 4
    is_central = (segments["from_deg"] <= central_deg) & (segments["to_deg"] >= -central_deg)
    is_near_road_camera = cameras_by_segment["on_road"] & (segments["distance_m"] <= range_m)
    is_selected = segments["inside"] | (
        is_near_road_camera & (is_central | cameras_by_segment["is_panorama"])
    )
    centre_deg = (segments["from_deg"] + segments["to_deg"]) / 2
    views = _widen_to_perspective_image(segments, cameras_by_segment, centre_deg)[is_selected]
    best = views.sort_values("score", kind="stable").drop_duplicates(
        ["picture", "object"], keep="last"
    )
    return split_inside_panoramas(best.sort_index())


def split_inside_panoramas(segments: pd.DataFrame) -> pd.DataFrame:
    """Split each inside view wider than 150° into views of about 90°. Keep other rows unchanged."""
    width_deg = (segments["to_deg"] - segments["from_deg"]).to_numpy()
    should_split = segments["inside"].to_numpy() & (width_deg > 150)
    view_counts = np.where(should_split, np.round(width_deg / _PAPER_FOV_DEG), 1).astype(np.intp)
    views = segments.take(np.repeat(np.arange(len(view_counts)), view_counts)).reset_index(
        drop=True
    )
    step_deg = np.repeat(width_deg / view_counts, view_counts)
    view_index = np.arange(len(views)) - np.repeat(
        np.cumsum(view_counts) - view_counts, view_counts
    )
    from_deg = views["from_deg"] + view_index * step_deg
    return views.assign(from_deg=from_deg, to_deg=from_deg + step_deg)


def _is_on_road(pictures: pd.DataFrame, roads: gpd.GeoDataFrame | None) -> pd.Series:
    if roads is None or roads.empty:
        return pd.Series(True, index=pictures.index)
    lines = np.asarray((roads.to_crs(WGS84) if roads.crs else roads).geometry.array)
    points = shapely.points(pictures[["lon", "lat"]].to_numpy(np.float64))
    shortest_lines = shapely.shortest_line(points, lines[shapely.STRtree(lines).nearest(points)])
    west, south, east, north = shapely.bounds(shortest_lines).T
    east_m, north_m = compute_metres_per_degree(south)
    distance_m = np.hypot((east - west) * east_m, (north - south) * north_m)
    return pd.Series(distance_m <= _ROAD_HALF_WIDTH_M, index=pictures.index)


def _build_view_table(
    segments: pd.DataFrame,
    cameras_by_segment: pd.DataFrame,
    objects: pd.DataFrame,
    pictures: pd.DataFrame,
) -> pd.DataFrame:
    from_deg, to_deg = segments["from_deg"].to_numpy(), segments["to_deg"].to_numpy()
    projection_args = (
        cameras_by_segment["hfov"].to_numpy(),
        cameras_by_segment["is_perspective"].to_numpy(),
    )
    x_from = convert_azimuth_to_column(wrap_angle_deg(from_deg + 1e-9), *projection_args)
    x_to = convert_azimuth_to_column(wrap_angle_deg(to_deg - 1e-9), *projection_args)
    columns = {
        "picture_id": pictures["picture_id"].array.take(segments["picture"].to_numpy()),
        "object_id": objects["object_id"].array.take(segments["object"].to_numpy()),
        "x_from": x_from.round(6).clip(0, 1) + 0.0,
        "x_to": x_to.round(6).clip(0, 1),
        "bearing": (cameras_by_segment["heading"].to_numpy() + (from_deg + to_deg) / 2) % 360,
    }
    return pd.DataFrame(
        {
            name: columns[name] if name in columns else segments[name].to_numpy()
            for name in VIEW_COLUMNS
        }
    )
