"""The calendar of a timestamp, against pandas."""

import numpy as np
import pandas as pd
import pytest

from distmargin import GentleBoostClassifier, MarginBoostClassifier, load
from distmargin.boosting.features.calendar import PARTS


def moments(n_rows, seed=0, start="2021", days=900):
    seconds = np.random.default_rng(seed).integers(days * 86_400, size=n_rows)
    return pd.Series(pd.Timestamp(start, tz="UTC") + pd.to_timedelta(seconds, "s"))


@pytest.mark.parametrize("zone", [None, "America/Sao_Paulo", "Australia/Lord_Howe", "+05:45"])
def test_each_part_is_on_the_columns_own_clock(zone, tmp_path):
    when = moments(20_000, start="1930", days=50_000).dt.tz_convert(zone)
    when[::99] = pd.NaT
    frame, recipes = pd.DataFrame({"when": when}), [(kind, "when") for kind in PARTS]
    model = MarginBoostClassifier(n_estimators=2, early_stopping=False, derived_features=recipes)
    model.fit(frame, when.dt.hour > 11).save(tmp_path / "model.dmm")
    model, own = load(tmp_path / "model.dmm"), when.dt
    found = model._model.derived.compute(model._schema.table(frame), 0, len(frame))
    seconds = own.hour * 3600 + own.minute * 60 + own.second
    np.testing.assert_array_equal(found, [seconds, own.weekday, own.month, own.day, own.minute])
    rows = [model.predict_proba(row) for row in frame[:200].to_dict("records")]
    np.testing.assert_array_equal(np.vstack(rows), model.predict_proba(frame[:200]))


@pytest.mark.parametrize("booster", [MarginBoostClassifier, GentleBoostClassifier])
def test_office_hours_are_learnt_from_iso_text(booster):
    def draw(seed):
        when = moments(3000, seed).dt.tz_localize(None)
        is_open = (when.dt.day_of_week < 5) & when.dt.hour.between(9, 16)
        return pd.DataFrame({"when": when.astype(str), "label": is_open})

    model = booster(n_estimators=30).fit(draw(0), "label")
    assert {"weekday(when)", "time of day(when)"} <= set(model.derived_features_)
    assert model.score(draw(1), "label") > 0.98


def test_the_days_between_two_dates_are_found():
    sent = moments(2000)
    wait = pd.to_timedelta(np.random.default_rng(1).uniform(0, 9, 2000), "D")
    frame = pd.DataFrame({"sent": sent, "paid": sent + wait, "label": wait.days > 3})
    model = MarginBoostClassifier(n_estimators=20).fit(frame[:1500], "label")
    assert model.derived_features_[0] == "sent - paid"
    assert model.score(frame[1500:], "label") > 0.97


def test_parts_that_only_help_together_are_kept():
    hours = np.random.default_rng(1).uniform(0, 24 * 7 * 500, 2000)
    when = pd.Series(pd.Timestamp("2015") + pd.to_timedelta(hours, "h"))
    when = when[when.dt.day_of_week < 6]  # so that neither part says anything alone
    frame, y = when.to_frame("when"), (when.dt.hour < 12) ^ (when.dt.day_of_week < 3)
    assert MarginBoostClassifier().fit(frame[:1200], y[:1200]).score(frame[1200:], y[1200:]) > 0.9


def test_random_times_are_left_out():
    x = np.random.default_rng(1).normal(size=(2, 1500))
    frame = pd.DataFrame({"x": x[0], "when": moments(1500), "label": x.sum(axis=0) > 0})
    assert MarginBoostClassifier(n_estimators=5).fit(frame, "label").derived_features_ == []
