"""Linear head and zero-shot accuracy on the UrbanCLIP scenes, and the head's fitting time.

The first run encodes the pictures, which takes 10 minutes on one core. The embeddings are then
cached.
"""

import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

import groundsight as gs
from benchmarks.common import DATA_DIRECTORY
from groundsight.classification.evaluation import generate_cross_validation_splits
from groundsight.classification.head_training import fit_head, train_head
from groundsight.classification.linear_head import PooledFeatures, pool_dataset
from groundsight.models.encoder import normalize_rows, open_encoder
from groundsight.training.metrics import compute_metrics
from groundsight.training.table_dataset import read_labelled_table

CLASSES = Path(__file__).with_name("scenes.toml")
SEEDS = range(3)


def replace_labels(dataset, labels):
    """Return `dataset` restricted to the index of `labels`, with those labels."""
    dataset = dataset.select_objects(labels.index)
    return replace(dataset, objects=dataset.objects.assign(label=labels))


def sample_five_per_class(labels, random):
    """Return five random labels of each class."""
    return labels.groupby(labels).sample(5, random_state=random)


def corrupt_labels(labels, random):
    """Replace a random third of `labels` with other classes."""
    class_names = labels.unique()
    corrupted = labels.sample(frac=1 / 3, random_state=random)
    corrupted = corrupted.map(lambda label: random.choice(class_names[class_names != label]))
    return corrupted.reindex(labels.index).fillna(labels)


def skew_labels(labels, random):
    """Imitate OpenStreetMap's bias: label 4 homes residential and 80 commercial, drop the rest."""
    residential_ids = labels[labels == "residential"].sample(frac=1, random_state=random).index
    return labels.mask(labels.index.isin(residential_ids[4:]), "commercial").drop(
        residential_ids[84:]
    )


def print_accuracies(scenes):
    """Print the metrics of each method and label variant, over all seeds and folds."""
    encoder, classes = open_encoder(gs.EncoderOptions()), gs.load_classes(CLASSES)
    shenzhen, london = (
        read_labelled_table(scenes / city / "pictures.csv", classes, encoder)
        for city in ("shenzhen", "london")
    )
    true_labels = pd.concat([shenzhen.objects["label"], london.objects["label"]])
    results = defaultdict(list)

    def record_scores(name, objects, scores):
        results[name].append(objects.build_score_table(scores, classes))

    london_features = pool_dataset(london, encoder)[0]
    record_scores("London: zero-shot", london_features, london_features.compute_zero_shot_scores())
    for seed in SEEDS:
        head = train_head(shenzhen, encoder, seed).get_head_or_fallback()
        record_scores(
            "London: head of Shenzhen",
            london_features,
            head.predict_area_scores(london_features, np.full(len(london_features.ids), -1)),
        )
        random = np.random.default_rng(seed)
        for train, test, _ in generate_cross_validation_splits(shenzhen, "spatial", seed):
            objects, labels = pool_dataset(test, encoder)[0], train.objects["label"]
            record_scores("zero-shot", objects, objects.compute_zero_shot_scores())
            label_variants = {
                "all labels": labels,
                "five per class": sample_five_per_class(labels, random),
                "a third wrong": corrupt_labels(labels, random),
                "skewed": skew_labels(labels, random),
            }
            for name, train_labels in label_variants.items():
                head = train_head(
                    replace_labels(train, train_labels), encoder, seed
                ).get_head_or_fallback()
                record_scores(
                    f"head, {name}", objects, head.full_parameters.predict_probabilities(objects)
                )
                unlabelled_scores = head.full_parameters.predict_probabilities(
                    objects, head.full_parameters.estimate_class_log_priors(objects)
                )
                record_scores(f"head, {name}, estimated priors", objects, unlabelled_scores)
                transfer_scores = head.predict_area_scores(objects, np.full(len(objects.ids), -1))
                record_scores(f"head, {name}, other area", objects, transfer_scores)

    print(f"{'':40}overall  average  homes  calibration error")
    for name, tables in results.items():
        scores = pd.concat(tables)
        splits = pd.Series(np.repeat(np.arange(len(tables)), [len(table) for table in tables]))
        metrics = compute_metrics(scores, true_labels[scores.index], splits)
        print(
            f"{name:40}{metrics['overall_accuracy']:7.1%}{metrics['average_accuracy']:9.1%}"
            f"{metrics['classes']['residential']['recall']:7.0%}{metrics['calibration_error']:7.3f}"
        )


def print_fitting_time(object_count=50_000, class_count=22, embedding_size=768):
    """Print the time to fit and cross-validate a head on synthetic embeddings."""
    random = np.random.default_rng(0)
    labels = random.integers(0, class_count, object_count)
    signal = np.eye(class_count, embedding_size, dtype=np.float32)[labels]
    vectors = normalize_rows(
        2 * signal + random.standard_normal((object_count, embedding_size), np.float32)
    )
    logits = signal[:, :class_count] + random.normal(size=(object_count, class_count))
    zero_shot_log_scores = np.log(softmax(logits, axis=1))
    objects = PooledFeatures(
        pd.RangeIndex(object_count),
        vectors,
        zero_shot_log_scores,
        np.ones_like(zero_shot_log_scores, bool),
    )
    positions = pd.DataFrame(random.random((object_count, 2)) / 5, columns=["lon", "lat"])
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    fit_head(objects, labels, positions, 0)
    print(
        f"Fitting {object_count:,} synthetic embeddings, with cross-validation: "
        f"{time.perf_counter() - start_s:.1f} s, {time.process_time() - start_cpu_s:.1f} s of CPU"
    )


def main():
    """Print the fitting time, then the accuracies."""
    print_fitting_time()
    print_accuracies(DATA_DIRECTORY / "scenes")


if __name__ == "__main__":
    main()
