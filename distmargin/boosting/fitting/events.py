"""What the driver tells the ranks, and what rank 0 tells the driver."""

from dataclasses import dataclass, field
from typing import NamedTuple

from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.dataset import Features
from distmargin.boosting.settings import BoostingParams, Directions, StopReason
from distmargin.boosting.tuning.rehearsal import Schedule
from distmargin.data.schema import Schema
from distmargin.trees.forest import Tree


class Setup(NamedTuple):
    """What is decided before the first round."""

    schema: Schema
    features: Features
    max_leaves: int
    learning_rate: float
    schedule: Schedule | None
    directions: Directions  # that every tree obeys
    checksum: int | None = None  # of the rows, for a later attempt of the same fit


class Round(NamedTuple):
    trees: list[Tree]
    metrics: dict[str, float]
    scale: float  # on the scores of the model that ends with it
    stop_reason: StopReason | None  # if it is the last for a reason that replaying cannot show


class Ending(NamedTuple):
    reason: StopReason
    n_rounds: int  # to keep
    warnings: list[str]


@dataclass
class Start:
    """The point from which the ranks carry on: the parameters, and all earlier events."""

    algorithm: type[Booster]
    params: BoostingParams
    setup: Setup | None = None
    rounds: list[list[Tree]] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)  # of each round
    was_validated: bool = False  # in every round that a warm start began with
    metrics: list[dict[str, float]] = field(default_factory=list)  # not of a warm start's rounds
    stop_reason: StopReason | None = None  # the latest round's
    ending: Ending | None = None

    @property
    def n_rounds(self) -> int:
        return len(self.rounds)

    def trees(self) -> list[Tree]:
        return [tree for trees in self.rounds for tree in trees]
