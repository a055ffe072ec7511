"""Time MarginBoost and xgboost.spark to 3.2% Covertype test error, on two Spark task slots.

Both take the settings and rounds of their best trial in search.json. Fits are timed from one stored
frame of ML vectors to a fitted model, on Python workers that have already imported both libraries.
"""

import argparse
import math
import os
import sys
from typing import Any

import numpy as np
import pyarrow as pa
import search
import sets
from contenders import racer
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession
from timing import Stopwatch, table
from xgboost.spark import SparkXGBClassifier

from distmargin import MarginBoostClassifier

SLOTS = 2


def start_spark() -> Any:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
    }
    return SparkSession.builder.master(f"local[{SLOTS}]").config(map=settings).getOrCreate()


def stored_frame(spark: Any, data: sets.Split) -> Any:
    rows = pa.Table.from_pandas(data.X.assign(label=data.y), preserve_index=False)
    assembler = VectorAssembler(inputCols=list(data.X), outputCol="features")
    vectors = assembler.transform(spark.createDataFrame(rows)).select("features", "label")
    # Checkpointed, so that no fit pays for planning or shipping the driver's copy of the rows.
    return vectors.repartition(SLOTS).localCheckpoint()


def fit_ours(frame: Any) -> Any:
    trial = search.best("covertype", "MarginBoost")
    settings = racer(trial["rounds"], trial["settings"])
    return MarginBoostClassifier(verbose=False, **settings).fit(frame, "label")


def fit_theirs(frame: Any, rounds: int | None = None) -> Any:
    trial = search.best("covertype", "XGBoost")
    fixed = {"num_workers": SLOTS, "n_estimators": rounds or trial["rounds"]}
    return SparkXGBClassifier(**fixed, **trial["settings"]).fit(frame)._xgb_sklearn_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=float, default=math.inf, help="as in run.py")
    clock = Stopwatch(**vars(parser.parse_args()))

    data, spark = sets.load("covertype"), start_spark()
    frame = stored_frame(spark, data)
    rivals = {"MarginBoost": lambda: fit_ours(frame), "`xgboost.spark`": lambda: fit_theirs(frame)}
    once = {"MarginBoost, the application's first fit": rivals["MarginBoost"]}
    first = Stopwatch(1, math.inf).race(once)
    fit_theirs(frame, 1)
    fits = clock.race(rivals) | first
    spark.stop()
    test = data.X_test.to_numpy(np.float32)
    errors = {name: np.mean(fit.result.predict(test) != data.y_test) for name, fit in fits.items()}
    print(table(fits, errors, search.COVERTYPE_TARGET))


if __name__ == "__main__":
    main()
