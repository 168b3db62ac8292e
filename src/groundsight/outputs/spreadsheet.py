"""Escaping of CSV and plain text against formula injection in spreadsheets."""

import re
from collections.abc import Iterable
from numbers import Number
from pathlib import Path

import pandas as pd

_FORMULA_START = r"""(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])"""  # includes full-width forms
# CSV quoting only works for a reader that splits on commas. A reader that splits on `;` or tab
# finds the quote mid-field, treats it as a literal, and splits the cell, also at newlines.
_CSV_CELL_PATTERN = re.compile(rf"^(?=[\t\r])|(?:^|(?<=[;\t\r\n])){_FORMULA_START}")
_PLAIN_TEXT_PATTERN = re.compile(rf"(?:^|(?<=[,;\t\r\n])){_FORMULA_START}")


def write_escaped_csv(batches: Iterable[pd.DataFrame], path: Path) -> None:
    """Write `batches` as one CSV file, inserting `'` wherever a formula could start.

    The escaping holds for readers that split on commas, semicolons or tabs.
    """
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM
        for index, table in enumerate(batches):
            escaped = table.copy(deep=False)
            for column in table.select_dtypes(["str", "object", "category"]):
                escaped[column] = table[column].astype(object).map(_escape_cell, na_action="ignore")
            escaped.rename(columns=_escape_cell).to_csv(file, index=False, header=not index)


def escape_formulas(text: str) -> str:
    """Return unquoted `text` with `'` inserted before each cell that could be a formula."""
    return _PLAIN_TEXT_PATTERN.sub("'", text)


def _escape_cell(value: object) -> object:
    return value if isinstance(value, Number) else _CSV_CELL_PATTERN.sub("'", str(value))
