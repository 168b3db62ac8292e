"""The `plan` command: what a map would cover and cost. It needs no picture file and no model."""

from pathlib import Path

from groundsight._progress import show_progress
from groundsight._typing import AnyPath
from groundsight.commands.inputs import list_workspace_inputs
from groundsight.commands.update import update_workspace
from groundsight.evidence.street.cropping import compute_required_width_px
from groundsight.evidence.street.extractor import rank_candidate_views
from groundsight.options import ClassifyOptions, resolve_figure_path
from groundsight.outputs.figures.coverage import draw_coverage
from groundsight.pictures.services.downloader import estimate_downloads
from groundsight.pipeline.finished_map import get_attribution
from groundsight.pipeline.tables import read_pictures
from groundsight.schemas import PICTURE_COLUMNS, select_usable_pictures
from groundsight.summaries import PlanSummary
from groundsight.workspace import layout, open_workspace
from groundsight.workspace.overwrite import OutputGuard

COVERAGE_FILE = "coverage.png"
_CROP_SIDE_PX = 224  # of the default encoder
_ENCODING_S_PER_CROP = 0.1  # on two CPU cores


def check_plan_figure(
    workspace: AnyPath, figure: AnyPath | None = None, *, overwrite: bool = False
) -> None:
    """Check that `run_plan` may write its figure, before any slow listing of pictures.

    Args:
        workspace: The workspace directory, which need not exist yet.
        figure: The PNG file; by default, coverage.png in the workspace.
        overwrite: Allow replacing a file that `plan` did not write, or that has changed since.

    Raises:
        InputError: The file is not a PNG, or must not be replaced.
    """
    path = resolve_figure_path(figure or Path(workspace, COVERAGE_FILE))
    OutputGuard("plan", [path], overwrite=overwrite)


def run_plan(
    workspace: AnyPath,
    options: ClassifyOptions | None = None,
    figure: AnyPath | None = None,
    *,
    overwrite: bool = False,
) -> PlanSummary:
    """Count and draw the views that `map` would encode first.

    Args:
        workspace: A workspace with objects and pictures.
        options: Its `max_views` is the number of views per object.
        figure: The PNG file for the coverage map; by default, coverage.png in the workspace.
        overwrite: Replace a file that `plan` did not write, or that has changed since.

    Returns:
        The counts of objects, views and downloads, with estimates in MB, seconds and US dollars.

    Raises:
        InputError: No picture shows an object, or `figure` must not be replaced.
        WorkspaceError: `workspace` is in use, or lacks objects or pictures.
    """
    max_views = (options or ClassifyOptions()).max_views
    with open_workspace(workspace) as opened:
        path = resolve_figure_path(figure or opened.root / COVERAGE_FILE)
        guard = OutputGuard("plan", [path], list_workspace_inputs(opened), overwrite=overwrite)
        opened.require_stage("objects")
        opened.require_stage("pictures")
        update_workspace(opened, ["select_views", "roads", "picture_table"], {})
        objects = opened.read_table(layout.OBJECTS)
        pictures = read_pictures(opened, list(PICTURE_COLUMNS), layout.PICTURES)
        with show_progress("Ranking views"):
            ranked = rank_candidate_views(opened.read_table(layout.CANDIDATE_VIEWS), max_views)
            # A redundant picture is used only for an object that no other picture shows.
            views = ranked[
                (ranked["rank"] < max_views) & (~ranked["spare"] | (ranked["rank"] == 0))
            ]
            is_selected = pictures["picture_id"].isin(views["picture_id"])
            cameras = select_usable_pictures(pictures[is_selected].drop(columns="skip_reason"))
            by_picture = ranked.groupby("picture_id")
            downloads = estimate_downloads(
                opened.root,
                cameras,
                lambda key: compute_required_width_px(by_picture.get_group(key), _CROP_SIDE_PX),
            )
        with show_progress("Drawing the coverage"), guard.record_writes():
            draw_coverage(
                objects,
                views["object_id"].value_counts(),
                path,
                cameras=cameras,
                roads=opened.read_table(layout.ROADS),
                attribution=get_attribution(opened),
            )
    return {
        "objects": len(objects),
        "objects_seen": views["object_id"].nunique(),
        "views": len(views),
        "pictures": len(pictures),
        "sources": pictures["source"].value_counts().to_dict(),
        "skipped": pictures["skip_reason"].value_counts().to_dict(),
        "pictures_chosen": len(cameras),
        "downloads": downloads.picture_count,
        "megabytes": round(downloads.size_mb, 1),
        "download_s": round(downloads.duration_s),
        "encoding_s": round(len(views) * _ENCODING_S_PER_CROP),
        "cost_usd": round(downloads.cost_usd, 3),
        "figure": str(path),
    }
