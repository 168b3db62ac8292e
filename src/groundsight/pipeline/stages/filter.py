"""The `filter` stage: drop the pictures that are unusable as evidence about a building."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from groundsight.errors import InputError
from groundsight.options import EncoderOptions
from groundsight.picture_filter.options import FilterOptions
from groundsight.pictures.sources import SOCIAL_SOURCES
from groundsight.pipeline.fingerprints import require_picture_sources
from groundsight.pipeline.settings import FilterScope
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.tables import read_occluding_objects, read_pictures, write_skip_reasons
from groundsight.workspace import Summary, layout

if TYPE_CHECKING:
    from groundsight.picture_filter.content_scores import ContentScorer
    from groundsight.picture_filter.runner import FilterResult

_PICTURE_COLUMNS = [
    *("picture_id", "source", "path", "file_stamp", "lon", "lat", "heading", "projection"),
    *("indoor", "taken_at", "author", "sequence_id", "on_track"),
]


def write_filter_results(context: StageContext) -> Summary:
    """Write the skip reasons, the measured attributes and the report.

    The summary is empty if the filter is switched off.
    """
    for name in (layout.FILTER_ATTRIBUTES, *layout.FILTER_REPORTS):
        context.remove_output(name)
    if context.options.filter_scope == FilterScope.NONE:
        write_skip_reasons(context, layout.FILTER_SKIPS, {})
        return {}
    summary = _filter_pictures(context)
    if "file_missing" in summary["dropped"]:
        require_picture_sources(context)
    if not summary["kept"] and not summary["not_filtered"]:
        context.keep_output_on_failure(layout.FUNNEL)
        context.keep_output_on_failure(layout.FUNNEL_SCRIPT)
        counts = ", ".join(f"{count} {reason}" for reason, count in summary["dropped"].items())
        raise InputError(
            f"The filter kept no picture ({counts}): see {context.root / layout.FUNNEL}, then give "
            "`groundsight filter` lower thresholds or --skip a step."
        )
    return summary


@contextmanager
def open_content_scorer(
    directory: Path, options: FilterOptions, encoding: EncoderOptions
) -> Iterator[ContentScorer]:
    """Open the filter's models on the caches of the workspace in `directory`."""
    from groundsight.models.vector_store import open_vector_store
    from groundsight.picture_filter.content_scores import ContentScorer
    from groundsight.picture_filter.source_client import SourceClient

    with open_vector_store(directory / layout.EMBEDDINGS) as store:
        yield ContentScorer(options, encoding, store, SourceClient(directory))


def _filter_pictures(context: StageContext) -> Summary:
    from groundsight.outputs.reports.filter import write_filter_report
    from groundsight.picture_filter.runner import run_filter_steps

    options = context.options.filtering
    options.check_extras()
    pictures = read_pictures(context, _PICTURE_COLUMNS)
    is_in_scope = pictures["source"].isin(SOCIAL_SOURCES)
    if context.options.filter_scope == FilterScope.SOCIAL_AND_LOCAL:
        is_in_scope |= pictures["path"].notna()
    objects = read_occluding_objects(context) if layout.OBJECTS in context.inputs else None
    with open_content_scorer(context.root, options, context.options.filter_encoding) as scorer:
        result = run_filter_steps(pictures, objects, options, scorer, is_in_scope.to_numpy())
    reasons = result.collect_drop_reasons()
    summary = _summarize_result(result, reasons, options)
    summary["not_filtered"] = int((pictures["skip_reason"].isna() & ~is_in_scope).sum())
    if objects is None:
        summary["description"] += " The line of sight is checked once there are objects."
    ids = pictures["picture_id"].array
    del pictures, objects  # they may take gigabytes
    picture_list = context.get_path(layout.PICTURE_LIST)
    write_filter_report(context.get_output_path(layout.FUNNEL), summary, result, picture_list)
    context.written_outputs.add(layout.FUNNEL_SCRIPT)
    attribute_ids = ids.take(result.attributes.index.to_numpy(int))
    context.write_table(
        layout.FILTER_ATTRIBUTES, result.attributes.assign(picture_id=attribute_ids)
    )
    reason_ids = ids.take(reasons.index.to_numpy(int))
    write_skip_reasons(context, layout.FILTER_SKIPS, reasons.set_axis(reason_ids))
    return summary


def _summarize_result(result: FilterResult, reasons: pd.Series, options: FilterOptions) -> Summary:
    picture_count = len(result.kept_rows) + len(reasons)
    steps = [
        {
            "step": step.step,
            "left": step.remaining_count,
            "share": step.remaining_count / max(picture_count, 1),
            "seconds": step.duration_s,
            "ms_per_picture": 1000 * step.duration_s / step.input_count
            if step.input_count
            else 0.0,
            "computed": step.computed_count,
        }
        for step in result.step_results
    ]
    return {
        "preset": options.preset,
        "measure": options.measure,
        "thresholds": {**asdict(options.thresholds), "distance_m": options.max_distance_m},
        "description": options.describe(),
        "pictures": picture_count,
        "kept": len(result.kept_rows),
        "steps": steps,
        "dropped": reasons.value_counts().to_dict(),
    }
