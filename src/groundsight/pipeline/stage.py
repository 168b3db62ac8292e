"""The declaration of a stage, and the restricted view of a workspace that it runs in."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import cast

from groundsight.pipeline.executor import TileExecutor
from groundsight.pipeline.settings import Settings
from groundsight.workspace import Summary, TableStore, Workspace, rollback


@dataclass(frozen=True)
class Stage:
    """A step of the pipeline. `update_stages` derives order and staleness from these fields.

    Attributes:
        name: The key of the stage's record in workspace.json.
        run: Writes the outputs and returns a summary. "module:function" is imported only when
            the stage runs, which keeps a run with nothing to do fast.
        inputs: Files of other stages that it reads. Their stages are updated first.
        outputs: Files that it writes. Those that a run does not write are not recorded.
        options: The fields of `Settings` that it reads.
        fingerprint: Returns fingerprints of inputs outside the workspace, by path or by "#label".
        conditions: For some of `inputs`, whether the settings make the stage read them.
        optional_inputs: Files that it reads only if their stages are already up to date.
        is_enabled: Whether the settings call for the stage. If not, its outputs are removed, and
            other stages run without them.
        needs_retry: Whether a summary shows a transient failure that the next run should retry.
    """

    name: str
    run: str | Callable[[StageContext], Summary]
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    fingerprint: Callable[[StageContext], dict[str, str]] | None = None
    conditions: Mapping[str, Callable[[Settings], bool]] = field(default_factory=dict)
    optional_inputs: tuple[str, ...] = ()
    is_enabled: Callable[[Settings], bool] = lambda _: True
    needs_retry: Callable[[Summary], bool] | None = None


class StageContext(TableStore):
    """The files, summaries and options that one stage has declared. Any other access raises.

    Attributes:
        options: The declared fields of the run's settings.
        inputs: The name of the producing stage, for each input file that was written.
        fingerprints: The result of `Stage.fingerprint`. A stage updates those entries that
            depend on what it has just read.
        written_outputs: The outputs whose paths this run has requested for writing.
        is_forced: Whether the caller asked to run the stage even if it is current.
    """

    def __init__(
        self,
        workspace: Workspace,
        stage: Stage,
        inputs: Mapping[str, str],
        settings: Settings,
        executor: TileExecutor,
        forced_stages: Collection[str],
    ) -> None:
        super().__init__(workspace.root, workspace.records)
        declared = {name: getattr(settings, name) for name in stage.options}
        self.options = cast("Settings", SimpleNamespace(declared))
        self.inputs, self.executor = inputs, executor
        self.fingerprints: dict[str, str] = {}
        self.written_outputs: set[str] = set()
        self.is_forced = stage.name in forced_stages
        self._workspace, self._stage = workspace, stage

    def get_path(self, name: str) -> Path:
        """Return the path of a declared input or output."""
        if name not in self.inputs:
            self._require_output(name)
        return super().get_path(name)

    def get_output_path(self, name: str) -> Path:
        """Return the path of a declared output, so that no stage writes another's table."""
        self._require_output(name)
        self.written_outputs.add(name)
        return super().get_path(name)

    def get_stage_summary(self, stage: str) -> Summary:
        """Return the summary of a stage that produces one of the inputs."""
        if stage not in self.inputs.values():
            raise LookupError(f"Stage {self._stage.name!r} declares no input from {stage!r}.")
        return super().get_stage_summary(stage)

    def remove_output(self, name: str) -> None:
        """Delete an output of an earlier run. A file that the user edited is renamed instead."""
        self._require_output(name)
        self._workspace.remove_file(name)

    def keep_output_on_failure(self, name: str) -> None:
        """Exclude an output from the rollback, because it explains the failure."""
        self._require_output(name)
        rollback.exclude_file(self.root / name)

    def _require_output(self, name: str) -> None:
        if name not in self._stage.outputs:
            raise LookupError(f"Stage {self._stage.name!r} does not declare the file {name!r}.")
