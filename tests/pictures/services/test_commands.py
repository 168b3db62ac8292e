"""End-to-end tests of `map` and `plan` with online sources."""

import json
import re
from pathlib import Path

import geopandas as gpd
import pytest
from pictures.services.test_yfcc100m import encode_dump, make_dump_row
from PIL import Image
from support.fake_http_server import FakeResponse, respond_in_sequence, run_server
from support.fake_services import FakePhoto, encode_jpeg, make_track_photos, offset_to_lon_lat

import groundsight as gs
from groundsight.io.http import ServiceError
from groundsight.pictures import services
from groundsight.pictures.sources import ONLINE_SOURCES, RegistryEntry, SourceOptions

PANORAMA = {"hfov": 360, "size": (2560, 1280)}
FACING_HOUSES = [FakePhoto(n, *offset_to_lon_lat(6 + 20 * n, -2), heading=1) for n in (3, 5, 7)]


@pytest.fixture
def run_map(workspace, street, tiny_encoder):
    def run(source, objects=street, output_directory=workspace, **options):
        encoding = gs.EncoderOptions(str(tiny_encoder), "float32")
        summary = gs.run_map(output_directory, objects, source, encoding=encoding, **options)
        return summary, gpd.read_file(output_directory / "map.gpkg", layer="uses")

    return run


@pytest.mark.parametrize("camera", [PANORAMA, {"size": (1600, 1200)}], ids=["360", "perspective"])
def test_map_downloads_at_most_a_third_of_a_dense_track(start, run_map, workspace, camera):
    photos = make_track_photos(200, step_m=3, **camera)
    server = start("panoramax", photos)
    _, uses = run_map("panoramax")
    seen = uses[uses["use"].notna()]
    assert len(seen) == len(uses) == 20
    assert len(server.service.served) <= len(photos) / 3
    credits = seen["credits"].str.split("; ").explode()
    assert credits.str.fullmatch(r"Ada \(CC-BY-SA-4\.0\) http://\S+pic=\d+").all()
    del server.requests[:]
    run_map("panoramax")
    assert not server.requests


def test_map_resumes_after_outage(start, run_map, workspace):
    server = start("mapillary", make_track_photos(200, step_m=20, **PANORAMA))
    service = server.service
    files = respond_in_sequence(*[service] * 4, FakeResponse(status=503))
    server.handler = lambda request: (files if "/files/" in request.path else service)(request)
    with pytest.raises(ServiceError, match="run again"):
        run_map("mapillary")
    modification_times = {
        file: file.stat().st_mtime_ns for file in workspace.glob("downloads/*/*.jpg")
    }
    server.handler = service
    summary, uses = run_map("mapillary")
    assert uses["use"].notna().all()
    assert "not_served" not in summary["skipped"]
    assert modification_times
    assert modification_times == {file: file.stat().st_mtime_ns for file in modification_times}


def test_map_filters_commons_pictures(start, run_map):
    start("commons", FACING_HOUSES)
    summary, uses = run_map("commons", filtering=gs.FilterOptions(sure=0.5))
    assert summary["pictures_used"] == len(FACING_HOUSES)
    assert uses["credits"].dropna().str.match(r"Ada \(CC-BY-SA-4\.0\) https://commons").all()


def test_map_filters_yfcc100m_pictures(start, run_map, tmp_path, monkeypatch):
    monkeypatch.setenv("GROUNDSIGHT_YFCC100M_URL", start("flickr", FACING_HOUSES).url)
    (tmp_path / "yfcc100m_dataset").write_bytes(encode_dump(map(make_dump_row, FACING_HOUSES)))
    summary, uses = run_map(tmp_path / "yfcc100m_dataset", filtering=gs.FilterOptions(sure=0.5))
    assert summary["pictures_used"] == len(FACING_HOUSES)
    assert uses["credits"].dropna().str.match(r"Renée B \(CC-BY-NC-SA-2\.0\)").all()


def test_new_source_needs_one_module_and_one_registry_entry(start, run_map, tmp_path, monkeypatch):
    """Execute the example in docs/architecture.md."""
    manual = (Path(__file__).parents[3] / "docs/architecture.md").read_text(encoding="utf-8")
    (tmp_path / "townhall.py").write_text(re.search(r"(?s)# \S+/townhall.py\n(.*?)```", manual)[1])
    monkeypatch.setattr(services, "__path__", [*services.__path__, str(tmp_path)])
    monkeypatch.setitem(ONLINE_SOURCES, "townhall", RegistryEntry())

    def handle_request(request):
        if request.path != "/photos":
            return encode_jpeg(1600, 1200)
        return [vars(photo) | {"file": f"{server.url}/{photo.id}"} for photo in FACING_HOUSES]

    with run_server(handle_request) as server:
        monkeypatch.setenv("GROUNDSIGHT_TOWNHALL_URL", server.url)
        summary, uses = run_map("townhall")
    assert summary["pictures_used"] == uses["use"].count() == len(FACING_HOUSES)


def test_map_with_streetview_uses_one_view_per_facade(start, run_map):
    server = start(
        "streetview", [FakePhoto(n, *offset_to_lon_lat(6 + 20 * n, 0)) for n in range(10)]
    )
    sourcing = SourceOptions(streetview_licence=True, streetview_cap_usd=0.14)
    _, uses = run_map("streetview", sourcing=sourcing, linking=gs.LinkOptions("facade"))
    assert (uses["n_views"] == 1).all()
    assert len(server.service.served) == len(uses) == 20


def test_plan_predicts_map_without_downloading(start, run_map, cli, street, workspace):
    server = start("panoramax", make_track_photos(100, step_m=3, **PANORAMA))
    command = ["plan", "--osm", street, "--pictures", "panoramax", "-o", workspace, "--json"]
    plan = json.loads(cli(*command).stdout)
    assert not server.service.served
    assert Image.open(plan["figure"]).width > 1000
    assert (plan["cost_usd"], plan["objects"]) == (0, 20)
    del server.requests[:]
    _, uses = run_map("panoramax")
    assert all(request.path.startswith("/files/") for request in server.requests)
    assert plan["objects_seen"] == uses["use"].notna().sum() < 20
    assert plan["downloads"] == len(server.service.served)
    assert 0.4 <= plan["megabytes"] / plan["downloads"] <= 0.7  # 2,048 or 2,560 pixels wide
    assert gs.run_plan(workspace)["downloads"] == 0


def test_plan_reports_cost_and_keeps_existing_figure(start, cli, street, tmp_path):
    server = start(
        "streetview", [FakePhoto(n, *offset_to_lon_lat(6 + 20 * n, 0)) for n in range(10)]
    )
    (tmp_path / "coverage.png").write_text("existing")
    command = ["plan", "--osm", street, "--pictures", "streetview", "--streetview-cap-usd", 0]
    stdout = cli(*command, "--streetview-licence", cwd=tmp_path).stdout
    assert "20 of 20 objects" in stdout
    assert "Cost: $0.14." in stdout
    assert not server.service.served
    assert (tmp_path / "coverage.png").read_text() == "existing"
    assert (tmp_path / "coverage-2.png").exists()
