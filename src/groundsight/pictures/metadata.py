"""Extraction of position, heading, capture time and author from picture files."""

import math
import os
import re
from datetime import UTC, datetime, timedelta
from itertools import batched
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

from groundsight._concurrency import count_usable_cores
from groundsight._progress import show_progress
from groundsight.errors import PictureError
from groundsight.io.images import compute_transposed_size, get_upright_transpose, open_picture
from groundsight.pictures.exif import ImageTags, read_tags
from groundsight.pictures.intrinsics import Intrinsics, read_intrinsics
from groundsight.schemas import PICTURE_COLUMNS, conform_to_schema

# Columns with a leading underscore are intermediate; `finalize_picture_table` drops them.
METADATA_COLUMNS = PICTURE_COLUMNS | {
    "recorded_heading": "float64",
    "_magnetic": "boolean",
    "_focal_35mm": "float64",
    "_camera": "str",
}
_BATCH_SIZE = 1000
_FILES_PER_PROCESS = 5000  # starting a process takes as long as reading 1,500 files
_MAX_PROCESSES = 8
_EXIF_DATE = re.compile(r"^(\d{4}):(\d\d):")


def read_metadata(paths: pd.Series) -> pd.DataFrame:
    """Return one row of METADATA_COLUMNS per file, with the index of `paths`.

    The row of an unreadable file has only a `skip_reason`.
    """
    process_count = min(len(paths) // _FILES_PER_PROCESS, _MAX_PROCESSES)
    process_count = min(process_count, count_usable_cores()) if process_count > 1 else 1
    parallel = Parallel(process_count, return_as="generator", idle_worker_timeout=1)
    batches = []
    with show_progress("Reading pictures", len(paths)) as advance:
        for batch in parallel(
            map(delayed(_read_metadata_batch), batched(paths.fillna(""), _BATCH_SIZE))
        ):
            batches.append(batch)
            advance(len(batch))
    return pd.concat(batches or [_read_metadata_batch([])]).set_axis(paths.index)


def _read_metadata_batch(paths: list[str]) -> pd.DataFrame:
    return conform_to_schema(pd.DataFrame(list(map(_read_file_metadata, paths))), METADATA_COLUMNS)


def _read_file_metadata(path: str) -> dict[str, Any]:
    try:
        with open_picture(path) as image:
            size = compute_transposed_size(image.size, get_upright_transpose(image))
            exif, xmp = read_tags(image)
    except PictureError as error:
        return {"skip_reason": error.reason}
    intrinsics = read_intrinsics(exif, xmp, size)
    camera = [exif.get_text(name) for name in ("Make", "Model", "BodySerialNumber")]
    return {
        **(_read_position(exif) or _read_position(xmp)),
        **read_heading(exif, xmp, intrinsics),
        "projection": intrinsics.projection,
        "hfov": intrinsics.hfov,
        "vfov": intrinsics.vfov,
        "pitch": intrinsics.pitch,
        "width_px": size[0],
        "height_px": size[1],
        "taken_at": _read_capture_time(exif, xmp),
        "author": exif.get_text("Artist") or xmp.get_text("creator") or None,
        "licence": xmp.get_text("license")
        or xmp.get_text("UsageTerms")
        or exif.get_text("Copyright")
        or xmp.get_text("rights")
        or None,
        "_focal_35mm": intrinsics.focal_35mm,
        "_camera": " ".join([os.path.dirname(path), *camera]),  # noqa: PTH120 - faster than a Path
    }


def _read_position(tags: ImageTags) -> dict[str, float]:
    lon, lat = _read_coordinate(tags, "GPSLongitude"), _read_coordinate(tags, "GPSLatitude")
    return {} if math.isnan(lon + lat) else {"lon": lon, "lat": lat}


def _read_coordinate(tags: ImageTags, name: str) -> float:
    degrees, *minutes_and_seconds = tags.get_numbers(name) or [math.nan]
    # Programs that write decimal minutes may set the seconds to 0/0, which parses as NaN.
    fraction = sum(
        component / divisor
        for component, divisor in zip(minutes_and_seconds, (60, 3600), strict=False)
        if component > 0
    )
    hemisphere = tags.get_text(f"{name}Ref")[:1].upper() or tags.get_text(name)[-1:]
    return (abs(degrees) + fraction) * (-1 if degrees < 0 or hemisphere in ("S", "W") else 1)


def read_heading(exif: ImageTags, xmp: ImageTags, intrinsics: Intrinsics) -> dict[str, Any]:
    """Return the heading columns in degrees from the best valid tag, or {} if there is none.

    `heading` is the direction of the picture's centre; `recorded_heading` is the tag's value.
    """
    direction = ("exif", exif.get_number("GPSImgDirection"), exif.get_text("GPSImgDirectionRef"))
    # Cameras without a compass write 0: always in the pose tag, sometimes in the direction tag.
    pose = ("gpano", xmp.get_number("PoseHeadingDegrees") or math.nan, "T")
    # Stitching software copies the direction from the first frame, but computes the pose for the
    # full panorama.
    candidates = (
        [pose, direction]
        if intrinsics.centre_offset_deg or direction[1] == 0
        else [direction, pose]
    )
    candidates += [
        ("xmp", xmp.get_number("GPSImgDirection"), xmp.get_text("GPSImgDirectionRef")),
        ("xmp", xmp.get_number("GimbalYawDegree") % 360, "T"),
    ]
    for source, recorded, north_reference in candidates:
        if 0 <= recorded <= 360:
            return {
                "heading": recorded + intrinsics.centre_offset_deg,
                "recorded_heading": recorded,
                "heading_source": source,
                "_magnetic": north_reference.upper().startswith("M"),
            }
    return {}


def _read_capture_time(exif: ImageTags, xmp: ImageTags) -> datetime | None:
    original_time = exif.get_text("DateTimeOriginal")
    offset = exif.get_text("OffsetTimeOriginal")
    camera_time = (
        _parse_timestamp(original_time + offset)
        or _parse_timestamp(original_time)
        or _parse_timestamp(
            xmp.get_text("DateTimeOriginal")
            or xmp.get_text("DateCreated")
            or xmp.get_text("CreateDate")
        )
    )
    if (
        camera_time
        and not camera_time.microsecond
        and (digits := exif.get_text("SubsecTimeOriginal")).isdecimal()
    ):
        camera_time = camera_time.replace(microsecond=int(digits[:6].ljust(6, "0")))
    timestamp = (
        _read_gps_time(exif) or _parse_timestamp(xmp.get_text("GPSTimeStamp")) or camera_time
    )
    return timestamp and (
        timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    )


def _read_gps_time(exif: ImageTags) -> datetime | None:
    day = _parse_timestamp(exif.get_text("GPSDateStamp"))
    components = exif.get_numbers("GPSTimeStamp")
    if (
        day is None
        or len(components) != 3
        or not all(0 <= component <= 60 for component in components)
    ):
        return None
    return day + timedelta(hours=components[0], minutes=components[1], seconds=components[2])


def _parse_timestamp(text: str) -> datetime | None:
    try:
        timestamp = datetime.fromisoformat(_EXIF_DATE.sub(r"\1-\2-", text))
    except ValueError:
        return None
    return timestamp if 1970 < timestamp.year < 2200 else None  # 1970 indicates an unset clock
