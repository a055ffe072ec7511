"""A regressor's errors, in sums that add up from batch to batch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.objectives.quantile import Quantile
from distmargin.boosting.objectives.tweedie import Tweedie
from distmargin.data.schema import Schema
from distmargin.data.targets import code_targets


@dataclass(frozen=True, repr=False)
class RegressionMetrics:
    """What `evaluate` gives for a regressor. Add two to pool their rows.

    With several outputs each figure is a mean over them. `of_loss` holds the measures of the
    model's own loss by name, as in `validation_`: a quantile's "coverage" and "pinball_loss", or
    the Poisson or Tweedie "deviance", which is NaN if the loss does not take some target.
    """

    n_rows: int = 0
    _weight: float = 0.0
    _units: Any = 1.0  # of each output, in which the rest is kept so that no square overflows
    _mean: Any = 0.0
    _spread: Any = 0.0  # the targets' squared distances from the mean
    _squares: Any = 0.0
    _sizes: Any = 0.0
    of_loss: dict[str, float] = field(default_factory=dict, hash=False)

    def __add__(self, other: "RegressionMetrics") -> "RegressionMetrics":
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        weight, gap = self._weight + other._weight, other._mean - self._mean
        share = other._weight / weight
        return RegressionMetrics(
            self.n_rows + other.n_rows,
            weight,
            self._units,
            self._mean + gap * share,
            self._spread + other._spread + gap**2 * self._weight * share,
            self._squares + other._squares,
            self._sizes + other._sizes,
            {k: v + (other.of_loss.get(k, np.nan) - v) * share for k, v in self.of_loss.items()},
        )

    def __repr__(self) -> str:
        figures = f"rmse={self.rmse:.5g}, mae={self.mae:.5g}, r2={self.r2:.4f}"
        figures += "".join(f", {name}={value:.5g}" for name, value in self.of_loss.items())
        return f"RegressionMetrics(n_rows={self.n_rows}, {figures})"

    @property
    def rmse(self) -> float:
        """The root mean squared error."""
        return float(np.mean(np.sqrt(self._squares / (self._weight or np.nan)) * self._units))

    @property
    def mae(self) -> float:
        """The mean absolute error."""
        return float(np.mean(self._sizes / (self._weight or np.nan) * self._units))

    @property
    def r2(self) -> float:
        """The share of the variance that is explained. A constant target has 1 if it is met."""
        if not self.n_rows:
            return np.nan
        missed = np.sign(self._squares)
        return float(
            np.mean(1 - np.divide(self._squares, self._spread, out=missed, where=self._spread > 0))
        )

    def to_json(self) -> dict[str, Any]:
        """Plain values, with None for NaN."""
        figures = {"rmse": self.rmse, "mae": self.mae, "r2": self.r2, **self.of_loss}
        return {"rows": self.n_rows, **{k: v if v == v else None for k, v in figures.items()}}


def measure_errors(
    objective: Objective, schema: Schema, y: Any, predicted: Array, weights: Array
) -> RegressionMetrics:
    """Of one partition that has rows."""
    units, true = np.array(schema.coding[1]), code_targets(y, schema)
    own = _of_loss(objective, true, predicted, weights)
    true, predicted = true / units, predicted / units
    mean = true[0] + np.average(true - true[0], 0, weights)  # exact for a constant
    terms = (true - mean) ** 2, (true - predicted) ** 2, np.abs(true - predicted)
    spread, squares, sizes = (weights @ each for each in terms)
    return RegressionMetrics(len(true), weights.sum(), units, mean, spread, squares, sizes, own)


def _of_loss(
    objective: Objective, true: Array, predicted: Array, weights: Array
) -> dict[str, float]:
    """Squared error's are there anyway, and a user's loss is not in a model's file."""
    if not isinstance(objective, Quantile | Tweedie):
        return {}
    try:
        objective.check(true)
    except ValueError:
        figures = np.nan, np.nan
    else:
        sums = objective.sums_for(predicted)
        terms = objective.errors(true, sums), objective.losses(true, sums)
        error, loss = (float(np.average(each.mean(axis=1), 0, weights)) for each in terms)
        figures = objective.reported(error, loss)
    named = zip(objective.metric_names, figures, strict=True)
    return {name: float(value) for name, value in named if name != "mae"}
