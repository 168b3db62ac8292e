"""Figures for the evaluation report, each returned as PNG bytes."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from groundsight.outputs.figures.style import use_figure_style
from groundsight.training.metrics import VIEW_COUNT_BINS

type Metrics = Mapping[str, Any]

# The Okabe-Ito palette, which is safe for colour-blind readers. Each method gets one colour.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#555555"]
_MAX_RADIAL_PLOTS = 24
_MAX_ANNOTATED_CLASSES = 30


@use_figure_style()
def plot_class_recall(metrics_by_method: Mapping[str, Metrics], titles: Mapping[str, str]) -> bytes:
    """Plot recall per class and method. `titles` maps the class names to plot to their labels."""
    figure = Figure((9, 3.6), layout="constrained")
    recalls = {
        method: [metrics["classes"][name]["recall"] for name in titles]
        for method, metrics in metrics_by_method.items()
    }
    axes = _draw_grouped_bars(figure, recalls, "Recall, %")
    axes.set_xticks(range(len(titles)), titles.values(), rotation=30, ha="right")
    return _encode_png(figure)


@use_figure_style()
def plot_accuracy_by_view_count(metrics_by_method: Mapping[str, Metrics]) -> bytes:
    """Plot each method's overall accuracy per bin of views per object."""
    figure = Figure((4.5, 3.8), layout="constrained")
    first_method_bins = next(iter(metrics_by_method.values()))["by_views"]
    bins = [bin_name for bin_name in VIEW_COUNT_BINS if bin_name in first_method_bins]
    accuracies = {
        method: [
            metrics["by_views"].get(bin_name, {"accuracy": 0})["accuracy"] for bin_name in bins
        ]
        for method, metrics in metrics_by_method.items()
    }
    axes = _draw_grouped_bars(figure, accuracies, "Overall accuracy, %")
    axes.set_xticks(
        range(len(bins)),
        [f"{bin_name}\n({first_method_bins[bin_name]['count']:,})" for bin_name in bins],
    )
    axes.set_xlabel("Views of the object (objects)")
    return _encode_png(figure)


@use_figure_style()
def plot_reliability_diagram(metrics_by_method: Mapping[str, Metrics]) -> bytes:
    """Plot each method's accuracy against confidence, with marker area by object count."""
    figure = Figure((4.5, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#999999", linestyle="--", linewidth=1)
    for (method, metrics), colour in zip(metrics_by_method.items(), _COLOURS, strict=False):
        x, y, counts = (
            np.array([entry[name] for entry in metrics["reliability"]])
            for name in ("confidence", "accuracy", "count")
        )
        axes.plot(x, y, color=colour, label=method)
        axes.scatter(x, y, 6 + 300 * counts / counts.sum(), color=colour, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Confidence", ylabel="Accuracy")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return _encode_png(figure)


@use_figure_style()
def plot_confusion_matrix(counts: Any, titles: Sequence[str]) -> bytes:
    """Plot `counts[label, prediction]`, shaded by row percentage. `titles` names the classes."""
    side_in = min(2.8 + 0.36 * len(titles), 14)
    figure = Figure((side_in, side_in - 0.4), layout="constrained")
    axes = figure.subplots()
    percentages = _compute_row_percentages(counts)
    axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks(range(len(titles)), titles, rotation=40, ha="right")
    axes.set_yticks(range(len(titles)), titles)
    axes.set(xlabel="Predicted", ylabel="Label")
    if len(titles) <= _MAX_ANNOTATED_CLASSES:
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if percentages[row, column] > 55 else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", size=8, color=colour)
    return _encode_png(figure)


@use_figure_style()
def plot_radial_errors(counts: Any, titles: Sequence[str]) -> bytes:
    """Plot, per class, the percentage of its objects that was predicted as each other class.

    `counts[label, prediction]` is the confusion matrix, and `titles` names its classes.
    """
    errors = _compute_row_percentages(counts) * (1 - np.eye(len(titles)))
    largest = np.argsort(-counts.sum(axis=1), kind="stable")[:_MAX_RADIAL_PLOTS]
    rows = sorted(row for row in largest if counts[row].any())
    figure = Figure((11, 2.5 * math.ceil(len(rows) / 3)))
    height = 1 / math.ceil(len(rows) / 3)
    angles = np.linspace(0, 2 * np.pi, len(titles), endpoint=False)
    for index, row in enumerate(rows):
        box = (index % 3 + 0.2) / 3, 1 - (index // 3 + 0.87) * height, 0.6 / 3, 0.58 * height
        axes: Any = figure.add_axes(box, projection="polar")
        axes.set(theta_offset=np.pi / 2, theta_direction=-1)
        axes.bar(angles, errors[row], width=min(5 / len(titles), 0.8), color=_COLOURS[5], zorder=2)
        # Label only the most frequent errors, because labels for all classes would overlap.
        labelled = [column for column in np.argsort(-errors[row])[:4] if errors[row, column] >= 1]
        texts = [f"{titles[column]}\n{errors[row, column]:.0f}%" for column in labelled]
        axes.set_xticks(angles[labelled], texts, size=7.5)
        axes.tick_params(pad=-1)
        for label, x_offset in zip(axes.get_xticklabels(), np.sin(angles[labelled]), strict=True):
            label.set_ha("left" if x_offset > 0.3 else "right" if x_offset < -0.3 else "center")
        axes.set(ylim=(0, max(errors[row].max(), 10)), yticks=[])
        axes.spines["polar"].set_color("#bbbbbb")
        axes.set_title(titles[row], y=1.25, size=10, weight="bold")
    return _encode_png(figure)


def _compute_row_percentages(counts: Any) -> Any:
    return 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def _draw_grouped_bars(figure: Figure, fractions: Mapping[str, Sequence[float]], label: str) -> Any:
    axes = figure.subplots()
    width = 0.8 / len(fractions)
    for index, (method, values) in enumerate(fractions.items()):
        positions = np.arange(len(values)) - 0.4 + (index + 0.5) * width
        axes.bar(positions, np.multiply(values, 100), width, color=_COLOURS[index], label=method)
    axes.set(ylim=(0, 100), ylabel=label, axisbelow=True)
    axes.grid(axis="y", color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    column_count = int(figure.get_figwidth() / 1.4)
    figure.legend(loc="outside upper center", ncols=column_count, frameon=False)
    return axes


def _encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
