"""The seam between what is learnt and how. Rounds, tuning and the model see only this."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Protocol

from distmargin._types import Array
from distmargin.boosting.rows import RowSet
from distmargin.trees.arrays import LeafIndices, Scores, VectorStatistics

# The terms that `Objective.measure` gives for each row.
ERROR, LOSS, SLOPE, CURVATURE = range(4)


class LeafSums(NamedTuple):
    """The negative gradients G and curvatures H of each leaf's rows, in fixed point."""

    integers: Array  # int64 (leaves, 2, at least scores)
    gradient_unit: float
    curvature_unit: float


class Derivatives(Protocol):
    """The training rows' scores, and their loss's derivatives. Every rank must make every call."""

    statistics: VectorStatistics  # int32: what a tree is grown on, with the curvature last
    losses: Array  # float32 (rows,): each bounds its row's gradient
    cutoff: float  # the loss from which a row is sure to be drawn

    @property
    def unit(self) -> float:
        """The real size of the statistics' integer step."""

    def advance(self, steps: Array, projections: Array) -> float:
        """Add each leaf's `steps` to its rows' scores, differentiate, and return the mean loss.

        `steps` (leaves, scores) may have no leaves. `projections` (lanes, scores) make the
        sketch, and have no lanes if there is none.
        """

    def sum_by_leaf(self, n_leaves: int) -> LeafSums:
        """Over all rows, drawn or not."""


class Objective(ABC):
    """All that depends on the target. It travels to workers with the model."""

    metric_names: ClassVar[tuple[str, str]]  # of the means of `ERROR` and `LOSS`
    n_scores: int  # of each row

    @property
    def rate_unit(self) -> float:
        """The learning rate at which a leaf moves as far as that of a many-class model."""
        return 1.0

    @abstractmethod
    def first_scores(self, rows: RowSet) -> Array:
        """The best constant scores, (scores,). Every rank must call this."""

    @abstractmethod
    def derivatives(
        self, rows: RowSet, leaves: LeafIndices, lanes: int, share: float | None
    ) -> Derivatives:
        """At the rows' offsets. `share` is that of the rows to draw, if any are."""

    @abstractmethod
    def predictions(self, sums: Scores) -> Scores:
        """The link, from the sums of the trees."""

    @abstractmethod
    def measure(self, sums: Scores, rows: RowSet, scale: float, terms: Array) -> None:
        """Fill `terms` (4, rows) for the scores `sums * scale`.

        `SLOPE` and `CURVATURE` are the loss's derivatives in the scale. Left at zero, they keep the
        scale at 1.
        """
