"""Crash recovery: commands are killed at 50 seeded random points in total, and run again."""

import random
import shutil

import pytest
from support.sample_project import STORED_VOTE_COUNT, assert_uses_equal
from support.subprocess_targets import (
    STAGE_FUNCTIONS,
    get_process_context,
    run_stage,
    vote_until_killed,
)

STAGE_KILL_COUNTS = {"objects": 2, "pictures": 2, "filter": 2, "link": 2, "classify": 4}
READER_KILL_COUNTS = {"train": 2, "evaluate": 2, "export": 4}
REVIEW_KILL_COUNT = 5


def run_in_subprocess(target, *arguments):
    """Run `target(*arguments)` in a new process, and return its exit code."""
    process = get_process_context().Process(target=target, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def count_file_events(stage, project):
    event_count = get_process_context().RawValue("i")
    assert run_in_subprocess(run_stage, stage, project, event_count) == 0
    return event_count.value


def run_and_kill(stage, project, event_count, rng, prepare=lambda *_: None):
    """Kill `stage` at a random point. Retry if it finishes before that point."""
    for _ in range(10):
        prepare(stage, project)
        kill_point = rng.randint(1, event_count), rng.choice([0, rng.uniform(0, 0.02)])
        if status := run_in_subprocess(
            run_stage, stage, project, get_process_context().RawValue("i"), *kill_point
        ):
            break
    assert status not in (0, 1)


def finish_map(stage, project):
    STAGE_FUNCTIONS[stage](project)
    project.run_classify()
    return project.export_uses()


def reset_workspace(stage, project):
    """Delete everything except the votes and the prerequisites of `stage`."""
    votes = (project.workspace_directory / "votes.sqlite").read_bytes()
    shutil.rmtree(project.workspace_directory)
    for prerequisite in {"objects", "pictures"} - {stage}:
        STAGE_FUNCTIONS[prerequisite](project)
    (project.workspace_directory / "votes.sqlite").write_bytes(votes)


def invalidate_stage(stage, project):
    """Finish the map, and then make `stage` stale."""
    project.run_classify()
    (project.osm_path if stage == "objects" else project.photo_directory / "no-gps.jpg").touch()
    if stage == "link":
        (project.workspace_directory / "views.parquet").unlink()
    if stage in ("filter", "classify"):
        (project.workspace_directory / "embeddings.sqlite").unlink()


@pytest.mark.parametrize("stage", STAGE_KILL_COUNTS)
def test_killed_stage_resumes_to_the_same_map(project, expected_uses, stage):
    rng, expected = random.Random(stage), expected_uses
    if stage == "filter":
        expected = finish_map(stage, project)
    invalidate_stage(stage, project)
    event_count = count_file_events(stage, project)
    for index in range(STAGE_KILL_COUNTS[stage]):
        if index % 2 == 0:
            run_and_kill(stage, project, event_count, rng, reset_workspace)
        else:
            run_and_kill(stage, project, event_count, rng, invalidate_stage)
            if (project.workspace_directory / ".before").exists():  # killed in mid-run
                assert_uses_equal(project.export_uses(), expected)
        assert_uses_equal(finish_map(stage, project), expected)
        assert project.count_votes() == STORED_VOTE_COUNT
        assert not project.list_temporary_files()


@pytest.mark.parametrize("stage", READER_KILL_COUNTS)
def test_killed_reader_corrupts_neither_map_nor_outputs(project, expected_uses, stage):
    def run_and_read_outputs():
        STAGE_FUNCTIONS[stage](project)
        weights, metrics = project.root.glob("trained/model.*"), project.root.glob("report/m*.json")
        return [file.read_bytes() for file in sorted([*weights, *metrics])]

    rng, expected, event_count = (
        random.Random(stage),
        run_and_read_outputs(),
        count_file_events(stage, project),
    )
    for _ in range(READER_KILL_COUNTS[stage]):
        run_and_kill(stage, project, event_count, rng)
        assert run_and_read_outputs() == expected
        assert_uses_equal(project.export_uses(), expected_uses)
        assert not project.list_temporary_files()
    assert project.count_votes() == STORED_VOTE_COUNT


def test_killed_review_keeps_accepted_votes(project, expected_uses):
    rng = random.Random("review")
    for _ in range(REVIEW_KILL_COUNT):
        vote_count = project.count_votes()
        assert run_in_subprocess(vote_until_killed, project, rng.uniform(0, 0.05)) not in (0, 1)
        assert project.count_votes() - vote_count in (3, 4)  # the kill may precede an undo
    project.run_classify()
    assert_uses_equal(project.export_uses(), expected_uses)
