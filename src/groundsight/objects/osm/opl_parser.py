"""Columnar parser of OPL, osmium's line-based text format.

Passing objects from osmium to Python one at a time would dominate the read time. Instead, osmium
writes the selected objects as OPL, which Arrow parses in batches:

    n7 Tshop=bakery,name=Le%20%Fournil x2.35 y48.85
    w9 Tbuilding=yes Nn1x2.35y48.85,n2x2.36y48.85,n3xy
    r4 Ttype=multipolygon,building=yes Mw9@outer,w10@inner
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import shapely
from numpy.typing import NDArray

from groundsight._concurrency import map_with_prefetch
from groundsight._typing import BoolArray
from groundsight.objects.polygons import format_vertex_limit_reason

OPL_FORMAT = "opl,add_metadata=false,locations_on_ways=true"
# Arrow and GEOS release the GIL, but the remaining Python code limits the speedup.
PARSER_THREAD_COUNT = 2

_BATCH_BYTES = 4 << 20
_MAX_LINE_BYTES = 50 << 20  # exceeds the line length of a way with MAX_VERTICES nodes
_NODES_AS_CSV = bytes.maketrans(b"N,xy", b"\n\n,,")
_ESCAPE_PATTERN = re.compile(r"%([0-9a-f]+)%")
_MEMBER_WAY_PATTERN = re.compile(r"[M,]w(-?\d+)@")


class NegativeIdError(Exception):
    """The file has negative ids, which editors assign to new objects and osmium cannot index."""


class ObjectTooLargeError(Exception):
    """The OPL line of one object exceeds `_MAX_LINE_BYTES`."""


@dataclass
class WayBatch:
    """A batch of ways. `lon_lat` concatenates their node coordinates, NaN for missing nodes."""

    table: pd.DataFrame  # osm_id and tags
    lon_lat: NDArray[np.float64]
    node_counts: NDArray[np.int64]

    @property
    def node_offsets(self) -> NDArray[np.int64]:
        """Offsets such that way i is `lon_lat[node_offsets[i] : node_offsets[i + 1]]`."""
        return np.concatenate([[0], np.cumsum(self.node_counts)])

    @property
    def complete_mask(self) -> BoolArray:
        """A mask of the ways with no missing node."""
        missing_nodes = np.flatnonzero(np.isnan(self.lon_lat[:, 0]))
        complete = np.ones(len(self.node_counts), dtype=bool)
        complete[np.searchsorted(self.node_offsets[1:], missing_nodes, side="right")] = False
        return complete

    @property
    def closed_mask(self) -> BoolArray:
        """A mask of the ways with at least four nodes that end where they start."""
        closed: BoolArray = self.node_counts >= 4
        ends = self.node_offsets[1:][closed]
        first, last = self.lon_lat[ends - self.node_counts[closed]], self.lon_lat[ends - 1]
        closed[closed] = (first == last).all(axis=1)
        return closed

    @property
    def bounds(self) -> NDArray[np.float64]:
        """West, south, east and north per way, in degrees; NaN if all its nodes are missing."""
        bounds = np.full((len(self.node_counts), 4), np.nan)
        if (has_nodes := self.node_counts > 0).any():
            starts = self.node_offsets[:-1][has_nodes]
            for side, reduce in enumerate([np.fmin, np.fmin, np.fmax, np.fmax]):
                bounds[has_nodes, side] = reduce.reduceat(self.lon_lat[:, side % 2], starts)
        return bounds

    def compute_bbox_overlap_mask(self, within: shapely.Geometry | None) -> BoolArray:
        """Return a mask of the non-empty ways whose bounding box overlaps that of `within`.

        This prefilter avoids building the geometries of an entire country.
        """
        overlaps: BoolArray = self.node_counts > 0
        if within is not None:
            low, high = np.hsplit(self.bounds, 2)
            overlaps &= ((low <= within.bounds[2:]) & (high >= within.bounds[:2])).all(axis=1)
        return overlaps

    def select_rows(self, rows: BoolArray) -> WayBatch:
        """Return the ways for which the mask `rows` is True."""
        if rows.all():
            return self
        lon_lat = self.lon_lat.compress(np.repeat(rows, self.node_counts), axis=0)
        return WayBatch(self.table[rows], lon_lat, self.node_counts[rows])


def read_ways[Result](
    path: Path, keys: Collection[str], process_batch: Callable[[WayBatch], Result]
) -> Iterator[Result]:
    """Yield `process_batch(batch)`, computed in threads, for each batch of ways in `path`.

    A batch has one tag column for each of `keys` that occurs in it.
    """
    return map_with_prefetch(
        lambda lines: process_batch(_parse_ways(lines, keys)),
        _iter_line_batches(path),
        PARSER_THREAD_COUNT,
    )


def read_nodes(path: Path, keys: Collection[str]) -> Iterator[tuple[pa.Table, NDArray[np.float64]]]:
    """Yield batches of the tags `keys` and the (lon, lat) of the nodes that have coordinates."""
    for lines in _iter_line_batches(path):
        nodes = _split_fields(lines, "x", "y")
        nodes = nodes.filter(pc.not_equal(nodes["x"], "x"))
        lon_lat = [_strip_field_prefix(nodes[axis]).cast("double").to_numpy() for axis in "xy"]
        yield _build_tag_table(nodes, keys), np.column_stack(lon_lat)


def read_relations(path: Path, keys: Collection[str]) -> Iterator[pa.Table]:
    """Yield batches of relations, with the tags `keys` and sorted, unique `member ways` ids."""
    for lines in _iter_line_batches(path):
        relations = _split_fields(lines, "members")
        texts = relations["members"].to_pylist()
        members = [sorted(set(map(int, _MEMBER_WAY_PATTERN.findall(text)))) for text in texts]
        if any(ways and ways[0] < 0 for ways in members):
            raise NegativeIdError
        column = pa.array(members, pa.list_(pa.int64()))
        yield _build_tag_table(relations, keys).append_column("member ways", column)


def _parse_ways(lines: bytes, keys: Collection[str]) -> WayBatch:
    ways = _split_fields(lines, "nodes")
    _, offset_bytes, text_bytes = ways["nodes"].buffers()
    offsets = np.frombuffer(offset_bytes, np.int32, len(ways) + 1)
    text = text_bytes[: offsets[-1]].to_pybytes().translate(_NODES_AS_CSV)
    if b"-" in text and b"n-" in text:  # the single-byte search is a much faster pretest
        raise NegativeIdError
    positions = pyarrow.csv.read_csv(
        pa.py_buffer(text + b"\nn,,"),  # dummy row, because Arrow rejects empty input
        pyarrow.csv.ReadOptions(column_names=["node", "lon", "lat"], use_threads=False),
        pyarrow.csv.ParseOptions(quote_char=False),
        pyarrow.csv.ConvertOptions(
            include_columns=["lon", "lat"],
            column_types={"lon": "double", "lat": "double"},
            null_values=[""],
        ),
    )
    lon_lat = np.column_stack([column.to_numpy() for column in positions.columns])[:-1]
    node_starts = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("n"))
    node_counts = np.diff(node_starts.searchsorted(offsets))
    return WayBatch(_build_tag_table(ways, keys).to_pandas(use_threads=False), lon_lat, node_counts)


def _iter_line_batches(path: Path) -> Iterator[bytes]:
    """Yield chunks of about `_BATCH_BYTES` that end at a line boundary."""
    with path.open("rb") as file:
        while lines := file.read(_BATCH_BYTES):
            lines += file.readline(_MAX_LINE_BYTES)
            if not lines.endswith(b"\n"):
                raise ObjectTooLargeError(f"an object of {format_vertex_limit_reason()}")
            yield lines


def _split_fields(lines: bytes, *trailing_columns: str) -> pa.RecordBatch:
    columns = ["id", "tags", *trailing_columns]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(lines),
        pyarrow.csv.ReadOptions(column_names=columns, block_size=len(lines), use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, "string")),
    )
    return table.combine_chunks().to_batches()[0]


def _strip_field_prefix(field: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(field, 0, 1, "")


def _build_tag_table(batch: pa.RecordBatch, keys: Collection[str]) -> pa.Table:
    tags = pc.split_pattern(_strip_field_prefix(batch["tags"]), ",")
    row_indices = pc.list_parent_indices(tags).to_numpy()
    pairs = pc.split_pattern(tags.flatten(), "=")
    key_indices = pc.index_in(pc.list_element(pairs, 0), pa.array(keys, "string"))
    key_indices = key_indices.fill_null(-1).to_numpy()
    columns = {"osm_id": _strip_field_prefix(batch["id"]).cast("int64")}
    for key_index, key in enumerate(keys):
        if len(pair_indices := np.flatnonzero(key_indices == key_index)):
            value_indices = np.full(len(batch), -1)
            value_indices[row_indices[pair_indices]] = np.arange(len(pair_indices))
            values = _unescape_values(pc.list_element(pairs.take(pair_indices), 1))
            columns[key] = values.take(pa.array(value_indices, mask=value_indices < 0))
    return pa.table(columns)


def _unescape_values(values: pa.Array) -> pa.Array:
    encoded = values.dictionary_encode()
    texts = [
        _ESCAPE_PATTERN.sub(lambda code: chr(int(code[1], 16)), text).strip() or None
        for text in encoded.dictionary.to_pylist()
    ]
    return pa.array(texts, "large_string").take(encoded.indices)
