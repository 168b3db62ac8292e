"""Storing a caller's GeoDataFrame as a footprint file, so that it is read like any other."""

from pathlib import Path

import geopandas as gpd
import pandas as pd

from groundsight.errors import InputError
from groundsight.objects.column_mapping import ID_COLUMNS
from groundsight.objects.columns import find_column
from groundsight.objects.user_columns import convert_to_portable_array, get_nullable_dtype
from groundsight.options import create_type_error


def write_footprint_frame(frame: object, path: Path, parameter: str) -> None:
    """Write `frame` as GeoParquet. Raise InputError, naming `parameter`, if it has no geometry.

    A named index becomes a column. Unless a column gives the ids, the index does.
    """
    if isinstance(frame, gpd.GeoSeries):
        frame = gpd.GeoDataFrame(geometry=frame.rename(None))
    if not isinstance(frame, gpd.GeoDataFrame):
        raise create_type_error(parameter, frame, "the path of a map file, or a GeoDataFrame")
    if frame.active_geometry_name not in frame:
        raise InputError(f"`{parameter}` has no active geometry column: call set_geometry().")
    table = pd.DataFrame(frame.drop(columns=frame.active_geometry_name))
    table = table.reset_index([name for name in table.index.names if name and name not in table])
    table = table.rename(columns=str).rename(columns={"geometry": "geometry_input"})
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise InputError(f"`{parameter}` has two columns named {repeated[0]!r}: rename one.")
    if frame.index.nlevels == 1 and "object_id" not in table and not find_column(table, ID_COLUMNS):
        table.insert(0, "object_id", frame.index)
    columns = {
        name: convert_to_portable_array(column).to_pandas(types_mapper=get_nullable_dtype).array
        for name, column in table.items()
    }
    gpd.GeoDataFrame(columns, geometry=frame.geometry.array).to_parquet(path, index=False)
