"""Accessors for JSON responses in which any field may be missing or have an unexpected type."""

import re
from typing import Any

from groundsight.io.http import RetryableError
from groundsight.pictures.exif import parse_number

IDS_PER_REQUEST = 50
DEFAULT_SIZE_PX = (2048, 1536)  # used if a service reports no size
_MAX_TEXT_LENGTH = 2000
_CREATIVE_COMMONS = re.compile(
    r"(?:cc|licenses)[-/ ](by(?:-nc)?(?:-nd|-sa)?)[-/ ](\d\.\d)(?:[-/ ]([a-z]{2,3}))?/?$"
)


def get_nested(value: Any, *path: str | int) -> Any:
    """Return the element of `value` at `path` (keys and list indices), or None if it is missing."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return None
    return value


def get_text(value: Any, *path: str | int) -> str | None:
    """Return the string or integer at `path` as whitespace-normalized text, or None."""
    field = get_nested(value, *path)
    if not isinstance(field, str | int):
        return None
    return " ".join(str(field)[:_MAX_TEXT_LENGTH].encode(errors="replace").decode().split()) or None


def get_number(value: Any, *path: str | int) -> float:
    """Return the number at `path`, or NaN if it is missing or invalid."""
    return parse_number(get_nested(value, *path))


def get_items(value: Any, *path: str | int) -> list[Any]:
    """Return the list items or dict values at `path`, or [] for any other type."""
    field = get_nested(value, *path)
    if isinstance(field, dict):
        return list(field.values())
    return field if isinstance(field, list) else []


def require_items(value: Any, *path: str) -> list[Any]:
    """Return the list items or dict values at `path`, or raise RetryableError if it has neither.

    A missing result field indicates a service failure, never an empty result.
    """
    if not isinstance(get_nested(value, *path), list | dict):
        raise RetryableError(f"a response without {path[-1]}")
    return get_items(value, *path)


def parse_pixel_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return (width, height) as integers, or None if either is invalid or implausible."""
    width, height = parse_number(width), parse_number(height)
    return (int(width), int(height)) if 1 <= width < 1e6 and 1 <= height < 1e6 else None


def normalize_licence(name: str | None) -> str | None:
    """Return the SPDX id for a Creative Commons licence name or URL.

    Other names pass through, except for fixed spellings of "public domain" and "proprietary".
    """
    lowercase = (name or "").lower()
    if match := _CREATIVE_COMMONS.search(lowercase):
        return "-".join(["CC", *filter(None, match.groups())]).upper()
    if lowercase.startswith("cc0"):
        return "CC0-1.0"
    return {"public domain": "public-domain", "proprietary": "all-rights-reserved"}.get(
        lowercase, name
    )
