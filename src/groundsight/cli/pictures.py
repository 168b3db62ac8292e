"""The `groundsight pictures` command, and the source options of `map` and `plan`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import (
    format_assumed_headings,
    format_counts,
    print_summary,
)
from groundsight.pictures.sources import ONLINE_SOURCES, SourceOptions
from groundsight.summaries import PicturesSummary

_ONLINE_SOURCE_NAMES = ", ".join(
    f"{name}:FILE" if spec.dump_name_pattern else name for name, spec in ONLINE_SOURCES.items()
)
_SOURCES_HELP = f"Directories, tables, or online sources: {_ONLINE_SOURCE_NAMES}."

SourcesOption = Annotated[list[str], Option("--pictures", metavar="SOURCE...", help=_SOURCES_HELP)]
OptionalSourcesOption = Annotated[
    list[str] | None,
    Option("--pictures", metavar="SOURCE...", help=f"{_SOURCES_HELP} Default: use the map alone."),
]
SinceOption = Annotated[
    str | None, Option(metavar="DATE", help="Earliest capture date: 2020, 2020-06 or 2020-06-21.")
]
UntilOption = Annotated[str | None, Option(metavar="DATE", help="Latest capture date, inclusive.")]
RefreshOption = Annotated[
    bool, Option("--refresh", help="Refresh the cached listings of online sources.")
]
StreetViewLicenceOption = Annotated[
    bool,
    Option(
        "--streetview-licence",
        "--streetview-license",
        help="Confirm that you hold a licence from Google for this use of Street View.",
    ),
]
StreetViewCapOption = Annotated[
    float | None,
    Option(metavar="DOLLARS", help="Maximum total Street View cost for this workspace."),
]


def run_pictures_command(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help=_SOURCES_HELP)],
    output: opt.OutputOption,
    area: Annotated[
        str | None,
        Option(
            metavar="NAME_OR_W,S,E,N", help="Area to search online. Default: around the objects."
        ),
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    refresh: RefreshOption = False,
    streetview_licence: StreetViewLicenceOption = False,
    streetview_cap_usd: StreetViewCapOption = None,
    json: opt.JsonOption = False,
) -> None:
    """Read the position and heading of each picture."""
    options = SourceOptions(since, until, streetview_licence, streetview_cap_usd)
    print_summary(
        gs.run_pictures(output, sources, area, options, refresh=refresh), json, _format_summary
    )


def _format_summary(summary: PicturesSummary) -> Iterator[str]:
    yield (
        f"Usable pictures: {summary['usable']:,} of {summary['pictures']:,}. "
        f"Without a heading: {summary['without_heading']:,}."
    )
    yield from format_assumed_headings(summary["headings_from_travel"])
    if len(summary["sources"]) > 1:
        yield from format_counts("Sources", summary["sources"])
    yield from format_counts("Skipped", summary["skipped"])
