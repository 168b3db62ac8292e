import lightgbm
import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support.context_town import create_town

from groundsight.errors import InputError
from groundsight.evidence import context
from groundsight.evidence.context import boosting
from groundsight.evidence.context.explanations import describe_feature
from groundsight.evidence.context.forest import attribute_scores, build_matrix, predict_scores
from groundsight.evidence.context.model import MODEL_PATH
from groundsight.objects.categories import LAYERS

SETTINGS = settings(max_examples=8, deadline=None, database=None)
MODEL = context.load_model()
TOWN = create_town()
FEATURES = context.compute_context_features(TOWN.buildings, TOWN)
CLASSES = TOWN.buildings["class_index"].to_numpy()
BLOCKS = context.compute_blocks(TOWN.buildings["geometry"].to_numpy())
FOLDS = context.assign_folds(BLOCKS)
RESIDENTIAL, SHOP, INDUSTRIAL, OUTBUILDING = map(
    context.CLASS_NAMES.index, ("residential", "shop", "industrial", "outbuilding")
)


def fit_rows(rows, classes=CLASSES, **options):
    options = {"prior": MODEL} | options
    return context.fit_local_uses(FEATURES.iloc[rows], classes[rows], BLOCKS[rows], **options)


def test_forest_matches_lightgbm():
    matrix = build_matrix(FEATURES)
    targets = np.random.default_rng(0).integers(0, 3, len(matrix))
    parameters, scores = {"num_iterations": 5}, np.zeros((len(matrix), 3))
    forest = boosting.fit_forest(matrix, targets, np.ones(len(matrix)), scores, parameters)
    booster = lightgbm.train(
        boosting._DEFAULTS | parameters | {"objective": "multiclass", "num_class": 3},
        lightgbm.Dataset(matrix, targets, init_score=scores),
    )
    actual = predict_scores(forest, matrix)
    assert_allclose(actual, booster.predict(matrix, raw_score=True, num_threads=1), atol=1e-6)
    contributions = attribute_scores(forest, matrix, 0)
    assert np.ptp(actual[:, 0] - contributions.sum(axis=1)) < 1e-5


@pytest.mark.parametrize("absent_layers", [(), ("sites", "railways"), ("points",), LAYERS])
def test_shipped_model(absent_layers):
    actual = context.predict_uses(context.drop_layers(FEATURES, absent_layers), MODEL)
    assert_allclose(context.sum_groups(actual).sum(axis=1), 1)
    predicted = actual.argmax(axis=1)
    assert (predicted[CLASSES == RESIDENTIAL] == RESIDENTIAL).mean() > 0.98
    assert (predicted[CLASSES == OUTBUILDING] == OUTBUILDING).all()
    assert (predicted[CLASSES == INDUSTRIAL] != RESIDENTIAL).all()


def test_model_size():
    assert MODEL_PATH.stat().st_size < 2_000_000


def test_empty_batch():
    assert context.predict_uses(FEATURES[:0], MODEL).shape == (0, len(context.CLASS_NAMES))
    assert context.predict_levels(FEATURES[:0], MODEL).shape == (0,)
    assert context.explain_uses(FEATURES[:0], [], MODEL) == []


def test_adaptation_learns_local_pattern():
    classes = np.where(CLASSES == INDUSTRIAL, SHOP, CLASSES)
    local = fit_rows(slice(None), classes)
    before, after = (context.predict_uses(FEATURES, MODEL, model) for model in (None, local))
    assert (after - before)[classes == SHOP, SHOP].min() > np.log(2)


def test_adaptation_ignores_row_order():
    orders = np.arange(len(CLASSES)), np.random.default_rng(0).permutation(len(CLASSES))
    assert_array_equal(*(context.predict_uses(FEATURES, MODEL, fit_rows(x), FOLDS) for x in orders))


@pytest.mark.parametrize("prior", [MODEL, None])
def test_out_of_fold_ignores_own_labels(prior):
    is_changed = FOLDS[0] == FOLDS
    changed = np.where(is_changed & (np.arange(len(CLASSES)) % 3 == 0), SHOP, CLASSES)
    first, second = (
        context.predict_uses(FEATURES, prior, fit_rows(slice(None), classes, prior=prior), FOLDS)
        for classes in (CLASSES, changed)
    )
    assert_array_equal(first[is_changed], second[is_changed])
    assert not np.array_equal(first[~is_changed], second[~is_changed])


@seed(3)
@SETTINGS
@given(count=st.integers(20, 300), home_count=st.integers(0, 3), sample_seed=st.integers(0, 99))
def test_ground_floor_labels_are_rejected(count, home_count, sample_seed):
    rows = np.random.default_rng(sample_seed).permutation(np.flatnonzero(CLASSES == RESIDENTIAL))
    classes = np.full(len(CLASSES), SHOP)
    classes[rows[: min(home_count, count // 100)]] = RESIDENTIAL
    assert fit_rows(rows[:count], classes) is None


@seed(4)
@SETTINGS
@given(
    rare_class=st.sampled_from([RESIDENTIAL, INDUSTRIAL, OUTBUILDING]),
    kept_share=st.sampled_from([0, 0.01, 0.1]),
    sample_seed=st.integers(0, 99),
)
def test_skewed_labels_keep_rare_class(rare_class, kept_share, sample_seed):
    is_kept = np.random.default_rng(sample_seed).random(len(CLASSES)) < kept_share
    local = fit_rows(np.flatnonzero(is_kept | (rare_class != CLASSES)))
    predicted = context.predict_uses(FEATURES, MODEL, local).argmax(axis=1)
    assert (predicted[rare_class == CLASSES] == rare_class).mean() > 0.9


def test_own_class_set():
    classes = (CLASSES == OUTBUILDING).astype(int)
    local = fit_rows(slice(None), classes, prior=None, class_count=3)
    actual = context.predict_uses(FEATURES, None, local, FOLDS)
    assert actual.shape == (len(classes), 3)
    assert (actual.argmax(axis=1) == classes).mean() > 0.98
    assert all(context.explain_uses(FEATURES, classes, None, local, FOLDS))
    assert fit_rows(slice(10), classes, prior=None, class_count=3) is None
    assert fit_rows(slice(None), classes * 0, prior=None, class_count=3) is None


@pytest.mark.parametrize("prior", [MODEL, None])
def test_labels_in_one_block(prior):
    local = context.fit_local_uses(FEATURES, CLASSES, BLOCKS * 0, prior=prior)
    folds = context.assign_folds(BLOCKS * 0)
    assert np.isfinite(context.predict_uses(FEATURES, prior, local, folds)).all()


def test_invalid_arguments():
    with pytest.raises(InputError, match=r"`class_indices`.*got -1"):
        fit_rows(slice(None), CLASSES * 0 - 1)
    with pytest.raises(InputError, match="one value per row"):
        context.fit_local_uses(FEATURES, CLASSES[:5], BLOCKS, prior=MODEL)
    with pytest.raises(InputError, match="`weights`"):
        fit_rows(slice(None), weights=np.full(len(CLASSES), np.nan))
    with pytest.raises(InputError, match="`folds`"):
        context.predict_uses(FEATURES, MODEL, None, BLOCKS)
    with pytest.raises(InputError, match="both None"):
        context.predict_uses(FEATURES, None)


def test_levels():
    levels = context.predict_levels(FEATURES, MODEL)
    assert (levels[CLASSES == OUTBUILDING] == 1).all()
    assert np.median(levels[CLASSES == RESIDENTIAL]) in (1, 2)
    expected = np.where(CLASSES == RESIDENTIAL, 4, 1)
    local = context.fit_local_levels(FEATURES, expected, BLOCKS, prior=MODEL)
    assert (context.predict_levels(FEATURES, MODEL, local, FOLDS) == expected).mean() > 0.9
    assert context.fit_local_levels(FEATURES, expected * np.nan, BLOCKS, prior=MODEL) is None


def test_explanations():
    texts = np.array(context.explain_uses(FEATURES, CLASSES, MODEL))
    assert all("inside an industrial area" in text for text in texts[CLASSES == INDUSTRIAL])
    assert all(text.startswith("footprint of") for text in texts[CLASSES == OUTBUILDING])
    assert max(map(len, texts)) <= 100
    bare_texts = context.explain_uses(context.drop_layers(FEATURES, LAYERS), CLASSES, MODEL)
    assert not any(word in text for text in bare_texts for word in ("street", "road", "inside"))


def test_describe_feature():
    assert describe_feature("roads_main_m", 200) == "over 200 m from a main road"
    assert describe_feature("roads_main_m", 12.3) == "12 m from a main road"
    assert all(describe_feature(name, 2.0) for name in context.FEATURE_COLUMNS)
