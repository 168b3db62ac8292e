"""The `groundsight filter` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import format_counts, print_summary
from groundsight.options import Precision
from groundsight.picture_filter.options import FilterOptions, Preset, Step
from groundsight.summaries import FilterSummary

DetectorOption = Annotated[
    str,
    Option(
        "--detector",
        metavar="NAME_OR_DIR",
        envvar="GROUNDSIGHT_DETECTOR",
        help="The filter's OWL-ViT detector: a Hugging Face model id or a directory.",
    ),
]


def run_filter_command(
    workspace: opt.WorkspaceArgument,
    preset: Annotated[
        Preset,
        Option(case_sensitive=False, help="paper uses the published step order and thresholds."),
    ] = Preset.DEFAULT,
    seeds: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Directory or workspace of reference pictures. Default: text prompts.",
        ),
    ] = None,
    min_similarity: Annotated[
        float | None,
        Option(help="Minimum similarity to the seeds or prompts. Default: calibrated."),
    ] = None,
    sure: Annotated[
        float | None, Option(help="Prompt score at or above which the detector is skipped.")
    ] = None,
    min_score: Annotated[
        float | None, Option(help="Minimum score of a detected box. Default: 0.3.")
    ] = None,
    min_size: Annotated[
        float | None, Option(help="Minimum box size as a fraction of the picture. Default: 0.2.")
    ] = None,
    max_distance_m: Annotated[
        float,
        Option("--max-distance", metavar="METRES", help="Maximum length of the line of sight."),
    ] = FilterOptions.max_distance_m,
    labelled_only: Annotated[
        bool, Option("--labelled-only", help="Keep only pictures of labelled buildings.")
    ] = False,
    skip: Annotated[
        list[Step] | None, Option(case_sensitive=False, help="Step to skip. Can be repeated.")
    ] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Also report F1 and picture counts at stricter thresholds.")
    ] = False,
    model: Annotated[
        Path | None, Option(metavar="DIR", help="Trained model for --sweep. Default: zero-shot.")
    ] = None,
    detector: DetectorOption = FilterOptions.detector,
    encoder: opt.EncoderOption = gs.EncoderOptions.encoder,
    precision: opt.PrecisionOption = Precision.AUTO,
    device: opt.DeviceOption = gs.EncoderOptions.device,
    json: opt.JsonOption = False,
) -> None:
    """Keep the pictures that show a building and have a reliable position and heading."""
    options = FilterOptions(
        preset=preset,
        seeds=seeds,
        min_similarity=min_similarity,
        sure=sure,
        min_score=min_score,
        min_size=min_size,
        max_distance_m=max_distance_m,
        labelled_only=labelled_only,
        skip=tuple(skip or ()),
        detector=detector,
    )
    encoding = gs.EncoderOptions(encoder, precision, device)
    print_summary(
        gs.run_filter(workspace, options, encoding, sweep=sweep, model=model),
        json,
        format_filter_summary,
    )


def format_filter_summary(summary: FilterSummary) -> Iterator[str]:
    """Yield the filter's settings, a table of its steps, and the dropped picture counts."""
    yield summary["description"]
    yield f"  {'step':<18}{'remaining':>11}{'percent':>9}{'ms/picture':>12}"
    yield f"  {'all':<18}{summary['pictures']:>11,}{1:>9.2%}"
    for step in summary["steps"]:
        yield (
            f"  {step['step']:<18}{step['left']:>11,}{step['share']:>9.2%}"
            f"{step['ms_per_picture']:>12,.3f}"
        )
    yield from format_counts("Pictures dropped", summary["dropped"])
    if "sweep" in summary:
        yield summary["sweep"]["description"]
    yield from (f"Wrote {path}" for path in summary["files"].values())
