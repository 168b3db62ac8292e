"""The `render` stage: apply the confidence threshold and the votes, and write the map files."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

import geopandas as gpd
import pandas as pd

from groundsight._progress import show_progress
from groundsight.classification.final_use import assign_confirmed_uses
from groundsight.classification.predictions import assign_status
from groundsight.errors import InputError
from groundsight.io.parquet import read_batches
from groundsight.outputs.figures.overview import draw_overview
from groundsight.outputs.geopackage import read_geopackage_rows, write_geopackage
from groundsight.outputs.map_sampling import open_map_sampler
from groundsight.outputs.web.page import OwnPictures
from groundsight.pictures.licences import find_private
from groundsight.pipeline.finished_map import get_attribution, has_pictures, write_web_map
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.tables import read_classes, read_pictures
from groundsight.pipeline.tiling import OBJECTS_PER_BATCH
from groundsight.schemas import PICTURE_COLUMNS, conform_to_schema
from groundsight.workspace import Summary, TableStore, layout
from groundsight.workspace.votes import read_confirmed_uses


def render_map(context: StageContext) -> Summary:
    """Write the map files from the predictions, and return the counts by status and by use."""
    if layout.EVIDENCE in context.inputs:
        _require_accepted_views(context.get_stage_summary("encode_views"))
    confirmed_uses, classes = read_confirmed_uses(context.root), read_classes(context)
    counts = Counter(dict.fromkeys(["objects", "mapped", "uncertain", "unseen"], 0))
    tallies = {name: Counter[str]() for name in ("uses", "final_uses", "final_use_sources")}

    def iterate_uses() -> Iterator[gpd.GeoDataFrame]:
        path = context.get_path(layout.PREDICTIONS)
        for predictions in read_batches(path, batch_size=OBJECTS_PER_BATCH):
            uses = assign_status(predictions, context.options.min_confidence)
            uses = assign_confirmed_uses(uses, confirmed_uses, classes)
            buildings = uses[uses["kind"] == "building"]
            mapped = uses[uses["status"] == "mapped"]
            tallies["uses"].update(mapped["use"].value_counts().to_dict())
            tallies["final_uses"].update(buildings["final_use"].value_counts().to_dict())
            sources = buildings["final_use_source"].fillna("none")
            tallies["final_use_sources"].update(sources.value_counts().to_dict())
            counts.update(
                uses["status"].value_counts().to_dict(),
                objects=len(uses),
                osm_labelled=int(mapped["agrees_with_osm"].notna().sum()),
                osm_agreeing=int(mapped["agrees_with_osm"].sum()),
            )
            yield uses

    with show_progress("Writing the map"):
        write_map_files(context, iterate_uses(), get_attribution(context))
    summary = context.get_stage_summary("classify")
    return summary | counts | {name: dict(tally.most_common()) for name, tally in tallies.items()}


def _require_accepted_views(view_counts: Summary) -> None:
    """Pictures that were given must not be replaced in silence by an estimate from context."""
    if not view_counts["views_counted"]:
        raise InputError(
            f"None of the {view_counts['views_looked_at']:,} views shows its object, so all would "
            "be unseen: the pictures are blank, blocked by hedges or vehicles, or wrongly aimed. "
            "Check them and their headings."
        )


def write_map_files(
    store: TableStore, use_batches: Iterable[gpd.GeoDataFrame], attribution: str
) -> None:
    """Write map.gpkg, map.png and map.html from batches of the layer `uses`."""
    classes, map_path = read_classes(store), store.get_output_path(layout.MAP)
    with open_map_sampler(store.root, partial(read_geopackage_rows, map_path)) as sampler:
        batches = sampler.record_batches(use_batches)
        write_geopackage(batches, map_path, classes, attribution=attribution)
        columns = ["lon", "lat", "heading", "source", "licence"]
        pictures = conform_to_schema(pd.DataFrame(), PICTURE_COLUMNS)
        if has_pictures(store):
            pictures = read_pictures(store, columns, layout.PICTURES).dropna(subset=["lon", "lat"])
        draw_overview(
            sampler,
            store.get_output_path(layout.OVERVIEW),
            classes,
            cameras=pictures[~find_private(pictures)],
            picture_count=len(pictures),
            roads=read_batches(store.get_path(layout.ROADS)),
            attribution=attribution,
            title=store.root.name,
        )
        page_path = store.get_output_path(layout.PAGE)
        write_web_map(store, sampler, attribution, page_path, OwnPictures.SIDE_FILES)
