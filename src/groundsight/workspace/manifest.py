"""workspace.json: the format version, and a record of each stage's last run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from groundsight.errors import WorkspaceError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.integrity import create_corruption_error
from groundsight.workspace import layout
from groundsight.workspace.migrations import migrate_version_1

FORMAT_VERSION = 2
_FORMAT_NAME = "groundsight-workspace"

type Summary = dict[str, Any]


@dataclass
class StageRecord:
    """What a stage's outputs were made from.

    Attributes:
        run_id: Unique to the run; None while the outputs may be incomplete.
        version: The version of groundsight.
        options: The values of the stage's options.
        inputs: The `run_id` of each stage that it read from.
        fingerprints: Of inputs outside the workspace, by path or by "#label".
        outputs: The names of the files that it wrote.
        summary: What the run reported.
    """

    run_id: str | None = None
    version: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str | None] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    summary: Summary = field(default_factory=dict)


@dataclass
class Manifest:
    """The content of workspace.json.

    Attributes:
        stages: The records by stage name, oldest run first.
        input_files: By role, the paths of inputs that no stage's options name.
        directory: Where the workspace was when the manifest was written.
    """

    stages: dict[str, StageRecord] = field(default_factory=dict)
    input_files: dict[str, str] = field(default_factory=dict)
    directory: str | None = None


def has_workspace_files(directory: Path) -> bool:
    """Return whether `directory` holds a workspace's tables, with or without a manifest."""
    names = (layout.OBJECTS, layout.CLASSES, layout.EMBEDDINGS)
    return all((directory / name).exists() for name in names)


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Replace the manifest of the workspace in `directory`."""
    manifest.directory = str(directory.resolve())
    content = {"format": _FORMAT_NAME, "version": FORMAT_VERSION, **asdict(manifest)}
    with write_atomically(directory / layout.MANIFEST) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=1), encoding="utf-8")


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of the workspace in `directory`, migrated in memory if it is older.

    Raises:
        WorkspaceError: The directory is not a workspace, or its manifest is corrupt or too new.
    """
    try:
        content = json.loads((directory / layout.MANIFEST).read_bytes())
    except FileNotFoundError, NotADirectoryError:
        raise WorkspaceError(
            f"{directory} is not a workspace: create one with `groundsight map` or "
            "`groundsight pictures`."
        ) from None
    except ValueError:
        content = None
    if not isinstance(content, dict) or content.get("format") != _FORMAT_NAME:
        if has_workspace_files(directory):
            raise create_corruption_error(directory / layout.MANIFEST)
        raise WorkspaceError(
            f"{directory} is not a workspace, because its {layout.MANIFEST} is corrupt or another "
            "program's: give a new or empty directory."
        )
    if content["version"] > FORMAT_VERSION:
        raise WorkspaceError(f"{directory} was made by a newer groundsight: upgrade to open it.")
    if content["version"] == 1:
        content = migrate_version_1(content, directory)
    stages = {name: StageRecord(**record) for name, record in content["stages"].items()}
    return Manifest(stages, content["input_files"], content["directory"])
