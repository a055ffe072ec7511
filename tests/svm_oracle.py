"""The machines as their definitions state them, sharing nothing with the solvers."""

import cvxpy as cp
import numpy as np

MACHINES = ["ova", "mmr", "ww", "cs", "llw", "amo", "ats", "atm", "rm", "ehl"]
SUM_TO_ZERO = {"mmr", "llw", "amo", "ats", "atm", "rm", "ehl"}


def losses(machine, scores, y, d=1.0):
    """Each row's loss, as a CVXPY expression. Constant scores give it a `value`."""
    n, m = scores.shape
    is_own = np.eye(m)[y]
    own = cp.sum(cp.multiply(is_own, scores), axis=1)
    leads = cp.reshape(own, (n, 1), "C") @ np.ones((1, m)) - scores
    absolute = cp.multiply(1 - is_own, cp.pos(1 + scores))
    relative = cp.multiply(1 - is_own, cp.pos(1 - leads / 2))
    return {
        "ova": cp.pos(1 - own) + cp.sum(absolute, axis=1),
        "mmr": cp.pos(1 - own),
        "ww": cp.sum(relative, axis=1),
        "cs": cp.max(relative, axis=1),
        "llw": cp.sum(absolute, axis=1),
        "amo": cp.max(absolute, axis=1),
        "ats": cp.pos(1 - own) + cp.sum(absolute, axis=1),
        "atm": cp.maximum(cp.pos(1 - own), cp.max(absolute, axis=1)),
        "rm": cp.pos(m - 1 - own) + cp.sum(absolute, axis=1),
        "ehl": d * cp.sum(absolute, axis=1) + (d - 1) * cp.pos(1 + own),
    }[machine]


def objective(machine, coef, X, y, costs, d=1.0):
    """`coef` has a row for each class, and any intercept is a column of X."""
    each = losses(machine, cp.Constant(X @ coef.T), y, d).value
    return (coef**2).sum() / 2 + (costs * each).sum()


def optimum(machine, X, y, costs, d=1.0):
    """The least objective, and the coefficients that have it."""
    coef = cp.Variable((y.max() + 1, X.shape[1]))
    total = cp.sum_squares(coef) / 2 + cp.sum(cp.multiply(costs, losses(machine, X @ coef.T, y, d)))
    constraints = [cp.sum(coef, axis=0) == 0] if machine in SUM_TO_ZERO else []
    return cp.Problem(cp.Minimize(total), constraints).solve(cp.CLARABEL), coef.value


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def solved_coef(model):
    """The coefficients with the intercept as a last column, for a fit with default scaling."""
    return np.column_stack([model.coef_, model.intercept_])


def assert_same_optimum(first, second):
    """Each objective is within its own gap of the optimum, and so is each W, by convexity."""
    errors = [model.objective_ * (model.duality_gap_ + 1e-12) for model in (first, second)]
    assert max(first.duality_gap_ - first.tol, second.duality_gap_ - second.tol) <= 0
    assert -errors[1] <= first.objective_ - second.objective_ <= errors[0]
    if not first.standardize:
        distance = np.linalg.norm(solved_coef(first) - solved_coef(second))
        assert distance <= np.sqrt(2 * np.array(errors)).sum() < np.linalg.norm(first.coef_)
