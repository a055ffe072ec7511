"""Binned rows: one byte per column, and a list of histogram slots for sparse features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.jit.kernel import inline


class BinnedRows(NamedTuple):
    dense: Array  # uint8, (rows, columns)
    starts: Array  # int64, of each row's list and their end; empty if no feature is sparse
    slots: Array  # uint32, rising within a row
    by_column: Array = np.empty((0, 0), np.uint8)  # `dense` transposed, or empty


def join_lists(blocks: Sequence[BinnedRows], has_sparse: bool) -> tuple[Array, Array]:
    """The `starts` and `slots` of the blocks' rows, one block after another."""
    if not has_sparse:
        return np.empty(0, np.int64), np.empty(0, np.uint32)
    lengths = np.concatenate([[0], *(np.diff(each.starts) for each in blocks)])
    slots = np.concatenate([np.empty(0, np.uint32), *(each.slots for each in blocks)])
    return np.cumsum(lengths), slots


def take_lists(rows: BinnedRows, chosen: Array) -> tuple[Array, Array]:
    """The `starts` and `slots` of some rows."""
    if not len(rows.starts):
        return rows.starts, rows.slots
    lengths = rows.starts[chosen + 1] - rows.starts[chosen]
    starts = np.append(0, np.cumsum(lengths))
    sources = np.repeat(rows.starts[chosen] - starts[:-1], lengths) + np.arange(starts[-1])
    return starts, rows.slots[sources]


def with_columns(rows: BinnedRows) -> BinnedRows:
    """Add the transposed copy, in which a pass over one feature reads far less memory."""
    return rows._replace(by_column=np.ascontiguousarray(rows.dense.T))


def block(rows: BinnedRows, start: int, stop: int) -> BinnedRows:
    return BinnedRows(rows.dense[start:stop], rows.starts[start : stop + 1], rows.slots)


def take(rows: BinnedRows, chosen: Array) -> BinnedRows:
    return BinnedRows(rows.dense.take(chosen, axis=0), *take_lists(rows, chosen))


@inline
def listed_bin(rows: BinnedRows, row: Any, feature: Any) -> Any:
    """The bin of a sparse feature in a row."""
    low, high = rows.starts[row], rows.starts[row + 1]
    end = high
    while low < high:
        middle = (low + high) >> 1
        if rows.slots[middle] < feature.first_slot:
            low = middle + 1
        else:
            high = middle
    if low < end and rows.slots[low] - feature.first_slot <= feature.missing_bin:
        return np.uint8(rows.slots[low] - feature.first_slot)
    return np.uint8(feature.zero_bin)
