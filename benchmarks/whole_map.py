"""`groundsight map` compared with `benchmarks.plain_map`: the speedup and the agreement."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common import DATA_DIRECTORY, run_command, run_python
from groundsight.demo.cameras import CameraSpec
from groundsight.demo.exif import save_photo
from groundsight.demo.layout import GRID_BEARING_DEG, HIGH_STREET_Y, convert_to_lon_lat
from groundsight.demo.osm_file import write_osm
from groundsight.demo.town import render_picture
from groundsight.geometry.camera_model import convert_azimuth_to_column
from groundsight.geometry.view_selection import MIN_VIEW_WIDTH_DEG, MIN_VIEW_WIDTH_PX

ARCACHON = DATA_DIRECTORY / "streets" / "arcachon"
MIN_CONFIDENCE = 0.5  # the default threshold of the status "mapped"
STREET_PHOTO_COUNT, STREET_STEP_M, PHOTO_PX, SENSOR_NOISE = 36, 3, (4896, 3264), 4


def prepare_arcachon(directory: Path, count: int) -> tuple[Path, Path]:
    """Return Arcachon's OSM file and a table of the `count` photos nearest the median position."""
    photos = pd.read_csv(ARCACHON / "photos.csv")
    east, north = (photos[axis] - photos[axis].median() for axis in ("lon", "lat"))
    distance_deg = np.hypot(east * np.cos(np.radians(photos["lat"])), north)
    photos = photos.loc[distance_deg.sort_values(kind="stable").index[:count]]
    photos.assign(path=[ARCACHON / path for path in photos["path"]]).to_csv(
        directory / "photos.csv", index=False
    )
    return ARCACHON / "map.osm.pbf", directory / "photos.csv"


def prepare_dense_street(directory: Path) -> tuple[Path, Path]:
    """Return the demo town's OSM file and 16-megapixel photos, 3 m apart along its High Street."""
    osm, photos = directory / "town.osm", directory / "photos"
    if osm.exists():
        return osm, photos
    photos.mkdir(exist_ok=True)
    noise = np.random.default_rng(0).normal(0, SENSOR_NOISE, (*PHOTO_PX[::-1], 1)).astype(np.int16)
    base_camera = CameraSpec("", 0, 0, GRID_BEARING_DEG + 90, 90, "perspective", 1224, 816)
    for index in range(STREET_PHOTO_COUNT):
        lon, lat = convert_to_lon_lat(-140 + index * STREET_STEP_M, HIGH_STREET_Y)
        camera = replace(base_camera, lon=lon, lat=lat)
        pixels = np.asarray(render_picture(camera)[0].resize(PHOTO_PX, Image.Resampling.BILINEAR))
        noisy_image = Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))
        save_photo(noisy_image, photos / f"{index:03}.jpg", camera)
    write_osm(osm)
    return osm, photos


def compute_size_mask(views: pd.DataFrame) -> pd.Series:
    """Return which of the baseline's views reach the minimum width that `map` requires."""
    left, right = (
        convert_azimuth_to_column(views[end], views["hfov"], True) for end in ("from_deg", "to_deg")
    )
    is_wide = views["to_deg"] - views["from_deg"] >= MIN_VIEW_WIDTH_DEG
    return is_wide & ((right - left) * views["width_px"] >= MIN_VIEW_WIDTH_PX)


def print_agreement(baseline: pd.DataFrame, views: pd.DataFrame, workspace: Path) -> None:
    """Print how often `map` assigns the baseline's use, and the causes of the differences."""
    uses = gpd.read_file(workspace / "map.gpkg", layer="uses")
    merged = baseline[baseline["confidence"] >= MIN_CONFIDENCE].merge(
        uses, on="object_id", suffixes=("_plain", "")
    )
    is_same, is_seen = merged["use"] == merged["use_plain"], merged["status"] != "unseen"
    print(
        f"  same use for {is_same.sum()} of its {len(merged)} mapped objects: {is_same.mean():.0%}"
    )
    print(f"  of the {is_seen.sum()} that are also seen by map: {is_same[is_seen].mean():.0%}")
    encoded_ids = pd.read_parquet(workspace / "evidence.parquet")["object_id"]
    causes = {
        "map's second use is the baseline's use": merged["second_use"] == merged["use_plain"],
        "map assigns another use": is_seen,
        f"unseen: only views under {MIN_VIEW_WIDTH_DEG:g} degrees or {MIN_VIEW_WIDTH_PX} px": (
            ~merged["object_id"].isin(
                views.loc[views["counts"] & compute_size_mask(views), "object_id"]
            )
        ),
        "unseen: all encoded views are occluded": merged["object_id"].isin(encoded_ids),
    }
    cause = np.select(list(causes.values()), list(causes), "unseen: no view was encoded")
    for text, count in pd.Series(cause)[~is_same].value_counts().items():
        print(f"  {count} differ: {text}")


def compare_maps(name: str, osm: Path, photos: Path, directory: Path) -> None:
    """Run both implementations and print the comparison. Reuse a baseline in `directory`."""
    views_file, baseline_s = directory / "plain_views.parquet", None
    if not views_file.exists():
        _, baseline_s, _ = run_python("-m", "benchmarks.plain_map", osm, photos, directory)
    baseline, views = gpd.read_file(directory / "plain.gpkg"), pd.read_parquet(views_file)
    with tempfile.TemporaryDirectory() as workspace:
        summary, map_s, peak_gb = run_command(
            "map", "--osm", osm, "--pictures", photos, "--device", "cpu", "-o", workspace
        )
        print(f"{name}, {summary['pictures']} pictures:")
        print(
            f"  map ({summary['method']}): {summary['encoded']} crops, "
            f"{map_s:.1f} s, {peak_gb:.2f} GB"
        )
        timing = f"{baseline_s:.1f} s; map is {baseline_s / map_s:.1f}x" if baseline_s else "cached"
        print(f"  baseline: {len(views)} crops, {timing}")
        print_agreement(baseline, views, Path(workspace))


def main() -> None:
    """Compare the implementations on the selected inputs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pictures", type=int, default=80, help="how many of Arcachon's 400 to use"
    )
    parser.add_argument("--only", choices=["arcachon", "street"])
    parser.add_argument("--keep", type=Path, help="directory in which to cache the baseline maps")
    options = parser.parse_args()
    input_builders = {
        "arcachon": lambda directory: prepare_arcachon(directory, options.pictures),
        "street": prepare_dense_street,
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in [options.only] if options.only else input_builders:
            photo_count = options.pictures if name == "arcachon" else STREET_PHOTO_COUNT
            directory = (options.keep or Path(temporary_directory)) / f"{name}-{photo_count}"
            directory.mkdir(parents=True, exist_ok=True)
            compare_maps(name, *input_builders[name](directory), directory)


if __name__ == "__main__":
    main()
