"""AdaBoost.MH, the baseline of Zou, Zhu and Hastie: Schapire and Singer's reduction to one discrete
AdaBoost for each class j, on the labels y_ij = 1 in rows of that class and -1 in the others.

1. Begin with F_j = 0.
2. In each round, for each class j:
   (a) w_i = exp(-y_ij F_j(x_i)), normalised.
   (b) T is a classifier of y_ij, fitted with the weights w_i.
   (c) err is the share of the weight on the rows with T(x_i) != y_ij.
   (d) alpha = log((1 - err) / err) / 2.
   (e) F_j += alpha T.
3. Predict the class j with the largest F_j.

Here w_i is also multiplied by the row's sample weight, and alpha by the learning rate. With a
matrix of labels, y_ij is 1 wherever row i has the label j, and each F_j predicts by its own sign.
"""

import math

import numpy as np

from distmargin._types import Array
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.learners.regressor import RegressorLearner
from distmargin.boosting.learners.weights import SMALLEST_ERROR, TIE, RowWeights
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import Pilot, RoundParams
from distmargin.trees.forest import Tree

_Y, _ONES = np.array([-1, 1]), np.array([1, 1])  # for rows of other classes, and of class j


class AdaBoostMH(Booster):
    link = "one_against_all"
    grows_a_tree_per_class = True
    bytes_per_class = 8
    learner: RegressorLearner

    def __init__(self, rows: RowSet, objective: Objective, params: RoundParams) -> None:
        self.learner = RegressorLearner(rows, params)
        self.rows, self.m, self.rate = rows, objective.n_scores, params.learning_rate
        self._is_mirrored = self.m == 2 and objective.is_centred
        self.margins = np.zeros((self.m, len(rows.local)))  # 1: y_ij F_j(x_i)
        self.w = RowWeights(rows)

    def fit_round(self) -> list[Tree]:
        trees = []
        # A perfect tree leaves every margin at its alpha, which ends that class's boosting.
        unsolved = [j for j, lowest in enumerate(self._lowest) if lowest < _alpha(0.0)]
        self.learner.draw_rows()
        for j in unsolved:
            self.w.set_exponential(self.margins[j], self._lowest[j])  # 2(a)
            # Least squares on 1 and -1 ranks splits as two-class Gini does.
            fitted = self.learner.fit_regressor(j, _Y, self.w, _ONES)
            T = np.where(fitted.sums[:, 0] > TIE * fitted.sums[:, 1], 1, -1)  # 2(b)
            err = self._weighted_error(j, T)  # 2(c)
            if err < 0.5 - TIE:
                trees.append(fitted.scoring(self.rate * _alpha(err) * T))  # 2(d)
                self.add(trees[-1])  # 2(e)
                if self._is_mirrored:  # the other class's problem is this one, mirrored
                    trees.append(fitted._replace(j=1 - j).scoring(-trees[-1].values[:, 0]))
                    self.add(trees[-1])
                    break
        if not unsolved:
            self.stop_reason = "perfect_fit"
        elif not trees and not self.learner.draws_rows:
            self.stop_reason = "no_progress"
        self.reweigh()
        return trees

    def add(self, tree: Tree) -> None:
        j = tree.classes[0]
        steps = tree.values[:, 0].take(self.learner.leaves)
        self.margins[j] += np.where(self.rows.local.has(j), steps, -steps)

    def reweigh(self) -> None:
        """Only one class's weights are held at a time, so `fit_round` sets each again."""
        lowest = self.margins.min(axis=1, initial=np.inf)
        self._lowest = (-self.rows.collective.allreduce(-lowest, "max")).tolist()
        self.loss = float(np.mean(list(map(self.w.set_exponential, self.margins, self._lowest))))

    def _weighted_error(self, j: int, T: Array) -> float:
        local = self.rows.local
        wrong = np.flatnonzero((T > 0).take(self.learner.leaves) != local.has(j))
        return self.rows.sums((local.weights[wrong], self.w.slopes[wrong]))[0] / self.w.total

    @staticmethod
    def automatic_leaves(pilot: Pilot, n_classes: int) -> int:
        # A tree that separates its class ends that class's boosting.
        return max(pilot.full_size // (2 * n_classes), 2)


def _alpha(err: float) -> float:
    return math.log((1 - err) / max(err, SMALLEST_ERROR)) / 2
