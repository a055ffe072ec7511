"""Losses, stops and failures. They come last, since each costs the session its warm processes."""

import os
import signal
import time

import dask
import pytest
from py4j.protocol import Py4JJavaError
from pyspark import TaskContext
from pyspark.errors import PySparkException
from spark_samples import ranks_of, trees_of

from distmargin import (
    AdaBoostMEClassifier,
    MarginBoostClassifier,
)
from distmargin.data.part import Part
from distmargin.engines.base import WorkerLostError
from distmargin.engines.choice import engine_for
from distmargin.engines.supervisor import supervise

from .rows import FRAME, fit


@pytest.mark.acceptance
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

    n_rounds, schema, export, restore = 0, ..., ..., ...  # resumable, so that a loss is retried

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
