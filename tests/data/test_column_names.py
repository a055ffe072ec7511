"""Columns match by name, whatever the names' type and the frames' library."""

import datetime as dt

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import NO_TRIALS, numbers, on_ranks

from distmargin import LinearMultiSVC, MarginBoostClassifier, load, model_file
from distmargin.boosting.fitting import state
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks
from distmargin.metrics import evaluate

X, Y = numbers(120)
YEARS = pd.DataFrame(X, columns=[2020, 2021, 2022, 2023, 2024])
LETTERS = pd.DataFrame(X, columns=list("abcde"))


def fit(*data, eval_set=None, **options):
    return MarginBoostClassifier(n_estimators=3, **options).fit(*data, eval_set=eval_set)


def as_text(frame):
    return frame.set_axis([str(name) for name in frame.columns], axis=1)


LIBRARIES = {
    "pandas": lambda frame: frame,
    "arrow": lambda frame: pa.table({str(name): each for name, each in frame.items()}),
    "polars": lambda frame: pl.from_pandas(as_text(frame)),
    "records": lambda frame: as_text(frame).to_records(index=False),
    "dask": lambda frame: dd.from_pandas(frame, 2),
}
NAMES = [
    st.text("ab.1 ", min_size=1, max_size=3),
    st.integers(0, 6),
    st.integers(1990, 2030),
    st.floats(-2, 2, width=16).filter(bool),
    st.dates(dt.date(2020, 1, 1), dt.date(2021, 1, 1)).map(pd.Timestamp),
    st.tuples(st.sampled_from("xy"), st.integers(0, 5)),
    st.sampled_from(["a", "b", "c", 1, 2, 3]),
]


@settings(max_examples=50)
@given(
    st.sampled_from(NAMES).flatmap(
        lambda name: st.lists(name, min_size=6, max_size=6, unique=True)
    ),
    st.permutations(range(6)),
    st.sampled_from(list(LIBRARIES)),
    st.sampled_from(list(LIBRARIES)),
)
def test_any_order_of_any_names_in_any_frame(names, order, fitted_on, given_as):
    frame = pd.DataFrame(np.c_[X, -X[:, 0]], columns=pd.Index(names, tupleize_cols=False))
    if any(isinstance(name, tuple) for name in names) and "dask" in (fitted_on, given_as):
        frame = as_text(frame)  # Dask takes no tuples
    if list(frame.columns[list(order)]) == list(range(6)) == names:
        return  # no names on either side
    model = fit(LIBRARIES[fitted_on](frame.iloc[:, :5]), Y)
    found = model.decision_function(LIBRARIES[given_as](frame.iloc[:, list(order)]))
    assert np.array_equal(np.asarray(found), fit(X, Y).decision_function(X))


def test_every_estimator_matches_numbers_and_polars_by_name(any_model, tmp_path):
    expected = any_model.fit(X, Y).decision_function(X)
    any_model.fit(YEARS, Y).save(tmp_path / "model.dmm")
    for each in (any_model, load(tmp_path / "model.dmm")):
        assert not hasattr(each, "feature_names_in_")  # as in scikit-learn, these are strings
        np.testing.assert_allclose(each.decision_function(YEARS.iloc[:, ::-1]), expected, atol=1e-6)
    table = pl.from_pandas(LETTERS.assign(label=Y, weight=1.0))
    any_model.fit(table, "label", "weight")
    assert any_model.feature_names_in_.tolist() == list("abcde")
    backwards = table.select(table.columns[::-1])
    np.testing.assert_allclose(any_model.decision_function(backwards), expected, atol=1e-6)
    accuracy = np.mean(any_model.predict(X) == Y)
    assert any_model.score(backwards, table["label"], table["weight"]) == pytest.approx(accuracy)
    assert evaluate(any_model, backwards, "label").accuracy == accuracy


def test_partitions_an_eval_set_and_a_warm_start_match_by_name():
    backwards, expected = YEARS.iloc[:, ::-1], fit(X, Y, eval_set=(X, Y))
    ranks = [RankData([Part(YEARS[:50], Y[:50])]), RankData([Part(backwards[50:], Y[50:])])]
    assert np.array_equal(
        fit(InProcessRanks(ranks), Y).predict_proba(X), fit(X, Y).predict_proba(X)
    )
    model = fit(YEARS, Y, eval_set=(backwards, Y))
    assert model.history_.validation_log_loss.equals(expected.history_.validation_log_loss)
    for each, rows in ((model, backwards), (expected, X)):
        each.set_params(warm_start=True, n_estimators=5).fit(rows, Y)
    assert np.array_equal(model.predict_proba(X), expected.predict_proba(X))


def test_other_names_are_refused_and_positions_are_not():
    years, letters = fit(YEARS, Y), fit(LETTERS, Y)
    expected = years.predict_proba(X)
    for later in (1, 10):
        with pytest.raises(ValueError, match=r"lacks the training columns \['2020'"):
            years.predict(YEARS.set_axis(YEARS.columns + later, axis=1))
    for model in (years, letters):
        assert np.array_equal(model.predict_proba(pd.DataFrame(X)), expected)
    unnamed = fit(pd.DataFrame(X), Y)
    assert np.array_equal(unnamed.predict_proba(LETTERS), expected)
    assert np.array_equal(unnamed.predict_proba(pd.DataFrame(X).iloc[:, ::-1]), expected)
    with pytest.raises(ValueError, match="X has 6 features"):
        unnamed.predict(pd.DataFrame(np.c_[Y, X]))
    with pytest.warns(UserWarning, match="matched by position"):
        assert np.array_equal(letters.predict_proba(YEARS), expected)


def test_a_category_may_be_named_by_its_number():
    by_name, by_position = (fit(YEARS.round(), Y, categorical_features=[e]) for e in (2021, 1))
    assert np.array_equal(by_name.predict_proba(X.round()), by_position.predict_proba(X.round()))
    assert not np.array_equal(by_name.predict_proba(X.round()), fit(X.round(), Y).predict_proba(X))


def test_polars_types():
    words = np.array(["fir", "oak", None])[Y]
    frame = LETTERS.assign(kind=words, flag=pd.array(np.where(Y, X[:, 0] > 0, None), "boolean"))
    expected = fit(on_ranks(frame.assign(label=Y), 2), "label").predict_proba(frame)
    for kind in (pl.String, pl.Categorical, pl.Enum(["oak", "elm", "fir"])):
        table = pl.from_pandas(frame).cast({"kind": kind})
        assert np.array_equal(fit(table, pl.Series(Y)).predict_proba(table), expected)
    with pytest.raises(TypeError, match="Collect it first"):
        fit(table.lazy(), Y)


@pytest.mark.parametrize("kind", [pl.Int128, pl.UInt128])
def test_128_bit_integers_are_refused_by_name(kind):
    wide = pl.Series("serial", Y, kind)
    for rows in (wide.to_frame(), Y), (X, wide):
        with pytest.raises(TypeError, match="'serial' holds 128-bit integers"):
            fit(*rows)


PLAIN = MarginBoostClassifier(n_estimators=4, learning_rate=0.15, max_leaf_nodes=8, **NO_TRIALS)


@pytest.mark.parametrize("model", [PLAIN, LinearMultiSVC(tol=1e-8)])
@pytest.mark.parametrize("form", ["polars", "nulls", "years", "days", "iso"])
def test_a_checkpoint_of_data_as_it_once_was_read_resumes(model, form, tmp_path, monkeypatch):
    codes = pa.array([None, *Y[1:] // 2])
    dates = [f"2024-0{each + 1}-01" for each in Y]
    once, now = {
        "polars": (X, pl.from_pandas(LETTERS)),
        "nulls": (
            pd.DataFrame({"a": X[:, 0], "k": codes.to_pandas()}),
            pa.table({"a": X[:, 0], "k": codes}),
        ),
        "years": (X, YEARS),
        "iso": (LETTERS.assign(a=pd.Categorical(dates)), LETTERS.assign(a=dates)),
        "days": (LETTERS.assign(a=Y), LETTERS.assign(a=pd.to_datetime(Y, unit="D"))),
    }[form]
    seen, categorical = [], ["k"] if form == "nulls" else None
    model.set_params(checkpoint=tmp_path / "fit", categorical_features=categorical)
    with monkeypatch.context() as earlier:
        earlier.setitem(model_file.STAMP, "format_version", 2)
        earlier.setattr(state, "export_setup", lambda setup: ({"max_leaves": 8}, {}))
        model.set_params(callbacks=[lambda progress: progress.round == 1]).fit(once, Y)
    for _ in range(2):  # the second time from a file of today's format
        model.set_params(callbacks=[seen.append, lambda progress: True]).fit(now, Y)
    assert [each.round for each in seen] == [2, 3]
