"""Recovery of an objects table's class set and source file from the `attrs` of `read_objects`."""

import logging
from pathlib import Path

import geopandas as gpd

from groundsight.errors import InputError
from groundsight.options import DEFAULT_CLASSES
from groundsight.taxonomy import ClassesInput, ClassSet, load_classes
from groundsight.taxonomy.loader import deserialize_classes

_LABEL_COLUMNS = ["label", "label_source", "other_labels"]

logger = logging.getLogger(__name__)


def resolve_classes(
    objects: gpd.GeoDataFrame, classes: ClassesInput | None
) -> tuple[gpd.GeoDataFrame, ClassSet]:
    """Return `objects` without the labels of other class sets, and the class set to use.

    That is `classes` if given, else the one that `objects` was read with, else the default.
    """
    if not (serialized := objects.attrs.get("classes")):
        class_set = load_classes(DEFAULT_CLASSES if classes is None else classes)
        return _match_labels(objects, class_set, strict=classes is None), class_set
    recorded = deserialize_classes(serialized)
    class_set = load_classes(recorded if classes is None else classes)
    if class_set.fingerprint != recorded.fingerprint:
        logger.warning(
            "Ignoring the labels of `objects`, which was read with another class set (%r). "
            "To use them, pass the same `classes` (%r) to read_objects().",
            recorded.name,
            class_set.name,
        )
        objects = objects.drop(columns=_LABEL_COLUMNS, errors="ignore")
    return objects, class_set


def _match_labels(
    objects: gpd.GeoDataFrame, classes: ClassSet, *, strict: bool
) -> gpd.GeoDataFrame:
    """Replace each label by its class name. Unknown labels raise if `strict`, else become null."""
    if "label" not in objects:
        return objects
    labels = objects["label"].astype("str")
    distinct = [label for label in labels.dropna().unique() if label.strip()]
    names = {label: use_class.name for label in distinct if (use_class := classes.find(label))}
    if unknown := ", ".join([repr(label) for label in distinct if label not in names][:5]):
        problem = f"`objects` has labels that are not in the class set {classes.name!r} ({unknown})"
        if strict:
            raise InputError(f"{problem}: pass `classes`, or drop the `label` column.")
        logger.warning("%s. They are ignored.", problem)
    return objects.assign(label=labels.map(names).astype("str"))


def find_source_file(objects: gpd.GeoDataFrame, *, needs_roads: bool) -> Path | None:
    """Return the map file that `objects` was read from, or None if it is unknown or gone.

    `needs_roads` is whether the rule "facade" depends on it. Then a deleted file raises InputError.
    """
    if not (source := objects.attrs.get("source")):
        if needs_roads:
            logger.warning(
                "The source file of `objects` is unknown, so the rule 'facade' treats every camera "
                "as on a road. Pass `roads` to restrict it."
            )
        return None
    if Path(source).exists():
        return Path(source)
    if needs_roads:
        raise InputError(
            f"The rule 'facade' reads roads from {source}, which no longer exists: "
            "pass `roads`, for example from read_roads()."
        )
    logger.warning("%s no longer exists, so estimates do not use its land use and points.", source)
    return None
