"""Readers of the objects table and the roads table from any supported map file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from groundsight._concurrency import map_with_prefetch
from groundsight.errors import InputError
from groundsight.io.parquet import append_geometry_columns, convert_to_arrow
from groundsight.io.temporary_input import open_temporary_input
from groundsight.objects.area import ExtentInput, resolve_within
from groundsight.objects.columns import convert_to_text, find_column
from groundsight.objects.feature_buffer import (
    FILE_ORDER_COLUMN,
    FeatureBuffer,
    SpatiallySortedBuffer,
)
from groundsight.objects.footprints import RESTORED_COLUMNS, read_footprints
from groundsight.objects.frames import write_footprint_frame
from groundsight.objects.labels import label_areas
from groundsight.objects.levels import derive_levels
from groundsight.objects.osm import geofabrik_shapefiles
from groundsight.objects.osm.osmium_passes import OSM_SUFFIXES
from groundsight.objects.osm.reader import read_osm, read_osm_roads
from groundsight.objects.polygons import (
    build_geodataframe,
    select_intersecting_rows,
    unpack_bounds,
    unpack_shapes,
)
from groundsight.objects.tags import TagSchema, derive_height_and_visibility
from groundsight.objects.user_columns import get_nullable_dtype, restore_id_type
from groundsight.objects.vector_layers import LAYER_SUFFIXES, VectorLayer, list_layers
from groundsight.options import FootprintOptions, create_type_error
from groundsight.schemas import OBJECT_COLUMNS, conform_to_schema
from groundsight.taxonomy import ClassesInput, ClassSet, load_classes
from groundsight.taxonomy.loader import serialize_classes

ROAD_COLUMNS = {"highway": "str", "name": "str"}


def read_objects(
    path: str | os.PathLike[str] | gpd.GeoDataFrame,
    classes: ClassesInput = "urban",
    *,
    within: ExtentInput | None = None,
    layer: str | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    crs: Any = None,
    levels_column: str | None = None,
    height_column: str | None = None,
) -> gpd.GeoDataFrame:
    """Read and label the buildings and sites of a map file.

    Args:
        path: An OSM file, Geofabrik shapefiles (zip or directory), or footprints as GeoPackage,
            GeoJSON, Shapefile, FlatGeobuf, GeoParquet, a table with WKT or a GeoDataFrame.
        classes: A built-in class set name, a class file path, class names or a `ClassSet`.
        within: A WGS 84 geometry, a (west, south, east, north) tuple or a GeoDataFrame. Only
            objects that intersect it are read.
        layer: The footprint layer, required if the file has several polygon layers.
        id_column: The footprint column with object ids. Detected by default.
        label_column: The footprint column with class names. Detected by default.
        crs: The footprints' CRS, in any form that pyproj accepts. It overrides the file's.
        levels_column: The footprint column with levels above ground. Detected by default.
        height_column: The footprint column with heights in metres. Detected by default.

    Returns:
        One row per object, in WGS 84, with the footprints' own columns. Its `attrs` hold `skipped`
        (dropped features by reason), `from_osm` (whether OSM attribution is required), `crs` (the
        file's), `id_column` (None for row numbers), and, for `map_uses`, `classes` and `source`
        (the file's absolute path).

    Raises:
        InputError: The file is missing, unreadable or has no objects in `within`, or an argument is
            invalid for it.
    """
    options = FootprintOptions(layer, id_column, label_column, crs, levels_column, height_column)
    class_set = load_classes(classes)
    with ExitStack() as stack:
        source: str | None = None
        if isinstance(path, str | os.PathLike):
            file = Path(path)
            source = str(file.expanduser().absolute())
        else:
            file = stack.enter_context(open_temporary_input("path"))
            write_footprint_frame(path, file, "path")
        batches, attrs = read_object_batches(file, class_set, resolve_within(within), options)
        objects = restore_id_type(_concatenate_batches(batches))
    # Strings, because `to_parquet` stores attrs as JSON and pandas deep-copies them.
    objects.attrs = {**attrs, "classes": serialize_classes(class_set), "source": source}
    return objects


def read_roads(
    path: str | os.PathLike[str], *, within: ExtentInput | None = None
) -> gpd.GeoDataFrame:
    """Read the roads and paths of a map file.

    Args:
        path: A map file in any format that `read_objects` accepts.
        within: As for `read_objects`. Only roads that intersect it are read.

    Returns:
        WGS 84 lines with the columns `highway` and `name`. Empty if the file has no roads.

    Raises:
        InputError: The file is missing or unreadable, or `within` is invalid.
    """
    if not isinstance(path, str | os.PathLike):
        raise create_type_error("path", path, "the path of a map file")
    return _concatenate_batches(read_road_batches(path, resolve_within(within)))


def read_object_batches(
    path: str | os.PathLike[str],
    classes: ClassSet,
    within: shapely.Geometry | None,
    options: FootprintOptions,
) -> tuple[Iterator[pa.Table], dict[str, Any]]:
    """Return the rows of `read_objects` in batches, and the attrs that describe the file.

    Batches are spatially compact packed tables (see `polygons`) that include `FILE_ORDER_COLUMN`.
    Raise InputError as `read_objects` does.
    """
    file = validate_map_input(path, within)
    features = _read_features(file, classes, within, options)
    skipped = {reason: count for reason, count in sorted(features.skipped.items()) if count}
    if not features.areas:
        raise InputError(_format_empty_map_error(file, within, skipped))

    def label_batch(batch: tuple[pa.Table, pa.Table]) -> pa.Table:
        packed, points = batch
        areas = _extract_attributes(packed.drop_columns(features.copied_columns))
        table = areas.filter(["object_id", "kind", "name", FILE_ORDER_COLUMN]).assign(
            **derive_height_and_visibility(areas)
        )
        table = table.join(label_areas(areas, packed, points, classes))
        table = table.join(derive_levels(areas, packed, table["label"]))
        if features.copied_columns:
            copied = packed.select(list(features.copied_columns)).replace_schema_metadata()
            copied = copied.rename_columns(features.copied_columns)
            table = _join_copied_columns(table, copied.to_pandas(types_mapper=get_nullable_dtype))
        return _repack_table(conform_to_schema(table, OBJECT_COLUMNS), packed)

    batches = ((areas, features.find_points_near(areas)) for areas in features.areas.iter_batches())
    return map_with_prefetch(label_batch, batches, 1), {
        "skipped": skipped,
        "from_osm": features.from_osm,
        "crs": features.crs,
        "id_column": features.id_column,
    }


def _join_copied_columns(table: pd.DataFrame, copied: pd.DataFrame) -> pd.DataFrame:
    """Append the user's columns. Those of a stored objects table replace the derived values."""
    if "label_source" in copied:
        stored = copied[list(RESTORED_COLUMNS)]
        # A value that the caller has added or removed since keeps its derived source.
        is_label_kept = table["label_source"] == "column"
        table = table.assign(
            label_source=stored["label_source"].where(is_label_kept).fillna(table["label_source"]),
            other_labels=stored["other_labels"].where(is_label_kept),
            levels=table["levels"].where(stored["levels"].notna()),
            levels_source=stored["levels_source"]
            .fillna(table["levels_source"])
            .where(stored["levels"].notna()),
            blocks_view=stored["blocks_view"].fillna(table["blocks_view"]),
            underground=stored["underground"].fillna(table["underground"]),
        )
    return pd.concat([table, copied.drop(columns=list(RESTORED_COLUMNS), errors="ignore")], axis=1)


def read_road_batches(
    path: str | os.PathLike[str], within: shapely.Geometry | None
) -> Iterator[pa.Table]:
    """Yield the rows of `read_roads` as one or more packed tables with `FILE_ORDER_COLUMN`."""
    file = validate_map_input(path, within)
    is_osm = file.suffix.lower() in OSM_SUFFIXES
    roads = read_osm_roads(file, within) if is_osm else _read_layer_roads(list_layers(file), within)
    if not roads:
        yield create_empty_road_table().append_column(FILE_ORDER_COLUMN, pa.array([], pa.int64()))
    for packed in roads.iter_batches():
        table = _extract_attributes(packed).filter([*ROAD_COLUMNS, FILE_ORDER_COLUMN])
        yield _repack_table(conform_to_schema(table, ROAD_COLUMNS), packed)


def create_empty_road_table() -> pa.Table:
    """Return a packed table with the road columns and no rows."""
    return convert_to_arrow(
        build_geodataframe(conform_to_schema(pd.DataFrame(), ROAD_COLUMNS), np.empty(0, object))
    )


def _extract_attributes(packed: pa.Table) -> pd.DataFrame:
    return packed.drop_columns(["geometry", "bbox"]).to_pandas(use_threads=False)


def _repack_table(table: pd.DataFrame, packed: pa.Table) -> pa.Table:
    return append_geometry_columns(
        convert_to_arrow(table), packed["geometry"], unpack_bounds(packed).T
    )


def _concatenate_batches(batches: Iterable[pa.Table]) -> gpd.GeoDataFrame:
    tables, shapes = zip(
        *((_extract_attributes(batch), unpack_shapes(batch)) for batch in batches), strict=True
    )
    table = pd.concat(tables)
    order = np.argsort(table.pop(FILE_ORDER_COLUMN).to_numpy())
    return build_geodataframe(table.iloc[order], np.concatenate(shapes)[order])


def _read_layer_roads(
    layers: list[VectorLayer], within: shapely.Geometry | None
) -> SpatiallySortedBuffer:
    if geofabrik_layer := geofabrik_shapefiles.find_theme_layers(layers).get("roads"):
        layers, type_column = [geofabrik_layer], "fclass"
    else:
        type_column = "highway"
        layers = [
            layer
            for layer in layers
            if layer.may_contain("LineString") and layer.has_column("highway")
        ]
    roads = SpatiallySortedBuffer()
    for layer_batch in (
        layer_batch for layer in layers for layer_batch in layer.iter_batches(within)
    ):
        rows = layer_batch.explode(ignore_index=True)
        rows = select_intersecting_rows(rows[rows.geom_type == "LineString"], within)
        source_columns = {
            "highway": find_column(rows, [type_column]),
            "name": find_column(rows, ["name"]),
        }
        table = pd.DataFrame(
            {
                name: convert_to_text(rows[column]) if column else None
                for name, column in source_columns.items()
            },
            index=rows.index,
        )
        roads.add(
            convert_to_arrow(
                build_geodataframe(table, rows.geometry.to_numpy()).dropna(subset="highway")
            )
        )
    return roads


def validate_map_input(path: str | os.PathLike[str], within: shapely.Geometry | None) -> Path:
    """Return `path` expanded. Raise InputError if it is no map file, or `within` is invalid."""
    file = Path(path).expanduser()
    if not file.exists():
        raise InputError(f"Map file {str(file)!r} does not exist; check the path.")
    if file.suffix.lower() not in (*OSM_SUFFIXES, *LAYER_SUFFIXES) and not file.is_dir():
        raise InputError(
            f"{file} has an unsupported map file format; pass .osm.pbf, .osm, .gpkg, .geojson, "
            ".shp, .zip, .parquet, or a .csv or .xlsx with WKT geometries."
        )
    if within is not None and not max(map(abs, within.bounds[1::2])) <= 90:
        raise InputError(
            "`within` (`--area`) is empty or has a latitude beyond 90 degrees, with bounds "
            f"{within.bounds}; use degrees, longitude first."
        )
    return file


def _read_features(
    file: Path, classes: ClassSet, within: shapely.Geometry | None, options: FootprintOptions
) -> FeatureBuffer:
    has_default_options = options == FootprintOptions()
    if file.suffix.lower() in OSM_SUFFIXES:
        if not has_default_options:
            given = (
                f"`{name}` or `--{name.replace('_', '-')}`"
                for name, value in vars(options).items()
                if value is not None
            )
            raise InputError(
                f"The footprint options ({', '.join(given)}) do not apply to the OSM file {file}; "
                "omit them."
            )
        return read_osm(file, TagSchema(classes), within)
    layers = list_layers(file)
    if not layers:
        raise InputError(f"{file} has no layer with geometries; pass a file of footprints.")
    themes = geofabrik_shapefiles.find_theme_layers(layers)
    if (
        has_default_options
        and "buildings_a" in themes
        and themes["buildings_a"].has_column("fclass")
    ):
        return geofabrik_shapefiles.read_geofabrik_shapefiles(themes, TagSchema(classes), within)
    return read_footprints(layers, classes, within, options)


def _format_empty_map_error(
    file: Path, within: shapely.Geometry | None, skipped: dict[str, int]
) -> str:
    dropped = ", ".join(f"{reason}: {count}" for reason, count in skipped.items())
    problem = f"{file} has no buildings or sites"
    detail = f" ({dropped})" if dropped else ""
    if within is None:
        return f"{problem}{detail}; pass a file with complete footprint polygons."
    box = ",".join(f"{degrees:.4f}" for degrees in within.bounds)
    return (
        f"{problem} in or near the area, within {box} (W,S,E,N){detail}; "
        "check that it covers the area, and that latitude and longitude are not swapped in either."
    )
