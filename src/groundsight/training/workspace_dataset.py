"""Building a data set from a map's objects, labels and views."""

import logging
from collections.abc import Mapping

import geopandas as gpd
import numpy as np
import pandas as pd

from groundsight.evidence.street.cropping import add_crop_keys
from groundsight.evidence.street.extractor import ViewEmbeddings
from groundsight.evidence.street.view_embedder import PictureFetcher, fetch_missing_pictures
from groundsight.io.fingerprints import compute_digest
from groundsight.models.encoder import Encoder
from groundsight.schemas import compute_membership_mask
from groundsight.taxonomy import ClassSet
from groundsight.training.crop_cache import select_readable_views
from groundsight.training.dataset import Dataset, compute_allowed_class_mask

logger = logging.getLogger(__name__)

VOTE_LABEL_SOURCE = "vote"


def apply_confirmed_labels(
    objects: gpd.GeoDataFrame, confirmed_uses: Mapping[str, str]
) -> gpd.GeoDataFrame:
    """Return `objects` with the voters' classes, which are by object_id, as their labels."""
    confirmed = objects["object_id"].map(confirmed_uses).astype("str")
    return objects.assign(
        label=confirmed.fillna(objects["label"]),
        label_source=objects["label_source"].mask(confirmed.notna(), VOTE_LABEL_SOURCE),
    )


def extract_object_attributes(objects: gpd.GeoDataFrame, classes: ClassSet) -> pd.DataFrame:
    """Return `label`, `kind`, `lon` and `lat` by object_id. Labels unfit for training are null."""
    objects = objects.set_index("object_id").sort_index()
    bounds = objects.bounds
    class_indices = pd.Index(classes.names).get_indexer(objects["label"])
    allowed_classes = compute_allowed_class_mask(objects["kind"], classes)
    is_allowed = (class_indices >= 0) & allowed_classes[np.arange(len(objects)), class_indices]
    # A shop under flats has two correct classes, so it is an example of neither.
    is_single_use = objects["other_labels"].isna() | (objects["label_source"] == VOTE_LABEL_SOURCE)
    return pd.DataFrame(
        {
            "label": objects["label"].where(is_allowed & is_single_use),
            "kind": objects["kind"],
            "lon": (bounds["minx"] + bounds["maxx"]) / 2,
            "lat": (bounds["miny"] + bounds["maxy"]) / 2,
        }
    )


def build_map_dataset(
    attributes: pd.DataFrame, embeddings: ViewEmbeddings, classes: ClassSet
) -> Dataset:
    """Return a data set of those rows of `attributes` that have views among `embeddings`."""
    views = _add_picture_column(embeddings.views)
    objects = attributes[compute_membership_mask(attributes.index, views["object_id"])]
    return Dataset(classes, objects, views, ViewEmbeddings(views, embeddings.vectors))


def _add_picture_column(views: pd.DataFrame) -> pd.DataFrame:
    return views.assign(picture=views["path"].fillna(views["picture_id"]))


def select_candidate_views(
    object_ids: pd.Index, candidates: pd.DataFrame, encoder: Encoder
) -> pd.DataFrame:
    """Return all candidate views of `object_ids`, occluded or not, with their crop keys."""
    is_selected = compute_membership_mask(candidates["object_id"], object_ids)
    views = candidates[is_selected].reset_index(drop=True)
    return add_crop_keys(_add_picture_column(views), views, encoder)


def select_croppable_views(
    views: pd.DataFrame, encoder: Encoder, fetch_pictures: PictureFetcher | None
) -> pd.DataFrame:
    """Return the views whose pictures can be fetched and decoded, and log how many cannot."""
    fetched, _ = fetch_missing_pictures(views, encoder.checkpoint.side_px, fetch_pictures)
    readable, _ = select_readable_views(fetched)
    if dropped_count := len(views) - len(readable):
        logger.warning(
            "%d of %d views are left out, as their pictures cannot be read.",
            dropped_count,
            len(views),
        )
    # CNN features are cached per machine, where a picture_id alone does not identify a picture.
    keys = zip(readable["picture"], readable["key"], strict=True)
    return readable.assign(key=[compute_digest(pair) for pair in keys])
