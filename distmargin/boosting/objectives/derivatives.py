"""MarginBoost's state for each row: its m scores, and its loss's derivatives in fixed point.

With up to seven classes a row's statistic is its negative gradient, with half its summed curvature
in the last lane. With two, that takes the second class's lane, whose gradient mirrors the first.
With more, the gradient can be replaced by a few projections of it, which is a sketch.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.learners.sampling import count_losses, cutoff_for
from distmargin.boosting.objectives.objective import LeafSums
from distmargin.boosting.rows import RowSet
from distmargin.compute import blocks, simd
from distmargin.compute.exact import bucket_sums, power_of_two_above, round_buckets
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.simd import Vector
from distmargin.losses import relative
from distmargin.losses.relative import CURVATURE, GRADIENT, LEADS, RelativeLoss
from distmargin.trees.arrays import (
    Labels,
    LeafIndices,
    RowIndices,
    Vectors,
    VectorStatistics,
    Weights,
)

# A statistic is a 23-bit gradient times a 7-bit weight, so it fits int32, and whole-number weights
# up to 128 give exactly the sums of repeated rows.
GRADIENT_BITS, _WEIGHT_BITS = 23, 7
_SPARE_BITS = 3  # the most that the largest gradient may leave unused


class _RowState(NamedTuple):
    """Arrays with an entry for each row."""

    labels: Labels
    weights: Weights
    leaves: LeafIndices
    scores: Vectors  # float32 blocks, with a lane for each class
    statistics: VectorStatistics  # int32
    curvatures: Vectors  # int32; empty where they follow from the statistics, or are recomputed
    losses: Array  # float32


class _Loss(NamedTuple):
    function: RelativeLoss
    n_classes: int
    scale: float  # from a gradient to its integer


class RowDerivatives:
    """The `Derivatives` of a loss on relative margins."""

    dispersion = 1.0

    def __init__(
        self, rows: RowSet, leaves: LeafIndices, loss: RelativeLoss, lanes: int, share: float | None
    ) -> None:
        self._rows, self._loss, self._share = rows, loss, share
        n_rows, m = len(leaves), rows.n_classes
        self.width = lanes if m == 2 else blocks.width_for(m + 1)
        self._is_wide = self.width > blocks.MAX_VECTOR_LANES
        self._ratio = loss.curvature_per_gradient
        self.statistics = blocks.zeros(n_rows, np.int32, lanes)
        self.losses = np.empty(n_rows, np.float32)
        self._state = _RowState(
            rows.local.labels,
            rows.local.weights,
            leaves,
            blocks.zeros(n_rows, np.float32, self.width),
            self.statistics,
            blocks.zeros(0 if self._ratio or self._is_wide else n_rows, np.int32, self.width),
            self.losses,
        )
        if rows.local.offsets is not None:
            blocks.as_matrix(self._state.scores)[:, :m] = rows.local.offsets
        self._exponent = 2  # 2**exponent bounds every gradient
        self.cutoff = 0.0

    @property
    def unit(self) -> float:
        return 2.0 ** (self._exponent - GRADIENT_BITS - _WEIGHT_BITS)

    def advance(self, steps: Array, projections: Array) -> float:
        rows, draws = self._rows, self._share is not None
        padded, axes = (blocks.pad(each, np.float32, self.width) for each in (steps, projections))

        def differentiate(a: int, b: int) -> float:
            return _differentiate(self._scaled(), padded, axes, self._state, a, b, *self._room())

        def measure(a: int, b: int) -> tuple[float, Array, Array]:
            peak, losses, weights = differentiate(a, b), self.losses[a:b], rows.local.weights[a:b]
            masses = count_losses(losses, weights) if draws else np.zeros(0, np.int64)
            return peak, masses, bucket_sums(weights, losses)

        parts = rows.threads.over_rows(measure, len(self.losses), cost=self.width // 2)
        peaks, *counts = zip(*parts, strict=True)
        sums = [functools.reduce(np.add, each) for each in counts]
        peak, (masses, buckets) = rows.collective.max_and_sums(max(peaks), *sums)
        if self._share is not None:
            self.cutoff = cutoff_for(masses, self._share)
        # The pass needs a scale that only its own result decides. The last one usually serves.
        needed = power_of_two_above(max(peak, self.cutoff))
        if not 0 <= self._exponent - needed <= _SPARE_BITS:
            self._exponent, padded = needed + 1, padded[:0]
            rows.threads.over_rows(differentiate, len(self.losses), cost=self.width // 2)
        return round_buckets(buckets) / rows.total_weight

    def sum_by_leaf(self, n_leaves: int) -> LeafSums:
        local = self._recompute_sums(n_leaves) if self._is_wide else self._add_up(n_leaves)
        sums = self._rows.collective.allreduce(blocks.as_matrix(local)).reshape(n_leaves, 2, -1)
        if self.width == 2:
            sums[:, 0, 1], sums[:, 1, 1] = -sums[:, 0, 0], sums[:, 1, 0]
        return LeafSums(sums, self.unit, self.unit * (self._ratio or 1))

    def _add_up(self, n_leaves: int) -> Vectors:
        def sum_rows(a: int, b: int) -> Vectors:
            sums = blocks.zeros(2 * n_leaves, np.int64, self.width)
            _sum_stored(self._state, a, b, sums)
            return sums

        cost = max(self.width // 4, 1)
        first, *others = self._rows.threads.over_rows(sum_rows, len(self.losses), cost)
        for each in others:
            first["lanes"] += each["lanes"]
        return first

    def _recompute_sums(self, n_leaves: int) -> Vectors:
        """Leaf by leaf. Reading many classes' derivatives back would be slower."""
        sums = blocks.zeros(2 * n_leaves, np.int64, self.width)
        order, starts = np.empty(len(self.losses), np.uint32), np.zeros(n_leaves + 2, np.int64)
        _sort_by_leaf(self._state.leaves, starts, order)

        def sum_leaves(a: int, b: int) -> None:
            a, b = starts[starts[:-1].searchsorted([a, b])]  # so that threads share no leaf
            _sum_recomputed(self._scaled(), self._state, order[a:b], self._room()[0], sums)

        self._rows.threads.over_rows(sum_leaves, len(order), cost=self.width // 2)
        return sums

    def _scaled(self) -> _Loss:
        return _Loss(self._loss, self._rows.n_classes, 2.0 ** (GRADIENT_BITS - self._exponent))

    def _room(self) -> tuple[Vectors, Vectors]:
        """For one row's terms, and for its statistic before rounding."""
        (lanes,) = self.statistics.dtype["lanes"].shape
        return blocks.zeros(3, np.float32, self.width), simd.zeros(1, np.float32, lanes)


@kernel
def _differentiate(
    loss: _Loss,
    steps: Vectors,
    axes: Vectors,
    state: _RowState,
    start: int,
    stop: int,
    terms: Vectors,
    sketch: Vectors,
) -> float:
    """Add any `steps` (leaves,) to some rows' scores, then store their losses and derivatives.

    `axes` (lanes,) are the sketch's. Returns the largest gradient.
    """
    labels, weights, leaves, scores, statistics, curvatures, losses = state
    peak, n_blocks = np.float32(0), blocks.count(scores)
    for row in range(np.uint64(start), np.uint64(stop)):
        label, leaf = np.uint32(labels[row]), np.uint32(leaves[row])
        own_score = blocks.lane(scores, row, label)
        if len(steps):
            own_score += blocks.lane(steps, leaf, label)
        for block in range(n_blocks):
            some = blocks.load(scores, row, block)
            if len(steps):
                some += blocks.load(steps, leaf, block)
                blocks.store(scores, row, block, some)
            blocks.store(terms, LEADS, block, some - own_score)
        value, own_slope = relative.differentiate(loss.function, terms, label, loss.n_classes)
        # A loss bounds its gradient, as the draw requires, unless float32 rounds it away.
        losses[row], peak = max(value, own_slope), max(peak, own_slope)
        weight = np.float32(weights[row] * 2**_WEIGHT_BITS)
        half_curvature = _half_curvature(loss.function, terms, own_slope)
        if len(curvatures):
            _store_curvature(terms, loss.scale, weight, curvatures, row)
        _store_statistic(terms, axes, sketch, half_curvature, loss.scale, weight, statistics, row)
    return float(peak)


@inline
def _half_curvature(loss: RelativeLoss, terms: Vectors, own_slope: Any) -> Any:
    """Half the sum of a row's curvatures, given its own class's gradient."""
    if loss.curvature_per_gradient:
        return own_slope * np.float32(loss.curvature_per_gradient)
    total = blocks.load(terms, CURVATURE, 0)
    for block in range(1, blocks.count(terms)):
        total += blocks.load(terms, CURVATURE, block)
    return simd.total(total) * np.float32(0.5)


@inline
def _store_curvature(terms: Vectors, scale: float, weight: Any, out: Vectors, row: Any) -> None:
    """Round the curvatures of a row that has one vector of them."""
    simd.store(out, row, _integers(simd.load(terms, CURVATURE), scale, weight))


@inline
def _store_statistic(
    terms: Vectors,
    axes: Vectors,
    sketch: Vectors,
    last: Any,
    scale: float,
    weight: Any,
    out: VectorStatistics,
    row: Any,
) -> None:
    """Round a row's gradient, or its sketch if `out` is narrower, with `last` in the last lane."""
    if terms.ndim == out.ndim:
        final = blocks.count(out) - 1
        for block in range(final):
            blocks.store(
                out, row, block, _integers(blocks.load(terms, GRADIENT, block), scale, weight)
            )
        blocks.store(
            out, row, final, _ending(blocks.load(terms, GRADIENT, final), last, scale, weight)
        )
    else:
        for first in range(0, len(axes), 4):
            a = b = c = d = simd.zero(terms)
            for block in range(blocks.count(terms)):
                gradient = blocks.load(terms, GRADIENT, block)
                a += gradient * blocks.load(axes, first, block)
                b += gradient * blocks.load(axes, first + 1, block)
                c += gradient * blocks.load(axes, first + 2, block)
                d += gradient * blocks.load(axes, first + 3, block)
            simd.store_four(sketch[0].lanes, first, simd.totals((a, b, c, d)))
        simd.store(out, row, _ending(simd.load(sketch, 0), last, scale, weight))


@inline
def _integers(values: Vector, scale: float, weight: Any) -> Vector:
    """Weighted fixed-point values."""
    return simd.convert(simd.rint(values * scale) * weight, np.int32)


@inline
def _ending(values: Vector, last: Any, scale: float, weight: Any) -> Vector:
    """`_integers` with `last` in the last lane, which histograms need to be positive."""
    least = simd.with_last(simd.where_lane_below(0, values, -np.inf), np.float32(1))
    rounded = simd.maximum(simd.rint(simd.with_last(values, last) * scale), least)
    return simd.convert(simd.maximum(rounded * weight, least), np.int32)


@kernel
def _sum_stored(state: _RowState, start: int, stop: int, sums: Vectors) -> None:
    """Add some rows' gradients and curvatures to their leaves' two entries of `sums`."""
    for row in range(np.uint64(start), np.uint64(stop)):
        place, gradient = 2 * np.int64(state.leaves[row]), simd.load(state.statistics, row)
        if len(state.curvatures):
            curvature = simd.load(state.curvatures, row)
        else:
            curvature = simd.maximum(gradient, 0 - gradient)
        _add_to(sums, place, 0, gradient)
        _add_to(sums, place + 1, 0, curvature)


@kernel
def _sum_recomputed(
    loss: _Loss, state: _RowState, row_indices: RowIndices, terms: Vectors, sums: Vectors
) -> None:
    """`_sum_stored` for the listed rows, from their scores."""
    for i in range(len(row_indices)):
        row, ahead = row_indices[i], row_indices[min(i + 2, len(row_indices) - 1)]
        label, place = np.uint32(state.labels[row]), 2 * np.int64(state.leaves[row])
        own_score = blocks.lane(state.scores, row, label)
        for block in range(blocks.count(terms)):
            simd.prefetch(state.scores, np.int64(ahead) * blocks.count(terms) + block)
            blocks.store(terms, LEADS, block, blocks.load(state.scores, row, block) - own_score)
        relative.differentiate(loss.function, terms, label, loss.n_classes)
        weight = np.float32(state.weights[row] * 2**_WEIGHT_BITS)
        for block in range(blocks.count(terms)):
            gradient = _integers(blocks.load(terms, GRADIENT, block), loss.scale, weight)
            if loss.function.curvature_per_gradient:
                curvature = simd.maximum(gradient, 0 - gradient)
            else:
                curvature = _integers(blocks.load(terms, CURVATURE, block), loss.scale, weight)
            _add_to(sums, place, block, gradient)
            _add_to(sums, place + 1, block, curvature)


@inline
def _add_to(sums: Vectors, entry: Any, block: int, vector: Vector) -> None:
    """Add int32 lanes to a block of int64 ones."""
    total = blocks.load(sums, entry, block) + simd.convert(vector, np.int64)
    blocks.store(sums, entry, block, total)


@kernel
def _sort_by_leaf(leaves: LeafIndices, starts: Array, order: RowIndices) -> None:
    """List the rows leaf by leaf. `starts` (leaves + 2,) begins as zeros, and ends as the cuts."""
    for leaf in leaves:
        starts[leaf + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    for row in range(len(leaves)):
        order[starts[leaves[row] + 1]] = row
        starts[leaves[row] + 1] += 1
