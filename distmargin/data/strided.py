"""Reading columns of any numeric type and stride from a kernel, where they lie.

A kernel takes a column by its address, so one compiled version serves every table, and nothing is
copied but a block that stays in the first-level cache. The caller must keep the arrays alive.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import subroutine

BLOCK_ROWS = 256

_COLUMN = np.dtype([("address", np.int64), ("stride", np.int64), ("kind", np.int64)])
_KINDS = {
    np.dtype(code): kind
    for kind, code in enumerate(["f8", "f4", "i8", "i4", "i2", "i1", "u4", "u2", "u1"])
}
_KINDS[np.dtype(np.bool_)] = _KINDS[np.dtype(np.uint8)]


def readable(array: Array) -> Array:
    """The array itself, unless its type is so rare that it must be converted."""
    return array if array.dtype in _KINDS else array.astype(np.float64)


def describe(columns: Sequence[Array]) -> Array:
    return np.array([(c.ctypes.data, c.strides[0], _KINDS[c.dtype]) for c in columns], _COLUMN)


def describe_matrix(matrix: Array) -> Array:
    columns = np.empty(matrix.shape[1], _COLUMN)
    columns["address"] = matrix.ctypes.data + matrix.strides[1] * np.arange(len(columns))
    columns["stride"], columns["kind"] = matrix.strides[0], _KINDS[matrix.dtype]
    return columns


@subroutine
def read(column: Any, first_row: int, out: Array) -> None:
    """Fill `out` with a described column's cells from `first_row` on."""
    address, stride, kind = column.address + first_row * column.stride, column.stride, column.kind
    if kind == 0:
        simd.widen(address, stride, np.float64, out)
    elif kind == 1:
        simd.widen(address, stride, np.float32, out)
    elif kind == 2:
        simd.widen(address, stride, np.int64, out)
    elif kind == 3:
        simd.widen(address, stride, np.int32, out)
    elif kind == 4:
        simd.widen(address, stride, np.int16, out)
    elif kind == 5:
        simd.widen(address, stride, np.int8, out)
    elif kind == 6:
        simd.widen(address, stride, np.uint32, out)
    elif kind == 7:
        simd.widen(address, stride, np.uint16, out)
    else:
        simd.widen(address, stride, np.uint8, out)
