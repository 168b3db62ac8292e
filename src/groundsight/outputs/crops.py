"""The crops of views as images, from their pictures or else from the stored thumbnails."""

import io
from numbers import Integral
from pathlib import Path

import pandas as pd
from PIL import Image

from groundsight.errors import InputError
from groundsight.outputs.thumbnails import THUMBNAILS_FILE, crop_views, open_thumbnail_store

_MIN_SIZE_PX, _MAX_SIZE_PX = 16, 4096


def check_crop_size(size_px: object) -> None:
    """Raise InputError unless `size_px` is a supported side of a crop."""
    if not isinstance(size_px, Integral) or not _MIN_SIZE_PX <= int(size_px) <= _MAX_SIZE_PX:
        raise InputError(
            f"`size_px` must be an integer from {_MIN_SIZE_PX} to {_MAX_SIZE_PX}, got {size_px!r}."
        )


def load_crops(workspace_root: Path, size_px: int, views: pd.DataFrame) -> dict[str, Image.Image]:
    """Return the crops of one picture's `views` by key, omitting those that are unavailable.

    If the picture is missing or has changed, they are thumbnails, which are never enlarged.
    """
    if pixels_by_key := crop_views(workspace_root, size_px, views):
        return {key: Image.fromarray(pixels) for key, pixels in pixels_by_key.items()}
    crops = {key: crop for key in views["key"] if (crop := load_thumbnail(workspace_root, key))}
    for crop in crops.values():
        crop.thumbnail((size_px, size_px))
    return crops


def load_thumbnail(workspace_root: Path, key: str) -> Image.Image | None:
    """Return the stored thumbnail of a view, or None. No file is created."""
    if not (workspace_root / THUMBNAILS_FILE).exists():
        return None
    with open_thumbnail_store(workspace_root) as thumbnails:
        webp = thumbnails.get(key)
    return Image.open(io.BytesIO(webp)).convert("RGB") if webp else None
