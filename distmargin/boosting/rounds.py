"""The program that every rank runs for every booster, and the driver's record of it."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.booster import Booster
from distmargin.boosting.dataset import Dataset, prepare
from distmargin.boosting.diagnosis import diagnose
from distmargin.boosting.settings import MAX_LEAVES, Settings, StopReason
from distmargin.boosting.tree_size import grow_pilot
from distmargin.boosting.validation import EarlyStopping, Evaluation
from distmargin.compute.collective import Collective
from distmargin.compute.hashing import seed_for
from distmargin.compute.threads import Threads
from distmargin.data.part import RankData
from distmargin.data.schema import Schema
from distmargin.engines.base import Program
from distmargin.trees.binning import Bins
from distmargin.trees.forest import Tree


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
    warnings: list[str]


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

    def known(self) -> tuple[Schema, Bins, Array] | None:
        if self.setup is None:
            return None
        used = [tree.shape.splits["feature"] for trees in self.rounds for tree in trees]
        features = np.unique(np.concatenate([np.empty(0, np.int64), *used]))
        return self.setup.schema, self.setup.bins, features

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
    settings = start.settings
    dataset = prepare(data, settings, start.known(), collective, threads)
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

    while booster.stop_reason is None:
        if dataset.stops_early and stopping.is_out_of_patience:
            booster.stop_reason = "early_stopping"
            del rounds[max(stopping.best_round, start.n_rounds) :]
        elif len(rounds) >= settings.n_estimators:
            booster.stop_reason = "max_rounds"
        else:
            booster.begin_round(len(rounds))
            trees = booster.fit_round()
            if trees or booster.stop_reason is None:
                previous_loss, loss = loss, booster.reweigh()
                yield Round(trees, {"train_loss": loss, **record(trees)})
                has_split = any(len(tree.shape.splits) for tree in trees)
                if not (has_split or booster.draws_rows or loss < previous_loss):
                    booster.stop_reason = booster.stop_reason or "no_progress"

    yield Ending(booster.stop_reason, len(rounds), diagnose(booster, dataset, rounds, loss))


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
