"""The loop of rounds."""

import math
from collections.abc import Iterator

from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.fitting.events import Round, Start
from distmargin.boosting.fitting.setup import Ready
from distmargin.boosting.settings import StopReason
from distmargin.trees.forest import Tree

# Replayed trees give the very same loss, except on another type of CPU.
_REPLAY_TOLERANCE = 1e-6


class RoundLoop:
    """Call `replay` and then `run`. Every rank must make every call, the constructor's too."""

    stop_reason: StopReason  # once `run` has ended

    def __init__(self, algorithm: type[Booster], ready: Ready) -> None:
        self.booster = algorithm(ready.rows, ready.objective, ready.params)
        self.rounds: list[list[Tree]] = []
        self.had_converged = False  # a warm start's model had already stopped improving
        self.objective, self._ready = ready.objective, ready
        self._monitor, self._first = ready.monitor, ready.setup.lineage.n_rounds

    def replay(self, start: Start) -> None:
        """Take up a warm start's rounds, and then an earlier attempt's, which have metrics."""
        self.rounds, first = self._ready.rounds, self._first
        self._n_inherited = len(self.rounds) - len(start.metrics)
        self.booster.replay([tree for trees in self.rounds for tree in trees])
        self._monitor.inherit([tree for trees in self.rounds[:first] for tree in trees])
        metrics: list[dict[str, float]] = [*[{}] * self._n_inherited, *start.metrics]
        for number in range(first, len(self.rounds)):
            self._monitor.record(self.rounds[number], metrics[number], start.scales[number])
        if not start.metrics:
            self.had_converged = self._reason_to_stop() == "early_stopping"
            return
        self.booster.stop_reason = start.stop_reason
        # A checkpoint from before model format 4 had other folds, and so another loss.
        if start.setup and start.setup.lineage.checksum is not None:
            _check_replay(self._train_loss(), start.metrics[-1]["train_loss"])

    def run(self) -> Iterator[Round]:
        booster = self.booster
        while (reason := self._reason_to_stop()) is None:
            loss_before = booster.loss
            booster.learner.begin_round(len(self.rounds))
            trees = booster.fit_round()
            if trees or booster.stop_reason is None:
                has_split = any(len(tree.structure.splits) for tree in trees)
                has_draws = booster.learner.draws_rows or booster.learner.draws_features
                if not (has_split or has_draws or booster.loss < loss_before):
                    booster.stop_reason = booster.stop_reason or "no_progress"
                self.rounds.append(trees)
                metrics = {
                    "train_loss": self._train_loss(),
                    **self._monitor.record(trees, {}, None),
                }
                floors = self._monitor.floors()
                yield Round(trees, metrics, self._monitor.scale, floors, booster.stop_reason)
        self.stop_reason = reason
        if (best := self._monitor.best_round) is not None and (
            reason == "early_stopping" or self._monitor.always_goes_back
        ):
            del self.rounds[max(self._first + best, self._n_inherited) :]

    def _train_loss(self) -> float:
        return self.objective.reported(0.0, self.booster.loss)[1]

    def _reason_to_stop(self) -> StopReason | None:
        if self.booster.stop_reason is not None:
            return self.booster.stop_reason
        if self._monitor.should_stop:
            return "early_stopping"
        if len(self.rounds) < self._ready.max_rounds:
            return None
        plan = self._ready.setup.plan
        is_planned = len(self.rounds) - self._first == plan.n_rounds
        return "early_stopping" if is_planned and plan.has_converged else "max_rounds"


def _check_replay(loss: float, expected: float) -> None:
    if not math.isclose(loss, expected, rel_tol=_REPLAY_TOLERANCE):
        raise ValueError(
            f"The trees so far now give a training loss of {loss:.7g}, not {expected:.7g}. Either "
            "the data changed when a lost partition was computed again, or a checkpoint was "
            "altered. Seed any sampling in the data, keep its files still, and begin again."
        )
