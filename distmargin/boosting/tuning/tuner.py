"""The tuner: it makes a fit's plan, by trials on the fit's folds.

1. `choose_columns`: which columns to leave out, their bins, and the derived ones.
2. `choose_size`: the trees' size, from one pilot tree.
3. `choose_rounds`: how the fit ends, its rate and the scale on its scores.

Every rank must call each.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from distmargin.boosting import automatic
from distmargin.boosting.dataset import Dataset, Groups, RawRows
from distmargin.boosting.features.columns import Features
from distmargin.boosting.settings import MAX_LEAVES
from distmargin.boosting.tuning.candidates import Candidate
from distmargin.boosting.tuning.columns import ColumnTuner
from distmargin.boosting.tuning.plan import Plan
from distmargin.boosting.tuning.races import Races
from distmargin.boosting.tuning.rounds import Inherited, try_rounds
from distmargin.boosting.tuning.tree_size import size_for_fit
from distmargin.boosting.tuning.trial import Log, Tuning
from distmargin.boosting.validation.folds import N_FOLDS
from distmargin.data.agreement import positions_of

_CORRECTION_COST = 0.05  # the share of the loss that an unbiased fit may add


def with_parameters(plan: Plan | None, raw: RawRows) -> Plan:
    """An earlier plan, or the one from which trials start, with all that the user has fixed."""
    params, objective = raw.params, raw.objective
    plan = plan or Plan(
        automatic.USUAL_RATE * objective.rate_unit, max_bins=automatic.first_bins(raw.size)
    )
    named_sizes: dict[Any, int] = {None: MAX_LEAVES, "n_classes": objective.n_scores}
    given: dict[str, Any] = {
        "learning_rate": params.learning_rate,
        "max_leaves": named_sizes.get(params.max_leaf_nodes, params.max_leaf_nodes),
        "max_bins": params.max_bins,
        "category_penalty": params.category_penalty,
    }
    ignored = plan.ignored
    if not isinstance(params.ignored_features, str):
        ignored = frozenset(positions_of(params.ignored_features, raw.schema, "ignored_features"))
    can_calibrate = params.early_stopping is not False and raw.size.n_rows >= automatic.FEWEST_ROWS
    return replace(
        plan,
        **{name: value for name, value in given.items() if value != "auto"},
        ignored=ignored | raw.schema.texts,
        subsample=automatic.subsample(params, raw.size),
        is_calibrated=can_calibrate if params.score_scale == "auto" else raw.algorithm.is_tuned,
    )


def choose_columns(raw: RawRows, plan: Plan, log: Log) -> Tuning[tuple[Plan, Features, Groups]]:
    races = Races(raw, plan, log)
    first = Candidate(plan.max_bins, plan.category_penalty, plan.ignored)
    best = yield from ColumnTuner(raw, races, log, first).run()
    plan = replace(
        plan, max_bins=best.max_bins, category_penalty=best.category_penalty, ignored=best.ignored
    )
    return plan, races.columns.features(best), races.columns.inputs(best.max_bins)[1]


def choose_size(raw: RawRows, plan: Plan, dataset: Dataset, log: Log) -> Tuning[Plan]:
    if raw.params.max_leaf_nodes != "auto":
        return plan

    def run() -> tuple[int, str]:
        (is_held_out,) = raw.folds.splits(1 / N_FOLDS) or [np.zeros(len(dataset.training), bool)]
        return size_for_fit(raw, dataset.training, is_held_out)

    leaves, reason = yield from log.result(("size", repr(plan)), run)
    yield from log.decide(f"max_leaf_nodes={leaves}", True, reason)
    return replace(plan, max_leaves=leaves)


def is_validated(raw: RawRows, plan: Plan) -> bool:
    """Whether a new fit stops by held-out rows of its own."""
    params = raw.params
    usual = automatic.is_validated(params, raw.size, raw.has_eval_set)
    is_open = params.early_stopping == params.max_leaf_nodes == params.eval_metric == "auto"
    if is_open and params.n_estimators != "auto" and not raw.has_eval_set:
        return usual and not raw.algorithm.needs_every_row(plan.max_leaves, raw.size.n_rows)
    return usual


def choose_rounds(
    raw: RawRows, plan: Plan, dataset: Dataset, inherited: Inherited, log: Log
) -> Tuning[Plan]:
    """A plan's earlier trial stands if it reached as far as is now asked."""
    params = raw.params
    if plan.is_validated:
        return replace(plan, curve=None, n_rounds=None)
    is_open = params.n_estimators == "auto" or params.score_scale == "auto"
    if not is_open or params.early_stopping is False or raw.size.n_rows < automatic.FEWEST_ROWS:
        return plan
    if plan.curve is not None:
        if params.n_estimators == "auto":
            is_enough = plan.n_rounds is not None
        else:
            n_rounds = params.n_estimators - len(inherited.rounds)
            is_enough = n_rounds * plan.curve.pace <= len(plan.curve.figures)
        if is_enough:
            return plan
    tried = yield from try_rounds(raw, plan, dataset, inherited, log)
    if plan.correction or not (tried.curve and tried.n_rounds) or log.is_closed:
        return tried
    error, loss = tried.curve.metrics(tried.n_rounds)
    if not (correction := raw.objective.correction(error, tried.n_held_out)):
        return tried
    other = yield from try_rounds(
        raw, replace(plan, correction=correction), dataset, inherited, log
    )
    assert other.curve
    assert other.n_rounds
    new_error, new_loss = other.curve.metrics(other.n_rounds)
    is_kept = new_loss < loss * (1 + _CORRECTION_COST)
    chosen = raw.objective.corrected(correction).parameters()
    reason = (
        f"held-out {raw.objective.metric_names[0]} {error:.3g} to {new_error:.3g}, and loss "
        f"{loss:.4g} to {new_loss:.4g}"
    )
    yield from log.decide(", ".join(f"{k}={v:.3g}" for k, v in chosen.items()), is_kept, reason)
    return other if is_kept else tried
