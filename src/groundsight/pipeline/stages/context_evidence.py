"""The stages that predict from the stored context features: uses, and numbers of levels."""

import itertools
from collections.abc import Callable, Collection

import geopandas as gpd
import pandas as pd
import pyarrow.compute as pc

from groundsight._progress import show_progress
from groundsight.evidence.base import EvidenceExtractor
from groundsight.evidence.context.blocks import BLOCK_COLUMN
from groundsight.evidence.context.classifier import ContextClassifier
from groundsight.evidence.context.levels import fit_local_levels, predict_levels
from groundsight.evidence.context.model import load_model
from groundsight.io.parquet import open_batch_writer, read_batches, read_matching_rows
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.stages.evidence import BATCH_COLUMN, read_object_batch
from groundsight.pipeline.tables import read_classes
from groundsight.workspace import Summary, layout
from groundsight.workspace.votes import read_confirmed_uses

MAXIMUM_LABEL_COUNT = 40_000
MAXIMUM_LEVELS_COUNT = 14_000  # a fold's model is fitted on three quarters of them


class ContextExtractor(EvidenceExtractor):
    """Scores every building, after learning from the map's labels and votes."""

    def __init__(self, context: StageContext) -> None:
        self._context, self._batch_indices = context, itertools.count()
        self._confirmed_uses = read_confirmed_uses(context.root)
        sample = _read_sample(
            context, self._select_labels, MAXIMUM_LABEL_COUNT, self._confirmed_uses
        )
        self._classifier = ContextClassifier(read_classes(context), sample)

    def extract_evidence(self, objects: gpd.GeoDataFrame) -> pd.DataFrame:
        """Return a row per building of `objects`, the next batch of `iterate_object_batches`."""
        batch_index = next(self._batch_indices)
        features = read_object_batch(self._context, layout.CONTEXT_FEATURES, batch_index)
        features = features.set_index("object_id")
        labels = self._select_labels(objects).set_axis(objects["object_id"])
        is_labelled = labels.reindex(features.index).notna().to_numpy()
        return self._classifier.predict_evidence(features, is_labelled)

    def summarize(self) -> Summary:
        """Return the method, and the layers that the map has."""
        return self._classifier.summarize() | self._context.get_stage_summary("context_features")

    def _select_labels(self, objects: pd.DataFrame) -> pd.Series:
        # A point says only that the building has that use, so it would teach that homes are shops.
        labels = objects["label"].mask(objects["label_source"] == "point")
        return objects["object_id"].map(self._confirmed_uses).astype("str").fillna(labels)


def write_estimated_levels(context: StageContext) -> Summary:
    """Write an estimate for every building, adapted to those whose levels the map gives.

    The estimate of such a building is not out-of-fold: its known value takes precedence.
    """
    path, prior = context.get_path(layout.CONTEXT_FEATURES), load_model()
    with (
        show_progress("Estimating the levels"),
        open_batch_writer(context.get_output_path(layout.ESTIMATED_LEVELS)) as write_batch,
    ):
        sample = _read_sample(context, lambda objects: objects["levels"], MAXIMUM_LEVELS_COUNT)
        local = fit_local_levels(sample, sample["label"], sample[BLOCK_COLUMN], prior=prior)
        for features in itertools.chain([sample[:0]], read_batches(path, batch_size=20_000)):
            levels = predict_levels(features, prior, local)
            write_batch(features[["object_id", BATCH_COLUMN]].assign(levels=levels))
    return {"method": "adapted" if local else "shipped", "labels": len(sample) if local else 0}


def _read_sample(
    context: StageContext,
    select_labels: Callable[[pd.DataFrame], pd.Series],
    maximum_count: int,
    preferred_ids: Collection[str] = (),
) -> pd.DataFrame:
    """Return the features and `label` of at most `maximum_count` labelled buildings.

    They are drawn by a hash of the id, after `preferred_ids`, so that row order does not matter.
    """
    columns = ["object_id", "kind", "underground", "label", "label_source", "levels"]
    sample = None
    for objects in read_batches(context.get_path(layout.OBJECTS), columns):
        rows = objects[["object_id"]].assign(label=select_labels(objects))
        rows = rows[(objects["kind"] == "building") & ~objects["underground"]].dropna()
        hashes = pd.util.hash_array(rows["object_id"].to_numpy(object), categorize=False)
        rows["priority"] = hashes * ~rows["object_id"].isin(list(preferred_ids)).to_numpy()
        sample = pd.concat([sample, rows]).nsmallest(maximum_count, "priority")
    assert sample is not None  # the objects table is never empty
    is_sampled = pc.field("object_id").isin(sample["object_id"].array)
    features = read_matching_rows(context.get_path(layout.CONTEXT_FEATURES), is_sampled)
    return features.merge(sample[["object_id", "label"]], on="object_id")
