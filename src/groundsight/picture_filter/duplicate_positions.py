"""Filter step 3: detection of duplicate positions, which were probably entered manually."""

import numpy as np
import pandas as pd

from groundsight._typing import BoolArray
from groundsight.pictures.sources import ONLINE_SOURCES, SOCIAL_SOURCES

_STREET_SERVICES = ONLINE_SOURCES.keys() - SOCIAL_SOURCES
_FACE_STEPS_DEG = (30, 45)  # panoramas are cut into 3, 4, 6, 8 or 12 faces
_FACE_TOLERANCE_DEG = 0.11  # headings may be rounded to 0.1°


def compute_duplicate_position_mask(pictures: pd.DataFrame) -> BoolArray:
    """Return a mask of pictures whose exact coordinates occur again, even in a skipped row.

    Rows skipped as `duplicate` (the same picture listed twice) are not counted.
    """
    is_duplicate_file = (pictures["skip_reason"] == "duplicate").to_numpy()
    lon, lat = (pictures[axis].to_numpy(np.float64) for axis in ("lon", "lat"))
    coordinates = np.where(is_duplicate_file, np.nan, lon) + 1j * lat
    order = np.argsort(coordinates)  # needs a third of the memory of a hash table
    coordinates = coordinates[order]
    equals_next = coordinates[1:] == coordinates[:-1]
    is_duplicate = np.zeros(len(pictures), bool)
    is_duplicate[order[1:][equals_next]] = is_duplicate[order[:-1][equals_next]] = True
    return is_duplicate


def compute_street_sequence_mask(pictures: pd.DataFrame) -> BoolArray:
    """Return a mask of pictures in street sequences, where a stationary camera is plausible."""
    is_in_sequence = pictures["source"].isin(_STREET_SERVICES).to_numpy(copy=True)
    if "sequence_id" in pictures:
        is_in_sequence |= pictures["sequence_id"].notna().to_numpy()
    if "on_track" in pictures:
        is_in_sequence |= pictures["on_track"].to_numpy(bool, na_value=False)
    return np.asarray(is_in_sequence)


def compute_panorama_face_mask(pictures: pd.DataFrame, candidates: BoolArray) -> BoolArray:
    """Return a mask of the `candidates` that are faces cut from one panorama.

    Faces share position, time and author, and have regularly spaced headings. Without a time of
    day, the headings must be evenly spaced over the full 360°.
    """
    rows = np.flatnonzero(candidates & pictures["heading"].notna().to_numpy())
    table = pictures[["lon", "lat", "taken_at", "author", "heading"]].take(rows).set_axis(rows)
    table["capture_id"] = table.groupby(["lon", "lat", "taken_at", "author"], dropna=False).ngroup()
    table = table[table["capture_id"].duplicated(keep=False)].sort_values(["capture_id", "heading"])
    capture_ids, heading = table["capture_id"], table["heading"].groupby(table["capture_id"])
    gap_deg = heading.shift(-1).fillna(heading.transform("first") + 360) - table["heading"]

    def is_true_for_capture(mask: pd.Series) -> pd.Series:
        return mask.groupby(capture_ids).transform("all")

    face_count = heading.transform("size")
    is_regular = is_true_for_capture(
        ((gap_deg - 360 / face_count).abs() <= _FACE_TOLERANCE_DEG) & (face_count >= 3)
    )
    has_time_of_day = table["taken_at"] > table["taken_at"].dt.normalize()
    for step_deg in _FACE_STEPS_DEG:
        nearest_deg = (gap_deg / step_deg).round().clip(lower=1) * step_deg
        is_regular |= has_time_of_day & is_true_for_capture(
            (gap_deg - nearest_deg).abs() <= _FACE_TOLERANCE_DEG
        )
    is_face = np.zeros(len(pictures), bool)
    is_face[table.index[is_regular]] = True
    return is_face
