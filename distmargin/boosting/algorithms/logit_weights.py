"""The row weights and the line search of the logit loss, log(1 + exp(-f))."""

import math

import numpy as np
from scipy.optimize import brentq

from distmargin._types import Array
from distmargin.boosting.learners.weights import RowWeights
from distmargin.boosting.rows import RowSet
from distmargin.compute.jit.kernel import kernel

_MAX_STEP = 100.0
_MAX_LOG_ODDS = 400.0  # so that twice the largest step cannot overflow them


class LogitWeights(RowWeights):
    """The slopes 1 / (1 + exp(f)) are kept as 1 / (floor + odds), a multiple that stays large."""

    def __init__(self, rows: RowSet) -> None:
        super().__init__(rows)
        self._odds, self._terms = np.empty((2, len(rows.local)))

    def set_logit(self, margins: Array, lowest: float) -> float:
        """Use the logit loss's slopes, and return its mean. `lowest` is all ranks' margin."""
        shift, odds, losses = max(lowest, 0.0), self._odds, self._terms
        self._floor = math.exp(-shift)
        self.set_slopes(
            lambda a, b: _logit_terms(margins[a:b], shift, odds[a:b], self.slopes[a:b], losses[a:b])
        )
        return self._rows.sums((self._rows.local.weights, losses))[0] / self._rows.total_weight

    def line_search(self, is_wrong: Array, at_least: float) -> float:
        """The gamma that minimises the loss, where the right rows' pull balances the wrong rows'.

        Margins move by gamma (1 - 1/m) in right rows, and by -gamma / m in wrong ones. `at_least`
        is the log of the pulls' ratio at gamma = 0, which falls no faster than gamma grows.
        """
        rows, pulls, wrong = self._rows, self._terms, np.flatnonzero(is_wrong)
        m, weights = rows.n_classes, rows.local.weights
        wrong_weights, wrong_odds = weights[wrong], self._odds[wrong]
        known = {0.0: at_least}

        def log_balance(gamma: float) -> float:
            if gamma not in known:
                growth = math.exp(gamma * (1 - 1 / m))
                rows.threads.over_rows(
                    lambda a, b: _slopes(self._odds[a:b], growth, self._floor, pulls[a:b]),
                    len(pulls),
                )
                pulls[wrong] = 0
                wrong_pulls = 1 / (self._floor + wrong_odds * math.exp(-gamma / m))
                right, against = rows.sums((weights, pulls), (wrong_weights, wrong_pulls))
                known[gamma] = math.log((m - 1) * right + 1e-300) - math.log(against)
            return known[gamma]

        low, high = 0.0, at_least
        while log_balance(high) > 0:
            if high > _MAX_STEP:
                return high
            low, high = high, 2 * high
        return float(brentq(log_balance, low, high, rtol=1e-10))


@kernel
def _logit_terms(margins: Array, shift: float, odds: Array, slopes: Array, losses: Array) -> None:
    """Fill the last three from the margins, all of shape (rows,). Odds are exp(f - shift)."""
    floor = math.exp(-shift)
    for row in range(len(margins)):
        margin = margins[row]
        odds[row] = math.exp(min(margin - shift, _MAX_LOG_ODDS))
        slopes[row] = 1 / (floor + odds[row])
        losses[row] = math.log1p(floor / odds[row]) if margin > -40 else -margin


@kernel
def _slopes(odds: Array, growth: float, floor: float, slopes: Array) -> None:
    """The `slopes` (rows,) after the `odds` (rows,) have grown by a factor."""
    for row in range(len(odds)):
        slopes[row] = 1 / (floor + odds[row] * growth)
