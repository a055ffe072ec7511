"""Scoring held-out rows after every round."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.objectives.objective import ERROR, LOSS, Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.validation.eval_metric import Metric
from distmargin.boosting.validation.folds import N_BLOCKS
from distmargin.compute.exact import to_fixed_point
from distmargin.trees.binning.edges import Bins
from distmargin.trees.forest import Forest, Tree


class Measures(NamedTuple):
    """Weighted means. The last two are the loss's derivatives in the scores' scale."""

    error: float
    loss: float
    slope: float
    curvature: float


class Evaluation:
    """The running scores of some rows. Every rank must make every call."""

    def __init__(self, rows: RowSet, bins: Bins, objective: Objective) -> None:
        self.rows, self._bins, self._objective = rows, bins, objective
        self._scores = np.zeros((len(rows.local), objective.n_scores))
        if rows.local.offsets is not None:
            self._scores += rows.local.offsets
        self.metric_names = [f"validation_{name}" for name in objective.metric_names]
        self._terms = np.zeros((4, len(rows.local)))

    def add(self, trees: Sequence[Tree]) -> None:
        rows = self.rows
        forest = Forest.of(trees, self._bins, self._objective.n_scores)
        forest.add_scores(rows.local.layout, rows.local.binned, self._scores, rows.threads)

    @property
    def errors(self) -> Array:
        """Each row's error, as last measured."""
        return np.asarray(self._terms[ERROR])

    @property
    def losses(self) -> Array:
        """Each row's loss, as last measured."""
        return np.asarray(self._terms[LOSS])

    def by_block(self, losses: Array, blocks: Array) -> tuple[Array, Array]:
        """Each block's part of the mean of some `losses`, and its share of the weight."""
        rows, sums = self.rows, np.zeros((2, N_BLOCKS), np.int64)
        units = np.empty((2, 1))
        for i, terms in enumerate((rows.local.weights * losses, rows.local.weights)):
            integers, exponent = to_fixed_point(np.abs(terms), rows.n_rows, rows.collective)
            np.add.at(sums[i], blocks, np.where(terms < 0, -integers, integers))
            units[i] = 2.0**exponent / rows.total_weight
        parts, shares = rows.collective.allreduce(sums) * units
        return parts, shares

    def reported(self, measures: Measures) -> tuple[float, float]:
        """The figures that go with `metric_names`."""
        return self._objective.reported(measures.error, measures.loss)

    def value(self, metric: Metric, scale: float, measures: Measures) -> float:
        """`measures` are those at this `scale`."""
        if metric.measure is None:
            return self.reported(measures)[self._objective.metric_names.index(metric.name)]
        return metric.measure(self.rows, self._objective.predictions(self._scores * scale))

    def measure(self, scale: float = 1.0, differentiate: bool = True) -> Measures:
        """The derivatives are 0 if not asked for."""
        rows, terms = self.rows, self._terms
        self._objective.measure(self._scores, rows, scale, terms)
        sums = rows.sums(
            *((rows.local.weights, each) for each in terms[: 4 if differentiate else 2])
        )
        return Measures(*(each / rows.total_weight for each in [*sums, 0, 0][:4]))
