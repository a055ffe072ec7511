"""Narrower rows, of only the features that one tree may use, so that its histograms are small."""

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.trees.arrays import RowIndices
from distmargin.trees.binning.layout import SPARSE, TOTAL_SLOT, UNUSED, FeatureLayout
from distmargin.trees.binning.rows import BinnedRows

_WIDTH_STEP = 32  # rows widen seldom, since the grower then allocates anew
_CACHE_LINE = 64


class FeatureSelector:
    """What `select` returns is valid until its next call."""

    def __init__(self, layout: FeatureLayout, rows: BinnedRows, threads: Threads) -> None:
        self._layout, self._rows, self._threads = layout, rows, threads
        self._dense = np.empty((len(rows.dense), 0), np.uint8)
        self._starts, self._slots = np.empty_like(rows.starts), np.empty(len(rows.slots) + 1, "u4")

    def select(self, is_chosen: Array, row_indices: RowIndices) -> tuple[FeatureLayout, BinnedRows]:
        """The chosen features. Rows keep their numbers, but only the listed ones are filled in."""
        whole = self._layout
        room = FeatureLayout._make([*map(np.empty_like, whole[:-1]), 0])
        columns = np.empty(len(whole.column_slots), np.uint32)
        new_slots = np.zeros(len(whole.slot_features), np.uint32)
        n_columns, n_entries, first_sparse, n_slots = _narrow(
            whole, is_chosen, room, columns, new_slots
        )
        layout = FeatureLayout(
            room.features,
            room.column_slots[:n_columns],
            room.slots[:n_entries],
            room.slot_features[:n_slots],
            first_sparse,
        )
        if n_columns > self._dense.shape[1]:
            width = min(-(-n_columns // _WIDTH_STEP) * _WIDTH_STEP, len(columns))
            self._dense = np.zeros((len(self._dense), width), np.uint8)
        if n_columns:
            self._threads.over_rows(
                lambda a, b: _gather(
                    self._rows.dense, row_indices[a:b], columns[:n_columns], self._dense
                ),
                len(row_indices),
                cost=1 + n_columns // 16,
            )
        if not layout.has_sparse:
            return layout, BinnedRows(self._dense, self._starts[:0], self._slots[:0])
        _filter_lists(self._rows, row_indices, new_slots, self._starts, self._slots)
        return layout, BinnedRows(self._dense, self._starts, self._slots[: self._starts[-1]])


@kernel
def _narrow(
    whole: FeatureLayout, is_chosen: Array, out: FeatureLayout, columns: Array, new_slots: Array
) -> tuple[int, int, int, int]:
    """Lay the features of `is_chosen` (features,) out again, in arrays as long as the `whole`'s.

    `columns` takes the old number of each new column, and `new_slots` the new number of each old
    slot that is kept. Returns the new counts: columns, entries, dense slots and all slots.
    """
    columns[:] = 0
    for index in range(len(is_chosen)):
        if is_chosen[index] and whole.features[index].column >= 0:
            columns[whole.features[index].column] = 1
    n_columns, n_slots = 0, TOTAL_SLOT + 1
    for column in range(len(columns)):
        is_kept, columns[column] = columns[column], n_columns
        if is_kept:  # with the whole of a bundle, whose other features are just never read
            is_last = column + 1 == len(columns)
            end = whole.first_sparse_slot if is_last else whole.column_slots[column + 1]
            out.column_slots[n_columns] = n_slots
            n_columns, n_slots = n_columns + 1, n_slots + end - whole.column_slots[column]
    first_sparse, n_entries = n_slots, 1
    out.slots[0] = TOTAL_SLOT
    out.slot_features[:n_slots] = 0
    for index in range(len(is_chosen)):
        out.features[index] = whole.features[index]
        old, new = whole.features[index], out.features[index]
        if not is_chosen[index] or old.column == UNUSED:
            new.column = UNUSED
            continue
        if old.column == SPARSE:
            new.first_slot, n_slots = n_slots, n_slots + old.missing_bin + 1
        else:
            new.column = columns[old.column]
            new.first_slot = out.column_slots[new.column] + old.first_byte
        for found in range(old.missing_bin + 1):
            slot = new.first_slot + found
            out.slots[n_entries] = new_slots[old.first_slot + found] = slot
            out.slot_features[slot] = index
            n_entries += 1
    for index in range(len(is_chosen)):
        if out.features[index].column >= 0:
            columns[out.features[index].column] = whole.features[index].column
    return n_columns, n_entries, first_sparse, n_slots


@kernel
def _gather(dense: Array, row_indices: RowIndices, columns: Array, out: Array) -> None:
    """Copy some `columns` of `dense` (rows, all columns) to the same rows of `out`."""
    for position in range(len(row_indices)):
        ahead = np.int64(row_indices[min(position + 4, len(row_indices) - 1)]) * dense.shape[1]
        for cell in range(ahead, ahead + dense.shape[1], _CACHE_LINE):
            simd.prefetch(dense, cell)
        source, target = dense[row_indices[position]], out[row_indices[position]]
        for i in range(np.uint64(len(columns))):
            target[i] = source[columns[i]]


@kernel
def _filter_lists(
    rows: BinnedRows, row_indices: RowIndices, new_slots: Array, starts: Array, slots: Array
) -> None:
    """Write the rising `row_indices`' lists with their `new_slots`, less those that are 0."""
    count, position = np.uint64(0), 0
    for row in range(len(starts) - 1):
        starts[row] = count
        if position < len(row_indices) and row_indices[position] == row:
            position += 1
            for i in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                slots[count] = new_slots[rows.slots[i]]
                count += np.uint64(slots[count] != 0)
    starts[-1] = count
