"""Camera intrinsics: projection and field of view from a picture's tags and size."""

import math
import re
from typing import NamedTuple

from groundsight.pictures.exif import ImageTags

DEFAULT_FOCAL_35MM = 26.0  # typical of a phone's main camera
FISHEYE_LONG_SIDE_FOV_DEG = 110.0  # typical of an action camera's wide mode
_MAX_FISHEYE_FOCAL_35MM = 17.0  # action cameras report more in their linear and narrow modes
_DIAGONAL_35MM = math.hypot(36, 24)
_MM_PER_RESOLUTION_UNIT = {2.0: 25.4, 3.0: 10.0, 4.0: 1.0, 5.0: 0.001}

_360_CAMERAS = re.compile(
    r"theta|insta360|arashi|gopro (max|fusion)|gear ?360|sm-[cr]2[01]0|virb ?360|lg-r105|qoocam"
    r"|kandao|labpano|ladybug|madv|mi ?sphere|keymission 360|osmo ?360|panono|istar|pulsar",
    re.IGNORECASE,
)
_ACTION_CAMERAS = re.compile(
    r"gopro|\bhero ?\d|virb|fdr-x\d|hdr-as\d|osmo ?action|insta360|arashi|sjcam|akaso|blackvue"
    r"|xiaoyi|fisheye",
    re.IGNORECASE,
)


class Intrinsics(NamedTuple):
    """A picture's projection and angular extent. Angles are in degrees, and NaN if unknown."""

    projection: str
    hfov: float
    focal_35mm: float = DEFAULT_FOCAL_35MM
    vfov: float = math.nan
    pitch: float = math.nan
    centre_offset_deg: float = 0.0  # clockwise from the full panorama's centre to this picture's


def read_intrinsics(exif: ImageTags, xmp: ImageTags, size: tuple[int, int]) -> Intrinsics:
    """Return the intrinsics of a picture whose upright (width, height) in pixels is `size`."""
    camera = " ".join(exif.get_text(name) for name in ("Make", "Model", "LensModel"))
    is_two_to_one = abs(size[0] / size[1] - 2) < 0.02
    projection_tag = xmp.get_text("ProjectionType").lower()
    if projection_tag == "equirectangular" or (
        not projection_tag and is_two_to_one and _360_CAMERAS.search(camera)
    ):
        return read_panorama_intrinsics(
            xmp, is_two_to_one, xmp.get_number("FullPanoHeightPixels") / 2
        )
    if projection_tag == "cylindrical" and xmp.get_number("FullPanoWidthPixels") > 0:
        # Cylindrical approximates equirectangular near the horizon, which is its row 0.
        return read_panorama_intrinsics(xmp, is_two_to_one=False, horizon_row=0)
    tagged_focal_35mm = read_focal_35mm(exif)
    is_wide_mode = (
        _ACTION_CAMERAS.search(camera) and (tagged_focal_35mm or 0) <= _MAX_FISHEYE_FOCAL_35MM
    )
    projection = "fisheye" if is_wide_mode else "perspective"
    focal_35mm = tagged_focal_35mm or DEFAULT_FOCAL_35MM
    return Intrinsics(projection, compute_hfov_deg(projection, focal_35mm, *size), focal_35mm)


def compute_hfov_deg(projection: str, focal_35mm: float, width_px: int, height_px: int) -> float:
    """Return the horizontal field of view of an upright picture.

    `focal_35mm` is the 35 mm-equivalent focal length; only the perspective projection uses it.
    """
    if projection == "equirectangular":
        return 360.0
    if projection == "fisheye":  # the reported focal length is too inaccurate to use
        return FISHEYE_LONG_SIDE_FOV_DEG * width_px / max(width_px, height_px)
    # The 35 mm-equivalent focal length is defined on the diagonal, for any aspect ratio.
    width_mm = _DIAGONAL_35MM * width_px / math.hypot(width_px, height_px)
    return math.degrees(2 * math.atan(width_mm / 2 / focal_35mm))


def read_focal_35mm(exif: ImageTags) -> float | None:
    """Return the 35 mm-equivalent focal length in millimetres, or None if it is unknown."""
    tagged_mm = exif.get_number("FocalLengthIn35mmFilm")
    if tagged_mm > 0:
        return tagged_mm
    unit_mm = _MM_PER_RESOLUTION_UNIT.get(exif.get_number("FocalPlaneResolutionUnit"), 25.4)
    diagonal_px = math.hypot(exif.get_number("ExifImageWidth"), exif.get_number("ExifImageHeight"))
    pixels_per_mm = exif.get_number("FocalPlaneXResolution") / unit_mm
    # Editors reduce the image size tags but not the resolution tag, so reject implausible sensors.
    if pixels_per_mm > 0 and 4 < (sensor_mm := diagonal_px / pixels_per_mm) < 90:
        derived_mm = exif.get_number("FocalLength") * _DIAGONAL_35MM / sensor_mm
        return derived_mm if derived_mm > 0 else None
    return None


def read_panorama_intrinsics(xmp: ImageTags, is_two_to_one: bool, horizon_row: float) -> Intrinsics:
    """Return the intrinsics of a full or partial panorama from its GPano tags.

    `is_two_to_one` says whether the file's aspect ratio is 2:1. `horizon_row` is the pixel row of
    the horizon in the full panorama.
    """
    # GPano sizes refer to the original file, so only their ratios are valid after resizing.
    full_width = xmp.get_number("FullPanoWidthPixels")
    width = xmp.get_number("CroppedAreaImageWidthPixels")
    height = xmp.get_number("CroppedAreaImageHeightPixels")
    if not (0 < width <= full_width and height > 0):
        return Intrinsics("equirectangular", 360.0)
    is_padded = is_two_to_one and abs(width / height - 2) > 0.02  # padded to the full sphere
    if is_padded or (width == full_width and height >= full_width / 2):
        return Intrinsics("equirectangular", 360.0)
    degrees_per_px = 360 / full_width
    pitch = (horizon_row - xmp.get_number("CroppedAreaTopPixels") - height / 2) * degrees_per_px
    offset_deg = (xmp.get_number("CroppedAreaLeftPixels") + width / 2) * degrees_per_px - 180
    return Intrinsics(
        "equirectangular",
        hfov=width * degrees_per_px,
        vfov=min(height * degrees_per_px, 180.0),
        pitch=pitch if abs(pitch) <= 90 else math.nan,
        centre_offset_deg=0.0 if math.isnan(offset_deg) else offset_deg,
    )
