"""The CNN baselines, tested with random weights and solid-colour pictures."""

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import groundsight as gs
from groundsight.baselines import trainer
from groundsight.baselines.backbone import Backbone, open_backbone
from groundsight.baselines.cnn import (
    ENSEMBLE_BACKBONES,
    build_training_schedule,
    compute_majority_vote,
    create_backbones,
    deserialize_cnn_ensemble,
    fit_cnn_ensemble,
)
from groundsight.baselines.trainer import (
    BagTrainer,
    TrainingSchedule,
    ViewBag,
    copy_state_dict,
    train_model,
)
from groundsight.classification.head_training import train_and_serialize_cnn
from groundsight.training.table_dataset import read_labelled_table

SMALL_CNN_OPTIONS = {"backbones": ("test_resnet",), "input_px": 32, "pretrained": False}


@pytest.fixture(autouse=True)
def limit_torch_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def dataset(write_table):
    return read_labelled_table(write_table(), None, None)


def test_default_options_match_papers():
    options = gs.TrainOptions()
    assert build_training_schedule("vis-cnn-max", options) == TrainingSchedule(
        50, 0.001, 4, 0.9, 10, 0
    )
    assert build_training_schedule("two-step", options) == TrainingSchedule(
        16, 1e-4, 32, None, None, 0
    )
    assert [backbone.name for backbone in create_backbones("vis-cnn-avg", options, "cpu")] == [
        "vgg16.tv_in1k"
    ]
    input_sizes_px = [backbone.side_px for backbone in create_backbones("ensemble", options, "cpu")]
    assert input_sizes_px == [224, 299, 224, 224, 224, 299]


@pytest.mark.parametrize("use_max_pooling", [True, False])
def test_chunked_gradient_matches_single_pass(use_max_pooling, monkeypatch):
    crops = np.random.default_rng(0).integers(0, 256, (220, 32, 32, 3), np.uint8)
    backbone = open_backbone("test_resnet", 32, False, 0, "cpu")
    classifier, batch_sizes = torch.nn.Linear(backbone.feature_count, 3), []
    bags = [ViewBag(rows, len(rows) % 3) for rows in np.split(np.arange(220), [200, 203, 213, 219])]
    backbone.module.register_forward_hook(lambda _, inputs, __: batch_sizes.append(len(inputs[0])))

    def compute_gradient():
        bag_trainer = BagTrainer(classifier, backbone, crops, use_max_pooling)
        bag_trainer.trainable_modules.zero_grad()
        for group in bag_trainer.split_micro_batches(bags):
            bag_trainer.accumulate_gradient(bag_trainer.load_batch(group), 1 / len(bags))
        return torch.cat(
            [parameter.grad.flatten() for parameter in bag_trainer.trainable_modules.parameters()]
        )

    chunked_gradient = compute_gradient()
    assert max(batch_sizes) == 16
    # only a bag larger than one chunk needs two forward passes
    assert sum(batch_sizes) == 2 * 200 + 20
    monkeypatch.setattr(trainer, "compute_view_batch_size", lambda *_: 1000)
    torch.testing.assert_close(chunked_gradient, compute_gradient(), rtol=1e-3, atol=1e-6)
    assert max(batch_sizes) == 220
    assert backbone.module.conv1[0].weight.grad.abs().sum() > 0


@pytest.mark.parametrize(
    "method", ["vis-cnn-max", "vis-cnn-avg", "cnn-mv", "cnn-avg", "two-step", "ensemble"]
)
def test_cnn_method_is_accurate_after_serialization(method, dataset, tmp_path):
    names = ("test_resnet", "test_convnext") if method == "ensemble" else ("test_resnet",)
    learning_rate = 0.05 if method.startswith(("vis", "cnn")) else 0.1
    epochs = 6 if method.startswith("vis") else 16
    settings = {
        **SMALL_CNN_OPTIONS,
        "backbones": names,
        "epochs": epochs,
        "learning_rate": learning_rate,
    }
    card, arrays = train_and_serialize_cnn(
        method, dataset, gs.TrainOptions(**settings), "cpu", tmp_path
    )
    scores = deserialize_cnn_ensemble(card, arrays, "cpu").predict(dataset)
    assert (scores.objects.idxmax(axis=1) == dataset.objects["label"]).mean() >= 0.9
    assert scores.objects.sum(axis=1).to_numpy() == pytest.approx(1)
    assert len(scores.views) == len(dataset.views)
    assert [backbone.tuned for backbone in card.backbones] == [not method.startswith("cnn")] * len(
        names
    )


def test_bfloat16_training_transfers_to_float32(dataset, tmp_path, monkeypatch):
    options = gs.TrainOptions(**SMALL_CNN_OPTIONS, epochs=6, learning_rate=0.05)
    with monkeypatch.context() as patch:
        patch.setattr(Backbone, "mixed_precision", "bfloat16")
        saved = train_and_serialize_cnn("vis-cnn-avg", dataset, options, "cpu", tmp_path)
        mixed = deserialize_cnn_ensemble(*saved, "cpu").predict(dataset).objects
    reference = deserialize_cnn_ensemble(*saved, "cpu").predict(dataset).objects
    assert (reference.idxmax(axis=1) == dataset.objects["label"]).mean() >= 0.9
    assert 0 < (mixed - reference).abs().max(axis=None) < 0.05


@pytest.mark.parametrize("method", ["vis-cnn-avg", "two-step"])
def test_interrupted_training_resumes_to_same_weights(method, dataset, tmp_path, monkeypatch):
    options = gs.TrainOptions(**SMALL_CNN_OPTIONS, epochs=3, decay_epochs=2)
    uninterrupted = fit_cnn_ensemble(
        method, dataset, options, "cpu", tmp_path / "uninterrupted"
    ).serialize()[1]
    save, saved_epochs = trainer._TrainingState.save_checkpoint, []

    def save_and_interrupt(state, path):
        save(state, path)
        saved_epochs.append(state.epoch)
        if state.epoch == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer._TrainingState, "save_checkpoint", save_and_interrupt)
    monkeypatch.setattr(trainer, "_CHECKPOINT_INTERVAL_S", 0)
    with pytest.raises(KeyboardInterrupt):
        fit_cnn_ensemble(method, dataset, options, "cpu", tmp_path / "interrupted")
    resumed = fit_cnn_ensemble(
        method, dataset, options, "cpu", tmp_path / "interrupted"
    ).serialize()[1]
    assert saved_epochs == [1, 2, 3]
    np.testing.assert_equal(resumed, uninterrupted)


def test_train_model_restores_best_validation_epoch():
    def train_weights(epochs, validation):
        torch.manual_seed(0)
        bag_trainer = BagTrainer(torch.nn.Linear(2, 2), None, np.ones((1, 2), "f4"), False)
        schedule = TrainingSchedule(epochs, 0.1, 1, None, None, 0)
        train_model(bag_trainer, [ViewBag(np.array([0]), 0)], schedule, "", validation)
        return copy_state_dict(bag_trainer.trainable_modules)

    torch.testing.assert_close(train_weights(5, [ViewBag(np.array([0]), 1)]), train_weights(1, []))


def test_learning_rate_decays_tenfold():
    def train_bias(epochs):
        layer = torch.nn.Linear(1, 2)
        torch.nn.init.zeros_(layer.bias)
        bag_trainer = BagTrainer(layer, None, np.zeros((1, 1), "f4"), False)
        train_model(
            bag_trainer,
            [ViewBag(np.array([0]), 0)],
            TrainingSchedule(epochs, 1e-3, 1, 1e-9, 2, 0),
            "",
        )
        return layer.bias[0].item()

    assert train_bias(5) / train_bias(1) == pytest.approx(1 + 1 + 0.1 + 0.1 + 0.01, rel=0.01)


def test_majority_vote_outweighs_one_confident_view():
    view_scores = pd.DataFrame(
        [[0.51, 0.49], [0.51, 0.49], [0, 1], [0.6, 0.4], [0.1, 0.9]], columns=list("ab")
    )
    assert compute_majority_vote(view_scores, pd.Series(list("xxxyy"))).idxmax(axis=1).tolist() == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("name", [name for name in ENSEMBLE_BACKBONES if "vgg" not in name])
def test_ensemble_backbones_receive_gradients(name):
    backbone = open_backbone(name, 80, False, 0, "cpu")
    crops = np.random.default_rng(0).integers(0, 256, (1, 80, 80, 3), np.uint8)
    bag_trainer = BagTrainer(torch.nn.Linear(backbone.feature_count, 2), backbone, crops, False)
    assert np.isfinite(
        bag_trainer.accumulate_gradient(
            bag_trainer.load_batch([ViewBag(np.array([0]), 0)]), 1
        ).item()
    )
    assert all(parameter.grad is not None for parameter in backbone.module.parameters())


def test_invalid_backbone_options_raise_errors(dataset, tmp_path, monkeypatch):
    for name in ("resnet19", "resnet18.no_such_weights"):
        with pytest.raises(gs.InputError, match="timm has no model"):
            open_backbone(name, None, True, 0, "cpu")
    with pytest.raises(gs.InputError, match="takes one backbone"):
        create_backbones("cnn-avg", gs.TrainOptions(("resnet18", "vgg16")), "cpu")
    options = gs.TrainOptions(("test_convnext",), 9, 10, input_px=32, pretrained=False)
    with pytest.raises(gs.InputError, match="diverged"):
        fit_cnn_ensemble("vis-cnn-avg", dataset, options, "cpu", tmp_path)

    def raise_os_error(*_, **__):
        raise OSError

    monkeypatch.setattr(timm, "create_model", raise_os_error)
    with pytest.raises(gs.ModelError, match="Cannot load the weights of 'densenet121"):
        fit_cnn_ensemble("ensemble", dataset, gs.TrainOptions(), "cpu", tmp_path)
