"""Retrain the shipped context model: python -m benchmarks.context_training DATA_DIRECTORY"""

import argparse
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.context_data import (
    get_class_indices,
    get_default_cache_directory,
    list_towns,
    load_town,
)
from groundsight._typing import FloatArray
from groundsight.evidence.context.boosting import fit_forest
from groundsight.evidence.context.features import drop_layers
from groundsight.evidence.context.forest import Forest, Matrix, build_matrix
from groundsight.evidence.context.model import (
    CLASS_GROUPS,
    CLASS_NAMES,
    GROUP_NAMES,
    MODEL_PATH,
    ContextModel,
    mask_other_groups,
    save_model,
)
from groundsight.objects.categories import LAYERS, Layer

_RESIDENTIAL, _COMMERCIAL, _INDUSTRIAL, _OUTBUILDING = map(
    GROUP_NAMES.index, ("residential", "commercial", "industrial", "outbuilding")
)
# The probability with which a training row loses each set of layers.
_DROPOUT: dict[tuple[Layer, ...], float] = {
    (): 0.3,
    ("points",): 0.2,
    ("railways",): 0.08,
    ("sites", "railways"): 0.15,
    ("sites", "railways", "points"): 0.1,
    ("roads", "railways", "points"): 0.02,
    ("roads", "railways", "sites"): 0.02,
    LAYERS: 0.13,
}
_GROUP_SHARE_EXPONENT = 0.7  # below 1, it raises the weight of a town's rare groups
_GROUP_PARAMETERS = {
    "num_iterations": 130,
    "learning_rate": 0.09,
    "num_leaves": 24,
    "max_depth": 6,
    "min_data_in_leaf": 40,
    "lambda_l2": 30.0,
    "feature_fraction": 0.17,
}
_CLASS_PARAMETERS = _GROUP_PARAMETERS | {"num_iterations": 35, "num_leaves": 10, "max_depth": 4}
_LEVELS_PARAMETERS = _GROUP_PARAMETERS | {"objective": "huber", "alpha": 0.2, "num_iterations": 250}


def train_model(towns: list[pd.DataFrame]) -> ContextModel:
    """Fit the three forests on `towns`, the tables of `load_town`."""
    return ContextModel(train_groups(towns), train_classes(towns), train_levels(towns))


def train_groups(towns: list[pd.DataFrame]) -> Forest:
    """Fit the group logits on tag labels, and on weak labels for untagged buildings."""
    samples = []
    for town in towns:
        classes = get_class_indices(town)
        groups = np.where(classes >= 0, CLASS_GROUPS[classes], -1)
        groups[(groups < 0) & (town["building"] == "commercial")] = _COMMERCIAL
        town_weight = np.sqrt(min(int((groups >= 0).sum()), 5000))
        shares = np.bincount(groups[groups >= 0]) ** _GROUP_SHARE_EXPONENT
        for group, share in enumerate(shares / shares.sum()):
            limit = 1500 if group == _RESIDENTIAL else 700
            samples.append(_sample_rows(town[groups == group], group, town_weight * share, limit))
        samples += _sample_weak_labels(town, town_weight / len(town))
    matrix, table = _apply_dropout(samples)
    scores = np.zeros((len(table), len(GROUP_NAMES)))
    return _fit_table(matrix, table, scores, _GROUP_PARAMETERS)


def train_classes(towns: list[pd.DataFrame]) -> Forest:
    """Fit the class logits within the groups that have several classes."""
    samples = []
    for town in towns:
        classes = get_class_indices(town)
        is_used = (classes >= 0) & (np.bincount(CLASS_GROUPS)[CLASS_GROUPS[classes]] > 1)
        weight = max(int(is_used.sum()), 100) ** -0.5
        samples.append(town[is_used].assign(target=classes[is_used], weight=weight))
    matrix, table = _apply_dropout(samples)
    classes = table["target"].to_numpy()
    intercepts = np.log(np.bincount(classes, table["weight"], len(CLASS_NAMES)) + 1)
    scores = mask_other_groups(np.tile(intercepts, (len(table), 1)), classes)
    return _fit_table(matrix, table, scores, _CLASS_PARAMETERS)._replace(intercepts=intercepts)


def train_levels(towns: list[pd.DataFrame]) -> Forest:
    """Fit the logarithm of `building:levels`, and of assumed values for outbuildings and houses.

    Mappers tag tall buildings first, so that suburban houses would otherwise get three levels.
    """
    samples = []
    for town in towns:
        known = town[town["levels"].notna()]
        samples.append(_sample_rows(known, np.log(known["levels"]), len(known) ** 0.5, 2000))
        sheds = town[town["levels"].isna() & (town["label"] == "outbuilding")]
        samples.append(_sample_rows(sheds, 0.0, 0.2 * len(sheds) ** 0.5, 200))
        is_untagged = town["levels"].isna() & town["building"].isin(["yes", "house", "detached"])
        houses = town[is_untagged & _is_likely_house(town) & (town["attached_count"] == 0)]
        levels = pd.Series(np.interp(houses["area_m2"], (120, 250), (2, 1.3)), houses.index)
        samples.append(_sample_rows(houses, np.log(levels), 0.1 * len(houses) ** 0.5, 400))
    matrix, table = _apply_dropout(samples)
    scores = np.full((len(table), 1), np.log(2))
    return _fit_table(matrix, table, scores, _LEVELS_PARAMETERS)._replace(intercepts=scores[0])


def _sample_weak_labels(town: pd.DataFrame, row_weight: float) -> list[pd.DataFrame]:
    """Label untagged buildings by rule, since tagged ones are not a random sample.

    Rows labelled by land use lose their site features: they train the case without that layer.
    """
    untagged = town[(town["label_source"] != "tag") & (town["building"] == "yes")]
    unlabelled = untagged[untagged["label"].isna()]
    sheds = unlabelled[unlabelled["area_m2"] < 18]
    houses = unlabelled[_is_likely_house(unlabelled)]
    factories = untagged.query("sites_industrial_m < 0 and area_m2 > 100")
    homes = untagged.query("sites_residential_m < 0 and work_site_m > 0 and area_m2 > 70")
    return [
        _sample_rows(rows, group, relative_weight * row_weight * len(rows), limit)
        for rows, group, relative_weight, limit in (
            (sheds, _OUTBUILDING, 1.0, 200),
            (houses, _RESIDENTIAL, 0.5, 500),
            (drop_layers(factories, ["sites"]), _INDUSTRIAL, 1.0, 300),
            (drop_layers(homes, ["sites"]), _RESIDENTIAL, 0.5, 600),
        )
    ]


def _is_likely_house(table: pd.DataFrame) -> pd.Series:
    return (
        table["area_m2"].between(70, 400)
        & (table["roads_residential_m"] < 40)
        & (table["neighbour_large_share_80m"] < 0.1)
        & ~(table["point_count_80m"] > 0)
        & ~(table["work_site_m"] < 10)
    )


def _sample_rows(
    table: pd.DataFrame, target: float | pd.Series, total_weight: float, limit: int
) -> pd.DataFrame:
    """Return at most `limit` rows of `table`, with weights that sum to `total_weight`."""
    row_count = min(len(table), limit)
    rows = table.sample(row_count, random_state=0)
    targets = target.loc[rows.index] if isinstance(target, pd.Series) else target
    return rows.assign(target=targets, weight=total_weight / max(row_count, 1))


def _apply_dropout(samples: list[pd.DataFrame]) -> tuple[Matrix, pd.DataFrame]:
    """Return two copies of each row, each without a random set of layers."""
    table = pd.concat(samples * 2, ignore_index=True)
    table["weight"] /= table["weight"].mean()
    choices = np.random.default_rng(0).choice(len(_DROPOUT), len(table), p=list(_DROPOUT.values()))
    table = pd.concat(
        drop_layers(table[choices == index], layers) for index, layers in enumerate(_DROPOUT)
    )
    return build_matrix(table), table


def _fit_table(
    matrix: Matrix, table: pd.DataFrame, scores: FloatArray, parameters: Mapping[str, object]
) -> Forest:
    return fit_forest(
        matrix, table["target"].to_numpy(), table["weight"].to_numpy(), scores, parameters
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="holds towns/ and osm/")
    parser.add_argument("--cache-directory", type=Path, default=get_default_cache_directory())
    parser.add_argument("--output", type=Path, default=MODEL_PATH)
    arguments = parser.parse_args()
    towns, extras = list_towns(arguments.data_directory)
    tables = [load_town(path, arguments.cache_directory) for path in towns + extras]
    save_model(train_model(tables), arguments.output)
    print(f"Wrote {arguments.output} ({arguments.output.stat().st_size:,} bytes).")


if __name__ == "__main__":
    main()
