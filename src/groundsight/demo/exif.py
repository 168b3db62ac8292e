"""Writing of JPEG files with the EXIF and XMP metadata of a synthetic camera."""

import math
from pathlib import Path

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from groundsight.demo.cameras import CameraSpec
from groundsight.io.atomic_write import write_atomically

_FILM_DIAGONAL_MM = math.hypot(36, 24)
# The transposition from the upright picture to the stored one, by EXIF orientation.
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def save_photo(picture: Image.Image, path: Path, camera: CameraSpec) -> None:
    """Write the upright `picture` to `path` as a JPEG with the EXIF and XMP of `camera`.

    EXIF rounds the focal length to whole millimetres and has no tag for a fisheye projection.
    """
    exif = Image.Exif()
    exif.update({Base.Make: "groundsight", Base.Model: "synthetic camera"})
    exif[Base.Orientation] = camera.orientation
    exif_ifd = exif.get_ifd(IFD.Exif)
    exif_ifd[Base.ExifVersion] = b"0232"
    exif_ifd[Base.DateTimeOriginal] = f"{camera.taken_at:%Y:%m:%d %H:%M:%S}"
    exif_ifd[Base.OffsetTimeOriginal] = camera.taken_at.isoformat()[-6:]
    if camera.projection == "perspective":
        focal_px = picture.width / 2 / math.tan(math.radians(camera.hfov) / 2)
        focal_mm = focal_px * _FILM_DIAGONAL_MM / math.hypot(*picture.size)
        exif_ifd[Base.FocalLengthIn35mmFilm] = round(focal_mm)
    if camera.has_gps:
        exif.get_ifd(IFD.GPSInfo).update(_build_gps_tags(camera))
    xmp = _build_panorama_xmp(picture, camera) if camera.projection == "equirectangular" else None
    if camera.orientation in _TRANSPOSE_BY_ORIENTATION:
        picture = picture.transpose(_TRANSPOSE_BY_ORIENTATION[camera.orientation])
    with write_atomically(path) as temporary_path:
        picture.save(temporary_path, "JPEG", quality=88, exif=exif, xmp=xmp)


def _build_gps_tags(camera: CameraSpec) -> dict[int, object]:
    return {
        GPS.GPSVersionID: bytes([2, 3, 0, 0]),
        GPS.GPSLatitudeRef: "N" if camera.lat >= 0 else "S",
        GPS.GPSLatitude: _convert_to_dms(camera.lat),
        GPS.GPSLongitudeRef: "E" if camera.lon >= 0 else "W",
        GPS.GPSLongitude: _convert_to_dms(camera.lon),
        GPS.GPSImgDirectionRef: "T",
        GPS.GPSImgDirection: float(camera.heading % 360),
    }


def _convert_to_dms(angle_deg: float) -> tuple[float, float, float]:
    minutes, seconds = divmod(round(abs(angle_deg) * 3600, 5), 60)
    return (*divmod(minutes, 60), round(seconds, 5))


def _build_panorama_xmp(picture: Image.Image, camera: CameraSpec) -> bytes:
    full_width = round(picture.width * 360 / camera.hfov)
    fields = {
        "ProjectionType": "equirectangular",
        "PoseHeadingDegrees": camera.heading % 360,
        "FullPanoWidthPixels": full_width,
        "FullPanoHeightPixels": full_width // 2,
        "CroppedAreaImageWidthPixels": picture.width,
        "CroppedAreaImageHeightPixels": picture.height,
        "CroppedAreaLeftPixels": (full_width - picture.width) // 2,
        "CroppedAreaTopPixels": (full_width // 2 - picture.height) // 2,
    }
    attributes = " ".join(f'GPano:{name}="{value}"' for name, value in fields.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
        f"{attributes}/></rdf:RDF></x:xmpmeta>"
    ).encode()
