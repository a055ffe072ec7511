"""A partition's features, labels or weights as few bytes, from which they come back exactly.

Each numeric column takes the narrowest type that holds its values, and a flag takes one bit.
Kernels read narrow types where they lie, so a pass over packed rows copies little.
"""

import math
import pickle
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from distmargin._types import Array

_NARROW_TYPES = [np.dtype(code) for code in ("u1", "i2", "i4", "f4")]
_FIRST_ROWS = 64  # rule out most types, before a column is converted whole
_MOST_COLUMNS = 256  # a wider array is narrowed as a whole, since each column costs a visit
_BAND_COLUMNS, _BAND_ROWS = 8, 2048  # transposed at a time, within the cache
_ALIGNMENT = 8


class ColumnMatrix:
    """Stands for a two-dimensional array of `dtype`, whose columns may have narrower types."""

    def __init__(self, columns: list[Array], dtype: np.dtype[Any]) -> None:
        self.T, self.dtype = columns, dtype
        self.shape = len(columns[0]), len(columns)

    def __getitem__(self, key: Any) -> Any:
        """Takes `[rows]` and `[rows, column]`."""
        if isinstance(key, tuple):
            return self.T[key[1]][key[0]]
        return ColumnMatrix([column[key] for column in self.T], self.dtype)


class _Numbers(NamedTuple):
    dtype: np.dtype[Any]
    narrow: np.dtype[Any] | None  # None for bits
    shape: tuple[int, ...]

    def read(self, cells: Array, exact: bool) -> Array:
        if self.narrow is None:
            values = np.unpackbits(cells, count=math.prod(self.shape))
        else:
            values = cells.view(self.narrow)
        return (values.astype(self.dtype) if exact else values).reshape(self.shape)


class _Piece(NamedTuple):
    where: slice
    numbers: _Numbers | None  # anything else is pickled


@dataclass(frozen=True)
class Packing:
    """What the bytes of one value mean."""

    form: Literal["frame", "series", "columns", "whole"]
    names: Any  # a frame's
    pieces: list[_Piece]

    def read(self, packed: Array, exact: bool, exact_columns: Container[str] = ()) -> Any:
        """The value, less any index. Numbers that need not be `exact` keep their narrow types.

        Only those may be views of `packed`.
        """

        def piece(index: int, exact: bool) -> Any:
            where, numbers = self.pieces[index]
            if numbers is None:
                return pickle.loads(packed[where].data)
            return numbers.read(packed[where], exact)

        if self.form == "frame":
            columns = {
                i: piece(i, exact or (isinstance(name, str) and name in exact_columns))
                for i, name in enumerate(self.names)
            }
            frame = pd.DataFrame(columns, copy=False)
            frame.columns = self.names
            return frame
        if self.form == "columns":
            assert self.pieces[0].numbers is not None
            arrays = [piece(i, exact) for i in range(len(self.pieces))]
            if exact:
                return np.stack(arrays).T
            return ColumnMatrix(arrays, self.pieces[0].numbers.dtype)
        value = piece(0, exact)
        return pd.Series(value, copy=False) if self.form == "series" else value


def pack(value: Any) -> tuple[Packing, list[Array]]:
    """The packing, and arrays of bytes that it expects end to end."""
    pieces: list[_Piece] = []
    arrays: list[Array] = []

    def add(each: Any) -> None:
        numbers, cells = _packed(each)
        start = pieces[-1].where.stop + len(arrays[-1]) if pieces else 0
        pieces.append(_Piece(slice(start, start + len(cells)), numbers))
        arrays.extend([cells, np.zeros(-len(cells) % _ALIGNMENT, np.uint8)])

    if isinstance(value, pd.DataFrame) and value.shape[1]:
        for _, column in value.items():
            add(_bare(column))
        return Packing("frame", value.columns, pieces), arrays
    if _is_numeric(value) and value.ndim == 2 and 1 < value.shape[1] <= _MOST_COLUMNS:
        for column in _columns_of(value):
            add(column)
        return Packing("columns", None, pieces), arrays
    is_series = isinstance(value, pd.Series)
    add(_bare(value) if is_series else value)
    return Packing("series" if is_series else "whole", None, pieces), arrays


def _bare(column: Any) -> Any:
    if isinstance(column.dtype, np.dtype) and _is_numeric(values := column.to_numpy()):
        return values
    return column.reset_index(drop=True)


def _is_numeric(value: Any) -> bool:
    is_plain = type(value) in (np.ndarray, np.memmap)  # a masked array is not
    return is_plain and value.dtype.kind in "biuf" and value.dtype.itemsize <= 8 and value.size > 0


def _columns_of(matrix: Array) -> Iterator[Array]:
    """Each is valid until the next, since fresh pages would cost more than the copying."""
    room = np.empty((_BAND_COLUMNS, len(matrix)), matrix.dtype)
    for first in range(0, matrix.shape[1], _BAND_COLUMNS):
        band = matrix[:, first : first + _BAND_COLUMNS].T
        for start in range(0, len(matrix), _BAND_ROWS):
            room[: len(band), start : start + _BAND_ROWS] = band[:, start : start + _BAND_ROWS]
        yield from room[: len(band)]


def _packed(value: Any) -> tuple[_Numbers | None, Array]:
    if not _is_numeric(value):
        return None, np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)
    narrow = _narrowed(value).ravel()
    if narrow.dtype in (np.uint8, np.bool_) and narrow.max() <= 1:
        return _Numbers(value.dtype, None, value.shape), np.packbits(narrow)
    return _Numbers(value.dtype, narrow.dtype, value.shape), narrow.view(np.uint8)


def _narrowed(values: Array) -> Array:
    """A copy."""
    for dtype in _NARROW_TYPES:
        is_smaller = dtype.itemsize < values.itemsize and dtype.kind in "iu" + values.dtype.kind
        is_likely = is_smaller and _as_type(values[:_FIRST_ROWS], dtype) is not None
        if is_likely and (narrow := _as_type(values, dtype)) is not None:
            return narrow
    return values.copy()


def _as_type(values: Array, dtype: np.dtype[Any]) -> Array | None:
    """The values in that type, unless it would change one."""
    with np.errstate(all="ignore"):
        narrow = values.astype(dtype, order="C")
    is_same = np.array_equal(narrow, values, equal_nan=dtype.kind == "f")
    if is_same and values.dtype.kind == "f" != dtype.kind:  # -0.0 equals 0, but is written apart
        is_same = np.array_equal(np.signbit(values), narrow < 0)
    return narrow if is_same else None
