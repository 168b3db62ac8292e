"""Robustness to OpenStreetMap's label imbalance, with real photos and the default encoder."""

import numpy as np
import pandas as pd
import pytest
from support.scene_factories import make_objects

import groundsight as gs
from groundsight.classification.scorers import select_scorer_by_cross_validation
from groundsight.classification.zero_shot import compute_zero_shot_scores
from groundsight.evidence.street.extractor import ViewEmbeddings
from groundsight.models.cropping import crop_and_resize_boxes
from groundsight.models.encoder import normalize_rows, open_encoder
from groundsight.schemas import normalize_objects
from groundsight.training.table_dataset import read_labelled_table
from groundsight.training.workspace_dataset import build_map_dataset, extract_object_attributes


@pytest.fixture(scope="module")
def encoder():
    return open_encoder(gs.EncoderOptions())


@pytest.fixture(scope="module")
def home_embeddings(shared_data, encoder):
    annotations = pd.read_csv(shared_data / "streets" / "seen.csv").query("label == 'home'")
    crops = [
        (None, crop_and_resize_boxes(shared_data / "streets" / row.set / row.photo, [box], 224)[0])
        for row in annotations.itertuples()
        if (box := (max(row.x_from, 0), 0.1, min(row.x_to, 1), 0.75))[0] < box[2]
    ]
    return np.concatenate([vectors for _, vectors in encoder.encode(crops)])


@pytest.fixture(scope="module")
def business_examples(shared_data, encoder, tmp_path_factory):
    """Return embeddings and labels of 12 businesses.

    Factories are labelled "office", which only a trained head can predict.
    """
    directory, path = shared_data / "scenes" / "shenzhen", tmp_path_factory.mktemp("t") / "t.csv"
    rows = pd.read_csv(directory / "pictures.csv").query("label in ['commercial', 'industrial']")
    rows = rows.groupby("label").head(6).replace({"commercial": "shop", "industrial": "office"})
    rows.assign(path=f"{directory}/" + rows["path"]).to_csv(path, index=False)
    evidence = read_labelled_table(path, None, encoder).view_embeddings
    return evidence.vectors, evidence.views["label"].tolist()


@pytest.mark.parametrize("labelled_home_count", [0, 3])
def test_head_keeps_residential_recall_with_imbalanced_labels(
    labelled_home_count, home_embeddings, business_examples, encoder
):
    vectors, labels = business_examples
    # Also label two houses as shops: some shops are in buildings that look residential.
    vectors = np.concatenate(
        [
            *[vectors, home_embeddings[:2]] * 40,
            home_embeddings[2 : 2 + labelled_home_count],
            home_embeddings[5:],
        ]
    )
    labels = [*labels, "shop", "shop"] * 40 + ["residential"] * labelled_home_count
    ids = [f"b{index:04}" for index in range(len(vectors))]
    unlabelled = ids[len(labels) :]
    shapes = {id_: (100 * index, 0, 100 * index + 10, 10) for index, id_ in enumerate(ids)}
    objects = normalize_objects(make_objects(shapes, label=labels + [None] * len(unlabelled)))
    views = pd.DataFrame({"object_id": ids, "picture_id": ids, "path": ids, "kind": "building"})
    noise = np.random.default_rng(0).normal(0, 0.003, vectors.shape)
    evidence = ViewEmbeddings(
        views.assign(score=1.0, shows=1.0, counts=True), normalize_rows(vectors + noise)
    )
    classes = gs.load_classes("urban")

    data = build_map_dataset(extract_object_attributes(objects, classes), evidence, classes)
    scorer = select_scorer_by_cross_validation(data, data.objects.index, encoder)

    assert scorer.method == "head"
    zero_shot_recall, head_recall = (
        (scores.loc[unlabelled].idxmax(axis=1) == "residential").mean()
        for scores in (compute_zero_shot_scores(evidence, classes, encoder), scorer.scores(data))
    )
    assert head_recall >= zero_shot_recall >= 0.8
