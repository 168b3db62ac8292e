"""Tests against recorded responses of the real services."""

import json
from xml.etree import ElementTree

import pytest
import shapely
from support.fake_http_server import FakeResponse, respond_in_sequence
from support.fake_services import FakePhoto, make_scattered_photos, offset_to_lon_lat

from groundsight.errors import InputError
from groundsight.io.http import ServiceError
from groundsight.pictures.services import Downloader, fetch_headings
from groundsight.pictures.services.mapillary import MapillarySource


@pytest.fixture
def read_recording(shared_data):
    def read(name):
        body = (shared_data / "replies" / name).read_bytes()
        return json.loads(body) if name.endswith(".json") else body

    return read


def make_area_around(lon, lat):
    return shapely.Point(lon, lat).buffer(0.002)


def test_panoramax_instance_response(start, list_pictures, read_recording):
    response = read_recording("panoramax/search.json")
    start("panoramax").handler = respond_in_sequence(response)
    names = {
        f"panoramax/{build_feature['id']}": build_feature["properties"]["original_file:name"]
        for build_feature in response["features"]
    }
    pictures = list_pictures("panoramax", area=make_area_around(2.351, 48.85)).rename(names)
    actual = pictures[["heading", "hfov", "width_px", "height_px"]].astype(float).round()
    assert {name: tuple(row) for name, row in actual.iterrows()} == {
        "flat-true-north.jpg": (123, 67, 1600, 1200),
        "flat-magnetic.jpg": (202, 67, 1600, 1200),
        "flat-heading-zero.jpg": (0, 67, 1600, 1200),  # the server reports the course, 90
        "flat-no-heading-no-focal.jpg": (90, 67, 1600, 1200),
        "flat-portrait.jpg": (10, 53, 1200, 1600),
        "flat-orientation-6.jpg": (20, 53, 1200, 1600),
        "pano-full.jpg": (45, 360, 4096, 2048),
        "pano-pose-only.jpg": (270, 360, 4096, 2048),
        "pano-cropped.jpg": (135, 180, 2048, 1024),
    }
    start("panoramax").handler = respond_in_sequence(
        FakeResponse(read_recording("panoramax/error_bbox.json"), 400)
    )
    with pytest.raises(ServiceError, match="HTTP 400"):
        list_pictures("panoramax")


def test_panoramax_federated_catalogue_response(start, list_pictures, read_recording):
    start("panoramax").handler = respond_in_sequence(
        read_recording("panoramax/federated_collection_items.json")
    )
    pictures = list_pictures("panoramax", area=make_area_around(2.3255, 48.8608))
    picture = pictures.loc["panoramax/32314d46-1cc2-4eb1-b776-4546532fa308"]
    assert len(pictures) == 10
    assert (picture.heading, picture.hfov, picture.width_px) == (191.657, 360, 5640)
    assert (picture.author, picture.licence) == ("geovelo, simon_geovelo", "etalab-2.0")


def test_mapillary_vector_tile(start, list_pictures, read_recording):
    server = start("mapillary")
    tile = read_recording("mapillary/tile_14_8574_5735.mvt")
    server.service.tiles = {("8574", "5735"): tile}
    server.service.photos = {"178993950747668": FakePhoto(178993950747668, 8.407749, 47.412813)}
    area = shapely.Point(8.407749, 47.412813).buffer(1e-5)
    assert list(list_pictures("mapillary", area=area).index) == ["mapillary/178993950747668"]
    server.service.tiles = {("8574", "5735"): tile[:-1000]}
    with pytest.raises(ServiceError, match="damaged vector tile"):
        list_pictures("mapillary", area=area, refresh=True)


def test_mapillary_metadata_and_errors(start, list_pictures, read_recording, monkeypatch):
    monkeypatch.setattr(MapillarySource, "rate_limit_wait_s", 0)
    images = [
        read_recording(f"mapillary/image_{n}.json") for n in (135511895288847, 311681117131457)
    ]
    server = start("mapillary", [FakePhoto(1, -108.5708, 39.0688)])
    rate_limit_response = FakeResponse(read_recording("mapillary/error_rate_limit_403.json"), 403)
    graph = respond_in_sequence(rate_limit_response, {"data": images})
    server.handler = lambda request: (graph if request.path == "/images" else server.service)(
        request
    )
    pictures = list_pictures("mapillary", area=make_area_around(-108.5708, 39.0688))
    assert pictures["heading"].round(1).tolist() == [1.3, 344.9]
    assert pictures["hfov"].round().tolist() == [61, 67]  # the second has default camera parameters
    assert str(pictures["taken_at"].iloc[0].date()) == "2019-07-21"
    server.handler = respond_in_sequence(
        FakeResponse(read_recording("mapillary/error_bad_token_500.json"), 500)
    )
    with pytest.raises(ServiceError, match="rejected the access token"):
        list_pictures("mapillary", refresh=True)


def test_commons_metadata_and_errors(start, list_pictures, read_recording):
    response = read_recording("commons/imageinfo_extmetadata.json")
    server = start(
        "commons", [FakePhoto(int(n), *offset_to_lon_lat(5, 5)) for n in response["query"]["pages"]]
    )
    camera = {"id": "M18263872", "statements": read_recording("commons/statement_P1259.json")}
    entities = read_recording("commons/wbgetentities_empty.json")["entities"] | {
        "M18263872": camera
    }
    maxlag_response = {"error": {"code": "maxlag", "info": "Waiting"}}
    server.handler = respond_in_sequence(
        maxlag_response,
        server.service,
        response,
        {"query": response["query"]},
        {"entities": entities},
    )
    pictures = list_pictures("commons")
    assert len(pictures) == 8  # the ninth file's structured data puts it outside the area
    picture = pictures.loc["commons/44672185"]
    assert (picture.author, picture.licence) == ("Eckhard Henkel", "CC-BY-SA-3.0-DE")
    assert set(pictures["licence"]) == {"CC-BY-SA-3.0-DE", "CC-BY-SA-4.0", "public-domain"}
    assert set(pictures["taken_at"].dt.year) == {1891, 1925, 2002, 2015}
    server.handler = respond_in_sequence(read_recording("commons/error_geosearch_enwiki.json"))
    with pytest.raises(ServiceError, match="Invalid coordinate"):
        list_pictures("commons", refresh=True)


def test_flickr_search_and_exif(start, list_pictures, read_recording, workspace):
    photos = [
        element.attrib
        for element in ElementTree.fromstring(read_recording("flickr/search_geo_extras.xml"))[0]
    ]
    server = start("flickr")
    results = [photo | {"accuracy": "16"} for photo in photos]
    server.handler = respond_in_sequence(
        {"stat": "ok", "photos": {"total": len(results), "photo": results}}
    )
    pictures = list_pictures("flickr", area=make_area_around(-117.269022, 32.960981))
    [picture] = pictures.itertuples()
    assert (picture.author, picture.licence) == (photos[0]["ownername"], "all-rights-reserved")
    assert picture.url == "https://www.flickr.com/photos/45359289@N05/51540860321/"
    server.handler = respond_in_sequence(read_recording("flickr/getexif_gps.json"))
    assert fetch_headings(pictures, workspace).isna().all()
    server.handler = respond_in_sequence(read_recording("flickr/error_unknown_method.json"))
    with pytest.raises(ServiceError, match="not found"):
        list_pictures("flickr", refresh=True)


def test_yfcc100m_dump_sample(list_pictures, shared_data):
    dump = shared_data / "replies/yfcc100m/yfcc100m_1k.tsv"
    picture = list_pictures(dump, area=make_area_around(-79.365637, 43.649708)).loc[
        "yfcc100m/10201275523"
    ]
    assert (picture.author, picture.licence) == ("booledozer", "CC-BY-SA-2.0")
    with pytest.raises(InputError, match="1 position_too_coarse"):
        list_pictures(dump, area=make_area_around(-81.804885, 24.550558))


def test_streetview_metadata_and_placeholder(start, list_pictures, read_recording, workspace):
    server = start("streetview", make_scattered_photos(1))
    lon, lat = offset_to_lon_lat(6, 0)
    results = read_recording("google/metadata_ok.json") | {"location": {"lng": lon, "lat": lat}}
    empty_response = read_recording("google/metadata_zero_results.json")
    server.handler = lambda request: (
        results if request.query["source"] == "outdoor" else empty_response
    )
    pictures = list_pictures("streetview").reset_index(drop=True)
    assert set(pictures["taken_at"].dt.strftime("%Y-%m")) == {"2014-04"}
    server.handler = respond_in_sequence(read_recording("google/placeholder_no_imagery.jpg"))
    with Downloader(workspace) as downloader:
        files = downloader.fetch_pictures(pictures.assign(needed_width_px=640))
    assert {error.reason for error in files.values()} == {"gone_from_service"}
