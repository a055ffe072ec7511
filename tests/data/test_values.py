"""Categories, labels and dates keep their identity, and doubtful columns are pointed out."""

import datetime as dt
import time
import warnings
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import NO_TRIALS, on_ranks

from distmargin import KernelMultiSVC, MarginBoostClassifier, load
from distmargin.cli.main import main
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks
from distmargin.metrics import evaluate

Y = np.arange(90) % 3


def fit(*data, eval_set=None, **options):
    model = MarginBoostClassifier(n_estimators=8, **{**NO_TRIALS, **options})
    return model.fit(*data, eval_set=eval_set)


def warned(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments, **options)
    return [str(each.message) for each in caught if issubclass(each.category, UserWarning)]


def arrow(cells):
    return pa.array(cells, pa.uint64() if max(each or 0 for each in cells) >= 2**63 else pa.int64())


COLUMNS = {
    "list": list,
    "objects": lambda cells: np.array(cells, object),
    "arrow": arrow,
    "polars": lambda cells: pl.from_arrow(arrow(cells)),
    "nullable": lambda cells: pd.arrays.IntegerArray(
        arrow(cells).fill_null(0).to_numpy(), np.array([each is None for each in cells])
    ),
    "decimal": lambda cells: pa.array(
        [e if e is None else Decimal(e) for e in cells], pa.decimal128(38)
    ),
}
FRAMES = {
    "list": lambda cells: [[each, 0.5] for each in cells],
    "masked": lambda cells: np.ma.array(
        arrow(cells).fill_null(0).to_numpy()[:, None].repeat(2, 1) * np.uint8([1, 0]),
        mask=[[each is None, False] for each in cells],
    ),
    "arrow": lambda cells: pa.table({"id": arrow(cells), "x": np.zeros(len(cells))}),
    "dictionary": lambda cells: pa.table(
        {"id": arrow(cells).dictionary_encode(), "x": np.zeros(len(cells))}
    ),
    "decimal": lambda cells: pa.table({"id": COLUMNS["decimal"](cells), "x": np.zeros(len(cells))}),
    "polars": lambda cells: pl.DataFrame({"id": COLUMNS["polars"](cells), "x": 0.0}),
    "nullable": lambda cells: pd.DataFrame({"id": COLUMNS["nullable"](cells), "x": 0.0}),
    "objects": lambda cells: pd.DataFrame({"id": np.array(cells, object), "x": 0.0}),
}
# Two neighbours, which a float would merge, and a small third.
TRIPLES = st.sampled_from([7, 2**53, 2**60, -(2**62), 2**63 - 1, 2**64 - 9]).flatmap(
    lambda base: st.permutations([base, base + 1, 3])
)


@settings(max_examples=60)
@given(TRIPLES, *[st.sampled_from(list(FRAMES))] * 3, st.sets(st.integers(0, 89), max_size=3))
def test_no_category_passes_through_a_float(ids, first, second, given_as, nulls):
    cells = [None if row in nulls else ids[each] for row, each in enumerate(Y)]
    # One partition has only small values, and the other has all.
    parts = [Part(FRAMES[first]([3, None]), [ids.index(3)] * 2), Part(FRAMES[second](cells), Y)]
    model = fit(InProcessRanks([RankData([each]) for each in parts]), Y, categorical_features=[0])
    assert model.predict(FRAMES[given_as]([*ids, None]))[:3].tolist() == [0, 1, 2]


@settings(max_examples=40)
@given(TRIPLES, st.sampled_from(list(COLUMNS)), st.sampled_from(list(COLUMNS)))
def test_no_label_passes_through_a_float(ids, fitted_on, given_as):
    rows, labels = np.eye(3)[Y], [ids[each] for each in Y]
    model = fit(rows, COLUMNS[fitted_on](labels))
    assert model.predict(rows).tolist() == labels
    wrong = COLUMNS[given_as]([ids[1], 5, *labels[2:]])
    assert model.score(rows, wrong) == evaluate(model, rows, wrong).accuracy == 88 / 90


def test_every_estimator_tells_large_ids_apart(any_model, tmp_path):
    table = pa.table({"shop": [None, *(2**60 + Y[1:]).tolist()]})
    any_model.set_params(categorical_features=["shop"]).fit(table, Y).save(tmp_path / "model.dmm")
    assert load(tmp_path / "model.dmm").score(table[1:], Y[1:].astype(object)) == 1
    with pytest.raises(ValueError, match="floats, which have rounded"):
        any_model.predict(table.to_pandas())


def test_a_model_that_saw_rounded_ids_still_knows_them():
    table = pa.table({"shop": [None, *(2**60 + 1 + 2**20 * Y[1:]).tolist()]})
    assert fit(table.to_pandas(), Y, categorical_features=[0]).score(table[1:], Y[1:]) == 1


def test_integers_past_64_bits_are_refused():
    with pytest.raises(ValueError, match="Convert it to strings"):
        fit(np.eye(3)[Y], [10**20 + each for each in Y.tolist()])


@pytest.mark.parametrize(
    "labels",
    [
        Y.astype(object),
        (Y > 0).astype(object),
        pd.cut(Y, 3),
        pd.Series(Y, dtype="Int8"),
        pd.array(Y > 0),
        [Decimal(each) for each in Y.tolist()],
        pa.array(Y).dictionary_encode(),
        pl.Series(Y.astype(str), dtype=pl.Categorical),
    ],
)
def test_score_takes_every_label_that_fit_takes(labels):
    assert fit(np.eye(3)[Y], labels).score(np.eye(3)[Y], labels) == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [(Y + 0.5, "continuous"), (np.ma.masked_equal(Y, 1), "missing"), (Y.astype(str), "Convert it")],
)
def test_score_refuses_what_are_no_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        fit(np.eye(3)[Y], Y).score(np.eye(3)[Y], labels)


SIZES = pd.DataFrame({"size": np.array(["s", "m", "l"])[Y], "colour": "red", "label": Y})


def renamed(n_rows):
    return SIZES.assign(size=SIZES["size"].where(SIZES.index >= n_rows, "XL"))


def test_mostly_unseen_categories_warn_once(any_model):
    any_model.fit(SIZES, "label")
    calls = [
        any_model.predict,
        lambda rows: any_model.score(rows, "label"),
        lambda rows: evaluate(any_model, rows, "label"),
        lambda rows: any_model.score(dd.from_pandas(rows, 3), "label"),
        lambda rows: evaluate(any_model, dd.from_pandas(rows, 3), "label"),
    ]
    for call in calls:
        (message,) = warned(call, renamed(80))
        assert "'size' holds mostly categories that training never saw, such as 'XL'" in message
        assert warned(call, renamed(40)) == []
    assert warned(any_model.predict, SIZES.assign(size=None)) == []


def test_a_warning_points_at_the_caller():
    with pytest.warns(UserWarning, match="'size'") as caught:
        list(fit(SIZES, "label").staged_predict(renamed(90)))
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_lazy_prediction_and_an_eval_set_warn_once(on_cluster, request):
    if on_cluster:
        request.getfixturevalue("client")
    model, lazy = fit(SIZES, "label"), dd.from_pandas(renamed(90), 6)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict(lazy).compute()
        deadline = time.monotonic() + 30
        while not caught and time.monotonic() < deadline:
            time.sleep(0.05)
    assert ["'size' holds mostly" in str(each.message) for each in caught] == [True]
    (message,) = warned(fit, dd.from_pandas(SIZES, 2), "label", eval_set=(lazy, "label"))
    assert "'size' holds mostly" in message


IDS = SIZES.assign(row=10**17 + np.arange(90), code=[f"r{i}" for i in range(90)], ID=Y, x=Y / 2)


def test_columns_that_look_like_ids_warn_once(any_model):
    rows = IDS
    expected = [
        "Column 'row' rises from row to row",
        "Column 'code' differs in every row",
        "Column 'ID' is used as a feature",
    ]
    if "text_features" in any_model.get_params():  # so "code" is read as words
        rows, expected = IDS.assign(row=np.arange(90)), expected[::2]
    messages = [each for each in warned(any_model.fit, rows, "label") if "drop it" in each]
    if isinstance(any_model, MarginBoostClassifier):  # which tries leaving it out instead
        assert "column row" in any_model.trials_["choice"].tolist()
        expected = []
    assert [each.split(".")[0] for each in messages] == expected


def test_ids_are_judged_on_all_ranks_rows(tmp_path):
    def fit(*data, **options):
        KernelMultiSVC(standardize=True, n_components=5, tol=0.1, **options).fit(*data)

    assert warned(fit, IDS, "label")
    assert warned(fit, on_ranks(IDS, 3), "label", checkpoint=tmp_path / "fit") == warned(
        fit, IDS, "label"
    )
    repeats = IDS.drop(columns="ID").iloc[[*range(90), 89]]
    assert warned(fit, on_ranks(repeats, 3), "label") == []
    assert warned(fit, IDS.drop(columns="ID")[:49], "label") == []


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result


def test_the_command_says_each_thing_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SIZES.assign(row=np.arange(90)).to_csv("old.csv", index=False)
    renamed(90).assign(row=0, label=7).to_csv("new.csv", index=False)
    options = "--label", "label", "--algorithm", "linear-svm", "--output", "m.dmm"
    said = run("train", "old.csv", *options, "--test", "new.csv").stderr
    assert [said.count(each) for each in ("from row to row", "'XL'", "such as '7'")] == [1, 1, 1]


MOMENTS = [dt.datetime(1960, 1, 1), dt.datetime(2024, 2, 29), dt.datetime(2024, 3, 1)]
WHEN = pd.Series([None, *(MOMENTS[each] for each in Y[1:])], dtype="datetime64[us]")
DAYS = ((WHEN - dt.datetime(1970, 1, 1)) / dt.timedelta(1)).to_numpy()
HOURS = np.where(np.isnan(DAYS), np.nan, Y * 6)
TIMES = {
    "nanoseconds": (WHEN.astype("datetime64[ns]"), DAYS),
    "zoned": (WHEN.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), DAYS),
    "date objects": (WHEN.dt.date, DAYS),
    "timestamp objects": (WHEN.astype(object), DAYS),
    "periods": (WHEN.dt.to_period("D"), DAYS),
    "arrow dates": (WHEN.astype("date32[pyarrow]"), DAYS),
    "durations": (pd.Series(pd.to_timedelta(HOURS, "h")), HOURS / 24),
    "duration objects": (pd.Series(pd.to_timedelta(HOURS, "h")).astype(object), HOURS / 24),
    "times of day": (pd.Series([None, *(dt.time(6 * each) for each in Y[1:])]), HOURS / 24),
}


@pytest.mark.parametrize("form", TIMES)
def test_times_are_days(form):
    column, days = TIMES[form]
    frame = pd.DataFrame({"when": column, "label": Y})
    others = [] if form == "periods" else [pa.table(frame), pl.from_arrow(pa.table(frame))]
    expected = fit(days[:, None], Y).predict_proba(days[:, None])
    for rows in (frame, *others):
        assert np.array_equal(fit(rows, "label").predict_proba(frame), expected)
        assert np.array_equal(fit(on_ranks(frame, 3), "label").predict_proba(rows), expected)


def test_every_estimator_keeps_a_column_s_kind(any_model, tmp_path):
    frame = pd.DataFrame({"when": pd.to_datetime(["2020", "2022", "2024"])[Y], "x": Y % 1})
    any_model.set_params(categorical_features=None).fit(frame, Y).save(tmp_path / "model.dmm")
    any_model = load(tmp_path / "model.dmm")
    assert any_model.score(dd.from_pandas(frame, 2), Y) == 1
    for wrong in (frame.assign(when=2020), frame.assign(when="2020"), np.zeros((2, 2))):
        with pytest.raises(ValueError, match=r"'when' holds .*, but it held dates"):
            any_model.predict(wrong)
    with pytest.raises(ValueError, match="'x' holds durations"):
        any_model.predict(frame.assign(x=pd.Timedelta(1)))


def test_dates_on_a_cluster_and_as_categories(client):
    frame = pd.DataFrame({"when": WHEN, "label": Y})
    model, lazy = fit(frame, "label"), dd.from_pandas(frame, 3)
    assert np.array_equal(fit(lazy, "label").predict_proba(lazy), model.predict_proba(frame))
    assert fit(frame.astype({"when": "category"}), "label").score(frame[1:], "label") == 1
    assert model.predict(frame.assign(when=None)).tolist() == [Y[0]] * 90


def test_python_and_the_command_read_dates_and_names_for_each_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"when": WHEN, "took": TIMES["durations"][0] * (Y % 2), "label": Y})
    frame.to_parquet("rows.parquet")
    run("train", "rows.parquet", "--label", "label", "--output", "m.dmm", "--set", "n_estimators=8")
    model = fit(frame, "label")
    assert np.array_equal(load("m.dmm").predict_proba(frame), model.predict_proba(frame))

    years = pd.DataFrame({2023: WHEN, 2024: Y % 1})
    fit(years, Y).save("python.dmm")
    years[[2024, 2023]].to_csv("rows.csv", index=False)
    run("predict", "python.dmm", "rows.csv", "--header", "--output", "out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == Y.tolist()
