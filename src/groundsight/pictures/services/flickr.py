"""The Flickr source: photo search, and heading lookup from EXIF."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any
from urllib.parse import quote

from groundsight._progress import show_progress
from groundsight.io.http import (
    ApiKey,
    Response,
    RetryableError,
    ServiceConfig,
    ServiceError,
    get_service_key,
)
from groundsight.pictures.services.base import ListingQuery, PictureRecord, PictureSource, Rendition
from groundsight.pictures.services.bbox_search import split_into_boxes
from groundsight.pictures.services.json_fields import (
    get_items,
    get_nested,
    get_number,
    get_text,
    parse_pixel_size,
    require_items,
)
from groundsight.pictures.sources import SourceOptions

API_KEY_VARIABLE = "GROUNDSIGHT_FLICKR_KEY"
PAGE_SIZE = 250
MAX_SEARCH_RESULTS = 3000  # paging ends at 4,000 results, and `total` may be too low
MIN_ACCURACY = 14  # of 16; lower levels were geotagged on a map that shows no buildings
_MAX_BOX_SIDE_M = 10_000
_FIRST_UPLOAD_TIME_S = 1_072_915_200  # Unix time of 2004-01-01
_SIZE_SUFFIXES = ("n", "m", "z", "c", "l", "h", "k")  # from 320 to 2048 pixels on the long side
_EXTRAS = ",".join(
    ["geo,license,date_taken,owner_name", *(f"url_{size}" for size in _SIZE_SUFFIXES)]
)
_LICENCES = """all-rights-reserved CC-BY-NC-SA-2.0 CC-BY-NC-2.0 CC-BY-NC-ND-2.0 CC-BY-2.0
    CC-BY-SA-2.0 CC-BY-ND-2.0 no-known-restrictions public-domain CC0-1.0 public-domain CC-BY-4.0
    CC-BY-SA-4.0 CC-BY-ND-4.0 CC-BY-NC-4.0 CC-BY-NC-SA-4.0 CC-BY-NC-ND-4.0"""
_LICENCE_BY_ID = {str(index): name for index, name in enumerate(_LICENCES.split())}
_INVALID_KEY_CODE = 100
_TRANSIENT_ERROR_CODES = (0, 10, 105, 106, 201)
_DELETED_OR_PRIVATE_CODES = (1, 2)


class FlickrSource(PictureSource):
    """Geotagged photos on Flickr. Requires GROUNDSIGHT_FLICKR_KEY."""

    name = "flickr"
    default_url = "https://api.flickr.com/services/rest"
    api_limits = ServiceConfig("Flickr", concurrency=4, requests_per_second=1)  # 3,600 an hour
    file_limits = ServiceConfig("Flickr", concurrency=8)

    @classmethod
    def check_access(cls, options: SourceOptions) -> None:
        """Raise InputError if the API key is not set."""
        _get_api_key()

    def list_pictures(self, query: ListingQuery) -> Iterator[PictureRecord]:
        """Yield the records of the photos that match `query`. They have no headings."""
        params = {"media": "photos", "sort": "date-posted-asc", "extras": _EXTRAS}
        if query.first_day:
            params["min_taken_date"] = f"{query.first_day} 00:00:00"
        if query.last_day:
            params["max_taken_date"] = f"{query.last_day} 23:59:59"
        now = self.get_or_fetch("now", lambda: int(time.time()))
        with show_progress("Searching Flickr"):
            for box in split_into_boxes(query.area, _MAX_BOX_SIDE_M):
                yield from self._search_upload_range(
                    params | {"bbox": str(box)}, _FIRST_UPLOAD_TIME_S, now
                )

    def resolve_urls(self, renditions: Sequence[Rendition]) -> dict[str, str]:
        """Return current URLs by photo id, with one request per rendition."""
        urls = {}
        for rendition in renditions:
            for size in get_items(
                self._fetch_photo_details(rendition.id, "getSizes"), "sizes", "size"
            ):
                if get_number(size, "width") == rendition.width_px and (
                    url := get_text(size, "source")
                ):
                    urls[rendition.id] = url
        return urls

    @classmethod
    def has_heading_lookup(cls) -> bool:
        """Return True: headings are available from each photo's EXIF."""
        return True

    def fetch_headings(self, ids: Sequence[str]) -> dict[str, tuple[float, bool]]:
        """Return (heading in degrees, is magnetic) by id, with one cached request per photo."""

        def fetch_heading(photo_id: str) -> tuple[float, bool] | None:
            tags = get_items(self._fetch_photo_details(photo_id, "getExif"), "photo", "exif")
            exif = {get_text(tag, "tag"): get_nested(tag, "raw", "_content") for tag in tags}
            heading = get_number(exif, "GPSImgDirection")
            is_magnetic = (get_text(exif, "GPSImgDirectionRef") or "").upper().startswith("M")
            return (heading, is_magnetic) if 0 < heading <= 360 else None  # 0 means unknown

        def get_cached_heading(photo_id: str) -> tuple[float, bool] | None:
            return self.cache.get_or_fetch(
                "flickr_exif", [self.url, photo_id], partial(fetch_heading, photo_id)
            )

        headings = {}
        with show_progress("Fetching Flickr headings", len(ids)) as advance:
            for photo_id, heading in self.api.map_unordered(get_cached_heading, ids):
                advance(1)
                if heading:
                    headings[photo_id] = heading
        return headings

    def _search_upload_range(
        self, params: dict[str, str], first_s: int, last_s: int
    ) -> Iterator[PictureRecord]:
        """Yield the photos uploaded from `first_s` to `last_s` (Unix time, inclusive).

        A range with too many results is bisected. Unlike subdividing the box, this also separates
        photos with identical positions.
        """
        range_params = {"min_upload_date": str(first_s), "max_upload_date": str(last_s)}
        records_by_id: dict[str, PictureRecord] = {}
        for page in count(1):
            records, total = self._fetch_page(
                params | range_params | {"page": str(page), "per_page": str(PAGE_SIZE)}
            )
            previous_count = len(records_by_id)
            records_by_id |= {record["id"]: record for record in records}
            if max(total, len(records_by_id)) > MAX_SEARCH_RESULTS and last_s > first_s:
                middle_s = (first_s + last_s) // 2
                yield from self._search_upload_range(params, first_s, middle_s)
                yield from self._search_upload_range(params, middle_s + 1, last_s)
                return
            if page * PAGE_SIZE >= total and (
                len(records) < PAGE_SIZE or len(records_by_id) == previous_count
            ):
                break
        yield from records_by_id.values()

    def _fetch_page(self, params: dict[str, str]) -> tuple[list[PictureRecord], int]:
        def parse_body(response: Any) -> tuple[list[PictureRecord], int]:
            total = get_number(response, "photos", "total")
            photos = [] if total == 0 else require_items(response, "photos", "photo")
            return list(map(_build_record, photos)), int(min(total, 4000)) if total > 0 else 0

        return self.get_or_fetch(params, lambda: self._request_api("search", params, parse_body))

    def _fetch_photo_details(self, photo_id: str, method: str) -> Any:
        return self._request_api(
            method, {"photo_id": photo_id}, lambda response: response, _DELETED_OR_PRIVATE_CODES
        )

    def _request_api[T](
        self,
        method: str,
        params: dict[str, str],
        parse_body: Callable[[Any], T],
        ignored_codes: Sequence[int] = (),
    ) -> T:
        def check_and_parse(response: Response) -> T:
            body = response.json()
            code, message = get_number(body, "code"), get_text(body, "message")
            if get_nested(body, "stat") == "ok" or code in ignored_codes:
                return parse_body(body)
            if code == _INVALID_KEY_CODE:
                raise ServiceError(f"Flickr rejected the API key. Check {API_KEY_VARIABLE}.")
            if code in _TRANSIENT_ERROR_CODES or message is None:
                raise RetryableError(message or "a response without a status")
            raise ServiceError(
                f"Flickr rejected a request ({message}). Check --area, --since and --until."
            )

        common_params = {
            "method": f"flickr.photos.{method}",
            "format": "json",
            "nojsoncallback": "1",
        }
        return self.api.request(
            f"{self.url}/", check_and_parse, params=params | common_params, key=_get_api_key()
        )


def _get_api_key() -> ApiKey:
    key = get_service_key(API_KEY_VARIABLE, "https://www.flickr.com/services/apps/create/")
    return ApiKey(key, params={"api_key": key})


def build_photo_page_url(owner: str, photo_id: str) -> str:
    """Return the URL of a photo's web page. `owner` is the Flickr user id."""
    return f"https://www.flickr.com/photos/{quote(owner, safe='@')}/{quote(photo_id, safe='')}/"


def get_accuracy_skip_reason(accuracy: float) -> str | None:
    """Return a skip reason if Flickr's `accuracy` level (1 to 16) is too low, else None."""
    return "position_too_coarse" if accuracy < MIN_ACCURACY else None


def _build_record(photo: Any) -> PictureRecord:
    urls_by_size = {
        size: url
        for name in _SIZE_SUFFIXES
        if (
            size := parse_pixel_size(
                get_nested(photo, f"width_{name}"), get_nested(photo, f"height_{name}")
            )
        )
        and (url := get_text(photo, f"url_{name}"))
    }
    photo_id = get_text(photo, "id") or ""
    return {
        "id": photo_id,
        "lon": get_number(photo, "longitude"),
        "lat": get_number(photo, "latitude"),
        "taken_at": None
        if get_number(photo, "datetakenunknown") == 1
        else get_text(photo, "datetaken"),
        "author": get_text(photo, "ownername") or get_text(photo, "owner"),
        "licence": _LICENCE_BY_ID.get(get_text(photo, "license") or "", "all-rights-reserved"),
        "url": build_photo_page_url(get_text(photo, "owner") or "", photo_id),
        "skip_reason": get_accuracy_skip_reason(get_number(photo, "accuracy")),
        "version": get_text(photo, "secret"),  # changes when the photo is replaced
        "size": max(urls_by_size, default=None),
        "sizes": [(size[0], url) for size, url in urls_by_size.items()],
    }


SOURCE = FlickrSource
