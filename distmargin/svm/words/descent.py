"""One-versus-all SVMs with the squared hinge, on one thread, with the same bits on every CPU.

For each class, with y_i = 1 for its own rows and -1 for the others, and a last feature of 1:

    primal   P(w) = 0.5 |w|^2 + sum_i cost_i max(0, 1 - y_i w . x_i)^2
    dual     D(a) = sum_i (a_i - a_i^2 / (4 cost_i)) - 0.5 |sum_i a_i y_i x_i|^2,   a >= 0

This is the coordinate descent of Hsieh and others, "A Dual Coordinate Descent Method for
Large-scale Linear SVM". It solves 16 classes at once in float32, so a term's coefficients are one
cache line, and memory does not grow with the classes. `solvers/` hold all classes in float64 and
prove a gap, which takes several times as long as features are worth.
"""

from collections.abc import Iterator

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.hashing import mix_each, seed_for
from distmargin.compute.jit.kernel import kernel
from distmargin.text.vocabulary import TfIdf

_LANES = 16
_MAX_SWEEPS = 100
_MIN_COST = 1e-20  # whose inverse float32 still holds


def solve(
    rows: TfIdf, width: int, labels: Array, costs: Array, classes: Array, tol: float
) -> Iterator[Array]:
    """For each of `classes`, its `width` coefficients and then its intercept.

    It stops once a sweep adds less than the share `tol` to the dual. Rows are at most 1 long.
    """
    ridges = (0.5 / np.maximum(costs, _MIN_COST)).astype(np.float32)
    orders: list[Array] = []
    for first in range(0, len(classes), _LANES):
        some = classes[first : first + _LANES]
        signs = simd.pad(np.where(labels[:, None] == some, 1, -1), np.float32, _LANES)
        duals = simd.zeros(len(labels), np.float32, _LANES)
        coef = simd.zeros(width + 1, np.float32, _LANES)
        dual = 0.0
        for sweep in range(_MAX_SWEEPS):
            if sweep == len(orders):
                orders.append(_shuffled(len(labels), sweep))
            gain = _sweep(rows, signs, ridges, orders[sweep], duals, coef)
            dual += gain
            if gain <= tol * dual:
                break
        yield from coef["lanes"].T[: len(some)].copy()


def _shuffled(count: int, sweep: int) -> Array:
    """By hash, since NumPy does not promise to shuffle alike in every version."""
    return np.argsort(mix_each(np.arange(count, dtype=np.uint64), seed_for("words", sweep)))


@kernel
def _sweep(
    rows: TfIdf, signs: Array, ridges: Array, order: Array, duals: Array, coef: Array
) -> float:
    """Maximise D in the variables of each row of `order` in turn, and return its gain.

    `signs` and `duals` are (n,) vectors, with a sign of 0 in spare lanes. `coef` is (p + 1,)
    vectors. `ridges`, (n,), is 1 / (2 cost).
    """
    starts, columns, values = rows
    intercept, gain = simd.load(coef, len(coef) - 1), 0.0
    for i in order:
        start, stop = np.uint64(starts[i]), np.uint64(starts[i + 1])
        scores = intercept
        for k in range(start, stop):
            scores += simd.load(coef, columns[k]) * values[k]
        y, dual = simd.load(signs, i), simd.load(duals, i)
        slope = y * (y - scores) - dual * ridges[i]
        curvature = 2 + ridges[i]  # the row's and the constant's squared lengths, at most
        best = simd.maximum(dual + slope * (1 / curvature), 0.0)
        step = best - dual
        if simd.any_nonzero(step):
            gain += simd.total(step * (slope - step * (curvature / 2)))
            simd.store(duals, i, best)
            pull = step * y
            intercept += pull
            for k in range(start, stop):
                simd.store(coef, columns[k], simd.load(coef, columns[k]) + pull * values[k])
    simd.store(coef, len(coef) - 1, intercept)
    return gain
