"""What MarginBoost chooses by itself: its rounds, rate and scale."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import NO_TRIALS, mixed_frame, numbers, on_ranks
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from distmargin import MarginBoostClassifier, load
from distmargin.boosting import automatic
from distmargin.boosting.tuning import tree_size

EARLIER = Path(__file__).parents[2] / "models" / "v2" / "defaults"


def known_odds(n_rows, n_classes, seed, strength=1.5):
    """Rows, labels and the probabilities from which those were drawn."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    # No two classes tie, since the larger of two noisy estimates is too sure at any scale.
    shifts, columns = np.divmod(np.arange(n_classes), 4)
    truth = softmax(strength * np.sin(2 * X[:, columns] + 2 * shifts), axis=1)
    return X, (rng.random((n_rows, 1)) > truth.cumsum(axis=1)).sum(axis=1), truth


@pytest.mark.parametrize("n_classes", [2, 3, 10])
@pytest.mark.parametrize("strength", [1, 6])
def test_default_probabilities_are_calibrated(n_classes, strength):
    X, y, _ = known_odds(3000, n_classes, 0, strength)
    X_new, y_new, _ = known_odds(20_000, n_classes, 1, strength)
    model = MarginBoostClassifier().fit(X, y)
    found = model.predict_proba(X_new)
    peer = HistGradientBoostingClassifier(early_stopping=True, max_leaf_nodes=16, random_state=0)
    with threadpool_limits(1):
        theirs = log_loss(y_new, peer.fit(X, y).predict_proba(X_new))
    assert log_loss(y_new, found) < 1.03 * theirs
    assert found.max(axis=1).mean() == pytest.approx(model.score(X_new, y_new), abs=0.04)
    assert model.validation_["error"] == pytest.approx(1 - model.score(X_new, y_new), abs=0.05)


def test_noise_gives_the_shares_of_the_classes():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 5)), rng.choice(3, 3000, p=[0.8, 0.15, 0.05])
    found = MarginBoostClassifier().fit(X, y).predict_proba(rng.normal(size=(1000, 5)))
    assert np.abs(found - [0.8, 0.15, 0.05]).mean() < 0.02


def test_a_tuned_fit_trains_on_every_row():
    model = MarginBoostClassifier().fit(*numbers(500))
    assert (model.stop_reason_, len(model.history_)) == ("early_stopping", model.n_estimators_)
    assert list(model.history_) == ["round", "train_loss", "seconds"]
    assert {tree.structure.weights.sum() for tree in model._model.forest.trees()} == {500}


def test_explicit_arguments_keep_their_meaning():
    X, y = numbers(noise=5)
    counted = MarginBoostClassifier(n_estimators=70).fit(X, y)
    assert (counted.n_estimators_, counted.learning_rate_) == (70, 0.15)
    assert "validation_error" not in counted.history_
    assert MarginBoostClassifier(early_stopping=False).fit(X, y).n_estimators_ == 200
    assert MarginBoostClassifier(learning_rate=0.02).fit(X, y).learning_rate_ == 0.02


def test_two_classes_take_half_the_rate():
    assert MarginBoostClassifier(n_estimators=1).fit(*numbers(n_classes=2)).learning_rate_ == 0.075


def test_plentiful_rows_are_validated_instead_of_tried(monkeypatch):
    monkeypatch.setattr(automatic, "_ROWS_TO_SPARE", 1000)
    X, y, _ = known_odds(2000, 3, 0)
    model = MarginBoostClassifier().fit(X, y)
    assert len(model.history_) == model.n_estimators_ + 20
    assert model._model.forest.trees()[0].structure.weights.sum() == pytest.approx(1800, abs=50)


def outcome(model, frame):
    return model.predict_proba(frame).tobytes(), model.history_.drop(columns="seconds").to_dict()


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}])
def test_the_choices_are_the_same_on_any_layout_and_after_any_pause(options, tmp_path):
    frame, path = mixed_frame(1200), tmp_path / "fit.ckpt"
    expected = outcome(MarginBoostClassifier(**options).fit(frame, "label"), frame)
    spread = on_ranks(frame.sort_values("label"), 3)
    assert outcome(MarginBoostClassifier(**options).fit(spread, "label"), frame) == expected

    pause = [lambda progress: progress.round == 9]
    paused = MarginBoostClassifier(checkpoint=path, callbacks=pause, **options).fit(frame, "label")
    resumed = MarginBoostClassifier(checkpoint=path, **options).fit(frame, "label")
    assert outcome(resumed, frame) == expected
    paused.save(tmp_path / "half.dmm")
    warmed = load(tmp_path / "half.dmm").set_params(warm_start=True).fit(frame, "label")
    assert outcome(warmed, frame) == expected


def test_a_tuned_model_takes_more_rounds():
    X, y = numbers()
    model = MarginBoostClassifier(warm_start=True).fit(X, y)
    n_rounds, rate, before = model.n_estimators_, model.learning_rate_, model.predict(X)
    model.set_params(n_estimators=n_rounds + 5).fit(X, y)
    assert (model.n_estimators_, model.learning_rate_) == (n_rounds + 5, rate)
    assert np.array_equal(list(model.staged_predict(X))[n_rounds - 1], before)


@pytest.mark.parametrize("n_classes", [2, 9])
def test_fits_that_earlier_defaults_began_carry_on(n_classes, tmp_path):
    """The files hold the third round of `MarginBoostClassifier()` in model format 2."""
    X, y = numbers(n_classes=n_classes)
    path, begun = (
        shutil.copy(EARLIER / f"{n_classes}.ckpt", tmp_path),
        load(EARLIER / f"{n_classes}.dmm"),
    )
    third = begun.predict_proba(X)
    for model in (MarginBoostClassifier(checkpoint=path), begun.set_params(warm_start=True)):
        model.set_params(callbacks=[lambda progress: progress.round == 20]).fit(X, y)
        np.testing.assert_allclose(model.truncated(3).predict_proba(X), third)
        assert log_loss(y, model.predict_proba(X)) < 0.9 * log_loss(y, third)


def test_a_given_number_of_rounds_begins_at_the_shares_and_is_calibrated():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4000, 5)), rng.random(4000) < 0.02
    assert MarginBoostClassifier(n_estimators=3).fit(X, y).predict_proba(X)[:, 1].mean() < 0.03
    (X, y, _), (new, truth, _) = known_odds(1500, 3, 0), known_odds(9000, 3, 1)
    scaled, plain = (
        log_loss(
            truth,
            MarginBoostClassifier(n_estimators=400, score_scale=scale).fit(X, y).predict_proba(new),
        )
        for scale in ("auto", 1.0)
    )
    assert scaled < 0.8 * plain


def test_running_out_of_rounds_is_no_early_stop():
    model = MarginBoostClassifier(learning_rate=0.002, **NO_TRIALS).fit(*numbers(noise=0))
    assert (model.n_estimators_, model.stop_reason_) == (1000, "max_rounds")


def test_a_pilot_on_a_sample_finds_a_like_size_on_any_ranks(monkeypatch):
    X, y = numbers(20_000, 3)
    weights, settings = np.where(X[:, 0] > 2, 30.0, 1.0), {"n_estimators": 1, **NO_TRIALS}
    frame = pd.DataFrame(X).add_prefix("x").assign(label=y, weight=weights)
    whole = MarginBoostClassifier(**settings).fit(X, y, weights)
    monkeypatch.setattr(tree_size, "_MOST_ROWS", 8000)
    sampled = MarginBoostClassifier(**settings).fit(X, y, weights)
    apart = MarginBoostClassifier(**settings).fit(on_ranks(frame, 3, weights="weight"), "label")
    assert (
        whole.trials_["reason"].iloc[0]
        != sampled.trials_["reason"].iloc[0]
        == apart.trials_["reason"].iloc[0]
    )
    assert 0.5 < sampled.max_leaf_nodes_ / whole.max_leaf_nodes_ < 2
