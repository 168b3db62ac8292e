"""Formatting of summaries as plain text, so that names in them are never parsed as markup."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping

import typer

from groundsight.summaries import ClassifySummary, CrossValidationSummary

_METHOD_DESCRIPTIONS = {"zero-shot": "zero-shot (no training)", "head": "linear head"}
_SOURCE_DESCRIPTIONS = {
    "review": "confirmed in review",
    "label": "labelled on the map",
    "picture": "seen in pictures",
    "context": "estimated from context",
    "none": "none: no use",
}
_CONTEXT_DESCRIPTIONS = {
    "shipped": "built-in model",
    "adapted": "built-in model, adapted to {labels:,} local labels",
    "local": "trained on {labels:,} local labels",
    "none": "not used",
}


def print_summary[S](summary: S, as_json: bool, format_lines: Callable[[S], Iterable[str]]) -> None:
    """Print `summary` as JSON, or as the lines that `format_lines` yields."""
    typer.echo(json.dumps(summary, indent=2) if as_json else "\n".join(format_lines(summary)))


def format_counts(title: str, counts: Mapping[str, int]) -> Iterator[str]:
    """Yield `title` and one line per count, or nothing if `counts` is empty."""
    if counts:
        yield title
        yield from (f"  {count:>9,}  {name}" for name, count in counts.items())


def format_assumed_headings(picture_count: int) -> Iterator[str]:
    """Yield a warning if any picture's heading is only the direction of travel."""
    if picture_count:
        yield (
            f"{picture_count:,} pictures have no compass heading, so the direction of travel is "
            "used. If the camera faced sideways, the map is wrong: provide headings in a table."
        )


def format_cross_validation(validation: CrossValidationSummary) -> str:
    """Return a line that compares the linear head's accuracy with zero-shot."""
    return (
        f"Cross-validated accuracy on {validation['labels']:,} labels: linear head "
        f"{validation['head_accuracy']:.0%}, zero-shot {validation['zero_shot_accuracy']:.0%}."
    )


def format_map_summary(summary: ClassifySummary) -> Iterator[str]:
    """Yield the building counts by use and source, the methods and the output files of a map."""
    sources = summary["final_use_sources"]
    extent = " near the pictures" if summary["near_pictures"] else ""
    yield from format_counts(
        f"{sum(sources.values()):,} buildings{extent}, by use", summary["final_uses"]
    )
    yield from format_counts(
        "Source of their use",
        {text: sources[name] for name, text in _SOURCE_DESCRIPTIONS.items() if name in sources},
    )
    if summary["pictures"]:
        yield from _format_picture_summary(summary)
    if context := summary["context"]:
        model = _CONTEXT_DESCRIPTIONS[context["method"]].format(**context)
        yield f"Context: {model}. {context['note'] or ''}".strip()
    is_calibrated = summary["confidence"] == "probability"
    yield (
        f"Class set: {summary['classes']}. "
        f"Confidence: {'calibrated probability' if is_calibrated else 'uncalibrated score'}."
    )
    yield from (f"Kept the previous file as {path}" for path in summary["kept_files"])
    yield from (f"Wrote {path}" for path in summary["files"].values())


def _format_picture_summary(summary: ClassifySummary) -> Iterator[str]:
    unseen = "unseen"
    if summary["hidden"]:
        unseen += f" ({summary['hidden']:,} linked to pictures, but occluded in them)"
    yield from format_counts(
        f"{summary['objects']:,} buildings and sites, by picture evidence",
        {"mapped": summary["mapped"], "uncertain": summary["uncertain"], unseen: summary["unseen"]},
    )
    yield from format_counts("Mapped objects by use", summary["uses"])
    yield from format_counts(
        f"{summary['pictures']:,} pictures",
        {
            "used": summary["pictures_used"],
            **{f"not used: {reason}": count for reason, count in summary["unused"].items()},
            **{f"skipped: {reason}": count for reason, count in summary["skipped"].items()},
        },
    )
    yield (
        f"Views accepted: {summary['views_counted']:,} of {summary['views_looked_at']:,}. "
        f"Encoded in this run: {summary['encoded']:,} "
        f"({summary['precision']}, {summary['device']})."
    )
    if summary["osm_labelled"]:
        yield f"Agreement with OSM: {summary['osm_agreeing']:,} of {summary['osm_labelled']:,}"
    yield from format_assumed_headings(summary["headings_from_travel"])
    if summary["downloaded"]:
        yield f"Pictures downloaded: {summary['downloaded']:,}"
    if validation := summary["cross_validation"]:
        yield format_cross_validation(validation)
        if summary["method"] == "zero-shot":
            yield "The linear head was not used: its class-balanced accuracy is not clearly higher."
    if count := summary["fitted_to"]:
        yield f"{count:,} of these objects are in the training set, so agreement is overestimated."
    method = str(summary["method"])
    yield f"Method: {_METHOD_DESCRIPTIONS.get(method, method)}."
