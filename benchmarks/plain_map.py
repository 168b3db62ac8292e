"""A naive implementation of `groundsight map`, the baseline of the `whole_map` benchmark.

python -m benchmarks.plain_map OSM_FILE PICTURES OUTPUT_DIRECTORY

It casts shapely rays, decodes each picture once at full resolution, and encodes every view in
batched float32 PyTorch. The comparison is about speed, so it reuses groundsight's readers, crop
windows, prompts, occlusion classifier and pooling. It supports only perspective images.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely
import torch
import transformers
from PIL import Image, ImageOps

import groundsight as gs
from groundsight.classification.zero_shot import compute_zero_shot_scores
from groundsight.evidence.street.extractor import ViewEmbeddings
from groundsight.evidence.street.occlusion import OcclusionClassifier
from groundsight.geometry.camera_model import CameraModel
from groundsight.geometry.crop_window import compute_crop_window, estimate_height_m
from groundsight.geometry.linking import compute_view_scores
from groundsight.models.encoder import open_encoder

RANGE_M = gs.LinkOptions().effective_range_m
RAY_STEP_DEG, BATCH_SIZE, SIDE_PX, SITE_HEIGHT_M = 0.5, 16, 224, 8.0


def compute_camera_views(
    camera: shapely.Point, heading: float, hfov: float, objects: gpd.GeoDataFrame
) -> pd.DataFrame:
    """Return one row per run of adjacent rays that hit the same object. Angles are in degrees."""
    azimuths = np.arange(-hfov / 2 + RAY_STEP_DEG / 2, hfov / 2, RAY_STEP_DEG)
    angles = np.radians(heading + azimuths)
    ends = camera.coords[0] + RANGE_M * np.column_stack([np.sin(angles), np.cos(angles)])
    rays = shapely.linestrings(np.stack([np.broadcast_to(camera.coords, ends.shape), ends], 1))
    ray, row = objects.sindex.query(rays, "intersects")
    crossings = shapely.intersection(rays[ray], np.asarray(objects.geometry.array)[row])
    hits = pd.DataFrame({"ray": ray, "row": row, "distance_m": shapely.distance(camera, crossings)})
    is_occluder = objects["blocks_view"].to_numpy()[row]
    # A street camera inside a building is a GPS error, so ignore that building.
    hits = hits[~is_occluder | (hits["distance_m"] > 0)]
    occluder_distance_m = (
        hits["distance_m"]
        .where(pd.Series(is_occluder), np.inf)
        .groupby(hits["ray"])
        .transform("min")
    )
    hits = hits[hits["distance_m"] <= occluder_distance_m].sort_values(["row", "ray"])
    run_id = ((hits["row"].diff() != 0) | (hits["ray"].diff() != 1)).cumsum()
    # The distance changes least between adjacent rays where they are perpendicular to the wall.
    slope = hits["distance_m"].groupby(run_id).diff() / (
        hits["distance_m"] * np.radians(RAY_STEP_DEG)
    )
    hits = hits.assign(azimuth=azimuths[hits["ray"]], facing=1 / np.hypot(1, slope))
    views = hits.groupby(run_id).agg(
        row=("row", "first"),
        from_deg=("azimuth", "first"),
        to_deg=("azimuth", "last"),
        typical_distance_m=("distance_m", "mean"),
        facing=("facing", "mean"),
    )
    return views.assign(
        from_deg=views["from_deg"] - RAY_STEP_DEG / 2,
        to_deg=views["to_deg"] + RAY_STEP_DEG / 2,
        facing=views["facing"].fillna(0),
        inside=views["typical_distance_m"] == 0,
    )


def compute_all_views(objects: gpd.GeoDataFrame, pictures: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return the views of all pictures, with object attributes and a quality score."""
    crs = objects.estimate_utm_crs()
    objects = objects[~objects["underground"]].to_crs(crs).reset_index(drop=True)
    convergence_deg = (
        pyproj.Proj(crs).get_factors(pictures["lon"], pictures["lat"]).meridian_convergence
    )
    pictures = pictures.to_crs(crs).assign(heading=pictures["heading"] - convergence_deg)
    views = pd.concat(
        compute_camera_views(picture.geometry, picture.heading, picture.hfov, objects).assign(
            path=picture.path, hfov=picture.hfov, width_px=picture.width_px
        )
        for picture in pictures.itertuples()
    )
    estimated_height_m = np.where(
        objects["kind"] == "site", SITE_HEIGHT_M, estimate_height_m(objects.area)
    )
    attributes = objects[["object_id", "kind"]].assign(
        height_m=objects["height_m"].where(objects["height_m"] > 0, estimated_height_m)
    )
    views = views.join(attributes, on="row").reset_index(drop=True)
    return views.assign(score=compute_view_scores(views))


def generate_crops(views: pd.DataFrame) -> Iterator[torch.Tensor]:
    """Yield a (1, 3, SIDE_PX, SIDE_PX) crop per view. `views` must be grouped by picture."""
    for (path, hfov), picture_views in views.groupby(["path", "hfov"], sort=False):
        picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        camera = CameraModel("perspective", hfov, picture.width / picture.height)
        for view in picture_views.itertuples():
            window = compute_crop_window(
                camera, view.from_deg, view.to_deg, view.typical_distance_m, view.height_m
            )
            grid = np.stack(window.compute_source_grid(camera, SIDE_PX - 1), axis=-1).clip(0, 1)
            low, high = grid.min(axis=(0, 1)), grid.max(axis=(0, 1))
            box = (*(low * picture.size), *(high * picture.size))
            region = picture.resize((SIDE_PX * 5 // 4,) * 2, Image.Resampling.BICUBIC, box)
            pixels = torch.tensor(np.asarray(region)).permute(2, 0, 1)[None] / 127.5 - 1
            grid = torch.tensor(2 * (grid - low) / (high - low) - 1, dtype=torch.float32)[None]
            yield torch.nn.functional.grid_sample(pixels, grid, "bicubic", "border", False)


@torch.inference_mode()
def encode_views(model: torch.nn.Module, views: pd.DataFrame) -> np.ndarray:
    """Return the L2-normalized embedding of each view."""
    crops = generate_crops(views)
    outputs = [
        model(pixel_values=torch.cat([next(crops) for _ in views.index[start:][:BATCH_SIZE]]))
        for start in range(0, len(views), BATCH_SIZE)
    ]
    return torch.nn.functional.normalize(torch.cat([row.pooler_output for row in outputs])).numpy()


def main(osm_file: str, pictures_source: str, output_directory: str) -> None:
    """Write plain.gpkg and plain_views.parquet to `output_directory`."""
    objects, pictures = gs.read_objects(osm_file), gs.read_pictures(pictures_source)
    views = compute_all_views(objects, pictures[pictures["skip_reason"].isna()])
    text_encoder = open_encoder(gs.EncoderOptions(device="cpu"))  # only for cached prompts
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.SiglipVisionModel.from_pretrained(text_encoder.checkpoint.directory)
    vectors = encode_views(model, views)

    occlusion = OcclusionClassifier(text_encoder)
    is_site = views["kind"] == "site"
    views["shows"] = np.where(
        is_site,
        occlusion.score_site_visibility(vectors),
        occlusion.score_building_visibility(vectors),
    )
    views["counts"] = views["shows"] >= 0.5
    evidence = ViewEmbeddings(views[views["counts"]], vectors[views["counts"]])
    scores = compute_zero_shot_scores(evidence, gs.load_classes("urban"), text_encoder)
    predictions = pd.DataFrame({"use": scores.idxmax(axis=1), "confidence": scores.max(axis=1)})
    objects[["object_id", "geometry"]].join(predictions, on="object_id").to_file(
        Path(output_directory, "plain.gpkg")
    )
    views.assign(vector=list(vectors)).to_parquet(Path(output_directory, "plain_views.parquet"))


if __name__ == "__main__":
    main(*sys.argv[1:])
