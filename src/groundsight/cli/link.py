"""The `groundsight link` command."""

from collections.abc import Iterator

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import format_counts, print_summary
from groundsight.options import Rule
from groundsight.summaries import LinkSummary


def run_link_command(
    workspace: opt.WorkspaceArgument,
    rule: opt.RuleOption = Rule.VISIBLE,
    range_m: opt.RangeOption = None,
    ray: opt.RayOption = None,
    json: opt.JsonOption = False,
) -> None:
    """Link each picture to the objects that it shows."""
    print_summary(
        gs.run_link(workspace, gs.LinkOptions(rule, range_m), ray=ray), json, _format_summary
    )


def _format_summary(summary: LinkSummary) -> Iterator[str]:
    yield (
        f"{summary['views']:,} views of {summary['objects_in_view']:,} objects in "
        f"{summary['pictures_linked']:,} pictures."
    )
    yield f"Rule: {summary['rule']}. Range: {summary['range_m']:g} m."
    yield from format_counts("Pictures skipped", summary["skipped"])
