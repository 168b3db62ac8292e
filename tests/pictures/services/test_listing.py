"""Listing behaviour common to all online sources."""

import json
import logging
import math
from dataclasses import replace
from pathlib import Path

import pytest
import shapely
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.fake_http_server import HANGING_RESPONSE, FakeResponse, respond_in_sequence
from support.fake_services import (
    FAKE_SERVICES,
    LAT,
    LON,
    FakePhoto,
    make_scattered_photos,
    make_track_photos,
    offset_to_lon_lat,
)

import groundsight as gs
from groundsight.errors import InputError
from groundsight.io.http import ServiceError
from groundsight.pictures.services.bbox_search import split_into_boxes
from groundsight.pictures.sources import OnlineSource, SourceOptions, resolve_sources

AREA_SOURCES = ["panoramax", "mapillary", "commons", "flickr"]
API_KEY_SOURCES = [name for name, service in FAKE_SERVICES.items() if service.key_variable]
FAULTS = {
    "429": FakeResponse(status=429),
    "500": FakeResponse("Oops", 500),
    "hang": HANGING_RESPONSE,
    "truncated body": FakeResponse({"features": [], "data": []}, truncate_after_bytes=9),
    "invalid JSON": '{"features": [',
    "missing results": {"stat": "ok"},
    "login page": "<html>Log in</html>",
}


@pytest.mark.parametrize(
    ("name", "count"),
    [("panoramax", 2500), ("mapillary", 300), ("commons", 1200), ("flickr", 4500)],
)
def test_listing_is_complete_beyond_result_limit(start, list_pictures, name, count):
    photos = make_scattered_photos(count)
    server = start(name, [*photos, FakePhoto(9999, *offset_to_lon_lat(700, 200))])
    pictures = list_pictures(name)
    assert set(pictures.index) == {f"{name}/{photo.id}" for photo in photos}
    assert not server.service.served
    first = pictures.loc[f"{name}/1"]
    assert (first.lon, first.lat) == pytest.approx((photos[0].lon, photos[0].lat))
    assert (first.author, first.licence, first.source) == ("Ada", "CC-BY-SA-4.0", name)
    assert first.url.startswith("http")
    assert first.width_px / first.height_px == pytest.approx(4 / 3)
    assert str(first.taken_at.date()) == "2024-06-01"
    assert pictures["skip_reason"].isna().all()
    assert pictures["heading"].isna().all() if name == "flickr" else first.heading == 90
    assert server.most_at_once <= (3 if name == "commons" else 8)


@pytest.mark.parametrize("name", ["panoramax", "flickr"])
def test_listing_is_complete_for_identical_positions(start, list_pictures, name):
    count = {"panoramax": 1001, "flickr": 4001}[name]
    start(name, [FakePhoto(n, *offset_to_lon_lat(13, 17)) for n in range(count)])
    assert len(list_pictures(name)) == count


def test_commons_warns_about_truncated_results(start, list_pictures, caplog):
    start("commons", [FakePhoto(n, *offset_to_lon_lat(13, 17)) for n in range(1, 502)])
    assert len(list_pictures("commons")) == 500
    assert "lists only 500" in caplog.text


@pytest.mark.parametrize("name", FAKE_SERVICES)
def test_listing_retries_transient_faults_and_raises_on_persistent_ones(
    start, list_pictures, monkeypatch, name
):
    server = start(name, make_track_photos(12))
    expected = list_pictures(name)
    for fault_name, fault in FAULTS.items():
        monkeypatch.setenv("GROUNDSIGHT_TIMEOUT_S", "0.2" if fault is HANGING_RESPONSE else "30")
        server.handler = respond_in_sequence(fault)
        with pytest.raises(ServiceError, match="failed 5 times"):
            list_pictures(name, refresh=True)
        monkeypatch.setenv("GROUNDSIGHT_TIMEOUT_S", "1" if fault is HANGING_RESPONSE else "30")
        server.handler = respond_in_sequence(fault, server.service)
        assert list_pictures(name).equals(expected), fault_name


@pytest.mark.parametrize("name", FAKE_SERVICES)
def test_empty_area_raises(start, list_pictures, name):
    start(name)
    with pytest.raises(InputError, match=f"No pictures of this area are on {name}"):
        list_pictures(name)


@pytest.mark.parametrize("name", API_KEY_SOURCES)
def test_invalid_or_missing_api_key_raises_without_retry(start, list_pictures, monkeypatch, name):
    server, variable = start(name, make_track_photos(12)), FAKE_SERVICES[name].key_variable
    monkeypatch.setenv(variable, "wr0ng")
    with pytest.raises(ServiceError, match=variable) as caught:
        list_pictures(name)
    assert "wr0ng" not in str(caught.value)
    assert len({request.target for request in server.requests}) == len(server.requests)
    monkeypatch.delenv(variable)
    with pytest.raises(InputError, match=f"{variable} is not set"):
        list_pictures(name)


@pytest.mark.parametrize("name", API_KEY_SOURCES)
def test_api_key_is_not_logged_or_stored(start, list_pictures, workspace, caplog, name):
    start(name, make_track_photos(12))
    with caplog.at_level(logging.DEBUG):
        list_pictures(name)
    assert "HTTP Request" in caplog.text
    assert "s3cret" not in caplog.text
    files = filter(Path.is_file, workspace.rglob("*"))
    assert not any(b"s3cret" in file.read_bytes() for file in files)


def iter_mutations(value, replacement):
    """Yield one copy of `value` per nested element, with that element replaced or removed."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for inner in [replacement, *iter_mutations(value[key], replacement)]:
                mutated = value.copy()
                mutated[key] = inner
                if inner is None and isinstance(mutated, dict):
                    del mutated[key]
                yield mutated


parametrize_record_builders = pytest.mark.parametrize(
    ("name", "method"),
    [
        ("panoramax", "build_feature"),
        ("mapillary", "build_image"),
        ("commons", "build_image_info"),
        ("flickr", "build_row"),
    ],
)


@pytest.mark.parametrize("replacement", [None, "x\ud800", -1e300, [[]], {"a": {}}], ids=ascii)
@parametrize_record_builders
def test_listing_tolerates_malformed_fields(start, list_pictures, name, method, replacement):
    server = start(name, make_scattered_photos(60))
    build_original = getattr(server.service, method)

    def build_mutated(photo, *rest):
        valid = json.loads(json.dumps(build_original(photo, *rest)))
        return [valid, *iter_mutations(valid, replacement), *[valid] * 60][photo.id - 1]

    setattr(server.service, method, build_mutated)
    pictures = list_pictures(name)
    usable = pictures[pictures["skip_reason"].isna()]
    assert {f"{name}/1", f"{name}/60"} <= set(usable.index)
    assert usable[["lon", "lat", "hfov", "width_px", "height_px"]].gt(0).all(axis=None)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=4)
@given(replacement=ANY_JSON)
@parametrize_record_builders
def test_listing_tolerates_arbitrary_json(start, list_pictures, name, method, replacement):
    test_listing_tolerates_malformed_fields(start, list_pictures, name, method, replacement)


@pytest.mark.parametrize("name", AREA_SOURCES)
def test_date_filter_applies_if_service_ignores_dates(start, list_pictures, name):
    days = ["2019-12-31T23:59:59", "2020-01-01T00:00:00", "2021-02-28T23:59:59", "2021-03-01T00:00"]
    photos = [
        replace(photo, taken_at=f"{days[photo.id - 1]}+00:00") for photo in make_scattered_photos(4)
    ]
    start(name, photos)
    pictures = list_pictures(name, since="2020", until="2021-02")
    assert list(pictures.index[pictures["skip_reason"].isna()]) == [f"{name}/2", f"{name}/3"]
    with pytest.raises(InputError, match="dates"):
        list_pictures(name, since="2022")


def test_date_filter_applies_to_directories(town, workspace):
    options = SourceOptions(until="2025/6/13")
    with pytest.raises(InputError, match="run from 2025-06-14 to"):
        gs.run_pictures(workspace, town.photo_directory, options=options)


@pytest.mark.parametrize("dates", [("21.06.2020", None), ("2020-13", None), ("2021", "2020")])
def test_source_options_reject_invalid_dates(dates):
    with pytest.raises(InputError, match=r"must be a date|is after"):
        SourceOptions(*dates)


def test_listing_is_cached_until_refresh(start, list_pictures):
    server = start("panoramax", make_scattered_photos(5))
    list_pictures("panoramax")
    del server.service.photos["5"], server.requests[:]
    assert len(list_pictures("panoramax")) == len(list_pictures("panoramax", cap_usd=2)) == 5
    assert not server.requests
    assert len(list_pictures("panoramax", refresh=True)) == 4


def test_interrupted_listing_resumes(start, list_pictures):
    server = start("flickr", make_scattered_photos(700))
    server.handler = respond_in_sequence(server.service, server.service, FakeResponse(status=503))
    with pytest.raises(ServiceError):
        list_pictures("flickr")
    server.handler = server.service
    del server.requests[:]
    assert len(list_pictures("flickr")) == 700
    assert [request.query["page"] for request in server.requests] == ["3"]


def test_online_and_local_sources_are_merged(start, list_pictures, town):
    start("panoramax", make_scattered_photos(3))
    start("commons", make_scattered_photos(4))
    pictures = list_pictures("Panoramax", town.photo_directory, "commons", "panoramax")
    expected = {"panoramax": 3, "commons": 4, "folder": len(town.cameras)}
    assert pictures["source"].value_counts().to_dict() == expected
    assert pictures["path"].notna().sum() == len(town.cameras)
    assert pictures["file_stamp"].notna().all()


def test_search_area_defaults_to_object_extent(start, workspace, street):
    start(
        "panoramax",
        [FakePhoto(1, *offset_to_lon_lat(100, 90)), FakePhoto(2, *offset_to_lon_lat(100, 400))],
    )
    with pytest.raises(InputError, match="--area"):
        gs.run_pictures(workspace, "panoramax")
    gs.run_objects(workspace, street)
    assert gs.run_pictures(workspace, "panoramax")["pictures"] == 1


def test_listing_across_antimeridian(start, list_pictures):
    server = start("panoramax", [FakePhoto(1, 179.999, -16.8), FakePhoto(2, -179.999, -16.8)])
    assert len(list_pictures("panoramax", area="179.99,-16.81,-179.99,-16.79")) == 2
    assert len(server.requests) < 10


def test_oversized_area_raises(start, list_pictures):
    server = start("panoramax")
    with pytest.raises(InputError, match="smaller one"):
        list_pictures("panoramax", area=shapely.box(0, 44, 6, 50))
    assert not server.requests


@given(st.floats(-179, 179), st.floats(-80, 80), st.floats(0.002, 0.1), st.floats(0.002, 0.1))
def test_split_into_boxes_covers_area(lon, lat, width, height):
    area = shapely.Polygon([(lon, lat), (lon + width, lat), (lon, lat + height)])
    boxes = split_into_boxes(area, 2000)
    assert shapely.union_all([shapely.box(*box) for box in boxes]).covers(area)
    assert max(max(box.side_lengths_m) for box in boxes) <= 2000


def test_resolve_sources_rejects_ambiguous_and_unknown_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flickr").mkdir()
    with pytest.raises(InputError, match="both a directory"):
        resolve_sources("flickr")
    assert resolve_sources(["./flickr", "flickr:"]) == [
        tmp_path / "flickr",
        OnlineSource("flickr"),
    ]
    with pytest.raises(InputError, match="name one of panoramax"):
        resolve_sources("panoramx")


def test_mapillary_block_raises_without_retry(start, list_pictures):
    server, login = start("mapillary"), start("commons")
    server.handler = respond_in_sequence(FakeResponse(status=302, headers={"Location": login.url}))
    with pytest.raises(ServiceError, match="blocks"):
        list_pictures("mapillary")
    assert len({request.target for request in server.requests}) == len(server.requests)
    assert not login.requests


def test_mapillary_omits_deleted_image(start, list_pictures):
    del start("mapillary", make_scattered_photos(9)).service.photos["4"]
    assert len(list_pictures("mapillary")) == 8


@pytest.mark.parametrize(
    ("wikitext", "kind", "heading"),
    [
        ("{{Location|48.85|2.35|region:FR_heading:NbW}}", "camera", 348.75),
        ("{{camera location|48.85|2.35|heading=12.5}}", "camera", 12.5),
        ("{{Location|48.85|2.35|heading:?}}", "camera", 123.4),
        ("{{Object location|48.85|2.35|heading:N}}", "landmark", math.nan),
    ],
)
def test_commons_heading_from_template_or_exif(start, list_pictures, wikitext, kind, heading):
    server = start("commons")
    info = {"commonmetadata": [{"name": "GPSImgDirection", "value": "1234/10"}]}
    revision = {"slots": {"main": {"content": wikitext}}}
    server.handler = respond_in_sequence(
        {"query": {"geosearch": [{"pageid": 1, "lon": LON, "lat": LAT, "type": kind}]}},
        {"query": {"pages": [{"pageid": 1, "imageinfo": [info], "revisions": [revision]}]}},
        {"entities": {"M1": {"id": "M1", "missing": ""}}},
    )
    assert list_pictures("commons")["heading"].tolist() == pytest.approx([heading], nan_ok=True)
