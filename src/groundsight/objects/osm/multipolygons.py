"""Assembly of OSM multipolygon relations, such as buildings with courtyards and boundaries."""

import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from groundsight.geometry.repair import (
    TOO_MANY_CROSSINGS,
    TooManyCrossingsError,
    build_area,
    has_too_many_crossings,
    make_valid,
)
from groundsight.io.external_sort import SORT_KEY_COLUMN, ExternalSorter
from groundsight.io.parquet import convert_to_arrow
from groundsight.objects import polygons
from groundsight.objects.osm import opl_parser
from groundsight.objects.polygons import ShapeArray, format_vertex_limit_reason, repair_areas
from groundsight.objects.tags import TagSchema

INCOMPLETE_REASON = "outline is not all in the file"
NOT_CLOSED_REASON = "outline is not closed"

_RELATIONS_PER_BATCH = 20_000
_MAX_SEQUENTIAL_FACES = 64

type WayCoordinates = dict[int, NDArray[np.float64]]


class MemberWayIndex:
    """A disk-backed index by id of the ways in the OPL file `path`."""

    def __init__(self, path: Path, within: shapely.Geometry | None = None) -> None:
        self._ways = ExternalSorter()
        for ways in opl_parser.read_ways(path, (), lambda ways: ways):
            columns = {
                "lon_lat": pa.LargeListArray.from_arrays(
                    2 * ways.node_offsets, ways.lon_lat.ravel()
                ),
                "is_complete": ways.complete_mask & (ways.node_counts >= 2),
                "is_nearby": ways.compute_bbox_overlap_mask(within),
            }
            self._ways.add(pa.table(columns), ways.table["osm_id"].to_numpy())

    def find_ways(self, ids: NDArray[np.int64]) -> tuple[WayCoordinates, set[int]]:
        """Look up the ways `ids`.

        Return the coordinates of the complete ways by id, and the ids of the ways whose bounding
        box overlaps that of `within`.
        """
        ids, (first, last) = np.unique(ids), self._ways.get_chunk_ranges(SORT_KEY_COLUMN)
        lines, nearby_ids = {}, set()
        chunk_mask = ids.searchsorted(first) < ids.searchsorted(last, "right")
        for chunk in self._ways.read_chunks(np.flatnonzero(chunk_mask)):
            ways = chunk.filter(np.isin(chunk[SORT_KEY_COLUMN].to_numpy(), ids))
            complete_ways = ways.filter(ways["is_complete"])
            for way, coordinates in zip(
                complete_ways[SORT_KEY_COLUMN].to_pylist(),
                complete_ways["lon_lat"].to_numpy(),
                strict=True,
            ):
                lines[way] = coordinates.reshape(-1, 2)
            nearby_ids.update(ways[SORT_KEY_COLUMN].filter(ways["is_nearby"]).to_pylist())
        return lines, nearby_ids


class AreaRelations:
    """The building and site relations of the OPL file `path`."""

    def __init__(self, path: Path, tag_schema: TagSchema) -> None:
        self._relations = ExternalSorter()
        for table in opl_parser.read_relations(path, tag_schema.keys):
            kinds = tag_schema.infer_kinds(table.drop_columns("member ways").to_pandas())
            selected = table.append_column("kind", [pa.array(kinds)]).filter(
                kinds.notna().to_numpy()
            )
            self._relations.add(selected, selected["osm_id"].to_numpy())

    def iter_member_ids(self) -> Iterator[int]:
        """Yield the way ids of every relation's members."""
        for batch in self._relations.iter_batches(_RELATIONS_PER_BATCH):
            yield from pc.list_flatten(batch["member ways"]).to_pylist()

    def iter_area_batches(
        self, members: MemberWayIndex, within: shapely.Geometry | None, skipped: Counter[str]
    ) -> Iterator[pa.Table]:
        """Yield packed tables of the relations whose bounding box intersects `within`.

        Relations that cannot be assembled are counted in `skipped` by reason.
        """
        for batch in self._relations.iter_batches(_RELATIONS_PER_BATCH):
            lines, nearby_ids = members.find_ways(pc.list_flatten(batch["member ways"]).to_numpy())
            shapes_by_row = {}
            for row, ways in enumerate(batch["member ways"].to_pylist()):
                if not (ways and all(way in lines for way in ways)):
                    skipped[INCOMPLETE_REASON] += within is None or not nearby_ids.isdisjoint(ways)
                    continue
                outlines = [lines[way] for way in ways]
                if within is not None and not _is_bbox_intersecting(
                    np.concatenate(outlines), within
                ):
                    continue
                if sum(map(len, outlines)) > polygons.MAX_VERTICES:
                    skipped[format_vertex_limit_reason()] += 1
                    continue
                try:
                    shape = assemble_multipolygon(outlines)
                except TooManyCrossingsError:
                    skipped[TOO_MANY_CROSSINGS] += 1
                    continue
                if shape is None:
                    skipped[NOT_CLOSED_REASON] += 1
                else:
                    shapes_by_row[row] = shape
            table = batch.drop_columns("member ways").to_pandas().iloc[list(shapes_by_row)]
            yield convert_to_arrow(
                repair_areas(table, np.array([*shapes_by_row.values()], object), skipped)
            )


def _is_bbox_intersecting(lon_lat: NDArray[np.float64], within: shapely.Geometry) -> bool:
    return bool(within.intersects(shapely.box(*lon_lat.min(axis=0), *lon_lat.max(axis=0))))


def assemble_multipolygon(outlines: list[NDArray[np.float64]]) -> shapely.Geometry | None:
    """Assemble the ways `outlines` by the even-odd rule; return None if a ring is not closed.

    Member roles are ignored, because they are often wrong. Raise `TooManyCrossingsError` if
    `outlines` cross themselves or each other too often.
    """
    closed, open_ways = [], []
    for lon_lat in outlines:
        if lon_lat[0].tolist() != lon_lat[-1].tolist():
            open_ways.append(lon_lat)
        elif len(lon_lat) >= 4:
            closed.append(lon_lat)
    if closed and not open_ways:  # fast path: one outer ring with holes
        shell, *holes = sorted(closed, key=lambda lon_lat: min(lon_lat[:, 0].tolist()))
        if (polygon := shapely.Polygon(shell, holes)).is_valid:
            return polygon
    endpoint_counts = Counter(tuple(lon_lat[end]) for lon_lat in open_ways for end in (0, -1))
    if any(count % 2 for count in endpoint_counts.values()):
        return None
    lines = shapely.MultiLineString([*closed, *open_ways])
    if not lines.is_simple and has_too_many_crossings(shapely.get_parts(lines)):
        raise TooManyCrossingsError
    joined = build_area(shapely.node(shapely.MultiLineString(open_ways)), len(open_ways))
    faces = make_valid(np.array([shapely.Polygon(ring) for ring in closed], dtype=object))
    return _xor_faces(faces, joined)


def _xor_faces(faces: ShapeArray, initial: shapely.Geometry) -> shapely.Geometry:
    """Return the symmetric difference of `initial` and all `faces`."""
    # Each overlay copies its inputs, so a sequential reduction alone takes quadratic time.
    while len(faces) > _MAX_SEQUENTIAL_FACES:
        half = len(faces) // 2
        merged = shapely.symmetric_difference(faces[:half], faces[half : 2 * half])
        faces = np.concatenate([merged, faces[2 * half :]])
    return functools.reduce(shapely.symmetric_difference, faces, initial)
