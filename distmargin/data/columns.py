"""Reading single columns, whatever library or dtype holds them."""

import contextlib
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types as kinds

from distmargin._types import Array
from distmargin.data.findings import Unseen

EXACT_INTEGERS = 2**53  # from here on, a float64 stands for several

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
    if isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_decimal(column.dtype.pyarrow_dtype):
        text = pa.array(column).cast(pa.string())  # the direct cast can miss the nearest float
        return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if is_categorical(column):
        if kinds.infer_dtype(np.asarray(column, object)) not in _NUMBERS:
            raise ValueError(
                f"Column {name} holds text, but it held numbers in training. "
                "Convert it with pandas.to_numeric."
            )
    elif column.dtype.kind == "c":
        raise ValueError(
            f"Column {name} has the type {column.dtype}, but features must be real numbers, "
            "dates or categories. Convert it to numbers, or drop it."
        )
    series = pd.Series(column, copy=False)
    try:
        return np.asarray(series.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"Column {name} must hold numbers or strings: {error}. Convert it with astype(str), "
            "or drop it."
        ) from error


def marked_values(marks: Iterable[str]) -> frozenset[Any]:
    """The cells that marks of missing values stand for: "-999" is also -999 and -999.0."""
    values: set[Any] = set()
    for mark in marks:
        values.add(mark)
        with contextlib.suppress(ValueError):
            values.add(float(mark))
            values.add(int(mark))
    return frozenset(values)


def without(column: Any, values: Collection[Any]) -> Any:
    """The column, in which these values are missing. It is copied only if it holds one."""
    series = pd.Series(column, copy=False)
    codes, distinct = pd.factorize(series)
    marked = [code for code, value in enumerate(distinct.tolist()) if value in values]
    if not marked:
        return column
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biu":
        series = series.convert_dtypes()  # floats would round large integers
    return series.mask(np.isin(codes, marked))


def clean(text: str) -> str:
    """A cell of a text file, without its padding and with one coding of accents."""
    return unicodedata.normalize("NFC", text.strip())


def as_typed(column: Any, marks: Collection[str]) -> Any:
    """The column as if it came from a text file: its strings `clean`, and the `marks` missing."""
    codes, distinct = pd.factorize(pd.Series(column, copy=False))
    given = distinct.tolist()
    values = [clean(each) if isinstance(each, str) else each for each in given]
    values = [None if each in marks else each for each in values]
    return column if values == given else np.array([*values, None], object)[codes]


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
        return codes, exact_numbers(values.tolist(), name)
    if inferred in ("string", "interval"):
        return codes, np.array([str(value) for value in values], object)
    found = ", ".join(sorted({type(value).__name__ for value in values}))
    raise ValueError(
        f"{name} holds values of type {found}, but must hold only numbers or only strings. "
        "Convert it with astype(str)."
    )


def exact_numbers(values: Sequence[Any], name: str) -> Array:
    """An array in which each whole number keeps its value, where NumPy might choose floats."""
    plain = [each.item() if isinstance(each, np.generic) else each for each in values]
    if not any(abs(each) >= EXACT_INTEGERS and _is_rounded_as_float(each) for each in plain):
        array = np.array([float(each) if isinstance(each, Decimal) else each for each in plain])
        return array.astype(float) if array.dtype == object else array
    for dtype in (np.int64, np.uint64):
        if all(np.iinfo(dtype).min <= e <= np.iinfo(dtype).max and e == int(e) for e in plain):
            return np.array(list(map(int, plain)), dtype)
    raise ValueError(
        f"{name} holds {max(plain, key=abs)}, and no 64-bit type holds all its values exactly. "
        "Convert it to strings."
    )


def _is_rounded_as_float(number: Any) -> bool:
    return not isinstance(number, float) and float(number) != number


def encode(column: Any, vocabulary: Array, name: str) -> Array:
    """Each row's position in `vocabulary`, matched by value; -1 if missing or not there."""
    return match(column, vocabulary, name)[0]


def positions_in(vocabulary: Array) -> dict[Any, int]:
    """By Python's own equality, under which True, 1 and 1.0 are one value."""
    return {value: index for index, value in enumerate(vocabulary.tolist())}


def match(
    column: Any, vocabulary: Array, name: str, position: dict[Any, int] | None = None
) -> tuple[Array, Unseen]:
    """What `encode` gives, and a count of the cells that are not in `vocabulary`.

    A caller that keeps `positions_in(vocabulary)` passes it as `position`.
    """
    codes, values = factorize(column, name)
    if len(values) and len(vocabulary) and (values.dtype == object) != (vocabulary.dtype == object):
        raise ValueError(
            f"{name} holds values such as {values.tolist()[0]!r}, but in training it held values "
            f"such as {vocabulary.tolist()[0]!r}. Convert it to the type it had then."
        )
    position, given = position or positions_in(vocabulary), values.tolist()
    if vocabulary.dtype.kind == "f" and values.dtype.kind in "iu":
        given = values.astype(float).tolist()  # as they were rounded before training
    elif values.dtype.kind == "f" and vocabulary.dtype.kind in "iu":
        _refuse_rounded(given, position, name)
    lookup = np.array([*(position.get(value, -1) for value in given), -1], np.int32)
    positions, new = np.asarray(lookup[codes]), values[lookup[:-1] < 0][:1].tolist()
    if vocabulary.dtype.kind in "iu":  # a message shows it as training would have had it
        new = [int(each) if isinstance(each, float) and each.is_integer() else each for each in new]
    n_present = int(np.count_nonzero(codes >= 0))
    n_unseen = n_present - int(np.count_nonzero(positions >= 0)) if new else 0
    return positions, Unseen(n_unseen, n_present, *new)


def _refuse_rounded(floats: Sequence[float], integers: Iterable[int], name: str) -> None:
    if large := {each for each in floats if abs(each) >= EXACT_INTEGERS}:
        for integer in integers:
            if float(integer) in large and _is_rounded_as_float(integer):
                raise ValueError(
                    f"{name} holds floats, which have rounded values such as {integer}. Read it "
                    'as integers, with the pandas type "Int64" if some are missing.'
                )


def encode_labels(labels: Any, classes: Array) -> tuple[Array, Any]:
    """Positions among `classes` to score against, with -1 for a new label; and one such label."""
    codes, found = match(labels, classes, "The label")
    if n_missing := len(codes) - found.n_present:
        raise ValueError(f"The label is missing in {n_missing:,} or more rows. Drop those rows.")
    if found.n_unseen:
        refuse_continuous(factorize(labels, "y")[1])
    return codes, found.example


def refuse_continuous(labels: Array) -> None:
    if labels.dtype.kind == "f":
        fractional = labels[~np.isfinite(labels) | (labels != np.rint(labels))]
        if len(fractional):
            raise ValueError(
                f"Unknown label type: y holds continuous values such as {fractional[0]}, but a "
                "classifier needs classes. Check the label column. To predict a number, use "
                "BoostedRegressor, or --task regression on the command line."
            )
