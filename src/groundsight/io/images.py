"""Opening and decoding image files, with size limits and EXIF orientation."""

import io
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from groundsight.errors import PictureError

MAX_PIXELS = 300_000_000  # phone photos reach 200 million, 16K panoramas 134 million
IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".mpo",
    ".heic",
    ".heif",
    ".hif",
    ".avif",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
)
# An allowlist, because some of Pillow's other plugins run external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "BMP")

# Only JPEG can be decoded at a reduced size. Other formats need up to 8 bytes per pixel,
# so large ones are decoded one at a time.
_LARGE_PIXELS = 50_000_000
_LARGE_DECODE_LOCK = threading.RLock()

_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_TRANSPOSES = {_TRANSPOSE_BY_ORIENTATION[orientation] for orientation in (5, 6, 7, 8)}

_BACKGROUND_COLOUR = "white"  # replaces transparency
_PIXEL_LIMIT_LOCK = threading.RLock()
_LARGE_AVIF_PIXELS = 40_000_000  # the AVIF decoder applies half of Pillow's pixel limit
_PNG_METADATA_CHUNKS = (b"eXIf", b"iTXt", b"tEXt", b"zTXt")
_MAX_PNG_CHUNK_BYTES = 64 << 20
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


@contextmanager
def open_picture(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """Yield the image at `path` without decoding its pixels.

    Any exception, including one in the block, is raised as a PictureError with a skip reason.
    """
    try:
        with ExitStack() as stack:
            file = stack.enter_context(Path(path).open("rb"))
            image = stack.enter_context(_open_image(file, path))
            pixel_count = image.width * image.height
            if pixel_count > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format == "PNG":
                image.info |= _read_png_metadata(file)
            if pixel_count > _LARGE_PIXELS and image.format not in ("JPEG", "MPO"):
                stack.enter_context(_LARGE_DECODE_LOCK)
            if pixel_count > _LARGE_AVIF_PIXELS and image.format == "AVIF":
                stack.enter_context(_relax_pixel_limit())
            yield image
    except Exception as error:  # codecs raise nearly every type on damaged files
        raise PictureError(path, _classify_image_error(Path(path), error)) from error


def _open_image(file: io.BufferedReader, path: str | os.PathLike[str]) -> Image.Image:
    """Parse the header of `file`, and leave Pillow's process-wide settings as they were."""
    # `peek` also fills the buffer, so that a slow disk is not read while the lock is held.
    if pillow_heif.get_file_mimetype(file.peek()[:12]).startswith("image/hei"):
        with suppress(SyntaxError):  # the class is used directly to avoid registering a plugin
            return pillow_heif.HeifImageFile(path)  # type: ignore[no-untyped-call]
    with _relax_pixel_limit():
        return Image.open(file, formats=_FORMATS)


@contextmanager
def _relax_pixel_limit() -> Iterator[None]:
    """Raise Pillow's pixel limit within the block; `open_picture` enforces MAX_PIXELS itself.

    The default limit rejects a 200-megapixel JPEG, and Pillow has no limit per call.
    """
    with _PIXEL_LIMIT_LOCK:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = limit and max(limit, 2 * MAX_PIXELS)
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _read_png_metadata(file: BinaryIO) -> dict[str | tuple[int, int], Any]:
    """Return the `info` of a PNG file without decoding its pixels, or {} if it is corrupt.

    Pillow reaches chunks that follow the pixel data only by decoding it, so they are copied into
    a PNG without pixel data.
    """
    file.seek(0)
    chunks = [file.read(_PNG_HEADER_BYTES)]
    while len(header := file.read(8)) == 8 and header[4:] != b"IEND":
        length, chunk_type = struct.unpack(">I4s", header)
        if chunk_type in _PNG_METADATA_CHUNKS and length <= _MAX_PNG_CHUNK_BYTES:
            chunks.append(header + file.read(length + 4))  # the data and its CRC
        else:
            file.seek(length + 4, os.SEEK_CUR)
    with suppress(Exception):
        return PngImageFile(io.BytesIO(b"".join([*chunks, b"\0\0\0\0IDAT"]))).info
    return {}


def _classify_image_error(path: Path, error: Exception) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "file_missing"
    if isinstance(error, Image.DecompressionBombError | MemoryError):
        return "too_many_pixels"
    if isinstance(error, UnidentifiedImageError):
        return "not_a_picture" if path.stat().st_size else "empty_file"
    if isinstance(error, OSError) and error.errno is not None:
        return "file_unreadable"
    return "truncated_or_damaged"


def read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF tags of `image`; empty if they are corrupt, as the pixels may be intact."""
    try:
        return Image.Image.getexif(image)  # the override for PNG would decode the pixels
    except Exception:
        return Image.Exif()


def get_upright_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the transpose that applies the EXIF orientation, or None if none is needed."""
    if image.format == "TIFF":  # Pillow applies the orientation, as libheif does for HEIC
        return None
    orientation = read_exif(image).get(ExifTags.Base.Orientation)
    return _TRANSPOSE_BY_ORIENTATION.get(orientation) if isinstance(orientation, int) else None


def compute_transposed_size(
    size: tuple[int, int], transpose: Image.Transpose | None
) -> tuple[int, int]:
    """Return (width, height) after `transpose`. The function is its own inverse."""
    return (size[1], size[0]) if transpose in _AXIS_SWAPPING_TRANSPOSES else size


def read_upright_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """Return (width, height) in pixels after EXIF orientation. Raises PictureError."""
    with open_picture(path) as image:
        return compute_transposed_size(image.size, get_upright_transpose(image))


def decode_upright_image(
    path: str | os.PathLike[str], min_width_px: int | None = None
) -> Image.Image:
    """Return the picture as an upright RGB image. Thread-safe.

    The image is reduced by an integer factor to no less than `min_width_px`, if that is given.
    Raises PictureError if the file cannot be decoded.
    """
    with open_picture(path) as source:
        transpose = get_upright_transpose(source)
        if min_width_px:
            source.draft("RGB", compute_transposed_size((min_width_px, 1), transpose))
        source.load()
        image = _convert_to_rgb(source)
    if (
        min_width_px
        and (factor := compute_transposed_size(image.size, transpose)[0] // min_width_px) > 1
    ):
        image = image.reduce(factor)
    if transpose is not None:
        image = image.transpose(transpose)
    if image is source:  # release the decoder state
        image = image.copy()
    image.info = {}  # or other libraries would apply the orientation again
    return image


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip instead of scaling
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", rgba.size, _BACKGROUND_COLOUR)
        image.paste(rgba, mask=rgba)
    return image if image.mode == "RGB" else image.convert("RGB")
