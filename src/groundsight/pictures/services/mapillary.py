"""The Mapillary source: image ids from vector tiles, and metadata from the Graph API."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import shapely

from groundsight._progress import show_progress
from groundsight.io.http import (
    ApiKey,
    HttpClient,
    RequestRejectedError,
    Response,
    RetryableError,
    ServiceConfig,
    ServiceError,
    get_service_key,
    get_service_url,
)
from groundsight.pictures.services.base import ListingQuery, PictureRecord, PictureSource, Rendition
from groundsight.pictures.services.bbox_search import split_into_boxes
from groundsight.pictures.services.json_fields import (
    DEFAULT_SIZE_PX,
    IDS_PER_REQUEST,
    get_nested,
    get_number,
    get_text,
    parse_pixel_size,
    require_items,
)
from groundsight.pictures.sources import SourceOptions

_TOKEN_VARIABLE = "GROUNDSIGHT_MAPILLARY_TOKEN"
_ZOOM = 14  # the only zoom level with individual images
_EQUATOR_LENGTH_M = 2 * math.pi * 6378137
_THUMBNAIL_SIDES_PX = (256, 1024, 2048)
_URL_FIELDS = ["thumb_original_url", *(f"thumb_{side}_url" for side in _THUMBNAIL_SIDES_PX)]
_FIELDS = (
    "id,computed_geometry,geometry,computed_compass_angle,compass_angle,camera_type,"
    "camera_parameters,width,height,exif_orientation,captured_at,creator,sequence,is_pano"
)
_DEFAULT_CAMERA_PARAMETERS = [0.85, 0, 0]
_PROJECTIONS = {
    "spherical": "equirectangular",
    "equirectangular": "equirectangular",
    "fisheye": "fisheye",
}
_INVALID_TOKEN_CODE = 190
_NOT_FOUND_SUBCODE = 33
_TRANSIENT_ERROR_CODES = (1, 2)
_RATE_LIMIT_CODE = 4
_DAY_MS = 86_400_000


class MapillarySource(PictureSource):
    """Street-level pictures on Mapillary. Requires GROUNDSIGHT_MAPILLARY_TOKEN."""

    name = "mapillary"
    default_url = "https://graph.mapillary.com"
    api_limits = ServiceConfig("Mapillary", concurrency=8, requests_per_second=100)
    # The tile server blocks IP addresses that send requests too fast.
    tile_limits = ServiceConfig("Mapillary", concurrency=2, requests_per_second=1)
    file_limits = ServiceConfig("Mapillary", concurrency=16, max_response_bytes=200_000_000)
    rate_limit_wait_s = 60.0
    has_sequences = True

    @classmethod
    def check_access(cls, options: SourceOptions) -> None:
        """Raise InputError if the access token is not set."""
        _get_access_token()

    def list_pictures(self, query: ListingQuery) -> Iterator[PictureRecord]:
        """Find the image ids that match `query` in vector tiles, then yield their records."""
        tiles, ids = _list_covering_tiles(query.area), set()
        with (
            HttpClient(self.tile_limits) as client,
            show_progress("Searching Mapillary", len(tiles)) as advance,
        ):
            for _, points in client.map_unordered(partial(self._fetch_tile_points, client), tiles):
                ids.update(_select_matching_ids(points, query))
                advance(1)

        def fetch_batch(batch: Sequence[str]) -> list[PictureRecord]:
            return self.get_or_fetch(
                batch, lambda: list(map(_build_record, self._fetch_images(batch, _FIELDS)))
            )

        with show_progress("Fetching Mapillary metadata", len(ids)) as advance:
            for batch, records in self.api.map_unordered(
                fetch_batch, batched(sorted(ids), IDS_PER_REQUEST)
            ):
                advance(len(batch))
                yield from records

    def resolve_urls(self, renditions: Sequence[Rendition]) -> dict[str, str]:
        """Return signed URLs by image id, with one batch request."""
        images = self._fetch_images(
            [rendition.id for rendition in renditions], ",".join(["id", *_URL_FIELDS])
        )
        by_id, urls = {get_text(image, "id"): image for image in images}, {}
        for rendition in renditions:
            # If a size is missing, fall back to a larger one, the original, then a smaller one.
            index = rendition.size_number or len(_URL_FIELDS)
            fields = [*_URL_FIELDS[index:], _URL_FIELDS[0], *reversed(_URL_FIELDS[1:index])]
            if candidates := [
                url for field in fields if (url := get_text(by_id.get(rendition.id), field))
            ]:
                urls[rendition.id] = candidates[0]
        return urls

    def _fetch_tile_points(self, client: HttpClient, tile: tuple[int, int]) -> list[list[Any]]:
        # With a custom base URL, the token must not be sent to the default tile server.
        default_tiles_url = (
            self.url if self.url != self.default_url else "https://tiles.mapillary.com"
        )
        tiles_url = get_service_url("GROUNDSIGHT_MAPILLARY_TILES_URL", default_tiles_url)
        url = f"{tiles_url}/maps/vtp/mly1_public/2/{_ZOOM}/{tile[0]}/{tile[1]}"
        key = ApiKey(_get_access_token(), params={"access_token": _get_access_token()})
        parse_tile = partial(_parse_vector_tile, tile)
        return self.get_or_fetch(
            url, lambda: client.request(url, parse_tile, key=key, check=self._check_response)
        )

    def _fetch_images(self, ids: Sequence[str], fields: str) -> list[Any]:
        try:
            return self.api.request(
                f"{self.url}/images",
                lambda response: require_items(response.json(), "data"),
                params={"image_ids": ",".join(ids), "fields": fields},
                key=ApiKey(
                    _get_access_token(), headers={"Authorization": f"OAuth {_get_access_token()}"}
                ),
                check=self._check_response,
            )
        except _DeletedImageError:  # one deleted id fails the whole batch, so bisect it
            halves = [ids[: len(ids) // 2], ids[len(ids) // 2 :]] if len(ids) > 1 else []
            return [image for half in halves for image in self._fetch_images(half, fields)]

    def _check_response(self, response: Response) -> None:
        """Raise the exception that matches the error code in the body.

        The HTTP status is unreliable: an invalid token gives 500, and the rate limit gives 403.
        """
        error = get_nested(response.json(), "error") if response.body.startswith(b"{") else None
        code, message = get_number(error, "code"), get_text(error, "message")
        if code == _INVALID_TOKEN_CODE or response.status == 401:
            raise ServiceError(f"Mapillary rejected the access token. Check {_TOKEN_VARIABLE}.")
        if code == _RATE_LIMIT_CODE:
            raise RetryableError(
                "rate limit exceeded", response.retry_after_s or self.rate_limit_wait_s
            )
        if get_number(error, "error_subcode") == _NOT_FOUND_SUBCODE:
            raise _DeletedImageError
        if code in _TRANSIENT_ERROR_CODES or get_nested(error, "is_transient"):
            raise RetryableError(f"error {code:g}: {message}", response.retry_after_s)
        if error and response.status < 500 and response.status != 429:
            raise RequestRejectedError(
                f"Mapillary rejected a request ({message}). Check the scopes of {_TOKEN_VARIABLE}."
            )


class _DeletedImageError(Exception):
    """A requested image id no longer exists."""


def _get_access_token() -> str:
    return get_service_key(_TOKEN_VARIABLE, "https://www.mapillary.com/dashboard/developers")


def _list_covering_tiles(area: shapely.Geometry) -> list[tuple[int, int]]:
    transformer = pyproj.Transformer.from_crs(4326, 3857, always_xy=True)
    tiles_per_axis = 2**_ZOOM

    def project_to_tiles(lon_lat: Any) -> Any:
        x, y = transformer.transform(lon_lat[:, 0], lon_lat[:, 1].clip(-85.05, 85.05))
        return (np.column_stack([x, -y]) / _EQUATOR_LENGTH_M + 0.5).clip(
            0, 1 - 1e-12
        ) * tiles_per_axis

    shape, tiles = shapely.transform(area, project_to_tiles), set()
    for box in split_into_boxes(area, 20_000):
        left, top, right, bottom = map(
            int, shapely.transform(shapely.box(*box), project_to_tiles).bounds
        )
        tiles |= {(x, y) for x in range(left, right + 1) for y in range(top, bottom + 1)}
    return sorted((x, y) for x, y in tiles if shape.intersects(shapely.box(x, y, x + 1, y + 1)))


def _parse_vector_tile(tile: tuple[int, int], response: Response) -> list[list[Any]]:
    """Return [id, longitude, latitude, Unix time in milliseconds] for each image in `tile`."""
    if not response.body:
        return []
    if not response.body.startswith(b"\x1a"):  # keep other formats away from GDAL's other drivers
        raise RetryableError("a response that is not a vector tile")
    try:
        points = pyogrio.read_dataframe(response.body, layer="image", X=tile[0], Y=tile[1], Z=_ZOOM)
    except pyogrio.errors.DataLayerError:
        return []
    except pyogrio.errors.DataSourceError:
        raise RetryableError("a damaged vector tile") from None
    attributes = points.reindex(columns=["id", "captured_at"])
    positions = points.set_crs(3857, allow_override=True).centroid.to_crs(4326)
    rows = zip(
        attributes["id"].astype("str"),
        positions.x,
        positions.y,
        attributes["captured_at"],
        strict=True,
    )
    return [list(row) for row in rows]


def _select_matching_ids(points: list[list[Any]], query: ListingQuery) -> list[str]:
    table = pd.DataFrame(points, columns=["id", "lon", "lat", "ms"]).dropna(subset="id")
    day = pd.to_numeric(table["ms"], errors="coerce") // _DAY_MS
    inside = shapely.intersects_xy(query.area, table[["lon", "lat"]].to_numpy(float))
    if query.first_day:
        inside &= ~(day < np.datetime64(query.first_day).astype(int))
    if query.last_day:
        inside &= ~(day > np.datetime64(query.last_day).astype(int))
    return [image_id for image_id in table["id"][inside] if image_id.isdecimal()]


def _build_record(image: Any) -> PictureRecord:
    image_id = get_text(image, "id") or ""
    point = get_nested(image, "computed_geometry", "coordinates") or get_nested(
        image, "geometry", "coordinates"
    )
    computed, recorded = (
        get_number(image, "computed_compass_angle"),
        get_number(image, "compass_angle"),
    )
    recorded = recorded if 0 <= recorded <= 360 else math.nan
    size = parse_pixel_size(get_nested(image, "width"), get_nested(image, "height"))
    if size and get_number(image, "exif_orientation") >= 5:  # renditions are served upright
        size = size[::-1]
    camera_type = "spherical" if get_nested(image, "is_pano") else get_text(image, "camera_type")
    projection = _PROJECTIONS.get(camera_type or "", "perspective")
    if projection == "equirectangular":
        size = size or (4096, 2048)
    width, height = size or DEFAULT_SIZE_PX
    long_side_px, taken_ms = max(width, height), get_number(image, "captured_at")
    return {
        "id": image_id,
        "lon": get_number(point, 0),
        "lat": get_number(point, 1),
        "heading": recorded if math.isnan(computed) else computed,
        "recorded_heading": recorded if math.isnan(computed) else None,
        "heading_source": None if math.isnan(computed) and math.isnan(recorded) else "service",
        "projection": projection,
        "hfov": _compute_hfov_deg(
            projection, get_nested(image, "camera_parameters"), width / long_side_px
        ),
        "taken_at": str(np.datetime64(int(taken_ms), "ms")) if 0 < taken_ms < 1e13 else None,
        "author": get_text(image, "creator", "username"),
        "licence": "CC-BY-SA-4.0",
        "url": f"https://www.mapillary.com/app/?pKey={image_id}" if image_id.isdecimal() else None,
        "sequence_id": get_text(image, "sequence"),
        "size": size,
        "sizes": [(width, None)]
        + [
            (max(side * width // long_side_px, 1), None)
            for side in _THUMBNAIL_SIDES_PX
            if side < long_side_px
        ],
    }


def _compute_hfov_deg(projection: str, parameters: Any, relative_width: float) -> float | None:
    """Return the horizontal field of view, or None if it was not measured or does not apply.

    The focal length, `parameters[0]`, and `relative_width` are fractions of the longer side.
    """
    focal = get_number(parameters, 0)
    if projection == "equirectangular" or parameters == _DEFAULT_CAMERA_PARAMETERS or not focal > 0:
        return None
    if projection == "fisheye":
        return min(math.degrees(relative_width / focal), 220.0)
    return math.degrees(2 * math.atan(relative_width / 2 / focal))


SOURCE = MapillarySource
