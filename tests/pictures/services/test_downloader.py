from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from support.fake_http_server import HANGING_RESPONSE, FakeResponse, respond_in_sequence, run_server
from support.fake_services import encode_jpeg, make_scattered_photos

from groundsight.errors import InputError
from groundsight.io.http import ServiceError
from groundsight.pictures.services import Downloader, fetch_headings, local_paths

AREA_SOURCES = ["panoramax", "mapillary", "commons", "flickr"]


@pytest.fixture
def fetch_pictures(workspace):
    def run_downloader(pictures, width_px=500):
        with Downloader(workspace) as downloader:
            return downloader.fetch_pictures(
                pictures.reset_index(drop=True).assign(needed_width_px=width_px)
            )

    return run_downloader


def read_width_px(path):
    with Image.open(path) as image:
        return image.width


@pytest.mark.parametrize(
    ("name", "expected_widths"),
    [
        ("panoramax", [500, 2048, 2048, 4000]),
        ("mapillary", [256, 1024, 2048, 4000]),
        ("commons", [330, 960, 1280, 3840]),
        ("flickr", [500, 640, 1024, 1024]),
    ],
)
def test_downloader_fetches_smallest_sufficient_size_once(
    start, list_pictures, fetch_pictures, name, expected_widths
):
    server = start(name, make_scattered_photos(3))
    selected = list_pictures(name)[:1]
    assert [
        read_width_px(fetch_pictures(selected, width_px)[f"{name}/1"])
        for width_px in (200, 501, 1025, 9000)
    ] == expected_widths
    assert server.service.served == [("1", width_px) for width_px in dict.fromkeys(expected_widths)]


def test_downloader_reuses_local_files_without_requests(
    start, list_pictures, fetch_pictures, workspace, town
):
    server = start("mapillary", make_scattered_photos(2))
    pictures = list_pictures("mapillary", town.photo_directory)[:3]
    large_path = fetch_pictures(pictures[:1], 2000)["mapillary/1"]
    del server.requests[:]
    local = pictures.iloc[2]
    assert fetch_pictures(pictures.iloc[[0, 2]], 100) == {
        "mapillary/1": large_path,
        local.picture_id: local.path,
    }
    assert local_paths(workspace, pictures).fillna("").tolist() == [large_path, "", local.path]
    assert not server.requests


@pytest.mark.parametrize("name", AREA_SOURCES)
def test_downloader_renews_expired_urls_and_reports_deleted_pictures(
    start, list_pictures, fetch_pictures, name
):
    server = start(name, make_scattered_photos(4))
    pictures, service = list_pictures(name), server.service
    del service.photos["2"]

    def expire_on_first_download(request):
        if request.path.startswith("/files/") and not service.signature:
            service.expire_urls()
        return service(request)

    server.handler = expire_on_first_download
    files = fetch_pictures(pictures)
    assert files.pop(f"{name}/2").reason == "gone_from_service"
    assert [read_width_px(file) >= 500 for file in files.values()] == [True] * 3


def route_file_requests(service, handler, path_prefix=""):
    return lambda request: (handler if f"/files/{path_prefix}" in request.path else service)(
        request
    )


FAULTS = [
    FakeResponse(status=429),
    FakeResponse(status=500),
    HANGING_RESPONSE,
    FakeResponse(encode_jpeg(500, 375), truncate_after_bytes=700),
    encode_jpeg(500, 375)[:700],
    "<html>Down for maintenance</html>",
    FakeResponse(status=403),
]


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize("fault", FAULTS, ids=range(len(FAULTS)))
def test_downloader_raises_on_outage_and_resumes(
    start, list_pictures, fetch_pictures, monkeypatch, fault, count
):
    server = start("panoramax", make_scattered_photos(1 + count))
    pictures = list_pictures("panoramax")
    fetch_pictures(pictures[:1])
    server.handler = route_file_requests(server.service, respond_in_sequence(fault))
    with monkeypatch.context() as patch, pytest.raises(ServiceError, match="Panoramax"):
        patch.setenv("GROUNDSIGHT_TIMEOUT_S", "0.1" if fault is HANGING_RESPONSE else "30")
        fetch_pictures(pictures)
    server.handler = server.service
    assert {read_width_px(file) for file in fetch_pictures(pictures).values()} == {500}


def test_downloader_skips_single_broken_file(start, list_pictures, fetch_pictures):
    server = start("panoramax", make_scattered_photos(5))
    server.handler = route_file_requests(
        server.service, respond_in_sequence(FakeResponse(status=500)), path_prefix="3/"
    )
    files = fetch_pictures(list_pictures("panoramax"))
    assert files.pop("panoramax/3").reason == "not_served"
    assert all(Path(file).is_file() for file in files.values())


@pytest.mark.parametrize(
    "fault",
    [FakeResponse(status=502), FakeResponse(status=503, headers={"Retry-After": 3600}), "<html>"],
)
def test_downloader_skips_only_unavailable_federated_server(
    start, list_pictures, fetch_pictures, caplog, fault
):
    server = start("panoramax", make_scattered_photos(60))
    catalogue, build_file_url = server.service, server.service.build_file_url
    with run_server(respond_in_sequence(fault)) as failing_server:
        catalogue.build_file_url = lambda photo, width_px: (
            build_file_url(photo, width_px) if photo.id <= 3 else f"{failing_server.url}/{width_px}"
        )
        pictures = list_pictures("panoramax")
        available_ids = [f"panoramax/{number}" for number in (1, 2, 3)]
        assert {
            error.reason for error in fetch_pictures(pictures.drop(available_ids)).values()
        } == {"not_served"}
        assert failing_server.url.removeprefix("http://") in caplog.text
        served = [name for name, file in fetch_pictures(pictures).items() if isinstance(file, str)]
        assert sorted(served) == available_ids
        # If every server fails, the cause may be the local network, so the run must stop.
        server.handler = respond_in_sequence(FakeResponse(status=502))
        with pytest.raises(ServiceError):
            fetch_pictures(pictures, 2048)


def test_downloader_rejects_transposed_file(start, list_pictures, fetch_pictures):
    server = start("mapillary", make_scattered_photos(1))
    server.handler = route_file_requests(
        server.service, respond_in_sequence(encode_jpeg(768, 1024))
    )
    assert (
        fetch_pictures(list_pictures("mapillary"))["mapillary/1"].reason == "not_upright_as_listed"
    )


def test_downloader_respects_concurrency_limit(start, list_pictures, fetch_pictures):
    for name, limit in [("panoramax", 16), ("commons", 2)]:
        server = start(name, make_scattered_photos(2 * limit))
        pictures = list_pictures(name)
        server.service.latency_s, server.most_at_once = 0.3, 0
        fetch_pictures(pictures)
        assert limit / 2 < server.most_at_once <= limit


def test_download_path_is_independent_of_id_text(
    start, list_pictures, fetch_pictures, workspace, tmp_path
):
    server = start("panoramax", make_scattered_photos(1))
    build_original = server.service.build_feature
    server.service.build_feature = lambda photo: build_original(photo) | {"id": "../../../escaped"}
    [file] = fetch_pictures(list_pictures("panoramax")).values()
    assert Path(file).resolve().is_relative_to(workspace / "downloads")
    assert not list(tmp_path.rglob("*escaped*"))


def test_downloader_rejects_stored_url_that_differs(start, list_pictures, fetch_pictures):
    first = start("mapillary", make_scattered_photos(1))
    pictures = list_pictures("mapillary")
    second = start("mapillary", make_scattered_photos(1))
    del first.requests[:]
    with pytest.raises(InputError, match="GROUNDSIGHT_MAPILLARY_URL"):
        fetch_pictures(pictures)
    assert not first.requests + second.requests


def test_fetch_headings_queries_flickr_on_demand_once(start, list_pictures, workspace):
    photos = make_scattered_photos(5)
    server = start("flickr", [*photos[:3], replace(photos[3], heading=0), photos[4]])
    start("commons", make_scattered_photos(1))
    pictures = list_pictures("flickr", "commons").drop("flickr/5")
    assert not server.service.calls["getExif"]
    del server.service.photos["3"]
    headings = fetch_headings(pictures, workspace)
    assert headings[["flickr/1", "commons/1"]].tolist() == [90, 90]
    assert 91 < headings["flickr/2"] < 93  # the declination in Paris is about 2° east
    assert headings[["flickr/3", "flickr/4"]].isna().all()
    pd.testing.assert_series_equal(fetch_headings(pictures, workspace), headings)
    assert server.service.calls["getExif"] == 4
