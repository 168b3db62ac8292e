"""Reader of the railways, sites and points of interest around a map's buildings.

These are the layers of `categories` other than the roads, which `read_roads` provides. They do not
depend on the class set, and a building's tags create neither a site nor a point.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from groundsight._typing import AnyPath
from groundsight.io.parquet import convert_to_arrow
from groundsight.objects.categories import TAG_CATEGORIES, Layer, assign_categories
from groundsight.objects.columns import convert_to_text
from groundsight.objects.feature_buffer import FILE_ORDER_COLUMN, SpatiallySortedBuffer
from groundsight.objects.osm import geofabrik_shapefiles, opl_parser, osmium_passes
from groundsight.objects.osm.multipolygons import AreaRelations, MemberWayIndex
from groundsight.objects.osm.reader import build_line_segments, extract_closed_ways
from groundsight.objects.polygons import (
    build_geodataframe,
    repair_areas,
    select_intersecting_rows,
    unpack_shapes,
)
from groundsight.objects.reader import validate_map_input
from groundsight.objects.tags import TagSchema, has_tag, has_tag_value
from groundsight.objects.vector_layers import VectorLayer, list_layers

type _LayerBatches = Iterator[tuple[Layer, gpd.GeoDataFrame]]  # with one column per OSM key


class _SiteSchema(TagSchema):
    """Selects the areas that have a site category and are not buildings."""

    def __init__(self) -> None:
        self.area_keys = list(TAG_CATEGORIES["sites"])
        self.keys = [*self.area_keys, "area", "building", "building:part"]

    def infer_kinds(self, table: pd.DataFrame) -> pd.Series:
        """Return the site category of each row of the tag `table`, or null."""
        is_building = has_tag(table, "building") | has_tag(table, "building:part")
        return assign_categories("sites", table).mask(is_building)


def read_surroundings_batches(path: AnyPath, within: shapely.Geometry | None) -> Iterator[pa.Table]:
    """Yield the elements that intersect `within` as packed tables with `layer` and `category`.

    The batches are spatially compact. A file of footprints yields none. Raise InputError if the
    file is missing or unreadable.
    """
    file = validate_map_input(path, within)
    if file.suffix.lower() in osmium_passes.OSM_SUFFIXES:
        buffer = osmium_passes.process_osm_file(
            file, lambda opened: _collect_batches(_read_osm_layers(opened, within), within)
        )
    else:
        themes = geofabrik_shapefiles.find_theme_layers(list_layers(file))
        buffer = _collect_batches(_read_geofabrik_layers(themes, within), within)
    for batch in buffer.iter_batches():
        yield batch.drop_columns(FILE_ORDER_COLUMN)


def create_empty_surroundings_table() -> pa.Table:
    """Return a packed table with the columns of `read_surroundings_batches` and no rows."""
    columns = pd.DataFrame(columns=["layer", "category"], dtype="str")
    return convert_to_arrow(build_geodataframe(columns, np.empty(0, object)))


def _collect_batches(
    batches: _LayerBatches, within: shapely.Geometry | None
) -> SpatiallySortedBuffer:
    buffer = SpatiallySortedBuffer()
    for layer, tags in batches:
        columns = pd.DataFrame({"layer": layer, "category": assign_categories(layer, tags)})
        rows = build_geodataframe(columns, tags.geometry.to_numpy()).dropna()
        buffer.add(convert_to_arrow(select_intersecting_rows(rows, within)))
    return buffer


def _read_osm_layers(file: osmium_passes.OsmFile, within: shapely.Geometry | None) -> _LayerBatches:
    schema, point_keys = _SiteSchema(), list(TAG_CATEGORIES["points"])
    nodes_path, relations_path = file.index_nodes(
        osmium_passes.build_node_filter(point_keys),
        osmium_passes.build_area_relation_filter(schema.area_keys),
    )
    relations = AreaRelations(relations_path, schema)
    railways_path, sites_path, members_path = file.extract_ways(
        osmium_passes.build_way_key_filter(["railway"]),
        osmium_passes.build_way_key_filter(schema.area_keys),
        osmium_passes.build_way_id_filter(relations.iter_member_ids()),
    )
    build_lines = partial(build_line_segments, within=within)
    railway_keys = ["railway", "highway", "tunnel", "area"]
    for lines in opl_parser.read_ways(railways_path, railway_keys, build_lines):
        is_road = assign_categories("roads", lines).notna()
        yield "railways", lines[~has_tag(lines, "tunnel") & ~is_road]
    build_polygons = partial(extract_closed_ways, tag_schema=schema, within=within)
    for packed, _ in opl_parser.read_ways(sites_path, schema.keys, build_polygons):
        yield "sites", _unpack_table(packed)
    members = MemberWayIndex(members_path, within)
    for packed in relations.iter_area_batches(members, within, Counter()):
        yield "sites", _unpack_table(packed)
    for tags, lon_lat in opl_parser.read_nodes(nodes_path, point_keys):
        points = build_geodataframe(tags.to_pandas(), shapely.points(lon_lat))
        yield "points", points.drop_duplicates("osm_id")


def _unpack_table(packed: pa.Table) -> gpd.GeoDataFrame:
    tags = packed.drop_columns(["geometry", "bbox"]).to_pandas()
    return build_geodataframe(tags, unpack_shapes(packed))


def _read_geofabrik_layers(
    themes: dict[str, VectorLayer], within: shapely.Geometry | None
) -> _LayerBatches:
    if "buildings_a" not in themes or not themes["buildings_a"].has_column("fclass"):
        return
    if "railways" in themes:
        lines = themes["railways"].read(within).rename(columns={"fclass": "railway"})
        yield "railways", lines[~has_tag_value(lines, "tunnel", "t")]
    # A building with a use is repeated in the layer of that use.
    id_batches = (rows["osm_id"] for rows in themes["buildings_a"].iter_batches(within))
    building_ids = pd.concat([pd.Series(dtype="str"), *map(convert_to_text, id_batches)])
    for theme in filter(themes.__contains__, geofabrik_shapefiles.AREA_THEMES):
        if theme != "buildings_a":
            areas = geofabrik_shapefiles.read_theme_tags(themes, theme, within)
            areas = areas[~areas["osm_id"].isin(building_ids) & areas.geometry.notna()]
            tags = pd.DataFrame(areas.drop(columns="geometry"))
            yield "sites", repair_areas(tags, areas.geometry.to_numpy(), Counter())
    for theme in filter(themes.__contains__, geofabrik_shapefiles.POINT_THEMES):
        yield "points", geofabrik_shapefiles.read_theme_tags(themes, theme, within)
