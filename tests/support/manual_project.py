"""A directory with the files that the manual names: the demo town, translated to Arcachon."""

import math
import shutil
from contextlib import closing
from dataclasses import replace

import osmium
import pandas as pd
import shapely
from PIL import Image, ImageOps
from support.manual_pages import REPOSITORY_ROOT, extract_code_blocks

import groundsight as gs
from groundsight.demo.exif import save_photo
from groundsight.demo.layout import convert_to_lon_lat
from groundsight.workspace.votes import ReviewItem, Vote, VoteStore

LON, LAT = -1.1688, 44.6612
OUTLINE = shapely.box(LON - 0.01, LAT - 0.01, LON + 0.01, LAT + 0.01)
_PHOTO_COUNT = 14  # enough for several classes with two examples


def translate_coordinates(lon, lat):
    """Return the longitude and latitude in Arcachon of a point in the demo town."""
    from_lon, from_lat = convert_to_lon_lat(0, 0)
    lon_scale = math.cos(math.radians(from_lat)) / math.cos(math.radians(LAT))
    return LON + (lon - from_lon) * lon_scale, LAT + lat - from_lat


def iterate_translated_cameras(town):
    """Yield (original file name, camera) with the camera translated, renamed and at half size."""
    for number, camera in enumerate(town.cameras[:_PHOTO_COUNT], 1):
        lon, lat = translate_coordinates(camera.lon, camera.lat)
        size = {"width_px": camera.width_px // 2, "height_px": camera.height_px // 2}
        name = f"IMG_{number:04}.jpg"
        yield camera.file_name, replace(camera, file_name=name, lon=lon, lat=lat, **size)


def create_manual_project(town, encoder, directory):
    """Write the example inputs and a finished workspace with votes, and return `directory`."""
    with osmium.SimpleWriter(directory / "your-town.osm.pbf") as writer:
        for item in osmium.FileProcessor(town.osm_path):
            writer.add(
                item.replace(location=translate_coordinates(item.lon, item.lat))
                if item.is_node()
                else item
            )
    (directory / "district.geojson").write_text(shapely.to_geojson(OUTLINE))

    (directory / "your-photos").mkdir()
    labelled_rows = []
    for original_name, camera in iterate_translated_cameras(town):
        path = f"your-photos/{camera.file_name}"
        with Image.open(town.photo_directory / original_name) as photo:
            save_photo(ImageOps.exif_transpose(photo).reduce(2), directory / path, camera)
        labelled_rows.append(
            (path, ("shop", "residential")[len(labelled_rows) % 2], camera.lon, camera.lat)
        )
    table = pd.DataFrame(labelled_rows, columns=["path", "label", "lon", "lat"])
    table.to_csv(directory / "labelled.csv", index=False)
    (directory / "survey.csv").write_text(
        extract_code_blocks(REPOSITORY_ROOT / "docs/first-map.md", "csv")[0]
    )
    shutil.copytree(directory / "your-photos", directory / "street-views")

    inputs = directory / "your-town.osm.pbf", directory / "your-photos"
    gs.run_map(directory / "your-map", *inputs, encoding=gs.EncoderOptions(str(encoder)))
    _confirm_true_uses(directory / "your-map", gs.read_objects(inputs[0]), town.uses)
    return directory


def _confirm_true_uses(workspace, objects, uses):
    """Add a vote for the ground-truth use of each object that has an encoded view."""
    encoded_views = pd.read_parquet(workspace / "evidence.parquet").drop_duplicates("object_id")
    with closing(VoteStore(workspace)) as store:
        for row in objects.merge(encoded_views[["object_id", "picture_id"]]).itertuples():
            use, (lon, lat) = uses[row.object_id], row.geometry.centroid.coords[0]
            item = ReviewItem(row.object_id, row.object_id, lon, lat, use, use, None, "balanced", 1)
            store.add_vote(
                item, Vote("Ada", "yes", use, row.picture_id, True, "2025-06-14T10:00:00Z")
            )
