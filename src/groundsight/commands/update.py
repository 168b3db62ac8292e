"""Updating a workspace's stages on behalf of a command."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from groundsight._typing import AnyPath
from groundsight.commands.arguments import SettingChanges
from groundsight.extras import require_extra
from groundsight.pictures.sources import is_online_source
from groundsight.pipeline.executor import TileExecutor
from groundsight.pipeline.graph import build_stage_graph
from groundsight.pipeline.runner import update_stages
from groundsight.pipeline.settings import Settings, load_settings
from groundsight.workspace import Workspace, layout


def update_workspace(
    workspace: Workspace,
    targets: Collection[str],
    changes: SettingChanges,
    executor: TileExecutor | None = None,
    *,
    refresh: bool = False,
) -> list[str]:
    """Update the stages `targets`, and return the names of the stages that ran.

    The settings are those that the workspace last ran with, overridden by `changes`. With
    `refresh`, the pictures are listed again even if nothing is known to have changed.
    """
    settings = _pin_picture_area(workspace, load_settings(workspace, **changes))
    forced_stages = ["pictures"] if refresh else []
    return update_stages(workspace, build_stage_graph(), targets, settings, executor, forced_stages)


def _pin_picture_area(workspace: Workspace, settings: Settings) -> Settings:
    """Break the cycle of objects read around pictures that are listed around the objects."""
    is_online = any(map(is_online_source, settings.picture_sources))
    if not (is_online and settings.near_pictures) or settings.picture_area:
        return settings
    from groundsight.pictures.services.listing import compute_covering_area

    area_wkb = settings.area or compute_covering_area(workspace.read_table(layout.OBJECTS)).wkb_hex
    return replace(settings, picture_area=area_wkb)


@contextmanager
def open_executor(ray_address: str | None, workspace_directory: AnyPath) -> Iterator[TileExecutor]:
    """Yield an executor on the Ray cluster at `ray_address`, or in this process if it is None."""
    if ray_address is None:
        yield TileExecutor()
        return
    require_extra("ray", "`--ray`")
    from groundsight.pipeline.ray_executor import connect_to_cluster

    directory = Path(workspace_directory).expanduser().absolute()
    with connect_to_cluster(ray_address, directory) as executor:
        yield executor
