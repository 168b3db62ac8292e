"""Licence checks: which pictures are private, and which may be shared or used for OSM edits."""

import re
from collections.abc import Callable

import pandas as pd

from groundsight.pictures.sources import ONLINE_SOURCES

_CLOSED = re.compile(
    r"\b(nc|nd|non ?commercial|no ?deriv\w*|google|street ?view|proprietary|confidential"
    r"|restricted|closed|private|reserved|r[ée]serv[ée]s|vorbehalten|reservados|riservati|arr)\b"
)
_OPEN = re.compile(
    r"\b(cc ?0|cc by|creative ?commons|public ?domain|pddl|etalab|licence ouverte|odbl"
    r"|dl de|gfdl)\b"
)
# These licence names are also ordinary words or initials, as in "Foto mit Liebe".
_AMBIGUOUS_NAMES = "(pdm|ogl|fal|free art|mit|apache|bsd)"
_AMBIGUOUS_ANYWHERE = re.compile(rf"\b{_AMBIGUOUS_NAMES}\b")
_AMBIGUOUS_ALONE = re.compile(rf"{_AMBIGUOUS_NAMES}( (licen[cs]e|version|clause|uk|v?\d+))*")
_NEGATION = re.compile(r"\b(not|no|non|nicht|keine?|pas)\b")


def is_private(source: str, licence: str) -> bool:
    """Return whether a picture comes from a directory or table and has no open licence.

    By default, shareable outputs omit its pixels, name, date and camera position.
    """
    return source not in ONLINE_SOURCES and not _is_openly_licensed(source, licence)


def is_shareable(source: str, licence: str) -> bool:
    """Return whether a picture is user-owned or openly licensed. Unknown licences are closed."""
    normalized = _normalize_licence(licence)
    # For a directory, `licence` is the camera's copyright notice; a table may name third-party
    # terms.
    is_user_owned = source == "folder" or (source == "table" and normalized in ("", "own"))
    return (is_user_owned and not _CLOSED.search(normalized)) or _is_openly_licensed(
        source, licence
    )


def find_private(pictures: pd.DataFrame) -> pd.Series:
    """Return `is_private` for each row of a table with `source` and `licence` columns."""
    return _apply_predicate(is_private, pictures)


def find_shareable(pictures: pd.DataFrame) -> pd.Series:
    """Return `is_shareable` for each row of a table with `source` and `licence` columns."""
    return _apply_predicate(is_shareable, pictures)


def _is_openly_licensed(source: str, licence: str) -> bool:
    normalized = _normalize_licence(licence)
    if source == "streetview" or _CLOSED.search(normalized):
        return False
    if source in ONLINE_SOURCES:
        return bool(_OPEN.search(normalized) or _AMBIGUOUS_ANYWHERE.search(normalized))
    # A local picture's licence is free text, and a false match would publish the picture.
    licence_match = _OPEN.search(normalized) or _AMBIGUOUS_ALONE.fullmatch(normalized)
    return bool(licence_match) and not _NEGATION.search(normalized)


def _normalize_licence(licence: str) -> str:
    return re.sub(r"[\W_]+", " ", licence.casefold()).strip()


def _apply_predicate(predicate: Callable[[str, str], bool], pictures: pd.DataFrame) -> pd.Series:
    pairs = list(zip(pictures["source"].fillna(""), pictures["licence"].fillna(""), strict=True))
    results = {pair: predicate(*pair) for pair in set(pairs)}
    return pd.Series([results[pair] for pair in pairs], pictures.index, bool)
