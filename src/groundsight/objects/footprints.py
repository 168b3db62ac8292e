"""Reader of user-supplied footprints: GeoPackage, GeoJSON, Shapefile, GeoParquet or WKT table."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from groundsight.errors import InputError
from groundsight.io.external_sort import ExternalSorter
from groundsight.io.parquet import ROWS_PER_BATCH, convert_to_arrow
from groundsight.objects.column_mapping import ColumnMapping
from groundsight.objects.columns import find_column
from groundsight.objects.feature_buffer import FILE_ORDER_COLUMN, FeatureBuffer
from groundsight.objects.osm.geofabrik_shapefiles import find_theme_layers
from groundsight.objects.osm.osmium_passes import OSM_SUFFIXES
from groundsight.objects.polygons import (
    ShapeArray,
    build_geodataframe,
    compute_intersects_mask,
    repair_areas,
    unpack_bounds,
)
from groundsight.objects.user_columns import UserColumnSchema, resolve_name_collisions
from groundsight.objects.vector_layers import VectorLayer, list_layers
from groundsight.options import FootprintOptions
from groundsight.schemas import OBJECT_COLUMNS, WGS84
from groundsight.taxonomy import ClassSet

# The columns of a stored objects table that cannot be derived again, since it has no tags.
RESTORED_COLUMNS = (
    *("label_source", "other_labels", "levels", "levels_source", "blocks_view", "underground"),
)
_COPY_PREFIX = "copy="
_MAX_SAMPLE_VALUES = 1000


def read_footprints(
    layers: list[VectorLayer],
    classes: ClassSet,
    within: shapely.Geometry | None,
    options: FootprintOptions,
) -> FeatureBuffer:
    """Read the polygons of one layer that intersect `within`, and its points for labelling.

    Raise InputError if the layer is ambiguous or `options` does not match the file.
    """
    layer = _select_layer(layers, options.layer)
    user_schema = UserColumnSchema()

    def record_types(rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        user_schema.add_batch(rows.drop(columns="geometry"))
        return rows

    batches: Iterator[gpd.GeoDataFrame] = map(record_types, layer.iter_batches(within, options.crs))
    sample = next(batches)
    attrs = sample.attrs
    if (second_batch := next(batches, None)) is None:
        batches = iter([sample])
    else:  # an extra pass over the whole layer finds the non-null columns and their types
        sample = _sample_distinct_values(itertools.chain([sample, second_batch], batches))
        batches = layer.iter_batches(within, options.crs)
    del second_batch
    columns = ColumnMapping(sample, layer.path, classes, options, attrs["fid_column"])
    features = FeatureBuffer(from_osm=bool(find_column(sample, ["osm_id", "osm_way_id", "osmid"])))
    features.crs, features.id_column = attrs["crs"], columns.id_source
    copied = _CopiedColumns(user_schema, columns, attrs["fid_column"])
    features.copied_columns = copied.output_names

    by_id, points = ExternalSorter(), ExternalSorter()
    for rows in batches:
        table, shapes = columns.build_attribute_table(rows), rows.geometry.to_numpy()
        areas = _extract_polygons(copied.append_to(table, rows), shapes, features.skipped)
        # Sort "7#2" into the batch of "7", so that deduplication does not reuse that id.
        base_ids = areas["object_id"].str.replace(r"(?s)#.*", "", regex=True).to_numpy(object)
        by_id.add(
            convert_to_arrow(areas), pd.util.hash_array(base_ids, categorize=False).view(np.int64)
        )
        is_point = shapely.get_type_id(shapes) == shapely.GeometryType.POINT
        points.add(
            convert_to_arrow(build_geodataframe(table[is_point], shapes[is_point])),
            rows.index[is_point].to_numpy(),
        )
    for batch in by_id.iter_batches(ROWS_PER_BATCH):
        batch = _deduplicate_ids(batch, features.skipped)
        batch = batch.filter(compute_intersects_mask(batch, within))
        features.areas.add(
            batch.drop_columns(FILE_ORDER_COLUMN), batch[FILE_ORDER_COLUMN].to_numpy()
        )
        features.from_osm |= bool(
            batch["object_id"].to_pandas().str.fullmatch(r"(way|relation)/\d+").any()
        )
    for batch in points.iter_batches(ROWS_PER_BATCH):
        features.add_points(batch.drop_columns(["geometry", "bbox"]), unpack_bounds(batch)[:2].T)
    return features


def read_source_crs(path: Path, options: FootprintOptions) -> str:
    """Return the CRS that the map file `path` declares. Raise InputError if it is unreadable."""
    if path.suffix.lower() in OSM_SUFFIXES:
        return WGS84
    if not path.exists():
        raise InputError(f"The CRS of {path} is unknown, as it is missing: give `--crs` a code.")
    layers = list_layers(path)
    if find_theme_layers(layers).get("buildings_a") and not options.layer:
        return WGS84
    return str(next(_select_layer(layers, options.layer).iter_batches(None)).attrs["crs"])


def _extract_polygons(
    table: pd.DataFrame, shapes: ShapeArray, skipped: Counter[str]
) -> gpd.GeoDataFrame:
    shapes = shapes.copy()
    for row in np.flatnonzero(
        shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    ):
        parts = shapely.get_parts(shapely.get_parts(shapes[row]))
        shapes[row] = shapely.MultiPolygon([p for p in parts if p.geom_type == "Polygon"])
    has_geometry = np.isfinite(shapely.bounds(shapes)).all(axis=1)
    is_polygon = has_geometry & (shapely.get_dimensions(shapes) == 2)
    is_selected = is_polygon & table["kind"].notna().to_numpy()
    skipped["no geometry"] += int((~has_geometry).sum())
    skipped["not a polygon"] += int((has_geometry & ~is_polygon).sum())
    skipped["neither a building nor a site of these classes"] += int(
        (is_polygon & ~is_selected).sum()
    )
    return repair_areas(table[is_selected], shapes[is_selected], skipped)


def _select_layer(layers: list[VectorLayer], name: str | None) -> VectorLayer:
    if name is None:
        candidates = [layer for layer in layers if layer.may_contain("Polygon")] or layers[:1]
    else:
        candidates = [layer for layer in layers if layer.name.casefold() == name.casefold()]
    if len(candidates) == 1:
        return candidates[0]
    problem = "several layers of polygons" if candidates else f"no layer {name!r}"
    choices = ", ".join(layer.name for layer in candidates or layers)
    raise InputError(
        f"{layers[0].path} has {problem}; set `layer` (`--layer`) to one of: {choices}."
    )


def _sample_distinct_values(batches: Iterable[gpd.GeoDataFrame]) -> pd.DataFrame:
    """Return the first distinct values of each column, as text."""
    values_by_column: dict[str, dict[str, None]] = {}
    for rows in batches:
        for name, column in rows.drop(columns="geometry").items():
            if len(values := values_by_column.setdefault(name, {})) < _MAX_SAMPLE_VALUES:
                distinct = column.dropna().astype("str").unique()[:_MAX_SAMPLE_VALUES]
                values.update(dict.fromkeys(distinct))
    return pd.DataFrame(
        {
            name: pd.Series([*distinct_values], dtype="str")
            for name, distinct_values in values_by_column.items()
        }
    )


class _CopiedColumns:
    """The user's columns, carried beside the tags under prefixed names that cannot be tag keys."""

    def __init__(
        self, schema: UserColumnSchema, mapping: ColumnMapping, fid_column: str | None
    ) -> None:
        self._schema = schema
        names = [
            n for n in schema.names if not (n in mapping.adopted_columns and schema.is_text(n))
        ]
        restored = {}
        if OBJECT_COLUMNS.keys() <= set(schema.names):  # a table from `read_objects`
            restored = {name: name for name in RESTORED_COLUMNS}
            names = [n for n in names if n not in OBJECT_COLUMNS or n == "object_id"]
        # A primary key is not among the columns. The default one is kept only if it is the id.
        self._index_name: str | None = fid_column or "fid"
        is_redundant = self._index_name == "fid" and not mapping.uses_feature_numbers
        if is_redundant or self._index_name in schema.names:
            self._index_name = None
        self._names = [*names, *restored]
        outputs = resolve_name_collisions([*filter(None, [self._index_name]), *names]) | restored
        self.output_names = {_COPY_PREFIX + name: output for name, output in outputs.items()}

    def append_to(self, table: pd.DataFrame, rows: gpd.GeoDataFrame) -> pd.DataFrame:
        """Return `table` with the user's columns of the same `rows`."""
        columns = {name: self._schema.convert_column(rows[name]).array for name in self._names}
        if self._index_name:
            columns[self._index_name] = rows.index.to_numpy(np.int64)
        return pd.concat(
            [table, pd.DataFrame(columns, rows.index).add_prefix(_COPY_PREFIX)], axis=1
        )


def _deduplicate_ids(packed: pa.Table, skipped: Counter[str]) -> pa.Table:
    """Drop rows with a duplicate id and geometry. Rename other duplicates of "7" to "7#2", etc."""
    if packed["object_id"].to_pandas().is_unique:
        return packed
    packed = packed.sort_by(FILE_ORDER_COLUMN)
    is_duplicate = packed.select(["object_id", "geometry"]).to_pandas().duplicated().to_numpy()
    skipped["repeats another row"] += int(is_duplicate.sum())
    packed = packed.filter(~is_duplicate)
    ids = packed["object_id"].to_pandas()
    used_ids, duplicate_ids = set(ids), ids[ids.duplicated()]
    suffix_counters = {object_id: itertools.count(2) for object_id in duplicate_ids}
    ids[duplicate_ids.index] = [
        next(
            new_id
            for suffix in suffix_counters[old_id]
            if (new_id := f"{old_id}#{suffix}") not in used_ids
        )
        for old_id in duplicate_ids
    ]
    return packed.drop_columns("object_id").append_column("object_id", pa.array(ids))
