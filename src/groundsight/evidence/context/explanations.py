"""Short explanations of an estimate by its main features."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from groundsight._typing import IndexArray
from groundsight.evidence.context import columns
from groundsight.evidence.context.adaptation import LocalUseModel
from groundsight.evidence.context.forest import (
    MISSING_VALUE,
    Matrix,
    attribute_scores,
    build_matrix,
)
from groundsight.evidence.context.model import (
    CLASS_GROUPS,
    GROUP_NAMES,
    ContextModel,
    compute_size_bonus,
)
from groundsight.evidence.context.samples import iterate_folds
from groundsight.objects.categories import CATEGORIES

MAXIMUM_LENGTH = 100  # characters

_MAXIMUM_PHRASE_COUNT = 3
_MINIMUM_RELATIVE_CONTRIBUTION = 0.1
_INSIDE_PRIORITY = 10  # an enclosing site is more informative than the distance to another

_SEARCH_RADII_M = {
    **dict.fromkeys(columns.WALL_COLUMNS, columns.GAP_RADIUS_M),
    **dict.fromkeys(columns.LAYER_COLUMNS["roads"], columns.ROAD_RADIUS_M),
    **dict.fromkeys(columns.LAYER_COLUMNS["railways"], columns.RAILWAY_RADIUS_M),
    **dict.fromkeys(columns.LAYER_COLUMNS["sites"], columns.SITE_RADIUS_M),
    **dict.fromkeys(columns.LAYER_COLUMNS["points"], columns.POINT_RADIUS_M),
}
_AREA = columns.FEATURE_COLUMNS.index("area_m2")
_FORM_COLUMNS = ["width_m", "elongation", "corner_count", "oblique_wall_share"]
_SITE_COLUMNS = [f"sites_{name}_m" for name in CATEGORIES["sites"]]


class _Topic(NamedTuple):
    """Correlated features, which share one phrase."""

    members: Collection[str]
    shown: Collection[str]  # of these, the one with the largest contribution is described


_TOPICS = [
    _Topic(["area_m2", "perimeter_m", "mean_depth_m", "length_m", "longest_wall_m"], ["area_m2"]),
    _Topic(_FORM_COLUMNS, _FORM_COLUMNS),
    _Topic(columns.WALL_COLUMNS, ["shared_wall_share", "larger_gap_m"]),
    _Topic(
        columns.NEIGHBOUR_COLUMNS,
        [name for name in columns.NEIGHBOUR_COLUMNS if not re.search("weighted|spread", name)],
    ),
    _Topic(
        columns.LAYER_COLUMNS["roads"],
        [name for name in columns.LAYER_COLUMNS["roads"] if not re.search("length|setback", name)],
    ),
    _Topic(columns.LAYER_COLUMNS["railways"], columns.LAYER_COLUMNS["railways"]),
    _Topic(columns.LAYER_COLUMNS["sites"], [*_SITE_COLUMNS, "civic_site_m", "business_site_m"]),
    _Topic(columns.LAYER_COLUMNS["points"], columns.LAYER_COLUMNS["points"]),
]


def explain_uses(
    features: pd.DataFrame,
    class_indices: ArrayLike,
    prior: ContextModel | None,
    local: LocalUseModel | None = None,
    folds: ArrayLike | None = None,
) -> list[str]:
    """Return, for each building, up to three features that most favour its estimated group.

    An example is "footprint of 2,140 m²; inside an industrial area; 12 m from a railway".

    Args:
        features: Context features.
        class_indices: The class to explain for each row, usually the predicted one.
        prior: As in `predict_uses`. If None, the class is explained instead of its group.
        local: As in `predict_uses`.
        folds: As in `predict_uses`.
    """
    matrix, outputs = build_matrix(features), np.asarray(class_indices, np.intp)
    outputs = CLASS_GROUPS[outputs] if prior else outputs
    contributions = np.zeros(matrix.shape, np.float32)
    for fold, fold_rows in iterate_folds(folds, len(matrix)):
        forests = [prior and prior.groups, local and local.corrections[fold].groups]
        for output in np.unique(outputs[fold_rows]).tolist():
            rows = fold_rows[outputs[fold_rows] == output]
            subset = matrix[rows]
            contributions[rows] = sum(
                attribute_scores(forest, subset, output) for forest in forests if forest
            )
    if prior is not None:
        is_outbuilding = outputs == GROUP_NAMES.index("outbuilding")
        contributions[:, _AREA] += compute_size_bonus(matrix) * is_outbuilding
    return _describe_contributions(matrix, contributions)


def _describe_contributions(values: Matrix, contributions: Matrix) -> list[str]:
    priorities = contributions * (values != MISSING_VALUE)
    for radius_m in columns.NEIGHBOUR_RADII_M:  # statistics of no neighbours are placeholders
        count_name, *names = (x for x in columns.NEIGHBOUR_COLUMNS if f"_{radius_m:.0f}m" in x)
        is_isolated = values[:, columns.FEATURE_COLUMNS.index(count_name)] == 0
        priorities[np.ix_(is_isolated, _get_indices(names))] = 0
    sites = _get_indices(_SITE_COLUMNS)
    site_distances_m = values.take(sites, axis=1)
    rows, site_indices = np.nonzero((site_distances_m < 0) & (site_distances_m != MISSING_VALUE))
    priorities[rows, sites[site_indices]] *= _INSIDE_PRIORITY

    totals = np.empty((len(values), len(_TOPICS)))
    best = np.empty(totals.shape, np.intp)
    for index, topic in enumerate(_TOPICS):
        shown = _get_indices(topic.shown)
        best[:, index] = shown[priorities.take(shown, axis=1).argmax(axis=1)]
        totals[:, index] = contributions.take(_get_indices(topic.members), axis=1).sum(axis=1)
    # Except for size, a topic's rank is bounded by the feature shown, so that many weak features
    # do not add up to one misleading phrase.
    priorities[:, _AREA] = np.inf
    totals = np.minimum(totals, 2 * np.take_along_axis(priorities, best, axis=1))
    minimum = np.maximum(_MINIMUM_RELATIVE_CONTRIBUTION * totals.max(axis=1), 1e-9)
    ranking = np.argsort(-totals, axis=1, kind="stable")[:, : _MAXIMUM_PHRASE_COUNT + 1]
    is_shown = np.take_along_axis(totals, ranking, axis=1) >= minimum[:, None]
    shown_columns = np.where(is_shown, np.take_along_axis(best, ranking, axis=1), -1)
    shown_columns[~is_shown[:, 0], 0] = _AREA
    phrases, lengths = _format_phrases(values, shown_columns)
    texts, text_lengths, counts = phrases[:, 0], lengths[:, 0], np.ones(len(values), int)
    for rank in range(1, ranking.shape[1]):  # one more than needed, in case a phrase is too long
        new_lengths = text_lengths + len("; ") + lengths[:, rank]
        fits = (
            is_shown[:, rank] & (new_lengths <= MAXIMUM_LENGTH) & (counts < _MAXIMUM_PHRASE_COUNT)
        )
        texts[fits] += "; " + phrases[fits, rank]
        text_lengths, counts = np.where(fits, new_lengths, text_lengths), counts + fits
    return list(texts)


def _format_phrases(
    values: Matrix, shown_columns: IndexArray
) -> tuple[NDArray[np.object_], IndexArray]:
    """Return the phrase for each of the rows' `shown_columns`, and its length; -1 has none."""
    phrases = np.full(shown_columns.shape, "", object)
    lengths = np.zeros_like(shown_columns)
    for column in np.unique(shown_columns[shown_columns >= 0]):
        name, (rows, ranks) = columns.FEATURE_COLUMNS[column], np.nonzero(shown_columns == column)
        # Few values are distinct at the printed precision, so each is formatted only once.
        ((digits, notation),) = re.findall(r"\.(\d)([f%])}", columns.DESCRIPTIONS[name])
        rounded = values[rows, column].round(int(digits) + 2 * (notation == "%"))
        distinct, indices = np.unique(rounded, return_inverse=True)
        texts = [describe_feature(name, value) for value in distinct.tolist()]
        phrases[rows, ranks] = np.array(texts, object)[indices]
        lengths[rows, ranks] = np.array([*map(len, texts)])[indices]
    return phrases, lengths


def _get_indices(names: Collection[str]) -> IndexArray:
    return np.array([columns.FEATURE_COLUMNS.index(name) for name in names])


def describe_feature(name: str, value: float) -> str:
    """Return a phrase for `value` of the feature `name`, such as "inside a retail area"."""
    if name == "shared_wall_share" and value == 0:
        return "no shared wall"
    template = columns.DESCRIPTIONS[name]
    if not template.startswith(columns.DISTANCE_PREFIX):
        return template.format(value)
    if value < 1:
        return template.replace(columns.DISTANCE_PREFIX, "inside " if value < 0 else "next to ")
    return ("over " if value >= _SEARCH_RADII_M[name] else "") + template.format(value)
