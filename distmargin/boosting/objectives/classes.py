"""One class for each row, as scores that sum to zero."""

import math
from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.boosting.learners.weights import vectorised_exp
from distmargin.boosting.objectives.derivatives import RowDerivatives
from distmargin.boosting.objectives.links import LINKS, Link
from distmargin.boosting.objectives.objective import (
    CURVATURE,
    ERROR,
    LOSS,
    SLOPE,
    Derivatives,
    Objective,
)
from distmargin.boosting.rows import RowSet
from distmargin.compute.jit.kernel import kernel
from distmargin.losses.relative import RELATIVE_LOSSES
from distmargin.trees.arrays import Labels, LeafIndices, Scores
from distmargin.trees.forest import centre

_LEAST_SHARE = 0.01  # of an even one, which every class starts with
_SMALLEST_PROBABILITY = 1e-15  # bounds one row's log loss
_BLOCK_SCORES = 2**12  # measured at a time, so that they stay in the cache


@dataclass(frozen=True)
class Classes(Objective):
    n_scores: int
    link: Link = "softmax"
    loss: str = "exponential"

    metric_names = "error", "log_loss"

    @property
    def is_softmax(self) -> bool:
        return self.link == "softmax"

    @property
    def rate_unit(self) -> float:
        """Each class takes a whole Newton step, so with two their margin moves twice too far."""
        return 0.5 if self.n_scores == 2 else 1.0

    def first_scores(self, rows: RowSet) -> Array:
        if rows.local.offsets is not None:  # which know the classes' shares already
            return np.zeros(self.n_scores)
        m, totals = self.n_scores, rows.class_totals()
        logs = [math.log(each + _LEAST_SHARE / m) for each in (totals / totals.sum()).tolist()]
        return np.asarray(np.rint((np.array(logs) - math.fsum(logs) / m) * 2**12) / 2**12)

    def derivatives(
        self, rows: RowSet, leaves: LeafIndices, lanes: int, draws: bool
    ) -> Derivatives:
        return RowDerivatives(rows, leaves, RELATIVE_LOSSES[self.loss], lanes, draws)

    def margins(self, sums: Scores) -> Scores:
        centre(sums)
        return sums

    def predictions(self, sums: Scores) -> Scores:
        return LINKS[self.link](sums)

    def measure(self, sums: Scores, rows: RowSet, scale: float, terms: Array) -> None:
        """Only the softmax link calibrates its scale."""
        step = max(_BLOCK_SCORES // self.n_scores, 1)

        def by_softmax(start: int, stop: int) -> None:
            room = np.empty((2, step * self.n_scores))
            _measure(sums, rows.local.labels, scale, start, stop, room, terms)

        def by_link(start: int, stop: int) -> None:
            for first in range(start, stop, 16 * step):
                some = slice(first, min(first + 16 * step, stop))
                scores, labels = sums[some] * scale, rows.local.labels[some]
                terms[ERROR, some] = scores.argmax(axis=1) != labels
                own = self.predictions(scores)[np.arange(len(labels)), labels]
                terms[LOSS, some] = -np.log(np.maximum(own, _SMALLEST_PROBABILITY))

        measure_rows = by_softmax if self.is_softmax else by_link
        rows.threads.over_rows(measure_rows, len(sums), cost=self.n_scores // 2)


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
            terms[ERROR, first + i] = best != labels[first + i]
        for j in range(n_rows * m):  # one long loop, which vectorises however few the classes are
            odds[j] = vectorised_exp(max(gaps[j] * scale, -700.0))
        for i in range(n_rows):
            total = mean = square = 0.0
            for j in range(np.uint64(i * m), np.uint64((i + 1) * m)):
                total += odds[j]
                mean += odds[j] * gaps[j]
                square += odds[j] * gaps[j] * gaps[j]
            row, place, mean = first + i, i * m + labels[first + i], mean / total
            terms[LOSS, row] = -np.log(max(odds[place] / total, _SMALLEST_PROBABILITY))
            terms[SLOPE, row] = mean - gaps[place]
            terms[CURVATURE, row] = square / total - mean * mean
