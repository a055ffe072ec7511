"""Block steps coupled by Newton's method. `problem.py` defines the symbols.

This is the proximal point method on the dual. Given W, every block moves at once from its anchor:

    a_i(W) = project(anchor_i + sigma * g_i(W)).

A round is one semismooth Newton step towards `W = V(a(W))`, the minimum of the convex function

    psi(W) = 0.5 |W|^2 + sum_i cost_i (g_i . a_i - |a_i - anchor_i|^2 / (2 sigma)),

whose gradient is W - V. Near that minimum the anchors move to the blocks, and sigma grows. Each
round reads all rows' features once, to aim; its line search reads only the blocks that move.

The anchors depend only on the W and sigma at which they moved. That short history is therefore
enough to rebuild every row's block, on whichever rank the row has come to live.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import kernel
from distmargin.svm.dual import blocks, wide
from distmargin.svm.dual.curvature import FreeRows
from distmargin.svm.dual.problem import (
    Bounds,
    Examples,
    Iterate,
    Problem,
    as_vectors,
    bounds_from,
    inner,
)
from distmargin.svm.dual.rows import add_row, scores_of
from distmargin.svm.solvers.newton_system import newton_system

_FIRST_SIGMA, _SIGMA_GROWTH, _MAX_SIGMA = 0.5, 2.0, 1e6
_FIRST_DAMPING, _DAMPING_FOR_NEW_ANCHORS = 5e-3, 1e-3
_TRIAL_STEPS = 4  # in one pass
_MAX_TRIAL_PASSES = 20
_MAX_HISTORY_CELLS = 2**17  # it goes to the driver every round


class ProxHistory(NamedTuple):
    """Where the anchors moved, starting from zero, and last where the solver stands."""

    sigmas: Array
    coefs: Array  # a W without padding for each
    damping: float

    def is_plausible(self) -> bool:
        in_range = ((self.sigmas >= _FIRST_SIGMA) & (self.sigmas <= _MAX_SIGMA)).all()
        is_short = 0 < self.coefs.size <= _MAX_HISTORY_CELLS
        return bool(in_range and is_short and 0 <= self.damping <= _MAX_SIGMA)


class _RowState(NamedTuple):
    """Four arrays of (n,) vectors, and two of (n,) booleans."""

    anchors: Array
    duals: Array  # a(W)
    violations: Array  # g(W)
    rates: Array  # how fast the violations fall along the direction
    free: Array  # whether the block lies off the corners of its set
    tied: Array  # whether its sum is held at 1


class Newton:
    """Advances `iterate` in place. Every rank must construct this and draw the same rounds."""

    def __init__(self, problem: Problem, iterate: Iterate, tol: float) -> None:
        self._problem, self._iterate, self._tol = problem, iterate, tol
        self._sigma, self._damping = _FIRST_SIGMA, _FIRST_DAMPING
        # Blocks that another solver has moved cannot be rebuilt.
        self._moves: list[tuple[float, Array]] | None = None
        if problem.n_unknowns <= _MAX_HISTORY_CELLS and not iterate.dual_coef.any():
            self._moves = []
        anchors, violations, rates = (problem.new_blocks() for _ in range(3))
        anchors["lanes"] = iterate.duals["lanes"]
        targets = problem.examples.margins.targets["lanes"]
        np.take(targets, problem.examples.labels, 0, violations["lanes"], "clip")
        free, tied = np.zeros((2, problem.n_rows), bool)
        self._state = _RowState(anchors, iterate.duals, violations, rates, free, tied)
        self._moving = np.empty(problem.n_rows, np.int32)

    def history(self) -> ProxHistory | None:
        if self._moves is None:
            return None
        sigmas, coefs = zip(*self._moves, self._place(), strict=True)
        if len(coefs) * self._problem.n_unknowns > _MAX_HISTORY_CELLS:
            return None
        return ProxHistory(np.array(sigmas), np.array(coefs), self._damping)

    def rounds(self, history: ProxHistory | None = None) -> Iterator[Bounds]:
        """A `history` takes the place of the iterate, whose blocks must then be zero."""
        problem, iterate, state = self._problem, self._iterate, self._state
        system = newton_system(problem)
        if history:
            self._follow(history)
        else:
            if iterate.coef.any():
                self._aim(iterate.coef)  # the violations are still those of W = 0
            self._settle(1.0)
        while True:
            residual = iterate.dual_coef - iterate.coef
            free = FreeRows(np.flatnonzero(state.free), state.tied, state.duals)
            direction = system.solve(free, self._sigma, self._damping, residual)
            problem.centre(direction)
            decrement = inner(residual, direction)
            step = self._line_search(direction, decrement) if decrement > 0 else 0.0
            iterate.coef += step * direction
            bounds, distance = self._settle(step)
            yield bounds
            if step > 0.7:
                self._damping /= 4
            elif 0 < step < 0.5:
                self._damping = min(self._damping * min((2 * step) ** -0.5, 10), self._sigma)
            if step == 0 or self._is_near_minimum(bounds, decrement, distance / self._sigma):
                self._move_anchors()
                self._sigma = min(self._sigma * _SIGMA_GROWTH, _MAX_SIGMA)
                self._damping = max(self._damping, _DAMPING_FOR_NEW_ANCHORS)
                self._settle(0.0)

    def _place(self) -> tuple[float, Array]:
        return self._sigma, self._iterate.coef[:, : self._problem.n_classes].copy()

    def _move_anchors(self) -> None:
        self._state.anchors["lanes"] = self._state.duals["lanes"]
        self._moves = [*(self._moves or ()), self._place()] if self.history() else None

    def _follow(self, history: ProxHistory) -> None:
        problem, iterate, self._damping = self._problem, self._iterate, history.damping
        iterate.coef[:] = 0
        for number, sigma in enumerate(history.sigmas.tolist()):
            if number:
                self._move_anchors()
            self._sigma, coef = sigma, problem.coef_from(history.coefs[number])
            self._aim(coef - iterate.coef)
            iterate.coef[:] = coef
            self._settle(1.0)

    def _is_near_minimum(self, bounds: Bounds, decrement: float, proximal: float) -> bool:
        if bounds.slack < 0.7 * self._tol * bounds.primal:
            # These anchors are good enough to finish with; new ones would undo the match of W to V.
            return bounds.mismatch < 0.3 * bounds.slack
        # Both measure psi's distance from its minimum: a bound, and an estimate that is sharper.
        return min(2 * bounds.mismatch, decrement) <= 0.01 * proximal

    def _line_search(self, direction: Array, decrement: float) -> float:
        """A step in (0, 1] near the root of psi's slope, which rises from `-decrement`."""
        length = inner(direction, direction)
        moving, rise = self._aim(direction)
        low, low_slope, high, high_slope = 0.0, -decrement, 1.0, length + rise - decrement
        if high_slope <= 0.1 * decrement:
            return 1.0
        for _ in range(_MAX_TRIAL_PASSES):
            if low == 0:  # even the root's order of magnitude is unknown
                steps = high / 3.0 ** np.arange(_TRIAL_STEPS, 0, -1)
            else:
                steps = np.linspace(low, high, _TRIAL_STEPS + 2)[1:-1].copy()
            slopes = steps * length + self._slope_rises(moving, steps) - decrement
            for step, slope in zip(steps.tolist(), slopes.tolist(), strict=True):
                if slope > 0:
                    high, high_slope = step, slope
                    break
                low, low_slope = step, slope
            if high - low <= 0.2 * high or high_slope - low_slope <= 0.5 * decrement:
                break
        return low + (high - low) * low_slope / (low_slope - high_slope)

    def _aim(self, direction: Array) -> tuple[Array, float]:
        """Set the rates. Returns the rows whose blocks a full step moves, and their rise."""
        problem, vectors = self._problem, as_vectors(direction)

        def aim(start: int, stop: int) -> tuple[Array, list[float]]:
            moving = self._moving[start:stop]
            run = wide.by_width(problem.lanes, _aim, wide.aim)
            count, rise = run(problem.examples, self._state, self._sigma, vectors, start, moving)
            return moving[:count], [rise]

        shares = problem.threads.over_rows(aim, problem.n_rows, problem.row_cost)
        moving, rises = zip(*shares, strict=True)
        return np.concatenate(moving), float(problem.total(rises)[0])

    def _slope_rises(self, moving: Array, steps: Array) -> Array:
        """What the blocks' movement adds to psi's slope at each step."""
        problem = self._problem

        def measure(start: int, stop: int) -> Array:
            rises = np.zeros(len(steps))
            run = wide.by_width(problem.lanes, _slope_rises, wide.slope_rises)
            run(problem.examples, self._state, self._sigma, moving[start:stop], steps, rises)
            return rises

        return problem.total(problem.threads.over_rows(measure, len(moving), len(steps)))

    def _settle(self, step: float) -> tuple[Bounds, float]:
        """Bring the rows' state and V up to date with a step that W has taken.

        Also returns `sum_i cost_i |a_i - anchor_i|^2`.
        """
        problem = self._problem

        def settle(start: int, stop: int) -> tuple[Array, tuple[float, float, float]]:
            change = problem.new_coef()
            run = wide.by_width(problem.lanes, _settle, wide.settle)
            return change, run(
                problem.examples, self._state, self._sigma, step, start, stop, as_vectors(change)
            )

        shares = problem.threads.over_rows(settle, problem.n_rows, problem.row_cost)
        changes, sums = zip(*shares, strict=True)
        self._iterate.dual_coef += problem.total_array(changes)
        losses, gains, distance = problem.total(sums).tolist()
        return bounds_from(self._iterate, losses, gains), distance


@kernel
def _aim(
    examples: Examples, state: _RowState, sigma: float, direction: Array, start: int, moving: Array
) -> tuple[int, float]:
    """Set the rates along `direction`, (p,) vectors, for `len(moving)` rows from `start` on.

    Lists in `moving` the rows whose blocks a full step moves. Returns their count, and what their
    movement adds to psi's slope at that step.
    """
    rows, labels, costs, margins = examples
    count, rise = 0, simd.zero(direction)
    for i in range(start, start + len(moving)):
        y = labels[i]
        rates = blocks.margins_at(margins, y, scores_of(rows, i, direction))
        simd.store(state.rates, i, rates)
        point = simd.load(state.anchors, i) + (simd.load(state.violations, i) - rates) * sigma
        change = blocks.project(margins, y, point)[0] - simd.load(state.duals, i)
        rise -= rates * change * costs[i]
        # A block that is the same at both ends of the step is the same all along it.
        moving[count] = i
        count += simd.any_nonzero(change)
    return count, simd.total(rise)


@kernel
def _slope_rises(
    examples: Examples, state: _RowState, sigma: float, moving: Array, steps: Array, rises: Array
) -> None:
    """Add to `rises`, (k,), what the `moving` rows add to psi's slope at each of `steps`, (k,)."""
    labels, costs, margins = examples.labels, examples.costs, examples.margins
    for i in moving:
        rates, block = simd.load(state.rates, i), simd.load(state.duals, i)
        point = simd.load(state.anchors, i) + simd.load(state.violations, i) * sigma
        for k in range(len(steps)):
            moved, _ = blocks.project(margins, labels[i], point - rates * (sigma * steps[k]))
            rises[k] -= costs[i] * simd.total(rates * (moved - block))


@kernel
def _settle(
    examples: Examples,
    state: _RowState,
    sigma: float,
    step: float,
    start: int,
    stop: int,
    change: Array,
) -> tuple[float, float, float]:
    """Update rows `start:stop` for a `step` of W, and add V's `change`, (p,) vectors.

    Returns those rows' sums in P and in D, and their sum of `cost |a - anchor|^2`.
    """
    rows, labels, costs, margins = examples
    losses = 0.0
    gains = distances = simd.zero(change)
    for i in range(start, stop):
        y, cost, anchor = labels[i], costs[i], simd.load(state.anchors, i)
        violations = simd.load(state.violations, i) - simd.load(state.rates, i) * step
        simd.store(state.violations, i, violations)
        block, tied = blocks.project(margins, y, anchor + violations * sigma)
        moved = block - simd.load(state.duals, i)
        if simd.any_nonzero(moved):
            simd.store(state.duals, i, block)
            add_row(rows, i, blocks.pull(margins, y, moved) * cost, change)
        state.free[i] = simd.any_nonzero(blocks.free_lanes(margins, y, block))
        state.tied[i] = tied
        losses += cost * blocks.loss(margins, y, violations)
        gains += simd.load(margins.targets, y) * block * cost
        distances += (block - anchor) * (block - anchor) * cost
    return losses, simd.total(gains), simd.total(distances)
