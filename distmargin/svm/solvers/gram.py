"""The descent of `descent.py` on a whole kernel matrix K, for one rank alone.

W and V are combinations of the rows in the kernel's feature space. Each is held as its coefficients
B beside its scores K B, so that |W|^2 is their inner product. Looking at a row then costs almost
nothing, and moving its block costs a row of K. So a sweep looks at every row, but moves only those
that gain at least half as much as the average did in the sweep before.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.svm.dual import blocks, wide
from distmargin.svm.dual import wide_rows as strips
from distmargin.svm.dual.blocks import MIN_CURVATURE
from distmargin.svm.dual.problem import Bounds, Examples, Problem, as_vectors
from distmargin.svm.solvers.descent import Pace

# Long fits take longer rounds. Their gap swings slowly, and must not be taken for a stall.
_MIN_SWEEPS_PER_ROUND, _MAX_SWEEPS_PER_ROUND = 6, 128
_SHARE_OF_GAIN = 0.5
_BIAS = 30.0  # towards high rates, since there are no other sweepers to agree with
_COEF, _SCORES = 0, 1


class _Matrix(NamedTuple):
    cells: Array  # K, (n, n)
    diagonal: Array  # a copy, since reading it from K would miss the cache for every row


class _Scratch(NamedTuple):
    vector: Array
    cells: Array  # the same memory, as a number for each class


class GramDescent:
    """`problem` has the identity matrix for its rows, so that its W stands for the scores."""

    def __init__(self, gram: Array, problem: Problem, seed: int, start: Array | None) -> None:
        self._gram, self._problem = _Matrix(gram, gram.diagonal().copy()), problem
        self._random, self._pace = np.random.default_rng(seed), Pace(_BIAS)
        self.duals = problem.new_blocks()
        # By class and then by row, because a block's step changes few classes.
        self._primal, self._dual = np.zeros((2, 2, problem.n_classes, problem.n_rows))
        lanes = np.zeros((1, problem.lanes))
        self._scratch = _Scratch(as_vectors(lanes), lanes[0, : problem.n_classes])
        self._threshold = 0.0
        self._padded = problem.new_coef()
        if start is not None:
            self._start_from(start)
        self._guide = self._primal.copy()

    def coef(self) -> Array:
        """W's B, with one row for each row of the problem."""
        return np.asarray(self._centred(self._primal)[_COEF].T)

    def rounds(self) -> Iterator[Bounds]:
        for number in itertools.count():
            for _ in range(min(_MIN_SWEEPS_PER_ROUND + number, _MAX_SWEEPS_PER_ROUND)):
                self._sweep()
            bounds = self.bounds()
            yield bounds
            self._pace.adapt(bounds)

    def bounds(self) -> Bounds:
        primal, dual = self._centred(self._primal), self._centred(self._dual)
        self._padded[:, : self._problem.n_classes] = primal[_SCORES].T
        losses, gains = self._problem.losses_and_gains(self._padded, self.duals)
        w, v, mismatch = (float(np.vdot(*each)) / 2 for each in (primal, dual, primal - dual))
        return Bounds(losses + w, gains - v, mismatch)

    def _start_from(self, coef: Array) -> None:
        """Take these coefficients for W, and the feasible blocks that come nearest to them."""
        problem, pulls = self._problem, self._problem.coef_from(coef)
        self._primal[_COEF] = pulls[:, : problem.n_classes].T
        run = wide.by_width(problem.lanes, _nearest_blocks, wide.nearest_blocks)
        run(problem.examples, as_vectors(pulls), self.duals)
        self._dual[_COEF] = pulls[:, : problem.n_classes].T
        for each in (self._primal, self._dual):
            each[_SCORES] = each[_COEF] @ self._gram.cells

    def _centred(self, pair: Array) -> Array:
        """Sweeps leave the centring to their readers, since it would touch every class."""
        is_centred = self._problem.examples.margins.centred
        return pair - pair.mean(axis=1, keepdims=True) if is_centred else pair

    def _sweep(self) -> None:
        problem, rate, change = self._problem, self._pace.rate, np.zeros_like(self._guide)
        gain, moves = wide.by_width(problem.lanes, _sweep, _sweep_wide)(
            problem.examples,
            self._gram,
            self._random.permutation(problem.n_rows),
            rate,
            self._threshold,
            self._guide[_SCORES],
            change,
            self.duals,
            self._scratch,
        )
        self._threshold = _SHARE_OF_GAIN * gain / max(moves, 1)
        self._dual += change
        move = (self._dual - self._primal) * (rate / (1 + rate))
        self._primal += move
        np.add(self._primal, move, self._guide)


@kernel
def _sweep(
    examples: Examples,
    gram: _Matrix,
    order: Array,
    rate: float,
    threshold: float,
    guide: Array,
    change: Array,
    duals: Array,
    scratch: _Scratch,
) -> tuple[float, int]:
    """Solve the blocks in `order`, and move those that gain `threshold` or more.

    `guide` holds the guide's scores, (m, n), and `duals` is (n,) vectors. `change`, (2, m, n), sums
    what V's coefficients and scores gain. Returns the blocks' total gain, and how many had any.
    """
    _, labels, costs, margins = examples
    vector, cells = scratch
    total, count = 0.0, 0
    for i in order:
        for c in range(len(cells)):
            cells[c] = guide[c, i] + rate * change[_SCORES, c, i]
        y, block, scores = labels[i], simd.load(duals, i), simd.load(vector, 0)
        scores -= simd.load(margins.centring, y) * simd.total(scores)
        violations = simd.load(margins.targets, y) - blocks.margins_at(margins, y, scores)
        curvature = max(rate * costs[i] * gram.diagonal[i], MIN_CURVATURE)
        best = blocks.best_block(margins, y, block, violations, curvature)
        gain = costs[i] * simd.total(violations * (best - block))
        if not simd.any_nonzero(best - block):
            continue
        total, count = total + gain, count + 1
        if gain < threshold:
            continue
        simd.store(duals, i, best)
        simd.store(vector, 0, blocks.raw_pull(margins, y, best - block) * costs[i])
        _add_steps(cells, gram.cells[i], i, change)
    return total, count


@kernel
def _sweep_wide(
    examples: Examples,
    gram: _Matrix,
    order: Array,
    rate: float,
    threshold: float,
    guide: Array,
    change: Array,
    duals: Array,
    scratch: _Scratch,
    room: Array,
) -> tuple[float, int]:
    """The twin of `_sweep`, like those of `wide.py`."""
    _, labels, costs, margins = examples
    strip, cells, violations, best = scratch.vector[0], scratch.cells, room[0], room[1]
    total, count = 0.0, 0
    for i in order:
        for c in range(len(cells)):
            cells[c] = guide[c, i] + rate * change[_SCORES, c, i]
        y = labels[i]
        strips.combine(strip, -strips.total(strip), margins.centring[y], strip)
        strips.margins_at(margins, y, strip)
        strips.combine(margins.targets[y], -1.0, strip, violations)
        curvature = max(rate * costs[i] * gram.diagonal[i], MIN_CURVATURE)
        strips.best_block(margins, y, duals[i], violations, curvature, strip, best)
        strips.combine(best, -1.0, duals[i], strip)
        if not strips.any_nonzero(strip):
            continue
        gain = costs[i] * strips.dot(violations, strip)
        total, count = total + gain, count + 1
        if gain < threshold:
            continue
        strips.scale(best, 1.0, duals[i])
        strips.pull(margins, y, False, costs[i], strip)
        _add_steps(cells, gram.cells[i], i, change)
    return total, count


@inline
def _add_steps(steps: Array, row: Array, i: int, change: Array) -> None:
    """Add row i's `steps`, (m,), to `change`, (2, m, n). `row` is its row of K."""
    for c in range(len(steps)):
        step, sums = steps[c], change[_SCORES, c]
        if step != 0:
            change[_COEF, c, i] += step
            for j in range(len(row)):
                sums[j] += step * row[j]


@kernel
def _nearest_blocks(examples: Examples, coef: Array, duals: Array) -> None:
    """Set each block to minimise `|cost A_y' a - coef[i]|`, and `coef[i]` to what it gives.

    `coef` and `duals` are (n,) vectors.
    """
    _, labels, costs, margins = examples
    for i in range(len(labels)):
        y, zero = labels[i], simd.zero(duals)
        wanted = blocks.margins_at(margins, y, simd.load(coef, i))
        block = blocks.best_block(margins, y, zero, wanted, max(costs[i], MIN_CURVATURE))
        simd.store(duals, i, block)
        simd.store(coef, i, blocks.pull(margins, y, block) * costs[i])
