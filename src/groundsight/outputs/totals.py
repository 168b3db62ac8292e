"""Sums of buildings, footprint area and floor area by zone and use."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from groundsight.errors import InputError
from groundsight.geometry.geodesy import compute_area_m2
from groundsight.objects.zones import ZoneLocator
from groundsight.outputs.map_sampling import unwrap_antimeridian
from groundsight.taxonomy import ClassSet

ALL_ZONES, OUTSIDE_ZONES = "(all zones)", "(outside zones)"
ALL_USES, NO_USE = "(all uses)", "(no use)"
SOURCES = ("review", "label", "picture", "context")
MEASURES = {
    "buildings": "buildings",
    "footprint_area_m2": "footprint_area",
    "floor_area_m2": "floor_area",
}
ESTIMATED_LEVELS_SHARE = "floor_area_share_estimated_levels"
_OUTSIDE_INDEX = -1


@dataclass(frozen=True)
class Totals:
    """The tables of `summarize`. docs/totals.md defines their columns.

    Attributes:
        by_use: The whole map: a row per use, largest first, then one for all uses.
        by_zone_and_use: The same rows for each zone, then for the buildings outside all zones.
            It is indexed by the row number in `by_zone`.
        by_zone: A row per zone, then one without geometry if buildings lie outside all zones.
        site_count: The number of sites, which no total includes.
        overlap_count: The number of buildings that lie in several zones.
        outside_count: The number of buildings outside all zones, or 0 without zones.
    """

    by_use: pd.DataFrame
    by_zone_and_use: pd.DataFrame
    by_zone: gpd.GeoDataFrame
    site_count: int
    overlap_count: int
    outside_count: int

    @property
    def long_table(self) -> pd.DataFrame:
        """The rows of each zone, then those of the whole map."""
        return pd.concat([self.by_zone_and_use, self.by_use], ignore_index=True)


def get_share_column(measure: str, source: str) -> str:
    """Return the name of the column with the share of `measure` whose use is from `source`."""
    return f"{MEASURES[measure]}_share_{source}"


def compute_totals(
    batches: Iterable[gpd.GeoDataFrame],
    zones: gpd.GeoDataFrame | None,
    classes: ClassSet,
    open_or_underground_ids: Collection[str],
) -> Totals:
    """Return the totals of the buildings in `batches` of the layer `uses`.

    `zones` is the result of `read_zones`. Memory grows with the zones, not with the buildings.
    """
    locator = None if zones is None else _create_locator(zones)
    sums, site_count, overlap_count = pd.DataFrame(), 0, 0
    for batch in batches:
        buildings = batch[batch["kind"] == "building"]
        site_count += len(batch) - len(buildings)
        shapes = unwrap_antimeridian(buildings.geometry.to_numpy())
        zone_indices = np.full(len(buildings), _OUTSIDE_INDEX)
        if locator and len(buildings):
            zone_indices, count = locator.locate_points(shapely.point_on_surface(shapes))
            overlap_count += count
        # Maps of format version 1 store no areas.
        areas_m2 = pd.Series(compute_area_m2(shapes).round(1), buildings.index)
        buildings = buildings.fillna({"footprint_area_m2": areas_m2})
        terms = _build_terms(buildings, open_or_underground_ids).assign(
            zone_index=zone_indices, use=buildings["final_use"].fillna(NO_USE)
        )
        terms = pd.concat([sums, terms]) if len(sums) else terms
        sums = terms.groupby(["zone_index", "use"], as_index=False).sum()
    if sums.empty:
        raise InputError("The map has only sites, and totals count buildings: map some buildings.")
    return _build_tables(sums, zones, classes, site_count, overlap_count)


def _create_locator(zones: gpd.GeoDataFrame) -> ZoneLocator:
    polygons, zone_indices = shapely.get_parts(zones.geometry.to_numpy(), return_index=True)
    spans_globe = np.ptp(shapely.bounds(polygons)[:, ::2], axis=1) >= 360
    return ZoneLocator(np.where(spans_globe, polygons, unwrap_antimeridian(polygons)), zone_indices)


def _build_terms(buildings: pd.DataFrame, open_or_underground_ids: Collection[str]) -> pd.DataFrame:
    """Return what each building adds to each column. Shares hold their numerators."""
    terms = pd.DataFrame(buildings[["footprint_area_m2", "floor_area_m2"]]).fillna(0)
    terms.insert(0, "buildings", 1)
    for measure in MEASURES:
        for source in SOURCES:
            is_from_source = buildings["final_use_source"] == source
            terms[get_share_column(measure, source)] = terms[measure] * is_from_source
    floor_area_m2 = terms["floor_area_m2"]
    is_open = buildings["object_id"].isin(open_or_underground_ids)
    return terms.assign(
        **{ESTIMATED_LEVELS_SHARE: floor_area_m2 * (buildings["levels_source"] == "estimate")},
        buildings_without_levels=buildings["floor_area_m2"].isna().astype(int),
        open_or_underground_buildings=is_open.astype(int),
        open_or_underground_floor_area_m2=floor_area_m2 * is_open,
    )


def _convert_sums(sums: pd.DataFrame) -> pd.DataFrame:
    """Return `sums` with rounded areas, and with shares in place of their numerators."""
    table = sums.round(1)
    for measure, prefix in MEASURES.items():
        columns = [name for name in sums if name.startswith(f"{prefix}_share_")]
        denominators = sums[measure].where(sums[measure] > 0)
        table[columns] = sums[columns].div(denominators, axis=0).round(4)
    is_unknown = (sums["buildings"] > 0) & (sums["buildings_without_levels"] == sums["buildings"])
    return table.assign(floor_area_m2=table["floor_area_m2"].mask(is_unknown))


def _build_tables(
    sums: pd.DataFrame,
    zones: gpd.GeoDataFrame | None,
    classes: ClassSet,
    site_count: int,
    overlap_count: int,
) -> Totals:
    def build_rows(rows: pd.DataFrame, zone: object, is_total: object) -> pd.DataFrame:
        group = rows["use"].map(classes.groups).astype("str")
        labels = {"zone": zone, "use": rows["use"], "group": group, "is_total": is_total}
        table = pd.DataFrame(labels).astype({"zone": "str"})
        return pd.concat([table, _convert_sums(rows.drop(columns="use"))], axis=1)

    sums = sums.set_index("zone_index")
    use_sums = sums.groupby("use", as_index=False).sum()
    use_sums = use_sums.sort_values(["floor_area_m2", "footprint_area_m2"], ascending=False)
    total = sums.assign(use=ALL_USES).groupby("use", as_index=False).sum()
    rows = pd.concat([use_sums, total], ignore_index=True)
    by_use = build_rows(rows, ALL_ZONES, (rows["use"] == ALL_USES) | (zones is not None))
    if zones is None:
        return Totals(by_use, by_use[:0], gpd.GeoDataFrame(), site_count, 0, 0)

    outside_count = int(sums.loc[sums.index == _OUTSIDE_INDEX, "buildings"].sum())
    sums = sums.rename(index={_OUTSIDE_INDEX: len(zones)})
    zones = zones.reindex(range(len(zones) + bool(outside_count))).fillna({"zone": OUTSIDE_ZONES})
    zone_sums = sums.drop(columns="use").groupby(level=0).sum().reindex(zones.index, fill_value=0)
    rows = pd.concat([sums, zone_sums.assign(use=ALL_USES)])
    rows = rows.iloc[np.lexsort([pd.Index(by_use["use"]).get_indexer(rows["use"]), rows.index])]
    zone_indices, rows = rows.index, rows.reset_index(drop=True)
    names = zones["zone"].array[zone_indices]
    by_zone_and_use = build_rows(rows, names, rows["use"] == ALL_USES).set_axis(zone_indices)
    by_zone = zones.join([_convert_sums(zone_sums), _pivot_uses(by_zone_and_use, by_use, zones)])
    return Totals(by_use, by_zone_and_use, by_zone, site_count, overlap_count, outside_count)


def _pivot_uses(rows: pd.DataFrame, by_use: pd.DataFrame, zones: pd.DataFrame) -> pd.DataFrame:
    """Return a row per zone, and a column per use and measure."""
    wide = rows.set_index("use", append=True)[list(MEASURES)].unstack(fill_value=0)
    columns = {
        f"{'no_use' if use == NO_USE else f'use_{use}'}_{measure}": wide[measure, use]
        for use in by_use["use"][:-1]
        for measure in MEASURES
    }
    return pd.DataFrame(columns, zones.index)
