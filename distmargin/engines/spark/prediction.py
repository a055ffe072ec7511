"""Lazy prediction on Spark frames, and scoring without collecting their rows."""

import functools
import logging
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import AccumulatorParam

from distmargin._types import Array
from distmargin.data.part import Part
from distmargin.data.schema import Schema
from distmargin.engines.relaying import Relay, Relaying, warn_once
from distmargin.engines.spark.columns import (
    choose_features,
    feature_columns,
    map_batches,
    select_columns,
    with_column,
)
from distmargin.engines.spark.versions import arrow_column, is_connect

# By NumPy's kind. Spark has no unsigned types.
_TYPES = {
    "b": ("boolean", pa.bool_()),
    "i": ("long", pa.int64()),
    "u": ("long", pa.int64()),
    "f": ("double", pa.float64()),
    "O": ("string", pa.string()),
}


def append_predictions(
    predict: Callable[[Any], Array], frame: Any, empty: Array, schema: Schema, name: str
) -> Any:
    """The frame with one more column, since Spark has no index to join a separate one on."""
    features = choose_features(frame, schema)
    return with_column(frame, name, prediction_column(predict, frame, features, empty, schema))


def prediction_column(
    predict: Callable[[Any], Array],
    frame: Any,
    features: Sequence[str],
    empty: Array,
    schema: Schema,
    occasion: str | None = None,
) -> Any:
    """An expression that applies `predict`, whose result for no rows is `empty`.

    Only the features travel to Python, and Spark skips the work if the column goes unused.
    Expressions with the same `occasion` warn only once between them.
    """
    layout, columns = feature_columns(frame, features, schema)
    if not layout.is_vector:  # wrong columns are reported now, not when the result is computed
        schema.align(layout.matrix([pa.nulls(0)] * len(columns)))
    spark_type, arrow_type = _TYPES[empty.dtype.kind]
    if empty.dtype.kind == "u" and schema.classes[-1] >= 2**63:
        spark_type, arrow_type = "decimal(20,0)", pa.decimal128(20, 0)
    predict = Relaying(predict, _relay(frame, schema, occasion or uuid.uuid4().hex))

    def predict_batch(batch: Sequence[Any]) -> Any:
        values = predict(layout.matrix(batch))
        cells = pa.array(values.ravel()).cast(arrow_type)
        if values.ndim == 1:
            return cells
        return pa.ListArray.from_arrays(np.arange(0, values.size + 1, values.shape[1]), cells)

    returned = spark_type if empty.ndim == 1 else f"array<{spark_type}>"
    return arrow_column(predict_batch, returned, frame, columns)


def _relay(frame: Any, schema: Schema, occasion: str) -> Relay:
    if not schema.categories or is_connect(frame):  # which has no accumulators
        return functools.partial(warn_once, occasion)
    accumulator = frame.sparkSession.sparkContext.accumulator(None, _Warnings(occasion))
    return accumulator.add  # type: ignore[no-any-return]


class _Warnings(AccumulatorParam):  # type: ignore[misc]
    """Only accumulators reach the driver from a lazy column. The driver's copy starts as None."""

    def __init__(self, occasion: str) -> None:
        self._occasion = occasion

    def zero(self, value: Any) -> dict[str, str]:
        return {}

    def addInPlace(self, held: dict[str, str] | None, new: dict[str, str]) -> Any:
        if held is not None:
            return new | held
        try:
            warn_once(self._occasion, new)
        except Warning as error:  # raised here, it would end the thread that serves all jobs
            logging.getLogger("distmargin").warning("%s", error)
        return None


def measure_parts(measure: Callable[[Part], Any], whole: Part, schema: Schema) -> list[Any]:
    """The small result that `measure` makes of each part of a frame."""
    frame, layout = select_columns(whole, schema)

    def distmargin(batches: Iterator[Any]) -> Iterator[Any]:
        for part in layout.parts(batches):
            yield pa.record_batch({"result": [pickle.dumps(measure(part))]})

    measured = map_batches(frame, distmargin, "result binary").collect()
    return [pickle.loads(row.result) for row in measured]
