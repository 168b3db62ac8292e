"""Reading of a user's table of labelled pictures as a `Dataset`."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight.errors import InputError
from groundsight.evidence.street.extractor import ViewEmbeddings
from groundsight.io.fingerprints import compute_digest, compute_file_fingerprint
from groundsight.io.tabular import read_user_table, resolve_table_paths
from groundsight.models.base import Pixels, Vectors
from groundsight.models.cropping import FULL_IMAGE_BOX, RelativeBox, crop_and_resize_boxes
from groundsight.models.encoder import Encoder, normalize_rows
from groundsight.pictures.metadata import read_metadata
from groundsight.pictures.table import find_swapped_positions
from groundsight.taxonomy import ClassSet, normalize_class_name
from groundsight.taxonomy.class_set import MAX_CLASSES
from groundsight.taxonomy.loader import build_class_set
from groundsight.training.crop_cache import load_or_compute_vectors, select_readable_views
from groundsight.training.dataset import Dataset

logger = logging.getLogger(__name__)

_COLUMNS = ["path", "label", "object_id", "lon", "lat", "source", "author", "licence"]
_POSITION_SAMPLE_SIZE = 200
# The building's location in the picture is unknown, so the embedding is the mean over these boxes.
CROP_BOXES: tuple[RelativeBox, ...] = (FULL_IMAGE_BOX, (0.0, 0.0, 0.6, 0.8), (0.4, 0.0, 1.0, 0.8))


def read_labelled_table(path: Path, classes: ClassSet | None, encoder: Encoder | None) -> Dataset:
    """Return the dataset in the table at `path`. Each row is a view of its `object_id`.

    If `classes` is None, they are inferred from the labels. If `encoder` is None, no embeddings are
    computed. Raise InputError if no row is complete, a label is not in `classes`, or more than half
    of the pictures are unreadable.
    """
    table = read_user_table(path, ("path", "label"), [*_COLUMNS, "lon_ref", "lat_ref"])
    rows = table.reindex(columns=_COLUMNS)
    is_complete = rows["path"].notna() & rows["label"].notna()
    if not is_complete.any():
        raise InputError(f"{path} has no row with both a path and a label. Fill in both columns.")
    if not is_complete.all():
        logger.warning(
            "%s: %d rows lack a path or a label and are skipped, the first at row %d.",
            *(path, (~is_complete).sum(), is_complete.idxmin()),
        )
    rows = rows[is_complete]
    classes = classes or _infer_class_set(path, rows["label"])
    files = resolve_table_paths(path, rows["path"])
    views = rows.assign(
        path=files,
        label=_resolve_class_names(path, rows["label"], classes),
        object_id=rows["object_id"].astype("str").fillna(files),
        source=rows["source"].astype("str").fillna("table"),
        licence=rows["licence"].astype("str"),
        file_stamp=files.map(compute_file_fingerprint),
    )
    views["key"] = [compute_digest(pair) for pair in zip(files, views["file_stamp"], strict=True)]
    views = _drop_unreadable_views(path, views).drop_duplicates(["object_id", "picture"])
    views[["lon", "lat"]] = _validate_positions(path, views)
    # A table has no view geometry, so every view is accepted and has the same weight.
    views = views.assign(kind="building", score=1.0, shows=1.0, counts=True, inside=False)
    vectors = (
        _embed_table_views(views, encoder) if encoder else np.empty((len(views), 0), np.float32)
    )
    return Dataset(classes, _aggregate_objects(path, views), views, ViewEmbeddings(views, vectors))


def _infer_class_set(path: Path, labels: pd.Series) -> ClassSet:
    names = sorted({normalize_class_name(label) for label in labels.unique()})
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"{path} has {len(names)} distinct labels; the maximum is {MAX_CLASSES}. Merge labels."
        )
    return build_class_set(names, path.stem)


def _resolve_class_names(path: Path, labels: pd.Series, classes: ClassSet) -> pd.Series:
    names = {}
    for row, label in labels.drop_duplicates().items():
        if (use := classes.find(label)) is None:
            raise InputError(
                f"{path}: row {row}: {label[:60]!r} is not one of the classes "
                f"({', '.join(classes.names)}). Correct it, or change `classes` (`--classes`)."
            )
        names[label] = use.name
    return labels.map(names)


def _drop_unreadable_views(table_path: Path, views: pd.DataFrame) -> pd.DataFrame:
    readable, failures = select_readable_views(views)
    if failures:
        first_failure = views.drop(readable.index).iloc[0]
        message = (
            f"{table_path}: {len(views) - len(readable):,} of {len(views):,} pictures are "
            f"missing or cannot be read, the first at row {first_failure.name} "
            f"({failures[first_failure['path']]})"
        )
        if len(readable) < len(views) / 2:
            raise InputError(f"{message}. Restore them, or use paths relative to the table.")
        logger.warning("%s. They are skipped.", message)
    return readable


def _validate_positions(table_path: Path, views: pd.DataFrame) -> pd.DataFrame:
    """Return lon and lat, null where invalid so that such objects do not share a spatial block."""
    coordinates = views[["lon", "lat"]].astype(float)
    geotagged = coordinates.assign(path=views["path"]).dropna()
    sample = geotagged[:: len(geotagged) // _POSITION_SAMPLE_SIZE + 1]
    find_swapped_positions(table_path, sample, read_metadata(sample["path"]))
    is_invalid = (coordinates.abs() > [180, 90]).any(axis=1) | (coordinates == 0).all(axis=1)
    if is_invalid.any():
        logger.warning(
            "%s: %d positions are 0,0 or out of range and are ignored, the first at row %d.",
            *(table_path, is_invalid.sum(), is_invalid.idxmax()),
        )
    return coordinates.mask(is_invalid | coordinates.isna().any(axis=1), axis=0)


def _aggregate_objects(table_path: Path, views: pd.DataFrame) -> pd.DataFrame:
    """Return one row per object, with its most frequent label. The first label wins a tie."""
    label_counts = views.groupby(["object_id", "label"])["path"].transform("size")
    labels = views.loc[label_counts.groupby(views["object_id"]).idxmax()].set_index("object_id")[
        "label"
    ]
    by_object = views.groupby("object_id")
    if conflict_count := int((by_object["label"].nunique() > 1).sum()):
        logger.warning(
            "%s: %d objects have views with different labels. The most frequent label is used; "
            "the first one wins a tie.",
            *(table_path, conflict_count),
        )
    return by_object[["lon", "lat"]].first().astype(float).assign(label=labels, kind=None)


def _embed_table_views(views: pd.DataFrame, encoder: Encoder) -> Vectors:
    files = list(zip(views["path"], views["file_stamp"], strict=True))
    keys = [
        compute_digest([encoder.fingerprint, *file, box]) for file in files for box in CROP_BOXES
    ]

    def crop_picture(row: int) -> list[tuple[int, Pixels]]:
        crops = crop_and_resize_boxes(files[row][0], CROP_BOXES, encoder.checkpoint.side_px)
        return list(enumerate(crops, row * len(CROP_BOXES)))

    def compute_batches(indices: list[int]) -> Iterator[tuple[list[int], Vectors]]:
        missing, rows = set(indices), dict.fromkeys(index // len(CROP_BOXES) for index in indices)
        crops = (
            crop
            for crops in map_with_prefetch(crop_picture, rows, count_usable_cores())
            for crop in crops
        )
        return encoder.encode(crop for crop in crops if crop[0] in missing)

    vectors_by_key = load_or_compute_vectors(keys, compute_batches, "Encoding pictures")
    vectors = np.stack([vectors_by_key[key] for key in keys])
    return normalize_rows(vectors.reshape(len(views), len(CROP_BOXES), -1).mean(axis=1))
