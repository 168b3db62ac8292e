"""Gradient descent on bags of views, with bounded memory and checkpoints between epochs."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from groundsight._concurrency import map_with_prefetch
from groundsight._progress import show_progress
from groundsight._typing import IndexArray
from groundsight.baselines.backbone import Backbone
from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.models.runtime import compute_view_batch_size, copy_to_device, pin_host_tensor
from groundsight.options import Precision

type StateDict = dict[str, Tensor]

# Batch normalization with frozen statistics does not bound the gradient, and the papers' learning
# rate then destroys the pretrained features. Networks without it, such as the papers' VGG16, are
# not clipped.
_MAX_GRADIENT_NORM = 2.0
_FEATURE_CHUNK_SIZE = 4096
_DIVERGENCE_CHECK_INTERVAL = 50
_CHECKPOINT_INTERVAL_S = 60  # on a GPU, saving a checkpoint can take longer than an epoch


class ViewBag(NamedTuple):
    """The views that are pooled into one prediction: all views of an object, or a single view."""

    row_indices: IndexArray
    label: int


class BagBatch(NamedTuple):
    """The concatenated inputs and the labels of several bags, in host memory."""

    inputs: Tensor
    bag_sizes: list[int]
    labels: Tensor


@dataclass(frozen=True)
class TrainingSchedule:
    """Optimizer hyperparameters. The field names are stored in model.json."""

    epochs: int
    learning_rate: float
    batch_size: int  # bags per optimizer step
    momentum: float | None  # of SGD; None selects Adam
    decay_epochs: int | None  # epochs between tenfold learning rate reductions
    seed: int


def pool_features(features: Tensor, bag_sizes: Sequence[int], use_max_pooling: bool) -> Tensor:
    """Return the mean or maximum of each group of consecutive rows, with lengths `bag_sizes`."""
    if len(bag_sizes) == len(features):
        return features
    bags = features.split(list(bag_sizes))  # type: ignore[no-untyped-call]
    return torch.stack([bag.amax(0) if use_max_pooling else bag.mean(0) for bag in bags])


class BagTrainer:
    """Computes losses and gradients of a classifier on pooled views.

    `inputs` holds one crop per view if `backbone` is given, and otherwise one feature vector.
    """

    def __init__(
        self,
        classifier: nn.Module,
        backbone: Backbone | None,
        inputs: NDArray[Any],
        use_max_pooling: bool,
    ) -> None:
        self._classifier, self._backbone = classifier, backbone
        self._inputs, self._use_max_pooling = inputs, use_max_pooling
        self._device = device = str(next(classifier.parameters()).device)
        self._chunk_size = (
            compute_view_batch_size(device, backbone.side_px) if backbone else _FEATURE_CHUNK_SIZE
        )
        self.trainable_modules = nn.ModuleList(
            [classifier, *([backbone.module] if backbone else [])]
        )
        needs_loss_scaling = backbone is not None and backbone.mixed_precision == Precision.FLOAT16
        self.scaler = torch.amp.GradScaler("cuda", enabled=needs_loss_scaling)

    def split_micro_batches(self, bags: Sequence[ViewBag]) -> list[list[ViewBag]]:
        """Split `bags` into groups whose activations fit in memory. An oversized bag is alone."""
        micro_batches: list[list[ViewBag]] = []
        remaining_capacity = 0
        for bag in bags:
            if len(bag.row_indices) > remaining_capacity:
                micro_batches.append([])
                remaining_capacity = self._chunk_size
            micro_batches[-1].append(bag)
            remaining_capacity -= len(bag.row_indices)
        return micro_batches

    def load_batch(self, bags: Sequence[ViewBag]) -> BagBatch:
        """Read the inputs and labels of `bags` into host tensors, pinned on CUDA."""
        inputs = pin_host_tensor(
            self._inputs[np.concatenate([bag.row_indices for bag in bags])], self._device
        )
        labels = pin_host_tensor(np.array([bag.label for bag in bags], np.int64), self._device)
        return BagBatch(inputs, [len(bag.row_indices) for bag in bags], labels)

    def accumulate_gradient(self, batch: BagBatch, weight: float) -> Tensor:
        """Accumulate the gradient of `weight` times the summed loss, and return that value."""
        if self._backbone is None or len(batch.inputs) <= self._chunk_size:
            return self._backpropagate(self._compute_features(batch.inputs), batch, weight)
        # Pooling needs all features but not all activations. Compute the gradient with respect to
        # the features first, then backpropagate it through the backbone one chunk at a time.
        features = self._compute_all_features(batch).requires_grad_()
        loss = self._backpropagate(features, batch, weight)
        gradient: Any = features.grad
        for chunk, chunk_gradient in zip(
            self._split_chunks(batch), gradient.split(self._chunk_size), strict=True
        ):
            torch.autograd.backward(self._compute_features(chunk), chunk_gradient)
        return loss

    @torch.no_grad()
    def compute_mean_loss(self, bags: Sequence[ViewBag]) -> float:
        """Return the mean cross-entropy per bag, without computing gradients."""
        batches = map_with_prefetch(self.load_batch, self.split_micro_batches(bags), thread_count=1)
        return float(
            sum(self._compute_loss(self._compute_all_features(batch), batch) for batch in batches)
        ) / len(bags)

    def _split_chunks(self, batch: BagBatch) -> Sequence[Tensor]:
        return torch.split(batch.inputs, self._chunk_size)

    def _compute_features(self, inputs: Tensor) -> Tensor:
        inputs = copy_to_device(inputs, self._device)
        return self._backbone(inputs) if self._backbone else inputs

    @torch.no_grad()
    def _compute_all_features(self, batch: BagBatch) -> Tensor:
        return torch.cat([self._compute_features(chunk) for chunk in self._split_chunks(batch)])

    def _compute_loss(self, features: Tensor, batch: BagBatch) -> Tensor:
        logits = self._classifier(pool_features(features, batch.bag_sizes, self._use_max_pooling))
        labels = copy_to_device(batch.labels, self._device)
        return nn.functional.cross_entropy(logits, labels, reduction="sum")

    def _backpropagate(self, features: Tensor, batch: BagBatch, weight: float) -> Tensor:
        loss = self._compute_loss(features, batch) * weight
        torch.autograd.backward(self.scaler.scale(loss))
        return loss.detach()


def train_model(
    trainer: BagTrainer,
    bags: Sequence[ViewBag],
    schedule: TrainingSchedule,
    progress_label: str,
    validation: Sequence[ViewBag] = (),
    checkpoint_path: Path | None = None,
) -> None:
    """Train the modules of `trainer` in place. Raise InputError if the loss diverges.

    With `validation` bags, restore the weights of the epoch with the lowest validation loss. With
    `checkpoint_path`, resume from that file if it exists, and save to it periodically.
    """
    state, saved_at = _TrainingState(trainer, schedule), time.monotonic()
    if checkpoint_path and checkpoint_path.exists():
        state.load_checkpoint(checkpoint_path)
    with show_progress(progress_label, schedule.epochs * len(bags)) as advance:
        advance(state.epoch * len(bags))
        while state.epoch < schedule.epochs:
            for bag_count in state.train_epoch(bags):
                advance(bag_count)
            if validation:
                state.update_best_weights(trainer.compute_mean_loss(validation))
            is_checkpoint_due = (
                state.epoch == schedule.epochs
                or time.monotonic() - saved_at >= _CHECKPOINT_INTERVAL_S
            )
            if checkpoint_path and is_checkpoint_due:
                state.save_checkpoint(checkpoint_path)
                saved_at = time.monotonic()
    if state.best_weights:
        trainer.trainable_modules.load_state_dict(state.best_weights)


class _TrainingState:
    """The optimizer, epoch counter and best weights: the state that a checkpoint restores."""

    def __init__(self, trainer: BagTrainer, schedule: TrainingSchedule) -> None:
        self._trainer, self._schedule = trainer, schedule
        parameters = trainer.trainable_modules.parameters()
        self._optimizer = (
            torch.optim.Adam(parameters, fused=True)
            if schedule.momentum is None
            else torch.optim.SGD(parameters, momentum=schedule.momentum, fused=True)
        )
        self._clips_gradient = any(
            isinstance(module, nn.BatchNorm2d) for module in trainer.trainable_modules.modules()
        )
        self.epoch = 0
        self.best_weights: StateDict = {}
        self._lowest_loss = math.inf

    def train_epoch(self, bags: Sequence[ViewBag]) -> Iterator[int]:
        """Train for one epoch, and yield the number of bags after each optimizer step."""
        schedule, trainer = self._schedule, self._trainer
        decay_count = self.epoch // schedule.decay_epochs if schedule.decay_epochs else 0
        self._optimizer.param_groups[0]["lr"] = schedule.learning_rate * 0.1**decay_count
        order = np.random.default_rng([schedule.seed, self.epoch]).permutation(len(bags))
        steps = list(
            map(
                trainer.split_micro_batches,
                batched((bags[index] for index in order), schedule.batch_size),
            )
        )
        batches = map_with_prefetch(trainer.load_batch, chain.from_iterable(steps), thread_count=1)
        for step_number, micro_batches in enumerate(steps, 1):
            bag_count = sum(map(len, micro_batches))
            self._optimizer.zero_grad()
            loss = sum(
                trainer.accumulate_gradient(batch, 1 / bag_count)
                for batch in islice(batches, len(micro_batches))
            )
            # Reading the loss synchronizes with the device. A non-finite loss never recovers, so a
            # periodic check is enough.
            if (
                step_number % _DIVERGENCE_CHECK_INTERVAL == 0 or step_number == len(steps)
            ) and not math.isfinite(loss):
                raise InputError(
                    f"Training diverged in epoch {self.epoch + 1}. Set `learning_rate` "
                    f"(`--learning-rate`) below {schedule.learning_rate:g}."
                )
            self._step_optimizer()
            yield bag_count
        self.epoch += 1

    def _step_optimizer(self) -> None:
        scaler = self._trainer.scaler
        if self._clips_gradient:
            scaler.unscale_(self._optimizer)
            parameters = self._optimizer.param_groups[0]["params"]
            nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM, foreach=True)
        scaler.step(self._optimizer)
        scaler.update()

    def update_best_weights(self, loss: float) -> None:
        """Copy the current weights if the validation `loss` is the lowest so far."""
        if loss < self._lowest_loss:
            self._lowest_loss = loss
            self.best_weights = copy_state_dict(self._trainer.trainable_modules)

    def save_checkpoint(self, path: Path) -> None:
        """Write the weights and the training state to `path` atomically."""
        tensors = {
            "reached": torch.tensor([self.epoch, self._lowest_loss], dtype=torch.float64),
            **add_key_prefix("now", copy_state_dict(self._trainer.trainable_modules)),
            **add_key_prefix("best", self.best_weights),
        }
        for index, state in self._optimizer.state_dict()["state"].items():
            tensors |= add_key_prefix(
                f"optimiser/{index}", {k: _copy_to_cpu(v) for k, v in state.items()}
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            save_file(tensors, temporary_path)

    def load_checkpoint(self, path: Path) -> None:
        """Restore the weights and the training state from `path`."""
        tensors = load_file(path)
        epoch, self._lowest_loss = tensors["reached"].tolist()
        self.epoch, self.best_weights = int(epoch), extract_by_prefix("best", tensors)
        self._trainer.trainable_modules.load_state_dict(extract_by_prefix("now", tensors))
        optimizer_state = self._optimizer.state_dict()
        for index, parameter in enumerate(self._trainer.trainable_modules.parameters()):
            # The fused optimizer pairs elements by memory offset, so the state must have the same
            # memory layout as its parameter.
            if state := extract_by_prefix(f"optimiser/{index}", tensors):
                optimizer_state["state"][index] = {
                    name: torch.empty_like(parameter).copy_(value) if value.ndim else value
                    for name, value in state.items()
                }
        self._optimizer.load_state_dict(optimizer_state)


def copy_state_dict(module: nn.Module) -> StateDict:
    """Return a contiguous CPU copy of the state dict of `module`."""
    return {name: _copy_to_cpu(tensor) for name, tensor in module.state_dict().items()}


def _copy_to_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True).contiguous()


def add_key_prefix(prefix: str, tensors: StateDict) -> StateDict:
    """Return `tensors` with "`prefix`/" prepended to each key."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def extract_by_prefix(prefix: str, tensors: StateDict) -> StateDict:
    """Return the tensors whose keys start with "`prefix`/", with that prefix removed."""
    key_prefix = f"{prefix}/"
    return {k.removeprefix(key_prefix): v for k, v in tensors.items() if k.startswith(key_prefix)}
