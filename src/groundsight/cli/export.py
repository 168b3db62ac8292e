"""The `groundsight export` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import format_counts, print_summary
from groundsight.errors import InputError
from groundsight.summaries import CropsSummary, ExportSummary, SuggestionsSummary, VotesSummary


def run_export_command(
    workspace: opt.WorkspaceArgument,
    file: Annotated[
        Path,
        Argument(
            help="Output file: .geojson, .fgb, .parquet, .shp, .csv, .gpkg or .html. "
            "With --crops, a directory."
        ),
    ],
    suggestions: Annotated[
        bool,
        Option("--suggestions", help="Write missing or doubtful OSM labels for MapRoulette."),
    ] = False,
    min_confidence: Annotated[
        float | None, Option(help="Minimum confidence of a suggestion, from 0 to 1.")
    ] = None,
    votes: Annotated[bool, Option("--votes", help="Write the review votes as CSV.")] = False,
    crops: Annotated[
        bool, Option("--crops", help="Write the accepted views as JPEG files, with an index.")
    ] = False,
    include_own_pictures: Annotated[
        bool,
        Option(
            "--include-own-pictures", help="Include your own outdoor pictures in a page or crops."
        ),
    ] = False,
    crs: Annotated[
        str | None,
        Option(metavar="CODE", help="CRS of the output, or source for the footprints' own."),
    ] = None,
    overwrite: opt.OverwriteOption = False,
    json: opt.JsonOption = False,
) -> None:
    """Export the map, its suggestions for OSM, its votes or its crops."""
    if suggestions and votes:
        raise InputError("--suggestions and --votes cannot be combined: export them separately.")
    if crops and (suggestions or votes or crs):
        raise InputError("--crops cannot be combined with --suggestions, --votes or --crs.")
    if min_confidence is not None and not suggestions:
        raise InputError(
            f"--min-confidence {min_confidence:g} applies only to suggestions: "
            "add --suggestions, or omit the option."
        )
    if include_own_pictures and (suggestions or votes):
        raise InputError(
            "--include-own-pictures applies only to a web page or crops: "
            "omit it with --suggestions or --votes."
        )
    if crs and (suggestions or votes):
        raise InputError(
            f"--crs {crs} applies only to the map's table: omit it with --suggestions or --votes."
        )
    if suggestions:
        print_summary(
            gs.export_suggestions(workspace, file, min_confidence or 0, overwrite=overwrite),
            json,
            _format_suggestion_summary,
        )
    elif votes:
        print_summary(
            gs.export_votes(workspace, file, overwrite=overwrite), json, _format_vote_summary
        )
    elif crops:
        crop_summary = gs.export_crops(
            workspace, file, overwrite=overwrite, include_own_pictures=include_own_pictures
        )
        print_summary(crop_summary, json, _format_crop_summary)
    else:
        summary = gs.run_export(
            workspace, file, overwrite=overwrite, include_own_pictures=include_own_pictures, crs=crs
        )
        print_summary(summary, json, _format_summary)


def _format_summary(summary: ExportSummary) -> Iterator[str]:
    yield f"Wrote {summary['objects']:,} objects to {summary['file']}"
    yield f"Confidence: {summary['confidence']}."


def _format_suggestion_summary(summary: SuggestionsSummary) -> Iterator[str]:
    yield from format_counts(
        f"Wrote {summary['suggestions']:,} suggestions to {summary['file']}",
        {"disagree with OSM": summary["disagrees"], "have no label in OSM": summary["unlabelled"]},
    )
    withheld = {
        "picture licence is closed or unknown": summary["withheld_for_licence"],
        "voters saw the wrong building or no building": summary["withheld_by_voters"],
    }
    yield from format_counts(
        "Omitted", {reason: count for reason, count in withheld.items() if count}
    )


def _format_crop_summary(summary: CropsSummary) -> Iterator[str]:
    yield f"Wrote {summary['crops']:,} crops to {summary['directory']}"
    yield f"Wrote their uses and credits to {summary['index']}"
    if summary["thumbnails"]:
        yield f"{summary['thumbnails']:,} are thumbnails: their pictures are missing or changed."
    omitted = {
        "picture licence is closed or unknown": summary["withheld_for_licence"],
        "your own pictures; add --include-own-pictures": summary["withheld_own"],
        "your own pictures that may be indoors": summary["withheld_indoor"],
        "neither the picture nor a thumbnail is available": summary["unavailable"],
    }
    yield from format_counts(
        "Omitted", {reason: count for reason, count in omitted.items() if count}
    )


def _format_vote_summary(summary: VotesSummary) -> Iterator[str]:
    yield f"Wrote {summary['votes']:,} votes to {summary['file']}"
