"""What a fit knows of each round's quality: its metrics, its scale, and whether to stop."""

from distmargin._types import Array
from distmargin.boosting.tuning.plan import Curve
from distmargin.boosting.validation.calibration import next_scale
from distmargin.boosting.validation.conformal import NO_FLOORS, HeldOutScores
from distmargin.boosting.validation.eval_metric import Metric, stopping_for
from distmargin.boosting.validation.evaluation import Evaluation
from distmargin.trees.forest import Tree


class Monitor:
    """This one knows nothing. Every rank must make every call."""

    should_stop = False
    best_round: int | None = None  # of those recorded, to go back to if it stops the fit
    always_goes_back = False  # however the fit ends, as for a named metric

    def __init__(self, scale: float) -> None:
        self.scale = scale  # on the scores, as of the latest round

    def inherit(self, trees: list[Tree]) -> None:
        """Take in the trees that were grown on other rows."""

    def record(
        self, trees: list[Tree], known: dict[str, float], scale: float | None
    ) -> dict[str, float]:
        """Take in a round, and return its metrics. A replayed one has its `scale` already."""
        return {}

    def floors(self) -> Array:
        """Of prediction sets, after a round that was not replayed."""
        return NO_FLOORS


class PlannedMonitor(Monitor):
    """Takes the scale and floors that the trial of the rounds had when it had come as far."""

    def __init__(self, curve: Curve) -> None:
        self._curve, self._n_rounds = curve, 0

    def floors(self) -> Array:
        return self._curve.floors_after(self._n_rounds)

    def record(
        self, trees: list[Tree], known: dict[str, float], scale: float | None
    ) -> dict[str, float]:
        self._n_rounds += 1
        self.scale = self._curve.scale(self._n_rounds)
        return {}


class ValidatedMonitor(Monitor):
    """Scores held-out rows. It stops only if it has a `patience`."""

    def __init__(
        self,
        held_out: Evaluation,
        scores: HeldOutScores,
        metric: Metric | None,
        patience: int | None,
        scale: float,
        calibrates: bool,
    ) -> None:
        self._held_out, self._metric, self._calibrates = held_out, metric, calibrates
        self._stopping = stopping_for(metric, patience) if patience else None
        self._next_scale, self.always_goes_back = scale, metric is not None
        self._scores = scores

    def floors(self) -> Array:
        return self._scores.floors()

    def inherit(self, trees: list[Tree]) -> None:
        self._held_out.add(trees)

    def record(
        self, trees: list[Tree], known: dict[str, float], scale: float | None
    ) -> dict[str, float]:
        held_out, metric = self._held_out, self._metric
        held_out.add(trees)
        self.scale, names = scale or self._next_scale, held_out.metric_names
        if names[0] in known and not self._calibrates:
            measures, losses = None, [known[name] for name in names]
        else:
            measures = held_out.measure(self.scale, self._calibrates)
            losses = list(held_out.reported(measures))
        if measures and self._calibrates:
            self._next_scale = next_scale(self.scale, measures)
        metrics = dict(zip(names, losses, strict=True))
        if metric is not None:
            value = (metrics | known).get(metric.key)
            if value is None:
                value = held_out.value(metric, self.scale, measures or held_out.measure(self.scale))
            metrics[metric.key] = metric.checked(value)
            losses = [metric.as_loss(value), losses[1]][: 1 + metric.is_ranking]
        if (stopping := self._stopping) is not None:
            stopping.observe(*losses)
            self.should_stop, self.best_round = stopping.is_out_of_patience, stopping.best_round
        return metrics
