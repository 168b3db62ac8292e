"""The street modality on a workspace: class scores from the embeddings of encoded views."""

from contextlib import ExitStack
from functools import partial

import geopandas as gpd
import pandas as pd
import pyarrow.compute as pc

from groundsight.classification.classifier import ObjectBatch, UseClassifier
from groundsight.evidence.base import EvidenceExtractor, build_evidence_rows
from groundsight.evidence.street.credits import format_credits
from groundsight.geometry.morton import compute_shape_morton_codes
from groundsight.io.parquet import read_matching_rows
from groundsight.options import ClassifyOptions
from groundsight.pipeline import tiling
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.stores import open_workspace_stores
from groundsight.pipeline.tables import read_classes
from groundsight.taxonomy import load_classes
from groundsight.workspace import Summary, layout
from groundsight.workspace.votes import read_confirmed_uses


class StreetExtractor(EvidenceExtractor):
    """Scores the objects that an accepted view shows."""

    def __init__(self, context: StageContext) -> None:
        self._context, classes = context, read_classes(context)
        # Only the built-in weights: a weight that the user has changed must keep its effect.
        self._priors = {
            use.name: use.weight
            for use in load_classes("urban").classes
            if use.weight != 1 and use.name in classes.names
        }
        with ExitStack() as stack:
            self._stores = stack.enter_context(open_workspace_stores(context.root))
            self._classifier = UseClassifier(
                map(self._read_batch, tiling.iterate_object_batches(context)),
                classes,
                context.executor.open_encoder(context.options.encoding),
                self._stores.embedding_storage,
                ClassifyOptions(model=context.options.model),
                read_confirmed_uses(context.root),
            )
            self._stack = stack.pop_all()

    def extract_evidence(self, objects: gpd.GeoDataFrame) -> pd.DataFrame:
        """Return one row per object of `objects` that has an accepted view."""
        batch = self._read_batch(objects)
        newest_times = batch.accepted_views.groupby("object_id")["taken_at"].max()
        return build_evidence_rows(
            self._classifier.predict_scores(batch),
            view_count=batch.accepted_views["object_id"].value_counts(),
            provenance=format_credits(batch.accepted_views),
            date=newest_times.dt.strftime("%Y-%m-%d"),
            priors=self._priors,
        )

    def summarize(self) -> Summary:
        """Return the scoring method with its cross-validation, and the download count."""
        return {
            **self._classifier.scorer.summary,
            "fitted_to": self._classifier.training_overlap_count,
            "downloaded": self._stores.download_count,
        }

    def close(self) -> None:
        """Close the workspace's stores."""
        self._stack.close()

    def _read_batch(self, objects: gpd.GeoDataFrame) -> ObjectBatch:
        codes = compute_shape_morton_codes(objects.geometry.array)
        is_in_batch = tiling.match_morton_range(int(codes.min()), int(codes.max()) + 1)
        is_in_batch &= pc.field("object_id").isin(objects["object_id"].array)
        return ObjectBatch(
            objects,
            read_matching_rows(self._context.get_path(layout.EVIDENCE), is_in_batch),
            partial(
                read_matching_rows, self._context.get_path(layout.CANDIDATE_VIEWS), is_in_batch
            ),
        )
