"""Temperature scaling of fused scores, on the labels and votes of one map."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from groundsight._typing import FloatArray, IndexArray
from groundsight.classification.fusion import compute_fused_logits, sum_group_scores
from groundsight.taxonomy import ClassSet

MIN_LABEL_COUNT = 100
MAX_SAMPLE_SIZE = 20_000
_MAX_LABEL_SKEW = 0.25  # total variation distance between two distributions over the groups
_MAX_TEMPERATURE = 5.0  # its reciprocal is the minimum


def fit_map_temperature(
    batches: Iterable[tuple[pd.DataFrame, pd.Series]], classes: ClassSet
) -> float | None:
    """Return the temperature that calibrates the objects that have several modalities.

    Args:
        batches: Evidence rows, with labels by object_id. The evidence of a labelled object must
            come from models that were not fitted to its label.
        classes: The class set of the evidence.

    Returns:
        None if the labels are fewer than `MIN_LABEL_COUNT`, are not representative of those
        objects, or do not determine a temperature.
    """
    names = pd.Index(classes.names)
    score_sums = np.zeros(len(names))
    logits, targets = np.empty((0, len(names))), np.empty(0, np.intp)
    hashes = np.empty(0, np.uint64)
    for evidence, labels in batches:
        fused = compute_fused_logits(evidence, classes.names)
        ids, values = fused.object_ids[fused.is_multimodal], fused.values[fused.is_multimodal]
        score_sums += softmax(values, axis=1).sum(axis=0)
        indices = names.get_indexer(labels.reindex(ids))
        is_usable = (indices >= 0) & np.isfinite(values[np.arange(len(ids)), indices])
        # Sampling by a hash of the id makes the result independent of the batches.
        hashes = np.append(hashes, pd.util.hash_array(ids[is_usable].to_numpy(object)))
        sampled = np.argsort(hashes)[:MAX_SAMPLE_SIZE]
        hashes = hashes[sampled]
        logits = np.concatenate([logits, values[is_usable]])[sampled]
        targets = np.append(targets, indices[is_usable])[sampled]
    label_counts = np.bincount(targets, minlength=len(names))
    if len(targets) < MIN_LABEL_COUNT or _is_skewed(label_counts, score_sums, classes):
        return None
    return _fit_temperature(logits, targets)


def _is_skewed(label_counts: IndexArray, score_sums: FloatArray, classes: ClassSet) -> bool:
    """Return whether the labels are unlike the predictions for all objects, labelled or not.

    Where mappers tag only shops and schools, every labelled "home" is an error, and a temperature
    fitted to them would flatten the scores of the real homes.
    """
    totals = pd.DataFrame([label_counts, score_sums], columns=classes.names)
    by_group = sum_group_scores(totals, classes.groups).to_numpy()
    labelled, predicted = by_group / by_group.sum(axis=1, keepdims=True)
    distance = np.abs(labelled - predicted).sum() / 2
    return bool(np.count_nonzero(label_counts) < 2 or distance > _MAX_LABEL_SKEW)


def _fit_temperature(logits: FloatArray, targets: IndexArray) -> float | None:
    """Return the temperature with the lowest log loss, or None if that is at a bound."""

    def compute_loss(log_temperature: float) -> float:
        log_scores = log_softmax(logits / np.exp(log_temperature), axis=1)
        return float(-log_scores[np.arange(len(targets)), targets].mean())

    bound = np.log(_MAX_TEMPERATURE)
    log_temperature = minimize_scalar(compute_loss, bounds=(-bound, bound)).x
    return round(float(np.exp(log_temperature)), 3) if abs(log_temperature) < 0.99 * bound else None
