"""Final uses, floor areas and the other columns that `build_predictions` derives."""

import pandas as pd
import pytest
from support.scene_factories import make_objects

from groundsight.classification.final_use import assign_confirmed_uses
from groundsight.classification.fusion import fuse_evidence
from groundsight.classification.predictions import build_predictions
from groundsight.evidence.base import BuildingPart, build_evidence_rows
from groundsight.schemas import normalize_objects
from groundsight.taxonomy import load_classes

CLASSES = load_classes("urban")


def make_rows(probabilities, **attributes):
    table = pd.DataFrame([probabilities], ["a"], CLASSES.names).fillna(0)
    return build_evidence_rows(table, **attributes)


CONTEXT = make_rows({"residential": 0.4, "shop": 0.35, "food": 0.25}, provenance="main road")
STREET = make_rows({"food": 0.9, "shop": 0.1}, view_count=2, provenance="Ann")


def predict_uses(*tables, estimated_levels=None, **columns):
    objects = normalize_objects(make_objects({"a": (0, 0, 10, 20)}).assign(**columns))
    evidence = pd.concat([CONTEXT[:0], *tables], ignore_index=True)
    scores = fuse_evidence(evidence, CLASSES.names)
    levels = pd.Series(estimated_levels, dtype=float)
    return build_predictions(objects, scores, evidence, CLASSES, "score", levels)


def get_values(uses, *columns):
    return tuple(uses[list(columns)].to_numpy(object, na_value=None)[0])


def test_context_selects_best_class_of_best_group():
    uses = predict_uses(CONTEXT)
    assert get_values(uses, "final_use", "final_group") == ("shop", "commercial")
    assert get_values(uses, "final_use_source", "estimate_basis") == ("context", "main road")
    confidences = get_values(uses, "final_confidence", "final_group_confidence")
    assert confidences == pytest.approx((0.35, 0.6))
    assert get_values(uses, "use", "confidence", "credits", "n_views") == (None, None, None, 0)


def test_picture_precedes_context():
    uses = predict_uses(STREET, CONTEXT)
    assert get_values(uses, "use", "second_use", "final_use") == ("food", "shop", "food")
    assert get_values(uses, "final_use_source", "estimate_basis") == ("picture", None)
    assert get_values(uses, "final_confidence") == get_values(uses, "confidence")
    assert get_values(uses, "credits", "n_views") == ("Ann", 2)


def test_label_precedes_picture_without_changing_use():
    uses = predict_uses(STREET, CONTEXT, label="religious", label_source="tag")
    assert get_values(uses, "final_use", "final_group") == ("religious", "civic")
    assert get_values(uses, "final_use_source", "final_group_confidence") == ("label", None)
    assert get_values(uses, "use", "agrees_with_osm", "final_confidence") == ("food", False, None)


def test_estimate_is_not_compared_with_label():
    uses = predict_uses(CONTEXT, label="shop", label_source="tag")
    assert get_values(uses, "agrees_with_osm", "estimate_basis") == (None, None)


@pytest.mark.parametrize(
    ("label", "source", "other_labels", "expected"),
    [
        ("hospital", "point", None, ("shop", "hospital", True)),
        ("shop", "point", None, ("shop", "shop", False)),
        ("residential", "tag", "food;shop", ("residential", "food", True)),
        ("residential", "tag", None, ("residential", None, None)),
        ("hospital", "tag", "food", ("hospital", None, None)),
    ],
)
def test_ground_floor_use(label, source, other_labels, expected):
    uses = predict_uses(CONTEXT, label=label, label_source=source, other_labels=other_labels)
    assert get_values(uses, "final_use", "ground_floor_use", "mixed_use") == expected


def test_object_without_evidence_or_label_has_no_final_use():
    columns = ["final_use", "final_use_source", "final_group", "final_confidence", "mixed_use"]
    assert set(get_values(predict_uses(), *columns)) == {None}


def test_ground_floor_view_does_not_turn_estimate_into_picture_result():
    sign = make_rows({"food": 1}, view_count=1, part=BuildingPart.GROUND_FLOOR)
    assert get_values(predict_uses(sign, CONTEXT), "use", "final_use_source") == (None, "context")


def test_credits_and_dates_of_several_modalities_are_merged():
    tables = [
        STREET.assign(provenance=name, date=pd.array([date], "str"))
        for name, date in [("Ann", None), ("Bo", "2024-05-01"), ("Ann", "2021-01-01")]
    ]
    assert get_values(predict_uses(*tables), "credits", "picture_date") == ("Ann; Bo", "2024-05-01")


def test_review_precedes_label_and_estimate():
    uses = predict_uses(CONTEXT, label="food", label_source="point")
    reviewed = assign_confirmed_uses(uses, {"a": "food"}, CLASSES)
    assert get_values(reviewed, "final_use", "final_use_source") == ("food", "review")
    columns = ["mixed_use", "final_confidence", "estimate_basis"]
    assert get_values(reviewed, *columns) == (False, None, None)
    pd.testing.assert_frame_equal(assign_confirmed_uses(uses, {}, CLASSES), uses)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"levels": 3.0, "levels_source": "tag"}, (3, "tag", pytest.approx(600, rel=0.01))),
        ({}, (2, "estimate", pytest.approx(400, rel=0.01))),
        ({"kind": "site"}, (None, None, None)),
    ],
)
def test_floor_area(columns, expected):
    uses = predict_uses(estimated_levels={"a": 2}, **columns)
    assert get_values(uses, "levels", "levels_source", "floor_area_m2") == expected
    assert uses["footprint_area_m2"][0] == pytest.approx(200, rel=0.01)
