"""The manual's commands and Python blocks run, page by page in document order."""

import re
import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from objects.download.conftest import geofabrik, maps_folder, overpass  # noqa: F401
from pictures.services.conftest import start  # noqa: F401
from pyproj import Geod
from support.fake_overpass import FakeOverpass
from support.fake_services import FakePhoto
from support.manual_pages import (
    CLI,
    MANUAL_PAGES,
    extract_code_blocks,
    get_page_name,
    iterate_examples,
)
from support.manual_project import OUTLINE, create_manual_project, iterate_translated_cameras
from typer.testing import CliRunner

import groundsight as gs
from groundsight.cli import app
from groundsight.models.registry import find_checkpoint

PARSE_ONLY_COMMANDS = [
    # Servers, which do not exit.
    "review your-map --votes 1",
    "review your-map --share",
    # Needs a cluster.
    "map --osm your-town.osm.pbf --pictures your-photos/ -o your-map --ray auto",
    # The papers' networks. The filter tests run the last four with small networks.
    "evaluate scenes/shenzhen/pictures.csv --classes benchmarks/scenes.toml -o report "
    "--method head --method zero-shot --method cnn-avg --method cnn-mv",
    "evaluate town --split random -o report "
    "--method cnn-mv --method cnn-avg --method vis-cnn-max --method vis-cnn-avg",
    "train streets --method ensemble -o model",
    "filter social --preset paper --seeds streets --labelled-only --sweep --model model",
    "classify social --model model",
    "evaluate streets --test social --method ensemble -o report",
]
# All other pages may assume a finished map in your-map.
PAGES_WITHOUT_WORKSPACE = ["README.md", "first-map.md"]


@pytest.fixture(scope="module")
def project(build_once, town, tiny_encoder):
    return build_once("manual", partial(create_manual_project, town, tiny_encoder))


@pytest.fixture
def services(project, town, start, overpass):  # noqa: F811
    """Start fake services that serve the town's map as Arcachon, and its photos."""
    overpass.handler = FakeOverpass(project / "your-town.osm.pbf")
    overpass.handler.add_boundary(1_000_000, "Arcachon", 8, OUTLINE)
    cameras = [camera for _, camera in iterate_translated_cameras(town) if camera.orientation == 1]
    # Within the facade rule's 12 m range, and distinct, because the filter drops shared positions.
    for name, offset_m in {"panoramax": 5, "commons": 6, "flickr": 7}.items():
        photos = [
            FakePhoto(
                index,
                *Geod(ellps="WGS84").fwd(camera.lon, camera.lat, camera.heading, offset_m)[:2],
                camera.heading,
                size=(camera.width_px, camera.height_px),
                hfov=camera.hfov,
                file=project / "your-photos" / camera.file_name,
            )
            for index, camera in enumerate(cameras, 1)
        ]
        start(name, photos)


@pytest.fixture
def small_models(tiny_encoder, town, monkeypatch):
    """Use the tiny encoder, a detector that always finds a building, and the cached demo town."""
    monkeypatch.setenv("GROUNDSIGHT_ENCODER", str(tiny_encoder))
    checkpoint = find_checkpoint(str(tiny_encoder))  # the Python API ignores that variable
    monkeypatch.setattr("groundsight.models.encoder.find_checkpoint", lambda _: checkpoint)
    box = np.array([[0, 0.1, 0.1, 0.9, 0.9]], np.float32)
    monkeypatch.setattr("groundsight.models.owlvit.BuildingDetector.detect_boxes", lambda *_: box)

    def copy_town(directory):
        shutil.copytree(town.osm_path.parent, directory)
        return replace(
            town, osm_path=directory / town.osm_path.name, photo_directory=directory / "photos"
        )

    monkeypatch.setattr("groundsight.demo.town.generate_town", copy_town)


@pytest.mark.parametrize(
    "page", [page for page in MANUAL_PAGES if any(iterate_examples(page))], ids=get_page_name
)
def test_page_examples_run(page, project, services, small_models, tmp_path, monkeypatch):
    ignore = shutil.ignore_patterns("your-map") if page.name in PAGES_WITHOUT_WORKSPACE else None
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project", ignore=ignore))
    namespace = {}
    for language, example in iterate_examples(page):
        if language == "python":
            exec(compile(example, page.name, "exec"), namespace)
        elif shlex.join(example) in PARSE_ONLY_COMMANDS:
            subcommand, *arguments = example
            CLI.commands[subcommand].make_context(subcommand, arguments)
        else:
            result = CliRunner().invoke(app, example, catch_exceptions=False)
            assert result.exit_code == 0, f"{shlex.join(example)}\n{result.output}"
            for file in re.findall(r"(?m)^Wrote (?:.* to )?(.+)$", result.stdout):
                assert Path(file).exists()


def test_parse_only_commands_appear_in_the_manual():
    examples = [example for page in MANUAL_PAGES for example in iterate_examples(page)]
    commands = {
        shlex.join(arguments) for language, arguments in examples if language == "groundsight"
    }
    assert not set(PARSE_ONLY_COMMANDS) - commands


def test_class_file_examples_load(tmp_path):
    texts = [text for page in MANUAL_PAGES for text in extract_code_blocks(page, "toml")]
    assert texts
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.toml").write_text(text, encoding="utf-8")
        assert len(gs.load_classes(tmp_path / f"{index}.toml").names) > 1
