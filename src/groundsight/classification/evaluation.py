"""Evaluation of methods on identical train/test splits that share no object or picture."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from groundsight.classification.head_training import train_head
from groundsight.classification.linear_head import pool_dataset
from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import compute_digest
from groundsight.models.encoder import Encoder
from groundsight.training.dataset import Dataset, Prediction
from groundsight.training.metrics import compute_accuracy_by_view_count, compute_metrics
from groundsight.training.options import FOLD_COUNT, Method, Split, TrainOptions, is_encoder_method
from groundsight.training.splits import (
    assign_spatial_blocks,
    assign_stratified_group_folds,
    find_overlapping_objects,
)

logger = logging.getLogger(__name__)


class TrainTestSplit(NamedTuple):
    """Disjoint training and test datasets."""

    train: Dataset
    test: Dataset
    is_out_of_domain: bool = False  # True if `test` comes from another dataset


class MethodResult(NamedTuple):
    """A method's scores for all test objects and views, and each object's split index."""

    prediction: Prediction
    split_indices: pd.Series
    views: pd.DataFrame  # the test views that the method used


def generate_cross_validation_splits(
    data: Dataset, split: str, seed: int, count: int = FOLD_COUNT
) -> Iterator[TrainTestSplit]:
    """Yield one split for each of the first `count` folds. `split` is "spatial" or "random".

    Test sets are disjoint, and unlabelled objects are never trained on. Raise InputError if all
    objects are in one block.
    """
    ids = data.objects.index
    groups = assign_spatial_blocks(data.objects) if split == Split.SPATIAL else np.arange(len(ids))
    if groups.max() == 0:
        raise InputError(
            f"`split` (`--split`) is {split}, but all objects are in one spatial block: "
            "use --split random."
        )
    folds = assign_stratified_group_folds(data.get_class_indices(ids) + 1, groups, seed)
    is_labelled = data.objects["label"].notna().to_numpy()
    for fold in np.unique(folds[is_labelled])[:count]:
        test = data.select_objects(ids[folds == fold])
        yield TrainTestSplit(
            data.select_objects(ids[(folds != fold) & is_labelled], disjoint_from=test), test
        )


def build_transfer_split(data: Dataset, test: Dataset) -> TrainTestSplit:
    """Return a split that tests on `test` and trains on the objects of `data` that are not in it.

    Raise InputError if no training object remains.
    """
    overlapping_ids = find_overlapping_objects(data, test)
    if len(overlapping_ids) == len(data.objects):
        raise InputError(
            "Every training object is in the test set (`test`, `--test`), matched by object_id or "
            "picture. Use a different test set, or distinct object_id values."
        )
    if len(overlapping_ids):
        logger.warning(
            "%d objects are also in the test set and are excluded from training.",
            len(overlapping_ids),
        )
    return TrainTestSplit(
        data.select_objects(data.objects.index.drop(overlapping_ids)), test, is_out_of_domain=True
    )


@dataclass(frozen=True)
class EvaluationContext:
    """The resources and options shared by all methods. CNN methods need no `encoder`."""

    encoder: Encoder | None
    options: TrainOptions
    device: str
    checkpoint_directory: Path

    def evaluate_method(self, method: str, splits: Sequence[TrainTestSplit]) -> MethodResult:
        """Train and test `method` on each split, and return the concatenated results.

        Raise InputError if a split has no training views.
        """
        predictions = [self._predict_split(method, split) for split in splits]
        split_indices = [
            pd.Series(index, scores.objects.index) for index, scores in enumerate(predictions)
        ]
        prediction = Prediction(*map(pd.concat, zip(*predictions, strict=True)))
        views = pd.concat(_select_method_views(method, split.test) for split in splits)
        return MethodResult(prediction, pd.concat(split_indices), views)

    def _predict_split(self, method: str, split: TrainTestSplit) -> Prediction:
        train, test, is_out_of_domain = split
        if method != Method.ZERO_SHOT and _select_method_views(method, train).empty:
            raise InputError(
                f"No training views remain for {method} after excluding the test objects' "
                "pictures. Add objects that do not share pictures."
            )
        if self.encoder is None or not is_encoder_method(method):
            return self._predict_with_cnn(method, train, test)
        if method == Method.HEAD:
            head = train_head(train, self.encoder, self.options.seed).get_head_or_fallback()
            return head.predict(test, self.encoder, is_out_of_domain=is_out_of_domain)
        pooled = pool_dataset(test, self.encoder)
        return Prediction(
            *(
                features.build_score_table(features.compute_zero_shot_scores(), test.classes)
                for features in pooled
            )
        )

    def _predict_with_cnn(self, method: str, train: Dataset, test: Dataset) -> Prediction:
        """Train and test a CNN. The scores are cached on disk, so a rerun skips the training."""
        from groundsight.baselines.cnn import compute_training_key, fit_cnn_ensemble

        test_identity = [
            test.views.index.tolist(),
            test.views[["object_id", "key"]].to_numpy().tolist(),
        ]
        key = compute_digest([compute_training_key(method, train, self.options), test_identity])
        files = [
            self.checkpoint_directory / f"{key}-{field}.parquet" for field in Prediction._fields
        ]
        if not all(file.exists() for file in files):
            training_directory = self.checkpoint_directory / key
            training_directory.mkdir(parents=True, exist_ok=True)
            ensemble = fit_cnn_ensemble(
                method, train, self.options, self.device, training_directory
            )
            for file, scores in zip(files, ensemble.predict(test), strict=True):
                with write_atomically(file) as temporary_path:
                    scores.to_parquet(temporary_path)
            shutil.rmtree(training_directory)
        return Prediction(*map(pd.read_parquet, files))


def _select_method_views(method: str, data: Dataset) -> pd.DataFrame:
    return data.view_embeddings.views if is_encoder_method(method) else data.views


def compute_method_metrics(result: MethodResult, test_data: Dataset) -> dict[str, Any]:
    """Return per-object metrics, with the same metrics per view under "per_picture".

    A view from a labelled table is compared with the label of its own row.
    """
    labels = test_data.objects["label"].dropna()
    scores = result.prediction.objects
    scores = scores[scores.index.isin(labels.index)]
    views = result.views[result.views["object_id"].isin(scores.index)]
    object_ids = views["object_id"]
    is_correct = scores.idxmax(axis=1) == labels[scores.index]
    return {
        **compute_metrics(scores, labels[scores.index], result.split_indices[scores.index]),
        "by_views": compute_accuracy_by_view_count(
            is_correct, test_data.views["object_id"].value_counts()
        ),
        "per_picture": compute_metrics(
            result.prediction.views.loc[views.index],
            views["label"] if "label" in views else object_ids.map(labels),
            object_ids.map(result.split_indices),
        ),
    }


def compute_reference_metrics(
    result: MethodResult, labels: Mapping[str, str]
) -> dict[str, Any] | None:
    """Return metrics against `labels` (by object_id), or None if none of those was tested."""
    scores = result.prediction.objects
    scores = scores[scores.index.isin(list(labels))]
    if scores.empty:
        return None
    return compute_metrics(scores, pd.Series(labels)[scores.index], pd.Series(0, scores.index))
