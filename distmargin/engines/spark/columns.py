"""Choosing the columns of a Spark frame that hold the features, the label and the like."""

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from pyspark.sql import functions, types

from distmargin.data.part import ROLES, Part
from distmargin.data.schema import Schema
from distmargin.engines.spark.batches import Layout
from distmargin.engines.spark.versions import TIME_OF_DAY

_VECTOR_NAME = "features"  # where `pyspark.ml` looks for the vector
_CELLS = (
    types.NumericType,
    types.BooleanType,
    types.StringType,
    types.NullType,
    types.DateType,
    types.TimestampType,
    types.TimestampNTZType,
    *TIME_OF_DAY,
    types.DayTimeIntervalType,
)
_DOUBLE_DIGITS = 15  # a double holds every whole number of this many


def select_columns(whole: Part, schema: Schema | None = None) -> tuple[Any, Layout]:
    """A frame of only the columns to train or score on, and their layout.

    `schema` is the model's, if there is one yet.
    """
    frame, named, others = whole.features, whole.named(), {}
    if frame.isStreaming:
        raise ValueError("A streaming frame has no end. Train and score on a batch of its rows.")
    for role, value in whole.given().items():
        if role in named:
            others[role] = [_cells(field) for field in _fields(frame, named[role].names)]
        elif role == "weights" and isinstance(value, Real):
            others[role] = [functions.lit(float(value))]
        else:
            raise TypeError(
                "A Spark frame has no row order to match separate values by, so y and the like "
                f'must be the names of its columns, as in fit(frame, "label"), but '
                f"{ROLES[role].argument} is not."
            )
    excluded = whole.set_aside()
    if any(map(_is_vector, frame.schema)):  # beside which no plain column is a feature
        excluded = [name for each in named.values() for name in each.names]
    layout, features = feature_columns(frame, choose_features(frame, schema, excluded), schema)
    widths = tuple((role, len(each)) for role, each in others.items())
    selected = itertools.chain(features, *others.values())
    columns = [column.alias(f"c{i}") for i, column in enumerate(selected)]
    return frame.select(*columns), replace(layout, others=widths)


def choose_features(frame: Any, schema: Schema | None, excluded: Sequence[str] = ()) -> list[str]:
    """The columns that a model reads. `schema` is None if the model is new."""
    fields = {field.name: field for field in frame.schema if field.name not in excluded}
    if schema and schema.needed_names and all(name in fields for name in schema.needed_names):
        return [name for name in schema.column_names or () if name in fields]
    vectors = [name for name, field in fields.items() if _is_vector(field)]
    if _VECTOR_NAME in vectors:
        return [_VECTOR_NAME]
    # Other columns cannot leak into a model that is already trained.
    if schema is not None and len(vectors) == 1:
        return vectors
    if schema and schema.names:
        absent = [name for name in schema.needed_names if name not in fields]
        raise ValueError(
            f"X lacks the training columns {absent[:10]}. Add them, under the names in "
            "feature_names_in_."
        )
    return list(fields)


def feature_columns(
    frame: Any, names: Sequence[str], schema: Schema | None = None
) -> tuple[Layout, list[Any]]:
    """Expressions for the named features, in types that Arrow carries cheaply."""
    fields = _fields(frame, names)
    if not fields:
        raise ValueError("X has no feature columns. Pass at least one beside the label.")
    vector = next(filter(_is_vector, fields), None)
    if vector is None:
        return Layout(tuple(names), False), [_cells(field) for field in fields]
    if len(fields) > 1:
        raise ValueError(
            f"X has the vector column {vector.name!r} and also "
            f"{[name for name in names if name != vector.name][:10]}, so it is unclear which are "
            "the features. Select one vector or only plain columns, or join them with "
            f"VectorAssembler(outputCol={_VECTOR_NAME!r})."
        )
    rows = column(vector.name)
    if not isinstance(vector.dataType, types.ArrayType):
        rows = functions.unwrap_udt(rows)
    elif isinstance(vector.dataType.elementType, types.DecimalType):
        rows = rows.cast("array<double>")
    return Layout((vector.name,), True, _elements(vector, schema)), [rows]


def _elements(vector: Any, schema: Schema | None) -> tuple[int, ...] | None:
    """Where a model's columns lie in a vector, if `VectorAssembler` has recorded their names."""
    groups = vector.metadata.get("ml_attr", {}).get("attrs", {}).values()
    position = {each.get("name"): each["idx"] for group in groups for each in group}
    known = schema and schema.given_names
    if not known or not all(name in position for name in known):
        return None
    return tuple(position[name] for name in known)


def indexed_labels(frame: Any, label: str) -> list[str] | None:
    """What the numbers in a label column stand for, if `StringIndexer` made it."""
    values = _fields(frame, [label])[0].metadata.get("ml_attr", {}).get("vals")
    return list(values) if values else None


def with_label_names(frame: Any, name: str, classes: Any, names: Sequence[str] | None) -> Any:
    """Describe a column of predicted indices as `IndexToString` needs it."""
    if classes.dtype.kind not in "iuf":
        return frame
    if not names and classes.tolist() == list(range(len(classes))):
        names = list(map(str, range(len(classes))))
    if not names or not 0 <= classes[0] <= classes[-1] < len(names):
        return frame
    metadata = {"ml_attr": {"type": "nominal", "name": name, "vals": list(names)}}
    return frame.withColumn(name, column(name).alias(name, metadata=metadata))


def column(name: str) -> Any:
    """The column of exactly this name. Unquoted, Spark would read a dot as a struct's field."""
    return functions.col("`" + name.replace("`", "``") + "`")


def with_column(frame: Any, name: str, values: Any) -> Any:
    if name.lower() in map(str.lower, frame.columns):
        raise ValueError(f"The frame already has a column named {name!r}. Rename or drop it.")
    return frame.withColumn(name, values)


def map_batches(
    frame: Any,
    function: Callable[[Iterator[Any]], Iterator[Any]],
    schema: str,
    barrier: bool = False,
) -> Any:
    """`mapInArrow`, less its warning about pandas, whose conversions in PySpark it never uses."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        return frame.mapInArrow(function, schema, barrier)


def _fields(frame: Any, names: Sequence[str]) -> list[Any]:
    fields = {field.name: field for field in frame.schema}
    counts = Counter(frame.columns)
    for name in names:
        if name not in fields:
            raise ValueError(
                f"X has no column named {name!r}. Pass the name of one of its columns "
                f"({list(fields)[:30]})."
            )
        if counts[name] > 1:
            raise ValueError(f"Two columns are named {name!r}. Rename or drop one of them.")
    return [fields[name] for name in names]


def _is_vector(field: Any) -> bool:
    if isinstance(field.dataType, types.ArrayType):
        return isinstance(field.dataType.elementType, types.NumericType)
    return bool(field.dataType.simpleString() == "vector")


def _cells(field: Any) -> Any:
    if not isinstance(field.dataType, _CELLS):
        raise ValueError(
            f"Column {field.name!r} has the type {field.dataType.simpleString()}, but must hold "
            "numbers, booleans, strings, dates or durations. Convert it, or drop it."
        )
    kind = field.dataType
    # Doubles travel and convert more cheaply, but would round a long id.
    is_double = isinstance(kind, types.NullType) or (
        isinstance(kind, types.DecimalType) and kind.precision - kind.scale <= _DOUBLE_DIGITS
    )
    return column(field.name).cast("double") if is_double else column(field.name)
