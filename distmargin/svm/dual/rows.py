"""The feature rows that solvers read, in one layout for dense and sparse data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.simd import Vector

_ONE, _TWO = np.uint64(1), np.uint64(2)  # or indices would become signed
_FEATURES_AHEAD = np.uint64(8)  # a wide W outgrows the cache; this saves a third of a pass
_VALUES_PER_LINE = 8
_PREFETCHED_VALUES = 128  # the hardware's prefetcher follows a longer row by itself


class FeatureRows(NamedTuple):
    """CSR, except that dense rows all share one list of features, and so store only values."""

    starts: Array  # int64, one more than the rows
    features: Array  # int32
    values: Array
    width: int
    dense: bool

    @classmethod
    def of_dense(cls, matrix: Array) -> "FeatureRows":
        """Wrap a C-ordered matrix without a copy."""
        n_rows, width = matrix.shape
        starts = np.arange(n_rows + 1, dtype=np.int64) * width
        return cls(starts, np.arange(width, dtype=np.int32), matrix.reshape(-1), width, True)

    @classmethod
    def of_sparse(cls, blocks: Sequence[Any], width: int) -> "FeatureRows":
        """Stack CSR matrices that repeat no cell."""
        lengths = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)])
        return cls(
            np.cumsum(lengths, dtype=np.int64),
            np.concatenate([np.empty(0, np.int32), *(b.indices for b in blocks)], dtype=np.int32),
            np.concatenate([np.empty(0), *(block.data for block in blocks)]),
            width,
            False,
        )


@inline
def span(rows: FeatureRows, row: int) -> tuple[Any, Any, Any]:
    """Where a row's values and its features start, and their count. Unsigned, for fast indexing."""
    start = np.uint64(rows.starts[row])
    return start, np.uint64(0) if rows.dense else start, np.uint64(rows.starts[row + 1]) - start


@inline
def scores_of(rows: FeatureRows, row: int, coef: Array) -> Vector:
    """`W x`, where `coef` holds a vector of classes for each feature."""
    value, feature, count = span(rows, row)
    scores = simd.zero(coef)
    if rows.dense:
        # In pairs, which halves the chain of additions that wait for each other.
        for pair in range(count // _TWO):
            j = pair * _TWO
            first = simd.load(coef, j) * rows.values[value + j]
            scores += first + simd.load(coef, j + _ONE) * rows.values[value + j + _ONE]
        if count % _TWO:
            scores += simd.load(coef, count - _ONE) * rows.values[value + count - _ONE]
        return scores
    for k in range(count):
        if k + _FEATURES_AHEAD < count:
            simd.prefetch_vector(coef, rows.features[feature + k + _FEATURES_AHEAD])
        scores += simd.load(coef, rows.features[feature + k]) * rows.values[value + k]
    return scores


@inline
def add_row(rows: FeatureRows, row: int, multiples: Vector, coef: Array) -> None:
    """`W += multiples x'`, where W is `coef`, (p,) vectors."""
    value, feature, count = span(rows, row)
    for k in range(count):
        j = rows.features[feature + k]
        simd.store(coef, j, simd.load(coef, j) + multiples * rows.values[value + k])


@inline
def prefetch_row(rows: FeatureRows, row: int) -> None:
    """Start loading the beginning of a row's values and features."""
    start = rows.starts[row]
    for k in range(start, min(rows.starts[row + 1], start + _PREFETCHED_VALUES), _VALUES_PER_LINE):
        simd.prefetch(rows.values, k)
        if not rows.dense:
            simd.prefetch(rows.features, k)


@kernel
def squared_norms(rows: FeatureRows, start: int, stop: int, norms: Array) -> None:
    """Set `norms[start:stop]`, of shape (n,), to each row's |x|^2."""
    for row in range(start, stop):
        value, _, count = span(rows, row)
        even = odd = 0.0
        for k in range(count):
            even, odd = odd, even + np.float64(rows.values[value + k]) ** 2
        norms[row] = even + odd
