"""Multi-class GentleBoost: Algorithm 6.1 of Zou, Zhu and Hastie, "New multicategory boosting
algorithms based on multicategory Fisher-consistent losses".

1. Begin with weights w_i = 1 and functions G_j = 0.
2. In each round:
   (a) For each class j:
       i.   z_i = I(y_i = j) - 1/m, and w*_i = w_i z_i².
       ii.  g_j is the regression of 1/z_i on x_i, by least squares with the weights w*_i.
       iii. G_j += g_j.
   (b) f_j = G_j - (G_1 + ... + G_m) / m.
   (c) w_i = exp(-f_{y_i}(x_i)).
3. Predict the class j with the largest f_j.

Here w_i is also multiplied by the row's sample weight, and g_j by the learning rate. The paper
normalises w* in step i. That changes no least-squares fit, so we leave it out. It matters only to
`l2_regularization` and `min_leaf_weight`, which the paper lacks: they meet a w that sums to the
sample weights' total.
"""

from fractions import Fraction

import numpy as np

from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.algorithms.margins import OwnMargins
from distmargin.boosting.learners.regressor import RegressorLearner
from distmargin.boosting.learners.weights import RowWeights
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import Pilot, RoundParams
from distmargin.trees.forest import Tree


class GentleBoost(Booster):
    grows_a_tree_per_class = True
    can_stall = True
    learner: RegressorLearner

    def __init__(self, rows: RowSet, objective: Objective, params: RoundParams) -> None:
        self.learner = RegressorLearner(rows, params)
        self.m, self.rate = rows.n_classes, params.learning_rate
        self.f, self.w = OwnMargins(rows), RowWeights(rows)  # 1

    def fit_round(self) -> list[Tree]:
        trees = []
        self.learner.draw_rows()
        for j in range(self.m):  # 2(a)
            z = np.array([0, 1], object) - Fraction(1, self.m)  # i, where y != j and where y = j
            g = self.learner.fit_regressor(j, 1 / z, self.w, z**2)  # ii
            trees.append(g.scoring(self.rate * g.means))
            self.add(trees[-1])  # iii and 2(b)
        self.reweigh()  # 2(c)
        return trees

    def add(self, tree: Tree) -> None:
        self.f.add(tree, self.learner.leaves)

    def reweigh(self) -> None:
        self.loss = self.w.set_exponential(self.f.values, self.f.lowest())

    @staticmethod
    def automatic_l2(n_rows: float, is_calibrated: bool) -> tuple[float, float]:
        return 0.01, 0.01

    @staticmethod
    def automatic_leaves(pilot: Pilot, n_classes: int) -> int:
        # Small trees stall; shrunken regression trees come to no harm from fitting the rows.
        return max(pilot.full_size // 6, 64)
