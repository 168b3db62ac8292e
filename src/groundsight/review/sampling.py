"""Selection and ordering of the objects to review."""

import numpy as np
import pandas as pd

from groundsight.outputs.map_data import MapData
from groundsight.outputs.web.payload import RowIndices


def select_review_candidates(map_data: MapData) -> pd.DataFrame:
    """Return the objects that have an accepted view, with the `label` to vote on.

    `label` is the OSM label if it is in the class set, else the predicted use.
    """
    uses = map_data.uses[map_data.uses.index.isin(map_data.accepted_views["row"])]
    columns = ["object_id", "kind", "use", "confidence", "agrees_with_osm", "other_labels"]
    osm_label = uses["osm_label"].where(uses["osm_label"].isin(map_data.classes.names))
    table = pd.DataFrame(uses[columns]).assign(
        osm_label=osm_label, label=osm_label.fillna(uses["use"])
    )
    return table[table["label"].isin(map_data.classes.names)]


def order_class_balanced(objects: pd.DataFrame) -> RowIndices:
    """Return the row indices round-robin by class, with OSM-labelled objects first.

    The order within a class is a hash of the object id, so a restart or a new model does not change
    the sample.
    """
    id_hash = pd.util.hash_pandas_object(objects["object_id"], index=False)
    table = objects.assign(unlabelled=objects["osm_label"].isna(), id_hash=id_hash).sort_values(
        "id_hash"
    )
    table["class_rank"] = table.groupby(["unlabelled", "label"]).cumcount()
    return np.asarray(table.sort_values(["unlabelled", "class_rank", "id_hash"]).index)


def order_by_informativeness(objects: pd.DataFrame, scores: pd.DataFrame) -> RowIndices:
    """Return the row indices, most informative first.

    An object is informative if the margin between its two highest `scores` is small, or if the
    model contradicts its OSM label with a high score.
    """
    values = scores.set_index("object_id").reindex(objects["object_id"]).fillna(0).to_numpy()
    second_best, best = np.sort(np.pad(values, ((0, 0), (1, 0))), axis=1)[:, -2:].T
    contradicts_osm = ~objects["agrees_with_osm"].fillna(True).to_numpy(bool)
    informativeness = np.maximum(1 - (best - second_best), best * contradicts_osm)
    return np.asarray(objects.index[np.argsort(-informativeness, kind="stable")])
