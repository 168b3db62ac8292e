"""Reading and writing of map.gpkg: the use table with an embedded QGIS style and attribution."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.parquet import ROWS_PER_BATCH
from groundsight.objects.user_columns import (
    convert_to_portable_array,
    get_nullable_dtype,
    resolve_name_collisions,
)
from groundsight.outputs.gdal import USES_LAYER, peek_first_row, write_layer
from groundsight.outputs.map_sampling import GeoBatches
from groundsight.outputs.qgis_style import build_style_qml
from groundsight.outputs.symbology import (
    CategoryCounts,
    build_legend_entries,
    count_display_categories,
    get_confidence_kind,
    get_confidence_note,
)
from groundsight.schemas import USE_COLUMNS, WGS84, conform_to_schema
from groundsight.taxonomy import ClassSet

_GEOMETRY_COLUMN = "geom"
_NAIVE_TIMES_KEY = "COLUMNS_WITHOUT_TIME_ZONE"  # GDAL reads every time in a GeoPackage as UTC
_REMEDY = "move the file elsewhere and run `groundsight map` again"


def write_geopackage(
    batches: GeoBatches, path: Path, classes: ClassSet, *, attribution: str
) -> None:
    """Write the use table `batches` as the first layer of a new GeoPackage at `path`.

    The file includes `attribution` and a default QGIS style in the colours of `classes`.
    """
    first_row, batches = peek_first_row(batches)
    description = f"{get_confidence_note(first_row)} {attribution}"
    category_counts: CategoryCounts = Counter()

    def iterate_and_count() -> GeoBatches:
        for batch in batches:
            category_counts.update(count_display_categories(batch))
            yield batch

    with write_atomically(path) as temporary_path:
        write_layer(
            iterate_and_count(),
            temporary_path,
            "GPKG",
            multi=True,  # a QGIS style requires a single geometry type
            dataset_options={"VERSION": "1.2"},  # older GDAL releases warn about later versions
            layer_options={"GEOMETRY_NAME": _GEOMETRY_COLUMN, "DESCRIPTION": description},
            layer_metadata={
                "ATTRIBUTION": attribution,
                _NAIVE_TIMES_KEY: json.dumps(
                    [
                        name
                        for name in first_row
                        if pd.api.types.is_datetime64_dtype(first_row[name])
                    ]
                ),
            },
        )
        # QGIS finds a style by schema, table and geometry column. The schema must be '', not null.
        style = {
            "f_table_catalog": "",
            "f_table_schema": "",
            "f_table_name": USES_LAYER,
            "f_geometry_column": _GEOMETRY_COLUMN,
            "styleName": "groundsight",
            "styleQML": build_style_qml(
                build_legend_entries(category_counts, classes), get_confidence_kind(first_row)
            ),
            "styleSLD": "",
            "useAsDefault": True,
            "description": description,
            "owner": "",
            "ui": "",
            "update_time": pd.Timestamp.now("UTC").floor("s"),
        }
        pyogrio.write_dataframe(
            pd.DataFrame([style]), temporary_path, layer="layer_styles", layer_options={"FID": "id"}
        )


def read_geopackage(path: Path) -> gpd.GeoDataFrame:
    """Return the use table with the user's columns. Raise `InputError` for an invalid map."""
    return _decode_record_batch(pa.concat_batches(list(_read_record_batches(path))))


def count_objects(path: Path) -> int:
    """Return the row count. Raise `InputError` if it is 0, which implies a manual edit."""
    with _translate_gdal_errors(path):
        row_count = int(
            pyogrio.read_info(path, layer=USES_LAYER, force_feature_count=True)["features"]
        )
    if not row_count:
        raise _create_edit_error(path, "has no rows")
    return row_count


def read_geopackage_batches(path: Path) -> Iterator[gpd.GeoDataFrame]:
    """Yield the use table in batches. Raise `InputError` if the file is not a valid map."""
    return map(_decode_record_batch, _read_record_batches(path))


def read_geopackage_rows(path: Path, rows: NDArray[np.intp]) -> gpd.GeoDataFrame:
    """Return the objects at the ascending zero-based indices `rows`, decoding only those."""
    selected, batch_offset = [], 0
    for batch in _read_record_batches(path):
        start, end = np.searchsorted(rows, [batch_offset, batch_offset + len(batch)])
        selected.append(batch.take(rows[start:end] - batch_offset))
        batch_offset += len(batch)
    return _decode_record_batch(pa.concat_batches(selected))


def read_attribution(path: Path) -> str:
    """Return the attribution stored in the layer's metadata, or "" if there is none."""
    return _read_layer_metadata(path).get("ATTRIBUTION", "")


def _read_layer_metadata(path: Path) -> dict[str, str]:
    with _translate_gdal_errors(path):
        return pyogrio.read_info(path, layer=USES_LAYER)["layer_metadata"] or {}


def _read_record_batches(path: Path) -> Iterator[pa.RecordBatch]:
    naive_names = json.loads(_read_layer_metadata(path).get(_NAIVE_TIMES_KEY, "[]"))
    with (
        _translate_gdal_errors(path),
        pyogrio.open_arrow(
            path, layer=USES_LAYER, batch_size=ROWS_PER_BATCH, use_pyarrow=True
        ) as stream,
    ):
        metadata, reader = stream
        # Maps of format version 1 end at `credits`.
        required = [*list(USE_COLUMNS)[: list(USE_COLUMNS).index("final_use")], _GEOMETRY_COLUMN]
        if missing := [name for name in required if name not in reader.schema.names]:
            raise _create_edit_error(path, f"has no column '{missing[0]}'")
        if metadata["crs"] != WGS84:
            raise _create_edit_error(path, f"is not in {WGS84}")
        schema = pa.schema(
            field.with_type(pa.timestamp("us"))
            if field.name in naive_names and pa.types.is_timestamp(field.type)
            else field
            for field in reader.schema
        )
        ids = []
        for batch in reader:
            _check_values(path, batch)
            ids.append(batch["object_id"])
            yield batch.cast(schema)
        if not ids:
            yield pa.RecordBatch.from_pylist([], schema)
        elif len(pa.chunked_array(ids).unique()) < sum(map(len, ids)):
            raise _create_edit_error(path, "has duplicate values of 'object_id'")


def _check_values(path: Path, batch: pa.RecordBatch) -> None:
    """Raise `InputError` for null or invalid values, which result from editing in a GIS."""
    for name in ("object_id", "status", "kind", "n_views", _GEOMETRY_COLUMN):
        if batch[name].null_count:
            raise _create_edit_error(path, f"has a row without '{name}'")
    if unknown := set(batch["status"].unique().to_pylist()) - {"mapped", "uncertain", "unseen"}:
        raise _create_edit_error(path, f"has the unknown status {unknown.pop()!r}")


def _create_edit_error(path: Path, problem: str) -> InputError:
    return InputError(
        f"The layer '{USES_LAYER}' of {path} {problem}: undo that edit, or {_REMEDY}."
    )


def _decode_record_batch(batch: pa.RecordBatch) -> gpd.GeoDataFrame:
    geometries = shapely.from_wkb(batch[_GEOMETRY_COLUMN].to_numpy(zero_copy_only=False))
    table = batch.drop_columns(_GEOMETRY_COLUMN).to_pandas(types_mapper=get_nullable_dtype)
    # A column that was added in a GIS may have a reserved name, or a type that exports lack.
    user_columns = [name for name in table if name not in USE_COLUMNS]
    for name in table[user_columns].select_dtypes(exclude=["number", "str", "boolean"]):
        table[name] = convert_to_portable_array(table[name]).to_pandas(
            types_mapper=get_nullable_dtype
        )
    table = table.rename(columns=resolve_name_collisions(user_columns))
    return _restore_use_table(gpd.GeoDataFrame(table, geometry=geometries, crs=WGS84))


def _restore_use_table(table: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    uses = conform_to_schema(table, USE_COLUMNS)
    geometries = uses.geometry.to_numpy().copy()
    is_single_polygon = shapely.get_num_geometries(geometries) == 1
    geometries[is_single_polygon] = shapely.get_geometry(geometries[is_single_polygon], 0)
    return uses.set_geometry(geometries, crs=uses.crs)


@contextmanager
def _translate_gdal_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (DataSourceError, DataLayerError) as error:
        raise InputError(
            f"{path} is not a GeoPackage with a layer '{USES_LAYER}': {_REMEDY}."
        ) from error
