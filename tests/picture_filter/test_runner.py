"""Step logic of the filter, with fake scores instead of models."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundsight.models.owlvit import LOGIT, compute_box_areas, select_pareto_boxes
from groundsight.picture_filter.options import FilterOptions, Step
from groundsight.picture_filter.runner import run_filter_steps
from groundsight.picture_filter.threshold_sweep import sweep_thresholds
from groundsight.schemas import PICTURE_COLUMNS, SUBJECT_COLUMNS, conform_to_schema


class FakeScorer:
    """Returns scores from the pictures' own columns and records the requested rows."""

    computed_count = 0

    def __init__(self):
        self.source_client, self.unreadable_reasons = self, {}
        self.requested_rows = {"headings": [], "embeddings": [], "boxes": []}

    def fetch_headings(self, pictures):
        self.requested_rows["headings"] += pictures.index.tolist()
        return pictures["exif_heading"]

    def compute_prompt_scores(self, pictures):
        self.requested_rows["embeddings"] += pictures.index.tolist()
        return pictures["prompts"]

    compute_similarity = compute_prompt_scores

    def detect_buildings(self, pictures):
        self.requested_rows["boxes"] += pictures.index.tolist()
        box = pictures[["score", "size"]].assign(**dict.fromkeys(SUBJECT_COLUMNS, 0.25))
        return pd.concat([box.assign(score=1.0, size=0.01), box]).sort_index(kind="stable")


@pytest.fixture(scope="module")
def picture_table(make_cameras):
    rng, size = np.random.default_rng(0), 400
    heading = rng.choice([0, 90, 180, np.nan], size)
    online = rng.random(size) < 0.5
    pictures = make_cameras(
        rng.integers(-400, 400, size) / 40 + 9000 * (rng.random(size) < 0.1),
        exif_heading=heading,
        heading=np.where(online, np.nan, heading),
        source=np.where(online, "flickr", "table"),
        path=np.where(online, None, "photo.jpg"),
        prompts=rng.choice([0.01, 0.5, 0.99], size),
        score=rng.random(size),
        size=rng.random(size),
    )
    return conform_to_schema(pictures, PICTURE_COLUMNS)


@pytest.mark.parametrize("options", [FilterOptions(), FilterOptions(seeds="s", min_similarity=0)])
def test_step_order_does_not_change_kept_rows(picture_table, two_houses, options):
    by_cost = run_filter_steps(picture_table, two_houses, options, FakeScorer())
    assert all(step_result.remaining_count > 0 for step_result in by_cost.step_results)
    assert (
        sum(
            step_result.remaining_count < step_result.input_count
            for step_result in by_cost.step_results
        )
        >= 6
    )
    orders = list(permutations(Step))
    for order in orders if options.seeds is None else orders[::17]:
        result = run_filter_steps(picture_table, two_houses, options, FakeScorer(), order=order)
        assert result.kept_rows.tolist() == by_cost.kept_rows.tolist(), order
        assert len(result.collect_drop_reasons()) + len(result.kept_rows) == len(picture_table)


def test_presets_agree_at_equal_thresholds(picture_table, two_houses):
    thresholds = {"min_similarity": 0.3, "min_score": 0.3, "min_size": 0.2}
    default, paper = (
        run_filter_steps(
            picture_table, two_houses, FilterOptions(preset, **thresholds), FakeScorer()
        )
        for preset in ("default", "paper")
    )
    assert [step_result.step for step_result in paper.step_results] == list(Step)
    assert len(paper.kept_rows) > 10
    pd.testing.assert_frame_equal(
        default.attributes.loc[default.kept_rows], paper.attributes.loc[paper.kept_rows]
    )


def test_default_preset_avoids_unnecessary_requests_and_inference(picture_table, two_houses):
    scorer = FakeScorer()
    result = run_filter_steps(picture_table, two_houses, FilterOptions(), scorer)
    looked_up, embedded, detected = (
        picture_table.loc[rows] for rows in scorer.requested_rows.values()
    )
    assert len(looked_up) and looked_up.index.is_unique
    assert looked_up["heading"].isna().all() and (looked_up["prompts"] > 0.05).all()
    assert not picture_table["lon"].duplicated(keep=False)[embedded.index].any()
    assert (embedded["lon"] < 10.01).all()
    assert set(embedded["heading"].dropna()) == {0, 90}
    assert set(detected["prompts"]) == {0.5} and set(detected["exif_heading"]) == {0, 90}
    # The subject is the detected box, or the full image where the detector was skipped.
    subject_left = result.attributes.loc[result.kept_rows, "subject_left"]
    assert (
        subject_left.tolist()
        == picture_table["prompts"][result.kept_rows].map({0.5: 0.25, 0.99: 0}).tolist()
    )


def test_sweep_counts_match_filter_reruns(picture_table, two_houses):
    result = run_filter_steps(picture_table, two_houses, FilterOptions(), FakeScorer())
    kept_pictures = picture_table.join(result.attributes.drop(columns="heading")).loc[
        result.kept_rows
    ]
    kept_pictures["label"] = np.where(kept_pictures["object_id"] == "north", "home", "shop")
    # Predict "home" for every picture, which is correct only for the nearer building.
    scores = pd.DataFrame({"home": 0.9, "shop": 0.1}, kept_pictures.index)
    curves = sweep_thresholds(kept_pictures, scores, FilterOptions(), FakeScorer())
    assert curves["threshold"].nunique() == 4
    for point in curves.iloc[5::12].itertuples():
        options = FilterOptions(**{point.threshold: point.value})
        assert (
            len(run_filter_steps(picture_table, two_houses, options, FakeScorer()).kept_rows)
            == point.pictures
        )
    by_distance = curves.query("threshold == 'max_distance_m'").set_index("value")
    precision = (kept_pictures["label"] == "home").mean()
    assert by_distance.loc[[100, 250], "f1"].tolist() == pytest.approx(
        [1, precision / (1 + precision)]
    )
    assert np.isnan(by_distance.loc[0, "f1"])


@given(st.lists(st.tuples(st.integers(-5, 5), st.floats(0, 1)), min_size=1), st.floats(0, 1))
def test_pareto_boxes_preserve_best_score_for_any_min_size(logits_and_sizes, min_size):
    boxes = np.array([(logit, 0, 0, size, 1) for logit, size in logits_and_sizes], np.float32)

    def compute_max_logit(candidates):
        return candidates[compute_box_areas(candidates) >= min_size, LOGIT].max(initial=-np.inf)

    assert compute_max_logit(select_pareto_boxes(boxes)) == compute_max_logit(boxes)
