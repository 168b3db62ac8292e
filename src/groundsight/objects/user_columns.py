"""The user's own footprint columns: names that are free in every output, and portable types."""

import json
import logging
from collections.abc import Iterable
from itertools import count

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from groundsight.io.external_sort import SORT_KEY_COLUMN
from groundsight.objects.columns import convert_to_text
from groundsight.objects.feature_buffer import FILE_ORDER_COLUMN
from groundsight.schemas import OBJECT_COLUMNS, USE_COLUMNS

COLLISION_SUFFIX = "_input"
MAX_USER_COLUMNS = 1000  # a GeoPackage table holds 2,000

_RESERVED_NAMES = frozenset(
    {*OBJECT_COLUMNS, *USE_COLUMNS, FILE_ORDER_COLUMN, SORT_KEY_COLUMN}
    | {"", "fid", "ogc_fid", "geom", "geometry", "bbox", "lon", "lat", "wkt"}  # of file formats
)
_TEXT = pa.large_string()
_UTC_TIMESTAMP = pa.timestamp("us", "UTC")
# NumPy's dtypes would change with the nulls in each batch.
_NULLABLE_DTYPES = {
    _TEXT: pd.api.types.pandas_dtype("str"),
    pa.bool_(): pd.BooleanDtype(),
    pa.date32(): pd.ArrowDtype(pa.date32()),
    pa.uint64(): pd.UInt64Dtype(),
    **dict.fromkeys([pa.int8(), pa.int16(), pa.int32(), pa.int64()], pd.Int64Dtype()),
    **dict.fromkeys([pa.uint8(), pa.uint16(), pa.uint32()], pd.Int64Dtype()),
}

logger = logging.getLogger(__name__)


def get_nullable_dtype(arrow_type: pa.DataType) -> pd.api.extensions.ExtensionDtype | None:
    """Return the dtype for `arrow_type` that holds nulls, or None for pandas' default."""
    return _NULLABLE_DTYPES.get(arrow_type)


def resolve_name_collisions(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to one that differs, in any letter case, from ours and the others'."""
    names = list(names)
    taken, originals, resolved = set(_RESERVED_NAMES), {name.casefold() for name in names}, {}
    for name in names:
        resolved[name] = name
        if name.casefold() in taken:
            candidates = (f"{name}{COLLISION_SUFFIX}{n if n > 1 else ''}" for n in count(1))
            resolved[name] = next(c for c in candidates if c.casefold() not in taken | originals)
        taken.add(resolved[name].casefold())
    return resolved


def convert_to_portable_array(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Return `column` as boolean, int64, float64, date, timestamp or, failing those, text."""
    if isinstance(column.dtype, gpd.array.GeometryDtype):
        return pa.array(column.to_wkt(), _TEXT, from_pandas=True)
    try:
        values = pa.array(column, from_pandas=True)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if portable_type := _get_portable_type(values.type):
            if pa.types.is_timestamp(portable_type):
                return values.cast(portable_type, safe=False)  # drops nanoseconds
            return values.cast(portable_type)
        cells = values.to_pylist()
    except pa.ArrowException, OverflowError:  # mixed types, or integers beyond 64 bits
        cells = column.astype(object).where(column.notna(), None).tolist()
    return pa.array(map(_format_cell, cells), _TEXT)


def _get_portable_type(arrow_type: pa.DataType) -> pa.DataType | None:
    if pa.types.is_timestamp(arrow_type):
        return _UTC_TIMESTAMP if arrow_type.tz else pa.timestamp("us")
    if pa.types.is_decimal(arrow_type):
        return pa.float64() if arrow_type.scale else pa.int64()
    checks = {
        pa.bool_(): pa.types.is_boolean,
        pa.int64(): pa.types.is_integer,
        pa.float64(): pa.types.is_floating,
        pa.date32(): pa.types.is_date,
        _TEXT: (pa.string(), _TEXT, pa.null()).__contains__,
    }
    return next((portable for portable, matches in checks.items() if matches(arrow_type)), None)


def _format_cell(value: object) -> str | None:
    match value:
        case None:
            return None
        case bytes():
            return value.hex()
        case list() | tuple() | dict():
            return json.dumps(value, default=str, ensure_ascii=False)
    return str(value)


class UserColumnSchema:
    """One portable type per column, for a layer whose batches may differ in their types."""

    def __init__(self) -> None:
        self._declared_types: dict[str, pa.DataType] = {}
        self._value_types: dict[str, set[pa.DataType]] = {}  # of the batches with a value

    @property
    def names(self) -> list[str]:
        """The columns' names in the source file."""
        return list(self._declared_types)

    def is_text(self, name: str) -> bool:
        """Return whether the column `name` holds text."""
        return bool(self._get_type(name) == _TEXT)

    def add_batch(self, columns: pd.DataFrame) -> None:
        """Record the types of a batch. All batches must be added before any is converted."""
        if not self._declared_types and columns.shape[1] > MAX_USER_COLUMNS:
            logger.warning("Only the first %d footprint columns are kept.", MAX_USER_COLUMNS)
        for name, column in columns.iloc[:, :MAX_USER_COLUMNS].items():
            values = convert_to_portable_array(column)
            self._declared_types.setdefault(str(name), values.type)
            if pc.count(values).as_py():
                self._value_types.setdefault(str(name), set()).add(values.type)

    def convert_column(self, column: pd.Series) -> pd.Series:
        """Return one column of a batch in the type that all batches share."""
        values, arrow_type = convert_to_portable_array(column), self._get_type(str(column.name))
        if values.null_count == len(values):
            values = pa.nulls(len(values), arrow_type)
        converted = values.cast(arrow_type, safe=False).to_pandas(types_mapper=get_nullable_dtype)
        return converted.set_axis(column.index)

    def _get_type(self, name: str) -> pa.DataType:
        types = self._value_types.get(name, {self._declared_types[name]})
        if len(types) == 1:
            return next(iter(types))
        if types == {pa.int64(), pa.float64()}:
            return pa.float64()
        return _UTC_TIMESTAMP if all(map(pa.types.is_timestamp, types)) else _TEXT


def restore_id_type(table: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return `table` with the user's non-text column `object_id`, if it gave all of the ids."""
    name = f"object_id{COLLISION_SUFFIX}"
    if name not in table or not convert_to_text(table[name]).equals(table["object_id"]):
        return table
    return table.assign(object_id=table[name]).drop(columns=name)


def join_user_columns(uses: gpd.GeoDataFrame, objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return `uses` with the ids and the own columns of the caller's `objects`, in their dtypes."""
    rows = pd.Index(objects["object_id"].astype("str")).get_indexer(uses["object_id"])
    source = pd.DataFrame(objects).iloc[rows].set_axis(uses.index)
    own = source.drop(columns=[*OBJECT_COLUMNS, "geometry"], errors="ignore").rename(columns=str)
    own = own.rename(columns=resolve_name_collisions(own.columns))
    joined = uses.assign(object_id=source["object_id"]).join(own)
    return joined[[*uses.columns.drop("geometry"), *own.columns, "geometry"]]
