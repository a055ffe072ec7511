"""What the driver tells the ranks, and what rank 0 tells the driver."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from distmargin._types import Array
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.features.columns import Features
from distmargin.boosting.fitting.continuing import Lineage
from distmargin.boosting.settings import BoostingParams, Directions, StopReason
from distmargin.boosting.tuning.plan import Plan
from distmargin.data.schema import Schema
from distmargin.trees.binning.merging import rebin
from distmargin.trees.forest import Tree


class Setup(NamedTuple):
    """What is decided before the first round."""

    schema: Schema
    features: Features
    plan: Plan
    directions: Directions  # that every tree obeys
    lineage: Lineage
    eval_checksum: int  # for a later attempt of the same fit

    def adopted(self, rounds: list[list[Tree]], earlier: "Setup | None") -> list[list[Tree]]:
        """An `earlier` set-up's rounds in these bins, which differ if the rows are new."""
        if earlier is None or earlier.features.bins == self.features.bins:
            return [*rounds]
        old, new = earlier.features.bins, self.features.bins
        sizes = {feature: len(values) for feature, values in earlier.schema.categories.items()}
        return [[rebin(tree, old, new, sizes) for tree in trees] for trees in rounds]


class Round(NamedTuple):
    trees: list[Tree]
    metrics: dict[str, float]
    scale: float  # on the scores of the model that ends with it
    floors: Array  # of that model's prediction sets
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
    floors: list[Array] = field(default_factory=list)  # likewise
    metrics: list[dict[str, float]] = field(default_factory=list)  # not of a warm start's rounds
    stop_reason: StopReason | None = None  # the latest round's
    ending: Ending | None = None
    trial_results: dict[Hashable, Any] = field(default_factory=dict)
    most_decisions: int | None = None  # of the tuner, if a callback has stopped it

    @property
    def n_rounds(self) -> int:
        return len(self.rounds)

    def trees(self) -> list[Tree]:
        return [tree for trees in self.rounds for tree in trees]
