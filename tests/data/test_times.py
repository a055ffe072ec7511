"""The same instants give the same answers in any form, and an ambiguous mix is refused."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import on_ranks, shard_on_ranks

from distmargin import MarginBoostClassifier, load
from distmargin.data.findings import DataWarning
from distmargin.data.one_row import code_row
from distmargin.data.schema import Schema

MINUTES = np.random.default_rng(0).integers(24 * 60, size=150)
Y = MINUTES // 480
NAIVE = pd.Series(pd.Timestamp("2024-03-05") + pd.to_timedelta(MINUTES, "min"))
ZONED = NAIVE.dt.tz_localize("America/Los_Angeles")
DATES = Schema(1, ("when",), {}, np.arange(2), times={0: "date"})


def fit(rows, labels=Y):
    return MarginBoostClassifier(n_estimators=5).fit(rows, labels)


def frame(column):
    return pd.DataFrame({"when": column})


def forms_of(column):
    text = column.map(pd.Timestamp.isoformat)
    return [
        *map(frame, [column, column.dt.as_unit("s"), column.astype(object), text]),
        frame(text.astype("category")),
        frame(text.astype(object).where(Y > 0, column.astype(object))),
        pl.from_pandas(frame(column)),
        frame(text).to_dict("records"),
    ]


def test_instants_keep_their_answers_in_any_zone_and_form(tmp_path):
    fit(frame(ZONED)).save(tmp_path / "model.dmm")
    model = load(tmp_path / "model.dmm")
    assert model._schema.zones == {0: "America/Los_Angeles"}
    assert model.score(frame(ZONED), Y) > 0.95
    for rows in forms_of(ZONED.dt.tz_convert("Asia/Kolkata")):
        np.testing.assert_array_equal(model.predict_proba(rows), model.predict_proba(frame(ZONED)))


@pytest.mark.parametrize(("first", "second"), [(NAIVE, ZONED), (ZONED, NAIVE)])
def test_a_zone_on_one_side_only_is_refused(first, second):
    model = fit(frame(first))
    mixed = frame(first.astype(object).where(Y > 0, second.astype(object)))
    for rows in (*forms_of(second), mixed, {"when": second[0]}, {"when": second[0].isoformat()}):
        with pytest.raises(ValueError, match=r"time zone.*tz_localize"):
            model.predict(rows)
    for rows in (mixed.assign(label=Y), on_ranks(mixed.assign(label=Y).sort_values("label"), 3)):
        with pytest.raises(ValueError, match="times with a time zone and times without"):
            fit(rows, "label")
    assert len(model.predict(frame(second.where(Y < 0)))) == len(Y)  # missing cells have no zone


def test_several_zones_are_utc():
    column = ZONED.astype(object).where(Y > 0, ZONED.dt.tz_convert("Asia/Tokyo").astype(object))
    assert fit(frame(column))._schema.zones == {0: "UTC"}


def test_a_model_that_does_not_know_its_zone_takes_either():
    days = [DATES.table(frame(each)).dense(0, 1) for each in (NAIVE, ZONED)]
    assert days[1] - days[0] == pytest.approx(8 / 24)


@pytest.mark.parametrize("cell", [1709600000000, 19787.5, "05/03/2024", "2024-02-30", "20240305"])
def test_numbers_and_other_text_are_no_dates(cell):
    with pytest.raises(ValueError, match="held dates"):
        fit(frame(NAIVE)).predict({"when": cell})


def test_a_model_that_was_given_days_takes_no_milliseconds():
    schema = replace(DATES, takes_days=True)
    assert schema.table(frame([19787.5])).dense(0, 1) == 19787.5
    with pytest.raises(ValueError, match="held dates"):
        schema.table(frame([1709600000000]))


OFFSETS = st.integers(-720, 840).map(lambda minutes: dt.timezone(dt.timedelta(minutes=minutes)))


@given(
    st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2100, 1, 1), timezones=st.none() | OFFSETS)
)
def test_one_row_has_the_days_of_a_batch(moment):
    stamp = pd.Timestamp(moment)
    exact = [moment, stamp, stamp.as_unit("ns"), stamp.asm8, moment.isoformat(), str(moment)]
    finer = stamp.as_unit("ns") + pd.Timedelta(789, "ns")
    for cell in [*exact, moment.date(), str(moment.date()), finer, finer.isoformat()]:
        assert code_row(DATES, {"when": cell}).cells == DATES.table(frame([cell])).dense(0, 1)[0]
    since = moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp()
    for cell in exact:
        assert code_row(DATES, {"when": cell}).cells * 86_400 == pytest.approx(
            since, abs=1e-5, rel=0
        )
    span = moment.replace(tzinfo=None) - dt.datetime(1900, 1, 1)
    for kind, cell in [
        ("duration", span),
        ("duration", pd.Timedelta(span)),
        ("time", moment.time()),
    ]:
        schema = replace(DATES, times={0: kind})
        assert code_row(schema, {"when": cell}).cells == schema.table(frame([cell])).dense(0, 1)[0]


@pytest.mark.parametrize(("column", "zone"), [(NAIVE, ""), (ZONED, "-08:00")])
def test_iso_strings_are_dates_in_training(column, zone):
    column = column.where(np.arange(len(Y)) >= 50)  # so that one rank has only gaps
    text = frame(column.map(pd.Timestamp.isoformat, na_action="ignore")).assign(label=Y)
    expected = fit(frame(column)).predict_proba(frame(column))
    for rows in (text, text.astype({"when": object}), text.fillna(""), pl.from_pandas(text)):
        np.testing.assert_array_equal(fit(rows, "label").predict_proba(text), expected)
    schema = shard_on_ranks(text, 3).schema
    assert (schema.times, schema.zones, schema.categories) == ({0: "date"}, {0: zone}, {})


@pytest.mark.parametrize("text_features", [None, "auto"])
@pytest.mark.parametrize("form", ["%m/%d/%Y %H:%M", "%d %b %y"])
def test_dates_in_other_forms_are_warned_of(form, text_features):
    when = pd.date_range("2024-01-01", periods=300, freq="25h").strftime(form).tolist()
    rows = frame(["unknown"] * 110 + when[110:]).assign(label=[0, 1] * 150)
    rows["note"] = when[:110] + [f"due {each}" for each in when[110:]]  # mostly no dates
    rows.loc[:109, "when"] += [f" {i}" for i in range(110)]
    for n_ranks in (1, 3):
        with pytest.warns(DataWarning, match="'when' holds dates as text.*to_datetime") as told:
            schema = shard_on_ranks(rows, n_ranks, text_features=text_features).schema
        assert len({str(each.message) for each in told}) == 1
        assert (0 in schema.texts) == bool(text_features)
    shard_on_ranks(rows, 2, text_features=text_features, categorical_features=["when"])


@pytest.mark.filterwarnings("ignore:.*holds dates as text")
def test_other_strings_and_declared_ones_stay_categories():
    text = frame(["2024-01-01", "2024-01-02"] * 20).assign(label=[0, 1] * 20)
    for rows, options in [
        (text.assign(when=[*text["when"][:-1], "2024-02-30"]), {}),
        (text.assign(when=[*text["when"][:-1], "soon"]), {}),
        (text.astype({"when": "category"}), {}),
        (text, {"categorical_features": ["when"]}),
    ]:
        schema = shard_on_ranks(rows, 2, **options).schema
        assert (schema.times, list(schema.categories)) == ({}, [0])


def test_dates_on_one_rank_and_times_of_day_on_another_stay_strings():
    schema = shard_on_ranks(frame(["2024-03-05", "14:30"]).assign(label=[0, 1]), 2).schema
    assert not schema.times
    assert list(schema.categories[0]) == ["14:30", "2024-03-05"]
