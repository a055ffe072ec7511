"""The driver's record of a fit, and the events by which rank 0 advances it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from distmargin._types import Array
from distmargin.boosting.fitting.continuing import Lineage
from distmargin.boosting.fitting.events import Ending, Round, Setup, Start
from distmargin.boosting.fitting.program import boost
from distmargin.boosting.fitting.saved_setup import export_setup, read_setup
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.boosting.model.gains import Gains
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.settings import StopReason
from distmargin.boosting.tuning.trial import Measured
from distmargin.data.schema import Schema
from distmargin.engines.base import Program
from distmargin.model_file import ModelFile, require


@dataclass
class BoostingState(Start):
    """A fit as far as it has come, which is all that another attempt or a warm start needs."""

    # A set-up counts only once a round follows, because another attempt may get other rows.
    _proposed: Setup | None = None

    def schema(self) -> Schema:
        assert self.setup is not None
        return self.setup.schema

    def program(self) -> Program:
        start = replace(
            self,
            rounds=[*self.rounds],
            scales=[*self.scales],
            floors=[*self.floors],
            metrics=[*self.metrics],
            trial_results=dict(self.trial_results),
        )
        return functools.partial(boost, start)

    def end_tuning(self, n_decisions: int) -> None:
        self.most_decisions = n_decisions

    def absorb(self, event: Measured | Setup | Round | Ending) -> Mapping[str, float] | None:
        if isinstance(event, Measured):
            self.trial_results[event.key] = event.result
            return None
        if isinstance(event, Setup):
            self._proposed = event
            return None
        if self._proposed is not None:
            self.rounds = self._proposed.adopted(self.rounds, self.setup)
            self.setup, self._proposed = self._proposed, None
        if isinstance(event, Round):
            self.rounds.append(event.trees)
            self.scales.append(event.scale)
            self.floors.append(event.floors)
            self.metrics.append(event.metrics)
            self.stop_reason = event.stop_reason
            return event.metrics
        self.ending = event
        for each in (self.rounds, self.scales, self.floors):
            del each[event.n_rounds :]
        return None

    def model(self) -> BoostedModel:
        assert self.setup is not None
        objective = self.algorithm.objective(self.setup.schema, self.params)
        return BoostedModel.of(
            self.rounds, self.scales, self.floors, self.setup.features, objective
        )

    def gains(self) -> Gains:
        """Of all rounds but those that a warm start began with."""
        assert self.setup is not None
        derived, bins = self.setup.features
        gains = Gains.of(self.rounds, derived, len(bins.categorical))
        for _, part in derived.direct if len(self.metrics) >= self.n_rounds else ():
            gains = gains.with_direct(part.recipe.sources[0], part.direct_effect()[1])
        return gains

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        assert self.setup is not None
        decided, arrays = export_setup(self.setup)
        saved = {
            **decided,
            "schema": self.setup.schema.to_json(),
            "seed": self.params.random_state,
            "metrics": self.metrics,
            "stop_reason": self.stop_reason,
            "ending": self.ending and [self.ending.reason, self.ending.warnings],
        }
        gains = [tree.structure.gains for tree in self.trees()]
        return saved, {
            **arrays,
            **self.model().arrays(),
            "split_gains": np.concatenate([[], *gains]),
        }

    def restore(self, saved: dict[str, Any], file: ModelFile) -> None:
        schema, n_inherited = Schema.from_json(saved["schema"]), self.n_rounds
        model = BoostedModel.read(file, schema, self.algorithm, self.params)
        self.rounds, self.scales = model.rounds(), model.scales.tolist()
        self.floors = list(model.floors)
        gains = file.array("split_gains", np.float64, len(model.forest.splits))
        for tree, own in zip(self.trees(), np.split(gains, model.forest.starts[1:]), strict=False):
            tree.structure.gains[:] = own
        self.params = replace(self.params, random_state=int(saved["seed"]))
        self.setup = read_setup(saved, file, schema, model)
        if file.version < 4:
            self.setup = self.setup._replace(lineage=Lineage(n_rounds=n_inherited))
        self.metrics = [_read_metrics(each, model.objective) for each in saved["metrics"]]
        self.stop_reason = saved["stop_reason"]
        require(self.stop_reason in (None, *get_args(StopReason)), "the stop reason is unknown")
        if saved["ending"] is None:
            require(n_inherited + len(self.metrics) == self.n_rounds, "a round has no figures")
        else:
            reason, messages = saved["ending"]
            require(reason in get_args(StopReason), "the stop reason is unknown")
            self.ending = Ending(reason, self.n_rounds, [str(each) for each in messages])


def _read_metrics(saved: dict[str, Any], objective: Objective) -> dict[str, float]:
    held_out = [f"validation_{name}" for name in objective.metric_names] if len(saved) > 1 else []
    required = "train_loss", *held_out
    return {name: float(saved[name]) for name in (*required, *saved)}
