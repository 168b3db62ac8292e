"""Loading of view crops, and the machine-wide cache of vectors computed from pictures."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight._progress import show_progress
from groundsight.errors import InputError, PictureError
from groundsight.evidence.street.cropping import crop_picture_views
from groundsight.io.cache import get_cache_directory
from groundsight.io.fingerprints import compute_digest, compute_file_fingerprint
from groundsight.io.images import decode_upright_image
from groundsight.models.base import Pixels, Vectors
from groundsight.models.cropping import FULL_IMAGE_BOX, crop_and_resize_boxes
from groundsight.models.vector_store import open_vector_store


def iterate_view_crops(views: pd.DataFrame, side_px: int) -> Iterator[tuple[int, Pixels]]:
    """Yield `(row position, crop)` for each view, grouped by picture.

    Views from a labelled table are whole pictures. Raise InputError for an unreadable file.
    """

    def crop_picture(rows: Sequence[int]) -> list[tuple[int, Pixels]]:
        picture_views = views.iloc[rows]
        try:
            if "from_deg" in picture_views:
                return list(zip(rows, crop_picture_views(picture_views, side_px), strict=True))
            [crop] = crop_and_resize_boxes(picture_views["path"].iloc[0], [FULL_IMAGE_BOX], side_px)
        except PictureError as error:
            raise InputError(f"Cannot read {error}. Restore the file and run again.") from error
        return [(row, crop) for row in rows]

    for crops in map_with_prefetch(
        crop_picture, views.groupby("path").indices.values(), count_usable_cores()
    ):
        yield from crops


def create_crop_memmap(views: pd.DataFrame, side_px: int) -> Pixels:
    """Return one crop per view, memory-mapped from a temporary file because they can exceed RAM."""
    # the mapping stays valid after the file is closed
    with tempfile.TemporaryFile(dir=get_cache_directory()) as file:
        crops = np.memmap(file, np.uint8, "w+", shape=(len(views), side_px, side_px, 3))
    with show_progress("Cropping views", len(views)) as advance:
        for row, crop in iterate_view_crops(views, side_px):
            crops[row] = crop
            advance(1)
    return crops


def load_or_compute_vectors(
    keys: Sequence[str],
    compute: Callable[[list[int]], Iterable[tuple[list[int], Vectors]]],
    progress_label: str,
) -> dict[str, Vectors]:
    """Return the vector of each key, computing and caching those that are missing.

    `compute` receives indices into `keys`, and yields `(indices, vectors)` per batch.
    """
    with open_vector_store(get_cache_directory() / "pictures.sqlite") as store:
        cached = store.get(keys)
        if missing := {key: index for index, key in enumerate(keys) if key not in cached}:
            with show_progress(progress_label, len(missing)) as advance:
                for indices, vectors in compute(list(missing.values())):
                    store.put([keys[index] for index in indices], vectors)
                    advance(len(indices))
            cached |= store.get(missing)
    return cached


def select_readable_views(views: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, PictureError]]:
    """Return the views whose files can be decoded, and the error of each other file by path.

    The added column `picture` is a content checksum, so it is equal for copies of a file.
    """
    paths = views["path"].unique().tolist()
    failures: dict[str, PictureError] = {}

    def compute_checksum(index: int) -> list[tuple[int, Vectors]]:
        try:
            decode_upright_image(paths[index], 1)
        except PictureError as error:
            failures[paths[index]] = error
            return []
        with Path(paths[index]).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()[:12]
        return [(index, np.frombuffer(digest, np.uint8).astype(np.float32))]

    def compute_batches(indices: list[int]) -> Iterator[tuple[list[int], Vectors]]:
        results = (
            pair
            for pairs in map_with_prefetch(compute_checksum, indices, count_usable_cores())
            for pair in pairs
        )
        for batch in batched(results, 256):
            yield [index for index, _ in batch], np.stack([checksum for _, checksum in batch])

    keys = {compute_digest([path, compute_file_fingerprint(path)]): path for path in paths}
    cached = load_or_compute_vectors(list(keys), compute_batches, "Checking pictures")
    checksums = {
        keys[key]: checksum.astype(np.uint8).tobytes().hex() for key, checksum in cached.items()
    }
    return views.assign(picture=views["path"].map(checksums)).dropna(subset="picture"), failures
