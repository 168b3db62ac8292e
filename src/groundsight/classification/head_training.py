"""Training of the linear head, and serialization of trained heads and CNN baselines.

The head is a closed-form linear discriminant blended with the zero-shot scores. The blend is fitted
on out-of-fold discriminant scores, which calibrates it. It has only two weights and one offset per
class, and is regularized toward zero-shot, so it is robust to few or noisy labels.
"""

import logging
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from groundsight._typing import BoolArray, FloatArray, IndexArray
from groundsight.classification.linear_head import (
    HeadParameters,
    LinearHead,
    PooledFeatures,
    pool_views,
)
from groundsight.models.base import Vectors
from groundsight.models.encoder import Encoder
from groundsight.training.dataset import Dataset
from groundsight.training.metrics import compute_calibration_error, compute_reliability_bins
from groundsight.training.options import FOLD_COUNT, Method, TrainOptions
from groundsight.training.serialization import ModelCard, NamedArrays, compute_object_keys
from groundsight.training.splits import assign_spatial_blocks, assign_stratified_group_folds

logger = logging.getLogger(__name__)

_SHRINKAGE = 4.0  # strength of the isotropic covariance prior, in objects per dimension
_OFFSET_PENALTY = 3.0
_DEFAULT_PROMPT_WEIGHT = 0.5  # corrects the typical overconfidence of zero-shot scores
_FULL_TRUST_SKILL = 0.25  # on a scale from chance (0) to perfect recall (1)
_MAX_BLEND_SAMPLE_SIZE = 10_000  # more objects would not change the few blend parameters
_Z_THRESHOLD = 1.645  # one-sided test at the 5% significance level
_FEW_LABELS = 200  # with fewer labels, a head must significantly outperform zero-shot
_CLASS_SIZE_SMOOTHING = 10  # downweights smaller classes, whose recall is mostly noise


def fit_head(
    objects: PooledFeatures, labels: IndexArray, positions: pd.DataFrame, seed: int
) -> tuple[LinearHead, IndexArray]:
    """Fit a head to the class indices `labels`.

    Return it and each object's fold index. `positions` has lon and lat per object, from which the
    spatial folds are built.
    """
    blocks = assign_spatial_blocks(positions)
    if len(np.unique(blocks)) < FOLD_COUNT:
        blocks = np.arange(len(labels))
    folds = assign_stratified_group_folds(labels, blocks, seed)
    mean_vector = objects.vectors.mean(axis=0)
    fold_vectors = [objects.vectors[folds == fold] - mean_vector for fold in range(FOLD_COUNT)]
    one_hot = np.eye(objects.zero_shot_log_scores.shape[1], dtype=np.float32)[labels]
    counts = np.stack([one_hot[folds == fold].sum(axis=0) for fold in range(FOLD_COUNT)])
    sums = np.stack(
        [vectors.T @ one_hot[folds == fold] for fold, vectors in enumerate(fold_vectors)]
    )
    products = np.stack([vectors.T @ vectors for vectors in fold_vectors])

    @cache
    def fit_discriminant(excluded_folds: frozenset[int]) -> tuple[Vectors, FloatArray]:
        training_folds = [fold for fold in range(FOLD_COUNT) if fold not in excluded_folds]
        return _fit_linear_discriminant(
            *(statistic[training_folds].sum(axis=0) for statistic in (counts, sums, products))
        )

    def fit_parameters(*excluded_folds: int) -> HeadParameters:
        is_training = ~np.isin(folds, excluded_folds)
        class_counts = one_hot[is_training].sum(axis=0, dtype=np.float64)
        class_counts[class_counts < 2] = 0
        class_priors = class_counts / max(class_counts.sum(), 1)
        out_of_fold_logits = np.zeros_like(objects.zero_shot_log_scores)
        for fold in set(range(FOLD_COUNT)) - set(excluded_folds):
            weights, offsets = fit_discriminant(frozenset([*excluded_folds, fold]))
            out_of_fold_logits[folds == fold] = fold_vectors[fold] @ weights + offsets
        allowed_mask = objects.allowed_class_mask & (class_priors > 0)
        rows = np.flatnonzero(is_training & allowed_mask[np.arange(len(labels)), labels])
        rows = np.random.default_rng(seed).permutation(rows)[:_MAX_BLEND_SAMPLE_SIZE]
        prompt_weight, discriminant_weight, blend_offsets = _fit_blend_weights(
            objects.zero_shot_log_scores[rows],
            out_of_fold_logits[rows],
            allowed_mask[rows],
            labels[rows],
            class_priors,
        )
        weights, offsets = fit_discriminant(frozenset(excluded_folds))
        offsets = discriminant_weight * (offsets - mean_vector @ weights) + blend_offsets
        trust = _estimate_prompt_trust(
            objects.zero_shot_log_scores[rows], allowed_mask[rows], labels[rows]
        )
        return HeadParameters(
            np.array([prompt_weight]),
            discriminant_weight * weights,
            offsets,
            class_priors,
            np.array([trust]),
        )

    return LinearHead(fit_parameters(), [fit_parameters(fold) for fold in range(FOLD_COUNT)]), folds


def _fit_linear_discriminant(
    counts: Vectors, sums: Vectors, products: Vectors
) -> tuple[Vectors, FloatArray]:
    """Return weights and offsets of the log likelihoods of Gaussians with a shared covariance.

    The arguments are the class counts, the class sums and the sum of outer products.
    """
    is_present = counts > 0
    if not is_present.any():
        return np.zeros_like(sums), np.zeros(len(counts))
    means = sums / np.maximum(counts, 1)
    grand_mean = means[:, is_present].mean(axis=1, keepdims=True)
    # Use the total variance: the within-class variance is zero with one example per class.
    total_variance = (
        np.trace(products) - (sums.sum(axis=1) ** 2).sum() / counts.sum()
    ) / counts.sum()
    scatter = products - sums @ means.T
    scatter[np.diag_indices_from(scatter)] += _SHRINKAGE * max(total_variance, 1e-4)
    centred_means = np.where(is_present, means - grand_mean, 0)
    weights = np.linalg.solve(scatter / (counts.sum() + _SHRINKAGE * len(scatter)), centred_means)
    return weights.astype(np.float32), -((centred_means / 2 + grand_mean) * weights).sum(
        axis=0, dtype=float
    )


def _estimate_prompt_trust(
    zero_shot_logits: FloatArray, allowed_mask: BoolArray, labels: IndexArray
) -> float:
    """Return 0 if zero-shot mean recall is at chance level, rising to 1 at `_FULL_TRUST_SKILL`."""
    is_correct = np.where(allowed_mask, zero_shot_logits, -np.inf).argmax(axis=1) == labels
    recalls = pd.Series(is_correct).groupby(labels).mean()
    if len(recalls) < 2:
        return 1.0
    chance = 1 / len(recalls)
    return float(np.clip((recalls.mean() - chance) / (1 - chance) / _FULL_TRUST_SKILL, 0, 1))


def _fit_blend_weights(
    zero_shot_logits: FloatArray,
    discriminant_logits: FloatArray,
    allowed_mask: BoolArray,
    labels: IndexArray,
    class_priors: FloatArray,
) -> tuple[float, float, FloatArray]:
    """Return the zero-shot weight, discriminant weight and class offsets of minimum log loss."""
    from scipy.optimize import minimize

    log_priors = np.where(allowed_mask, np.log(class_priors.clip(1e-9)), -np.inf)
    label_cells = np.arange(len(labels)), labels
    initial = np.r_[_DEFAULT_PROMPT_WEIGHT, 0, np.zeros(len(class_priors))]
    penalties = np.r_[1, 1, np.full(len(class_priors), _OFFSET_PENALTY)]

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        logits = (
            parameters[0] * zero_shot_logits
            + parameters[1] * discriminant_logits
            + parameters[2:]
            + log_priors
        )
        residuals = softmax(logits, axis=1)
        log_loss = -np.log(residuals[label_cells].clip(1e-300)).sum()
        residuals[label_cells] -= 1
        gradient = np.r_[
            np.vdot(residuals, zero_shot_logits),
            np.vdot(residuals, discriminant_logits),
            residuals.sum(axis=0),
        ]
        penalty_gradient = penalties * (parameters - initial)
        return log_loss + penalty_gradient @ (parameters - initial) / 2, gradient + penalty_gradient

    bounds = [(0, None), (0, None), *[(None, None)] * len(class_priors)]
    optimum = minimize(compute_loss, initial, jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(optimum[0]), float(optimum[1]), optimum[2:]


@dataclass(frozen=True)
class TrainedHead:
    """A head with its training features, class indices and fold indices."""

    head: LinearHead
    objects: PooledFeatures
    labels: IndexArray
    folds: IndexArray

    def summarize_cross_validation(self, scores: FloatArray | None = None) -> dict[str, Any]:
        """Compare `scores` (by default the out-of-fold scores) with zero-shot on the labels.

        Return the label count, both accuracies and the calibration error of `scores`.
        """
        if scores is None:
            scores = self.head.predict_out_of_fold(self.objects, self.folds, None)
        is_correct = scores.argmax(axis=1) == self.labels
        return {
            "labels": len(is_correct),
            "head_accuracy": float(is_correct.mean()),
            "zero_shot_accuracy": float(self._is_zero_shot_correct.mean()),
            "calibration_error": compute_calibration_error(
                compute_reliability_bins(scores.max(axis=1), is_correct)
            ),
        }

    def is_better_than_zero_shot(self) -> bool:
        """Return whether the head's class-balanced accuracy is significantly above zero-shot's.

        Uniform priors and class weights prevent it from passing by exploiting skewed labels.
        """
        uniform_log_priors = np.zeros(len(self.head.full_parameters.shares))
        is_correct = (
            self.head.predict_out_of_fold(self.objects, self.folds, uniform_log_priors).argmax(
                axis=1
            )
            == self.labels
        )
        weights = 1 / (np.bincount(self.labels)[self.labels] + _CLASS_SIZE_SMOOTHING)
        gains = weights * (is_correct.astype(int) - self._is_zero_shot_correct)
        return bool(gains.sum() > _Z_THRESHOLD * np.linalg.norm(gains))

    def get_head_or_fallback(self) -> LinearHead:
        """Return the head, or a zero-shot equivalent if few labels show no significant gain."""
        if len(self.labels) < _FEW_LABELS and not self.is_better_than_zero_shot():
            return self.head.create_untrained_copy()
        return self.head

    @property
    def _is_zero_shot_correct(self) -> BoolArray:
        return np.asarray(self.objects.compute_zero_shot_scores().argmax(axis=1) == self.labels)


def train_head(data: Dataset, encoder: Encoder, seed: int) -> TrainedHead:
    """Pool the view embeddings of `data` and fit a head. Every object must have a label."""
    objects = pool_views(data.view_embeddings, data.objects["kind"], data.classes, encoder)
    labels = data.get_class_indices(objects.ids)
    head, folds = fit_head(objects, labels, data.objects.loc[objects.ids], seed)
    return TrainedHead(head, objects, labels, folds)


def train_and_serialize_head(
    data: Dataset, encoder: Encoder, encoder_name: str, seed: int
) -> tuple[ModelCard, NamedArrays]:
    """Train a head on `data`, and return its model card and weights for `save_model`."""
    trained = train_head(data, encoder, seed)
    head = trained.get_head_or_fallback()
    if head is not trained.head:
        logger.warning(
            "With %d labels, the head is not significantly better than zero-shot, so the model "
            "returns zero-shot scores. Label more objects.",
            len(trained.labels),
        )
    keys = compute_object_keys(data.objects.loc[trained.objects.ids])
    card = ModelCard(
        method=Method.HEAD,
        classes=data.classes,
        labels=data.objects["label"].value_counts().to_dict(),
        encoder=encoder_name,
        encoder_checksum=encoder.checkpoint.checksum,
        cross_validation=replace(trained, head=head).summarize_cross_validation(),
        settings={"seed": seed},
        trained_on=dict(zip(keys, trained.folds.tolist(), strict=True)),
    )
    return card, head.serialize()


def train_and_serialize_cnn(
    method: str, data: Dataset, options: TrainOptions, device: str, checkpoint_directory: Path
) -> tuple[ModelCard, NamedArrays]:
    """Train the CNN baseline `method`, and return its model card and weights for `save_model`."""
    from groundsight.baselines.cnn import build_training_schedule, fit_cnn_ensemble

    backbones, arrays = fit_cnn_ensemble(
        method, data, options, device, checkpoint_directory
    ).serialize()
    card = ModelCard(
        method=Method(method),
        classes=data.classes,
        labels=data.objects["label"].value_counts().to_dict(),
        backbones=backbones,
        settings=asdict(build_training_schedule(method, options)),
        trained_on=dict.fromkeys(compute_object_keys(data.objects), 0),
    )
    return card, arrays
