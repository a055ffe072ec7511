"""What a fit knows of each round's quality: its metrics, its scale, and whether to stop."""

from distmargin.boosting.fitting.events import Schedule
from distmargin.boosting.validation.calibration import next_scale
from distmargin.boosting.validation.eval_metric import Metric
from distmargin.boosting.validation.evaluation import USUAL_METRICS, Evaluation
from distmargin.boosting.validation.stopping import BestRound, EarlyStopping
from distmargin.trees.forest import Tree


class Monitor:
    """This one knows nothing. Every rank must make every call."""

    scale = 1.0  # on the scores, as of the latest round
    should_stop = False
    best_round: int | None = None  # to go back to, if it stops the fit
    always_goes_back = False  # however the fit ends, as for a named metric

    def record(
        self, trees: list[Tree], known: dict[str, float], scale: float | None
    ) -> dict[str, float]:
        """Take in a round, and return its metrics. A replayed one has its `scale` already."""
        self.scale = scale or self.scale
        return {}


class RehearsedMonitor(Monitor):
    """Repeats what the rehearsal measured when it had come as far."""

    def __init__(self, schedule: Schedule) -> None:
        self._curve, self._names, self._n_rounds = schedule.curve, schedule.metric_names, 0

    def record(
        self, trees: list[Tree], known: dict[str, float], scale: float | None
    ) -> dict[str, float]:
        self.scale, *figures = self._curve[min(self._n_rounds, len(self._curve) - 1)].tolist()
        self._n_rounds += 1
        self.should_stop = self._n_rounds >= len(self._curve)
        return dict(zip(self._names, figures, strict=True))


class ValidatedMonitor(Monitor):
    """Scores held-out rows. It stops only if it has a `patience`."""

    def __init__(
        self, held_out: Evaluation, metric: Metric | None, patience: int | None, calibrates: bool
    ) -> None:
        self._held_out, self._metric, self._calibrates = held_out, metric, calibrates
        self._stopping = (BestRound if metric else EarlyStopping)(patience) if patience else None
        self._next_scale, self.always_goes_back = 1.0, metric is not None

    def record(
        self, trees: list[Tree], known: dict[str, float], scale: float | None
    ) -> dict[str, float]:
        self._held_out.add(trees)
        self.scale = scale or self._next_scale
        metrics = self._measure(known)
        if (stopping := self._stopping) is None:
            return metrics
        if self._metric is None:
            stopping.observe(*(metrics[name] for name in USUAL_METRICS))
        else:
            stopping.observe(self._metric.as_loss(metrics[self._metric.key]))
        self.should_stop, self.best_round = stopping.is_out_of_patience, stopping.best_round
        return metrics

    def _measure(self, known: dict[str, float]) -> dict[str, float]:
        if USUAL_METRICS[0] in known and not self._calibrates:
            metrics = {name: known[name] for name in USUAL_METRICS}
            self._next_scale = self.scale
        else:
            measures = self._held_out.measure(self.scale, self._calibrates)
            metrics = dict(zip(USUAL_METRICS, measures[:2], strict=True))
            self._next_scale = next_scale(self.scale, measures)
        if (metric := self._metric) and metric.measure:
            value = known.get(metric.key)
            metrics[metric.key] = (
                self._held_out.value(metric, self.scale) if value is None else value
            )
        return metrics
