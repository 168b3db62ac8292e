"""Zero-shot classification, which uses only the text prompts of the class set."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from groundsight.evidence.street.extractor import ViewEmbeddings
from groundsight.models.encoder import Encoder
from groundsight.models.prompts import compute_group_logits, encode_prompts
from groundsight.taxonomy import ClassSet


def compute_view_weights(views: pd.DataFrame) -> pd.Series:
    """Return each view's quality times its visibility, normalized to sum to 1 per object."""
    weight = views["score"] * views["shows"]
    return weight / weight.groupby(views["object_id"]).transform("sum")


def compute_zero_shot_scores(
    evidence: ViewEmbeddings, classes: ClassSet, encoder: Encoder
) -> pd.DataFrame:
    """Return scores with one row per object in `evidence` and one column per class.

    Each row sums to 1. A class that does not apply to the object's kind scores 0.
    """
    views = evidence.views
    prompts = encode_prompts(encoder, (use.prompts for use in classes.classes))
    logits = compute_group_logits(evidence.vectors, prompts, encoder.checkpoint.logit_scale)
    weighted = pd.DataFrame(logits, views.index, classes.names).mul(
        compute_view_weights(views), axis=0
    )
    pooled = weighted.groupby(views["object_id"]).sum()
    # Scale by the best visibility score, so that a barely visible object gets a low confidence.
    pooled = pooled.mul(views.groupby("object_id")["shows"].max(), axis=0)
    kinds = views.groupby("object_id")["kind"].first()
    for use in classes.classes:
        pooled[use.name] += np.where(kinds.isin(use.applies_to), np.log(use.weight), -np.inf)
    return pd.DataFrame(softmax(pooled.to_numpy(), axis=1), pooled.index, pooled.columns)
