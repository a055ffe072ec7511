"""The seam between what is learnt and how. Rounds, tuning and the model see only this."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from distmargin._types import Array
from distmargin.boosting.learners.rounding import Scale
from distmargin.boosting.learners.sampling import Sample
from distmargin.boosting.objectives.targets import Targets
from distmargin.boosting.rows import RowSet
from distmargin.data.schema import Coding
from distmargin.trees.arrays import LeafIndices, Scores, VectorStatistics

# The terms that `Objective.measure` gives for each row.
ERROR, LOSS, SLOPE, CURVATURE = range(4)


class LeafSums(NamedTuple):
    """The negative gradients G and curvatures H of each leaf's rows, in fixed point."""

    integers: Array  # int64 (leaves, 2, at least scores)
    gradient_unit: float
    curvature_unit: float


class Losses(NamedTuple):
    """The rows' mean loss, and the sizes by which they are drawn and rounded."""

    mean: float
    sizes: Array  # float32 (rows,): each bounds its row's statistic, and may be its loss
    masses: Array  # all ranks' `count_losses` of those, if rows are drawn
    mean_size: float
    largest: float  # of all ranks' statistics


class Derivatives(Protocol):
    """The training rows' scores, and their loss's derivatives. Every rank must make every call."""

    dispersion: float  # a split's real gain, for each unit that it has on the statistics

    def advance(self, steps: Array, projections: Array) -> Losses:
        """Add each leaf's `steps` to its rows' scores.

        `steps` (leaves, scores) may have no leaves. `projections` (lanes, scores) make the next
        sketch, and have no lanes if there is none.
        """

    def round_statistics(self, sample: Sample, scale: Scale, out: VectorStatistics) -> None:
        """Fill `out` (drawn rows,), int32, with what a tree is grown on. The curvature is last."""

    def sum_by_leaf(self, n_leaves: int) -> LeafSums:
        """Over all rows, drawn or not."""


class Objective(ABC):
    """All that depends on the target. It travels to workers with the model."""

    metric_names: ClassVar[tuple[str, str]]  # of the means of `ERROR` and `LOSS`
    is_centred: ClassVar[bool] = True  # a row's scores sum to zero
    largest_step: ClassVar[float] = 2.0  # of a leaf
    perfect_loss: ClassVar[float] = 1e-7  # its scores resolve no less
    fewest_raced_leaves: ClassVar[int] = 8  # of the trees on which the tuner compares columns
    raced_rate: ClassVar[float] = 0.5  # of those trees
    has_trends: ClassVar[bool] = False  # so a date needs no trial to stay
    feature_share: ClassVar[float] = 0.4  # that a node of narrow rows may split on
    n_scores: int  # of each row

    @property
    def least_rows(self) -> float:
        """What `min_leaf_weight="auto"` comes to, in mean weights."""
        return 0.01

    def correction(self, error: float, n_rows: int) -> float:
        """How far training should lean against a bias that the mean held-out `ERROR` shows."""
        return 0.0

    def corrected(self, correction: float) -> "Objective":
        """What to train on."""
        return self

    def parameters(self) -> dict[str, float]:
        """Those of the estimator that a correction changes."""
        return {}

    def fit_coding(self, targets: Targets) -> Coding:
        """What the schema must keep of a new model's rows. Every rank must call this."""
        return ()

    def check(self, targets: Array) -> None:  # noqa: B027
        """Refuse targets (rows, scores) that do not suit the loss."""

    def strata(self, targets: Targets) -> Array:
        """Each row's stand-in for a class. Every rank must call this."""
        return targets.labels

    def responses(self, targets: Targets) -> Array | None:
        """Numbers (rows, k) within 1 of zero, if a category's statistics are to be their means.

        Every rank must call this.
        """
        return None

    @property
    def spreads(self) -> Array:
        """What a step of 1 in each of the trees' sums adds to its score."""
        return np.ones(self.n_scores)

    def check_width(self, init_score: Array) -> None:
        """Two classes may share one column, of log-odds."""
        is_shared = self.is_centred and (self.n_scores, init_score.shape[1]) == (2, 1)
        if init_score.shape[1] != self.n_scores and not is_shared:
            raise ValueError(
                f"init_score has {init_score.shape[1]} columns, but the model has {self.n_scores} "
                "scores for each row. Pass a column for each class, label or output."
            )

    def offsets(self, init_score: Array) -> Array:
        """A user's scores (rows, k) in the units of the trees' sums."""
        self.check_width(init_score)
        if init_score.shape[1] < self.n_scores:
            return np.asarray(init_score * [-0.5, 0.5])
        if self.is_centred:  # or a large part that all classes share would cost digits
            return np.asarray(init_score - init_score.max(axis=1, keepdims=True))
        return np.asarray(init_score / self.spreads)

    def margins(self, sums: Scores) -> Scores:
        """The scores as users see them, from the sums of the trees, which it may overwrite."""
        return sums

    def reported(self, error: float, loss: float) -> tuple[float, float]:
        """The means of `ERROR` and `LOSS` as `metric_names` has them, in the user's units."""
        return error, loss

    @property
    def rate_unit(self) -> float:
        """The learning rate at which a leaf moves as far as that of a many-class model."""
        return 1.0

    @abstractmethod
    def first_scores(self, rows: RowSet) -> Array:
        """The best constant scores, (scores,). Every rank must call this."""

    @abstractmethod
    def derivatives(
        self, rows: RowSet, leaves: LeafIndices, lanes: int, draws: bool
    ) -> Derivatives:
        """At the rows' offsets. `draws` is whether trees grow on a sample."""

    @abstractmethod
    def predictions(self, sums: Scores) -> Scores:
        """The link, from the sums of the trees."""

    @abstractmethod
    def measure(self, sums: Scores, rows: RowSet, scale: float, terms: Array) -> None:
        """Fill `terms` (4, rows) for the scores `sums * scale`.

        `SLOPE` and `CURVATURE` are the loss's derivatives in the scale. Left at zero, they keep the
        scale at 1.
        """
