"""A timm network without its classifier, used as a feature extractor."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch

from groundsight.errors import InputError, ModelError
from groundsight.io.fingerprints import compute_digest
from groundsight.models.base import Pixels, Vectors
from groundsight.models.revisions import PINNED_REVISIONS
from groundsight.models.runtime import create_torch_runner, is_cuda, select_fastest_precision
from groundsight.training.crop_cache import iterate_view_crops, load_or_compute_vectors


@dataclass
class Backbone:
    """A lazily loaded timm network, with its input size and normalization."""

    name: str
    side_px: int
    pretrained: bool
    seed: int  # for weight initialization if not pretrained
    device: str = field(repr=False)
    tuned: bool = False  # fine-tuned: the weights differ from those that `name` identifies

    @cached_property
    def module(self) -> Any:
        """The torch module, always in evaluation mode.

        A view's features are then independent of its batch, so an object's views can be processed
        in chunks without changing the gradient. Raise ModelError if the weights are unavailable,
        and InputError if the network does not accept `side_px`.
        """
        has_fixed_input_size = _get_pretrained_config(self.name).fixed_input_size
        arguments: dict[str, Any] = {"img_size": self.side_px} if has_fixed_input_size else {}
        hub_id = _get_pretrained_config(self.name).hf_hub_id
        if revision := PINNED_REVISIONS.get(hub_id):
            arguments["pretrained_cfg_overlay"] = {"hf_hub_id": f"{hub_id}@{revision}"}
        load_pretrained = self.pretrained and not self.tuned
        try:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(self.seed)
                module: Any = timm.create_model(
                    self.name, load_pretrained, num_classes=0, **arguments
                )
        except Exception as error:  # huggingface_hub's exceptions have no common base class
            raise ModelError(
                f"Cannot load the weights of '{self.name}' ({type(error).__name__}). Check the "
                "network connection, or change `backbones` (`--backbone`)."
            ) from error
        module.eval()
        try:
            with torch.no_grad():
                module(torch.zeros(1, 3, self.side_px, self.side_px))
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"The backbone '{self.name}' does not support `input_px` (`--input-px`) "
                f"{self.side_px}. Omit it to use the native input size."
            ) from error
        return module.to(self.device, memory_format=torch.channels_last)

    @property
    def feature_count(self) -> int:
        """Length of a feature vector."""
        return int(self.module.head_hidden_size)

    @cached_property
    def mixed_precision(self) -> str | None:
        """Name of the 16-bit autocast dtype on CUDA, or None on other devices."""
        return str(select_fastest_precision(self.device)) if is_cuda(self.device) else None

    def __call__(self, crops: torch.Tensor) -> torch.Tensor:
        """Return float32 features of uint8 RGB `crops` (batch, row, column, channel)."""
        mean, std = self._normalisation
        pixels = ((crops / 255 - mean) / std).permute(0, 3, 1, 2)
        dtype = self.mixed_precision and getattr(torch, self.mixed_precision)
        with torch.autocast(crops.device.type, dtype) if dtype else nullcontext():
            features: torch.Tensor = self.module(pixels)
        return features.float()

    def encode[Tag](
        self, crops: Iterable[tuple[Tag, Pixels]]
    ) -> Iterator[tuple[list[Tag], Vectors]]:
        """Yield `(tags, features)` per batch of `(tag, crop)` pairs, in input order."""
        _ = self.module, self._normalisation  # load before the worker threads access them
        return create_torch_runner(self, self.device, self.side_px).map(crops)

    @cached_property
    def _normalisation(self) -> torch.Tensor:
        config = _get_pretrained_config(self.name)
        return torch.tensor([config.mean, config.std], device=self.device)

    def compute_features(self, views: pd.DataFrame) -> Vectors:
        """Return one feature row per view. Unless fine-tuned, they are cached machine-wide."""

        def compute_batches(rows: list[int]) -> Iterator[tuple[list[int], Vectors]]:
            crops = iterate_view_crops(views.iloc[rows], self.side_px)
            return self.encode((rows[index], crop) for index, crop in crops)

        if self.tuned:
            rows, batches = zip(*compute_batches(list(range(len(views)))), strict=True)
            return np.concatenate(batches)[np.argsort(np.concatenate(rows))]
        precision = self.mixed_precision or False
        weights_id = [self.name, self.side_px, self.pretrained or [self.seed], precision]
        keys = [compute_digest([weights_id, key]) for key in views["key"]]
        features_by_key = load_or_compute_vectors(
            keys, compute_batches, f"Computing features with {self.name}"
        )
        return np.stack([features_by_key[key] for key in keys])


def open_backbone(
    name: str, side_px: int | None, pretrained: bool, seed: int, device: str
) -> Backbone:
    """Return a backbone with its weight tag resolved.

    Its weights are loaded on first use. `side_px` defaults to the native input size. Raise
    InputError if timm has no model `name`.
    """
    config = _get_pretrained_config(name)
    if config.tag and "." not in name:  # timm's default weights change between its versions
        name = f"{name}.{config.tag}"
    return Backbone(name, side_px or config.input_size[-1], pretrained, seed, device)


def _get_pretrained_config(name: str) -> Any:
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        raise InputError(
            f"`backbones` (`--backbone`): timm has no model '{name}'. "
            "Use a name such as resnet18 or vgg16."
        )
    return config
