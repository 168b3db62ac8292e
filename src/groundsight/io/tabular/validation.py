"""Cleaning, parsing and validation of the cells of a user's table."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from groundsight.errors import InputError
from groundsight.io.tabular.angles import (
    extract_hemispheres,
    parse_coordinates,
    parse_degrees,
    parse_headings,
)
from groundsight.io.tabular.datetimes import combine_date_and_time, parse_datetimes
from groundsight.io.tabular.headers import KNOWN_COLUMNS, normalize_header
from groundsight.io.tabular.readers import read_cells

logger = logging.getLogger(__name__)

_MAX_VALUE_CHARS = 80
_NULL_PATTERN = r"#?n/?a|na[nt]|null|none|unknown|undef|[-?\\]+n?|0000[-:]00[-:]00.*"
_BOOLEANS = dict.fromkeys(
    ["true", "t", "yes", "y", "1", "1.0", "x", "wahr", "ja", "vrai", "oui"], True
)
_BOOLEANS |= dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0", "falsch", "nein", "faux", "non"], False
)
_PARSERS: dict[str, tuple[Callable[[pd.Series], pd.Series], str]] = {
    "lon": (partial(parse_coordinates, hemispheres="EW"), "-1.1071 or 1.1071 W"),
    "lat": (partial(parse_coordinates, hemispheres="NS"), "44.7447 or 44.7447 N"),
    "heading": (parse_headings, "67.5 or ENE"),
    **dict.fromkeys(["hfov", "vfov", "pitch"], (parse_degrees, "67.5, in degrees")),
    "taken_at": (parse_datetimes, "2025-06-24 15:27:43+02:00"),
    "indoor": (lambda texts: texts.str.lower().map(_BOOLEANS).astype("boolean"), "true or false"),
}
_TEXT_COLUMNS = ["label", "author", "licence", "source", "projection"]
_ID_COLUMNS = ["label", "object_id", "picture_id", "sequence_id"]
# By canonical column: headers that may mean it but are ambiguous, and the remedy to suggest.
_AMBIGUOUS_COLUMNS = {
    "lon": (
        "coordinates coords latlon latlong latlng lonlat gps gpsposition wkt geometry easting",
        "give the position as two columns of degrees, lon and lat",
    ),
    "heading": (
        "yaw course magneticheading headingmagnetic magneticbearing orientation orientación "
        "dirección ausrichtung angle facing",
        "if it is the camera's direction, rename it to heading and measure it from true north",
    ),
}


def read_user_table(
    path: Path, required: Sequence[str] = ("path",), used: Collection[str] = KNOWN_COLUMNS
) -> pd.DataFrame:
    """Return a table indexed by row number in the file, with the `used` columns renamed and typed.

    The `path` column only has its backslashes replaced; see `resolve_table_paths`. The added column
    `unreadable` marks rows with an unparsable cell. Raises InputError if a `required` column is
    missing or most cells of a column are unparsable.
    """
    try:
        cells = read_cells(path, required, used)
        _warn_about_ignored_columns(path, cells.columns, used)
        return _parse_columns(
            path, _clean_cells(cells.drop(columns="geometry", errors="ignore"), used), used
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: a column holds raw bytes; store it as text.") from error


def _warn_about_ignored_columns(path: Path, columns: pd.Index, used: Collection[str]) -> None:
    for canonical_name, (synonyms, remedy) in _AMBIGUOUS_COLUMNS.items():
        ignored = [name for name in columns if normalize_header(name) in synonyms.split()]
        if ignored and canonical_name in used and canonical_name not in columns:
            logger.warning("%s: the column %r is not read; %s.", path, ignored[0], remedy)


def _clean_cells(cells: pd.DataFrame, used: Collection[str]) -> pd.DataFrame:
    """Strip whitespace and control characters, set empty cells to null and drop total rows."""
    for name in cells.columns:
        if name in used or cells[name].dtype == "str":
            texts = cells[name].astype("str")
            if name in _TEXT_COLUMNS:  # unify accents, and keep control characters off the terminal
                texts = texts.str.replace("[\\x00-\\x20\\x7f-\xa0]+", " ", regex=True)
                texts = texts.str.normalize("NFC")
            texts = texts.str.strip()
            cells[name] = texts.mask(texts == "")
    for name in cells.columns.intersection([name for name in _ID_COLUMNS if name in used]):
        cells[name] = _normalize_ids(name, cells[name])
    paths = cells["path"].str.strip('"').str.replace("\\", "/")
    cells = cells.assign(path=paths).dropna(how="all")
    return cells[~cells["path"].str.lower().isin(["total", "totals", "sum"])]


def _normalize_ids(name: str, texts: pd.Series) -> pd.Series:
    """Remove the ".0" that spreadsheets append to numeric ids, and reject rounded ids."""
    rounded = texts.str.fullmatch(r"\d[.,]\d{1,5}E\+\d\d")
    if name == "object_id" and rounded.any():
        raise InputError(
            f"row {rounded.idxmax()}: a spreadsheet has rounded the object_id to "
            f"{texts[rounded].iloc[0]}; enter the ids again, in a column formatted as text."
        )
    all_integers = texts.dropna().str.fullmatch(r"-?\d+(\.0)?").all()
    return texts.str.removesuffix(".0") if all_integers else texts


def _parse_columns(path: Path, cells: pd.DataFrame, used: Collection[str]) -> pd.DataFrame:
    if "time" in cells and "time" in used:
        cells["taken_at"] = combine_date_and_time(cells.get("taken_at"), cells.pop("time"))
    _join_hemispheres(cells)
    cells["unreadable"] = False
    for name in [name for name in _PARSERS if name in cells and name in used]:
        parse, example = _PARSERS[name]
        texts = cells[name].mask(cells[name].str.fullmatch(_NULL_PATTERN, case=False)).dropna()
        cells[name] = parse(texts[texts.str.len() <= _MAX_VALUE_CHARS].str.normalize("NFKC"))
        unparsable = texts[cells[name][texts.index].isna()]
        if len(unparsable):
            message = (
                f"row {unparsable.index[0]}: cannot read {unparsable.iloc[0][:60]!r} as {name}"
                f" ({len(unparsable)} such cells); write it like {example}."
            )
            if len(unparsable) > len(texts) / 2:
                raise InputError(message)
            logger.warning("%s: %s", path, message)
            cells.loc[unparsable.index, "unreadable"] = True
    if "lon" in cells and "lat" in cells:
        _check_positions(cells[["lon", "lat"]].dropna().abs())
    elif "lon" in cells or "lat" in cells:
        present, missing = ("lon", "lat") if "lon" in cells else ("lat", "lon")
        raise InputError(f"it has a column for {present} and none for {missing}; add one.")
    return cells


def _join_hemispheres(cells: pd.DataFrame) -> None:
    """Append the EXIF-style `lon_ref` and `lat_ref` columns to the coordinates, in place."""
    for name, other_axis_letters in (("lon", ["N", "S"]), ("lat", ["E", "W"])):
        if name not in cells:
            continue
        if f"{name}_ref" in cells:
            hemisphere = cells.pop(f"{name}_ref").str.upper().str.extract("^([NESW])", expand=False)
            lacks_hemisphere = hemisphere.notna() & cells[name].str.contains(r"^[^A-Z]*\d[^A-Z]*$")
            cells[name] = cells[name].mask(lacks_hemisphere, cells[name] + " " + hemisphere)
        sample = cells[name].dropna().head(100).str[:_MAX_VALUE_CHARS]
        if extract_hemispheres(sample).isin(other_axis_letters).mean() > 0.5:
            raise InputError(
                f"{sample.iloc[0]!r} as {name} shows that lon and lat are swapped; "
                "swap their headers."
            )


def _check_positions(magnitudes: pd.DataFrame) -> None:
    if (
        (magnitudes["lat"] > 90) & (magnitudes["lat"] <= 180) & (magnitudes["lon"] <= 90)
    ).mean() > 0.5:
        raise InputError(
            "latitudes above 90 show that lon and lat are swapped; swap their headers."
        )
    if (magnitudes.max(axis=1) > 360).mean() > 0.5:
        raise InputError("lon and lat are not degrees; convert them to WGS 84.")
