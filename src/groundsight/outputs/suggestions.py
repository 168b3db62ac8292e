"""Export of uses that contradict or are missing from OpenStreetMap as a MapRoulette challenge."""

import json
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import strip_directories
from groundsight.outputs.map_data import MapData
from groundsight.outputs.symbology import DisplayStatus, LabelAgreement, get_confidence_note
from groundsight.outputs.web.payload import convert_to_records

_REASONS = {LabelAgreement.DISAGREES: "disagrees", LabelAgreement.UNLABELLED: "unlabelled"}


def write_suggestions(
    map_data: MapData,
    path: Path,
    *,
    min_confidence: float,
    restricted_vote_ids: Collection[str],
    mislinked_ids: Collection[str],
    picture_uses: pd.Series | None = None,
) -> dict[str, int]:
    """Write one GeoJSON task per object, and return the counts of written and withheld tasks.

    An object qualifies if its use is confirmed or has at least `min_confidence`, and its label
    differs or is missing. It is withheld if a view has a restrictive licence, if it is in
    `restricted_vote_ids` (votes were cast on such pictures), or if it is unconfirmed and in
    `mislinked_ids` (all voters reported that the crop shows another building or none).

    `picture_uses` holds, by object id, the class that the pictures favour without map context. An
    unconfirmed use must equal it. None means that `use` comes from pictures alone.

    Raise `InputError` if `path` has no GeoJSON suffix or the objects are not from OpenStreetMap.
    """
    if path.suffix.lower() not in (".geojson", ".json"):
        raise InputError(
            f"Cannot write suggestions to '{path.name}': MapRoulette reads GeoJSON. "
            "Use the suffix .geojson."
        )
    if not map_data.is_from_osm:
        raise InputError(
            "Suggestions require OpenStreetMap objects, but this map uses custom footprints. "
            "Create the map with `osm` (`--osm`)."
        )
    attributes = map_data.compute_display_attributes()
    ids, views = map_data.uses["object_id"], map_data.accepted_views
    confirmed = attributes["status"] == DisplayStatus.CONFIRMED
    eligible = attributes["check"].isin(list(_REASONS)) & map_data.compute_osm_id_mask(ids)
    is_supported = map_data.uses["confidence"] >= min_confidence
    if picture_uses is not None:
        is_supported &= ids.map(picture_uses) == map_data.uses["use"]
    eligible &= confirmed | is_supported
    # A use is pooled over all of an object's views, so one restricted view excludes the object.
    restricted = ids.isin(views.loc[~views["shareable"], "object_id"]) | ids.isin(
        restricted_vote_ids
    )
    mislinked = ids.isin(mislinked_ids) & ~confirmed & ~restricted
    rows = np.flatnonzero(eligible & ~restricted & ~mislinked)
    tasks = _build_task_table(map_data, rows, attributes.iloc[rows])
    geometries = shapely.to_geojson(
        shapely.orient_polygons(map_data.uses.geometry.to_numpy()[rows])
    )
    challenge = {
        "type": "FeatureCollection",
        "description": f"{get_confidence_note(map_data.uses)} {map_data.attribution}",
        "features": [
            {
                "type": "Feature",
                "id": task["@id"],
                "properties": task,
                "geometry": json.loads(geometry),
            }
            for task, geometry in zip(convert_to_records(tasks), geometries, strict=True)
        ],
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(challenge, ensure_ascii=False), encoding="utf-8")
    return {
        "suggestions": len(tasks),
        **{reason: int((tasks["reason"] == reason).sum()) for reason in _REASONS.values()},
        "withheld_for_licence": int((eligible & restricted).sum()),
        "withheld_by_voters": int((eligible & mislinked).sum()),
    }


def _build_task_table(
    map_data: MapData, rows: np.ndarray, attributes: pd.DataFrame
) -> pd.DataFrame:
    uses = map_data.uses.iloc[rows]
    confirmed = attributes["status"] == DisplayStatus.CONFIRMED
    public_views = map_data.accepted_views[~map_data.accepted_views["private"]]
    best_views = public_views.drop_duplicates("row").set_index("row").reindex(rows)
    file_names = best_views["picture_id"].map(strip_directories, "ignore").astype("str")
    return pd.DataFrame(
        {
            "@id": uses["object_id"],  # MapRoulette opens this id in the OSM editor
            "name": uses["name"],
            "reason": attributes["check"].map(_REASONS),
            "suggested_use": uses["confirmed_use"].fillna(uses["use"]),
            "osm_label": uses["osm_label"],
            "basis": np.where(confirmed, "votes", "model"),
            "confidence": uses["confidence"].mask(confirmed).round(2),
            "confidence_kind": uses["confidence_kind"].mask(confirmed),
            "picture": best_views["url"].fillna(file_names),
            "picture_date": best_views["taken_at"].dt.strftime("%Y-%m-%d"),
            "credits": uses["credits"],
        }
    )
