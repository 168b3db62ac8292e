"""The filter's checks. Their results do not depend on the order in which they run."""

from collections.abc import Callable

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groundsight._typing import BoolArray
from groundsight.models.cropping import FULL_IMAGE_BOX
from groundsight.picture_filter.content_scores import ContentScorer
from groundsight.picture_filter.duplicate_positions import (
    compute_duplicate_position_mask,
    compute_panorama_face_mask,
    compute_street_sequence_mask,
)
from groundsight.picture_filter.line_of_sight import (
    compute_building_in_range_mask,
    find_buildings_in_sight,
)
from groundsight.picture_filter.options import FilterOptions, Step
from groundsight.pictures.services import has_heading_lookup
from groundsight.schemas import SUBJECT_COLUMNS

type RowIndices = NDArray[np.intp]
type DroppedRows = dict[str, RowIndices]  # keyed by skip reason
type CheckFunction = Callable[[RowIndices], DroppedRows]

ATTRIBUTE_COLUMNS = {
    "similarity": "float64",
    "detector_score": "float64",  # of the best box that meets `min_size`, else of the best box
    "detector_size": "float64",
    "heading": "float64",  # only where it was fetched
    "object_id": "str",
    "distance_m": "float64",
    **dict.fromkeys(SUBJECT_COLUMNS, "float64"),
}


class PictureChecks:
    """The checks for one pictures table, and the attributes that they measure.

    Each `check_*` method takes row indices and returns the failing ones, keyed by skip reason.
    `pending_heading_mask` marks pictures whose heading has yet to be fetched from their service.
    """

    def __init__(
        self,
        pictures: pd.DataFrame,
        objects: gpd.GeoDataFrame | None,
        options: FilterOptions,
        scorer: ContentScorer,
    ) -> None:
        self._pictures, self._objects, self._options = pictures, objects, options
        self._scorer = scorer
        self._is_indoor = pictures["indoor"].to_numpy(bool, na_value=False)
        self._heading = pictures["heading"].to_numpy(np.float64, copy=True)
        self.pending_heading_mask = (
            np.isnan(self._heading) & ~self._is_indoor & has_heading_lookup(pictures)
        )
        self._is_sight_checked = np.zeros(len(pictures), bool)
        is_duplicate, is_street_level = (
            compute_duplicate_position_mask(pictures),
            compute_street_sequence_mask(pictures),
        )
        is_street_level |= compute_panorama_face_mask(pictures, is_duplicate & ~is_street_level)
        self._has_manual_position = is_duplicate & ~is_street_level
        is_panorama = (pictures["projection"] == "equirectangular").to_numpy()
        self._is_handheld_photo: BoolArray = ~is_street_level & ~is_panorama & ~self._is_indoor
        self._attribute_batches: dict[str, list[pd.Series]] = {
            name: [] for name in ATTRIBUTE_COLUMNS
        }

    def check_position(self, rows: RowIndices) -> DroppedRows:
        """Reject duplicate positions, except in street sequences and faces of one panorama."""
        return {"position_not_unique": rows[self._has_manual_position[rows]]}

    def check_known_heading(self, rows: RowIndices) -> DroppedRows:
        """Reject outdoor pictures without a heading, unless a heading lookup is pending."""
        is_missing = np.isnan(self._heading[rows]) & ~self._is_indoor[rows]
        return {"no_heading": rows[is_missing & ~self.pending_heading_mask[rows]]}

    def check_heading(self, rows: RowIndices) -> DroppedRows:
        """Fetch pending headings, then reject outdoor pictures that have none."""
        self._fetch_pending_headings(rows)
        return self.check_known_heading(rows)

    def check_known_line_of_sight(self, rows: RowIndices) -> DroppedRows:
        """Reject pictures with no building (or, with `labelled_only`, no labelled one) in sight.

        While a picture's heading lookup is pending, any building within range suffices.
        """
        range_m, pending_rows = self._options.max_distance_m, rows[self.pending_heading_mask[rows]]
        out_of_range_rows = pending_rows[
            ~compute_building_in_range_mask(
                self._objects, self._build_camera_table(pending_rows), range_m
            )
        ]
        rows = rows[~self.pending_heading_mask[rows] & ~self._is_sight_checked[rows]]
        self._is_sight_checked[rows] = True
        hits = find_buildings_in_sight(self._objects, self._build_camera_table(rows), range_m)
        self._record_attributes(hits)
        dropped = {
            "no_building_in_sight": np.append(out_of_range_rows, rows[~np.isin(rows, hits.index)])
        }
        if self._options.labelled_only and self._objects is not None:
            labelled = self._objects.loc[self._objects["label"].notna(), "object_id"]
            dropped["building_unlabelled"] = hits.index[~hits["object_id"].isin(labelled)].values
        return dropped

    def check_line_of_sight(self, rows: RowIndices) -> DroppedRows:
        """Fetch pending headings, then apply `check_known_line_of_sight`."""
        self._fetch_pending_headings(rows)
        return self.check_known_line_of_sight(rows)

    def check_similarity(self, rows: RowIndices) -> DroppedRows:
        """Reject outdoor pictures that are unreadable or below the similarity threshold."""
        rows = rows[~self._is_indoor[rows]]
        scores = self._scorer.compute_similarity(self._pictures.take(rows))
        self._record_attributes(scores.to_frame("similarity"))
        dissimilar_rows = scores.index[scores < self._options.thresholds.similarity].to_numpy(
            np.intp
        )
        return {"not_like_a_building": dissimilar_rows, **self._group_unreadable_rows(rows)}

    def check_detections(self, rows: RowIndices) -> DroppedRows:
        """Reject outdoor pictures that are unreadable or lack a box that meets the thresholds.

        The detector does not run on pictures whose prompt score is conclusive.
        """
        thresholds, uncertain_rows, rejected_rows = (
            self._options.thresholds,
            rows[~self._is_indoor[rows]],
            rows[:0],
        )
        if thresholds.sure is not None:
            scores = self._scorer.compute_prompt_scores(self._pictures.take(uncertain_rows))
            uncertain_rows = scores.index[scores < thresholds.sure].to_numpy(np.intp)
            if self._options.seeds:  # without seeds, `min_similarity` is the lower bound
                rejected_rows = uncertain_rows[scores[uncertain_rows] < 1 - thresholds.sure]
                uncertain_rows = np.setdiff1d(uncertain_rows, rejected_rows)
        boxes = self._scorer.detect_buildings(self._pictures.take(uncertain_rows))
        # Boxes that meet `min_size` come first; the stable sort keeps each group in score order.
        boxes = boxes.iloc[np.argsort(boxes["size"].to_numpy() < thresholds.size, kind="stable")]
        best_boxes = boxes[~boxes.index.duplicated()]
        is_detected = (best_boxes["score"] >= thresholds.score) & (
            best_boxes["size"] >= thresholds.size
        )
        self._record_attributes(best_boxes[["score", "size"]].add_prefix("detector_"))
        self._record_attributes(best_boxes.loc[is_detected, SUBJECT_COLUMNS])
        undetected_rows = np.append(rejected_rows, best_boxes.index[~is_detected])
        return {"no_building_detected": undetected_rows, **self._group_unreadable_rows(rows)}

    def collect_attributes(self, kept_rows: RowIndices, steps: list[Step]) -> pd.DataFrame:
        """Return the measured `ATTRIBUTE_COLUMNS`, indexed by row.

        Handheld photos among `kept_rows` get a subject box, by default the full image, provided
        that `steps` includes the line of sight and a content step.
        """
        columns = {
            name: pd.concat(batches) for name, batches in self._attribute_batches.items() if batches
        }
        attributes = (
            pd.DataFrame(columns).reindex(columns=list(ATTRIBUTE_COLUMNS)).astype(ATTRIBUTE_COLUMNS)
        )
        if Step.SIGHT not in steps or not {Step.SIMILARITY, Step.DETECTOR} & set(steps):
            kept_rows = kept_rows[:0]
        full_image_box = dict(zip(SUBJECT_COLUMNS, FULL_IMAGE_BOX, strict=True))
        subjects = attributes.loc[
            kept_rows[self._is_handheld_photo[kept_rows]], SUBJECT_COLUMNS
        ].fillna(full_image_box)
        return attributes.assign(**subjects)

    def _fetch_pending_headings(self, rows: RowIndices) -> None:
        rows = rows[self.pending_heading_mask[rows]]
        if len(rows):
            headings = self._scorer.source_client.fetch_headings(self._pictures.take(rows))
            self._heading[rows], self.pending_heading_mask[rows] = headings, False
            self._record_attributes(headings.to_frame("heading"))

    def _build_camera_table(self, rows: RowIndices) -> pd.DataFrame:
        cameras = self._pictures[["lon", "lat", "indoor"]].take(rows)
        return cameras.assign(heading=self._heading[rows])

    def _record_attributes(self, attributes: pd.DataFrame) -> None:
        for name, values in attributes.items():
            self._attribute_batches[str(name)].append(values)

    def _group_unreadable_rows(self, rows: RowIndices) -> DroppedRows:
        reasons = pd.Series(self._scorer.unreadable_reasons, dtype="str")
        reasons = reasons[reasons.index.isin(rows)]
        return {
            str(reason): group.index.to_numpy(np.intp) for reason, group in reasons.groupby(reasons)
        }
