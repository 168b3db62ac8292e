"""Accuracy of the linear head on the UrbanCLIP scenes, for each training and test precision.

python -m benchmarks.embedding_head

The first run encodes the pictures in float32 and int8, which takes 35 minutes on one core. The
embeddings are then cached.
"""

from collections import defaultdict
from itertools import product

import numpy as np

import groundsight as gs
from benchmarks.common import DATA_DIRECTORY
from benchmarks.learning import CLASSES, SEEDS
from groundsight.classification.evaluation import generate_cross_validation_splits
from groundsight.classification.head_training import train_head
from groundsight.classification.linear_head import pool_dataset
from groundsight.models.encoder import open_encoder
from groundsight.training.table_dataset import read_labelled_table


def main() -> None:
    """Print the cross-validated accuracy of each pair of precisions."""
    classes, datasets = gs.load_classes(CLASSES), {}
    for precision in ("float32", "int8"):
        encoder = open_encoder(gs.EncoderOptions(precision=precision, device="cpu"))
        table = DATA_DIRECTORY / "scenes" / "shenzhen" / "pictures.csv"
        datasets[precision] = read_labelled_table(table, classes, encoder)

    outcomes = defaultdict(list)
    for seed, train_precision in product(SEEDS, datasets):
        for train, test, _ in generate_cross_validation_splits(
            datasets[train_precision], "spatial", seed
        ):
            head = train_head(train, encoder, seed).get_head_or_fallback()
            for test_precision, dataset in datasets.items():
                objects = pool_dataset(dataset.select_objects(test.objects.index), encoder)[0]
                predictions = objects.build_score_table(
                    head.full_parameters.predict_probabilities(objects), classes
                ).idxmax(axis=1)
                outcomes[train_precision, test_precision].extend(
                    predictions == test.objects["label"][predictions.index]
                )
    for (train_precision, test_precision), is_correct in outcomes.items():
        print(f"train {train_precision}, test {test_precision}: {np.mean(is_correct):.1%}")


if __name__ == "__main__":
    main()
