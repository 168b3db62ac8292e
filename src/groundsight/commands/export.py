"""The `export` command: the map in another format, suggestions for OSM, or the votes."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, cast

from groundsight._typing import AnyPath
from groundsight.commands.inputs import list_workspace_inputs
from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.objects.footprints import read_source_crs
from groundsight.options import check_range
from groundsight.outputs import geopackage
from groundsight.outputs.export import (
    export_map,
    list_export_paths,
    parse_export_crs,
    reproject_uses,
)
from groundsight.outputs.map_sampling import open_map_sampler
from groundsight.outputs.spreadsheet import write_escaped_csv
from groundsight.outputs.suggestions import write_suggestions
from groundsight.outputs.web.page import OwnPictures
from groundsight.pipeline.finished_map import (
    apply_votes,
    read_map_data,
    read_picture_uses,
    require_finished_map,
    write_web_map,
)
from groundsight.pipeline.settings import load_settings
from groundsight.pipeline.tables import read_classes
from groundsight.review.results import build_vote_table
from groundsight.summaries import ExportSummary, SuggestionsSummary, VotesSummary
from groundsight.workspace import Workspace, open_workspace, read_workspace_unlocked, votes
from groundsight.workspace.directory import MAP_STAGE
from groundsight.workspace.overwrite import OutputGuard


def run_export(
    workspace: AnyPath,
    file: AnyPath,
    *,
    overwrite: bool = False,
    include_own_pictures: bool = False,
    crs: Any = None,
) -> ExportSummary:
    """Write a workspace's map, with the votes so far, in another format.

    Args:
        workspace: A workspace with a finished map.
        file: The output. Its suffix selects the format: .geojson, .fgb, .parquet, .shp, .csv,
            .gpkg or .html.
        overwrite: Replace a file that `export` did not write, or that has changed since.
        include_own_pictures: Embed your own outdoor pictures in a web page.
        crs: The output's CRS, in any form that pyproj accepts, or "source" for that of the
            footprints. By default, and always for GeoJSON and HTML, it is WGS 84.

    Returns:
        The path, the object count and the kind of confidence.

    Raises:
        InputError: The format or `crs` is invalid, `file` must not be replaced, or the map is out
            of date.
        WorkspaceError: `workspace` is in use, or has no map.
    """
    path = Path(file).expanduser().absolute()
    if include_own_pictures and path.suffix.lower() != ".html":
        raise InputError(
            f"--include-own-pictures applies only to a web page, got '{file}': "
            "export to an .html file, or omit the option."
        )
    paths = list_export_paths(path)
    with open_workspace(workspace) as opened, _guard_outputs(opened, paths, overwrite):
        source = require_finished_map(opened)
        object_count = geopackage.count_objects(source)
        attribution = geopackage.read_attribution(source)
        with_votes = partial(apply_votes, opened, votes.read_confirmed_uses(opened.root))
        batches = map(with_votes, geopackage.read_geopackage_batches(source))
        if crs is not None:
            is_source = isinstance(crs, str) and crs.lower() == "source"
            output_crs = parse_export_crs(_get_source_crs(opened) if is_source else crs, path)
            batches = map(partial(reproject_uses, crs=output_crs), batches)
        if path.suffix.lower() == ".gpkg":
            geopackage.write_geopackage(
                batches, path, read_classes(opened), attribution=attribution
            )
        elif path.suffix.lower() == ".html":
            read_rows = partial(geopackage.read_geopackage_rows, source)
            mode = OwnPictures.EMBED_OUTDOOR if include_own_pictures else OwnPictures.OMIT
            with open_map_sampler(path.parent, lambda rows: with_votes(read_rows(rows))) as sampler:
                for batch in batches:
                    sampler.add_batch(batch)
                write_web_map(opened, sampler, attribution, path, mode)
        else:
            export_map(batches, path, attribution=attribution)
        confidence = opened.get_stage_summary(MAP_STAGE)["confidence"]
    return {"file": str(path), "objects": object_count, "confidence": confidence}


def _get_source_crs(workspace: Workspace) -> str:
    if crs := workspace.get_stage_summary("objects").get("crs"):
        return str(crs)
    settings = load_settings(workspace)  # releases up to 0.2.0 did not record the CRS
    return settings.footprints.crs or read_source_crs(Path(settings.map_file), settings.footprints)


def export_suggestions(
    workspace: AnyPath, file: AnyPath, min_confidence: float = 0.0, *, overwrite: bool = False
) -> SuggestionsSummary:
    """Write the mapped objects whose OSM label is absent or disagrees, as a MapRoulette challenge.

    Args:
        workspace: A workspace with a finished map of OSM objects.
        file: The GeoJSON output.
        min_confidence: The lowest confidence to suggest, from 0 to 1.
        overwrite: Replace a file that `export` did not write, or that has changed since.

    Returns:
        The path, and the counts of suggested and withheld objects by reason.

    Raises:
        InputError: `file` must not be replaced, or the map is out of date or not from OSM.
        WorkspaceError: `workspace` is in use, or has no map.
    """
    check_range("min_confidence", min_confidence, 0, 1)
    path = Path(file).expanduser().absolute()
    with open_workspace(workspace) as opened, _guard_outputs(opened, [path], overwrite):
        rejections = (votes.Answer.WRONG_BUILDING, votes.Answer.NO_BUILDING)
        counts = write_suggestions(
            read_map_data(opened, votes.read_confirmed_uses(opened.root)),
            path,
            min_confidence=min_confidence,
            picture_uses=read_picture_uses(opened),
            restricted_vote_ids={
                item.object_id
                for item in votes.read_all_items(opened.root)
                if item.confirmed_use and not all(vote.shareable for vote in item.counted_votes)
            },
            mislinked_ids={
                item.object_id
                for item in votes.read_current_items(opened.root)
                if item.unanimous_vote and item.unanimous_vote.answer in rejections
            },
        )
    return cast("SuggestionsSummary", {"file": str(path), **counts})


def export_votes(workspace: AnyPath, file: AnyPath, *, overwrite: bool = False) -> VotesSummary:
    """Write every vote as a row of a CSV file.

    Args:
        workspace: A workspace. A review may be running on it.
        file: The CSV output.
        overwrite: Replace a file that `export` did not write, or that has changed since.

    Returns:
        The path and the vote count.

    Raises:
        InputError: `file` is not a CSV file, or must not be replaced.
        WorkspaceError: `workspace` is not a workspace.
    """
    path = Path(file).expanduser().absolute()
    if path.suffix.lower() != ".csv":
        raise InputError(f"Votes are written as CSV: end the name '{path.name}' with .csv.")
    opened = read_workspace_unlocked(workspace)
    table = build_vote_table(votes.read_all_items(opened.root))
    with _guard_outputs(opened, [path], overwrite), write_atomically(path) as temporary_path:
        write_escaped_csv([table], temporary_path)
    return {"file": str(path), "votes": len(table)}


def _guard_outputs(
    workspace: Workspace, paths: list[Path], overwrite: bool
) -> AbstractContextManager[None]:
    guard = OutputGuard("export", paths, list_workspace_inputs(workspace), overwrite=overwrite)
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    return guard.record_writes()
