"""A workspace's map joined with the tables behind it, for pages, exports and the review."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow.compute as pc

from groundsight.classification.final_use import assign_confirmed_uses, assign_final_uses
from groundsight.classification.label_agreement import LABEL_COLUMNS
from groundsight.errors import InputError, WorkspaceError
from groundsight.evidence.base import BuildingPart, list_score_columns
from groundsight.io.fingerprints import compute_file_fingerprint
from groundsight.io.integrity import is_file_complete, translate_corruption_errors
from groundsight.io.parquet import read_batches, read_matching_rows
from groundsight.outputs.geopackage import (
    read_attribution,
    read_geopackage,
    read_geopackage_batches,
)
from groundsight.outputs.map_data import PICTURE_ATTRIBUTES, MapData
from groundsight.outputs.map_sampling import MapSampler
from groundsight.outputs.thumbnails import open_thumbnail_store
from groundsight.outputs.web.page import OwnPictures, write_map_page
from groundsight.outputs.web.subset import select_map_subset
from groundsight.pipeline.tables import read_classes
from groundsight.schemas import (
    ENCODED_VIEW_COLUMNS,
    PICTURE_COLUMNS,
    USE_COLUMNS,
    conform_to_schema,
)
from groundsight.workspace import TableStore, Workspace, layout, read_workspace_unlocked
from groundsight.workspace.directory import MAP_STAGE
from groundsight.workspace.votes import read_confirmed_uses

OSM_ATTRIBUTION = "© OpenStreetMap contributors, ODbL 1.0"
_VOTE_COLUMNS = [  # those that a confirmed use overwrites
    *("final_use", "final_use_source", "final_group", "final_confidence"),
    *("final_group_confidence", "mixed_use", "estimate_basis"),
]


def get_attribution(store: TableStore) -> str:
    """Return the credit for the workspace's footprints."""
    if store.get_stage_summary("objects")["from_osm"]:
        return OSM_ATTRIBUTION
    return f"Footprints: {Path(store.records['objects'].options['map_file']).name}"


def has_pictures(store: TableStore) -> bool:
    """Return whether the map was made with pictures. If not, it has no picture or view tables."""
    return "pictures" in store.records


def require_finished_map(workspace: Workspace) -> Path:
    """Return the path of map.gpkg. Raise InputError if it is stale or its tables are lost."""
    workspace.require_stage(MAP_STAGE, "classify")
    names = [layout.SCORES, layout.EVIDENCE] if has_pictures(workspace) else [layout.SCORES]
    tables = map(workspace.get_path, names)
    if not (workspace.is_stage_up_to_date(MAP_STAGE) and all(map(is_file_complete, tables))):
        raise InputError(
            f"The map in {workspace.root} is out of date or still being written: "
            "run `groundsight classify`, or wait until it has ended."
        )
    return workspace.get_path(layout.MAP)


def apply_votes(
    workspace: Workspace, confirmed_uses: Mapping[str, str], uses: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Return rows of map.gpkg with `confirmed_uses` in place of its own votes."""
    classes = read_classes(workspace)
    if not uses["final_use_source"].notna().any():  # a map of format version 1
        labels = uses.assign(
            label=uses["osm_label"], label_source=_read_label_sources(workspace, uses)
        )
        scores = pd.DataFrame(columns=list(classes.names), dtype=float)
        uses = assign_final_uses(labels, scores, classes)[uses.columns]
        uses["final_confidence"] = uses["confidence"].where(uses["final_use_source"] == "picture")
    elif (is_reviewed := uses["final_use_source"] == "review").any():
        ids = uses.loc[is_reviewed, "object_id"]
        is_requested = pc.field("object_id").isin(ids.array)
        path, columns = workspace.get_path(layout.PREDICTIONS), ["object_id", *_VOTE_COLUMNS]
        predictions = read_matching_rows(path, is_requested, columns).set_index("object_id")
        uses = uses.copy()
        uses.loc[is_reviewed, _VOTE_COLUMNS] = predictions.reindex(ids).set_axis(ids.index)
    return assign_confirmed_uses(uses, confirmed_uses, classes)


def _read_label_sources(workspace: Workspace, uses: pd.DataFrame) -> pd.Series:
    is_requested = pc.field("object_id").isin(uses["object_id"].array)
    path, columns = workspace.get_path(layout.OBJECTS), ["object_id", "label_source"]
    sources = read_matching_rows(path, is_requested, columns).set_index("object_id")["label_source"]
    return uses["object_id"].map(sources)


def read_map_data(workspace: Workspace, confirmed_uses: Mapping[str, str]) -> MapData:
    """Return the whole finished map, with `confirmed_uses` (by object_id) in place of its own."""
    path = require_finished_map(workspace)
    uses = apply_votes(workspace, confirmed_uses, read_geopackage(path))
    return _join_tables(workspace, uses, workspace.read_table(layout.ROADS), read_attribution(path))


def read_picture_uses(store: TableStore) -> pd.Series | None:
    """Return the class that street pictures alone favour, by object_id.

    Return None if there is no street evidence table, as in a workspace of format version 1.
    """
    path = store.get_path(layout.get_evidence_file("street"))
    if not path.exists():
        return None
    class_names = read_classes(store).names
    columns = list_score_columns(class_names)
    with translate_corruption_errors(store.root):
        is_whole = pc.field("part") == BuildingPart.WHOLE.value
        rows = read_matching_rows(path, is_whole, ["object_id", *columns]).set_index("object_id")
    return rows.set_axis(class_names, axis=1).idxmax(axis=1)


def read_finished_map_data(directory: Path) -> MapData:
    """Return the finished map without votes and without taking the workspace's lock."""
    with open_finished_map(directory) as workspace:
        return read_map_data(workspace, {})


@contextmanager
def open_finished_map(directory: Path) -> Iterator[Workspace]:
    """Yield a workspace with a finished map for reading, without taking its lock.

    Raises:
        WorkspaceError: A run changed the workspace while it was being read.
    """
    fingerprint = compute_file_fingerprint(directory / layout.MANIFEST)
    with translate_corruption_errors(directory):
        workspace = read_workspace_unlocked(directory)
        require_finished_map(workspace)
        yield workspace
    if compute_file_fingerprint(directory / layout.MANIFEST) != fingerprint:
        raise WorkspaceError(f"Another run is using {directory}: wait until it has ended.")


def read_use_batches(workspace: Workspace) -> Iterator[gpd.GeoDataFrame]:
    """Return the batches of the finished map, with the votes so far."""
    with_votes = partial(apply_votes, workspace, read_confirmed_uses(workspace.root))
    return map(with_votes, read_geopackage_batches(require_finished_map(workspace)))


def read_views(store: TableStore, condition: pc.Expression) -> pd.DataFrame:
    """Return the encoded views that satisfy `condition`, with their pictures' attributes."""
    columns = ["picture_id", "source", "author", "licence", "url", "taken_at", "indoor"]
    if not has_pictures(store):
        return conform_to_schema(pd.DataFrame(), PICTURE_COLUMNS | ENCODED_VIEW_COLUMNS)
    views = read_matching_rows(store.get_path(layout.EVIDENCE), condition)
    is_requested = pc.field("picture_id").isin(views["picture_id"].array)
    pictures = read_matching_rows(store.get_path(layout.PICTURES), is_requested, columns)
    views = views.drop(columns=columns[1:], errors="ignore")
    return views.merge(pictures, how="left", on="picture_id")


def write_web_map(
    store: TableStore, sampler: MapSampler, attribution: str, path: Path, own_pictures: OwnPictures
) -> None:
    """Write the web page at `path` for the map whose batches `sampler` has recorded."""
    uses, roads = select_map_subset(sampler, read_batches(store.get_path(layout.ROADS)))
    map_data = _join_tables(store, uses, roads, attribution)
    with open_thumbnail_store(store.root) as thumbnails:
        write_map_page(map_data, sampler.category_counts, thumbnails, path, own_pictures)


def _join_tables(
    store: TableStore, uses: gpd.GeoDataFrame, roads: gpd.GeoDataFrame, attribution: str
) -> MapData:
    def read_rows(table: str, ids: pd.Series, columns: list[str] | None = None) -> pd.DataFrame:
        with translate_corruption_errors(store.root):
            is_requested = pc.field(ids.name).isin(ids.array)
            return read_matching_rows(store.get_path(table), is_requested, columns)

    evidence = conform_to_schema(pd.DataFrame(), ENCODED_VIEW_COLUMNS)
    pictures = evidence.reindex(columns=PICTURE_ATTRIBUTES).astype(
        {name: PICTURE_COLUMNS[name] for name in PICTURE_ATTRIBUTES}
    )
    if has_pictures(store):
        evidence = read_rows(layout.EVIDENCE, uses["object_id"])
        pictures = read_rows(layout.PICTURES, evidence["picture_id"], PICTURE_ATTRIBUTES)
    return MapData(
        title=store.root.name,
        attribution=attribution,
        is_from_osm=store.get_stage_summary("objects")["from_osm"],
        is_synthetic="demo" in store.records,
        classes=read_classes(store),
        uses=uses.filter([*USE_COLUMNS, "geometry"]),  # pages omit the user's own columns
        labels=read_rows(layout.OBJECTS, uses["object_id"], ["object_id", *LABEL_COLUMNS]),
        scores=read_rows(layout.SCORES, uses["object_id"]),
        evidence=evidence,
        pictures=pictures,
        roads=roads,
    )
