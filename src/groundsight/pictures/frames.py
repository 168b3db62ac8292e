"""Storing a caller's DataFrame as a table of pictures, so that it is read like any other."""

import os
from pathlib import Path

import geopandas as gpd
import pandas as pd

from groundsight.errors import InputError
from groundsight.io.tabular.headers import find_known_columns
from groundsight.schemas import WGS84


def write_picture_frame(frame: pd.DataFrame, path: Path, parameter: str) -> None:
    """Write `frame` as Parquet. Raise InputError, naming `parameter`, if it names no files.

    Paths are resolved against the working directory, and points give missing `lon` and `lat`.
    """
    table = pd.DataFrame(frame).select_dtypes(exclude="geometry")
    table = table.reset_index([name for name in table.index.names if name and name not in table])
    table = table.rename(columns=str).reset_index(drop=True)
    table.attrs = {}
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise InputError(f"`{parameter}` has two columns named {repeated[0]!r}: rename one.")
    path_columns = [name for name in table if find_known_columns([name]) == {"path"}]
    if not path_columns:
        raise InputError(f"`{parameter}` has no column `path`: add the path of each picture.")
    table = table.astype(dict.fromkeys(table.columns[table.dtypes == "object"], "str"))
    name = "path" if "path" in table else path_columns[0]
    texts = table[name].astype("str").str.strip()
    texts = texts.mask(texts == "")
    if "picture_id" not in find_known_columns(list(table.columns)):
        table["picture_id"] = texts  # as in a table file, and not the absolute path
    table[name] = texts.map(_resolve_path, na_action="ignore").astype("str")
    has_position = {"lon", "lat"} <= find_known_columns(list(table.columns))
    if isinstance(frame, gpd.GeoDataFrame) and frame.active_geometry_name and not has_position:
        points = (frame.to_crs(WGS84) if frame.crs else frame).representative_point()
        table = table.assign(lon=points.x.to_numpy(), lat=points.y.to_numpy())
    table.to_parquet(path, index=False)


def _resolve_path(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 - several times faster
