"""Reading a workspace's results in Python. No function needs the lock or write permission."""

import logging
from collections.abc import Iterable
from contextlib import AbstractContextManager

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.compute as pc
from PIL import Image

from groundsight._typing import AnyPath
from groundsight.errors import InputError, PictureError
from groundsight.io.parquet import read_matching_rows
from groundsight.models.vector_store import open_vector_store
from groundsight.outputs.crops import check_crop_size, load_crops, load_thumbnail
from groundsight.outputs.thumbnails import THUMBNAIL_SIDE_PX
from groundsight.pipeline.finished_map import open_finished_map, read_use_batches, read_views
from groundsight.pipeline.tables import read_classes
from groundsight.schemas import conform_to_schema
from groundsight.workspace import Workspace, layout, recover_workspace

logger = logging.getLogger(__name__)

type ObjectIds = str | int | Iterable[str | int] | None

_EVIDENCE_COLUMNS = {
    **dict.fromkeys(["object_id", "modality", "row_type"], "str"),
    "is_accepted": "bool",
    "rank": "Int32",
    **dict.fromkeys(["picture_id", "source", "path", "author", "licence", "url"], "str"),
    "taken_at": "datetime64[us, UTC]",
    **dict.fromkeys(["distance_m", "bearing", "view_score", "visibility_score"], "float64"),
    **dict.fromkeys(["crop_key", "part"], "str"),
    "weight": "float64",
    "view_count": "Int32",
    "provenance": "str",
}
_VIEW_COLUMN_NAMES = {
    "counts": "is_accepted",
    "score": "view_score",
    "shows": "visibility_score",
    "key": "crop_key",
}


def read_uses(workspace: AnyPath) -> gpd.GeoDataFrame:
    """Return the finished map, as in map.gpkg, with the votes so far.

    Args:
        workspace: A workspace with a finished map.

    Returns:
        A row per building and site, in WGS 84.

    Raises:
        InputError: The map is out of date.
        WorkspaceError: `workspace` has no map, or a run changed it while it was being read.
    """
    with _open_map(workspace) as opened:
        return pd.concat(read_use_batches(opened), ignore_index=True)


def read_scores(workspace: AnyPath) -> pd.DataFrame:
    """Return the fused class scores of the objects that have evidence. Votes do not change them.

    Args:
        workspace: A workspace with a finished map.

    Returns:
        A column per class, indexed by `object_id`. Each row sums to 1.

    Raises:
        InputError: The map is out of date.
        WorkspaceError: `workspace` has no map, or a run changed it while it was being read.
    """
    with _open_map(workspace) as opened:
        return opened.read_table(layout.SCORES).set_index("object_id")


def read_evidence(
    workspace: AnyPath, object_ids: ObjectIds = None, *, embeddings: bool = False
) -> pd.DataFrame:
    """Return the evidence behind each object. docs/reference.md defines the columns.

    Args:
        workspace: A workspace with a finished map.
        object_ids: One id or several. By default, all objects.
        embeddings: Add the column `embedding`, with the float32 vector of each view's crop.

    Returns:
        For each object, a row per encoded view (`row_type` "view"), accepted or not, and a row
        with the class scores of each modality (`row_type` "scores").

    Raises:
        InputError: The map is out of date.
        WorkspaceError: `workspace` has no map, or a run changed it while it was being read.
    """
    condition = _match_object_ids(object_ids)
    with _open_map(workspace) as opened:
        score_columns = [f"score:{name}" for name in read_classes(opened).names]
        schema = _EVIDENCE_COLUMNS | dict.fromkeys(score_columns, "float64")
        views = read_views(opened, condition).rename(columns=_VIEW_COLUMN_NAMES)
        tables = [views.assign(modality="street", row_type="view")]
        tables += [_read_modality(opened, name, condition) for name in _list_modalities(opened)]
        table = pd.concat(conform_to_schema(rows, schema)[list(schema)] for rows in tables)
        table = table.sort_values(["object_id", "modality", "rank"], ignore_index=True)
        if embeddings:
            table["embedding"] = _read_embeddings(opened, table["crop_key"])
    return table


def read_crop(
    workspace: AnyPath, object_id: str | int, rank: int | None = None, *, size_px: int | None = None
) -> Image.Image:
    """Return the square RGB crop of one view of an object. Nothing is downloaded.

    Args:
        workspace: A workspace with a finished map.
        object_id: The object.
        rank: The `rank` of a view in `read_evidence`. By default, the best accepted view.
        size_px: The side at which to crop the picture. By default, or if the picture is missing
            or has changed, the stored thumbnail of at most 224 pixels is returned.

    Returns:
        The crop.

    Raises:
        InputError: The object has no such view, or the map is out of date.
        PictureError: Neither the picture nor the thumbnail is available.
        WorkspaceError: `workspace` has no map, or a run changed it while it was being read.
    """
    if size_px is not None:
        check_crop_size(size_px)
    with _open_map(workspace) as opened:
        views = read_views(opened, _match_object_ids(object_id)).sort_values("rank")
    if views.empty:
        raise InputError(
            f"`object_id` {object_id!r} has no view in {opened.root}: "
            "choose an object with `n_views` above 0 in read_uses()."
        )
    view = views[views["counts"] if rank is None else views["rank"] == rank][:1]
    if view.empty:
        problem = "no accepted view" if rank is None else f"no view with `rank` {rank!r}"
        ranks = ", ".join(views["rank"].astype("str"))
        raise InputError(f"`object_id` {object_id!r} has {problem}: set `rank` to one of {ranks}.")
    key = view["key"].iloc[0]
    if size_px is None and (thumbnail := load_thumbnail(opened.root, key)):
        return thumbnail
    crop = load_crops(opened.root, size_px or THUMBNAIL_SIDE_PX, view).get(key)
    if crop is None:
        raise PictureError(view["path"].fillna(view["picture_id"]).iloc[0], "file_missing")
    if size_px and crop.width != size_px:
        logger.warning("The picture of %r is unavailable: returning its thumbnail.", object_id)
    return crop


def _open_map(workspace: AnyPath) -> AbstractContextManager[Workspace]:
    return open_finished_map(recover_workspace(workspace).root)


def _match_object_ids(object_ids: ObjectIds) -> pc.Expression:
    if object_ids is None:
        return pc.scalar(True)
    is_single = isinstance(object_ids, str) or not isinstance(object_ids, Iterable)
    ids = pd.Series([object_ids] if is_single else list(object_ids), dtype=object)  # type: ignore[arg-type]
    return pc.field("object_id").isin(ids.astype("str").array)


def _list_modalities(workspace: Workspace) -> list[str]:
    """Return the evidence tables that the map was fused from, not those of earlier runs."""
    stages = workspace.records["classify"].inputs if "classify" in workspace.records else {}
    names = (name for stage in stages for name in workspace.records[stage].outputs)
    return list(filter(layout.is_evidence_file, names))


def _read_modality(workspace: Workspace, table: str, condition: pc.Expression) -> pd.DataFrame:
    rows = read_matching_rows(workspace.get_path(table), condition)
    scores = np.exp(rows.filter(regex="^log_p:"))
    scores.columns = scores.columns.str.replace("log_p:", "score:", n=1)
    return rows.join(scores).assign(row_type="scores", is_accepted=True)


def _read_embeddings(workspace: Workspace, keys: pd.Series) -> pd.Series:
    path, vectors = workspace.get_path(layout.EMBEDDINGS), {}
    if path.exists():
        with open_vector_store(path) as store:
            vectors = store.get(keys.dropna().unique())
    return pd.Series([vectors.get(key) for key in keys], keys.index, object)
