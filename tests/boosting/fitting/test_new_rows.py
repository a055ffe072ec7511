"""Warm starts on new rows, as in a monthly update."""

import numpy as np
import pandas as pd
import pytest
from samples import BOOSTERS, NO_TRIALS, numbers, on_ranks, shops
from sklearn.metrics import log_loss

from distmargin import MarginBoostClassifier, load
from distmargin.boosting.fitting import continuing

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def month(number, n_rows=1500):
    """Each month has later serial numbers and more kinds than the last."""
    rng = np.random.default_rng(number)
    serial, kind = (
        rng.uniform(number, number + 1, n_rows),
        rng.integers(6 * (number + 1), size=n_rows),
    )
    frame = pd.DataFrame({"serial": serial, "kind": (kind * 7 % 19).astype(str)})
    frame.loc[::40, "serial"] = np.nan
    return frame.assign(label=(frame.serial % 1 > 0.5) + kind % 2)


@pytest.mark.kernels
@pytest.mark.parametrize("booster", BOOSTERS)
def test_new_ranges_and_categories_are_learnt_and_old_trees_stay(booster):
    model = booster(n_estimators=4, max_leaf_nodes=3, learning_rate=0.3, warm_start=True).fit(
        month(0), "label"
    )
    both = pd.concat([month(0), month(2)])
    with pytest.warns(UserWarning, match="never saw"):
        model.predict(month(2))
    before = model.predict_proba(both)
    model.set_params(n_estimators=60, max_leaf_nodes=8).fit(month(2)[:1000], "label")
    assert model.score(month(2)[1000:], "label") > 0.95
    np.testing.assert_array_equal(model.truncated(4).predict_proba(both), before)


def test_a_column_whose_bins_are_used_up_is_copied():
    steps = np.arange(5100) % 255
    X = steps[:, None] / 255
    options = {**NO_TRIALS, "max_bins": 255, "max_leaf_nodes": 255, "warm_start": True}
    model = MarginBoostClassifier(n_estimators=15, **options).fit(X, steps % 2)
    model.set_params(n_estimators=60).fit(X + 5, X[:, 0] * 10 % 2 > 1)
    assert model.derived_features_ == ["copy(x0)"]
    assert model.score(X + 5, X[:, 0] * 10 % 2 > 1) > 0.97
    model.set_params(n_estimators=62).fit(X[1:] + 5, X[1:, 0] * 10 % 2 > 1)
    assert len(model._model.derived) == 1  # the same copy serves the next update


def test_hundreds_of_new_categories_are_learnt():
    model = MarginBoostClassifier(warm_start=True).fit(shops(4000, 300), "label")
    model.fit(shops(12_000, 900, seed=1), "label")
    assert model.score(shops(5000, 900, seed=2), "label") > 0.76


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}])
def test_changed_labels_are_learnt(options):
    model = MarginBoostClassifier(warm_start=True, **options).fit(*numbers(1500, noise=0))
    (X, y), (new, truth) = numbers(1500, seed=1, noise=0), numbers(3000, seed=2, noise=0)
    model.fit(X, (y + 1) % 3)
    assert model.score(new, (truth + 1) % 3) > 0.8
    assert model.validation_["error"] == pytest.approx(
        1 - model.score(new, (truth + 1) % 3), abs=0.06
    )


def test_rows_that_the_model_has_seen_never_validate():
    (X, y), (new, truth) = numbers(3000, noise=2), numbers(9000, seed=1, noise=2)
    model = MarginBoostClassifier(n_estimators=40, max_leaf_nodes=200, warm_start=True)
    model.fit(X[:2000], y[:2000]).set_params(n_estimators="auto").fit(X, y)
    assert model.validation_["rows"] <= 1000
    assert model.validation_["log_loss"] == pytest.approx(
        log_loss(truth, model.predict_proba(new)), rel=0.08
    )


def test_new_rows_that_can_get_no_round_are_refused():
    model = MarginBoostClassifier(n_estimators=3, warm_start=True).fit(*numbers())
    before = model.fit(*numbers()).predict_proba(numbers()[0])
    with pytest.raises(ValueError, match=r"new rows.*n_estimators"):
        model.fit(*numbers(seed=1))
    np.testing.assert_array_equal(model.predict_proba(numbers()[0]), before)


def test_rounds_are_not_chosen_on_rows_that_are_nearly_all_known():
    X, y = numbers(600)
    model = MarginBoostClassifier(warm_start=True).fit(X[:590], y[:590])
    with pytest.raises(ValueError, match="all but 10 of these rows"):
        model.fit(X, y)
    assert model.set_params(n_estimators=model.n_estimators_ + 2).fit(X, y).validation_ is None


def test_an_update_is_the_same_on_any_layout_and_after_any_pause(tmp_path):
    first = MarginBoostClassifier(n_estimators=5, warm_start=True).fit(month(0), "label")
    first.set_params(n_estimators=12).save(tmp_path / "first.dmm")
    expected = first.fit(month(1), "label").predict_proba(month(1))
    spread = load(tmp_path / "first.dmm").fit(on_ranks(month(1)[::-1], 3), "label")
    paused = load(tmp_path / "first.dmm").set_params(checkpoint=tmp_path / "fit")
    paused.set_params(callbacks=[lambda progress: progress.round == 8]).fit(month(1), "label")
    resumed = load(tmp_path / "first.dmm").set_params(checkpoint=tmp_path / "fit")
    paused.set_params(callbacks=None, checkpoint=None)
    for model in (spread, resumed.fit(month(1), "label"), paused.fit(month(1), "label")):
        np.testing.assert_array_equal(model.predict_proba(month(1)), expected)


@pytest.mark.parametrize(("n_shared", "is_overlap"), [(15, False), (1500, True)])
def test_a_few_stray_repeats_do_not_make_all_rows_suspect(n_shared, is_overlap, monkeypatch):
    monkeypatch.setattr(continuing, "MOST_MARKS", 1000)
    X, y = numbers(6000)
    model = MarginBoostClassifier(n_estimators=2, warm_start=True, **NO_TRIALS)
    model.fit(X[:3000], y[:3000])
    model.set_params(n_estimators=4, early_stopping=True, validation_fraction=0.2)
    model.fit(X[3000 - n_shared :], y[3000 - n_shared :])
    assert model.validation_["rows"] == pytest.approx(200 if is_overlap else 600, rel=0.25)
