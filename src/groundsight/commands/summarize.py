"""The `summarize` command: buildings, footprint area and floor area by use and zone."""

import json
import logging
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import pyarrow.compute as pc

from groundsight._typing import AnyPath
from groundsight.commands.inputs import list_workspace_inputs
from groundsight.errors import InputError
from groundsight.io.parquet import read_matching_rows
from groundsight.objects.zones import read_zones
from groundsight.outputs.figures.totals import draw_totals
from groundsight.outputs.geopackage import read_attribution
from groundsight.outputs.totals import (
    ESTIMATED_LEVELS_SHARE,
    SOURCES,
    Totals,
    compute_totals,
    get_share_column,
)
from groundsight.outputs.totals_files import list_totals_paths, write_totals
from groundsight.pipeline.finished_map import open_finished_map, read_use_batches
from groundsight.pipeline.tables import read_classes
from groundsight.summaries import TotalsRow, TotalsSummary
from groundsight.workspace import Workspace, layout, recover_workspace
from groundsight.workspace.overwrite import OutputGuard

logger = logging.getLogger(__name__)


def run_summarize(
    workspace: AnyPath,
    output: AnyPath,
    zones: AnyPath | gpd.GeoDataFrame | None = None,
    *,
    zone_column: str | None = None,
    zone_layer: str | None = None,
    zone_crs: str | None = None,
    overwrite: bool = False,
) -> TotalsSummary:
    """Write a map's buildings, footprint area and floor area by use, per zone and in total.

    The votes so far count. Each building counts in the smallest zone that covers its
    representative point. Sites are not counted.

    Args:
        workspace: A workspace with a finished map.
        output: The table: .csv, .xlsx or .gpkg. The chart gets the same name with .png.
        zones: Polygons in any CRS, as a vector file or a GeoDataFrame.
        zone_column: The column with the zones' names. By default it is detected.
        zone_layer: The layer of `zones`, if the file has several.
        zone_crs: The CRS of `zones`, if it is missing or wrong.
        overwrite: Replace files that `summarize` did not write, or that have changed since.

    Returns:
        The paths, and the totals of the map, of each use and of each zone.

    Raises:
        InputError: `zones` is unusable, `output` has another suffix or must not be replaced, or
            the map is out of date.
        WorkspaceError: `workspace` has no map, or a run changed it while it was being read.
    """
    path = Path(output).expanduser().absolute()
    paths = list_totals_paths(path)
    zone_options = {"zone_column": zone_column, "zone_layer": zone_layer, "zone_crs": zone_crs}
    for name, value in zone_options.items():
        if zones is None and value is not None:
            raise InputError(
                f"`{name}` (`--{name.replace('_', '-')}`) is {value!r}, but there are no zones: "
                "give `zones` (`--zones`), or omit the option."
            )
    zone_paths = [Path(zones).expanduser()] if isinstance(zones, str | PathLike) else []
    with open_finished_map(recover_workspace(workspace).root) as opened:
        inputs = chain(zone_paths, list_workspace_inputs(opened))
        guard = OutputGuard("summarize", paths, inputs, overwrite=overwrite)
        source = zone_paths[0] if zone_paths else zones
        polygons = None if source is None else read_zones(source, zone_column, zone_layer, zone_crs)
        classes, attribution = read_classes(opened), read_attribution(opened.get_path(layout.MAP))
        open_ids = _read_open_or_underground_ids(opened)
        totals = compute_totals(read_use_batches(opened), polygons, classes, open_ids)
    _warn_about_gaps(totals)
    path.parent.mkdir(parents=True, exist_ok=True)
    with guard.record_writes():
        write_totals(totals, path, attribution)
        draw_totals(totals, paths[-1], classes, opened.root.name, attribution)
    by_use, by_zone = totals.by_use.set_index("use"), totals.by_zone
    uses = dict(zip(by_use.index, _convert_to_rows(by_use), strict=True))
    zone_rows = zip(by_zone["zone"], _convert_to_rows(by_zone), strict=True) if len(by_zone) else ()
    return {
        "file": str(path),
        "chart": str(paths[-1]),
        "total": uses.popitem()[1],
        "uses": uses,
        "zones": dict(zone_rows),
        "outside_zones": totals.outside_count,
        "in_several_zones": totals.overlap_count,
        "sites": totals.site_count,
    }


def _read_open_or_underground_ids(workspace: Workspace) -> pd.Series:
    is_open = (pc.field("kind") == "building") & ~pc.field("blocks_view")
    path = workspace.get_path(layout.OBJECTS)
    return read_matching_rows(path, is_open, ["object_id"])["object_id"]


def _warn_about_gaps(totals: Totals) -> None:
    total = totals.by_use.iloc[-1]
    if totals.outside_count == total["buildings"]:
        logger.warning(
            "No building lies in any zone: check that `zones` covers the map, and that its CRS "
            "and axis order are right."
        )
    if total["buildings_without_levels"] == total["buildings"]:
        logger.warning(
            "The map has no levels, so floor areas are empty. If an earlier groundsight made it, "
            "run `groundsight classify`."
        )


def _convert_to_rows(table: pd.DataFrame) -> list[TotalsRow]:
    shares = [get_share_column("floor_area_m2", source) for source in SOURCES]
    columns = ["buildings", "footprint_area_m2", "floor_area_m2", "buildings_without_levels"]
    selected = table[[*columns, *shares, ESTIMATED_LEVELS_SHARE]]
    rows: Any = json.loads(selected.to_json(orient="records", double_precision=4))
    return list(rows)
