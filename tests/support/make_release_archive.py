"""Write release-VERSION.zip next to the working directory, which must be empty.

An archive represents the data that users stored with a release, so it is never regenerated.
Its photos and votes are synthetic, and its encoder has random weights.
"""

import shutil
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from fastapi.testclient import TestClient
from PIL import Image
from support.tiny_siglip import save_tiny_siglip

import groundsight as gs
from groundsight.classification import head_training
from groundsight.commands.review import open_review_session
from groundsight.demo.cameras import plan_cameras
from groundsight.demo.exif import save_photo
from groundsight.demo.osm_file import write_osm
from groundsight.demo.town import render_picture
from groundsight.review.app import create_app

ENCODER_VOCABULARY = [
    "church",
    "shop",
    "hotel",
    "school",
    "factory",
    "bungalow",
    "office",
    "restaurant",
]


def write_project_inputs(project):
    for name in ("photos", "encoder"):
        (project / name).mkdir()
    write_osm(project / "town.osm")
    for camera in [camera for camera in plan_cameras() if camera.projection == "perspective"]:
        scaled_camera = replace(
            camera, width_px=camera.width_px * 3 // 8, height_px=camera.height_px * 3 // 8
        )
        path = project / "photos" / camera.file_name
        save_photo(render_picture(scaled_camera)[0], path, scaled_camera)
        with Image.open(path) as photo:
            photo.save(path, exif=photo.info["exif"], quality=30, optimize=True)
    save_tiny_siglip(project / "encoder", ENCODER_VOCABULARY)


def cast_votes(workspace):
    with (
        open_review_session(workspace, gs.ReviewOptions(votes=2)) as session,
        TestClient(create_app(session, None), base_url="http://127.0.0.1:8765") as client,
    ):
        residential_ids = [
            item.item_id for item in session.queue.items if item.osm_label == "residential"
        ]
        first, second, third, fourth = residential_ids[:4]
        for voter, item, answer, use in [
            ("a", first, "yes", None),
            ("b", first, "yes", None),
            ("a", second, "no", "office"),
            ("b", second, "no", "office"),
            ("a", third, "no", "office"),
            ("b", third, "no", "office"),
            ("a", fourth, "yes", None),
        ]:
            vote = {"voter": voter, "item": item, "answer": answer, "use": use}
            client.post("/api/vote", json=vote).raise_for_status()


def main():
    project = Path.cwd()
    write_project_inputs(project)
    workspace, encoding = project / "map", gs.EncoderOptions("encoder", "float32")
    inputs = project / "town.osm", project / "photos"
    gs.run_map(workspace, *inputs, encoding=encoding)
    cast_votes(workspace)
    head_training._FEW_LABELS = 0  # otherwise the head would be saved untrained
    gs.run_train(workspace, project / "head", encoding=encoding)
    train_options = gs.TrainOptions(("test_resnet",), epochs=1, input_px=32, pretrained=False)
    gs.run_train(
        workspace, project / "network", "cnn-avg", options=train_options, encoding=encoding
    )
    gs.run_classify(workspace, options=gs.ClassifyOptions(model="head"), encoding=encoding)
    for name in ("map.html", "map.png"):  # large, and no test reads them
        (workspace / name).write_bytes(b"")
    shutil.make_archive(str(project.parent / f"release-{version('groundsight')}"), "zip", project)


if __name__ == "__main__":
    main()
