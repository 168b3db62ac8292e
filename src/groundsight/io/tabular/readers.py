"""Readers of raw cells from CSV, Excel and Parquet files, with size limits."""

import csv
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from groundsight.errors import InputError
from groundsight.io.tabular.headers import (
    HEADER_SEARCH_ROWS,
    find_header_row,
    find_known_columns,
    resolve_column_names,
)
from groundsight.io.text_encoding import detect_encoding

MAX_BYTES = 2_000_000_000  # uncompressed
MAX_ROWS = 10_000_000
MAX_CELLS = 300_000_000
MAX_LINE_CHARS = 1_000_000
MAX_COMPRESSION_RATIO = 200  # of a workbook
_MAX_WORKBOOK_ROWS = 1_048_576  # the limit of the .xlsx format
_CELLS_PER_BATCH = 200_000  # a Python string needs ten times the memory of a column cell
_FORMAT_HINT = "save it as CSV in UTF-8, .xlsx or .parquet"

type _Rows = Iterator[tuple[int, Sequence[str]]]  # (row number in the file, cells)


def read_cells(path: Path, required: Sequence[str], used: Iterable[str]) -> pd.DataFrame:
    """Return the data rows of a table, indexed by their 1-based row number in the file.

    The header must name the `required` columns; those in `used` get their canonical names. Cells
    are strings, except from Parquet. Raises InputError if the file is unreadable or too large.
    """
    readers = {
        ".parquet": _read_parquet_cells,
        ".xlsx": _read_workbook_cells,
        ".xlsm": _read_workbook_cells,
    }
    try:
        _check_size(size_bytes=path.stat().st_size)
        return readers.get(path.suffix.lower(), _read_csv_cells)(path, required, used)
    except InputError:
        raise
    except Exception as error:  # each library raises its own types for a corrupt file
        cause = " ".join(str(error).split())[:120]
        raise InputError(f"it cannot be read as a table ({cause}); {_FORMAT_HINT}.") from error


def _check_size(size_bytes: int = 0, rows: int = 0, columns: int = 0) -> None:
    for count, limit, unit in (
        (size_bytes, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"it has over {limit:,} {unit}; split it.")


def _create_missing_header_error(required: Sequence[str]) -> InputError:
    names = " and ".join(map(repr, required))
    return InputError(f"it has no header row with {names}; name the columns in its first row.")


def _read_parquet_cells(path: Path, required: Sequence[str], used: Iterable[str]) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        _check_size(rows=file.metadata.num_rows, columns=file.metadata.num_columns)
        header = [name for name in file.schema_arrow.names if name != "__index_level_0__"]
        if find_header_row([header], required) is None:
            raise _create_missing_header_error(required)
        batches, size_bytes = [file.schema_arrow.empty_table().select(header)], 0
        # The sizes in the metadata count a dictionary-encoded value only once.
        for batch in file.iter_batches(1000, columns=header):
            _check_size(size_bytes := size_bytes + batch.nbytes)
            batches.append(pa.Table.from_batches([batch]))
    table = pa.concat_tables(batches).to_pandas(integer_object_nulls=True, ignore_metadata=True)
    return table.set_axis(resolve_column_names(header, used), axis=1).set_axis(table.index + 1)


def _read_workbook_cells(path: Path, required: Sequence[str], used: Iterable[str]) -> pd.DataFrame:
    import openpyxl  # slow to import, and rarely needed

    with zipfile.ZipFile(path) as archive:
        _check_size(size_bytes := sum(member.file_size for member in archive.infolist()))
    if size_bytes > MAX_COMPRESSION_RATIO * path.stat().st_size:
        raise InputError(
            f"it unpacks to over {MAX_COMPRESSION_RATIO} times its size; save it as CSV."
        )
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        tables = {
            worksheet.title: _build_dataframe(*header_and_rows, used)
            for worksheet in workbook.worksheets
            if worksheet.sheet_state == "visible"
            and (header_and_rows := _split_header(_iter_worksheet_rows(worksheet), required))
        }
    if not tables:
        raise _create_missing_header_error(required)
    nonempty_titles = [title for title, cells in tables.items() if len(cells)] or list(tables)[:1]
    if len(nonempty_titles) > 1:
        raise InputError(
            f"the sheets {nonempty_titles[0]!r} and {nonempty_titles[1]!r} both hold a table; "
            "join them into one, or hide the others."
        )
    return tables[nonempty_titles[0]]


def _iter_worksheet_rows(worksheet: Any) -> _Rows:
    worksheet.reset_dimensions()  # some programs store wrong dimensions
    size_bytes = 0
    for row_number, values in enumerate(worksheet.values, 1):
        if row_number > _MAX_WORKBOOK_ROWS:
            raise InputError(f"it has more rows than a workbook allows; {_FORMAT_HINT}.")
        if values:
            row = ["" if value is None else str(value) for value in values]
            # The file size is no bound: shared strings are stored once, and empty cells omitted.
            _check_size(size_bytes := size_bytes + sum(map(len, row)) + 8 * len(row))
            yield row_number, row


def _read_csv_cells(path: Path, required: Sequence[str], used: Iterable[str]) -> pd.DataFrame:
    content = path.read_bytes()
    _check_size(rows=(line_count := max(content.count(b"\n"), content.count(b"\r"))))
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")) or not (
        codec := detect_encoding(content)
    ):
        raise InputError(f"it is neither a picture nor a table in a known format; {_FORMAT_HINT}.")
    del content
    with path.open(encoding=codec, newline="") as file:
        lines = _iter_bounded_lines(file)
        leading_rows = list(islice(lines, HEADER_SEARCH_ROWS))

        def count_known_columns(separator: str) -> int:
            rows = csv.reader(leading_rows, delimiter=separator, skipinitialspace=True)
            return max((len(find_known_columns(row)) for row in rows), default=0)

        separator = max("\t;,|", key=count_known_columns)
        rows = csv.reader(
            chain(leading_rows, lines), delimiter=separator, skipinitialspace=True, strict=True
        )
        if not (header_and_rows := _split_header(enumerate(rows, 1), required)):
            raise _create_missing_header_error(required)
        _check_size(rows=line_count, columns=len(header_and_rows[0]))
        return _build_dataframe(*header_and_rows, used)


def _iter_bounded_lines(file: TextIO) -> Iterator[str]:
    for line in iter(partial(file.readline, MAX_LINE_CHARS + 1), ""):
        if len(line) > MAX_LINE_CHARS:
            raise InputError(
                f"it has a line of over {MAX_LINE_CHARS:,} characters; {_FORMAT_HINT}."
            )
        yield line


def _split_header(rows: _Rows, required: Sequence[str]) -> tuple[Sequence[str], _Rows] | None:
    """Return the header row and an iterator of the rows after it, or None without a header."""
    leading_rows = list(islice(rows, HEADER_SEARCH_ROWS))
    index = find_header_row((row for _, row in leading_rows), required)
    return (
        None if index is None else (leading_rows[index][1], chain(leading_rows[index + 1 :], rows))
    )


def _build_dataframe(header: Sequence[str], rows: _Rows, used: Iterable[str]) -> pd.DataFrame:
    names, body = resolve_column_names(header, used), _iter_data_rows(header, rows)
    batches = [pd.DataFrame(columns=names, dtype="str")]
    while batch := dict(islice(body, _CELLS_PER_BATCH // len(header))):
        batches.append(pd.DataFrame(list(batch.values()), list(batch), names, dtype="str"))
    return pd.concat(batches).drop(columns="", errors="ignore")


def _iter_data_rows(header: Sequence[str], rows: _Rows) -> _Rows:
    width = len(header)
    for row_number, row in rows:
        if not any(row) or row == header:  # concatenated files repeat their header
            continue
        if row[0].startswith(("# ", "```")) and not any(row[1:]):
            continue
        if len(row) != width:
            if any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"row {row_number}: more cells than the header has; "
                    "quote the cells that hold a separator or a decimal comma."
                )
            row = [*row[:width], *[""] * (width - len(row))]
        yield row_number, row
