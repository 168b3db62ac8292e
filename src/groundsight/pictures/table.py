"""Parsing of a user's table of pictures."""

from pathlib import Path

import pandas as pd

from groundsight.errors import InputError
from groundsight.io.tabular import read_user_table, resolve_table_paths
from groundsight.schemas import PICTURE_COLUMNS, conform_to_schema

_PROJECTIONS = {
    **dict.fromkeys(["perspective", "flat", "rectilinear", "pinhole", "brown"], "perspective"),
    **dict.fromkeys(["fisheye", "equidistant"], "fisheye"),
    **dict.fromkeys(["equirectangular", "spherical", "panorama", "360"], "equirectangular"),
}
# These columns are always recomputed, even if a table written by groundsight has them.
_DERIVED_COLUMNS = ["width_px", "height_px", "recorded_heading", "heading_source", "on_track"]


def read_table_rows(source: Path) -> pd.DataFrame:
    """Return the rows of the table file `source` in the schema PICTURE_COLUMNS.

    Null cells are filled from the files' metadata later. Raises InputError for an invalid table.
    """
    table = read_user_table(source).drop(columns=_DERIVED_COLUMNS, errors="ignore")
    unreadable = table.pop("unreadable").to_numpy()
    if "heading_ref" in table:
        table["_magnetic"] = table.pop("heading_ref").str.match("[Mm]").astype("boolean")
    rows = conform_to_schema(table, PICTURE_COLUMNS).set_axis(table.index)
    return rows.assign(
        picture_id=rows["picture_id"]
        .fillna(rows["path"])
        .fillna("row " + rows.index.astype("str").to_series(rows.index)),
        source=rows["source"].fillna("table"),
        path=resolve_table_paths(source, rows["path"]),
        heading=_mask_unknown_headings(rows["heading"]),
        hfov=rows["hfov"].where(rows["hfov"] > 0),
        projection=_parse_projections(source, rows),
        skip_reason=rows["skip_reason"]
        .mask(unreadable, "unreadable_cell")
        .mask(rows["path"].isna(), "no_path"),
    )


def _mask_unknown_headings(headings: pd.Series) -> pd.Series:
    """Replace the sentinels -1 and 999 with NaN, but keep -1 in a column from -180 to 180."""
    headings = headings.where(headings.between(-360, 720))
    is_signed = ((headings < 0) & (headings != -1)).any() and headings.max() <= 180
    return headings if is_signed else headings.mask(headings == -1)


def _parse_projections(source: Path, rows: pd.DataFrame) -> pd.Series:
    raw_values = rows["projection"]
    projections = (
        raw_values.str.normalize("NFKC")
        .str.lower()
        .str.rstrip(".°")
        .map(_PROJECTIONS)
        .astype("str")
    )
    if (unknown := raw_values.notna() & projections.isna()).any():
        row = unknown.idxmax()
        raise InputError(
            f"{source}: row {row}: `projection` must be perspective, fisheye or equirectangular, "
            f"got {raw_values[row][:60]!r}."
        )
    return projections.mask(projections.isna() & (rows["hfov"] > 270), "equirectangular")


def find_swapped_positions(
    table_path: Path, table_positions: pd.DataFrame, file_metadata: pd.DataFrame
) -> pd.Series:
    """Return a mask of the `table_positions` that equal `file_metadata` with lon and lat swapped.

    Raises InputError, naming `table_path`, if more than half of the comparable rows are swapped.
    """

    def compute_distance_deg(lon: str, lat: str) -> pd.Series:
        return (
            (table_positions["lon"] - file_metadata[lon]).abs()
            + (table_positions["lat"] - file_metadata[lat]).abs()
        ).dropna()

    swapped = (compute_distance_deg("lat", "lon") < 0.01) & (
        compute_distance_deg("lon", "lat") > 0.1
    )
    if swapped.mean() > 0.5:
        raise InputError(
            f"{table_path}: the GPS tags of {table_positions['path'][swapped.idxmax()]} show that "
            "lon and lat are swapped. Swap the two column headers."
        )
    return swapped.reindex(table_positions.index, fill_value=False)
