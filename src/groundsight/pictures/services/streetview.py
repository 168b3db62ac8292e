"""The Google Street View source. Requires a licence for this use and a spending cap."""

import base64
import binascii
import hmac
import math
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import geopandas as gpd
import numpy as np
import shapely

from groundsight._progress import show_progress
from groundsight.errors import InputError, PictureError
from groundsight.geometry.geodesy import compute_metres_per_degree
from groundsight.io.http import (
    ApiKey,
    Response,
    RetryableError,
    ServiceConfig,
    ServiceError,
    get_service_key,
)
from groundsight.io.images import decode_upright_image
from groundsight.pictures.services.base import ListingQuery, PictureRecord, PictureSource, Rendition
from groundsight.pictures.services.json_fields import get_number, get_text
from groundsight.pictures.sources import SourceOptions

_KEY_VARIABLE, _SECRET_VARIABLE = "GROUNDSIGHT_STREETVIEW_KEY", "GROUNDSIGHT_STREETVIEW_SECRET"
IMAGE_SIZE_PX, FOV_DEG = 640, 90
MAX_ROAD_DISTANCE_M = 12.0
MIN_YEAR = 2012
_MIN_POINT_SPACING_M = 5.0
_PLACEHOLDER_RGB = (228, 227, 223)
_BILLING_LOCK = threading.Lock()


class SearchPoint(NamedTuple):
    """A position and radius for a panorama search, inside an object or on a nearby road."""

    lon: float
    lat: float
    radius_m: int
    is_inside: bool
    object_index: int


class StreetViewSource(PictureSource):
    """Perspective images rendered by the Street View Static API, billed per request."""

    name = "streetview"
    default_url = "https://maps.googleapis.com/maps/api/streetview"
    api_limits = file_limits = ServiceConfig(
        "Street View", requests_per_second=200, rate_limit_wait_s=2
    )
    usd_per_picture = 0.007

    @classmethod
    def check_access(cls, options: SourceOptions) -> None:
        """Raise InputError if the licence confirmation, spending cap or API key is missing."""
        if not options.streetview_licence:
            raise InputError(
                "Google's standard terms forbid mapping from Street View. Use another source, or "
                "set `streetview_licence` (`--streetview-licence`) if your licence allows it."
            )
        if options.streetview_cap_usd is None:
            raise InputError(
                f"Street View costs ${cls.usd_per_picture * 1000:g} per 1,000 pictures. Set a "
                "spending cap with `streetview_cap_usd` (`--streetview-cap-usd`)."
            )
        _build_signed_key("", {})

    def list_pictures(self, query: ListingQuery) -> Iterator[PictureRecord]:
        """Yield records for the panoramas in and next to each object, from metadata requests."""
        objects, roads = query.read_map()
        objects = objects[objects.intersects(query.area) & ~objects["underground"]]
        shapes = objects.geometry.to_numpy()
        search_points = list(_iter_search_points(shapes, roads))
        with show_progress("Searching Street View", len(search_points)) as advance:
            panoramas = {}
            for search_point, panorama in self.api.map_unordered(
                self._fetch_panorama, search_points
            ):
                panoramas[search_point] = panorama
                advance(1)
        for search_point in search_points:  # deterministic order, unlike that of the responses
            if panorama := panoramas[search_point]:
                yield from _build_records(panorama, search_point, shapes[search_point.object_index])

    def check_cost(self, picture_count: int) -> None:
        """Raise InputError if `picture_count` more downloads would exceed the spending cap."""
        cap_usd = self.options.streetview_cap_usd or 0
        total_usd = round((self._get_billed_count() + picture_count) * self.usd_per_picture, 6)
        if total_usd > cap_usd:
            raise InputError(
                f"{picture_count:,} more Street View pictures would bring this workspace's "
                f"spending to ${total_usd:,.3f}, over the cap of ${cap_usd:,g}. Raise "
                "`streetview_cap_usd` (`--streetview-cap-usd`), or pass a smaller `area` "
                "(`--area`)."
            )

    def download(
        self, rendition: Rendition, url: str, target_path: Path, verify: Callable[[Path], None]
    ) -> None:
        """Download the view that `rendition.id` names to `target_path`; `url` is ignored.

        Raises PictureError if Google returns its grey placeholder image.
        """
        panorama_id, _, heading = rendition.id.rpartition("/")
        params = {
            "pano": panorama_id,
            "size": f"{IMAGE_SIZE_PX}x{IMAGE_SIZE_PX}",
            "heading": heading,
            "fov": str(FOV_DEG),
            "pitch": "0",
            "return_error_code": "true",
        }

        def verify_imagery(file: Path) -> None:
            verify(file)
            pixels = np.asarray(decode_upright_image(file, 64), int)
            if (np.abs(pixels - _PLACEHOLDER_RGB).max(axis=2) <= 3).mean() > 0.9:
                raise PictureError(file, "gone_from_service")

        key = _build_signed_key(self.url, params)
        self.files.download(
            self.url,
            target_path,
            params=params,
            key=key,
            verify=verify_imagery,
            on_attempt=self._record_billed_request,
        )

    def _record_billed_request(self) -> None:
        """Count a request against the cap before it is sent.

        Retries count too, because an interrupted request may still be billed.
        """
        with _BILLING_LOCK:
            self.check_cost(1)
            self.cache.put("paid_pictures", {self.name: self._get_billed_count() + 1})

    def _get_billed_count(self) -> int:
        return self.cache.get("paid_pictures", self.name) or 0

    def _fetch_panorama(self, search_point: SearchPoint) -> PictureRecord | None:
        url = f"{self.url}/metadata"
        params = {
            "location": f"{search_point.lat:.6f},{search_point.lon:.6f}",
            "radius": str(search_point.radius_m),
            "source": "default" if search_point.is_inside else "outdoor",
        }
        key = _build_signed_key(url, params)
        return self.get_or_fetch(
            params, lambda: self.api.request(url, _parse_metadata, params=params, key=key)
        )


def _build_signed_key(url: str, params: dict[str, str]) -> ApiKey:
    key = get_service_key(_KEY_VARIABLE, "a Google Cloud project with the Street View Static API")
    auth_params = {"key": key}
    if secret := os.environ.get(_SECRET_VARIABLE, "").strip():
        message = f"{urlsplit(url).path}?{urlencode(params | auth_params)}".encode()
        try:
            signature = hmac.digest(base64.urlsafe_b64decode(secret), message, "sha1")
        except binascii.Error, ValueError:
            raise InputError(
                f"{_SECRET_VARIABLE} is not valid URL-safe base64. Copy the signing secret again."
            ) from None
        auth_params["signature"] = base64.urlsafe_b64encode(signature).decode()
    return ApiKey(key, params=auth_params)


def _parse_metadata(response: Response) -> PictureRecord | None:
    body = response.json()
    status = get_text(body, "status")
    if status in ("REQUEST_DENIED", "INVALID_REQUEST"):
        cause = get_text(body, "error_message") or status
        raise ServiceError(
            f"Street View rejected a request ({cause}). Check {_KEY_VARIABLE} and its project's "
            "billing."
        )
    if status not in ("OK", "ZERO_RESULTS", "NOT_FOUND"):
        raise RetryableError(status or "a response without a status")
    lon, lat = get_number(body, "location", "lng"), get_number(body, "location", "lat")
    if not get_text(body, "pano_id") or math.isnan(lon + lat):
        return None
    field_names = {"id": "pano_id", "taken_at": "date", "author": "copyright"}
    return {
        "lon": lon,
        "lat": lat,
        **{name: get_text(body, field) for name, field in field_names.items()},
    }


def _iter_search_points(shapes: np.ndarray, roads: gpd.GeoDataFrame) -> Iterator[SearchPoint]:
    """Yield, for each object, an interior point and the nearest point of each nearby road."""
    lines = roads.geometry.to_numpy()
    tree = shapely.STRtree(lines)
    for object_index, shape in enumerate(shapes):
        interior_point = shape.point_on_surface()
        metres_per_degree = np.array(compute_metres_per_degree(np.array(interior_point.y)))
        outline = _scale_to_metres(shape, metres_per_degree)
        radius_m = shapely.minimum_bounding_radius(outline)
        yield SearchPoint(
            interior_point.x, interior_point.y, int(min(max(radius_m, 1), 500)), True, object_index
        )
        road_indices = np.sort(
            tree.query(shape, "dwithin", MAX_ROAD_DISTANCE_M / metres_per_degree.min())
        )
        shortest_lines = shapely.shortest_line(
            _scale_to_metres(lines[road_indices], metres_per_degree), outline.boundary
        )
        selected: list[shapely.Point] = []
        for point in shapely.get_point(
            shortest_lines[shapely.length(shortest_lines) <= MAX_ROAD_DISTANCE_M], 0
        ):
            if all(point.distance(other) > _MIN_POINT_SPACING_M for other in selected):
                selected.append(point)
                yield SearchPoint(
                    point.x / metres_per_degree[0],
                    point.y / metres_per_degree[1],
                    int(MAX_ROAD_DISTANCE_M),
                    False,
                    object_index,
                )


def _scale_to_metres(shapes: shapely.Geometry, metres_per_degree: np.ndarray) -> shapely.Geometry:
    return shapely.transform(shapes, lambda lon_lat: lon_lat * metres_per_degree)


def _build_records(
    panorama: PictureRecord, search_point: SearchPoint, shape: shapely.Geometry
) -> Iterator[PictureRecord]:
    camera = shapely.Point(panorama["lon"], panorama["lat"])
    if search_point.is_inside:
        headings = [0, 90, 180, 270] if shape.contains(camera) else []
    else:
        # Aim between the nearest wall point and the centre, so that the view shows more than a
        # corner.
        metres_per_degree = np.array(compute_metres_per_degree(np.array(camera.y)))
        outline, camera_m = (
            _scale_to_metres(shape, metres_per_degree),
            _scale_to_metres(camera, metres_per_degree),
        )
        nearest_region = outline.intersection(
            camera_m.buffer(outline.distance(camera_m) + MAX_ROAD_DISTANCE_M)
        )
        east_m, north_m = np.subtract(nearest_region.centroid.coords[0], camera_m.coords[0])
        headings = [round(math.degrees(math.atan2(east_m, north_m))) % 360]
    for heading in headings:
        viewer_query = urlencode(
            {"api": 1, "map_action": "pano", "pano": panorama["id"], "heading": heading}
        )
        is_too_old = (panorama["taken_at"] or "9999") < str(MIN_YEAR)
        yield panorama | {
            "id": f"{panorama['id']}/{heading}",
            "heading": heading,
            "heading_source": "service",
            "hfov": FOV_DEG,
            "licence": "google-terms",
            "url": f"https://www.google.com/maps/@?{viewer_query}",
            "skip_reason": f"before_{MIN_YEAR}" if is_too_old else None,
            "size": (IMAGE_SIZE_PX, IMAGE_SIZE_PX),
            "sizes": [(IMAGE_SIZE_PX, "by id")],
        }


SOURCE = StreetViewSource
