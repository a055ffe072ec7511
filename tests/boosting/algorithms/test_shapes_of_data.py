"""MarginBoost on two classes, on many, and on wide and sparse rows."""

import itertools

import naive
import numpy as np
import pandas as pd
import pytest
from samples import BOOSTERS, NO_TRIALS, numbers, on_ranks
from scipy import sparse
from sklearn.base import clone

from distmargin import MarginBoostClassifier, load

PLAIN = {"learning_rate": 0.4, "max_features": 1.0, "min_leaf_weight": 0, "l2_regularization": 1}
PLAIN |= NO_TRIALS


def blobs(n_rows, n_classes, n_features=6, seed=0):
    y = np.arange(n_rows) % n_classes
    centres = np.random.default_rng(9).normal(size=(n_classes, n_features))
    return centres[y] + 0.25 * np.random.default_rng(seed).normal(size=(n_rows, n_features)), y


def words(n_rows, seed=0):
    """Counts of 6,000 words, of which each of ten classes favours twenty."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 10
    own = 20 * y[:, None] + rng.integers(0, 20, (n_rows, 6))
    used = np.hstack([own, rng.integers(0, 6000, (n_rows, 120))])
    rows = np.repeat(np.arange(n_rows), used.shape[1])
    return sparse.csr_array((np.ones(used.size), (rows, used.ravel())), (n_rows, 6000)), y


@pytest.mark.kernels
@pytest.mark.parametrize("loss", ["exponential", "multinomial"])
def test_two_classes_in_one_lane_match_the_naive_algorithm(loss):
    X, y = numbers(200, 2)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    model = MarginBoostClassifier(n_estimators=5, max_leaf_nodes=6, loss=loss, **PLAIN)
    *_, expected = itertools.islice(naive.marginboost(X, y, weights, 2, 6, 0.4, 1.0, loss), 5)
    scores = model.fit(X, y, weights).decision_function(X)
    np.testing.assert_allclose(scores, expected[:, 1] - expected[:, 0], atol=2e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("n_classes", [8, 20])
def test_a_sketched_tree_has_the_newton_steps_of_all_classes(n_classes):
    X, y = blobs(600, n_classes)
    before = np.zeros((600, n_classes))
    for n_rounds in (1, 2, 3):
        model = MarginBoostClassifier(n_estimators=n_rounds, max_leaf_nodes=9, **PLAIN).fit(X, y)
        after, is_own = model.decision_function(X), np.eye(n_classes, dtype=bool)[y]
        pushes = np.exp((before - before[is_own][:, None]) / 2) / 2 * ~is_own
        gradients = is_own * pushes.sum(axis=1, keepdims=True) - pushes
        steps, leaves = np.unique((after - before).round(4), axis=0, return_inverse=True)
        assert len(steps) == 9
        for leaf, found in enumerate(steps):
            own = gradients[leaves == leaf]
            expected = np.clip(0.4 * own.sum(axis=0) / (np.abs(own).sum(axis=0) / 2 + 1), -2, 2)
            np.testing.assert_allclose(found, expected - expected.mean(), atol=2e-4)
        before = after


@pytest.mark.kernels
def test_hundreds_of_classes_get_small_leaves(tmp_path):
    X, y = blobs(3000, 150)
    model = MarginBoostClassifier(n_estimators=30, max_leaf_nodes=150).fit(X, y)
    assert model.score(*blobs(1500, 150, seed=1)) > 0.85
    forest = model._model.forest
    assert forest.values.size < len(forest.sizes) * 150 / 5
    model.save(tmp_path / "model.dmm")
    assert np.array_equal(load(tmp_path / "model.dmm").predict_proba(X), model.predict_proba(X))


@pytest.mark.kernels
@pytest.mark.parametrize(("n_classes", "n_features"), [(12, 6), (40, 6), (3, 300)])
def test_any_layout_and_any_pause_give_the_same_bits(n_classes, n_features):
    X, y = blobs(2000, n_classes, n_features)
    X += np.random.default_rng(1).normal(size=X.shape) * (n_features > 6) * 4
    frame = pd.DataFrame(X).add_prefix("x").assign(label=y)
    whole = MarginBoostClassifier(n_estimators=6, subsample=0.6, n_jobs=1).fit(frame, "label")
    spread = clone(whole).set_params(n_jobs=2).fit(on_ranks(frame[::-1], 3), "label")
    warmed = clone(whole).set_params(n_estimators=2, warm_start=True).fit(frame, "label")
    for model in (spread, warmed.set_params(n_estimators=6).fit(frame, "label")):
        assert np.array_equal(model.predict_proba(frame), whole.predict_proba(frame))


def test_trees_of_wide_data_find_its_few_useful_columns():
    X = np.random.default_rng(0).normal(size=(4000, 400))
    y = (X[:, [7, 300]] > 0) @ [1, 2]
    model = MarginBoostClassifier(n_estimators=40).fit(X[:3000], y[:3000])
    assert model.score(X[3000:], y[3000:]) > 0.95
    assert sorted(model.derived_features_) == ["copy(x300)", "copy(x7)"]
    explicit = MarginBoostClassifier(n_estimators=1, max_bins=100).fit(X, y)
    assert np.diff(explicit._model.forest.bins.starts).max() == 99


@pytest.mark.kernels
def test_text_trains_alike_from_sparse_and_dense_storage():
    X, y = words(1000)
    model = MarginBoostClassifier(n_estimators=40).fit(X, y)
    assert model.score(*words(500, seed=1)) > 0.8
    dense = clone(model).fit(X.toarray().astype(np.uint8), y)
    assert np.array_equal(dense.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("booster", BOOSTERS)
@pytest.mark.parametrize(("weighs", "subsample"), [(False, 1.0), (True, 1.0), (False, 0.5)])
def test_each_leaf_keeps_its_training_weight(booster, weighs, subsample):
    x = np.random.default_rng(0).integers(0, 6, 600)
    weights = np.random.default_rng(1).uniform(1, 9, 600) if weighs else np.full(600, 3.0)
    X, y = np.column_stack([x, np.arange(600)]), (x > 1) * 1
    model = booster(n_estimators=1, max_leaf_nodes=2, subsample=subsample, max_features=1.0)
    found = model.fit(X, y, weights)._model.forest.weights[-2:]
    np.testing.assert_allclose(found, np.bincount(y, weights), rtol=1e-6)
