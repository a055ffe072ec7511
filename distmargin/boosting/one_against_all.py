"""The boosters that grow one two-sided tree for each class in every round."""

import math

import numpy as np
from scipy.special import log_expit, softmax

from distmargin._types import Array
from distmargin.boosting.adaboost import SMALLEST_ERROR, TIE
from distmargin.boosting.booster import Booster, OwnMarginBooster
from distmargin.boosting.tree_size import Pilot
from distmargin.boosting.weights import RowWeights
from distmargin.compute import simd
from distmargin.compute.kernel import kernel
from distmargin.trees.forest import Tree


class GentleBoost(OwnMarginBooster):
    """Algorithm 6.1 of Zou, Zhu and Hastie."""

    lanes = 2
    grows_a_tree_per_class = True

    @staticmethod
    def automatic_leaves(pilot: Pilot, n_classes: int) -> int:
        # Small trees stall; shrunken regression trees come to no harm from fitting the rows.
        return max(pilot.full_size // 6, 64)

    def start(self) -> None:
        super().start()
        self._weights = RowWeights(self)
        self._statistics = simd.zeros(len(self.leaves), np.int64, self.lanes)

    def reweigh(self) -> float:
        return self._weights.set_exponential(self.margins, self.lowest_margin())

    def fit_round(self) -> list[Tree]:
        m, trees = self.n_classes, []
        unit = self._weights.quantize(headroom=m * m) / (m * m)
        for j in range(m):
            # With z = I(y = j) - 1/m, regress 1/z on x with weights w z^2: sum m^2 w (z, z^2).
            own, other = (m * (m - 1), (m - 1) ** 2), (-m, 1)
            _set_statistics(self, self._weights.integers, j, own, other, self._statistics)
            shape = self.grow(self._statistics, unit, series=j)
            responses, weights = self.leaf_sums(shape, self._statistics).T * unit
            means = responses / np.maximum(weights + self.l2, unit)
            values = self.settings.learning_rate * means[:, None]
            trees.append(Tree(shape, values, np.full(len(values), j, np.int16)))
            self.add(trees[-1])
        return trees


class AdaBoostMH(Booster):
    """One discrete AdaBoost for each class against the rest (Schapire and Singer's reduction)."""

    lanes = 2
    grows_a_tree_per_class = True
    bytes_per_class = 8

    @staticmethod
    def probabilities(scores: Array) -> Array:
        return np.asarray(softmax(log_expit(2 * scores), axis=1))

    @staticmethod
    def automatic_leaves(pilot: Pilot, n_classes: int) -> int:
        # A tree that separates its class ends that class's boosting.
        return max(pilot.full_size // (2 * n_classes), 2)

    def start(self) -> None:
        self._margins = np.zeros((self.n_classes, len(self.leaves)))  # y F_c, with y = 1 or -1
        self._weights = RowWeights(self)
        self._statistics = simd.zeros(len(self.leaves), np.int64, self.lanes)

    def reweigh(self) -> float:
        lows = -self.collective.allreduce(-self._margins.min(axis=1, initial=np.inf), "max")
        self._lows = lows.tolist()
        return float(np.mean(list(map(self._weights.set_exponential, self._margins, self._lows))))

    def fit_round(self) -> list[Tree]:
        weights, trees, n_perfect = self._weights, [], 0
        for c, (margins, lowest) in enumerate(zip(self._margins, self._lows, strict=True)):
            if lowest >= _step(0.0):  # as a perfect tree leaves them
                n_perfect += 1
                continue
            weights.set_exponential(margins, lowest)
            unit = weights.quantize()
            # Least squares on y = 1 or -1 ranks splits as two-class Gini does.
            _set_statistics(self, weights.integers, c, (1, 1), (-1, 1), self._statistics)
            shape = self.grow(self._statistics, unit, series=c)
            balances, totals = self.leaf_sums(shape, self._statistics).T
            says_yes = balances > TIE * totals
            wrong = np.flatnonzero(says_yes.take(self.leaves) != (self.data.labels == c))
            (wrong_weight,) = self.sums((self.data.weights[wrong], weights.slopes[wrong]))
            if (error := wrong_weight / weights.total) < 0.5 - TIE:
                step = self.settings.learning_rate * _step(error)
                values = np.where(says_yes, step, -step)[:, None]
                trees.append(Tree(shape, values, np.full(len(values), c, np.int16)))
                self.add(trees[-1])
                if self.n_classes == 2:  # the other class's problem is this one, mirrored
                    trees.append(Tree(shape, -values, 1 - trees[-1].classes))
                    self.add(trees[-1])
                    break
        if n_perfect == self.n_classes:
            self.stop_reason = "perfect_fit"
        elif not trees and not self.draws_rows:
            self.stop_reason = "no_progress"
        return trees

    def add(self, tree: Tree) -> None:
        c = tree.classes[0]
        steps = tree.values[:, 0].take(self.leaves)
        self._margins[c] += np.where(self.data.labels == c, steps, -steps)


def _step(error: float) -> float:
    return math.log((1 - error) / max(error, SMALLEST_ERROR)) / 2


def _set_statistics(
    booster: Booster,
    weights: Array,
    c: int,
    own: tuple[int, int],
    other: tuple[int, int],
    out: Array,
) -> None:
    """Multiply each weight by the pair `own` in rows of class c, and by `other` elsewhere."""
    labels, factors = booster.data.labels, np.array([other, own])
    booster.threads.over_rows(
        lambda a, b: _multiply(weights[a:b], labels[a:b], c, factors, out["lanes"][a:b]),
        len(labels),
    )


@kernel
def _multiply(weights: Array, labels: Array, c: int, factors: Array, out: Array) -> None:
    for row in range(len(weights)):
        side = np.uint64(labels[row] == c)
        out[row, 0], out[row, 1] = weights[row] * factors[side, 0], weights[row] * factors[side, 1]
