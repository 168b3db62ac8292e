"""Fusing the evidence of any set of modalities into class scores."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from groundsight._typing import BoolArray, FloatArray
from groundsight.evidence.base import PRIOR_COLUMN_PREFIX, BuildingPart, list_score_columns


class FusedLogits(NamedTuple):
    """Unnormalized log scores, with a row per object and a column per class."""

    object_ids: pd.Index
    values: FloatArray
    is_multimodal: BoolArray


def compute_fused_logits(
    evidence: pd.DataFrame, class_names: Sequence[str], part: BuildingPart = BuildingPart.WHOLE
) -> FusedLogits:
    """Return the weighted sum of each object's log-probabilities. See `fuse_evidence`."""
    rows = evidence[(evidence["part"] == part) & (evidence["weight"] > 0)]
    object_indices, object_ids = pd.factorize(rows["object_id"])
    is_multimodal = np.bincount(object_indices) > 1
    # The weights discount what modalities have in common, so they do not apply to a single one.
    weights = np.where(is_multimodal[object_indices], rows["weight"], 1.0)
    weight_matrix = sparse.csr_array(
        (weights, (object_indices, np.arange(len(rows)))), shape=(len(object_ids), len(rows))
    )
    logits = weight_matrix @ rows[list_score_columns(class_names)].to_numpy(float)
    for class_index, name in enumerate(class_names):
        if (log_priors := rows.get(PRIOR_COLUMN_PREFIX + name)) is not None:
            weighted_priors = weight_matrix @ log_priors.fillna(0).to_numpy(float)
            logits[:, class_index] -= weighted_priors * is_multimodal
    has_class = np.isfinite(logits).any(axis=1)
    return FusedLogits(object_ids[has_class], logits[has_class], is_multimodal[has_class])


def fuse_evidence(
    evidence: pd.DataFrame,
    class_names: Sequence[str],
    part: BuildingPart = BuildingPart.WHOLE,
    *,
    temperature: float = 1.0,
) -> pd.DataFrame:
    """Return the normalized weighted product of each object's class probabilities.

    An object with a single modality keeps that modality's probabilities.

    Args:
        evidence: Rows from `build_evidence_rows`, at most one per modality, object and part.
        class_names: The classes, in the order of the result's columns.
        part: The part of the objects to score. Rows about other parts are ignored.
        temperature: Divides the logits of the objects that have several modalities.

    Returns:
        A row that sums to 1 per object_id. Objects without evidence, or whose evidence rules out
        every class, have no row.
    """
    logits = compute_fused_logits(evidence, class_names, part)
    temperatures = np.where(logits.is_multimodal, temperature, 1.0)
    scores = softmax(logits.values / temperatures[:, None], axis=1)
    return pd.DataFrame(scores, logits.object_ids, list(class_names))


def sum_group_scores(scores: pd.DataFrame, groups: Mapping[str, str]) -> pd.DataFrame:
    """Return a column per group from `scores`, which has a column per class of `groups`."""
    group_indices, group_names = pd.factorize(scores.columns.map(groups))
    membership = np.eye(len(group_names))[group_indices]
    return pd.DataFrame(scores.to_numpy(float) @ membership, scores.index, group_names)
