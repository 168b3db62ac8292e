"""Aggregation of buildings that are too small to draw into a raster of their dominant use."""

import math

import numpy as np
import pandas as pd
import pyproj
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from groundsight.outputs.figures.viewport import Viewport, find_gridded_objects, project_centres
from groundsight.outputs.map_sampling import MapSampler
from groundsight.outputs.symbology import DisplayStatus, compute_tint


def compute_use_grid(
    sampler: MapSampler, projection: pyproj.Proj, viewport: Viewport, cell_size_m: float
) -> pd.DataFrame:
    """Return `y`, `x`, `use` and `is_estimated` for each cell that has a small unseen building.

    `use` covers the largest area in the cell, approximated from the bounding circles of all
    buildings with a radius below half of `cell_size_m`. `is_estimated` is whether most of that area
    is estimated from context. Cell indices start at the viewport's south-west corner.
    """
    keys, totals = ["y", "x", "use_index"], None
    for circles in sampler.iterate_bounding_circles():
        small = circles[find_gridded_objects(circles, cell_size_m / 2)]
        x, y = ((project_centres(small, projection) - viewport.bounds[:2]) // cell_size_m).T
        area = small["radius_m"] ** 2
        estimated_area = area * (small["status"] == DisplayStatus.ESTIMATED)
        table = small[["use_index"]].assign(
            y=y.astype(int), x=x.astype(int), area=area, estimated_area=estimated_area
        )
        totals = pd.concat([totals, table]).groupby(keys, as_index=False, sort=False).sum()
    assert totals is not None  # a map has at least one batch
    cells = totals.sort_values(["area", *keys]).drop_duplicates(["y", "x"], keep="last")
    return cells[["y", "x"]].assign(
        use=sampler.use_names[cells["use_index"]],
        is_estimated=cells["estimated_area"] > cells["area"] / 2,
    )


def draw_use_grid(
    axes: Axes, cells: pd.DataFrame, viewport: Viewport, cell_size_m: float, colours: dict[str, str]
) -> None:
    """Draw the `cells` of `compute_use_grid` in the `colours` of their uses, pale if estimated."""
    row_count = math.ceil(viewport.height_m / cell_size_m)
    column_count = math.ceil(viewport.width_m / cell_size_m)
    image = np.zeros((row_count, column_count, 4))
    for (use, is_estimated), group in cells.groupby(["use", "is_estimated"]):
        colour = compute_tint(colours[use]) if is_estimated else colours[use]
        image[group["y"], group["x"]] = to_rgba_array(colour)
    west, south, *_ = viewport.bounds
    extent = (west, west + column_count * cell_size_m, south, south + row_count * cell_size_m)
    axes.imshow(
        image, origin="lower", extent=extent, aspect="auto", interpolation="nearest", zorder=3.5
    )
