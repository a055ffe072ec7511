"""Any number of labels for each row, each with the log loss of its own log-odds."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from distmargin._types import Array
from distmargin.boosting.objectives.objective import CURVATURE, ERROR, LOSS, SLOPE
from distmargin.boosting.objectives.separate import SeparateOutputs, Terms, blocks_of
from distmargin.boosting.objectives.targets import Targets
from distmargin.boosting.rows import RowSet
from distmargin.trees.arrays import Scores

_LEAST_SHARE = 1e-4  # which every label starts with, and its absence too
_LARGEST_LOG_ODDS = 34.5  # bounds one label's log loss, as with classes


@dataclass(frozen=True)
class Labels(SeparateOutputs):
    n_scores: int
    n_strata: int
    slope: float = 1.0  # from a score to its log-odds

    metric_names = "error", "log_loss"

    def first_scores(self, rows: RowSet) -> Array:
        local = rows.local
        assert local.targets is not None
        if local.offsets is not None:
            return np.zeros(self.n_scores)
        totals = [rows.sums((local.weights, each.astype(float)))[0] for each in local.targets.T]
        shares = np.array(totals) / rows.total_weight
        logs = np.log((shares + _LEAST_SHARE) / (1 - shares + _LEAST_SHARE))
        return np.asarray(np.rint(logs * 2**12) / 2**12)

    def differentiate(self, targets: Array, sums: Scores, usual_loss: float) -> Terms:
        signs = 2.0 * targets - 1
        odds = np.exp((-signs * sums).clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))
        right = 1 / (1 + odds)
        wrong = odds * right
        return Terms(-np.log(right), signs * wrong, wrong * right)

    def predictions(self, sums: Scores) -> Scores:
        return np.asarray(expit(sums * self.slope))

    def measure(self, sums: Scores, rows: RowSet, scale: float, terms: Array) -> None:
        """Means over the labels."""
        targets = rows.local.targets
        assert targets is not None

        def measure_rows(start: int, stop: int) -> None:
            for some in blocks_of(start, stop, self.n_scores):
                logs = sums[some] * self.slope
                losses, pulls, curvatures = self.differentiate(targets[some], logs * scale, 0.0)
                terms[ERROR, some] = ((logs > 0) != targets[some]).mean(axis=1)
                terms[LOSS, some] = losses.mean(axis=1)
                terms[SLOPE, some] = -(pulls * logs).mean(axis=1)
                terms[CURVATURE, some] = (curvatures * logs**2).mean(axis=1)

        rows.threads.over_rows(measure_rows, len(sums), cost=self.n_scores)

    def responses(self, targets: Targets) -> Array:
        return targets.values

    def strata(self, targets: Targets) -> Array:
        """One for each of the commonest sets of labels. Any other joins the nearest of those."""
        sample = targets.sample(np.packbits(targets.values, axis=1))
        sets, counts = np.unique(sample, axis=0, return_counts=True)
        commonest = sets[np.argsort(-counts, kind="stable")[: self.n_strata]]
        common = np.unpackbits(commonest, axis=1, count=self.n_scores).astype(np.float32)
        strata = np.empty(len(targets.values), np.int32)
        for some in blocks_of(0, len(strata), self.n_scores):  # whole numbers, so sums are exact
            strata[some] = (targets.values[some] @ (2 * common.T) - common.sum(axis=1)).argmax(1)
        return strata
