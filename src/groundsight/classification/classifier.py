"""Class scores from the street views of a map, one batch of objects at a time."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd

from groundsight.classification import scorers
from groundsight.evidence.street.extractor import load_view_embeddings
from groundsight.evidence.street.view_embedder import EmbeddingStorage
from groundsight.models.encoder import Encoder
from groundsight.options import ZERO_SHOT, ClassifyOptions
from groundsight.schemas import compute_membership_mask
from groundsight.taxonomy import ClassSet
from groundsight.training.dataset import Dataset
from groundsight.training.options import is_encoder_method
from groundsight.training.serialization import (
    check_model_compatibility,
    compute_object_keys,
    read_model_card,
)
from groundsight.training.workspace_dataset import (
    apply_confirmed_labels,
    build_map_dataset,
    extract_object_attributes,
    select_candidate_views,
    select_croppable_views,
)

MAX_SAMPLE_SIZE = 20_000  # objects for the class priors, and as many labels; more add little
_SAMPLED_COLUMNS = ["object_id", "picture_id", "path", "key", "kind", "score", "shows", "counts"]


@dataclass(frozen=True)
class ObjectBatch:
    """Some objects with their encoded views. Only the papers' networks load all candidate views."""

    objects: gpd.GeoDataFrame
    encoded_views: pd.DataFrame
    load_candidate_views: Callable[[], pd.DataFrame]

    @cached_property
    def accepted_views(self) -> pd.DataFrame:
        """The encoded views that show their objects."""
        return self.encoded_views[self.encoded_views["counts"]]


def check_selected_model(options: ClassifyOptions, classes: ClassSet, encoder: Encoder) -> None:
    """Raise ModelError if `options.model` was trained with other classes or another encoder."""
    if directory := options.model_directory:
        check_model_compatibility(directory, read_model_card(directory), classes, encoder)


class UseClassifier:
    """Selects and fits a scorer on a sample of a map, and then scores any batch of its objects.

    Args:
        batches: The whole map. It is read only if a linear head is used or tried.
        classes: The class set of the objects' labels.
        encoder: The encoder of the views.
        storage: Holds the views' embeddings.
        options: Its `model` selects a trained model or zero-shot. By default, a head is trained
            and used if it beats zero-shot.
        confirmed_uses: The voters' classes by object_id, which replace labels in training.

    Attributes:
        training_overlap_count: How many scored objects a paper's network was trained on, which
            inflates its agreement with their labels.
    """

    def __init__(
        self,
        batches: Iterable[ObjectBatch],
        classes: ClassSet,
        encoder: Encoder,
        storage: EmbeddingStorage,
        options: ClassifyOptions,
        confirmed_uses: Mapping[str, str],
    ) -> None:
        self._encoder, self._storage, self._confirmed_uses = encoder, storage, confirmed_uses
        self._class_names = list(classes.names)
        directory = options.model_directory
        card = read_model_card(directory) if directory else None
        self._classes = card.classes if card else classes  # the prompts that it was trained with
        self._cnn_card = card if card and not is_encoder_method(card.method) else None
        self.training_overlap_count = 0
        if directory and self._cnn_card:
            self.scorer = scorers.load_cnn_scorer(self._cnn_card, directory, encoder.device)
        elif options.model == ZERO_SHOT or not (sample := self._sample_objects(batches)):
            self.scorer = scorers.create_zero_shot_scorer(encoder)
        elif directory and card:
            self.scorer = scorers.load_head_scorer(*sample, card, directory, encoder)
        else:
            self.scorer = scorers.select_scorer_by_cross_validation(*sample, encoder)

    def predict_scores(self, batch: ObjectBatch) -> pd.DataFrame:
        """Return a row per object that has an accepted view, and a column per class."""
        if batch.accepted_views.empty:
            return pd.DataFrame([], pd.Index([], dtype="str"), self._class_names, float)
        dataset = self._build_dataset(self._extract_attributes(batch), batch.accepted_views)
        if self._cnn_card:
            ids, encoder = dataset.objects.index, self._encoder
            views = select_candidate_views(ids, batch.load_candidate_views(), encoder)
            views = select_croppable_views(views, encoder, self._storage.fetch_pictures)
            dataset = replace(dataset, views=views)
            keys = compute_object_keys(dataset.objects)
            self.training_overlap_count += sum(key in self._cnn_card.trained_on for key in keys)
        return self.scorer.scores(dataset)[self._class_names].astype(float)

    def _extract_attributes(self, batch: ObjectBatch) -> pd.DataFrame:
        ids = batch.objects["object_id"]
        seen = batch.objects[compute_membership_mask(ids, batch.accepted_views["object_id"])]
        labelled = apply_confirmed_labels(seen, self._confirmed_uses)
        return extract_object_attributes(labelled, self._classes)

    def _build_dataset(self, attributes: pd.DataFrame, views: pd.DataFrame) -> Dataset:
        embeddings = load_view_embeddings(views, self._storage.vector_cache, self._encoder)
        return build_map_dataset(attributes, embeddings, self._classes)

    def _sample_objects(self, batches: Iterable[ObjectBatch]) -> tuple[Dataset, pd.Index] | None:
        """Return a sample of the seen objects, and the ids of its representative subset.

        Objects are drawn by a hash of their ids, so the sample does not depend on the batches. The
        representative subset is drawn from all of them; the rest from the labelled, votes first.
        """
        objects = views = representative_ids = None
        for batch in batches:
            if len(batch.accepted_views):
                objects = pd.concat([objects, self._extract_attributes(batch)])
                objects = objects.iloc[
                    np.argsort(pd.util.hash_array(objects.index.to_numpy(object)))
                ]
                representative_ids = objects.index[:MAX_SAMPLE_SIZE]
                labelled_ids = objects.index[objects["label"].notna()]
                order = np.argsort(~labelled_ids.isin(self._confirmed_uses), kind="stable")
                objects = objects.loc[
                    representative_ids.union(labelled_ids[order[:MAX_SAMPLE_SIZE]])
                ]
                views = pd.concat([views, batch.accepted_views[_SAMPLED_COLUMNS]])
                views = views[compute_membership_mask(views["object_id"], objects.index)]
        if objects is None or views is None or representative_ids is None:
            return None
        views = views.sort_values("object_id", kind="stable")
        return self._build_dataset(objects.sort_index(), views), representative_ids.sort_values()
