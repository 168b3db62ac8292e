"""The `groundsight train` command, and the options that it shares with `evaluate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import format_counts, format_cross_validation, print_summary
from groundsight.options import Precision
from groundsight.summaries import TrainSummary
from groundsight.training.options import Method, TrainOptions

DataArgument = Annotated[
    Path, Argument(metavar="DATA", help="Workspace, or table with the columns path and label.")
]
BackbonesOption = Annotated[
    list[str] | None,
    Option("--backbone", metavar="NAME", help="timm model name. Repeat for an ensemble."),
]
EpochsOption = Annotated[
    int | None, Option(help="Default: 50, or 16 per step for two-step and ensemble.")
]
LearningRateOption = Annotated[
    float | None,
    Option(
        "--learning-rate",
        "--lr",
        help="Default: 0.001, or 0.0001 then 0.00001 for two-step and ensemble.",
    ),
]
BatchSizeOption = Annotated[
    int | None, Option(help="Default: 4 objects, or 32 pictures for two-step and ensemble.")
]
MomentumOption = Annotated[float, Option(help="SGD momentum of the cnn-* and vis-cnn-* methods.")]
DecayEpochsOption = Annotated[
    int, Option(help="Epochs between tenfold learning rate decays (cnn-*, vis-cnn-*).")
]
InputPxOption = Annotated[
    int | None, Option(help="Input side length in pixels. Default: the backbone's.")
]
PretrainedOption = Annotated[
    bool, Option("--pretrained/--random-weights", help="Initial weights of the backbone.")
]
SeedOption = Annotated[int, Option(help="Random seed for splits, initial weights and batch order.")]


def run_train_command(
    data: DataArgument,
    output: Annotated[
        Path, Option("-o", "--output", metavar="MODEL_DIR", help="Output directory for the model.")
    ],
    method: Annotated[Method, Option(case_sensitive=False, help="Method to train.")] = Method.HEAD,
    classes: Annotated[str | None, opt.CLASSES_OPTION] = None,
    backbone: BackbonesOption = None,
    epochs: EpochsOption = None,
    learning_rate: LearningRateOption = None,
    batch_size: BatchSizeOption = None,
    momentum: MomentumOption = TrainOptions.momentum,
    decay_epochs: DecayEpochsOption = TrainOptions.decay_epochs,
    input_px: InputPxOption = None,
    pretrained: PretrainedOption = True,
    seed: SeedOption = TrainOptions.seed,
    encoder: opt.EncoderOption = gs.EncoderOptions.encoder,
    precision: opt.PrecisionOption = Precision.AUTO,
    device: opt.DeviceOption = gs.EncoderOptions.device,
    overwrite: opt.OverwriteOption = False,
    json: opt.JsonOption = False,
) -> None:
    """Train a model on labelled objects, for `map --model`."""
    schedule = epochs, learning_rate, batch_size, momentum, decay_epochs
    options = TrainOptions(tuple(backbone or ()), *schedule, input_px, pretrained, seed)
    encoding = gs.EncoderOptions(encoder, precision, device)
    summary = gs.run_train(data, output, method, classes, options, encoding, overwrite=overwrite)
    print_summary(summary, json, _format_summary)


def _format_summary(summary: TrainSummary) -> Iterator[str]:
    yield from format_counts(
        f"Trained {summary['method']} on {summary['objects']:,} objects "
        f"with {summary['views']:,} views",
        summary["labels"],
    )
    if validation := summary["cross_validation"]:
        yield format_cross_validation(validation)
    yield from (f"Wrote {path}" for path in summary["files"].values())
