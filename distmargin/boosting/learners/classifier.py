"""The base learner of AdaBoost.ME and AdaBoost.ML: a classification tree, split by Gini."""

from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.learners.learner import TreeLearner
from distmargin.boosting.learners.weights import TIE, RowWeights
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import Pilot, RoundParams
from distmargin.compute import blocks
from distmargin.compute.jit.kernel import kernel
from distmargin.trees.arrays import Labels, LeafIndices, Weights
from distmargin.trees.forest import Tree, TreeStructure

_ENOUGH_STEPS = 2**30  # of a sum, for each row that may be half a step off


class Classifier(NamedTuple):
    structure: TreeStructure
    votes: Array  # int16 (leaves,): each leaf's class
    sums: Array  # int64 (leaves, classes): the subsample's weights, in fixed point

    def voting(self, weight: float) -> Tree:
        """The tree that adds `weight` to the score of the class that it predicts."""
        return Tree(self.structure, np.full((len(self.votes), 1), weight), self.votes)


class ClassifierLearner(TreeLearner):
    def __init__(self, rows: RowSet, params: RoundParams) -> None:
        super().__init__(rows, params, blocks.width_for(rows.n_classes + 1))
        self._wrong_slopes = np.empty(len(rows.local))

    @staticmethod
    def automatic_leaves(pilot: Pilot, n_classes: int) -> int:
        # Small trees stall, and one that fits the rows ends the boosting.
        return max(pilot.full_size // 3, n_classes)

    def fit_classifier(self, weights: RowWeights) -> Classifier:
        """Fit an m-class tree to the weighted rows."""
        self.draw_rows()
        unit = weights.quantize(classes=self.rows.local.labels)
        statistics = self.of_drawn(weights.integers)
        structure = self.grow(statistics, unit)
        sums = self.leaf_sums(structure, statistics)[:, : self.rows.n_classes]
        is_heaviest = sums >= sums.max(axis=1, keepdims=True) * (1 - TIE)
        return Classifier(structure, is_heaviest.argmax(axis=1).astype(np.int16), sums)

    def weighted_error(self, latest: Classifier, weights: RowWeights) -> float:
        """The share of the weight that is on rows which the latest tree gets wrong."""
        total = int(latest.sums.sum())
        wrong = total - int(latest.sums[np.arange(len(latest.votes)), latest.votes].sum())
        # The leaves' sums give it without a pass, if they hold every row and resolve it finely.
        if not self.draws_rows and wrong >= self.rows.n_rows * _ENOUGH_STEPS:
            return wrong / total
        slopes = self.slopes_where_wrong(latest, weights)
        return self.rows.sums((self.rows.local.weights, slopes))[0] / weights.total

    def slopes_where_wrong(self, latest: Classifier, weights: RowWeights) -> Weights:
        """The weights' slopes, with zero in the rows that the latest tree gets right."""
        labels, slopes, out = self.rows.local.labels, weights.slopes, self._wrong_slopes

        def keep_wrong(a: int, b: int) -> None:
            _keep_wrong(latest.votes, self.leaves[a:b], labels[a:b], slopes[a:b], out[a:b])

        self.rows.threads.over_rows(keep_wrong, len(labels))
        return out


@kernel
def _keep_wrong(
    votes: Array, leaves: LeafIndices, labels: Labels, slopes: Weights, out: Weights
) -> None:
    """Copy the slopes of rows whose leaf, in `votes` (leaves,), is for another class."""
    for row in range(len(labels)):
        out[row] = slopes[row] * (votes[np.uint32(leaves[row])] != labels[row])
