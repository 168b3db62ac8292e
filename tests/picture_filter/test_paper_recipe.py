"""Runs the commands in docs/papers.md on the demo town, with small random models."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

from groundsight.cli import app

DOCS = Path(__file__).resolve().parents[2] / "docs" / "papers.md"
SMALL_NETWORK = "--method two-step --backbone test_resnet --random-weights --epochs 1 --input-px 32"


def test_documented_paper_recipe_runs(town, tiny_encoder, tiny_detector, tmp_path, monkeypatch):
    # Simulate social-media photos: copy some street pictures and append a byte to change their
    # hash.
    cameras = pd.DataFrame(town.cameras).query("projection == 'perspective' and has_gps")[::3]
    (tmp_path / "snapshots").mkdir()
    for camera in cameras.itertuples():
        photo = (town.photo_directory / camera.file_name).read_bytes()
        (tmp_path / "snapshots" / camera.file_name).write_bytes(photo + b"\0")
    table = cameras[["lon", "heading"]].assign(lat=cameras["lat"] + 1e-6, taken_at="2024-05-01")
    table.assign(path="snapshots/" + cameras["file_name"]).to_csv(tmp_path / "social.csv")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GROUNDSIGHT_ENCODER", str(tiny_encoder))
    monkeypatch.setenv("GROUNDSIGHT_DETECTOR", str(tiny_detector))
    monkeypatch.setattr("groundsight.picture_filter.models.VGG16", "test_vit")
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: None)
    recipe = re.search(r"## Hoffmann et al.*?```sh\n(.*?)```", DOCS.read_text("utf-8"), re.S)
    substitutions = {
        "your-town.osm.pbf": shlex.quote(str(town.osm_path)),
        "street-views/": shlex.quote(str(town.photo_directory)),
        "flickr": "social.csv",
        "--method ensemble": SMALL_NETWORK,
        "--preset paper": "--preset paper --min-similarity 0 --min-score 0 --min-size 0",
    }
    for line in recipe[1].splitlines():
        for original, replacement in substitutions.items():
            line = line.replace(original, replacement)
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output

    kept_count = pd.read_parquet("social/pictures.parquet")["skip_reason"].isna().sum()
    sweep = pd.read_csv("social/sweep.csv").iloc[0]
    assert 0 < kept_count == sweep["labelled"] < len(cameras) and 0 <= sweep["f1"] <= 1
    classes = json.loads(Path("report/metrics.json").read_bytes())["two-step"]["classes"]
    assert set(classes) == {"commercial", "residential", "other"}
    assert 0 < sum(metrics["count"] for metrics in classes.values()) <= kept_count
    assert all(0 <= metrics["f1"] <= 1 for metrics in classes.values())
