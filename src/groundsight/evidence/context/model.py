"""The shipped model of use and levels, and its file format.

It is trained on data © OpenStreetMap contributors, ODbL 1.0, by `benchmarks/context_training.py`.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from groundsight._typing import FloatArray, IndexArray
from groundsight.errors import ModelError
from groundsight.evidence.context.columns import FEATURE_COLUMNS
from groundsight.evidence.context.forest import Forest, Matrix, predict_scores
from groundsight.taxonomy import load_classes

# The building classes of `urban` in the order of the model's outputs, which is by group.
CLASS_NAMES = (
    *("residential", "shop", "food", "office", "hotel", "fuel", "post_office"),
    *("industrial", "agricultural", "educational", "hospital", "religious", "government"),
    *("heritage", "sports", "transport", "parking", "outbuilding"),
)
URBAN_CLASSES = load_classes("urban")
_GROUP_BY_CLASS = URBAN_CLASSES.groups
GROUP_NAMES = tuple(dict.fromkeys(_GROUP_BY_CLASS[name] for name in CLASS_NAMES))
CLASS_GROUPS = np.array([GROUP_NAMES.index(_GROUP_BY_CLASS[name]) for name in CLASS_NAMES])
MODEL_PATH = Path(__file__).with_name("model.npz")
CREDIT = "Trained on data © OpenStreetMap contributors, ODbL 1.0."

_FOREST_NAMES = ("groups", "classes", "levels")
# Small footprints are rarely labelled unless they are special, such as kiosks and shrines. The
# outbuilding score is therefore raised, linearly between these areas in m².
_SMALL_AREAS_M2, _SMALL_BONUSES = (14.0, 22.0), (3.0, 0.0)


@dataclass(frozen=True)
class ContextModel:
    """Forests for the `urban` class set.

    Attributes:
        groups: Logits of `GROUP_NAMES`.
        classes: Logits of `CLASS_NAMES`, comparable only within a group.
        levels: Natural logarithm of the median number of levels.
    """

    groups: Forest
    classes: Forest
    levels: Forest


def save_model(model: ContextModel, path: Path) -> None:
    """Write `model` to `path` as compressed NumPy arrays, without pickle."""
    arrays = {
        f"{name}.{field}": array
        for name in _FOREST_NAMES
        for field, array in getattr(model, name)._asdict().items()
    }
    np.savez_compressed(
        path,
        allow_pickle=False,
        columns=FEATURE_COLUMNS,
        names=CLASS_NAMES,
        credit=CREDIT,
        **arrays,
    )


@functools.cache
def load_model(path: Path = MODEL_PATH) -> ContextModel:
    """Read the model at `path`, by default the shipped one.

    Raises:
        ModelError: If it was trained on other feature columns or classes.
    """
    with np.load(path, allow_pickle=False) as arrays:
        if (tuple(arrays["columns"]), tuple(arrays["names"])) != (FEATURE_COLUMNS, CLASS_NAMES):
            raise ModelError(
                f"The context model {path} has other feature columns or classes than this "
                "version. Reinstall groundsight, or retrain it as docs/context.md describes."
            )
        forests = (
            Forest(*(arrays[f"{name}.{field}"] for field in Forest._fields))
            for name in _FOREST_NAMES
        )
        return ContextModel(*forests)


def predict_group_scores(model: ContextModel, matrix: Matrix) -> FloatArray:
    """Return the logits of `GROUP_NAMES` for each row of `matrix`."""
    scores = predict_scores(model.groups, matrix)
    scores[:, GROUP_NAMES.index("outbuilding")] += compute_size_bonus(matrix)
    return scores


def compute_size_bonus(matrix: Matrix) -> FloatArray:
    """Return the term that a small footprint adds to the outbuilding logit, for each row."""
    areas_m2 = matrix[:, FEATURE_COLUMNS.index("area_m2")]
    return np.asarray(np.interp(areas_m2, _SMALL_AREAS_M2, _SMALL_BONUSES))


def mask_other_groups(class_scores: FloatArray, class_indices: IndexArray) -> FloatArray:
    """Return `class_scores` with each row's classes outside its label's group made impossible."""
    return np.where(CLASS_GROUPS[class_indices, None] == CLASS_GROUPS, class_scores, -50.0)


def combine_scores(group_scores: FloatArray, class_scores: FloatArray) -> FloatArray:
    """Return log P(group) + log P(class | group) for `CLASS_NAMES`, from the logits of both."""
    result = np.asarray(log_softmax(group_scores, axis=1)[:, CLASS_GROUPS])
    for group in range(len(GROUP_NAMES)):
        is_member = group == CLASS_GROUPS
        result[:, is_member] += log_softmax(class_scores[:, is_member], axis=1)
    return result


def sum_groups(log_probabilities: FloatArray) -> FloatArray:
    """Return the probabilities of `GROUP_NAMES` from log-probabilities of `CLASS_NAMES`."""
    starts = np.searchsorted(CLASS_GROUPS, np.arange(len(GROUP_NAMES)))
    return np.add.reduceat(np.exp(log_probabilities), starts, axis=1)
