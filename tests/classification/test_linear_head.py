"""Properties of the linear head on synthetic embeddings. They do not measure accuracy on photos."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from groundsight.classification import head_training
from groundsight.classification.head_training import TrainedHead, fit_head
from groundsight.classification.linear_head import PooledFeatures, deserialize_head
from groundsight.training.metrics import compute_calibration_error, compute_reliability_bins

HOME, SHOP, FOOD, PARK = range(4)


def make_features(counts, seed=0, separation=2.2):
    """Return features and labels of 4 classes. Zero-shot scores are a noisy function of vectors."""
    rng = np.random.default_rng(seed)
    true_labels = np.repeat(np.arange(4), counts)
    vectors = (
        separation * np.eye(4, 16)[true_labels] + rng.normal(size=(len(true_labels), 16))
    ).astype("f4")
    log_scores = np.log(softmax(2.0 * vectors[:, :4] + 2 * vectors[:, 4:8].astype(float), axis=1))
    allowed = np.ones_like(log_scores, bool)
    return PooledFeatures(
        pd.RangeIndex(len(true_labels)), vectors, log_scores, allowed
    ), true_labels


def fit_trained_head(objects, labels):
    positions = pd.DataFrame(np.random.default_rng(1).random((len(labels), 2)))
    head, folds = fit_head(objects, labels, positions.set_axis(["lon", "lat"], axis=1), seed=0)
    return TrainedHead(head, objects, labels, folds)


def compute_accuracy(scores, true_labels):
    return (scores.argmax(axis=1) == true_labels).mean()


def test_head_outperforms_zero_shot_and_is_calibrated():
    trained = fit_trained_head(*make_features([300] * 4))
    objects, true_labels = make_features([1000] * 4, seed=5)
    scores = trained.head.full_parameters.predict_probabilities(objects)
    assert (
        compute_accuracy(scores, true_labels)
        > compute_accuracy(objects.compute_zero_shot_scores(), true_labels) + 0.1
    )
    assert (
        compute_calibration_error(
            compute_reliability_bins(scores.max(1), scores.argmax(1) == true_labels)
        )
        < 0.03
    )
    assert trained.is_better_than_zero_shot()


def test_head_tolerates_one_third_label_noise():
    objects, true_labels = make_features([300] * 4)
    noisy_labels = np.where(
        np.arange(1200) % 3, true_labels, (true_labels + np.arange(1200) // 3 % 3 + 1) % 4
    )
    test, expected = make_features([500] * 4, seed=5)
    clean, noisy = (
        fit_trained_head(objects, labels).head.full_parameters.predict_probabilities(test)
        for labels in (true_labels, noisy_labels)
    )
    assert compute_accuracy(noisy, expected) > compute_accuracy(clean, expected) - 0.04


def test_head_is_rejected_for_skewed_random_labels():
    objects, _ = make_features([100] * 4)
    trained = fit_trained_head(
        objects, np.random.default_rng(2).choice([SHOP, FOOD, HOME], 400, p=[0.9, 0.05, 0.05])
    )
    cross_validation = trained.summarize_cross_validation()
    assert cross_validation["head_accuracy"] > cross_validation["zero_shot_accuracy"] + 0.3
    assert not trained.is_better_than_zero_shot()


def test_untrained_class_matches_zero_shot_predictions():
    head = fit_trained_head(*make_features([0, 300, 100, 1])).head
    objects, _ = make_features([200] * 4, seed=5)
    zero_shot_classes = objects.compute_zero_shot_scores().argmax(axis=1)
    head_classes = head.predict_area_scores(objects, np.full(800, -1)).argmax(axis=1)
    for untrained_class in (HOME, PARK):
        assert (zero_shot_classes == untrained_class).any()
        assert ((zero_shot_classes == untrained_class) == (head_classes == untrained_class)).all()


def test_label_frequencies_do_not_bias_unlabelled_objects():
    objects, true_labels = make_features([110, 300, 50, 50])
    labels = np.where(
        np.arange(len(true_labels)) < 100, SHOP, true_labels
    )  # most homes are tagged as shops
    head = fit_trained_head(objects, labels).head
    map_objects, uses = make_features([400, 30, 10, 10], seed=5)
    scores = head.full_parameters.predict_probabilities(
        map_objects, head.full_parameters.estimate_class_log_priors(map_objects)
    )
    assert scores.mean(axis=0) == pytest.approx(
        map_objects.compute_zero_shot_scores().mean(axis=0), abs=0.01
    )
    is_home = uses == HOME
    assert (
        compute_accuracy(head.full_parameters.predict_probabilities(map_objects)[is_home], HOME)
        < 0.1
    )
    assert compute_accuracy(scores[is_home], HOME) >= compute_accuracy(
        map_objects.compute_zero_shot_scores()[is_home], HOME
    )


def test_few_uninformative_labels_fall_back_to_zero_shot():
    objects, true_labels = make_features([5] * 4, separation=0.5)
    scores = (
        fit_trained_head(objects, true_labels)
        .get_head_or_fallback()
        .predict_area_scores(objects, np.full(20, -1))
    )
    assert scores == pytest.approx(objects.compute_zero_shot_scores())


def test_uninformative_prompts_do_not_set_priors():
    def set_uninformative_prompts(objects, true_labels):
        return objects._replace(
            zero_shot_log_scores=np.log([[0.85, 0.05, 0.05, 0.05]] * len(true_labels))
        ), true_labels

    head = fit_trained_head(*set_uninformative_prompts(*make_features([100] * 4))).head
    objects, true_labels = set_uninformative_prompts(*make_features([100] * 4, seed=5))
    assert compute_accuracy(head.predict_area_scores(objects, np.full(400, -1)), true_labels) > 0.8


def test_out_of_fold_scores_ignore_labels_of_own_fold(monkeypatch):
    objects, true_labels = make_features([40] * 4)
    folds = np.arange(160) % 5
    monkeypatch.setattr(head_training, "assign_stratified_group_folds", lambda *_: folds)
    first, second = (
        fit_trained_head(objects, labels).head.predict_out_of_fold(objects, folds, None)
        for labels in (true_labels, np.where(folds == 2, (true_labels + 1) % 4, true_labels))
    )
    assert (first[folds == 2] == second[folds == 2]).all()
    assert not np.allclose(first[folds != 2], second[folds != 2])


def test_disallowed_classes_score_zero():
    head = fit_trained_head(*make_features([50, 50, 50, 0])).head
    objects, _ = make_features([20] * 4, seed=5)
    objects.allowed_class_mask[:40, PARK] = False
    # leaves only PARK, which has no training labels
    objects.allowed_class_mask[40:, :PARK] = False
    scores = head.predict_area_scores(objects, np.full(80, -1))
    assert (scores[~objects.allowed_class_mask] == 0).all()
    assert scores.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("counts", [[2, 2, 0, 0], [1, 0, 0, 0], [3, 2, 1, 0]])
def test_head_with_few_labels_round_trips_through_serialization(counts):
    trained = fit_trained_head(*make_features(counts))
    scores = deserialize_head(trained.head.serialize()).predict_area_scores(
        trained.objects, trained.folds
    )
    assert scores.sum(axis=1) == pytest.approx(1)
    assert (scores == trained.head.predict_area_scores(trained.objects, trained.folds)).all()
