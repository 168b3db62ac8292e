import osmium
import pytest
import shapely
from support.fake_http_server import FakeResponse, respond_in_sequence

from groundsight.errors import InputError
from groundsight.io.http import ServiceError
from groundsight.objects import read_objects
from groundsight.objects.download.geofabrik import read_extract_index, select_covering_extracts
from groundsight.objects.download.map_file import map_file_for

REGIONS = {  # the parent and bounding box of each extract of a fictional continent
    "continent": (None, (-20, 30, 40, 70)),
    "land": ("continent", (0, 40, 10, 50)),
    "land/west": ("land", (0, 40, 5.01, 50)),
    "land/east": ("land", (4.99, 40, 10, 50)),
    "../city": ("land", (1, 41, 1.5, 41.5)),
    "neighbour": ("continent", (9.99, 40, 12, 50)),
}
BUILDINGS = {1: (1.2, 41.2), 2: (1.6, 41.2), 3: (9.9, 45), 4: (10, 45), 5: (10.1, 45)}
CITY = shapely.box(1.1, 41.1, 1.4, 41.4)


def get_extract_path(name):
    return f"/{name.strip('./')}-latest.osm.pbf"


def build_extract(outline, file):
    buildings = {
        key: location
        for key, location in BUILDINGS.items()
        if outline.contains(shapely.Point(location))
    }
    with osmium.SimpleWriter(file, overwrite=True) as writer:
        for way, (lon, lat) in buildings.items():
            for corner, location in enumerate([(lon, lat), (lon + 1e-4, lat), (lon, lat + 1e-4)]):
                writer.add_node(osmium.osm.mutable.Node(id=way * 10 + corner, location=location))
        for way in buildings:
            nodes = [way * 10 + corner for corner in (0, 1, 2, 0)]
            writer.add_way(osmium.osm.mutable.Way(id=way, nodes=nodes, tags={"building": "yes"}))
    return file.read_bytes()


@pytest.fixture(autouse=True)
def mirror(geofabrik, overpass, tmp_path):
    """Serve an index whose URLs refer to another server, which must receive no request."""
    features = []
    for name, (parent, box) in REGIONS.items():
        properties = {"id": name, "urls": {"pbf": overpass.url + get_extract_path(name)}}
        properties |= {"parent": parent} if parent else {}
        features.append({"properties": properties, "geometry": shapely.box(*box).__geo_interface__})
        geofabrik.files[get_extract_path(name)] = build_extract(
            shapely.box(*box), tmp_path / "one.osm.pbf"
        )
    geofabrik.files["/index-v1.json"] = {"features": features}
    yield
    assert not overpass.requests


def read_way_ids(area):
    ids = read_objects(map_file_for(area), within=area)["object_id"]
    return [int(object_id.removeprefix("way/")) for object_id in ids]


@pytest.mark.parametrize(
    ("box", "extracts", "ways"),
    [
        (CITY.bounds, ["../city"], [1]),
        ((1.1, 41.1, 1.7, 41.4), ["land/west"], [1, 2]),
        ((1.1, 41.1, 6, 41.4), ["land"], [1, 2]),
        ((9.8, 44.9, 10.2, 45.1), ["neighbour", "land/east"], [3, 4, 5]),
        ((-0.2, 41.1, 1.3, 41.3), ["land/west"], [1]),  # the rest is sea
    ],
)
def test_large_area_downloads_smallest_extracts_once(geofabrik, maps_folder, box, extracts, ways):
    area = shapely.box(*box)
    assert read_way_ids(area) == read_way_ids(area) == ways
    assert [request.path for request in geofabrik.requests] == [
        "/index-v1.json",
        *map(get_extract_path, extracts),
    ]
    assert map_file_for(area).resolve().parent == maps_folder.resolve()


def test_uncovered_area_logs_warning(caplog):
    map_file_for(shapely.box(-0.1, 41, 0.3, 41.5))
    assert "25% of the area is outside" in caplog.text


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((-60, 0, -59, 1), "No Geofabrik extract"),
        ((-1.2, -1.1, 44.6, 44.7), "the order is W,S,E,N"),
    ],
)
def test_implausible_area_downloads_no_extract(geofabrik, box, message):
    with pytest.raises(InputError, match=message):
        map_file_for(shapely.box(*box))
    assert {request.path for request in geofabrik.requests} <= {"/index-v1.json"}


def test_truncated_download_resumes(geofabrik):
    body, etag_header = geofabrik.files["/city-latest.osm.pbf"], {"ETag": '"1"'}
    range_header = {"Content-Range": f"bytes 100-{len(body) - 1}/{len(body)}"}
    geofabrik.files["/city-latest.osm.pbf"] = respond_in_sequence(
        FakeResponse(body, headers=etag_header, truncate_after_bytes=100),
        FakeResponse(body[100:], 206, range_header),
    )
    assert map_file_for(CITY).read_bytes() == body
    assert geofabrik.requests[-1].headers["Range"] == "bytes=100-"


@pytest.mark.parametrize("path", ["/index-v1.json", "/city-latest.osm.pbf"])
@pytest.mark.parametrize("corruption", ["html", "empty", "truncated"])
def test_corrupt_download_is_not_cached(geofabrik, path, corruption):
    body = geofabrik.files[path]
    truncated = body[:-20] if isinstance(body, bytes) else {"features": [{"type": "Feature"}]}
    geofabrik.files[path] = {"html": "<html>Sign in</html>", "empty": "", "truncated": truncated}[
        corruption
    ]
    with pytest.raises(ServiceError, match="corrupt"):
        map_file_for(CITY)
    geofabrik.files[path] = body
    assert read_way_ids(CITY) == [1]


@pytest.mark.parametrize(
    ("box", "path"),
    [
        ((13.3, 52.45, 13.5, 52.55), "europe/germany/berlin"),
        ((13.0, 52.35, 13.3, 52.5), "europe/germany/brandenburg"),
        ((-84.5, 33.6, -84.3, 33.9), "north-america/us/georgia"),
    ],
)
def test_select_covering_extracts_with_recorded_index(shared_data, geofabrik, box, path):
    index = shared_data / "replies" / "geofabrik" / "index-v1_excerpt.json"
    selected = select_covering_extracts(read_extract_index(index, geofabrik.url), shapely.box(*box))
    assert [extract.url for extract in selected] == [f"{geofabrik.url}/{path}-latest.osm.pbf"]
