"""`n_estimators="auto"`: a quick rehearsal on most rows chooses the rounds for a fit on all.

How far boosting has come depends on the product of its rate and its rounds. So the rehearsal takes
long steps until its held-out log loss, or a named metric, stops improving, and the fit covers the
same distance in short ones. Small data is rehearsed on several splits at once, and their measures
are pooled.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.dataset import Dataset, RawRows
from distmargin.boosting.settings import BoostingParams, RoundParams
from distmargin.boosting.tuning.trial import Trial
from distmargin.boosting.validation.calibration import next_scale
from distmargin.boosting.validation.eval_metric import Metric, metric_for
from distmargin.boosting.validation.evaluation import USUAL_METRICS, Measures
from distmargin.boosting.validation.stopping import BestRound
from distmargin.compute.hashing import seed_for

_RATE, _MOST_ROUNDS = 0.3, 200
_TOLERANCE = 2e-3  # the least relative fall that counts as a new low
_SLACK = 0.007  # above the low, for the last round to take: a fit on more rows can go further
_SLACK_TO_RECALL = 0.023  # more, where new rows will repeat known ones
_ENOUGH_ROWS, _MOST_SPLITS = 1000, 5  # held out, on all splits together
_LOWEST_RATE, _HIGHEST_RATE, _WANTED_ROUNDS = 0.05, 0.15, 130  # of the fit


class Schedule(NamedTuple):
    """What a rehearsal has chosen."""

    learning_rate: float
    curve: Array  # (rounds, 1 + metrics): the scale, and the held-out metrics to expect
    metric_names: tuple[str, ...] = USUAL_METRICS


def rehearse(
    algorithm: type[Booster],
    params: BoostingParams,
    round_params: RoundParams,
    dataset: Dataset,
    raw: RawRows,
    recall: float,
) -> Schedule:
    """Every rank must call this. `recall` is that of `automatic.recall`."""
    unit, given = raw.objective.rate_unit, params.learning_rate
    long_step = _RATE * unit if given == "auto" else max(given, _RATE * unit)
    trials = _trials(
        algorithm, params, replace(round_params, learning_rate=long_step), dataset, raw
    )
    metric, patience = metric_for(params.eval_metric), params.n_iter_no_change
    rounds = itertools.islice(_rounds(trials, metric), _MOST_ROUNDS)
    slack = _SLACK + _SLACK_TO_RECALL * recall
    curve = _to_best(rounds, metric, patience) if metric else _to_near_low(rounds, patience, slack)
    distance = long_step * len(curve)
    rate = min(max(distance / _WANTED_ROUNDS, _LOWEST_RATE * unit), _HIGHEST_RATE * unit)
    rate = rate if given == "auto" else given
    n_rounds = min(math.ceil(distance / rate), automatic.MOST_ROUNDS)
    places, known = np.arange(1, n_rounds + 1) * rate / long_step, np.arange(1, len(curve) + 1)
    expected = [np.interp(places, known, [each[name] for each in curve]) for name in curve[0]]
    return Schedule(rate, np.column_stack(expected), tuple(curve[0])[1:])


def _trials(
    algorithm: type[Booster],
    params: BoostingParams,
    round_params: RoundParams,
    dataset: Dataset,
    raw: RawRows,
) -> list[Trial]:
    fraction = automatic.validation_fraction(params, raw.size, "rehearsed")
    trials = []
    for split in range(min(max(round(_ENOUGH_ROWS / fraction / raw.size.n_rows), 1), _MOST_SPLITS)):
        salt = seed_for(params.random_state, "rehearsal", split)
        sides = raw.identity.hold_out(dataset.training.weights, fraction, salt)
        divided = Dataset(dataset.bins, dataset.n_classes, *map(dataset.training.reweighted, sides))
        trials.append(
            Trial(algorithm, round_params, divided, raw.objective, raw.collective, raw.threads)
        )
    return trials


def _rounds(trials: list[Trial], metric: Metric | None) -> Iterator[dict[str, float]]:
    """Advance the trials round by round, and yield the scale and then their pooled metrics."""
    shares = np.array([trial.held_out.rows.total_weight for trial in trials])
    shares /= math.fsum(shares)
    scale = 1.0
    while True:
        for trial in trials:
            trial.advance()
        each = np.array([trial.held_out.measure(scale) for trial in trials])
        pooled = Measures(*map(math.fsum, each.T * shares))
        figures = {"scale": scale, **dict(zip(USUAL_METRICS, pooled[:2], strict=True))}
        if metric and metric.measure:
            values = [trial.held_out.value(metric, scale) for trial in trials]
            figures[metric.key] = math.fsum(shares * values)
        yield figures
        scale = next_scale(scale, pooled)


def _to_best(
    rounds: Iterator[dict[str, float]], metric: Metric, patience: int
) -> list[dict[str, float]]:
    curve, stopping = [], BestRound(patience)
    for figures in rounds:
        curve.append(figures)
        stopping.observe(metric.as_loss(figures[metric.key]))
        if stopping.is_out_of_patience:
            break
    return curve[: stopping.best_round]


def _to_near_low(
    rounds: Iterator[dict[str, float]], patience: int, slack: float
) -> list[dict[str, float]]:
    """Up to the last round whose log loss is close to the lowest."""
    curve, lowest, best_round = [], math.inf, 0
    for figures in rounds:
        curve.append(figures)
        if figures["validation_log_loss"] < lowest * (1 - _TOLERANCE):
            lowest, best_round = figures["validation_log_loss"], len(curve)
        if len(curve) >= best_round + patience:
            break
    is_near = np.array([each["validation_log_loss"] for each in curve]) <= lowest * (1 + slack)
    return curve[: np.flatnonzero(is_near)[-1] + 1]
