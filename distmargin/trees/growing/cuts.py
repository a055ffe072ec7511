"""The best place to cut a sequence of bins in two.

A node scores `sum of its lanes' squares / (weight + l2)`, and a split gains what its children
score above their parent. With class weights in the lanes that is weighted Gini, and with
gradients it is weighted least squares.

With divisors a + b = S, the children's score |L|²/a + |T - L|²/b is |T|²/S + |L - aT/S|² S/(ab).
That takes one sum of squares for each cut.
"""

from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import blocks, simd
from distmargin.compute.jit.kernel import inline, subroutine
from distmargin.compute.simd import Vector
from distmargin.trees.arrays import Vectors

NO_ENTRY = -1


class SplitParams(NamedTuple):
    """What a split must satisfy. Weights are in the histograms' integer units."""

    l2: float
    min_leaf_weight: float
    max_depth: int
    feature_fraction: float
    # A score must beat the best so far by this factor, so that rounding never decides a tie: the
    # first feature and the lowest threshold win it.
    tie_factor: float
    directions: Array  # int8 (features,): the sign of each monotonic constraint; empty if none
    category_fee: (
        float  # the gain that a split on a set forgoes for each category past the free ones
    )


class OrderedBins(NamedTuple):
    """The entries `start` to `stop` of `sums` may each be the last on the left."""

    sums: Vectors
    start: Any
    stop: Any
    always_left: Any  # one more entry, or NO_ENTRY


@inline
def squares(sums: Vectors, entry: Any) -> float:
    """The sum of squares of an entry's lanes, but for the weight's."""
    total = 0.0
    for block in range(blocks.count(sums)):
        floats = simd.convert(blocks.load(sums, entry, block), np.float64)
        total += simd.total(blocks.without_last(sums, block, floats * floats))
    return total


@inline
def best_cut(
    params: SplitParams, bins: OrderedBins, total: Vectors, best: float, running: Vectors
) -> tuple[float, int, bool]:
    """Look for a cut that scores above `best`. The node's sums are the first entry of `total`.

    Returns the best score, the last entry on its left (or NO_ENTRY), and if its left is heavier.
    """
    if total.ndim == 1:
        return _best_cut_of_vectors(params, bins, simd.load(total, 0), best)
    return _best_cut_of_blocks(params, bins, total, best, running)


@subroutine
def _best_cut_of_blocks(
    params: SplitParams, bins: OrderedBins, total: Vectors, best: float, left: Vectors
) -> tuple[float, int, bool]:
    """`best_cut` with the left side's sums in `left` (1, blocks)."""
    sums, start, stop, always_left = bins
    for block in range(blocks.count(sums)):
        first = simd.zero(sums) if always_left < 0 else blocks.load(sums, always_left, block)
        blocks.store(left, 0, block, first)
    weight = blocks.last(total, 0)
    both = weight + 2 * params.l2
    floor, cut, left_is_heavier = squares(total, 0) / both, NO_ENTRY, False
    for i in range(start, stop):
        near_weight = blocks.last(left, 0) + blocks.last(sums, i)
        share = (near_weight + params.l2) / both
        spreads = simd.convert(simd.zero(sums), np.float64)
        for block in range(blocks.count(sums)):
            near = blocks.load(left, 0, block) + blocks.load(sums, i, block)
            blocks.store(left, 0, block, near)
            expected = simd.convert(blocks.load(total, 0, block), np.float64) * share
            deviation = blocks.without_last(sums, block, simd.convert(near, np.float64) - expected)
            spreads += deviation * deviation
        far_weight = weight - near_weight
        score = floor + simd.total(spreads) / (share * (far_weight + params.l2))
        if (
            score > best * params.tie_factor
            and min(near_weight, far_weight) >= params.min_leaf_weight
        ):
            best, cut, left_is_heavier = score, i, near_weight >= far_weight
    return best, cut, left_is_heavier


@inline
def _best_cut_of_vectors(
    params: SplitParams, bins: OrderedBins, total: Vector, best: float
) -> tuple[float, int, bool]:
    """`best_cut` in registers. Only cuts that may be an improvement pay for a division."""
    sums, start, stop, always_left = bins
    left = simd.zero(sums) if always_left < 0 else simd.load(sums, always_left)
    floats = simd.convert(total, np.float64)
    both = simd.last(floats) + 2 * params.l2
    floor = simd.total(simd.with_last(floats * floats, 0.0)) / both
    mean = simd.with_last(floats / both, 1.0)
    l2 = simd.with_last(floats * 0.0, params.l2)
    bar, cut, left_is_heavier = (best * params.tie_factor - floor) / both, NO_ENTRY, False
    first = start
    while True:
        first, left = _skip(sums, first, stop, left, l2, mean, both, bar)
        for i in range(first, min(first + 4, stop)):
            left += simd.load(sums, i)
            near = simd.convert(left, np.float64) + l2
            near_weight, far_weight = simd.last(left), simd.last(total - left)
            divisors = simd.last(near) * (far_weight + params.l2)
            score = floor + simd.total(_terms(near, mean)) * both / divisors
            is_allowed = min(near_weight, far_weight) >= params.min_leaf_weight
            improves = is_allowed & (score > best * params.tie_factor)
            best, cut = simd.select(improves, score, best), simd.select(improves, i, cut)
            left_is_heavier = simd.select(improves, near_weight >= far_weight, left_is_heavier)
        first += 4
        if first >= stop:
            return best, cut, left_is_heavier
        bar = (best * params.tie_factor - floor) / both


@inline
def _skip(
    sums: Vectors,
    first: int,
    stop: int,
    left: Vector,
    l2: Vector,
    mean: Vector,
    both: float,
    bar: float,
) -> tuple[int, Vector]:
    """Pass over cuts, four at a time, while none can clear the bar. Few do."""
    while first < stop:
        a = left + simd.load(sums, first)
        b = a + simd.load(sums, first + 1)  # histograms have spare entries at their end
        c = b + simd.load(sums, first + 2)
        d = c + simd.load(sums, first + 3)
        w, x = simd.convert(a, np.float64) + l2, simd.convert(b, np.float64) + l2
        y, z = simd.convert(c, np.float64) + l2, simd.convert(d, np.float64) + l2
        spreads = simd.totals((_terms(w, mean), _terms(x, mean), _terms(y, mean), _terms(z, mean)))
        divisors = simd.lasts((w, x, y, z))
        if simd.first_above(spreads, bar * (divisors * (both - divisors))) < min(stop - first, 4):
            break
        first, left = first + 4, d
    return first, left


@inline
def _terms(near: Vector, mean: Vector) -> Vector:
    """The squares of L - aT/S, whose last lane is zero."""
    deviation = near - mean * simd.last(near)
    return deviation * deviation
