"""The shapes that real data comes in. Dask's own are in test_xgb_cluster.py."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks
from distmargin.xgboost import XGBMarginClassifier


def fit(X, y, weights=None, eval_set=None, **params):
    model = XGBMarginClassifier(**{"n_estimators": 10, "n_jobs": 1, **params})
    return model.fit(X, y, weights, eval_set=eval_set)


def fit_on_ranks(X, y, cuts, **params):
    ranks = [RankData([Part(X[rows], y[rows])]) for rows in np.split(np.arange(len(y)), cuts)]
    return fit(InProcessRanks(ranks), y, **params)


@settings(max_examples=6)
@given(
    cuts=st.lists(st.integers(0, 600), min_size=1, max_size=3).map(sorted),
    margin=st.sampled_from(["absolute", "relative"]),
)
def test_any_cut_of_sorted_rows_gives_the_same_fit(blobs, cuts, margin):
    order = np.argsort(blobs[1])
    X, y = blobs[0][order].round(1), blobs[1][order]  # few values, so every sketch is exact
    params = {"margin": margin, "early_stopping": True, "n_estimators": 4}
    whole, cut = fit(X, y, **params), fit_on_ranks(X, y, cuts, **params)
    columns = ["train_loss", "train_error", "validation_brier"]
    np.testing.assert_allclose(cut.history_[columns], whole.history_[columns], rtol=0.02)
    assert np.mean(cut.predict(blobs[2]) == whole.predict(blobs[2])) > 0.99


def test_a_rank_without_rows_and_a_class_with_one(blobs):
    order = np.argsort(blobs[1])
    X, y = blobs[0][order], np.append(blobs[1][order][:-1], 3)
    X = np.column_stack([X, np.arange(600) // 100])
    model = fit_on_ranks(X, y, [0, 599], categorical_features=[4], early_stopping=True)
    assert model.predict_proba(X[:0]).shape == (0, 4)
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize(
    "classes", [["pine", "fir", "ash"], [1, 2, 3], [9, 1, 5], [2.0, 0.0, 7.0], [True, False, False]]
)
def test_labels_round_trip(blobs, classes):
    X, y, X_test, y_test = blobs
    model = fit(X, np.array(classes)[y])
    assert model.classes_.tolist() == sorted(set(classes))
    assert np.mean(model.predict(X_test) == np.array(classes)[y_test]) > 0.88
    assert model.decision_function(X_test).shape == (
        (2000, 3) if classes[0] is not True else (2000,)
    )


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([0, 1, np.nan], None, "y is missing"),
        ([1, 1, 1], None, "only one class"),
        ([0.5, 1, 2], None, "continuous"),
        ([0, 1], None, "X has 3 rows but y has 2"),
        ([0, 1, 1], [1, -1, 1], "not negative"),
        ([0, 1, 1], [1, np.nan, 1], "must be finite"),
        ([0, 1, 1], [0, 0, 0], "0 samples"),
    ],
)
def test_bad_labels_and_weights_are_named(y, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(np.eye(3), y, weights)


def test_no_rows_are_refused():
    with pytest.raises(ValueError, match="0 samples"):
        fit(np.empty((0, 2)), [])


def test_categories_and_columns_are_matched_by_value_and_name():
    colours = np.array(["red", "green", "blue", None] * 50)
    frame = pd.DataFrame({"colour": colours, "noise": np.arange(200) % 3, "y": [0, 1, 0, 2] * 50})
    halves = [
        half.astype({"colour": pd.CategoricalDtype(order)})
        for half, order in [
            (frame[:100], ["red", "green", "blue"]),
            (frame[100:], ["blue", "red", "green"]),
        ]
    ]
    model = fit(InProcessRanks([RankData([Part(half, "y")]) for half in halves]), "y")
    new = pd.DataFrame({"noise": 0, "colour": ["blue", "green", "red", None, "mauve"]})
    assert model.predict(new).tolist() == [0, 1, 0, 2, 2]
    np.testing.assert_array_equal(*model.predict_proba(new)[3:])


@pytest.mark.parametrize("side", [0, 1])
def test_missing_values_learn_a_direction(side):
    x = np.tile([-2, -1, 1, 2, np.nan], 40)
    assert fit(x[:, None], np.where(np.isnan(x), side, x > 0)).predict([[np.nan]]) == side


def test_column_types_do_not_change_the_model(blobs):
    X, y = np.rint(blobs[0] * 10), blobs[1]
    X[::7, :2] = np.nan
    X[:, 3] = 1
    names = ["a[0]", "b<1", "c", "d"]  # XGBoost refuses such names
    dtypes = ["Int64", pd.ArrowDtype(pa.float32()), np.int8, bool]
    frame = pd.DataFrame(X, columns=names).astype(dict(zip(names, dtypes, strict=True)))
    expected = fit(X, y).predict_proba(X)
    for data in (frame, pa.Table.from_pandas(frame)):
        np.testing.assert_array_equal((model := fit(data, y)).predict_proba(data), expected)
    np.testing.assert_allclose(model.get_booster().inplace_predict(X), expected, atol=1e-6)


def test_values_beyond_float32_keep_their_order():
    x = np.tile([-np.inf, -1e300, 0, 1, 1e300, np.inf], 30)[:, None]
    y = np.tile([0, 0, 1, 1, 2, 2], 30)
    assert fit(x, y).score(x, y) == 1


def test_an_implied_zero_is_a_zero(blobs):
    X, y = np.where(np.abs(blobs[0]) < 0.7, 0, blobs[0]), blobs[1]
    X[::9, 0] = np.nan
    dense, packed = fit(X, y), fit(sparse.csr_array(X), y)
    np.testing.assert_array_equal(packed.predict_proba(X), dense.predict_proba(X))
    np.testing.assert_array_equal(dense.predict_proba(sparse.csc_matrix(X)), dense.predict_proba(X))


def test_wide_sparse_data_stays_sparse_and_tells_zero_from_nan():
    y = np.arange(300) % 3
    X = sparse.random_array((300, 1500), density=0.002, rng=0).toarray()
    X[:, 7] = np.array([0, 1, np.nan])[y]
    packed = sparse.csr_array(X)
    model = fit(packed, y, booster_params={"colsample_bynode": 1})
    assert model._model.skip_zeros
    assert model.score(packed, y) == 1
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(packed))
    served = model.get_booster().inplace_predict(sparse.csr_matrix(packed[y < 2]))
    np.testing.assert_allclose(served, model.predict_proba(X[y < 2]), atol=1e-6)


@pytest.mark.parametrize("margin", ["absolute", "relative"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0.1, 2: 3}])
def test_integer_weights_repeat_or_drop_rows(blobs, margin, class_weight):
    # Beside rows that repeat, the weights of a discrete table are importance and not counts.
    X, firsts = np.unique(blobs[0].round(1), axis=0, return_index=True)
    y = blobs[1][firsts]
    counts = np.random.default_rng(0).integers(4, size=len(y))
    params = {"margin": margin, "class_weight": class_weight, "early_stopping": True}
    weighted = fit(X, y, counts, n_estimators=4, **params)
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts), n_estimators=4, **params)
    kept = X[counts > 0]
    np.testing.assert_allclose(
        weighted.predict_proba(kept), repeated.predict_proba(kept), atol=1e-4
    )


def test_class_weights_shift_the_probabilities():
    X, y = np.zeros((100, 1)), np.arange(100) < 20
    for class_weight, share in [(None, 0.2), ("balanced", 0.5), ({True: 12}, 0.75)]:
        model = fit(X, y, class_weight=class_weight, n_estimators=100)
        assert model.predict_proba(X[:1])[0, 1] == pytest.approx(share, abs=0.01)
        assert model.stop_reason_ == "no_progress"


@pytest.mark.parametrize(
    "params", [{"early_stopping": True}, {"booster_params": {"subsample": 0.5}}]
)
def test_few_distinct_rows_lose_no_cell(params):
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(3000, 2))
    y = rng.integers(3, size=(4, 4))[X[:, 0], X[:, 1]]
    assert fit(X, y, n_estimators=30, **params).score(X, y) == 1


@pytest.mark.parametrize("margin", ["absolute", "relative"])
@pytest.mark.parametrize("exponents", [(-300, -299), (-300, 0), (300, 301)])
def test_extreme_weights_give_a_finite_useful_model(blobs, margin, exponents):
    X, y, X_test, y_test = blobs
    weights = 10.0 ** np.random.default_rng(1).choice(exponents, len(y))
    model = fit(X, y, weights, margin=margin, max_leaf_nodes=8)
    assert np.isfinite(model.decision_function(X_test)).all()
    assert model.score(X_test, y_test) > 0.85


@pytest.mark.parametrize("learning_rate", [1.0, 1e6])
@pytest.mark.parametrize(
    "params", [{}, {"loss": "logit"}, {"margin": "absolute"}, {"loss": "least_squares"}]
)
def test_long_fits_on_separable_data_stay_finite(params, learning_rate):
    X, y = np.arange(60.0)[:, None], np.arange(60) // 20
    model = fit(X, y, n_estimators=200, learning_rate=learning_rate, **params)
    scores = model.decision_function(X)
    assert np.isfinite(scores).all()
    assert np.abs(scores.sum(axis=1)).max() <= 1e-12 * np.abs(scores).max()
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    if params.get("loss") != "least_squares":  # which diverges at such rates
        assert (model.stop_reason_, model.score(X, y)) in [("perfect_fit", 1), ("max_rounds", 1)]


def test_hundreds_of_classes():
    y = np.arange(2000) % 200
    model = fit(y[:, None], y, margin="absolute", n_estimators=2)
    assert model.score(y[:, None], y) == 1


def test_id_columns_are_refused():
    ids = np.arange(100_001)
    with pytest.raises(ValueError, match="limit is 1,000"):
        fit(ids[:, None], ids)
    with pytest.raises(ValueError, match="limit is 100,000"):
        fit(ids[:, None], ids % 2, categorical_features=[0])


@pytest.mark.parametrize("form", ["copies", "whole weights", "discrete columns"])
def test_repeated_rows_do_not_fool_validation(form):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40_000, 4))
    if form == "discrete columns":
        rows = rng.integers(7, size=rows.shape) / 2 - 1.5
    labels = (rng.logistic(size=len(rows)) < rows[:, 0] - rows[:, 1]).astype(int)
    (X, new), (y, truth), weights = np.split(rows, 2), np.split(labels, 2), None
    if form == "copies":
        X, y = X[:10_000].repeat(5, axis=0), y[:10_000].repeat(5)
    elif form == "whole weights":
        weights = rng.integers(1, 61, len(y))
    model = fit(X, y, weights, n_estimators=25, max_leaf_nodes=500, early_stopping=True)
    reported = model.history_["validation_error"].iloc[model.n_estimators_ - 1]
    assert reported == pytest.approx(1 - model.score(new, truth), abs=0.035)
