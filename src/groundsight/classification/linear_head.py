"""The linear head: zero-shot log scores plus a linear function of the pooled embedding."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from groundsight._typing import BoolArray, FloatArray, IndexArray
from groundsight.classification.zero_shot import compute_view_weights, compute_zero_shot_scores
from groundsight.evidence.street.extractor import ViewEmbeddings
from groundsight.models.base import Vectors
from groundsight.models.encoder import Encoder
from groundsight.taxonomy import ClassSet
from groundsight.training.dataset import Dataset, Prediction, compute_allowed_class_mask


class PooledFeatures(NamedTuple):
    """The inputs of the head, with one row per object."""

    ids: pd.Index
    vectors: Vectors
    zero_shot_log_scores: FloatArray
    allowed_class_mask: BoolArray  # True where the class applies to the object's kind

    def select_rows(self, rows: BoolArray | IndexArray) -> PooledFeatures:
        """Return the subset given by a boolean mask or by row indices."""
        return PooledFeatures(
            self.ids[rows],
            self.vectors[rows],
            self.zero_shot_log_scores[rows],
            self.allowed_class_mask[rows],
        )

    def build_score_table(self, scores: FloatArray, classes: ClassSet) -> pd.DataFrame:
        """Return `scores` as a table indexed by object_id, with one column per class."""
        return pd.DataFrame(scores, self.ids, classes.names)

    def compute_zero_shot_scores(self) -> FloatArray:
        """Return the zero-shot scores, normalized over each object's allowed classes."""
        logits = np.where(self.allowed_class_mask, self.zero_shot_log_scores, -np.inf)
        return np.asarray(softmax(logits, axis=1))


def pool_views(
    evidence: ViewEmbeddings, kinds: pd.Series, classes: ClassSet, encoder: Encoder
) -> PooledFeatures:
    """Return each object's weighted mean view embedding and zero-shot log scores.

    `kinds` is indexed by object_id; a null kind allows every class.
    """
    views = evidence.views
    all_kinds = {"applies_to": ("building", "site")}
    unrestricted_classes = tuple(use.model_copy(update=all_kinds) for use in classes.classes)
    scores = compute_zero_shot_scores(
        evidence, classes.model_copy(update={"classes": unrestricted_classes}), encoder
    )
    weighted = evidence.vectors * compute_view_weights(views).to_numpy(np.float32)[:, None]
    object_indices = scores.index.get_indexer(views["object_id"])
    vectors = pd.DataFrame(weighted, copy=False).groupby(object_indices).sum().to_numpy()
    log_scores = np.log(scores.to_numpy(np.float64).clip(1e-35))
    return PooledFeatures(
        scores.index, vectors, log_scores, compute_allowed_class_mask(kinds[scores.index], classes)
    )


def pool_dataset(data: Dataset, encoder: Encoder) -> tuple[PooledFeatures, PooledFeatures]:
    """Return the features of the objects, and of each accepted view as a single-view object."""
    views, kinds = data.view_embeddings.views, data.objects["kind"]
    single_views = replace(data.view_embeddings, views=views.assign(object_id=views.index))
    return (
        pool_views(data.view_embeddings, kinds, data.classes, encoder),
        pool_views(single_views, views["object_id"].map(kinds), data.classes, encoder),
    )


class HeadParameters(NamedTuple):
    """The parameters fitted to one set of labels. The field names are stored as tensor names."""

    prompt_weight: FloatArray  # shape (1,): weight of the zero-shot log scores
    weights: Vectors  # shape (embedding size, class count)
    offsets: FloatArray
    shares: FloatArray  # class frequencies in the labels; 0 for a class with too few examples
    prompt_trust: FloatArray  # shape (1,): 1, or less if zero-shot was near chance on the labels

    def compute_class_logits(self, objects: PooledFeatures) -> FloatArray:
        """Return logits under uniform class priors; -inf for disallowed or untrained classes."""
        logits = self.prompt_weight * objects.zero_shot_log_scores + objects.vectors @ self.weights
        return np.where(
            objects.allowed_class_mask & (self.shares > 0), logits + self.offsets, -np.inf
        )

    def predict_probabilities(
        self, objects: PooledFeatures, log_priors: FloatArray | None = None
    ) -> FloatArray:
        """Return class probabilities. `log_priors` defaults to the log of the label frequencies.

        A class without training labels keeps its zero-shot odds relative to the best trained class,
        so it is predicted for exactly the objects for which zero-shot predicts it.
        """
        logits = self.compute_class_logits(objects)
        logits += np.log(self.shares.clip(1e-9)) if log_priors is None else log_priors
        is_trained = np.isfinite(logits)
        max_logit, max_zero_shot = (
            values.max(axis=1, keepdims=True, where=is_trained, initial=-1e9)
            for values in (logits, objects.zero_shot_log_scores)
        )
        zero_shot_logits = np.where(
            objects.allowed_class_mask, objects.zero_shot_log_scores, -np.inf
        )
        logits = np.where(is_trained, logits - max_logit + max_zero_shot, zero_shot_logits)
        return np.asarray(softmax(logits, axis=1))

    def estimate_class_log_priors(self, objects: PooledFeatures) -> FloatArray:
        """Return log priors with which the mean class scores of `objects` match zero-shot's.

        On unlabelled objects, the training labels then determine which objects get a class, but not
        how many. The result is scaled by `prompt_trust`, so uninformative prompts give uniform
        priors.
        """
        objects = objects.select_rows(
            self.shares[objects.compute_zero_shot_scores().argmax(axis=1)] > 0
        )
        if not len(objects.ids):
            return np.asarray(np.log(self.shares.clip(1e-9)))
        class_logits = self.compute_class_logits(objects)
        zero_shot = objects._replace(
            allowed_class_mask=np.isfinite(class_logits)
        ).compute_zero_shot_scores()
        log_priors = _fit_prior_offsets(class_logits, zero_shot.mean(axis=0))
        # Predict the majority class at least as often as zero-shot does. Otherwise a more confident
        # head would assign every slightly ambiguous house to a minority class such as shop.
        class_counts = np.bincount(zero_shot.argmax(axis=1))
        majority_class, logits = class_counts.argmax(), class_logits + log_priors
        margins = logits[:, majority_class] - np.delete(logits, majority_class, axis=1).max(
            axis=1, initial=-1e9
        )
        log_priors[majority_class] += max(1e-6 - np.sort(margins)[-class_counts[majority_class]], 0)
        return np.asarray(self.prompt_trust * log_priors)

    def shrink_toward_zero_shot(self) -> HeadParameters:
        """Return parameters interpolated toward zero-shot by `prompt_trust` / 2.

        This is for out-of-domain data: much of what is learned in one city does not transfer.
        """
        shrinkage = float(self.prompt_trust[0]) / 2
        return self._replace(
            prompt_weight=(1 - shrinkage) * self.prompt_weight + shrinkage,
            weights=np.float32(1 - shrinkage) * self.weights,
            offsets=(1 - shrinkage) * self.offsets,
        )


def _fit_prior_offsets(logits: FloatArray, target_means: FloatArray) -> FloatArray:
    """Return per-class offsets to `logits` that make the mean softmax equal `target_means`."""
    from scipy.optimize import minimize

    def compute_loss(offsets: FloatArray) -> tuple[float, FloatArray]:
        shifted = logits + offsets
        gradient = softmax(shifted, axis=1).mean(axis=0) - target_means
        return logsumexp(shifted, axis=1).mean() - offsets @ target_means, gradient

    return np.asarray(
        minimize(compute_loss, np.log(target_means.clip(1e-9)), jac=True, method="L-BFGS-B").x
    )


@dataclass(frozen=True)
class LinearHead:
    """Head parameters fitted to all labels and to each cross-validation training set."""

    full_parameters: HeadParameters  # fitted to all labels
    fold_parameters: list[HeadParameters]  # entry i is fitted without fold i

    def predict(self, data: Dataset, encoder: Encoder, *, is_out_of_domain: bool) -> Prediction:
        """Return scores for the objects and the views of `data`.

        Set `is_out_of_domain` if `data` is from another area or source than the training labels.
        """
        objects, views = pool_dataset(data, encoder)
        parameters = (
            self.full_parameters.shrink_toward_zero_shot()
            if is_out_of_domain
            else self.full_parameters
        )
        log_priors = parameters.estimate_class_log_priors(objects) if is_out_of_domain else None
        return Prediction(
            *(
                features.build_score_table(
                    parameters.predict_probabilities(features, log_priors), data.classes
                )
                for features in (objects, views)
            )
        )

    def predict_out_of_fold(
        self, objects: PooledFeatures, folds: IndexArray, log_priors: FloatArray | None
    ) -> FloatArray:
        """Score each training object with the parameters that were fitted without its fold.

        Rows whose entry in `folds` is -1 are left uninitialized.
        """
        scores = np.empty_like(objects.zero_shot_log_scores)
        for fold, parameters in enumerate(self.fold_parameters):
            scores[folds == fold] = parameters.predict_probabilities(
                objects.select_rows(folds == fold), log_priors
            )
        return scores

    def create_area_scorer(
        self, objects: PooledFeatures, folds: IndexArray
    ) -> Callable[[PooledFeatures, IndexArray], FloatArray]:
        """Return a function of `(objects, folds)` that scores any objects of one map.

        Class priors are estimated from `objects`, which must be the whole map or a representative
        sample. `folds` holds each object's cross-validation fold, or -1 if it was not trained on.
        """
        unlabelled = objects.select_rows(folds < 0)
        parameters = (
            self.full_parameters
            if (folds >= 0).any()
            else self.full_parameters.shrink_toward_zero_shot()
        )
        log_priors = parameters.estimate_class_log_priors(unlabelled)
        # Labelled objects get the priors of the whole map, because having a label is not evidence
        # of a class.
        class_counts = self.full_parameters.shares * (folds >= 0).sum()
        class_counts = class_counts + parameters.predict_probabilities(unlabelled, log_priors).sum(
            0
        )

        def predict_scores(batch: PooledFeatures, batch_folds: IndexArray) -> FloatArray:
            scores = self.predict_out_of_fold(batch, batch_folds, np.log(class_counts.clip(1e-9)))
            scores[batch_folds < 0] = parameters.predict_probabilities(
                batch.select_rows(batch_folds < 0), log_priors
            )
            return scores

        return predict_scores

    def predict_area_scores(self, objects: PooledFeatures, folds: IndexArray) -> FloatArray:
        """Score `objects` as one complete map. See `create_area_scorer` for `folds`."""
        return self.create_area_scorer(objects, folds)(objects, folds)

    def create_untrained_copy(self) -> LinearHead:
        """Return a head with no trained class, which reproduces the zero-shot scores."""
        untrained = self.full_parameters._replace(shares=np.zeros_like(self.full_parameters.shares))
        return LinearHead(untrained, [untrained] * len(self.fold_parameters))

    def serialize(self) -> dict[str, NDArray[Any]]:
        """Return one array per parameter field: the full parameters, then those of each fold."""
        columns = zip(self.full_parameters, *self.fold_parameters, strict=True)
        return dict(zip(HeadParameters._fields, map(np.stack, columns), strict=True))


def deserialize_head(arrays: dict[str, NDArray[Any]]) -> LinearHead:
    """Rebuild a head from the result of `LinearHead.serialize`."""
    rows = zip(*(arrays[name] for name in HeadParameters._fields), strict=True)
    full_parameters, *fold_parameters = (HeadParameters(*row) for row in rows)
    return LinearHead(full_parameters, fold_parameters)
