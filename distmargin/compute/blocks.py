"""Arrays with a lane for each class, for which no class count needs kernels of its own.

Up to eight lanes, an entry is one vector and the array has the shape (entries,). Beyond, it has
the shape (entries, blocks), with 16 lanes in a block. A kernel loops over `count(array)` blocks,
and for one vector the compiler removes that loop.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline
from distmargin.compute.simd import Vector

MAX_VECTOR_LANES, BLOCK_LANES = 8, 16


def width_for(n_lanes: int) -> int:
    """Round up to 2, 4 or 8 lanes, or to whole blocks."""
    if n_lanes <= MAX_VECTOR_LANES:
        return simd.lanes_for(n_lanes)
    return -(-n_lanes // BLOCK_LANES) * BLOCK_LANES


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike, width: int) -> Array:
    return simd.zeros(_with_blocks(shape, width), dtype, min(width, BLOCK_LANES))


def empty(shape: int | tuple[int, ...], dtype: DTypeLike, width: int) -> Array:
    return simd.empty(_with_blocks(shape, width), dtype, min(width, BLOCK_LANES))


def empty_like(shape: int | tuple[int, ...], other: Array) -> Array:
    """With the entries of `other`, which has one axis of them."""
    matrix = as_matrix(other)
    return empty(shape, matrix.dtype, matrix.shape[1])


def _with_blocks(shape: int | tuple[int, ...], width: int) -> int | tuple[int, ...]:
    if width <= MAX_VECTOR_LANES:
        return shape
    return (*(shape if isinstance(shape, tuple) else (shape,)), width // BLOCK_LANES)


def as_matrix(array: Array) -> Array:
    """A view of shape (entries, width)."""
    lanes = array["lanes"]
    return lanes if array.ndim == 1 else lanes.reshape(len(array), array.shape[1] * BLOCK_LANES)


def pad(matrix: Array, dtype: DTypeLike, width: int) -> Array:
    """Copy each row of a matrix into an entry, whose spare lanes are zero."""
    array = zeros(len(matrix), dtype, width)
    as_matrix(array)[:, : matrix.shape[1]] = matrix
    return array


@inline
def count(array: Array) -> int:
    """The blocks of each entry."""
    return 1 if array.ndim == 1 else int(array.shape[-1])


load, store = simd.load_block, simd.store_block


@inline
def lane(array: Array, entry: Any, index: Any) -> Any:
    """One lane of an entry."""
    if array.ndim == 1:
        return array[entry].lanes[index]
    return array[entry, np.uint32(index // BLOCK_LANES)].lanes[np.uint32(index % BLOCK_LANES)]


@inline
def set_lane(array: Array, entry: Any, index: Any, value: Any) -> None:
    """Set one lane of an entry."""
    if array.ndim == 1:
        array[entry].lanes[index] = value
    else:
        array[entry, np.uint32(index // BLOCK_LANES)].lanes[np.uint32(index % BLOCK_LANES)] = value


@inline
def last(array: Array, entry: Any) -> Any:
    """The last lane of an entry."""
    return simd.last(load(array, entry, count(array) - 1))


@inline
def without_last(array: Array, block: int, vector: Vector) -> Vector:
    """A block of an entry like the array's, with zero in the entry's last lane."""
    return simd.with_last(vector, 0) if block == count(array) - 1 else vector


@inline
def copy(source: Array, entry: Any, target: Array, place: Any) -> None:
    """`target[place] = source[entry]`."""
    for block in range(count(source)):
        store(target, place, block, load(source, entry, block))
