"""The `groundsight classify` command."""

from typing import Annotated

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import format_map_summary, print_summary
from groundsight.options import Precision


def run_classify_command(
    workspace: opt.WorkspaceArgument,
    classes: Annotated[str | None, opt.CLASSES_OPTION] = None,
    model: opt.ModelOption = None,
    min_confidence: opt.MinConfidenceOption = gs.ClassifyOptions.min_confidence,
    max_views: opt.MaxViewsOption = gs.ClassifyOptions.max_views,
    encoder: opt.EncoderOption = gs.EncoderOptions.encoder,
    precision: opt.PrecisionOption = Precision.AUTO,
    device: opt.DeviceOption = gs.EncoderOptions.device,
    ray: opt.RayOption = None,
    json: opt.JsonOption = False,
) -> None:
    """Classify the use of each object, and write the map."""
    options = gs.ClassifyOptions(min_confidence, max_views, model)
    encoding = gs.EncoderOptions(encoder, precision, device)
    print_summary(
        gs.run_classify(workspace, classes, options, encoding, ray=ray), json, format_map_summary
    )
