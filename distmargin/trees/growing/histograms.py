"""Integer histograms, stored as lists of their occupied slots.

A slot's sum is an entry of int32 or int64 `blocks`. Its last lane is the weight (or curvature) that
divides a node's score, and the other lanes are the sums that the score squares. A row's
statistic is either

* one vector of the same lanes, whose last is positive unless all are zero, or
* one int64 that packs a weight and a class, and adds to that class's lane alone.

Rows are added to one table with a place for every slot, which stays in the cache. It is then
drained into a list, which leaves it zero again. Weights cannot cancel, so a child occupies only
its parent's slots, and all work on a small node is in proportion to the node.

Many packed statistics are better added to a table by class, of shape (lanes, slots), because the
common classes' parts of it fit the first-level cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import extending, types

from distmargin._types import Array
from distmargin.compute import blocks, simd
from distmargin.compute.jit.kernel import inline, kernel, subroutine
from distmargin.compute.simd import Vector
from distmargin.compute.threads import Threads
from distmargin.trees.arrays import (
    LeafIndices,
    RowIndices,
    Statistics,
    Vectors,
)
from distmargin.trees.binning.layout import TOTAL_SLOT, FeatureLayout
from distmargin.trees.binning.rows import BinnedRows

CLASS_BITS = 10

_PREFETCH_ROWS = 24
_BAND_BYTES, _ROWS_FOR_BANDS = 2**18, 256  # fewer rows would not come back to a slot
_OVERREAD = 3  # entries past a histogram's end, which the search for a split reads and ignores


class SparseHistograms(NamedTuple):
    """Room for many histograms. Each is a range of entries that starts with the node's total."""

    slots: Array
    sums: Vectors


def make_histograms(capacity: int, like: Vectors) -> SparseHistograms:
    """With the sums' type of another array."""
    return SparseHistograms(
        np.empty(capacity, np.uint32), blocks.empty_like(capacity + _OVERREAD, like)
    )


def read_statistic(statistics: Statistics, row: Any, table: Vectors) -> Any:
    raise NotImplementedError("only kernels call this")


def add_statistic(table: Vectors, slot: Any, statistic: Any) -> None:
    raise NotImplementedError("only kernels call this")


def copy_statistic(statistics: Statistics, row: Any, target: Statistics, place: Any) -> None:
    raise NotImplementedError("only kernels call this")


def _plus(table: Vectors, sums: Vector, statistic: Any) -> Vector:
    """Add to a running total: to `sums`, or to the table's own if that has several blocks."""
    raise NotImplementedError("only kernels call this")


def _complete(statistics: Statistics, table: Vectors, sums: Vector) -> Vector:
    """Fill in the weight, where rows were added to their class's lane alone."""
    raise NotImplementedError("only kernels call this")


_INLINE = {"jit_options": {"forceinline": True, "_nrt": False}, "strict": False}


@extending.overload(read_statistic, **_INLINE)  # type: ignore[untyped-decorator]
def _read_statistic(statistics: Any, row: Any, table: Any) -> Any:
    if statistics.dtype == types.int64:
        return lambda statistics, row, table: statistics[row]
    if table.dtype == statistics.dtype:
        return lambda statistics, row, table: simd.load(statistics, row)
    return lambda statistics, row, table: simd.convert(simd.load(statistics, row), np.int64)


@extending.overload(add_statistic, **_INLINE)  # type: ignore[untyped-decorator]
def _add_statistic(table: Any, slot: Any, statistic: Any) -> Any:
    def to_one_lane(table: Any, slot: Any, statistic: Any) -> None:
        table[slot].lanes[statistic & (2**CLASS_BITS - 1)] += statistic >> CLASS_BITS

    def to_all_lanes(table: Any, slot: Any, statistic: Any) -> None:
        simd.store(table, slot, simd.load(table, slot) + statistic)

    def by_class(table: Any, slot: Any, statistic: Any) -> None:
        table[np.uint64(statistic & (2**CLASS_BITS - 1)), slot] += statistic >> CLASS_BITS

    def to_one_lane_of_blocks(table: Any, slot: Any, statistic: Any) -> None:
        block, lane = divmod(statistic & (2**CLASS_BITS - 1), blocks.BLOCK_LANES)
        table[slot, np.uint64(block)].lanes[np.uint64(lane)] += statistic >> CLASS_BITS
        table[slot, -1].lanes[-1] += statistic >> CLASS_BITS

    if table.dtype == types.int64:
        return by_class
    if table.ndim == 2:
        return to_one_lane_of_blocks
    return to_one_lane if statistic == types.int64 else to_all_lanes


@extending.overload(copy_statistic, **_INLINE)  # type: ignore[untyped-decorator]
def _copy_statistic(statistics: Any, row: Any, target: Any, place: Any) -> Any:
    def word(statistics: Any, row: Any, target: Any, place: Any) -> None:
        target[place] = statistics[row]

    def entry(statistics: Any, row: Any, target: Any, place: Any) -> None:
        blocks.copy(statistics, row, target, place)

    return word if statistics.dtype == types.int64 else entry


@extending.overload(_plus, **_INLINE)  # type: ignore[untyped-decorator]
def _plus_statistic(table: Any, sums: Any, statistic: Any) -> Any:
    def in_the_table(table: Any, sums: Any, statistic: Any) -> Any:
        add_statistic(table, TOTAL_SLOT, statistic)
        return sums

    def in_one_lane(table: Any, sums: Any, statistic: Any) -> Any:
        lane = statistic & (2**CLASS_BITS - 1)
        return simd.where_lane_is(lane, sums + (statistic >> CLASS_BITS), sums)

    if table.ndim == 2:
        return in_the_table
    return (
        in_one_lane if statistic == types.int64 else lambda table, sums, statistic: sums + statistic
    )


@extending.overload(_complete, **_INLINE)  # type: ignore[untyped-decorator]
def _complete_sums(statistics: Any, table: Any, sums: Any) -> Any:
    if statistics.dtype == types.int64 and table.ndim == 1:
        return lambda statistics, table, sums: simd.with_last(sums, simd.total(sums))
    return lambda statistics, table, sums: sums


@inline
def prefetch_row(
    dense: Array, statistics: Statistics, row_indices: RowIndices, position: int
) -> None:
    """Start loading a later row. A node's rows are too scattered for the hardware to guess."""
    row = row_indices[np.uint64(min(position + _PREFETCH_ROWS, len(row_indices) - 1))]
    simd.prefetch(statistics, row)
    first_cell = np.int64(row) * dense.shape[1]
    simd.prefetch(dense, first_cell)
    simd.prefetch(dense, first_cell + dense.shape[1] - 1)  # which is often in the next line


@subroutine
def accumulate(
    layout: FeatureLayout,
    rows: BinnedRows,
    statistics: Statistics,
    row_indices: RowIndices,
    table: Vectors,
    target: Array,
    touched: Array,
) -> None:
    """Add the rows `row_indices` to `target`, and mark the sparse slots that they touch.

    `target` is the table, or a table by class. Their total goes to the table in either case.
    """
    column_slots, dense = layout.column_slots, rows.dense
    stop = len(column_slots)
    # Wide rows are added a band of columns at a time, whose part of the table stays in the cache.
    band = _BAND_BYTES // (table.itemsize * blocks.count(table))
    while len(row_indices) >= _ROWS_FOR_BANDS and stop and column_slots[stop - 1] > band:
        start = stop - 1
        while column_slots[stop - 1] - column_slots[start - 1] < band and start > 1:
            start -= 1
        _add_band(column_slots, dense, statistics, row_indices, start, stop, target)
        stop = start
    total = simd.zero(table)
    for position in range(len(row_indices)):
        prefetch_row(dense, statistics, row_indices, position)
        row = row_indices[position]
        statistic = read_statistic(statistics, row, table)
        total = _plus(table, total, statistic)
        for column in range(np.uint64(stop)):
            # A 32-bit sum takes one shift to become an address, and a 64-bit one takes two.
            add_statistic(target, np.uint32(column_slots[column] + dense[row, column]), statistic)
        if len(rows.starts):
            for i in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                add_statistic(target, rows.slots[i], statistic)
                touched[rows.slots[i]] = True
    simd.store(table, TOTAL_SLOT, simd.load(table, TOTAL_SLOT) + total)


@inline
def _add_band(
    column_slots: Array,
    dense: Array,
    statistics: Statistics,
    row_indices: RowIndices,
    start: int,
    stop: int,
    target: Array,
) -> None:
    """Add the columns `start` to `stop` of some rows."""
    for position in range(len(row_indices)):
        ahead = row_indices[np.uint64(min(position + _PREFETCH_ROWS, len(row_indices) - 1))]
        simd.prefetch(statistics, ahead)
        simd.prefetch(dense, np.int64(ahead) * dense.shape[1] + start)
        simd.prefetch(dense, np.int64(ahead) * dense.shape[1] + stop - 1)
        row = row_indices[position]
        statistic = read_statistic(statistics, row, target)
        for column in range(np.uint64(start), np.uint64(stop)):
            add_statistic(target, np.uint32(column_slots[column] + dense[row, column]), statistic)


@inline
def move_to_table(by_class: Array, table: Vectors) -> None:
    """Add `by_class` (lanes, slots) to `table` (slots,), and leave it zero."""
    if table.ndim == 1:  # blocks have no table by class
        for slot in range(by_class.shape[1]):
            for lane in range(len(by_class)):
                table[slot].lanes[lane] += by_class[lane, slot]
                by_class[lane, slot] = 0


@subroutine
def drain(statistics: Statistics, table: Vectors, slots: Array, sums: Vectors) -> None:
    """Move the table's `slots` to `sums`, entry for entry."""
    for i in range(len(slots)):
        for block in range(blocks.count(table)):
            blocks.store(sums, i, block, _take(statistics, table, slots[i], block))


@inline
def list_touched(layout: FeatureLayout, touched: Array, slots: Array) -> int:
    """List the slots that rows may have been added to, for a node whose parent's list is gone."""
    count = 0
    for slot in layout.slots:
        slots[count] = slot
        count += slot < layout.first_sparse_slot or touched[slot]
        touched[slot] = False
    return count


@inline
def drop_empty(histograms: SparseHistograms, size: int) -> int:
    """Keep the total and the occupied entries of the first histogram, and return their count."""
    count = 1
    for entry in range(1, size):
        is_occupied = False
        for block in range(blocks.count(histograms.sums)):
            sums = blocks.load(histograms.sums, entry, block)
            blocks.store(histograms.sums, count, block, sums)
            is_occupied |= simd.any_nonzero(sums)
        histograms.slots[count] = histograms.slots[entry]
        count += is_occupied
    return count


@subroutine
def subtract(
    histograms: SparseHistograms, parent: int, size: int, part: Vectors, child: int
) -> tuple[int, int]:
    """Split the histogram at `parent`, given one child's `part` of each of its entries.

    That child's list is written at `child`, and its sibling's takes the parent's place. Both lose
    their empty entries. Returns their sizes in that order.
    """
    near, far = np.uint64(child), np.uint64(parent)
    for i in range(size):
        entry, is_near, is_far = np.uint64(parent + i), i == 0, i == 0  # each keeps its total
        for block in range(blocks.count(part)):
            own = blocks.load(part, i, block)
            is_near |= simd.any_nonzero(own)
            is_far |= _split_block(histograms.sums, entry, block, own, near, far)
        near, far = _keep(histograms, histograms.slots[entry], near, far, is_near, is_far)
    return int(np.int64(near) - child), int(np.int64(far) - parent)


@subroutine
def drain_and_subtract(
    statistics: Statistics,
    table: Vectors,
    histograms: SparseHistograms,
    parent: int,
    size: int,
    child: int,
) -> tuple[int, int]:
    """`subtract`, with the child's part drained from the table in the same pass."""
    near, far = np.uint64(child), np.uint64(parent)
    for entry in range(np.uint64(parent), np.uint64(parent + size)):
        slot = histograms.slots[entry]
        is_near = is_far = slot == TOTAL_SLOT
        for block in range(blocks.count(table)):
            own = _take(statistics, table, slot, block)
            is_near |= simd.any_nonzero(own)
            is_far |= _split_block(histograms.sums, entry, block, own, near, far)
        near, far = _keep(histograms, slot, near, far, is_near, is_far)
    return int(np.int64(near) - child), int(np.int64(far) - parent)


@inline
def _take(statistics: Statistics, table: Vectors, slot: Any, block: int) -> Vector:
    """One block of a slot's sums, which leave the table."""
    sums = blocks.load(table, slot, block)
    blocks.store(table, slot, block, simd.zero(table))
    return _complete(statistics, table, sums)


@inline
def _split_block(sums: Vectors, entry: Any, block: int, own: Vector, near: Any, far: Any) -> Any:
    """Write a child's part of an entry at `near`, and the rest at `far`. Is there any rest?"""
    rest = blocks.load(sums, entry, block) - own
    blocks.store(sums, near, block, own)
    blocks.store(sums, far, block, rest)
    return simd.any_nonzero(rest)


@inline
def _keep(
    histograms: SparseHistograms, slot: Any, near: Any, far: Any, is_near: Any, is_far: Any
) -> tuple[Any, Any]:
    """Step past those of two new entries that are occupied."""
    histograms.slots[near], histograms.slots[far] = slot, slot
    return near + np.uint64(is_near), far + np.uint64(is_far)


def sum_by_leaf(
    statistics: Statistics, leaves: LeafIndices, n_leaves: int, lanes: int, threads: Threads
) -> Array:
    """This rank's sums over the rows of each leaf, of shape (leaves, lanes)."""

    def sum_rows(start: int, stop: int) -> Array:
        table = blocks.zeros(n_leaves, np.int64, lanes)
        _sum_by_leaf(statistics[start:stop], leaves[start:stop], table)
        return blocks.as_matrix(table)

    return np.asarray(sum(threads.over_rows(sum_rows, len(leaves))))


@kernel
def _sum_by_leaf(statistics: Statistics, leaves: LeafIndices, table: Vectors) -> None:
    """Add each row's statistic to its leaf's vector in `table` (leaves,)."""
    for row in range(len(leaves)):
        add_statistic(table, np.uint32(leaves[row]), read_statistic(statistics, row, table))
