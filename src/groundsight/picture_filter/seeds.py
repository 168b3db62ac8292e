"""Seeds: the reference pictures of buildings for the similarity step."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from groundsight._progress import show_progress
from groundsight.errors import InputError
from groundsight.evidence.street.cropping import (
    compute_crop_keys,
    compute_subject_key,
    crop_picture_views,
)
from groundsight.io.fingerprints import compute_digest, compute_file_fingerprint
from groundsight.models.base import Pixels, Vectors
from groundsight.models.cropping import FULL_IMAGE_BOX
from groundsight.models.encoder import Encoder
from groundsight.models.vector_store import VectorStore, open_vector_store
from groundsight.picture_filter.models import FilterModel, compute_and_store_results
from groundsight.pictures.directory import list_pictures
from groundsight.workspace.layout import EMBEDDINGS, EVIDENCE, MANIFEST, PICTURES

type InputLoaders = dict[str, Callable[[], Any]]


def compute_seed_fingerprints(directory: Path) -> dict[str, str]:
    """Return a fingerprint for each file that defines the seeds, by path.

    Raises InputError if `directory` does not exist.
    """
    files = (
        [str(directory / EVIDENCE)]
        if _is_classified_workspace(directory)
        else _list_seed_files(directory)
    )
    return {path: compute_file_fingerprint(path) for path in files}


def embed_seeds(
    directory: Path, model: FilterModel, store: VectorStore, encoder: Encoder | None
) -> Vectors:
    """Return one unit vector per picture in `directory`, or per building view in a workspace.

    Pass `encoder` if `model` wraps it, to reuse that workspace's embeddings. New results are cached
    in `store`. Raises InputError if no seed is readable.
    """
    cached: dict[str, Vectors] = {}
    if _is_classified_workspace(directory):
        # The stored column `counts` marks the views that the classifier accepted as evidence.
        views = pd.read_parquet(directory / EVIDENCE).query("counts & kind == 'building' & ~inside")
        keys = [compute_digest([model.fingerprint, key]) for key in views["key"]]
        if encoder:
            keys = compute_crop_keys(views, encoder)
            with open_vector_store(directory / EMBEDDINGS) as seed_store:
                cached = seed_store.get(keys)
        loaders: InputLoaders = {
            key: partial(_crop_seed_view, views, row, model.side_px) for row, key in enumerate(keys)
        }
    else:
        loaders = {
            compute_subject_key(model.fingerprint, path, file_fingerprint): partial(
                model.load_input, path, FULL_IMAGE_BOX
            )
            for path, file_fingerprint in compute_seed_fingerprints(directory).items()
        }
    cached |= store.get(loaders.keys() - cached.keys())
    uncached_loaders = {key: load for key, load in loaders.items() if key not in cached}
    with show_progress("Encoding seeds", len(uncached_loaders)) as advance:
        compute_and_store_results(model, uncached_loaders, store, advance)
    cached |= store.get(uncached_loaders)
    if not cached:
        raise InputError(
            f"`seeds` (`--seeds`) {directory} contains no readable picture of a building. "
            "Pass a directory of street-level pictures, or a workspace made from one."
        )
    return np.stack([cached[key] for key in sorted(cached)])


def _is_classified_workspace(directory: Path) -> bool:
    return (directory / MANIFEST).exists() and (directory / EVIDENCE).exists()


def _list_seed_files(directory: Path) -> list[str]:
    if not directory.is_dir():
        raise InputError(
            f"`seeds` (`--seeds`) must be an existing directory or workspace, got {directory}."
        )
    if (directory / MANIFEST).exists() and (directory / PICTURES).exists():
        return list(pd.read_parquet(directory / PICTURES, columns=["path"])["path"].dropna())
    return list_pictures(directory)


def _crop_seed_view(views: pd.DataFrame, row: int, side_px: int) -> Pixels:
    return crop_picture_views(views.iloc[[row]], side_px)[0]
