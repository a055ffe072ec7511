"""Repeated rows fool neither validation nor the bins."""

import numpy as np
import pandas as pd
import pytest
from samples import on_ranks
from sklearn.metrics import log_loss

from distmargin import AdaBoostMEClassifier, MarginBoostClassifier
from distmargin.boosting.validation import observations


def draw(rng, n_rows, levels):
    X = rng.normal(size=(n_rows, 4))
    if levels:
        X = rng.integers(levels, size=X.shape) / levels * 3 - 1.5
    odds = X[:, 0] - X[:, 1] + X[:, 2] * X[:, 3] / 2
    return X, (rng.logistic(size=n_rows) < odds).astype(int), 1 / (1 + np.exp(-odds))


def repeat(form, rng, X, y):
    counts = rng.integers(1, 61, len(y)) if "uneven" in form else np.full(len(y), int(form[0]))
    return (X, y, counts) if "weights" in form else (X.repeat(counts, 0), y.repeat(counts), None)


@pytest.mark.parametrize("levels", [0, 7, 3])
@pytest.mark.parametrize("form", ["1 copy", "3 copies", "8 copies", "uneven weights"])
def test_validation_estimates_the_test_error(form, levels):
    rng = np.random.default_rng(0)
    (X, y, _), (new, truth, chances) = draw(rng, 20_000, levels), draw(rng, 20_000, levels)
    # Or a chance low of the error could keep a round well past the best log loss.
    model = MarginBoostClassifier(n_estimators=100, eval_metric="log_loss")
    model.fit(*repeat(form, rng, X, y))
    found = log_loss(truth, model.predict_proba(new))
    assert found < log_loss(truth, chances) + 0.03
    assert model.history_["validation_log_loss"].min() == pytest.approx(found, abs=0.03)
    reported = model.history_["validation_error"].min()
    assert reported == pytest.approx(1 - model.score(new, truth), abs=0.035)


def test_the_papers_boosters_are_not_fooled_by_uneven_copies():
    rng = np.random.default_rng(0)
    (X, y, _), (new, truth, _) = draw(rng, 15_000, 0), draw(rng, 15_000, 0)
    model = AdaBoostMEClassifier(n_estimators=10).fit(*repeat("uneven", rng, X, y))
    reported = model.history_["validation_error"].iloc[-1]
    assert reported == pytest.approx(1 - model.score(new, truth), abs=0.04)


@pytest.mark.parametrize("as_counts", [False, True])
def test_a_look_up_table_is_divided_as_its_observations_would_be(as_counts):
    rng = np.random.default_rng(0)
    cells, answers = rng.integers(12, size=(30_000, 2)), rng.integers(3, size=(12, 12))
    y = np.where(rng.random(len(cells)) < 0.3, rng.integers(3, size=len(cells)), answers[*cells.T])
    rows, counts = np.c_[cells, y], None
    if as_counts:
        rows, counts = np.unique(rows, axis=0, return_counts=True)
    model = MarginBoostClassifier(n_estimators=60, early_stopping=True)
    model.fit(rows[:, :2], rows[:, 2], counts)
    assert model.score(cells, answers[*cells.T]) == 1
    assert model.history_["validation_error"].min() == pytest.approx(0.2, abs=0.025)


def test_counts_of_many_millions_are_validated_and_sized_like_smaller_ones():
    cells = np.indices((6, 5, 4)).reshape(3, -1).T
    p = 1 / (1 + np.exp(9 - 3 * np.sin(cells[:, 0]) - 3 * cells[:, 1] * (cells[:, 2] > 1)))
    ones = np.random.default_rng(0).binomial(300_000, p)
    model = MarginBoostClassifier(verbose=False).fit(
        np.tile(cells, (2, 1)), np.repeat([1, 0], len(p)), np.append(ones, 300_000 - ones)
    )
    assert ones.min() < 20
    assert model.max_leaf_nodes_ <= len(cells)
    assert np.abs(model.predict_proba(cells)[:, 1] - p).mean() < 0.005


def test_divided_groups_give_the_same_trees_on_any_layout(monkeypatch):
    monkeypatch.setattr(observations, "SAMPLE_SIZE", 64)
    rng = np.random.default_rng(0)
    X, y, _ = draw(rng, 12_000, 4)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(label=y, w=rng.choice([1, 2, 90], len(y)))
    options = {"n_estimators": 4, "early_stopping": True, "subsample": 0.7, "max_bins": 3}
    one, three = (
        MarginBoostClassifier(**options).fit(rows, "label", "w")
        for rows in (frame, on_ranks(frame.sort_values("label"), 3, weights="w"))
    )
    assert one.history_.drop(columns="seconds").equals(three.history_.drop(columns="seconds"))
    assert np.array_equal(one.decision_function(frame), three.decision_function(frame))


@pytest.mark.parametrize("as_weights", [False, True])
def test_a_value_that_only_copies_hold_gets_a_bin(monkeypatch, as_weights):
    monkeypatch.setattr(observations, "SAMPLE_SIZE", 256)
    rng = np.random.default_rng(0)
    varied, codes = np.c_[np.zeros(20_000), rng.normal(size=20_000)], np.arange(1, 7)
    X = np.r_[varied, np.c_[codes, np.zeros(6)]]
    y, counts = np.r_[varied[:, 1] > 0, codes % 2], np.r_[np.ones(20_000, int), np.full(6, 500)]
    given = (X, y, counts) if as_weights else (X.repeat(counts, 0), y.repeat(counts))
    assert MarginBoostClassifier(n_estimators=20).fit(*given).score(X[-6:], y[-6:]) == 1
