"""map.html: the map, its evidence and MapLibre in one file that needs no server."""

import gzip
import logging
from collections.abc import Iterator
from enum import Enum, auto
from itertools import batched
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from groundsight.io.atomic_write import write_atomically
from groundsight.outputs.map_data import MapData
from groundsight.outputs.symbology import CATEGORY_COLUMNS, CategoryCounts, DisplayStatus
from groundsight.outputs.templates import ASSETS_DIRECTORY, encode_base64
from groundsight.outputs.thumbnails import ThumbnailStore
from groundsight.outputs.web.html_bundle import render_html_bundle, serialize_script_json
from groundsight.outputs.web.payload import (
    JsonObject,
    build_count_records,
    build_map_metadata,
    build_object_cards,
    build_view_records,
    compute_road_attributes,
    convert_to_records,
    serialize_geometries,
)
from groundsight.outputs.web.side_files import write_side_directory

logger = logging.getLogger(__name__)

MAX_EMBEDDED_BYTES = 15_000_000  # crops beyond this size are written to a side directory
_CARDS_PER_BLOCK, _CARD_BATCH_SIZE = 500, 10_000


class OwnPictures(Enum):
    """The handling of private pictures, including their names, dates and camera positions."""

    OMIT = auto()
    SIDE_FILES = auto()
    EMBED_OUTDOOR = auto()


def write_map_page(
    map_data: MapData,
    counts: CategoryCounts,
    thumbnails: ThumbnailStore,
    path: Path,
    own_pictures: OwnPictures,
) -> None:
    """Write the objects in `map_data` to the HTML page `path`.

    `map_data` may be a subset of the map, whereas `counts` covers the whole map. Openly licensed
    crops are embedded, restricted pictures are linked, and `own_pictures` governs private ones.
    """
    attributes, views = map_data.compute_display_attributes(), map_data.accepted_views
    withheld = views["private"]
    if own_pictures is OwnPictures.EMBED_OUTDOOR:
        withheld = withheld & map_data.find_indoor_views()
        _warn_indoor_withheld(map_data, int(withheld.sum()), path)
    if own_pictures is not OwnPictures.OMIT:
        _warn_restricted_licences(views, path)

    page_views = views[views["shareable"] & ~withheld]
    thumbnails.generate_missing(page_views)
    crop_directory = path.with_name(f"{path.stem}-crops")
    embedded, overflow_keys = _partition_crops(page_views, thumbnails)
    write_side_directory(crop_directory, overflow_keys, thumbnails)

    own_directory_name = None
    if own_pictures is OwnPictures.SIDE_FILES:
        own_directory = path.with_name(f"{path.stem}-own-pictures")
        private_views = views[views["shareable"] & withheld]
        thumbnails.generate_missing(private_views)
        scripts = _generate_view_scripts(map_data)
        write_side_directory(own_directory, private_views["key"].unique(), thumbnails, scripts)
        own_directory_name = own_directory.name if withheld.any() else None

    data = {
        **build_map_metadata(map_data, attributes),
        "tally": _build_full_map_counts(map_data, attributes, counts),
        "leftOut": counts.total() - len(attributes),
        "cardsABlock": _CARDS_PER_BLOCK,
        "cropFolder": crop_directory.name if overflow_keys else None,
        "ownDirectory": own_directory_name,
        "objects": _convert_to_column_lists(attributes.join(map_data.uses[["object_id", "name"]])),
        "roads": _convert_to_column_lists(compute_road_attributes(map_data.roads)),
    }
    html = render_html_bundle(
        ASSETS_DIRECTORY / "page.html",
        [ASSETS_DIRECTORY / "page.js"],
        [],
        has_side_scripts=own_directory_name is not None,
        title=map_data.title,
        blocks={
            "data": serialize_script_json(data),
            "shapes": serialize_geometries(map_data.uses.geometry.to_numpy()),
            "anchors": serialize_script_json(map_data.centre_coordinates.round(6).tolist()),
            "roads": serialize_geometries(map_data.roads.geometry.to_numpy()),
        },
    )
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as page,
    ):
        page.write(html)
        _write_evidence(page, map_data, embedded, withheld)


def _warn_indoor_withheld(map_data: MapData, view_count: int, path: Path) -> None:
    if view_count and "room_score" not in map_data.evidence:
        logger.warning(
            "%s omits your own pictures, because the evidence has no `room_score` column. "
            "Run `groundsight classify`, then export again.",
            path.name,
        )
    elif view_count:
        logger.warning("%s omits %d crops of indoor pictures.", path.name, view_count)


def _warn_restricted_licences(views: pd.DataFrame, path: Path) -> None:
    if restricted_count := int((views["private"] & ~views["shareable"]).sum()):
        logger.warning(
            "%s omits %d crops of your pictures, whose licence is restrictive or unknown. "
            "If they are your own, list them in a table with the licence 'own'.",
            *(path.name, restricted_count),
        )


def _build_full_map_counts(
    map_data: MapData, attributes: pd.DataFrame, counts: CategoryCounts
) -> list[JsonObject]:
    """Return the whole map's category counts for the legend.

    Confirmed objects are recounted from `attributes`, which includes all of them: only `MapData`
    compares a confirmed use with the label.
    """
    table = pd.DataFrame(list(counts), columns=CATEGORY_COLUMNS).assign(count=list(counts.values()))
    table = table.assign(use=map_data.class_styles.index.get_indexer(table["use"]))
    return [
        *convert_to_records(table[table["status"] != DisplayStatus.CONFIRMED]),
        *build_count_records(attributes[attributes["status"] == DisplayStatus.CONFIRMED]),
    ]


def _partition_crops(
    views: pd.DataFrame, thumbnails: ThumbnailStore
) -> tuple[dict[str, bytes], list[str]]:
    """Return the crops to embed, by key, and the keys that exceed `MAX_EMBEDDED_BYTES`.

    Every object's best crop has priority over any object's second crop.
    """
    view_rank = views.groupby("row").cumcount().sort_values(kind="stable")
    keys = views.loc[view_rank.index, "key"].unique().tolist()
    embedded, remaining_bytes = dict[str, bytes](), MAX_EMBEDDED_BYTES
    for index, key in enumerate(keys):
        if webp := thumbnails.get(key):
            remaining_bytes -= len(webp)
            if remaining_bytes < 0:
                return embedded, keys[index:]
            embedded[key] = webp
    return embedded, []


def _generate_view_scripts(map_data: MapData) -> Iterator[tuple[str, str]]:
    """Yield a script's file name and text for each card block that has private views.

    A file:// page can load scripts, but cannot fetch JSON.
    """
    rows = map_data.accepted_views.loc[map_data.accepted_views["private"], "row"].drop_duplicates()
    for block_index, block_rows in rows.groupby(rows // _CARDS_PER_BLOCK):
        by_row = build_view_records(map_data, block_rows.to_numpy())
        by_object_id = [(map_data.object_index[row], views) for row, views in by_row.items()]
        yield f"views-{block_index}.js", f"addOwnViews({serialize_script_json(by_object_id)});\n"


def _write_evidence(
    page: TextIO, map_data: MapData, crops: dict[str, bytes], withheld: pd.Series
) -> None:
    """Append the cards and crops. They follow the scripts, so they do not delay the map."""

    def write_block(name: str, content: bytes) -> None:
        page.write(f'<script type="text/plain" id="{name}">{encode_base64(content)}</script>\n')

    row_batches = batched(range(len(map_data.uses)), _CARD_BATCH_SIZE)
    all_cards = (
        card
        for rows in row_batches
        for card in build_object_cards(map_data, np.array(rows), withheld)
    )
    for index, cards in enumerate(batched(all_cards, _CARDS_PER_BLOCK)):
        write_block(
            f"cards-{index}", gzip.compress(serialize_script_json(cards).encode(), 4, mtime=0)
        )
    for key, webp in crops.items():
        write_block(f"crop-{key}", webp)
    page.write("</body></html>\n")


def _convert_to_column_lists(table: pd.DataFrame) -> dict[str, list[object]]:
    return {name: table[name].to_numpy(object, na_value=None).tolist() for name in table}
