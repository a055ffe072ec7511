"""AdaBoost.ML: Algorithm 6.3 of Zou, Zhu and Hastie, "New multicategory boosting algorithms based
on multicategory Fisher-consistent losses".

1. Begin with f = 0.
2. In each round:
   (a) w_i = 1 / (1 + exp(f_{y_i}(x_i))), normalised.
   (b) T is a classifier, fitted with the weights w_i, and g_j(x) = I(T(x) = j) - 1/m.
   (c) gamma minimises the sum of log(1 + exp(-f_{y_i}(x_i) - gamma g_{y_i}(x_i))).
   (d) f += gamma g.
3. Predict the class j with the largest f_j.

The paper's g is ours times sqrt(m / (m - 1)), which gives it length 1; gamma g is the same. Here
w_i is also multiplied by the row's sample weight, and gamma by the learning rate. Step (a) is
taken at the end of the round before, where it also gives the loss.
"""

from distmargin.boosting.algorithms.adaboost_me import alpha
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.algorithms.logit_weights import LogitWeights
from distmargin.boosting.algorithms.margins import OwnMargins
from distmargin.boosting.learners.classifier import ClassifierLearner
from distmargin.boosting.learners.weights import SMALLEST_ERROR, TIE
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import RoundParams
from distmargin.trees.forest import Tree


class AdaBoostML(Booster):
    link = "logit"
    can_stall = True
    learner: ClassifierLearner
    automatic_leaves = staticmethod(ClassifierLearner.automatic_leaves)

    def __init__(self, rows: RowSet, objective: Objective, params: RoundParams) -> None:
        self.learner = ClassifierLearner(rows, params)
        self.m, self.rate = rows.n_classes, params.learning_rate
        self.f, self.w = OwnMargins(rows), LogitWeights(rows)  # 1

    def fit_round(self) -> list[Tree]:
        T = self.learner.fit_classifier(self.w)  # 2(b)
        err = self.learner.weighted_error(T, self.w)
        if err >= 1 - 1 / self.m - TIE:  # no better than guessing; another subsample may be
            self.stop_reason = None if self.learner.draws_rows else "no_progress"
            return []
        if err == 0:
            self.stop_reason = "perfect_fit"
        gamma = alpha(err, self.m)  # the exponential loss's minimiser is a lower bound
        if err > SMALLEST_ERROR:
            is_wrong = self.learner.slopes_where_wrong(T, self.w) > 0
            gamma = self.w.line_search(is_wrong, at_least=gamma)  # 2(c)
        tree = T.voting(self.rate * gamma)
        self.add(tree)  # 2(d)
        self.reweigh()  # 2(a)
        return [tree]

    def add(self, tree: Tree) -> None:
        self.f.add(tree, self.learner.leaves)

    def reweigh(self) -> None:
        self.loss = self.w.set_logit(self.f.values, self.f.lowest())
