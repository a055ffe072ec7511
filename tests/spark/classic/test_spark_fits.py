"""A fit on Spark gives the model of one process."""

import json
import runpy
from pathlib import Path

import context_samples
import dask
import numpy as np
import pandas as pd
import pytest
from faults import assert_same_fit
from pyspark.sql import functions
from samples import BOOSTERS, TrialWatcher, tickets
from spark_samples import column_of, on_spark, trees_of

from distmargin import (
    KernelMarginClassifier,
    KernelMultiSVC,
    LinearMultiSVC,
    MarginBoostClassifier,
    load,
)
from distmargin.data.part import Part
from distmargin.engines.choice import engine_for
from distmargin.engines.spark.placement import partition_keys

from .rows import FRAME, X, Y, fit


# An engine runs any program alike, and `tests/boosting` runs each booster on several ranks.
@pytest.mark.parametrize(
    "booster",
    [
        pytest.param(each, marks=() if each is MarginBoostClassifier else pytest.mark.acceptance)
        for each in BOOSTERS
    ],
)
def test_boosters_grow_the_trees_of_one_process(frame, booster):
    options = {"early_stopping": True, "n_iter_no_change": 2, "class_weight": "balanced"}
    model = fit(frame, booster, **options)
    assert trees_of(model, FRAME) == trees_of(fit(FRAME, booster, **options), FRAME)
    assert model.feature_names_in_.tolist() == FRAME.columns.drop(["label", "weight"]).tolist()


@pytest.mark.parametrize(
    "arrange",
    [
        pytest.param(lambda rows: rows.repartition(5, "label"), id="more-partitions-than-slots"),
        pytest.param(lambda rows: rows.coalesce(1), id="coalesced"),
        pytest.param(
            lambda rows: rows.repartition(2, functions.lit(partition_keys(2)[1])), id="rank-0-empty"
        ),
    ],
)
@pytest.mark.filterwarnings("error::FutureWarning")
def test_any_partitioning(frame, arrange):
    assert trees_of(fit(arrange(frame)), FRAME) == trees_of(fit(FRAME), FRAME)


def test_spilled_rows_give_the_same_trees(frame, vectors):
    def program(data, collective, threads):
        yield collective.allgather_json([part.features.is_packed for part in data.training])

    with dask.config.set({"distmargin.spill-after": 0}):
        (packed,) = engine_for(Part(frame, "label"), None, None, streams=True).attempt(program)
        watched = fit(frame, eval_set=(frame.where("c > 0"), "label"))
        model = MarginBoostClassifier(n_estimators=3).fit(vectors["mixed", "label"], "label")
    assert packed == [[True], [True]]
    expected = fit(FRAME, eval_set=(FRAME[FRAME["c"] > 0], "label"))
    assert trees_of(watched, FRAME) == trees_of(expected, FRAME)
    assert trees_of(model, X) == trees_of(MarginBoostClassifier(n_estimators=3).fit(X, Y), X)


def test_groups_times_scores_and_several_labels_reach_the_ranks(spark):
    rows = context_samples.FRAME
    frame = on_spark(spark, rows.assign(day=rows["day"].dt.tz_localize("UTC")))
    whole, expected = Part(frame, **context_samples.NAMED), context_samples.expected_context()
    assert context_samples.context_of(whole) == expected
    with dask.config.set({"distmargin.spill-after": 0}):
        assert context_samples.context_of(whole, streams=True) == expected
    labels = context_samples.labels_of(Part(frame, ["s0", "s1"]))
    assert labels == rows[["row", "s0", "s1"]].to_numpy().tolist()
    with pytest.raises(TypeError, match=r"names of its columns.*but groups is not"):
        MarginBoostClassifier().fit(frame, "label", groups=rows["user"])


@pytest.mark.parametrize("kind", ["dense", "sparse", "mixed", "array"])
def test_vectors(vectors, kind):
    booster = MarginBoostClassifier(n_estimators=3)
    expected = trees_of(booster.fit(X, Y), X)
    assert trees_of(booster.fit(vectors.select(kind, "label"), "label"), X) == expected
    scores = column_of(booster.decision_function(vectors.select("label", kind)), "decision")
    assert scores.tobytes() == expected[0]


@pytest.mark.parametrize(
    "machine",
    [
        LinearMultiSVC(tol=1e-5),
        KernelMultiSVC(tol=1e-5),
        pytest.param(
            KernelMarginClassifier(tol=1e-5, n_components=40), marks=pytest.mark.acceptance
        ),
    ],
    ids=lambda machine: type(machine).__name__,
)
def test_machines_reach_the_same_optimum(vectors, machine):
    optimum = machine.fit(X, Y).objective_
    # As in MLlib, a vector of this name is all of the features.
    rows = vectors.withColumnRenamed("mixed", "features")
    assert machine.fit(rows, "label").duality_gap_ <= 1e-5
    assert machine.objective_ == pytest.approx(optimum, rel=1e-5)
    assert column_of(machine.predict(rows), "prediction").tolist() == machine.predict(X).tolist()


def test_xgboost(vectors):
    from distmargin.xgboost import XGBMarginClassifier

    local = XGBMarginClassifier(n_estimators=8, n_jobs=1).fit(X, Y)
    model = XGBMarginClassifier(n_estimators=8).fit(vectors.select("dense", "label"), "label")
    assert (model.predict(X) == local.predict(X)).mean() > 0.95
    assert model.score(vectors.select("dense", "label"), "label") == model.score(X, Y)


@pytest.mark.parametrize("is_on_spark", [True, False])
def test_early_stopping_on_an_eval_set(spark, frame, is_on_spark):
    held_out = FRAME[::7].assign(label=np.roll(FRAME["label"][::7], 20), unused=1).iloc[:, ::-1]
    options = {"n_estimators": 60, "n_iter_no_change": 2}
    local = fit(FRAME, eval_set=(held_out, "label", "weight"), **options)
    given = on_spark(spark, held_out) if is_on_spark else held_out
    model = fit(frame, eval_set=(given, "label", "weight"), **options)
    assert local.stop_reason_ == "early_stopping"
    assert trees_of(model, FRAME) == trees_of(local, FRAME)


@pytest.mark.parametrize(
    ("context", "last_trial"), [({"groups": "customer"}, None), ({"times": "opened"}, 4)]
)
def test_a_default_fit_is_tuned_as_in_memory_until_a_callback_ends_that(spark, context, last_trial):
    def fit(rows):
        model = MarginBoostClassifier(callbacks=[TrialWatcher(last_trial)], verbose=False)
        return model.fit(rows, "label", **context)

    rows = tickets()
    rows["opened"] = rows["opened"].dt.tz_convert(spark.conf.get("spark.sql.session.timeZone"))
    model = fit(on_spark(spark, rows))
    assert "time of day(opened)" in model.derived_features_ or last_trial
    assert_same_fit(model, fit(rows))


def test_covertype_job(spark, tmp_path, monkeypatch):
    rows = pd.DataFrame(X, columns=list("abcde")).assign(label=Y, test=np.arange(len(X)) % 3 == 0)
    rows.to_parquet(tmp_path / "my rows.parquet")
    jobs = Path(__file__).parents[3] / "jobs"
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(jobs)
    monkeypatch.setattr("sys.argv", ["job", "--data", "my rows.parquet", "--algorithms", "svm"])
    monkeypatch.setattr(type(spark), "stop", lambda session: None)  # later tests need it
    runpy.run_path(str(jobs / "covertype_spark.py"), run_name="__main__")
    metrics = json.loads(Path("output/metrics.json").read_text())["svm"]
    accuracy = load("output/svm.dmm").score(rows[rows["test"]], "label")
    assert (metrics["train_rows"], metrics["test_error"]) == (200, pytest.approx(1 - accuracy))
