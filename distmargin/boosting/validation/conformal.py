"""Split-conformal prediction sets, and the summary of held-out rows that they need.

A row's set holds its likeliest class, and any other whose probability reaches a *floor*. So a
held-out row's score is 0 if its likeliest class is right, and otherwise its log loss. The floor for
a coverage follows from that quantile of the scores, which a histogram finds on any layout.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.boosting.validation.evaluation import Evaluation
from distmargin.compute.exact import to_fixed_point
from distmargin.model_file import ModelFile, require

# Each has a floor in model files, so they are a part of the format.
COVERAGES = np.r_[100:9900:100, 9900:9990:10, 9990:10_000] / 10_000
NO_FLOORS = np.full(len(COVERAGES), np.nan, np.float32)

# Each bin's highest score, but for the last. Only the likeliest class has a probability above 1/2.
_EDGES = np.r_[0, np.geomspace(np.log(2), 34, 1022)]
_FLOORS = np.r_[np.exp(-_EDGES), 0].astype(np.float32)


class HeldOutScores:
    """Some evaluations' rows, pooled. Every rank must make every call, the constructor's too."""

    def __init__(self, evaluations: Sequence[Evaluation], class_weights: Array) -> None:
        self._n_rows = sum(each.rows.n_rows for each in evaluations)
        self._parts = []
        for each in evaluations:
            # Coverage is a share of the rows as they come, without their classes' weights.
            rows, factors = each.rows, class_weights[each.rows.local.labels]
            weights = rows.local.weights / np.where(factors > 0, factors, 1)
            self._parts.append((each, *to_fixed_point(weights, rows.n_rows, rows.collective)))

    def floors(self) -> Array:
        """For each of the `COVERAGES`, as the rows were last measured; float32."""
        if not self._parts:
            return NO_FLOORS
        covered = np.cumsum(sum(_histogram(*each) for each in self._parts))
        # A new row is one more, and may have the highest score of all.
        needed = COVERAGES * (self._n_rows + 1) / self._n_rows * covered[-1]
        return np.asarray(_FLOORS[covered[:-1].searchsorted(needed)])


def read_floors(file: ModelFile, name: str, n_rounds: int) -> Array:
    """Shape (rounds, coverages). Files before format 4 have none."""
    if file.version < 4:
        return np.tile(NO_FLOORS, (n_rounds, 1))
    floors = file.array(name, np.float32, n_rounds, len(COVERAGES))
    require(not ((floors < 0) | (floors > 1)).any(), "a prediction set's floor is impossible")
    return floors


def _histogram(held_out: Evaluation, weights: Array, exponent: int) -> Array:
    sums, wrong = np.zeros(len(_FLOORS), np.int64), np.flatnonzero(held_out.errors)
    np.add.at(sums, _EDGES.searchsorted(held_out.losses[wrong]), weights[wrong])
    sums[0] += weights.sum() - sums.sum()
    return np.asarray(np.ldexp(held_out.rows.collective.allreduce(sums), exponent))


@dataclass(frozen=True)
class Sets:
    """From probabilities to sets, both (rows, classes)."""

    floor: float

    @classmethod
    def covering(cls, coverage: float, floors: Array) -> "Sets":
        """At the next of the `COVERAGES`. Beyond the last, a set holds every class."""
        return cls(float(np.append(floors, 0)[COVERAGES.searchsorted(coverage - 1e-7)]))

    def __call__(self, probabilities: Array) -> Array:
        sets = probabilities >= self.floor
        sets[np.arange(len(sets)), probabilities.argmax(axis=1)] = True
        return np.asarray(sets)
