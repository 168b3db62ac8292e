"""An end-to-end check that VIS-CNN with the paper's VGG16 backbone overfits eight real objects.

python -m benchmarks.learning_vgg16
"""

import tempfile
from pathlib import Path

import groundsight as gs
from benchmarks.common import DATA_DIRECTORY
from groundsight.baselines.cnn import create_backbones, fit_cnn_ensemble
from groundsight.training.table_dataset import read_labelled_table


def main():
    """Print the training accuracy and the relative change of the first layer's weights."""
    dataset = read_labelled_table(
        DATA_DIRECTORY / "scenes" / "shenzhen" / "pictures.csv", None, None
    )
    dataset = dataset.select_objects(dataset.objects.drop_duplicates("label").index[:8])
    options = gs.TrainOptions(epochs=5)
    with tempfile.TemporaryDirectory() as checkpoint_directory:
        ensemble = fit_cnn_ensemble(
            "vis-cnn-avg", dataset, options, "cpu", Path(checkpoint_directory)
        )
    scores = ensemble.predict(dataset).objects
    correct_count = (scores.idxmax(axis=1) == dataset.objects["label"][scores.index]).sum()
    initial_weights, trained_weights = (
        backbone.module.features[0].weight
        for backbone in (
            *create_backbones("vis-cnn-avg", options, "cpu"),
            ensemble.members[0].backbone,
        )
    )
    relative_change = (trained_weights - initial_weights).norm() / initial_weights.norm()
    print(
        f"{correct_count} of {len(scores)} objects correct "
        f"({len(dataset.views)} views, {options.epochs} epochs)"
    )
    print(f"The first layer's weights changed by {relative_change:.2%}")


if __name__ == "__main__":
    main()
