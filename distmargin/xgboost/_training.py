"""The program that each rank runs, and what the driver keeps of it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xgboost

from distmargin._types import Array
from distmargin.boosting.automatic import stops_early
from distmargin.boosting.fitting.events import Ending
from distmargin.boosting.settings import StopReason
from distmargin.boosting.validation.folds import Folds
from distmargin.boosting.validation.observations import Observations
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.fingerprint import sum_of_rows
from distmargin.data.identifiers import warn_of_ids
from distmargin.data.part import RankData
from distmargin.data.schema import Schema
from distmargin.data.shard import Shard, class_weights, load_shard
from distmargin.data.table import chunks_of, hash_rows
from distmargin.engines.base import Program
from distmargin.xgboost import _params
from distmargin.xgboost._communicator import communicator
from distmargin.xgboost._features import quantile_matrix, should_skip_zeros
from distmargin.xgboost._growth import Growth
from distmargin.xgboost._margins import ScoredRows
from distmargin.xgboost._metrics import evaluate
from distmargin.xgboost._model import Model
from distmargin.xgboost._objective import MarginObjective
from distmargin.xgboost._stopping import Stopping
from distmargin.xgboost._tree_size import TreeSize
from distmargin.xgboost._trees import Trees

_MAX_TOTAL_WEIGHT = 2.0**40  # XGBoost squares sums of weights in float32
_HISTOGRAM_BYTES = 2**30
_BYTES_PER_BIN = 16


@dataclass(frozen=True)
class XGBoostParams:
    """The estimator documents these."""

    objective: MarginObjective
    n_estimators: int
    learning_rate: float | str
    max_leaf_nodes: int | str | None
    early_stopping: bool | str
    validation_fraction: float
    n_iter_no_change: int
    booster_params: dict[str, Any]
    categorical_features: Any
    class_weight: Any
    random_state: int


class _Started(NamedTuple):
    schema: Schema
    skip_zeros: bool
    rows_digest: str | None


@dataclass(frozen=True)
class _Round:
    trees: Trees
    metrics: dict[str, float]


@dataclass
class XGBoostState:
    """The driver's state. Each round brings its own trees, so a fit can end at any of them."""

    settings: XGBoostParams
    started: _Started | None = None
    rounds: list[Trees] = field(default_factory=list)
    stop_reason: StopReason = "max_rounds"

    @classmethod
    def resuming(cls, settings: XGBoostParams, model: Model) -> "XGBoostState":
        rounds = model.trees.split(len(model.schema.classes))
        return cls(settings, _Started(model.schema, model.skip_zeros, model.rows_digest), rounds)

    @property
    def n_rounds(self) -> int:
        return len(self.rounds)

    def model(self) -> Model:
        assert self.started is not None
        trees = Trees.join(self.rounds)
        schema, skip_zeros, rows_digest = self.started
        return Model(schema, self.settings.objective, skip_zeros, trees, rows_digest)

    def schema(self) -> Schema:
        assert self.started is not None
        return self.started.schema

    def program(self) -> Program:
        return _Program(self.settings, self.model() if self.rounds else None)

    def absorb(self, event: _Started | _Round | Ending) -> Mapping[str, float] | None:
        if isinstance(event, _Round):
            self.rounds.append(event.trees)
            return event.metrics
        if isinstance(event, _Started):
            if self.started is not None:
                schemas = self.started.schema, event.schema
                self.rounds = [each.with_new_categories(*schemas) for each in self.rounds]
            self.started = event
        else:
            self.stop_reason = event.reason
            del self.rounds[event.n_rounds :]
        return None


@dataclass(frozen=True)
class _Program:
    settings: XGBoostParams
    start: Model | None

    def __call__(self, data: RankData, collective: Collective, threads: Threads) -> Iterator[Any]:
        # All that can go wrong with the data does so here, before XGBoost opens a socket.
        rank = _Rank(self.settings, self.start, data, collective, threads)
        yield _Started(rank.schema, rank.skip_zeros, rank.rows_digest)
        with communicator(collective):
            yield from rank.boost()


class _Rank:
    def __init__(
        self,
        settings: XGBoostParams,
        start: Model | None,
        data: RankData,
        collective: Collective,
        threads: Threads,
    ) -> None:
        """Load the rows, and divide them between training and validation."""
        self._settings = settings
        self._collective, self._threads = collective, threads
        self._margin = settings.objective._margin
        known = start.schema if start else None
        shard = load_shard(
            data.training, collective, settings.categorical_features, known, extend=True
        )
        self.schema, self.rows_digest = shard.schema, str(sum_of_rows(shard, collective, threads))
        if start:
            _check_rounds_left(start, settings.n_estimators, self.rows_digest)
            trees = start.trees.with_new_categories(start.schema, self.schema)
            start = replace(start, schema=self.schema, trees=trees)
        else:
            warn_of_ids(self.schema, data.training, collective)
        self._start = start
        self.skip_zeros = start.skip_zeros if start else should_skip_zeros(shard, collective)

        factors = class_weights(shard, settings.class_weight, collective)
        observations = Observations(shard, _row_hashes(shard, threads), factors, collective)
        shard, self._n_rows = observations.shard, min(observations.count, _MAX_TOTAL_WEIGHT)
        weights = self._weights(shard, factors)
        self._stops_early = stops_early(
            settings.early_stopping, self._n_rows, data.evaluation is not None
        )

        self._validation: tuple[Shard, Array] | None = None
        if data.evaluation is not None:
            given = load_shard(data.evaluation, collective, schema=self.schema, role="eval_set")
            self._validation = given, self._weights(given, factors)
        elif self._stops_early:
            folds = Folds(observations, settings.random_state, collective)
            for is_held_out in folds.splits(settings.validation_fraction):
                self._validation = shard, weights * is_held_out
                weights = weights * ~is_held_out
            self._stops_early = self._validation is not None
        self._training = shard, weights

    def boost(self) -> Iterator[_Round | Ending]:
        """Run the rounds, inside XGBoost's communicator. Every rank must call this."""
        settings, done = self._settings, self._start.n_rounds if self._start else 0
        booster, training, validation = self._open()
        size = TreeSize(settings.max_leaf_nodes, self._margin, self._n_rows, validation is not None)
        is_automatic, n_ranks = settings.max_leaf_nodes == "auto", self._collective.size
        growth = Growth(settings.booster_params, is_automatic, n_ranks, training.n_bins)
        stopping = Stopping(settings.n_iter_no_change, self._stops_early)
        rows, metrics = self._measure(booster, training, validation)
        if self._start:
            size.resume(self._start.trees)
            stopping.resume(done, metrics)

        for number in range(done, settings.n_estimators):
            gradient, hessian = self._margin.derivatives(
                rows, self._threads, self._collective.allreduce
            )
            booster.set_param(growth.params(size.leaves))
            booster.boost(training.matrix, number, grad=gradient, hess=hessian)
            del gradient, hessian
            before, (rows, metrics) = metrics, self._measure(booster, training, validation)
            trees = Trees.of(booster[number - done : number - done + 1])
            yield _Round(trees, metrics)
            if ending := stopping.after(number + 1, metrics, has_splits=trees.most_leaves > 1):
                yield ending
                return
            size.follow(before, metrics)
            growth.follow(trees)

    def _weights(self, shard: Shard, factors: Array) -> Array:
        """Sample times class weights, in the unit that XGBoost's regularisation expects: rows."""
        weights = shard.weights / self._collective.max(shard.weights.max(initial=0))
        weights *= (factors / factors.max())[shard.labels]
        total = self._collective.allreduce(np.array([weights.sum()]))[0]
        if total == 0:
            raise ValueError("class_weight gives every row the weight zero. Keep at least one.")
        return np.asarray(weights / total * self._n_rows)

    def _open(self) -> tuple[xgboost.Booster, "_Binned", "_Binned | None"]:
        settings = self._settings
        params = _params.complete(
            settings.objective,
            len(self.schema.classes),
            settings.learning_rate,
            settings.booster_params,
        )
        params |= {"nthread": self._threads.count, "seed": settings.random_state % 2**31}

        def binned(shard: Shard, weights: Array, like: xgboost.DMatrix | None) -> _Binned:
            matrix = quantile_matrix(shard, weights, self.skip_zeros, params, like)
            used = weights > 0
            # From the raw cells, since a warm start's thresholds may lie inside the new rows' bins.
            start = self._start
            first_scores = start.raw_scores(shard.tables, self._threads)[used] if start else None
            return _Binned(matrix, shard.labels[used], weights[used], first_scores)

        training = binned(*self._training, None)
        validation = self._validation and binned(*self._validation, training.matrix)
        # XGBoost's own limit counts nodes, however many bins each has.
        params.setdefault(
            "max_cached_hist_node", math.ceil(_HISTOGRAM_BYTES / _BYTES_PER_BIN / training.n_bins)
        )
        _params.resolve_column_names(params, self.schema)
        cached = [each.matrix for each in (training, validation) if each]
        return xgboost.Booster(params, cached), training, validation

    def _measure(
        self, booster: xgboost.Booster, training: "_Binned", validation: "_Binned | None"
    ) -> tuple[ScoredRows, dict[str, float]]:
        """The training rows with their current scores, and the metrics of both sets."""
        n_classes, context = len(self.schema.classes), (self._threads, self._collective.allreduce)
        rows = training.scored(booster, n_classes)
        fitted = evaluate(self._margin, rows, *context, brier=False)
        metrics = {f"train_{name}": value for name, value in fitted.items()}
        if validation:
            held_out = validation.scored(booster, n_classes)
            held = evaluate(self._margin, held_out, *context, brier=True)
            metrics |= {f"validation_{name}": value for name, value in held.items()}
        return rows, metrics


@dataclass(frozen=True)
class _Binned:
    matrix: xgboost.DMatrix
    labels: Array
    weights: Array
    first_scores: Array | None  # to which the booster adds

    @property
    def n_bins(self) -> int:
        return max(1, len(self.matrix.get_quantile_cut()[1]))

    def scored(self, booster: xgboost.Booster, n_classes: int) -> ScoredRows:
        shape = len(self.labels), n_classes
        if booster.num_boosted_rounds():
            scores = booster.predict(self.matrix, output_margin=True)  # read from XGBoost's cache
        else:  # XGBoost 3.5 refuses to predict before the first round
            scores = np.zeros(shape, np.float32)
        scores = scores.reshape(shape)
        if self.first_scores is not None:
            scores = scores + self.first_scores
        return ScoredRows(scores, self.labels, self.weights)


def _check_rounds_left(start: Model, n_estimators: int, rows_digest: str) -> None:
    if n_estimators == start.n_rounds and rows_digest != start.rows_digest:
        raise ValueError(
            f"warm_start keeps the {n_estimators} rounds already fitted, so n_estimators="
            f"{n_estimators} leaves none to learn these rows. Raise it, or set warm_start=False."
        )


def _row_hashes(shard: Shard, threads: Threads) -> Array:
    hashes = np.empty(len(shard.labels), np.uint64)
    threads.map(lambda each: hash_rows(each.entries(), hashes[each.rows]), chunks_of(shard.tables))
    return hashes
