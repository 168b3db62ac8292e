"""The evidence stages: store the rows that one modality's extractor returns."""

import pkgutil
from contextlib import closing

import pandas as pd
import pyarrow.compute as pc

from groundsight._progress import show_progress
from groundsight.evidence.base import EvidenceExtractor
from groundsight.io.parquet import open_batch_writer, read_matching_rows
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.tiling import iterate_object_batches
from groundsight.workspace import Summary, layout

BATCH_COLUMN = "batch_index"


def write_evidence(
    context: StageContext, modality: str, create_extractor: str, weight: float
) -> Summary:
    """Write the evidence of `modality`, from the extractor that "module:function" creates."""
    path = context.get_output_path(layout.get_evidence_file(modality))
    with show_progress(f"Extracting {modality} evidence"):
        extractor: EvidenceExtractor = pkgutil.resolve_name(create_extractor)(context)
        with closing(extractor), open_batch_writer(path) as write_batch:
            for batch_index, objects in enumerate(iterate_object_batches(context)):
                rows = extractor.extract_evidence(objects)
                rows.insert(1, "modality", pd.Series(modality, rows.index, "str"))
                rows["weight"] *= weight
                write_batch(rows.assign(**{BATCH_COLUMN: batch_index}))
            return extractor.summarize()


def read_evidence_batch(context: StageContext, batch_index: int) -> pd.DataFrame:
    """Return the rows of every modality among the inputs, for one batch of objects."""
    tables = filter(layout.is_evidence_file, context.inputs)
    batches = (read_object_batch(context, table, batch_index) for table in tables)
    return pd.concat(batches, ignore_index=True)


def read_object_batch(context: StageContext, table: str, batch_index: int) -> pd.DataFrame:
    """Return the rows that a stage wrote to `table` for one batch of `iterate_object_batches`."""
    return read_matching_rows(context.get_path(table), pc.field(BATCH_COLUMN) == batch_index)
