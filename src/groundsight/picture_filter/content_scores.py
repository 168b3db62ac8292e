"""Filter steps 1 and 2: similarity scores and building detections, with cached model results."""

import tomllib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from groundsight._progress import show_progress
from groundsight.errors import PictureError
from groundsight.evidence.street.cropping import compute_subject_key
from groundsight.models import owlvit
from groundsight.models.base import Vectors
from groundsight.models.cropping import FULL_IMAGE_BOX, RelativeBox
from groundsight.models.encoder import Encoder, open_encoder
from groundsight.models.runtime import choose_device
from groundsight.models.vector_store import VectorStore
from groundsight.options import EncoderOptions
from groundsight.picture_filter import models
from groundsight.picture_filter.options import FilterOptions, SimilarityMeasure
from groundsight.picture_filter.seeds import embed_seeds
from groundsight.picture_filter.source_client import SourceClient
from groundsight.schemas import SUBJECT_COLUMNS

_PROMPTS = tomllib.loads(files(__package__).joinpath("prompts.toml").read_text("utf-8"))
_BATCH_SIZE = 1024
_BOX_MARGIN = 0.05  # fraction of the image size, added on each side of a box
_MAX_SUBJECT_AREA = 0.8  # a larger box is replaced by the full image, whose embedding is cached


class ContentScorer:
    """Runs the filter's models on pictures and caches the results in `store`.

    Results use the index of the input table. Unreadable pictures are omitted and recorded in
    `unreadable_reasons`.
    """

    def __init__(
        self,
        options: FilterOptions,
        encoding: EncoderOptions,
        store: VectorStore,
        source_client: SourceClient,
    ) -> None:
        self._options, self._encoding = options, encoding
        self._store, self.source_client = store, source_client
        self.unreadable_reasons: dict[int, str] = {}  # skip reason by row index
        self.computed_count = 0  # number of cache misses that were computed

    @cached_property
    def encoder(self) -> Encoder:
        """The image and text encoder, opened on first use."""
        return open_encoder(self._encoding)

    def compute_similarity(self, pictures: pd.DataFrame) -> pd.Series:
        """Return the maximum cosine similarity to any seed, or without seeds the prompt score."""
        if self._options.seeds is None:
            return self.compute_prompt_scores(pictures)
        encoder = None if self._options.measure == SimilarityMeasure.VGG16 else self.encoder
        model = (
            models.create_encoder_model(encoder)
            if encoder
            else models.create_vgg16_model(self._device)
        )
        seeds = embed_seeds(Path(self._options.seeds), model, self._store, encoder)
        return self._compute_scores(
            model, pictures, lambda vectors: (vectors @ seeds.T).max(axis=1)
        )

    def compute_prompt_scores(self, pictures: pd.DataFrame) -> pd.Series:
        """Return scores in [0, 1]; at 0.5 the best building and non-building prompts tie."""

        def score_vectors(vectors: Vectors) -> Vectors:
            positive, negative = (
                (vectors @ group.T).max(axis=1) for group in self._prompt_embeddings
            )
            return np.asarray(expit((positive - negative) * self.encoder.checkpoint.logit_scale))

        return self._compute_scores(
            models.create_encoder_model(self.encoder), pictures, score_vectors
        )

    def detect_buildings(self, pictures: pd.DataFrame) -> pd.DataFrame:
        """Return one row per detected box, each picture's highest score first.

        The columns are `score`, `size` (fraction of the image area) and the padded subject box.
        """
        model = self._detector
        results = self._iter_results(model, pictures, "Detecting buildings")
        boxes_by_row = {
            row: flat_boxes.reshape(-1, 5) for batch in results for row, flat_boxes in batch.items()
        }
        boxes = np.concatenate([np.empty((0, 5), np.float32), *boxes_by_row.values()])
        index = np.repeat(
            np.array(list(boxes_by_row), int),
            [len(row_boxes) for row_boxes in boxes_by_row.values()],
        )
        subjects = pd.DataFrame(_pad_subject_boxes(boxes[:, owlvit.LEFT :]), index, SUBJECT_COLUMNS)
        return subjects.assign(
            score=owlvit.compute_box_scores(boxes), size=owlvit.compute_box_areas(boxes)
        )

    def embed_subjects(self, pictures: pd.DataFrame) -> dict[int, Vectors]:
        """Return the embedding of each picture's subject box, as used by the classifier."""
        results = self._iter_results(
            models.create_encoder_model(self.encoder), pictures, "Encoding subjects"
        )
        return {row: vector for batch in results for row, vector in batch.items()}

    @cached_property
    def _device(self) -> str:
        return choose_device(self._encoding)

    @cached_property
    def _detector(self) -> models.FilterModel:
        return models.create_detector_model(self._options.detector, self._device)

    @cached_property
    def _prompt_embeddings(self) -> list[Vectors]:
        groups = (_PROMPTS["building"], _PROMPTS["other"])
        return [
            self.encoder.encode_texts([f"a photo of {phrase}." for phrase in group])
            for group in groups
        ]

    def _compute_scores(
        self,
        model: models.FilterModel,
        pictures: pd.DataFrame,
        score_vectors: Callable[[Vectors], Vectors],
    ) -> pd.Series:
        scores: dict[int, float] = {}
        for batch in filter(None, self._iter_results(model, pictures, "Looking at whole pictures")):
            scores.update(
                zip(batch, score_vectors(np.stack(list(batch.values()))).tolist(), strict=True)
            )
        # Rounding removes floating-point differences that depend on the batch size.
        return pd.Series(scores, dtype="float64").round(5)

    def _iter_results(
        self, model: models.FilterModel, pictures: pd.DataFrame, progress_label: str
    ) -> Iterator[dict[int, Vectors]]:
        with show_progress(progress_label, len(pictures)) as advance:
            for start in range(0, len(pictures), _BATCH_SIZE):
                batch = pictures.iloc[start : start + _BATCH_SIZE]
                subjects = _get_subject_boxes(batch)
                identifiers = zip(
                    batch.index, batch["picture_id"], batch["file_stamp"], strict=True
                )
                keys = {
                    row: compute_subject_key(
                        model.fingerprint, picture_id, file_fingerprint, subjects[row]
                    )
                    for row, picture_id, file_fingerprint in identifiers
                }
                cached = self._store.get(keys.values())
                advance(len(cached))
                uncached = batch.loc[[row for row, key in keys.items() if key not in cached]]
                loaders = {}
                for row, file in self.source_client.fetch_files(uncached).items():
                    if isinstance(file, PictureError):
                        self.unreadable_reasons[row] = file.reason
                    else:
                        loaders[keys[row]] = partial(model.load_input, file, subjects[row])
                failure_reasons = models.compute_and_store_results(
                    model, loaders, self._store, advance
                )
                self.unreadable_reasons |= {
                    row: failure_reasons[key] for row, key in keys.items() if key in failure_reasons
                }
                self.computed_count += len(loaders) - len(failure_reasons)
                cached |= self._store.get(loaders)
                yield {row: cached[key] for row, key in keys.items() if key in cached}


def _pad_subject_boxes(corners: Vectors) -> np.ndarray:
    margins = [-_BOX_MARGIN, -_BOX_MARGIN, _BOX_MARGIN, _BOX_MARGIN]
    padded = (corners.astype(np.float64) + margins).clip(0, 1).round(3)
    padded[(padded[:, 2:] - padded[:, :2]).prod(axis=1) >= _MAX_SUBJECT_AREA] = FULL_IMAGE_BOX
    return padded


def _get_subject_boxes(pictures: pd.DataFrame) -> dict[int, RelativeBox]:
    boxes = pictures.reindex(columns=SUBJECT_COLUMNS).astype(float)
    boxes = boxes.fillna(dict(zip(SUBJECT_COLUMNS, FULL_IMAGE_BOX, strict=True)))
    return dict(zip(boxes.index, boxes.itertuples(index=False, name=None), strict=True))
