"""Order, staleness and access rules, on a graph of three trivial stages."""

from dataclasses import replace

import pytest

from groundsight.io.fingerprints import MISSING_FINGERPRINT
from groundsight.pipeline.runner import update_stages
from groundsight.pipeline.settings import Settings, load_settings
from groundsight.pipeline.stage import Stage
from groundsight.workspace import open_workspace


def declare_stage(name, **fields):
    def run(context):
        context.get_output_path(f"{name}.txt").write_text(name)
        return {"inputs": list(context.inputs)}

    return Stage(name, fields.pop("run", run), outputs=(f"{name}.txt",), **fields)


@pytest.fixture
def workspace(tmp_path):
    with open_workspace(tmp_path, create=True) as opened:
        yield opened


@pytest.fixture
def fingerprints():
    return {"#drive": "1"}


@pytest.fixture
def update(workspace, fingerprints):
    stages = [
        declare_stage("last", inputs=("middle.txt",), options=("min_confidence",)),
        declare_stage("middle", inputs=("first.txt",), options=("max_views",)),
        declare_stage("first", fingerprint=lambda _: dict(fingerprints)),
        declare_stage("join", inputs=("first.txt",), optional_inputs=("middle.txt",)),
    ]
    return lambda target="last", **changes: update_stages(
        workspace, stages, [target], load_settings(workspace, **changes)
    )


def test_only_stages_downstream_of_a_change_run(update, fingerprints, workspace):
    assert update() == ["first", "middle", "last"]
    assert update() == []
    assert update(min_confidence=0.9) == ["last"]
    assert update(max_views=5) == ["middle", "last"]
    assert update() == []  # both options are remembered
    fingerprints["#drive"] = "2"
    assert update() == ["first", "middle", "last"]
    (workspace.root / "middle.txt").unlink()
    assert update() == ["middle", "last"]


def test_unavailable_input_keeps_the_stored_result(update, fingerprints):
    update()
    fingerprints["#drive"] = MISSING_FINGERPRINT
    assert update() == []


def test_new_version_reruns_every_stage(update, monkeypatch):
    update()
    monkeypatch.setattr("groundsight.pipeline.runner.version", lambda _: "99")
    assert update() == ["first", "middle", "last"]


def test_upstream_run_outdates_all_dependants(update, fingerprints, workspace):
    update()
    fingerprints["#drive"] = "2"
    assert update("first") == ["first"]
    assert workspace.is_stage_complete("last")
    assert not workspace.is_stage_up_to_date("last")


def test_optional_input_is_read_only_while_up_to_date(update, fingerprints, workspace):
    assert update("join") == ["first", "join"]
    update("middle")
    assert update("join") == ["join"]
    assert workspace.get_stage_summary("join")["inputs"] == ["first.txt", "middle.txt"]
    fingerprints["#drive"] = "2"
    assert update("join") == ["first", "join"]
    assert workspace.get_stage_summary("join")["inputs"] == ["first.txt"]


@pytest.mark.parametrize(
    ("access", "error"),
    [
        (lambda context: context.get_path("other.txt"), LookupError),
        (lambda context: context.get_output_path("first.txt"), LookupError),
        (lambda context: context.get_stage_summary("other"), LookupError),
        (lambda context: context.options.max_views, AttributeError),
    ],
    ids=["read", "write", "summary", "option"],
)
def test_undeclared_access_raises(workspace, access, error):
    stages = [declare_stage(name) for name in ("first", "other")]
    stages.append(replace(declare_stage("last", inputs=("first.txt",)), run=access))
    with pytest.raises(error):
        update_stages(workspace, stages, ["other", "last"], Settings())
