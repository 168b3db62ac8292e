"""Zero-shot tests of whether a crop shows its object or an obstruction in front of it.

The prompts are the same for every class set, so the accepted views never depend on the classes.
"""

import tomllib
from importlib.resources import files

import numpy as np
from scipy.special import expit

from groundsight._typing import FloatArray
from groundsight.models.base import Vectors
from groundsight.models.encoder import Encoder
from groundsight.models.prompts import compute_group_logits, encode_prompts

_PROMPTS = tomllib.loads(files(__package__).joinpath("occlusion.toml").read_text("utf-8"))
# A clearly visible house often has a fence or a tree in front that matches a prompt equally well.
_BUILDING_LOGIT_BIAS = 1.25


class OcclusionClassifier:
    """Scores crop embeddings from 0 to 1, with 0.5 as the decision threshold."""

    def __init__(self, encoder: Encoder) -> None:
        self._logit_scale = encoder.checkpoint.logit_scale
        self._prompts = dict(zip(_PROMPTS, encode_prompts(encoder, _PROMPTS.values()), strict=True))

    def score_building_visibility(self, vectors: Vectors) -> FloatArray:
        """Score whether each crop shows a building from outside."""
        negative = ["greenery", "open_ground", "obstacle", "room"]
        return self._compare_groups(vectors, ["building"], negative, _BUILDING_LOGIT_BIAS)

    def score_site_visibility(self, vectors: Vectors) -> FloatArray:
        """Score whether each crop shows a site. Trees occlude a house, but not a park."""
        return self._compare_groups(vectors, ["building", "greenery", "open_ground"], ["obstacle"])

    def score_indoor_scene(self, vectors: Vectors) -> FloatArray:
        """Score whether each crop shows a room."""
        negative = ["building", "greenery", "open_ground", "obstacle"]
        return self._compare_groups(vectors, ["room"], negative)

    def _compare_groups(
        self, vectors: Vectors, positive: list[str], negative: list[str], logit_bias: float = 0.0
    ) -> FloatArray:
        groups = [
            np.concatenate([self._prompts[n] for n in names]) for names in (positive, negative)
        ]
        logits = compute_group_logits(vectors, groups, self._logit_scale)
        return np.asarray(expit(logits[:, 0] - logits[:, 1] + logit_bias), np.float64)
