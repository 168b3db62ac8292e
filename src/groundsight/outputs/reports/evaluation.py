"""report.html: the tables, figures and example galleries of an evaluation."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from groundsight.classification.evaluation import MethodResult
from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import strip_directories
from groundsight.outputs.figures import metrics as metric_figures
from groundsight.outputs.reports.side_script import SideScript
from groundsight.outputs.templates import render_template
from groundsight.pictures.licences import find_private, find_shareable
from groundsight.training.crop_cache import iterate_view_crops, select_readable_views
from groundsight.training.dataset import Dataset
from groundsight.training.options import FOLD_COUNT

_MAX_GALLERY_OBJECTS = 10
_MAX_GALLERY_VIEWS = 4
_THUMBNAIL_PX = 168


def write_evaluation_report(
    path: Path,
    dataset: Mapping[str, Any],
    metrics: Mapping[str, metric_figures.Metrics],
    results: Mapping[str, MethodResult],
    test_dataset: Dataset,
) -> None:
    """Write an offline HTML report to `path`, with private pictures in a side script.

    `dataset` describes the data and the splits. `metrics` and `results` are keyed by method name.
    `test_dataset` provides the classes and the reference labels.
    """
    titles = {use.name: use.title for use in test_dataset.classes.classes}
    labelled = set(test_dataset.objects["label"].dropna())
    charts = {
        "bars": metric_figures.plot_class_recall(
            metrics, {name: title for name, title in titles.items() if name in labelled}
        ),
        "views": metric_figures.plot_accuracy_by_view_count(metrics),
        "reliability": metric_figures.plot_reliability_diagram(metrics),
    }
    sections = {
        method: {
            **_draw_error_figures(np.array(metrics[method]["confusion"]), list(titles.values())),
            "galleries": _build_galleries(result, test_dataset.objects["label"]),
        }
        for method, result in results.items()
    }
    side_script = SideScript(path)
    page = render_template(
        Path(__file__).with_name("report.html"),
        dataset=dataset,
        metrics=metrics,
        titles=titles,
        charts=charts,
        sections=sections,
        all_splits=FOLD_COUNT,
        side_script=side_script,
    )
    with write_atomically(path) as temporary_path:
        side_script.write_file(temporary_path.parent)
        temporary_path.write_text(page, encoding="utf-8")


def _draw_error_figures(counts: Any, titles: list[str]) -> dict[str, bytes]:
    occurring = np.flatnonzero(counts.sum(axis=0) + counts.sum(axis=1))
    counts, titles = counts[np.ix_(occurring, occurring)], [titles[index] for index in occurring]
    return {
        "confusion": metric_figures.plot_confusion_matrix(counts, titles),
        "radial": metric_figures.plot_radial_errors(counts, titles),
    }


def _build_galleries(result: MethodResult, labels: pd.Series) -> dict[str, list[dict[str, Any]]]:
    """Return the most confident correct and incorrect predictions, round-robin by label."""
    scores = result.prediction.objects
    predictions = pd.DataFrame({"use": scores.idxmax(axis=1), "confidence": scores.max(axis=1)})
    predictions = (
        predictions.assign(label=labels).dropna().sort_values("confidence", ascending=False)
    )
    is_correct = predictions["use"] == predictions["label"]
    galleries = {}
    for title, subset in {
        "Correct": predictions[is_correct],
        "Incorrect": predictions[~is_correct],
    }.items():
        rank_in_class = subset.groupby("label").cumcount().sort_values(kind="stable")
        selected = subset.loc[rank_in_class.index[:_MAX_GALLERY_OBJECTS]]
        views = result.views[result.views["object_id"].isin(selected.index)]
        views = views.assign(private=find_private(views))
        pictures = _build_thumbnails(views)
        # The object id is private too: for table input it defaults to the picture's path.
        selected = selected.assign(
            private=selected.index.isin(views.loc[views["private"], "object_id"])
        )
        galleries[title] = [
            {"id": strip_directories(object_id), **attributes, "views": pictures.get(object_id, [])}
            for object_id, attributes in selected.to_dict("index").items()
        ]
    return galleries


def _build_thumbnails(views: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Return thumbnails by object id. Reports are shared, so restricted pictures are omitted."""
    ranked = (
        views[find_shareable(views)]
        .dropna(subset="path")
        .sort_values("score", ascending=False, kind="stable")
    )
    selected, _ = select_readable_views(ranked.groupby("object_id").head(_MAX_GALLERY_VIEWS))
    credits = selected[["author", "licence"]]
    by_object: dict[str, list[dict[str, Any]]] = {}
    for row, crop in sorted(iterate_view_crops(selected, _THUMBNAIL_PX), key=lambda pair: pair[0]):
        buffer = io.BytesIO()
        Image.fromarray(crop).save(buffer, "JPEG", quality=75)
        view = {
            "jpeg": buffer.getvalue(),
            "credit": ", ".join(credits.iloc[row].dropna()),
            "private": selected["private"].iloc[row],
        }
        by_object.setdefault(selected["object_id"].iloc[row], []).append(view)
    return by_object
