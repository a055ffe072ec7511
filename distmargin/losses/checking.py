"""Trying a user's `Loss` at a few margins, since a solver's certificate rests on its promises."""

import numpy as np

from distmargin._types import Array
from distmargin.losses.absolute import Loss
from distmargin.losses.regression import RegressionLoss

# Not round numbers, which is where a loss in pieces has its joins.
_MARGINS = np.linspace(-6, 6, 49) + np.pi / 100
_STEP = 1e-5
_TOLERANCE = 1e-4
_MOST_DISAGREEING = 0.01


def check_loss(loss: Loss) -> None:
    """Raise unless the loss looks convex and non-negative, falls at 0, and has true derivatives."""
    name = repr(loss)
    points = np.concatenate([_MARGINS - _STEP, _MARGINS, _MARGINS + _STEP])
    values, slopes, curvatures = (
        evaluate(loss, method, points).reshape(3, -1)
        for method in ("value", "derivative", "second_derivative")
    )
    if (wrong := _disagrees(values, slopes[1])).any():
        raise ValueError(
            f"{name}.derivative is not the slope of its value at the margin "
            f"{_MARGINS[wrong][0]:.2f}. Correct one of the two."
        )
    if (wrong := _disagrees(slopes, curvatures[1])).any():
        raise ValueError(
            f"{name}.second_derivative is not the slope of its derivative at the margin "
            f"{_MARGINS[wrong][0]:.2f}. Correct one of the two."
        )
    if (np.diff(slopes[1]) < -1e-12 * np.abs(slopes[1, 1:])).any():
        raise ValueError(f"{name} is not convex, so no fit could be certified. Use a convex loss.")
    if not loss.derivative(np.zeros(1))[0] < 0:
        raise ValueError(
            f"{name} does not fall at the margin 0, so it cannot reward a right answer. A loss "
            "takes the row's own margin, where larger is better: check its sign."
        )
    if values.min() < 0:
        raise ValueError(negative_loss(loss))


def check_curved(loss: Loss) -> None:
    """Raise unless Newton's steps can begin, and two classes' odds follow from their margin."""
    if not loss.second_derivative(np.zeros(1))[0] > 0:
        raise ValueError(
            f"{loss!r} has no curvature at the margin 0, so it is not admissible: its scores "
            "would give no probabilities. Smooth it, as the squared hinge smooths the hinge."
        )


def check_regression_loss(loss: RegressionLoss, y: Array, scores: Array) -> None:
    """Raise unless the loss has true derivatives near these `scores`, and is convex there."""
    size = float(np.abs(scores).max()) or 1.0
    points = [scores + size * (np.pi / 1000 + each * _STEP) for each in (-1, 0, 1)]
    values, slopes, curvatures = (
        np.array([evaluate(loss, method, y, each).ravel() for each in points]) * size**order
        for order, method in enumerate(("value", "derivative", "second_derivative"))
    )
    # A few may lie on the join of two pieces, or lose their digits.
    if _disagrees(values, slopes[1]).mean() > _MOST_DISAGREEING:
        raise ValueError(f"{loss!r}.derivative is not the slope of its value. Correct one of them.")
    if _disagrees(slopes, curvatures[1]).mean() > _MOST_DISAGREEING:
        raise ValueError(
            f"{loss!r}.second_derivative is not the slope of its derivative. Correct one of them."
        )
    if curvatures.min() < 0:
        raise ValueError(f"{loss!r} is not convex, so its steps could climb. Use a convex loss.")


def evaluate(loss: Loss | RegressionLoss, method: str, *arguments: Array) -> Array:
    """One of a user's methods, which may not change its arguments."""
    result = getattr(loss, method)(*(argument.copy() for argument in arguments))
    is_array = isinstance(result, np.ndarray) and result.shape == arguments[0].shape
    if not (is_array and np.isfinite(result).all()):
        noun = "target" if isinstance(loss, RegressionLoss) else "margin"
        raise ValueError(
            f"{loss!r}.{method} must return a NumPy array with one finite number for each {noun}, "
            f"in the {noun}s' shape. For a constant, use np.full_like({noun}s, ...)."
        )
    return np.ascontiguousarray(result, np.float64)


def negative_loss(loss: Loss) -> str:
    return (
        f"{loss!r} has negative values, but the duality gap is a share of the "
        "objective. Add a constant to it; that changes no prediction."
    )


def _disagrees(around: Array, claimed: Array) -> Array:
    """Where `claimed` is not between the slopes on either side. `around` is (3, margins)."""
    left, right = np.diff(around, axis=0) / _STEP
    room = _TOLERANCE * np.abs(claimed) + 1e-9 * (1 + np.abs(around[1]))
    return np.asarray(
        (claimed < np.minimum(left, right) - room) | (claimed > np.maximum(left, right) + room)
    )
