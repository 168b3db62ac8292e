"""The `groundsight review` command."""

import os
import sys
from collections.abc import Iterator
from typing import Annotated

import typer
from typer import Option

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import format_counts, print_summary
from groundsight.review.options import DEFAULT_PORT, ReviewOptions, SamplingStrategy, ServerOptions
from groundsight.summaries import AgreementCount, ReviewSummary

TOKEN_ENVIRONMENT_VARIABLE = "GROUNDSIGHT_REVIEW_TOKEN"


def run_review_command(
    workspace: opt.WorkspaceArgument,
    votes: Annotated[
        int, Option(help="Number of votes that closes an item.")
    ] = ReviewOptions.votes,
    sample: Annotated[
        SamplingStrategy,
        Option(
            case_sensitive=False,
            help="Sample equally by class, or prefer uncertain and disputed objects.",
        ),
    ] = SamplingStrategy.BALANCED,
    items: Annotated[int, Option(help="Number of objects to sample.")] = ReviewOptions.items,
    port: Annotated[
        int | None, Option(metavar="N", help=f"TCP port. Default: {DEFAULT_PORT}, else a free one.")
    ] = None,
    share: Annotated[
        bool, Option("--share", help="Allow network access through a URL with a token.")
    ] = False,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Address to bind to with --share.")
    ] = None,
    open_browser: Annotated[
        bool, Option("--open/--no-open", help="Open a browser, if run from a terminal.")
    ] = True,
    results: Annotated[bool, Option("--results", help="Print the results and exit.")] = False,
    json: opt.JsonOption = False,
) -> None:
    """Check and correct the map in a browser, by voting on its pictures."""
    if results:
        print_summary(gs.review_results(workspace), json, _format_summary)
        return

    def announce_url(url: str) -> None:
        typer.echo(f"Review at {url}", err=True)
        if share:
            typer.echo("Anyone with this URL can see the pictures and vote.", err=True)
        typer.echo("Press Ctrl+C to stop. Votes are saved immediately.", err=True)
        if open_browser and sys.stderr.isatty():
            typer.launch(url)

    server_options = ServerOptions(
        port, share, host, os.environ.get(TOKEN_ENVIRONMENT_VARIABLE) or None
    )
    print_summary(
        gs.run_review(workspace, ReviewOptions(votes, sample, items), server_options, announce_url),
        json,
        _format_summary,
    )


def _format_summary(summary: ReviewSummary) -> Iterator[str]:
    yield (
        f"Votes: {summary['votes']:,}. Voters: {summary['voters']:,}. "
        f"Items closed: {summary['closed']:,}, settled on a class: {summary['settled']:,}."
    )
    if summary["full_agreement"] or summary["split"]:
        agreement = {"full agreement": summary["full_agreement"], "split": summary["split"]}
        yield from format_counts("Items with several votes", agreement)
    if by_class := summary["osm_confirmed_by_class"]:
        yield f"OSM labels confirmed: {_format_proportion(summary['osm_confirmed'])}"
        yield from (f"  {name}: {_format_proportion(count)}" for name, count in by_class.items())
    if summary["model_against_osm"]["of"]:
        yield f"Model agreement with OSM: {_format_proportion(summary['model_against_osm'])}"
    if summary["model_against_votes"]["of"]:
        yield f"Model agreement with votes: {_format_proportion(summary['model_against_votes'])}"
    if summary["not_random"]:
        yield f"Items not sampled at random, which bias these rates: {summary['not_random']:,}"
    if summary["settled"]:
        yield "Run `groundsight classify` to train on the votes and write them to the map files."


def _format_proportion(count: AgreementCount) -> str:
    return f"{count['right']:,} of {count['of']:,} ({count['right'] / count['of']:.0%})"
