"""coverage.png: the objects that a run would cover, drawn before any picture is downloaded."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from groundsight.io.atomic_write import write_atomically
from groundsight.outputs.figures.map_axes import FOREGROUND_COLOUR, MapAxes, get_patch_style
from groundsight.outputs.figures.style import use_figure_style
from groundsight.outputs.figures.viewport import ProjectedMap
from groundsight.outputs.symbology import UNSEEN_FILL, UNSEEN_OUTLINE, FillStyle
from groundsight.schemas import USE_COLUMNS, conform_to_schema

_COLOURS = {"Several views": "#1f6fb2", "One view": "#f0a640"}
_PAGE_SIZE_IN, _MAP_BOX = (11, 8.5), (0.03, 0.1, 0.94, 0.82)


def draw_coverage(
    objects: gpd.GeoDataFrame,
    view_counts: pd.Series,
    path: Path,
    *,
    cameras: pd.DataFrame,
    roads: gpd.GeoDataFrame,
    attribution: str,
) -> None:
    """Write a PNG map to `path` that colours each object by its number of selected views.

    `view_counts` is indexed by object id. `cameras` has the columns `lon`, `lat` and `heading`.
    """
    object_view_counts = objects["object_id"].map(view_counts).fillna(0)
    several_views_label, one_view_label = _COLOURS
    coverage = pd.Series(
        np.where(object_view_counts > 1, several_views_label, one_view_label), objects.index
    ).where(object_view_counts > 0)
    uses = objects[["kind", "geometry"]].assign(
        use=coverage,
        final_use=coverage,
        final_use_source="picture",
        status="mapped",
        n_views=object_view_counts,
    )
    projected_map = ProjectedMap(conform_to_schema(uses, USE_COLUMNS), cameras, roads)
    aspect = _PAGE_SIZE_IN[0] * _MAP_BOX[2] / (_PAGE_SIZE_IN[1] * _MAP_BOX[3])
    legend_handles = [
        *(
            Patch(
                **get_patch_style(colour, FillStyle.MAPPED),
                label=f"{name} ({(coverage == name).sum():,})",
            )
            for name, colour in _COLOURS.items()
        ),
        Patch(
            fc=UNSEEN_FILL, ec=UNSEEN_OUTLINE, label=f"Unseen ({(object_view_counts == 0).sum():,})"
        ),
        Line2D(
            [],
            [],
            marker="o",
            ms=3,
            ls="",
            c=FOREGROUND_COLOUR,
            label=f"Chosen camera ({len(cameras):,})",
        ),
    ]
    title = f"{(object_view_counts > 0).sum():,} of {len(objects):,} objects would be in view"
    with use_figure_style({"text.color": FOREGROUND_COLOUR}):
        figure = Figure(figsize=_PAGE_SIZE_IN, dpi=150)
        viewport = projected_map.fit_viewport(np.arange(len(objects)), aspect)
        MapAxes(figure.add_axes(_MAP_BOX), projected_map, viewport, _COLOURS).draw()
        figure.text(_MAP_BOX[0], 0.95, title, size=15, weight="bold")
        figure.legend(
            handles=legend_handles, loc=(0.025, 0.045), ncols=len(legend_handles), frameon=False
        )
        figure.text(_MAP_BOX[0], 0.02, attribution, size=7.5, alpha=0.7)
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, format="png")
