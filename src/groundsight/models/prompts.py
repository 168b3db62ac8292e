"""Scoring of image embeddings against groups of text prompts."""

from collections.abc import Iterable, Sequence

import numpy as np

from groundsight.models.base import Vectors
from groundsight.models.encoder import Encoder

PROMPT_TEMPLATE = "a street view photo of {}."


def encode_prompts(encoder: Encoder, groups: Iterable[Sequence[str]]) -> list[Vectors]:
    """Return one embedding matrix per group of noun phrases, each put into `PROMPT_TEMPLATE`."""
    groups = list(groups)
    vectors = encoder.encode_texts(
        [PROMPT_TEMPLATE.format(text) for group in groups for text in group]
    )
    return np.split(vectors, np.cumsum([len(group) for group in groups])[:-1])


def compute_group_logits(vectors: Vectors, groups: Sequence[Vectors], scale: float) -> Vectors:
    """Return a (vector, group) matrix: the log-sum-exp of `scale` * cosine over each group."""
    logits = [np.logaddexp.reduce(vectors @ group.T * scale, axis=1) for group in groups]
    return np.stack(logits, axis=1)
