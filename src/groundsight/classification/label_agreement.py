"""Comparison of predicted uses with the labels from the objects' source, such as OSM."""

import pandas as pd

from groundsight.taxonomy import ClassSet

LABEL_COLUMNS = ["label", "label_source", "other_labels"]
_APARTMENTS_TAG = "building=apartments"


def is_use_among_labels(use: str | None, label: str | None, other_labels: str | None) -> bool:
    """Return whether `use` equals `label` or one of the semicolon-separated `other_labels`."""
    return use == label or use in (other_labels or "").split(";")


def compute_label_agreement(uses: pd.Series, objects: pd.DataFrame, classes: ClassSet) -> pd.Series:
    """Return a nullable boolean per row of `objects`, which must have the `LABEL_COLUMNS`.

    It is null if the use or the label is missing, or if a residential use has a point label.
    """
    # A shop node inside an untagged building does not rule out apartments on the upper floors.
    residential_classes = [
        use_class.name for use_class in classes.classes if _APARTMENTS_TAG in use_class.tags
    ]
    is_inconclusive = (objects["label_source"] == "point") & uses.isin(residential_classes)
    is_comparable = uses.notna() & objects["label"].notna() & ~is_inconclusive
    columns = (uses, objects["label"], objects["other_labels"].fillna(""))
    agreement = pd.Series(pd.NA, objects.index, "boolean")
    agreement[is_comparable] = list(
        map(
            is_use_among_labels,
            *(column[is_comparable].tolist() for column in columns),
            strict=True,
        )
    )
    return agreement
