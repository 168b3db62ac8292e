"""Fold assignment, train/test separation and classification metrics."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

import groundsight as gs
from groundsight.classification.evaluation import (
    build_transfer_split,
    generate_cross_validation_splits,
)
from groundsight.training.metrics import (
    compute_accuracy_by_view_count,
    compute_metrics,
    describe_dataset,
)
from groundsight.training.splits import assign_spatial_blocks, assign_stratified_group_folds
from groundsight.training.table_dataset import read_labelled_table


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1), st.integers(0, 9))
def test_folds_never_split_a_group(pairs, seed):
    labels, groups = np.array(pairs).T
    folds = assign_stratified_group_folds(labels, groups, seed)
    assert (pd.Series(folds).groupby(groups).nunique() == 1).all()
    assert len(set(folds)) == min(len(set(groups)), 5)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5))
def test_folds_hold_out_a_fifth_of_each_class(counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    fold_counts = pd.crosstab(
        labels, assign_stratified_group_folds(labels, np.arange(len(labels)), 0)
    )
    assert (fold_counts.sub(np.array(counts) / 5, axis=0).abs() < 1).all(axis=None)


def test_spatial_blocks_shrink_for_small_area():
    lon, lat = np.mgrid[0.0001:0.005:0.0002, 0.0001:0.005:0.0002].reshape(2, -1)
    objects = pd.DataFrame({"lon": lon, "lat": lat})
    extents = objects.groupby(assign_spatial_blocks(objects)).agg(np.ptp)
    assert 20 <= len(extents) <= 100
    assert extents.max(axis=None) < 0.00125


def test_cross_validation_splits_share_no_picture_content(write_table, colour_rows, tmp_path):
    copy = shutil.copy(colour_rows["path"][0], tmp_path / "copy.png")
    extra = colour_rows.drop_duplicates("object_id")[1:].assign(path=str(copy))
    data = read_labelled_table(write_table(pd.concat([colour_rows, extra[::4]])), None, None)
    splits = list(generate_cross_validation_splits(data, "spatial", 0))
    assert sorted(id_ for trial in splits for id_ in trial.test.objects.index) == list(
        data.objects.index
    )
    for train, test, _ in splits:
        assert train.objects.index.intersection(test.objects.index).empty
        for views in (train.views, train.view_embeddings.views):
            train_files = {Path(path).read_bytes() for path in views["path"]}
            test_files = {Path(path).read_bytes() for path in test.views["path"]}
            assert train_files
            assert not train_files & test_files


def test_transfer_split_excludes_overlapping_objects(write_table, colour_rows):
    rows = colour_rows.drop_duplicates("object_id")
    other = colour_rows[colour_rows.duplicated("object_id")].iloc[:2].assign(lon=[10.0, 99.0])
    other = pd.concat([other, rows.iloc[[5]].assign(object_id="renamed")])
    data, test = (read_labelled_table(write_table(subset), None, None) for subset in (rows, other))
    training_ids = build_transfer_split(data, test).train.objects.index
    # the test set's o03 is at another position
    assert list(data.objects.index.drop(training_ids)) == ["o00", "o05"]
    with pytest.raises(gs.InputError, match="Every training object is in the test set"):
        build_transfer_split(data, data)


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(rng.dirichlet([1, 1, 0.5], 300), columns=list("abc"))
    labels, splits = pd.Series(rng.choice(list("abc"), 300)), pd.Series(np.arange(300) % 2)
    metrics, predictions = compute_metrics(scores, labels, splits), scores.idxmax(axis=1)
    for name, compute_score in {
        "overall_accuracy": reference.accuracy_score,
        "average_accuracy": reference.balanced_accuracy_score,
        "macro_f1": lambda *pair: reference.f1_score(*pair, average="macro"),
    }.items():
        expected = [compute_score(labels[start::2], predictions[start::2]) for start in (0, 1)]
        assert metrics[name] == pytest.approx(np.mean(expected))
        assert metrics["spread"][name] == pytest.approx(np.std(expected, ddof=1))
    per_class = pd.DataFrame(metrics["classes"]).to_numpy()
    assert per_class == pytest.approx(
        np.array(reference.precision_recall_fscore_support(labels, predictions))
    )
    assert metrics["confusion"] == reference.confusion_matrix(labels, predictions).tolist()


def test_calibration_error_is_mean_confidence_gap():
    scores = pd.DataFrame([[1.0, 0.0]] * 3 + [[0.35, 0.65]], columns=list("ab"))
    metrics = compute_metrics(scores, pd.Series(list("aabb")), pd.Series([0] * 4))
    assert metrics["calibration_error"] == pytest.approx(3 / 4 * 1 / 3 + 1 / 4 * 0.35)


def test_metrics_bin_objects_by_view_count():
    counts = pd.Series([1, 8, 9, 16, 17])
    statistics = describe_dataset(pd.Series(list("aaabb")), counts)
    assert statistics["views"] == {"1-8": 0.4, "9-16": 0.4, "17+": 0.2}
    assert statistics["classes"]["b"]["pictures"] == 33
    by_views = compute_accuracy_by_view_count(pd.Series([True, False, True, False, True]), counts)
    assert by_views["9-16"] == {"accuracy": 0.5, "count": 2}
