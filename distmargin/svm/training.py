"""The program that each rank runs, for linear and kernel machines alike."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.identifiers import warn_of_ids
from distmargin.data.memory import check_memory
from distmargin.data.part import RankData
from distmargin.data.shard import Shard, class_weights, load_shard
from distmargin.data.table import chunks_of
from distmargin.svm.dual.problem import check_size
from distmargin.svm.dual.rows import FeatureRows
from distmargin.svm.features.basis import Basis, feature_dtype
from distmargin.svm.features.coding import Coding
from distmargin.svm.features.kernels import Kernel, KernelColumns
from distmargin.svm.features.landmarks import LandmarkDraw
from distmargin.svm.features.scaling import (
    Units,
    balanced_units,
    bytes_of_rows,
    choose_units,
    rows_of,
    total_variance,
)
from distmargin.svm.features.texts import agree_on_terms, load_with_texts
from distmargin.svm.first_rank import handed_over, on_first_rank, suits_one_rank
from distmargin.svm.model.space import KernelSpace, LinearSpace, Model, Space
from distmargin.svm.solvers.newton import ProxHistory
from distmargin.svm.solvers.risks import HingeRisk, Risk, Task
from distmargin.svm.solvers.solving import Solution, SolverParams, SolverRound, certify

MEASURED_GAMMAS = ("scale", "narrow")  # which follow the columns' units

_MIN_VARIANCE = 1e-300  # below which all rows are alike, and any gamma will do


@dataclass(frozen=True)
class KernelSettings:
    name: str
    gamma: float | str
    degree: int
    coef0: float
    n_landmarks: int | None  # None leaves it to the number of rows
    balances_columns: bool


@dataclass(frozen=True)
class SvmSettings:
    risk: Risk
    kernel: KernelSettings | None  # None for a linear machine
    constant: float  # the intercept's feature, or 0 for none
    standardize: bool
    categorical_features: Any
    text_features: Any  # False for a kernel machine
    class_weight: Any
    params: SolverParams


def train(
    settings: SvmSettings,
    model: Model | None,
    history: ProxHistory | None,
    n_rounds: int,
    data: RankData,
    collective: Collective,
    threads: Threads,
) -> Iterator[Space | Solution]:
    """Yield the space, then a solution each round, from `model` on. Every rank must call this."""
    if model and n_rounds:  # resumed, however its columns would be typed now
        shard = load_shard(data.training, collective, schema=model.schema, extend=True)
    else:
        categorical, texts = settings.categorical_features, settings.text_features
        shard = load_with_texts(data.training, categorical, texts, collective)
        warn_of_ids(shard.schema, data.training, collective)
    schema, n_classes, risk = shard.schema, len(shard.schema.classes), settings.risk
    n_rows, coding = len(shard.labels), Coding(schema, agree_on_terms(shard, collective, threads))
    if schema.texts and not coding.n_features:
        raise ValueError(
            f"No two rows of column {schema.name_of(min(schema.texts))} share a word or a part of "
            "one, so there is nothing to learn from. Add other columns or more rows."
        )
    check_size(n_rows, 0 if settings.kernel else coding.n_features, n_classes)
    weights = shard.weights * class_weights(shard, settings.class_weight, collective)[shard.labels]
    params, has_intercept = settings.params, bool(settings.constant)
    task = Task(shard.labels, weights, n_classes, has_intercept, params, collective, threads)

    if settings.kernel is None:
        needed = bytes_of_rows(shard, coding) + risk.working_bytes(n_rows, coding.n_features, task)
        check_memory(data, needed, collective)
        linear = LinearSpace(coding, _units(settings, shard, task))
        yield linear
        task = task._replace(history=history)
        rows = rows_of(shard, coding, linear.units, threads)
        if is_alone := suits_one_rank(rows, risk, task, data):
            rows, task = handed_over(rows, task)
        solutions = certify(_linear_rounds(linear, rows, risk, task, model), params, n_rounds)
        yield from on_first_rank(solutions, collective) if is_alone else solutions
        return

    draw = LandmarkDraw(shard, settings.kernel.n_landmarks, params.seed, collective, threads)
    dtype = feature_dtype(shard.total_rows, draw.count)
    _check_kernel_memory(data, draw, dtype, risk, task)
    landmarks, kernel = draw.fetch(weights), _kernel(settings, settings.kernel, shard, task)
    space = KernelSpace(schema, kernel, landmarks.points, draw.is_exact)
    yield space
    start = space.start_from(model)
    if space.is_exact:
        task = task._replace(
            labels=landmarks.labels, weights=landmarks.weights, collective=Collective.alone()
        )
        solutions = certify(_exact_rounds(space, risk, task, start), params, n_rounds)
        yield from on_first_rank(solutions, collective)
    else:
        basis = Basis(kernel, space.points, collective, threads)
        features = basis.features(coding, chunks_of(shard.tables), dtype)
        yield from certify(_rounds_in(basis, features, risk, task, start), params, n_rounds)


def _check_kernel_memory(
    data: RankData, draw: LandmarkDraw, dtype: np.dtype[Any], risk: Risk, task: Task
) -> None:
    count, n_rows, is_first = draw.count, len(task.labels), task.collective.rank == 0
    matrix = 8 * count**2
    if draw.is_exact:
        needed = is_first * matrix * (1 if _descends_on_gram(risk, task) else 3)
    else:
        features = dtype.itemsize * n_rows * count + risk.working_bytes(n_rows, count, task)
        needed = 2 * matrix + max(features, is_first * matrix)
    try:
        check_memory(data, needed, task.collective)
    except ValueError as error:
        kind = "rows of this exact fit" if draw.is_exact else "landmarks"
        raise ValueError(
            f"{error} Memory grows with the {count:,} {kind}, so a lower n_components helps most."
        ) from None


def _units(settings: SvmSettings, shard: Shard, task: Task) -> Units:
    standardize, constant = settings.standardize, settings.constant
    return choose_units(shard, standardize, constant, task.collective, task.threads)


def _kernel(settings: SvmSettings, wanted: KernelSettings, shard: Shard, task: Task) -> Kernel:
    gamma, collective, threads = wanted.gamma, task.collective, task.threads
    is_radial = wanted.name == "rbf"
    if wanted.balances_columns:
        units = balanced_units(shard, is_radial, settings.constant, collective, threads)
    else:
        units = _units(settings, shard, task)
    if gamma in MEASURED_GAMMAS:
        variance = total_variance(shard, units, collective, threads)
        narrowing = math.log2(task.n_classes) if gamma == "narrow" and is_radial else 1
        gamma = narrowing / variance if variance > _MIN_VARIANCE else 1.0
    elif gamma == "auto":
        gamma = 1 / max(Coding(shard.schema).n_features, 1)
    return Kernel(wanted.name, float(gamma), wanted.degree, wanted.coef0, units)


def _descends_on_gram(risk: Risk, task: Task) -> TypeGuard[HingeRisk]:
    return isinstance(risk, HingeRisk) and task.params.solver != "newton"


def _linear_rounds(
    space: LinearSpace, rows: FeatureRows, risk: Risk, task: Task, model: Model | None
) -> Iterator[SolverRound]:
    """A generator, so that a rank that draws no round sets up no problem."""
    yield from risk.rounds(rows, task, space.start_from(model))


def _exact_rounds(
    space: KernelSpace, risk: Risk, task: Task, start: Array | None
) -> Iterator[SolverRound]:
    if _descends_on_gram(risk, task):
        gram = KernelColumns(space.kernel, space.points).matrix(task.threads)
        for each in risk.rounds_on_gram(gram, space.kernel.units.constant, task, start):
            yield each
        start, task = each.coef(), task._replace(params=replace(task.params, solver="newton"))
    basis = Basis(space.kernel, space.points, task.collective, task.threads)
    yield from _rounds_in(basis, basis.landmark_features(), risk, task, start)


def _rounds_in(
    basis: Basis, features: Array, risk: Risk, task: Task, start: Array | None
) -> Iterator[SolverRound]:
    """A linear machine's rounds, from and to coefficients on the landmarks."""

    def on_landmarks(solved: Callable[[], Array]) -> Array:
        return basis.to_landmarks(solved()[:, : task.n_classes])

    start = None if start is None else basis.to_solver(start, task.collective)
    for each in risk.rounds(FeatureRows.of_dense(features), task, start):
        # Another attempt may find other pivots, in which a history would mean nothing.
        yield each._replace(coef=functools.partial(on_landmarks, each.coef), history=None)
