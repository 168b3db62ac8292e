"""Symbology shared by the QGIS style, the figures and the web map.

Defines each object's display category, the legend entries, the fixed colours, the road widths and
the wording for confidence.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from PIL import ImageColor

from groundsight._typing import FloatArray
from groundsight.taxonomy import ClassSet

CATEGORY_COLUMNS = ["use", "status", "percent", "check"]
# The object count per combination of CATEGORY_COLUMNS.
type CategoryCounts = Counter[tuple[str, int, int, int]]


class DisplayStatus(IntEnum):
    """The source of an object's displayed use. The values must match layers.js."""

    NO_USE = 0
    ESTIMATED = 1  # from map context alone
    UNCERTAIN = 2  # from pictures, below the confidence threshold
    MAPPED = 3  # from pictures
    LABELLED = 4
    CONFIRMED = 5


class LabelAgreement(IntEnum):
    """The result of comparing a mapped use with the label. The values must match layers.js."""

    NONE = 0
    AGREES = 1
    DISAGREES = 2
    UNLABELLED = 3


class FillStyle(StrEnum):
    """The ways in which the figures and the QGIS style draw a use, in legend order."""

    KNOWN = "known"
    MAPPED = "mapped"
    UNCERTAIN = "uncertain"
    ESTIMATED = "estimated"


FILL_STYLES: dict[int, FillStyle] = {
    DisplayStatus.CONFIRMED: FillStyle.KNOWN,
    DisplayStatus.LABELLED: FillStyle.KNOWN,
    DisplayStatus.MAPPED: FillStyle.MAPPED,
    DisplayStatus.UNCERTAIN: FillStyle.UNCERTAIN,
    DisplayStatus.ESTIMATED: FillStyle.ESTIMATED,
}


@dataclass
class LegendEntry:
    """One use in the legend. `disputed_count` of its known objects have contradicting pictures."""

    name: str
    title: str
    colour: str
    counts: Counter[FillStyle] = field(default_factory=Counter)
    disputed_count: int = 0


def compute_seen_mask(uses: pd.DataFrame) -> pd.Series:
    """Return a mask of the objects that a picture shows or votes confirm."""
    return uses["use"].notna() | uses["confirmed_use"].notna()


def compute_display_attributes(uses: pd.DataFrame) -> pd.DataFrame:
    """Return the attributes by which each object is styled, filtered and counted.

    `use` is the displayed class name, or "" if there is none. The int16 columns are `status`
    (`DisplayStatus`), `percent` (confidence), `check` (`LabelAgreement`), `site` and `seen` (0 or
    1). `confirmed_use` overrides `final_use`, since a live vote updates only the former.
    """
    confirmed, source = uses["confirmed_use"].notna(), uses["final_use_source"]
    confident, agrees = confirmed | (uses["status"] == "mapped"), uses["agrees_with_osm"]
    status = _select_code(
        {
            DisplayStatus.CONFIRMED: confirmed,
            DisplayStatus.NO_USE: uses["final_use"].isna(),
            DisplayStatus.ESTIMATED: source == "context",
            DisplayStatus.LABELLED: source != "picture",
            DisplayStatus.MAPPED: confident,
        },
        DisplayStatus.UNCERTAIN,
    )
    check = _select_code(
        {
            LabelAgreement.UNLABELLED: confident & uses["osm_label"].isna(),
            LabelAgreement.NONE: ~confident | agrees.isna(),
            LabelAgreement.AGREES: agrees.fillna(False).astype(bool),
        },
        LabelAgreement.DISAGREES,
    )
    # A disputed label takes the predicted confidence, so that disputes can be filtered by it.
    confidence = uses["final_confidence"].mask(status >= DisplayStatus.LABELLED, 1)
    confidence = confidence.mask(is_disputed(status, check), uses["confidence"])
    columns = {
        "status": status,
        "percent": floor_to_percent(confidence.fillna(0)),
        "check": check,
        "site": uses["kind"] == "site",
        "seen": compute_seen_mask(uses),
    }
    use = uses["final_use"].mask(confirmed, uses["confirmed_use"]).fillna("")
    return pd.DataFrame(columns, uses.index).astype("int16").assign(use=use)


def _select_code(conditions: dict[int, pd.Series], default: int) -> NDArray[np.int_]:
    """Return, per row, the key of the first condition that holds."""
    return np.select(list(conditions.values()), list(conditions), default)


def is_disputed(status: ArrayLike, check: ArrayLike) -> NDArray[np.bool_]:
    """Return whether the displayed use is a label that the pictures confidently contradict."""
    is_labelled = np.equal(status, DisplayStatus.LABELLED)
    return np.asarray(is_labelled & np.equal(check, LabelAgreement.DISAGREES))


def find_extent_objects(attributes: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a mask of the objects that set a map's extent, from their display `attributes`.

    Unseen sites are excluded, because a forest or a lake can reach far beyond the mapped area.
    """
    has_use = attributes["status"] != DisplayStatus.NO_USE
    return np.asarray((attributes["seen"] == 1) | (has_use & (attributes["site"] == 0)))


def count_display_categories(uses: pd.DataFrame) -> CategoryCounts:
    """Return the number of objects per combination of `CATEGORY_COLUMNS`."""
    return count_categories(compute_display_attributes(uses))


def count_categories(attributes: pd.DataFrame) -> CategoryCounts:
    """Return `count_display_categories` for display `attributes` that are already computed."""
    return Counter(attributes.value_counts(CATEGORY_COLUMNS, sort=False).to_dict())


def build_legend_entries(category_counts: CategoryCounts, classes: ClassSet) -> list[LegendEntry]:
    """Return one entry per use in `category_counts`, in descending order of frequency."""
    styles = {use_class.name: (use_class.title, use_class.colour) for use_class in classes.classes}
    entries = {
        name: LegendEntry(name, *styles.get(name, (name, UNLISTED_COLOUR)))
        for name in sorted({name for name, *_ in category_counts if name})
    }
    for (name, status, _, check), count in category_counts.items():
        if name:
            entries[name].counts[FILL_STYLES[status]] += count
            entries[name].disputed_count += count * bool(is_disputed(status, check))
    return sorted(entries.values(), key=lambda entry: -entry.counts.total())


def floor_to_percent(fractions: ArrayLike) -> FloatArray:
    """Return `fractions` as whole percentages, rounded down so that 49.9 is never shown as 50."""
    return np.asarray(np.floor(np.asarray(fractions, float) * 100 + 1e-4))


UNSEEN_FILL = "#e2e2e0"
UNSEEN_OUTLINE = "#c4c4c2"
UNLISTED_COLOUR = "#6b6b6b"  # for a voted class that is no longer in the class set

_ROAD_WIDTHS_M = {
    **dict.fromkeys(["motorway", "trunk", "primary"], 11.0),
    **dict.fromkeys(["secondary", "tertiary"], 8.0),
    **dict.fromkeys(["residential", "unclassified", "living_street", "pedestrian"], 5.0),
}
_PATH_WIDTH_M = 1.5
_CONFIDENCE_NOTES = {
    "score": "Confidence is an uncalibrated score from 0 to 1, not the chance of being right.",
    "probability": "Confidence is a probability, calibrated on labelled objects.",
}


def compute_tint(colour: str) -> str:
    """Return the pale fill of an estimated use. Grey, unlike white, leaves yellow visible."""
    return _blend_colours(colour, "#ebebe8", 0.38)


def compute_tint_outline(colour: str) -> str:
    """Return the outline of an estimated use, which is lighter than that of other sources."""
    return _blend_colours(colour, "#b4b4b0", 0.4)


def _blend_colours(colour: str, base: str, fraction: float) -> str:
    channels = [ImageColor.getrgb(value)[:3] for value in (colour, base)]
    blend = np.average(channels, axis=0, weights=[fraction, 1 - fraction])
    return "#" + blend.round().astype(np.uint8).tobytes().hex()


def get_confidence_kind(uses: pd.DataFrame) -> str:
    """Return "probability" if every confidence in `uses` is calibrated, otherwise "score"."""
    kinds = set(uses["confidence_kind"].dropna().unique())
    return "probability" if kinds == {"probability"} else "score"


def get_confidence_note(uses: pd.DataFrame) -> str:
    """Return a sentence that explains the confidence values in `uses`."""
    return _CONFIDENCE_NOTES[get_confidence_kind(uses)]


def get_road_widths_m(highways: pd.Series) -> pd.Series:
    """Return the drawing width in metres for each OpenStreetMap `highway` value."""
    return highways.map(_ROAD_WIDTHS_M).fillna(_PATH_WIDTH_M).astype(float)
