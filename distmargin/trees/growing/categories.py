"""Splitting a categorical feature."""

from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute import blocks, simd
from distmargin.compute.jit.kernel import inline
from distmargin.compute.simd import Vector
from distmargin.trees.arrays import Vectors
from distmargin.trees.growing.cuts import NO_ENTRY, OrderedBins, SplitParams, best_cut, squares
from distmargin.trees.growing.scratch import BINS, Scratch

_POWER_ITERATIONS = 3
FREE_CATEGORIES = 8
_MEAN, _DIRECTION, _UNIT = range(3)  # of the scratch's axes


@inline
def split_categories(
    params: SplitParams,
    scratch: Scratch,
    count: int,
    total: Vectors,
    best: float,
    feature: Any,
    node: Any,
) -> float:
    """Cut the `count` bins of `scratch.feature` in their order along their principal component.

    This is exact for two classes (Coppersmith, Hong and Hosking, "Partitioning nominal attributes
    in decision trees"). Missing is one more category; absent ones follow the heavier child. The
    split goes to `node` if it scores above `best`, and the best score is returned.
    """
    bins, keys, ranking = scratch.feature, scratch.keys, scratch.ranking
    if not _project(params, bins.sums, count, total, scratch.axes, keys):
        return best
    for i in range(count):
        place = i
        while place > 0 and keys[ranking[place - 1]] > keys[i]:
            ranking[place] = ranking[place - 1]
            place -= 1
        ranking[place] = i
    for i in range(count):
        blocks.copy(bins.sums, ranking[i], bins.sums, BINS + i)
    # Sorting many categories finds a gain in pure noise, about equal for each, so each pays a fee.
    fee = params.category_fee * max(count - FREE_CATEGORIES, 0)
    ordered = OrderedBins(bins.sums, np.int64(BINS), BINS + count - 1, np.int64(NO_ENTRY))
    score, cut, left_is_heavier = best_cut(params, ordered, total, best + fee, scratch.running)
    if cut != NO_ENTRY:
        best, node.left_is_heavier = score - fee, left_is_heavier
        for word in range(4):
            node.categories[word] = ~np.uint64(0) if left_is_heavier else np.uint64(0)
        for i in range(count):
            if (BINS + i <= cut) != left_is_heavier:
                found = np.uint64(np.int64(bins.slots[ranking[i]]) - feature.first_slot)
                node.categories[found >> np.uint64(6)] ^= np.uint64(1) << (found & np.uint64(63))
    return best


@inline
def _project(
    params: SplitParams, sums: Vectors, count: int, total: Vectors, axes: Vectors, keys: Array
) -> bool:
    """Set `keys` (count,) to each category's mean along the first principal component, if any."""
    n_blocks = blocks.count(sums)
    for block in range(n_blocks):
        floats = simd.convert(blocks.load(total, 0, block), np.float64)
        blocks.store(axes, _MEAN, block, floats / blocks.last(total, 0))
    farthest, longest = NO_ENTRY, 0.0
    for i in range(count):
        length = 0.0
        for block in range(n_blocks):
            deviation = _deviation(sums, i, block, axes)
            length += simd.total(deviation * deviation)
        if length / _divisor(params, sums, i) > longest * params.tie_factor:
            farthest, longest = i, length / _divisor(params, sums, i)
    if farthest == NO_ENTRY:
        return False
    for block in range(n_blocks):
        blocks.store(axes, _DIRECTION, block, _deviation(sums, farthest, block, axes))
    for _ in range(_POWER_ITERATIONS):
        length = np.sqrt(squares(axes, _DIRECTION))
        if length == 0:
            return False
        for block in range(n_blocks):
            blocks.store(axes, _UNIT, block, blocks.load(axes, _DIRECTION, block) / length)
        for i in range(count):
            key = 0.0
            for block in range(n_blocks):
                key += simd.total(
                    _deviation(sums, i, block, axes) * blocks.load(axes, _UNIT, block)
                )
            keys[i] = key / _divisor(params, sums, i)
        for block in range(n_blocks):
            direction = simd.zero(axes)
            for i in range(count):
                direction += _deviation(sums, i, block, axes) * keys[i]
            blocks.store(axes, _DIRECTION, block, direction)
    return True


@inline
def _deviation(sums: Vectors, entry: int, block: int, axes: Vectors) -> Vector:
    """One block of how far a category's sums are from the node's mean."""
    floats = simd.convert(blocks.load(sums, entry, block), np.float64)
    expected = blocks.load(axes, _MEAN, block) * blocks.last(sums, entry)
    return blocks.without_last(sums, block, floats - expected)


@inline
def _divisor(params: SplitParams, sums: Vectors, entry: int) -> float:
    """A category's weight, as it divides a score."""
    return float(max(blocks.last(sums, entry) + params.l2, 1.0))
