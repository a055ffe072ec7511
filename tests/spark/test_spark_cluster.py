"""Spark with executors in processes of their own."""

import json
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import dask
import pandas as pd
import psutil
import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from samples import NO_TRIALS, mixed_frame
from spark_samples import DYNAMIC, SETTINGS, executor_of, on_spark, ranks_of, running, trees_of

import distmargin
from distmargin import AdaBoostMEClassifier, MarginBoostClassifier
from distmargin.data.part import Part
from distmargin.engines.choice import engine_for
from distmargin.engines.spark import jvm

JOBS = Path(__file__).parents[2] / "jobs"
ALL_EXECUTORS = {"spark.scheduler.minRegisteredResourcesRatio": 1}


@pytest.mark.acceptance
def test_separate_executors_grow_the_same_trees(spark_environment):
    rows = mixed_frame(600).filter(regex="^(?!rare)")
    model = MarginBoostClassifier(n_estimators=5, **NO_TRIALS)
    expected = trees_of(model.fit(rows, "label"), rows)
    with running("local-cluster[2,1,1024]", {**ALL_EXECUTORS, "spark.cores.max": 2}) as spark:
        frame = on_spark(spark, rows)
        assert trees_of(model.fit(frame, "label"), rows) == expected
        workers = map(psutil.Process, ranks_of(frame)["process"].tolist())
        assert len({executor_of(worker).pid for worker in workers}) == 2


@pytest.mark.acceptance
def test_covertype_job(spark_environment, tmp_path):
    rows = pd.read_parquet(JOBS / "data" / "covertype.parquet").sample(2000, random_state=0)
    rows.to_parquet(tmp_path / "small.parquet", index=False)
    settings = {**SETTINGS, **ALL_EXECUTORS, "spark.cores.max": 2}
    done = subprocess.run(
        [
            Path(sys.executable).with_name("spark-submit"),
            *("--master", "local-cluster[2,1,1024]"),
            *(f"--conf={name}={value}" for name, value in settings.items()),
            JOBS / "covertype_spark.py",
            *("--data", "small.parquet", "--algorithms", "marginboost"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    train, test = (rows[side].drop(columns="test") for side in (~rows["test"], rows["test"]))
    local = runpy.run_path(str(JOBS / "covertype.py"))["MODELS"]["marginboost"]()
    local.fit(train, "label")
    model = distmargin.load(tmp_path / "output" / "marginboost.dmm")
    assert trees_of(model, test) == trees_of(local, test)
    metrics = json.loads((tmp_path / "output" / "metrics.json").read_text())["marginboost"]
    assert metrics["test_error"] == pytest.approx(1 - local.score(test, "label"))


@pytest.mark.acceptance
class TestDynamicAllocation:
    ROWS = mixed_frame(600).filter(regex="^(?!rare)")

    @pytest.fixture(scope="class")
    @staticmethod
    def spark(spark_environment):
        with running("local-cluster[2,1,1024]", DYNAMIC) as session:
            yield session

    def trees(self, rows, **parameters):
        model = MarginBoostClassifier(
            **{**NO_TRIALS, "n_estimators": 5, "early_stopping": False, **parameters}
        )
        return trees_of(model.fit(rows, "label"), self.ROWS)

    def test_a_fit_starts_from_no_executors(self, spark):
        frame = on_spark(spark, self.ROWS).repartition(5)
        assert jvm.count_executors(spark) == 0
        with dask.config.set({"distmargin.timeouts.executors": "1h"}):  # maxExecutors ends the wait
            ranks = ranks_of(frame)
        assert len({executor_of(psutil.Process(each)).pid for each in ranks["process"]}) == 2
        assert ranks["rows"].sum() == len(self.ROWS)
        assert self.trees(frame) == self.trees(self.ROWS)

    def test_a_fit_makes_do_with_the_slots_that_another_leaves(self, spark):
        def hold(data, collective, threads):
            yield "holding"

        frame = on_spark(spark, self.ROWS)
        holder = engine_for(Part(frame.coalesce(1), "label"), None, None).attempt(hold)
        with closing(holder), dask.config.set({"distmargin.timeouts.executors": 2}):
            next(holder)
            assert ranks_of(frame)["rows"].tolist() == [len(self.ROWS)]

    def test_fits_at_once_all_finish(self, spark):
        frame = on_spark(spark, self.ROWS)
        with ThreadPoolExecutor(3) as pool, dask.config.set({"distmargin.timeouts.executors": 5}):
            assert list(pool.map(self.trees, [frame] * 3)) == [self.trees(self.ROWS)] * 3

    def test_a_failing_plan_is_not_retried(self, spark, caplog):
        rows = spark.range(0, 1000, 1, 2).selectExpr(
            "if(id < 990, id, raise_error('a bad row')) x", "id % 2 label"
        )
        with pytest.raises((Py4JJavaError, PySparkException), match="a bad row"):
            self.trees(rows)
        assert "Carrying on" not in caplog.text

    @pytest.mark.parametrize("lost", ["process", "executor"])
    def test_a_loss_leaves_the_same_model(self, spark, caplog, lost):
        def strike(progress):
            if progress.round == 2:
                (process if lost == "process" else executor_of(process)).kill()

        frame = on_spark(spark, self.ROWS)
        process = psutil.Process(int(ranks_of(frame)["process"][0]))
        found = self.trees(frame, n_estimators=150, callbacks=[strike])
        assert "Carrying on" in caplog.text
        assert found == self.trees(self.ROWS, n_estimators=150)


@pytest.mark.acceptance
def test_a_lost_executor_leaves_the_same_model(spark_environment, caplog):
    settings = {**ALL_EXECUTORS, "spark.task.cpus": 2, "spark.cores.max": 4}
    rows, model = mixed_frame(2000), AdaBoostMEClassifier(n_estimators=150, max_leaf_nodes=20)
    expected = trees_of(model.fit(rows, "label"), rows)
    with running("local-cluster[2,2,1024]", settings) as spark:
        frame = on_spark(spark, rows).repartition(5)
        ranks = ranks_of(frame)
        assert ranks["threads"].tolist() == [2, 2]
        executor = executor_of(psutil.Process(int(ranks["process"][0])))

        def strike(progress):
            if progress.round == 2:
                executor.kill()

        model.set_params(callbacks=[strike]).fit(frame, "label")
    assert "Carrying on" in caplog.text
    assert trees_of(model, rows) == expected
