"""From class scores to the rows of the map's layer `uses`."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from groundsight.classification.final_use import assign_final_uses, assign_floor_areas
from groundsight.classification.label_agreement import compute_label_agreement
from groundsight.evidence.base import BuildingPart
from groundsight.schemas import OBJECT_COLUMNS, USE_COLUMNS, conform_to_schema
from groundsight.taxonomy import ClassSet

_ATTRIBUTE_COLUMNS = ["object_id", "view_count", "provenance", "date"]


def build_predictions(
    objects: gpd.GeoDataFrame,
    scores: pd.DataFrame,
    evidence: pd.DataFrame,
    classes: ClassSet,
    confidence_kind: str,
    estimated_levels: pd.Series,
) -> gpd.GeoDataFrame:
    """Return the USE_COLUMNS and the user's own columns for each object.

    `status`, `confirmed_use` and `unseen_reason` are left null.

    Args:
        objects: A batch of the objects table.
        scores: A row per object_id and a column per class, from `fuse_evidence`.
        evidence: The rows behind `scores`. Only an object that a picture shows gets a `use`.
        classes: The class set of the scores and of the objects' labels.
        confidence_kind: "score" or "probability".
        estimated_levels: The levels to use where the map gives none, by object_id.
    """
    rows = evidence.loc[evidence["part"] == BuildingPart.WHOLE, _ATTRIBUTE_COLUMNS]
    has_views = rows["view_count"] > 0
    predictions = _predict_seen_objects(scores, rows[has_views]).reindex(objects["object_id"])
    uses = objects.assign(**predictions.set_axis(objects.index))
    uses = assign_floor_areas(assign_final_uses(uses, scores, classes), estimated_levels)
    bases = rows[~has_views].drop_duplicates("object_id").set_index("object_id")["provenance"]
    bases = bases.reindex(uses["object_id"]).set_axis(uses.index)
    uses = uses.assign(
        n_views=uses["n_views"].fillna(0),
        estimate_basis=bases.where(uses["final_use_source"] == "context"),
        osm_label=uses["label"],
        agrees_with_osm=compute_label_agreement(uses["use"], uses, classes),
        confidence_kind=confidence_kind,
    )
    user_columns = [name for name in objects if name not in [*OBJECT_COLUMNS, "geometry"]]
    return conform_to_schema(uses, USE_COLUMNS)[[*USE_COLUMNS, *user_columns, "geometry"]]


def _predict_seen_objects(scores: pd.DataFrame, seen_rows: pd.DataFrame) -> pd.DataFrame:
    """Return the two best classes and the pictures' attributes, by object_id of `seen_rows`."""
    view_counts = seen_rows.groupby("object_id", sort=False)["view_count"].max()
    seen_scores = scores.reindex(view_counts.index).dropna()
    # A single class needs a second column to rank.
    padded = np.pad(seen_scores.to_numpy(float), [(0, 0), (0, 1)])
    ranking = np.argsort(-padded, axis=1, kind="stable")[:, :2]
    top_scores = np.take_along_axis(padded, ranking, axis=1)
    names = pd.array(scores.columns, "str")
    newest = seen_rows.sort_values("date", ascending=False).drop_duplicates("object_id")
    return pd.DataFrame(
        {
            "use": names.take(ranking[:, 0]),
            "confidence": top_scores[:, 0],
            "second_use": names.take(
                np.where(top_scores[:, 1] > 0, ranking[:, 1], -1), allow_fill=True
            ),
            "n_views": view_counts,
            "credits": _join_credits(seen_rows),
            "picture_date": newest.set_index("object_id")["date"],
        },
        index=seen_scores.index,
    )


def _join_credits(seen_rows: pd.DataFrame) -> pd.Series:
    """Return the distinct credits of each object's modalities, joined by semicolons."""
    rows = pa.table(seen_rows[["object_id", "provenance"]].dropna().drop_duplicates())
    lists = rows.group_by("object_id", use_threads=False).aggregate([("provenance", "list")])
    separator = pa.scalar("; ", rows["provenance"].type)
    credits = pc.binary_join(lists["provenance_list"], separator)
    return pd.Series(credits, pd.Index(lists["object_id"], "str"), "str")


def assign_status(predictions: gpd.GeoDataFrame, min_confidence: float) -> gpd.GeoDataFrame:
    """Return `predictions` with `status`: unseen, uncertain below `min_confidence`, or mapped."""
    conditions = [predictions["use"].isna(), predictions["confidence"] < min_confidence]
    status = np.select(conditions, ["unseen", "uncertain"], "mapped")
    return predictions.assign(status=pd.Series(status, predictions.index, "str"))
