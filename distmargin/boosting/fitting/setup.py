"""All that happens before the first round: the plan, the binned rows and the way to stop."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distmargin.boosting import automatic
from distmargin.boosting.algorithms.monotonic import check_obeyed
from distmargin.boosting.dataset import Dataset, Groups, RawRows
from distmargin.boosting.features.columns import Features
from distmargin.boosting.fitting import continuing
from distmargin.boosting.fitting.continuing import Lineage
from distmargin.boosting.fitting.events import Setup, Start
from distmargin.boosting.fitting.footprint import training_bytes
from distmargin.boosting.fitting.monitors import Monitor, PlannedMonitor, ValidatedMonitor
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import RoundParams
from distmargin.boosting.tuning import tuner
from distmargin.boosting.tuning.plan import Plan
from distmargin.boosting.tuning.rounds import Inherited
from distmargin.boosting.tuning.trial import Log, Tuning
from distmargin.boosting.validation.eval_metric import metric_for
from distmargin.boosting.validation.evaluation import Evaluation
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.memory import check_memory, give_back_freed
from distmargin.data.part import RankData
from distmargin.engines.state import Decision
from distmargin.trees.forest import Tree


class Ready(NamedTuple):
    """What the loop of rounds begins with."""

    setup: Setup
    rounds: list[list[Tree]]  # so far, in the set-up's bins
    rows: RowSet
    objective: Objective
    params: RoundParams
    monitor: Monitor
    max_rounds: int


class _Columns(NamedTuple):
    plan: Plan
    features: Features  # as the training rows have them
    groups: Groups
    lineage: Lineage


def set_up(start: Start, data: RankData, collective: Collective, threads: Threads) -> Tuning[Ready]:
    """Every rank must call this. What an earlier attempt or fit has decided stays decided."""
    earlier = start.setup
    raw = RawRows(
        data, start.algorithm, start.params, earlier and earlier.schema, collective, threads
    )
    log, eval_checksum = (
        Log(start.trial_results, raw.checksum, start.most_decisions),
        raw.eval_set_checksum(),
    )
    is_same = earlier is not None and _are_same_rows(start, earlier, raw, eval_checksum)
    if earlier is None:
        chosen = yield from tuner.choose_columns(raw, tuner.with_parameters(None, raw), log)
        columns = _Columns(*chosen, continuing.with_rows(Lineage(), raw, 0, 0))
    else:
        columns = _continued(start, earlier, raw, is_same)
    plan, features, groups, lineage = columns
    saved = earlier.features if earlier and is_same else features.for_new_rows()
    setup = Setup(raw.schema, saved, plan, raw.directions, lineage, eval_checksum)
    rounds = setup.adopted(start.rounds, earlier)
    if len(lineage.earlier_marks):
        raw.is_known = continuing.may_be_known(lineage, raw)
        raw.folds.keep_in_training(continuing.unfit_to_validate(raw.is_known, raw))
    elif lineage.n_rounds:  # a file from before model format 4 does not say which rows it saw
        raw.is_known = np.ones(len(raw.observations.weights), np.bool_)

    give_back_freed(len(raw.observations.weights))
    used = {
        int(each)
        for trees in rounds
        for tree in trees
        for each in np.unique(tree.structure.splits["feature"])
    }
    dataset = raw.dataset(features, saved, groups, plan.ignored - used)
    check_memory(data, training_bytes(dataset, raw), collective)
    if earlier is None:
        plan = yield from tuner.choose_size(raw, plan, dataset, log)
    scale = start.scales[lineage.n_rounds - 1] if lineage.n_rounds else 1.0
    if not start.metrics:
        is_as_begun = is_same and start.params.early_stopping == "auto" and not raw.has_eval_set
        plan = replace(
            plan, is_validated=plan.is_validated if is_as_begun else tuner.is_validated(raw, plan)
        )
        inherited = Inherited(rounds[: lineage.n_rounds], scale)
        plan = yield from tuner.choose_rounds(raw, plan, dataset, inherited, log)
        plan = replace(plan, decisions=_joined(plan, log))

    plan, dataset = _with_validation(plan, dataset, raw)
    rows = raw.row_set(dataset.training)
    monitor = _monitor(plan, dataset, raw, scale)
    setup = setup._replace(plan=plan, schema=saved.derived.noted_in(raw.schema))
    return Ready(
        setup,
        rounds,
        rows,
        raw.objective,
        plan.round_params(raw),
        monitor,
        _max_rounds(start, setup),
    )


def _joined(plan: Plan, log: Log) -> tuple[Decision, ...]:
    later = (replace(each, number=each.number + len(plan.decisions)) for each in log.decisions)
    return (*plan.decisions, *later)


def _are_same_rows(start: Start, earlier: Setup, raw: RawRows, eval_checksum: int) -> bool:
    """A warm start may bring other rows, but another attempt of one fit must not."""
    if not start.metrics:
        return earlier.lineage.checksum == raw.checksum
    checksums = earlier.lineage.checksum, earlier.eval_checksum
    if checksums[0] is not None and checksums != (raw.checksum, eval_checksum):
        raise ValueError(
            "The data changed when a lost partition was computed again, so the rounds so far "
            "belong to other rows. Seed any sampling in the data, keep its files still, and begin "
            "again."
        )
    return True


def _continued(start: Start, earlier: Setup, raw: RawRows, is_same: bool) -> _Columns:
    check_obeyed(raw.directions, earlier.directions)
    plan, lineage, trees = earlier.plan, earlier.lineage, start.trees()
    if not start.metrics:
        plan = tuner.with_parameters(plan, raw)
    if is_same:
        features = continuing.refitted(earlier.features, lineage, raw)
        if lineage.checksum is None:  # a checkpoint from before model format 4
            lineage = continuing.with_rows(lineage, raw, lineage.n_rounds, 0)
            plan = replace(plan, subsample=automatic.subsample(raw.params, raw.size))
    else:
        if start.params.n_estimators == start.n_rounds:
            raise ValueError(
                f"These are new rows, but warm_start keeps the model's {start.n_rounds} rounds and "
                "n_estimators allows no more. Raise it, or set warm_start=False to begin again."
            )
        features = continuing.extended(earlier.features, plan, trees, raw)
        lineage = continuing.with_rows(
            lineage, raw, start.n_rounds, len(earlier.features.derived.parts)
        )
        plan = replace(
            plan, curve=None, n_rounds=None, has_converged=False, split=None, n_held_out=0
        )
    used = [tree.structure.splits["feature"] for tree in trees]
    required = np.unique(np.concatenate([np.empty(0, np.int64), *used]))
    return _Columns(plan, features, raw.groups(features.bins, required), lineage)


def _with_validation(plan: Plan, dataset: Dataset, raw: RawRows) -> tuple[Plan, Dataset]:
    """The rows that the fit trains on, and any that it is measured on."""
    fraction = automatic.validation_fraction(raw.params, raw.folds.n_independent, is_trial=False)
    if plan.is_validated and not raw.has_eval_set:
        for is_held_out in raw.folds.splits(fraction):
            dataset = dataset.split(is_held_out)
    if dataset.validation is not None:
        split = "eval_set" if raw.has_eval_set else raw.folds.split
        plan = replace(plan, split=split, n_held_out=raw.collective.count(len(dataset.validation)))
    elif plan.is_validated:
        plan = replace(plan, is_validated=False, is_calibrated=False, split=None)
    # Rows whose class weighs nothing must not set the scale of the others.
    return plan, replace(dataset, training=dataset.training.where(dataset.training.weights > 0))


def _monitor(plan: Plan, dataset: Dataset, raw: RawRows, scale: float) -> Monitor:
    params = raw.params
    is_free = params.score_scale == "auto"
    scale = scale if params.score_scale == "auto" else params.score_scale
    if dataset.validation is None:
        if plan.curve and (is_free or (plan.curve.figures[:, 0] == scale).all()):
            return PlannedMonitor(plan.curve)
        return Monitor(scale)
    held_out = Evaluation(raw.row_set(dataset.validation), dataset.bins, raw.objective)
    return ValidatedMonitor(
        held_out,
        raw.held_out_scores([held_out]),
        metric_for(params.eval_metric, raw.objective),
        params.n_iter_no_change if plan.is_validated else None,
        scale,
        calibrates=is_free and plan.is_validated and plan.is_calibrated,
    )


def _max_rounds(start: Start, setup: Setup) -> int:
    if start.params.n_estimators != "auto":
        return start.params.n_estimators
    most = automatic.MOST_ROUNDS if setup.plan.is_validated else automatic.USUAL_ROUNDS
    return setup.lineage.n_rounds + (setup.plan.n_rounds or most)
