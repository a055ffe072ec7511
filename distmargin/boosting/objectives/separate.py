"""Targets with a loss of its own for each output, whose derivatives NumPy computes."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.learners.rounding import Scale, integers
from distmargin.boosting.learners.sampling import Sample, count_losses
from distmargin.boosting.objectives.objective import Derivatives, LeafSums, Losses, Objective
from distmargin.boosting.rows import RowSet
from distmargin.compute import blocks, simd
from distmargin.compute.exact import (
    bucket_sums,
    fixed_point_bits,
    power_of_two_above,
    round_buckets,
)
from distmargin.compute.jit.kernel import kernel
from distmargin.trees.arrays import LeafIndices, Scores, Vectors, VectorStatistics, Weights

_BLOCK_CELLS = 2**14  # at a time, so that NumPy's temporaries stay in the cache
_LARGEST_DERIVATIVE = 2.0**100  # so that its multiples fit a float32
_DISPERSIONS = 2.0**-120, 2.0**120


class Terms(NamedTuple):
    """Of some rows, each float64 (rows, outputs)."""

    losses: Array
    pulls: Array  # the negative gradients
    curvatures: Array


class SeparateOutputs(Objective):
    is_centred = False
    # Whether the gradients' variance is unknown, and not their curvature as in a likelihood.
    has_dispersion = False

    @abstractmethod
    def differentiate(self, targets: Array, sums: Scores, usual_loss: float) -> Terms:
        """Element by element. `usual_loss` is the mean before the latest tree, or else 0."""

    def derivatives(
        self, rows: RowSet, leaves: LeafIndices, lanes: int, draws: bool
    ) -> Derivatives:
        return ArrayDerivatives(self, rows, leaves, lanes, draws)


def blocks_of(start: int, stop: int, n_outputs: int) -> Iterator[slice]:
    step = max(_BLOCK_CELLS // n_outputs, 1)
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


class ArrayDerivatives:
    """The `Derivatives` of any `SeparateOutputs`.

    A row's statistic is its gradient or a sketch of it, and then its mean curvature. The gradient
    is divided by the root of the `dispersion`. So it keeps its digits as the residuals shrink, and
    a split on noise gains about 1, as it does with classes.
    """

    def __init__(
        self,
        objective: SeparateOutputs,
        rows: RowSet,
        leaves: LeafIndices,
        lanes: int,
        draws: bool,
    ) -> None:
        assert rows.local.targets is not None
        self._objective, self._rows, self._leaves, self._draws = objective, rows, leaves, draws
        self._targets, shape = rows.local.targets, (len(leaves), objective.n_scores)
        self._sums = np.zeros(shape)
        if rows.local.offsets is not None:
            self._sums += rows.local.offsets
        self._pulls, self._curvatures = np.empty((2, *shape), np.float32)
        self._statistics = blocks.zeros(len(leaves), np.float32, lanes)
        self._lengths, self._loss = np.empty(len(leaves), np.float32), 0.0
        self.dispersion = self._next_dispersion = 1.0

    def advance(self, steps: Array, projections: Array) -> Losses:
        rows = self._rows
        steps, self.dispersion = np.ascontiguousarray(steps, np.float32), self._next_dispersion
        cost = 2 * self._objective.n_scores
        parts = rows.threads.over_rows(
            lambda a, b: self._differentiate(steps, projections, a, b), len(self._leaves), cost
        )
        peaks, *counts = zip(*parts, strict=True)
        self._peaks = rows.collective.allreduce(np.max(peaks, axis=0), "max")
        if not (self._peaks < _LARGEST_DERIVATIVE).all():
            raise ValueError(
                "The loss's derivatives have become huge or NaN. Lower learning_rate, and check "
                "init_score. For a loss of your own, rescale y."
            )
        masses, buckets = rows.collective.sum_each(*(np.sum(each, axis=0) for each in counts))
        loss, squares, curvature, length = map(round_buckets, buckets)
        if self._objective.has_dispersion and squares > 0 and curvature > 0:
            # Few digits, so that whole weights and repeated rows agree on it.
            dispersion = np.clip(squares / curvature, *_DISPERSIONS)
            self._next_dispersion = 2.0 ** (round(4 * float(np.log2(dispersion))) / 4)
        self._loss = loss / rows.total_weight
        return Losses(self._loss, self._lengths, masses, length / rows.total_weight, self._peaks[2])

    def round_statistics(self, sample: Sample, scale: Scale, out: VectorStatistics) -> None:
        floats, weights = self._statistics, self._rows.local.weights
        self._rows.threads.over_rows(
            lambda a, b: _round(floats, weights, sample.part(a, b), scale, out[a:b]), len(out)
        )

    def _differentiate(
        self, steps: Array, projections: Array, start: int, stop: int
    ) -> tuple[Array, Array, Array]:
        """The largest gradient, curvature and statistic; and what the draw and the means need."""
        weights, peaks = self._rows.local.weights, np.zeros(3)
        floats, means = blocks.as_matrix(self._statistics), []
        for some in blocks_of(start, stop, self._objective.n_scores):
            if len(steps):
                self._sums[some] += steps.take(self._leaves[some], axis=0)
            terms = self._objective.differentiate(self._targets[some], self._sums[some], self._loss)
            stored = self._pulls[some], self._curvatures[some], floats[some], self._lengths[some]
            own = np.empty((4, some.stop - some.start))
            _store(terms, projections, self.dispersion**-0.5, *stored, own, peaks)
            means.append([bucket_sums(weights[some], each) for each in own])
        drawn = slice(start, stop if self._draws else start)
        none = [bucket_sums(weights[:0], weights[:0])] * 4
        return peaks, count_losses(self._lengths[drawn], weights[drawn]), np.sum([none, *means], 0)

    def sum_by_leaf(self, n_leaves: int) -> LeafSums:
        rows, bits = self._rows, fixed_point_bits(self._rows.n_rows)
        units = [2.0 ** (power_of_two_above(peak) - bits) for peak in self._peaks[:2].tolist()]

        def sum_rows(a: int, b: int) -> Array:
            sums = np.zeros((n_leaves, 2, self._objective.n_scores), np.int64)
            own = self._leaves[a:b], rows.local.weights[a:b]
            _add_up(self._pulls[a:b], 1 / units[0], *own, 0, sums)
            _add_up(self._curvatures[a:b], 1 / units[1], *own, 1, sums)
            return sums

        local = sum(rows.threads.over_rows(sum_rows, len(self._leaves), self._objective.n_scores))
        return LeafSums(rows.collective.allreduce(np.asarray(local)), *units)


@kernel
def _store(
    terms: Terms,
    axes: Array,
    factor: float,
    pulls: Array,
    curvatures: Array,
    statistics: Array,
    lengths: Array,
    means: Array,
    peaks: Array,
) -> None:
    """Keep the derivatives (rows, outputs), and make float32 `statistics` (rows, lanes) of them.

    `axes` (lanes or 0, outputs) are the sketch's. `means` (4, rows) gets each row's mean loss,
    squared gradient and curvature, and its length. `peaks` (3,) rises to the largest values, or to
    infinity.
    """
    n_outputs, last = pulls.shape[1], statistics.shape[1] - 1
    most_pull, most_curvature, longest, is_number = peaks[0], peaks[1], peaks[2], True
    for row in range(len(pulls)):
        loss = squares = curvature = 0.0
        for j in range(n_outputs):
            pull, own = terms.pulls[row, j], terms.curvatures[row, j]
            pulls[row, j], curvatures[row, j] = pull, own
            loss += terms.losses[row, j]
            squares += pull * pull
            curvature += own
            most_pull, most_curvature = max(most_pull, abs(pull)), max(most_curvature, own)
        means[0, row], means[1, row] = loss / n_outputs, squares / n_outputs
        means[2, row] = statistics[row, last] = curvature / n_outputs
        length = means[2, row] ** 2
        for lane in range(last if len(axes) else n_outputs):
            if len(axes):
                value = 0.0
                for j in range(n_outputs):
                    value += axes[lane, j] * terms.pulls[row, j]
            else:  # negated, as monotonic cuts expect the first of two classes' gradient
                value = -terms.pulls[row, lane]
            statistics[row, lane] = value * factor
            length += (value * factor) ** 2
        means[3, row] = lengths[row] = max(np.sqrt(length), 1e-30)
        longest = max(longest, np.float64(lengths[row]))
        is_number &= abs(loss + squares + curvature) < np.inf
    peaks[0], peaks[1], peaks[2] = most_pull, most_curvature, longest if is_number else np.inf


@kernel
def _round(
    floats: Vectors, weights: Weights, sample: Sample, scale: Scale, out: VectorStatistics
) -> None:
    """Fill `out` (drawn rows,) from all rows' statistics, `floats`."""
    for i in range(len(out)):
        row = sample.rows[i]
        simd.store(out, i, integers(simd.load(floats, row), scale, sample.factors[i], weights[row]))


@kernel
def _add_up(
    values: Array, scale: float, leaves: LeafIndices, weights: Weights, side: int, sums: Array
) -> None:
    """Add weighted `values` (rows, outputs) to one side of `sums` (leaves, 2, outputs)."""
    for row in range(len(leaves)):
        leaf, factor = np.uint32(leaves[row]), weights[row] * scale
        for j in range(values.shape[1]):
            sums[leaf, side, j] += np.int64(np.rint(values[row, j] * factor))
