"""The `groundsight summarize` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import print_summary
from groundsight.summaries import TotalsRow, TotalsSummary

_MAX_PRINTED_ROWS, _NAME_WIDTH = 12, 24


def run_summarize_command(
    workspace: opt.WorkspaceArgument,
    output: Annotated[
        Path, Option("-o", "--output", metavar="TABLE", help="Output: .csv, .xlsx or .gpkg.")
    ],
    zones: Annotated[
        Path | None, Option(metavar="FILE", help="Polygons to total by, such as districts.")
    ] = None,
    zone_column: Annotated[
        str | None, Option(metavar="NAME", help="Column with the zones' names.")
    ] = None,
    zone_layer: Annotated[
        str | None, Option(metavar="NAME", help="Layer of the zones, if the file has several.")
    ] = None,
    zone_crs: Annotated[
        str | None, Option(metavar="CODE", help="CRS of the zones, if it is missing or wrong.")
    ] = None,
    overwrite: opt.OverwriteOption = False,
    json: opt.JsonOption = False,
) -> None:
    """Total buildings, footprint area and floor area by use and zone, with a chart."""
    summary = gs.run_summarize(
        workspace,
        output,
        zones,
        zone_column=zone_column,
        zone_layer=zone_layer,
        zone_crs=zone_crs,
        overwrite=overwrite,
    )
    print_summary(summary, json, _format_summary)


def _format_summary(summary: TotalsSummary) -> Iterator[str]:
    total = summary["total"]
    yield from _format_table("use", summary["uses"])
    yield _format_row("total", total)
    if summary["zones"]:
        yield ""
        yield from _format_table("zone", summary["zones"])
    yield ""
    if total["floor_area_m2"]:
        yield (
            f"Floor area by source of its use: review {total['floor_area_share_review']:.0%}, "
            f"label {total['floor_area_share_label']:.0%}, "
            f"picture {total['floor_area_share_picture']:.0%}, "
            f"context {total['floor_area_share_context']:.0%}."
        )
        yield f"Floor area from estimated levels: {total['floor_area_share_estimated_levels']:.0%}."
    counts = {
        "Buildings without levels, and so without floor area": total["buildings_without_levels"],
        "Buildings outside all zones": summary["outside_zones"],
        "Buildings in several zones, counted in the smallest": summary["in_several_zones"],
        "Sites, not counted": summary["sites"],
    }
    yield from (f"{title}: {count:,}" for title, count in counts.items() if count)
    yield f"Wrote {summary['file']}"
    yield f"Wrote {summary['chart']}"


def _format_table(title: str, rows: dict[str, TotalsRow]) -> Iterator[str]:
    yield f"{title:<{_NAME_WIDTH}} {'buildings':>10} {'footprint m2':>14} {'floor area m2':>14}"
    yield from (_format_row(*item) for item in list(rows.items())[:_MAX_PRINTED_ROWS])
    if len(rows) > _MAX_PRINTED_ROWS:
        yield f"and {len(rows) - _MAX_PRINTED_ROWS:,} more"


def _format_row(name: str, row: TotalsRow) -> str:
    name = "".join(char if char.isprintable() else " " for char in name)
    name = name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..."
    floor_area = "unknown" if row["floor_area_m2"] is None else f"{row['floor_area_m2']:,.0f}"
    return (
        f"{name:<{_NAME_WIDTH}} {row['buildings']:>10,} {row['footprint_area_m2']:>14,.0f} "
        f"{floor_area:>14}"
    )
