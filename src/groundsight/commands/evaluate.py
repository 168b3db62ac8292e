"""The `evaluate` command: from labelled data to `metrics.json` and `report.html`."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import pandas as pd

from groundsight._typing import AnyPath
from groundsight.classification.evaluation import (
    EvaluationContext,
    build_transfer_split,
    compute_method_metrics,
    compute_reference_metrics,
    generate_cross_validation_splits,
)
from groundsight.commands.datasets import read_dataset
from groundsight.commands.inputs import list_argument_inputs
from groundsight.commands.train import (
    check_methods,
    lock_output_directory,
    resolve_output_directory,
    select_training_device,
)
from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.models.encoder import open_encoder
from groundsight.options import EncoderOptions, check_choice, check_range
from groundsight.outputs.reports.evaluation import write_evaluation_report
from groundsight.summaries import EvaluateSummary
from groundsight.taxonomy import ClassSet
from groundsight.training.dataset import Dataset, require_trainable_ids
from groundsight.training.metrics import SUMMARY_METRICS, describe_dataset
from groundsight.training.options import FOLD_COUNT, Method, Split, TrainOptions, is_encoder_method
from groundsight.workspace.layout import SIDE_SCRIPT_SUFFIX
from groundsight.workspace.overwrite import OutputGuard
from groundsight.workspace.votes import read_closed_items

logger = logging.getLogger(__name__)

METRICS_FILE = "metrics.json"
DATASET_FILE = "dataset.json"
REPORT_FILE = "report.html"
REPORT_SCRIPT = Path(REPORT_FILE).stem + SIDE_SCRIPT_SUFFIX


def run_evaluate(
    data: AnyPath,
    output: AnyPath,
    methods: str | Sequence[str] = (Method.HEAD,),
    classes: AnyPath | ClassSet | None = None,
    *,
    split: str | None = None,
    test: AnyPath | None = None,
    folds: int = FOLD_COUNT,
    validated: bool = False,
    options: TrainOptions | None = None,
    encoding: EncoderOptions | None = None,
    overwrite: bool = False,
) -> EvaluateSummary:
    """Train and test each method on the same splits of `data`, or test it on other data.

    Args:
        data: A workspace, or a table with `path` and `label` columns.
        output: The directory for metrics.json, dataset.json and report.html.
        methods: "head", "zero-shot", or the papers' methods, which need the extra `torch`.
        classes: A built-in class set's name, a class file, or a class set. The default is the
            workspace's, or the table's labels.
        split: "spatial" or "random". The default is spatial if the objects have positions.
        test: A workspace or table to test on, in place of splits.
        folds: Run only this many of the five splits.
        validated: Also score against the votes of the tested workspace.
        options: The seed, and the backbone and schedule of the papers' methods.
        encoding: The encoder, its precision and its device.
        overwrite: Replace files that `evaluate` did not write, or that have changed since.

    Returns:
        The protocol, the main metrics per method, and the paths of the files.

    Raises:
        InputError: There are too few labels, or `output` holds files that must not be replaced.
        ModelError: The encoder or a backbone cannot be loaded.
        WorkspaceError: `data`, `test` or `output` is in use by another run.
    """
    options, encoding = options or TrainOptions(), encoding or EncoderOptions()
    methods = list(dict.fromkeys(map(str, [methods] if isinstance(methods, str) else methods)))
    _check_protocol(methods, split, test, folds)
    check_methods(methods, options)
    directory = resolve_output_directory(output)
    paths = [directory / name for name in (METRICS_FILE, DATASET_FILE, REPORT_FILE, REPORT_SCRIPT)]
    inputs = list_argument_inputs(data, test, classes, encoding.encoder)
    guard = OutputGuard("evaluate", paths, inputs, overwrite=overwrite)
    references = _read_review_labels(test or data) if validated else {}
    reviewed_ids = list({object_id for labels in references.values() for object_id in labels})

    dataset = read_dataset(data, classes, methods, encoding, reviewed_ids)
    ids = require_trainable_ids(dataset, data)
    datasets = {"data": dataset.select_objects(ids)}
    if test is None:
        split = _choose_split(dataset, split)
        tested = dataset.select_objects(ids.union(dataset.objects.index.intersection(reviewed_ids)))
        labels = tested.objects["label"].where(tested.objects.index.isin(ids))
        tested = replace(tested, objects=tested.objects.assign(label=labels))
        splits = list(generate_cross_validation_splits(tested, split, options.seed, folds))
    else:
        tested = datasets["test"] = read_dataset(
            test, dataset.classes, methods, encoding, reviewed_ids
        )
        if tested.objects["label"].isna().all():
            raise InputError(f"{test} has no labelled object in view: give data that has some.")
        splits = [build_transfer_split(datasets["data"], tested)]

    encoder = open_encoder(encoding) if any(map(is_encoder_method, methods)) else None
    with lock_output_directory(directory) as checkpoint_directory:
        device = select_training_device(encoding)
        context = EvaluationContext(encoder, options, device, checkpoint_directory)
        results = {method: context.evaluate_method(method, splits) for method in methods}
    metrics = {
        method: compute_method_metrics(result, tested)
        | {"settings": _describe_settings(method, options, encoding)}
        | {name: compute_reference_metrics(result, labels) for name, labels in references.items()}
        for method, result in results.items()
    }
    protocol = {
        "data": _get_display_name(data),
        "test": None if test is None else _get_display_name(test),
        "split": str(split or "test"),
        "splits": len(splits),
    }
    description = {**protocol, "tables": {k: _describe_labels(v) for k, v in datasets.items()}}
    # The files beside the temporary report are moved with it: all are replaced, or none.
    with guard.record_writes(), write_atomically(directory / REPORT_FILE) as temporary_path:
        write_evaluation_report(temporary_path, description, metrics, results, tested)
        for name, content in {METRICS_FILE: metrics, DATASET_FILE: description}.items():
            text = json.dumps(content, indent=1, allow_nan=False)
            temporary_path.with_name(name).write_text(text, encoding="utf-8")
    summary = {
        **protocol,
        "methods": {method: _select_main_metrics(values) for method, values in metrics.items()},
        "files": {"metrics": str(directory / METRICS_FILE), "report": str(directory / REPORT_FILE)},
    }
    return cast("EvaluateSummary", summary)


def _check_protocol(
    methods: list[str], split: str | None, test: AnyPath | None, folds: int
) -> None:
    if not methods:
        raise InputError(f"`methods` (--method) is empty: choose from {', '.join(Method)}.")
    if split is not None:
        check_choice(split, Split)
    if test is not None and (split is not None or folds != FOLD_COUNT):
        raise InputError("--test replaces the splits: leave out --split and --folds.")
    check_range("folds", folds, 1, FOLD_COUNT)


def _choose_split(dataset: Dataset, requested: str | None) -> str:
    has_positions = dataset.objects[["lon", "lat"]].notna().all(axis=1).mean() >= 0.5
    if requested == Split.RANDOM or has_positions:
        return requested or Split.SPATIAL
    if requested:
        raise InputError("Most objects have no lon and lat: add them, or use --split random.")
    logger.warning("Most objects have no lon and lat, so the splits are random, not spatial.")
    return Split.RANDOM


def _read_review_labels(workspace: AnyPath) -> dict[str, dict[str, str]]:
    """Return the second paper's references: OSM's labels of reviewed items, and confirmed votes."""
    items = read_closed_items(Path(workspace).expanduser())
    if not items:
        raise InputError(
            f"{workspace} has no item with all its votes: vote with `groundsight review`, "
            "or leave out --validated."
        )
    return {
        "reviewed": {item.object_id: item.osm_label for item in items if item.osm_label},
        "validated": {item.object_id: item.confirmed_use for item in items if item.confirmed_use},
    }


def _describe_settings(
    method: str, options: TrainOptions, encoding: EncoderOptions
) -> dict[str, Any]:
    if is_encoder_method(method):
        return {"encoder": Path(encoding.encoder).name, "seed": options.seed}
    from groundsight.baselines.cnn import build_training_schedule, create_backbones

    backbones = create_backbones(method, options, "cpu")
    return {
        "backbones": [f"{backbone.name} at {backbone.side_px} px" for backbone in backbones],
        "pretrained": options.pretrained,
        **asdict(build_training_schedule(method, options)),
    }


def _get_display_name(path: AnyPath) -> str:
    """Return a name that tells two tables apart without revealing a user's directories."""
    resolved = Path(path).expanduser().resolve()
    return resolved.name if resolved.is_dir() else f"{resolved.parent.name}/{resolved.name}"


def _describe_labels(dataset: Dataset) -> dict[str, Any]:
    labels: pd.Series = dataset.objects["label"].dropna()
    return describe_dataset(labels, dataset.views["object_id"].value_counts()[labels.index])


def _select_main_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    names = (*SUMMARY_METRICS, "calibration_error", "spread", "count")
    references = (name for name in ("reviewed", "validated") if metrics.get(name))
    return {name: metrics[name] for name in names} | {
        name: _select_main_metrics(metrics[name]) for name in references
    }
