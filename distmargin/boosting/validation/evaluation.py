"""Scoring held-out rows after every round."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.objectives.objective import LOSS, Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.validation.eval_metric import Metric
from distmargin.trees.binning.edges import Bins
from distmargin.trees.forest import Forest, Tree

USUAL_METRICS = "validation_error", "validation_log_loss"  # in the order of `Measures`


class Measures(NamedTuple):
    """Weighted means. The last two are the log loss's derivatives in the scores' scale."""

    error: float
    log_loss: float
    slope: float
    curvature: float


class Evaluation:
    """The running scores of some rows. Every rank must make every call."""

    def __init__(self, rows: RowSet, bins: Bins, objective: Objective) -> None:
        self.rows, self._bins, self._objective = rows, bins, objective
        self._scores = np.zeros((len(rows.local), objective.n_scores))
        self._terms = np.zeros((4, len(rows.local)))

    def add(self, trees: Sequence[Tree]) -> None:
        rows = self.rows
        forest = Forest.of(trees, self._bins, self._objective.n_scores)
        forest.add_scores(rows.local.layout, rows.local.binned, self._scores, rows.threads)

    @property
    def losses(self) -> Array:
        """Each row's log loss, as last measured."""
        return np.asarray(self._terms[LOSS])

    def value(self, metric: Metric, scale: float) -> float:
        """Of a metric that `measure` does not give."""
        assert metric.measure is not None
        return metric.measure(self.rows, self._objective.predictions(self._scores * scale))

    def measure(self, scale: float = 1.0, differentiate: bool = True) -> Measures:
        """The derivatives are 0 if not asked for."""
        rows, terms = self.rows, self._terms
        self._objective.measure(self._scores, rows, scale, terms)
        sums = rows.sums(
            *((rows.local.weights, each) for each in terms[: 4 if differentiate else 2])
        )
        return Measures(*(each / rows.total_weight for each in [*sums, 0, 0][:4]))
