"""Encoding of pictures and texts as unit vectors in a shared embedding space."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight._progress import show_progress
from groundsight.errors import InputError
from groundsight.io.cache import get_cache_directory
from groundsight.io.fingerprints import compute_digest
from groundsight.models.base import BatchRunner, Checkpoint, Pixels, Vectors
from groundsight.models.cropping import FULL_IMAGE_BOX, crop_and_resize_boxes
from groundsight.models.registry import find_checkpoint
from groundsight.models.runtime import choose_device, select_fastest_precision
from groundsight.models.vector_store import open_vector_store
from groundsight.options import EncoderOptions, Precision

_TEXT_REVISION = 2  # part of each cached prompt's key: increment it when tokenization changes


def normalize_rows(vectors: Vectors) -> Vectors:
    """Return `vectors` as float32, with each row scaled to unit length."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32)


class Encoder:
    """An image-text model on a device. Each tower is loaded on its first use."""

    def __init__(self, checkpoint: Checkpoint, device: str, precision: str) -> None:
        self.checkpoint, self.device, self.precision = checkpoint, device, precision
        self.fingerprint = compute_digest(
            [checkpoint.fingerprint, precision, checkpoint.precision_revisions[precision]]
        )
        _ = checkpoint.embedding_size  # detect corrupt weights before any work starts

    @cached_property
    def _runner(self) -> BatchRunner:
        return self.checkpoint.create_picture_runner(self.device, self.precision)

    def encode[Tag](
        self, crops: Iterable[tuple[Tag, Pixels]]
    ) -> Iterator[tuple[list[Tag], Vectors]]:
        """Encode `(tag, crop)` pairs and yield `(tags, unit vectors)` per batch, in order."""
        return ((tags, normalize_rows(vectors)) for tags, vectors in self._runner.map(crops))

    def encode_texts(self, texts: Sequence[str]) -> Vectors:
        """Return one unit vector per lowercased text, using the machine-wide prompt cache."""
        texts = [text.lower() for text in texts]
        keys = [
            compute_digest([self.checkpoint.fingerprint, _TEXT_REVISION, text]) for text in texts
        ]
        with open_vector_store(get_cache_directory() / "prompts.sqlite") as store:
            cached = store.get(keys)
            missing = {
                key: text for key, text in zip(keys, texts, strict=True) if key not in cached
            }
            if missing:
                with show_progress("Encoding uncached prompts", len(missing)) as advance:
                    for batch_keys, vectors in self.checkpoint.encode_texts(missing):
                        store.put(batch_keys, normalize_rows(vectors))
                        advance(len(batch_keys))
                cached |= store.get(missing)
        return np.stack([cached[key] for key in keys])


_get_cached_encoder = lru_cache(maxsize=2)(Encoder)


def open_encoder(options: EncoderOptions) -> Encoder:
    """Return the encoder for `options`. The two most recently used instances are cached.

    Raise InputError for an unsupported device or precision, and ModelError if the model cannot be
    loaded.
    """
    device, checkpoint = choose_device(options), find_checkpoint(options.encoder)
    precision, supported = str(options.precision), checkpoint.precision_revisions
    if precision == Precision.AUTO:
        fastest = select_fastest_precision(device)
        precision = str(fastest if fastest in supported else Precision.FLOAT32)
    if precision not in supported:
        raise InputError(
            f"`precision` (`--precision`) must be one of {', '.join(supported)} for the encoder "
            f"'{options.encoder}', got {precision}."
        )
    return _get_cached_encoder(checkpoint, device, precision)


def embed(
    paths: Iterable[str | os.PathLike[str]],
    precision: str = EncoderOptions.precision,
    *,
    encoder: str | os.PathLike[str] = EncoderOptions.encoder,
    device: str = EncoderOptions.device,
) -> Vectors:
    """Compute an embedding of each whole picture, resized to the encoder's square input.

    Args:
        paths: Image files. A single path is treated as a list of one.
        precision: "int8" (CPU only), "float16", "bfloat16", "float32", or "auto" for the fastest
            precision on the device.
        encoder: Hugging Face model name, or a local model directory.
        device: "cpu", a PyTorch device such as "cuda:0", or "auto" for the fastest available.

    Returns:
        A float32 array with one unit-length row per path, in the order of `paths`.

    Raises:
        PictureError: A file is missing or cannot be decoded.
        InputError: The device or the precision is invalid or unsupported.
        ModelError: The encoder cannot be downloaded, or its files are corrupt.
    """
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    model = open_encoder(EncoderOptions(os.fspath(encoder), precision, device))
    side_px = model.checkpoint.side_px

    def load_crop(path: str | os.PathLike[str]) -> tuple[None, Pixels]:
        return None, crop_and_resize_boxes(os.fspath(path), [FULL_IMAGE_BOX], side_px)[0]

    batches = [np.empty((0, model.checkpoint.embedding_size), np.float32)]
    with show_progress("Encoding pictures", len(files)) as advance:
        for _, vectors in model.encode(map_with_prefetch(load_crop, files, count_usable_cores())):
            batches.append(vectors)
            advance(len(vectors))
    return np.concatenate(batches)
