"""A linear machine: the program that each rank runs, the driver's state, and the fitted model."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.part import RankData
from distmargin.data.schema import Schema
from distmargin.data.shard import class_weights, load_shard
from distmargin.data.table import Chunk, Table, chunks_of
from distmargin.svm.coding import Coding
from distmargin.svm.features import Units, choose_units, rows_of
from distmargin.svm.machines import MACHINES
from distmargin.svm.problem import Problem, check_size
from distmargin.svm.solving import Effort, Solution, solve


@dataclass(frozen=True)
class LinearModel:
    """Coefficients in the input's units."""

    schema: Schema
    coef: Array  # one row for each feature
    intercept: Array

    def scores(self, table: Table, threads: Threads) -> Array:
        coding, scores = Coding(self.schema), np.empty((table.n_rows, len(self.intercept)))

        def score(chunk: Chunk) -> None:
            numbers, indicators = coding.split(chunk)
            scores[chunk.rows] = numbers @ self.coef[: coding.n_numbers] + self.intercept
            if indicators is not None:
                scores[chunk.rows] += indicators @ self.coef[coding.n_numbers :]

        threads.map(score, chunks_of([table]))
        return scores


@dataclass(frozen=True)
class LinearSettings:
    machine: str
    C: float
    ehl_d: float
    constant: float  # the intercept's feature, or 0 for none
    standardize: bool
    categorical_features: Any
    class_weight: Any
    effort: Effort


class LinearFit:
    """The driver's state: after any round, `model()` is the best so far."""

    schema: Schema
    solution: Solution
    _units: Units

    def __init__(self, settings: LinearSettings, start: LinearModel | None = None) -> None:
        self._settings, self._start = settings, start
        self.n_rounds = 0

    def program(self) -> Callable[[RankData, Collective, Threads], Iterator[Any]]:
        start = self.model() if self.n_rounds else self._start
        return functools.partial(_train, self._settings, start)

    def absorb(self, event: Solution | tuple[Schema, Units]) -> Mapping[str, float] | None:
        if not isinstance(event, Solution):
            self.schema, self._units = event
            return None
        self.solution = event
        self.n_rounds += 1
        return {"objective": event.objective, "duality_gap": event.gap}

    def model(self) -> LinearModel:
        return LinearModel(self.schema, *self._units.to_input(self.solution.coef()))


def _train(
    settings: LinearSettings,
    start: LinearModel | None,
    data: RankData,
    collective: Collective,
    threads: Threads,
) -> Iterator[Solution | tuple[Schema, Units]]:
    shard = load_shard(data.training, collective, settings.categorical_features)
    schema, n_classes = shard.schema, len(shard.schema.classes)
    check_size(len(shard.labels), Coding(schema).n_features, n_classes)
    units = choose_units(shard, settings.standardize, settings.constant, collective, threads)
    yield schema, units

    factors = settings.C * class_weights(shard, settings.class_weight, collective)
    problem = Problem(
        rows_of(shard, units, threads),
        shard.labels,
        shard.weights * factors[shard.labels],
        MACHINES[settings.machine](n_classes, settings.ehl_d),
        n_classes,
        collective,
        threads,
    )
    # A start changes only the time, so one for other columns or classes is simply of no use.
    if start is None or start.schema.to_json() != schema.to_json():
        yield from solve(problem, settings.effort)
    else:
        yield from solve(problem, settings.effort, units.to_solver(start.coef, start.intercept))
