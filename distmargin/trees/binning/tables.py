"""Turning tables into binned rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.comm.collective import Collective
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.data import strided
from distmargin.data.table import Chunk, Entries, StridedTable, Table, batches_of
from distmargin.trees.binning.edges import Bins
from distmargin.trees.binning.layout import SPARSE, FeatureLayout, bin_of, find_bins_of, make_layout
from distmargin.trees.binning.rows import BinnedRows, join_lists

_PADDING = 16  # a cache line: columns a power of two apart would compete for a few cache sets


class _Block(NamedTuple):
    """Room to bin a few rows of every column."""

    values: Array  # float64 (rows,)
    found: Array  # uint32 (rows,)
    stage: Array  # uint32 (columns, rows and padding)


def bin_rows(
    tables: Sequence[Table], bins: Bins, layout: FeatureLayout, threads: Threads
) -> BinnedRows:
    """Bin rows under a layout without bundles."""
    return _bin(tables, bins, layout, threads)[0]


def bin_and_bundle(
    tables: Sequence[Table],
    bins: Bins,
    groups: tuple[list[list[int]], list[int]],
    collective: Collective,
    threads: Threads,
) -> tuple[BinnedRows, FeatureLayout]:
    """Bin rows, verifying the proposed bundles on all of them. Every rank must call this."""
    columns, listed = groups
    while True:
        layout = make_layout(bins, columns, listed)
        rows, clashes = _bin(tables, bins, layout, threads)
        evicted = set(np.flatnonzero(collective.allreduce(clashes, "max")).tolist())
        if not evicted:
            return rows, layout
        # Every clash evicts the later feature, so the second pass finds none.
        columns = [[f for f in group if f not in evicted] for group in columns]
        listed = [*listed, *evicted]


def _bin(
    tables: Sequence[Table], bins: Bins, layout: FeatureLayout, threads: Threads
) -> tuple[BinnedRows, Array]:
    features = layout.features
    alone = features[(features["column"] >= 0) & (features["first_byte"] == 0)]
    zero_row = np.zeros(len(layout.column_slots), np.uint8)
    zero_row[alone["column"]] = alone["zero_bin"]
    dense = np.empty((sum(table.n_rows for table in tables), len(zero_row)), np.uint8)
    clashes = np.zeros(len(features), np.bool_)

    def fill(chunk: Chunk) -> BinnedRows:
        chunk = chunk.stored()
        if isinstance(chunk.table, StridedTable) and not layout.has_sparse:
            stage = np.empty((len(zero_row), strided.BLOCK_ROWS + _PADDING), np.uint32)
            block = _Block(
                np.empty(strided.BLOCK_ROWS), np.empty(strided.BLOCK_ROWS, np.uint32), stage
            )
            source = chunk.table.describe(), chunk.start, bins.edges, bins.starts, features
            _bin_columns(*source, block, dense[chunk.rows], clashes)
            return BinnedRows(dense[chunk.rows], *join_lists([], has_sparse=False))
        entries = chunk.entries()
        out = BinnedRows(
            dense[chunk.rows],
            np.zeros(len(entries.starts), np.int64),
            np.empty(len(entries.values), np.uint32),
        )
        _bin_entries(entries, bins.edges, bins.starts, features, zero_row, out, clashes)
        starts = out.starts if layout.has_sparse else out.starts[:0].copy()
        return BinnedRows(out.dense, starts, out.slots[: out.starts[-1]].copy())

    blocks = [block for chunks in batches_of(tables) for block in threads.map(fill, chunks)]
    return BinnedRows(dense, *join_lists(blocks, layout.has_sparse)), clashes


@kernel
def _bin_columns(
    columns: Array,
    first_row: int,
    edges: Array,
    edge_starts: Array,
    features: Array,
    block: _Block,
    out: Array,
    clashes: Array,
) -> None:
    """`_bin_entries` for a block of each described column at a time, in loops that vectorise.

    `out` (rows, columns) takes the rows from `first_row` on.
    """
    values, found, stage = block
    for done in range(0, len(out), len(values)):
        n_rows = min(len(values), len(out) - done)
        for column in range(len(stage)):
            for i in range(n_rows):
                stage[column, i] = 0
        for index in range(len(features)):
            feature = features[index]
            if feature.column < 0:
                continue
            strided.read(columns[index], first_row + done, values[:n_rows])
            own_edges, stored = (
                edges[edge_starts[index] : edge_starts[index + 1]],
                stage[feature.column],
            )
            if feature.first_byte == 0:
                find_bins_of(values[:n_rows], own_edges, feature.categorical, stored)
                continue
            find_bins_of(values[:n_rows], own_edges, feature.categorical, found)
            zero_bin, first_byte = np.uint32(feature.zero_bin), np.uint32(feature.first_byte)
            has_clashed = False
            for i in range(n_rows):
                has_clashed |= (found[i] != zero_bin) & (stored[i] != 0)
                stored[i] = simd.select(
                    found[i] != zero_bin, np.uint32(first_byte + found[i]), stored[i]
                )
            if has_clashed:
                clashes[index] = True
        for i in range(n_rows):
            row = out[done + i]
            for column in range(len(stage)):
                row[column] = stage[column, i]


@kernel
def _bin_entries(
    entries: Entries,
    edges: Array,
    edge_starts: Array,
    features: Array,
    zero_row: Array,
    out: BinnedRows,
    clashes: Array,
) -> None:
    """Write rows of cells to `out`, whose dense bytes start as `zero_row` (columns,).

    `clashes` (features,) marks those that met another feature of their bundle in a row.
    """
    listed = 0
    for row in range(len(out.dense)):
        for column in range(len(zero_row)):
            out.dense[row, column] = zero_row[column]
        for i in range(np.uint64(entries.starts[row]), np.uint64(entries.starts[row + 1])):
            index = np.uint64(entries.features[i])
            feature = features[index]
            if feature.column < SPARSE:
                continue
            count, start = feature.missing_bin - 1, edge_starts[index]
            found = bin_of(entries.values[i], edges, start, count, feature.categorical)
            if feature.column == SPARSE:
                out.slots[listed] = feature.first_slot + found
                listed += found != feature.zero_bin
            elif feature.first_byte == 0:
                out.dense[row, np.uint64(feature.column)] = found
            elif found != feature.zero_bin:
                if out.dense[row, np.uint64(feature.column)]:
                    clashes[index] = True
                out.dense[row, np.uint64(feature.column)] = feature.first_byte + found
        out.starts[row + 1] = listed
