"""Classification metrics as the reference papers define them. All rates are in [0, 1]."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from groundsight._typing import FloatArray, IndexArray

SUMMARY_METRICS = ("overall_accuracy", "average_accuracy", "macro_f1")
# Bin label -> inclusive upper bound.
VIEW_COUNT_BINS = {"1": 1, "2": 2, "3-4": 4, "5-8": 8, "9-16": 16, "17+": np.inf}
_CONFIDENCE_BIN_COUNT = 10


def compute_metrics(scores: pd.DataFrame, labels: pd.Series, splits: pd.Series) -> dict[str, Any]:
    """Return the metrics of `scores` against `labels`. `splits` is each row's split index.

    `SUMMARY_METRICS` are means over the splits, as in the first paper, and "spread" holds their
    standard deviations. All other metrics are computed on the pooled rows.
    """
    class_names, values = list(scores.columns), scores.to_numpy()
    true_indices, predicted_indices = scores.columns.get_indexer(labels), values.argmax(axis=1)
    split_metrics = [
        _compute_summary_metrics(
            _compute_confusion_matrix(true_indices[rows], predicted_indices[rows], len(class_names))
        )
        for rows in splits.groupby(splits.to_numpy()).indices.values()
    ]
    by_split = pd.DataFrame(split_metrics)
    confusion = _compute_confusion_matrix(true_indices, predicted_indices, len(class_names))
    bins = compute_reliability_bins(values.max(axis=1), true_indices == predicted_indices)
    return {
        **by_split.mean().to_dict(),
        "calibration_error": compute_calibration_error(bins),
        "spread": by_split.std().to_dict() if len(split_metrics) > 1 else None,
        "splits": split_metrics,
        "count": len(true_indices),
        "classes": _compute_class_metrics(confusion).set_axis(class_names).to_dict("index"),
        "confusion": confusion.tolist(),
        "reliability": bins,
    }


def compute_reliability_bins(confidence: FloatArray, is_correct: Any) -> list[dict[str, float]]:
    """Return the mean confidence, accuracy and count of each non-empty bin of width 0.1."""
    bins = np.minimum((confidence * _CONFIDENCE_BIN_COUNT).astype(int), _CONFIDENCE_BIN_COUNT - 1)
    groups = pd.DataFrame({"confidence": confidence, "accuracy": is_correct}).groupby(bins)
    return list(groups.mean().assign(count=groups.size()).to_dict("records"))


def compute_calibration_error(bins: Sequence[dict[str, float]]) -> float:
    """Return the expected calibration error from the result of `compute_reliability_bins`."""
    gaps = [abs(bin_["confidence"] - bin_["accuracy"]) for bin_ in bins]
    return float(np.average(gaps, weights=[bin_["count"] for bin_ in bins]))


def compute_accuracy_by_view_count(is_correct: pd.Series, view_counts: pd.Series) -> dict[str, Any]:
    """Return the accuracy and the object count per bin of `VIEW_COUNT_BINS`."""
    bins = pd.cut(
        view_counts[is_correct.index], [0, *VIEW_COUNT_BINS.values()], labels=list(VIEW_COUNT_BINS)
    )
    return dict(is_correct.groupby(bins).agg(accuracy="mean", count="size").to_dict("index"))


def describe_dataset(labels: pd.Series, view_counts: pd.Series) -> dict[str, Any]:
    """Return object counts, picture counts and view count distributions, overall and per class.

    These are the statistics of the first paper's dataset table.
    """

    def summarize_counts(counts: pd.Series) -> dict[str, Any]:
        bins = pd.cut(counts, [0, 8, 16, np.inf], labels=["1-8", "9-16", "17+"])
        fractions = bins.value_counts(normalize=True, sort=False).to_dict()
        return {"objects": len(counts), "pictures": int(counts.sum()), "views": fractions}

    by_class = {name: summarize_counts(counts) for name, counts in view_counts.groupby(labels)}
    return {**summarize_counts(view_counts), "classes": by_class}


def _compute_confusion_matrix(
    true_indices: IndexArray, predicted_indices: IndexArray, class_count: int
) -> IndexArray:
    """Return counts with true classes as rows and predicted classes as columns."""
    cells = np.bincount(true_indices * class_count + predicted_indices, minlength=class_count**2)
    return cells.reshape(class_count, class_count)


def _compute_class_metrics(confusion: IndexArray) -> pd.DataFrame:
    true_positives, label_counts, prediction_counts = (
        confusion.diagonal(),
        confusion.sum(axis=1),
        confusion.sum(axis=0),
    )
    return pd.DataFrame(
        {
            "precision": true_positives / np.maximum(prediction_counts, 1),
            "recall": true_positives / np.maximum(label_counts, 1),
            "f1": 2 * true_positives / np.maximum(label_counts + prediction_counts, 1),
            "count": label_counts,
        }
    )


def _compute_summary_metrics(confusion: IndexArray) -> dict[str, float]:
    occurring = _compute_class_metrics(confusion).query("count > 0")
    values = confusion.trace() / confusion.sum(), *occurring[["recall", "f1"]].mean()
    return dict(zip(SUMMARY_METRICS, map(float, values), strict=True))
