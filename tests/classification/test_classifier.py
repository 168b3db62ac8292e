"""Classifying a large map in batches, with synthetic embeddings."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support.scene_factories import make_objects

import groundsight as gs
from groundsight.classification import classifier
from groundsight.evidence.street.view_embedder import EmbeddingStorage
from groundsight.models.vector_store import open_vector_store
from groundsight.schemas import normalize_objects

CLASS_NAMES = np.array(["commercial", "residential", "other"])
ZERO_TEXT_ENCODER = SimpleNamespace(
    checkpoint=SimpleNamespace(embedding_size=8, logit_scale=10.0),
    encode_texts=lambda texts: np.zeros((len(texts), 8), np.float32),
)


@pytest.fixture
def classify_batches(monkeypatch):
    """Return a function that classifies 3,000 objects and gives (scorer, scores, accuracy)."""
    monkeypatch.setattr(classifier, "MAX_SAMPLE_SIZE", 150)
    rng = np.random.default_rng(0)
    class_indices = pd.Series(rng.integers(0, 3, 3000)).rename(index=str)
    shapes = {
        object_id: (100 * index, 0, 100 * index + 10, 10)
        for index, object_id in enumerate(class_indices.index)
    }
    views = pd.DataFrame(
        dict.fromkeys(["object_id", "picture_id", "path", "key"], class_indices.index)
    )
    views = views.assign(kind="building", score=1.0, shows=1.0, counts=True)

    def classify(label_count, batch_size):
        labels = np.where(
            np.arange(len(class_indices)) < label_count, CLASS_NAMES[class_indices], None
        )
        objects = normalize_objects(make_objects(shapes, label=labels))
        batches = [
            classifier.ObjectBatch(
                objects[start : start + batch_size], views[start : start + batch_size], None
            )
            for start in range(0, len(views), batch_size)
        ]
        classes, options = gs.load_classes("function3"), gs.ClassifyOptions()
        use_classifier = classifier.UseClassifier(
            batches, classes, ZERO_TEXT_ENCODER, EmbeddingStorage(store), options, {}
        )
        scores = pd.concat(map(use_classifier.predict_scores, batches)).loc[class_indices.index]
        return (
            use_classifier.scorer,
            scores,
            (scores.idxmax(axis=1) == CLASS_NAMES[class_indices]).mean(),
        )

    with open_vector_store(None) as store:
        store.put(
            list(class_indices.index),
            np.eye(3, 8)[class_indices] + rng.normal(0, 0.2, (len(class_indices), 8)),
        )
        yield classify


def test_scores_do_not_depend_on_batch_size(classify_batches):
    (scorer, expected, accuracy), (_, batched_scores, _) = (
        classify_batches(2000, 3000),
        classify_batches(2000, 400),
    )
    assert (scorer.method, scorer.cross_validation["labels"]) == (
        "head",
        pytest.approx(150, abs=20),
    )
    assert accuracy > 0.95
    pd.testing.assert_frame_equal(batched_scores, expected, atol=1e-6)


def test_sample_of_a_large_map_keeps_all_of_few_labels(classify_batches):
    scorer, _, accuracy = classify_batches(90, 1000)
    assert scorer.cross_validation["labels"] == 90
    assert accuracy > 0.95
