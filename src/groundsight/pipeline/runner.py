"""Updating stages: the one place that decides their order and whether they are stale."""

import pkgutil
import uuid
from collections.abc import Collection, Iterable
from graphlib import TopologicalSorter
from importlib.metadata import version

from groundsight.io.fingerprints import MISSING_FINGERPRINT
from groundsight.pipeline.executor import TileExecutor
from groundsight.pipeline.settings import Settings, complete_options
from groundsight.pipeline.stage import Stage, StageContext
from groundsight.workspace import StageRecord, Workspace


def update_stages(
    workspace: Workspace,
    stages: Iterable[Stage],
    targets: Iterable[str],
    settings: Settings,
    executor: TileExecutor | None = None,
    forced_stages: Collection[str] = (),
) -> list[str]:
    """Run every stale stage that `targets` depend on, in dependency order.

    Args:
        workspace: A locked workspace. A failure rolls its finished map back.
        stages: The stage graph.
        targets: The names of the stages whose outputs are needed.
        settings: The options of this run.
        executor: Runs the tiles; by default, this process does.
        forced_stages: The names of stages to run even if they are current.

    Returns:
        The names of the stages that ran.
    """
    stages_by_name = {}
    for stage in stages:
        if stage.is_enabled(settings):
            stages_by_name[stage.name] = stage
        else:
            workspace.remove_stage(stage.name)
    producers = {file: stage.name for stage in stages_by_name.values() for file in stage.outputs}
    executor, executed = executor or TileExecutor(), []
    for name in _sort_stages(stages_by_name, producers, targets, settings):
        stage = stages_by_name[name]
        inputs = {
            file: producers[file]
            for file in _list_inputs(stage, producers, settings)
            if (file in stage.inputs or workspace.is_stage_up_to_date(producers[file]))
            and file in workspace.records[producers[file]].outputs
        }
        context = StageContext(workspace, stage, inputs, settings, executor, forced_stages)
        if stage.fingerprint:
            context.fingerprints.update(stage.fingerprint(context))
        record = StageRecord(
            run_id=uuid.uuid4().hex,
            version=version("groundsight"),
            options=settings.serialize(stage.options),
            inputs={source: workspace.records[source].run_id for source in inputs.values()},
            fingerprints=context.fingerprints,
        )
        if context.is_forced or _is_stale(workspace, stage, record):
            _run_stage(workspace, stage, context, record)
            executed.append(name)
    return executed


def _list_inputs(stage: Stage, producers: dict[str, str], settings: Settings) -> list[str]:
    files = [name for name in (*stage.inputs, *stage.optional_inputs) if name in producers]
    return [
        name for name in files if name not in stage.conditions or stage.conditions[name](settings)
    ]


def _sort_stages(
    stages: dict[str, Stage], producers: dict[str, str], targets: Iterable[str], settings: Settings
) -> list[str]:
    """Return `targets` and their dependencies. An optional input affects only the order."""
    required: dict[str, list[str]] = {}
    pending = list(targets)
    while pending:
        if (name := pending.pop(0)) not in required:
            required[name] = _list_inputs(stages[name], producers, settings)
            pending += [producers[file] for file in required[name] if file in stages[name].inputs]
    dependencies = {name: [producers[file] for file in files] for name, files in required.items()}
    return [name for name in TopologicalSorter(dependencies).static_order() if name in required]


def _is_stale(workspace: Workspace, stage: Stage, expected: StageRecord) -> bool:
    if not workspace.is_stage_complete(stage.name):
        return True
    stored = workspace.records[stage.name]
    if (complete_options(stored.options), stored.inputs) != (expected.options, expected.inputs):
        return True
    if stage.needs_retry and stage.needs_retry(stored.summary):
        return True
    # An unavailable input, as on an unplugged drive, is no change: the stored result holds.
    available = expected.fingerprints.items() - {
        (key, MISSING_FINGERPRINT) for key in expected.fingerprints
    }
    if len(available) < len(expected.fingerprints):
        return not available <= stored.fingerprints.items()
    return (stored.fingerprints, stored.version) != (expected.fingerprints, expected.version)


def _run_stage(
    workspace: Workspace, stage: Stage, context: StageContext, record: StageRecord
) -> None:
    workspace.begin_stage(stage.name, record)
    run = pkgutil.resolve_name(stage.run) if isinstance(stage.run, str) else stage.run
    record.summary = run(context)
    record.outputs = sorted(context.written_outputs)
    workspace.finish_stage(stage.name, record)
