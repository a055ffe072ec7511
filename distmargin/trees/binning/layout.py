"""Where each feature's bins are stored in a row, and where they are summed in a histogram.

A feature has a byte column to itself, shares one with features that are never non-zero in the
same row (a bundle), or lives in the rows' sparse lists. In the last two cases the bin that holds
zero is implied. Splits always name features, so the layout changes the speed but never a tree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.comm.collective import Collective
from distmargin.compute.jit.kernel import inline, kernel, subroutine
from distmargin.trees.binning.edges import Bins
from distmargin.trees.binning.survey import Survey

SPARSE, UNUSED = -1, -2
TOTAL_SLOT = 0  # every row adds to it

FEATURE = np.dtype(
    [
        ("column", np.int32),  # or SPARSE, or UNUSED
        ("first_slot", np.int32),  # of its bin 0 in a histogram
        ("first_byte", np.int32),  # of its bin 0 in its column; above 0 only in a bundle
        ("zero_bin", np.int32),
        ("missing_bin", np.int32),
        ("categorical", np.bool_),
    ],
    align=True,
)

_MIN_DENSE_SHARE = 1 / 8  # of non-zero rows; below it, a list entry is cheaper than a column
_MIN_SPARSE_GROUPS = 8  # fewer columns cost less than every row's list would
_MAX_BUNDLE_CANDIDATES = 256  # keeps the table of conflicts small


class FeatureLayout(NamedTuple):
    features: Array  # of FEATURE
    column_slots: Array  # the slot of each column's byte 0
    slots: Array  # all that can hold a sum: the total's, then feature after feature
    slot_features: Array  # the feature of each slot
    first_sparse_slot: int

    @property
    def has_sparse(self) -> bool:
        return self.first_sparse_slot < len(self.slot_features)


def make_layout(
    bins: Bins, columns: Sequence[Sequence[int]], listed: Sequence[int]
) -> FeatureLayout:
    """Store each group of `columns` in one byte, and the `listed` features in sparse lists."""
    features = np.zeros(len(bins.categorical), FEATURE)
    features["column"] = UNUSED
    features["categorical"] = bins.categorical
    features["missing_bin"] = np.diff(bins.starts) + 1
    _find_zero_bins(bins.edges, bins.starts, features)
    widths = features["missing_bin"].astype(np.int64) + 1

    column_slots, next_slot = [], TOTAL_SLOT + 1
    for column, group in enumerate(map(list, columns)):
        ends = np.cumsum(widths[group]) + (len(group) > 1)  # byte 0 of a bundle: all are zero
        features["column"][group] = column
        features["first_byte"][group] = ends - widths[group]
        features["first_slot"][group] = next_slot + ends - widths[group]
        column_slots.append(next_slot)
        next_slot += int(ends[-1])
    rest = np.sort(np.asarray(listed, np.int64))
    features["column"][rest] = SPARSE
    features["first_slot"][rest] = next_slot + np.cumsum(widths[rest]) - widths[rest]

    used = np.flatnonzero(features["column"] != UNUSED)
    owners = np.repeat(used, widths[used])
    own_bins = np.arange(len(owners)) - np.repeat(
        np.cumsum(widths[used]) - widths[used], widths[used]
    )
    slots = features["first_slot"][owners] + own_bins
    slot_features = np.zeros(next_slot + widths[rest].sum(), np.int32)
    slot_features[slots] = owners
    return FeatureLayout(
        features,
        np.array(column_slots, np.uint32),
        np.append(TOTAL_SLOT, slots).astype(np.uint32),
        slot_features,
        next_slot,
    )


def plain_layout(bins: Bins, features: Array, is_sparse: bool) -> FeatureLayout:
    """A layout of `features` that holds any rows, since it bundles nothing."""
    if is_sparse and len(features) > _MAX_BUNDLE_CANDIDATES:
        return make_layout(bins, [], features.tolist())
    return make_layout(bins, [[feature] for feature in features.tolist()], [])


def propose_groups(
    bins: Bins,
    facts: Survey,
    sampled: sparse.csc_array,
    required: Array,
    collective: Collective,
) -> tuple[list[list[int]], list[int]]:
    """Arguments for `make_layout`, with bundles that are exclusive at least in the sample.

    Constant features are left out, unless `required`. Every rank must call this.
    """
    n_rows, counts, widths = facts.n_rows, facts.nonzeros, np.diff(bins.starts) + 2
    usable = np.union1d(np.flatnonzero((widths > 2) | facts.has_missing), required)
    usable = usable[np.argsort(-counts[usable], kind="stable")]
    candidates = usable[counts[usable] < 0.75 * n_rows][:_MAX_BUNDLE_CANDIDATES]
    leaders = np.arange(len(candidates))
    if len(candidates) > 1:  # so that dense data compiles neither kernel
        present = np.zeros((len(candidates), sampled.shape[0] // 64 + 1), np.uint64)
        conflicts = np.zeros((len(candidates), len(candidates)), np.bool_)
        _find_conflicts(sampled.indptr, sampled.indices, candidates, present, conflicts)
        conflicts = collective.allreduce(conflicts, "max")
        _bundle(conflicts, widths[candidates], counts[candidates], n_rows, leaders)

    groups = [candidates[leaders == leader].tolist() for leader in np.unique(leaders)]
    alone = np.setdiff1d(usable, candidates)
    least = _MIN_DENSE_SHARE * n_rows
    dense = [group for group in groups if counts[group].sum() >= least]
    rare = [group for group in groups if counts[group].sum() < least]
    dense += [[feature] for feature in alone[counts[alone] >= least].tolist()]
    alone = alone[counts[alone] < least]
    if len(rare) + len(alone) < max(_MIN_SPARSE_GROUPS, len(dense) // 2):
        return dense + rare + [[feature] for feature in alone.tolist()], []
    return dense, [feature for group in rare for feature in group] + alone.tolist()


@kernel
def _find_conflicts(
    starts: Array, rows: Array, candidates: Array, present: Array, conflicts: Array
) -> None:
    """Mark the pairs of CSC columns that share a row. `present` is room for their rows' bits."""
    for i in range(len(candidates)):
        for row in rows[starts[candidates[i]] : starts[candidates[i] + 1]]:
            present[i, row >> 6] |= np.uint64(1) << np.uint64(row & 63)
        for j in range(i):
            word = 0
            while word < present.shape[1] and not present[i, word] & present[j, word]:
                word += 1
            conflicts[i, j] = word < present.shape[1]


@kernel
def _bundle(conflicts: Array, widths: Array, counts: Array, n_rows: int, leaders: Array) -> None:
    """Put each candidate in the first bundle that takes it. A bundle's leader is its first.

    A leader's entries of `widths` and `counts` (candidates,) grow to be its bundle's.
    """
    for i in range(len(leaders)):
        leaders[i] = i
        for j in range(i):  # so that a leader speaks for its bundle
            conflicts[i, leaders[j]] |= conflicts[i, j]
        for j in range(i):
            fits = widths[i] + widths[j] < 256 and counts[i] + counts[j] <= n_rows
            if leaders[j] == j and fits and not conflicts[i, j]:
                leaders[i], widths[j], counts[j] = j, widths[i] + widths[j], counts[i] + counts[j]
                break


@inline
def bin_of(value: float, edges: Array, start: int, count: int, categorical: bool) -> int:
    """The bin of a value, given its feature's `count` edges from `edges[start]`."""
    if np.isnan(value):
        return count + 1
    if count == 0:
        return 0
    low, length = np.uint64(start), np.uint64(count)
    while length > 1:  # a binary search whose only branch is this predictable one
        half = length >> np.uint64(1)
        low = simd.select(edges[low + half - np.uint64(1)] < value, low + half, low)
        length -= half
    if categorical:
        return np.int64(low) - start if edges[low] == value else count  # type: ignore[return-value]
    return np.int64(low) - start + np.int64(edges[low] < value)  # type: ignore[return-value]


@subroutine
def find_bins_of(values: Array, edges: Array, categorical: bool, out: Array) -> None:
    """`bin_of` for many values, which take each step of the search together.

    `out` is uint32: choosing between bytes would compile to branches.
    """
    count = len(edges)
    if categorical or count == 0:
        for i in range(len(values)):
            out[i] = bin_of(values[i], edges, 0, count, categorical)
        return
    # The first step leaves a power of two of bins to choose from, and needs no look-up.
    half = 1
    while 2 * half <= count:
        half *= 2
    edge, upper = edges[half - 1], np.uint32(count + 1 - half)
    for i in range(len(values)):
        out[i] = upper * np.uint32(edge < values[i])
    while half > 1:
        half //= 2
        ahead, step = edges[half - 1 :], np.uint32(half)
        for i in range(len(values)):
            low = out[i]
            out[i] = simd.select(ahead[low] < values[i], np.uint32(low + step), low)
    for i in range(len(values)):
        out[i] = simd.select(np.isnan(values[i]), np.uint32(count + 1), out[i])


@kernel
def _find_zero_bins(edges: Array, starts: Array, features: Array) -> None:
    """Set `zero_bin` in `features`, from the `edges` and `starts` of their `Bins`."""
    for index in range(len(features)):
        feature = features[index]
        count = feature.missing_bin - 1
        feature.zero_bin = bin_of(0.0, edges, starts[index], count, feature.categorical)
