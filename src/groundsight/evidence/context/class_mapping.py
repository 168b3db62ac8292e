"""Expressing the shipped model's classes in another class set."""

import numpy as np

from groundsight._typing import FloatArray, IndexArray
from groundsight.evidence.context.model import (
    CLASS_GROUPS,
    CLASS_NAMES,
    GROUP_NAMES,
    URBAN_CLASSES,
)
from groundsight.taxonomy import ClassSet, UseClass

UNMAPPED = -1

_MINIMUM_TAG_SHARE = 0.6  # of a shipped class's tags that occur in the other class set


def map_shipped_classes(classes: ClassSet) -> IndexArray | None:
    """Return the index among the building classes of `classes` for each of `CLASS_NAMES`.

    A shipped class without a counterpart gets `UNMAPPED`. Return None if the shipped model does not
    fit: it would never predict one of `classes`, or they omit a group other than outbuildings.
    """
    targets = classes.for_kind("building")
    sources = {use.name: use for use in URBAN_CLASSES.classes}
    indices = np.array(
        [
            _find_counterpart(sources[name], GROUP_NAMES[group], targets)
            for name, group in zip(CLASS_NAMES, CLASS_GROUPS, strict=True)
        ]
    )
    mapped_groups = {GROUP_NAMES[group] for group in CLASS_GROUPS[indices != UNMAPPED]}
    has_all_groups = mapped_groups >= set(GROUP_NAMES) - {"outbuilding"}
    return indices if has_all_groups and set(indices) >= set(range(len(targets))) else None


def _find_counterpart(source: UseClass, group: str, targets: tuple[UseClass, ...]) -> int:
    """Match by class name, else by shared tags, else by a class that is named after `group`."""
    names = [use.name for use in targets]
    if source.name in names:
        return names.index(source.name)
    counts = np.array([len({*source.tags} & {*use.tags}) for use in targets])
    if counts.any():
        is_unambiguous = counts.max() >= _MINIMUM_TAG_SHARE * counts.sum()
        return int(counts.argmax()) if is_unambiguous else UNMAPPED
    return names.index(group) if group in names else UNMAPPED


def convert_probabilities(probabilities: FloatArray, class_indices: IndexArray) -> FloatArray:
    """Sum the columns for `CLASS_NAMES` by `class_indices`; unmapped ones are spread evenly."""
    class_count = class_indices.max() + 1
    converted = np.zeros((len(probabilities), class_count))
    # Not a matrix product, whose rounding depends on the number of rows.
    for column, index in zip(probabilities.T, class_indices, strict=True):
        if index == UNMAPPED:
            converted += column[:, None] / class_count
        else:
            converted[:, index] += column
    return converted
