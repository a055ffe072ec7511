"""The two kinds of objective, each with its way of being minimised on any features."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.losses import Loss
from distmargin.svm.dual.problem import Bounds, Problem
from distmargin.svm.dual.rows import FeatureRows
from distmargin.svm.machines import MACHINES, padded_classes
from distmargin.svm.solvers.gram import GramDescent
from distmargin.svm.solvers.newton import ProxHistory
from distmargin.svm.solvers.newton_system import MAX_FACTORED
from distmargin.svm.solvers.smooth import SmoothNewton
from distmargin.svm.solvers.solving import (
    SMALL_MODEL,
    SolverParams,
    SolverRound,
    solve,
    until_stalled,
)

_GRAM_ROUNDS_TO_HALVE = 50  # they are far cheaper than a Newton step


class Task(NamedTuple):
    """One rank's share of a fit, apart from its features."""

    labels: Array
    weights: Array  # with the class weights
    n_classes: int
    has_intercept: bool
    params: SolverParams
    collective: Collective
    threads: Threads
    history: ProxHistory | None = None  # of an earlier attempt on the same features


@dataclass(frozen=True)
class HingeRisk:
    """One of the table of machines."""

    machine: str
    C: float
    ehl_d: float

    def rounds(self, rows: FeatureRows, task: Task, start: Array | None) -> Iterator[SolverRound]:
        """Every rank must call this."""
        return solve(self._problem(rows, task), task.params, start, task.history)

    def rounds_on_gram(
        self, gram: Array, constant: float, task: Task, start: Array | None
    ) -> Iterator[SolverRound]:
        """Descend on a kernel matrix, which is overwritten. Ends if Newton would do better."""
        n_rows = len(gram)
        gram += constant**2
        identity = FeatureRows.of_sparse([sparse.eye_array(n_rows, format="csr")], n_rows)
        problem = self._problem(identity, task)
        start = None if start is None else start[:n_rows]
        descent = GramDescent(gram, problem, task.params.seed, start)

        def coef() -> Array:
            of_rows = descent.coef()
            return np.vstack([of_rows, constant * of_rows.sum(axis=0)]) if constant else of_rows

        def report(bounds: Bounds, is_start: bool = False) -> SolverRound:
            return SolverRound(
                bounds.primal, bounds.dual, problem.objective_at_zero, coef, is_start
            )

        if start is not None:
            yield report(descent.bounds(), is_start=True)
        may_leave = task.params.solver == "auto" and problem.n_unknowns <= MAX_FACTORED
        rounds = descent.rounds()
        yield from map(
            report, until_stalled(rounds, _GRAM_ROUNDS_TO_HALVE) if may_leave else rounds
        )

    def working_bytes(self, n_rows: int, width: int, task: Task) -> int:
        """What a solver is sure to hold: the rows' blocks and numbers, and the copies of W."""
        m, solver = task.n_classes, task.params.solver
        is_newton = solver == "newton" or (solver == "auto" and width * m <= SMALL_MODEL)
        return 8 * padded_classes(m) * ((4 if is_newton else 1) * n_rows + 6 * width) + 45 * n_rows

    def _problem(self, rows: FeatureRows, task: Task) -> Problem:
        machine, costs = MACHINES[self.machine](task.n_classes, self.ehl_d), self.C * task.weights
        return Problem(
            rows, task.labels, costs, machine, task.n_classes, task.collective, task.threads
        )


@dataclass(frozen=True)
class SmoothRisk:
    """The mean of an admissible loss of the rows' own margins, plus `alpha |W|^2`."""

    loss: Loss
    alpha: float

    def rounds(self, rows: FeatureRows, task: Task, start: Array | None) -> Iterator[SolverRound]:
        """Every rank must call this."""
        collective, m = task.collective, task.n_classes
        totals = collective.allreduce(np.bincount(task.labels, task.weights, m).astype(np.float64))
        if not 0 < totals.sum() < math.inf:
            raise ValueError("The weights sum to zero or overflow. Multiply them by a constant.")
        if task.has_intercept and not totals.all():
            raise ValueError(
                "A class has no weight, so its intercept could fall for ever. Give it a positive "
                "class_weight, drop its rows, or pass fit_intercept=False."
            )
        return SmoothNewton(
            rows,
            task.labels,
            task.weights / totals.sum(),
            self.loss,
            self.alpha,
            task.has_intercept,
            m,
            collective,
            task.threads,
        ).rounds(start)

    def working_bytes(self, n_rows: int, width: int, task: Task) -> int:
        return 8 * (10 * n_rows + 10 * width * task.n_classes)


Risk: TypeAlias = HingeRisk | SmoothRisk
