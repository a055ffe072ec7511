"""Finding a node's best split from its histogram."""

from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute import blocks, simd
from distmargin.compute.hashing import is_drawn
from distmargin.compute.jit.kernel import inline, subroutine
from distmargin.trees.arrays import (
    Vectors,
)
from distmargin.trees.binning.layout import SPARSE, FeatureLayout
from distmargin.trees.growing.categories import split_categories
from distmargin.trees.growing.cuts import NO_ENTRY, OrderedBins, SplitParams, best_cut, squares
from distmargin.trees.growing.histograms import SparseHistograms
from distmargin.trees.growing.monotonic import best_monotonic_cut
from distmargin.trees.growing.scratch import Scratch


@subroutine
def find_split(
    layout: FeatureLayout,
    params: SplitParams,
    histograms: SparseHistograms,
    node: Any,
    scratch: Scratch,
) -> None:
    """Write the best split of `node.histogram` to the node; its gain is 0 if it has none."""
    total = histograms.sums[node.histogram :]
    node.gain = 0.0
    if node.depth >= params.max_depth or blocks.last(total, 0) < 2 * params.min_leaf_weight:
        return
    own_score = squares(total, 0) / (blocks.last(total, 0) + params.l2)
    best = own_score
    end = node.histogram + node.histogram_size
    # Features that were not drawn get a turn only if no drawn one can split the node.
    draws = params.feature_fraction < 1
    for turn in range(1 + draws):
        entry = node.histogram + 1
        while entry < end:
            index = layout.slot_features[histograms.slots[entry]]
            feature = layout.features[index]
            if draws and is_drawn(node.key, index, params.feature_fraction) == (turn == 1):
                while entry < end and layout.slot_features[histograms.slots[entry]] == index:
                    entry += 1
                continue
            if feature.categorical or feature.first_byte or feature.column == SPARSE:
                entry, count = _copy_feature(
                    histograms, entry, end, feature, total, scratch.feature
                )
                bins = scratch.feature
            else:  # every occupied bin is listed, so they can be read where they lie
                count = _count_bins(histograms.slots[entry:end], feature)
                bins = SparseHistograms(histograms.slots[entry:], histograms.sums[entry:])
                entry += count
            if count < 2:
                continue
            if feature.categorical:
                score = split_categories(params, scratch, count, total, best, feature, node)
            else:
                direction = params.directions[index] if len(params.directions) else 0
                score = _split_numbers(
                    params, bins, count, total, best, feature, direction, node, scratch.running
                )
            if score > best:
                best = score
                node.feature = index
        if best > own_score:
            # Rounded to float32, so that gains which are equal in exact arithmetic tie.
            node.gain = best - own_score
            return


@inline
def _count_bins(slots: Array, feature: Any) -> int:
    """How many of the first slots are this feature's, by a search without branches."""
    low, length = np.uint64(0), np.uint64(min(len(slots), feature.missing_bin + 1))
    while length > 1:
        half = length >> np.uint64(1)
        found = np.uint64(np.int64(slots[low + half]) - feature.first_slot)
        low = simd.select(found <= np.uint64(feature.missing_bin), low + half, low)
        length -= half
    return int(np.int64(low)) + 1


@inline
def _copy_feature(
    histograms: SparseHistograms,
    entry: int,
    end: int,
    feature: Any,
    total: Vectors,
    out: SparseHistograms,
) -> tuple[int, int]:
    """Copy a feature's occupied bins, the implied one too. Returns the next entry and the count."""
    first, n_below, zero_slot = entry, 0, feature.first_slot + feature.zero_bin
    while entry < end:
        slot = histograms.slots[np.uint64(entry)]
        if np.uint64(np.int64(slot) - feature.first_slot) > np.uint64(feature.missing_bin):
            break
        n_below += slot <= zero_slot
        entry += 1
    has_implied = False
    for block in range(blocks.count(total)):
        implied = blocks.load(total, 0, block)
        for i in range(first, entry):
            implied -= blocks.load(histograms.sums, i, block)
        blocks.store(out.sums, n_below, block, implied)
        has_implied |= simd.any_nonzero(implied)
    out.slots[np.uint64(n_below)] = zero_slot
    for i in range(entry - first):
        place = np.uint64(i + (has_implied & (i >= n_below)))
        out.slots[place] = histograms.slots[np.uint64(first + i)]
        blocks.copy(histograms.sums, first + i, out.sums, place)
    return entry, entry - first + has_implied


@inline
def _split_numbers(
    params: SplitParams,
    bins: SparseHistograms,
    count: int,
    total: Vectors,
    best: float,
    feature: Any,
    direction: int,
    node: Any,
    running: Vectors,
) -> float:
    """Write a threshold to `node` if one scores above `best`, and return the best score."""
    has_missing = bins.slots[count - 1] == feature.first_slot + feature.missing_bin
    for missing_left in range(1 + has_missing):
        ordered = OrderedBins(
            bins.sums,
            np.int64(0),
            count - 1 - missing_left,
            count - 1 if missing_left else NO_ENTRY,
        )
        if direction:
            free_cut = count - 2 if has_missing else NO_ENTRY
            found = best_monotonic_cut(params, ordered, total, best, direction, free_cut)
        else:
            found = best_cut(params, ordered, total, best, running)
        best, cut, left_is_heavier = found
        if cut != NO_ENTRY:
            below = np.int64(bins.slots[cut]) - feature.first_slot
            above = np.int64(bins.slots[cut + 1]) - feature.first_slot
            # Halfway through the bins that this node leaves empty, as an exact tree would cut.
            node.threshold = above - 1 if above == feature.missing_bin else (below + above - 1) // 2
            node.missing_left = missing_left == 1 if has_missing else left_is_heavier
            node.left_is_heavier = left_is_heavier
    return best
