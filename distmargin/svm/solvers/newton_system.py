"""Solving for the Newton direction, with the matrix `I + sigma * curvature + damping * gram`.

A feature that no free row carries has no curvature, and the undamped step along it is so long that
the line search must cut the whole step to nothing. `gram` gives each feature a little of the
curvature that it would have if all rows were free.
"""

import numpy as np
from scipy.linalg import lapack

from distmargin._types import Array
from distmargin.svm.dual import curvature
from distmargin.svm.dual.curvature import FreeRows
from distmargin.svm.dual.problem import Problem, inner

MAX_FACTORED = 4096  # unknowns; the matrix then takes 128 MiB

_CG_TOLERANCE, _MAX_CG_STEPS = 0.1, 200


class _Factored:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._gram = curvature.gram(problem)

    def solve(self, free: FreeRows, sigma: float, damping: float, residual: Array) -> Array:
        problem = self._problem
        m, p = problem.n_classes, problem.n_features
        pairs = curvature.by_pair_of_classes(problem, free)
        direction = problem.new_coef()
        # One rank decides, because LAPACK rounds differently on different CPUs.
        if problem.collective.rank == 0:
            pairs *= sigma
            pairs[np.equal(*np.tril_indices(m))] += damping * self._gram
            solution = _solve_shifted(curvature.assemble(problem, pairs), residual[:, :m].T.ravel())
            direction[:, :m] = solution.reshape(m, p).T
        return problem.collective.allreduce(direction)  # the other ranks add zeros


def _solve_shifted(matrix: Array, right: Array) -> Array:
    """Solve with `I + matrix`. Beside huge features the I is lost to rounding, so add more."""
    diagonal = np.abs(matrix.diagonal()) + 1
    for excess in np.logspace(-14, 4, 10):
        np.fill_diagonal(matrix, diagonal * (1 + excess))
        factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False)
        if not failed:
            return np.asarray(lapack.dpotrs(factor, right, lower=True)[0])
    return np.asarray(right / diagonal)


class _ConjugateGradients:
    """Damps with the diagonal of `gram` alone, which is also the preconditioner."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._gram = curvature.gram_diagonal(problem)[:, None]

    def solve(self, free: FreeRows, sigma: float, damping: float, residual: Array) -> Array:
        problem = self._problem
        shift = 1 + damping * self._gram
        direction, remainder = problem.new_coef(), residual.copy()
        search = remainder / shift
        size = inner(remainder, search)
        enough = _CG_TOLERANCE**2 * size
        for _ in range(_MAX_CG_STEPS):
            if size <= enough:
                break
            product = curvature.times(problem, free, search)
            product *= sigma
            product += shift * search
            step = size / inner(search, product)
            direction += step * search
            remainder -= step * product
            scaled = remainder / shift
            size, previous = inner(remainder, scaled), size
            search *= size / previous
            search += scaled
        return direction


def newton_system(problem: Problem) -> _Factored | _ConjugateGradients:
    """Every rank must call this, and the result's `solve`."""
    return (
        _Factored(problem) if problem.n_unknowns <= MAX_FACTORED else _ConjugateGradients(problem)
    )
