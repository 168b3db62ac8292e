"""Rendering of one viewport of a projected map on Matplotlib axes."""

from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from groundsight._typing import FloatArray
from groundsight.outputs.figures.viewport import (
    GeometryArray,
    ProjectedMap,
    RowIndices,
    Viewport,
    assign_grid_cells,
    subsample_points,
)
from groundsight.outputs.symbology import (
    UNSEEN_FILL,
    UNSEEN_OUTLINE,
    FillStyle,
    compute_tint,
    compute_tint_outline,
    get_road_widths_m,
)

FOREGROUND_COLOUR = "#26282b"
BACKGROUND_COLOUR = "#fbfaf7"
HALO_PATH_EFFECTS = [withStroke(linewidth=2.5, foreground="white")]
DISPUTE_MARKER: dict[str, Any] = {
    "marker": "X",
    "ls": "",
    "ms": 5,
    "mfc": "white",
    "mec": FOREGROUND_COLOUR,
    "mew": 0.5,
}
_ROAD_COLOUR = "#e4ddcf"
_MAX_CAMERA_SECTORS = 600  # more would hide the roads
_MAX_CELLS_FOR_DISCS = 2000
_DOT_PX, _MIN_DOTS_PER_USE = 4, 5
_DISC_CELL_PX = 30
_FULL_OUTLINE_M_PER_PX = 0.45
_COARSE_SCALE_M_PER_PX = 1.6  # a house is about 6 px wide at this scale


def get_patch_style(colour: str, style: FillStyle) -> dict[str, Any]:
    """Return the patch properties of a use in `colour`."""
    if style == FillStyle.KNOWN:
        return {"facecolor": colour, "edgecolor": FOREGROUND_COLOUR, "linewidth": 0.9}
    if style == FillStyle.ESTIMATED:
        outline = compute_tint_outline(colour)
        return {"facecolor": compute_tint(colour), "edgecolor": outline, "linewidth": 0.4}
    if style == FillStyle.MAPPED:
        outline_rgb = tuple(0.75 * np.array(to_rgb(colour)))
        return {"facecolor": colour, "edgecolor": outline_rgb, "linewidth": 0.4}
    rgb = np.array(to_rgb(colour))
    light, dark = tuple(0.8 + 0.2 * rgb), tuple(0.85 * rgb)
    return {"facecolor": light, "edgecolor": dark, "linewidth": 0.8, "hatch": "//////"}


def is_coarse_scale(viewport: Viewport, width_px: float) -> bool:
    """Return whether houses are too small to show a colour with `viewport` drawn at `width_px`."""
    return viewport.width_m / width_px > _COARSE_SCALE_M_PER_PX


class MapAxes:
    """A renderer of one viewport of a map. `colours` maps each use to its colour."""

    def __init__(
        self, axes: Axes, projected_map: ProjectedMap, viewport: Viewport, colours: dict[str, str]
    ) -> None:
        self.axes, self.projected_map, self.viewport, self.colours = (
            axes,
            projected_map,
            viewport,
            colours,
        )
        self.m_per_px = viewport.width_m / axes.bbox.width
        self.is_coarse = is_coarse_scale(viewport, axes.bbox.width)

    def draw(self) -> None:
        """Draw objects, roads, cameras and a scale bar. Small objects may become dots or discs."""
        west, south, east, north = self.viewport.bounds
        self.axes.set(xlim=(west, east), ylim=(south, north), xticks=[], yticks=[])
        self.axes.set_facecolor(BACKGROUND_COLOUR)
        self.axes.spines[:].set(color="#9a9a98", linewidth=0.6)
        projected_map = self.projected_map
        visible = projected_map.objects.compute_visible_mask(self.viewport)
        radius_px = projected_map.objects.radius_m / self.m_per_px
        sites = visible & projected_map.use_mask & projected_map.site_mask
        buildings = visible & projected_map.use_mask & ~projected_map.site_mask
        self._draw_uses(sites & ~projected_map.seen_mask, zorder=0.8, alpha=0.16, linewidth=0)
        self._draw_uses(sites & projected_map.seen_mask, zorder=1, alpha=0.45)
        self._draw_roads()
        self._draw_without_use(visible & ~projected_map.use_mask, radius_px)
        small = (radius_px < 8) & self.is_coarse
        self._draw_uses(buildings & ~(small & projected_map.seen_mask), zorder=4)
        disputed = projected_map.anchors[visible & projected_map.disputed_mask & ~small]
        self.axes.plot(*disputed.T, **DISPUTE_MARKER, zorder=7.5)
        self._draw_cameras()
        aggregated = visible & projected_map.seen_mask & small
        cells = assign_grid_cells(projected_map.anchors[aggregated] / (_DOT_PX * self.m_per_px))
        if cells.max(initial=0) >= _MAX_CELLS_FOR_DISCS:
            self._draw_dots(np.flatnonzero(aggregated), cells)
        elif aggregated.any():
            self._draw_discs(aggregated)
        self._draw_scale_bar()

    def _draw_polygons(self, rows: NDArray[np.bool_] | RowIndices, **style: Any) -> None:
        # Paths are filled by the winding rule, so holes must be oriented opposite to their shells.
        geometries = shapely.orient_polygons(self.projected_map.objects.project_geometries(rows))
        rings = shapely.get_rings(shapely.get_parts(geometries))
        if len(rings):
            self.axes.add_artist(PathPatch(_build_matplotlib_path(rings), **style))

    def _draw_uses(self, rows: NDArray[np.bool_], **overrides: Any) -> None:
        groups = self.projected_map.displayed_uses[rows].groupby(["use", "style"])
        # Known uses come last, so that their outlines are on top along shared walls.
        for (use, fill), group in sorted(groups, key=lambda item: item[0][1] == FillStyle.KNOWN):
            style = get_patch_style(self.colours[use], fill)
            # At a small scale, an outline of full width would hide the colour.
            style["linewidth"] *= min(_FULL_OUTLINE_M_PER_PX / self.m_per_px, 1)
            self._draw_polygons(group.index.to_numpy(), **style | overrides)

    def _draw_without_use(self, rows: NDArray[np.bool_], radius_px: FloatArray) -> None:
        sites, buildings = rows & self.projected_map.site_mask, rows & ~self.projected_map.site_mask
        outlined = radius_px > 2
        self._draw_polygons(
            sites & outlined, facecolor=UNSEEN_FILL, linewidth=0, alpha=0.35, zorder=0.5
        )
        style = {"facecolor": UNSEEN_FILL, "edgecolor": UNSEEN_OUTLINE, "linewidth": 0.4}
        self._draw_polygons(buildings & outlined, **style, zorder=3)
        small_centres = self.projected_map.objects.centres[buildings & ~outlined]
        self.axes.plot(*small_centres.T, "s", color=UNSEEN_OUTLINE, markersize=0.7, mew=0, zorder=3)

    def _draw_roads(self) -> None:
        roads = self.projected_map.roads
        widths_m = get_road_widths_m(self.projected_map.highways).to_numpy()
        drawn = roads.compute_visible_mask(self.viewport) & (widths_m / self.m_per_px > 0.15)
        points_per_m = 72 / self.axes.figure.dpi / self.m_per_px
        for width_m in np.unique(widths_m[drawn]):
            lines = shapely.get_parts(roads.project_geometries(drawn & (widths_m == width_m)))
            patch = PathPatch(
                _build_matplotlib_path(lines), fill=False, edgecolor=_ROAD_COLOUR, zorder=2
            )
            patch.set(linewidth=max(width_m * points_per_m, width_m / 10))
            patch.set(capstyle="round", joinstyle="round")
            self.axes.add_artist(patch)

    def _draw_cameras(self) -> None:
        rows = self.viewport.compute_overlap_mask(self.projected_map.cameras)
        positions, headings = (
            self.projected_map.cameras[rows],
            np.radians(self.projected_map.headings[rows]),
        )
        dots_only = self.is_coarse or len(positions) > _MAX_CAMERA_SECTORS
        size = 1.2 if dots_only else 3
        alpha = 0.3 if len(positions) > _MAX_CAMERA_SECTORS else 1
        style: dict[str, Any] = {
            "color": FOREGROUND_COLOUR,
            "markersize": size,
            "alpha": alpha,
            "mew": 0,
            "zorder": 6,
        }
        self.axes.plot(*subsample_points(positions).T, "o", **style)
        if not dots_only:
            edges = headings[:, None] + np.radians([-25, 0, 25])
            arcs = positions[:, None] + _compute_bearing_vectors(edges) * 16 * self.m_per_px
            sectors = np.concatenate([positions[:, None], arcs], axis=1)[np.isfinite(headings)]
            collection = PolyCollection(
                list(sectors), facecolor=FOREGROUND_COLOUR, linewidth=0, alpha=0.3, zorder=5
            )
            self.axes.add_collection(collection, autolim=False)

    def _draw_dots(self, rows: RowIndices, cells: RowIndices) -> None:
        """Draw one random object per grid cell, which preserves the proportions of the uses.

        Every use gets at least `_MIN_DOTS_PER_USE` dots, and rarer uses are drawn on top so that
        they stay visible.
        """
        table = (
            self.projected_map.displayed_uses.iloc[rows]
            .assign(cell=cells)
            .sample(frac=1, random_state=0)
        )
        selected = ~table["cell"].duplicated() | (
            table.groupby("use").cumcount() < _MIN_DOTS_PER_USE
        )
        groups = table[selected].groupby(["use", "style"]).groups
        for (use, fill), members in sorted(groups.items(), key=lambda group: -len(group[1])):
            colour = get_patch_style(self.colours[use], fill)["facecolor"]
            zorder = 6.5 if fill == FillStyle.UNCERTAIN else 7
            positions = self.projected_map.anchors[members]
            self.axes.plot(*positions.T, "o", color=colour, markersize=2.2, mew=0, zorder=zorder)

    def _draw_discs(self, rows: NDArray[np.bool_]) -> None:
        """Aggregate nearby objects into pie charts by use, so that no use hides another."""
        cell_m = _DISC_CELL_PX * self.m_per_px
        positions = self.projected_map.anchors[rows] / cell_m
        table = self.projected_map.displayed_uses[rows].assign(x=positions[:, 0], y=positions[:, 1])
        table["cell"] = assign_grid_cells(positions)
        discs = table.groupby("cell").agg(x=("x", "mean"), y=("y", "mean"), total=("x", "size"))
        radius = 0.17 + 0.32 * np.sqrt(discs["total"] / max(discs["total"].max(), 20))
        for axis in ("x", "y"):  # clamp each disc to its cell to prevent overlaps
            edge = np.floor(discs[axis])
            discs[axis] = discs[axis].clip(edge + radius, edge + 1 - radius) * cell_m
        discs["radius_m"] = radius * cell_m
        slices = table.groupby(["cell", "style", "use"]).size().reset_index(name="n")
        slices = slices.join(discs, on="cell")
        slices["end"] = slices.groupby("cell")["n"].cumsum()
        for (use, fill), group in slices.groupby(["use", "style"]):
            style = get_patch_style(self.colours[use], fill)
            style.update(hatch=None, edgecolor=FOREGROUND_COLOUR, linewidth=0.3)
            wedges = PolyCollection(self._build_wedges(group), **style, zorder=7)
            self.axes.add_collection(wedges, autolim=False)

    def _build_wedges(self, slices: pd.DataFrame) -> list[FloatArray]:
        names = ("n", "end", "total", "x", "y", "radius_m")
        count, end, total, x, y, radius_m = (
            slices[name].to_numpy(float)[:, None] for name in names
        )
        centres = np.stack([x, y], axis=-1)
        angles = 2 * np.pi * (end - count * np.linspace(0, 1, 25)) / total
        arcs = centres + _compute_bearing_vectors(angles) * radius_m[..., None]
        apexes = np.where((count == total)[..., None], arcs[:, :1], centres)
        return list(np.concatenate([apexes, arcs], axis=1))

    def _draw_scale_bar(self) -> None:
        max_length_m = self.viewport.width_m / 4
        power = 10 ** np.floor(np.log10(max_length_m))
        length_m = max(step * power for step in (1, 2, 5) if step * power <= max_length_m)
        x, y = np.array(self.viewport.bounds[:2]) + 18 * self.m_per_px
        style: dict[str, Any] = {
            "color": FOREGROUND_COLOUR,
            "path_effects": HALO_PATH_EFFECTS,
            "zorder": 9,
        }
        self.axes.plot([x, x + length_m], [y, y], linewidth=1.4, marker="|", **style)
        label = f"{length_m / 1000:g} km" if length_m >= 1000 else f"{length_m:g} m"
        self.axes.text(x + length_m / 2, y + 9 * self.m_per_px, label, size=8, ha="center", **style)


def _compute_bearing_vectors(angles: FloatArray) -> FloatArray:
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1)


def _build_matplotlib_path(lines: GeometryArray) -> Path:
    vertices, line_indices = shapely.get_coordinates(lines, return_index=True)
    return Path(vertices, np.where(np.diff(line_indices, prepend=-1), Path.MOVETO, Path.LINETO))
