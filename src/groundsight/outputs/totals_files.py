"""Writing the totals as CSV, as an Excel workbook or as a GeoPackage."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
import pyogrio
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter

from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.outputs.export import list_export_paths
from groundsight.outputs.spreadsheet import escape_formulas, write_escaped_csv
from groundsight.outputs.totals import Totals

_MAX_SHEET_ROWS = 1_048_575  # below the header
_NOTES = [
    "Rows with is_total repeat the buildings of other rows: exclude them from sums.",
    "Floor area is footprint area times levels. Shares are fractions from 0 to 1.",
]


def list_totals_paths(path: Path) -> list[Path]:
    """Return the table's files, then its chart. Raise InputError if the suffix is unsupported."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(
            f"`output` (`--output`) must end in one of {', '.join(_WRITERS)}, got '{path.name}'."
        )
    return [*list_export_paths(path), path.with_suffix(".png")]


def write_totals(totals: Totals, path: Path, attribution: str) -> None:
    """Write `totals` in the format that the suffix of `path` selects."""
    with write_atomically(path) as temporary_path:
        _WRITERS[path.suffix.lower()](totals, temporary_path, [attribution, *_NOTES])


def _write_csv(totals: Totals, path: Path, notes: list[str]) -> None:
    write_escaped_csv([totals.long_table], path)
    _, notes_path = list_export_paths(path)
    notes_path.write_text(escape_formulas("\n".join(notes) + "\n"), encoding="utf-8")


def _write_geopackage(totals: Totals, path: Path, notes: list[str]) -> None:
    for layer, table in {"zones": totals.by_zone, "totals": totals.long_table}.items():
        if len(table):
            pyogrio.write_dataframe(
                table,
                path,
                layer=layer,
                driver="GPKG",
                dataset_options={"VERSION": "1.2"},  # older GDAL releases warn about later versions
                layer_options={"DESCRIPTION": " ".join(notes)},
                layer_metadata={"ATTRIBUTION": notes[0]},
            )


def _write_workbook(totals: Totals, path: Path, notes: list[str]) -> None:
    table = totals.long_table
    if len(table) > _MAX_SHEET_ROWS:
        raise InputError(f"{len(table):,} rows do not fit in {path.name}: write .csv or .gpkg.")
    workbook = Workbook(write_only=True)
    _add_sheet(workbook, "totals", table)
    if len(totals.by_zone):
        _add_sheet(workbook, "zones", totals.by_zone.drop(columns="geometry"))
    _add_sheet(workbook, "notes", pd.DataFrame({"notes": notes}))
    workbook.save(path)


def _add_sheet(workbook: Workbook, title: str, table: pd.DataFrame) -> None:
    sheet = workbook.create_sheet(title)
    sheet.freeze_panes = "B2"
    for index in range(len(table.columns)):
        sheet.column_dimensions[get_column_letter(index + 1)].width = 20 if index else 30

    def create_cells(values: Iterable[object]) -> list[WriteOnlyCell]:
        cells = []
        for name, value in zip(table.columns, values, strict=True):
            if isinstance(value, str):
                cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
                cell.data_type = "s"  # openpyxl would store "=1+1" as a formula
            else:
                cell = WriteOnlyCell(sheet, None if pd.isna(value) else value)
                if not isinstance(value, bool):
                    cell.number_format = "0.0%" if "_share_" in name else "#,##0"
            cells.append(cell)
        return cells

    header = create_cells(table.columns)
    for cell in header:
        cell.font, cell.alignment = Font(bold=True), Alignment(wrap_text=True)
    sheet.append(header)
    for row in table.itertuples(index=False, name=None):
        sheet.append(create_cells(row))


_WRITERS: dict[str, Callable[[Totals, Path, list[str]], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_workbook,
    ".gpkg": _write_geopackage,
}
