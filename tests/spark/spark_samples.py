"""Settings and frames that the Spark tests share."""

import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from distmargin.data.part import Part
from distmargin.engines.choice import engine_for

# The tests are short, so the JVM's optimising compiler would never earn its time.
_FAST_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.extraJavaOptions": _FAST_START,
    "spark.executor.extraJavaOptions": _FAST_START,
    "spark.sql.session.timeZone": "America/Denver",  # so that a local time is no UTC one
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "150",
}
DYNAMIC = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.shuffleTracking.enabled": "true",
    "spark.dynamicAllocation.initialExecutors": 0,
    "spark.dynamicAllocation.maxExecutors": 2,
    "spark.executor.cores": 1,
}


@contextlib.contextmanager
def environment():
    """The variables under which Spark's processes find this Python and stay on loopback."""
    if not (shutil.which("java") or "JAVA_HOME" in os.environ):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Spark needs Java")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        yield


@contextlib.contextmanager
def running(master, settings=None):
    on_interrupt = signal.getsignal(signal.SIGINT)  # which PySpark replaces for good
    builder = SparkSession.builder.master(master).config(map={**SETTINGS, **(settings or {})})
    try:
        with builder.getOrCreate() as session:
            yield session
    finally:
        signal.signal(signal.SIGINT, on_interrupt)


def ranks_of(frame):
    """Each rank's process, row count, thread count and host."""

    def program(data, collective, threads):
        n_rows = sum(len(part.labels) for part in data.training)
        yield collective.allgather_json([os.getpid(), n_rows, threads.count, collective.host])

    (ranks,) = engine_for(Part(frame, "label"), None, None).attempt(program)
    return pd.DataFrame(ranks, columns=["process", "rows", "threads", "host"])


def executor_of(worker):
    executor = next(each for each in worker.parents() if each.name() == "java")
    assert os.getpid() in [each.pid for each in executor.parents()]
    return executor


def on_spark(spark, frame):
    """A pandas frame or an Arrow table on Spark, in two partitions, with missing cells as nulls."""
    is_arrow = isinstance(frame, pa.Table)
    table = frame if is_arrow else pa.Table.from_pandas(frame, preserve_index=False)
    texts = [
        each.with_type(pa.string()) if each.type == pa.large_string() else each
        for each in table.schema
    ]
    rows = list(zip(*table.to_pydict().values(), strict=True))
    return spark.createDataFrame(rows, from_arrow_schema(pa.schema(texts)))


def trees_of(model, rows):
    """Everything about a booster that must not depend on the engine."""
    history = model.history_.drop(columns="seconds").to_dict()
    return model.decision_function(rows).tobytes(), history, model.stop_reason_


def column_of(frame, name):
    return np.array([row[0] for row in frame.select(name).collect()])
