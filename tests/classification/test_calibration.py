"""Temperature scaling of fused scores."""

import numpy as np
import pandas as pd
import pytest

from groundsight.classification import calibration
from groundsight.classification.calibration import MIN_LABEL_COUNT, fit_map_temperature
from groundsight.evidence.base import build_evidence_rows
from groundsight.taxonomy.loader import build_class_set

CLASSES = build_class_set(["residential", "shop", "industrial"], "test")


def make_batch(object_count, modality_count=2):
    """Return copies of one calibrated modality, so that the temperature is their count."""
    generator = np.random.default_rng(0)
    ids = [f"way/{index}" for index in range(object_count)]
    scores = pd.DataFrame(generator.dirichlet([3, 0.5, 0.5], object_count), ids, CLASSES.names)
    labels = scores.columns[generator.multinomial(1, scores).argmax(axis=1)]
    evidence = pd.concat([build_evidence_rows(scores)] * modality_count, ignore_index=True)
    return evidence, pd.Series(labels, ids)


def test_temperature_undoes_overconfidence():
    assert fit_map_temperature([make_batch(3000)], CLASSES) == pytest.approx(2, abs=0.15)


def test_temperature_needs_minimum_label_count():
    evidence, labels = make_batch(500)
    assert fit_map_temperature([(evidence, labels[:MIN_LABEL_COUNT])], CLASSES)
    assert fit_map_temperature([(evidence, labels[: MIN_LABEL_COUNT - 1])], CLASSES) is None
    assert fit_map_temperature([], CLASSES) is None


def test_single_modality_objects_are_not_used():
    assert fit_map_temperature([make_batch(500, modality_count=1)], CLASSES) is None


@pytest.mark.parametrize("labelled_classes", [["shop", "industrial"], ["residential"]])
def test_skewed_labels_are_rejected(labelled_classes):
    evidence, labels = make_batch(3000)
    assert fit_map_temperature([(evidence, labels[labels.isin(labelled_classes)])], CLASSES) is None


def test_labels_that_never_disagree_do_not_determine_temperature():
    evidence, labels = make_batch(500)
    best_indices = evidence.filter(like="log_p:")[: len(labels)].to_numpy().argmax(axis=1)
    labels[:] = np.array(CLASSES.names)[best_indices]
    assert fit_map_temperature([(evidence, labels)], CLASSES) is None


def test_unknown_and_impossible_labels_are_ignored():
    evidence, labels = make_batch(500)
    evidence.loc[evidence["object_id"] == "way/0", "log_p:shop"] = -np.inf
    labels[["way/0", "way/1"]] = ["shop", "castle"]
    expected = fit_map_temperature([(evidence, labels[2:])], CLASSES)
    assert expected
    assert fit_map_temperature([(evidence, labels)], CLASSES) == expected


def test_bounded_sample_is_independent_of_batches(monkeypatch):
    evidence, labels = make_batch(900)
    unbounded = fit_map_temperature([(evidence, labels)], CLASSES)
    monkeypatch.setattr(calibration, "MAX_SAMPLE_SIZE", 200)
    batches = [(rows, labels) for _, rows in evidence.groupby(evidence["object_id"].str[-1])]
    expected = fit_map_temperature([(evidence, labels)], CLASSES)
    assert fit_map_temperature(batches, CLASSES) == expected != unbounded
