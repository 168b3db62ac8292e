"""The `picture_table` stage: join the skip reasons of all stages into pictures.parquet."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from groundsight.io.parquet import copy_with_columns
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.stages.pictures import count_track_headings
from groundsight.pipeline.tables import read_pictures
from groundsight.schemas import compute_membership_mask
from groundsight.workspace import Summary, layout


def write_picture_table(context: StageContext) -> Summary:
    """Write the picture list with the reasons of those stages that are up to date."""
    pictures = read_pictures(context, ["picture_id", "heading_source", "skipped_by"])
    for stage, table in layout.SKIP_TABLES.items():
        if table in context.inputs and len(skips := context.read_table(table)):
            # Arrow joins millions of strings without creating a Python object for each.
            rows = pc.index_in(pa.array(pictures["picture_id"]), pa.array(skips["picture_id"]))
            reasons = pd.Series(pa.array(skips["skip_reason"]).take(rows), dtype="str")
            pictures["skip_reason"] = reasons.fillna(pictures["skip_reason"])
            pictures["skipped_by"] = pictures["skipped_by"].mask(reasons.notna(), stage)
    skip_columns = pictures[["skip_reason", "skipped_by"]]
    copy_with_columns(
        context.get_path(layout.PICTURE_LIST),
        context.get_output_path(layout.PICTURES),
        lambda batch, start: dict(skip_columns.iloc[start : start + len(batch)].items()),
    )
    return _summarize_usage(context, pictures) if layout.EVIDENCE in context.inputs else {}


def _summarize_usage(context: StageContext, pictures: pd.DataFrame) -> Summary:
    views = context.read_table(layout.EVIDENCE, ["picture_id", "counts"])
    usable_ids = pictures.loc[pictures["skip_reason"].isna(), "picture_id"]
    is_used = compute_membership_mask(usable_ids, views.loc[views["counts"], "picture_id"])
    is_encoded = compute_membership_mask(usable_ids, views["picture_id"])
    unused = {"objects_hidden": is_encoded & ~is_used, "views_too_small_or_not_needed": ~is_encoded}
    return {
        "pictures": len(pictures),
        "pictures_used": int(is_used.sum()),
        "headings_from_travel": count_track_headings(pictures),
        "unused": {reason: int(mask.sum()) for reason, mask in unused.items() if mask.any()},
        "skipped": pictures["skip_reason"].value_counts().to_dict(),
    }
