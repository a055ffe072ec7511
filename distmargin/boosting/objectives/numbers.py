"""What all regression losses share: a standardised target, its strata and its metrics.

A score is `centre + spread * sum + init_score`, where the sum is the trees'. So the trees, their
penalties and the tuner see a target of ordinary size, however large or small the user's is.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from distmargin._types import Array
from distmargin.boosting.objectives.objective import ERROR, LOSS
from distmargin.boosting.objectives.separate import SeparateOutputs, blocks_of
from distmargin.boosting.objectives.targets import Targets
from distmargin.boosting.rows import RowSet
from distmargin.data.schema import NUMBER_STRATA, Coding
from distmargin.model_file import require
from distmargin.trees.arrays import Scores

_LARGEST_RESPONSE = 64  # mean sizes


@dataclass(frozen=True)
class Numbers(SeparateOutputs):
    n_scores: int
    coding: Coding  # for each output: the centre, the unit of y, and a factor on the derivatives

    has_dispersion = True
    perfect_loss = 1e-26
    largest_step = np.inf
    fewest_raced_leaves = 16  # a curve takes more leaves than a boundary, before any interaction
    has_trends = True  # and no trial can see a level that moved in the latest rows
    feature_share = 0.7  # a number often follows one column, for which no other can stand in
    is_in_units_of_y: ClassVar[bool] = True  # its scores are

    def __post_init__(self) -> None:
        if self.coding:
            is_whole = np.shape(self.coding) == (3, self.n_scores)
            require(is_whole and np.min(self.coding[1:]) > 0, "its target's scale is impossible")

    @property
    def centres(self) -> Array:
        return np.array(self.coding[0])

    @property
    def units(self) -> Array:
        return np.array(self.coding[1])

    @property
    def spreads(self) -> Array:
        return self.units if self.is_in_units_of_y else np.ones(self.n_scores)

    @property
    def unit(self) -> float:
        """Of the metrics. Several outputs have no common one, so theirs stay standardised."""
        return self.coding[1][0] if self.n_scores == 1 else 1.0

    @abstractmethod
    def losses(self, targets: Array, sums: Scores) -> Array:
        """Of the standardised targets, element by element."""

    def residuals(self, targets: Array, sums: Scores) -> Array:
        """How far each target lies above its prediction, in any unit that all rows share."""
        return np.asarray((targets - self.centres) / self.units - sums)

    def errors(self, targets: Array, sums: Scores) -> Array:
        """The standardised absolute errors."""
        return np.abs(self.residuals(targets, sums))

    def margins(self, sums: Scores) -> Scores:
        return np.asarray(self.centres + self.spreads * sums)

    def predictions(self, sums: Scores) -> Scores:
        return self.margins(sums)

    def sums_for(self, predictions: Scores) -> Scores:
        """The inverse of `predictions`."""
        return np.asarray((predictions - self.centres) / self.spreads)

    def first_scores(self, rows: RowSet) -> Array:
        """One Newton step from the centre, which is that of all rows and not only of these."""
        m, leaves = self.n_scores, np.zeros(len(rows.local), np.int32)
        derivatives = self.derivatives(rows, leaves, 2, draws=False)
        derivatives.advance(np.empty((0, m)), np.zeros((1, m)))
        ((pulls, curvatures),), unit, curvature_unit = derivatives.sum_by_leaf(1)
        steps = pulls * unit / (np.maximum(curvatures, 1) * curvature_unit)
        return np.asarray(
            np.rint(steps.clip(-self.largest_step, self.largest_step) * 2**22) / 2**22
        )

    def measure(self, sums: Scores, rows: RowSet, scale: float, terms: Array) -> None:
        """There is no scale, which would bias the predictions."""
        targets = rows.local.targets
        assert targets is not None

        def measure_rows(start: int, stop: int) -> None:
            for some in blocks_of(start, stop, self.n_scores):
                terms[ERROR, some] = self.errors(targets[some], sums[some]).mean(axis=1)
                terms[LOSS, some] = self.losses(targets[some], sums[some]).mean(axis=1)

        rows.threads.over_rows(measure_rows, len(sums), cost=self.n_scores)

    def responses(self, targets: Targets) -> Array:
        sums = np.zeros(targets.values.shape)
        if targets.init_score is not None:
            sums = self.offsets(targets.init_score)
        residuals = self.residuals(targets.values, sums)
        sizes = targets.mean(np.abs(residuals)) * _LARGEST_RESPONSE
        return np.asarray((residuals / np.where(sizes > 0, sizes, 1)).clip(-1, 1))

    def strata(self, targets: Targets) -> Array:
        """Ranges of equal count, along a sum of the outputs in which they agree with the first."""
        responses = self.responses(targets)
        sample, keys = targets.sample(responses), np.zeros(len(responses))
        for own, sampled in zip(responses.T, sample.T, strict=True):
            keys += own if (sampled * sample[:, 0]).sum() >= 0 else -own
        edges = np.quantile(targets.sample(keys), np.arange(1, NUMBER_STRATA) / NUMBER_STRATA)
        # A value that fills several ranges takes the middle one, and leaves room on both sides.
        places = edges.searchsorted(keys, "left") + edges.searchsorted(keys, "right")
        return np.asarray(places // 2, np.int32)


def as_coding(centres: Array, units: Array, factors: Array | float = 1.0) -> Coding:
    """A unit of zero, as of a constant target, becomes 1."""
    rows = np.broadcast_arrays(centres, np.where(units >= np.finfo(float).tiny, units, 1), factors)
    return tuple(tuple(each.tolist()) for each in rows)
