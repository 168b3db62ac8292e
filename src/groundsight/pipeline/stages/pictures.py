"""The `pictures` stage: list the pictures of all sources with their cameras."""

from pathlib import Path

import pandas as pd
import shapely

from groundsight.errors import InputError
from groundsight.io.fingerprints import MISSING_FINGERPRINT, compute_picture_fingerprint
from groundsight.pictures.reader import apply_date_filter, read_pictures
from groundsight.pictures.sources import OnlineSource, resolve_sources
from groundsight.pipeline.fingerprints import (
    create_missing_source_error,
    fingerprint_table_pictures,
)
from groundsight.pipeline.link_diagnostics import require_usable_pictures
from groundsight.pipeline.stage import StageContext
from groundsight.workspace import Summary, layout


def write_picture_list(context: StageContext) -> Summary:
    """Write one row per picture. Online sources are listed, but nothing is downloaded."""
    sourcing = context.options.sourcing
    previous = context.records.get("pictures")
    for path, fingerprint in context.fingerprints.items():
        was_read = previous and path in previous.fingerprints and not path.startswith("#")
        if was_read and fingerprint == MISSING_FINGERPRINT:
            raise create_missing_source_error(path, context.root)
    sources = resolve_sources(context.options.picture_sources)
    paths = [source for source in sources if isinstance(source, Path)]
    online_sources = [source for source in sources if isinstance(source, OnlineSource)]
    tables = _list_online_pictures(context, online_sources) if online_sources else []
    if paths or not online_sources:
        tables.append(_read_local_pictures(paths, tables))
    pictures = apply_date_filter(pd.concat(tables, ignore_index=True), sourcing)
    if pictures.empty and online_sources:
        dates = " and dates" if sourcing.since or sourcing.until else ""
        names = " or ".join(source.name for source in online_sources)
        raise InputError(
            f"No pictures of this area{dates} are on {names}: "
            "widen the search, try another source, or list again with --refresh."
        )
    require_usable_pictures(pictures)
    context.write_table(layout.PICTURE_LIST, pictures)
    context.fingerprints.update(fingerprint_table_pictures(context))
    return {
        "pictures": len(pictures),
        "usable": int(pictures["skip_reason"].isna().sum()),
        "without_heading": len(pictures.query("skip_reason.isna() and heading.isna()")),
        "headings_from_travel": count_track_headings(pictures),
        "sources": pictures["source"].value_counts().to_dict(),
        "skipped": pictures["skip_reason"].value_counts().to_dict(),
    }


def count_track_headings(pictures: pd.DataFrame) -> int:
    """Return how many usable pictures have the direction of travel as their heading."""
    return int((pictures["skip_reason"].isna() & (pictures["heading_source"] == "track")).sum())


def _read_local_pictures(paths: list[Path], online_tables: list[pd.DataFrame]) -> pd.DataFrame:
    pictures = read_pictures(*paths)
    fingerprints = pictures["path"].map(compute_picture_fingerprint, na_action="ignore")
    pictures["file_stamp"] = fingerprints.astype("str")
    pictures["skipped_by"] = pd.Series(index=pictures.index, dtype="str")
    for online_table in online_tables:  # a table of downloads may repeat a service's ids
        is_duplicate = pictures["picture_id"].isin(online_table["picture_id"])
        pictures.loc[is_duplicate, "picture_id"] += "#local"
    return pictures


def _list_online_pictures(context: StageContext, sources: list[OnlineSource]) -> list[pd.DataFrame]:
    from groundsight.objects import read_roads
    from groundsight.pictures.services import listing
    from groundsight.pictures.services.base import ListingQuery, load_source_class

    options = context.options
    for source in sources:
        load_source_class(source.name).check_access(options.sourcing)

    def get_object_options() -> Summary:
        if layout.OBJECTS not in context.inputs:
            raise InputError(
                "This search needs the objects of a whole area: run `groundsight objects` first, "
                "or give `area` (--area)."
            )
        return context.records["objects"].options

    def read_map() -> tuple[pd.DataFrame, pd.DataFrame]:
        roads = read_roads(get_object_options()["map_file"], within=search_area)
        return context.read_table(layout.OBJECTS), roads

    area = shapely.from_wkb(options.picture_area or get_object_options()["area"])
    area = area or listing.compute_covering_area(context.read_table(layout.OBJECTS))
    search_area = listing.compute_search_area(area)
    query = ListingQuery(search_area, *options.sourcing.date_range, read_map)
    directory = context.get_output_path(layout.LISTINGS).parent
    return listing.list_sources(directory, sources, query, options.sourcing, context.is_forced)
