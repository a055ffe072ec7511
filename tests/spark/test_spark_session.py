"""The Spark engine and its pipeline stages. They share one file, and so one session."""

import json
import os
import runpy
import signal
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import context_samples
import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from faults import assert_same_fit
from py4j.protocol import Py4JJavaError
from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import IndexToString, StringIndexer, VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions
from samples import BOOSTERS, NO_TRIALS, TrialWatcher, mixed_frame, numbers, tickets
from spark_samples import column_of, on_spark, ranks_of, running, trees_of

from distmargin import (
    AdaBoostMEClassifier,
    BoostedRegressor,
    KernelMarginClassifier,
    KernelMultiSVC,
    LinearMultiSVC,
    MarginBoostClassifier,
    load,
)
from distmargin.data.part import Part
from distmargin.engines.base import ClusterError, WorkerLostError
from distmargin.engines.choice import engine_for
from distmargin.engines.spark import jvm
from distmargin.engines.spark.job import Job
from distmargin.engines.spark.placement import partition_keys
from distmargin.engines.supervisor import supervise
from distmargin.spark import MarginEstimator, MarginModel

FRAME = mixed_frame(1200).filter(regex="^(?!rare)").sort_values("label", ignore_index=True)
FRAME = FRAME.rename(columns={"a": "a.b `c`"})
FRAME["weight"] = np.random.default_rng(0).integers(0, 4, len(FRAME)) / 2
FRAME["flag"] = pd.array(np.where(FRAME["c"] > 1, None, FRAME["d"] > 0), "boolean")
FRAME["count"] = pd.array(np.where(FRAME["d"] > 1, None, FRAME["e"].round()), "Int32")
X, Y = numbers()
X[np.abs(X) < 0.5] = 0


@pytest.fixture(scope="module")
def spark(spark_environment):
    with running("local[2]") as session:
        yield session


@pytest.fixture(scope="module")
def frame(spark):
    return on_spark(spark, FRAME)


@pytest.fixture(scope="module")
def vectors(spark):
    """X as vectors of each kind. The mixed ones have dense, sparse and mixed batches."""
    dense = [Vectors.dense(row) for row in X]
    sparse = [Vectors.sparse(5, np.flatnonzero(row), row[row != 0]) for row in X]
    mixed = [(dense if i < 100 or (i > 200 and i % 3) else sparse)[i] for i in range(len(X))]
    rows = zip(dense, sparse, mixed, X.tolist(), Y.tolist(), strict=True)
    return spark.createDataFrame(rows, ["dense", "sparse", "mixed", "array", "label"]).cache()


def fit(data, booster=MarginBoostClassifier, eval_set=None, **parameters):
    plain = NO_TRIALS if booster is MarginBoostClassifier else {}
    parameters = {**plain, "n_estimators": 5, "max_leaf_nodes": 20, "subsample": 0.8, **parameters}
    return booster(**parameters).fit(data, "label", "weight", eval_set=eval_set)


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


def test_each_key_hashes_to_its_partition(spark):
    keys = spark.createDataFrame([[key] for key in partition_keys(7)], "key int")
    placed = keys.repartition(7, "key").select(functions.spark_partition_id(), "key")
    assert sorted(map(tuple, placed.collect())) == list(enumerate(partition_keys(7)))


def test_what_we_ask_of_the_jvm(spark):
    assert jvm.count_slots(spark) == 2
    spark.sparkContext.addJobTag("asked")
    try:
        planned = jvm.PlannedFrame(spark.range(0, 9, 1, 3).repartition(2))
        assert [planned.frame.rdd.count() for _ in range(2)] == [9, 9]
    finally:
        spark.sparkContext.removeJobTag("asked")
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    assert jvm.count_finished_tasks(spark, "asked") == 3 + 2 + 2  # the shuffle ran once
    assert (planned.n_partitions, planned.suits_barrier(2)) == (2, True)
    assert not jvm.PlannedFrame(spark.range(0, 9, 1, 3).coalesce(2)).suits_barrier(2)


@pytest.mark.acceptance
def test_fits_take_turns_without_a_deadline_but_other_jobs_meet_one(spark, frame):
    def hold(data, collective, threads):
        yield "holding"

    # Past its deadline, while this thread's fit holds both slots.
    holder = engine_for(Part(frame, "label"), None, None).attempt(hold)
    next(holder)
    with ThreadPoolExecutor(1) as pool, dask.config.set({"distmargin.timeouts.slow": 5}):
        waiting = pool.submit(ranks_of, frame)
        with pytest.raises(TimeoutError):
            waiting.result(7)
        holder.close()
        assert waiting.result()["rows"].sum() == len(FRAME)

    def sleep():
        spark.sparkContext.setInterruptOnCancel(True)
        spark.range(0, 10**6, 1, 2).where("reflect('java.lang.Thread', 'sleep', 100L) = ''").count()

    with (
        Job(spark, sleep) as other,
        dask.config.set({"distmargin.timeouts.slow": 1}),
    ):
        while not (spark.sparkContext.statusTracker().getActiveStageIds() or other.has_ended(0.05)):
            pass
        with pytest.raises(ClusterError, match=r"has not begun.*timeouts\.slow"):
            ranks_of(frame)


def test_ports_come_from_the_range(frame):
    def program(data, collective, threads):
        import psutil

        mine = psutil.Process().net_connections()
        (port,) = [each.laddr.port for each in mine if each.status == psutil.CONN_LISTEN]
        yield collective.allgather_json(port)

    def run(ports):
        with dask.config.set({"distmargin.ports": ports}):
            return list(engine_for(Part(frame, "label"), None, None).attempt(program))

    with socket.create_server(("127.0.0.1", 0)) as taken:
        first = taken.getsockname()[1]
        (ports,) = run(f"{first}:{first + 50}")
        assert len(set(ports) & set(range(first + 2, first + 51))) == 2
        with pytest.raises(ConnectionError, match="all in use"):
            run(first)
    with pytest.raises(ValueError, match=r"distmargin\.ports is '9:1'"):
        run("9:1")


def test_a_fit_is_one_job_on_warm_processes(spark, frame):
    context = spark.sparkContext
    context.setJobGroup("counted", "a fit")
    try:
        ranks = ranks_of(frame)
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    (job,) = context.statusTracker().getJobIdsForGroup("counted")
    assert len(context.statusTracker().getJobInfo(job).stageIds) == 1
    assert ranks.drop(columns="process").values.tolist() == [[600, 1, "127.0.0.1"]] * 2
    fit(frame, n_estimators=1000, callbacks=[lambda progress: True])
    assert set(ranks_of(frame)["process"]) == set(ranks["process"])
    assert [each for each in threading.enumerate() if each.name == "distmargin"] == []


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


@pytest.mark.filterwarnings("error::FutureWarning")
def test_predictions_are_columns_of_the_frame(frame):
    model = fit(FRAME)
    predicted = model.predict_proba(model.predict(frame))
    assert predicted.columns == [*FRAME.columns, "prediction", "probability"]
    rows = {
        name: column_of(predicted, name).tolist() for name in ("e", "prediction", "probability")
    }
    assert rows["e"] == FRAME["e"].tolist()
    assert rows["prediction"] == model.predict(FRAME).tolist()
    assert rows["probability"] == model.predict_proba(FRAME).tolist()
    staged = column_of(next(model.staged_predict(frame)), "prediction")
    assert staged.tolist() == next(model.staged_predict(FRAME)).tolist()
    right = model.predict(FRAME) == FRAME["label"]
    accuracy = np.average(right, weights=FRAME["weight"])
    assert model.score(frame, "label", "weight") == pytest.approx(accuracy)
    with pytest.raises(ValueError, match=r"lacks the training columns \['b'\]"):
        model.predict(frame.drop("b"))
    with pytest.raises(ValueError, match="already has a column named 'prediction'"):
        model.predict(predicted)


def test_contributions_and_leaves_are_columns_too(spark):
    rows = pd.DataFrame({"a": np.arange(60.0) // 2, "b": np.arange(60.0) % 7})
    model = MarginBoostClassifier(n_estimators=3).fit(rows, np.arange(60) // 20)
    found = model.apply(model.predict_contributions(spark.createDataFrame(rows))).toPandas()
    expected = model.predict_contributions(found[["a", "b"]]).reshape(60, -1)
    np.testing.assert_array_equal(np.stack(found["contributions"]), expected)
    np.testing.assert_array_equal(np.stack(found["leaves"]), model.apply(found[["a", "b"]]))


def test_nullable_integers_are_predicted_by_their_exact_value(spark):
    codes = pd.array([2**60, 2**60 + 1, None] * 40, "Int64")
    rows = pd.DataFrame({"code": codes, "label": [0, 1, 2] * 40})
    model = MarginBoostClassifier(n_estimators=5, categorical_features=["code"]).fit(rows, "label")
    predicted = column_of(model.predict(on_spark(spark, rows)), "prediction")
    assert predicted.tolist() == rows["label"].tolist()
    arrays = on_spark(spark, rows).select(functions.array("code").alias("features"))
    assert column_of(model.predict(arrays), "prediction").tolist() == rows["label"].tolist()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda rows: (rows, "Label"), ValueError, "no column named 'Label'"),
        (lambda rows: (rows, rows["label"]), TypeError, "names of its columns"),
        (lambda rows: (rows.select("label"), "label"), ValueError, "no feature columns"),
        (lambda rows: (rows.select("b", "b", "label"), "label"), ValueError, "Two columns"),
        (
            lambda rows: (rows.withColumn("b", functions.struct("c")), "label"),
            ValueError,
            "'b' has the",
        ),
        (lambda rows: (rows.withColumn("v", functions.array("b")), "label"), ValueError, "unclear"),
        (lambda rows: (rows.limit(0), "label"), ValueError, "0 samples"),
        (lambda rows: (rows, "colour"), ValueError, "y is missing"),
    ],
)
def test_bad_frames(frame, arguments, error, message):
    with pytest.raises(error, match=message):
        MarginBoostClassifier().fit(*arguments(frame))


@pytest.mark.parametrize(("last", "message"), [([1.0], "size 1 and of size 2"), (None, "is null")])
def test_bad_vectors(spark, last, message):
    rows = list(zip([[0.0, 1.0]] * 5 + [last], [0, 1] * 3, strict=True))
    with pytest.raises(ValueError, match=message):
        MarginBoostClassifier().fit(
            spark.createDataFrame(rows, "x array<double>, label int"), "label"
        )


def test_a_checkpoint_resumes_after_an_error(frame, tmp_path):
    def fail(progress):
        if progress.round == 3:
            raise KeyError("in a callback")

    with pytest.raises(KeyError, match="in a callback"):
        fit(frame, checkpoint=tmp_path / "fit", callbacks=[fail])
    seen = []
    model = fit(frame, checkpoint=tmp_path / "fit", callbacks=[seen.append])
    assert [progress.round for progress in seen] == [4, 5]
    assert trees_of(model, FRAME) == trees_of(fit(FRAME), FRAME)


def test_strangers_cannot_connect(frame):
    def program(data, collective, threads):
        import psutil

        mine = psutil.Process().net_connections()
        yield [each.laddr for each in mine if each.status == psutil.CONN_LISTEN]
        collective._mailbox.receive(collective.rank, 0)  # until the driver ends the attempt

    attempt = engine_for(Part(frame, "label"), None, None).attempt(program)
    ((host, port),) = next(attempt)
    assert host == "127.0.0.1"
    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    with (
        keyless.wrap_socket(socket.create_connection((host, port), 30)) as connection,
        pytest.raises(OSError, match=r"(?i)certificate required|reset"),
    ):
        connection.recv(1)
    attempt.close()


def test_rows_that_change_between_attempts_are_refused(spark, tmp_path):
    def program(data, collective, threads):
        yield "a round"

    for name in "ab":
        (tmp_path / name).write_text("0,0\n1,1\n")
    rows = spark.read.csv(str(tmp_path), "x int, label int")
    engine = engine_for(Part(rows, "label"), None, None)
    assert list(engine.attempt(program)) == ["a round"]
    (tmp_path / "a").write_text("0,0\n")
    with pytest.raises(RuntimeError, match=r"4 rows before .* 3 after"):
        list(engine.attempt(program))


@pytest.fixture(scope="module")
def pipeline_rows(spark):
    rows = pd.DataFrame(X, columns=list("abcde")).assign(label=Y, weight=1.0 + Y)
    return on_spark(spark, rows.assign(held_out=np.arange(len(X)) % 4 == 0))


def test_cross_validated_pipeline_saves_and_loads(pipeline_rows, tmp_path):
    booster = MarginBoostClassifier(n_estimators=4, class_weight={0: 2.0})
    stage = MarginEstimator(booster, weightCol="weight")
    assembler = VectorAssembler(inputCols=list("abcde"), outputCol="features")
    search = CrossValidator(
        estimator=Pipeline(stages=[assembler, stage]),
        estimatorParamMaps=ParamGridBuilder().addGrid(stage.max_leaf_nodes, [2, 12]).build(),
        evaluator=MulticlassClassificationEvaluator(metricName="logLoss"),
        numFolds=2,
        parallelism=2,
        seed=0,
    )
    search.fit(pipeline_rows).save(str(tmp_path / "search"))
    loaded = CrossValidatorModel.load(str(tmp_path / "search"))
    assert loaded.getEstimator().getStages()[1].getEstimator().get_params() == booster.get_params()
    assert loaded.getEstimator().getStages()[1].getWeightCol() == "weight"
    assert loaded.avgMetrics[1] < loaded.avgMetrics[0]

    local = booster.set_params(max_leaf_nodes=12).fit(X, Y, 1.0 + Y)
    rows = loaded.transform(pipeline_rows).collect()
    assert [row.prediction for row in rows] == local.predict(X).tolist()
    assert np.array_equal([row.probability for row in rows], local.predict_proba(X))
    assert np.array_equal([row.rawPrediction for row in rows], local.decision_function(X))


def test_costs_and_prediction_sets_are_as_in_memory(pipeline_rows, tmp_path):
    costs = pd.DataFrame([[0, 1, 1], [9, 0, 9], [1, 1, 0]], [2, 0, 1], [2, 0, 1])
    booster = MarginBoostClassifier(n_estimators=4, costs=costs)
    MarginEstimator(booster, featuresCols=list("abcde")).save(str(tmp_path / "stage"))
    stage = MarginEstimator.load(str(tmp_path / "stage")).fit(pipeline_rows)
    rows = stage.model.predict_set(stage.transform(pipeline_rows)).collect()
    assert [row.prediction for row in rows] == booster.fit(X, Y).predict(X).tolist()
    assert [row.prediction_set for row in rows] == booster.predict_set(X).tolist()
    assert (booster.predict(X) != booster.predict_proba(X).argmax(axis=1)).any()


def test_stage_with_plain_columns_and_validation_rows(pipeline_rows):
    booster = MarginBoostClassifier(n_estimators=4)
    stage = MarginEstimator(booster, featuresCols=["c", "a"], validationIndicatorCol="held_out")
    model = stage.setPredictionCol("guess").setProbabilityCol("").fit(pipeline_rows)
    assert not hasattr(booster, "classes_")
    kept, rows = np.arange(len(X)) % 4 > 0, X[:, [2, 0]]
    booster.fit(rows[kept], Y[kept], eval_set=(rows[~kept], Y[~kept]))
    assert trees_of(model.model, rows) == trees_of(booster, rows)
    added = model.transform(pipeline_rows).dtypes[len(pipeline_rows.columns) :]
    assert added == [("rawPrediction", "vector"), ("guess", "double")]
    with pytest.raises(ValueError, match="no column named 'features'"):
        MarginEstimator(booster).fit(pipeline_rows)
    with pytest.raises(ValueError, match="uses no validation rows"):
        MarginEstimator(LinearMultiSVC(), featuresCol="a", validationIndicatorCol="held_out").fit(
            pipeline_rows
        )
    with pytest.raises(TypeError, match="no parameter 'labelcol'"):
        MarginEstimator(booster, labelcol="y")


def test_a_stage_reads_text_and_timestamps(spark, tmp_path):
    rows = pd.DataFrame({"label": Y, "note": [f"kind{y} número {i}" for i, y in enumerate(Y)]})
    rows["when"] = pd.date_range("2024-01-01", periods=len(Y), freq="7h", tz="America/Denver")
    rows.loc[::9, "note"] = None
    recipes = [("words", "note"), ("weekday", "when")]
    booster = MarginBoostClassifier(n_estimators=3, derived_features=recipes)
    stage = MarginEstimator(booster, featuresCols=["note", "when"], timesCol="when")
    stage.setParams(text_features=["note"]).save(str(tmp_path / "stage"))
    stage, frame = MarginEstimator.load(str(tmp_path / "stage")), on_spark(spark, rows)
    model = stage.fit(frame)
    assert model.model.derived_features_ == ["words(note)", "weekday(when)"]
    local = stage.getEstimator().fit(rows, "label", times="when")
    found = [row.probability for row in model.transform(frame).sort("when").collect()]
    assert np.array_equal(found, local.predict_proba(rows))


def test_a_stage_s_groups_and_times_are_features_only_if_listed(pipeline_rows, tmp_path):
    booster = MarginBoostClassifier(n_estimators=2)
    stage = MarginEstimator(booster, featuresCols=["c", "a"], groupsCol="held_out")
    stage.setTimesCol("a").save(str(tmp_path / "stage"))
    stage = MarginEstimator.load(str(tmp_path / "stage"))
    assert (stage.getGroupsCol(), stage.getTimesCol()) == ("held_out", "a")
    assert stage.fit(pipeline_rows).model.feature_names_in_.tolist() == ["c", "a"]

    rows = VectorAssembler(inputCols=list("abc"), outputCol="vector").transform(pipeline_rows)
    rows = rows.withColumn("user", functions.when(functions.col("a") > 0, "known"))
    with pytest.raises(ValueError, match="groups is missing"):
        MarginEstimator(booster, featuresCol="vector", groupsCol="user").fit(rows)
    with pytest.raises(ValueError, match="times is missing"):
        booster.fit(rows["vector", "label", "user"], "label", times="user")
    with pytest.raises(ValueError, match="clear timesCol"):
        MarginEstimator(LinearMultiSVC(), featuresCol="vector", timesCol="a").fit(rows)


def test_saved_stages_of_the_first_format_load(pipeline_rows):
    folder = Path(__file__).parents[1] / "models" / "v1" / "spark"
    stage = MarginEstimator.load(str(folder / "estimator"))
    assert (stage.getFeaturesCols(), stage.getEstimator().C) == (["a", "b"], 0.5)
    model = MarginModel.load(str(folder / "model"))
    rows = model.transform(pipeline_rows.limit(6)).collect()
    expected = json.loads((folder / "predictions.json").read_text())
    assert [row.prediction for row in rows] == expected["prediction"]
    margins = np.array(expected["decision"])
    assert np.allclose([row.rawPrediction for row in rows], np.column_stack([-margins, margins]))
    with pytest.raises(ValueError, match=r"holds a distmargin\.spark\.MarginModel"):
        MarginEstimator.load(str(folder / "model"))


def test_covertype_job(spark, tmp_path, monkeypatch):
    rows = pd.DataFrame(X, columns=list("abcde")).assign(label=Y, test=np.arange(len(X)) % 3 == 0)
    rows.to_parquet(tmp_path / "my rows.parquet")
    jobs = Path(__file__).parents[2] / "jobs"
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(jobs)
    monkeypatch.setattr("sys.argv", ["job", "--data", "my rows.parquet", "--algorithms", "svm"])
    monkeypatch.setattr(type(spark), "stop", lambda session: None)  # later tests need it
    runpy.run_path(str(jobs / "covertype_spark.py"), run_name="__main__")
    metrics = json.loads(Path("output/metrics.json").read_text())["svm"]
    accuracy = load("output/svm.dmm").score(rows[rows["test"]], "label")
    assert (metrics["train_rows"], metrics["test_error"]) == (200, pytest.approx(1 - accuracy))


# These come last, since each costs the session its warm Python processes.


@pytest.mark.parametrize(
    "blow", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.acceptance)]
)
def test_a_lost_task_leaves_the_same_model(frame, caplog, blow):
    victim = int(ranks_of(frame)["process"][0])
    options = {"booster": AdaBoostMEClassifier, "n_estimators": 150}

    def strike(progress):
        if progress.round == 2:
            os.kill(victim, blow)

    with dask.config.set({"distmargin.timeouts.frozen": 3 if blow == signal.SIGSTOP else 60}):
        model = fit(frame, callbacks=[strike], **options)
    assert "Carrying on" in caplog.text
    assert trees_of(model, FRAME) == trees_of(fit(FRAME, **options), FRAME)


def test_a_task_that_spark_kills_is_a_loss(spark, frame):
    def program(data, collective, threads):
        yield TaskContext.get().taskAttemptId()
        collective._mailbox.receive(collective.rank, 0)  # until the driver ends the attempt

    attempt = engine_for(Part(frame, "label"), None, None).attempt(program)
    assert spark.sparkContext._jsc.sc().killTaskAttempt(next(attempt), True, "preempted")
    with pytest.raises(WorkerLostError, match="preempted"):
        next(attempt)


class Rounds:
    """A fit whose every event is a round."""

    n_rounds, export, restore = 0, ..., ...  # resumable, so that a loss is retried

    def __init__(self, program):
        self.program = lambda: program

    def absorb(self, event):
        return event


@pytest.mark.parametrize(
    "repeats", [1, pytest.param(8, marks=pytest.mark.acceptance, id="repeatedly")]
)
@pytest.mark.parametrize("ending", ["its last round", "a callback", "a rank's error"])
def test_the_error_of_a_failing_plan_comes_first(spark, caplog, ending, repeats):
    def program(data, collective, threads):
        if ending == "a rank's error":
            raise ValueError("too few rows")
        yield {}

    rows = spark.range(0, 1000, 1, 2).selectExpr(
        "if(id < 990, id, raise_error('a bad row')) x", "id % 2 label"
    )
    for _ in range(repeats):
        engine = engine_for(Part(rows, "label"), None, None)
        with pytest.raises((Py4JJavaError, PySparkException), match="a bad row"):
            supervise(engine, Rounds(program), [lambda progress: ending == "a callback"], 0)
    assert "Carrying on" not in caplog.text


def test_a_stopped_estimator_keeps_no_model_of_rows_that_failed(spark):
    rows = spark.range(0, 30_000, 1, 2).selectExpr(
        "if(id < 29990, id % 7, raise_error('a bad row')) x", "id % 2 label"
    )
    with pytest.raises((Py4JJavaError, PySparkException), match="a bad row"):
        MarginBoostClassifier(n_estimators=3, callbacks=[lambda _: True]).fit(rows, "label")


@pytest.mark.acceptance
def test_a_stop_ends_a_lone_rank(frame):
    def program(data, collective, threads):
        while True:
            yield {}
            time.sleep(0.01)

    engine = engine_for(Part(frame.coalesce(1), "label"), None, None)
    history, is_stopped = supervise(engine, Rounds(program), [lambda progress: True], 0)
    assert (len(history), is_stopped) == (1, True)


@pytest.mark.acceptance
def test_a_stop_counts_only_once_the_rows_are_known_to_be_whole(frame, caplog):
    def program(data, collective, threads):
        yield from [{"process": os.getpid()}] * 2

    def kill_and_stop(progress):
        os.kill(progress.metrics["process"], signal.SIGKILL)
        return True

    engine = engine_for(Part(frame, "label"), None, None)
    history, is_stopped = supervise(engine, Rounds(program), [kill_and_stop], 0)
    assert "Carrying on" in caplog.text
    assert (len(history), is_stopped) == (1, True)


def test_another_version_is_refused(frame, monkeypatch):
    monkeypatch.setattr("distmargin.engines.spark.stage.__version__", "0.0")
    with pytest.raises(RuntimeError, match=r"executor on .* has distmargin .* driver has 0\.0\."):
        fit(frame)


def test_large_ids_dates_and_numbered_names(spark):
    classes = np.arange(90) % 3
    shops = [None, *(2**60 + classes[1:]).tolist()]
    when = np.array(["2020-01-01", "2020-01-02", "2024-06-01"], "M8[us]")[classes]
    table = pa.table(
        {
            "shop": shops,
            "code": pa.array([None, *map(Decimal, shops[1:])], pa.decimal128(38)),
            "day": when.astype("M8[D]"),
            "moment": pa.array(when, pa.timestamp("us", "Asia/Tokyo")),
            "took": when - when[0],
            "id": classes,
            "label": 2**60 + classes,
        }
    )
    rows = on_spark(spark, table)
    options = {"categorical_features": ["shop", "code"], "standardize": True, "tol": 1e-6}
    with pytest.warns(UserWarning, match="'id' is used as a feature"):
        local, model = (LinearMultiSVC(**options).fit(each, "label") for each in (table, rows))
    assert model.coef_.shape == local.coef_.shape
    assert model.objective_ == pytest.approx(local.objective_, rel=1e-5)
    scores = column_of(local.decision_function(rows), "decision")
    np.testing.assert_allclose(scores, local.decision_function(table), atol=1e-12)
    predicted = column_of(MarginModel(model).transform(rows), "prediction")
    assert predicted.tolist() == table["label"].to_pylist()

    strangers = rows.withColumn("shop", functions.lit(5))
    for call in (
        lambda: MarginModel(model).transform(strangers).collect(),
        lambda: model.score(strangers, "label"),
    ):
        with pytest.warns(UserWarning, match="'shop' holds mostly") as caught:
            call()
        assert sum("never saw" in str(each.message) for each in caught) == 1


def test_the_session_s_zone_moves_no_instant(spark):
    hours, key = np.arange(96) % 24, "spark.sql.session.timeZone"
    when = pd.Timestamp("2024-03-05", tz="Asia/Tokyo") + pd.to_timedelta(hours, "h")
    frame = pd.DataFrame({"when": when, "label": hours // 8})
    rows, usual = on_spark(spark, pa.table(frame)), spark.conf.get(key)
    try:
        spark.conf.set(key, "GMT-8")  # a name that only Java knows
        model = MarginBoostClassifier(n_estimators=3).fit(rows, "label")
        spark.conf.set(key, "PST")
        assert model.score(rows, "label") == model.score(frame, "label") == 1
    finally:
        spark.conf.set(key, usual)
    with pytest.raises(ValueError, match="had the zone -08:00 in training"):
        model.predict(frame.assign(when=when.tz_localize(None)))


def test_columns_match_by_name_in_frames_and_assembled_vectors(spark):
    years = pd.DataFrame(X, columns=range(2020, 2025))
    model = MarginBoostClassifier(n_estimators=3).fit(years, Y)
    rows = on_spark(spark, years.iloc[:, ::-1].rename(columns=str))
    assembled = VectorAssembler(inputCols=rows.columns, outputCol="features").transform(rows)
    for each in (rows, assembled.select("features")):
        assert column_of(model.predict(each), "prediction").tolist() == model.predict(X).tolist()


def test_index_to_string_reads_the_prediction(pipeline_rows, tmp_path):
    names = np.array(["oak", "fir", "yew"])
    tree = functions.array(*map(functions.lit, names.tolist()))[functions.col("label").cast("int")]
    rows = pipeline_rows.select(*"abcde", tree.alias("tree"))
    indexed = StringIndexer(inputCol="tree", outputCol="label").fit(rows).transform(rows)
    stage = MarginEstimator(MarginBoostClassifier(n_estimators=3), featuresCols=list("abcde"))
    stage.fit(indexed).model.save(tmp_path / "model.dmm")
    model = load(tmp_path / "model.dmm")
    expected = model.predict(X).astype(int)
    labels = np.array(indexed.schema["label"].metadata["ml_attr"]["vals"])
    assert np.mean(labels[expected] == names[Y]) > 0.6
    to_string = IndexToString(inputCol="prediction", outputCol="name")
    for predicted in (MarginModel(model).transform(rows), model.predict(rows)):
        assert column_of(to_string.transform(predicted), "name").tolist() == [*labels[expected]]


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


def test_counts_with_an_exposure_and_a_regressor_as_a_stage(spark):
    rows = pd.DataFrame(numbers()[0][:, :3], columns=["a", "b", "start"])
    rows["count"] = np.rint(np.exp(rows.a / 2 + rows.start / 2))
    frame = spark.createDataFrame(rows).repartition(2)
    model = BoostedRegressor(loss="poisson", n_estimators=4, derived_features=False)
    expected = model.fit(rows, "count", init_score="start").predict(rows)
    found = model.fit(frame, "count", init_score="start").predict(frame).toPandas()
    assert sorted(found.prediction) == sorted(expected)
    assert model.score(frame, "count") == pytest.approx(model.score(rows, "count"))

    stage = MarginEstimator(
        model, featuresCols=["a", "b"], labelCol="count", initScoreCols=["start"]
    )
    assert sorted(stage.fit(frame).transform(frame).toPandas().prediction) == sorted(expected)

    ids = rows.assign(id=range(len(rows)))
    found = model.fit(ids, "count", init_score="start").predict(frame).toPandas()
    assert sorted(found.prediction) == sorted(model.predict(ids))
