"""Vectorized encoder for layers of a Mapbox Vector Tile.

Every field of a feature is a protobuf varint, so NumPy encodes a whole layer without a loop over
its features. The `mapbox-vector-tile` package (2.3.0) is too slow for panning, which requests
several tiles at once: on layers of 4,000 and 20,000 buildings it took 7 times the CPU time of this
module (0.20 s against 0.03 s, and 0.88 s against 0.12 s), and 12 to 17 times with its default check
of the winding order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from groundsight._typing import FloatArray

type Int64Array = NDArray[np.int64]

TILE_EXTENT = 4096
POINT, LINE, POLYGON = 1, 2, 3  # the MVT geometry types, and their minimum vertex counts
_SHAPELY_TYPES = {POINT: 0, LINE: 1, POLYGON: 3}
_MOVE_TO_ONE, _LINE_TO, _CLOSE_PATH = 9, 2, 15


def encode_layer(
    name: str,
    geometry_type: int,
    geometries: NDArray[Any],
    properties: pd.DataFrame,
    project_to_tile: Callable[[FloatArray], FloatArray],
) -> bytes:
    """Return the layer `name` as a serialized tile. Concatenated results form a valid tile.

    Only parts of `geometry_type` (POINT, LINE or POLYGON) are encoded. `properties` has one row per
    geometry, is indexed by feature id, and holds strings and non-negative integers.
    `project_to_tile` converts an (n, 2) array of coordinates to tile units. The result is empty if
    every geometry collapses on the tile's integer grid.
    """
    commands, geometry_index = _encode_geometry_commands(geometry_type, geometries, project_to_tile)
    encoded_rows, starts = np.unique(geometry_index, return_index=True)
    if not len(encoded_rows):
        return b""
    tags, values = _encode_tags(properties.iloc[encoded_rows])
    command_bytes = np.add.reduceat(_compute_varint_sizes(commands), starts)
    ids = properties.index.to_numpy()[encoded_rows]
    tag_bytes = _compute_varint_sizes(tags).sum(axis=1)
    fields = [  # of the Feature message: id, type, tags, and the length of the geometry
        _encode_field_key(1, 0),
        ids,
        _encode_field_key(3, 0),
        geometry_type,
        _encode_field_key(2),
        tag_bytes,
        *tags.T,
        _encode_field_key(4),
        command_bytes,
    ]
    headers = np.column_stack(np.broadcast_arrays(*fields))
    lengths = _compute_varint_sizes(headers).sum(axis=1) + command_bytes
    headers = np.column_stack([np.full(len(headers), _encode_field_key(2)), lengths, headers])
    features = np.insert(commands, np.repeat(starts, headers.shape[1]), headers.ravel())
    layer_fields = [
        _encode_varints(
            np.array([_encode_field_key(15, 0), 2, _encode_field_key(5, 0), TILE_EXTENT])
        ),
        _encode_bytes_field(1, name.encode()),
        _encode_varints(features),
        *(_encode_bytes_field(3, column.encode()) for column in properties),
        *(_encode_bytes_field(4, value) for value in values),
    ]
    return _encode_bytes_field(3, b"".join(layer_fields))


def _encode_geometry_commands(
    geometry_type: int,
    geometries: NDArray[Any],
    project_to_tile: Callable[[FloatArray], FloatArray],
) -> tuple[Int64Array, Int64Array]:
    """Return the concatenated command integers, and the geometry index of each."""
    xy, path_index, path_geometry_index = _quantize_paths(
        geometry_type, geometries, project_to_tile
    )
    geometry_index = path_geometry_index[path_index]
    vertex_index = np.arange(len(path_index)) - np.searchsorted(path_index, path_index)
    vertex_count = np.bincount(path_index)[path_index]
    delta = np.where(
        _compute_change_mask(geometry_index)[:, None], xy, np.diff(xy, axis=0, prepend=xy[:1])
    )
    command = np.where(vertex_index == 0, _MOVE_TO_ONE, (vertex_count - 1) << 3 | _LINE_TO)
    table = np.column_stack([command, (delta << 1) ^ (delta >> 63), np.full(len(xy), _CLOSE_PATH)])
    is_used = np.ones(table.shape, bool)
    is_used[:, 0] = vertex_index < 2
    is_used[:, 3] = (vertex_index == vertex_count - 1) & (geometry_type == POLYGON)
    return table[is_used], np.repeat(geometry_index, is_used.sum(axis=1))


def _quantize_paths(
    geometry_type: int,
    geometries: NDArray[Any],
    project_to_tile: Callable[[FloatArray], FloatArray],
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Round the paths (rings, lines or points) to the tile grid, and drop collapsed ones.

    Return the vertices, the path index of each vertex, and the geometry index of each path.
    """
    parts, geometry_index = shapely.get_parts(geometries, return_index=True)
    has_type = shapely.get_type_id(parts) == _SHAPELY_TYPES[geometry_type]
    parts, geometry_index = parts[has_type], geometry_index[has_type]
    if geometry_type == POLYGON:
        parts = shapely.orient_polygons(parts, exterior_cw=True)
        parts, polygon_index = shapely.get_rings(parts, return_index=True)
        geometry_index = geometry_index[polygon_index]
    coordinates, path_index = shapely.get_coordinates(parts, return_index=True)
    xy = project_to_tile(coordinates).round().astype(np.int64)
    is_new_vertex = (
        _compute_change_mask(path_index)
        | _compute_change_mask(xy[:, 0])
        | _compute_change_mask(xy[:, 1])
    )
    xy, path_index = xy[is_new_vertex], path_index[is_new_vertex]
    if geometry_type == POLYGON:  # a ring's last vertex repeats its first
        has_successor = ~np.roll(_compute_change_mask(path_index), -1)
        xy, path_index = xy[has_successor], path_index[has_successor]
    is_valid = np.bincount(path_index)[path_index] >= geometry_type
    return xy[is_valid], path_index[is_valid], geometry_index


def _compute_change_mask(values: Int64Array) -> NDArray[np.bool_]:
    """Return True for the first value and for each that differs from its predecessor."""
    return np.diff(values, prepend=values[:1] - 1).astype(bool)


def _encode_tags(properties: pd.DataFrame) -> tuple[Int64Array, list[bytes]]:
    """Return the (key index, value index) pairs of each feature, and the encoded values."""
    pairs, values = [], list[bytes]()
    for key_index, (_, column) in enumerate(properties.items()):
        is_text = not pd.api.types.is_integer_dtype(column)
        codes, unique_values = pd.factorize(column.astype("str").fillna("") if is_text else column)
        pairs += [np.full(len(codes), key_index), codes + len(values)]
        values += [
            _encode_bytes_field(1, value.encode())
            if is_text
            else _encode_varints(np.array([_encode_field_key(4, 0), value]))
            for value in unique_values
        ]
    return np.column_stack(pairs), values


def _encode_field_key(number: int, wire_type: int = 2) -> int:
    return number << 3 | wire_type


def _encode_bytes_field(number: int, payload: bytes) -> bytes:
    return _encode_varints(np.array([_encode_field_key(number), len(payload)])) + payload


def _compute_varint_sizes(numbers: Int64Array) -> Int64Array:
    """Return the size in bytes of each number as a varint."""
    return np.searchsorted(128 ** np.arange(1, 9), numbers, side="right") + 1


def _encode_varints(numbers: Int64Array) -> bytes:
    sizes = _compute_varint_sizes(numbers)[:, None]
    byte_indices = np.arange(sizes.max())
    groups = numbers[:, None] >> 7 * byte_indices & 127 | (byte_indices < sizes - 1) << 7
    return bytes(groups[byte_indices < sizes].astype(np.uint8))
