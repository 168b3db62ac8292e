"""JSON payloads that describe the map and its objects to map.html and the review app."""

from collections import defaultdict
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from groundsight._typing import FloatArray
from groundsight.classification.final_use import assign_confirmed_uses
from groundsight.geometry.geodesy import wrap_angle_deg
from groundsight.outputs.map_data import MapData
from groundsight.outputs.map_sampling import unwrap_antimeridian
from groundsight.outputs.symbology import (
    CATEGORY_COLUMNS,
    UNSEEN_FILL,
    UNSEEN_OUTLINE,
    compute_tint,
    compute_tint_outline,
    find_extent_objects,
    floor_to_percent,
    get_confidence_kind,
    get_confidence_note,
    get_road_widths_m,
)
from groundsight.schemas import compute_membership_mask

type JsonObject = dict[str, Any]
type RowIndices = NDArray[np.intp]

_MAX_LISTED_USES = 4
_MERCATOR_LIMIT_DEG = 85.0511


def build_map_metadata(map_data: MapData, attributes: pd.DataFrame) -> JsonObject:
    """Return the title, classes and initial bounds. `attributes` are the display attributes."""
    in_extent = find_extent_objects(attributes)
    focus_rows = np.flatnonzero(in_extent) if in_extent.any() else np.arange(len(attributes))
    lon, lat = map_data.centre_coordinates[focus_rows].T
    lon = lon[0] + wrap_angle_deg(lon - lon[0])
    applies_to = {use_class.name: use_class.applies_to for use_class in map_data.classes.classes}
    return {
        "title": map_data.title,
        "attribution": map_data.attribution,
        "fromOsm": map_data.is_from_osm,
        "confidenceKind": get_confidence_kind(map_data.uses),
        "confidenceNote": get_confidence_note(map_data.uses),
        "unseen": {"fill": UNSEEN_FILL, "outline": UNSEEN_OUTLINE},
        "classes": [
            {
                "name": name,
                "title": title,
                "colour": colour,
                "tint": compute_tint(colour),
                "tintOutline": compute_tint_outline(colour),
                "kinds": applies_to.get(name, ()),
            }
            for name, title, colour in map_data.class_styles.itertuples()
        ],
        "seen": int(attributes["seen"].sum()),
        "bounds": [lon.min(), lat.min(), lon.max(), lat.max()],
    }


def build_count_records(attributes: pd.DataFrame) -> list[JsonObject]:
    """Return the object count per combination of display `attributes`, for the legend."""
    return convert_to_records(attributes.value_counts(CATEGORY_COLUMNS).reset_index(name="count"))


def compute_road_attributes(roads: pd.DataFrame) -> pd.DataFrame:
    """Return each road's `width` in whole metres, its `name`, and `rail` (0 or 1)."""
    attributes = {
        "width": get_road_widths_m(roads["highway"]).round().astype(int),
        "name": roads["name"],
    }
    return pd.DataFrame(attributes, roads.index).assign(
        rail=(roads["highway"] == "rail").astype(int)
    )


def build_object_cards(
    map_data: MapData, rows: RowIndices, withheld: pd.Series | None = None
) -> list[JsonObject]:
    """Return the detail card of each object at `rows`. For `withheld`, see `build_view_records`."""
    uses = map_data.uses.iloc[rows]
    # A live vote has updated only `confirmed_use`.
    votes = uses.dropna(subset="confirmed_use").set_index("object_id")["confirmed_use"]
    uses = assign_confirmed_uses(uses, votes.to_dict(), map_data.classes)
    is_obstructed = uses["use"].isna() & map_data.encoded_view_mask[rows]
    table = pd.DataFrame(
        {
            "id": uses["object_id"],
            "name": uses["name"],
            "kind": uses["kind"],
            "label": uses["osm_label"],
            "otherLabels": uses["other_labels"],
            "inOsm": map_data.compute_osm_id_mask(uses["object_id"]) & (not map_data.is_synthetic),
            # Maps of format version 1 have no `unseen_reason`.
            "unseenReason": uses["unseen_reason"].mask(
                is_obstructed & uses["unseen_reason"].isna(), "obstructed"
            ),
            "pictureUse": uses["use"],
            "picturePercent": _convert_to_percent(uses["confidence"]),
            "group": uses["final_group"],
            "groupPercent": _convert_to_percent(uses["final_group_confidence"]),
            "basis": uses["estimate_basis"],
            "groundFloorUse": uses["ground_floor_use"],
            "levels": uses["levels"].round(1),
            "levelsSource": uses["levels_source"],
            "footprintAreaM2": uses["footprint_area_m2"].round().astype("Int64"),
            "floorAreaM2": uses["floor_area_m2"].round().astype("Int64"),
        }
    ).join(map_data.compute_display_attributes(rows))
    is_predicted = uses["use"].notna() | (uses["final_use_source"] == "context")
    ranked = _rank_object_uses(map_data, uses.loc[is_predicted, "object_id"])
    views = build_view_records(map_data, rows, withheld)
    return [
        {**card, "row": row, "uses": ranked[card["id"]], "views": views[row]}
        for row, card in zip(rows.tolist(), convert_to_records(table), strict=True)
    ]


def _convert_to_percent(fractions: pd.Series) -> pd.Series:
    return pd.Series(floor_to_percent(fractions), fractions.index).astype("Int64")


def _rank_object_uses(map_data: MapData, object_ids: pd.Series) -> dict[str, list[tuple[str, int]]]:
    scores = map_data.scores[compute_membership_mask(map_data.scores["object_id"], object_ids)]
    scores = scores.set_index("object_id")
    values = scores.to_numpy(float)
    order = np.argsort(-values, axis=1, kind="stable")[:, :_MAX_LISTED_USES]
    names = scores.columns.to_numpy(object)[order].tolist()
    percentages = floor_to_percent(np.take_along_axis(values, order, axis=1)).astype(int).tolist()
    ranked: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for object_id, *pairs in zip(scores.index.tolist(), names, percentages, strict=True):
        ranked[object_id] = [pair for pair in zip(*pairs, strict=True) if pair[1]]
    return ranked


def build_view_records(
    map_data: MapData, rows: RowIndices, withheld: pd.Series | None = None
) -> dict[int, list[JsonObject]]:
    """Return each view's crop key, credit and sight line, grouped by object row.

    `withheld` is a mask over `map_data.accepted_views`. Masked views become `{"withheld": True}`.
    """
    views = map_data.accepted_views[map_data.accepted_views["row"].isin(rows)]
    # Publish only file names: directory names may reveal private information.
    local_paths = views.loc[views["url"].isna(), "path"].dropna()
    file_names = {path: PureWindowsPath(path).name for path in local_paths.unique()}
    table = views[["key", "author", "licence", "url", "shareable", "private"]].assign(
        file=local_paths.map(file_names.get),
        date=views["taken_at"].dt.strftime("%Y-%m-%d"),
        lon=views["lon"].round(6),
        lat=views["lat"].round(6),
        bearing=views["bearing"].mask(views["inside"]).round(1),
        spread=(views["to_deg"] - views["from_deg"]).round(1),
        distance=views["typical_distance_m"].round(1),
    )
    by_row: dict[int, list[JsonObject]] = defaultdict(list)
    mask = np.zeros(len(views), bool) if withheld is None else withheld[views.index]
    for row, view, is_withheld in zip(
        views["row"].tolist(), convert_to_records(table), mask, strict=True
    ):
        by_row[row].append({"withheld": True} if is_withheld else view)
    return by_row


def serialize_geometries(geometries: np.ndarray) -> str:
    """Return a JSON array of GeoJSON geometries, rounded to 6 decimals (about 0.1 m)."""
    rounded = shapely.transform(unwrap_antimeridian(geometries), lambda lon_lat: lon_lat.round(6))
    return f"[{','.join(shapely.to_geojson(rounded))}]"


def convert_to_records(table: pd.DataFrame) -> list[JsonObject]:
    """Return one dict per row, omitting null values."""
    names = list(table.columns)
    columns = [table[name].to_numpy(object, na_value=None).tolist() for name in names]
    return [
        {name: value for name, value in zip(names, row, strict=True) if value is not None}
        for row in zip(*columns, strict=True)
    ]


def project_to_web_mercator(lon_lat: FloatArray) -> FloatArray:
    """Return Web Mercator coordinates in the unit square, with the origin at the top left."""
    lat = np.radians(lon_lat[:, 1].clip(-_MERCATOR_LIMIT_DEG, _MERCATOR_LIMIT_DEG))
    return np.column_stack([lon_lat[:, 0] / 360 + 0.5, 0.5 - np.arcsinh(np.tan(lat)) / (2 * np.pi)])
