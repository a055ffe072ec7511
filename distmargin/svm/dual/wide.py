"""The solvers' kernels for many classes, which are compiled once for any number of them.

Each has a twin that holds a row's classes in one vector, which is faster for a few, and whose
docstring describes both. Where that takes (n,) vectors, this takes the (n,) strips of
`wide_rows.py`, and last `room`: (3,) strips to work in.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import kernel
from distmargin.svm.dual import wide_rows as strips
from distmargin.svm.dual.blocks import MIN_CURVATURE
from distmargin.svm.dual.rows import prefetch_row
from distmargin.svm.machines import MAX_VECTOR_CLASSES, STRIP_LANES

F = TypeVar("F", bound=Callable[..., Any])

_LOOKAHEAD = 2


def by_width(lanes: int, narrow: F, wide: Callable[..., Any]) -> F:
    """The one of two twins that suits the classes, as a function of `narrow`'s arguments."""
    if lanes <= MAX_VECTOR_CLASSES:
        return narrow

    def call(*arguments: Any) -> Any:
        room = simd.zeros(3, np.float64, lanes)
        return wide(*(_as_strips(each, room.dtype) for each in (*arguments, room)))

    return cast(F, call)


_VECTOR = simd.zeros(0, np.float64, STRIP_LANES).dtype


def _as_strips(value: Any, of_classes: np.dtype) -> Any:
    if isinstance(value, tuple):
        return type(value)(*(_as_strips(each, of_classes) for each in value))
    if isinstance(value, np.ndarray) and value.dtype == of_classes:
        return value["lanes"].view(_VECTOR)
    return value


@kernel
def losses_and_gains(
    examples: Any, coef: Array, duals: Array, start: int, stop: int, room: Array
) -> tuple[float, float]:
    """The twin of `problem._losses_and_gains`."""
    rows, labels, costs, margins = examples
    losses, gains, violations = 0.0, 0.0, room[0]
    for i in range(start, stop):
        y = labels[i]
        strips.scores_of(rows, i, coef, violations)
        strips.margins_at(margins, y, violations)
        strips.combine(margins.targets[y], -1.0, violations, violations)
        losses += costs[i] * strips.loss(margins, y, violations)
        gains += costs[i] * strips.dot(margins.targets[y], duals[i])
    return losses, gains


@kernel
def sweep(
    examples: Any, steps: Any, order: Array, coef: Array, duals: Array, idle: Array, room: Array
) -> None:
    """The twin of `descent._sweep`."""
    rows, labels, costs, margins = examples
    violations, change, best = room[0], room[1], room[2]
    for position in range(len(order)):
        prefetch_row(rows, order[min(position + _LOOKAHEAD, len(order) - 1)])
        i = order[position]
        y, cost = labels[i], steps.scaling * costs[i]
        strips.scores_of(rows, i, coef, violations)
        strips.margins_at(margins, y, violations)
        strips.combine(margins.targets[y], -1.0, violations, violations)
        curvature = max(cost * steps.norms[i], MIN_CURVATURE)
        strips.best_block(margins, y, duals[i], violations, curvature, change, best)
        strips.combine(best, -1.0, duals[i], change)
        idle[i] += 1
        if strips.any_nonzero(change):
            idle[i] = 0
            strips.scale(best, 1.0, duals[i])
            strips.pull(margins, y, margins.centred, cost, change)
            strips.add_row(rows, i, change, steps.scales, coef)


@kernel
def aim(
    examples: Any,
    state: Any,
    sigma: float,
    direction: Array,
    start: int,
    moving: Array,
    room: Array,
) -> tuple[int, float]:
    """The twin of `newton._aim`."""
    rows, labels, costs, margins = examples
    count, rise, change = 0, 0.0, room[0]
    for i in range(start, start + len(moving)):
        y, rates = labels[i], state.rates[i]
        strips.scores_of(rows, i, direction, rates)
        strips.margins_at(margins, y, rates)
        strips.combine(state.violations[i], -1.0, rates, change)
        strips.combine(state.anchors[i], sigma, change, change)
        strips.project(margins, y, change)
        strips.combine(change, -1.0, state.duals[i], change)
        rise -= costs[i] * strips.dot(rates, change)
        moving[count] = i
        count += strips.any_nonzero(change)
    return count, rise


@kernel
def slope_rises(
    examples: Any, state: Any, sigma: float, moving: Array, steps: Array, sums: Array, room: Array
) -> None:
    """The twin of `newton._slope_rises`."""
    point, change = room[0], room[1]
    for i in moving:
        strips.combine(state.anchors[i], sigma, state.violations[i], point)
        for k in range(len(steps)):
            strips.combine(point, -sigma * steps[k], state.rates[i], change)
            strips.project(examples.margins, examples.labels[i], change)
            strips.combine(change, -1.0, state.duals[i], change)
            sums[k] -= examples.costs[i] * strips.dot(state.rates[i], change)


@kernel
def settle(
    examples: Any,
    state: Any,
    sigma: float,
    step: float,
    start: int,
    stop: int,
    change: Array,
    room: Array,
) -> tuple[float, float, float]:
    """The twin of `newton._settle`."""
    rows, labels, costs, margins = examples
    losses = gains = distances = 0.0
    block, spare = room[0], room[1]
    for i in range(start, stop):
        y, cost, violations = labels[i], costs[i], state.violations[i]
        strips.combine(violations, -step, state.rates[i], violations)
        strips.combine(state.anchors[i], sigma, violations, block)
        state.tied[i] = strips.project(margins, y, block)
        strips.combine(block, -1.0, state.duals[i], spare)
        if strips.any_nonzero(spare):
            strips.scale(block, 1.0, state.duals[i])
            strips.pull(margins, y, margins.centred, cost, spare)
            strips.add_row(rows, i, spare, costs[:0], change)
        strips.free_lanes(margins, y, block, spare)
        state.free[i] = strips.any_nonzero(spare)
        losses += cost * strips.loss(margins, y, violations)
        gains += cost * strips.dot(margins.targets[y], block)
        strips.combine(block, -1.0, state.anchors[i], spare)
        distances += cost * strips.dot(spare, spare)
    return losses, gains, distances


@kernel
def multiply(examples: Any, free: Any, vector: Array, product: Array, room: Array) -> None:
    """The twin of `curvature._multiply`."""
    rows, labels, costs, margins = examples
    scores, lanes = room[0], room[1]
    for i in free.rows:
        strips.scores_of(rows, i, vector, scores)
        strips.free_lanes(margins, labels[i], free.duals[i], lanes)
        strips.response(margins, labels[i], lanes, free.tied[i], scores)
        strips.scale(scores, costs[i], scores)
        strips.add_row(rows, i, scores, costs[:0], product)


@kernel
def tag_patterns(examples: Any, free: Any, tags: Array, keys: Array, room: Array) -> None:
    """The twin of `curvature._tag_patterns`."""
    for k in range(len(keys)):
        i = free.rows[k]
        y = examples.labels[i]
        strips.free_lanes(examples.margins, y, free.duals[i], room[0])
        tag = np.int64(strips.dot(room[0], tags[y]) * 2**30)
        keys[k] = (2 * tag + free.tied[i]) << 32 | i


@kernel
def nearest_blocks(examples: Any, coef: Array, duals: Array, room: Array) -> None:
    """The twin of `gram._nearest_blocks`."""
    _, labels, costs, margins = examples
    zero, spare = room[0], room[1]
    for i in range(len(labels)):
        y, curvature = labels[i], max(costs[i], MIN_CURVATURE)
        strips.margins_at(margins, y, coef[i])
        strips.best_block(margins, y, zero, coef[i], curvature, spare, duals[i])
        strips.scale(duals[i], 1.0, coef[i])
        strips.pull(margins, y, margins.centred, costs[i], coef[i])
