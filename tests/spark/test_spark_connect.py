"""Fits and predictions through a real Spark Connect server, in a process of its own."""

import contextlib
import os
import signal
import socket
import tempfile
from pathlib import Path
from unittest import mock

import context_samples
import dask
import numpy as np
import pandas as pd
import psutil
import pyspark
import pytest
from hosts import background
from pyspark.errors import PySparkException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import SparkSession
from samples import mixed_frame, numbers
from spark_samples import DYNAMIC, SETTINGS, column_of, executor_of, on_spark, ranks_of, trees_of

from distmargin import LinearMultiSVC, MarginBoostClassifier
from distmargin.data.part import Part
from distmargin.engines.base import WorkerLostError
from distmargin.engines.choice import engine_for
from distmargin.spark import MarginEstimator, MarginModel

ROWS = mixed_frame(600).filter(regex="^(?!rare)")
slow = pytest.mark.acceptance


@contextlib.contextmanager
def served(master, settings=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        **SETTINGS,
        **(settings or {}),
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
    }
    home = Path(pyspark.__file__).parent
    command = [
        home / "bin" / "spark-submit",
        *("--master", master, "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        *(f"--conf={name}={value}" for name, value in settings.items()),
    ]
    environment = {**os.environ, "SPARK_HOME": str(home), "SPARK_SCALA_VERSION": "2.13"}
    # A Connect session leaves variables behind, under which no classic one can start.
    with background(command, env=environment) as server, mock.patch.dict(os.environ):
        while not any(each.laddr.port == port for each in server.net_connections()):
            with contextlib.suppress(psutil.TimeoutExpired):
                pytest.fail(f"The server ended with status {server.wait(0.2)}")
        session = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
        try:
            yield session
        finally:
            session.stop()


def assert_errors_reach_the_client(spark, frame):
    with pytest.raises(ValueError, match="y is missing"):
        booster().fit(frame, "colour")
    with pytest.raises(ValueError, match="0 samples"):
        booster().fit(frame.limit(0), "label")
    rows = spark.range(0, 1000, 1, 2).selectExpr(
        "if(id < 990, id, raise_error('a bad row')) x", "id % 2 label"
    )
    with pytest.raises(PySparkException, match="a bad row"):
        booster().fit(rows, "label")


def booster(**parameters):
    return MarginBoostClassifier(**{"n_estimators": 5, "max_leaf_nodes": 20, **parameters})


@pytest.mark.acceptance
class TestLocalServer:
    @pytest.fixture(scope="class")
    @staticmethod
    def spark(spark_environment):
        with served("local[2]") as session:
            yield session

    @pytest.fixture
    def frame(self, spark):
        return on_spark(spark, ROWS)

    def test_a_fit_and_its_predictions_are_those_of_one_process(self, frame):
        stop = [lambda progress: progress.round == 4]
        model = booster(callbacks=stop).fit(frame, "label")
        assert trees_of(model, ROWS) == trees_of(booster(callbacks=stop).fit(ROWS, "label"), ROWS)
        predicted = column_of(model.predict_proba(frame), "probability")
        assert np.array_equal(predicted, model.predict_proba(ROWS))
        assert model.score(frame, "label") == model.score(ROWS, "label")

    def test_groups_times_and_scores_reach_the_ranks(self, spark):
        rows = context_samples.FRAME
        frame = on_spark(spark, rows.assign(day=rows["day"].dt.date))
        found = context_samples.context_of(Part(frame, **context_samples.NAMED))
        assert found == context_samples.expected_context()

    def test_each_slot_runs_a_rank(self, frame):
        ranks = ranks_of(frame)
        assert (ranks["process"].nunique(), ranks["rows"].sum()) == (2, len(ROWS))

    @slow
    def test_held_out_rows_and_a_machine(self, spark, frame):
        held_out = mixed_frame(200, seed=1)[ROWS.columns]
        model = booster().fit(frame, "label", eval_set=(on_spark(spark, held_out), "label"))
        local = booster().fit(ROWS, "label", eval_set=(held_out, "label"))
        assert trees_of(model, ROWS) == trees_of(local, ROWS)
        columns = ["a", "c", "label"]
        optimum = LinearMultiSVC(tol=1e-5).fit(ROWS[columns], "label").objective_
        machine = LinearMultiSVC(tol=1e-5).fit(frame.select(*columns), "label")
        assert machine.objective_ == pytest.approx(optimum, rel=1e-5)

    @slow
    def test_a_large_result_arrives_whole(self, frame):
        def program(data, collective, threads):
            yield from (np.arange(size) for size in (3, 2**24 + 2**20, 5))  # past gRPC's 128 MiB

        events = engine_for(Part(frame, "label"), None, None).attempt(program)
        assert [each[-1] + 1 for each in events] == [3, 2**24 + 2**20, 5]

    @slow
    def test_a_cross_validated_pipeline_saves_and_loads(self, spark, tmp_path):
        X, y = numbers()
        frame = on_spark(spark, pd.DataFrame(X, columns=list("abcde")).assign(label=y))
        stage = MarginEstimator(booster())
        assembler = VectorAssembler(inputCols=list("abcde"), outputCol="features")
        search = CrossValidator(
            estimator=Pipeline(stages=[assembler, stage]),
            estimatorParamMaps=ParamGridBuilder().addGrid(stage.max_leaf_nodes, [2, 20]).build(),
            evaluator=MulticlassClassificationEvaluator(metricName="logLoss"),
            numFolds=2,
            seed=0,
        )
        best = search.fit(frame).bestModel
        best.save(str(tmp_path / "best"))
        predicted = PipelineModel.load(str(tmp_path / "best")).transform(frame)
        assert np.array_equal(
            column_of(predicted, "probability"), booster().fit(X, y).predict_proba(X)
        )
        for _ in range(2):
            best.stages[1].write().overwrite().save(str(tmp_path / "stage"))
        assert MarginModel.load(str(tmp_path / "stage")).uid == best.stages[1].uid

    @slow
    def test_errors_reach_the_client(self, spark, frame, caplog, monkeypatch):
        assert_errors_reach_the_client(spark, frame)
        monkeypatch.setattr("distmargin.engines.spark.stage.__version__", "0.0")
        with pytest.raises(RuntimeError, match=r"executor on .* driver has 0\.0\."):
            booster().fit(frame, "label")
        assert "Carrying on" not in caplog.text

    @slow
    @pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
    def test_a_lost_rank_is_a_loss(self, frame, blow):
        def program(data, collective, threads):
            if collective.rank == collective.size - 1 > 0:
                os.kill(os.getpid(), blow)
            yield collective.count(1)

        with dask.config.set({"distmargin.timeouts.frozen": 5}), pytest.raises(WorkerLostError):
            list(engine_for(Part(frame, "label"), None, None).attempt(program))


def assert_fits_as_one_process(frame):
    expected = trees_of(booster().fit(ROWS, "label"), ROWS)
    assert trees_of(booster().fit(frame, "label"), ROWS) == expected


@slow
def test_fewer_slots_than_the_default_parallelism(spark_environment):
    settings = {"spark.default.parallelism": 6, "spark.scheduler.minRegisteredResourcesRatio": 1}
    with served("local-cluster[2,1,1024]", {"spark.cores.max": 2, **settings}) as spark:
        assert_fits_as_one_process(frame := on_spark(spark, ROWS))
        assert len(ranks_of(frame)) == 2


@slow
class TestDynamicAllocation:
    @pytest.fixture(scope="class")
    @staticmethod
    def spark(spark_environment):
        """Spark would grant three executors, but the cluster has room for two."""
        settings = {**DYNAMIC, "spark.dynamicAllocation.maxExecutors": 3}
        with served("local-cluster[2,1,1024]", settings) as session:
            yield session

    @pytest.fixture
    def frame(self, spark):
        return on_spark(spark, ROWS).repartition(2)

    def test_a_fit_starts_from_no_executors_and_uses_all(self, frame):
        with dask.config.set({"distmargin.timeouts.executors": "1h"}):
            ranks = ranks_of(frame)
        assert len({executor_of(psutil.Process(each)).pid for each in ranks["process"]}) == 2
        assert (ranks["rows"].sum(), ranks["rows"].all()) == (len(ROWS), True)
        assert_fits_as_one_process(frame)

    def test_a_fit_makes_do_with_the_executors_that_come(self, frame):
        with dask.config.set({"distmargin.timeouts.executors": 15}):
            ranks = ranks_of(frame.repartition(5))
        assert (len(ranks), ranks["rows"].sum()) == (2, len(ROWS))

    def test_errors_reach_the_client_and_end_the_meeting(self, spark, frame, caplog):
        before = set(Path(tempfile.gettempdir()).glob("distmargin-" + "?" * 32))
        assert_errors_reach_the_client(spark, frame)
        assert "Carrying on" not in caplog.text
        assert set(Path(tempfile.gettempdir()).glob("distmargin-" + "?" * 32)) <= before

    def test_one_task_trains_if_the_server_has_another_version(self, frame, caplog, monkeypatch):
        monkeypatch.setattr("distmargin.engines.spark.server.__version__", "0.0")
        assert ranks_of(frame)["rows"].tolist() == [len(ROWS)]
        assert "One task will train on all rows" in caplog.text

    @pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
    def test_a_lost_rank_is_a_loss_and_the_next_attempt_succeeds(self, frame, blow, tmp_path):
        def program(data, collective, threads):
            if collective.rank == 1 and not fired.exists():
                fired.touch()
                os.kill(os.getpid(), blow)
            yield collective.count(1)

        fired, engine = tmp_path / "fired", engine_for(Part(frame, "label"), None, None)
        with dask.config.set({"distmargin.timeouts.frozen": 5}), pytest.raises(WorkerLostError):
            list(engine.attempt(program))
        assert fired.exists()
        assert list(engine.attempt(program)) == [2]
