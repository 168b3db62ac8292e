"""A directory of tables with a manifest of the stages that wrote them."""

from groundsight.workspace.directory import Workspace
from groundsight.workspace.locking import (
    lock_directory,
    open_workspace,
    read_workspace_unlocked,
    recover_workspace,
)
from groundsight.workspace.manifest import StageRecord, Summary
from groundsight.workspace.table_store import TableStore

__all__ = [
    "StageRecord",
    "Summary",
    "TableStore",
    "Workspace",
    "lock_directory",
    "open_workspace",
    "read_workspace_unlocked",
    "recover_workspace",
]
