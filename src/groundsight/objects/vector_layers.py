"""Batched reading of vector files, directories, zip archives and WKT tables into WGS 84."""

import itertools
import json
import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyogrio
import pyproj
import shapely

from groundsight.errors import InputError
from groundsight.io.tabular.readers import read_cells
from groundsight.objects.polygons import concatenate_geodataframes
from groundsight.objects.user_columns import get_nullable_dtype
from groundsight.schemas import WGS84

_SEEKABLE_SUFFIXES = (".gpkg", ".shp", ".fgb")  # text formats would be reparsed for each batch
_GDAL_SUFFIXES = (*_SEEKABLE_SUFFIXES, ".geojson", ".json", ".geojsonl")
_PARQUET_SUFFIXES = (".parquet", ".geoparquet")
_SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
LAYER_SUFFIXES = (*_GDAL_SUFFIXES, *_PARQUET_SUFFIXES, *_SHEET_SUFFIXES, ".zip")
MAX_ZIP_EXPANSION = 1000  # blank, padded attribute tables reach ratios of several hundred

_MIN_SIZE_LIMIT_BYTES = 100_000_000
_MAX_OBJECT_SIZE_DEG = 0.5
_BATCH_ROWS = 100_000
_SAMPLE_ROWS = 100
_MAX_EXACT_FLOAT = 2**53
_MAX_EDGE_LENGTH, _MAX_ADDED_VERTICES = 500, 10_000  # the length is in the CRS's metres or feet
_CRS_REMEDY = "set `crs` (`--crs`), such as --crs EPSG:2154"

type _Batches = Iterator[gpd.GeoDataFrame]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class VectorLayer:
    """One layer of a vector file. Its methods raise InputError if the file is unreadable."""

    path: Path  # the user's path, for error messages
    source: str  # the GDAL data source name
    name: str
    geometry_type: str

    def may_contain(self, geometry_type: str) -> bool:
        """Return whether the declared geometry type admits `geometry_type`, e.g. "Polygon"."""
        return any(word in self.geometry_type for word in (geometry_type, "Unknown", "Collection"))

    def has_column(self, name: str) -> bool:
        """Return whether the layer has the column `name`, which must be lowercase."""
        with _translate_read_errors(self.path):
            if self._suffix in _SHEET_SUFFIXES:
                columns = self._read_cells().columns
            elif self._suffix in _PARQUET_SUFFIXES:
                columns = pyarrow.parquet.read_schema(self.source).names
            else:
                columns = pyogrio.read_info(self.source, layer=self.name)["fields"]
        return name in map(str.lower, columns)

    @property
    def _suffix(self) -> str:
        return ".shp" if self.path.is_dir() else PurePosixPath(self.source).suffix.lower()

    def read(self, within: shapely.Geometry | None) -> gpd.GeoDataFrame:
        """Return all batches of `iter_batches` as one table."""
        return pd.concat(self.iter_batches(within))

    def iter_batches(
        self, within: shapely.Geometry | None, crs: Any = None, *, densify: bool = False
    ) -> _Batches:
        """Yield one or more, possibly empty, WGS 84 batches indexed by feature number.

        Where possible, rows are prefiltered by the bounding box of `within`. `crs` overrides the
        file's CRS. Each batch's `attrs` hold the original `crs`, and the `fid_column` that names
        the index if it is a primary key. `densify` applies `densify_edges` before the conversion.
        """
        readers = dict.fromkeys(_PARQUET_SUFFIXES, self._read_parquet)
        readers |= dict.fromkeys(_SHEET_SUFFIXES, self._read_sheet)
        batches, to_wgs84 = readers.get(self._suffix, self._read_gdal)(within, crs), None
        attrs: dict[str, str | None] = {}
        while True:
            # The yield is outside this block, so that the caller's errors are not translated.
            with _translate_read_errors(self.path):
                if (rows := next(batches, None)) is None:
                    return
                if rows.active_geometry_name != "geometry":
                    rows = rows.drop(columns="geometry", errors="ignore").rename_geometry(
                        "geometry"
                    )
                attrs = attrs or {
                    "crs": rows.crs.to_string() if _is_georeferenced(rows.crs) else WGS84,
                    "fid_column": rows.attrs.get("fid_column"),
                }
                to_wgs84 = to_wgs84 or _create_wgs84_converter(rows, self.path)
                rows = rows.set_geometry(densify_edges(rows.geometry)) if densify else rows
                rows = to_wgs84(rows) if to_wgs84 else rows.set_crs(WGS84, allow_override=True)
            rows.attrs = attrs
            yield rows

    def _read_cells(self) -> pd.DataFrame:
        try:
            return read_cells(self.path, ["wkt"], ["wkt"])
        except InputError as error:
            raise InputError(f"Cannot read footprints from {self.path}: {error}") from error

    def _read_sheet(self, within: shapely.Geometry | None, crs: Any) -> _Batches:
        cells = self._read_cells().drop(columns="geometry", errors="ignore")
        # PostGIS prefixes each geometry with its SRID.
        wkt_fields = cells.pop("wkt").str.extract(r"(?is)^\s*(?:SRID=(\d+);)?(.*?)\s*$")
        texts = wkt_fields[1].mask(wkt_fields[1] == "")
        shapes = shapely.from_wkt(texts.to_numpy(object, na_value=None), on_invalid="fix")
        if len(invalid_texts := texts[shapely.is_missing(shapes)].dropna()):
            raise InputError(
                f"{self.path}, row {invalid_texts.index[0]}: cannot read "
                f"{invalid_texts.iloc[0][:40]!r} as WKT; expected a geometry such as POLYGON "
                "((2.1 48.1, 2.2 48.1, 2.2 48.2, 2.1 48.1))."
            )
        if len(srids := wkt_fields[0].dropna().unique()) > 1 and not crs:
            raise InputError(f"{self.path} has several SRIDs; convert all geometries to one CRS.")
        crs = crs or next((f"EPSG:{srid}" for srid in srids), None)
        # Index by record number, so that title rows and blank rows do not change the ids.
        table = cells.set_axis(pd.RangeIndex(1, len(cells) + 1))
        yield gpd.GeoDataFrame(table, geometry=shapely.force_2d(shapes), crs=crs)

    def _read_gdal(self, within: shapely.Geometry | None, crs: Any) -> _Batches:
        box = None
        if within is not None:
            sample = pyogrio.read_dataframe(
                self.source, layer=self.name, max_features=_SAMPLE_ROWS, on_invalid="fix"
            )
            box = _compute_bbox_filter(
                within, sample.set_crs(crs or sample.crs, allow_override=True)
            )
        max_features = _BATCH_ROWS if self._suffix in _SEEKABLE_SUFFIXES else None
        info = pyogrio.read_info(self.source, layer=self.name)
        for start in itertools.count(0, _BATCH_ROWS):
            selection = {"bbox": box, "skip_features": start, "max_features": max_features}
            table = pyogrio.read_dataframe(
                self.source,
                layer=self.name,
                force_2d=True,
                fid_as_index=True,
                on_invalid="fix",
                **selection,
            )
            self._restore_field_types(table, info)
            table.attrs = {"fid_column": info["fid_column"] or None}
            yield table.sort_index().set_crs(crs or table.crs, allow_override=True)
            if len(table) != max_features:
                return

    def _restore_field_types(self, table: pd.DataFrame, info: dict[str, Any]) -> None:
        """Undo pyogrio's conversion of dates, and of integers and booleans with nulls, in place."""
        for name, dtype in zip(info["fields"], map(str, info["dtypes"]), strict=True):
            if name not in table or name == "geometry":
                continue
            column = table[name]
            if dtype == "datetime64[D]" and column.dtype.kind == "M":
                table[name] = column.astype(pd.ArrowDtype(pa.date32()))
            elif dtype == "bool" and column.dtype.kind == "f":
                table[name] = column.astype("boolean")
            elif dtype.startswith("int") and column.dtype.kind == "f":
                is_exact = not (column.abs() >= _MAX_EXACT_FLOAT).any()
                table[name] = column.astype("Int64") if is_exact else self._read_integers(name)

    def _read_integers(self, name: str) -> pd.Series:
        """Return a whole integer column by feature number, without a conversion to floats."""
        _, table = pyogrio.read_arrow(
            self.source, layer=self.name, columns=[name], read_geometry=False, return_fids=True
        )
        values = table.column(table.num_columns - 1).to_pandas(types_mapper=get_nullable_dtype)
        return values.set_axis(table.column(0).to_numpy())

    def _read_parquet(self, within: shapely.Geometry | None, crs: Any) -> _Batches:
        with pyarrow.parquet.ParquetFile(self.source, pre_buffer=False) as file:
            if b"geo" not in (file.metadata.metadata or {}):
                raise InputError(f"{self.path} has no geometry; save it as GeoParquet.")
            geo_metadata = json.loads(file.metadata.metadata[b"geo"])
            column = geo_metadata["primary_column"]
            crs = crs or geo_metadata["columns"][column].get("crs", WGS84)
            encoding = geo_metadata["columns"][column]["encoding"].lower()
            extension = {"ARROW:extension:name": f"geoarrow.{encoding}"}
            schema = file.schema_arrow.remove_metadata()
            field_index = schema.get_field_index(column)
            schema = schema.set(field_index, schema.field(field_index).with_metadata(extension))
            covering = geo_metadata["columns"][column].get("covering", {}).get("bbox", {})
            internal_columns = {"__index_level_0__", *covering.get("xmin", [])[:1]}
            internal_columns &= set(schema.names)
            if not file.metadata.num_rows:
                yield concatenate_geodataframes([])
            start = 0
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                table = pa.table(batch.columns, schema=schema).drop_columns(internal_columns)
                rows = gpd.GeoDataFrame.from_arrow(
                    table, column, to_pandas_kwargs={"types_mapper": get_nullable_dtype}
                )
                rows = rows.set_geometry(rows.force_2d()).set_crs(crs, allow_override=True)
                box = _compute_bbox_filter(within, rows)
                rows.index += start
                start += len(batch)
                yield rows if box is None else rows.cx[box[0] : box[2], box[1] : box[3]]


def list_layers(path: Path) -> list[VectorLayer]:
    """Return the layers of `path` that have geometries; raise InputError if it is unreadable."""
    if path.suffix.lower() in (*_PARQUET_SUFFIXES, *_SHEET_SUFFIXES):
        return [VectorLayer(path, str(path), path.stem, "Unknown")]
    with _translate_read_errors(path):
        sources = (
            _list_zip_sources(path) if path.suffix.lower() == ".zip" else [str(path.absolute())]
        )
        return [
            VectorLayer(path, source, name, geometry_type)
            for source in sources
            for name, geometry_type in pyogrio.list_layers(source)
            if geometry_type
        ]


def densify_edges(geometries: gpd.GeoSeries) -> gpd.GeoSeries:
    """Return projected `geometries` with long edges split: 20 km bend by about 10 m in WGS 84."""
    if not (geometries.crs and geometries.crs.is_projected):
        return geometries
    lengths = geometries.length.to_numpy()
    is_finite = np.isfinite(lengths)
    shapes = geometries.to_numpy().copy()
    max_lengths = np.maximum(_MAX_EDGE_LENGTH, lengths[is_finite] / _MAX_ADDED_VERTICES)
    shapes[is_finite] = shapely.segmentize(shapes[is_finite], max_lengths)
    return gpd.GeoSeries(shapes, geometries.index, geometries.crs)


def _list_zip_sources(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    allowed_bytes = max(_MIN_SIZE_LIMIT_BYTES, MAX_ZIP_EXPANSION * path.stat().st_size)
    if sum(member.file_size for member in members) > allowed_bytes:
        raise InputError(
            f"{path} decompresses to over {MAX_ZIP_EXPANSION} times its size; if you trust it, "
            "extract it and pass the extracted file."
        )
    names = [PurePosixPath(member.filename) for member in members]
    return [
        f"/vsizip/{{{path.absolute()}}}/{name}"
        for name in sorted(names)
        if name.suffix.lower() in _GDAL_SUFFIXES and not name.name.startswith("._")
    ]


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # GDAL warns about open rings, duplicate ids and M values, all of which are handled.
            warnings.filterwarnings("ignore", module="pyogrio")
            warnings.filterwarnings("ignore", message="Could not parse column")
            yield
    except InputError:
        raise
    except pyproj.exceptions.ProjError as error:
        raise InputError(f"The CRS of {path} is not recognized; {_CRS_REMEDY}.") from error
    except (RuntimeError, ValueError, OSError, zipfile.BadZipFile) as error:
        cause = " ".join(str(error).split(";")[0].split())
        raise InputError(f"Cannot read {path} ({cause}); download or save it again.") from error


def _compute_bbox_filter(
    within: shapely.Geometry | None, sample: gpd.GeoDataFrame
) -> tuple[float, ...] | None:
    """Return the bounds of `within` in the CRS of `sample`, or None if they are unreliable."""
    crs = sample.crs
    if within is None or not _is_georeferenced(crs):
        return None
    if crs.is_geographic and (sample.bounds["miny"].abs() > 90).any():
        return None  # the axes are swapped, or the CRS is wrong
    transformer = pyproj.Transformer.from_crs(WGS84, crs, always_xy=True)
    box = transformer.transform_bounds(*within.bounds)
    is_valid = np.isfinite(box).all() and box[0] <= box[2] and np.ptp(within.bounds[::2]) < 90
    return box if is_valid else None


def _is_georeferenced(crs: pyproj.CRS | None) -> bool:
    if crs is None or crs.name.lower().startswith("undefined"):  # GeoPackage's null CRS
        return False
    return crs.is_geographic or crs.is_projected


def _create_wgs84_converter(
    sample: gpd.GeoDataFrame, path: Path
) -> Callable[[gpd.GeoDataFrame], gpd.GeoDataFrame] | None:
    """Return one conversion for all batches of a file, or None if `sample` has no geometry."""
    bounds = sample.bounds.dropna().to_numpy()
    if not len(bounds):
        return None
    has_crs, swapped = _is_georeferenced(sample.crs), False
    if not has_crs or sample.crs.is_geographic:
        x, y = np.median(np.abs(bounds[:, :2]), axis=0)
        is_small = np.median(bounds[:, 3] - bounds[:, 1]) < _MAX_OBJECT_SIZE_DEG
        if swapped := x <= 90 < y <= 180 and is_small:
            logger.warning("%s has latitude before longitude; swapping the axes.", path)
        elif x > 360 or y > 90 or not (has_crs or is_small):
            raise InputError(f"The coordinates of {path} are not degrees; {_CRS_REMEDY}.")

    def convert_to_wgs84(rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        if swapped:
            rows = rows.set_geometry(rows.geometry.transform(lambda xy: xy[:, ::-1]))
        return rows.to_crs(WGS84) if has_crs else rows.set_crs(WGS84, allow_override=True)

    return convert_to_wgs84
