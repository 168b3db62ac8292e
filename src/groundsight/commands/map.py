"""The commands that end in a map: `map`, `classify` and `demo`."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import cast

from groundsight._progress import show_progress
from groundsight._typing import AnyPath
from groundsight.commands import arguments
from groundsight.commands.arguments import AreaInput, SettingChanges
from groundsight.commands.filter import get_filter_summary
from groundsight.commands.frames import ObjectsInput, PicturesInput, store_objects, store_pictures
from groundsight.commands.update import open_executor, update_workspace
from groundsight.errors import WorkspaceError
from groundsight.options import (
    DEFAULT_CLASSES,
    ClassifyOptions,
    EncoderOptions,
    FootprintOptions,
    LinkOptions,
)
from groundsight.picture_filter.options import FilterOptions
from groundsight.pictures.sources import SOCIAL_SOURCES, SourceOptions, is_online_source
from groundsight.pipeline.executor import TileExecutor
from groundsight.pipeline.runner import update_stages
from groundsight.pipeline.settings import FilterScope, Settings, load_settings
from groundsight.pipeline.stage import Stage, StageContext
from groundsight.summaries import ClassifySummary, DemoSummary, LinkSummary, MapSummary
from groundsight.taxonomy import ClassesInput
from groundsight.workspace import StageRecord, Summary, Workspace, layout, open_workspace

LARGE_MAP_BYTES = 50_000_000  # of a larger map file, only the part around the pictures is read
_SUMMARY_WITHOUT_PICTURES: Summary = {
    **dict.fromkeys(["method", "cross_validation", "device", "precision"]),
    **dict.fromkeys(["fitted_to", "hidden", "views_looked_at", "views_counted"], 0),
    **dict.fromkeys(["pictures", "pictures_used", "headings_from_travel"], 0),
    "unused": {},
    "skipped": {},
}


def run_map(
    workspace: AnyPath,
    objects: ObjectsInput | None,
    pictures: PicturesInput | None = None,
    classes: ClassesInput | None = None,
    *,
    area: AreaInput | None = None,
    footprints: FootprintOptions | None = None,
    sourcing: SourceOptions | None = None,
    filtered: bool | None = None,
    filtering: FilterOptions | None = None,
    linking: LinkOptions | None = None,
    options: ClassifyOptions | None = None,
    encoding: EncoderOptions | None = None,
    refresh: bool = False,
    ray: str | None = None,
) -> MapSummary:
    """Make a map of uses from a map file or an area, and any pictures. Only stale stages run.

    Args:
        workspace: A workspace, or a new or empty directory.
        objects: An OSM or vector file, or a GeoDataFrame. If None, `area` is downloaded.
        pictures: Directories, picture files, tables, DataFrames, and names of online sources. If
            None, uses come from the map's labels and context alone.
        classes: A built-in class set's name, a class file, class names or a class set. The
            default is the trained model's, else "urban".
        area: A place name, a W,S,E,N box as text or a tuple, a polygon file, a polygon or a
            GeoDataFrame, which clips the map.
        footprints: How to read a vector file.
        sourcing: The date range, and the consent and cost cap for Street View.
        filtered: True also filters directories and tables, and False filters nothing. By default,
            only social sources are filtered.
        filtering: The filter's thresholds and models.
        linking: The link rule and its range.
        options: The confidence threshold, the views per object and the trained model.
        encoding: The encoder, its precision and its device.
        refresh: List the picture sources again.
        ray: The address of a Ray cluster to run on: "auto" or "HOST:PORT".

    Returns:
        The counts of objects, pictures and views, the method, and the paths of the map files.

    Raises:
        InputError: An input cannot be used, or no picture shows an object.
        ModelError: A model cannot be loaded, or does not match the classes or the encoder.
        ServiceError: An online service cannot be reached.
        WorkspaceError: `workspace` is in use, or is a directory with other files.
        ClusterError: The cluster cannot be joined, or fails.
    """
    # Arguments are validated before a directory is created or anything is downloaded.
    changes = arguments.configure_classification(options, encoding)
    sources = None if pictures is None else store_pictures(workspace, pictures, "pictures")
    changes |= arguments.configure_pictures(sources, sourcing)
    scope = _choose_filter_scope(filtered, changes["picture_sources"])
    changes |= arguments.configure_filter(scope, filtering, encoding)
    model_classes = arguments.read_model_classes(changes["model"])
    with open_executor(ray, workspace) as executor:
        classes = (model_classes or DEFAULT_CLASSES) if classes is None else classes
        map_file = store_objects(workspace, objects, "objects")
        changes |= _configure_map(changes, map_file, classes, footprints, area, linking)
        with open_workspace(workspace, create=True) as opened:
            arguments.record_area_file(opened, "objects", area)
            summary = _update_map(opened, changes, executor, refresh)
            return cast("MapSummary", {**summary, "filter": get_filter_summary(opened)})


def run_to_link(
    workspace: AnyPath,
    objects: ObjectsInput | None,
    pictures: PicturesInput,
    classes: ClassesInput = DEFAULT_CLASSES,
    *,
    area: AreaInput | None = None,
    footprints: FootprintOptions | None = None,
    sourcing: SourceOptions | None = None,
    linking: LinkOptions | None = None,
    refresh: bool = False,
) -> LinkSummary:
    """Run the stages of `run_map` that download no picture and load no model.

    Args:
        workspace: A workspace, or a new or empty directory.
        objects: An OSM or vector file, or a GeoDataFrame. If None, `area` is downloaded.
        pictures: Directories, picture files, tables, DataFrames, and names of online sources.
        classes: A built-in class set's name, a class file, class names or a class set.
        area: A place name, a W,S,E,N box as text or a tuple, a polygon file, a polygon or a
            GeoDataFrame, which clips the map.
        footprints: How to read a vector file.
        sourcing: The date range, and the consent and cost cap for Street View.
        linking: The link rule and its range.
        refresh: List the picture sources again.

    Returns:
        The counts of views, linked pictures and skip reasons.

    Raises:
        InputError: An input cannot be used, or no picture shows an object.
        ServiceError: An online service cannot be reached.
        WorkspaceError: `workspace` is in use, or is a directory with other files.
    """
    changes = arguments.configure_pictures(
        store_pictures(workspace, pictures, "pictures"), sourcing
    )
    map_file = store_objects(workspace, objects, "objects")
    changes |= _configure_map(changes, map_file, classes, footprints, area, linking)
    with open_workspace(workspace, create=True) as opened:
        arguments.record_area_file(opened, "objects", area)
        update_workspace(opened, ["link", "picture_table"], changes, refresh=refresh)
        return cast("LinkSummary", opened.get_stage_summary("link"))


def run_classify(
    workspace: AnyPath,
    classes: ClassesInput | None = None,
    options: ClassifyOptions | None = None,
    encoding: EncoderOptions | None = None,
    *,
    ray: str | None = None,
) -> ClassifySummary:
    """Classify the objects and write the map, after updating the earlier stages.

    Args:
        workspace: A workspace with objects, and perhaps pictures.
        classes: A built-in class set's name, a class file, class names or a class set. The
            default is the trained model's, else the workspace's.
        options: The confidence threshold, the views per object and the trained model.
        encoding: The encoder, its precision and its device.
        ray: The address of a Ray cluster to run on: "auto" or "HOST:PORT".

    Returns:
        The counts of objects, pictures and views, the method, and the paths of the map files.

    Raises:
        InputError: A needed input is missing, or no picture shows an object.
        ModelError: A model cannot be loaded, or does not match the classes or the encoder.
        ServiceError: An online service cannot be reached.
        WorkspaceError: `workspace` is in use, or lacks objects.
        ClusterError: The cluster cannot be joined, or fails.
    """
    changes = arguments.configure_classification(options, encoding)
    model_classes = arguments.read_model_classes(changes["model"])
    with open_executor(ray, workspace) as executor, open_workspace(workspace) as opened:
        changes |= arguments.configure_classes(
            opened, model_classes if classes is None else classes
        )
        return cast("ClassifySummary", _update_map(opened, changes, executor))


def run_demo(workspace: AnyPath, encoding: EncoderOptions | None = None) -> DemoSummary:
    """Generate a synthetic town inside a workspace, and map it.

    Args:
        workspace: A new or empty directory, or the workspace of an earlier demo.
        encoding: The encoder, its precision and its device.

    Returns:
        The summary of `run_map`, with `synthetic` set.

    Raises:
        WorkspaceError: `workspace` holds a real map or other files.
        ModelError: The encoder cannot be loaded.
    """
    with open_workspace(workspace, create=True) as opened:
        if opened.records and "demo" not in opened.records:
            raise WorkspaceError(
                f"{opened.root} holds a real map: give the demo another directory."
            )
        update_stages(opened, [Stage("demo", _write_town, outputs=("town",))], ["demo"], Settings())
        paths = {k: opened.root / path for k, path in opened.get_stage_summary("demo").items()}
    summary = run_map(workspace, paths["osm"], paths["photos"], encoding=encoding)
    return cast("DemoSummary", {**summary, "synthetic": True})


def _write_town(context: StageContext) -> Summary:
    from groundsight.demo.town import generate_town

    with show_progress("Generating a town"):
        town = generate_town(context.get_output_path("town"))
    paths = {"osm": town.osm_path, "photos": town.photo_directory}
    return {name: path.relative_to(context.root).as_posix() for name, path in paths.items()}


def _choose_filter_scope(filtered: bool | None, sources: Sequence[str]) -> FilterScope:
    if filtered is None and any(source.partition(":")[0] in SOCIAL_SOURCES for source in sources):
        return FilterScope.SOCIAL
    return FilterScope.SOCIAL_AND_LOCAL if filtered else FilterScope.NONE


def _configure_map(
    picture_changes: SettingChanges,
    objects: AnyPath | None,
    classes: ClassesInput,
    footprints: FootprintOptions | None,
    area: AreaInput | None,
    linking: LinkOptions | None,
) -> SettingChanges:
    changes = arguments.configure_objects(objects, classes, footprints, area)
    sources = picture_changes["picture_sources"]
    is_limited = changes["area"] or any(map(is_online_source, sources))
    is_large = Path(changes["map_file"]).stat().st_size > LARGE_MAP_BYTES
    return changes | {
        "near_pictures": is_large and bool(sources) and not is_limited,
        "linking": linking or LinkOptions(),
    }


def _update_map(
    workspace: Workspace, changes: SettingChanges, executor: TileExecutor, refresh: bool = False
) -> Summary:
    """Update every stage, and merge their summaries."""
    settings = load_settings(workspace, **changes)
    workspace.record_input("encoder", Path(settings.encoding.encoder))
    options = ClassifyOptions(model=settings.model)
    if options.model_directory and settings.picture_sources:
        from groundsight.classification.classifier import check_selected_model

        check_selected_model(options, settings.classes, executor.open_encoder(settings.encoding))
    executed = update_workspace(workspace, ["render"], changes, executor, refresh=refresh)
    summary = deepcopy(_SUMMARY_WITHOUT_PICTURES)
    for stage in ("street_evidence", "encode_views", "picture_table", "render"):
        if stage in workspace.records:
            summary |= workspace.get_stage_summary(stage)
    summary["context"] = workspace.records.get("context_evidence", StageRecord()).summary
    for name in ("encoded", "downloaded"):  # by this run
        summary[name] = sum(workspace.get_stage_summary(stage).get(name, 0) for stage in executed)
    files = {"map": layout.MAP, "overview": layout.OVERVIEW, "page": layout.PAGE}
    return summary | {
        "near_pictures": settings.near_pictures,
        "kept_files": list(map(str, workspace.kept_files)),
        "files": {name: str(workspace.root / file) for name, file in files.items()},
    }
