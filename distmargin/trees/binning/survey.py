"""The first pass over the rows: each row's hash, and each column's range."""

import functools
from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.comm.collective import Collective
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.data import strided
from distmargin.data.shard import Shard
from distmargin.data.table import Chunk, Entries, StridedTable, batches_of, hash_cell, hash_rows

_LANES = 8


@dataclass(frozen=True)
class Survey:
    """Exact facts on every column over all ranks, and the hashes of this rank's rows."""

    hashes: Array
    nonzeros: Array  # missing cells count
    lowest: Array  # of the numbers other than zero; infinite if there are none
    highest: Array
    has_missing: Array
    n_rows: int


def survey(shard: Shard, collective: Collective, threads: Threads) -> Survey:
    """Read every row once. Every rank must call this."""
    hashes, n_features = np.zeros(len(shard.labels), np.uint64), shard.schema.n_features
    all_counts = np.zeros((threads.count, n_features), np.int64)
    all_peaks = np.full((threads.count, n_features, 3), -np.inf)

    def read(chunks: list[Chunk], thread: int) -> None:
        counts, peaks = all_counts[thread], all_peaks[thread]
        vectors = simd.zeros(strided.BLOCK_ROWS // _LANES, np.float64, _LANES)
        for chunk in chunks[thread :: threads.count]:
            if isinstance(chunk.table, StridedTable):
                source = chunk.table.describe(), chunk.start, vectors.view(np.float64), vectors
                _survey_columns(*source, hashes[chunk.rows], counts, peaks)
            else:
                hash_rows(entries := chunk.entries(), hashes[chunk.rows])
                _summarize(entries, counts, peaks)

    for chunks in batches_of(shard.tables):
        threads.run(functools.partial(read, chunks))
    nonzeros = collective.allreduce(all_counts.sum(axis=0))
    negated_lowest, highest, missing = collective.allreduce(all_peaks.max(axis=0), "max").T
    return Survey(hashes, nonzeros, -negated_lowest, highest, missing > 0, shard.total_rows)


@kernel
def _summarize(entries: Entries, counts: Array, peaks: Array) -> None:
    """Add cells to `counts` (features,) and `peaks` (features, 3): -lowest, highest, missing."""
    for i in range(len(entries.values)):
        feature, value = np.uint64(entries.features[i]), entries.values[i]
        counts[feature] += 1
        if -value > peaks[feature, 0]:
            peaks[feature, 0] = -value
        if value > peaks[feature, 1]:
            peaks[feature, 1] = value
        if np.isnan(value):
            peaks[feature, 2] = 1


@kernel
def _survey_columns(
    columns: Array,
    first_row: int,
    values: Array,
    vectors: Array,
    hashes: Array,
    counts: Array,
    peaks: Array,
) -> None:
    """`hash_rows` and `_summarize`, a block of each column at a time. `vectors` views `values`."""
    for done in range(0, len(hashes), len(values)):
        sums = hashes[done : done + len(values)]
        for feature in range(len(columns)):
            strided.read(columns[feature], first_row + done, values[: len(sums)])
            n_nonzero, n_missing = 0, 0
            for i in range(len(sums)):
                value = values[i]
                sums[i] += hash_cell(value, feature) if value != 0 else np.uint64(0)
                n_nonzero += value != 0
                n_missing += np.isnan(value)
                values[i] = value if value != 0 else np.nan  # which no comparison below prefers
            for i in range(len(sums), len(values)):
                values[i] = np.nan
            lowest, highest = simd.zero(vectors) + np.inf, simd.zero(vectors) - np.inf
            for i in range(len(vectors)):
                lowest = simd.minimum(simd.load(vectors, i), lowest)
                highest = simd.maximum(simd.load(vectors, i), highest)
            counts[feature] += n_nonzero
            peaks[feature, 0] = max(peaks[feature, 0], simd.largest(0.0 - lowest))
            peaks[feature, 1] = max(peaks[feature, 1], simd.largest(highest))
            if n_missing:
                peaks[feature, 2] = 1
