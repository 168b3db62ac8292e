"""map.png: a one-page land use map with a legend and insets."""

import math
import textwrap
from collections import Counter
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from groundsight.io.atomic_write import write_atomically
from groundsight.outputs.figures.map_axes import (
    DISPUTE_MARKER,
    FOREGROUND_COLOUR,
    HALO_PATH_EFFECTS,
    MapAxes,
    get_patch_style,
    is_coarse_scale,
)
from groundsight.outputs.figures.style import use_figure_style
from groundsight.outputs.figures.use_grid import compute_use_grid, draw_use_grid
from groundsight.outputs.figures.viewport import (
    CLUSTER_SIZE_M,
    MIN_VIEWPORT_SIZE_M,
    ProjectedMap,
    Viewport,
    build_projected_maps,
    fit_main_viewport,
)
from groundsight.outputs.map_sampling import EMPTY_ROADS, GeoBatches, MapSampler
from groundsight.outputs.symbology import (
    UNSEEN_FILL,
    UNSEEN_OUTLINE,
    FillStyle,
    LegendEntry,
    build_legend_entries,
    get_confidence_kind,
    get_confidence_note,
)
from groundsight.taxonomy import ClassSet

# Layout dimensions are in pixels, measured from the top left corner of the page.
_DPI = 150
_PAGE_WIDTH, _MARGIN, _GAP, _HEADER, _FOOTER = 2060, 40, 20, 130, 100
_MAP_WIDTH, _MAP_HEIGHT, _INSET_HEIGHT = 1360, 900, 400
_MAX_INSETS, _INSETS_PER_ROW = 8, 4
_LEGEND_LEFT, _LEGEND_ROW_HEIGHT, _MAX_LEGEND_USES = _MARGIN + _MAP_WIDTH + 30, 26, 22
_COUNT_COLUMNS = [_PAGE_WIDTH - _MARGIN - 84 * index for index in (3, 2, 1, 0)]
_GRID_CELL_PX = 4
_MUTED_COLOUR = "#66686b"
_SAMPLE_COLOUR = "#3f7fbf"  # for the legend rows that explain the sources
_STYLE = {"text.color": FOREGROUND_COLOUR, "font.size": 9, "hatch.linewidth": 0.6}


def draw_overview(
    sampler: MapSampler,
    path: Path,
    classes: ClassSet,
    *,
    cameras: pd.DataFrame,
    picture_count: int,
    roads: GeoBatches,
    attribution: str,
    title: str,
) -> None:
    """Write a PNG map of the final uses to `path`, with insets if its scale hides buildings.

    `sampler` must have received the whole use table. `cameras` holds the positions to draw, whereas
    `picture_count` also includes private pictures.
    """
    entries = build_legend_entries(sampler.category_counts, classes)
    colours = {entry.name: entry.colour for entry in entries}
    focus_objects = sampler.focus_objects
    focus_map = ProjectedMap(focus_objects, cameras, EMPTY_ROADS)
    viewport = fit_main_viewport(focus_map, sampler, _MAP_WIDTH / _MAP_HEIGHT)
    coarse = is_coarse_scale(viewport, _MAP_WIDTH)
    cell_size_m = _GRID_CELL_PX * viewport.width_m / _MAP_WIDTH
    inset_count = _MAX_INSETS if sampler.seen_count else _INSETS_PER_ROW
    clusters = focus_map.find_densest_clusters(inset_count) if coarse else []
    boxes = _layout_inset_boxes(len(clusters))
    # A sample underestimates a cluster's extent, so the inset must cover the whole grid cell.
    is_partial = sampler.is_subsampled or not sampler.seen_count
    min_size_m = CLUSTER_SIZE_M * 1.2 if is_partial else MIN_VIEWPORT_SIZE_M
    inset_viewports = [
        focus_map.fit_viewport(cluster, width / _INSET_HEIGHT, min_size_m)
        for cluster, (*_, width) in zip(clusters, boxes, strict=True)
    ]
    main_map, inset_map = build_projected_maps(
        viewport, inset_viewports, sampler, cameras, roads, focus_map.projection, cell_size_m / 2
    )
    cells = compute_use_grid(sampler, focus_map.projection, viewport, cell_size_m)
    height = (boxes[-1][1] + _INSET_HEIGHT if boxes else _HEADER + _MAP_HEIGHT) + _FOOTER

    with use_figure_style(_STYLE):
        page = _PageLayout(height)
        main_axes = page.add_axes(_MARGIN, _HEADER, _MAP_WIDTH, _MAP_HEIGHT)
        draw_use_grid(main_axes, cells, viewport, cell_size_m, colours)
        MapAxes(main_axes, main_map, viewport, colours).draw()
        main_axes.text(
            0.985, 0.985, "↑\nN", transform=main_axes.transAxes, ha="center", va="top", zorder=9
        )
        insets = [
            MapAxes(page.add_axes(*box, _INSET_HEIGHT), inset_map, inset_viewport, colours)
            for inset_viewport, box in zip(inset_viewports, boxes, strict=True)
        ]
        for inset in insets:
            inset.draw()
        _label_insets(main_axes, viewport, insets)
        page.add_text(_MARGIN, 55, _truncate_text(title, 80), size=17, weight="bold")
        subtitle = _format_subtitle(entries, sampler.category_counts.total(), picture_count)
        page.add_text(_MARGIN, 100, subtitle, size=10, color=_MUTED_COLOUR)
        note = (
            _format_aggregation_note(sampler, cell_size_m if len(cells) else None) if coarse else ""
        )
        has_cameras = len(focus_map.cameras) > 0
        _draw_legend(
            page, entries, get_confidence_kind(focus_objects), note, has_cameras=has_cameras
        )
        footer = "\n".join(
            [get_confidence_note(focus_objects), *textwrap.wrap(attribution, 200, max_lines=3)]
        )
        page.add_text(_MARGIN, height - _FOOTER / 2, footer, size=7.5, color=_MUTED_COLOUR)
        with write_atomically(path) as temporary_path:
            page.figure.savefig(temporary_path, format="png", pil_kwargs={"compress_level": 3})


def _layout_inset_boxes(count: int) -> list[tuple[float, float, float]]:
    """Return (left, top, width) in pixels for `count` insets, in rows that span the page."""
    boxes: list[tuple[float, float, float]] = []
    top = _HEADER + _MAP_HEIGHT + _GAP
    for remaining_rows in range(math.ceil(count / _INSETS_PER_ROW), 0, -1):
        column_count = (count - len(boxes)) // remaining_rows
        step = (_PAGE_WIDTH - 2 * _MARGIN + _GAP) / column_count
        boxes += [(_MARGIN + index * step, top, step - _GAP) for index in range(column_count)]
        top += _INSET_HEIGHT + _GAP
    return boxes


class _PageLayout:
    """A figure that is addressed in pixels from its top left corner."""

    def __init__(self, height: float) -> None:
        self.figure = Figure(figsize=(_PAGE_WIDTH / _DPI, height / _DPI), dpi=_DPI)
        self._height = height
        self.background_axes = self.add_axes(0, 0, _PAGE_WIDTH, height)
        self.background_axes.set(xlim=(0, _PAGE_WIDTH), ylim=(height, 0))
        self.background_axes.set_axis_off()

    def add_axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = 1 - (top + height) / self._height
        box = (left / _PAGE_WIDTH, bottom, width / _PAGE_WIDTH, height / self._height)
        return self.figure.add_axes(box)

    def add_text(self, x: float, y: float, text: str, **style: Any) -> None:
        self.background_axes.text(x, y, text, va="center", **style)

    def add_legend_row(
        self, y: float, style: dict[str, Any] | None, label: str, *counts: int
    ) -> None:
        if style:
            self.background_axes.add_artist(Rectangle((_LEGEND_LEFT, y - 9), 28, 18, **style))
        self.add_text(_LEGEND_LEFT + 38, y, label, size=8.5)
        for right, count in zip(_COUNT_COLUMNS, counts, strict=False):
            self.add_text(right, y, _format_count(count), size=8.5, ha="right")


def _draw_legend(
    page: _PageLayout,
    entries: list[LegendEntry],
    confidence_kind: str,
    note: str,
    *,
    has_cameras: bool,
) -> None:
    y: float = _HEADER + 10
    page.add_text(_LEGEND_LEFT, y, "Use", weight="bold")
    for right, heading in zip(_COUNT_COLUMNS, FillStyle, strict=True):
        page.add_text(right, y, heading, size=6.5, color=_MUTED_COLOUR, ha="right")
    for entry in entries[:_MAX_LEGEND_USES]:
        y += _LEGEND_ROW_HEIGHT
        style = get_patch_style(entry.colour, FillStyle.MAPPED)
        page.add_legend_row(y, style, _truncate_text(entry.title, 26), *_sum_counts([entry]))
    if remaining := entries[_MAX_LEGEND_USES:]:
        y += _LEGEND_ROW_HEIGHT
        page.add_legend_row(y, None, f"{len(remaining)} rarer uses", *_sum_counts(remaining))
    y += _LEGEND_ROW_HEIGHT * 1.5
    page.add_text(_LEGEND_LEFT, y, "Source", weight="bold")
    descriptions = {
        FillStyle.KNOWN: "Known: a label, or confirmed by votes",
        FillStyle.MAPPED: "Mapped: seen in pictures",
        FillStyle.UNCERTAIN: f"Uncertain: seen, with a low {confidence_kind}",
        FillStyle.ESTIMATED: "Estimated: from map context alone",
    }
    for fill, count in zip(FillStyle, _sum_counts(entries), strict=True):
        if count:
            y += _LEGEND_ROW_HEIGHT
            page.add_legend_row(y, get_patch_style(_SAMPLE_COLOUR, fill), descriptions[fill])
    y += _LEGEND_ROW_HEIGHT
    style = {"facecolor": UNSEEN_FILL, "edgecolor": UNSEEN_OUTLINE}
    page.add_legend_row(y, style, "Unknown: no label, picture or estimate")
    if disputed_count := sum(entry.disputed_count for entry in entries):
        y += _LEGEND_ROW_HEIGHT
        page.background_axes.plot(_LEGEND_LEFT + 14, y, **DISPUTE_MARKER)
        page.add_legend_row(y, None, f"Prediction disagrees with the label ({disputed_count:,})")
    if has_cameras:
        y += _LEGEND_ROW_HEIGHT
        page.background_axes.plot(
            _LEGEND_LEFT + 14, y, "o", color=FOREGROUND_COLOUR, markersize=3, mew=0
        )
        page.add_legend_row(y, None, "Camera, and the way it faced")
    page.add_text(_LEGEND_LEFT, y + _LEGEND_ROW_HEIGHT * 2, note, size=7.5, color=_MUTED_COLOUR)


def _sum_counts(entries: list[LegendEntry]) -> list[int]:
    """Return the number of objects in `entries` for each `FillStyle`."""
    totals = sum((entry.counts for entry in entries), Counter[FillStyle]())
    return [totals[style] for style in FillStyle]


def _label_insets(main_axes: Axes, viewport: Viewport, insets: list[MapAxes]) -> None:
    """Outline each inset's extent on the main map, and label both with the same letter."""
    style: dict[str, Any] = {
        "weight": "bold",
        "size": 11,
        "path_effects": HALO_PATH_EFFECTS,
        "zorder": 10,
    }
    leader = {
        "arrowstyle": "-",
        "color": FOREGROUND_COLOUR,
        "linewidth": 0.7,
        "shrinkA": 0,
        "shrinkB": 0,
    }
    occupied = [complex(inset.viewport.x, inset.viewport.y) for inset in insets]
    offsets = np.exp(2j * np.pi * np.arange(12) / 12) * 42 * viewport.width_m / _MAP_WIDTH
    for letter, inset in zip(ascii_uppercase, insets, strict=False):
        inset.axes.text(0.025, 0.975, letter, transform=inset.axes.transAxes, va="top", **style)
        box = inset.viewport
        main_axes.add_artist(
            Rectangle(
                box.bounds[:2],
                box.width_m,
                box.height_m,
                fill=False,
                ec=FOREGROUND_COLOUR,
                zorder=8,
            )
        )
        # Put the letter at the candidate position farthest from other boxes and letters.
        candidates = complex(box.x, box.y) + offsets
        position = candidates[
            (1 / (np.abs(candidates[:, None] - occupied) + 1) ** 2).sum(axis=1).argmin()
        ]
        occupied.append(position)
        label_xy = position.real, position.imag
        main_axes.annotate(
            letter, (box.x, box.y), label_xy, ha="center", va="center", arrowprops=leader, **style
        )


def _format_subtitle(entries: list[LegendEntry], object_count: int, picture_count: int) -> str:
    counts: dict[str, int] = dict(zip(FillStyle, _sum_counts(entries), strict=True))
    labels = {**counts, "unknown": object_count - sum(counts.values())}
    totals = ", ".join(f"{count:,} {label}" for label, count in labels.items() if count)
    return f"Buildings and sites: {totals}. Pictures: {picture_count:,}."


def _format_aggregation_note(sampler: MapSampler, cell_size_m: float | None) -> str:
    """Return what the symbols of a coarse map mean. `cell_size_m` is None if it has no grid."""
    lines = ["Sites, such as school grounds, are translucent."]
    if cell_size_m:
        lines.append(f"Small buildings: the main use in each {cell_size_m:,.0f} m square.")
    if sampler.seen_count:
        lines.append("Small objects seen in pictures: dots, or discs split by use.")
    if sampler.is_subsampled:
        lines.append(f"They are a sample of {len(sampler.seen_sample):,}.")
    return "\n".join(lines)


def _format_count(count: int) -> str:
    """Return `count` abbreviated to fit a legend column."""
    if count >= 1_000_000:
        return f"{count / 1e6:.1f}M"
    if count >= 100_000:
        return f"{count / 1000:.0f}k"
    return f"{count:,}" if count else "·"


def _truncate_text(text: str, max_length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= max_length else line[: max_length - 1] + "…"
