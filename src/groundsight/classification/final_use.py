"""The main use of every object with its source, and its levels and floor area."""

from collections.abc import Iterable, Mapping

import geopandas as gpd
import numpy as np
import pandas as pd

from groundsight._typing import IndexArray
from groundsight.classification.fusion import sum_group_scores
from groundsight.geometry.geodesy import compute_area_m2
from groundsight.taxonomy import ClassSet

_SOURCES = ("label", "picture", "context")  # in order of precedence; a review overrides them later


def assign_final_uses(
    uses: gpd.GeoDataFrame, scores: pd.DataFrame, classes: ClassSet
) -> gpd.GeoDataFrame:
    """Return `uses` with the final_* columns, from the first of label, picture and context.

    Args:
        uses: Objects with their `label`, `label_source` and predicted `use`.
        scores: Fused class scores, a row per object_id. Objects without evidence have none.
        classes: The class set, with the group of each class.
    """
    scores = scores.reindex(uses["object_id"], columns=classes.names)
    group_scores = sum_group_scores(scores, classes.groups)
    group_indices = group_scores.columns.get_indexer(scores.columns.map(classes.groups))
    # A point says that the building has that use, most often on its ground floor only.
    is_point = uses["label_source"] == "point"
    label = uses["label"].mask(is_point)
    best_indices = _select_by_group(scores, group_scores, group_indices)
    final_use = label.fillna(uses["use"]).fillna(_take_names(scores.columns, best_indices, uses))
    class_indices = scores.columns.get_indexer(final_use)
    final_group_indices = np.where(class_indices >= 0, group_indices[class_indices], -1)
    conditions = [label.notna(), uses["use"].notna(), final_use.notna()]
    source_indices = np.select(conditions, range(len(_SOURCES)), -1)
    final_group = _take_names(group_scores.columns, final_group_indices, uses)
    ground_floor_use = uses["label"].where(is_point)
    if "other_labels" in uses:  # flats with a bakery: the second use is the one at street level
        has_second_use = label.notna() & (final_group == "residential")
        other_labels = uses["other_labels"].where(has_second_use)
        ground_floor_use = ground_floor_use.fillna(other_labels.str.replace(";.*", "", regex=True))
    is_mixed = (ground_floor_use != final_use).astype("boolean")
    return uses.assign(
        final_use=final_use,
        final_use_source=_take_names(_SOURCES, source_indices, uses),
        final_group=final_group,
        final_confidence=_take_scores(scores, class_indices, uses).where(label.isna()),
        final_group_confidence=(
            _take_scores(group_scores, final_group_indices, uses).where(label.isna())
        ),
        ground_floor_use=ground_floor_use,
        mixed_use=is_mixed.where(ground_floor_use.notna() & final_use.notna()),
    )


def _select_by_group(
    scores: pd.DataFrame, group_scores: pd.DataFrame, group_indices: IndexArray
) -> IndexArray:
    """Return the index of the best class of the best group, or -1 for a row without scores.

    Context tells groups apart better than classes.
    """
    values = scores.to_numpy(float)
    is_in_best_group = group_scores.to_numpy().argmax(axis=1)[:, None] == group_indices
    best_indices = np.where(is_in_best_group, values, -1).argmax(axis=1)
    return np.where(np.isnan(values[:, 0]), -1, best_indices)


def _take_names(names: Iterable[str], indices: IndexArray, uses: pd.DataFrame) -> pd.Series:
    """Return the name at each of `indices`, or null for -1, aligned with `uses`."""
    return pd.Series(pd.array(list(names), "str").take(indices, allow_fill=True), uses.index)


def _take_scores(scores: pd.DataFrame, indices: IndexArray, uses: pd.DataFrame) -> pd.Series:
    """Return each row's score in its column of `indices`, or NaN for -1, aligned with `uses`."""
    values = scores.to_numpy(float)[np.arange(len(scores)), indices]
    return pd.Series(values, uses.index).where(indices >= 0).clip(upper=1)


def assign_confirmed_uses(
    uses: gpd.GeoDataFrame, confirmed_uses: Mapping[str, str], classes: ClassSet
) -> gpd.GeoDataFrame:
    """Return `uses` with the voters' classes, by object_id, as `confirmed_use` and `final_use`."""
    confirmed = uses["object_id"].map(confirmed_uses).astype("str")
    is_confirmed = confirmed.notna()
    is_mixed = (uses["ground_floor_use"] != confirmed).astype("boolean")
    return uses.assign(
        confirmed_use=confirmed,
        final_use=confirmed.fillna(uses["final_use"]),
        final_use_source=uses["final_use_source"].mask(is_confirmed, "review"),
        final_group=confirmed.map(classes.groups).astype("str").fillna(uses["final_group"]),
        final_confidence=uses["final_confidence"].mask(is_confirmed),
        final_group_confidence=uses["final_group_confidence"].mask(is_confirmed),
        mixed_use=uses["mixed_use"].mask(is_confirmed & uses["ground_floor_use"].notna(), is_mixed),
        estimate_basis=uses["estimate_basis"].mask(is_confirmed),
    )


def assign_floor_areas(uses: gpd.GeoDataFrame, estimated_levels: pd.Series) -> gpd.GeoDataFrame:
    """Return `uses` with footprint areas, and for buildings with levels and floor areas.

    `estimated_levels`, by object_id, are used where the map gives no `levels`.
    """
    is_building = uses["kind"] == "building"
    estimate = estimated_levels.reindex(uses["object_id"]).set_axis(uses.index).astype(float)
    is_estimated = uses["levels"].isna() & estimate.notna()
    levels = uses["levels"].fillna(estimate).where(is_building)
    footprint_area_m2 = compute_area_m2(np.asarray(uses.geometry.array)).round(1)
    return uses.assign(
        levels=levels,
        levels_source=uses["levels_source"].mask(is_estimated, "estimate").where(is_building),
        footprint_area_m2=footprint_area_m2,
        floor_area_m2=(footprint_area_m2 * levels).round(1),
    )
