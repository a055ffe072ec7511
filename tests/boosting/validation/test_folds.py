"""What a fit claims holds on new groups and on later rows, and weights are importance."""

import numpy as np
import pandas as pd
import pytest
from samples import NO_TRIALS, mixed_frame, numbers
from sklearn.metrics import log_loss

from distmargin import GentleBoostClassifier, MarginBoostClassifier
from distmargin.boosting.validation.folds import Folds
from distmargin.boosting.validation.observations import Observations
from distmargin.compute.comm.collective import Collective
from distmargin.compute.hashing import mix_each
from distmargin.data.part import Part
from distmargin.data.shard import load_shard
from distmargin.xgboost import XGBMarginClassifier


def folds_of(y, **context):
    alone, rows = Collective.alone(), np.arange(len(y))
    shard = load_shard([Part(rows[:, None] / 7, y, **context)], alone)
    hashes = mix_each(rows.astype(np.uint64), np.uint64(1))
    return Folds(Observations(shard, hashes, np.ones(y.max() + 1), alone), 0, alone)


def test_rare_classes_are_spread_evenly_and_a_lone_row_stays():
    y = np.r_[np.zeros(2000, int), np.ones(10, int), np.full(35, 2), 3]
    folds = folds_of(y)
    assert pd.crosstab(y, folds.numbers).loc[1:2].to_numpy().tolist() == [[2] * 5, [7] * 5]
    assert np.sum(folds.splits(0.2, 5), axis=0).tolist() == [1] * (len(y) - 1) + [0]


@pytest.mark.parametrize("n_groups", [2, 5, 3000])
@pytest.mark.parametrize("is_timed", [False, True])
def test_no_group_crosses_a_split(n_groups, is_timed):
    rng = np.random.default_rng(0)
    groups, y = rng.integers(n_groups, size=9000), rng.integers(3, size=9000)
    times = groups + rng.random(9000) if is_timed else None
    for held in folds_of(y, groups=groups, times=times).splits(0.2, 5):
        assert not set(groups[held]) & set(groups[~held])
        assert not is_timed or groups[held].min() > groups[~held].max()


@pytest.mark.parametrize("n_times", [2, 30, 10**6])
def test_the_latest_rows_are_held_out(n_times):
    times = np.random.default_rng(0).integers(n_times, size=20_000)
    (held,) = folds_of(np.arange(20_000) % 2, times=times).splits(0.2, 5)
    assert times[held].min() > times[~held].max()
    assert held.mean() == pytest.approx(0.5 if n_times == 2 else 0.2, abs=0.04)


def customers(n_rows, first):
    """A customer's rows share a label that their cells give away, and a weak true signal."""
    rng = np.random.default_rng(first)
    who = rng.integers(n_rows // 15, size=n_rows)
    traits = rng.normal(size=(n_rows // 15, 3))
    y = (traits[:, 0] + rng.logistic(size=len(traits)) > 0)[who]
    frame = pd.DataFrame(traits[who] + rng.normal(size=(n_rows, 3)) / 100).add_prefix("x")
    return frame.assign(customer=(who + first).astype(str), label=y)


@pytest.mark.filterwarnings("ignore:.*never saw")
def test_the_claimed_error_holds_on_new_groups():
    frame, new = customers(9000, 0), customers(30_000, 1000)
    told = MarginBoostClassifier().fit(frame, "label", groups="customer")
    actual = log_loss(new["label"], told.predict_proba(new))
    assert told.validation_["split"] == "groups"
    assert told.validation_["log_loss"] == pytest.approx(actual, rel=0.1)
    assert told.validation_["error"] == pytest.approx(1 - told.score(new, "label"), abs=0.05)
    untold = MarginBoostClassifier(n_estimators=60, **NO_TRIALS).fit(frame, "label")
    assert log_loss(new["label"], untold.predict_proba(new)) > 1.2 * actual
    xgb = XGBMarginClassifier(early_stopping=True, n_jobs=1).fit(frame, "label", groups="customer")
    assert xgb.history_["validation_error"].min() > 0.2


def test_the_claimed_error_holds_on_later_rows():
    rng = np.random.default_rng(0)
    day, x = np.sort(rng.integers(200, size=16_000)), rng.normal(size=16_000)
    y = x + rng.normal(scale=2, size=200)[day] + rng.logistic(size=16_000) > 0
    frame = pd.DataFrame({"day": pd.Timestamp("2022") + pd.to_timedelta(day, "D"), "x": x})
    model = MarginBoostClassifier().fit(frame[:11_000], y[:11_000], times="day")
    actual = log_loss(y[11_000:], model.predict_proba(frame[11_000:]))
    assert actual < 0.68
    assert model.validation_["log_loss"] == pytest.approx(actual, rel=0.1)
    assert model.plan_["ignored_features"] == ["day"]


def test_groups_that_are_the_classes_draw_a_warning():
    X, y = numbers()
    with pytest.warns(UserWarning, match="groups is not the label"):
        assert MarginBoostClassifier().fit(X, y, groups=y).validation_ is None


def test_one_group_or_one_time_is_split_by_rows():
    X, y = numbers()
    with pytest.warns(UserWarning, match="has one value in all rows") as told:
        model = MarginBoostClassifier().fit(X, y, groups=np.ones(300), times=np.ones(300))
    assert [str(each.message).split()[0] for each in told] == ["groups", "times"]
    assert model.validation_["split"] == "rows"


@pytest.mark.parametrize("model", [MarginBoostClassifier(), GentleBoostClassifier(n_estimators=5)])
def test_the_weights_unit_and_repeating_every_row_change_nothing(model):
    frame = mixed_frame(1200).iloc[:, [*range(6), -1]]
    for weights in (np.ones(1200), np.random.default_rng(0).integers(3, 40, 1200)):
        expected = model.fit(frame, "label", weights).predict_proba(frame)
        for factor in (0.001, 2, 1000):
            found = model.fit(frame, "label", weights * factor).predict_proba(frame)
            np.testing.assert_allclose(found, expected, atol=1e-6)
        model.fit(pd.concat([frame] * 2), "label", np.tile(weights, 2))
        np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-6)


def test_a_class_weight_is_a_sample_weight():
    frame = mixed_frame(1200)
    by_class = MarginBoostClassifier(class_weight={"oak": 30}).fit(frame, "label")
    by_row = MarginBoostClassifier().fit(frame, "label", np.where(frame.label == "oak", 30, 1))
    np.testing.assert_array_equal(by_class.predict_proba(frame), by_row.predict_proba(frame))


@pytest.mark.parametrize("n_groups", range(2, 8))
def test_a_few_groups_always_give_a_split(n_groups):
    groups, y = np.arange(420) % n_groups, np.arange(420) // n_groups % 2
    side_by_side = folds_of(y, groups=groups, times=np.arange(420) // n_groups)
    assert len(side_by_side.splits(0.1)) == 1
    for needed in range(n_groups):  # which alone has a third class
        (held,) = folds_of(np.where(np.arange(420) == needed, 2, y), groups=groups).splits(0.2)
        assert needed not in groups[held]
