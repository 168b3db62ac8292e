"""On-demand vector tiles of a map. Tiles at low zoom levels hold a subset of the features."""

import math

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from groundsight._typing import FloatArray
from groundsight.outputs.map_data import MapData
from groundsight.outputs.map_sampling import unwrap_antimeridian
from groundsight.outputs.symbology import DisplayStatus, LabelAgreement, find_extent_objects
from groundsight.outputs.web.payload import (
    RowIndices,
    compute_road_attributes,
    project_to_web_mercator,
)
from groundsight.review.mvt_encoder import LINE, POINT, POLYGON, TILE_EXTENT, encode_layer

MAX_ZOOM = 16  # at this zoom a tile unit is at most 15 cm
# The page hides the dots partway through this zoom level, so its tiles must have every shape.
_FULL_DETAIL_ZOOM = 14
_MAX_SHAPES, _MAX_DOTS, _MAX_ROADS = 4000, 6000, 4000
_MIN_DOTS_PER_CATEGORY = 5  # a higher minimum would over-represent rare uses
_PIXEL_SIZE, _TILE_BUFFER = 1 / 512, 1 / 64  # as fractions of the tile width


class _GeometryIndex:
    """WGS 84 geometries with their bounds, and their size in Web Mercator world widths."""

    def __init__(self, shapes: np.ndarray) -> None:
        self.shapes = unwrap_antimeridian(shapes)
        bounds = shapely.bounds(self.shapes)
        self.west, self.south, self.east, self.north = np.ascontiguousarray(bounds.T)
        self.mercator_size = np.abs(
            project_to_web_mercator(bounds[:, 2:]) - project_to_web_mercator(bounds[:, :2])
        ).max(axis=1)

    def find_intersecting_rows(self, bbox: tuple[float, ...]) -> RowIndices:
        """Return the rows whose bounds intersect `bbox` (west, south, east, north)."""
        west, south, east, north = bbox
        overlaps_in_lon = ((self.west <= east) & (self.east >= west)) | (self.east >= west + 360)
        return np.flatnonzero(overlaps_in_lon & (self.south <= north) & (self.north >= south))

    def get_wrapped_geometries(self, rows: RowIndices, bbox: tuple[float, ...]) -> np.ndarray:
        """Return the geometries at `rows`, shifting those east of `bbox` by -360°.

        This places a geometry that crosses the antimeridian in the westernmost tiles.
        """
        shapes, is_wrapped = self.shapes[rows], self.west[rows] > bbox[2]
        shapes[is_wrapped] = shapely.transform(
            shapes[is_wrapped], lambda lon_lat: lon_lat - (360, 0)
        )
        return np.asarray(shapes)


class VectorTileRenderer:
    """Renders a map as tiles with the layers `shapes`, `dots` and `roads`."""

    def __init__(self, map_data: MapData) -> None:
        self._centres = map_data.centre_coordinates
        self._objects = _GeometryIndex(map_data.uses.geometry.to_numpy())
        self._roads = _GeometryIndex(map_data.roads.geometry.to_numpy())
        self._road_attributes = compute_road_attributes(map_data.roads).reset_index(drop=True)
        self._random_values = np.random.default_rng(len(map_data.uses)).random(len(map_data.uses))

    def render_tile(self, zoom: int, x: int, y: int, attributes: pd.DataFrame) -> bytes:
        """Return the tile at these XYZ coordinates, styled by the objects' display `attributes`."""
        tiles_per_axis, full_detail = 2**zoom, zoom >= _FULL_DETAIL_ZOOM
        bbox = (
            *_unproject_web_mercator(
                (x - _TILE_BUFFER) / tiles_per_axis, (y + 1 + _TILE_BUFFER) / tiles_per_axis
            ),
            *_unproject_web_mercator(
                (x + 1 + _TILE_BUFFER) / tiles_per_axis, (y - _TILE_BUFFER) / tiles_per_axis
            ),
        )

        def encode_clipped_layer(
            name: str, geometry_type: int, shapes: np.ndarray, properties: pd.DataFrame
        ) -> bytes:
            def project_to_tile(lon_lat: FloatArray) -> FloatArray:
                return np.asarray(
                    (project_to_web_mercator(lon_lat) * tiles_per_axis - (x, y)) * TILE_EXTENT
                )

            clipped = shapely.clip_by_rect(shapes, *bbox)
            return encode_layer(name, geometry_type, clipped, properties, project_to_tile)

        object_rows = self._objects.find_intersecting_rows(bbox)
        size_px = self._objects.mercator_size[object_rows] * tiles_per_axis / _PIXEL_SIZE
        large_indices = np.flatnonzero(size_px >= (0 if full_detail else 2))
        # Sort by descending size, so that small shapes are drawn on top.
        order = large_indices[np.argsort(-size_px[large_indices])]
        shape_rows = object_rows[order if full_detail else order[:_MAX_SHAPES]]
        dot_rows = (
            object_rows[:0]
            if zoom > _FULL_DETAIL_ZOOM
            else self._sample_dot_rows(object_rows, attributes)
        )
        road_rows, road_properties = self._select_roads(
            bbox, tiles_per_axis, full_detail=full_detail
        )
        attributes = attributes.assign(use=attributes["use"].clip(lower=0))
        layers = [
            encode_clipped_layer(
                "shapes",
                POLYGON,
                self._objects.get_wrapped_geometries(shape_rows, bbox),
                attributes.iloc[shape_rows],
            ),
            encode_clipped_layer(
                "dots", POINT, shapely.points(self._centres[dot_rows]), attributes.iloc[dot_rows]
            ),
            encode_clipped_layer(
                "roads", LINE, self._roads.get_wrapped_geometries(road_rows, bbox), road_properties
            ),
        ]
        return b"".join(layers)

    def _sample_dot_rows(self, rows: RowIndices, attributes: pd.DataFrame) -> RowIndices:
        """Sample the `rows` that have a use, keeping a few of each rare display category.

        Seen and unseen objects have `_MAX_DOTS` each, so that estimates do not displace the former.
        """
        rows = rows[find_extent_objects(attributes)[rows]]
        use, status, check, seen = (
            attributes[name].to_numpy()[rows] for name in ("use", "status", "check", "seen")
        )
        status_code = use.astype(np.int64) * len(DisplayStatus) + status
        category: NDArray[np.int64] = status_code * len(LabelAgreement) + check
        probability = np.maximum(
            _MAX_DOTS / np.bincount(seen)[seen],
            _MIN_DOTS_PER_CATEGORY / np.bincount(category)[category],
        )
        return np.compress(self._random_values[rows] < probability, rows)

    def _select_roads(
        self, bbox: tuple[float, ...], tiles_per_axis: int, *, full_detail: bool
    ) -> tuple[RowIndices, pd.DataFrame]:
        rows = self._roads.find_intersecting_rows(bbox)
        if full_detail:
            return rows, self._road_attributes.iloc[rows]
        rows = rows[self._roads.mercator_size[rows] * tiles_per_axis >= _PIXEL_SIZE / 2]
        weight = (
            self._road_attributes["width"].to_numpy()[rows] ** 2 * self._roads.mercator_size[rows]
        )
        rows = rows[np.argsort(-weight)[:_MAX_ROADS]]
        return rows, self._road_attributes.iloc[rows].drop(columns="name")


def _unproject_web_mercator(x: float, y: float) -> tuple[float, float]:
    return x * 360 - 180, math.degrees(math.atan(math.sinh(math.pi * (1 - 2 * y))))
