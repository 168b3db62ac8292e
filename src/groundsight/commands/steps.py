"""The commands that run the first steps of `map` on their own: `objects`, `pictures`, `link`."""

from typing import cast

from groundsight._typing import AnyPath
from groundsight.commands import arguments
from groundsight.commands.arguments import AreaInput
from groundsight.commands.frames import ObjectsInput, PicturesInput, store_objects, store_pictures
from groundsight.commands.update import open_executor, update_workspace
from groundsight.options import DEFAULT_CLASSES, FootprintOptions, LinkOptions
from groundsight.pictures.sources import SourceOptions, is_online_source
from groundsight.summaries import LinkSummary, ObjectsSummary, PicturesSummary
from groundsight.taxonomy import ClassesInput
from groundsight.workspace import open_workspace


def run_objects(
    workspace: AnyPath,
    source: ObjectsInput | None = None,
    classes: ClassesInput = DEFAULT_CLASSES,
    footprints: FootprintOptions | None = None,
    *,
    area: AreaInput | None = None,
    near_pictures: bool = False,
) -> ObjectsSummary:
    """Read and label the buildings and sites of a map.

    Args:
        workspace: A workspace, or a new or empty directory.
        source: An OSM or vector file, or a GeoDataFrame. If None, `area` is downloaded.
        classes: A built-in class set's name, a class file, class names or a class set.
        footprints: How to read a vector file.
        area: A place name, a W,S,E,N box as text or a tuple, a polygon file, a polygon or a
            GeoDataFrame, which clips the map.
        near_pictures: Keep only the objects within about 2 km of the workspace's pictures.

    Returns:
        The counts of objects by kind and by label.

    Raises:
        InputError: The map, the classes or the area cannot be used.
        ServiceError: The map cannot be downloaded.
        WorkspaceError: `workspace` is in use, or is a directory with other files.
    """
    map_file = store_objects(workspace, source, "source")
    changes = arguments.configure_objects(map_file, classes, footprints, area)
    with open_workspace(workspace, create=True) as opened:
        if near_pictures:
            opened.require_stage("pictures")
        arguments.record_area_file(opened, "objects", area)
        update_workspace(opened, ["objects"], changes | {"near_pictures": near_pictures})
        return cast("ObjectsSummary", opened.get_stage_summary("objects"))


def run_pictures(
    workspace: AnyPath,
    sources: PicturesInput,
    area: AreaInput | None = None,
    options: SourceOptions | None = None,
    *,
    refresh: bool = False,
) -> PicturesSummary:
    """Read the position and camera of each picture. Online pictures are listed, not downloaded.

    Args:
        workspace: A workspace, or a new or empty directory.
        sources: Directories, picture files, tables, DataFrames, and names of online sources.
        area: Where to list online sources; by default, around the workspace's objects.
        options: The date range, and the consent and cost cap for Street View.
        refresh: List the sources again. Otherwise a stored online listing is reused.

    Returns:
        The counts of pictures by source and by skip reason.

    Raises:
        InputError: A source is missing or lacks its key, or no picture is usable.
        ServiceError: An online source cannot be reached.
        WorkspaceError: `workspace` is in use, or is a directory with other files.
    """
    changes = arguments.configure_pictures(store_pictures(workspace, sources, "sources"), options)
    if any(map(is_online_source, changes["picture_sources"])):
        changes["picture_area"] = arguments.resolve_area_wkb(area)
    with open_workspace(workspace, create=True) as opened:
        arguments.record_area_file(opened, "pictures", area)
        update_workspace(opened, ["picture_table"], changes, refresh=refresh)
        return cast("PicturesSummary", opened.get_stage_summary("pictures"))


def run_link(
    workspace: AnyPath, options: LinkOptions | None = None, *, ray: str | None = None
) -> LinkSummary:
    """Find the objects that each picture shows, after updating the earlier stages.

    Args:
        workspace: A workspace with objects and pictures.
        options: The rule and its range; by default, those last used.
        ray: The address of a Ray cluster to run on: "auto" or "HOST:PORT".

    Returns:
        The counts of views, linked pictures and skip reasons.

    Raises:
        InputError: No picture shows any object.
        WorkspaceError: `workspace` is in use, or lacks objects or pictures.
        ClusterError: The cluster cannot be joined, or fails.
    """
    with open_executor(ray, workspace) as executor, open_workspace(workspace) as opened:
        opened.require_stage("objects")
        opened.require_stage("pictures")
        changes = {"linking": options} if options else {}
        update_workspace(opened, ["link", "picture_table"], changes, executor)
        return cast("LinkSummary", opened.get_stage_summary("link"))
