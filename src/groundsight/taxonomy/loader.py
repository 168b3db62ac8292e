"""Loading of class files, and resolution of their defaults from the built-in classes."""

import colorsys
import functools
import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from groundsight.errors import InputError
from groundsight.io.text_encoding import detect_encoding
from groundsight.options import create_type_error
from groundsight.taxonomy.class_set import (
    ClassSet,
    ObjectKind,
    UseClass,
    get_default_group,
    normalize_class_name,
)
from groundsight.taxonomy.schema import ClassEntry, ClassFile, format_validation_error

BUILT_IN_CLASS_SETS = ("urban", "landuse16", "function3")
MAX_FILE_BYTES = 1_000_000
MAX_DOTS_PER_LINE = 100  # tomllib's memory grows with the square of a dotted key's length

_TITLE_ONLY_WEIGHT = 6.0  # a lone title prompt weighs as much as an urban class's prompts
_DATA_DIRECTORY = Path(__file__).parent
_CURLY_QUOTES = re.compile("[\u201c-\u201f\xab\xbb]|(?<!\\w)[\u2018\u201a]|[\u2018\u2019](?!\\w)")
_LAND_KEYS = ("landuse=", "leisure=", "natural=")


type ClassesInput = str | os.PathLike[str] | ClassSet | Sequence[str]


def load_classes(classes: ClassesInput = "urban") -> ClassSet:
    """Load a built-in class set or a TOML class file.

    Args:
        classes: "urban", "landuse16" or "function3", the path of a class file, a list of class
            names, or a ClassSet, which is returned unchanged.

    Returns:
        The class set, with defaults filled in for all keys that the file omits.

    Raises:
        InputError: The file is missing, unreadable, too large or invalid.
    """
    if isinstance(classes, ClassSet):
        return classes
    if isinstance(classes, str) and classes.lower() in BUILT_IN_CLASS_SETS:
        return _load_built_in(classes.lower())
    if isinstance(classes, list | tuple):
        file = _validate_class_names(classes, "`classes`")
        return _resolve_class_set(file, Path("custom"), _load_built_in("urban").classes)
    if not isinstance(classes, str | os.PathLike):
        expected = "a class set or its name, the path of a class file, or a list of class names"
        raise create_type_error("classes", classes, expected)
    path = Path(classes).expanduser()
    if not path.is_file():
        raise InputError(
            f"`classes` (`--classes`) must be an existing TOML file or one of "
            f"{', '.join(BUILT_IN_CLASS_SETS)}, got {str(path)!r}."
        )
    return _resolve_class_set(_parse_class_file(path), path, _load_built_in("urban").classes)


def serialize_classes(classes: ClassSet) -> str:
    """Return the name of an unmodified built-in class set, else the whole set as JSON."""
    if classes.name in BUILT_IN_CLASS_SETS and classes == _load_built_in(classes.name):
        return classes.name
    return classes.model_dump_json()


def deserialize_classes(text: str) -> ClassSet:
    """Return the class set for a result of `serialize_classes`, or for the path of a class file."""
    return ClassSet.model_validate_json(text) if text.startswith('{"') else load_classes(text)


def build_class_set(names: Iterable[str], set_name: str) -> ClassSet:
    """Build a class set from `names`; each inherits from the built-in class of its name, if any.

    The weights give all classes the same prior, whatever their number of prompts. Raises InputError
    for an invalid or duplicate name.
    """
    file = _validate_class_names(names, set_name)
    built_in = tuple(
        use for name in reversed(BUILT_IN_CLASS_SETS) for use in _load_built_in(name).classes
    )
    class_set = _resolve_class_set(file, Path(set_name), built_in)
    classes = []
    for use in class_set.classes:
        # A broad class such as `commercial` loses the prompts of a narrower one such as `hotel`.
        narrower = [other for other in class_set.classes if {*other.prompts} < {*use.prompts}]
        narrower_prompts = {text for other in narrower for text in other.prompts}
        prompts = tuple(text for text in use.prompts if text not in narrower_prompts) or (
            use.title,
        )
        classes.append(use.model_copy(update={"prompts": prompts, "weight": 1 / len(prompts)}))
    return class_set.model_copy(update={"classes": tuple(classes)})


def _validate_class_names(names: Iterable[str], source_name: str) -> ClassFile:
    try:
        return ClassFile.model_validate({"classes": list(names)})
    except ValidationError as error:
        raise InputError(f"{source_name}: {format_validation_error(error)}.") from error


@functools.cache
def _load_built_in(name: str) -> ClassSet:
    path = _DATA_DIRECTORY / f"{name}.toml"
    file = ClassFile.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
    if name != "urban":
        return _resolve_class_set(file, path, _load_built_in("urban").classes)
    prompts = tomllib.loads((_DATA_DIRECTORY / "prompts.toml").read_text(encoding="utf-8"))
    for class_name, entry in file.classes.items():
        entry.prompts = tuple(prompts[class_name])
    return _resolve_class_set(file, path, ())


def _parse_class_file(path: Path) -> ClassFile:
    try:
        return ClassFile.model_validate(_parse_toml(_read_class_file_text(path)))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check its permissions.") from error
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from error
    except RecursionError:
        raise InputError(f"{path} is nested too deeply for a class file; check the path.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}; correct the syntax.") from error


def _read_class_file_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 MB, too large for a class file; check the path.")
    if not (encoding := detect_encoding(path.read_bytes())):
        raise InputError(f"{path} is not a text file; save it as UTF-8.")
    text = unicodedata.normalize("NFC", path.read_text(encoding)).replace("\xa0", " ")
    if any(line.count(".") > MAX_DOTS_PER_LINE for line in text.split("\n")):
        raise InputError(f"{path} has over {MAX_DOTS_PER_LINE} dots in a line; split the line.")
    return text


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:  # word processors and TextEdit insert typographic quotes
        return tomllib.loads(_CURLY_QUOTES.sub('"', text))


def _resolve_class_set(file: ClassFile, path: Path, base_classes: tuple[UseClass, ...]) -> ClassSet:
    """Fill in each class from the `base_classes` in its `like`, or from the one of its name."""
    by_name = {use.name: use for use in base_classes}
    entries = file.classes.values()
    # A value that the file assigns to one class is not inherited by another.
    explicit_values = {
        "prompts": {text for entry in entries for text in entry.prompts or ()},
        "tags": {text for entry in entries for text in entry.tags or ()},
        "keywords": {text for entry in entries for text in entry.keywords or ()},
    }
    colours = [entry.colour for entry in entries if entry.colour]
    classes = []
    for name, entry in file.classes.items():
        same_name_class = by_name.get(normalize_class_name(name))
        if unknown := [
            like for like in entry.like or () if normalize_class_name(like) not in by_name
        ]:
            raise InputError(
                f"{path}: classes.{name}.like: {unknown[0]!r} is not an urban class; "
                f"use {', '.join(by_name)}."
            )
        parents = [by_name[normalize_class_name(like)] for like in entry.like or ()]
        if entry.like is None and same_name_class:
            parents = [same_name_class]
        title = entry.title or (same_name_class.title if same_name_class else _derive_title(name))
        prompts, tags, keywords = (
            _merge_inherited_values(entry, key, parents, explicit_values[key])
            for key in explicit_values
        )
        colour = entry.colour or _select_unused_colour(parents, colours)
        colours.append(colour)
        weight = max(
            (parent.weight for parent in parents), default=1.0 if prompts else _TITLE_ONLY_WEIGHT
        )
        classes.append(
            UseClass(
                name=name,
                title=title,
                colour=colour,
                prompts=prompts or (title,),
                weight=entry.weight or weight,
                tags=tags,
                keywords=keywords,
                applies_to=entry.applies_to or _infer_default_kinds(parents, tags),
                group=entry.group or _inherit_group(name, parents),
            )
        )
    return ClassSet(name=file.name or path.stem, classes=tuple(classes), labelling=file.labelling)


def _inherit_group(name: str, parents: list[UseClass]) -> str | None:
    """Return the one group of `parents`, or None if they have several or it is the default."""
    groups = {parent.group or get_default_group(parent.name) for parent in parents}
    return groups.pop() if len(groups) == 1 and groups != {get_default_group(name)} else None


def _derive_title(name: str) -> str:
    return name[0].upper() + name[1:].replace("_", " ")


def _merge_inherited_values(
    entry: ClassEntry, key: str, parents: list[UseClass], explicit_values: set[str]
) -> tuple[str, ...]:
    values: tuple[str, ...] | None = getattr(entry, key)
    if values is not None and entry.like is None:
        return values
    inherited = [
        text for parent in parents for text in getattr(parent, key) if text not in explicit_values
    ]
    return tuple(dict.fromkeys([*(values or ()), *inherited]))


def _infer_default_kinds(parents: list[UseClass], tags: tuple[str, ...]) -> tuple[ObjectKind, ...]:
    if parents:
        return tuple(sorted({kind for parent in parents for kind in parent.applies_to}))
    has_land_tag = any(tag.startswith(_LAND_KEYS) for tag in tags)
    return ("building", "site") if has_land_tag else ("building",)


def _select_unused_colour(parents: list[UseClass], used_colours: list[str]) -> str:
    """Return a parent's unused colour, else the palette colour farthest from those in use."""
    for parent in parents:
        if parent.colour not in used_colours:
            return parent.colour
    used = [bytes.fromhex(colour[1:]) for colour in used_colours]
    farthest = max(_build_palette(), key=lambda rgb: _compute_min_colour_distance(rgb, used))
    return f"#{farthest.hex()}"


def _compute_min_colour_distance(rgb: bytes, used: Iterable[bytes]) -> float:
    return min((math.dist(rgb, other) for other in used), default=0.0)


@functools.cache
def _build_palette() -> list[bytes]:
    """Return saturated RGB colours only, because grey marks unseen objects."""
    return [
        bytes(round(255 * channel) for channel in colorsys.hls_to_rgb(hue / 48, lightness, 0.75))
        for lightness in (0.5, 0.3, 0.7, 0.4, 0.6)
        for hue in range(48)
    ]
