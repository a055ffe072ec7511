"""The data's type picks the engine."""

import functools
import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask

from distmargin._types import Array
from distmargin.data.findings import Findings, gathering, report
from distmargin.data.part import Part, RankData
from distmargin.data.schema import Schema
from distmargin.data.spill import Spill
from distmargin.engines.base import Engine
from distmargin.engines.config import spill_allowance
from distmargin.engines.dask import prediction as on_dask
from distmargin.engines.dask.partitions import current_client, describe_part
from distmargin.engines.dask.streaming import Stream
from distmargin.engines.local import LocalEngine


@dataclass(frozen=True)
class InProcessRanks:
    """Stands for X to run several ranks in this process, for tests and traffic counts."""

    ranks: Sequence[RankData]


@dataclass(frozen=True)
class SparkColumns:
    """Stands for X to predict from these columns of a Spark frame, as a column expression."""

    frame: Any
    names: Sequence[str]
    occasion: str = field(default_factory=lambda: uuid.uuid4().hex)  # for one warning in all


def is_lazy(features: Any) -> bool:
    """Whether predictions for these rows are computed by their engine, on demand."""
    is_on_spark = isinstance(features, SparkColumns) or is_spark_frame(features)
    return is_on_spark or bool(dask.is_dask_collection(features))


def predict_lazily(
    predict: Callable[[Any], Array],
    features: Any,
    empty: Array,
    schema: Schema,
    name: str,
    columns: Array | None = None,
) -> Any:
    """Apply `predict` where the rows are. `empty` is its result for no rows.

    A Dask frame of results has the `columns`, which are by default the classes.
    """
    if dask.is_dask_collection(features):
        labels = schema.classes if columns is None else columns
        return on_dask.map_rows(predict, features, empty, labels, name)
    from distmargin.engines.spark import prediction as on_spark

    if isinstance(features, SparkColumns):
        return on_spark.prediction_column(
            predict, features.frame, features.names, empty, schema, features.occasion
        )
    return on_spark.append_predictions(predict, features, empty, schema, name)


def measure_parts(measure: Callable[[Part], Any], whole: Part, schema: Schema) -> list[Any]:
    """Apply `measure` to each partition where it is, and fetch only the results."""
    gather = functools.partial(_with_findings, measure)
    if is_spark_frame(whole.features):
        from distmargin.engines.spark import prediction as on_spark

        results = on_spark.measure_parts(gather, whole, schema)
    else:
        results = on_dask.measure_parts(gather, whole) if _is_on_dask(whole) else [gather(whole)]
    total = Findings()
    for _, found in results:
        total.add(found)
    report(total)
    return [result for result, _ in results]


def _with_findings(measure: Callable[[Part], Any], part: Part) -> tuple[Any, Findings]:
    with gathering() as found:
        return measure(part), found


def label_names(training: Part) -> list[str] | None:
    """What numbered labels stand for, which only a Spark column can say."""
    if not (is_spark_frame(training.features) and isinstance(training.labels, str)):
        return None
    from distmargin.engines.spark.columns import indexed_labels

    return indexed_labels(training.features, training.labels)


def engine_for(
    training: Part, evaluation: Part | None, n_jobs: int | None, streams: bool = False
) -> Engine:
    """If the program `streams`, it reads its rows in a few passes, and they need not be held."""
    if isinstance(training.features, InProcessRanks):
        return LocalEngine(training.features.ranks, n_jobs)
    is_held_out_on_spark = evaluation is not None and is_spark_frame(evaluation.features)
    if is_spark_frame(training.features):
        from distmargin.engines.spark.engine import spark_engine

        if evaluation is None or is_held_out_on_spark:
            return spark_engine(training, evaluation, None, n_jobs, streams)
        return spark_engine(training, None, _computed(evaluation), n_jobs, streams)
    if is_held_out_on_spark:
        raise TypeError(
            "eval_set is a Spark frame, but X is not. Pass both on Spark, or fetch eval_set with "
            "toPandas()."
        )
    client = current_client() if dask.is_dask_collection(training.features) else None
    if client is not None:
        from distmargin.engines.dask.engine import DaskEngine

        return DaskEngine(client, training, evaluation, n_jobs, streams)
    spill = Spill(spill_allowance(), _temporary_folder) if streams else None
    held_out = None if evaluation is None else _computed(evaluation, spill)
    return LocalEngine([RankData(_computed(training, spill), held_out)], n_jobs)


def is_spark_frame(features: Any) -> bool:
    if type(features).__module__.startswith("pyspark.pandas"):  # NumPy would collect its rows
        raise TypeError("X is a pandas-on-Spark frame. Pass X.to_spark() instead.")
    # Nobody has a frame without importing PySpark, which other users need not install.
    # Before Spark 4.0, the frames of Spark Connect had no parent in common with the others.
    modules = map(sys.modules.get, ["pyspark.sql", "pyspark.sql.connect.dataframe"])
    return any(isinstance(features, getattr(module, "DataFrame", ())) for module in modules)


def _is_on_dask(whole: Part) -> bool:
    return any(map(dask.is_dask_collection, vars(whole).values()))


def _temporary_folder() -> str | None:
    folder: str | None = dask.config.get("temporary-directory", None)
    return folder


def _computed(whole: Part, spill: Spill | None = None) -> Sequence[Part]:
    if not _is_on_dask(whole):
        return [whole]
    stream = Stream(whole, spill)
    parts = list(dask.compute(*stream.parts))
    if stream.may_line_up and all(is_aligned for *_, is_aligned in map(describe_part, parts)):
        return parts
    return list(dask.compute(*stream.lined_up(parts, dask.compute)))
