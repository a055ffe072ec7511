"""A regressor's errors, in sums that add up from batch to batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.data.schema import Schema
from distmargin.data.targets import code_targets


@dataclass(frozen=True, repr=False)
class RegressionMetrics:
    """What `evaluate` gives for a regressor. Add two to pool their rows.

    With several outputs each figure is a mean over them.
    """

    n_rows: int = 0
    _weight: float = 0.0
    _units: Any = 1.0  # of each output, in which the rest is kept so that no square overflows
    _mean: Any = 0.0
    _spread: Any = 0.0  # the targets' squared distances from the mean
    _squares: Any = 0.0
    _sizes: Any = 0.0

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
        )

    def __repr__(self) -> str:
        figures = f"rmse={self.rmse:.5g}, mae={self.mae:.5g}, r2={self.r2:.4f}"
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
        figures = {"rmse": self.rmse, "mae": self.mae, "r2": self.r2}
        return {"rows": self.n_rows, **{k: v if v == v else None for k, v in figures.items()}}


def measure_errors(schema: Schema, y: Any, predicted: Array, weights: Array) -> RegressionMetrics:
    """Of one partition that has rows."""
    units = np.array(schema.coding[1])
    true, predicted = code_targets(y, schema) / units, predicted / units
    mean = true[0] + np.average(true - true[0], 0, weights)  # exact for a constant
    terms = (true - mean) ** 2, (true - predicted) ** 2, np.abs(true - predicted)
    return RegressionMetrics(len(true), weights.sum(), units, mean, *(weights @ e for e in terms))
