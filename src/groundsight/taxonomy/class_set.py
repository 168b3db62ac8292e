"""The resolved and validated data model of a class set."""

import hashlib
import re
import unicodedata
from typing import Literal

from pydantic import BaseModel, ConfigDict

MAX_CLASSES = 240  # the size of the default palette

ObjectKind = Literal["building", "site"]
LabellingRule = Literal["tags-first", "name-first", "tags-agree"]

# By name rather than in urban.toml, so that they also hold for the class sets of stored models.
_BUILT_IN_GROUPS = {
    **dict.fromkeys(["shop", "food", "office", "hotel", "fuel", "post_office"], "commercial"),
    "agricultural": "industrial",
    **dict.fromkeys(["educational", "hospital", "religious", "government", "heritage"], "civic"),
    **dict.fromkeys(["sports", "transport", "parking"], "civic"),
}


def normalize_class_name(text: str) -> str:
    """Return a class name's comparison key: "Post Office" and "post-office" give post_office."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", text).strip().casefold())


def get_default_group(class_name: str) -> str:
    """Return the group of a class that names none: the built-in one, else `class_name`."""
    return _BUILT_IN_GROUPS.get(class_name, class_name)


class UseClass(BaseModel):
    """One land-use class: its legend entry, its text prompts and the OSM tags that label it."""

    model_config = ConfigDict(frozen=True)

    name: str
    title: str
    colour: str  # #rrggbb
    prompts: tuple[str, ...]  # noun phrases, such as "a bungalow"
    weight: float = 1.0  # prior weight that multiplies the class's score
    tags: tuple[str, ...] = ()  # key=value or key=*
    keywords: tuple[str, ...] = ()
    applies_to: tuple[ObjectKind, ...] = ("building",)
    group: str | None = None  # see `ClassSet.groups`


class ClassSet(BaseModel):
    """The classes of one map, in legend order."""

    model_config = ConfigDict(frozen=True)

    name: str
    classes: tuple[UseClass, ...]
    labelling: LabellingRule = "tags-first"

    @property
    def names(self) -> tuple[str, ...]:
        """The class names, in legend order."""
        return tuple(use.name for use in self.classes)

    @property
    def fingerprint(self) -> str:
        """A hash of the whole class set."""
        # Unset fields are left out, so that adding an optional field changes no fingerprint.
        return hashlib.sha256(self.model_dump_json(exclude_none=True).encode()).hexdigest()[:16]

    @property
    def groups(self) -> dict[str, str]:
        """The group of each class: its own `group`, else the built-in one, else its name."""
        return {use.name: use.group or get_default_group(use.name) for use in self.classes}

    @property
    def kinds(self) -> list[str]:
        """The object kinds that at least one class applies to."""
        return [kind for kind in ("building", "site") if self.for_kind(kind)]

    def for_kind(self, kind: str) -> tuple[UseClass, ...]:
        """Return the classes that apply to objects of `kind`, "building" or "site"."""
        return tuple(use for use in self.classes if kind in use.applies_to)

    def find(self, label: str) -> UseClass | None:
        """Return the class whose normalized name, or else title, matches `label`, or None."""
        key = normalize_class_name(label)
        by_name = (use for use in self.classes if normalize_class_name(use.name) == key)
        by_title = (use for use in self.classes if normalize_class_name(use.title) == key)
        return next(by_name, None) or next(by_title, None)
