"""Building detection with OWL-ViT, an open-vocabulary object detector."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import expit

from groundsight.errors import ModelError
from groundsight.io.cache import compute_content_fingerprint
from groundsight.io.fingerprints import compute_digest
from groundsight.models.base import Vectors
from groundsight.models.revisions import PINNED_REVISIONS

_POSITIVE_PROMPTS = ["a photo of a building", "a photo of a house"]
# A box that matches one of these best is rejected. Without them, a kitchen is detected as a house.
_NEGATIVE_PROMPTS = ["a photo of a room", "a photo of an indoor scene", "a photo of a person"]
DETECTOR_INPUT_PX = 384  # half the native size: 4 times as fast, and enough for large boxes
# OWL-ViT's scores are much lower than those of the paper's detector. This shift maps the best
# threshold (`python -m benchmarks.filter_content --tune`) to the paper's threshold of 0.3.
LOGIT_SHIFT = 2.6

# Column indices of the array from `BuildingDetector.detect_boxes`. Coordinates are fractions of the
# picture's width and height.
LOGIT, LEFT, TOP, RIGHT, BOTTOM = range(5)


def compute_box_scores(boxes: Vectors) -> Vectors:
    """Return the calibrated score of each box, in [0, 1]."""
    return np.asarray(expit(boxes[:, LOGIT] + LOGIT_SHIFT))


def compute_box_areas(boxes: Vectors) -> Vectors:
    """Return the area of each box as a fraction of the picture's area."""
    return np.asarray((boxes[:, RIGHT] - boxes[:, LEFT]) * (boxes[:, BOTTOM] - boxes[:, TOP]))


def select_pareto_boxes(boxes: Vectors) -> Vectors:
    """Return the boxes that are Pareto-optimal in score and area, by descending score.

    For any minimum score and area, one of these passes if and only if one of `boxes` does.
    """
    ranked = boxes[np.argsort(-boxes[:, LOGIT], kind="stable")]
    running_max_area = np.maximum.accumulate(compute_box_areas(ranked))
    return np.asarray(ranked[np.diff(running_max_area, prepend=-1) > 0])


class BuildingDetector:
    """An OWL-ViT model, given by hub name or directory, that is loaded on its first use."""

    def __init__(self, name_or_directory: str, device: str) -> None:
        self._name, self._device = name_or_directory, device
        weights_path = Path(name_or_directory) / "model.safetensors"
        model_id = (
            compute_content_fingerprint([weights_path])
            if weights_path.is_file()
            else name_or_directory
        )
        self.fingerprint = compute_digest(
            [model_id, _POSITIVE_PROMPTS, _NEGATIVE_PROMPTS, DETECTOR_INPUT_PX]
        )

    @cached_property
    def _processor_and_model(self) -> tuple[Any, Any]:
        import transformers

        library: Any = transformers
        library.logging.disable_progress_bar()
        revision = PINNED_REVISIONS.get(self._name, "main")
        try:
            processor = library.OwlViTProcessor.from_pretrained(self._name, revision=revision)
            model = library.OwlViTForObjectDetection.from_pretrained(
                self._name, revision=revision, use_safetensors=True
            )
        except Exception as error:  # huggingface_hub's exceptions have no common base class
            raise ModelError(
                f"Cannot load `detector` (`--detector`) '{self._name}' ({type(error).__name__}). "
                "Check the name and the network connection, or pass an OWL-ViT model directory."
            ) from error
        return processor, model.to(self._device).eval()

    def detect_boxes(self, picture: Image.Image) -> Vectors:
        """Return the Pareto-optimal building boxes, as rows of (logit, left, top, right, bottom).

        Raise ModelError if the model cannot be loaded.
        """
        import torch

        processor, model = self._processor_and_model
        inputs = processor(
            text=[[*_POSITIVE_PROMPTS, *_NEGATIVE_PROMPTS]],
            images=picture,
            size={"height": DETECTOR_INPUT_PX, "width": DETECTOR_INPUT_PX},
            return_tensors="pt",
        )
        with torch.inference_mode():
            outputs = model(**inputs.to(self._device), interpolate_pos_encoding=True)
        logits, prompt_indices = outputs.logits[0].max(dim=1, keepdim=True)
        logits = logits.where(prompt_indices < len(_POSITIVE_PROMPTS), -torch.inf)
        centre, extent = outputs.pred_boxes[0].split(2, dim=1)
        corners = torch.cat([centre - extent / 2, centre + extent / 2], dim=1).clamp(0, 1)
        return select_pareto_boxes(torch.cat([logits, corners], dim=1).cpu().numpy())
