"""Reading and writing the workspace tables that several stages share."""

from collections.abc import Mapping, Sequence

import geopandas as gpd
import pandas as pd
import shapely

from groundsight.geometry.geodesy import compute_search_boxes
from groundsight.options import MAX_RANGE_M
from groundsight.picture_filter.attributes import merge_filter_attributes
from groundsight.pipeline.stage import StageContext
from groundsight.schemas import compute_membership_mask
from groundsight.taxonomy import ClassSet
from groundsight.workspace import TableStore, layout


def read_classes(store: TableStore) -> ClassSet:
    """Return the class set that labels the workspace's objects."""
    return ClassSet.model_validate_json(store.get_path(layout.CLASSES).read_bytes())


def read_pictures(
    store: TableStore, columns: Sequence[str], table: str = layout.PICTURE_LIST
) -> pd.DataFrame:
    """Return `skip_reason` and those of `columns` that `table` has, for every picture."""
    requested = {*columns, "skip_reason"}
    names = [name for name in store.read_column_names(table) if name in requested]
    return store.read_table(table, names)


def read_usable_pictures(store: TableStore, columns: Sequence[str]) -> pd.DataFrame:
    """Return the pictures that were read and kept, with the filter's headings and subject boxes."""
    pictures = read_pictures(store, columns)
    dropped_ids = store.read_table(layout.FILTER_SKIPS)["picture_id"]
    is_dropped = compute_membership_mask(pictures["picture_id"], dropped_ids)
    pictures = pictures[pictures["skip_reason"].isna() & ~is_dropped]
    attributes = read_filter_attributes(store, pictures)
    return pictures if attributes is None else merge_filter_attributes(pictures, attributes)


def read_filter_attributes(store: TableStore, pictures: pd.DataFrame) -> pd.DataFrame | None:
    """Return the filter's results with the index of `pictures`, or None if it is switched off."""
    if not store.get_stage_summary("filter"):
        return None
    attributes = store.read_table(layout.FILTER_ATTRIBUTES).set_index("picture_id")
    return attributes.reindex(pictures["picture_id"]).set_axis(pictures.index)


def write_skip_reasons(
    context: StageContext, table: str, reasons: Mapping[str, str] | pd.Series
) -> dict[str, int]:
    """Write `reasons`, by picture_id, to the stage's own skip table. Return the count of each."""
    series = pd.Series(reasons, dtype="str")
    rows = {"picture_id": series.index.astype("str"), "skip_reason": series.array}
    context.write_table(table, pd.DataFrame(rows))
    return dict(series.value_counts().to_dict())


def read_occluding_objects(context: StageContext) -> gpd.GeoDataFrame:
    """Return the objects and the buildings just outside the area, which can hide them."""
    names = [name for name in (layout.OBJECTS, layout.NEIGHBOURS) if name in context.inputs]
    return pd.concat(map(context.read_table, names), ignore_index=True)


def compute_picture_surroundings(store: TableStore, margin_m: float = 0.0) -> shapely.Geometry:
    """Return the area within the largest link range plus `margin_m` of any readable picture."""
    pictures = read_pictures(store, ["lon", "lat"]).query("skip_reason.isna()")
    lon, lat = pictures["lon"].to_numpy(), pictures["lat"].to_numpy()
    return shapely.union_all(compute_search_boxes(lon, lat, MAX_RANGE_M + margin_m)[1])
