"""The `filter` command, with its threshold sweep."""

from pathlib import Path
from typing import cast

from groundsight._typing import AnyPath
from groundsight.commands import arguments
from groundsight.commands.update import update_workspace
from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.options import EncoderOptions
from groundsight.picture_filter.options import FilterOptions, Step
from groundsight.pipeline.settings import FilterScope
from groundsight.summaries import FilterSummary
from groundsight.workspace import Summary, Workspace, layout, open_workspace


def run_filter(
    workspace: AnyPath,
    options: FilterOptions | None = None,
    encoding: EncoderOptions | None = None,
    *,
    sweep: bool = False,
    model: AnyPath | None = None,
) -> FilterSummary:
    """Skip the pictures that show no building, or lack a reliable position or a heading.

    Each run starts from all pictures of directories, tables and social sources.

    Args:
        workspace: A workspace with pictures. If it has objects, the line of sight is checked.
        options: The thresholds, the seeds and the detector.
        encoding: The encoder, its precision and its device.
        sweep: Also compute F1 and the share of pictures kept at stricter thresholds.
        model: The directory of the trained model for the sweep; by default, zero-shot is used.

    Returns:
        The counts per step and per skip reason, and the paths of the reports.

    Raises:
        InputError: No picture is kept, or a step needs the missing extra `torch`.
        ModelError: A model cannot be loaded.
        ServiceError: An online source cannot be reached.
        WorkspaceError: `workspace` is in use, or lacks pictures.
    """
    if model and not sweep:
        raise InputError(
            f"`model` (--model) is '{model}', but only the sweep uses one: add --sweep."
        )
    changes = arguments.configure_filter(FilterScope.SOCIAL_AND_LOCAL, options, encoding)
    if sweep and Step.SIGHT in changes["filtering"].skip:
        raise InputError("The sweep needs each picture's building: do not skip the line of sight.")
    with open_workspace(workspace) as opened:
        if sweep:
            changes |= arguments.configure_classes(opened, arguments.read_model_classes(model))
        opened.require_stage("pictures")
        update_workspace(opened, ["filter", "picture_table"], changes)
        summary = get_filter_summary(opened) or {}
        if sweep:
            directory = Path(model).expanduser().absolute() if model else None
            encoding = changes["filter_encoding"]
            summary["sweep"] = _write_sweep(opened, changes["filtering"], encoding, directory)
            files = {"sweep": layout.SWEEP_TABLE, "sweep_figure": layout.SWEEP_FIGURE}
            summary["files"] |= {name: str(opened.root / file) for name, file in files.items()}
        return cast("FilterSummary", summary)


def get_filter_summary(workspace: Workspace) -> Summary | None:
    """Return the summary of the `filter` stage with its report's path, or None if it is off."""
    if "filter" in workspace.records and (summary := workspace.get_stage_summary("filter")):
        return summary | {"files": {"funnel": str(workspace.root / layout.FUNNEL)}}
    return None


def _write_sweep(
    workspace: Workspace, options: FilterOptions, encoding: EncoderOptions, model: Path | None
) -> Summary:
    from groundsight.outputs.figures.threshold_sweep import draw_threshold_sweep
    from groundsight.outputs.spreadsheet import write_escaped_csv
    from groundsight.picture_filter.threshold_sweep import classify_pictures, sweep_thresholds
    from groundsight.pipeline.stages.filter import open_content_scorer
    from groundsight.pipeline.tables import read_classes, read_usable_pictures
    from groundsight.schemas import PICTURE_COLUMNS

    pictures = read_usable_pictures(workspace, list(PICTURE_COLUMNS)).reset_index(drop=True)
    attributes = workspace.read_table(layout.FILTER_ATTRIBUTES).set_index("picture_id")
    kept = pictures.join(attributes[attributes.columns.difference(pictures.columns)], "picture_id")
    if (kept := kept.dropna(subset="object_id")).empty:
        raise InputError("The filter kept no picture to sweep over: give it lower thresholds.")
    objects = workspace.read_table(layout.OBJECTS)
    kept["label"] = kept["object_id"].map(objects.set_index("object_id")["label"])
    with open_content_scorer(workspace.root, options, encoding) as scorer:
        labelled = kept.dropna(subset="label")
        scores = classify_pictures(labelled, objects, read_classes(workspace), scorer, model)
        curves = sweep_thresholds(kept, scores, options, scorer)
    description = (
        f"Sweep over {len(kept):,} kept pictures. F1 is the mean over classes, for the "
        f"{len(scores):,} whose building has a label ({'model' if model else 'zero-shot'})."
    )
    with write_atomically(workspace.root / layout.SWEEP_TABLE) as temporary_path:
        write_escaped_csv([curves], temporary_path)
    draw_threshold_sweep(curves, workspace.root / layout.SWEEP_FIGURE, description)
    points = curves.astype(object).where(curves.notna(), None).to_dict("records")
    return {"description": description, "computed": scorer.computed_count, "points": points}
