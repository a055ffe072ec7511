"""AdaBoost.ME, also known as SAMME: Algorithm 6.2 of Zou, Zhu and Hastie, "New multicategory
boosting algorithms based on multicategory Fisher-consistent losses".

1. Begin with equal weights w_i.
2. In each round:
   (a) T is a classifier, fitted with the weights w_i.
   (b) err is the share of the weight on the rows with T(x_i) != y_i.
   (c) alpha = log((1 - err) / err) + log(m - 1).
   (d) w_i *= exp(alpha) in those rows.
   (e) Normalise the weights.
3. Predict the class j with the largest sum of alpha I(T(x) = j).

Those sums, centred, are the margin vector f, and steps (d) and (e) leave w_i proportional to
exp(-f_{y_i}(x_i)). We compute it so, because repeated products would underflow. Here w_i is also
multiplied by the row's sample weight, and alpha by the learning rate.
"""

import math

from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.algorithms.margins import OwnMargins
from distmargin.boosting.learners.classifier import ClassifierLearner
from distmargin.boosting.learners.weights import SMALLEST_ERROR, TIE, RowWeights
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import RoundParams
from distmargin.trees.forest import Tree


class AdaBoostME(Booster):
    can_stall = True
    learner: ClassifierLearner
    automatic_leaves = staticmethod(ClassifierLearner.automatic_leaves)

    def __init__(self, rows: RowSet, objective: Objective, params: RoundParams) -> None:
        self.learner = ClassifierLearner(rows, params)
        self.m, self.rate = rows.n_classes, params.learning_rate
        self.f, self.w = OwnMargins(rows), RowWeights(rows)  # 1

    def fit_round(self) -> list[Tree]:
        T = self.learner.fit_classifier(self.w)  # 2(a)
        err = self.learner.weighted_error(T, self.w)  # 2(b)
        if err >= 1 - 1 / self.m - TIE:  # no better than guessing; another subsample may be
            self.stop_reason = None if self.learner.draws_rows else "no_progress"
            return []
        if err == 0:
            self.stop_reason = "perfect_fit"
        tree = T.voting(self.rate * alpha(err, self.m))  # 2(c)
        self.add(tree)
        self.reweigh()  # 2(d) and 2(e)
        return [tree]

    def add(self, tree: Tree) -> None:
        self.f.add(tree, self.learner.leaves)

    def reweigh(self) -> None:
        self.loss = self.w.set_exponential(self.f.values, self.f.lowest())


def alpha(err: float, m: int) -> float:
    """The vote that minimises the exponential loss, for a tree of this weighted error."""
    return math.log((1 - err) / max(err, SMALLEST_ERROR)) + math.log(m - 1)
