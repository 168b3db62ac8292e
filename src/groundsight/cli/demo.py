"""The `groundsight demo` command."""

from collections.abc import Iterator
from pathlib import Path

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import format_map_summary, print_summary
from groundsight.summaries import DemoSummary


def run_demo_command(
    output: opt.OutputOption = Path("groundsight-demo"),
    encoder: opt.EncoderOption = gs.EncoderOptions.encoder,
    json: opt.JsonOption = False,
) -> None:
    """Generate a synthetic town with pictures, and map it."""
    print_summary(gs.run_demo(output, gs.EncoderOptions(encoder)), json, _format_summary)


def _format_summary(summary: DemoSummary) -> Iterator[str]:
    yield from format_map_summary(summary)
    yield ""
    yield "The town and its pictures are synthetic: they show the workflow, not the accuracy."
    yield "To map your own pictures, run:"
    yield "  groundsight map --osm your-town.osm.pbf --pictures your-photos/ -o your-map"
