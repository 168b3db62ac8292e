"""The chart of `summarize`: area by use with its sources, and area by zone with its uses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from groundsight.io.atomic_write import write_atomically
from groundsight.outputs.figures.style import use_figure_style
from groundsight.outputs.symbology import UNLISTED_COLOUR, UNSEEN_OUTLINE
from groundsight.outputs.totals import (
    ESTIMATED_LEVELS_SHARE,
    NO_USE,
    SOURCES,
    Totals,
    get_share_column,
)
from groundsight.taxonomy import ClassSet

_MAX_USE_COUNT, _MAX_ZONE_COUNT, _MAX_LABEL_CHARS = 24, 25, 36
_SOURCE_COLOURS = ["#0b2e4f", "#2f6ea5", "#e08a1e", "#c9d3dc"]
_SOURCE_TITLES = ["review", "label", "picture", "context (estimate)"]


@use_figure_style({"font.size": 9})
def draw_totals(totals: Totals, path: Path, classes: ClassSet, title: str, credit: str) -> None:
    """Write the chart to `path`. It shows floor area, or footprint area if levels are unknown."""
    total = totals.by_use.iloc[-1]
    has_levels = total["buildings_without_levels"] <= total["buildings"] / 2
    measure = "floor_area_m2" if has_levels else "footprint_area_m2"
    measure_title = "Floor area" if has_levels else "Footprint area"
    all_uses = totals.by_use[:-1].set_index("use").fillna({measure: 0})
    uses = all_uses.nlargest(_MAX_USE_COUNT, measure)
    styles = {use.name: (use.title, use.colour) for use in classes.classes}
    styles[NO_USE] = ("No use", UNSEEN_OUTLINE)
    titles = [styles.get(name, (name, ""))[0] for name in uses.index]
    colours = [styles.get(name, ("", UNLISTED_COLOUR))[1] for name in uses.index]

    zone_count = min(len(totals.by_zone), _MAX_ZONE_COUNT)
    heights = [1.2 + 0.22 * len(uses)]
    if zone_count:
        heights.append(1.2 + 0.22 * zone_count + 0.04 * len(uses))  # the last term is the legend
    figure = Figure(figsize=(10, sum(heights) + 0.6), layout="constrained")
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    use_axes, source_axes = panels[0].subplots(1, 2, sharey=True, width_ratios=[3, 2])
    bars = use_axes.barh(range(len(uses)), uses[measure], color=colours)
    use_axes.bar_label(bars, [f"{value:,.0f}" for value in uses[measure]], padding=3, fontsize=8)
    use_axes.margins(x=0.2)
    _format_axes(use_axes, titles, f"{measure_title} by use, m²", len(all_uses))
    shares = uses[[get_share_column(measure, source) for source in SOURCES]].fillna(0)
    _draw_stacked_bars(source_axes, shares, _SOURCE_COLOURS)
    source_axes.set(xlim=(0, 1))
    source_axes.set_title("Source of the use", loc="left")
    source_axes.xaxis.set_major_formatter("{x:.0%}")
    source_axes.spines[["top", "right"]].set_visible(False)
    panels[0].legend(
        source_axes.containers, _SOURCE_TITLES, loc="outside lower right", ncols=4, frameon=False
    )
    if zone_count:
        axes = panels[1].subplots()
        zones = totals.by_zone[["zone", measure]].fillna({measure: 0}).nlargest(zone_count, measure)
        areas = totals.by_zone_and_use.pivot(columns="use", values=measure).loc[zones.index]
        areas = areas[uses.index].fillna(0)
        remainder = (zones[measure] - areas.sum(axis=1)).clip(lower=0)
        _draw_stacked_bars(axes, pd.concat([areas, remainder], axis=1), [*colours, UNLISTED_COLOUR])
        axes.set_xlim(0, max(zones[measure].max(), 1) * 1.03)
        zone_title = f"{measure_title} by zone, m²"
        _format_axes(axes, list(zones["zone"]), zone_title, len(totals.by_zone))
        handles, labels = axes.containers[: len(uses)], list(map(_shorten_label, titles))
        panels[1].legend(handles, labels, loc="outside lower right", ncols=6, frameon=False)

    heading = f"{_shorten_label(title)}: {total['buildings']:,} buildings"
    if has_levels and total[ESTIMATED_LEVELS_SHARE] > 0:
        heading += f", {total[ESTIMATED_LEVELS_SHARE]:.0%} of floor area from estimated levels"
    if has_levels and total["buildings_without_levels"]:
        heading += f", {total['buildings_without_levels']:,} without levels"
    figure.suptitle(heading, fontweight="bold")
    figure.supxlabel(credit, x=0.99, ha="right", fontsize=7, color="#59636e")
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)


def _draw_stacked_bars(axes: Axes, table: pd.DataFrame, colours: Sequence[str]) -> None:
    """Draw a bar per row of `table`, with a segment per column."""
    widths = table.to_numpy(float).T
    for width, end, colour in zip(widths, np.cumsum(widths, axis=0), colours, strict=True):
        axes.barh(range(len(table)), width, left=end - width, color=colour)


def _format_axes(axes: Axes, labels: Sequence[str], title: str, available_count: int) -> None:
    if available_count > len(labels):
        title += f" (largest {len(labels)} of {available_count:,})"
    axes.set_title(title, loc="left")
    axes.set_yticks(range(len(labels)), [_shorten_label(label) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)


def _shorten_label(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MAX_LABEL_CHARS else f"{text[: _MAX_LABEL_CHARS - 1]}…"
