"""Squared error, whose minimiser is the mean."""

import math

import numpy as np

from distmargin._types import Array
from distmargin.boosting.objectives.numbers import Numbers, as_coding
from distmargin.boosting.objectives.separate import Terms
from distmargin.boosting.objectives.targets import Targets
from distmargin.data.schema import Coding
from distmargin.trees.arrays import Scores


class SquaredError(Numbers):
    metric_names = "mae", "rmse"

    def fit_coding(self, targets: Targets) -> Coding:
        values = targets.less_init_score()
        centres = targets.mean(values)
        return as_coding(centres, targets.root_mean_square(values - centres))

    def losses(self, targets: Array, sums: Scores) -> Array:
        return np.asarray(self.residuals(targets, sums) ** 2 / 2)

    def differentiate(self, targets: Array, sums: Scores, usual_loss: float) -> Terms:
        residuals = self.residuals(targets, sums)
        return Terms(residuals**2 / 2, residuals, np.ones_like(residuals))

    def reported(self, error: float, loss: float) -> tuple[float, float]:
        return error * self.unit, math.sqrt(2 * loss) * self.unit
