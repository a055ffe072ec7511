"""All that happens before the first round: the features, the tree size and the way to stop."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distmargin.boosting import automatic
from distmargin.boosting.algorithms.monotonic import read_directions
from distmargin.boosting.dataset import Dataset, Features, RawRows
from distmargin.boosting.fitting.events import Setup, Start
from distmargin.boosting.fitting.footprint import training_bytes
from distmargin.boosting.fitting.monitors import Monitor, RehearsedMonitor, ValidatedMonitor
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import MAX_LEAVES, RoundParams
from distmargin.boosting.tuning.pair_search import with_pairs
from distmargin.boosting.tuning.probing import with_fine_bins
from distmargin.boosting.tuning.rehearsal import rehearse
from distmargin.boosting.tuning.tree_size import grow_pilot
from distmargin.boosting.validation.eval_metric import metric_for
from distmargin.boosting.validation.evaluation import Evaluation
from distmargin.compute.comm.collective import Collective
from distmargin.compute.hashing import seed_for
from distmargin.compute.threads import Threads
from distmargin.data.memory import check_memory, give_back_freed
from distmargin.data.part import RankData


class Ready(NamedTuple):
    """What the loop of rounds begins with."""

    rows: RowSet
    objective: Objective
    params: RoundParams
    monitor: Monitor
    max_rounds: int


def set_up(
    start: Start, data: RankData, collective: Collective, threads: Threads
) -> tuple[Setup, Ready]:
    """Every rank must call this. What an earlier attempt or fit has decided stays decided."""
    algorithm, params, earlier = start.algorithm, start.params, start.setup
    raw = RawRows(data, algorithm, params, earlier and earlier.schema, collective, threads)
    checksum = _checked_rows(start, raw)
    obeyed = earlier.directions if earlier else None
    params = replace(params, directions=read_directions(params.monotonic_cst, raw.schema, obeyed))
    start = replace(start, params=params)
    features = _features(start, raw)
    give_back_freed(len(raw.weights))
    training = raw.binned(features)
    evaluation = raw.binned_eval_set(features, training.layout)
    dataset = Dataset(features.bins, raw.n_classes, training, evaluation)

    stopping = automatic.stopping(params, raw.size, has_eval_set=evaluation is not None)
    held_out = automatic.validation_fraction(params, raw.size, stopping) * (stopping != "never")
    check_memory(data, training_bytes(dataset, algorithm, params, held_out), collective)
    recall = automatic.recall(raw.identity.twin_share()) if stopping == "rehearsed" else 0.0
    max_leaves = _max_leaves(start, dataset, raw, recall)
    round_params = automatic.round_params(params, raw.objective, raw.size, max_leaves)
    if params.early_stopping == "auto" and evaluation is None:
        stopping = _stopping_as_begun(start, stopping, max_leaves, raw.size)

    schedule = earlier and earlier.schedule
    if stopping == "rehearsed" and schedule is None:
        schedule = rehearse(algorithm, params, round_params, dataset, raw, recall)
    if schedule is not None and params.learning_rate == "auto":
        round_params = replace(round_params, learning_rate=schedule.learning_rate)
    setup = Setup(
        raw.schema,
        features,
        max_leaves,
        round_params.learning_rate,
        schedule,
        params.directions,
        checksum,
    )

    if stopping == "validated" and evaluation is None:
        dataset = _with_validation_split(start, dataset, raw)
    else:  # rows whose class weighs nothing must not set the scale of the others
        dataset = replace(dataset, training=training.reweighted(training.weights))
    rows = RowSet(dataset.training, raw.n_classes, collective, threads)
    monitor = _monitor(start, setup, stopping, dataset, rows)
    return setup, Ready(rows, raw.objective, round_params, monitor, _max_rounds(start, stopping))


def _checked_rows(start: Start, raw: RawRows) -> int:
    """Their checksum, which must be the one that this fit's earlier rounds had."""
    checksum = raw.checksum()
    if start.metrics and start.setup is not None and start.setup.checksum not in (None, checksum):
        raise ValueError(
            "The data changed when a lost partition was computed again, so the rounds so far "
            "belong to other rows. Seed any sampling in the data, keep its files still, and begin "
            "again."
        )
    return checksum


def _features(start: Start, raw: RawRows) -> Features:
    lanes = start.algorithm.lanes_for(raw.n_classes)
    if start.setup is None:
        features = with_fine_bins(raw.find_features(lanes), raw, start.algorithm, start.params)
        return with_pairs(features, raw, start.algorithm, start.params)
    used = [tree.structure.splits["feature"] for tree in start.trees()]
    required = np.unique(np.concatenate([np.empty(0, np.int64), *used]))
    raw.keep_features(start.setup.features, required, lanes)
    return start.setup.features


def _max_leaves(start: Start, dataset: Dataset, raw: RawRows, recall: float) -> int:
    params, wanted = start.params, start.params.max_leaf_nodes
    if wanted == "n_classes":
        return raw.n_classes
    if wanted != "auto":
        return wanted or MAX_LEAVES
    if start.setup is not None:
        return start.setup.max_leaves
    rows = RowSet(dataset.training, raw.n_classes, raw.collective, raw.threads)
    usual = automatic.round_params(params, raw.objective, raw.size, MAX_LEAVES)
    pilot = grow_pilot(
        rows,
        raw.identity,
        start.algorithm.class_codes(raw.n_classes),
        usual.features_per_tree,
        seed_for(params.random_state, "pilot"),
    )
    pilot = pilot._replace(best_size=pilot.best_size * automatic.size_factor(usual, raw.size))
    fewest = automatic.leaves_to_recall(recall, pilot.signal, raw.size)
    return max(start.algorithm.automatic_leaves(pilot, raw.n_classes), fewest)


def _stopping_as_begun(
    start: Start, usual: automatic.Stopping, max_leaves: int, size: automatic.DataSize
) -> automatic.Stopping:
    """What `early_stopping="auto"` comes to without an `eval_set`."""
    is_automatic = start.params.n_estimators == "auto"
    if start.setup is not None and start.setup.schedule is not None:
        return "rehearsed" if is_automatic else "never"
    # A fit goes on as it began: rows that its trees have seen can no longer validate them.
    if start.rounds:
        began = "validation_error" in start.metrics[0] if start.metrics else start.was_validated
        return "validated" if began and usual != "never" else "never"
    if is_automatic or start.params.max_leaf_nodes != "auto" or start.params.eval_metric != "auto":
        return usual
    return "never" if start.algorithm.needs_every_row(max_leaves, size.n_rows) else usual


def _with_validation_split(start: Start, dataset: Dataset, raw: RawRows) -> Dataset:
    params, identity = start.params, raw.identity
    fraction = automatic.validation_fraction(params, raw.size, "validated")
    sides = identity.hold_out(raw.weights, fraction, seed_for(params.random_state, "validation"))
    return Dataset(dataset.bins, dataset.n_classes, *map(dataset.training.reweighted, sides))


def _monitor(
    start: Start, setup: Setup, stopping: automatic.Stopping, dataset: Dataset, rows: RowSet
) -> Monitor:
    if stopping == "rehearsed":
        assert setup.schedule is not None
        return RehearsedMonitor(setup.schedule)
    if dataset.validation is None:
        return Monitor()
    held_out = Evaluation(
        rows.like(dataset.validation),
        dataset.bins,
        start.algorithm.objective(setup.schema, start.params),
    )
    metric = metric_for(start.params.eval_metric)
    if stopping == "never":
        return ValidatedMonitor(held_out, metric, patience=None, calibrates=False)
    calibrates = start.params.n_estimators == "auto"
    return ValidatedMonitor(held_out, metric, start.params.n_iter_no_change, calibrates)


def _max_rounds(start: Start, stopping: automatic.Stopping) -> int:
    if start.params.n_estimators != "auto":
        return start.params.n_estimators
    return automatic.USUAL_ROUNDS if stopping == "never" else automatic.MOST_ROUNDS
