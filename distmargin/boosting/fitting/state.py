"""The driver's record of a fit, and the events by which rank 0 advances it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from distmargin._types import Array
from distmargin.boosting.fitting.events import Ending, Round, Setup, Start
from distmargin.boosting.fitting.program import boost
from distmargin.boosting.fitting.saved_setup import export_setup, read_setup
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.boosting.model.gains import Gains
from distmargin.boosting.settings import StopReason
from distmargin.boosting.validation.evaluation import USUAL_METRICS
from distmargin.data.schema import Schema
from distmargin.engines.base import Program
from distmargin.model_file import ModelFile, require


@dataclass
class BoostingState(Start):
    """A fit as far as it has come, which is all that another attempt or a warm start needs."""

    # A set-up counts only once a round follows, because another attempt may get other rows.
    _proposed: Setup | None = None

    def program(self) -> Program:
        start = replace(self, rounds=[*self.rounds], scales=[*self.scales], metrics=[*self.metrics])
        return functools.partial(boost, start)

    def absorb(self, event: Setup | Round | Ending) -> Mapping[str, float] | None:
        if isinstance(event, Setup):
            self._proposed = event
            return None
        self.setup = self._proposed or self.setup
        if isinstance(event, Round):
            self.rounds.append(event.trees)
            self.scales.append(event.scale)
            self.metrics.append(event.metrics)
            self.stop_reason = event.stop_reason
            return event.metrics
        self.ending = event
        del self.rounds[event.n_rounds :], self.scales[event.n_rounds :]
        return None

    def model(self) -> BoostedModel:
        assert self.setup is not None
        objective = self.algorithm.objective(self.setup.schema, self.params)
        return BoostedModel.of(self.rounds, self.scales, self.setup.features, objective)

    def gains(self) -> Gains:
        """Of all rounds but those that a warm start began with."""
        assert self.setup is not None
        added, bins = self.setup.features
        return Gains.of(self.rounds, added, len(bins.categorical))

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        assert self.setup is not None
        decided, arrays = export_setup(self.setup)
        saved = {
            **decided,
            "schema": self.setup.schema.to_json(),
            "max_leaves": self.setup.max_leaves,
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
        gains = file.array("split_gains", np.float64, len(model.forest.splits))
        for tree, own in zip(self.trees(), np.split(gains, model.forest.starts[1:]), strict=False):
            tree.structure.gains[:] = own
        self.params = replace(self.params, random_state=int(saved["seed"]))
        self.setup = read_setup(
            saved,
            file,
            schema,
            model,
            saved["max_leaves"],
            file.header["parameters"]["learning_rate"],
        )
        self.metrics = [_read_metrics(each) for each in saved["metrics"]]
        self.stop_reason = saved["stop_reason"]
        require(self.stop_reason in (None, *get_args(StopReason)), "the stop reason is unknown")
        if saved["ending"] is None:
            require(n_inherited + len(self.metrics) == self.n_rounds, "a round has no figures")
        else:
            reason, messages = saved["ending"]
            require(reason in get_args(StopReason), "the stop reason is unknown")
            self.ending = Ending(reason, self.n_rounds, [str(each) for each in messages])


def _read_metrics(saved: dict[str, Any]) -> dict[str, float]:
    required = "train_loss", *(USUAL_METRICS if len(saved) > 1 else ())
    return {name: float(saved[name]) for name in (*required, *saved)}
