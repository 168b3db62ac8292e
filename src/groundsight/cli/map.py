"""The `groundsight map` command."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli import pictures as source_options
from groundsight.cli.filter import DetectorOption, format_filter_summary
from groundsight.cli.formatting import format_map_summary, print_summary
from groundsight.options import Precision, Rule
from groundsight.summaries import MapSummary


def run_map_command(
    *,
    area: opt.AreaOption = None,
    osm: opt.OsmOption = None,
    objects: opt.ObjectsOption = None,
    pictures: source_options.OptionalSourcesOption = None,
    output: opt.OutputOption,
    classes: Annotated[str | None, opt.CLASSES_OPTION] = None,
    since: source_options.SinceOption = None,
    until: source_options.UntilOption = None,
    refresh: source_options.RefreshOption = False,
    streetview_licence: source_options.StreetViewLicenceOption = False,
    streetview_cap_usd: source_options.StreetViewCapOption = None,
    filtered: Annotated[
        bool | None,
        Option(
            "--filter/--no-filter",
            help="Also filter local pictures, or filter none. Default: social sources.",
        ),
    ] = None,
    detector: DetectorOption = gs.FilterOptions.detector,
    rule: opt.RuleOption = Rule.VISIBLE,
    range_m: opt.RangeOption = None,
    model: opt.ModelOption = None,
    min_confidence: opt.MinConfidenceOption = gs.ClassifyOptions.min_confidence,
    max_views: opt.MaxViewsOption = gs.ClassifyOptions.max_views,
    encoder: opt.EncoderOption = gs.EncoderOptions.encoder,
    precision: opt.PrecisionOption = Precision.AUTO,
    device: opt.DeviceOption = gs.EncoderOptions.device,
    layer: opt.LayerOption = None,
    id_column: opt.IdColumnOption = None,
    label_column: opt.LabelColumnOption = None,
    levels_column: opt.LevelsColumnOption = None,
    height_column: opt.HeightColumnOption = None,
    crs: opt.CrsOption = None,
    ray: opt.RayOption = None,
    json: opt.JsonOption = False,
) -> None:
    """Run all stages: read objects and any pictures, and write a use for every building."""
    summary = gs.run_map(
        output,
        opt.select_map_file(osm, objects),
        pictures or None,
        classes,
        area=area,
        footprints=gs.FootprintOptions(
            layer, id_column, label_column, crs, levels_column, height_column
        ),
        sourcing=gs.SourceOptions(since, until, streetview_licence, streetview_cap_usd),
        refresh=refresh,
        filtered=filtered,
        filtering=gs.FilterOptions(detector=detector),
        linking=gs.LinkOptions(rule, range_m),
        options=gs.ClassifyOptions(min_confidence, max_views, model),
        encoding=gs.EncoderOptions(encoder, precision, device),
        ray=ray,
    )
    print_summary(summary, json, _format_summary)


def _format_summary(summary: MapSummary) -> Iterator[str]:
    if summary["filter"]:
        yield from format_filter_summary(summary["filter"])
    yield from format_map_summary(summary)
