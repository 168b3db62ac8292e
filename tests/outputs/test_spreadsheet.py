import csv
import io

import pandas as pd
import pytest

from groundsight.outputs.spreadsheet import escape_formulas, write_escaped_csv

TEXTS = ["Cafe;=1+1;x", "a\t+1", "a,=1", "a\n@b", "a\r-b", 'a;"=1";b', "a; =1", '"=1', "a,b;=1"]


def find_formulas(text, delimiter):
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    return [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_escaped_csv_has_no_formula_in_cells_or_headers(tmp_path, delimiter, dtype):
    table = pd.DataFrame({"id": "x", "=a;=b": pd.Series(TEXTS, dtype=dtype)})
    write_escaped_csv([table], tmp_path / "a.csv")
    text = (tmp_path / "a.csv").read_bytes().decode("utf-8-sig")
    assert find_formulas(text, delimiter) == []
    assert find_formulas(escape_formulas("\n".join(TEXTS)), delimiter) == []


def test_escaped_csv_round_trips_other_values(tmp_path):
    table = pd.DataFrame({"text": ["a; b", "LINESTRING (-1 2, -3 4)", None], "x": [-1.5, 2, 3]})
    write_escaped_csv([table], tmp_path / "a.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a.csv"), table)
