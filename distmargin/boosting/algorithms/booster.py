"""What the loop of rounds asks of a boosting algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from distmargin._types import Array
from distmargin.boosting.learners.learner import TreeLearner
from distmargin.boosting.objectives.choice import objective_for
from distmargin.boosting.objectives.links import Link
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import BoostingParams, Pilot, RoundParams, StopReason
from distmargin.compute import blocks
from distmargin.data.schema import Schema
from distmargin.trees.forest import Tree


class Booster(ABC):
    """One rank's part in an algorithm. Every rank must make every call, the constructor's too."""

    link: ClassVar[Link] = "softmax"
    has_vector_leaves: ClassVar[bool] = False
    grows_a_tree_per_class: ClassVar[bool] = False
    bytes_per_class: ClassVar[int] = 0  # of each row's state
    smallest_weight: ClassVar[float] = 2.0**-40  # that its integers resolve, beside a weight of 1
    is_tuned: ClassVar[bool] = False  # by trials, and its scores have a scale
    can_stall: ClassVar[bool] = False  # because its loss sees only a row's own margin

    learner: TreeLearner
    loss: float  # the mean over the training rows, as of the last `reweigh`
    stop_reason: StopReason | None = None  # set once no further round can help

    @abstractmethod
    def __init__(self, rows: RowSet, objective: Objective, params: RoundParams) -> None:
        """Set up the rows' state for a model without trees."""

    @abstractmethod
    def fit_round(self) -> list[Tree]:
        """Grow and `add` one round's trees, if any help, and `reweigh`."""

    @abstractmethod
    def add(self, tree: Tree) -> None:
        """Add a tree to the rows' scores. Their leaves in it are `learner.leaves`."""

    @abstractmethod
    def reweigh(self) -> None:
        """From the rows' scores, set `loss` and the weights of the next round."""

    def replay(self, trees: Iterable[Tree]) -> None:
        """Add the trees of an earlier fit, if any, and be ready for the next round."""
        for tree in trees:
            self.learner.route(tree.structure)
            self.add(tree)
        self.reweigh()

    @classmethod
    def objective(cls, schema: Schema, params: BoostingParams) -> Objective:
        return objective_for(schema, params, cls.link)

    @staticmethod
    def lanes_for(n_classes: int) -> int:
        """Of its widest histograms, which may be its pilot's."""
        return blocks.width_for(n_classes + 1)

    @staticmethod
    def class_codes(n_classes: int) -> Array | None:
        """The vectors (classes, lanes - 1) that its pilot is fitted to, if it needs any."""
        return None

    @staticmethod
    @abstractmethod
    def automatic_leaves(pilot: Pilot, n_classes: int) -> int:
        """What `max_leaf_nodes="auto"` comes to."""

    @staticmethod
    def automatic_l2(n_rows: float, is_calibrated: bool) -> tuple[float, float]:
        """What `l2_regularization="auto"` begins at and fades to, in mean weights."""
        return 0.0, 0.0

    @staticmethod
    def needs_every_row(automatic_leaves: int, n_rows: float) -> bool:
        """Whether that size shows so rich a signal that a validation split would only harm."""
        return False
