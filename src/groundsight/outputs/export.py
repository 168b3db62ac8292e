"""Export of the use table as GeoJSON, FlatGeobuf, GeoParquet, Shapefile or CSV."""

import json
import logging
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.parquet import convert_to_arrow, open_batch_writer
from groundsight.io.shapefile_paths import list_shapefile_paths
from groundsight.outputs.gdal import peek_first_row, write_layer
from groundsight.outputs.map_sampling import GeoBatches, unwrap_antimeridian
from groundsight.outputs.spreadsheet import escape_formulas, write_escaped_csv
from groundsight.outputs.symbology import get_confidence_note
from groundsight.schemas import USE_COLUMNS, WGS84

logger = logging.getLogger(__name__)

SHAPEFILE_FIELD_NAMES = {
    "confirmed_use": "confirmed",
    "agrees_with_osm": "agrees_osm",
    "confidence_kind": "conf_kind",
    "final_use_source": "final_src",
    "final_group": "final_grp",
    "final_confidence": "final_conf",
    "final_group_confidence": "group_conf",
    "estimate_basis": "est_basis",
    "ground_floor_use": "ground_use",
    "levels_source": "levels_src",
    "footprint_area_m2": "footpr_m2",
    "floor_area_m2": "floor_m2",
    "unseen_reason": "unseen_why",
    "picture_date": "pict_date",
}
_MAX_SHAPEFILE_NAME_BYTES = 10
MAX_SHAPEFILE_TEXT_BYTES = 254
_WGS84_ONLY_SUFFIXES = (".geojson", ".json", ".html")
MAX_SPREADSHEET_CELL_CHARS = 32_767
_COORDINATE_DECIMALS = 7  # about 1 cm, the precision of OpenStreetMap coordinates


def list_export_paths(path: Path) -> list[Path]:
    """Return every file that an export to `path` writes or deletes."""
    match path.suffix.lower():
        case ".shp":
            return [*list_shapefile_paths(path), _get_attribution_path(path)]
        case ".csv":
            return [path, _get_attribution_path(path)]
        case _:
            return [path]


def parse_export_crs(value: object, path: Path) -> pyproj.CRS:
    """Return the CRS `value`. Raise `InputError` if it is unknown, or `path` cannot be in it."""
    try:
        crs = pyproj.CRS.from_user_input(value)
    except pyproj.exceptions.CRSError:
        crs = None
    if crs is None or not (crs.is_projected or crs.is_geographic):
        raise InputError(
            "`crs` (`--crs`) must be a projected or geographic CRS such as EPSG:2154, or "
            f"'source', got {str(value)[:60]!r}."
        )
    if path.suffix.lower() not in _WGS84_ONLY_SUFFIXES:
        return crs
    if not crs.equals(WGS84, ignore_axis_order=True):
        raise InputError(
            f"A {path.suffix} file is always in WGS 84, but `crs` (`--crs`) is {crs.name!r}: "
            "export to .gpkg, .fgb, .parquet, .shp or .csv, or omit the option."
        )
    return pyproj.CRS(WGS84)


def reproject_uses(uses: gpd.GeoDataFrame, crs: pyproj.CRS) -> gpd.GeoDataFrame:
    """Return `uses` in `crs`. Raise `InputError` if an object has no coordinates in it."""
    with suppress(pyproj.exceptions.ProjError, shapely.errors.GEOSException):
        projected = uses.to_crs(crs)
        if np.isfinite(shapely.get_coordinates(projected.geometry.array)).all():
            return projected
    raise InputError(f"The map lies outside `crs` (`--crs`) {crs.name!r}: choose one for its area.")


def export_map(batches: GeoBatches, path: Path, *, attribution: str) -> None:
    """Write the use table `batches` in the format given by the suffix of `path`.

    `attribution` is stored in the file's metadata, or in a sidecar text file if the format has
    none. Raise `InputError` if the suffix is unsupported or `path` cannot be written.
    """
    write_format = _WRITERS.get(path.suffix.lower())
    if write_format is None:
        choices = ", ".join([*_WRITERS, ".gpkg", ".html"])
        raise InputError(f"Cannot export to '{path.name}': the suffix must be one of {choices}.")
    first_row, batches = peek_first_row(batches)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            write_format(batches, temporary_path, attribution, get_confidence_note(first_row))
    except OSError as error:
        raise InputError(
            f"Cannot write {path} ({error.strerror}). Close the file or choose another path."
        ) from error
    if write_format is _write_shapefile:
        # Delete stale sidecar files: a GIS would use the replaced file's spatial index.
        written_paths = list_shapefile_paths(path, written_only=True)
        for sidecar_path in list_shapefile_paths(path):
            if not (sidecar_path.exists() and any(map(sidecar_path.samefile, written_paths))):
                sidecar_path.unlink(missing_ok=True)


def _write_geojson(batches: GeoBatches, path: Path, attribution: str, confidence_note: str) -> None:
    options = {
        "RFC7946": "YES",
        "COORDINATE_PRECISION": _COORDINATE_DECIMALS,
        "DESCRIPTION": f"{confidence_note} {attribution}",
    }
    write_layer(batches, path, "GeoJSON", multi=False, layer_options=options)


def _write_flatgeobuf(
    batches: GeoBatches, path: Path, attribution: str, confidence_note: str
) -> None:
    gdal_path = path.with_suffix(".fgb")  # GDAL treats a path with another suffix as a directory
    options = {"DESCRIPTION": f"{confidence_note} {attribution}"}
    write_layer(batches, gdal_path, "FlatGeobuf", multi=True, layer_options=options)
    gdal_path.rename(path)


def _write_geoparquet(
    batches: GeoBatches, path: Path, attribution: str, confidence_note: str
) -> None:
    # `geopandas.read_parquet` restores this metadata key as `GeoDataFrame.attrs`.
    attrs = json.dumps({"attribution": attribution, "confidence": confidence_note})
    with open_batch_writer(path) as write_batch:
        for batch in batches:
            table = convert_to_arrow(batch)
            geo = json.loads(table.schema.metadata[b"geo"])
            geo["columns"]["geometry"]["crs"] = batch.crs.to_json_dict()
            metadata = {**table.schema.metadata, b"geo": json.dumps(geo), b"PANDAS_ATTRS": attrs}
            write_batch(table.replace_schema_metadata(metadata))


def _write_shapefile(
    batches: GeoBatches, path: Path, attribution: str, confidence_note: str
) -> None:
    uses = pd.concat(batches, ignore_index=True)  # Shapefiles are limited to 2 GB anyway
    table = uses.copy(deep=False)
    # Many dBase readers convert a null boolean to false, and dBase has no time of day.
    for column in uses.select_dtypes("boolean"):
        table[column] = uses[column].map({True: "yes", False: "no"}).astype("str")
    for column in (name for name in uses if pd.api.types.is_datetime64_any_dtype(uses[name])):
        if not isinstance(uses[column].dtype, pd.ArrowDtype):  # dates keep their type
            table[column] = uses[column].map(pd.Timestamp.isoformat, "ignore").astype("str")
    field_names = _build_shapefile_field_names(uses.columns.drop("geometry"))
    notes = [attribution, confidence_note, "\nShortened field names:"]
    notes += [f"{field}\t{column}" for column, field in field_names.items() if field != column]
    for column in table.select_dtypes("str"):
        encoded = table[column].dropna().str.encode("utf-8")
        too_long = encoded[encoded.map(len) > MAX_SHAPEFILE_TEXT_BYTES]
        if len(too_long):
            truncated = too_long.str[: MAX_SHAPEFILE_TEXT_BYTES - len("…".encode())]
            table.loc[truncated.index, column] = truncated.str.decode("utf-8", "ignore") + "…"
            logger.warning(
                "Truncated %d values of '%s' to the Shapefile limit of %d bytes. "
                "The full values are in %s.",
                *(
                    len(truncated),
                    column,
                    MAX_SHAPEFILE_TEXT_BYTES,
                    _get_attribution_path(path).name,
                ),
            )
            notes += [f"\nFull values of '{column}', by object_id:"]
            notes += [*(uses["object_id"] + "\t" + uses[column]).loc[truncated.index]]
    gdal_path = path.with_suffix(".shp")  # GDAL always writes a lower-case suffix
    fields = table.rename(columns=field_names)
    options = {"encoding": "UTF-8", "layer_options": {"RESIZE": "YES"}}
    write_layer([fields], gdal_path, "ESRI Shapefile", multi=True, **options)
    gdal_path.rename(path)
    _write_notes(path, notes)


def _build_shapefile_field_names(columns: Iterable[str]) -> dict[str, str]:
    """Return a field name per column that fits the limit and is unique in any letter case."""
    field_names = {column: SHAPEFILE_FIELD_NAMES.get(column, column) for column in columns}
    taken: set[str] = set()

    def shorten(name: str, suffix: str) -> str:
        size = _MAX_SHAPEFILE_NAME_BYTES - len(suffix)
        return re.sub(r"\W", "_", name).encode()[:size].decode(errors="ignore") + suffix

    # Our columns come first, and then the user's that need no change.
    for column in sorted(field_names, key=lambda c: c not in USE_COLUMNS and shorten(c, "") != c):
        candidates = (shorten(field_names[column], f"_{n}" if n > 1 else "") for n in count(1))
        field_names[column] = next(name for name in candidates if name.casefold() not in taken)
        taken.add(field_names[column].casefold())
    return field_names


def _write_csv(batches: GeoBatches, path: Path, attribution: str, confidence_note: str) -> None:
    first_row, batches = peek_first_row(batches)
    write_escaped_csv(map(_convert_to_csv_table, batches), path)
    crs_note = f"`lon` and `lat` are in {WGS84}, and `wkt` is in {first_row.crs.to_string()}."
    _write_notes(path, [attribution, confidence_note, crs_note])


def _convert_to_csv_table(uses: gpd.GeoDataFrame) -> pd.DataFrame:
    table = pd.DataFrame(uses.drop(columns="geometry"))
    geometries = uses.geometry.to_numpy()
    interior_points = shapely.point_on_surface(
        unwrap_antimeridian(uses.geometry.to_crs(WGS84).to_numpy())
    )
    lon = shapely.get_x(interior_points)
    table["lon"] = np.where(lon > 180, lon - 360, lon).round(_COORDINATE_DECIMALS)
    table["lat"] = shapely.get_y(interior_points).round(_COORDINATE_DECIMALS)
    wkt = pd.Series(
        shapely.to_wkt(geometries, rounding_precision=_COORDINATE_DECIMALS), table.index, "str"
    )
    table["wkt"] = wkt.where(wkt.str.len() <= MAX_SPREADSHEET_CELL_CHARS)
    return table


def _write_notes(path: Path, lines: list[str]) -> None:
    _get_attribution_path(path).write_text(
        escape_formulas("\n".join(lines) + "\n"), encoding="utf-8"
    )


def _get_attribution_path(path: Path) -> Path:
    """Return the path of the attribution sidecar file, for formats without metadata."""
    return path.with_name(f"{path.name}.attribution.txt")


_WRITERS: dict[str, Callable[[GeoBatches, Path, str, str], None]] = {
    ".geojson": _write_geojson,
    ".json": _write_geojson,
    ".fgb": _write_flatgeobuf,
    ".parquet": _write_geoparquet,
    ".geoparquet": _write_geoparquet,
    ".shp": _write_shapefile,
    ".csv": _write_csv,
}
