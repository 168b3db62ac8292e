"""Heading inference from the camera's track, for pictures whose compass was absent or stuck."""

import numpy as np
import pandas as pd
from pyproj import Geod

from groundsight.geometry.geodesy import wrap_angle_deg

MIN_TRACK_PICTURES = 3
MAX_STEP_S = 10.0  # a photographer who stops to aim at each building takes longer
MAX_STEP_M = 60.0
_MIN_MOVING_STEP_M = 0.2
_MIN_BASELINE_M = 3.0  # GPS noise dominates the course over shorter distances
_MIN_STRAIGHTNESS = 0.85  # chord length / path length; a bend of about 60°
_MAX_MOUNT_CHANGE_DEG = 30.0
_MIN_STUCK_PICTURES = 5
_MIN_SEGMENT_LENGTH_M = 10.0
_MIN_TURN_DEG = 45.0

_WGS84 = Geod(ellps="WGS84")


def infer_track_headings(pictures: pd.DataFrame) -> pd.DataFrame:
    """Return `pictures` with missing and stuck headings inferred from the direction of travel.

    A heading is stuck if it stays constant while the track turns. Updates `heading` (degrees) and
    `heading_source`, and adds the boolean column `on_track`.
    """
    rows = _group_into_tracks(pictures)
    # A burst of photos that were manually geotagged with one position is not a track.
    is_moving = (rows["step_m"] > 0).groupby(rows["track"]).transform(
        "sum"
    ) >= MIN_TRACK_PICTURES - 1
    pictures = pictures.assign(on_track=pictures.index.isin(rows.index[is_moving]))
    if rows.empty:
        return pictures
    stuck = _find_constant_headings(rows)
    valid_headings = rows["heading"].mask(stuck)
    course = _compute_course_deg(rows)
    has_compass = valid_headings.notna().groupby(rows["track"]).transform("any")
    # If a track has no heading at all, assume that the camera faces forward.
    derived = course + _interpolate_mount_offset(valid_headings - course, rows["track"]).where(
        has_compass, 0
    )
    source = rows["heading_source"].mask(stuck, "stuck")
    filled = valid_headings.isna() & derived.notna()
    pictures.loc[rows.index, "heading"] = valid_headings.fillna(derived)
    pictures.loc[rows.index, "heading_source"] = source.mask(filled, "track").mask(
        filled & has_compass, "neighbours"
    )
    return pictures


def _group_into_tracks(pictures: pd.DataFrame) -> pd.DataFrame:
    """Return the pictures on tracks in order, with `track` and `step_m` from the previous one."""
    rows = pictures.assign(sequence_id=pictures.get("sequence_id", None))
    partial_panorama = (rows["projection"] == "equirectangular") & (rows["hfov"] < 360)
    ordered = rows["taken_at"].notna() | rows["sequence_id"].notna()
    rows = rows[
        rows["skip_reason"].isna() & ordered & ~rows["indoor"].fillna(False) & ~partial_panorama
    ]
    camera_ids = rows.groupby(["_camera", "author", "sequence_id"], dropna=False).ngroup()
    rows = rows.assign(track=camera_ids).sort_values(["track", "taken_at"], kind="stable")
    step_m = _compute_bearing_and_distance(rows.shift(), rows)[1]
    step_s = rows["taken_at"].diff().dt.total_seconds()
    is_track_start = (rows["track"].diff() != 0) | (step_m > MAX_STEP_M) | (step_s > MAX_STEP_S)
    rows = rows.assign(
        track=is_track_start.cumsum(), step_m=pd.Series(step_m, rows.index).mask(is_track_start)
    )
    tracks = rows.groupby("track")
    # Timestamps without a time of day do not define an order.
    ordered = (tracks["taken_at"].transform("nunique") > 1) | rows["sequence_id"].notna()
    return rows[ordered & (tracks["track"].transform("size") >= MIN_TRACK_PICTURES)]


def _compute_bearing_and_distance(
    start: pd.DataFrame, end: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bearing in degrees and distance in metres from `start` to `end`, row by row."""
    bearing, _, distance_m = _WGS84.inv(start["lon"], start["lat"], end["lon"], end["lat"])
    return np.asarray(bearing), np.asarray(distance_m)


def _compute_course_deg(rows: pd.DataFrame) -> pd.Series:
    """Return the direction of travel, or NaN where the camera was stationary or turning."""
    track = rows["track"].to_numpy()
    cumulative_m = rows["step_m"].fillna(0).cumsum().to_numpy()
    start_indices = np.maximum(
        np.searchsorted(cumulative_m, cumulative_m - _MIN_BASELINE_M, "right") - 1,
        np.searchsorted(track, track),
    )
    end_indices = np.minimum(
        np.searchsorted(cumulative_m, cumulative_m + _MIN_BASELINE_M),
        np.searchsorted(track, track, "right") - 1,
    )
    coordinates = rows[["lon", "lat"]]
    course, chord_m = _compute_bearing_and_distance(
        coordinates.iloc[start_indices], coordinates.iloc[end_indices]
    )
    is_straight = chord_m >= np.maximum(
        _MIN_BASELINE_M,
        _MIN_STRAIGHTNESS * (cumulative_m[end_indices] - cumulative_m[start_indices]),
    )
    is_stationary = rows["step_m"] < _MIN_MOVING_STEP_M
    return pd.Series(course, rows.index).where(
        is_straight & ~is_stationary & ~is_stationary.shift(-1, fill_value=False)
    )


def _interpolate_mount_offset(offsets: pd.Series, track: pd.Series) -> pd.Series:
    """Fill gaps in the course-to-camera `offsets` (degrees) where the adjacent values agree."""
    before, after = offsets.groupby(track).ffill(), offsets.groupby(track).bfill()
    change = pd.Series(wrap_angle_deg(after - before)).fillna(0)
    return (before.fillna(after) + change / 2).where(change.abs() <= _MAX_MOUNT_CHANGE_DEG)


def _find_constant_headings(rows: pd.DataFrame) -> pd.Series:
    """Return a mask of the runs of identical recorded headings during which the track turns."""
    run = ((rows["recorded_heading"].diff() != 0) | (rows["track"].diff() != 0)).cumsum()
    is_long_run = run.groupby(run).transform("size") >= _MIN_STUCK_PICTURES
    runs = rows.loc[is_long_run, ["lon", "lat"]].groupby(run[is_long_run])
    return run.isin([run_id for run_id, coordinates in runs if _has_turn(coordinates.to_numpy())])


def _has_turn(coordinates: np.ndarray) -> bool:
    courses, segment_start = [], coordinates[0]
    for point in coordinates[1:]:
        course, _, distance_m = _WGS84.inv(*segment_start, *point)
        if distance_m >= _MIN_SEGMENT_LENGTH_M:
            courses.append(course)
            segment_start = point
    if not courses:
        return False
    # Use percentiles so that one GPS outlier on a long straight road does not count as a turn.
    low_deg, high_deg = np.percentile(np.unwrap(courses, period=360), [5, 95])
    return bool(high_deg - low_deg > _MIN_TURN_DEG)
