"""Fusion of evidence rows into class scores."""

import numpy as np
import pandas as pd
import pytest

from groundsight.classification.fusion import fuse_evidence, sum_group_scores
from groundsight.evidence.base import BuildingPart, build_evidence_rows

NAMES = ["residential", "shop", "food"]


def make_rows(probabilities, **attributes):
    return build_evidence_rows(pd.DataFrame(probabilities, NAMES).T, **attributes)


def fuse_rows(*tables, **options):
    return fuse_evidence(pd.concat(tables, ignore_index=True), NAMES, **options)


def test_single_modality_ignores_weight_and_temperature():
    scores = fuse_rows(make_rows({"a": [0.7, 0.3, 0]}, weight=0.5), temperature=3)
    assert scores.loc["a"].tolist() == pytest.approx([0.7, 0.3, 0])


@pytest.mark.parametrize("temperature", [1, 2])
def test_several_modalities_give_weighted_product(temperature):
    first, second = np.array([0.6, 0.3, 0.1]), np.array([0.2, 0.3, 0.5])
    scores = fuse_rows(
        make_rows({"both": first}, weight=0.5),
        make_rows({"single": second, "both": second}, weight=0.8),
        temperature=temperature,
    )
    expected = (first**0.5 * second**0.8) ** (1 / temperature)
    assert scores.loc["both"].tolist() == pytest.approx(expected / expected.sum())
    assert scores.loc["single"].tolist() == pytest.approx(second)


def test_priors_are_divided_out_only_with_several_modalities():
    scores = fuse_rows(
        make_rows(
            {"single": [0.6, 0.2, 0.2], "both": [0.6, 0.2, 0.2]},
            weight=0.5,
            priors={"residential": 3},
        ),
        make_rows({"both": [0.2, 0.3, 0.5]}),
    )
    assert scores.loc["single"].tolist() == pytest.approx([0.6, 0.2, 0.2])
    assert scores.loc["both"].tolist() == pytest.approx([0.2, 0.3, 0.5])


def test_zero_probability_rules_class_out():
    scores = fuse_rows(
        make_rows({"a": [0.9, 0.1, 0], "conflict": [1, 0, 0]}),
        make_rows({"a": [0, 0.1, 0.9], "conflict": [0, 1, 0]}),
    )
    assert scores.to_dict("index") == {"a": {"residential": 0, "shop": 1, "food": 0}}


def test_other_parts_and_zero_weights_are_ignored():
    tables = [
        make_rows({"a": [0.7, 0.2, 0.1]}, weight=0.5),
        make_rows({"a": [0, 1, 0]}, part=BuildingPart.GROUND_FLOOR),
        make_rows({"a": [0, 0, 1]}, weight=0),
    ]
    assert fuse_rows(*tables).loc["a"].tolist() == pytest.approx([0.7, 0.2, 0.1])
    assert fuse_rows(*tables, part=BuildingPart.GROUND_FLOOR).loc["a", "shop"] == 1


def test_empty_evidence_gives_empty_scores():
    assert fuse_rows(make_rows({})).shape == (0, 3)


def test_sum_group_scores():
    scores = pd.DataFrame([[0.5, 0.25, 0.25]], columns=NAMES)
    groups = {"residential": "home", "shop": "business", "food": "business"}
    assert sum_group_scores(scores, groups).loc[0].to_dict() == {"home": 0.5, "business": 0.5}
