"""Generation of the demo town: its OpenStreetMap file, photos and ground truth."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from groundsight.demo.cameras import CAMERA_HEIGHT_M, CameraSpec, plan_cameras
from groundsight.demo.exif import save_photo
from groundsight.demo.layout import (
    BUILDING_OCCLUDED_PLOT,
    GRID_BEARING_DEG,
    HEDGE_OCCLUDED_PLOT,
    PLOTS,
    convert_to_grid,
)
from groundsight.demo.meshes import build_town_faces
from groundsight.demo.osm_file import write_osm
from groundsight.demo.raycast import RayCaster, compute_camera_rays
from groundsight.demo.textures import generate_sky_texture


@dataclass(frozen=True)
class Town:
    """File paths and ground truth of a generated town."""

    osm_path: Path
    photo_directory: Path
    uses: dict[str, str]  # ground-truth `urban` class by object ID
    cameras: tuple[CameraSpec, ...]
    # Occluded from every camera by other buildings.
    building_occluded_id: str = BUILDING_OCCLUDED_PLOT.object_id
    # Visible according to the map, but occluded in every photo by an unmapped hedge.
    hedge_occluded_id: str = HEDGE_OCCLUDED_PLOT.object_id


def generate_town(directory: Path) -> Town:
    """Write `town.osm` and `photos/*.jpg` to `directory`, deterministically; return the town."""
    uses = {plot.object_id: plot.use for plot in PLOTS}
    town = Town(directory / "town.osm", directory / "photos", uses, plan_cameras())
    town.photo_directory.mkdir(parents=True, exist_ok=True)
    write_osm(town.osm_path)
    for camera in town.cameras:
        save_photo(render_picture(camera)[0], town.photo_directory / camera.file_name, camera)
    return town


def render_picture(camera: CameraSpec) -> tuple[Image.Image, NDArray[np.object_]]:
    """Return the upright picture from `camera` and the `object_id` per pixel ("" for none).

    `camera` may have any position, lens or size; derive one with `dataclasses.replace`.
    """
    caster, object_ids = _build_scene()
    bearing = camera.heading - GRID_BEARING_DEG
    rays = compute_camera_rays(
        camera.projection, bearing, camera.hfov, camera.width_px, camera.height_px
    )
    picture, face_indices = caster.cast_rays(
        (*convert_to_grid(camera.lon, camera.lat), CAMERA_HEIGHT_M), rays
    )
    return picture.filter(ImageFilter.BoxBlur(0.5)), object_ids[face_indices]  # simulates lens blur


@cache
def _build_scene() -> tuple[RayCaster, NDArray[np.object_]]:
    object_ids, faces = zip(*build_town_faces(), strict=True)
    # The sky has face index -1, which selects the trailing empty ID.
    return RayCaster(faces, generate_sky_texture()), np.array([*object_ids, ""], dtype=object)
