"""The crop of a view, and the cache key that identifies its pixels."""

from typing import Any

import numpy as np
import pandas as pd

from groundsight.geometry.camera_model import CameraModel
from groundsight.geometry.crop_window import FRAMING_REVISION, CropWindow, compute_crop_window
from groundsight.io.fingerprints import compute_digest
from groundsight.io.images import read_upright_size
from groundsight.models.base import Pixels
from groundsight.models.cropping import (
    FULL_IMAGE_BOX,
    RelativeBox,
    compute_decode_width_px,
    crop_and_resize_boxes,
    crop_windows,
)
from groundsight.models.encoder import Encoder
from groundsight.models.vector_store import VectorStore
from groundsight.schemas import SUBJECT_COLUMNS

_WINDOW_COLUMNS = ["hfov", "vfov", "pitch", "from_deg", "to_deg", "typical_distance_m", "height_m"]
_DECIMALS = 2  # keys and crops use the same rounded numbers, so a key identifies its pixels
_DEFAULT_ASPECT_RATIO = 4 / 3


def compute_subject_key(
    model: str, picture_id: str, fingerprint: str, subject: RelativeBox = FULL_IMAGE_BOX
) -> str:
    """Return the cache key of a model's result for a box of a picture. The filter shares it."""
    return compute_digest([model, picture_id, fingerprint, subject])


def compute_crop_keys(views: pd.DataFrame, encoder: Encoder) -> list[str]:
    """Return, per view, a digest of everything that its embedding depends on."""
    numbers = views.reindex(columns=[*_WINDOW_COLUMNS, "decode_scale"]).round(_DECIMALS)
    return [
        compute_subject_key(encoder.fingerprint, picture_id, fingerprint, subject)
        if subject
        else compute_digest(
            [encoder.fingerprint, FRAMING_REVISION, picture_id, fingerprint, projection, values]
        )
        for picture_id, fingerprint, projection, values, subject in zip(
            *(views[name] for name in ("picture_id", "file_stamp", "projection")),
            numbers.to_numpy().tolist(),
            _get_subject_boxes(views),
            strict=True,
        )
    ]


def add_crop_keys(
    views: pd.DataFrame,
    picture_views: pd.DataFrame,
    encoder: Encoder,
    cache: VectorStore | None = None,
) -> pd.DataFrame:
    """Return `views` with `key`, and `decode_scale`: the picture's decode width in crop sides.

    A picture is decoded once, at the width that the smallest of its `picture_views` needs.
    `cache` stores these widths, so that a rerun computes no crop window.
    """
    side_px = encoder.checkpoint.side_px
    inputs = picture_views[[*_WINDOW_COLUMNS, "projection", "width_px", "height_px"]]
    hashes = pd.util.hash_pandas_object(inputs, index=False).groupby(picture_views["picture_id"])
    # Without a path the size of the file is unknown, since services offer several.
    is_local = picture_views.groupby("picture_id")["path"].count() > 0
    cache_keys = {
        picture_id: compute_digest([FRAMING_REVISION, side_px, picture_id, value, local])
        for (picture_id, value), local in zip(hashes.sum().items(), is_local, strict=True)
    }
    cached = cache.get(list(cache_keys.values())) if cache else {}
    missing_ids = [picture_id for picture_id, key in cache_keys.items() if key not in cached]
    groups = picture_views[picture_views["picture_id"].isin(missing_ids)].groupby("picture_id")
    computed = {
        cache_keys[picture_id]: np.array([_choose_decode_width_px(group, side_px)], np.float32)
        for picture_id, group in groups
    }
    if cache and computed:
        cache.put(list(computed), np.stack(list(computed.values())))
    widths_px = cached | computed
    scales = {
        picture_id: float(widths_px[key][0]) / side_px for picture_id, key in cache_keys.items()
    }
    views = views.assign(decode_scale=views["picture_id"].map(scales).astype(float))
    return views.assign(key=pd.Series(compute_crop_keys(views, encoder), dtype="str").array)


def _choose_decode_width_px(views: pd.DataFrame, side_px: int) -> int:
    """Round up to the file's width over an integer, so that few edits of the map change it."""
    required_px = compute_required_width_px(views, side_px)
    width_px, path = views["width_px"].iloc[0], views["path"].iloc[0]
    if pd.isna(width_px) or pd.isna(path):
        return required_px
    return int(width_px // max(width_px // required_px, 1))


def compute_required_width_px(views: pd.DataFrame, side_px: int) -> int:
    """Return the picture width at which the smallest of one picture's `views` spans `side_px`."""
    if subject := _get_subject_boxes(views)[0]:
        return round(side_px / (subject[2] - subject[0]))
    aspect_ratio = (views["width_px"] / views["height_px"]).fillna(_DEFAULT_ASPECT_RATIO).iloc[0]
    return compute_decode_width_px(*_build_crop_windows(views, aspect_ratio), side_px)


def crop_picture_views(views: pd.DataFrame, side_px: int) -> list[Pixels]:
    """Return a square RGB crop for each of one picture's `views`.

    Raises:
        PictureError: The picture cannot be read.
    """
    path = views["path"].iloc[0]
    if subject := _get_subject_boxes(views)[0]:
        return crop_and_resize_boxes(path, [subject], side_px) * len(views)
    width_px, height_px = read_upright_size(path)
    decode_width_px = None
    if "decode_scale" in views:
        decode_width_px = round(views["decode_scale"].iloc[0] * side_px)
    camera, windows = _build_crop_windows(views, width_px / height_px)
    return crop_windows(path, camera, windows, side_px, decode_width_px)


def _get_subject_boxes(views: pd.DataFrame) -> list[RelativeBox | None]:
    """Return the box that the filter chose as each view's crop, or None."""
    boxes = views.reindex(columns=SUBJECT_COLUMNS).to_numpy(float).tolist()
    return [None if np.isnan(box[0]) else tuple(box) for box in boxes]


def _build_crop_windows(
    views: pd.DataFrame, aspect_ratio: float
) -> tuple[CameraModel, list[CropWindow]]:
    rows: list[Any] = list(views[["projection", *_WINDOW_COLUMNS]].round(_DECIMALS).itertuples())
    first = rows[0]
    vfov_deg = None if np.isnan(first.vfov) else first.vfov
    pitch_deg = float(np.nan_to_num(first.pitch))
    camera = CameraModel(first.projection, first.hfov, aspect_ratio, vfov_deg, pitch_deg)
    return camera, [
        compute_crop_window(camera, row.from_deg, row.to_deg, row.typical_distance_m, row.height_m)
        for row in rows
    ]
