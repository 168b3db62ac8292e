"""Streaming of a batched table into one GDAL layer."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely

USES_LAYER = "uses"


def peek_first_row(
    batches: Iterable[gpd.GeoDataFrame],
) -> tuple[gpd.GeoDataFrame, Iterator[gpd.GeoDataFrame]]:
    """Return a copy of the first row, and an iterator over all of `batches`."""
    remaining = iter(batches)
    first_batch = next(remaining)
    return first_batch.iloc[:1].copy(), chain([first_batch], remaining)


def write_layer(
    batches: Iterable[gpd.GeoDataFrame], path: Path, driver: str, *, multi: bool, **options: Any
) -> None:
    """Write `batches` to the layer `USES_LAYER` of `path` with the GDAL `driver`.

    `multi` promotes polygons to multipolygons, so that the layer has one geometry type. `options`
    are passed to `pyogrio.write_arrow`. An exception raised by `batches` propagates unchanged.
    """
    first_row, batches = peek_first_row(batches)
    schema = _convert_to_wkb_table(first_row, multi=multi).schema
    errors: list[BaseException] = []

    def iterate_record_batches() -> Iterator[pa.RecordBatch]:
        try:
            for batch in batches:
                yield from _convert_to_wkb_table(batch, multi=multi).cast(schema).to_batches()
        except GeneratorExit:
            raise
        except BaseException as error:  # GDAL would replace it with a generic error
            errors.append(error)

    pyogrio.write_arrow(
        pa.RecordBatchReader.from_batches(schema, iterate_record_batches()),
        path,
        layer=USES_LAYER,
        driver=driver,
        geometry_name="geometry",
        geometry_type="MultiPolygon" if multi else "Unknown",
        crs=first_row.crs.to_wkt(),
        **options,
    )
    if errors:
        raise errors[0]


def _convert_to_wkb_table(batch: gpd.GeoDataFrame, *, multi: bool) -> pa.Table:
    """Return `batch` as an Arrow table with WKB geometry, promoted to multipolygons if `multi`."""
    geometries = batch.geometry.to_numpy().copy()
    if multi:
        is_polygon = shapely.get_type_id(geometries) == shapely.GeometryType.POLYGON
        geometries[is_polygon] = shapely.multipolygons(geometries[is_polygon, None])
    table = pa.Table.from_pandas(pd.DataFrame(batch.drop(columns="geometry")), preserve_index=False)
    return table.append_column("geometry", pa.array(shapely.to_wkb(geometries), pa.binary()))
