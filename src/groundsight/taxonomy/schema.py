"""The pydantic schema of class files, and one-line formatting of its validation errors."""

import difflib
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from groundsight.taxonomy.class_set import (
    MAX_CLASSES,
    LabellingRule,
    ObjectKind,
    normalize_class_name,
)

_CONTROL_CHARACTERS = r"[\x00-\x1f\x7f-\x9f]"


def _coerce_to_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _split_on_commas(value: Any) -> Any:
    """Split a string at commas; return any other value unchanged."""
    return [word for word in value.split(",") if word.strip()] if isinstance(value, str) else value


def _normalize_hex_colour(text: str) -> str:
    digits = text.removeprefix("#").lower()
    if not re.fullmatch(r"([0-9a-f]{3}){1,2}", digits):
        raise ValueError(f'{text!r} is not a hex colour; write it like "#e0262c"')
    return "#" + (digits if len(digits) == 6 else "".join(digit * 2 for digit in digits))


def _parse_tags(entries: tuple[str, ...]) -> tuple[str, ...]:
    tags = []
    for entry in entries:
        key = ""
        for alternative in re.split("[|,;]", entry.lower()):
            *keys, value = map(str.strip, alternative.split("="))
            key = keys[0] if keys else key
            if not (key and value) or len(keys) > 1:
                raise ValueError(
                    f'{entry[:60]!r} is not an OSM tag; write it like "shop=bakery" or "shop=*"'
                )
            tags.append(f"{key}={value}")
    return tuple(tags)


def _parse_kinds(value: Any) -> tuple[str, ...]:
    words = value if isinstance(value, list) else _split_on_commas(str(value))
    kinds = {normalize_class_name(str(word)).removesuffix("s") for word in words}
    if not kinds or kinds - {"building", "site", "both"}:
        raise ValueError(f'expected "building", "site" or "both", got {str(value)[:60]!r}')
    return tuple(kind for kind in ("building", "site") if kinds & {kind, "both"})


def _normalize_single_line(text: str) -> str:
    if not (line := " ".join(re.sub(_CONTROL_CHARACTERS, " ", text).split())):
        raise ValueError("the value is empty; set it or remove the key")
    return line


def _normalize_labelling_rule(value: Any) -> Any:
    return normalize_class_name(value).replace("_", "-") if isinstance(value, str) else value


SingleLineText = Annotated[str, AfterValidator(_normalize_single_line)]
TextList = Annotated[tuple[SingleLineText, ...], BeforeValidator(_coerce_to_list)]
CommaSeparatedList = Annotated[tuple[SingleLineText, ...], BeforeValidator(_split_on_commas)]


def _normalize_keys(table: dict[str, Any]) -> dict[str, Any]:
    normalized = {}
    for raw_key, value in table.items():
        if (key := normalize_class_name(raw_key).replace("color", "colour")) in normalized:
            raise ValueError(f"{key[:60]!r} is given twice; remove one")
        normalized[key] = value
    return normalized


class _TomlTable(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError("expected a table, such as [classes.shop]")
        table = _normalize_keys(table)
        known = list(cls.model_fields)
        if unknown := [key for key in table if key not in known]:
            close_matches = difflib.get_close_matches(unknown[0], known, n=1)
            remedy = (
                f"did you mean {close_matches[0]!r}?"
                if close_matches
                else f"use {', '.join(known)}"
            )
            raise ValueError(f"unknown key {unknown[0]!r}; {remedy}")
        return table


class ClassEntry(_TomlTable):
    """One [classes.NAME] table. Omitted keys are None."""

    title: SingleLineText | None = None
    colour: Annotated[SingleLineText, AfterValidator(_normalize_hex_colour)] | None = None
    group: SingleLineText | None = None
    like: CommaSeparatedList | None = None
    prompts: TextList | None = None
    weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    tags: Annotated[TextList, AfterValidator(_parse_tags)] | None = None
    keywords: CommaSeparatedList | None = None
    applies_to: Annotated[tuple[ObjectKind, ...], BeforeValidator(_parse_kinds)] | None = None


def _index_classes_by_name(classes: Any) -> Any:
    """Convert a list of names, or of [[classes]] tables, to the [classes.NAME] form."""
    if isinstance(classes, dict):
        _validate_class_names(list(classes))
    if not isinstance(classes, list):
        return classes
    tables = [
        _normalize_keys(item) if isinstance(item, dict) else {"name": item} for item in classes
    ]
    names = [table.pop("name", None) for table in tables]
    if not all(isinstance(name, str) for name in names):
        raise ValueError('every class needs a name, such as name = "shop"')
    _validate_class_names(names)
    return dict(zip(names, tables, strict=True))


def _validate_class_names(names: list[str]) -> None:
    if len(names) > MAX_CLASSES:
        raise ValueError(f"there are over {MAX_CLASSES} classes; merge some")
    keys = [normalize_class_name(name) for name in names]
    if not keys:
        raise ValueError("no class is defined; add a table such as [classes.shop]")
    for name, key in zip(names, keys, strict=True):
        if keys.count(key) > 1:
            raise ValueError(f"{name!r} is defined twice; rename or remove one")
        if ";" in name or not key.strip("_") or re.search(_CONTROL_CHARACTERS, name):
            raise ValueError(f"{name!r} is not a valid class name; use a word without a semicolon")


class ClassFile(_TomlTable):
    """The top-level table of a class file."""

    model_config = ConfigDict(validate_default=True)

    name: SingleLineText | None = None
    labelling: Annotated[LabellingRule, BeforeValidator(_normalize_labelling_rule)] = "tags-first"
    classes: Annotated[dict[str, ClassEntry], BeforeValidator(_index_classes_by_name)] = {}


def format_validation_error(error: ValidationError) -> str:
    """Return the key path and the message of the first error, on one line."""
    first_error = error.errors()[0]
    location = ".".join(key[:60] for key in first_error["loc"] if isinstance(key, str))
    location = re.sub(_CONTROL_CHARACTERS, " ", location)
    message = (
        first_error["msg"].removeprefix("Value error, ").replace("valid tuple", "list of strings")
    )
    return f"{location}: {message}" if location else message
