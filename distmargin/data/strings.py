"""Columns as Arrow strings, and the hash that stands for a string where no list of them is kept.

Model files and checkpoints depend on that hash, so it must never change.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from distmargin._types import Array
from distmargin.compute.hashing import mix
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.data.columns import factorize

_CHUNK_ROWS = 2**14  # bounds the copy of a column that is not Arrow's already


def holds_strings(column: Any) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return holds_strings(column.dtype.categories)
    if isinstance(column.dtype, pd.ArrowDtype):
        kind = column.dtype.pyarrow_dtype
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        return kind in (pa.string(), pa.large_string(), pa.string_view())
    return inferred_type(column) == "string"


def inferred_type(column: Any) -> str:
    """By pandas, which would call strings or times of day "mixed" beside a NaT."""
    inferred = infer_dtype(column)
    return str(infer_dtype(column[pd.notna(column)]) if inferred == "mixed" else inferred)


def sliceable(column: Any) -> Any:
    """A series' cells without its index, or an array. Either takes `[slice]` and `[positions]`."""
    if not isinstance(column, pd.Series):
        return column
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def as_strings(column: Any, name: str = "A column") -> Any:
    """A `LargeStringArray`, which shares an Arrow column's memory. Numbers become their digits."""
    if holds_strings(column) and not isinstance(column.dtype, pd.CategoricalDtype):
        with whole_characters(name):
            cells = pa.array(column, from_pandas=True).cast(pa.large_string())
        if isinstance(cells, pa.ChunkedArray):
            return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        return cells
    codes, values = factorize(column, name)
    with whole_characters(name):
        texts = pa.array(values, pa.large_string()) if values.dtype == object else _digits(values)
    return texts.take(pa.array(codes, mask=codes < 0))


@contextmanager
def whole_characters(name: str) -> Iterator[None]:
    """Python's strings can hold a lone surrogate, and Arrow's cannot."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{name} holds {error.object[max(error.start - 20, 0) : error.end]!a}, which ends in "
            "half a character, as text does that was cut inside an emoji. Remove such halves with "
            "text.encode(errors='ignore').decode()."
        ) from None


def _digits(numbers: Array) -> Any:
    """Equal numbers read alike whatever their type, since a gap turns integers into floats."""
    if numbers.dtype.kind in "iu":
        return pa.array(numbers).cast(pa.large_string())
    floats = numbers.astype(np.float64).tolist()
    return pa.array([str(int(e) if e.is_integer() else e) for e in floats], pa.large_string())


def chunks(column: Any, name: str) -> Iterator[Any]:
    """`as_strings`, some rows at a time."""
    cells = sliceable(column)
    for start in range(0, len(cells), _CHUNK_ROWS):
        yield as_strings(cells[start : start + _CHUNK_ROWS], name)


def hashed_chunks(column: Any, name: str) -> Iterator[Array]:
    """`hash_string` of each cell, or NaN if it is missing: float64, some rows at a time."""
    for texts in chunks(column, name):
        _, offsets, content = texts.buffers()
        starts = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
        hashes = np.empty(len(texts))
        _hash_each(np.frombuffer(content or b"", np.uint8), starts, hashes)
        hashes[texts.is_null().to_numpy(zero_copy_only=False)] = np.nan
        yield hashes


def hash_column(column: Any, name: str) -> Array:
    return np.concatenate([np.empty(0), *hashed_chunks(column, name)])


def hash_string(text: str) -> float:
    """A whole number from 1 to below 2**52."""
    content, hashes = np.frombuffer(text.encode(), np.uint8), np.empty(1)
    _hash_each(content, np.array([0, len(content)], np.int64), hashes)
    return float(hashes[0])


@kernel
def _hash_each(content: Array, starts: Array, hashes: Array) -> None:
    """Fill `hashes` (strings,) from UTF-8 `content` (bytes,), cut at `starts` (strings + 1,)."""
    for row in range(len(hashes)):
        start, stop = starts[row], starts[row + 1]
        total = mix(np.uint64(stop - start), 1)
        for first in range(start, stop, 8):
            total = mix(total ^ _word(content, first, min(first + 8, stop)), 1)
        hashes[row] = max(total >> np.uint64(12), np.uint64(1))


@inline
def _word(content: Array, start: int, stop: int) -> np.uint64:
    word = np.uint64(0)
    for place in range(np.uint64(start), np.uint64(stop)):
        word = word << np.uint64(8) | np.uint64(content[place])
    return word
