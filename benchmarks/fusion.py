"""Select and evaluate the fusion weights: python -m benchmarks.fusion DATA_DIRECTORY

No data set has pictures, a map and the true use for many buildings. Each labelled building of a
left-out town is therefore paired with a random picture of its class, which assumes that the errors
of the two modalities are independent. Run `benchmarks.context towns` first: it caches the models.
"""

import argparse
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

import groundsight as gs
from benchmarks.context_data import get_default_cache_directory, list_towns, load_town
from groundsight.classification.fusion import sum_group_scores
from groundsight.evidence import context
from groundsight.models.encoder import open_encoder
from groundsight.models.prompts import compute_group_logits, encode_prompts
from groundsight.training.metrics import compute_calibration_error, compute_reliability_bins

CLASSES = gs.load_classes("urban")
NAMES = pd.Index(context.CLASS_NAMES)
LOG_CLASS_WEIGHTS = np.log([CLASSES.find(name).weight for name in NAMES])
# The context model's hyper-parameters were selected on these towns too.
DEVELOPMENT_TOWNS = [
    "aachen",
    "bogota",
    "limerick",
    "phoenix-northwest",
    "reisterstown",
    "vancouver",
]
MAX_BUILDINGS_PER_TOWN = 4000
WEIGHT_GRID = np.arange(0.4, 1.05, 0.1).round(1)
# Context is blind to these classes, so it must not overrule a picture that clearly shows one.
PICTURE_CLASSES, CLEAR_SCORE, MIN_CLEAR_RECALL = ["religious", "food"], 0.8, 0.8


class Pairs(NamedTuple):
    labels: np.ndarray  # indices into NAMES
    street: np.ndarray  # log-probabilities
    context: np.ndarray

    def fuse(self, street_weight, context_weight, divides_class_weights):
        street = self.street - divides_class_weights * LOG_CLASS_WEIGHTS
        return log_softmax(street_weight * street + context_weight * self.context, axis=1)


def score_pictures(data_directory: Path, cache_directory: Path) -> pd.DataFrame:
    """Return the zero-shot log scores and labels of BIC_GSV, and of Con-Text's restaurants."""
    encoder, tables = open_encoder(gs.EncoderOptions()), []
    prompts = encode_prompts(encoder, (CLASSES.find(name).prompts for name in NAMES))
    for name, condition in (("bic-gsv", "label.notna()"), ("shopfronts", "label == 'food'")):
        directory, cache_path = data_directory / "buildings" / name, cache_directory / f"{name}.npy"
        pictures = pd.read_csv(directory / "pictures.csv").query(condition)
        if not cache_path.exists():
            np.save(cache_path, gs.embed([directory / path for path in pictures["path"]]))
        logits = compute_group_logits(np.load(cache_path), prompts, encoder.checkpoint.logit_scale)
        scores = log_softmax(logits + LOG_CLASS_WEIGHTS, axis=1)
        tables.append(pd.DataFrame(scores, pictures.index, NAMES).join(pictures["label"]))
    return pd.concat(tables, ignore_index=True)


def score_town(path: Path, cache_directory: Path) -> pd.DataFrame:
    """Return the left-out context log-probabilities of a sample of tag-labelled buildings."""
    town = load_town(path, cache_directory).query("label_source == 'tag'")
    town = town[town["label"].isin(NAMES)]
    town = town.sample(min(len(town), MAX_BUILDINGS_PER_TOWN), random_state=0)
    model = context.load_model(cache_directory / f"without-{town['town'].iloc[0]}.npz")
    scores = pd.DataFrame(context.predict_uses(town, model), town.index, NAMES)
    return scores.join(town[["label", "town"]])


def pair_by_class(buildings: pd.DataFrame, pictures: pd.DataFrame) -> Pairs:
    """Pair each building with a picture of its class. Classes without pictures are dropped."""
    buildings = buildings[buildings["label"].isin(pictures["label"])]
    generator, indices = np.random.default_rng(0), np.empty(len(buildings), int)
    for label, rows in buildings.groupby("label").indices.items():
        indices[rows] = generator.choice(np.flatnonzero(pictures["label"] == label), len(rows))
    labels = NAMES.get_indexer(buildings["label"])
    return Pairs(labels, pictures[NAMES].to_numpy(float)[indices], buildings[NAMES].to_numpy(float))


def compute_metrics(pairs: Pairs, log_scores: np.ndarray) -> dict[str, float]:
    rows, predicted = np.arange(len(log_scores)), log_scores.argmax(axis=1)
    is_correct, labels = pd.Series(predicted == pairs.labels), NAMES[pairs.labels]
    scores = pd.DataFrame(np.exp(log_scores), columns=NAMES)
    groups = sum_group_scores(scores, CLASSES.groups).columns
    group_indices = groups.get_indexer(NAMES.map(CLASSES.groups))
    true_groups, predicted_groups = group_indices[pairs.labels], group_indices[predicted]
    true_counts, predicted_counts = (
        np.bincount(x, None, len(groups)) for x in (true_groups, predicted_groups)
    )
    chance = true_counts @ predicted_counts / len(rows) ** 2
    recalls = is_correct.groupby(labels).mean()
    is_clear = pairs.street[rows, pairs.labels] > np.log(CLEAR_SCORE)
    clear_recalls = is_correct[is_clear].groupby(labels[is_clear]).mean()
    bins = compute_reliability_bins(scores.max(axis=1).to_numpy(), is_correct.to_numpy())
    return {
        "log_loss": -log_scores[rows, pairs.labels].mean(),
        "accuracy": is_correct.mean(),
        "group_kappa": ((true_groups == predicted_groups).mean() - chance) / (1 - chance),
        "mean_recall": recalls.mean(),
        "calibration_error": compute_calibration_error(bins),
        **recalls[[*PICTURE_CLASSES, "outbuilding"]],
        **clear_recalls[PICTURE_CLASSES].add_prefix("clear_"),
    }


def select_weights(pairs: Pairs) -> dict[str, tuple]:
    """Return the arguments of `Pairs.fuse` with the lowest log loss, by constraint."""
    grid = itertools.product(WEIGHT_GRID.tolist(), WEIGHT_GRID.tolist(), [False, True])
    results = pd.DataFrame({key: compute_metrics(pairs, pairs.fuse(*key)) for key in grid}).T
    retains_clear = results.filter(like="clear_").min(axis=1) >= MIN_CLEAR_RECALL
    divides = results.index.get_level_values(2).to_numpy(bool)
    masks = {
        "fused": retains_clear,
        "fused, class weights counted twice": retains_clear & ~divides,
        "fused, log loss only": np.ones(len(results), bool),
    }
    return {name: results.loc[mask, "log_loss"].idxmin() for name, mask in masks.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="holds buildings/ and towns/")
    parser.add_argument("--cache-directory", type=Path, default=get_default_cache_directory())
    arguments = parser.parse_args()
    paths, cache_directory = list_towns(arguments.data_directory)[0], arguments.cache_directory
    buildings = pd.concat(score_town(path, cache_directory) for path in paths)
    pictures = score_pictures(arguments.data_directory, cache_directory)
    is_development = buildings["town"].isin(DEVELOPMENT_TOWNS)
    halves = {
        "development": pair_by_class(buildings[is_development], pictures[::2]),
        "test": pair_by_class(buildings[~is_development], pictures[1::2]),
    }
    methods = {
        "pictures": (1, 0, False),
        "context": (0, 1, False),
        **select_weights(halves["development"]),
    }
    print(
        pd.DataFrame(
            methods, ["street_weight", "context_weight", "divides_class_weights"]
        ).T.to_string()
    )
    for half, pairs in halves.items():
        results = {name: compute_metrics(pairs, pairs.fuse(*key)) for name, key in methods.items()}
        residential_fraction = (NAMES[pairs.labels] == "residential").mean()
        print(
            f"\n{half}: {len(pairs.labels):,} pairs; always residential: {residential_fraction:.3f}"
        )
        print(pd.DataFrame(results).T.round(3).to_string())


if __name__ == "__main__":
    main()
