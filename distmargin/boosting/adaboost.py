"""AdaBoost.ME and AdaBoost.ML, Algorithms 6.2 and 6.3 of Zou, Zhu and Hastie.

Both add one classification tree a round. A leaf adds the round's step to the class it votes for;
centring the scores then gives the paper's margin vector.
"""

import math
from abc import abstractmethod

import numpy as np
from scipy.optimize import brentq

from distmargin._types import Array
from distmargin.boosting.booster import OwnMarginBooster
from distmargin.boosting.tree_size import Pilot
from distmargin.boosting.weights import RowWeights
from distmargin.compute import simd
from distmargin.compute.kernel import kernel
from distmargin.losses import get_loss
from distmargin.trees.forest import Tree

# A perfect tree's step would be infinite; it gets the step of this error instead.
SMALLEST_ERROR = 1e-16
# Weights this close are equal but for rounding: two classes' in a leaf, or an error and guessing.
TIE = 1e-11
_ENOUGH_STEPS = 2**30  # of a sum, for each row that may be half a step off


class _VotingBooster(OwnMarginBooster):
    @staticmethod
    def automatic_leaves(pilot: Pilot, n_classes: int) -> int:
        # Small trees stall, and one that fits the rows ends the boosting.
        return max(pilot.full_size // 3, n_classes)

    @property
    def lanes(self) -> int:
        return simd.lanes_for(self.n_classes + 1)

    def start(self) -> None:
        super().start()
        self.weights = RowWeights(self)
        self._wrong_slopes = np.empty(len(self.leaves))  # zero where the latest tree is right

    def fit_round(self) -> list[Tree]:
        m, labels, weights = self.n_classes, self.data.labels, self.weights
        # Fit an m-class tree to the weighted rows.
        shape = self.grow(weights.integers, weights.quantize(classes=labels))
        sums = self.leaf_sums(shape, weights.integers)[:, :m]
        votes = (sums >= sums.max(axis=1, keepdims=True) * (1 - TIE)).argmax(1).astype(np.int16)
        # Compute its weighted error.
        error = self._error(sums, votes)
        if error >= 1 - 1 / m - TIE:
            self.stop_reason = None if self.draws_rows else "no_progress"
            return []
        # Find the step: log((1 - error) / error) + log(m - 1) for the exponential loss.
        step = math.log((1 - error) / max(error, SMALLEST_ERROR)) + math.log(m - 1)
        if error == 0:
            self.stop_reason = "perfect_fit"
        elif error > SMALLEST_ERROR:
            step = self.refine(step, votes)
        # Update the margins, from which `reweigh` raises the weights of the wrong rows.
        tree = Tree(shape, np.full((len(votes), 1), self.settings.learning_rate * step), votes)
        self.add(tree)
        return [tree]

    def _error(self, sums: Array, votes: Array) -> float:
        total = int(sums.sum())
        wrong = total - int(sums[np.arange(len(votes)), votes].sum())
        # The leaves' sums give it without a pass, if they hold every row and resolve it finely.
        if not self.draws_rows and wrong >= self.n_rows * _ENOUGH_STEPS:
            return wrong / total
        (wrong_weight,) = self.sums((self.data.weights, self._slopes_where_wrong(votes)))
        return wrong_weight / self.weights.total

    def _slopes_where_wrong(self, votes: Array) -> Array:
        labels, slopes, out = self.data.labels, self.weights.slopes, self._wrong_slopes
        self.threads.over_rows(
            lambda a, b: _keep_wrong(votes, self.leaves[a:b], labels[a:b], slopes[a:b], out[a:b]),
            len(labels),
        )
        return out

    @abstractmethod
    def refine(self, exponential_step: float, votes: Array) -> float:
        """The step that minimises this booster's loss."""


class AdaBoostME(_VotingBooster):
    def reweigh(self) -> float:
        return self.weights.set_exponential(self.margins, self.lowest_margin())

    def refine(self, exponential_step: float, votes: Array) -> float:
        return exponential_step


class AdaBoostML(_VotingBooster):
    """Its weights 1 / (1 + exp(f)) are kept as 1 / (floor + odds), a multiple that stays large."""

    @staticmethod
    def probabilities(scores: Array) -> Array:
        return get_loss("logit").probabilities(scores - scores.mean(axis=1, keepdims=True))

    def start(self) -> None:
        super().start()
        self._odds, self._terms = np.empty((2, len(self.leaves)))

    def reweigh(self) -> float:
        shift = max(self.lowest_margin(), 0.0)
        self._floor = math.exp(-shift)
        slopes, losses = self.weights.slopes, self._terms
        self.weights.set_slopes(
            lambda a, b: _logit_terms(
                self.margins[a:b], shift, self._odds[a:b], slopes[a:b], losses[a:b]
            )
        )
        (loss,) = self.sums((self.data.weights, losses))
        return loss / self.total_weight

    def refine(self, exponential_step: float, votes: Array) -> float:
        """The line search of step 2(c): the right rows' pull must balance the wrong rows'."""
        m, weights, pulls = self.n_classes, self.data.weights, self._terms
        wrong = np.flatnonzero(self._slopes_where_wrong(votes) > 0)
        wrong_weights, wrong_odds = weights[wrong], self._odds[wrong]
        known = {0.0: exponential_step}

        def log_balance(step: float) -> float:
            if step not in known:
                growth = math.exp(step * (1 - 1 / m))
                self.threads.over_rows(
                    lambda a, b: _slopes(self._odds[a:b], growth, self._floor, pulls[a:b]),
                    len(pulls),
                )
                pulls[wrong] = 0
                wrong_pulls = 1 / (self._floor + wrong_odds * math.exp(-step / m))
                right, against = self.sums((weights, pulls), (wrong_weights, wrong_pulls))
                known[step] = math.log((m - 1) * right + 1e-300) - math.log(against)
            return known[step]

        # The balance falls no faster than the exponential loss's, so that step is a lower bound.
        low, high = 0.0, exponential_step
        while log_balance(high) > 0:
            if high > _MAX_STEP:
                return high
            low, high = high, 2 * high
        return float(brentq(log_balance, low, high, rtol=1e-10))


_MAX_STEP = 100.0
_MAX_LOG_ODDS = 400.0  # so that twice the largest step cannot overflow them


@kernel
def _keep_wrong(votes: Array, leaves: Array, labels: Array, slopes: Array, out: Array) -> None:
    for row in range(len(labels)):
        out[row] = slopes[row] * (votes[np.uint32(leaves[row])] != labels[row])


@kernel
def _logit_terms(margins: Array, shift: float, odds: Array, slopes: Array, losses: Array) -> None:
    floor = math.exp(-shift)
    for row in range(len(margins)):
        margin = margins[row]
        odds[row] = math.exp(min(margin - shift, _MAX_LOG_ODDS))
        slopes[row] = 1 / (floor + odds[row])
        losses[row] = math.log1p(floor / odds[row]) if margin > -40 else -margin


@kernel
def _slopes(odds: Array, growth: float, floor: float, slopes: Array) -> None:
    for row in range(len(odds)):
        slopes[row] = 1 / (floor + odds[row] * growth)
