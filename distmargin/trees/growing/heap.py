"""A priority queue of numbers, in a uint64 array from index 1 on. Of tied ones the lowest is first.

Positive floats order as their bits do, so a priority and its number make one integer.
"""

from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute.jit.kernel import inline

_ONE = np.uint64(1)  # or numba would turn sums with it into floats


@inline
def first(heap: Array) -> Any:
    """The number of the highest priority."""
    return np.uint32(~heap[1])


@inline
def push(heap: Array, size: Any, priority: float, number: int) -> Any:
    """Add a number if its priority is positive, and return the new size."""
    if not priority > 0:
        return size
    bits = np.uint64(np.float32(priority).view(np.uint32))
    _sift_up(heap, size + _ONE, bits << np.uint64(32) | np.uint64(np.uint32(~number)))
    return size + _ONE


@inline
def _sift_up(heap: Array, hole: Any, key: Any) -> None:
    """Put `key` at `hole`, or as far above it as it belongs."""
    while hole > _ONE and heap[hole >> _ONE] < key:
        heap[hole] = heap[hole >> _ONE]
        hole >>= _ONE
    heap[hole] = key


@inline
def pop(heap: Array, size: Any) -> Any:
    """Sink the root's hole to the bottom and refill it from there, which rarely mispredicts."""
    hole, last = _ONE, heap[size]
    heap[size] = 0  # so that a lone child wins
    while hole + hole < size:
        child = hole + hole + np.uint64(heap[hole + hole + _ONE] > heap[hole + hole])
        heap[hole], hole = heap[child], child
    if size > _ONE:
        _sift_up(heap, hole, last)
    return size - _ONE
