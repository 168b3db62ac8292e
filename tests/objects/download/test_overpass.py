import dataclasses
import os
import time

import osmium
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from support.fake_http_server import HANGING_RESPONSE, FakeResponse, respond_in_sequence
from support.fake_overpass import FakeOverpass, format_osm_xml

from groundsight.errors import InputError
from groundsight.io.http import ServiceError
from groundsight.objects import read_objects, read_roads
from groundsight.objects.download import overpass as overpass_module
from groundsight.objects.download.map_file import map_file_for
from groundsight.objects.surroundings import read_surroundings_batches

AREA = shapely.box(10, 50, 10.01, 50.01)


def add_building(osm_database, lon, lat, size=0.0002):
    corners = shapely.box(lon, lat, lon + size, lat + size).exterior.coords[:-1]
    nodes = [osm_database.add_node(*corner) for corner in corners]
    return osm_database.add_way([*nodes, nodes[0]], building="yes")


@pytest.fixture
def osm_database(overpass):
    """Return the server's data, with ten buildings along the diagonal of `AREA`."""
    for step in range(10):
        add_building(overpass.handler, 10 + step / 1000, 50 + step / 1000)
    return overpass.handler


def count_objects(area):
    return len(read_objects(map_file_for(area), within=area))


def set_file_ages(directory, days):
    for file in directory.iterdir():
        os.utime(file, (time.time() - days * 86_400,) * 2)


@pytest.mark.parametrize(("classes", "max_width_deg"), [("urban", 360), ("landuse16", 0.008)])
def test_download_matches_server_data(overpass, shared_data, classes, max_width_deg):
    monaco, area = shared_data / "osm" / "monaco.osm.pbf", shapely.box(7.418, 43.73, 7.428, 43.738)
    overpass.handler = FakeOverpass(monaco, max_width_deg=max_width_deg)
    downloaded = map_file_for(area, classes)
    objects = read_objects(downloaded, classes, within=area)
    assert_geodataframe_equal(objects, read_objects(monaco, classes, within=area))
    assert_geodataframe_equal(read_roads(downloaded, within=area), read_roads(monaco, within=area))
    (actual,), (expected,) = (
        read_surroundings_batches(file, area) for file in (downloaded, monaco)
    )
    assert actual.equals(expected)
    assert set(objects["kind"]) == {"building", "site"}
    assert objects["object_id"].str.startswith("relation/").any()
    assert (len(overpass.requests) > 1) == (max_width_deg < 1)


def test_download_requests_custom_tags_by_value(osm_database, overpass, tmp_path):
    osm_database.add_area(1, AREA.buffer(-0.002), type="multipolygon", natural="beach")
    osm_database.add_area(2, AREA, type="multipolygon", natural="bay")
    osm_database.add_node(10.0001, 50.0001, club="surf")
    class_file = tmp_path / "classes.toml"
    class_file.write_text(
        '[classes.beach]\nprompts = ["a beach"]\ntags = ["natural=beach"]\napplies_to = "site"\n'
        '[classes.club]\nprompts = ["a club house"]\ntags = ["club=*"]\n'
    )
    assert map_file_for(AREA, "urban") == map_file_for(AREA, "function3")
    file = map_file_for(AREA, class_file)
    assert sorted(read_objects(file, class_file)["label"].dropna()) == ["beach", "club"]
    assert len(overpass.requests) == 2
    assert [relation.id for relation in osmium.FileProcessor(file, osmium.osm.RELATION)] == [1]


def test_download_covers_both_sides_of_antimeridian(overpass):
    for lon in (179.995, -179.995, 0):
        add_building(overpass.handler, lon, -17)
    area = shapely.box(179.99, -17.01, 180, -16.99) | shapely.box(-180, -17.01, -179.99, -16.99)
    assert len(read_objects(map_file_for(area))) == len(overpass.requests) == 2


@pytest.mark.parametrize(
    "fault",
    [
        lambda _: FakeResponse("<html>rate_limited</html>", 429),
        lambda _: FakeResponse("<html>too busy</html>", 504),
        lambda _: FakeResponse("", 500),
        lambda _: HANGING_RESPONSE,
        lambda _: "<html><strong>Error</strong>: runtime error: open64</html>",
        lambda _: format_osm_xml([], "runtime error: open64: 2 No such file or directory"),
        lambda _: format_osm_xml(
            [], "runtime error: Query run out of memory using about 2048 MB of RAM."
        ),
        lambda body: FakeResponse(body, truncate_after_bytes=len(body) // 2),
        lambda body: body[: body.rindex("<way")],
        lambda body: body.replace("</way>", "", 1),
        lambda body: (
            body[: body.rindex("<way")]
            + '<remark> runtime error: Query timed out in "print" at line 1. </remark></osm>'
        ),
    ],
)
def test_download_retries_failed_or_partial_response(osm_database, overpass, monkeypatch, fault):
    service = dataclasses.replace(overpass_module.OVERPASS_SERVICE, timeout_s=1)
    monkeypatch.setattr(overpass_module, "OVERPASS_SERVICE", service)
    overpass.handler = respond_in_sequence(
        lambda request: fault(osm_database(request)), osm_database
    )
    assert count_objects(AREA) == 10


def test_download_splits_tile_if_response_is_too_large(osm_database, overpass, monkeypatch):
    service = dataclasses.replace(overpass_module.OVERPASS_SERVICE, max_response_bytes=3000)
    monkeypatch.setattr(overpass_module, "OVERPASS_SERVICE", service)
    assert count_objects(AREA) == 10
    assert len(overpass.requests) > 2


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [("remark_timeout_200.xml", 200, "timed out"), ("error_400.html", 400, "HTTP 400")],
)
def test_recorded_failures_raise_and_are_not_cached(
    overpass, shared_data, maps_folder, name, status, message
):
    recorded = (shared_data / "replies" / "overpass" / name).read_bytes()
    overpass.handler = respond_in_sequence(FakeResponse(recorded, status))
    with pytest.raises(ServiceError, match=f"{message}.*--osm"):
        map_file_for(AREA)
    assert len(overpass.requests) <= 5
    assert not list(maps_folder.glob("*.pbf"))


def test_empty_area_raises_and_is_not_cached(overpass, maps_folder):
    with pytest.raises(InputError, match=r"no building.*longitude comes before latitude"):
        map_file_for(AREA)
    assert not list(maps_folder.glob("*.pbf"))


def test_interrupted_download_resumes_from_last_tile(osm_database, overpass, maps_folder):
    area = shapely.box(9.95, 49.97, 10.06, 50.04)
    overpass.handler = respond_in_sequence(
        osm_database, osm_database, FakeResponse("", 403), osm_database
    )
    with pytest.raises(ServiceError):
        map_file_for(area)
    assert count_objects(area) == 10
    queries = [request.form["data"] for request in overpass.requests]
    assert (len(set(queries)), len(queries)) == (4, 5)
    assert overpass.most_at_once == 1
    assert len(list(maps_folder.glob("*.pbf"))) == 1


def test_cache_expires_after_max_age(osm_database, overpass, maps_folder, monkeypatch):
    assert count_objects(AREA) == 10
    add_building(osm_database, 10.005, 50.001)
    set_file_ages(maps_folder, 29)
    assert (count_objects(AREA), len(overpass.requests)) == (10, 1)
    set_file_ages(maps_folder, 31)
    assert count_objects(AREA) == 11
    add_building(osm_database, 10.006, 50.001)
    monkeypatch.setenv("GROUNDSIGHT_MAP_MAX_DAYS", "0")
    assert count_objects(AREA) == 12
    monkeypatch.setenv("GROUNDSIGHT_MAP_MAX_DAYS", "a week")
    with pytest.raises(InputError, match="number of days"):
        count_objects(AREA)


def test_download_prunes_expired_cache_entries(osm_database, overpass, maps_folder):
    unused = map_file_for(shapely.box(10, 50, 10.002, 50.002))
    set_file_ages(maps_folder, 150)
    recent = map_file_for(shapely.box(10, 50, 10.003, 50.003))
    assert unused.exists()
    os.utime(unused, (0, time.time() - 211 * 86_400))
    map_file_for(AREA)
    assert (unused.exists(), recent.exists()) == (False, True)


def test_stale_cache_is_used_if_server_is_unavailable(osm_database, overpass, maps_folder, caplog):
    map_file_for(AREA)
    set_file_ages(maps_folder, 45)
    overpass.handler = respond_in_sequence(FakeResponse("", 503))
    assert count_objects(AREA) == 10
    assert "45 days old" in caplog.text


def test_overpass_url_accepts_interpreter_suffix(osm_database, overpass, monkeypatch):
    monkeypatch.setenv("GROUNDSIGHT_OVERPASS_URL", f"{overpass.url}/api/interpreter/")
    assert count_objects(AREA) == 10
