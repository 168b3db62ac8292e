"""Download of large areas from Geofabrik's regional OSM extracts."""

import json
import logging
import re
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import osmium
import shapely

from groundsight._progress import show_progress
from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import compute_digest
from groundsight.io.http import HttpClient, RetryableError, ServiceConfig, get_service_url
from groundsight.objects.download.map_cache import copy_oldest_mtime, get_or_fetch_file
from groundsight.objects.extent import format_bbox

GEOFABRIK_SERVICE = ServiceConfig("Geofabrik", concurrency=1, rate_limit_wait_s=30)
MAX_EXTRACT_BYTES = 6_000_000_000  # admits France, but not a large continent
_AREA_TOLERANCE_DEG2 = 1e-9  # about 10 square metres
# Several extracts replace a single covering one only up to this fraction of its area.
_MAX_COMBINED_AREA_RATIO = 0.7

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RegionExtract:
    """An entry of Geofabrik's index: a PBF file and the WGS 84 region that it covers."""

    id: str
    url: str
    outline: shapely.Geometry
    is_continent: bool


def fetch_geofabrik_map(area: shapely.Geometry) -> Path:
    """Return a cached OSM file made of the smallest extracts that cover `area` (WGS 84).

    Raise InputError if no extract intersects `area`, and ServiceError if a download fails.
    """
    base_url = get_service_url("GROUNDSIGHT_GEOFABRIK_URL", "https://download.geofabrik.de")
    index = get_or_fetch_file(
        f"geofabrik-{compute_digest(base_url)}.json", partial(_download_index, base_url)
    )
    files = [
        get_or_fetch_file(_build_extract_file_name(extract), partial(_download_extract, extract))
        for extract in select_covering_extracts(read_extract_index(index, base_url), area)
    ]
    if len(files) == 1:
        return files[0]
    key = compute_digest([file.name for file in files])
    return get_or_fetch_file(f"joined-{key}.osm.pbf", partial(_concatenate_extracts, files))


def read_extract_index(file: Path, base_url: str) -> list[RegionExtract]:
    """Parse Geofabrik's index `file`.

    URLs are rebased on `base_url`, because a mirror's index refers to the origin server.
    """
    extracts = []
    for feature in json.loads(file.read_bytes())["features"]:
        properties = feature["properties"]
        if feature.get("geometry") and (url := properties.get("urls", {}).get("pbf")):
            if not url.startswith(f"{base_url}/"):
                url = f"{base_url}/{urlsplit(url).path.lstrip('/')}"
            outline = shapely.geometry.shape(feature["geometry"])
            extracts.append(
                RegionExtract(properties["id"], url, outline, "parent" not in properties)
            )
    return extracts


def select_covering_extracts(
    extracts: list[RegionExtract], area: shapely.Geometry
) -> list[RegionExtract]:
    """Return the smallest `extracts` that jointly cover `area`, warning about any remainder.

    Combining extracts avoids downloading a continent for a border town. Raise InputError if no
    extract intersects `area`.
    """
    candidates = [extract for extract in extracts if extract.outline.envelope.intersects(area)]
    candidates.sort(key=lambda extract: extract.outline.area)
    overlaps = {extract: shapely.make_valid(extract.outline) & area for extract in candidates}

    def compute_uncovered_area(subset: list[RegionExtract]) -> float:
        return float((area - shapely.union_all([overlaps[extract] for extract in subset])).area)

    selected: list[RegionExtract] = []
    for extract in candidates:
        # The part of a continent outside its countries is open sea.
        if (
            not (selected and extract.is_continent)
            and compute_uncovered_area([*selected, extract])
            < compute_uncovered_area(selected) - _AREA_TOLERANCE_DEG2
        ):
            selected.append(extract)
    if not selected:
        raise InputError(
            f"No Geofabrik extract intersects `area` (`--area`) {format_bbox(area)} (W,S,E,N): "
            "check the coordinates, and that longitude comes before latitude."
        )
    uncovered_area = compute_uncovered_area(selected)
    for extract in selected[::-1]:
        others = [other for other in selected if other is not extract]
        if others and compute_uncovered_area(others) < uncovered_area + _AREA_TOLERANCE_DEG2:
            selected = others
    single_extract = next(
        (
            extract
            for extract in candidates
            if compute_uncovered_area([extract]) < _AREA_TOLERANCE_DEG2
        ),
        None,
    )
    if (
        single_extract
        and sum(extract.outline.area for extract in selected)
        > _MAX_COMBINED_AREA_RATIO * single_extract.outline.area
    ):
        return [single_extract]
    if uncovered_area > _AREA_TOLERANCE_DEG2:
        names = ", ".join(extract.id for extract in selected)
        logger.warning(
            "%.2g%% of the area is outside the extracts (%s).",
            100 * uncovered_area / area.area,
            names,
        )
    return selected


def _build_extract_file_name(extract: RegionExtract) -> str:
    return f"{re.sub(r'[^a-z0-9]+', '-', extract.id)[:40]}-{compute_digest(extract.url)}.osm.pbf"


def _download_index(base_url: str, target: Path) -> None:
    def verify_index(file: Path) -> None:
        try:
            read_extract_index(file, base_url)
        except ValueError, LookupError, TypeError, AttributeError, shapely.errors.ShapelyError:
            raise RetryableError("corrupt extract index") from None

    with HttpClient(GEOFABRIK_SERVICE) as client:
        client.download(f"{base_url}/index-v1.json", target, verify=verify_index)


def _download_extract(extract: RegionExtract, target: Path) -> None:
    with HttpClient(GEOFABRIK_SERVICE) as client, ExitStack() as exit_stack:
        advance, reported_mb = None, 0

        def report_progress(done_bytes: int, total_bytes: int | None) -> None:
            nonlocal advance, reported_mb
            if advance is None:
                title = f"Downloading {target.name.rpartition('-')[0]}, MB"
                advance = exit_stack.enter_context(
                    show_progress(title, total_bytes and total_bytes // 10**6)
                )
            advance(done_bytes // 10**6 - reported_mb)
            reported_mb = done_bytes // 10**6

        client.download(
            extract.url,
            target,
            max_bytes=MAX_EXTRACT_BYTES,
            verify=_verify_pbf,
            on_bytes=report_progress,
        )


def _verify_pbf(file: Path) -> None:
    """Raise RetryableError if `file` is truncated or corrupt.

    Reading a single entity type is enough to decompress every block.
    """
    try:
        with osmium.io.Reader(osmium.io.File(file, "pbf"), osmium.osm.RELATION) as reader:
            osmium.apply(reader)
    except RuntimeError as error:
        raise RetryableError(f"corrupt extract: {error}") from error


def _concatenate_extracts(files: list[Path], target: Path) -> None:
    """Concatenate `files` into `target`; the OSM reader drops duplicate objects.

    A sorted merge would load all files into memory.
    """
    with (
        show_progress("Concatenating extracts"),
        write_atomically(target) as temporary_path,
        osmium.SimpleWriter(osmium.io.File(temporary_path, "pbf,add_metadata=false")) as writer,
    ):
        for file in files:
            with osmium.io.Reader(file) as reader:
                osmium.apply(reader, writer)
    copy_oldest_mtime(target, files)
