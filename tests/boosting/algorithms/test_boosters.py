"""Each booster against its naive twin, and the ways in which a fit can end."""

import dataclasses
import itertools
import warnings

import naive
import numpy as np
import pandas as pd
import pytest
from samples import BOOSTERS, NO_TRIALS, mixed_frame, numbers
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

from distmargin import (
    AdaBoostMEClassifier,
    AdaBoostMHClassifier,
    AdaBoostMLClassifier,
    GentleBoostClassifier,
    MarginBoostClassifier,
    load,
)
from distmargin.trees.growing.grower import Grower

each_booster = pytest.mark.parametrize("booster", BOOSTERS)

TWINS = {
    "gentleboost": (GentleBoostClassifier.from_paper(), naive.gentleboost, (8,)),
    "gentleboost shrunk": (
        GentleBoostClassifier(
            max_leaf_nodes=5, learning_rate=0.5, l2_regularization=0.3, max_features=1
        ),
        naive.gentleboost,
        (5, 0.5, 0.3),
    ),
    "me": (AdaBoostMEClassifier.from_paper(), naive.adaboost_me, (3,)),
    "me shrunk": (
        AdaBoostMEClassifier.from_paper(max_leaf_nodes=9, learning_rate=0.5),
        naive.adaboost_me,
        (9, 0.5),
    ),
    "ml": (AdaBoostMLClassifier.from_paper(), naive.adaboost_ml, (3,)),
    "mh": (AdaBoostMHClassifier.from_paper(), naive.adaboost_mh, (2,)),
    **{
        f"marginboost {loss}": (
            MarginBoostClassifier(
                loss=loss,
                **NO_TRIALS | {"max_bins": 255},
                min_leaf_weight=0,
                max_leaf_nodes=10,
                learning_rate=0.4,
                l2_regularization=1,
                max_features=1,
            ),
            naive.marginboost,
            (10, 0.4, 1.0, loss),
        )
        for loss in ("exponential", "logit", "multinomial")
    },
}


@pytest.mark.kernels
@pytest.mark.parametrize("name", TWINS)
def test_every_round_matches_the_naive_algorithm(name):
    model, twin, arguments = TWINS[name]
    X, y = numbers(200)
    X[::9, 2] = np.nan
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    for n_rounds, expected in zip(range(1, 9), twin(X, y, weights, 3, *arguments), strict=False):
        scores = model.set_params(n_estimators=n_rounds).fit(X, y, weights).decision_function(X)
        np.testing.assert_allclose(scores, expected, atol=2e-5, err_msg=f"round {n_rounds}")
    assert np.abs(expected).max() > 0.5


@pytest.mark.kernels
@pytest.mark.parametrize("n_classes", [9, 35])
def test_many_classes_are_exact_in_blocks_of_lanes(n_classes):
    X, y = numbers(300, n_classes)
    X[::9, 2], y[:n_classes] = np.nan, np.arange(n_classes)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    *_, expected = itertools.islice(naive.adaboost_me(X, y, weights, n_classes, 12), 4)
    model = AdaBoostMEClassifier.from_paper(n_estimators=4, max_leaf_nodes=12).fit(X, y, weights)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-9)


@pytest.mark.kernels
def test_categories_split_alike_in_vectors_and_in_blocks():
    frame = mixed_frame(600)[["colour", "a", "soil1", "soil2", "rare1", "label"]].round(0)
    # Classes that weigh nothing widen the histograms, and change no sum.
    extra = frame[:20].assign(label=[f"yew{i}" for i in range(20)])
    few = AdaBoostMEClassifier(n_estimators=1, max_leaf_nodes=20).fit(frame, "label")
    many = clone(few).set_params(class_weight=dict.fromkeys(extra["label"], 0))
    many.fit(pd.concat([frame, extra]), "label")
    assert few.feature_importances_[0] > 0.1
    np.testing.assert_allclose(many.feature_importances_, few.feature_importances_, rtol=1e-6)


def test_adaboost_me_is_scikit_learns_samme():
    X, y = numbers(400, n_classes=5)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))  # so that no two splits tie
    ours = AdaBoostMEClassifier.from_paper(n_estimators=20).fit(X, y, weights)
    theirs = AdaBoostClassifier(DecisionTreeClassifier(max_leaf_nodes=5), n_estimators=20)
    stages = zip(ours.staged_predict(X), theirs.fit(X, y, weights).staged_predict(X), strict=True)
    assert all(np.array_equal(*pair) for pair in stages)


@pytest.mark.parametrize(
    ("booster", "unnormalised"),
    [
        (GentleBoostClassifier, np.exp),
        (AdaBoostMEClassifier, np.exp),
        (AdaBoostMLClassifier, lambda f: 1 + np.exp(f)),
        (MarginBoostClassifier, np.exp),
    ],
)
def test_probabilities_follow_the_link(booster, unnormalised):
    X, y = numbers()
    model = booster(n_estimators=5).fit(X, y)
    expected = unnormalised(model.decision_function(X))
    np.testing.assert_allclose(model.predict_proba(X), expected / expected.sum(1, keepdims=True))


@pytest.mark.parametrize("booster", [AdaBoostMHClassifier, MarginBoostClassifier])
def test_probabilities_approach_the_true_ones(booster):
    truth = softmax(np.random.default_rng(0).normal(size=(4, 3)), axis=1)
    cell, y = np.divmod(np.arange(12), 3)
    model = booster(n_estimators=300, max_leaf_nodes=4, l2_regularization=0)
    model.fit(cell[:, None], y, truth.ravel())
    np.testing.assert_allclose(model.predict_proba(np.arange(4)[:, None]), truth, atol=2e-3)


def test_two_classes_give_one_score():
    X, y = numbers(n_classes=2)
    model = MarginBoostClassifier(n_estimators=5).fit(X, y)
    np.testing.assert_allclose(expit(model.decision_function(X)), model.predict_proba(X)[:, 1])


@each_booster
@pytest.mark.parametrize("rate", [1.0, 50.0])
def test_separable_data_keeps_scores_finite(booster, rate):
    X, y = numbers(120, noise=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        model = booster(
            n_estimators=300, learning_rate=rate, l2_regularization=0, min_leaf_weight=0
        ).fit(X, y)
        scores = model.decision_function(X)
        assert np.isfinite(model.predict_proba(X)).all()
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(scores.sum(axis=1), 0, atol=1e-9 * (1 + np.abs(scores).max()))
    assert (model.stop_reason_ == "max_rounds") == (model.n_estimators_ == 300)
    if rate == 1:
        assert model.stop_reason_ != "no_progress"
        assert model.score(X, y) == 1


@pytest.mark.parametrize(
    "booster", [AdaBoostMEClassifier, AdaBoostMLClassifier, AdaBoostMHClassifier]
)
def test_a_perfect_tree_ends_the_fit(booster):
    y = np.arange(30) // 10
    model = booster(max_leaf_nodes=3).fit(y[:, None], y)
    assert (model.stop_reason_, model.n_estimators_) == ("perfect_fit", 1)
    assert model.score(y[:, None], y) == 1


@each_booster
def test_useless_features_end_the_fit_with_a_usable_model(booster):
    X, y = np.ones((30, 2)), np.arange(30) % 3
    model = booster().fit(X, y)
    assert model.stop_reason_ == "no_progress"
    np.testing.assert_allclose(model.predict_proba(X), 1 / 3)


def test_a_stall_warns_and_its_cure_works():
    # Two classes interleave on each side, so a small tree gains most by sinking the absent ones.
    x = np.random.default_rng(0).integers(0, 40, 2000)
    X, y = x[:, None], 2 * (x >= 20) + x % 2
    with pytest.warns(ConvergenceWarning, match="Raise max_leaf_nodes"):
        AdaBoostMEClassifier.from_paper(max_leaf_nodes=2, n_estimators=30).fit(X, y)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert AdaBoostMEClassifier(max_leaf_nodes=30).fit(X, y).score(X, y) == 1


def test_automatic_size_follows_the_signal():
    X = np.random.default_rng(0).random((20_000, 2))
    rings = (np.hypot(*X.T) * 20).astype(int) % 3
    clean, noise = (
        MarginBoostClassifier(n_estimators=1).fit(X, y).max_leaf_nodes_
        for y in (rings, np.random.default_rng(1).permutation(rings))
    )
    assert clean > 3 * noise
    assert noise == 8


def test_rich_data_of_middling_size_trains_on_every_row():
    X = np.random.default_rng(0).random((20_000, 2))
    rings = (np.hypot(*X.T) * 20).astype(int) % 3

    def validates(y, eval_set=None, **options):
        model = MarginBoostClassifier(n_estimators=2, **options).fit(X, y, eval_set=eval_set)
        return "validation_error" in model.history_

    assert not validates(rings)
    assert validates(np.random.default_rng(1).permutation(rings))
    assert validates(rings, early_stopping=True)
    assert validates(rings, max_leaf_nodes=500)
    assert validates(rings, eval_set=(X, rings))


@pytest.mark.parametrize("loss", ["exponential", "logit"])
def test_a_warm_start_repeats_the_changes_of_the_gradients_scale(loss):
    X = np.random.default_rng(0).random((3000, 2))
    y = (np.hypot(*X.T) * 4).astype(int) % 3
    options = {"loss": loss, "learning_rate": 0.5, "subsample": 0.3, "warm_start": True}
    options |= {"max_leaf_nodes": 64, "max_bins": 255}
    whole, stepped = (MarginBoostClassifier(n_estimators=24, **options) for _ in range(2))
    for n_rounds in range(3, 25, 3):
        stepped.set_params(n_estimators=n_rounds).fit(X, y)
    assert np.array_equal(stepped.decision_function(X), whole.fit(X, y).decision_function(X))
    assert whole.history_.train_loss.iloc[-1] < whole.history_.train_loss.iloc[0] / 30


@each_booster
def test_early_stopping_goes_back_to_the_last_improvement(booster):
    (X, y), (X_held, y_held) = numbers(400, noise=2), numbers(400, seed=5, noise=2)
    weights = np.random.default_rng(0).random(400)
    model = booster(max_leaf_nodes=30, n_iter_no_change=5)
    history = model.fit(X, y, eval_set=(X_held, y_held, weights)).history_
    assert model.stop_reason_ == "early_stopping"
    assert history["round"].tolist() == list(range(1, model.n_estimators_ + 6))
    kept = history.iloc[model.n_estimators_ - 1]
    assert kept.validation_error == pytest.approx(1 - model.score(X_held, y_held, weights))
    expected = log_loss(y_held, model.predict_proba(X_held), sample_weight=weights)
    assert kept.validation_log_loss == pytest.approx(expected)


def test_every_row_of_a_large_evaluation_set_is_measured():
    (X, y), (X_held, y_held) = numbers(400, noise=2), numbers(70_001, seed=5, noise=2)
    model = MarginBoostClassifier(n_estimators=2, n_jobs=2).fit(X, y, eval_set=(X_held, y_held))
    last = model.history_.iloc[-1]
    assert last.validation_error == pytest.approx(1 - model.score(X_held, y_held))
    assert last.validation_log_loss == pytest.approx(log_loss(y_held, model.predict_proba(X_held)))


@each_booster
def test_a_callback_ends_the_fit_at_its_round(booster):
    X, y = numbers()
    seen = []
    model = booster(n_estimators=50, callbacks=[seen.append, lambda record: record.round == 4]).fit(
        X, y
    )
    assert (model.stop_reason_, model.n_estimators_) == ("callback", 4)
    assert [record.metrics["train_loss"] for record in seen] == model.history_.train_loss.tolist()
    expected = booster(n_estimators=4).fit(X, y).decision_function(X)
    assert np.array_equal(model.decision_function(X), expected)
    with pytest.raises(dataclasses.FrozenInstanceError):
        seen[0].round = 0


@pytest.mark.kernels
@each_booster
def test_a_warm_start_equals_one_longer_fit(booster):
    frame = mixed_frame(800)
    options = {"subsample": 0.7, "max_features": 0.6, "early_stopping": True}
    whole = booster(n_estimators=9, **options).fit(frame, "label")
    resumed = booster(n_estimators=4, warm_start=True, **options).fit(frame, "label")
    resumed.set_params(n_estimators=9).fit(frame, "label")
    assert np.array_equal(resumed.decision_function(frame), whole.decision_function(frame))
    assert resumed.history_.drop(columns="seconds").equals(whole.history_.drop(columns="seconds"))
    np.testing.assert_allclose(resumed.feature_importances_, whole.feature_importances_)
    with pytest.raises(ValueError, match="below the 9 rounds"):
        resumed.set_params(n_estimators=3).fit(frame, "label")


@each_booster
def test_stages_are_the_shorter_fits(booster):
    frame = mixed_frame(500)
    stages = list(booster(n_estimators=4).fit(frame, "label").staged_predict(frame))
    assert len(stages) == 4
    for n_rounds, stage in enumerate(stages, 1):
        assert np.array_equal(
            stage, booster(n_estimators=n_rounds).fit(frame, "label").predict(frame)
        )


def test_importances_find_the_features_that_matter():
    X = np.random.default_rng(0).normal(size=(1000, 6))
    model = MarginBoostClassifier(n_estimators=10, max_features=1).fit(X, (X[:, [1, 4]] > 0).sum(1))
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[[1, 4]].sum() > 0.95


@pytest.mark.parametrize(
    "option", [{"subsample": 0.5}, {"max_features": 0.3}, {"early_stopping": True}]
)
def test_the_seed_drives_each_draw(option):
    X, y = numbers()

    def scores(seed, **extra):
        fixed = {"n_estimators": 3, "max_leaf_nodes": 8, "max_features": 1.0, "random_state": seed}
        return MarginBoostClassifier(**{**fixed, **extra}).fit(X, y).decision_function(X)

    assert np.array_equal(scores(1), scores(2))
    assert not np.array_equal(scores(1, **option), scores(2, **option))


def test_progress_is_shown_on_request_and_not_for_short_fits(capsys):
    X, y = numbers()
    MarginBoostClassifier(n_estimators=3, verbose=True).fit(X, y)
    assert "round 3/3: train_loss" in capsys.readouterr().err
    MarginBoostClassifier(n_estimators=3, verbose=False).fit(X, y)
    assert capsys.readouterr().err == ""


@pytest.mark.kernels
def test_a_warm_start_on_rows_where_a_used_feature_is_constant():
    X, y = numbers()
    X[:, 0] = np.where(y == 0, np.nan, 1)
    model = MarginBoostClassifier(n_estimators=3, loss="multinomial", max_features=1).fit(X, y)
    assert model.feature_importances_[0] > 0.3
    X[:, 0] = 1
    model.set_params(warm_start=True, n_estimators=4).fit(X, y, eval_set=(X, y))
    last, expected = model.history_.iloc[-1], log_loss(y, model.predict_proba(X))
    assert (last.train_loss, last.validation_log_loss) == pytest.approx((expected,) * 2, rel=1e-5)


def test_early_stopping_keeps_the_rounds_that_a_warm_start_began_with():
    model = MarginBoostClassifier(n_estimators=60, max_leaf_nodes=64).fit(*numbers(noise=3))
    model.set_params(warm_start=True, n_estimators=70)
    with pytest.warns(ConvergenceWarning, match="added no rounds"):
        model.fit(*numbers(noise=3), eval_set=numbers(seed=5, noise=3))
    assert (model.stop_reason_, model.n_estimators_) == ("early_stopping", 60)


def test_a_warm_start_keeps_the_validation_split_of_a_saved_model(tmp_path):
    X = np.random.default_rng(0).random((11_000, 2))
    y = (X * 20).astype(int).sum(axis=1) % 3  # so rich a signal that "auto" alone would not split
    assert "validation_error" not in MarginBoostClassifier(n_estimators=1).fit(X, y).history_
    whole = MarginBoostClassifier(n_estimators=4, early_stopping=True).fit(X, y)
    clone(whole).set_params(n_estimators=2).fit(X, y).save(tmp_path / "half.dmm")
    resumed = load(tmp_path / "half.dmm")
    resumed.set_params(n_estimators=4, early_stopping="auto", warm_start=True).fit(X, y)
    assert np.array_equal(resumed.decision_function(X), whole.decision_function(X))


@pytest.mark.parametrize(
    ("weights", "advice"),
    [(np.full(300, 1 / 300), "by their mean"), (np.append(np.ones(299), 1e10), "outlier")],
)
def test_weights_that_blunt_the_trees_are_pointed_out(weights, advice):
    with pytest.warns(ConvergenceWarning, match=advice):
        MarginBoostClassifier(n_estimators=2, l2_regularization=1).fit(*numbers(), weights)


def test_curvatures_that_round_to_zero_leave_no_residue_in_the_histograms(monkeypatch):
    grow, residues = Grower.grow, []

    def checked(self, *arguments):
        shape = grow(self, *arguments)
        residues.append(self._scratches[0].table["lanes"][self._layout.slots].any())
        return shape

    monkeypatch.setattr(Grower, "grow", checked)
    weights = 10 ** np.random.default_rng(0).uniform(-9, 0, 2000)
    model = MarginBoostClassifier(n_estimators=60, l2_regularization=0, min_leaf_weight=0)
    model.fit(*numbers(2000), weights)
    assert residues
    assert not any(residues)
