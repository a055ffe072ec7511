"""Running a solver until its duality gap certifies the coefficients."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Arrays
from distmargin.svm.dual.exchange import pack, unpack
from distmargin.svm.dual.problem import Bounds, Problem
from distmargin.svm.solvers.descent import Descent
from distmargin.svm.solvers.newton import Newton, ProxHistory
from distmargin.svm.solvers.newton_system import MAX_FACTORED

SOLVERS = ("auto", "bcd", "newton")

# Up to this many unknowns, factoring Newton's matrix takes about ten milliseconds.
SMALL_MODEL = 1024
# Beyond that, "auto" leaves descent once this many rounds have failed to halve the gap. It
# waits ten times as long where Newton's method needs conjugate gradients, which are far slower.
_ROUNDS_TO_HALVE = 20
# Rounding has taken over if neither bound has moved for this long.
_ROUNDS_WITHOUT_PROGRESS = 100


@dataclass(frozen=True)
class SolverParams:
    solver: str
    tol: float
    max_iter: int
    seed: int


class SolverRound(NamedTuple):
    """What a solver reports. The optimum lies between `dual` and `primal`."""

    primal: float
    dual: float
    objective_at_zero: float
    # The W that has this primal, until the next round: a row for each feature, perhaps padded.
    coef: Callable[[], Array]
    is_start: bool = False  # the point that the solver was given, which is no round of its own
    history: ProxHistory | None = None


class Certificate(NamedTuple):
    """How far the best coefficients so far can be from the optimum."""

    n_rounds: int
    objective: float
    lower_bound: float
    objective_at_zero: float

    @property
    def gap(self) -> float:
        excess = self.objective - self.lower_bound
        return excess / self.objective if excess > 0 else 0.0

    def is_final(self, params: SolverParams) -> bool:
        return self.gap <= params.tol or self.n_rounds >= params.max_iter


@dataclass(frozen=True)
class Solution:
    certificate: Certificate
    packed_coef: Arrays  # mostly zeros, for sparse rows
    shape: tuple[int, ...]
    history: ProxHistory | None

    def coef(self, n_classes: int) -> Array:
        """W, with one row for each feature."""
        cells = unpack(self.packed_coef)[: math.prod(self.shape)].reshape(self.shape)
        return np.ascontiguousarray(cells[:, :n_classes])


def certify(
    rounds: Iterable[SolverRound], params: SolverParams, n_rounds: int
) -> Iterator[Solution]:
    """Yield a solution each round, until one is good enough. Every rank must call this.

    No solver improves both bounds in every round, so the best of each is kept. `n_rounds` counts
    those of earlier attempts.
    """
    upper, lower, idle = math.inf, 0.0, 0
    for each in rounds:
        if not math.isfinite(each.primal - each.dual):
            raise FloatingPointError("The objective overflowed. Lower C, or pass standardize=True.")
        idle = 0 if each.primal < upper or each.dual > lower else idle + 1
        if each.primal < upper:
            coef = each.coef()
            upper, best = each.primal, (pack(coef.ravel()), coef.shape)
        lower = max(lower, each.dual)
        if each.is_start:
            continue
        n_rounds += 1
        certificate = Certificate(n_rounds, upper, lower, each.objective_at_zero)
        yield Solution(certificate, *best, each.history)
        if certificate.is_final(params) or idle >= _ROUNDS_WITHOUT_PROGRESS:
            return


def solve(
    problem: Problem,
    params: SolverParams,
    start: Array | None = None,
    history: ProxHistory | None = None,
) -> Iterator[SolverRound]:
    """Improve a machine for ever, from zero or from `start`. Every rank must call this.

    `history` is the last that an earlier attempt reported.
    """
    iterate = problem.start(start)

    def report(bounds: Bounds) -> SolverRound:
        return SolverRound(
            bounds.primal, bounds.dual, problem.objective_at_zero, lambda: iterate.coef
        )

    if start is not None:
        yield report(problem.bounds(iterate))._replace(is_start=True)
    if history and history.coefs.shape[1:] != (problem.n_features, problem.n_classes):
        history = None  # a partition that was computed again brought another category
    if params.solver == "bcd":
        yield from map(report, Descent(problem, iterate, params.seed).rounds())
    elif params.solver == "auto" and problem.n_unknowns > SMALL_MODEL and not history:
        patience = _ROUNDS_TO_HALVE * (1 if problem.n_unknowns <= MAX_FACTORED else 10)
        yield from map(
            report, until_stalled(Descent(problem, iterate, params.seed).rounds(), patience)
        )
    newton = Newton(problem, iterate, params.tol)
    for bounds in newton.rounds(history):
        yield report(bounds)._replace(history=newton.history())


def until_stalled(rounds: Iterator[Bounds], patience: int) -> Iterator[Bounds]:
    """The rounds, until `patience` of them have failed to halve the gap."""
    mark, since = math.inf, 0
    for bounds in rounds:
        yield bounds
        mark, since = (bounds.gap, 0) if bounds.gap < mark / 2 else (mark, since + 1)
        if since == patience:
            return
