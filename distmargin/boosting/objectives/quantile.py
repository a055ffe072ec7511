"""The pinball loss, whose minimiser is a quantile.

It has no curvature, so trees are grown on that of the parabola which touches it from above, one
over the residual's size. Splits then go where a step can be long, and not only where its sign is
sure. Each leaf steps towards the quantile of its own residuals, which is read from a histogram.

Training rows lie closer to the fit than new ones, so an outer quantile covers too few of those. The
tuner measures by how much, and training then aims that much further out, in log-odds.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from distmargin._types import Array
from distmargin.boosting.objectives.numbers import Numbers, as_coding
from distmargin.boosting.objectives.objective import Derivatives, LeafSums
from distmargin.boosting.objectives.separate import ArrayDerivatives, Terms
from distmargin.boosting.objectives.targets import Targets
from distmargin.boosting.rows import RowSet
from distmargin.compute.exact import fixed_point_bits, power_of_two_above
from distmargin.compute.jit.kernel import kernel
from distmargin.data.schema import Coding
from distmargin.trees.arrays import LeafIndices, Scores, Weights

# A bucket is a float32's exponent and two bits of its fraction. They reach 2**20 times above and
# below the standardised target's usual size, on either side of zero.
_DROPPED_BITS, _FIRST_BUCKET, _BUCKETS = 21, (127 - 20) * 4, 40 * 4
_ENDS = (np.arange(_BUCKETS, dtype=np.uint32) + _FIRST_BUCKET + 1) << _DROPPED_BITS
_EDGES = np.concatenate([-_ENDS.view(np.float32)[::-1], [0.0], _ENDS.view(np.float32)])
_LARGEST_CORRECTION = 1.0
_ROUNDING = 0.2  # of the kink, in usual residuals
# The curvature that a leaf needs beyond its quantile: one row's largest, so an outlier is never it.
_ROWS_BEYOND = 1 / _ROUNDING


@dataclass(frozen=True)
class Quantile(Numbers):
    quantile: float

    metric_names = "coverage", "pinball_loss"
    perfect_loss = 1e-12

    @property
    def least_rows(self) -> float:
        return _ROWS_BEYOND / min(self.quantile, 1 - self.quantile)

    def correction(self, error: float, n_rows: int) -> float:
        q = self.quantile
        if abs(error - q) < math.sqrt(q * (1 - q) / n_rows):
            return 0.0
        return round(
            float(np.clip(logit(q) - logit(error), -_LARGEST_CORRECTION, _LARGEST_CORRECTION)), 2
        )

    def corrected(self, correction: float) -> "Quantile":
        if not correction:
            return self
        return replace(self, quantile=float(expit(logit(self.quantile) + correction)))

    def parameters(self) -> dict[str, float]:
        return {"quantile": self.quantile}

    def errors(self, targets: Array, sums: Scores) -> Array:
        """Whether each target is at or below its prediction."""
        return np.asarray(self.residuals(targets, sums) <= 0)

    def fit_coding(self, targets: Targets) -> Coding:
        """By medians, since an outlier has no say in a quantile."""
        values = targets.less_init_score()
        sample = targets.sample(values)
        centres = np.quantile(sample, 0.5, axis=0, method="inverted_cdf")
        units = [np.median(each[each > 0]) if each.any() else 0 for each in abs(sample - centres).T]
        return as_coding(centres, np.where(units, units, targets.mean(abs(values - centres))))

    def losses(self, targets: Array, sums: Scores) -> Array:
        return self.differentiate(targets, sums, 0.0).losses

    def differentiate(self, targets: Array, sums: Scores, usual_loss: float) -> Terms:
        residuals = self.residuals(targets, sums)
        pulls = self.quantile * (residuals > 0) + (self.quantile - 1) * (residuals < 0)
        if not usual_loss:
            return Terms(pulls * residuals, pulls, np.ones_like(pulls))
        usual_size = usual_loss / (2 * self.quantile * (1 - self.quantile))
        return Terms(pulls * residuals, pulls, 1 / (abs(residuals) / usual_size + _ROUNDING))

    def derivatives(
        self, rows: RowSet, leaves: LeafIndices, lanes: int, draws: bool
    ) -> Derivatives:
        return _QuantileDerivatives(self, rows, leaves, lanes, draws)

    def reported(self, error: float, loss: float) -> tuple[float, float]:
        return error, loss * self.unit


class _QuantileDerivatives(ArrayDerivatives):
    _objective: Quantile

    def sum_by_leaf(self, n_leaves: int) -> LeafSums:
        """H is a leaf's weight, and G is such that G / H is its quantile."""
        rows, scale = self._rows, 2.0 ** fixed_point_bits(self._rows.n_rows)
        residuals = self._objective.residuals(self._targets, self._sums).clip(*_EDGES[[0, -1]])
        weights, steps = np.empty((2, n_leaves, residuals.shape[1]))
        for j, own in enumerate(residuals.T):
            masses, bits = np.zeros((n_leaves, 2 * _BUCKETS), np.int64), own.astype(np.float32)
            _count(bits.view(np.uint32), self._leaves, rows.local.weights, scale, masses)
            masses = rows.collective.allreduce(masses)
            weights[:, j] = masses.sum(axis=1)
            steps[:, j] = _quantiles(masses, self._objective.quantile)
        pulls = steps * weights
        unit = 2.0 ** (power_of_two_above(float(np.abs(pulls).max())) - 60)
        integers = np.stack([pulls / unit, weights], axis=1).astype(np.int64)
        return LeafSums(integers, unit / scale, 1 / scale)


def _quantiles(masses: Array, quantile: float) -> Array:
    """Of each histogram (leaves, buckets), as if a bucket's mass were spread evenly."""
    through = masses.cumsum(axis=1)
    wanted, leaves = through[:, -1] * quantile, np.arange(len(masses))
    places = (through >= wanted[:, None]).argmax(axis=1)
    shares = (through[leaves, places] - wanted) / np.maximum(masses[leaves, places], 1)
    return np.asarray(_EDGES[places + 1] - shares * np.diff(_EDGES)[places])


@kernel
def _count(bits: Array, leaves: LeafIndices, weights: Weights, scale: float, masses: Array) -> None:
    """Add each row's weight to `masses` (leaves, buckets), by the `bits` of its residual."""
    for row in range(len(bits)):
        size = int((bits[row] & 0x7FFFFFFF) >> _DROPPED_BITS) - _FIRST_BUCKET
        size = min(max(size, 0), _BUCKETS - 1)
        bucket = _BUCKETS - 1 - size if bits[row] >> 31 else _BUCKETS + size
        masses[np.uint32(leaves[row]), np.uint32(bucket)] += np.int64(weights[row] * scale)
