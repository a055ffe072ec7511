"""The trial of the rounds, on most rows, which chooses the rounds and the scale for a fit on all.

How far boosting has come depends on the product of its rate and its rounds. So the trial takes long
steps until its held-out loss, or a named metric, stops improving, and the fit covers the same
distance in short ones. Small data is tried on several folds at once, and their measures are pooled.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.dataset import Dataset, RawRows
from distmargin.boosting.tuning.plan import Curve, Plan
from distmargin.boosting.tuning.trial import Log, Trial, Tuning
from distmargin.boosting.validation.calibration import next_scale
from distmargin.boosting.validation.eval_metric import Metric, metric_for, stopping_for
from distmargin.boosting.validation.evaluation import Measures
from distmargin.boosting.validation.folds import N_FOLDS
from distmargin.boosting.validation.stopping import EarlyStopping
from distmargin.trees.forest import Tree

_LONG_STEP, _MOST_ROUNDS = 0.3, 200
_TOLERANCE = 2e-3  # the least relative fall that counts as a new low
_SLACK = 0.012  # above the low, for the last round to take: a fit on more rows can go further
_SLACK_IN_TIME = 0.1  # only the fit sees what changed in the latest rows, and needs rounds for it
_ENOUGH_HELD_OUT = 1500  # rows or groups, on all folds together
_LOWEST_RATE, _WANTED_ROUNDS = 0.05, 100  # of the fit


class Inherited(NamedTuple):
    """The rounds that a warm start on new rows begins with."""

    rounds: Sequence[list[Tree]]
    scale: float


class _Figures(NamedTuple):
    scale: float
    error: float
    loss: float
    metric: float  # the named one, as a loss
    floors: Array


class _Result(NamedTuple):
    curve: list[_Figures]
    best_round: int
    has_converged: bool
    n_held_out: int


def try_rounds(
    raw: RawRows, plan: Plan, dataset: Dataset, inherited: Inherited, log: Log
) -> Tuning[Plan]:
    """The plan with its curve, and any "auto" rounds and rate. Every rank must call this."""
    params, unit, n_independent = raw.params, raw.objective.rate_unit, raw.folds.n_independent
    fraction = automatic.validation_fraction(params, n_independent, is_trial=True)
    n_splits = min(max(round(_ENOUGH_HELD_OUT / fraction / n_independent), 1), N_FOLDS)
    if not (splits := raw.folds.splits(fraction, n_splits)):
        return replace(plan, is_calibrated=False)
    rate, step = plan.learning_rate, max(plan.learning_rate, _LONG_STEP * unit)

    def run() -> _Result:
        round_params = replace(plan, learning_rate=step).round_params(raw)
        trials = [
            Trial(raw, round_params, dataset.split(each), inherited.rounds) for each in splits
        ]
        n_held_out = sum(trial.held_out.rows.n_rows for trial in trials)
        metric = metric_for(params.eval_metric, raw.objective)
        rounds = _rounds(raw, trials, metric, inherited.scale)
        if params.n_estimators == "auto":
            slack = _SLACK_IN_TIME if "times" in raw.folds.split else _SLACK
            return _Result(*_to_best(rounds, metric, params.n_iter_no_change, slack), n_held_out)
        n_rounds = math.ceil((params.n_estimators - len(inherited.rounds)) * rate / step)
        # A number may be only a bound, as for a fit that a callback will end.
        curve = list(itertools.islice(rounds, min(n_rounds, _MOST_ROUNDS)))
        return _Result(curve, 0, False, n_held_out)

    result = yield from log.result(("rounds", repr(plan)), run)
    if params.n_estimators == "auto":
        distance = step * result.best_round
        if params.learning_rate == "auto":
            rate = min(
                max(distance / _WANTED_ROUNDS, _LOWEST_RATE * unit), automatic.USUAL_RATE * unit
            )
        n_rounds = math.ceil(distance / rate - 1e-9)
        has_converged = result.has_converged and n_rounds <= automatic.MOST_ROUNDS
        n_rounds = min(n_rounds, automatic.MOST_ROUNDS)
        plan = replace(plan, learning_rate=rate, n_rounds=n_rounds, has_converged=has_converged)
        ending = "stopped improving" if has_converged else "was still improving"
        reason = f"a trial at a rate of {step:.3g} {ending} after {result.best_round} rounds"
        yield from log.decide(f"n_estimators={n_rounds}, learning_rate={rate:.3g}", True, reason)
    figures, floors = zip(*((each[:3], each.floors) for each in result.curve), strict=True)
    curve = Curve(rate / step, np.array(figures), np.array(floors))
    return replace(plan, curve=curve, split=raw.folds.split, n_held_out=result.n_held_out)


def _rounds(
    raw: RawRows, trials: list[Trial], metric: Metric | None, scale: float
) -> Iterator[_Figures]:
    """Advance the trials round by round, and yield their pooled figures."""
    shares = np.array([trial.held_out.rows.total_weight for trial in trials])
    shares /= math.fsum(shares)
    scores = raw.held_out_scores([trial.held_out for trial in trials])
    while True:
        if raw.params.score_scale != "auto":
            scale = raw.params.score_scale
        for trial in trials:
            trial.advance()
        each = np.array([trial.held_out.measure(scale) for trial in trials])
        pooled = Measures(*map(math.fsum, each.T * shares))
        value = pooled.loss
        if metric is not None:
            values = [
                trial.held_out.value(metric, scale, Measures(*own))
                for trial, own in zip(trials, each, strict=True)
            ]
            value = metric.as_loss(metric.pooled(np.array(values), shares))
        yield _Figures(scale, pooled.error, pooled.loss, value, scores.floors())
        scale = next_scale(scale, pooled)


def _to_best(
    rounds: Iterator[_Figures], metric: Metric | None, patience: int, slack: float
) -> tuple[list[_Figures], int, bool]:
    """The curve, the round to take and whether it stopped improving."""
    curve, stopping = (
        [],
        stopping_for(metric, patience) if metric else EarlyStopping(patience, _TOLERANCE),
    )
    for figures in itertools.islice(rounds, _MOST_ROUNDS):
        curve.append(figures)
        stopping.observe(*(figures.metric, figures.loss)[: 1 + bool(metric and metric.is_ranking)])
        if stopping.is_out_of_patience:
            break
    best = stopping.best_round
    if metric is None:
        losses = np.array([each.loss for each in curve])
        best = (
            int(np.flatnonzero(losses - losses[best - 1] <= abs(losses[best - 1]) * slack)[-1]) + 1
        )
    return curve, best, stopping.is_out_of_patience
