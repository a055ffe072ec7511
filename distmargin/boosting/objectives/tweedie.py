"""The Tweedie deviances, with a log link. The power is 1 for Poisson's, and 2 for the gamma's.

With mu = exp(f), half the deviance has the slope mu^(1 - power) (mu - y), so its minimiser is the
mean. Both y and mu are measured in the mean of y.
"""

from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.boosting.objectives.numbers import Numbers, as_coding
from distmargin.boosting.objectives.separate import Terms
from distmargin.boosting.objectives.targets import Targets
from distmargin.data.schema import Coding
from distmargin.trees.arrays import Scores

_LARGEST_LOG = 40.0
_TINY = 1e-300


@dataclass(frozen=True)
class Tweedie(Numbers):
    power: float

    metric_names = "mae", "deviance"
    is_in_units_of_y = False
    largest_step = 1.0  # Newton's overshoots far where y is many times mu
    raced_rate = 0.25  # with rare events, the noise of longer steps hides a column's gain
    perfect_loss = 1e-15

    def check(self, targets: Array) -> None:
        name = "Poisson" if self.power == 1 else "Tweedie"
        if (lowest := targets.min(initial=1)) < 0:
            raise ValueError(
                f"y holds {lowest:g}, but the {name} loss takes no negative target. Correct those "
                'rows, or use loss="squared_error".'
            )
        if lowest == 0 and self.power == 2:
            raise ValueError("y holds 0, but power=2 needs positive targets. Use a lower power.")

    def fit_coding(self, targets: Targets) -> Coding:
        """The factor makes the gradient's variance its curvature, as it is with true counts."""
        means = targets.mean(targets.values)
        if not means.all():
            raise ValueError(
                "y is 0 in every row, which has no logarithm. Pass rows with a positive target, "
                'or use loss="squared_error".'
            )
        centres = np.log(means)
        if (given := targets.init_score) is not None:
            highest = targets.largest(given)
            centres -= highest + np.log(targets.mean(np.exp(given - highest)))
        variances = targets.root_mean_square(targets.values / means - 1) ** 2
        return as_coding(centres, means, 1 / np.maximum(variances, 1))

    def predictions(self, sums: Scores) -> Scores:
        return np.exp(self.margins(sums))

    def sums_for(self, predictions: Scores) -> Scores:
        return super().sums_for(np.log(np.maximum(predictions, _TINY)))

    def residuals(self, targets: Array, sums: Scores) -> Array:
        return np.asarray(targets / self.units / np.exp(self._logs(sums)) - 1)

    def errors(self, targets: Array, sums: Scores) -> Array:
        return np.asarray(np.abs(targets / self.units - np.exp(self._logs(sums))))

    def losses(self, targets: Array, sums: Scores) -> Array:
        return self._terms(targets, sums).losses

    def differentiate(self, targets: Array, sums: Scores, usual_loss: float) -> Terms:
        losses, pulls, curvatures = self._terms(targets, sums)
        return Terms(losses, pulls * self.coding[2], curvatures * self.coding[2])

    def reported(self, error: float, loss: float) -> tuple[float, float]:
        return error * self.unit, 2 * loss * self.unit ** (2 - self.power)

    def _logs(self, sums: Scores) -> Array:
        logs = sums + (self.centres - np.log(self.units))
        return np.asarray(logs.clip(-_LARGEST_LOG, _LARGEST_LOG, out=logs))

    def _terms(self, targets: Array, sums: Scores) -> Terms:
        y, logs, p = targets / self.units, self._logs(sums), self.power
        if p == 1:
            pushed, pulled = np.exp(logs), y
            losses = y * (np.log(np.maximum(y, _TINY)) - logs - 1) + pushed
        elif p == 2:
            pushed, pulled = np.ones_like(y), y * np.exp(-logs)
            losses = pulled - 1 - np.log(np.maximum(pulled, _TINY))
        else:
            pushed, pulled = np.exp((2 - p) * logs), y * np.exp((1 - p) * logs)
            losses = pushed / (2 - p) + (pulled - y ** (2 - p) / (2 - p)) / (p - 1)
        curvatures = pushed if p == 1 else (2 - p) * pushed + (p - 1) * pulled
        return Terms(np.maximum(losses, 0), pulled - pushed, curvatures)
