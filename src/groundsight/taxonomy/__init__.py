"""Land-use classes, and the TOML files that define them."""

from groundsight.taxonomy.class_set import ClassSet, ObjectKind, UseClass, normalize_class_name
from groundsight.taxonomy.loader import BUILT_IN_CLASS_SETS, ClassesInput, load_classes

__all__ = [
    "BUILT_IN_CLASS_SETS",
    "ClassSet",
    "ClassesInput",
    "ObjectKind",
    "UseClass",
    "load_classes",
    "normalize_class_name",
]
