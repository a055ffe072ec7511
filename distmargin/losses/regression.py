"""The form of a user's own loss for `BoostedRegressor`."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]


class RegressionLoss(ABC):
    """A loss of a target y and a score f, which is convex in f and never negative.

    Each method works element by element on float64 arrays of one shape, and derivatives are in f.
    A fit first tries them on some of its targets. On a cluster, the workers need the class's
    module. For a link, such as a logarithm, apply its inverse to the model's predictions.
    """

    @abstractmethod
    def value(self, y: _Floats, scores: _Floats) -> _Floats:
        """Return each loss. It should be zero where the score is perfect."""

    @abstractmethod
    def derivative(self, y: _Floats, scores: _Floats) -> _Floats:
        """Return each loss's slope."""

    @abstractmethod
    def second_derivative(self, y: _Floats, scores: _Floats) -> _Floats:
        """Return each loss's curvature, which may be zero."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
