"""Reading single columns, whatever library or dtype holds them."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types as kinds

from distmargin._types import Array

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


def is_categorical(column: Any) -> bool:
    """Whether a column holds strings, or has the category dtype."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype == object:
        inferred = kinds.infer_dtype(column)
        return inferred not in _NUMBERS and any(isinstance(cell, str) for cell in column)
    return bool(kinds.is_string_dtype(column.dtype)) or "dictionary" in str(column.dtype)


def as_numbers(column: Any, name: str) -> Array:
    """A numeric column as NumPy with NaN for missing cells, without a copy where possible."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return np.asarray(column)
    if is_categorical(column):
        if kinds.infer_dtype(np.asarray(column, object)) not in _NUMBERS:
            raise ValueError(
                f"Column {name} holds text, but it held numbers in training. "
                "Convert it with pandas.to_numeric."
            )
    elif column.dtype.kind in "mMc":
        raise ValueError(
            f"Column {name} has the type {column.dtype}, but features must be real numbers or "
            "categories. Convert it to numbers, or drop it."
        )
    series = pd.Series(column, copy=False)
    try:
        return np.asarray(series.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise type(error)(f"Column {name} must hold numbers or strings: {error}") from error


def factorize(column: Any, name: str) -> tuple[Array, Array]:
    """Each row's index into the column's distinct values (-1 if missing), and those values.

    The values are numbers, booleans, or `str` objects.
    """
    codes, distinct = pd.factorize(column)
    values = np.asarray(distinct)
    if values.dtype.kind in "biuf":
        return codes, values
    values = np.asarray(distinct, object)
    inferred = kinds.infer_dtype(values)
    if inferred in _NUMBERS:
        return codes, np.array(values.tolist(), float if inferred == "decimal" else None)
    if inferred in ("string", "interval"):
        return codes, np.array([str(value) for value in values], object)
    found = ", ".join(sorted({type(value).__name__ for value in values}))
    raise ValueError(
        f"{name} holds values of type {found}, but must hold only numbers or only strings. "
        "Convert it with astype(str)."
    )


def encode(column: Any, vocabulary: Array, name: str) -> Array:
    """Each row's position in `vocabulary`, matched by value; -1 if missing or not there."""
    codes, values = factorize(column, name)
    if len(values) and len(vocabulary) and (values.dtype == object) != (vocabulary.dtype == object):
        raise ValueError(
            f"{name} holds values such as {values.tolist()[0]!r}, but in training it held values "
            f"such as {vocabulary.tolist()[0]!r}. Convert it to the type it had then."
        )
    # Python's own equality, under which True, 1 and 1.0 are one value.
    position = {value: index for index, value in enumerate(vocabulary.tolist())}
    lookup = np.array([*(position.get(value, -1) for value in values.tolist()), -1], np.int32)
    return np.asarray(lookup[codes])
