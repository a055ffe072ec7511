"""Running a solver until its duality gap certifies the coefficients."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.compute.collective import Arrays
from distmargin.svm.descent import Descent
from distmargin.svm.exchange import pack, unpack
from distmargin.svm.newton import Newton
from distmargin.svm.newton_system import MAX_FACTORED
from distmargin.svm.problem import Bounds, Iterate, Problem

SOLVERS = ("auto", "bcd", "newton")

# Up to this many unknowns, factoring Newton's matrix takes about ten milliseconds.
_SMALL_MODEL = 1024
# Beyond that, "auto" leaves descent once this many rounds have failed to halve the gap. It
# waits ten times as long where Newton's method needs conjugate gradients, which are far slower.
_ROUNDS_TO_HALVE = 20
# Rounding has taken over if neither bound has moved for this long.
_ROUNDS_WITHOUT_PROGRESS = 100


@dataclass(frozen=True)
class Effort:
    solver: str
    tol: float
    max_iter: int
    seed: int


@dataclass(frozen=True)
class Solution:
    """The best coefficients so far, and how far from the optimum they can be."""

    objective: float
    gap: float  # (objective - the best dual bound) / objective
    objective_at_zero: float
    packed_coef: Arrays  # mostly zeros, for sparse rows
    shape: tuple[int, int]  # features, classes

    def coef(self) -> Array:
        """W, with one row for each feature."""
        cells = unpack(self.packed_coef).reshape(self.shape[0], -1)
        return np.ascontiguousarray(cells[:, : self.shape[1]])


def solve(problem: Problem, effort: Effort, start: Array | None = None) -> Iterator[Solution]:
    """Yield a solution each round, from zero or from `start`. Every rank must call this.

    Neither solver improves both bounds in every round, so the best of each is kept.
    """
    iterate = problem.start(start)
    upper, lower, idle = math.inf, 0.0, 0
    best: Arrays = ()
    if start is not None:
        upper, best = problem.bounds(iterate).primal, pack(iterate.coef.reshape(-1))
    for number, bounds in enumerate(_rounds(problem, iterate, effort), 1):
        if not math.isfinite(bounds.gap):
            raise FloatingPointError("The objective overflowed. Lower C, or pass standardize=True.")
        idle = 0 if bounds.primal < upper or bounds.dual > lower else idle + 1
        if bounds.primal < upper:
            upper, best = bounds.primal, pack(iterate.coef.reshape(-1))
        lower = max(lower, bounds.dual)
        gap = (upper - lower) / upper if upper > lower else 0.0
        shape = problem.n_features, problem.n_classes
        yield Solution(upper, gap, problem.objective_at_zero, best, shape)
        if gap <= effort.tol or number >= effort.max_iter or idle == _ROUNDS_WITHOUT_PROGRESS:
            return


def _rounds(problem: Problem, iterate: Iterate, effort: Effort) -> Iterator[Bounds]:
    if effort.solver == "bcd":
        yield from Descent(problem, iterate, effort.seed).rounds()
    elif effort.solver == "auto" and problem.n_unknowns > _SMALL_MODEL:
        patience = _ROUNDS_TO_HALVE * (1 if problem.n_unknowns <= MAX_FACTORED else 10)
        yield from _while_brisk(Descent(problem, iterate, effort.seed).rounds(), patience)
    yield from Newton(problem, iterate, effort.tol).rounds()


def _while_brisk(rounds: Iterator[Bounds], patience: int) -> Iterator[Bounds]:
    mark, since = math.inf, 0
    for bounds in rounds:
        yield bounds
        mark, since = (bounds.gap, 0) if bounds.gap < mark / 2 else (mark, since + 1)
        if since == patience:
            return
