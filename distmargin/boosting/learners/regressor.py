"""The base learner of GentleBoost and AdaBoost.MH: a least-squares tree for one class."""

import math
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.learners.learner import TreeLearner
from distmargin.boosting.learners.weights import RowWeights
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import RoundParams
from distmargin.compute import simd
from distmargin.compute.jit.kernel import kernel
from distmargin.trees.forest import Tree, TreeStructure


class Regressor(NamedTuple):
    structure: TreeStructure
    j: int  # the class
    sums: Array  # int64 (leaves, 2): the subsample's weighted responses and weights
    means: Array  # float64 (leaves,): the fitted function

    def scoring(self, values: Array) -> Tree:
        """The tree whose leaves add `values` to the score of its class."""
        return Tree(self.structure, values[:, None], np.full(len(values), self.j, np.int16))


class RegressorLearner(TreeLearner):
    def __init__(self, rows: RowSet, params: RoundParams) -> None:
        super().__init__(rows, params, lanes=2)
        self._statistics = simd.zeros(len(rows.local), np.int64, self.lanes)

    def fit_regressor(
        self, j: int, response: Array, weights: RowWeights, factor: Array
    ) -> Regressor:
        """Fit `response` by least squares, with each row's weight multiplied by `factor`.

        Both are pairs of fractions or whole numbers: for rows of other classes, and of class j.
        """
        terms = np.column_stack([response * factor, factor])
        denominator = math.lcm(*(each.denominator for each in terms.ravel().tolist()))
        unit = weights.quantize(headroom=denominator) / denominator
        is_own, integers = map(self.of_drawn, (self.rows.local.has(j), weights.integers))
        statistics = self._statistics[: len(is_own)]
        terms, out = (terms * denominator).astype(np.int64), statistics["lanes"]
        self.rows.threads.over_rows(
            lambda a, b: _multiply(integers[a:b], is_own[a:b], terms, out[a:b]), len(is_own)
        )
        structure = self.grow(statistics, unit, series=j)
        sums = self.leaf_sums(structure, statistics)
        responses, totals = sums.T * unit
        return Regressor(structure, j, sums, responses / np.maximum(totals + self.l2, unit))


@kernel
def _multiply(weights: Array, is_own: Array, terms: Array, out: Array) -> None:
    """Set `out` (rows, 2) to each integer weight times `terms[is_own]`, of shape (2,)."""
    for row in range(len(weights)):
        side = np.uint64(is_own[row])
        out[row, 0], out[row, 1] = weights[row] * terms[side, 0], weights[row] * terms[side, 1]
