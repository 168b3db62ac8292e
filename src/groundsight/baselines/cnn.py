"""The CNN methods of the two papers. Each combines a backbone, view pooling and a schedule."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from groundsight.baselines.backbone import Backbone, open_backbone
from groundsight.baselines.trainer import (
    BagTrainer,
    StateDict,
    TrainingSchedule,
    ViewBag,
    add_key_prefix,
    copy_state_dict,
    extract_by_prefix,
    pool_features,
    train_model,
)
from groundsight.errors import InputError
from groundsight.io.fingerprints import compute_digest
from groundsight.training.crop_cache import create_crop_memmap
from groundsight.training.dataset import Dataset, Prediction
from groundsight.training.options import VGG16, Method, TrainOptions
from groundsight.training.serialization import BackboneCard, ModelCard, NamedArrays
from groundsight.training.splits import assign_stratified_group_folds

ENSEMBLE_BACKBONES = (
    *("densenet121.tv_in1k", "inception_v3.tv_in1k", "mobilenetv2_100.ra_in1k"),
    *("resnetv2_50.a1h_in1k", VGG16, "legacy_xception.tf_in1k"),
)
_TWO_STEP_METHODS = (Method.TWO_STEP, Method.ENSEMBLE)
_FEATURE_POOLING_METHODS = (Method.VIS_CNN_MAX, Method.VIS_CNN_AVG, Method.CNN_AVG)
_HIDDEN_UNITS = 256


class EnsembleMember(NamedTuple):
    """A backbone and the classifier on its features."""

    backbone: Backbone
    classifier: nn.Module


@dataclass(frozen=True)
class CnnEnsemble:
    """A trained CNN baseline. Only the method "ensemble" has more than one member."""

    method: str
    members: list[EnsembleMember]

    def predict(self, data: Dataset) -> Prediction:
        """Return class probabilities per object and per view, averaged over the members."""
        predictions = [self._predict_member(member, data) for member in self.members]
        objects, views = (
            sum(scores) / len(predictions) for scores in zip(*predictions, strict=True)
        )
        return Prediction(objects, views)

    def _predict_member(self, member: EnsembleMember, data: Dataset) -> Prediction:
        def compute_scores(features: torch.Tensor, index: Any) -> pd.DataFrame:
            with torch.no_grad():
                logits = member.classifier(features.to(member.backbone.device))
            return pd.DataFrame(logits.cpu().double().softmax(1).numpy(), index, data.classes.names)

        views = data.views.sort_values("object_id", kind="stable")
        object_ids = views["object_id"]
        features = torch.from_numpy(member.backbone.compute_features(views))
        view_scores = compute_scores(features, views.index)
        if self.method in _FEATURE_POOLING_METHODS:
            view_counts = object_ids.groupby(object_ids, sort=False).size()
            pooled = pool_features(
                features, view_counts.tolist(), self.method == Method.VIS_CNN_MAX
            )
            return Prediction(compute_scores(pooled, view_counts.index), view_scores)
        if self.method == Method.CNN_MV:
            return Prediction(compute_majority_vote(view_scores, object_ids), view_scores)
        return Prediction(view_scores.groupby(object_ids).mean(), view_scores)

    def serialize(self) -> tuple[list[BackboneCard], NamedArrays]:
        """Return the backbone cards and the weights. A frozen backbone's weights are omitted."""
        tensors: StateDict = {}
        backbone_cards = []
        for index, (backbone, classifier) in enumerate(self.members):
            tensors |= add_key_prefix(f"{index}/classifier", copy_state_dict(classifier))
            if backbone.tuned:
                tensors |= add_key_prefix(f"{index}/backbone", copy_state_dict(backbone.module))
            backbone_cards.append(BackboneCard.model_validate(asdict(backbone)))
        return backbone_cards, {name: value.numpy() for name, value in tensors.items()}


def deserialize_cnn_ensemble(card: ModelCard, arrays: NamedArrays, device: str) -> CnnEnsemble:
    """Rebuild a model on `device` from its card and the arrays of `CnnEnsemble.serialize`."""
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    members = []
    for index, backbone_card in enumerate(card.backbones):
        backbone = Backbone(**backbone_card.model_dump(), device=device)
        if backbone.tuned:
            backbone.module.load_state_dict(extract_by_prefix(f"{index}/backbone", tensors))
        classifier = _create_classifier(
            card.method, backbone, backbone.feature_count, len(card.classes.names)
        )
        classifier.load_state_dict(extract_by_prefix(f"{index}/classifier", tensors))
        members.append(EnsembleMember(backbone, classifier))
    return CnnEnsemble(card.method, members)


def compute_majority_vote(view_scores: pd.DataFrame, object_ids: pd.Series) -> pd.DataFrame:
    """Return each class's fraction of the view votes, per object.

    The mean view score, which is worth less than one vote, is added to break ties.
    """
    votes = pd.DataFrame(
        np.eye(view_scores.shape[1])[view_scores.to_numpy().argmax(axis=1)], view_scores.index
    )
    vote_totals = votes.set_axis(view_scores.columns, axis=1).groupby(object_ids).sum()
    vote_totals += view_scores.groupby(object_ids).mean()
    return vote_totals.div(vote_totals.sum(axis=1), axis=0)


def create_backbones(method: str, options: TrainOptions, device: str) -> list[Backbone]:
    """Return the backbones named in `options`, or the paper's defaults for `method`.

    Raise InputError for an unknown name, or for several names unless `method` is "ensemble".
    """
    names = options.backbones or (ENSEMBLE_BACKBONES if method == Method.ENSEMBLE else (VGG16,))
    if len(names) > 1 and method != Method.ENSEMBLE:
        raise InputError(
            f"The method {method} takes one backbone, but `backbones` (`--backbone`) has "
            f"{len(names)}. Pass one, or use --method ensemble."
        )
    return [
        open_backbone(name, options.input_px, options.pretrained, options.seed, device)
        for name in names
    ]


def build_training_schedule(method: str, options: TrainOptions) -> TrainingSchedule:
    """Return the paper's schedule for `method`, overridden by the values set in `options`."""
    if method in _TWO_STEP_METHODS:
        defaults = TrainingSchedule(16, 1e-4, 32, None, None, options.seed)
    else:
        defaults = TrainingSchedule(
            50, 1e-3, 4, options.momentum, options.decay_epochs, options.seed
        )
    return replace(
        defaults,
        epochs=options.epochs or defaults.epochs,
        learning_rate=options.learning_rate or defaults.learning_rate,
        batch_size=options.batch_size or defaults.batch_size,
    )


def compute_training_key(method: str, data: Dataset, options: TrainOptions) -> str:
    """Return a digest of all inputs that determine the trained weights."""
    labels = data.get_class_indices(data.views["object_id"]).tolist()
    views = data.views[["object_id", "key"]].to_numpy().tolist()
    return compute_digest([method, asdict(options), data.classes.names, views, labels])


def fit_cnn_ensemble(
    method: str, data: Dataset, options: TrainOptions, device: str, checkpoint_directory: Path
) -> CnnEnsemble:
    """Train `method` on `data`, resuming from a matching checkpoint in `checkpoint_directory`."""
    backbones = create_backbones(method, options, device)
    if len(backbones) > 1:  # fail on unavailable weights before hours of training
        _ = [backbone.module for backbone in backbones]
    key = compute_training_key(method, data, options)
    schedule = build_training_schedule(method, options)
    members = [
        _fit_ensemble_member(
            method, data, backbone, schedule, checkpoint_directory / f"{key}-{index}.safetensors"
        )
        for index, backbone in enumerate(backbones)
    ]
    return CnnEnsemble(method, members)


def _fit_ensemble_member(
    method: str,
    data: Dataset,
    backbone: Backbone,
    schedule: TrainingSchedule,
    checkpoint_path: Path,
) -> EnsembleMember:
    bags, validation = _build_view_bags(method, data, schedule.seed)
    use_max_pooling, class_count = method == Method.VIS_CNN_MAX, len(data.classes.names)
    progress_label = f"Training {method} on {backbone.name}"
    if method in (Method.VIS_CNN_MAX, Method.VIS_CNN_AVG):
        classifier = _create_classifier(method, backbone, backbone.feature_count, class_count)
    else:
        features = backbone.compute_features(data.views)
        classifier = _create_classifier(method, backbone, features.shape[1], class_count)
        train_model(
            BagTrainer(classifier, None, features, use_max_pooling),
            bags,
            schedule,
            progress_label,
            validation,
        )
        if method not in _TWO_STEP_METHODS:
            return EnsembleMember(backbone, classifier)
        schedule = replace(schedule, learning_rate=schedule.learning_rate / 10)
        progress_label += ", all layers"
    trainer = BagTrainer(
        classifier, backbone, create_crop_memmap(data.views, backbone.side_px), use_max_pooling
    )
    train_model(trainer, bags, schedule, progress_label, validation, checkpoint_path)
    backbone.tuned = True
    return EnsembleMember(backbone, classifier)


def _build_view_bags(method: str, data: Dataset, seed: int) -> tuple[list[ViewBag], list[ViewBag]]:
    """Return training and validation bags. Only two-step methods hold out objects (a fifth)."""
    object_indices, ids = pd.factorize(data.views["object_id"])
    labels = data.get_class_indices(ids)
    if method in _FEATURE_POOLING_METHODS:
        rows = pd.Series(object_indices).groupby(object_indices).indices
        return [ViewBag(rows[index], int(label)) for index, label in enumerate(labels)], []
    is_validation = np.zeros(len(ids), bool)
    if method in _TWO_STEP_METHODS and len(ids) > 1:
        is_validation = assign_stratified_group_folds(labels, np.arange(len(ids)), seed) == 0
    bags_by_split: tuple[list[ViewBag], list[ViewBag]] = ([], [])
    for row, index in enumerate(object_indices):
        bags_by_split[int(is_validation[index])].append(
            ViewBag(np.array([row]), int(labels[index]))
        )
    return bags_by_split


def _create_classifier(
    method: str, backbone: Backbone, feature_count: int, class_count: int
) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(backbone.seed)
        layers: list[nn.Module] = []
        if method == Method.CNN_AVG:
            layers, feature_count = (
                [nn.Linear(feature_count, _HIDDEN_UNITS), nn.ReLU()],
                _HIDDEN_UNITS,
            )
        return nn.Sequential(*layers, nn.Linear(feature_count, class_count)).to(backbone.device)
