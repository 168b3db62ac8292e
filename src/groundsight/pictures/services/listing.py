"""Conversion of online sources' records to rows of the pictures table."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight.errors import InputError
from groundsight.io.fingerprints import compute_digest
from groundsight.io.http.settings import get_hostname
from groundsight.objects.extent import buffer_area, compute_area_km2
from groundsight.pictures.intrinsics import DEFAULT_FOCAL_35MM, compute_hfov_deg
from groundsight.pictures.metadata import METADATA_COLUMNS
from groundsight.pictures.reader import finalize_picture_table
from groundsight.pictures.services.base import (
    MAX_PICTURES,
    ListingQuery,
    PictureRecord,
    PictureSource,
    Rendition,
    load_source_class,
)
from groundsight.pictures.services.json_fields import DEFAULT_SIZE_PX
from groundsight.pictures.services.listing_cache import open_listing_cache
from groundsight.pictures.sources import OnlineSource, SourceOptions
from groundsight.schemas import conform_to_schema

SEARCH_MARGIN_M = 100.0  # cameras this far outside an area can still see objects at its edge
MAX_AREA_KM2 = 5000
_GRID_DEG = 0.001
_COLUMNS = METADATA_COLUMNS | {"sequence_id": "str"}


def compute_search_area(area: shapely.Geometry) -> shapely.Geometry:
    """Return `area` buffered by SEARCH_MARGIN_M. Raises InputError above MAX_AREA_KM2."""
    if (area_km2 := compute_area_km2(area)) > MAX_AREA_KM2:
        raise InputError(
            f"`area` (`--area`) must be at most {MAX_AREA_KM2:,} km² for online sources, got "
            f"{area_km2:,.0f} km². Pass a smaller one."
        )
    search_area = buffer_area(area, SEARCH_MARGIN_M)
    shapely.prepare(search_area)
    return search_area


def compute_covering_area(objects: gpd.GeoDataFrame) -> shapely.Geometry:
    """Return the union of the objects' bounding boxes, expanded to a grid for a fast union."""
    cells = shapely.bounds(shapely.get_parts(objects.geometry.to_numpy())) / _GRID_DEG
    cells = np.unique(np.hstack([np.floor(cells[:, :2]), np.ceil(cells[:, 2:])]), axis=0)
    cells = cells[cells[:, 2] - cells[:, 0] < 180 / _GRID_DEG]  # drop boxes across the antimeridian
    return shapely.union_all(shapely.box(*(cells * _GRID_DEG).T))


def list_sources(
    workspace: Path,
    sources: Sequence[OnlineSource],
    query: ListingQuery,
    options: SourceOptions,
    refresh: bool,
) -> list[gpd.GeoDataFrame]:
    """Return one pictures table per source, for the pictures that match `query`.

    Responses and download entries are cached in `workspace`; `refresh` discards the cached
    responses first. Raises InputError above MAX_PICTURES per source, and ServiceError on an outage.
    """
    tables: list[gpd.GeoDataFrame] = []
    with open_listing_cache(workspace) as cache:
        for name in {source.name for source in sources if refresh}:
            cache.delete_topic(name)
        for online_source in sources:
            with load_source_class(online_source.name)(cache, options) as source:
                table = _list_source(source, replace(query, dump_path=online_source.dump_path))
            for previous_table in tables:  # two files of a dump may overlap
                table = table[~table["picture_id"].isin(previous_table["picture_id"])]
            tables.append(table)
    return tables


def _list_source(source: PictureSource, query: ListingQuery) -> gpd.GeoDataFrame:
    all_records = list(islice(source.list_pictures(query), MAX_PICTURES + 1))
    if len(all_records) > MAX_PICTURES:
        raise InputError(
            f"{source.api_limits.name} has over {MAX_PICTURES:,} pictures in the search area. Pass "
            "a smaller `area` (`--area`) or a later `since` (`--since`)."
        )
    records = {
        f"{source.name}/{record['id']}": record for record in all_records if record.get("id")
    }
    rows = pd.DataFrame([_build_picture_row(name, records[name]) for name in sorted(records)])
    rows = conform_to_schema(
        rows.assign(source=source.name, taken_at=_parse_capture_times(rows)), _COLUMNS
    )
    rows = rows[rows["lon"].isna() | shapely.intersects_xy(query.area, rows["lon"], rows["lat"])]
    source.cache.put(
        "offers", {name: _build_download_entry(name, records[name]) for name in rows["picture_id"]}
    )
    source.cache.put("listed_with", {source.name: [source.url, asdict(source.options)]})
    if source.is_federated:
        renditions = (
            _get_smallest_rendition(record) for record in records.values() if record.get("sizes")
        )
        source.cache.put(
            "samples",
            {source.name: {rendition.server: vars(rendition) for rendition in renditions}},
        )
    return finalize_picture_table(rows.reset_index(drop=True), use_tracks=source.has_sequences)


def _build_picture_row(picture_id: str, record: PictureRecord) -> PictureRecord:
    row = {name: record[name] for name in _COLUMNS if record.get(name) is not None}
    size = record.get("size") or DEFAULT_SIZE_PX
    max_width_px = max((width for width, _ in record.get("sizes", [])), default=size[0])
    projection = row.setdefault("projection", "perspective")
    row.setdefault("hfov", compute_hfov_deg(projection, DEFAULT_FOCAL_35MM, *size))
    if not record.get("sizes"):
        row.setdefault("skip_reason", "no_file_on_offer")
    return row | {
        "picture_id": picture_id,
        "file_stamp": _compute_fingerprint(picture_id, record),
        "url": row["url"] if get_hostname(row.get("url", "")) else None,
        "width_px": max_width_px,
        "height_px": max(round(max_width_px * size[1] / size[0]), 1),
    }


def _compute_fingerprint(picture_id: str, record: PictureRecord) -> str:
    return "online:" + compute_digest([picture_id, record.get("version")])


def _build_download_entry(picture_id: str, record: PictureRecord) -> PictureRecord:
    entry = {name: record.get(name) for name in ("id", "sizes", "size")}
    return entry | {"stamp": _compute_fingerprint(picture_id, record)}


def _get_smallest_rendition(record: PictureRecord) -> Rendition:
    width_px, url = smallest = min(record["sizes"])
    return Rendition(record["id"], width_px, record["sizes"].index(smallest), url)


def _parse_capture_times(rows: pd.DataFrame) -> pd.Series:
    raw_values = rows.reindex(columns=["taken_at"])["taken_at"].astype("str")
    timestamps = pd.to_datetime(raw_values, format="ISO8601", utc=True, errors="coerce")
    # Unset clocks report 1970, and a few report dates in the next century.
    return timestamps.where((timestamps.dt.year != 1970) & timestamps.dt.year.between(1826, 2099))
