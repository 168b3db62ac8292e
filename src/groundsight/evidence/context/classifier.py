"""The context model for one map: the shipped one, adapted to its labels, or learnt from them."""

from typing import Any

import numpy as np
import pandas as pd

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight._typing import BoolArray
from groundsight.evidence.base import build_evidence_rows
from groundsight.evidence.context.adaptation import MINIMUM_LABEL_COUNT, fit_local_uses
from groundsight.evidence.context.blocks import BLOCK_COLUMN, select_folds
from groundsight.evidence.context.class_mapping import (
    UNMAPPED,
    convert_probabilities,
    map_shipped_classes,
)
from groundsight.evidence.context.explanations import explain_uses
from groundsight.evidence.context.model import CLASS_GROUPS, load_model, sum_groups
from groundsight.evidence.context.uses import predict_uses
from groundsight.taxonomy import ClassSet

_CHUNK_ROW_COUNT = 8192


class ContextClassifier:
    """Scores buildings from their context features.

    Args:
        classes: The map's class set.
        sample: Labelled buildings, with the features, `BLOCK_COLUMN` and `label`.
    """

    def __init__(self, classes: ClassSet, sample: pd.DataFrame) -> None:
        self._classes = classes
        self._names = [use.name for use in classes.for_kind("building")]
        self._mapping = mapping = map_shipped_classes(classes)
        self._prior = None if mapping is None else load_model()
        # A label of a class that merges several shipped ones does not say which of them it is.
        self._is_merged = mapping is not None and (mapping != UNMAPPED).sum() > len(self._names)
        self._is_complete = mapping is not None and UNMAPPED not in mapping
        outputs = range(len(self._names)) if mapping is None else mapping
        targets = {self._names[index]: i for i, index in enumerate(outputs) if index != UNMAPPED}
        sample = sample[sample["label"].isin(self._names)]
        self._label_count, self._local = len(sample), None
        self._labelled_class_count = sample["label"].nunique()
        if not self._is_merged:
            self._local = fit_local_uses(
                sample,
                sample["label"].map(targets),
                sample[BLOCK_COLUMN],
                prior=self._prior,
                class_count=len(self._names),
            )

    def predict_evidence(self, features: pd.DataFrame, is_labelled: BoolArray) -> pd.DataFrame:
        """Return evidence rows for `features`, which is indexed by object_id; none without a model.

        The rows that `is_labelled` marks get out-of-fold predictions.
        """
        if features.empty or not (self._prior or self._local):
            return build_evidence_rows(pd.DataFrame(columns=list(self._classes.names)))
        starts = range(0, len(features), _CHUNK_ROW_COUNT)
        chunks = map_with_prefetch(  # the tree kernels release the GIL
            lambda rows: self._predict_chunk(features.iloc[rows], is_labelled[rows]),
            [slice(start, start + _CHUNK_ROW_COUNT) for start in starts],
            count_usable_cores(),
        )
        return pd.concat(chunks, ignore_index=True)

    def _predict_chunk(self, features: pd.DataFrame, is_labelled: BoolArray) -> pd.DataFrame:
        prior, local, names = self._prior, self._local, list(self._classes.names)
        folds = select_folds(features[BLOCK_COLUMN].to_numpy(), is_labelled)
        log_probabilities = predict_uses(features, prior, local, folds)
        probabilities, best = np.exp(log_probabilities), log_probabilities.argmax(axis=1)
        if self._mapping is not None:
            probabilities = convert_probabilities(probabilities, self._mapping)
            # A group is explained, so any of its classes stands for it.
            best = np.searchsorted(CLASS_GROUPS, sum_groups(log_probabilities).argmax(axis=1))
        table = pd.DataFrame(probabilities, features.index, self._names)
        return build_evidence_rows(
            table.reindex(columns=names, fill_value=0.0),
            provenance=pd.Series(explain_uses(features, best, prior, local, folds), features.index),
        )

    def summarize(self) -> dict[str, Any]:
        """Return the method, the number of labels it learnt from, a note and the score kind."""
        if self._prior:
            method = "adapted" if self._local else "shipped"
        else:
            method = "local" if self._local else "none"
        # Without local labels the calibration error reaches 0.2 in some towns.
        return {
            "method": method,
            "labels": self._label_count if self._local else 0,
            "note": self._format_note(),
            "confidence": "probability" if self._is_complete and self._local else "score",
        }

    def _format_note(self) -> str | None:
        name, count = repr(self._classes.name), self._label_count
        if self._is_merged:
            return (
                f"The shipped model's classes were merged into those of {name}, without adaptation."
            )
        if self._prior:
            if self._local or count < MINIMUM_LABEL_COUNT:
                return None
            return (
                f"Estimates were not adapted to the {count:,} local labels: a group that is likely "
                "among those buildings, such as residential, has almost no label."
            )
        mismatch = f"The shipped model does not cover the class set {name}"
        if self._local:
            return f"{mismatch}, so estimates rest on the local labels alone and share their bias."
        return (
            f"{mismatch}, so no use was estimated from context: label at least "
            f"{MINIMUM_LABEL_COUNT} buildings, of two or more classes (found {count:,} labels "
            f"of {self._labelled_class_count} classes)."
        )
