"""The Wikimedia Commons source: geosearch, file descriptions and structured data."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from html import unescape
from itertools import batched
from typing import Any

from shapely import Point

from groundsight._progress import show_progress
from groundsight.io.http import Response, RetryableError, ServiceConfig, ServiceError
from groundsight.io.tabular.angles import COMPASS_POINTS
from groundsight.pictures.exif import ImageTags, parse_number
from groundsight.pictures.intrinsics import read_intrinsics
from groundsight.pictures.metadata import read_heading
from groundsight.pictures.services.base import ListingQuery, PictureRecord, PictureSource, Rendition
from groundsight.pictures.services.bbox_search import BoundingBox, search_area
from groundsight.pictures.services.json_fields import (
    DEFAULT_SIZE_PX,
    IDS_PER_REQUEST,
    get_items,
    get_nested,
    get_number,
    get_text,
    normalize_licence,
    parse_pixel_size,
    require_items,
)

PAGE_SIZE = 500
_MAX_BOX_SIDE_M = 10_000
_THUMBNAIL_WIDTHS_PX = (330, 500, 960, 1280, 1920, 3840)  # the only widths that Commons serves
_PHOTO_TYPES = ("image/jpeg", "image/png", "image/tiff", "image/webp")
_TRANSIENT_ERROR_CODES = (
    "maxlag",
    "ratelimited",
    "readonly",
    "internal_api_error",
    "geodata-search",
)
_MAX_CONTINUATIONS = 100
_DETAIL_PARAMS = {
    "prop": "imageinfo|revisions",
    "iiprop": "url|size|mime|sha1|user|extmetadata|commonmetadata",
    "iiextmetadatafilter": "Artist|LicenseShortName|DateTimeOriginal",
    "rvprop": "content",
    "rvslots": "main",
}
_CAMERA_TEMPLATE = re.compile(
    r"\{\{\s*(?:camera[ _])?location(?:[ _]dec)?\s*\|([^{}]{0,300})", re.I
)
_HEADING = re.compile(r"heading\s*[:=]\s*(-?[\d.]+|[NESWB]+)", re.IGNORECASE)
_PANORAMA_TEMPLATE = re.compile(r"\{\{\s*pano360", re.IGNORECASE)
_DATE = re.compile(r"\b(\d{4})(?:[-:](\d\d)(?:[-:](\d\d))?)?\b")


class CommonsSource(PictureSource):
    """Geotagged files on Wikimedia Commons, through the MediaWiki API."""

    name = "commons"
    default_url = "https://commons.wikimedia.org/w/api.php"
    api_limits = ServiceConfig(
        "Wikimedia Commons", concurrency=3, requests_per_second=3, rate_limit_wait_s=5
    )
    file_limits = ServiceConfig("Wikimedia Commons", concurrency=2, rate_limit_wait_s=5)

    def list_pictures(self, query: ListingQuery) -> Iterator[PictureRecord]:
        """Search `query.area` for files, then yield their records, fetched in batches."""
        results = search_area(self.api, query.area, _MAX_BOX_SIDE_M, self._search_box)
        points = {
            point["id"]: point
            for point in results
            if point["id"] and query.area.intersects(Point(point["lon"], point["lat"]))
        }

        def fetch_batch(ids: Sequence[str]) -> list[PictureRecord]:
            return self.get_or_fetch(
                ids, lambda: self._fetch_records([points[page_id] for page_id in ids])
            )

        with show_progress("Fetching Commons metadata", len(points)) as advance:
            for ids, records in self.api.map_unordered(
                fetch_batch, batched(sorted(points), IDS_PER_REQUEST)
            ):
                advance(len(ids))
                yield from records

    def resolve_urls(self, renditions: Sequence[Rendition]) -> dict[str, str]:
        """Return thumbnail URLs by page id, with one query per distinct width."""
        urls = {}
        for width_px in {rendition.width_px for rendition in renditions}:
            ids = [rendition.id for rendition in renditions if rendition.width_px == width_px]
            params = {"prop": "imageinfo", "iiprop": "url", "iiurlwidth": str(width_px)}
            for page_id, page in self._fetch_pages(ids, params).items():
                if url := get_text(page, "imageinfo", 0, "thumburl") or get_text(
                    page, "imageinfo", 0, "url"
                ):
                    urls[page_id] = url
        return urls

    def _search_box(self, box: BoundingBox) -> tuple[list[PictureRecord], bool]:
        def parse_body(response: Any) -> tuple[list[PictureRecord], bool]:
            points = [
                {
                    "id": get_text(row, "pageid"),
                    "lon": get_number(row, "lon"),
                    "lat": get_number(row, "lat"),
                    "type": get_text(row, "type"),
                }
                for row in require_items(response, "query", "geosearch")
            ]
            return points, len(points) >= PAGE_SIZE

        params = {
            "action": "query",
            "list": "geosearch",
            "gsnamespace": "6",
            "gsbbox": f"{box.north:.7f}|{box.west:.7f}|{box.south:.7f}|{box.east:.7f}",
            "gslimit": str(PAGE_SIZE),
            "gsprop": "type",
        }
        return self.get_or_fetch(params, lambda: self._request_api(params, parse_body))

    def _fetch_records(self, points: list[PictureRecord]) -> list[PictureRecord]:
        pages = self._fetch_pages([point["id"] for point in points], _DETAIL_PARAMS)
        params = {"action": "wbgetentities", "ids": "|".join(f"M{point['id']}" for point in points)}
        entities = self._request_api(params, lambda response: require_items(response, "entities"))
        cameras = {
            get_text(entity, "id"): get_nested(entity, "statements", "P1259", 0)
            for entity in entities
        }
        return [
            _build_record(point, page, cameras.get(f"M{point['id']}"))
            for point in points
            if (page := pages.get(point["id"])) and "imageinfo" in page
        ]

    def _fetch_pages(self, ids: Sequence[str], params: dict[str, str]) -> dict[str, PictureRecord]:
        """Return the pages by id, merged across continuation responses."""
        params = {"action": "query", "pageids": "|".join(ids), **params}
        pages: dict[str, PictureRecord] = {}
        continuation: dict[str, str] | None = {}
        for _ in range(_MAX_CONTINUATIONS):
            results, continuation = self._request_api(
                params | (continuation or {}),
                lambda response: (
                    require_items(response, "query", "pages"),
                    get_nested(response, "continue"),
                ),
            )
            for page in results:
                if page_id := get_text(page, "pageid"):
                    pages[page_id] = page | pages.get(page_id, {})
            # For a single file, `iistart` would continue through its older versions.
            if not isinstance(continuation, dict) or "iistart" in continuation:
                return pages
        raise ServiceError(
            f"Wikimedia Commons returned {_MAX_CONTINUATIONS} continuations without completing a "
            "query. Run again later."
        )

    def _request_api[T](self, params: dict[str, str], parse_body: Callable[[Any], T]) -> T:
        def check_and_parse(response: Response) -> T:
            body = response.json()
            if code := get_text(body, "error", "code"):
                if code.startswith(_TRANSIENT_ERROR_CODES):
                    raise RetryableError(
                        code, response.retry_after_s or self.api_limits.rate_limit_wait_s
                    )
                raise ServiceError(
                    f"Wikimedia Commons rejected a request ({code}: "
                    f"{get_text(body, 'error', 'info')}). Check GROUNDSIGHT_COMMONS_URL and `area` "
                    "(`--area`)."
                )
            return parse_body(body)

        common_params = {"format": "json", "formatversion": "2", "maxlag": "5"}
        return self.api.request(self.url, check_and_parse, params=params | common_params)


def _build_record(point: PictureRecord, page: PictureRecord, camera: Any) -> PictureRecord:
    info = get_nested(page, "imageinfo", 0)
    extmetadata = get_nested(info, "extmetadata")
    wikitext = str(get_nested(page, "revisions", 0, "slots", "main", "content") or "")
    exif = ImageTags(
        {
            str(get_nested(tag, "name")): get_nested(tag, "value")
            for tag in get_items(info, "commonmetadata")
        }
    )
    size = parse_pixel_size(get_nested(info, "width"), get_nested(info, "height"))
    width, height = size or DEFAULT_SIZE_PX
    is_full_sphere = _PANORAMA_TEMPLATE.search(wikitext) and abs(width / height - 2) < 0.02
    xmp = ImageTags({"ProjectionType": "equirectangular"} if is_full_sphere else {})
    intrinsics = read_intrinsics(exif, xmp, (width, height))
    template = _CAMERA_TEMPLATE.search(wikitext)
    heading = _parse_annotated_heading(camera, template[1] if template else "") or read_heading(
        exif, xmp, intrinsics
    )
    position = get_nested(camera, "mainsnak", "datavalue", "value")
    if not math.isnan(get_number(position, "longitude") + get_number(position, "latitude")):
        point = point | {
            "lon": get_number(position, "longitude"),
            "lat": get_number(position, "latitude"),
        }
    elif point["type"] not in (None, "camera"):
        heading = {}  # a heading from the subject's position would point at its neighbours
    day = _DATE.search(_strip_html(get_text(extmetadata, "DateTimeOriginal", "value")) or "")
    return {
        **point,
        **heading,
        "projection": intrinsics.projection,
        "hfov": intrinsics.hfov,
        "taken_at": day
        and "-".join(component for component in day.groups() if component and int(component)),
        "author": _strip_html(get_text(extmetadata, "Artist", "value")) or get_text(info, "user"),
        "licence": normalize_licence(get_text(extmetadata, "LicenseShortName", "value")),
        "url": get_text(info, "descriptionurl"),
        "skip_reason": None if get_text(info, "mime") in (None, *_PHOTO_TYPES) else "not_a_photo",
        "version": get_text(info, "sha1"),
        "size": size,
        "sizes": [
            (width_px, None)
            for width_px in sorted({min(width_px, width) for width_px in _THUMBNAIL_WIDTHS_PX})
        ],
    }


def _parse_annotated_heading(camera: Any, template: str) -> PictureRecord:
    """Return the user-entered heading from the structured data or the Location template."""
    heading = get_number(camera, "qualifiers", "P7787", 0, "datavalue", "value", "amount")
    if math.isnan(heading) and (match := _HEADING.search(template)):
        heading = COMPASS_POINTS.get(match[1].upper(), parse_number(match[1]))
    return {} if math.isnan(heading) else {"heading": heading, "heading_source": "service"}


def _strip_html(html: str | None) -> str | None:
    return get_text(unescape(re.sub(r"<[^<>]*>", " ", html or "")))


SOURCE = CommonsSource
