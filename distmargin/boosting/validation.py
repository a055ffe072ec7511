"""Scoring held-out rows after every round."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.eval_metric import Metric
from distmargin.boosting.links import LINKS, Link
from distmargin.boosting.rows import RowSet
from distmargin.boosting.weights import vectorised_exp
from distmargin.compute.jit.kernel import kernel
from distmargin.trees.arrays import Labels, Scores
from distmargin.trees.binning.edges import Bins
from distmargin.trees.forest import Forest, Tree

USUAL_METRICS = "validation_error", "validation_log_loss"  # in the order of `Measures`

_SMALLEST_PROBABILITY = 1e-15  # bounds one row's log loss
_BLOCK_SCORES = 2**12  # measured at a time, so that they stay in the cache
_WRONG, _LOSS, _SLOPE, _CURVATURE = range(4)


class Measures(NamedTuple):
    """Weighted means. The last two are the log loss's derivatives in the scores' scale."""

    error: float
    log_loss: float
    slope: float
    curvature: float


class Evaluation:
    """The running scores of some rows. Every rank must make every call."""

    def __init__(self, rows: RowSet, bins: Bins, link: Link) -> None:
        self.rows, self._bins, self._link = rows, bins, link
        self._scores = np.zeros((len(rows.local), rows.n_classes))
        self._terms = np.zeros((4, len(rows.local)))

    def add(self, trees: Sequence[Tree]) -> None:
        rows = self.rows
        forest = Forest.of(trees, self._bins, rows.n_classes)
        forest.add_scores(rows.local.layout, rows.local.binned, self._scores, rows.threads)

    @property
    def losses(self) -> Array:
        """Each row's log loss, as last measured."""
        return np.asarray(self._terms[_LOSS])

    def value(self, metric: Metric, scale: float) -> float:
        """Of a metric that `measure` does not give."""
        assert metric.measure is not None
        return metric.measure(self.rows, LINKS[self._link](self._scores * scale))

    def measure(self, scale: float = 1.0, differentiate: bool = True) -> Measures:
        """Only the softmax link has a `scale`, and derivatives. They are 0 if not asked for."""
        rows, terms = self.rows, self._terms
        step = max(_BLOCK_SCORES // rows.n_classes, 1)

        def by_softmax(start: int, stop: int) -> None:
            room = np.empty((2, step * rows.n_classes))
            _measure(self._scores, rows.local.labels, scale, start, stop, room, terms)

        def by_link(start: int, stop: int) -> None:
            for first in range(start, stop, 16 * step):
                some = slice(first, min(first + 16 * step, stop))
                scores, labels = self._scores[some], rows.local.labels[some]
                terms[_WRONG, some] = scores.argmax(axis=1) != labels
                own = LINKS[self._link](scores)[np.arange(len(labels)), labels]
                terms[_LOSS, some] = -np.log(np.maximum(own, _SMALLEST_PROBABILITY))

        measure_rows = by_softmax if self._link == "softmax" else by_link
        rows.threads.over_rows(measure_rows, len(rows.local), cost=rows.n_classes // 2)
        sums = rows.sums(
            *((rows.local.weights, each) for each in terms[: 4 if differentiate else 2])
        )
        return Measures(*(each / rows.total_weight for each in [*sums, 0, 0][:4]))


@kernel
def _measure(
    scores: Scores, labels: Labels, scale: float, start: int, stop: int, room: Array, terms: Array
) -> None:
    """Fill some rows of `terms` (4, rows). `room` (2, cells) holds a block of whole rows."""
    m, gaps, odds = scores.shape[1], room[0], room[1]
    for first in range(start, stop, len(gaps) // m):
        n_rows = min(len(gaps) // m, stop - first)
        for i in range(n_rows):
            own, largest = scores[first + i], -np.inf
            for c in range(m):
                largest = max(largest, own[c])
            best, mine = 0, gaps[i * m : (i + 1) * m]
            for c in range(m - 1, -1, -1):
                mine[c] = own[c] - largest
                best = c if own[c] == largest else best
            terms[_WRONG, first + i] = best != labels[first + i]
        for j in range(n_rows * m):  # one long loop, which vectorises however few the classes are
            odds[j] = vectorised_exp(max(gaps[j] * scale, -700.0))
        for i in range(n_rows):
            total = mean = square = 0.0
            for j in range(np.uint64(i * m), np.uint64((i + 1) * m)):
                total += odds[j]
                mean += odds[j] * gaps[j]
                square += odds[j] * gaps[j] * gaps[j]
            row, place, mean = first + i, i * m + labels[first + i], mean / total
            terms[_LOSS, row] = -np.log(max(odds[place] / total, _SMALLEST_PROBABILITY))
            terms[_SLOPE, row] = mean - gaps[place]
            terms[_CURVATURE, row] = square / total - mean * mean
