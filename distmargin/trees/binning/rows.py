"""Binned rows: one byte per column, and a list of histogram slots for sparse features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.tiles import TILE, transpose_tile


class BinnedRows(NamedTuple):
    dense: Array  # uint8, (rows, columns)
    starts: Array  # int64, of each row's list and their end; empty if no feature is sparse
    slots: Array  # uint32, rising within a row
    by_column: Array = np.empty((0, 0), np.uint8)  # `dense` transposed, with spare rows; or empty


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


def block(rows: BinnedRows, start: int, stop: int) -> BinnedRows:
    return BinnedRows(rows.dense[start:stop], rows.starts[start : stop + 1], rows.slots)


def take(rows: BinnedRows, chosen: Array) -> BinnedRows:
    return BinnedRows(rows.dense.take(chosen, axis=0), *take_lists(rows, chosen))


@kernel
def transpose(dense: Array, start: int, stop: int, by_column: Array) -> None:
    """Copy some rows of `dense` (rows, columns) to `by_column` (columns, at least rows)."""
    width, row = dense.shape[1], start
    # A tile may read on into later rows, and a run of four fills each cache line that it writes.
    while row + 4 * TILE <= stop and (len(dense) - row - 4 * TILE) * width >= TILE:
        ahead = (row + 4 * TILE) * width
        for column in range(0, width, TILE):
            for first in range(row, row + 4 * TILE, TILE):
                for _ in range(4):  # the next run's, since no prefetcher follows this order
                    simd.prefetch(dense, ahead)
                    ahead += 4 * TILE
                place = column * by_column.shape[1] + first
                transpose_tile(dense, first * width + column, by_column, place, width - column)
        row += 4 * TILE
    for column in range(width):
        for rest in range(row, stop):
            by_column[column, rest] = dense[rest, column]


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
