"""Overpass API queries, and tiled download of small areas."""

import html
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import osmium
import shapely

from groundsight._progress import show_progress
from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import compute_digest
from groundsight.io.http import (
    HttpClient,
    RequestRejectedError,
    Response,
    RetryableError,
    ServiceConfig,
    ServiceError,
    get_service_url,
)
from groundsight.objects.categories import TAG_CATEGORIES
from groundsight.objects.download.map_cache import copy_oldest_mtime, get_or_fetch_file
from groundsight.objects.extent import compute_area_km2, format_bbox
from groundsight.objects.tags import TagSchema
from groundsight.taxonomy import BUILT_IN_CLASS_SETS, ClassSet, load_classes

QUERY_TIMEOUT_S = 180  # the server's default; higher values are rejected more often
OVERPASS_SERVICE = ServiceConfig(
    "Overpass",
    concurrency=1,
    timeout_s=QUERY_TIMEOUT_S + 30,  # allows for time in the server's queue
    max_response_bytes=256_000_000,
    rate_limit_wait_s=30,
)
OVERLOADED_WAIT_S = 10.0
MAX_TILE_KM2 = 25
MAX_TILE_SPLITS = 4  # maximum bisection depth of a tile that exceeds the server's limits

type Bounds = tuple[float, float, float, float]


class QueryTooLargeError(ServiceError):
    """A query exceeded the server's time or memory limit."""


def get_overpass_url() -> str:
    """Return the interpreter endpoint, which GROUNDSIGHT_OVERPASS_URL can override."""
    base_url = get_service_url("GROUNDSIGHT_OVERPASS_URL", "https://overpass-api.de/api")
    return base_url.removesuffix("/interpreter") + "/interpreter"


def quote_ql_string(text: str) -> str:
    """Return `text` as an Overpass QL string literal."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def query_elements(client: HttpClient, statements: str) -> list[dict[str, Any]]:
    """Run Overpass QL `statements` and return the JSON elements, or raise ServiceError."""
    return _send_query(client, "json", statements, _parse_elements)


def fetch_overpass_map(area: shapely.Geometry, classes: ClassSet) -> Path:
    """Return a cached OSM file of the buildings, sites, points, roads and railways in `area`.

    `classes` determines the requested tags. Raise InputError if `area` (WGS 84) contains no way,
    and ServiceError if a query fails.
    """
    selectors, tiles = _build_selectors(classes), _split_into_tiles(area)
    key = compute_digest([get_overpass_url(), selectors, tiles])

    def fetch_tile_files(client: HttpClient, box: Bounds, split_count: int = 0) -> list[Path]:
        name = f"tile-{compute_digest([key, box])}.osm.pbf"
        try:
            return [get_or_fetch_file(name, partial(_download_tile, client, selectors, box))]
        except QueryTooLargeError:
            if split_count == MAX_TILE_SPLITS:
                raise
        return [
            tile_file
            for half in _bisect_box(box, area)
            for tile_file in fetch_tile_files(client, half, split_count + 1)
        ]

    def fetch_map(target: Path) -> None:
        tile_files = []
        with (
            HttpClient(OVERPASS_SERVICE) as client,
            show_progress("Downloading the map", len(tiles)) as advance,
        ):
            for tile in tiles:
                tile_files += fetch_tile_files(client, tile)
                advance(1)
        try:
            if not any(map(_has_ways, tile_files)):
                raise InputError(
                    "Overpass has no building, site or road near `area` (`--area`) "
                    f"{format_bbox(area)} (W,S,E,N): check the coordinates, and that longitude "
                    "comes before latitude."
                )
            _merge_osm_files(tile_files, target)
        finally:
            for tile_file in tile_files:  # only needed to resume an interrupted download
                tile_file.unlink()

    return get_or_fetch_file(f"overpass-{key}.osm.pbf", fetch_map)


def _build_selectors(classes: ClassSet) -> list[str]:
    """Return the Overpass QL selectors for `classes` and for the layers of context evidence.

    The built-in class sets are always included, so that they share one cache entry.
    """
    class_sets = [classes, *map(load_classes, BUILT_IN_CLASS_SETS)]
    point_keys = {key for class_set in class_sets for key in TagSchema(class_set).label_keys}
    point_keys.update(TAG_CATEGORIES["points"])
    values = {key: set(categories) for key, categories in TAG_CATEGORIES["sites"].items()}
    values["building"] = {"*"}
    for use_class in (
        use_class for class_set in class_sets for use_class in class_set.for_kind("site")
    ):
        for key, _, value in (tag.partition("=") for tag in use_class.tags):
            values.setdefault(key, set()).add(value)
    # Filter by value: natural=* would download the outlines of entire bays and seas.
    area_filters = [
        f"[{quote_ql_string(key)}]"
        if "*" in tag_values
        else f"[{quote_ql_string(key)}~{quote_ql_string(_build_alternation_pattern(tag_values))},i]"
        for key, tag_values in sorted(values.items())
    ]
    railway_pattern = _build_alternation_pattern(set(TAG_CATEGORIES["railways"]["railway"]))
    railway_filter = f'["railway"~{quote_ql_string(railway_pattern)},i]'
    return [
        *(f"node[{quote_ql_string(key)}]" for key in sorted(point_keys)),
        *(f"way{tag}" for tag in [*area_filters, '["highway"]', railway_filter]),
        *(f'rel{tag}["type"~"^(multipolygon|boundary)$"]' for tag in area_filters),
    ]


def _build_alternation_pattern(values: set[str]) -> str:
    """Return a regex that matches any of `values`, also in lists like amenity=school;library."""
    return "|".join(re.sub(r"\W", ".", value) for value in sorted(values))


def _split_into_tiles(area: shapely.Geometry) -> list[Bounds]:
    """Return bounding boxes of at most `MAX_TILE_KM2` that jointly cover `area`."""

    def iter_tiles(box: Bounds) -> Iterator[Bounds]:
        if compute_area_km2(shapely.box(*box)) <= MAX_TILE_KM2:
            yield box
        else:
            for half in _bisect_box(box, area):
                yield from iter_tiles(half)

    return list(iter_tiles(area.bounds))


def _bisect_box(box: Bounds, area: shapely.Geometry) -> list[Bounds]:
    """Split the longer side of `box`, and shrink each half to its intersection with `area`."""
    west, south, east, north = box
    if east - west > north - south:
        middle = (west + east) / 2
        halves = [(west, south, middle, north), (middle, south, east, north)]
    else:
        middle = (south + north) / 2
        halves = [(west, south, east, middle), (west, middle, east, north)]
    overlaps = (area & shapely.box(*half) for half in halves)
    return [shape.bounds for shape in overlaps if shape.area > 0]


def _download_tile(client: HttpClient, selectors: list[str], box: Bounds, target: Path) -> None:
    west, south, east, north = box
    bbox_filter = f"({south:.7f},{west:.7f},{north:.7f},{east:.7f});"
    statements = f"({bbox_filter.join(selectors)}{bbox_filter});(._;>;);out body;"

    def save_response(response: Response) -> None:
        if remark := re.search(rb"<remark>([^<]*error[^<]*)<", response.body):
            _raise_remark_error(html.unescape(remark[1].decode(errors="replace")))
        if not response.body[-100:].rstrip().endswith(b"</osm>"):
            raise RetryableError("incomplete OSM response")
        try:
            with (
                write_atomically(target) as temporary_path,
                osmium.io.Reader(osmium.io.FileBuffer(response.body, "osm")) as reader,
                osmium.SimpleWriter(temporary_path) as writer,
            ):
                osmium.apply(reader, writer)
        except InputError:
            raise
        except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
            raise RetryableError(f"corrupt OSM response: {error}") from error

    _send_query(client, "xml", statements, save_response)


def _has_ways(file: Path) -> bool:
    return any(True for _ in osmium.FileProcessor(file, osmium.osm.WAY))


def _merge_osm_files(tile_files: list[Path], target: Path) -> None:
    """Merge `tile_files` into `target`, deduplicating objects that span several tiles."""
    reader = osmium.MergeInputReader()
    for tile_file in tile_files:
        reader.add_file(str(tile_file))
    with write_atomically(target) as temporary_path, osmium.SimpleWriter(temporary_path) as writer:
        reader.apply(writer, simplify=True)
    copy_oldest_mtime(target, tile_files)


def _send_query[T](
    client: HttpClient, output_format: str, statements: str, parse: Callable[[Response], T]
) -> T:
    query = f"[out:{output_format}][timeout:{QUERY_TIMEOUT_S}];{statements}"
    try:
        return client.request(
            get_overpass_url(), parse, data={"data": query}, check=_raise_if_overloaded
        )
    except RequestRejectedError as error:
        if error.status == 413:
            _raise_remark_error("the response ran out of memory")
        raise ServiceError(
            f"Overpass rejected a query (HTTP {error.status}): set GROUNDSIGHT_OVERPASS_URL to a "
            "server URL that ends in /api, or pass a map file with --osm."
        ) from error


def _raise_if_overloaded(response: Response) -> None:
    if response.status == 504:
        raise RetryableError(
            "the server is overloaded", response.retry_after_s or OVERLOADED_WAIT_S
        )


def _parse_elements(response: Response) -> list[dict[str, Any]]:
    payload = response.json()
    if not isinstance(payload, dict) or not isinstance(payload.get("elements"), list):
        raise RetryableError("response without `elements`")
    if "error" in str(payload.get("remark", "")):
        _raise_remark_error(str(payload["remark"]))
    return list(payload["elements"])


def _raise_remark_error(remark: str) -> None:
    """Raise the exception that corresponds to an Overpass error `remark`.

    A query that fails midway still returns HTTP 200, with partial data and a remark.
    """
    cause = " ".join(remark.split())[:200].rstrip(".")
    if "timed out" in cause or "out of memory" in cause:
        raise QueryTooLargeError(
            f"Overpass aborted a query ({cause}): retry later, or pass a bounding box with --area "
            "and a map file with --osm."
        )
    raise RetryableError(cause)
