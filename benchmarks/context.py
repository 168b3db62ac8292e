"""Measure the context model: python -m benchmarks.context DATA_DIRECTORY towns register

`towns` leaves each town out of training. `register` runs the shipped model on osm-large/berlin.
The register is a test set: do not choose anything by its result.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from benchmarks.context_data import (
    get_class_indices,
    get_default_cache_directory,
    list_towns,
    load_town,
    read_surroundings,
)
from benchmarks.context_training import train_model
from groundsight._typing import FloatArray, IndexArray
from groundsight.evidence import context
from groundsight.evidence.context.model import CLASS_GROUPS, save_model
from groundsight.objects.categories import LAYERS

_MINIMUM_LEVELS_COUNT = 200  # for a town to count in the error of the levels


def compute_metrics(groups: IndexArray, log_probabilities: FloatArray) -> dict[str, float]:
    """Return Cohen's kappa, accuracies, and the calibration error over ten confidence bins."""
    probabilities = context.sum_groups(log_probabilities)
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    is_correct, size = predicted == groups, len(context.GROUP_NAMES)
    chance = np.bincount(groups, None, size) @ np.bincount(predicted, None, size) / len(groups) ** 2
    errors = np.bincount(np.minimum(confidence * 10, 9).astype(int), confidence - is_correct)
    return {
        "kappa": (is_correct.mean() - chance) / (1 - chance),
        "accuracy": is_correct.mean(),
        "always_residential": (groups == 0).mean(),
        "calibration_error": np.abs(errors).sum() / len(groups),
    }


def split_blocks(table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield (training, test) rows for both halves of a pseudo-random split of the blocks."""
    is_first = pd.util.hash_array(table["block"].to_numpy()) % 2 == 0
    yield table[is_first], table[~is_first]
    yield table[~is_first], table[is_first]


def evaluate_uses(town: pd.DataFrame, model: context.ContextModel) -> dict[str, dict[str, float]]:
    """Return the metrics on the tag-labelled buildings of `town`, by condition."""
    table = town.assign(target=get_class_indices(town)).query("target >= 0")
    inputs = {
        "left out, no points": context.drop_layers(table, ["points"]),
        "left out, all layers": table,
        "left out, no sites or railways": context.drop_layers(table, ["sites", "railways"]),
        "left out, footprints only": context.drop_layers(table, LAYERS),
    }
    predictions = {name: context.predict_uses(rows, model) for name, rows in inputs.items()}
    for name, residential_share in (
        ("labels in half of the blocks", 1.0),
        ("the same with 0.1% of the residential labels", 0.001),
    ):
        predictions[name] = np.empty((len(table), len(context.CLASS_NAMES)))
        for rows, test in split_blocks(table):
            is_kept = np.random.default_rng(0).random(len(rows)) < residential_share
            rows = rows[is_kept | (rows["target"] > 0)]
            local = context.fit_local_uses(rows, rows["target"], rows["block"], prior=model)
            test_rows = table.index.get_indexer(test.index)
            predictions[name][test_rows] = context.predict_uses(test, model, local)
    groups = CLASS_GROUPS[table["target"]]
    return {name: compute_metrics(groups, values) for name, values in predictions.items()}


def evaluate_levels(town: pd.DataFrame, model: context.ContextModel) -> dict[str, float]:
    """Return mean absolute errors in levels, and their reductions from guessing the median."""
    table = town[town["levels"].notna()]
    adapted = pd.Series(np.nan, table.index)
    for rows, test in split_blocks(table):
        local = context.fit_local_levels(rows, rows["levels"], rows["block"], prior=model)
        adapted[test.index] = context.predict_levels(test, model, local)
    estimates = table["levels"].median(), context.predict_levels(table, model), adapted
    median, left_out, local_error = ((table["levels"] - x).abs().mean() for x in estimates)
    return {
        "count": len(table),
        "town_median": median,
        "left_out": left_out,
        "adapted": local_error,
        "left_out_reduction": 1 - left_out / median,
        "adapted_reduction": 1 - local_error / median,
    }


def benchmark_towns(data_directory: Path, cache_directory: Path) -> None:
    """Print the metrics of uses and levels. The left-out models are cached beside the features."""
    paths, extra_paths = list_towns(data_directory)
    tables = [load_town(path, cache_directory) for path in paths + extra_paths]
    uses: dict[tuple[str, str], dict[str, float]] = {}
    levels = {}
    for town in tables[: len(paths)]:
        name = town["town"].iloc[0]
        model_path = cache_directory / f"without-{name}.npz"
        if not model_path.exists():
            save_model(train_model([table for table in tables if table is not town]), model_path)
        model = context.load_model(model_path)
        uses |= {(key, name): values for key, values in evaluate_uses(town, model).items()}
        if town["levels"].count() >= _MINIMUM_LEVELS_COUNT:
            levels[name] = evaluate_levels(town, model)
    results = [(key, rows.droplevel(0)) for key, rows in pd.DataFrame(uses).T.groupby(level=0)]
    for title, table in [*results, ("levels", pd.DataFrame(levels).T)]:
        table.loc["MEDIAN"] = table.median()
        print(f"\n{title}\n{table.round(3).to_string()}")


def benchmark_register(register_path: Path, surroundings: context.Surroundings) -> None:
    """Print the metrics on the register, whose buildings match the footprint they overlap most."""
    register = gpd.read_parquet(register_path).to_crs(4326).dropna(subset="group")
    truths, footprints = register.geometry.make_valid().to_numpy(), surroundings.buildings
    shapes = footprints["geometry"].to_numpy()
    rows, matches = shapely.STRtree(shapes).query(truths, predicate="intersects")
    overlaps = shapely.area(shapely.intersection(truths[rows], shapely.make_valid(shapes[matches])))
    pairs = pd.DataFrame({"row": rows, "match": matches, "overlap": overlaps})
    pairs = pairs.sort_values("overlap").drop_duplicates("row", keep="last")
    groups = pd.Index(context.GROUP_NAMES).get_indexer(register["group"].iloc[pairs["row"]])
    if (groups < 0).any():
        raise SystemExit(f"{register_path} has unknown groups: {set(register['group'])}.")
    features = context.compute_context_features(footprints.iloc[pairs["match"]], surroundings)

    objects = surroundings.buildings
    objects = objects.assign(target=get_class_indices(objects, "point")).query("target >= 0")
    labelled = context.compute_context_features(objects, surroundings)
    model, blocks = context.load_model(), context.compute_blocks(objects.geometry.to_numpy())
    local = context.fit_local_uses(labelled, objects["target"], blocks, prior=model)
    print(f"Matched {len(pairs)} of {len(register)} register buildings.")
    print(f"{len(objects):,} point labels were {'rejected' if local is None else 'used'}.")
    predictions = context.predict_uses(features, model, local)
    print(pd.Series(compute_metrics(groups, predictions)).round(3).to_string())
    names = np.array(context.GROUP_NAMES)
    predicted = names[context.sum_groups(predictions).argmax(axis=1)]
    print(pd.crosstab(names[groups], predicted, rownames=["register"], colnames=["predicted"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="holds towns/, osm/ and osm-large/")
    parser.add_argument("benchmarks", nargs="+", choices=["towns", "register"])
    parser.add_argument("--cache-directory", type=Path, default=get_default_cache_directory())
    arguments = parser.parse_args()
    if "towns" in arguments.benchmarks:
        benchmark_towns(arguments.data_directory, arguments.cache_directory)
    if "register" in arguments.benchmarks:
        benchmark_register(
            arguments.data_directory / "towns/berlin-mierendorff-register.parquet",
            read_surroundings(arguments.data_directory / "osm-large/berlin.osm.pbf"),
        )


if __name__ == "__main__":
    main()
