"""The `classify` stage: fuse the evidence of all modalities into scores and predictions."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.dataset as ds
from numpy.typing import NDArray

from groundsight._progress import show_progress
from groundsight.classification.calibration import fit_map_temperature
from groundsight.classification.fusion import fuse_evidence
from groundsight.classification.predictions import build_predictions
from groundsight.io.parquet import open_batch_writer, read_batches, read_matching_rows
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.stages.evidence import (
    BATCH_COLUMN,
    read_evidence_batch,
    read_object_batch,
)
from groundsight.pipeline.tables import read_classes
from groundsight.pipeline.tiling import iterate_object_batches
from groundsight.training.workspace_dataset import apply_confirmed_labels
from groundsight.workspace import Summary, layout
from groundsight.workspace.votes import read_confirmed_uses

# The last table that an unseen object is in tells why it is unseen.
_TABLES_BY_UNSEEN_REASON = {
    "too_small": layout.VIEWS,
    "unreadable": layout.CANDIDATE_VIEWS,
    "obstructed": layout.EVIDENCE,
}


def write_predictions(context: StageContext) -> Summary:
    """Write the scores of the objects that have evidence, and a prediction row for every object."""
    classes = read_classes(context)
    confidence_kind, temperature = _calibrate_confidence(context)
    hashes_by_reason = {
        reason: _hash_object_ids(context, table)
        for reason, table in _TABLES_BY_UNSEEN_REASON.items()
        if table in context.inputs
    }
    with (
        show_progress("Fusing the evidence"),
        open_batch_writer(context.get_output_path(layout.SCORES)) as write_scores,
        open_batch_writer(context.get_output_path(layout.PREDICTIONS)) as write_batch,
    ):
        for batch_index, objects in enumerate(iterate_object_batches(context)):
            evidence = read_evidence_batch(context, batch_index)
            scores = fuse_evidence(evidence, classes.names, temperature=temperature or 1.0)
            write_scores(scores.rename_axis("object_id").reset_index())
            levels = _read_estimated_levels(context, batch_index)
            uses = build_predictions(objects, scores, evidence, classes, confidence_kind, levels)
            write_batch(uses.assign(unseen_reason=_find_unseen_reasons(uses, hashes_by_reason)))
    return {"classes": classes.name, "confidence": confidence_kind}


def _calibrate_confidence(context: StageContext) -> tuple[str, float | None]:
    """Return the kind of the map's confidences, and the temperature if one was fitted.

    They refer to the seen objects or, on a map without any, to all objects.
    """
    tables = list(filter(layout.is_evidence_file, context.inputs))
    has_views, columns = pc.field("view_count") > 0, ["object_id", BATCH_COLUMN]
    seen = pd.concat(read_matching_rows(context.get_path(t), has_views, columns) for t in tables)
    is_relevant = pc.field("object_id").isin(seen["object_id"].array) if len(seen) else None
    relevant = [
        context.get_stage_summary(context.inputs[table])
        for table in tables
        if ds.dataset(context.get_path(table)).count_rows(is_relevant)
    ]
    if len(relevant) == 1:
        return relevant[0].get("confidence", "score"), None
    # The product of several modalities is not calibrated, even if each of them is. Labels cannot
    # calibrate it if a model was fitted to them without cross-validation.
    if seen.empty or any(summary.get("fitted_to") for summary in relevant):
        return "score", None
    batches = _iterate_seen_evidence(context, set(seen[BATCH_COLUMN].unique()))
    temperature = fit_map_temperature(batches, read_classes(context))
    return "probability" if temperature else "score", temperature


def _iterate_seen_evidence(
    context: StageContext, batch_indices: Collection[int]
) -> Iterator[tuple[pd.DataFrame, pd.Series]]:
    """Yield all evidence about the seen objects of some batches, and the labels by object_id."""
    confirmed_uses = read_confirmed_uses(context.root)
    for batch_index, objects in enumerate(iterate_object_batches(context)):
        if batch_index in batch_indices:
            evidence = read_evidence_batch(context, batch_index)
            view_counts = evidence.groupby("object_id", sort=False)["view_count"].transform("max")
            labelled = apply_confirmed_labels(objects, confirmed_uses).set_index("object_id")
            yield evidence[view_counts > 0], labelled["label"][labelled["label_source"] != "point"]


def _read_estimated_levels(context: StageContext, batch_index: int) -> pd.Series:
    if layout.ESTIMATED_LEVELS not in context.inputs:
        return pd.Series(dtype=float)
    rows = read_object_batch(context, layout.ESTIMATED_LEVELS, batch_index)
    return rows.set_index("object_id")["levels"]


def _hash_object_ids(context: StageContext, table: str) -> pd.Index:
    """Return the distinct hashes of a table's object ids, which take less memory than the ids."""
    batches = read_batches(context.get_path(table), ["object_id"])
    hashes = [_hash_ids(batch["object_id"].drop_duplicates()) for batch in batches]
    return pd.Index(np.concatenate([np.empty(0, np.uint64), *hashes])).unique()


def _hash_ids(ids: pd.Series) -> NDArray[np.uint64]:
    return np.asarray(pd.util.hash_array(ids.to_numpy(object), categorize=False))


def _find_unseen_reasons(uses: pd.DataFrame, hashes_by_reason: dict[str, pd.Index]) -> pd.Series:
    reasons = pd.Series("no_picture_in_range", uses.index, "str")
    if hashes_by_reason:
        hashes = _hash_ids(uses["object_id"])
        for reason, table_hashes in hashes_by_reason.items():
            reasons = reasons.mask(table_hashes.get_indexer(hashes) >= 0, reason)
    return reasons.where(uses["use"].isna())
