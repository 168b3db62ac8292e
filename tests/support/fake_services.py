"""Fake picture services that imitate the real response formats and documented limits."""

import io
import math
import tempfile
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

import geopandas as gpd
from PIL import Image
from support.fake_http_server import FakeResponse

API_KEY = "MLY|42|s3cret"
LON, LAT = 2.35, 48.85


def offset_to_lon_lat(east_m, north_m):
    """Return the position at an offset in metres from (LON, LAT)."""
    return LON + east_m / 73_380, LAT + north_m / 111_210


@dataclass(frozen=True)
class FakePhoto:
    """A picture on a fake service. `file` supplies its pixels, which are otherwise black."""

    id: int
    lon: float
    lat: float
    heading: float = 90.0
    taken_at: str = "2024-06-01T08:00:00+00:00"
    size: tuple = (4000, 3000)
    hfov: float = 70.0
    file: Path | None = None


def make_scattered_photos(count, side_m=400):
    """Return `count` photos spread evenly over a square by a low-discrepancy sequence."""
    return [
        FakePhoto(n, *offset_to_lon_lat(side_m * (n * 0.7548777 % 1), side_m * (n * 0.5698403 % 1)))
        for n in range(1, count + 1)
    ]


@cache
def encode_jpeg(width, height, file=None):
    """Return a JPEG of this size in pixels: `file` resized, or a black image."""
    image = Image.open(file).resize((width, height)) if file else Image.new("L", (width, height))
    image.save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


class FakeService:
    """A `run_server` handler. Serves /files/ID/WIDTH URLs, valid until `expire_urls()`."""

    base = ""
    key_variable = None

    def __init__(self, photos):
        self.photos = {str(photo.id): photo for photo in photos}
        self.signature = 0
        self.served = []  # (id, width) of each served file
        self.calls = Counter()
        self.latency_s = 0.0

    def expire_urls(self):
        self.signature += 1

    def __call__(self, request):
        self.url = f"http://{request.headers['Host']}"
        if not request.path.startswith("/files/"):
            return self.handle_api_request(request)
        assert "s3cret" not in request.target + str(request.headers)
        if request.query.get("signed", "0") != str(self.signature):
            return FakeResponse("URL signature expired", 403)
        return self.file(*request.path.split("/")[2:4])

    def file(self, name, width):
        if name not in self.photos:
            return FakeResponse("No such file", 404)
        photo, width = self.photos[name], int(width)
        self.served.append((name, width))
        body = encode_jpeg(width, round(width * photo.size[1] / photo.size[0]), photo.file)
        return FakeResponse(body, delay_s=self.latency_s)

    def build_file_url(self, photo, width):
        return f"{self.url}/files/{photo.id}/{width}?signed={self.signature}"

    def select_in_box(self, west, south, east, north):
        west, south, east, north = map(float, (west, south, east, north))
        photos = self.photos.values()
        return [
            photo for photo in photos if west <= photo.lon <= east and south <= photo.lat <= north
        ]

    def select_by_ids(self, ids, separator):
        ids = ids.split(separator)
        assert len(ids) <= 50
        return [self.photos[photo_id] for photo_id in ids if photo_id in self.photos]


class FakePanoramax(FakeService):
    """The Panoramax search API."""

    base = "/api"

    def handle_api_request(self, request):
        limit = int(request.query.get("limit", 10))
        if request.path != "/api/search" or not 1 <= limit <= 10_000:
            return FakeResponse({"message": "Bad request", "status_code": 400}, 400)
        if "ids" in request.query:
            photos = self.select_by_ids(request.query["ids"], ",")
        else:  # dates are ignored, as in the federated catalogue
            photos = self.select_in_box(*request.query["bbox"].split(","))
        return {
            "features": [self.build_feature(photo) for photo in photos[:limit]],
            "links": [],
        }

    def build_feature(self, photo):
        widths = {"hd": photo.size[0], "sd": 2048, "thumb": 500}
        camera = {"field_of_view": photo.hfov, "sensor_array_dimensions": photo.size}
        return {
            "id": str(photo.id),
            "collection": "one",
            "geometry": {"type": "Point", "coordinates": [photo.lon, photo.lat]},
            "assets": {
                name: {"href": self.build_file_url(photo, width_px)}
                for name, width_px in widths.items()
            },
            "providers": [{"name": "Ada"}],
            "properties": {
                "datetime": photo.taken_at,
                "license": "CC-BY-SA-4.0",
                "view:azimuth": round(photo.heading),
                "pers:interior_orientation": camera,
            },
        }


class FakeMapillary(FakeService):
    """Mapillary's vector tiles and Graph API."""

    key_variable = "GROUNDSIGHT_MAPILLARY_TOKEN"

    def __init__(self, photos):
        super().__init__(photos)
        self.tiles = _build_vector_tiles(photos)

    def handle_api_request(self, request):
        is_tile = request.path.startswith("/maps/vtp/mly1_public/2/14/")
        token = request.query.get("access_token") if is_tile else request.headers["Authorization"]
        if token != (API_KEY if is_tile else f"OAuth {API_KEY}"):
            return FakeResponse({"error": {"message": f"Invalid token {token}", "code": 190}}, 500)
        if is_tile:
            return self.tiles.get(tuple(request.path.split("/")[-2:]), b"")
        ids = request.query["image_ids"]
        if len(photos := self.select_by_ids(ids, ",")) <= ids.count(","):
            return FakeResponse({"error": {"message": "No", "code": 100, "error_subcode": 33}}, 400)
        fields = request.query["fields"].split(",")
        images = map(self.build_image, photos)
        return {"data": [{key: image[key] for key in fields if key in image} for image in images]}

    def build_image(self, photo):
        width, long_side_px = photo.size[0], max(photo.size)
        focal = width / long_side_px / 2 / math.tan(math.radians(photo.hfov / 2))
        sides = {
            side: min(side, long_side_px) * width // long_side_px for side in (256, 1024, 2048)
        }
        return {
            "id": str(photo.id),
            "computed_geometry": {"coordinates": [photo.lon, photo.lat]},
            "computed_compass_angle": photo.heading,
            "camera_type": "spherical" if photo.hfov == 360 else "perspective",
            "camera_parameters": [focal, 0.01, 0],
            "width": width,
            "height": photo.size[1],
            "captured_at": _get_timestamp_ms(photo),
            "creator": {"username": "Ada"},
            "sequence": "one",
            "thumb_original_url": self.build_file_url(photo, width),
            **{
                f"thumb_{side}_url": self.build_file_url(photo, width_px)
                for side, width_px in sides.items()
            },
        }


def _get_timestamp_ms(photo):
    return int(datetime.fromisoformat(photo.taken_at).timestamp() * 1000)


def _build_vector_tiles(photos):
    if not photos:
        return {}
    points = gpd.GeoDataFrame(
        {
            "id": [photo.id for photo in photos],
            "captured_at": list(map(_get_timestamp_ms, photos)),
        },
        geometry=gpd.points_from_xy(
            *zip(*((photo.lon, photo.lat) for photo in photos), strict=True)
        ),
        crs=4326,
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "tiles")
        points.to_file(
            directory, driver="MVT", layer="image", MINZOOM=14, MAXZOOM=14, COMPRESS="NO"
        )
        return {
            (tile.parent.name, tile.stem): tile.read_bytes() for tile in directory.rglob("*.pbf")
        }


class FakeCommons(FakeService):
    """The MediaWiki API of Wikimedia Commons."""

    base = "/w/api.php"

    def handle_api_request(self, request):
        params = request.query
        if params["action"] == "wbgetentities":
            photos = self.select_by_ids(params["ids"].replace("M", ""), "|")
            return {"entities": {f"M{photo.id}": self.build_entity(photo) for photo in photos}}
        if "gsbbox" in params:
            north, west, south, east = map(float, params["gsbbox"].split("|"))
            if not 100 <= (north - south) * 111_210 * (east - west) * 73_380 <= 400e6:
                return {"error": {"code": "toobig", "info": "Bounding box is too big"}}
            photos = (
                self.select_in_box(west, south, east, north) if params["gsnamespace"] == "6" else []
            )
            rows = [
                {
                    "pageid": photo.id,
                    "lon": photo.lon,
                    "lat": photo.lat,
                    "type": "camera",
                }
                for photo in photos
            ]
            return {"query": {"geosearch": rows[: min(int(params["gslimit"]), 500)]}}
        photos, start = self.select_by_ids(params["pageids"], "|"), int(params.get("iicontinue", 0))
        pages = [{"pageid": photo.id} for photo in photos]
        for page, photo in list(zip(pages, photos, strict=True))[start : start + 30]:
            page["imageinfo"] = [self.build_image_info(photo, int(params.get("iiurlwidth", 0)))]
        continuation = (
            {"continue": {"iicontinue": str(start + 30)}} if len(photos) > start + 30 else {}
        )
        return {"query": {"pages": pages}, **continuation}

    def build_entity(self, photo):
        heading = [{"datavalue": {"value": {"amount": f"+{photo.heading}"}}}]
        return {
            "id": f"M{photo.id}",
            "statements": {"P1259": [{"qualifiers": {"P7787": heading}}]},
        }

    def build_image_info(self, photo, width):
        steps = [
            width_px
            for width_px in (330, 500, 960, 1280, 1920, 3840)
            if width <= width_px < photo.size[0]
        ]
        extmetadata = {
            "Artist": '<a href="//example.org">Ada</a>',
            "LicenseShortName": "CC BY-SA 4.0",
            "DateTimeOriginal": f"Taken on {photo.taken_at[:10]}",
        }
        return {
            "width": photo.size[0],
            "height": photo.size[1],
            "mime": "image/jpeg",
            "thumburl": self.build_file_url(photo, min(steps, default=photo.size[0])),
            "descriptionurl": f"https://commons.wikimedia.org/wiki/File:{photo.id}.jpg",
            "extmetadata": {name: {"value": value} for name, value in extmetadata.items()},
        }


class FakeFlickr(FakeService):
    """Flickr's search, getSizes and getExif methods."""

    base = "/services/rest"
    key_variable = "GROUNDSIGHT_FLICKR_KEY"
    widths = (("m", 500), ("z", 640), ("l", 1024))

    def handle_api_request(self, request):
        params, method = request.query, request.query["method"].removeprefix("flickr.photos.")
        self.calls[method] += 1
        if params.get("api_key") != API_KEY:
            return {"stat": "fail", "code": 100, "message": "Invalid API Key"}
        if method == "search":
            return {"stat": "ok", "photos": self.search_photos(params)}
        if (photo := self.photos.get(params["photo_id"])) is None:
            return {"stat": "fail", "code": 1, "message": "Photo not found"}
        if method == "getSizes":
            sizes = [
                {"width": width_px, "source": self.build_file_url(photo, width_px)}
                for _, width_px in self.widths
            ]
            return {"stat": "ok", "sizes": {"size": sizes}}
        north = "Magnetic North" if photo.id == 2 else "True North"
        tags = {"GPSImgDirection": str(photo.heading), "GPSImgDirectionRef": north}
        exif = [{"tag": tag, "raw": {"_content": value}} for tag, value in tags.items()]
        return {"stat": "ok", "photo": {"exif": exif}}

    def search_photos(self, params):
        first, last = int(params["min_upload_date"]), int(params["max_upload_date"])
        photos = self.select_in_box(*params["bbox"].split(","))
        photos = [photo for photo in photos if first <= 1_300_000_000 + photo.id * 9999 <= last]
        size = min(int(params["per_page"]), 250)
        start = min((int(params["page"]) - 1) * size, 4000 - size)
        return {
            "total": str(len(photos)),
            "photo": list(map(self.build_row, photos[start:][:size])),
        }

    def build_row(self, photo):
        row = {"id": str(photo.id), "owner": "1@N01", "ownername": "Ada", "license": "12"}
        row |= {"longitude": str(photo.lon), "latitude": photo.lat, "accuracy": "16"}
        for name, width_px in self.widths:
            height = width_px * photo.size[1] // photo.size[0]
            row |= {
                f"url_{name}": self.build_file_url(photo, width_px),
                f"width_{name}": width_px,
            }
            row |= {f"height_{name}": height}
        return row | {"datetaken": photo.taken_at[:19].replace("T", " ")}


class FakeStreetView(FakeService):
    """The Street View Static API and its metadata endpoint."""

    base = "/maps/api/streetview"
    key_variable = "GROUNDSIGHT_STREETVIEW_KEY"

    def handle_api_request(self, request):
        params = request.query
        if not request.path.endswith("/metadata"):
            self.served.append((params["pano"], int(params["heading"])))
            assert params["size"] == "640x640"
            return (
                encode_jpeg(640, 640) if params["key"] == API_KEY else FakeResponse("Bad key", 403)
            )
        if params["key"] != API_KEY:
            return {"status": "REQUEST_DENIED", "error_message": f"{params['key']} is invalid."}
        lat, lon = map(float, params["location"].split(","))

        def compute_distance_m(photo):
            return math.hypot((photo.lon - lon) * 73_380, (photo.lat - lat) * 111_210)

        photo = min(self.photos.values(), key=compute_distance_m, default=None)
        if photo is None or compute_distance_m(photo) > int(params["radius"]):
            return {"status": "ZERO_RESULTS"}
        return {
            "status": "OK",
            "pano_id": str(photo.id),
            "location": {"lat": photo.lat, "lng": photo.lon},
            "date": photo.taken_at[:7],
            "copyright": "© Google",
        }


FAKE_SERVICES = {
    "panoramax": FakePanoramax,
    "mapillary": FakeMapillary,
    "commons": FakeCommons,
    "flickr": FakeFlickr,
    "streetview": FakeStreetView,
}


def write_street_osm(path, houses=10, spacing_m=20):
    """Write an eastbound road with 12 by 10 m houses on both sides, 8 m from its centreline."""
    nodes, ways = [], []

    def add_way(corners, tag):
        numbers = range(len(nodes) + 1, len(nodes) + 1 + len(corners))
        for number, (lon, lat) in zip(
            numbers, (offset_to_lon_lat(*corner) for corner in corners), strict=True
        ):
            nodes.append(f'<node id="{number}" lon="{lon:.7f}" lat="{lat:.7f}"/>')
        refs = [*numbers, numbers[0]] if len(corners) > 2 else numbers
        members = "".join(f'<nd ref="{number}"/>' for number in refs)
        ways.append(f'<way id="{len(ways) + 1}">{members}<tag {tag}/></way>')

    for x in range(0, houses * spacing_m, spacing_m):
        for y in (8, -18):
            add_way([(x, y), (x + 12, y), (x + 12, y + 10), (x, y + 10)], 'k="building" v="yes"')
    add_way([(-20, 0), (houses * spacing_m, 0)], 'k="highway" v="residential"')
    path.write_text(f'<osm version="0.6">{"".join(nodes + ways)}</osm>')
    return path


def make_track_photos(length_m=200, step_m=3, **camera):
    """Return photos along the road of `write_street_osm`, taken one second apart."""
    return [
        FakePhoto(
            n,
            *offset_to_lon_lat(x, 0),
            taken_at=f"2024-06-01T08:{n // 60:02}:{n % 60:02}+00:00",
            **camera,
        )
        for n, x in enumerate(range(-15, length_m, step_m), 1)
    ]
