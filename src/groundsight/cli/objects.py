"""The `groundsight objects` command."""

from collections.abc import Iterator
from typing import Annotated

import groundsight as gs
from groundsight.cli import options as opt
from groundsight.cli.formatting import format_counts, print_summary
from groundsight.options import DEFAULT_CLASSES
from groundsight.summaries import ObjectsSummary


def run_objects_command(
    *,
    area: opt.AreaOption = None,
    osm: opt.OsmOption = None,
    objects: opt.ObjectsOption = None,
    output: opt.OutputOption,
    classes: Annotated[str, opt.CLASSES_OPTION] = DEFAULT_CLASSES,
    layer: opt.LayerOption = None,
    id_column: opt.IdColumnOption = None,
    label_column: opt.LabelColumnOption = None,
    levels_column: opt.LevelsColumnOption = None,
    height_column: opt.HeightColumnOption = None,
    crs: opt.CrsOption = None,
    json: opt.JsonOption = False,
) -> None:
    """Read buildings and sites, and count them by class."""
    footprints = gs.FootprintOptions(
        layer, id_column, label_column, crs, levels_column, height_column
    )
    summary = gs.run_objects(
        output, opt.select_map_file(osm, objects), classes, footprints, area=area
    )
    print_summary(summary, json, _format_summary)


def _format_summary(summary: ObjectsSummary) -> Iterator[str]:
    yield from format_counts(
        f"{summary['buildings']:,} buildings and {summary['sites']:,} sites",
        {**summary["labels"], "(no label)": summary["unlabelled"]},
    )
    yield from format_counts("Skipped", summary["skipped"])
    if "id_column" in summary:  # absent from the stored summaries of releases up to 0.2.0
        yield f"Ids: {summary['id_column'] or 'feature numbers, as the file has no id column'}."
