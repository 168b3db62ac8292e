"""The `groundsight plan` command."""

import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli import pictures as source_options
from groundsight.cli.formatting import format_counts, print_summary
from groundsight.options import DEFAULT_CLASSES, Rule, resolve_figure_path
from groundsight.pictures.sources import SOCIAL_SOURCES, SourceOptions
from groundsight.summaries import PlanSummary


def run_plan_command(
    *,
    area: opt.AreaOption = None,
    osm: opt.OsmOption = None,
    objects: opt.ObjectsOption = None,
    pictures: source_options.SourcesOption,
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="WORKSPACE",
            help="Workspace that caches the listing for `map`.",
        ),
    ] = None,
    figure: Annotated[
        Path | None,
        Option(metavar="FILE", help="Path of the coverage figure. Default: coverage.png."),
    ] = None,
    since: source_options.SinceOption = None,
    until: source_options.UntilOption = None,
    refresh: source_options.RefreshOption = False,
    streetview_licence: source_options.StreetViewLicenceOption = False,
    streetview_cap_usd: source_options.StreetViewCapOption = None,
    classes: Annotated[str, opt.CLASSES_OPTION] = DEFAULT_CLASSES,
    rule: opt.RuleOption = Rule.VISIBLE,
    range_m: opt.RangeOption = None,
    max_views: opt.MaxViewsOption = gs.ClassifyOptions.max_views,
    layer: opt.LayerOption = None,
    id_column: opt.IdColumnOption = None,
    label_column: opt.LabelColumnOption = None,
    levels_column: opt.LevelsColumnOption = None,
    height_column: opt.HeightColumnOption = None,
    crs: opt.CrsOption = None,
    overwrite: opt.OverwriteOption = False,
    json: opt.JsonOption = False,
) -> None:
    """Estimate the coverage, downloads and cost of `map`, without downloading pictures."""
    options = gs.ClassifyOptions(max_views=max_views)
    figure_path = (
        resolve_figure_path(figure) if figure else None if output else _find_unused_figure_path()
    )
    with tempfile.TemporaryDirectory(prefix="groundsight-plan-") as temporary_directory:
        workspace = output or Path(temporary_directory)
        gs.check_plan_figure(workspace, figure_path, overwrite=overwrite)
        gs.run_to_link(
            workspace,
            opt.select_map_file(osm, objects),
            pictures,
            classes,
            area=area,
            footprints=gs.FootprintOptions(
                layer, id_column, label_column, crs, levels_column, height_column
            ),
            sourcing=SourceOptions(since, until, streetview_licence, streetview_cap_usd),
            linking=gs.LinkOptions(rule, range_m),
            refresh=refresh,
        )
        print_summary(
            gs.run_plan(workspace, options, figure_path, overwrite=overwrite), json, _format_summary
        )


def _find_unused_figure_path() -> Path:
    names = (Path("coverage.png" if n == 1 else f"coverage-{n}.png") for n in count(1))
    return next(name for name in names if not name.exists())


def _format_summary(summary: PlanSummary) -> Iterator[str]:
    yield (
        f"Coverage: {summary['objects_seen']:,} of {summary['objects']:,} objects, "
        f"in {summary['views']:,} views from {summary['pictures_chosen']:,} pictures."
    )
    yield from format_counts(f"{summary['pictures']:,} pictures listed", summary["sources"])
    yield from format_counts("Skipped", summary["skipped"])
    yield (
        f"Download: {summary['downloads']:,} pictures, about {summary['megabytes']:,g} MB, "
        f"{_format_duration(summary['download_s'])} at 50 Mbit/s."
    )
    yield f"Encoding: {_format_duration(summary['encoding_s'])} on two CPU cores."
    yield f"Cost: ${summary['cost_usd']:,.2f}." if summary["cost_usd"] else "Cost: none."
    yield "`map` downloads more pictures where an object is occluded."
    if SOCIAL_SOURCES & summary["sources"].keys():
        yield "Social pictures are counted before `map` filters them and fetches their headings."
    yield f"Wrote {summary['figure']}"


def _format_duration(seconds: int) -> str:
    if seconds < 120:
        return f"{seconds} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
