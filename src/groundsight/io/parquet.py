"""Batched Parquet reading and writing, for tables that need not fit in memory.

Tables with geometry have GeoParquet's `bbox` column. If the batches are spatially compact, a
bounding-box query reads only the row groups that intersect it.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pyproj
import shapely
from numpy.typing import NDArray

from groundsight.io.atomic_write import write_atomically
from groundsight.schemas import WGS84

ROWS_PER_BATCH = 50_000

_BBOX_FIELDS = ("xmin", "ymin", "xmax", "ymax")
_ROWS_PER_GROUP = 10_000  # the minimum that a bounding-box query decompresses


@contextmanager
def open_batch_writer(path: Path) -> Iterator[Callable[[pd.DataFrame | pa.Table], None]]:
    """Yield a function that appends a batch, with geometry in WGS 84, to the file at `path`.

    The first batch, which may be empty, sets the schema. The file is written atomically.
    """
    with write_atomically(path) as temporary_path, ExitStack() as stack:
        writers: list[pq.ParquetWriter] = []

        def write_batch(batch: pd.DataFrame | pa.Table) -> None:
            table = batch if isinstance(batch, pa.Table) else convert_to_arrow(batch)
            if not writers:
                dictionary_columns = [  # the others have few repeated values
                    field.name
                    for field in table.schema
                    if field.name != "geometry" and field.type != pa.float32()
                ]
                writer = pq.ParquetWriter(
                    temporary_path, table.schema, use_dictionary=dictionary_columns
                )
                writers.append(stack.enter_context(writer))
            schema = writers[0].schema
            if len(table):
                writers[0].write_table(table.select(schema.names).cast(schema), _ROWS_PER_GROUP)

        yield write_batch


def copy_with_columns(
    source: Path, target: Path, compute_columns: Callable[[pa.Table, int], Mapping[str, Any]]
) -> None:
    """Copy a table batch by batch, replacing some columns. `target` may be `source`.

    `compute_columns(batch, start_row)` returns the batch's new values by column name.
    """
    start_row = 0
    with (
        write_atomically(target) as temporary_path,
        pq.ParquetFile(source, pre_buffer=False) as file,
        pq.ParquetWriter(temporary_path, file.schema_arrow) as writer,
    ):
        for record_batch in file.iter_batches(2 * ROWS_PER_BATCH):
            batch = pa.Table.from_batches([record_batch])
            for name, values in compute_columns(batch, start_row).items():
                index, field = batch.schema.get_field_index(name), batch.field(name)
                batch = batch.set_column(index, field, pa.array(values).cast(field.type))
            writer.write_table(batch)
            start_row += len(batch)


def read_batches(
    path: Path, columns: Sequence[str] | None = None, batch_size: int = ROWS_PER_BATCH
) -> Iterator[pd.DataFrame]:
    """Yield the table in stored order, `batch_size` rows at a time."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(
            batch_size, columns=columns or _read_column_names(path), use_threads=False
        ):
            yield _convert_to_pandas(pa.Table.from_batches([batch]))


def read_matching_rows(
    path: Path | list[Path], condition: pc.Expression, columns: Sequence[str] | None = None
) -> pd.DataFrame:
    """Return the rows that satisfy `condition`, in stored order, from files of one schema."""
    dataset = ds.dataset(path, format="parquet")
    names = list(columns or (name for name in dataset.schema.names if name != "bbox"))
    # Read one row group at a time: a dataset scan prefetches in proportion to the file size.
    groups = (
        group for file in dataset.get_fragments() for group in file.split_by_row_group(condition)
    )
    tables = [group.to_table(dataset.schema, names, condition) for group in groups]
    return _convert_to_pandas(
        pa.concat_tables(tables or [dataset.schema.empty_table().select(names)])
    )


def read_rows_in_bounds(
    path: Path, bounds: Sequence[float], columns: Sequence[str] | None = None
) -> pd.DataFrame:
    """Return the rows whose bounding box intersects `bounds` (W, S, E, N in degrees)."""
    west, south, east, north = map(float, bounds)
    if "bbox" not in pq.read_schema(path).names:  # tables that were not written in batches
        return (
            gpd.read_parquet(path)
            .cx[west:east, south:north]
            .filter(columns or _read_column_names(path))
        )
    return read_matching_rows(path, match_bounds(bounds), columns)


def match_bounds(*boxes: Sequence[float]) -> pc.Expression:
    """Return a filter for the rows whose `bbox` intersects any of `boxes` (W, S, E, N)."""
    xmin, ymin, xmax, ymax = (pc.field("bbox", name) for name in _BBOX_FIELDS)
    condition = pc.scalar(False)
    for west, south, east, north in (map(float, box) for box in boxes):
        condition |= (xmin <= east) & (xmax >= west) & (ymin <= north) & (ymax >= south)
    return condition


def _read_column_names(path: Path) -> list[str]:
    return [name for name in pq.read_schema(path).names if name != "bbox"]


def convert_to_arrow(frame: pd.DataFrame) -> pa.Table:
    """Convert a DataFrame to its stored form: geometry becomes WKB and a `bbox` column."""
    attributes = pd.DataFrame(frame).drop(columns="geometry", errors="ignore")
    attributes.attrs = {}
    table = pa.Table.from_pandas(attributes, preserve_index=False)
    if "geometry" not in frame:
        return table
    geometries = frame["geometry"].to_numpy()
    return append_geometry_columns(
        table, pa.array(shapely.to_wkb(geometries), pa.binary()), shapely.bounds(geometries)
    )


def append_geometry_columns(
    table: pa.Table, wkb: pa.Array, bounds: NDArray[np.float64]
) -> pa.Table:
    """Return `table` with `geometry` and `bbox` columns and GeoParquet metadata.

    `bounds` has one row (xmin, ymin, xmax, ymax) per geometry in `wkb`.
    """
    boxes = pa.StructArray.from_arrays(list(bounds.T), _BBOX_FIELDS)
    table = table.append_column("geometry", wkb)
    column = {
        "encoding": "WKB",
        "geometry_types": [],
        "crs": pyproj.CRS(WGS84).to_json_dict(),
        "covering": {"bbox": {name: ["bbox", name] for name in _BBOX_FIELDS}},
    }
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    metadata = {**table.schema.metadata, b"geo": json.dumps(geo)}
    return table.append_column("bbox", boxes).replace_schema_metadata(metadata)


def _convert_to_pandas(table: pa.Table) -> pd.DataFrame:
    if "geometry" not in table.column_names:
        return table.to_pandas()
    geometries = shapely.from_wkb(table["geometry"].to_numpy(zero_copy_only=False))
    return gpd.GeoDataFrame(
        table.drop_columns("geometry").to_pandas(), geometry=geometries, crs=WGS84
    )
