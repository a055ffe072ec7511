"""The weighted means and deviations of the numeric columns, over the rows of all ranks."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.table import Chunk
from distmargin.svm.features.coding import Coding

# A column that varied only in lighter rows would be scaled until its squares overflowed.
_MIN_RELATIVE_WEIGHT = 1e-30
_ROUNDING = 1e-12  # a deviation below this share of the mean is that of a constant column


class _Moments(NamedTuple):
    weight: float
    means: Array
    squares: Array  # the weighted sum of squared distances from the mean


def means_and_deviations(
    coding: Coding,
    chunks: Sequence[Chunk],
    weights: Array,
    collective: Collective,
    threads: Threads,
) -> tuple[Array, Array]:
    """A constant column's deviation is exactly zero. Every rank must call this."""
    weights = _relative(weights, collective)
    nothing = _Moments(0.0, *np.zeros((2, coding.n_numbers)))

    def measure(thread: int) -> _Moments:
        mine = chunks[thread :: threads.count]
        with np.errstate(over="ignore", invalid="ignore"):
            each = (_moments_of(coding.numbers(chunk), weights[chunk.rows]) for chunk in mine)
            return functools.reduce(_merge, each, nothing)

    with np.errstate(over="ignore", invalid="ignore"):
        local = functools.reduce(_merge, threads.run(measure))
        weight = collective.allreduce(np.array([local.weight]))[0]
        means = collective.allreduce(local.means * (local.weight / weight))
        squares = collective.allreduce(local.squares + local.weight * (local.means - means) ** 2)
    if not np.isfinite(squares).all():
        column = coding.schema.name_of(int(coding.numeric()[np.isfinite(squares).argmin()]))
        raise ValueError(f"Column {column} is too large to square. Divide it by a constant.")
    deviations = np.sqrt(squares / weight)
    return means, np.where(deviations > _ROUNDING * np.abs(means), deviations, 0.0)


def mean_distances(
    coding: Coding,
    chunks: Sequence[Chunk],
    weights: Array,
    centres: Array,
    collective: Collective,
    threads: Threads,
) -> Array:
    """Each column's weighted mean of `|x - centre|`. Every rank must call this."""
    weights = _relative(weights, collective)

    def measure(thread: int) -> Array:
        mine = chunks[thread :: threads.count]
        each = (_distances(coding.numbers(chunk), weights[chunk.rows], centres) for chunk in mine)
        return sum(each, np.zeros(coding.n_numbers))

    totals = collective.allreduce(np.append(np.sum(threads.run(measure), axis=0), weights.sum()))
    return np.asarray(totals[:-1] / totals[-1])


def _relative(weights: Array, collective: Collective) -> Array:
    return np.maximum(weights / collective.max(weights.max(initial=0)), _MIN_RELATIVE_WEIGHT)


def _distances(numbers: Any, weights: Array, centres: Array) -> Array:
    if not sparse.issparse(numbers):
        return np.asarray(np.einsum("i,ij->j", weights, np.abs(numbers - centres)))
    of_cells = centres[numbers.indices]
    numbers.data = np.abs(numbers.data - of_cells) - np.abs(of_cells)  # beyond a zero's distance
    return np.asarray(weights @ numbers + weights.sum() * np.abs(centres))


def _moments_of(numbers: Any, weights: Array) -> _Moments:
    weight = float(weights.sum())
    if not sparse.issparse(numbers):
        means = np.einsum("i,ij->j", weights / weight, numbers)
        distances = numbers - means
        distances *= distances
        return _Moments(weight, means, np.einsum("i,ij->j", weights, distances))
    cell_weights = np.repeat(weights, np.diff(numbers.indptr))

    def by_column(terms: Array | None) -> Array:
        return np.bincount(numbers.indices, terms, numbers.shape[1])

    means = by_column(cell_weights * numbers.data) / weight
    stored = by_column(cell_weights * (numbers.data - means[numbers.indices]) ** 2)
    weight_of_zeros = np.maximum(weight - by_column(cell_weights), 0)
    weight_of_zeros[by_column(None) == len(weights)] = 0  # not the subtraction's rounding
    return _Moments(weight, means, stored + weight_of_zeros * means**2)


def _merge(a: _Moments, b: _Moments) -> _Moments:
    if not (a.weight and b.weight):
        return a if a.weight else b
    share, distance = b.weight / (a.weight + b.weight), b.means - a.means
    squares = a.squares + b.squares + distance**2 * (a.weight * share)
    return _Moments(a.weight + b.weight, a.means + distance * share, squares)
