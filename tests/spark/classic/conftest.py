"""One session, and its frames."""

import importlib

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors
from spark_samples import environment, on_spark, running

from distmargin.engines.spark.versions import VERSION

from .rows import FRAME, X, Y

if VERSION >= (4, 0):
    # First imported in a test whose warnings are errors, it would turn Spark Connect off for good.
    importlib.import_module("pyspark.testing.utils")


@pytest.fixture(scope="package")
def spark():
    with environment(), running("local[2]") as session:
        yield session


@pytest.fixture(scope="package")
def frame(spark):
    return on_spark(spark, FRAME)


@pytest.fixture(scope="package")
def vectors(spark):
    """X as vectors of each kind. The mixed ones have dense, sparse and mixed batches."""
    dense = [Vectors.dense(row) for row in X]
    sparse = [Vectors.sparse(5, np.flatnonzero(row), row[row != 0]) for row in X]
    mixed = [(dense if i < 100 or (i > 200 and i % 3) else sparse)[i] for i in range(len(X))]
    rows = zip(dense, sparse, mixed, X.tolist(), Y.tolist(), strict=True)
    return spark.createDataFrame(rows, ["dense", "sparse", "mixed", "array", "label"]).cache()
