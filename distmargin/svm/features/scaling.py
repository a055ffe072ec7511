"""The features that a linear machine is solved on, and the way back to the input's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.shard import Shard
from distmargin.data.table import Chunk, SparseTable, chunks_of
from distmargin.svm.dual.rows import FeatureRows
from distmargin.svm.features.coding import Coding
from distmargin.svm.features.moments import mean_distances, means_and_deviations

_SPARSE_SHARE = 0.25  # a dense table with fewer cells in use is solved faster as CSR
_SAMPLED_ROWS = 256


@dataclass(frozen=True)
class Units:
    """The solver sees `(number - shift) * factor`, the other features, and last any constant."""

    shifts: Array
    factors: Array
    constant: float  # 0 without an intercept

    def to_input(self, solved: Array) -> tuple[Array, Array]:
        """The coefficients, one row for each feature, and the intercepts."""
        coef, n_numbers = (solved[:-1] if self.constant else solved).copy(), len(self.factors)
        coef[:n_numbers] *= self.factors[:, None]
        return coef, self.constant * solved[-1] - self.shifts @ coef[:n_numbers]

    def to_solver(self, coef: Array, intercept: Array) -> Array:
        solved, n_numbers = coef.copy(), len(self.factors)
        solved[:n_numbers] /= np.where(self.factors == 0, np.inf, self.factors)[:, None]
        if not self.constant:
            return solved
        return np.vstack([solved, (intercept + self.shifts @ coef[:n_numbers]) / self.constant])


def choose_units(
    shard: Shard, standardize: bool, constant: float, collective: Collective, threads: Threads
) -> Units:
    """Every rank must call this."""
    coding = Coding(shard.schema)
    shifts = np.zeros(coding.n_numbers)
    if not standardize:
        return Units(shifts, np.ones(coding.n_numbers), constant)
    chunks = chunks_of(shard.tables)
    means, deviations = means_and_deviations(coding, chunks, shard.weights, collective, threads)
    factors = 1 / np.where(deviations > 0, deviations, 1)
    # Centring would fill in sparse rows, and without an intercept it could not be undone.
    if collective.count(_has_sparse(chunks)) or not constant:
        return Units(shifts, factors, constant)
    return Units(means, factors * (deviations > 0), constant)


def balanced_units(
    shard: Shard, from_mean: bool, constant: float, collective: Collective, threads: Threads
) -> Units:
    """Units that give each column a like say in a kernel. Every rank must call this.

    With d a cell's distance from its column's mean, or from zero, the column is divided by
    `2 mean(d^2) / mean(d)`. That is 2.5 deviations for a normal column. Unlike a deviation it does
    not stretch a rare feature, and it is the same for every 0/1 column.
    """
    coding, chunks, weights = Coding(shard.schema), chunks_of(shard.tables), shard.weights
    means, deviations = means_and_deviations(coding, chunks, weights, collective, threads)
    centres = means * from_mean
    distances = mean_distances(coding, chunks, weights, centres, collective, threads)
    roots = np.hypot(deviations, means - centres)
    roots[roots == 0] = np.inf  # such a column says nothing
    return Units(np.zeros(coding.n_numbers), distances / roots / (2 * roots), constant)


def total_variance(shard: Shard, units: Units, collective: Collective, threads: Threads) -> float:
    """Of all coded columns in these units, under the sample weights. Every rank must call this."""
    coding, chunks, weights = Coding(shard.schema), chunks_of(shard.tables), shard.weights
    _, deviations = means_and_deviations(coding, chunks, weights, collective, threads)
    totals = np.zeros(coding.n_features - coding.n_numbers)
    for chunk in chunks if coding.categorical else ():
        totals += weights[chunk.rows] @ coding.split(chunk)[1]
    totals = collective.allreduce(np.append(totals, weights.sum()))
    shares = np.minimum(totals[:-1] / totals[-1], 1)
    return float(np.square(deviations * units.factors).sum() + (shares * (1 - shares)).sum())


def bytes_of_rows(shard: Shard, coding: Coding) -> int:
    """About what `rows_of` allocates. Sparse blocks are held beside their concatenation."""
    if not _suits_csr(coding, chunks_of(shard.tables), is_centred=False):
        return 8 * len(shard.labels) * coding.n_features
    cells = 0.0
    for table in shard.tables:
        is_sparse = isinstance(table, SparseTable)
        sample = min(table.n_rows, _SAMPLED_ROWS)
        each = (
            table.cells_per_row if is_sparse else np.count_nonzero(table.dense(0, sample)) / sample
        )
        terms = coding.terms(Chunk(table, 0, sample, slice(sample)))
        cells += (each + sum(block.nnz for block in terms) / sample) * table.n_rows
    return int(24 * cells)


def rows_of(shard: Shard, coding: Coding, units: Units, threads: Threads) -> FeatureRows:
    chunks = chunks_of(shard.tables)
    width = coding.n_features + bool(units.constant)
    if _suits_csr(coding, chunks, is_centred=units.shifts.any()):
        blocks = threads.map(lambda chunk: _sparse_block(coding, units, chunk), chunks)
        return FeatureRows.of_sparse(blocks, width)
    matrix = np.empty((len(shard.labels), width))

    def fill(chunk: Chunk) -> None:
        block = matrix[chunk.rows]
        block[:, : coding.n_features] = _scaled(coding.numbers(chunk), units)
        block[:, coding.n_features :] = units.constant

    threads.map(fill, chunks)
    return FeatureRows.of_dense(matrix)


def scaled_block(numbers: Any, indicators: Any, units: Units, keep_dense: bool = False) -> Any:
    """Rows in the solver's units, without the constant. They are CSR unless they may stay dense."""
    if sparse.issparse(numbers) and units.shifts.any():
        numbers = numbers.toarray()
    numbers = _scaled(numbers, units)
    if indicators is not None:
        return sparse.hstack([sparse.csr_array(numbers), indicators], "csr")
    return numbers if keep_dense else sparse.csr_array(numbers)


def _has_sparse(chunks: Sequence[Chunk]) -> bool:
    return any(isinstance(chunk.table, SparseTable) for chunk in chunks)


def _suits_csr(coding: Coding, chunks: Sequence[Chunk], is_centred: object) -> bool:
    if not coding.is_numeric or _has_sparse(chunks):
        return True
    # A guess from the first chunk. It affects only the time.
    return bool(chunks and not is_centred and (chunks[0].dense() != 0).mean() < _SPARSE_SHARE)


def _scaled(numbers: Any, units: Units) -> Any:
    if sparse.issparse(numbers):
        numbers.data *= units.factors[numbers.indices]  # a chunk's entries are its own copy
        return numbers
    scaled = numbers - units.shifts
    scaled *= units.factors
    return scaled


def _sparse_block(coding: Coding, units: Units, chunk: Chunk) -> Any:
    numbers, indicators = coding.split(chunk)
    constant = np.full((numbers.shape[0], 1), units.constant) if units.constant else None
    parts = _scaled(numbers, units), indicators, constant
    return sparse.hstack([sparse.csr_array(part) for part in parts if part is not None], "csr")
