"""Uniform access by name to a picture's EXIF and XMP tags."""

import io
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from groundsight.io.images import read_exif

MAX_XMP_BYTES = 10_000_000  # a JPEG segment holds 64 kB, but an edit history can be longer
_MAX_TEXT_LENGTH = 2000
_IFD0_TAGS = "Make Model Artist Copyright"
_EXIF_IFD_TAGS = """DateTimeOriginal SubsecTimeOriginal OffsetTimeOriginal BodySerialNumber
    LensModel FocalLength FocalLengthIn35mmFilm FocalPlaneXResolution FocalPlaneResolutionUnit
    ExifImageWidth ExifImageHeight"""
_GPS_IFD_TAGS = """GPSLatitude GPSLatitudeRef GPSLongitude GPSLongitudeRef GPSImgDirection
    GPSImgDirectionRef GPSDateStamp GPSTimeStamp"""
_TAG_CODES_BY_IFD = {
    None: {name: ExifTags.Base[name].value for name in _IFD0_TAGS.split()},
    ExifTags.IFD.Exif: {name: ExifTags.Base[name].value for name in _EXIF_IFD_TAGS.split()},
    ExifTags.IFD.GPSInfo: {name: ExifTags.GPS[name].value for name in _GPS_IFD_TAGS.split()},
}
EXIF_TAGS = [name for codes in _TAG_CODES_BY_IFD.values() for name in codes]
_EXIF_PREFIX = b"Exif\0\0"
_RDF_NAMESPACE = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"


class ImageTags:
    """A mapping from tag names to raw values, with conversion to text or numbers."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def get_text(self, name: str) -> str:
        """Return the tag `name` as stripped text, or "" if it is absent."""
        value = self._values.get(name, "")
        if isinstance(value, tuple) and len(value) == 1:
            value = value[0]
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        return str(value)[:_MAX_TEXT_LENGTH].partition("\0")[0].strip()

    def get_number(self, name: str) -> float:
        """Return the tag `name` as a float, or NaN if it is absent or not a single number."""
        numbers = self.get_numbers(name)
        return numbers[0] if len(numbers) == 1 else math.nan

    def get_numbers(self, name: str) -> list[float]:
        """Return all numbers of the tag `name`. XMP values are split at commas."""
        value = self._values.get(name, ())
        if isinstance(value, str):
            value = tuple(value.split(","))
        return [parse_number(item) for item in (value if isinstance(value, tuple) else (value,))]


def parse_number(value: Any) -> float:
    """Parse a number or a fraction such as "5/2". Return NaN if it is invalid or not finite."""
    try:
        if isinstance(value, str):
            numerator, _, denominator = value.rstrip("NSEW\0").partition("/")
            value = float(numerator) / float(denominator or 1)
        number = float(value)
    except ValueError, TypeError, ZeroDivisionError, OverflowError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def read_tags(image: Image.Image) -> tuple[ImageTags, ImageTags]:
    """Return the EXIF tags and the XMP tags of an open image."""
    exif = ImageTags(_extract_exif_values(image))
    return exif, ImageTags(_parse_xmp_values(image.info.get("xmp")))


def _extract_exif_values(image: Image.Image) -> dict[str, Any]:
    exif = read_exif(image)
    values: dict[str, Any] = {}
    for pointer, codes in _TAG_CODES_BY_IFD.items():
        try:
            directory = exif if pointer is None else _load_ifd(image, exif, pointer)
            values |= {name: directory[code] for name, code in codes.items() if code in directory}
        except Exception:  # a corrupt IFD must not prevent reading the others
            continue
    for name in ("Artist", "Copyright"):
        # Pillow decodes EXIF text as Latin-1, but most programs write UTF-8.
        with suppress(KeyError, AttributeError, UnicodeError):
            values[name] = values[name].encode("latin-1").decode()
    return values


def _load_ifd(image: Image.Image, exif: Image.Exif, pointer: int) -> Mapping[int, Any]:
    """Return the sub-IFD that the tag `pointer` refers to, decoding its values on access.

    `Exif.get_ifd` is slower: it decodes every tag, and cameras write many.
    """
    if not (block := image.info.get("exif")):  # TIFF files have no separate EXIF block
        return exif.get_ifd(pointer)
    # Some writers repeat the prefix.
    stream = io.BytesIO(block.removeprefix(_EXIF_PREFIX).removeprefix(_EXIF_PREFIX))
    directory = ImageFileDirectory_v2(stream.read(8), group=pointer)
    stream.seek(exif[pointer])
    directory.load(stream)
    return directory


def _parse_xmp_values(packet: object) -> dict[str, str]:
    if not isinstance(packet, bytes) or len(packet) > MAX_XMP_BYTES:
        return {}
    try:
        root = ElementTree.fromstring(packet.rstrip(b"\0 \r\n"))
    except ParseError, ValueError, LookupError:
        return {}
    values: dict[str, str] = {}
    for description in root.iter(f"{_RDF_NAMESPACE}Description"):
        values |= description.attrib
        for child in description:
            first_item = child.findtext(f"*/{_RDF_NAMESPACE}li")
            values[child.tag] = (
                first_item or child.get(f"{_RDF_NAMESPACE}resource") or child.text or ""
            )
    return {name.rpartition("}")[2]: value.strip() for name, value in values.items()}
