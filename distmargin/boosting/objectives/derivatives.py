"""MarginBoost's state for each row: its rivals' leads, from which all derivatives follow.

With up to seven classes a row's statistic is its negative gradient, with half its summed curvature
in the last lane. With two, that takes the second class's lane, whose gradient mirrors the first.
With more, the gradient can be replaced by a few projections of it, which is a sketch.

No derivative is stored, because computing it again costs less than the trip to memory.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distmargin._types import Array
from distmargin.boosting.learners.rounding import GRADIENT_BITS, WEIGHT_BITS, Scale, integers
from distmargin.boosting.learners.sampling import Sample, count_losses
from distmargin.boosting.objectives.objective import LeafSums, Losses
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

T = TypeVar("T")

_PREFETCH_BLOCKS = 16
_CACHED_SUMS = 2**16  # leaves times classes; beyond, it repays sorting the rows by leaf


class _Rows(NamedTuple):
    loss: RelativeLoss
    n_classes: int
    labels: Labels
    weights: Weights
    leaves: LeafIndices
    leads: Vectors  # float32 blocks with a lane for each class, as `relative.code` leaves them


class RowDerivatives:
    """The `Derivatives` of a loss on relative margins."""

    dispersion = 1.0

    def __init__(
        self, rows: RowSet, leaves: LeafIndices, loss: RelativeLoss, lanes: int, draws: bool
    ) -> None:
        self._row_set, self._draws = rows, draws
        local, m = rows.local, rows.n_classes
        self._width = lanes if m == 2 else blocks.width_for(m + 1)
        leads = blocks.zeros(len(local), np.float32, self._width)
        if local.offsets is not None:
            own = np.take_along_axis(local.offsets, local.labels[:, None], axis=1)
            np.subtract(local.offsets, own, out=blocks.as_matrix(leads)[:, :m])
        self._over_rows(lambda a, b: _code(loss, leads[a:b]), len(leads))
        self._rows = _Rows(loss, m, local.labels, local.weights, leaves, leads)
        self._losses = np.empty(len(local), np.float32)

    def advance(self, steps: Array, projections: Array) -> Losses:
        rows = self._row_set
        coded, self._axes = (
            blocks.pad(each, np.float32, self._width) for each in (steps, projections)
        )
        _code(self._rows.loss, coded)

        def measure(a: int, b: int) -> tuple[float, Array, Array]:
            losses, weights = self._losses[a:b], rows.local.weights[a:b]
            peak = _advance(self._rows, coded, a, self._terms(), losses)
            masses = count_losses(losses, weights) if self._draws else np.zeros(0, np.int64)
            return peak, masses, bucket_sums(weights, losses)

        peaks, *counts = zip(*self._over_rows(measure, len(self._losses)), strict=True)
        sums = [functools.reduce(np.add, each) for each in counts]
        self._peak, (masses, buckets) = rows.collective.max_and_sums(max(peaks), *sums)
        mean = round_buckets(buckets) / rows.total_weight
        return Losses(mean, self._losses, masses, mean, self._peak)

    def round_statistics(self, sample: Sample, scale: Scale, out: VectorStatistics) -> None:
        def round_some(a: int, b: int) -> None:
            some = sample.part(a, b)
            _round_statistics(self._rows, some, scale, self._axes, self._terms(), out[a:b])

        self._over_rows(round_some, len(out))

    def sum_by_leaf(self, n_leaves: int) -> LeafSums:
        bits = GRADIENT_BITS - power_of_two_above(self._peak)
        is_cached = n_leaves * self._width <= _CACHED_SUMS
        local = (self._sum_in_order if is_cached else self._sum_leaf_by_leaf)(n_leaves, 2.0**bits)
        sums = self._row_set.collective.allreduce(blocks.as_matrix(local)).reshape(n_leaves, 2, -1)
        if self._rows.loss.curvature_per_gradient:
            sums[:, 0] = 2 * sums[:, 0] - sums[:, 1]
        unit = 2.0 ** -(bits + WEIGHT_BITS)
        return LeafSums(sums, unit, unit * (self._rows.loss.curvature_per_gradient or 1))

    def _sum_in_order(self, n_leaves: int, scale: float) -> Vectors:
        def sum_rows(a: int, b: int) -> Vectors:
            sums = blocks.zeros(2 * n_leaves, np.int64, self._width)
            _sum_by_leaf(self._rows, np.empty(0, np.uint32), a, b, scale, self._terms(), sums)
            return sums

        first, *others = self._over_rows(sum_rows, len(self._losses))
        for each in others:
            first["lanes"] += each["lanes"]
        return first

    def _sum_leaf_by_leaf(self, n_leaves: int, scale: float) -> Vectors:
        sums = blocks.zeros(2 * n_leaves, np.int64, self._width)
        order, starts = np.empty(len(self._losses), np.uint32), np.zeros(n_leaves + 2, np.int64)
        _sort_by_leaf(self._rows.leaves, starts, order)

        def sum_leaves(a: int, b: int) -> None:
            a, b = starts[starts[:-1].searchsorted([a, b])].tolist()  # so threads share no leaf
            _sum_by_leaf(self._rows, order, a, b, scale, self._terms(), sums)

        self._over_rows(sum_leaves, len(order))
        return sums

    def _over_rows(self, work: Callable[[int, int], T], n_rows: int) -> list[T]:
        return self._row_set.threads.over_rows(work, n_rows, cost=max(self._width // 4, 1))

    def _terms(self) -> Vectors:
        return blocks.zeros(3, np.float32, self._width)


@kernel
def _code(loss: RelativeLoss, leads: Vectors) -> None:
    """`relative.code` for every entry."""
    for entry in range(len(leads)):
        relative.code(loss, leads, entry)


@kernel
def _advance(rows: _Rows, steps: Vectors, start: int, terms: Vectors, losses: Array) -> float:
    """Add any coded `steps` (leaves,) to the rows from `start` on, and fill their `losses`.

    Returns the largest gradient.
    """
    peak = np.float32(0)
    for i in range(len(losses)):
        row = np.uint64(start + i)
        label, leaf = np.uint32(rows.labels[row]), np.uint32(rows.leaves[row])
        if len(steps):
            relative.move(rows.loss, rows.leads, row, steps, leaf, label)
        value, own_slope = _differentiate(rows, row, terms)
        # A loss bounds its gradient, as the draw requires, unless float32 rounds it away.
        losses[np.uint64(i)], peak = max(value, own_slope), max(peak, own_slope)
    return float(peak)


@inline
def _differentiate(rows: _Rows, row: Any, terms: Vectors) -> tuple[Any, Any]:
    blocks.copy(rows.leads, row, terms, LEADS)
    return relative.differentiate(rows.loss, terms, np.uint32(rows.labels[row]), rows.n_classes)


@inline
def _prefetch(rows: _Rows, row_indices: RowIndices, position: int) -> None:
    """Start loading a later row."""
    n_blocks = blocks.count(rows.leads)
    row = row_indices[min(position + 1 + _PREFETCH_BLOCKS // n_blocks, len(row_indices) - 1)]
    for block in range(n_blocks):
        simd.prefetch(rows.leads, np.int64(row) * n_blocks + block)


@kernel
def _round_statistics(
    rows: _Rows,
    sample: Sample,
    scale: Scale,
    axes: Vectors,
    terms: Vectors,
    out: VectorStatistics,
) -> None:
    """Fill `out` (drawn rows,) with gradients, or with sketches along `axes` if it is narrower."""
    for i in range(len(out)):
        _prefetch(rows, sample.rows, i)
        row, factor = sample.rows[i], sample.factors[i]
        last = _half_curvature(rows.loss, terms, _differentiate(rows, row, terms)[1])
        _store_statistic(terms, axes, last, scale, factor, rows.weights[row], out, i)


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
def _store_statistic(
    terms: Vectors,
    axes: Vectors,
    last: Any,
    scale: Scale,
    factor: Any,
    weight: float,
    out: VectorStatistics,
    place: int,
) -> None:
    """With `last` in the last lane."""
    if terms.ndim == out.ndim:
        values = simd.load(terms, GRADIENT)
    else:
        a = b = c = d = simd.zero(terms)
        for block in range(blocks.count(terms)):
            gradient = blocks.load(terms, GRADIENT, block)
            a += gradient * blocks.load(axes, 0, block)
            b += gradient * blocks.load(axes, 1, block)
            c += gradient * blocks.load(axes, 2, block)
            d += gradient * blocks.load(axes, 3, block)
        values = simd.totals((a, b, c, d))
    simd.store(out, place, integers(simd.with_last(values, last), scale, factor, weight))


@kernel
def _sum_by_leaf(
    rows: _Rows,
    order: RowIndices,
    start: int,
    stop: int,
    scale: float,
    terms: Vectors,
    sums: Vectors,
) -> None:
    """Add some rows' gradients and curvatures to their leaves' two entries of `sums`.

    `start` and `stop` are places in `order`, or rows if that is empty. Where a curvature is a
    multiple of the gradient's size, the entries take the own classes' gradients and all sizes.
    """
    for i in range(start, stop):
        row = np.uint64(i)
        if len(order):
            _prefetch(rows, order, i)
            row = np.uint64(order[i])
        own_slope = _differentiate(rows, row, terms)[1]
        place, weight = 2 * np.int64(rows.leaves[row]), rows.weights[row] * 2**WEIGHT_BITS
        for block in range(blocks.count(terms)):
            gradient = _fine_integers(blocks.load(terms, GRADIENT, block), scale, weight)
            if rows.loss.curvature_per_gradient:
                curvature = simd.maximum(gradient, 0 - gradient)
            else:
                curvature = _fine_integers(blocks.load(terms, CURVATURE, block), scale, weight)
                _add_to(sums, place, block, gradient)
            _add_to(sums, place + 1, block, curvature)
        if rows.loss.curvature_per_gradient:
            own = np.rint(np.rint(own_slope * np.float32(scale)) * np.float32(weight))
            label = np.uint32(rows.labels[row])
            blocks.set_lane(sums, place, label, blocks.lane(sums, place, label) + np.int64(own))


@inline
def _fine_integers(values: Vector, scale: float, weight: float) -> Vector:
    """Rounded before the weight, so that a whole one gives exactly the sums of repeated rows."""
    return simd.convert(simd.rint(values * scale) * weight, np.int32)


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
