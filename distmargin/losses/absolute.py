"""The admissible losses, their probability link and their population minimiser.

The source is Zou, Zhu and Hastie, "New multicategory boosting algorithms based on multicategory
Fisher-consistent losses". A margin vector f has one entry per class and sums to zero; a row of
class y costs phi(f_y). Theorem numbers are those of the paper's longer draft.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, log_expit, softmax

_Floats = NDArray[np.float64]

# Searches for a bracket stop here. No margin of a usable loss comes near.
_FAR = 2.0**40


class Loss(ABC):
    """A convex loss phi that is bounded below and has phi'(0) < 0.

    A subclass defines `value`, `derivative` and `second_derivative`, and inherits the rest. These
    and `log_slope` work element by element on any shape. The built-in losses return float64, never
    give NaN for a finite margin, and give infinity only where the true result is beyond float64.

    By Theorem 1, such a loss is admissible if phi'' > 0 everywhere. `KernelMarginClassifier` first
    tries yours at margins from -6 to 6, since its duality gap is a proof only for a convex,
    non-negative loss with true derivatives. On a cluster, the workers need the module of its class.
    """

    @abstractmethod
    def value(self, margins: ArrayLike) -> _Floats:
        """Return phi at each margin."""

    @abstractmethod
    def derivative(self, margins: ArrayLike) -> _Floats:
        """Return phi' at each margin."""

    @abstractmethod
    def second_derivative(self, margins: ArrayLike) -> _Floats:
        """Return phi'' at each margin."""

    def log_slope(self, margins: ArrayLike) -> _Floats:
        """Return log(-phi') at each margin, or -inf where the loss has stopped falling.

        This is the log of a row's boosting weight. Override it if phi' can overflow or underflow.
        """
        with np.errstate(divide="ignore"):
            return _floats(np.log(np.maximum(-self.derivative(_floats(margins)), 0.0)))

    def probabilities(self, margins: ArrayLike) -> _Floats:
        """Map margin vectors to class probabilities, proportional to 1 / phi' (Corollary 1).

        The formula has a pole where the loss stops falling, at 1 for the quadratic losses. Classes
        at or beyond it share all the probability in proportion to their margins. That is the limit
        as one class reaches the pole, and it keeps the largest margin the most probable.

        Parameters
        ----------
        margins : array of shape (..., m)
            Finite margin vectors.

        Returns
        -------
        array of shape (..., m)
        """
        f = _class_vectors(margins, "margins")
        log_p = -self.log_slope(f)
        at_pole = np.isposinf(log_p)
        if at_pole.any():
            # The pole is positive, because phi'(0) < 0.
            shares = np.log(f, out=np.full_like(f, -np.inf), where=at_pole)
            log_p = np.where(at_pole.any(axis=-1, keepdims=True), shares, log_p)
        with np.errstate(over="ignore", under="ignore"):
            return _floats(softmax(log_p, axis=-1))

    def population_minimizer(self, probabilities: ArrayLike) -> _Floats:
        """Return the margin vectors f that minimise sum_j p_j phi(f_j): the inverse of the link.

        Equally probable classes get equal margins. It searches numerically, so it suits analysis
        and starting values, not inner loops.

        Parameters
        ----------
        probabilities : array of shape (..., m)
            Positive class probabilities. Only their ratios matter, so counts will do.

        Returns
        -------
        array of shape (..., m)
        """
        p = _class_vectors(probabilities, "probabilities")
        if not np.all((p > 0) & np.isfinite(p)):
            raise ValueError(
                "probabilities must be positive and finite; leave out the classes that cannot occur"
            )
        log_ratio = np.log(p) - np.log(p.min(axis=-1, keepdims=True))

        # At the optimum p_j * phi'(f_j) is the same for all j, so the rarest class's margin fixes
        # the others. Searching on it, not on the Lagrange multiplier, works on linear tails too,
        # where one multiplier fits many margins.
        def margins_given(lowest: _Floats) -> _Floats:
            target = self.log_slope(lowest) - log_ratio
            ceiling = -p.shape[-1] * lowest  # A margin this large already makes the sum positive.
            with np.errstate(over="ignore"):  # a user's loss may rise past float64 that far out
                f = _bisect(lambda t: self.log_slope(t) <= target, lowest, ceiling)
            return np.where(log_ratio == 0, lowest, f)

        def too_high(lowest: _Floats) -> NDArray[np.bool_]:
            return np.asarray(margins_given(lowest).sum(axis=-1, keepdims=True) > 0)

        floor = np.full((*p.shape[:-1], 1), -1.0)
        while (short := too_high(floor)).any():
            if floor.min() < -_FAR:
                raise ValueError("the risk has no minimum; use a convex loss that is bounded below")
            floor[short] *= 2
        return margins_given(_bisect(too_high, floor, np.zeros_like(floor)))

    def linearized(self, below: float = -math.inf) -> Loss:
        """Return this loss made constant after its minimum and linear up to `below` (Theorem 2).

        The result is admissible too. `below` is the paper's t2 and must be negative; its t1, where
        the loss stops falling, is found from the derivative. At the joins phi'' is 0.

        The squared hinge is least squares' `linearized()`, and modified Huber is its
        `linearized(below=-1)`.
        """
        if not below < 0:
            raise ValueError(f"below must be negative, or -inf for no linear part; got {below}")
        return Linearized(self, below)

    def __repr__(self) -> str:
        if isinstance(self, Linearized):
            below = "" if self.below == -math.inf else f"below={self.below}"
            return f"{Loss.__repr__(self.smooth)}.linearized({below})"
        names = [name for name, each in _LOSSES.items() if type(each) is type(self)]
        return f"get_loss({names[0]!r})" if names else f"{type(self).__name__}()"


class _Exponential(Loss):
    """exp(-t)."""

    def value(self, margins: ArrayLike) -> _Floats:
        with np.errstate(over="ignore", under="ignore"):
            return np.exp(-_floats(margins))

    def derivative(self, margins: ArrayLike) -> _Floats:
        return -self.value(margins)

    def second_derivative(self, margins: ArrayLike) -> _Floats:
        return self.value(margins)

    def log_slope(self, margins: ArrayLike) -> _Floats:
        return -_floats(margins)


class _Logit(Loss):
    """log(1 + exp(-t))."""

    def value(self, margins: ArrayLike) -> _Floats:
        return _floats(-log_expit(_floats(margins)))

    def derivative(self, margins: ArrayLike) -> _Floats:
        return _floats(-expit(-_floats(margins)))

    def second_derivative(self, margins: ArrayLike) -> _Floats:
        # Of the two sigmoids take the smaller, so that 1 - s cancels no digits.
        s = expit(-np.abs(_floats(margins)))
        return _floats(s * (1 - s))

    def log_slope(self, margins: ArrayLike) -> _Floats:
        return _floats(log_expit(-_floats(margins)))


class _LeastSquares(Loss):
    """(1 - t)^2."""

    def value(self, margins: ArrayLike) -> _Floats:
        with np.errstate(over="ignore"):
            return np.square(1 - _floats(margins))

    def derivative(self, margins: ArrayLike) -> _Floats:
        with np.errstate(over="ignore"):
            return 2 * (_floats(margins) - 1)

    def second_derivative(self, margins: ArrayLike) -> _Floats:
        return np.full_like(_floats(margins), 2.0)

    def log_slope(self, margins: ArrayLike) -> _Floats:
        with np.errstate(divide="ignore"):
            return _floats(math.log(2) + np.log(np.maximum(1 - _floats(margins), 0.0)))


class Linearized(Loss):
    """Theorem 2: the tangent up to t2, which is `below`, the smooth loss to t1, then a constant."""

    def __init__(self, smooth: Loss, below: float) -> None:
        self.smooth = smooth
        self._t1 = _end_of_descent(smooth)
        self.below = float(below)

    def value(self, margins: ArrayLike) -> _Floats:
        t = _floats(margins)
        value = self.smooth.value(np.clip(t, self.below, self._t1))
        if self.below == -math.inf:
            return value
        with np.errstate(over="ignore"):
            return _floats(value + self.derivative(self.below) * np.minimum(t - self.below, 0.0))

    def derivative(self, margins: ArrayLike) -> _Floats:
        return np.minimum(self.smooth.derivative(np.maximum(_floats(margins), self.below)), 0.0)

    def second_derivative(self, margins: ArrayLike) -> _Floats:
        t = _floats(margins)
        return np.where((t <= self.below) | (t >= self._t1), 0.0, self.smooth.second_derivative(t))

    def log_slope(self, margins: ArrayLike) -> _Floats:
        return self.smooth.log_slope(np.maximum(_floats(margins), self.below))


def _floats(values: ArrayLike) -> _Floats:
    return np.asarray(values, dtype=np.float64)


def _class_vectors(values: ArrayLike, what: str) -> _Floats:
    array = _floats(values)
    if array.ndim == 0 or array.shape[-1] < 2:
        raise ValueError(
            f"{what} has shape {array.shape}; give one column per class, and at least two"
        )
    return array


def _bisect(passed: Callable[[_Floats], NDArray[np.bool_]], low: _Floats, high: _Floats) -> _Floats:
    """Return, element by element, the point of [low, high] at which `passed` turns true."""
    for _ in range(60):  # A float64 has 53 bits.
        middle = (low + high) / 2
        beyond = passed(middle)
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
    return high


def _end_of_descent(loss: Loss) -> float:
    """Return the first margin at which the loss stops falling, or infinity."""

    def stopped(margins: _Floats) -> NDArray[np.bool_]:
        return np.isneginf(loss.log_slope(margins))

    high = _floats(1.0)
    while not stopped(high):
        if high > _FAR:
            return math.inf
        high = 2 * high
    return float(_bisect(stopped, _floats(0.0), high))


_LOSSES: dict[str, Loss] = {
    "exponential": _Exponential(),
    "logit": _Logit(),
    "least_squares": _LeastSquares(),
    "squared_hinge": _LeastSquares().linearized(),
    "modified_huber": _LeastSquares().linearized(below=-1.0),
}

LOSS_NAMES: tuple[str, ...] = tuple(_LOSSES)
"""The names that `get_loss` accepts."""


def get_loss(name: str) -> Loss:
    """Return the loss with this name, one of `LOSS_NAMES`."""
    if name not in LOSS_NAMES:
        raise ValueError(f"unknown loss {name!r}; choose one of {', '.join(LOSS_NAMES)}")
    return _LOSSES[name]
