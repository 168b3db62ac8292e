"""Execution of the filter's steps, with picture counts and timings per step."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd

from groundsight._typing import BoolArray
from groundsight.errors import InputError
from groundsight.models.vector_store import open_vector_store
from groundsight.options import EncoderOptions
from groundsight.picture_filter.attributes import merge_filter_attributes
from groundsight.picture_filter.checks import CheckFunction, PictureChecks, RowIndices
from groundsight.picture_filter.content_scores import ContentScorer
from groundsight.picture_filter.options import FilterOptions, Preset, Step
from groundsight.picture_filter.source_client import SourceClient
from groundsight.schemas import (
    PICTURE_COLUMNS,
    conform_to_schema,
    normalize_objects,
)

_STEPS_BY_COST = [Step.POSITION, Step.HEADING, Step.SIGHT, Step.SIMILARITY, Step.DETECTOR]


class FilterStepResult(NamedTuple):
    """Picture counts, duration and dropped rows of one step."""

    step: str
    input_count: int
    remaining_count: int
    duration_s: float
    computed_count: int  # model results that were not cached
    dropped_rows: dict[str, RowIndices]  # row indices by skip reason


@dataclass(frozen=True)
class FilterResult:
    """The result of each step, the rows that passed all steps, and the measured attributes."""

    step_results: list[FilterStepResult]
    kept_rows: RowIndices
    attributes: pd.DataFrame  # indexed by row; only pictures with a measurement

    def collect_drop_reasons(self) -> pd.Series:
        """Return the skip reason of each dropped picture, indexed by row."""
        groups = [
            (reason, rows)
            for step_result in self.step_results
            for reason, rows in step_result.dropped_rows.items()
        ]
        codes, names = pd.factorize(np.array([reason for reason, _ in groups], object))
        rows = np.concatenate([self.kept_rows[:0], *(rows for _, rows in groups)])
        codes = np.repeat(codes.astype(np.int16), [len(rows) for _, rows in groups])
        return pd.Series(pd.Categorical.from_codes(codes, names), rows)


def filter_pictures(
    pictures: pd.DataFrame,
    objects: gpd.GeoDataFrame | None = None,
    options: FilterOptions | None = None,
    encoding: EncoderOptions | None = None,
) -> pd.DataFrame:
    """Mark pictures that show no building, or lack a reliable position or heading.

    Model results are not cached. Use `run_filter` to store them in a workspace.

    Args:
        pictures: Pictures table, as returned by `read_pictures`. Rows that already have a
            `skip_reason` keep it.
        objects: Objects table, as returned by `read_objects`. If None, the line-of-sight step is
            omitted.
        options: Steps and thresholds. Defaults to `FilterOptions()`.
        encoding: Encoder, precision and device. Defaults to `EncoderOptions()`.

    Returns:
        A copy of `pictures` with `skip_reason` set for each dropped picture, any fetched headings,
        and the subject box in the `subject_*` columns.

    Raises:
        InputError: If a table or the seeds are invalid, a step needs the missing extra `torch`, or
            `labelled_only` is set without the line-of-sight step.
        ModelError: If a model cannot be loaded.
    """
    filter_options, table = options or FilterOptions(), conform_to_schema(pictures, PICTURE_COLUMNS)
    filter_options.check_extras()
    table["skip_reason"] = table["skip_reason"].mask(table["skip_reason"] == "")
    table["skip_reason"] = table["skip_reason"].mask(
        table["skip_reason"].isna() & table[["lon", "lat"]].isna().any(axis=1), "no_position"
    )
    with open_vector_store(None) as store:
        scorer = ContentScorer(
            filter_options, encoding or EncoderOptions(), store, SourceClient(None)
        )
        # Cache keys use `picture_id` and `file_stamp`, and the caller's table may lack both.
        result = run_filter_steps(
            table.assign(file_stamp=table["path"]), objects, filter_options, scorer
        )
    table["skip_reason"] = table["skip_reason"].fillna(result.collect_drop_reasons().astype("str"))
    return merge_filter_attributes(table, result.attributes)


def run_filter_steps(
    pictures: pd.DataFrame,
    objects: gpd.GeoDataFrame | None,
    options: FilterOptions,
    scorer: ContentScorer,
    candidate_mask: BoolArray | None = None,
    order: Sequence[Step] | None = None,
) -> FilterResult:
    """Run the filter on the rows of `pictures` that have no `skip_reason`.

    `pictures` must be indexed by row position. `candidate_mask` restricts the rows further, and
    `order` overrides the preset's step order. Raises InputError if `options.labelled_only` is set
    and the line-of-sight step cannot run.
    """
    start_time = time.perf_counter()
    objects = None if objects is None else normalize_objects(objects)
    skipped_steps = [*options.skip, *([Step.SIGHT] if objects is None else [])]
    if options.labelled_only and Step.SIGHT in skipped_steps:
        raise InputError(
            "`labelled_only` (`--labelled-only`) requires the line-of-sight step. "
            "Provide objects, and do not list that step in `skip` (`--skip`)."
        )
    by_cost = order is None and options.preset != Preset.PAPER
    steps = [
        step for step in order or (_STEPS_BY_COST if by_cost else Step) if step not in skipped_steps
    ]
    is_usable = pictures["skip_reason"].isna().to_numpy()
    is_remaining = is_usable.copy() if candidate_mask is None else is_usable & candidate_mask
    checker = PictureChecks(pictures, objects, options, scorer)
    setup_s = time.perf_counter() - start_time  # mostly the search for duplicate positions

    step_results = []
    defer_heading_lookup = by_cost and checker.pending_heading_mask[is_remaining].any()
    for name, check in _build_check_sequence(checker, steps, defer_heading_lookup).items():
        start_time, computed_count = time.perf_counter(), scorer.computed_count
        rows = np.flatnonzero(is_remaining)
        dropped = {
            reason: dropped_rows
            for reason, dropped_rows in (check(rows) if len(rows) else {}).items()
            if len(dropped_rows)
        }
        for dropped_rows in dropped.values():
            is_remaining[dropped_rows] = False
        duration_s = time.perf_counter() - start_time + setup_s * (name == Step.POSITION)
        computed_count = scorer.computed_count - computed_count
        step_results.append(
            FilterStepResult(
                name, len(rows), int(is_remaining.sum()), duration_s, computed_count, dropped
            )
        )
    kept_rows = np.flatnonzero(is_remaining)
    return FilterResult(step_results, kept_rows, checker.collect_attributes(kept_rows, steps))


def _build_check_sequence(
    checker: PictureChecks, steps: list[Step], defer_heading_lookup: bool
) -> dict[str, CheckFunction]:
    """Return the checks by step name, in execution order.

    With `defer_heading_lookup`, headings are fetched only after the cheaper similarity step.
    """
    full_checks = {
        Step.SIMILARITY: checker.check_similarity,
        Step.DETECTOR: checker.check_detections,
        Step.POSITION: checker.check_position,
        Step.HEADING: checker.check_heading,
        Step.SIGHT: checker.check_line_of_sight,
    }
    if not defer_heading_lookup:
        return {str(step): full_checks[step] for step in steps}
    offline_checks = {
        **full_checks,
        Step.HEADING: checker.check_known_heading,
        Step.SIGHT: checker.check_known_line_of_sight,
    }
    deferred_names = {Step.HEADING: "fetched heading", Step.SIGHT: "its line-of-sight"}
    checks: dict[str, CheckFunction] = {
        str(step): offline_checks[step] for step in steps if step != Step.DETECTOR
    }
    checks |= {deferred_names[step]: full_checks[step] for step in steps if step in deferred_names}
    return checks | {str(step): full_checks[step] for step in steps if step == Step.DETECTOR}
