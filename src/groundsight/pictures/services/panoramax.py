"""The Panoramax source: the federated catalogue or a single instance."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from groundsight.io.http import Response, ServiceConfig
from groundsight.pictures.exif import ImageTags
from groundsight.pictures.intrinsics import (
    Intrinsics,
    read_focal_35mm,
    read_intrinsics,
    read_panorama_intrinsics,
)
from groundsight.pictures.metadata import read_heading
from groundsight.pictures.services.base import ListingQuery, PictureRecord, PictureSource, Rendition
from groundsight.pictures.services.bbox_search import BoundingBox, search_area
from groundsight.pictures.services.json_fields import (
    DEFAULT_SIZE_PX,
    get_items,
    get_nested,
    get_number,
    get_text,
    normalize_licence,
    parse_pixel_size,
    require_items,
)

PAGE_SIZE = 1000  # about 8 MB, because each feature includes all its EXIF tags
MAX_PAGE_SIZE = 10_000
_MAX_BOX_SIDE_M = 4000  # the server's search timeout is 30 s
_THUMBNAIL_WIDTH_PX, _SD_WIDTH_PX = 500, 2048
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_TAG_NAMES = {"PixelXDimension": "ExifImageWidth", "PixelYDimension": "ExifImageHeight"}


class PanoramaxSource(PictureSource):
    """Street-level pictures on Panoramax, through its STAC search API."""

    name = "panoramax"
    default_url = "https://api.panoramax.xyz/api"
    api_limits = ServiceConfig("Panoramax", concurrency=4, max_response_bytes=200_000_000)
    file_limits = ServiceConfig("Panoramax", concurrency=16, max_response_bytes=200_000_000)
    has_sequences = is_federated = True

    def list_pictures(self, query: ListingQuery) -> Iterable[PictureRecord]:
        """Return the records of the pictures that match `query`, searched by bounding box."""
        date_params = {}
        if query.first_day or query.last_day:
            first = f"{query.first_day}T00:00:00Z" if query.first_day else ".."
            last = f"{query.last_day}T23:59:59.999999Z" if query.last_day else ".."
            date_params["datetime"] = f"{first}/{last}"

        def search_box(box: BoundingBox) -> tuple[list[PictureRecord], bool]:
            limit = MAX_PAGE_SIZE if box.is_minimum_size else PAGE_SIZE
            params = {"bbox": str(box), "limit": str(limit), **date_params}

            def fetch_box() -> tuple[list[PictureRecord], bool]:
                records = self._fetch_records(params)
                is_truncated = len(records) >= limit
                return [] if is_truncated and not box.is_minimum_size else records, is_truncated

            return self.get_or_fetch(params, fetch_box)

        return _restore_zero_headings(
            search_area(self.api, query.area, _MAX_BOX_SIDE_M, search_box)
        )

    def resolve_urls(self, renditions: Sequence[Rendition]) -> dict[str, str]:
        """Return current URLs by picture id, with one batch request."""
        params = {
            "ids": ",".join(rendition.id for rendition in renditions),
            "limit": str(len(renditions)),
        }
        sizes = {record["id"]: dict(record["sizes"]) for record in self._fetch_records(params)}
        urls = {
            rendition.id: sizes.get(rendition.id, {}).get(rendition.width_px)
            for rendition in renditions
        }
        return {picture_id: url for picture_id, url in urls.items() if url}

    def _fetch_records(self, params: dict[str, str]) -> list[PictureRecord]:
        def parse_response(response: Response) -> list[PictureRecord]:
            return [
                self._build_record(feature)
                for feature in require_items(response.json(), "features")
            ]

        return self.api.request(f"{self.url}/search", parse_response, params=params)

    def _build_record(self, feature: Any) -> PictureRecord:
        picture_id, properties = get_text(feature, "id") or "", get_nested(feature, "properties")
        camera = get_nested(properties, "pers:interior_orientation")
        exif, xmp = _parse_tags(get_nested(properties, "exif"), camera)
        stored_size = _get_stored_size(camera)
        is_transposed = exif.get_number("Orientation") in _TRANSPOSED_ORIENTATIONS
        size = stored_size and (stored_size[::-1] if is_transposed else stored_size)
        intrinsics = _derive_intrinsics(exif, xmp, camera, size or DEFAULT_SIZE_PX)
        names = (get_text(provider, "name") for provider in get_items(feature, "providers"))
        return {
            "id": picture_id,
            "lon": get_number(feature, "geometry", "coordinates", 0),
            "lat": get_number(feature, "geometry", "coordinates", 1),
            **_select_heading(
                read_heading(exif, xmp, intrinsics),
                get_number(properties, "view:azimuth"),
                intrinsics,
            ),
            **{name: getattr(intrinsics, name) for name in ("projection", "hfov", "vfov", "pitch")},
            "taken_at": get_text(properties, "datetime"),
            "author": ", ".join(dict.fromkeys(filter(None, names))) or None,
            "licence": normalize_licence(get_text(properties, "license")),
            "url": f"{self.url.removesuffix('/api')}/?focus=pic&pic={quote(picture_id, safe='')}",
            "sequence_id": get_text(feature, "collection"),
            "size": size or ((4096, 2048) if intrinsics.projection == "equirectangular" else None),
            "sizes": _list_renditions(get_nested(feature, "assets"), stored_size, exif, intrinsics),
        }


def _parse_tags(raw_tags: Any, camera: Any) -> tuple[ImageTags, ImageTags]:
    """Return the EXIF and XMP tags, so that a picture is interpreted like a local file."""
    groups: dict[str, dict[str, Any]] = {"Exif": {}, "Xmp": {}}
    groups["Exif"]["Make"] = get_text(camera, "camera_manufacturer") or ""
    groups["Exif"]["Model"] = get_text(camera, "camera_model") or ""
    for path, value in raw_tags.items() if isinstance(raw_tags, dict) else ():
        family, _, rest = path.partition(".")
        group, _, name = rest.partition(".")
        if family == "Xmp" or (family == "Exif" and group in ("Image", "Photo", "GPSInfo")):
            groups[family][_TAG_NAMES.get(name, name)] = value
    return ImageTags(groups["Exif"]), ImageTags(groups["Xmp"])


def _get_stored_size(camera: Any) -> tuple[int, int] | None:
    width, height = (get_number(camera, "sensor_array_dimensions", side) for side in (0, 1))
    if get_nested(camera, "visible_area"):
        left, top, right, bottom = (get_number(camera, "visible_area", side) for side in range(4))
        return parse_pixel_size(width - left - right, height - top - bottom)
    return parse_pixel_size(width, height)


def _derive_intrinsics(
    exif: ImageTags, xmp: ImageTags, camera: Any, size: tuple[int, int]
) -> Intrinsics:
    intrinsics, reported_fov_deg = (
        read_intrinsics(exif, xmp, size),
        get_number(camera, "field_of_view"),
    )
    if intrinsics.projection == "equirectangular":
        return intrinsics
    if reported_fov_deg == 360:
        crop = {
            "FullPanoWidthPixels": get_number(camera, "sensor_array_dimensions", 0),
            "CroppedAreaImageWidthPixels": size[0],
            "CroppedAreaImageHeightPixels": size[1],
            "CroppedAreaLeftPixels": get_number(camera, "visible_area", 0),
            "CroppedAreaTopPixels": get_number(camera, "visible_area", 1),
        }
        horizon_row = get_number(camera, "sensor_array_dimensions", 1) / 2
        is_full_sphere = not get_nested(camera, "visible_area")
        return (
            Intrinsics("equirectangular", 360.0)
            if is_full_sphere
            else read_panorama_intrinsics(ImageTags(crop), False, horizon_row)
        )
    if (
        intrinsics.projection == "perspective"
        and not read_focal_35mm(exif)
        and 0 < reported_fov_deg < 180
    ):
        # The reported field of view spans the longer side..
        tan_half_fov = math.tan(math.radians(reported_fov_deg / 2)) * size[0] / max(size)
        return intrinsics._replace(hfov=math.degrees(2 * math.atan(tan_half_fov)))
    return intrinsics


def _select_heading(
    from_tags: PictureRecord, azimuth: float, intrinsics: Intrinsics
) -> PictureRecord:
    """Choose between the heading in the tags and the server's `azimuth` (degrees).

    The tags are more precise and identify magnetic north, but `azimuth` includes user corrections.
    """
    recorded = from_tags.get("recorded_heading")
    from_server = {"heading": azimuth + intrinsics.centre_offset_deg, "heading_source": "service"}
    if math.isnan(azimuth):
        return from_tags
    if recorded is None:
        return from_server
    if recorded == 0:
        return from_server | {"_wrote_zero": from_tags}
    uncorrected = abs((recorded - azimuth + 180) % 360 - 180) <= 1 or round(recorded) % 360 == 0
    return from_tags if uncorrected or from_tags["heading_source"] != "exif" else from_server


def _restore_zero_headings(records: Iterable[PictureRecord]) -> Iterator[PictureRecord]:
    """Restore recorded headings of 0 in sequences that also have non-zero ones.

    The server treats every 0 as unknown, but from a camera with a compass it means north.
    """
    compass_sequences, zero_records = set(), []
    for record in records:
        if record.get("recorded_heading"):
            compass_sequences.add(record["sequence_id"])
        if "_wrote_zero" in record:
            zero_records.append(record)
        else:
            yield record
    for record in zero_records:
        yield (
            record | record["_wrote_zero"] if record["sequence_id"] in compass_sequences else record
        )


def _list_renditions(
    assets: Any, stored_size: tuple[int, int] | None, exif: ImageTags, intrinsics: Intrinsics
) -> list[tuple[int, str]]:
    width, height = stored_size or (2 * _SD_WIDTH_PX, 2 * _SD_WIDTH_PX)
    upright_width = height if exif.get_number("Orientation") in _TRANSPOSED_ORIENTATIONS else width
    widths = {"hd": upright_width}
    # "sd" upscales smaller originals.
    if width > _SD_WIDTH_PX or not get_text(assets, "hd", "href"):
        widths["sd"] = max(min(_SD_WIDTH_PX, width) * upright_width // width, 1)
    # A panorama's thumbnail is cropped, and thumbnails lose the orientation tag.
    is_upright = not exif.get_number("Orientation") > 1
    if (
        stored_size
        and width > _THUMBNAIL_WIDTH_PX
        and intrinsics.projection != "equirectangular"
        and is_upright
    ):
        widths["thumb"] = _THUMBNAIL_WIDTH_PX
    return [
        (width_px, url)
        for name, width_px in widths.items()
        if (url := get_text(assets, name, "href"))
    ]


SOURCE = PanoramaxSource
