"""Newton's method for a smooth loss of each row's own margin, t_i = w_y . x_i:

    minimise  P(W) = sum_i share_i phi(t_i) + alpha |W|^2   over W whose classes sum to zero.

This is equation 15 of Zou, Zhu and Hastie's draft. The shares sum to 1. An intercept is a last,
constant feature without a penalty. A round is one step by conjugate gradients, and then moves the
intercepts to their optimum. What remains is strongly convex, so P(W) is within
`|gradient|^2 / (4 alpha)` of the optimum, and that is the duality gap.
"""

from collections.abc import Iterator

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.losses import Loss
from distmargin.losses.checking import negative_loss
from distmargin.svm.dual.rows import FeatureRows, span
from distmargin.svm.solvers.solving import SolverRound

_CG_TOLERANCE, _MAX_CG_STEPS = 0.1, 200
_MAX_INTERCEPT_STEPS, _MAX_HALVINGS = 50, 60
_SUFFICIENT_DECREASE = 1e-4
# A loss that is flat or straight at all of a class's rows leaves its intercept no curvature.
_MIN_CURVATURE_PER_SLOPE = 1e-4
_ROUNDING = 1e-14


class SmoothNewton:
    """Every rank must construct this and draw the same rounds. W has a row for each class."""

    def __init__(
        self,
        rows: FeatureRows,
        labels: Array,
        shares: Array,
        loss: Loss,
        alpha: float,
        has_intercept: bool,
        n_classes: int,
        collective: Collective,
        threads: Threads,
    ) -> None:
        self._rows, self._labels, self._shares, self._loss = rows, labels, shares, loss
        self._alpha, self._has_intercept = alpha, has_intercept
        self._collective, self._threads = collective, threads
        self._row_cost = 1 + len(rows.values) // (32 * max(len(labels), 1))
        self._penalties = np.full(rows.width, alpha)
        self._penalties[rows.width - has_intercept :] = 0
        self._coef, self._margins = np.zeros((n_classes, rows.width)), np.zeros(len(labels))
        self._objective = self._objective_at_zero = self._objective_of(self._coef, self._margins)

    def rounds(self, start: Array | None) -> Iterator[SolverRound]:
        if start is not None:
            self._try(_centred(start.T))
        is_start = True
        while True:
            unsettled = self._settle_intercepts() if self._has_intercept else 0.0
            slopes, curvatures = self._derivatives()
            gradient = _centred(self._sum_rows(slopes) + 2 * self._penalties * self._coef)
            penalised = gradient[:, self._penalties > 0]
            dual = self._objective - _inner(penalised, penalised) / (4 * self._alpha) - unsettled
            at_zero = self._objective_at_zero
            yield SolverRound(
                self._objective, max(dual, 0), at_zero, lambda: self._coef.T, is_start
            )
            direction, is_start = self._direction(gradient, curvatures), False
            self._step(direction, self._margins_of(direction), -_inner(gradient, direction))

    def _try(self, coef: Array) -> None:
        margins = self._margins_of(coef)
        objective = self._objective_of(coef, margins)
        if objective < self._objective:
            self._coef, self._margins, self._objective = coef, margins, objective

    def _direction(self, gradient: Array, curvatures: Array) -> Array:
        """Conjugate gradients among the W that sum to zero, scaled by the Hessian's diagonal."""
        diagonal = self._sum_rows(curvatures, squared=True) + 2 * self._penalties
        if not np.isfinite(diagonal).all():
            raise ValueError("The features are too large to square. Pass standardize=True.")
        direction, remainder = np.zeros_like(gradient), -gradient
        search = _scaled(remainder, diagonal)
        size = _inner(remainder, search)
        enough = _CG_TOLERANCE**2 * size
        for _ in range(_MAX_CG_STEPS):
            if size <= max(enough, 0):
                break
            product = self._sum_rows(curvatures * self._margins_of(search))
            product += 2 * self._penalties * search
            step = size / _inner(search, product)
            direction += step * search
            remainder = _centred(remainder - step * product)
            scaled = _scaled(remainder, diagonal)
            size, previous = _inner(remainder, scaled), size
            search = scaled + search * (size / previous)
        return _centred(direction)

    def _settle_intercepts(self) -> float:
        """Newton steps that read no features. Returns the decrement that rounding leaves."""
        direction = np.zeros_like(self._coef)
        for _ in range(_MAX_INTERCEPT_STEPS):
            local = [np.bincount(self._labels, d, len(direction)) for d in self._derivatives()]
            slopes, curvatures = self._collective.allreduce(np.array(local, np.float64))
            direction[:, -1] = -_centred(_scaled(slopes, curvatures))
            decrement = -_inner(_centred(slopes), direction[:, -1])
            is_settled = decrement <= _ROUNDING * self._objective
            if is_settled or not self._step(direction, direction[self._labels, -1], decrement):
                break
        return max(decrement, 0.0)

    def _step(self, direction: Array, rates: Array, decrement: float) -> bool:
        """Take the longest of the steps 1, 1/2, ... that lowers P enough, if one does."""
        for step in 0.5 ** np.arange(_MAX_HALVINGS):
            coef, margins = self._coef + step * direction, self._margins + step * rates
            objective = self._objective_of(coef, margins)
            if objective <= self._objective - _SUFFICIENT_DECREASE * step * decrement:
                self._coef, self._margins, self._objective = coef, margins, objective
                return True
        return False

    def _objective_of(self, coef: Array, margins: Array) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            local = _inner(self._shares, self._loss.value(margins))
            risk = float(self._collective.allreduce(np.array([local]))[0])
            if risk < 0:
                raise ValueError(negative_loss(self._loss))
            return risk + _inner(self._penalties * coef, coef)

    def _derivatives(self) -> tuple[Array, Array]:
        """Each row's slope, and its curvature, which is kept above zero."""
        slopes = self._loss.derivative(self._margins)
        least = _MIN_CURVATURE_PER_SLOPE * np.abs(slopes) + _ROUNDING * self._objective
        curvatures = np.maximum(self._loss.second_derivative(self._margins), least)
        return self._shares * slopes, self._shares * curvatures

    def _margins_of(self, coef: Array) -> Array:
        margins, coef = np.empty(len(self._labels)), np.ascontiguousarray(coef)

        def fill(start: int, stop: int) -> None:
            _own_margins(self._rows, self._labels, coef, start, stop, margins)

        self._threads.over_rows(fill, len(margins), self._row_cost)
        return margins

    def _sum_rows(self, multiples: Array, squared: bool = False) -> Array:
        """For each class, the sum over its rows of `multiple * x`, or of `multiple * x^2`."""

        def add(start: int, stop: int) -> Array:
            sums = np.zeros(self._coef.shape)
            _add_to_own(self._rows, self._labels, multiples, squared, start, stop, sums)
            return sums

        shares = self._threads.over_rows(add, len(multiples), self._row_cost)
        return self._collective.allreduce(np.sum(shares, axis=0))


def _centred(by_class: Array) -> Array:
    return np.asarray(by_class - by_class.mean(axis=0))


def _scaled(by_class: Array, diagonal: Array) -> Array:
    """The d that sums to zero and minimises `d . diagonal d / 2 - by_class . d`."""
    inverse = 1 / np.maximum(diagonal, _ROUNDING * diagonal.max(axis=0))
    multiplier = (by_class * inverse).sum(axis=0) / inverse.sum(axis=0)
    return np.asarray((by_class - multiplier) * inverse)


def _inner(left: Array, right: Array) -> float:
    """Unlike BLAS this rounds alike on every CPU, so ranks agree."""
    with np.errstate(over="ignore"):  # callers check the result
        return float((left * right).sum())


@kernel
def _own_margins(
    rows: FeatureRows, labels: Array, coef: Array, start: int, stop: int, margins: Array
) -> None:
    """Set `margins[start:stop]` to w_y . x. `coef` is (m, p); `labels` and `margins` are (n,)."""
    for i in range(start, stop):
        value, feature, count = span(rows, i)
        own, values = coef[labels[i]], rows.values[value : value + count]
        a = b = c = d = 0.0  # four sums, whose additions do not wait for each other
        whole = len(values) // 4 * 4 if rows.dense else 0
        for k in range(whole // 4):
            a, b = a + own[4 * k] * values[4 * k], b + own[4 * k + 1] * values[4 * k + 1]
            c, d = c + own[4 * k + 2] * values[4 * k + 2], d + own[4 * k + 3] * values[4 * k + 3]
        for j in range(np.uint64(whole), count):
            a += own[rows.features[feature + j]] * values[j]
        margins[i] = (a + b) + (c + d)


@kernel
def _add_to_own(
    rows: FeatureRows,
    labels: Array,
    multiples: Array,
    squared: bool,
    start: int,
    stop: int,
    sums: Array,
) -> None:
    """Add `multiple * x`, or `multiple * x^2`, of rows `start:stop` to their own class's sums.

    `sums` is (m, p); `labels` and `multiples` are (n,).
    """
    for i in range(start, stop):
        value, feature, count = span(rows, i)
        own, values, multiple = sums[labels[i]], rows.values[value : value + count], multiples[i]
        if rows.dense and not squared:  # the common case, in a form that is vectorised
            for k in range(len(values)):
                own[k] += multiple * values[k]
            continue
        for j in range(count):
            term = multiple * values[j]
            own[rows.features[feature + j]] += term * values[j] if squared else term
