"""The input and output types of all classification methods."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groundsight._typing import IndexArray
from groundsight.errors import InputError
from groundsight.evidence.street.extractor import ViewEmbeddings
from groundsight.taxonomy import ClassSet

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """Objects with their labels, views and view embeddings."""

    classes: ClassSet
    objects: pd.DataFrame  # indexed by object_id: label and kind (null if unknown), lon, lat
    # Both view tables have at least object_id, path, key, and `picture`, which is equal for copies
    # of a picture.
    views: pd.DataFrame  # all candidate views; used by the CNN baselines
    view_embeddings: ViewEmbeddings  # the accepted views; used by the head and zero-shot

    def select_objects(self, ids: pd.Index, disjoint_from: Dataset | None = None) -> Dataset:
        """Return the subset `ids`, without views whose picture also occurs in `disjoint_from`."""
        view_mask = self.views["object_id"].isin(ids)
        embedding_mask = self.view_embeddings.views["object_id"].isin(ids)
        if disjoint_from is not None:
            view_mask &= ~compute_shared_picture_mask(self.views, disjoint_from.views)
            embedding_mask &= ~compute_shared_picture_mask(
                self.view_embeddings.views, disjoint_from.view_embeddings.views
            )
        embeddings = replace(
            self.view_embeddings,
            views=self.view_embeddings.views[embedding_mask],
            vectors=self.view_embeddings.vectors[embedding_mask.to_numpy()],
        )
        return Dataset(self.classes, self.objects.loc[ids], self.views[view_mask], embeddings)

    def get_class_indices(self, ids: pd.Index | pd.Series) -> IndexArray:
        """Return the index in `classes.names` of each object's label, or -1 if it has none."""
        labels = self.objects.loc[ids, "label"]
        return np.asarray(pd.Index(self.classes.names).get_indexer(labels), np.intp)


class Prediction(NamedTuple):
    """Score tables with one column per class. Each row sums to 1."""

    objects: pd.DataFrame  # indexed by object_id
    views: pd.DataFrame  # single-view scores, indexed like the views that the method uses


def compute_allowed_class_mask(kinds: pd.Series, classes: ClassSet) -> NDArray[np.bool_]:
    """Return an (object, class) mask of the classes that apply to each object's kind.

    A null kind, as in a labelled table, allows every class.
    """
    return np.column_stack([kinds.isna() | kinds.isin(use.applies_to) for use in classes.classes])


def compute_shared_picture_mask(views: pd.DataFrame, other_views: pd.DataFrame) -> pd.Series:
    """Return a mask of the `views` whose picture or path also occurs in `other_views`."""
    return views["picture"].isin(other_views["picture"]) | views["path"].isin(
        other_views["path"].dropna()
    )


def select_trainable_ids(objects: pd.DataFrame) -> pd.Index:
    """Return the ids of labelled objects whose class has a second example to hold out."""
    labels = objects["label"].dropna()
    return labels.index[labels.duplicated(keep=False)]


def require_trainable_ids(data: Dataset, source: object) -> pd.Index:
    """Return the trainable ids, and log a warning about classes with only one example.

    Raise InputError, naming `source`, if fewer than two classes remain.
    """
    ids = select_trainable_ids(data.objects)
    class_names = sorted(data.objects.loc[ids, "label"].unique())
    singleton_classes = ", ".join(sorted(data.objects["label"].drop(ids).dropna()))
    if len(class_names) < 2:
        class_summary = f"only one class, {class_names[0]}," if class_names else "no class"
        note = f" (one example only: {singleton_classes})" if singleton_classes else ""
        raise InputError(
            f"{source} has {class_summary} with two or more labelled objects in view{note}. "
            "Label at least two objects in each of two classes."
        )
    if singleton_classes:
        logger.warning(
            "Classes with only one example are excluded (%s). Label a second object of each.",
            singleton_classes,
        )
    return ids
