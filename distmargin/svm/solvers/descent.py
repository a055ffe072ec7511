"""Distributed dual block coordinate descent. `problem.py` defines the symbols.

Each of K sweepers (the threads of all ranks) solves its rows' blocks in turn against its own copy
of a guide, to which it adds its changes `K * rate` times over. One exchange then sums the changes
to V, and W moves towards it:

    move = rate / (1 + rate) * (V - W),    W <- W + move,    guide <- W + move.

At rate 1 the guide is V, and this is CoCoA+ (Ma and others, "Adding vs. Averaging in Distributed
Primal-Dual Optimization"), in which no sweep can lower the dual. But there each sweeper drags its
copy to the optimum of its own rows, so a large C or unlike shards need thousands of exchanges.
Below 1 it is the consensus form of ADMM, whose sweeps solve a problem with C scaled by the rate.
The gap has one part from V - W, which a high rate closes, and one from the blocks, which a low
rate closes. The rate keeps the two in balance, and returns towards 1 when progress stops.

On several ranks no one rate suits both a word in every row and a word in three. ADMM's best penalty
for a quadratic is the geometric mean of its curvatures, here 1 and `1 + h`, with h the feature's
`sum_i cost_i x^2`. So each feature's rate is divided by `sqrt(1 + h)`. Each also has its own K on
each rank: 1 over the rank's share of it, so that a rank moves a feature of its own at full speed.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.simd import Vector
from distmargin.svm.dual import blocks, wide
from distmargin.svm.dual.blocks import MIN_CURVATURE
from distmargin.svm.dual.curvature import own_gram_diagonal
from distmargin.svm.dual.exchange import sum_sparse
from distmargin.svm.dual.problem import Bounds, Examples, Iterate, Problem, as_vectors
from distmargin.svm.dual.rows import FeatureRows, add_row, prefetch_row, scores_of, span

_PASSES_PER_ROUND = 3.5  # measuring the gap costs about half a pass
_MAX_SWEEPS_PER_ROUND = 8
_MIN_PATIENCE = 2  # sweeps that a row must stand still before it sits out the rest of the round
_FIRST_RATE, _MIN_RATE = 0.25, 1e-12
_MAX_RATE_CHANGE = 4.0
_STALLED_ROUNDS = 20
_BIAS_ON_RANKS = 30.0  # towards high rates, without which common features swing for long
_MIN_SHARE = 1e-9
_LOOKAHEAD = 4
# A further sweeper slows convergence and has a copy to merge, so it needs this much to do.
CELLS_PER_FEATURE, _MIN_CELLS = 32, 2**18


class Pace:
    """The rate, steered by the two parts of the gap, of which the mismatch counts `bias` times."""

    def __init__(self, bias: float = 1.0, max_rate: float = 1.0) -> None:
        self.rate, self._bias, self._max_rate = _FIRST_RATE, bias, max_rate
        self._min_rate, self._best_gap, self._stalled = _MIN_RATE, math.inf, 0

    def adapt(self, bounds: Bounds) -> None:
        self._stalled = 0 if bounds.gap < self._best_gap else self._stalled + 1
        self._best_gap = min(self._best_gap, bounds.gap)
        if self._stalled == _STALLED_ROUNDS:
            self._min_rate, self._stalled = min(self.rate * _MAX_RATE_CHANGE, self._max_rate), 0
        balance = (self._bias * max(bounds.mismatch, 0) / max(bounds.slack, math.ulp(0))) ** 0.25
        self.rate *= min(max(balance, 1 / _MAX_RATE_CHANGE), _MAX_RATE_CHANGE)
        self.rate = min(max(self.rate, self._min_rate), self._max_rate)


class _Steps(NamedTuple):
    """How a round's sweeps move. A change to V enters a sweeper's copy `K * rate` times over."""

    scaling: float  # that factor if all features share it, and otherwise 1
    scales: Array  # (p,): that factor for each feature, or empty if they share it
    norms: Array  # (n,): each row's sum of `scales * x^2`, or |x|^2
    undo: Array  # (p,): 1 over the factor
    follow: Array  # (p,): rate / (1 + rate)


class _EvenRates:
    """For the threads of one rank, which draw their rows from one pool."""

    def __init__(self, problem: Problem, n_copies: int) -> None:
        self._problem, self._n_copies, self.pace = problem, n_copies, Pace()

    def steps(self) -> _Steps:
        problem, rate = self._problem, self.pace.rate
        scaling = self._n_copies * rate
        undo, follow = (np.full(problem.n_features, x) for x in (1 / scaling, rate / (1 + rate)))
        return _Steps(scaling, np.empty(0), problem.norms, undo, follow)


class _FeatureRates:
    """Every rank must construct this."""

    def __init__(self, problem: Problem, n_copies: int) -> None:
        mine = own_gram_diagonal(problem)
        roots = np.sqrt(mine)
        total, sum_of_roots = problem.collective.allreduce(np.array([mine, roots]))
        shares = np.divide(roots, sum_of_roots, out=np.ones_like(roots), where=roots > 0)
        self._sweepers = n_copies / np.maximum(shares, _MIN_SHARE)
        self._problem, self._divisors = problem, np.sqrt(1 + total)
        self.pace = Pace(_BIAS_ON_RANKS, max_rate=self._divisors.max(initial=1.0))

    def steps(self) -> _Steps:
        problem, rows = self._problem, self._problem.examples.rows
        rates = np.clip(self.pace.rate / self._divisors, _MIN_RATE, 1.0)
        scales, norms = self._sweepers * rates, np.empty(problem.n_rows)
        problem.threads.over_rows(lambda a, b: _scaled_norms(rows, scales, a, b, norms), len(norms))
        return _Steps(1.0, scales, norms, 1 / scales, rates / (1 + rates))


class Descent:
    """Advances `iterate` in place. Every rank must construct this and draw the same rounds."""

    def __init__(self, problem: Problem, iterate: Iterate, seed: int) -> None:
        self._problem, self._iterate = problem, iterate
        self._random = np.random.default_rng([seed, problem.collective.rank])
        cells = len(problem.examples.rows.values)
        worthwhile = cells // max(CELLS_PER_FEATURE * problem.n_features, _MIN_CELLS)
        n_copies = max(1, min(problem.threads.count, worthwhile))
        has_several_ranks = problem.collective.count(int(problem.n_rows > 0)) > 1
        self._rates = (_FeatureRates if has_several_ranks else _EvenRates)(problem, n_copies)
        self._guide = iterate.coef.copy()
        copies = simd.zeros((n_copies, problem.n_features), np.float64, problem.lanes)
        self._copies: Array = copies["lanes"]
        self._copies[:] = self._guide

    def rounds(self) -> Iterator[Bounds]:
        patience, previous_gap = _MIN_PATIENCE, math.inf
        while True:
            self._shrinking_sweeps(patience)
            self._problem.centre(self._iterate.coef)
            bounds = self._problem.bounds(self._iterate)
            yield bounds
            # W can run away from rows that sit out, so a worse gap means less shrinking.
            patience += 1 if bounds.gap > previous_gap else -1
            patience = min(max(patience, _MIN_PATIENCE), _MAX_SWEEPS_PER_ROUND)
            previous_gap = bounds.gap
            self._rates.pace.adapt(bounds)

    def _shrinking_sweeps(self, patience: int) -> None:
        """Sweep all rows, then again and again those that still move."""
        problem, steps = self._problem, self._rates.steps()
        active = np.arange(problem.n_rows, dtype=np.int32)
        idle = np.zeros(problem.n_rows, np.uint8)
        visits = 0
        for _ in range(_MAX_SWEEPS_PER_ROUND):
            self._random.shuffle(active)
            self._sweep(active, steps, idle)
            visits += problem.collective.count(len(active))
            if visits >= _PASSES_PER_ROUND * problem.total_rows:
                break
            active = active[idle[active] < patience]

    def _sweep(self, order: Array, steps: _Steps, idle: Array) -> None:
        problem, iterate, guide, copies = self._problem, self._iterate, self._guide, self._copies
        shares = np.array_split(order, len(copies))

        def sweep(thread: int) -> None:
            share, copy = shares[thread], as_vectors(copies[thread])
            run = wide.by_width(problem.lanes, _sweep, wide.sweep)
            run(problem.examples, steps, share, copy, iterate.duals, idle)

        def collect(start: int, stop: int) -> None:
            _collect_changes(guide, steps.undo, copies, start, stop)

        def advance(start: int, stop: int) -> None:
            v, w = iterate.dual_coef, iterate.coef
            _advance(change, steps.follow, v, w, guide, copies, start, stop)

        problem.threads.run(sweep, len(shares))
        problem.threads.over_rows(collect, problem.n_features, problem.lanes // 8)
        change = sum_sparse(copies[0], problem.collective)
        problem.threads.over_rows(advance, problem.n_features, problem.lanes // 8)


@kernel
def _scaled_norms(rows: FeatureRows, scales: Array, start: int, stop: int, norms: Array) -> None:
    """Set `norms[start:stop]`, of shape (n,), to each row's sum of `scales * x^2`."""
    for i in range(start, stop):
        value, feature, count = span(rows, i)
        total = 0.0
        for k in range(count):
            total += scales[rows.features[feature + k]] * np.float64(rows.values[value + k]) ** 2
        norms[i] = total


@inline
def _add_scaled_row(rows: FeatureRows, row: int, pull: Vector, scales: Array, coef: Array) -> None:
    """`add_row` with each feature multiplied by its entry of `scales`, (p,)."""
    value, feature, count = span(rows, row)
    for k in range(count):
        j = rows.features[feature + k]
        simd.store(coef, j, simd.load(coef, j) + pull * (scales[j] * rows.values[value + k]))


@kernel
def _sweep(
    examples: Examples, steps: _Steps, order: Array, coef: Array, duals: Array, idle: Array
) -> None:
    """Solve the blocks of the rows in `order`, and add their scaled changes to `coef`.

    `coef` is one sweeper's copy of the guide, (p,) vectors, and `duals` is (n,) vectors. `idle`,
    (n,) uint8, counts how many times running each block stood still.
    """
    scaling, scales, norms, _, _ = steps
    rows, labels, costs, margins = examples
    last = len(order) - 1
    for position in range(len(order)):
        simd.prefetch(rows.starts, order[min(position + 2 * _LOOKAHEAD, last)])
        ahead = order[min(position + _LOOKAHEAD, last)]
        prefetch_row(rows, ahead)
        simd.prefetch(duals, ahead)
        simd.prefetch(labels, ahead)
        simd.prefetch(costs, ahead)
        simd.prefetch(norms, ahead)
        i = order[position]
        y, cost, block = labels[i], scaling * costs[i], simd.load(duals, i)
        reached = blocks.margins_at(margins, y, scores_of(rows, i, coef))
        violations = simd.load(margins.targets, y) - reached
        curvature = max(cost * norms[i], MIN_CURVATURE)
        best = blocks.best_block(margins, y, block, violations, curvature)
        idle[i] += 1
        if simd.any_nonzero(best - block):
            idle[i] = 0
            simd.store(duals, i, best)
            pull = blocks.pull(margins, y, best - block) * cost
            if len(scales):
                _add_scaled_row(rows, i, pull, scales, coef)
            else:
                add_row(rows, i, pull, coef)


@kernel
def _collect_changes(guide: Array, factors: Array, copies: Array, start: int, stop: int) -> None:
    """Leave in the first copy `factors`, (p,), times what all the copies have gained on the guide.

    `guide` is (p, lanes) and `copies` (sweepers, p, lanes). Only features `start:stop` are touched.
    """
    for j in range(np.uint64(start), np.uint64(stop)):
        total, origin, factor = copies[0, j], guide[j], factors[j]
        for c in range(len(total)):
            total[c] = (total[c] - origin[c]) * factor
        for k in range(1, len(copies)):
            copy = copies[k, j]
            for c in range(len(total)):
                total[c] += (copy[c] - origin[c]) * factor


@kernel
def _advance(
    change: Array,
    follow: Array,
    dual_coef: Array,
    coef: Array,
    guide: Array,
    copies: Array,
    start: int,
    stop: int,
) -> None:
    """The update in this module's docstring, in one pass, because a wide W outgrows the cache.

    V's `change`, V, W and the guide are (p, lanes). All `copies`, (sweepers, p, lanes), become the
    new guide. `follow`, (p,), is rate / (1 + rate). Only features `start:stop` are touched.
    """
    for j in range(np.uint64(start), np.uint64(stop)):
        added, v, w, ahead = change[j], dual_coef[j], coef[j], guide[j]
        share = follow[j]
        for c in range(len(w)):
            v[c] += added[c]
            move = (v[c] - w[c]) * share
            w[c] += move
            ahead[c] = w[c] + move
        for k in range(len(copies)):
            copy = copies[k, j]
            for c in range(len(w)):
                copy[c] = ahead[c]
