"""Summing the ranks' arrays without sending their zeros."""

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Arrays, Collective
from distmargin.compute.jit.kernel import kernel

_SMALL_BYTES = 64 * 1024  # below this, an exchange costs its latency whatever it carries


def sum_sparse(array: Array, collective: Collective) -> Array:
    """`collective.allreduce(array)` for floats that may be mostly zero. Every rank must call this.

    Sparse rows touch few coefficients, so their changes travel as a bitmap and the values.
    `array` must be contiguous, and may be overwritten with the result.
    """
    if collective.size == 1 or array.nbytes <= _SMALL_BYTES:
        return collective.allreduce(array)
    cells = array.reshape(-1)
    if collective.size == 2:  # one exchange sends no more than two would, and a + b is b + a
        add_packed(collective.allgather(*pack(cells))[1 - collective.rank], cells)
        return array
    pieces = np.array_split(cells, collective.size)
    share = np.zeros_like(pieces[collective.rank])
    for packed in collective.all_to_all([pack(piece) for piece in pieces]):
        add_packed(packed, share)
    cells[:] = 0
    for packed, piece in zip(collective.allgather(*pack(share)), pieces, strict=True):
        add_packed(packed, piece)
    return array


def pack(cells: Array) -> Arrays:
    """A bitmap of a flat array's non-zero cells, and their values followed by one spare."""
    present = cells != 0
    values = np.zeros(np.count_nonzero(present) + 1)
    _gather(cells, values)
    return np.packbits(present), values


def unpack(packed: Arrays) -> Array:
    """The array that was packed, with zeros added up to a multiple of eight cells."""
    bitmap, values = packed
    cells = np.zeros(8 * len(bitmap))
    cells[np.flatnonzero(np.unpackbits(bitmap).view(bool))] = values[:-1]
    return cells


def add_packed(packed: Arrays, cells: Array) -> None:
    bitmap, values = packed
    values = values.view()
    values.flags.writeable = False  # one compiled signature, whoever owns the memory
    _scatter_add(np.unpackbits(bitmap, count=len(cells)), values, cells)


# Zeros fall unpredictably, so these two do not branch on them. That is what the spare is for.


@kernel
def _gather(cells: Array, values: Array) -> None:
    """Copy the k non-zero `cells` to `values`, of shape (k + 1,)."""
    count = np.uint64(0)
    for cell in cells:
        values[count] = cell
        count += np.uint64(cell != 0)


@kernel
def _scatter_add(present: Array, values: Array, cells: Array) -> None:
    """Add `values`, (k + 1,), to the k of the flat `cells` where `present` is 1."""
    count = np.uint64(0)
    for i in range(len(cells)):
        cells[i] += values[count] * present[i]
        count += np.uint64(present[i])
