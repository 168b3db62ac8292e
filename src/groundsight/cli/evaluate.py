"""The `groundsight evaluate` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli import train
from groundsight.cli.formatting import print_summary
from groundsight.options import Precision
from groundsight.summaries import EvaluateSummary, MetricsSummary
from groundsight.training.options import FOLD_COUNT, Method, Split, TrainOptions

_METHOD_HELP = f"One of {', '.join(Method)}. Repeat to compare methods. Default: head."


def run_evaluate_command(
    data: train.DataArgument,
    output: Annotated[
        Path,
        Option("-o", "--output", metavar="REPORT_DIR", help="Output directory for the report."),
    ],
    method: Annotated[
        list[Method] | None,
        Option("--method", metavar="METHOD", case_sensitive=False, help=_METHOD_HELP),
    ] = None,
    split: Annotated[
        Split | None,
        Option(case_sensitive=False, help="Default: spatial if the objects have coordinates."),
    ] = None,
    test: Annotated[
        Path | None,
        Option(metavar="DATA", help="Test on this dataset instead of cross-validating."),
    ] = None,
    folds: Annotated[int, Option(help="Number of cross-validation folds to run.")] = FOLD_COUNT,
    validated: Annotated[
        bool, Option("--validated", help="Also evaluate against the workspace's votes.")
    ] = False,
    classes: Annotated[str | None, opt.CLASSES_OPTION] = None,
    backbone: train.BackbonesOption = None,
    epochs: train.EpochsOption = None,
    learning_rate: train.LearningRateOption = None,
    batch_size: train.BatchSizeOption = None,
    momentum: train.MomentumOption = TrainOptions.momentum,
    decay_epochs: train.DecayEpochsOption = TrainOptions.decay_epochs,
    input_px: train.InputPxOption = None,
    pretrained: train.PretrainedOption = True,
    seed: train.SeedOption = TrainOptions.seed,
    encoder: opt.EncoderOption = gs.EncoderOptions.encoder,
    precision: opt.PrecisionOption = Precision.AUTO,
    device: opt.DeviceOption = gs.EncoderOptions.device,
    overwrite: opt.OverwriteOption = False,
    json: opt.JsonOption = False,
) -> None:
    """Evaluate methods on labelled objects, and write a report."""
    schedule = epochs, learning_rate, batch_size, momentum, decay_epochs
    summary = gs.run_evaluate(
        data,
        output,
        method or [Method.HEAD],
        classes,
        split=split,
        test=test,
        folds=folds,
        validated=validated,
        options=TrainOptions(tuple(backbone or ()), *schedule, input_px, pretrained, seed),
        encoding=gs.EncoderOptions(encoder, precision, device),
        overwrite=overwrite,
    )
    print_summary(summary, json, _format_summary)


def _format_summary(summary: EvaluateSummary) -> Iterator[str]:
    if summary["test"]:
        yield f"Training data: {summary['data']}. Test data: {summary['test']}."
    else:
        yield f"Data: {summary['data']}. Split: {summary['split']}."
        yield f"Folds: {summary['splits']} of {FOLD_COUNT}"
    headers = "".join(name.rjust(14) for name in ("overall acc.", "average acc.", "macro F1"))
    yield f"{'objects':>32}{headers}  calibration error"
    for method, metrics in summary["methods"].items():
        yield _format_metrics_row(method, metrics)
        if "reviewed" in metrics:
            yield _format_metrics_row("  reviewed, vs. OSM", metrics["reviewed"])
        if "validated" in metrics:
            yield _format_metrics_row("  settled, vs. votes", metrics["validated"])
    yield from (f"Wrote {path}" for path in summary["files"].values())


def _format_metrics_row(title: str, metrics: MetricsSummary) -> str:
    cells = ""
    for name in ("overall_accuracy", "average_accuracy", "macro_f1"):
        spread = f" +-{100 * metrics['spread'][name]:.1f}" if metrics["spread"] else ""
        cells += f"{metrics[name]:.1%}{spread}".rjust(14)
    return f"  {title:<22}{metrics['count']:>8,}{cells}  {metrics['calibration_error']:.3f}"
