"""Geocoding of place names with OSM's administrative boundaries."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely

from groundsight._progress import show_progress
from groundsight.errors import InputError
from groundsight.geometry.repair import TooManyCrossingsError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import compute_digest, compute_file_fingerprint
from groundsight.io.http import HttpClient
from groundsight.objects.download.map_cache import get_or_fetch_file
from groundsight.objects.download.overpass import (
    OVERPASS_SERVICE,
    QueryTooLargeError,
    get_overpass_url,
    query_elements,
    quote_ql_string,
)
from groundsight.objects.name_matching import tokenize_name
from groundsight.objects.osm.multipolygons import MemberWayIndex, assemble_multipolygon
from groundsight.objects.osm.opl_parser import NegativeIdError
from groundsight.objects.osm.osmium_passes import (
    OsmFile,
    build_area_relation_filter,
    build_way_id_filter,
    process_osm_file,
)

MAX_NAME_LENGTH = 255  # OSM's limit for tag values
_NAME_KEYS = ("name", "name:en", "official_name", "short_name", "alt_name")
_CODE_KEYS = ("ref", "ISO3166-1:alpha2", "ISO3166-1:alpha3")
_RING_ROLES = ("outer", "inner", "")
_TOWN_LEVEL = 8
_MAX_LISTED_BOUNDARIES = 12
_RELATION_PATTERN = re.compile(
    r"(?:https?://[\w.]*openstreetmap\.org/)?relation[/ ](\d{1,15})(?:#.*)?", re.I
)

logger = logging.getLogger(__name__)


@dataclass
class AdminBoundary:
    """An OSM boundary relation that matches a place name."""

    id: int
    tags: Mapping[str, str]
    extent: shapely.Geometry  # the outline or its bounding box
    # Tags of the enclosing boundaries, smallest first.
    parent_tags: list[Mapping[str, str]] = field(default_factory=list)

    @property
    def admin_level(self) -> int:
        """The OSM `admin_level`, by default that of a town. Lower levels are larger regions."""
        return _parse_integer_tag(self.tags, "admin_level") or _TOWN_LEVEL

    @property
    def centroid(self) -> shapely.Point:
        """The centroid of `extent`."""
        return self.extent.centroid

    def __str__(self) -> str:
        names = [tags.get("name:en") or tags.get("name", "?") for tags in self.parent_tags]
        hierarchy = dict.fromkeys([self.tags.get("name", "?"), *names[:1], *names[-3:]])
        position = f"{self.centroid.x:.2f},{self.centroid.y:.2f}"
        text = f"{', '.join(hierarchy)}; level {self.admin_level}; at {position}"
        return f"relation/{self.id} ({''.join(filter(str.isprintable, text))})"


def geocode_boundary(text: str, osm_file: Path | None = None) -> shapely.Geometry:
    """Return the cached WGS 84 outline of `text`: "Name", "Name, Region" or "relation/123".

    `osm_file` is searched before Overpass. Raise InputError if the name is unknown or ambiguous or
    the outline is invalid, and ServiceError if a query fails.
    """
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    if not tokenize_name(text) or len(text) > MAX_NAME_LENGTH:
        raise InputError(
            f"`area` (`--area`) {text[:40]!r} is not a valid name: pass a place name, a bounding "
            "box or a polygon file."
        )

    def fetch_outline(target: Path) -> None:
        try:
            with show_progress("Geocoding the place name"):
                outline = (
                    osm_file and _read_boundary_from_file(text, osm_file)
                ) or _fetch_boundary(text)
        except TooManyCrossingsError:
            raise InputError(
                f"The outline of {text!r} crosses itself too often: pass a bounding box or a "
                "polygon file as `area` (`--area`)."
            ) from None
        with write_atomically(target) as temporary_path:
            temporary_path.write_bytes(outline.wkb)

    key = compute_digest(
        [text, get_overpass_url(), osm_file, osm_file and compute_file_fingerprint(osm_file)]
    )
    return shapely.from_wkb(get_or_fetch_file(f"place-{key}.wkb", fetch_outline).read_bytes())


def _select_boundary(text: str, boundaries: list[AdminBoundary]) -> AdminBoundary:
    """Return the best match, or raise InputError if `text` is ambiguous.

    Nested boundaries, such as a town and the district named after it, are not ambiguous.
    """
    best, *others = boundaries = sorted(boundaries, key=_compute_sort_key)
    if all(_is_nested(best, other) for other in others):
        if others:
            logger.warning(
                "Using %s. To select another match, pass its id as `area` (`--area`): %s.",
                best,
                _format_boundaries(others),
            )
        return best
    boundaries.sort(key=lambda boundary: -_parse_integer_tag(boundary.tags, "population"))
    raise InputError(
        f"{len(boundaries)} places are named '{text}': {_format_boundaries(boundaries)}. Select "
        f"one by its id, as in --area relation/{boundaries[0].id}, or add its region or country "
        "after a comma."
    )


def _compute_sort_key(boundary: AdminBoundary) -> tuple[bool, int]:
    """Order towns first, then enclosing regions, then subdivisions of towns."""
    return boundary.admin_level > _TOWN_LEVEL, abs(boundary.admin_level - _TOWN_LEVEL)


def _is_nested(first: AdminBoundary, second: AdminBoundary) -> bool:
    outer, inner = sorted([first, second], key=lambda boundary: boundary.admin_level)
    is_inside = (inner.extent & outer.extent).area > 0.9 * inner.extent.area
    # The bounding box of a country that crosses the antimeridian spans all longitudes.
    is_global = outer.extent.bounds[2] - outer.extent.bounds[0] > 180
    return outer.admin_level < inner.admin_level and is_inside and not is_global


def _format_boundaries(boundaries: list[AdminBoundary]) -> str:
    overflow = (
        [f"and {len(boundaries) - _MAX_LISTED_BOUNDARIES} more"]
        if len(boundaries) > _MAX_LISTED_BOUNDARIES
        else []
    )
    return ", ".join([*map(str, boundaries[:_MAX_LISTED_BOUNDARIES]), *overflow])


def _parse_integer_tag(tags: Mapping[str, str], key: str) -> int:
    return int(text) if (text := tags.get(key, "")).isdecimal() else 0


def _has_name(tags: Mapping[str, str], name: str) -> bool:
    names = [
        value for key, value in tags.items() if key in _NAME_KEYS + _CODE_KEYS or key[:5] == "name:"
    ]
    return tokenize_name(name) in map(
        tokenize_name, [*names, tags.get("ISO3166-2", "").partition("-")[2]]
    )


def _read_boundary_from_file(text: str, path: Path) -> shapely.Geometry | None:
    """Return the outline of `text`, or None if the file does not contain all of it."""
    id_match = _RELATION_PATTERN.fullmatch(text)

    def read_boundaries(file: OsmFile) -> list[AdminBoundary]:
        matches = []
        for relation in file.iter_relations(build_area_relation_filter(["boundary"])):
            tags = dict(relation.tags)
            is_named = tags["boundary"] == "administrative" and _has_name(tags, text)
            if relation.id == int(id_match[1]) if id_match else is_named:
                ways = {m.ref for m in relation.members if m.type == "w" and m.role in _RING_ROLES}
                matches.append((relation.id, tags, ways))
        if not matches:
            return []
        ids = np.array([way for *_, ways in matches for way in ways], np.int64)
        if (ids < 0).any():
            raise NegativeIdError
        file.index_nodes()
        lines, _ = MemberWayIndex(*file.extract_ways(build_way_id_filter(ids.tolist()))).find_ways(
            ids
        )
        boundaries = []
        for relation_id, tags, ways in matches:
            outline = ways <= lines.keys() and assemble_multipolygon([lines[way] for way in ways])
            boundaries.append(AdminBoundary(relation_id, tags, outline or shapely.Polygon()))
        return boundaries

    boundaries = process_osm_file(path, read_boundaries)
    complete = [boundary for boundary in boundaries if boundary.extent]
    # If the best match is incomplete in the file, do not return a suburb of the same name.
    if complete and min(map(_compute_sort_key, complete)) == min(
        map(_compute_sort_key, boundaries)
    ):
        return _select_boundary(text, complete).extent
    return None


def _fetch_boundary(text: str) -> shapely.Geometry:
    with HttpClient(OVERPASS_SERVICE) as client:
        id_match = _RELATION_PATTERN.fullmatch(text)
        relation_id = int(id_match[1]) if id_match else _search_boundary(client, text).id
        relations = query_elements(client, f"rel({relation_id});out geom;")
    lines = [
        np.array([(point["lon"], point["lat"]) for point in member["geometry"] if point])
        for relation in relations
        for member in relation.get("members", [])
        if member.get("geometry") and member.get("role", "") in _RING_ROLES
    ]
    if not (outline := assemble_multipolygon(lines)):
        raise InputError(
            f"OSM has no closed outline for relation/{relation_id}: pass a bounding box or a "
            "polygon file as `area` (`--area`)."
        )
    return outline


def _search_boundary(client: HttpClient, text: str) -> AdminBoundary:
    name, *regions = (part.strip() for part in text.split(",") if tokenize_name(part))
    for filters in _iter_name_filters(name):
        statements = "".join(
            f'rel{tag_filter}["boundary"="administrative"];' for tag_filter in filters
        )
        boundaries = [
            AdminBoundary(
                element["id"],
                element.get("tags", {}),
                _convert_bounds_to_polygon(element["bounds"]),
            )
            for element in query_elements(client, f"({statements});out tags bb;")
            if "bounds" in element
        ]
        if boundaries and regions:
            _add_parent_tags(client, boundaries)
        elif len(boundaries) > 1:
            with suppress(QueryTooLargeError):  # parents only annotate the candidates
                _add_parent_tags(client, boundaries)
        if boundaries := [boundary for boundary in boundaries if _is_in_regions(boundary, regions)]:
            return _select_boundary(text, boundaries)
    raise InputError(
        f"OSM has no boundary named '{text}': check the spelling, try the local name, or pass a "
        "bounding box W,S,E,N or a polygon file as `area` (`--area`)."
    )


def _iter_name_filters(name: str) -> Iterator[list[str]]:
    """Yield tag filters for `name`: exact (fast), then case- and accent-insensitive."""
    yield [f"[{quote_ql_string(key)}={quote_ql_string(name)}]" for key in _NAME_KEYS]
    words = (re.sub("ss|.", _build_accent_pattern, word) for word in tokenize_name(name))
    pattern = "[^a-z0-9]+".join(words)
    yield [
        f"[{quote_ql_string(key)}~{quote_ql_string(f'^{pattern}$')},i]" for key in _NAME_KEYS[:2]
    ]


def _build_accent_pattern(match: re.Match[str]) -> str:
    letter, latin = match[0], map(chr, range(0xC0, 0x180))
    accented = [character for character in latin if tokenize_name(character) == (letter,)]
    return f"({'|'.join([letter, *accented])})" if accented else letter


def _convert_bounds_to_polygon(bounds: Mapping[str, float]) -> shapely.Geometry:
    return shapely.box(*(bounds[side] for side in ("minlon", "minlat", "maxlon", "maxlat")))


def _add_parent_tags(client: HttpClient, boundaries: list[AdminBoundary]) -> None:
    """Fill `parent_tags` of all `boundaries` with one query.

    The response lists each relation, followed by the areas that contain its centroid.
    """
    statements = "".join(
        f"rel({boundary.id});out ids;is_in({boundary.centroid.y:.7f},{boundary.centroid.x:.7f});"
        'area._["boundary"="administrative"];out tags;'
        for boundary in boundaries
    )
    by_id, boundary = {boundary.id: boundary for boundary in boundaries}, boundaries[0]
    for element in query_elements(client, statements):
        if element["type"] == "relation":
            boundary = by_id.get(element["id"], boundary)
        elif 0 < _parse_integer_tag(element.get("tags", {}), "admin_level") < boundary.admin_level:
            boundary.parent_tags.append(element["tags"])
    for boundary in boundaries:
        boundary.parent_tags.sort(key=lambda tags: -_parse_integer_tag(tags, "admin_level"))


def _is_in_regions(boundary: AdminBoundary, regions: list[str]) -> bool:
    return all(any(_has_name(tags, name) for tags in boundary.parent_tags) for name in regions)
