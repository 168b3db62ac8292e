"""A ray caster for textured parallelograms.

It shares no code with `groundsight.geometry`, so it provides independent ground truth for tests.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

_TILE_PX = 16

type RayArray = NDArray[np.float32]


@dataclass(frozen=True)
class Face:
    """A parallelogram with `origin` at its bottom left. Rays pass through transparent texels."""

    origin: ArrayLike
    u_edge: ArrayLike
    v_edge: ArrayLike
    texture: Image.Image  # RGBA
    texture_repeats: tuple[float, float] = (1.0, 1.0)


def compute_camera_rays(
    projection: str, bearing: float, hfov: float, width_px: int, height_px: int
) -> RayArray:
    """Return a unit vector (x, y, up) per pixel of a level camera, with shape (3, height, width).

    `bearing` is in degrees from +y towards +x, and `hfov` in degrees. Raises ValueError for an
    unknown `projection`.
    """
    right = ((np.arange(width_px, dtype=np.float32) + 0.5) / width_px - 0.5)[None, :]
    up = ((height_px / 2 - np.arange(height_px, dtype=np.float32) - 0.5) / width_px)[:, None]
    hfov_rad = np.float32(np.radians(hfov))
    if projection == "perspective":
        forward = 0.5 / np.tan(hfov_rad / 2)
        length = np.sqrt(right**2 + up**2 + forward**2)
        right, forward, up = right / length, forward / length, up / length
    elif projection == "fisheye":
        off_axis = np.hypot(right, up) * hfov_rad
        scale = hfov_rad * np.sinc(off_axis / np.pi)
        right, forward, up = right * scale, np.cos(off_axis), up * scale
    elif projection == "equirectangular":
        cos_elevation = np.cos(up * hfov_rad)
        right, forward = (
            np.sin(right * hfov_rad) * cos_elevation,
            np.cos(right * hfov_rad) * cos_elevation,
        )
        up = np.sin(up * hfov_rad)
    else:
        raise ValueError(
            f"`projection` must be perspective, fisheye or equirectangular, got {projection!r}."
        )
    sin, cos = math.sin(math.radians(bearing)), math.cos(math.radians(bearing))
    components = right * cos + forward * sin, forward * cos - right * sin, up
    return np.stack(np.broadcast_arrays(*components))


class RayCaster:
    """Renders `faces` in front of `sky`, a hemisphere in stereographic projection."""

    def __init__(self, faces: Sequence[Face], sky: Image.Image) -> None:
        self._faces = faces
        self._sky = _pack_texture(sky)
        self._edges = np.array(
            [(face.u_edge, face.v_edge, face.origin) for face in faces], dtype=float
        )
        self._textures: dict[tuple[int, int], NDArray[np.uint32]] = {}

    def cast_rays(
        self, camera_position: ArrayLike, rays: RayArray
    ) -> tuple[Image.Image, NDArray[np.int16]]:
        """Return the rendered picture and the index of the face in each pixel (-1 for sky)."""
        _, height, width = rays.shape
        tiles = _split_into_tiles(rays)
        centres = tiles[:, :, (_TILE_PX + 1) * _TILE_PX // 2].copy()
        corners = tiles[:, :, [0, _TILE_PX - 1, -_TILE_PX, -1]]
        tile_radius = np.linalg.norm(corners - centres[..., None], axis=0).max()
        edges = self._edges.copy()
        edges[:, 2] -= camera_position
        is_edge_on = np.abs(np.linalg.det(edges)) < 1e-6
        distances = np.linalg.norm(edges[:, 2] + edges[:, :2].sum(axis=1) / 2, axis=1)

        size = len(self._sky)
        column, row = ((tiles[:2] * (0.499 / (1 + np.abs(tiles[2]))) + 0.5) * size).astype(np.int32)
        colour = self._sky.ravel()[row * size + column]
        inverse_depth = np.zeros(colour.shape, np.float32)
        face_indices = np.full(colour.shape, -1, np.int16)
        for face_index in np.flatnonzero(~is_edge_on):
            # Maps a ray to (u, v, 1) / distance, where (u, v) are its coordinates on the face.
            to_face = np.linalg.inv(edges[face_index].T).astype(np.float32)
            edge_planes = np.vstack([to_face[:2], to_face[2] - to_face[:2]])
            tolerance = tile_radius * np.linalg.norm(edge_planes, axis=1, keepdims=True)
            candidate_tiles = np.flatnonzero((edge_planes @ centres > -tolerance).all(axis=0))
            if not len(candidate_tiles):
                continue
            # einsum instead of @: BLAS threads would cost more than this small product.
            u, v, w = np.einsum("ij,jk->ik", to_face, tiles[:, candidate_tiles].reshape(3, -1))
            inside = (u >= 0) & (v >= 0) & (u <= w) & (v <= w)
            hit = np.flatnonzero(inside & (w > inverse_depth[candidate_tiles].ravel()))
            pixel_m = distances[face_index] * tile_radius / _TILE_PX
            w = w[hit]
            texels = self._sample_texture(int(face_index), u[hit] / w, v[hit] / w, pixel_m)
            is_opaque = texels >> 31 == 1
            hit = hit[is_opaque]
            pixels = candidate_tiles[hit // _TILE_PX**2] * _TILE_PX**2 + hit % _TILE_PX**2
            colour.ravel()[pixels] = texels[is_opaque]
            inverse_depth.ravel()[pixels] = w[is_opaque]
            face_indices.ravel()[pixels] = face_index
        packed = _merge_tiles(colour, height, width).tobytes()
        picture = Image.frombytes("RGB", (width, height), packed, "raw", "RGBX")
        return picture, _merge_tiles(face_indices, height, width)

    def _sample_texture(
        self, face_index: int, u: RayArray, v: RayArray, pixel_m: float
    ) -> NDArray[np.uint32]:
        face = self._faces[face_index]
        texel_m = (
            np.linalg.norm(self._edges[face_index, 0])
            / face.texture_repeats[0]
            / face.texture.width
        )
        # Too large for its centre distance to apply.
        is_ground = not self._edges[face_index, :2, 2].any()
        # Mipmapping: a reduced texture prevents moiré on distant faces.
        reduction_factor = (
            1 if is_ground else 2 ** int(np.clip(np.log2(2 * pixel_m / texel_m), 0, 3))
        )
        key = id(face.texture), reduction_factor
        if key not in self._textures:
            self._textures[key] = _pack_texture(face.texture.reduce(reduction_factor))
        texels = self._textures[key]
        rows, columns = texels.shape
        column = (u * (face.texture_repeats[0] * columns * 0.9999)).astype(np.int32) % columns
        row = (v * (face.texture_repeats[1] * rows * 0.9999)).astype(np.int32) % rows
        sampled: NDArray[np.uint32] = texels.ravel()[row * columns + column]
        return sampled


def _pack_texture(texture: Image.Image) -> NDArray[np.uint32]:
    """Return one uint32 per texel, with alpha in the high byte and the bottom row first."""
    return np.ascontiguousarray(np.asarray(texture).view("<u4")[::-1, :, 0])


def _split_into_tiles(rays: RayArray) -> RayArray:
    """Group rays into square tiles, so that tiles outside a face can be culled."""
    padding = [(0, 0), *((0, -size % _TILE_PX) for size in rays.shape[1:])]
    padded = np.pad(rays, padding, mode="edge")
    squares = padded.reshape(3, -1, _TILE_PX, padded.shape[2] // _TILE_PX, _TILE_PX)
    return squares.swapaxes(2, 3).reshape(3, -1, _TILE_PX**2)


def _merge_tiles(tiles: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    squares = tiles.reshape(-(-height // _TILE_PX), -1, _TILE_PX, _TILE_PX).swapaxes(1, 2)
    return squares.reshape(len(squares) * _TILE_PX, -1)[:height, :width]
