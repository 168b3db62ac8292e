"""Extraction of square, upright perspective crops from pictures of any projection."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from groundsight._typing import FloatArray
from groundsight.geometry.camera_model import CameraModel
from groundsight.geometry.crop_window import CropWindow
from groundsight.io.images import decode_upright_image
from groundsight.models.base import Pixels

# cells per side; keeps the piecewise-linear warp within 1 pixel of the exact one
_MESH_STEPS = 16

type RelativeBox = tuple[float, float, float, float]  # left, top, right, bottom, each in [0, 1]
FULL_IMAGE_BOX: RelativeBox = (0.0, 0.0, 1.0, 1.0)


def crop_and_resize_boxes(path: str, boxes: Iterable[RelativeBox], side_px: int) -> list[Pixels]:
    """Return each box of the picture at `path`, resized to a square of `side_px` pixels.

    Raise PictureError if the file cannot be decoded.
    """
    # A smaller decode size would change the resampling, and therefore the embedding.
    picture = decode_upright_image(path, 4 * side_px)
    width, height = picture.size
    return [
        np.asarray(
            picture.resize(
                (side_px, side_px),
                Image.Resampling.BILINEAR,
                (left * width, top * height, right * width, bottom * height),
            )
        )
        for left, top, right, bottom in boxes
    ]


def crop_windows(
    path: str,
    camera: CameraModel,
    windows: Sequence[CropWindow],
    side_px: int,
    width_px: int | None = None,
) -> list[Pixels]:
    """Decode the picture at `path` once and return a square of `side_px` pixels per window.

    `width_px` is the decode width; it defaults to `compute_decode_width_px`. Raise PictureError if
    the file cannot be decoded.
    """
    picture = decode_upright_image(
        path, width_px or compute_decode_width_px(camera, windows, side_px)
    )
    return [
        _warp_mesh_to_square(
            picture,
            *_compute_source_mesh(camera, window),
            side_px,
            is_full_panorama=camera.is_full_panorama,
        )
        for window in windows
    ]


def compute_decode_width_px(
    camera: CameraModel, windows: Sequence[CropWindow], side_px: int
) -> int:
    """Return the picture width at which the narrowest of `windows` spans `side_px` pixels."""
    spans = (
        float(np.ptp(_compute_source_mesh(camera, window)[0][_MESH_STEPS // 2]))
        for window in windows
    )
    return math.ceil(side_px / max(min(spans), 1e-3))


def _compute_source_mesh(camera: CameraModel, window: CropWindow) -> tuple[FloatArray, FloatArray]:
    x, y = window.compute_source_grid(camera, _MESH_STEPS)
    return (np.unwrap(x, period=1, axis=1) if camera.is_full_panorama else x), y


def _warp_mesh_to_square(
    picture: Image.Image, x: FloatArray, y: FloatArray, side_px: int, *, is_full_panorama: bool
) -> Pixels:
    x, y = x * picture.width, y * picture.height
    left, top = math.floor(x.min()), math.floor(y.min())
    right, bottom = math.ceil(x.max()) + 1, math.ceil(y.max()) + 1
    top, bottom = max(top, 0), min(bottom, picture.height)
    if not is_full_panorama:
        left, right = max(left, 0), min(right, picture.width)
    region = picture.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    if is_full_panorama and (left < 0 or right > picture.width):
        region.paste(picture, (-left + (picture.width if left >= 0 else -picture.width), -top))
    # The mesh transform does not antialias, so first downscale the region to about `side_px`.
    downscale_factor = max(float(np.ptp(x[_MESH_STEPS // 2])) / side_px, 1.0)
    size = (
        max(round(region.width / downscale_factor), 1),
        max(round(region.height / downscale_factor), 1),
    )
    x = ((x - left) * size[0] / region.width).clip(0, size[0])
    y = ((y - top) * size[1] / region.height).clip(0, size[1])
    region = region.resize(size, Image.Resampling.BICUBIC)

    edges = np.linspace(0, side_px, _MESH_STEPS + 1).round().astype(int).tolist()
    points = np.stack([x, y], axis=-1)
    quads = np.concatenate(
        [points[:-1, :-1], points[1:, :-1], points[1:, 1:], points[:-1, 1:]], axis=-1
    ).tolist()
    mesh = [
        ((edges[column], edges[row], edges[column + 1], edges[row + 1]), quads[row][column])
        for row in range(_MESH_STEPS)
        for column in range(_MESH_STEPS)
    ]
    crop = region.transform(
        (side_px, side_px), Image.Transform.MESH, mesh, Image.Resampling.BICUBIC
    )
    return np.asarray(crop)
