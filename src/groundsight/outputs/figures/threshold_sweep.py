"""sweep.png: F1 and the fraction of pictures retained, as functions of each filter threshold."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from groundsight.io.atomic_write import write_atomically
from groundsight.outputs.figures.style import use_figure_style

_AXIS_LABELS = {
    "min_similarity": "minimum similarity",
    "min_score": "minimum detector score",
    "min_size": "minimum share of the picture",
    "max_distance_m": "maximum distance (m)",
}
_MIN_LABELLED_COUNT = 20  # F1 on fewer labelled pictures is mostly noise


@use_figure_style()
def draw_threshold_sweep(curves: pd.DataFrame, path: Path, title: str) -> None:
    """Write a figure to `path` with one panel per threshold.

    `curves` has the columns `threshold` (its name), `value`, `share`, `f1` and `labelled`.
    """
    by_threshold = curves.groupby("threshold", sort=False)
    figure = Figure(figsize=(max(3.4 * len(by_threshold), 7), 3.8), layout="constrained")
    panels = figure.subplots(1, len(by_threshold), sharey=True, squeeze=False)[0]
    for axes, (name, curve) in zip(panels, by_threshold, strict=True):
        value, f1 = curve["value"], curve["f1"]
        axes.plot(value, curve["share"], color="#59636e", label="share of pictures left")
        axes.plot(
            value, f1.where(curve["labelled"] >= _MIN_LABELLED_COUNT), color="#c2410c", label="F1"
        )
        axes.plot(
            value,
            f1,
            ":",
            color="#c2410c",
            label=f"F1 on under {_MIN_LABELLED_COUNT} labelled pictures",
        )
        axes.set(xlabel=_AXIS_LABELS[name], ylim=(-0.02, 1.02))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(title)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)
