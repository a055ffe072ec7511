"""The rows and features that one tree may use, copied so that they lie together."""

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.compute.tiles import copy_bytes
from distmargin.trees.arrays import RowIndices
from distmargin.trees.binning.layout import SPARSE, TOTAL_SLOT, UNUSED, FeatureLayout
from distmargin.trees.binning.rows import BinnedRows, transpose

_CACHE_LINE = 64
_PREFETCH_BYTES = 1024
_BLOCK_BYTES = 2**18  # of rows, which are transposed while they are in the cache
_MAX_TRANSPOSED_BYTES = 2**25  # of all rows, if they are wide: then memory is dearer than the time


class Selector:
    """What `select` returns is valid until its next call."""

    def __init__(self, layout: FeatureLayout, rows: BinnedRows, threads: Threads) -> None:
        self._layout, self._rows, self._threads = layout, rows, threads
        # Room for all rows, twice. Pages that no selection reaches cost nothing.
        n_rows, width = rows.dense.shape
        self._dense, self._by_column = np.empty((2, (n_rows + 2 * _CACHE_LINE) * width), np.uint8)
        self._starts, self._slots = np.empty_like(rows.starts), np.empty(len(rows.slots) + 1, "u4")

    def select(
        self, row_indices: RowIndices, is_chosen: Array | None = None
    ) -> tuple[FeatureLayout, BinnedRows]:
        """Some rising rows with their transposed copy, and by default with all features."""
        source, n_rows = self._rows, len(row_indices)
        layout, columns, new_slots = self._narrowed(is_chosen)
        is_whole = is_chosen is None and n_rows == len(source.dense)
        if is_whole and len(columns) > _CACHE_LINE and source.dense.size > _MAX_TRANSPOSED_BYTES:
            return layout, source
        dense = source.dense if is_whole else _matrix(self._dense, n_rows, len(columns))
        # An odd number of cache lines keeps the columns from competing for a few cache sets.
        length = ((n_rows // _CACHE_LINE + 1) | 1) * _CACHE_LINE
        by_column = _matrix(self._by_column, len(columns), length)

        def copy(start: int, stop: int) -> None:
            step = (1 + _BLOCK_BYTES // _CACHE_LINE // len(columns)) * _CACHE_LINE
            for a in range(start, stop, step):
                b = min(a + step, stop)
                if not is_whole:
                    _gather(source.dense, row_indices[a:b], columns, dense[a:b])
                transpose(dense, a, b, by_column)

        if len(columns):
            self._threads.over_rows(copy, n_rows, cost=1 + len(columns) // 16)
        if is_whole:
            return layout, source._replace(by_column=by_column)
        starts = self._starts[: (n_rows + 1) * layout.has_sparse]
        count = (
            _filter_lists(source, row_indices, new_slots, starts, self._slots) if len(starts) else 0
        )
        return layout, BinnedRows(dense, starts, self._slots[:count], by_column)

    def _narrowed(self, is_chosen: Array | None) -> tuple[FeatureLayout, Array, Array]:
        """A layout, with the old number of each column and the new number of each old slot."""
        whole = self._layout
        columns = np.arange(len(whole.column_slots), dtype=np.uint32)
        if is_chosen is None:
            return whole, columns, np.arange(len(whole.slot_features), dtype=np.uint32)
        room = FeatureLayout._make([*map(np.empty_like, whole[:-1]), 0])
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
        return layout, columns[:n_columns], new_slots


def _matrix(room: Array, height: int, width: int) -> Array:
    return room[: height * width].reshape(height, width)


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
    """Fill `out` (listed rows, columns) with some rising `columns` of `dense`."""
    width = dense.shape[1]
    lead = 4 + _PREFETCH_BYTES // width
    for position in range(len(row_indices)):
        ahead = np.int64(row_indices[min(position + lead, len(row_indices) - 1)]) * width
        for cell in range(ahead, ahead + width, _CACHE_LINE):
            simd.prefetch(dense, cell)
        row = row_indices[position]
        if len(columns) == width:
            copy_bytes(dense, np.int64(row) * width, out, position * width, width)
            continue
        source, target = dense[row], out[position]
        for i in range(np.uint64(len(columns))):
            target[i] = source[columns[i]]


@kernel
def _filter_lists(
    rows: BinnedRows, row_indices: RowIndices, new_slots: Array, starts: Array, slots: Array
) -> int:
    """Write the listed rows' lists with their `new_slots`, less any that are 0, and count them."""
    count = np.uint64(0)
    for position in range(len(row_indices)):
        starts[position], row = count, row_indices[position]
        for i in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
            slots[count] = new_slots[rows.slots[i]]
            count += np.uint64(slots[count] != 0)
    starts[-1] = count
    return int(np.int64(count))
