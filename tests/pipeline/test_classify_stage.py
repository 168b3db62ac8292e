"""The `classify` stage on synthetic evidence: confidence kinds, calibration and unseen reasons."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from support.scene_factories import make_objects

from groundsight.evidence.base import build_evidence_rows
from groundsight.pipeline.graph import build_stage_graph
from groundsight.pipeline.runner import update_stages
from groundsight.pipeline.settings import Settings
from groundsight.pipeline.stage import Stage
from groundsight.schemas import normalize_objects
from groundsight.taxonomy.loader import build_class_set, serialize_classes
from groundsight.workspace import layout, open_workspace

CLASSES = build_class_set(["residential", "shop"], "test")
IDS = [f"way/{index}" for index in range(200)]
LABELS = ["residential", "residential", "residential", "shop"] * 50
CALIBRATED = {"confidence": "probability"}


def make_rows(ids, view_count=0):
    scores = pd.DataFrame({"residential": 0.75, "shop": 0.25}, pd.Index(ids, dtype="str"))
    return build_evidence_rows(scores, view_count=view_count).assign(batch_index=0)


def write_tables(tables, summary, context):
    for name, table in tables.items():
        if name == layout.CLASSES:
            context.get_output_path(name).write_text(table, "utf-8")
        else:
            table.to_parquet(context.get_output_path(name))
    return summary


@pytest.fixture
def classify_objects(tmp_path):
    """Return a function from (rows, summary) per modality to the predictions by object_id."""

    def classify(*modalities, label_source="tag", view_tables=()):
        shapes = {name: (index * 20, 0, index * 20 + 10, 10) for index, name in enumerate(IDS)}
        objects = normalize_objects(make_objects(shapes, label=LABELS, label_source=label_source))
        tables = {layout.OBJECTS: objects, layout.CLASSES: serialize_classes(CLASSES)}
        outputs = [(tables | dict(view_tables), {})]
        for index, (rows, summary) in enumerate(modalities):
            outputs.append(({layout.get_evidence_file(f"m{index}"): rows}, summary))
        stages = [
            Stage(f"input{index}", partial(write_tables, *output), outputs=tuple(output[0]))
            for index, output in enumerate(outputs)
        ]
        inputs = tuple(name for stage in stages for name in stage.outputs)
        stage = next(stage for stage in build_stage_graph() if stage.name == "classify")
        with open_workspace(tmp_path, create=True) as workspace:
            stages.append(replace(stage, inputs=inputs))
            update_stages(workspace, stages, ["classify"], Settings())
        return pd.read_parquet(tmp_path / layout.PREDICTIONS).set_index("object_id")

    return classify


@pytest.mark.parametrize(
    ("seen_ids", "street_summary", "context_ids", "context_summary", "expected"),
    [
        pytest.param([], {}, IDS, CALIBRATED, "probability", id="context only"),
        pytest.param([], CALIBRATED, IDS, {}, "score", id="uncalibrated context only"),
        pytest.param(IDS[:9], CALIBRATED, IDS[9:], {}, "probability", id="no overlap"),
        pytest.param(IDS[:9], {}, IDS[9:], CALIBRATED, "score", id="uncalibrated street"),
        pytest.param(IDS[:99], CALIBRATED, IDS, CALIBRATED, "score", id="too few labels"),
        pytest.param(IDS, {"fitted_to": 5}, IDS, {}, "score", id="in-sample scores"),
    ],
)
def test_confidence_kind_without_temperature(
    classify_objects, seen_ids, street_summary, context_ids, context_summary, expected
):
    street = make_rows(seen_ids, view_count=1), street_summary
    uses = classify_objects(street, (make_rows(context_ids), context_summary))
    assert set(uses["confidence_kind"]) == {expected}


@pytest.mark.parametrize(
    ("label_source", "has_votes", "kind", "confidence"),
    [
        ("tag", False, "probability", 0.75),
        ("point", False, "score", 0.9),
        ("point", True, "probability", 0.75),
    ],
)
def test_labels_and_votes_calibrate_fused_scores(
    classify_objects, monkeypatch, label_source, has_votes, kind, confidence
):
    votes = dict(zip(IDS, LABELS, strict=True)) if has_votes else {}
    monkeypatch.setattr("groundsight.pipeline.stages.classify.read_confirmed_uses", lambda _: votes)
    modalities = (make_rows(IDS, view_count=1), {}), (make_rows(IDS), {})
    uses = classify_objects(*modalities, label_source=label_source)
    assert set(uses["confidence_kind"]) == {kind}
    np.testing.assert_allclose(uses["confidence"], confidence, atol=0.001)
    assert set(uses["use"]) == {"residential"}


@pytest.mark.parametrize(
    ("row_counts", "expected"),
    [
        ((4, 3, 2), ["", "obstructed", "unreadable", "too_small", "no_picture_in_range"]),
        ((0, 0, 0), ["", *["no_picture_in_range"] * 4]),
    ],
)
def test_unseen_reason_names_last_table(classify_objects, row_counts, expected):
    names = [layout.VIEWS, layout.CANDIDATE_VIEWS, layout.EVIDENCE]
    view_tables = {
        name: pd.DataFrame({"object_id": IDS[:count]}, dtype="str")
        for name, count in zip(names, row_counts, strict=True)
    }
    uses = classify_objects((make_rows(IDS[:1], view_count=1), {}), view_tables=view_tables)
    assert uses["unseen_reason"][:5].fillna("").tolist() == expected
