"""An open workspace: the state of its stages, and the protection of its files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from groundsight.errors import InputError
from groundsight.io.integrity import is_file_complete
from groundsight.workspace import edits, layout, rollback
from groundsight.workspace.manifest import StageRecord, read_manifest, write_manifest
from groundsight.workspace.overwrite import remove_sidecars
from groundsight.workspace.table_store import TableStore

MAP_STAGE = "render"  # while it is up to date, the workspace has a finished map


class Workspace(TableStore):
    """A workspace directory. `open_workspace` returns one and holds its lock.

    Attributes:
        kept_files: The new names of edited files that this run has moved out of its way.
    """

    def __init__(self, root: Path) -> None:
        self.manifest = read_manifest(root)
        super().__init__(root, self.manifest.stages)
        self.kept_files: list[Path] = []

    @property
    def has_moved(self) -> bool:
        """Whether the manifest was last written in another directory."""
        return self.manifest.directory not in (None, str(self.root.resolve()))

    def get_last_options(self) -> dict[str, Any]:
        """Return each option's value in the most recent run of any stage that uses it."""
        return {k: value for record in self.records.values() for k, value in record.options.items()}

    def list_input_paths(self) -> list[str]:
        """Return the map file, picture directories and picture tables that stages have read."""
        paths = (key for record in self.records.values() for key in record.fingerprints)
        return [path for path in dict.fromkeys(paths) if not path.startswith("#")]

    def is_stage_complete(self, stage: str) -> bool:
        """Return whether the last run of `stage` finished and its outputs still exist."""
        record = self.records.get(stage, StageRecord())
        outputs = (self.root / name for name in record.outputs)
        return bool(record.run_id) and all(map(is_file_complete, outputs))

    def is_stage_up_to_date(self, stage: str) -> bool:
        """Return whether `stage` is complete and no stage upstream of it has run since."""
        return self.is_stage_complete(stage) and self._has_current_inputs(stage)

    def _has_current_inputs(self, stage: str) -> bool:
        return all(
            self.records.get(source, StageRecord()).run_id == run_id
            and self._has_current_inputs(source)
            for source, run_id in self.records[stage].inputs.items()
        )

    def begin_stage(self, stage: str, record: StageRecord) -> None:
        """Mark `stage` incomplete, so that a run killed between two of its files is detected."""
        for path in record.fingerprints:
            self._refuse_stage_file(path)
        self._snapshot_finished_map()
        if stage in self.records:
            self.records[stage].run_id = None
            self.save_manifest()

    def finish_stage(self, stage: str, record: StageRecord) -> None:
        """Store `record` as the most recent run."""
        self.manifest.stages.pop(stage, None)
        self.manifest.stages[stage] = record
        self.save_manifest()

    def remove_stage(self, stage: str) -> None:
        """Delete the record and the outputs of `stage`, if it has run. Listings are kept."""
        if stage in self.records:
            self.begin_stage(stage, StageRecord())
            for name in set(self.records[stage].outputs) - {layout.LISTINGS}:
                self.remove_file(name)
            del self.manifest.stages[stage]
            self.save_manifest()

    def replace_paths(self, replace: Callable[[Any], Any]) -> None:
        """Apply `replace`, which maps a JSON value to another, to all that holds input paths."""
        self._snapshot_finished_map()
        for record in self.records.values():
            record.options, record.fingerprints = replace([record.options, record.fingerprints])
        self.manifest.input_files = replace(self.manifest.input_files)
        self.save_manifest()

    def save_manifest(self) -> None:
        """Write workspace.json."""
        write_manifest(self.root, self.manifest)

    def roll_back(self) -> None:
        """Restore the finished map that this run found, with all the tables behind it."""
        rollback.restore_snapshot(self.root)
        self.manifest = read_manifest(self.root)
        self.records = self.manifest.stages

    def record_input(self, role: str, path: Path) -> None:
        """Protect `path` from being overwritten, if it exists and no stage's options name it."""
        absolute_path = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 - never raise
        if not os.path.exists(absolute_path):  # noqa: PTH110
            return
        stored_area = self.root.resolve() / layout.AREA
        if Path(absolute_path).resolve() == stored_area and not edits.is_edited(stored_area):
            return
        self._refuse_stage_file(absolute_path)
        if self.manifest.input_files.get(role) != absolute_path:
            self.manifest.input_files[role] = absolute_path
            self.save_manifest()

    def prepare_replacement(self, new_file: Path, target: Path) -> None:
        """Keep the user's edits of `target`, and record the checksum of its replacement."""
        if target.parent == self.root and layout.is_stage_file(target.name):
            self._preserve_edits(target)
            edits.record_version(target, new_file)

    def remove_file(self, name: str) -> None:
        """Delete a stage's file, or rename it if the user has edited it."""
        if layout.is_stage_file(name):
            self._preserve_edits(self.root / name)
        (self.root / name).unlink(missing_ok=True)

    def _refuse_stage_file(self, input_path: str) -> None:
        path = Path(input_path).resolve()
        if layout.is_stage_file(path.name) and path.parent == self.root.resolve():
            raise InputError(
                f"The input {input_path} has a name that the workspace writes: rename the input."
            )

    def _preserve_edits(self, path: Path) -> None:
        if path.name in self._list_tables() and path.is_file() and not edits.has_record(path):
            edits.record_version(path, path)  # format version 1 recorded no checksums
        elif edits.is_edited(path):
            kept_path = edits.choose_kept_path(path)
            rollback.record_rename(path, kept_path)
            edits.keep_file(path, kept_path)
            self.kept_files.append(kept_path)
        elif path.name in layout.EDITABLE_FILES:
            rollback.add_file(path)
            remove_sidecars(path)

    def _list_tables(self) -> set[str]:
        outputs = {name for record in self.records.values() for name in record.outputs}
        return outputs - layout.EDITABLE_FILES - {layout.LISTINGS}

    def _snapshot_finished_map(self) -> None:
        if self.records.get(MAP_STAGE, StageRecord()).run_id and self._has_current_inputs(
            MAP_STAGE
        ):
            names = [layout.MANIFEST, *self._list_tables()]
            rollback.create_snapshot(self.root, (n for n in names if (self.root / n).is_file()))
