"""An in-memory map with its scores and evidence, used by the web pages and the suggestions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from groundsight._typing import FloatArray
from groundsight.classification.label_agreement import compute_label_agreement
from groundsight.outputs.map_sampling import compute_bounding_circles
from groundsight.outputs.symbology import UNLISTED_COLOUR, compute_display_attributes
from groundsight.pictures.licences import find_private, find_shareable
from groundsight.schemas import compute_membership_mask
from groundsight.taxonomy import ClassSet

PICTURE_ATTRIBUTES = ["picture_id", "source", "licence", "url", "taken_at", "lon", "lat", "indoor"]
_OSM_ID_PATTERN = r"(?:node|way|relation)/[1-9]\d*"


@dataclass
class MapData:
    """The use table and its related tables. Objects are addressed by their row index in `uses`."""

    title: str
    attribution: str
    is_from_osm: bool
    is_synthetic: bool  # demo data, whose ids have OpenStreetMap's format but are not real
    classes: ClassSet
    uses: gpd.GeoDataFrame
    labels: pd.DataFrame  # object_id and LABEL_COLUMNS, as read from the object source
    scores: pd.DataFrame  # object_id and one column per class
    evidence: pd.DataFrame
    pictures: pd.DataFrame  # the PICTURE_ATTRIBUTES columns
    roads: gpd.GeoDataFrame

    def __post_init__(self) -> None:
        self.object_index = pd.Index(self.uses["object_id"])
        labels = (
            self.labels.set_index("object_id").reindex(self.object_index).reset_index(drop=True)
        )
        self.uses = self.uses.reset_index(drop=True).join(labels).assign(osm_label=labels["label"])

    @cached_property
    def class_styles(self) -> pd.DataFrame:
        """Title and colour by class name. Uses that are missing from the class set come last."""
        styles = {
            use_class.name: (use_class.title, use_class.colour)
            for use_class in self.classes.classes
        }
        for column in ("use", "final_use", "confirmed_use"):
            for name in self.uses[column].dropna().unique():
                styles.setdefault(name, (name, UNLISTED_COLOUR))
        return pd.DataFrame.from_dict(styles, orient="index", columns=["title", "colour"])

    @cached_property
    def accepted_views(self) -> pd.DataFrame:
        """The accepted views with their pictures' attributes, sorted by object `row` and `rank`."""
        accepted = self.evidence[self.evidence["counts"]]
        pictures = self.pictures.set_index("picture_id")
        attributes = pictures.drop(columns="licence").assign(
            shareable=find_shareable(pictures), private=find_private(pictures)
        )
        views = accepted.drop(columns=attributes.columns, errors="ignore").join(
            attributes, on="picture_id"
        )
        return views.assign(
            row=self.object_index.get_indexer(views["object_id"]),
            url=views["url"].where(views["url"].str.match(r"https?://", case=False, na=False)),
        ).sort_values(["row", "rank"], ignore_index=True)

    def find_indoor_views(self) -> pd.Series:
        """Return a mask over `accepted_views` of those whose picture may have been taken indoors.

        A picture is indoor if it is flagged so, or by `find_indoor_picture_ids`.
        """
        indoor_ids = find_indoor_picture_ids(self.evidence, self.uses)
        flagged = self.accepted_views["indoor"].fillna(False).astype(bool)
        return flagged | compute_membership_mask(self.accepted_views["picture_id"], indoor_ids)

    @cached_property
    def encoded_view_mask(self) -> NDArray[np.bool_]:
        """A mask of the objects that have an encoded view, whether accepted or not."""
        rows = self.object_index.get_indexer(self.evidence["object_id"])
        return np.isin(np.arange(len(self.uses)), rows)

    @cached_property
    def centre_coordinates(self) -> FloatArray:
        """The longitude and latitude of the centre of each object's bounding box."""
        return np.asarray(compute_bounding_circles(self.uses)[["lon", "lat"]])

    def set_confirmed_uses(self, confirmed: Mapping[str, str | None]) -> None:
        """Update `confirmed_use` from a mapping of object id to use, ignoring unknown ids."""
        rows = self.object_index.get_indexer(list(confirmed))
        names = np.array(list(confirmed.values()), object)
        self.uses.loc[rows[rows >= 0], "confirmed_use"] = names[rows >= 0]

    def compute_osm_id_mask(self, object_ids: pd.Series) -> pd.Series:
        """Return a mask of the OpenStreetMap ids, excluding user ids of the same format."""
        return object_ids.str.fullmatch(_OSM_ID_PATTERN) & self.is_from_osm

    def compute_display_attributes(self, rows: ArrayLike | slice = slice(None)) -> pd.DataFrame:
        """Return the int16 attributes by which a page styles and filters the objects at `rows`.

        `use` is an index into `class_styles`. `check` compares the confirmed use, if there is one,
        with the label.
        """
        uses = self.uses.iloc[rows]
        voted = uses[uses["confirmed_use"].notna()]
        agrees = uses["agrees_with_osm"].copy()
        agrees.loc[voted.index] = compute_label_agreement(
            voted["confirmed_use"], voted, self.classes
        )
        attributes = compute_display_attributes(uses.assign(agrees_with_osm=agrees))
        return attributes.assign(use=self.class_styles.index.get_indexer(attributes["use"])).astype(
            "int16"
        )


def find_indoor_picture_ids(views: pd.DataFrame, uses: pd.DataFrame) -> pd.Series:
    """Return the pictures with a view from inside a building, or a `room_score` not below 0.5."""
    building_ids = uses.loc[uses["kind"] == "building", "object_id"]
    is_inside = views["inside"] & compute_membership_mask(views["object_id"], building_ids)
    is_room = ~(views.reindex(columns=["room_score"])["room_score"] < 0.5)
    return views.loc[is_inside | is_room, "picture_id"]
