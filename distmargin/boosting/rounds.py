"""The program that every rank runs for every booster, and the driver's record of it."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from distmargin.boosting.booster import Booster
from distmargin.boosting.dataset import Dataset, prepare
from distmargin.boosting.settings import MAX_LEAVES, Settings, StopReason
from distmargin.boosting.tree_size import grow_pilot
from distmargin.boosting.validation import EarlyStopping, Evaluation
from distmargin.compute.collective import Collective
from distmargin.compute.hashing import draw, seed_for
from distmargin.compute.threads import Threads
from distmargin.data.part import RankData
from distmargin.data.schema import Schema
from distmargin.engines.base import Program
from distmargin.trees.binning import Bins
from distmargin.trees.forest import Tree

_ROWS_TO_DIAGNOSE = 5000
_STALLED_ERROR = 0.1


class Setup(NamedTuple):
    """What is decided before the first round."""

    schema: Schema
    bins: Bins
    max_leaves: int


class Round(NamedTuple):
    trees: list[Tree]
    metrics: dict[str, float]


class Ending(NamedTuple):
    reason: StopReason
    n_rounds: int  # to keep
    stalled_at: float | None  # the training error, if the loss has fallen without it


@dataclass
class Ensemble:
    """A fit as far as it has come, which is all that another attempt or a warm start needs."""

    algorithm: type[Booster]
    settings: Settings
    setup: Setup | None = None
    rounds: list[list[Tree]] = field(default_factory=list)
    ending: Ending | None = None

    @property
    def n_rounds(self) -> int:
        return len(self.rounds)

    def program(self) -> Program:
        return functools.partial(_boost, replace(self, rounds=list(self.rounds)))

    def absorb(self, event: Setup | Round | Ending) -> Mapping[str, float] | None:
        if isinstance(event, Round):
            self.rounds.append(event.trees)
            return event.metrics
        if isinstance(event, Setup):
            self.setup = event
        else:
            self.ending = event
            del self.rounds[event.n_rounds :]
        return None


def _boost(
    start: Ensemble, data: RankData, collective: Collective, threads: Threads
) -> Iterator[Setup | Round | Ending]:
    settings, known = start.settings, start.setup
    dataset = prepare(data, settings, known and (known.schema, known.bins), collective, threads)
    max_leaves = _max_leaves(start, dataset, collective, threads)
    yield Setup(dataset.schema, dataset.bins, max_leaves)

    dataset = dataset.with_validation_split(settings)
    booster = start.algorithm(dataset, settings, max_leaves, collective, threads)
    held_out = dataset.validation
    validation = Evaluation(held_out, dataset.bins, booster) if held_out else None
    stopping = EarlyStopping(settings.n_iter_no_change)
    rounds: list[list[Tree]] = []

    def record(trees: list[Tree]) -> dict[str, float]:
        rounds.append(trees)
        if validation is None:
            return {}
        validation.add(trees)
        error, log_loss = validation.measure()
        stopping.observe(error, log_loss)
        return {"validation_error": error, "validation_log_loss": log_loss}

    for trees in start.rounds:
        for tree in trees:
            booster.replay(tree)
        record(trees)
    loss = booster.reweigh()

    reason = booster.stop_reason
    while reason is None and len(rounds) < settings.n_estimators:
        booster.begin_round(len(rounds))
        trees = booster.fit_round()
        if trees or booster.stop_reason is None:
            previous_loss, loss = loss, booster.reweigh()
            yield Round(trees, {"train_loss": loss, **record(trees)})
            has_split = any(len(tree.shape.splits) for tree in trees)
            if not (has_split or booster.draws_rows or loss < previous_loss):
                reason = "no_progress"
        reason = booster.stop_reason or reason
        if dataset.stops_early and stopping.is_out_of_patience:
            reason = reason or "early_stopping"

    n_kept = stopping.best_round if reason == "early_stopping" else len(rounds)
    stalled_at = _stalled_error(booster, dataset, rounds, loss) if booster.can_stall else None
    yield Ending(reason or "max_rounds", n_kept, stalled_at)


def _max_leaves(start: Ensemble, dataset: Dataset, collective: Collective, threads: Threads) -> int:
    wanted, n_classes = start.settings.max_leaf_nodes, len(dataset.schema.classes)
    if wanted == "n_classes":
        return n_classes
    if wanted != "auto":
        return wanted or MAX_LEAVES
    if start.setup is not None:
        return start.setup.max_leaves
    salt = seed_for(start.settings.random_state, "pilot")
    data, identity = dataset.training, dataset.identity
    pilot = grow_pilot(data, identity, n_classes, salt, collective, threads)
    return start.algorithm.automatic_leaves(pilot, n_classes)


def _stalled_error(
    booster: Booster, dataset: Dataset, rounds: list[list[Tree]], loss: float
) -> float | None:
    """A loss on f_y alone can be lowered by sinking absent classes, without separating the rest.

    With two classes the loss bounds the error, so an error well above it is that stall.
    """
    data, salt = dataset.training, seed_for("diagnosis")
    drawn = draw(data.hashes, salt, _ROWS_TO_DIAGNOSE / dataset.identity.n_copies)
    if not booster.collective.count(int(drawn.sum())):
        return None
    sample = Evaluation(data.reweighted(data.weights * drawn), dataset.bins, booster)
    sample.add([tree for trees in rounds for tree in trees])
    error, _ = sample.measure()
    return error if error > max(_STALLED_ERROR, 2 * loss) else None
