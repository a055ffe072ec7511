"""A booster's parameters: as its user gave them, and as its rounds take them."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from distmargin.data.schema import Task

MAX_LEAVES = 2**20

Auto: TypeAlias = Literal["auto"]
Directions: TypeAlias = dict[int, int]  # 1 or -1, for each feature with a monotonic constraint
StopReason: TypeAlias = Literal[
    "max_rounds", "early_stopping", "perfect_fit", "no_progress", "callback"
]


@dataclass(frozen=True)
class BoostingParams:
    """The estimators document these. `automatic` and the tuner give each "auto" its meaning."""

    n_estimators: int | Auto
    learning_rate: float | Auto
    max_leaf_nodes: int | Literal["auto", "n_classes"] | None
    max_depth: int | None
    min_leaf_weight: float | Auto
    l2_regularization: float | Auto
    category_penalty: float | Auto
    max_bins: int | Auto
    max_features: float | Auto
    subsample: float | Auto
    early_stopping: bool | Auto
    validation_fraction: float | Auto
    n_iter_no_change: int
    eval_metric: Any
    categorical_features: Any
    text_features: Any
    derived_features: Any
    ignored_features: Any
    random_state: int
    class_weight: Any = None
    tasks: tuple[Task, ...] = ("classes",)  # that the estimator takes
    loss: Any = "exponential"
    score_scale: float | Auto = 1.0
    monotonic_cst: Any = None
    power: float = 1.5
    quantile: float = 0.5


class Pilot(NamedTuple):
    """What one tree shows of every size up to its own."""

    full_size: int  # the leaves that fit its rows, up to a cap
    best_size: int  # with the lowest held-out Brier score: a handful on noise
    signal: float  # the share of the full tree's improvement that holds on held-out rows
    n_rows: float


@dataclass(frozen=True)
class RoundParams:
    """All that a `Booster` is told. Nothing is left to choose."""

    learning_rate: float
    max_leaves: int
    max_depth: int | None
    min_leaf_weight: float
    l2_regularization: float
    least_l2: float  # to which the penalty fades as the training loss falls
    category_penalty: float
    features_per_node: float
    features_per_tree: float
    subsample: float
    random_state: int
    directions: Directions
    n_distinct: float  # rows, each an observation or a count of them
    correction: float = 0.0  # see `Objective.correction`
