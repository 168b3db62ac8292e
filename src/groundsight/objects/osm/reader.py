"""Reader of the buildings, sites, tagged points and roads in an OSM file."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from groundsight.io.external_sort import ExternalSorter, concatenate_tables
from groundsight.io.parquet import ROWS_PER_BATCH, append_geometry_columns, convert_to_arrow
from groundsight.objects import polygons
from groundsight.objects.feature_buffer import FeatureBuffer, SpatiallySortedBuffer
from groundsight.objects.osm import opl_parser, osmium_passes
from groundsight.objects.osm.multipolygons import (
    INCOMPLETE_REASON,
    NOT_CLOSED_REASON,
    AreaRelations,
    MemberWayIndex,
)
from groundsight.objects.osm.osmium_passes import NEGATIVE_ID_OFFSET, OsmFile, process_osm_file
from groundsight.objects.polygons import (
    build_geodataframe,
    compute_intersects_mask,
    compute_simple_ring_mask,
    encode_rings_as_wkb,
    repair_areas,
    select_intersecting_rows,
    unpack_shapes,
)
from groundsight.objects.tags import TagSchema, has_tag_value

_FILE_ORDER_OFFSETS = {"way": 0, "relation": 1 << 61}


def read_osm(path: Path, tag_schema: TagSchema, within: shapely.Geometry | None) -> FeatureBuffer:
    """Read the buildings and sites that intersect `within`, and the tagged points around them.

    Raise InputError if `path` is unreadable.
    """

    def read_features(file: OsmFile) -> FeatureBuffer:
        nodes_path, relations_path = file.index_nodes(
            osmium_passes.build_node_filter(tag_schema.label_keys),
            osmium_passes.build_area_relation_filter(tag_schema.area_keys),
        )
        relations = AreaRelations(relations_path, tag_schema)
        ways_path, members_path = file.extract_ways(
            osmium_passes.build_way_key_filter(tag_schema.area_keys),
            osmium_passes.build_way_id_filter(relations.iter_member_ids()),
        )

        extract_areas = functools.partial(extract_closed_ways, tag_schema=tag_schema, within=within)
        features = _collect_way_areas(
            lambda: opl_parser.read_ways(ways_path, tag_schema.keys, extract_areas), within
        )
        for areas in relations.iter_area_batches(
            MemberWayIndex(members_path, within), within, features.skipped
        ):
            _add_unique_areas(features.areas, areas, "relation", within)
        for tags, lon_lat in opl_parser.read_nodes(nodes_path, tag_schema.label_keys):
            features.add_points(tags, lon_lat)
        return features

    return process_osm_file(path, read_features)


def read_osm_roads(path: Path, within: shapely.Geometry | None) -> SpatiallySortedBuffer:
    """Read the highway ways that intersect `within`, split wherever a node is missing.

    Raise InputError if `path` is unreadable.
    """

    def read_road_lines(file: OsmFile) -> SpatiallySortedBuffer:
        file.index_nodes()
        (ways_path,) = file.extract_ways(osmium_passes.build_way_key_filter(["highway"]))
        roads = SpatiallySortedBuffer()
        build_segments = functools.partial(build_line_segments, within=within)
        for lines in opl_parser.read_ways(ways_path, ["highway", "name", "area"], build_segments):
            roads.add(convert_to_arrow(select_intersecting_rows(lines, within)))
        return roads

    return process_osm_file(path, read_road_lines)


def build_line_segments(
    ways: opl_parser.WayBatch, within: shapely.Geometry | None
) -> gpd.GeoDataFrame:
    """Return the ways near `within` as lines with their tags, split at each missing node."""
    way_indices = np.repeat(np.arange(len(ways.table)), ways.node_counts)
    is_line = ways.compute_bbox_overlap_mask(within) & ~has_tag_value(ways.table, "area", "yes")
    usable = is_line[way_indices] & ~np.isnan(ways.lon_lat[:, 0])
    starts = np.diff(way_indices, prepend=-1) != 0
    segment_ids = np.cumsum(starts | ~usable)
    usable &= np.bincount(segment_ids, weights=usable)[segment_ids] >= 2
    _, first_indices, indices = np.unique(
        segment_ids[usable], return_index=True, return_inverse=True
    )
    lines = np.empty(len(first_indices), dtype=object)
    shapely.linestrings(ways.lon_lat[usable], indices=indices, out=lines)
    return build_geodataframe(ways.table.iloc[way_indices[usable][first_indices]], lines)


def _collect_way_areas(
    read_batches: Callable[[], Iterator[tuple[pa.Table, Counter[str]]]],
    within: shapely.Geometry | None,
) -> FeatureBuffer:
    """Buffer the areas in id order. Unsorted files, which are rare, are reread and sorted."""
    features, previous_id = FeatureBuffer(from_osm=True), np.empty(0, np.int64)
    for areas, dropped in read_batches():
        ids = np.concatenate([previous_id, areas["osm_id"].to_numpy()])
        if (ids[1:] <= ids[:-1]).any():
            break
        previous_id = ids[-1:]
        _add_unique_areas(features.areas, areas, "way", within)
        features.skipped.update(dropped)
    else:
        return features
    features, by_id = FeatureBuffer(from_osm=True), ExternalSorter()
    for areas, dropped in read_batches():
        by_id.add(areas, areas["osm_id"].to_numpy())
        features.skipped.update(dropped)
    for areas in by_id.iter_batches(ROWS_PER_BATCH):
        _add_unique_areas(features.areas, areas, "way", within)
    return features


def extract_closed_ways(
    ways: opl_parser.WayBatch, tag_schema: TagSchema, within: shapely.Geometry | None
) -> tuple[pa.Table, Counter[str]]:
    """Return the ways near `within` that have a kind as polygons, and the skip counts."""
    table = ways.table
    table["kind"] = tag_schema.infer_kinds(table)
    is_selected = table["kind"].notna().to_numpy() & ways.compute_bbox_overlap_mask(within)
    complete, closed = ways.complete_mask, ways.closed_mask & ~has_tag_value(table, "area", "no")
    # An open way with a site tag, such as a running track, is a valid line and is not counted.
    unclosed = is_selected & complete & ~closed & has_tag_value(table, "kind", "building")
    skipped = Counter(
        {
            INCOMPLETE_REASON: int((is_selected & ~complete).sum()),
            NOT_CLOSED_REASON: int(unclosed.sum()),
        }
    )
    return _build_ring_polygons(ways.select_rows(is_selected & complete & closed), skipped), skipped


def _build_ring_polygons(rings: opl_parser.WayBatch, skipped: Counter[str]) -> pa.Table:
    """Convert closed ways to a packed table of polygons, repairing the invalid ones."""
    bounds, tags = rings.bounds, pa.Table.from_pandas(rings.table, preserve_index=False)
    packed = append_geometry_columns(
        tags, encode_rings_as_wkb(rings.lon_lat, rings.node_offsets), bounds
    )
    if not len(packed):
        return packed
    is_small = (rings.node_counts <= polygons.MAX_VERTICES) & (bounds[:, 2] - bounds[:, 0] < 1)
    is_valid = is_small & compute_simple_ring_mask(rings.lon_lat, rings.node_offsets)
    needs_full_check = is_small & ~is_valid
    is_valid[needs_full_check] = shapely.is_valid(
        unpack_shapes(packed.select(["geometry"]).filter(needs_full_check))
    )
    if is_valid.all():
        return packed
    repaired = repair_areas(
        rings.table[~is_valid], unpack_shapes(packed.filter(~is_valid)), skipped
    )
    return concatenate_tables([packed.filter(is_valid), convert_to_arrow(repaired)]).sort_by(
        "osm_id"
    )


def _add_unique_areas(
    buffer: SpatiallySortedBuffer, areas: pa.Table, osm_type: str, within: shapely.Geometry | None
) -> None:
    """Add `areas`, which must be sorted by id, without the duplicates of concatenated extracts."""
    is_selected = compute_intersects_mask(areas, within)
    ids = areas["osm_id"].to_numpy()
    is_selected[1:] &= ids[1:] != ids[:-1]
    if not is_selected.all():
        areas, ids = areas.filter(is_selected), ids[is_selected]
    ids = np.where(ids > NEGATIVE_ID_OFFSET, NEGATIVE_ID_OFFSET - ids, ids)
    object_ids = pc.binary_replace_slice(pa.array(ids).cast("large_string"), 0, 0, f"{osm_type}/")
    areas = areas.drop_columns("osm_id").append_column("object_id", object_ids)
    buffer.add(areas, _FILE_ORDER_OFFSETS[osm_type] + ids)
