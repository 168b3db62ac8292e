"""Case-insensitive lookup of user-supplied columns, and their conversion to text."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from groundsight.errors import InputError
from groundsight.taxonomy import normalize_class_name


def find_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """Return the first column that matches one of `names` and is not all null, or None."""
    for name in names:
        matches = [
            column
            for column in table
            if _normalize_column_name(column) == _normalize_column_name(name)
        ]
        for column in sorted(matches, key=lambda column: column != name):
            if column != "geometry" and table[column].notna().any():
                return str(column)
    return None


def require_column(table: pd.DataFrame, name: str, path: Path) -> str:
    """Return the column that matches `name`, even if it is all null.

    Raise InputError, naming the source file `path`, if there is none.
    """
    available = [str(column) for column in table if column != "geometry"]
    for column in sorted(available, key=lambda column: column != name):
        if _normalize_column_name(column) == _normalize_column_name(name):
            return column
    raise InputError(f"{path} has no column {name!r}; choose from {', '.join(available)}.")


def convert_to_text(column: pd.Series) -> pd.Series:
    """Return `column` as stripped strings, with null for blanks.

    12.0 becomes "12", because integer columns with nulls are read as floats.
    """
    text = column.astype("str").str.strip()
    if pd.api.types.is_float_dtype(column):
        text = text.str.removesuffix(".0")
    return text.where(text != "")


def _normalize_column_name(name: object) -> str:
    return normalize_class_name(str(name).replace(":", "_"))
