"""Kernel functions, and their values between rows and landmarks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from distmargin._types import Array
from distmargin.compute.threads import Threads
from distmargin.data.table import Chunk
from distmargin.svm.features.coding import Coding
from distmargin.svm.features.scaling import Units, scaled_block

KERNELS = ("rbf", "poly", "linear")
MAX_DEGREE = 100

_BLOCK_CELLS, _MIN_BLOCK_ROWS = 2**17, 128  # a block of values stays in the cache between passes
_DENSE_SHARE = 0.05  # of cells in use, above which BLAS beats a sparse product
_MIN_EXPONENT = -150.0  # products of smaller values would be subnormal, and very slow
_MAX_MAGNITUDE = 1e100


@dataclass(frozen=True)
class Kernel:
    """`exp(-gamma |x - z|^2)` or `(gamma x . z + coef0)^degree`, of rows in `units`."""

    name: str
    gamma: float
    degree: int
    coef0: float
    units: Units


class KernelColumns:
    """The functions `k(., z)`, for the rows z of a coded CSR matrix in the input's units."""

    def __init__(self, kernel: Kernel, points: Any) -> None:
        self._kernel, self.count = kernel, points.shape[0]
        n_numbers = len(kernel.units.factors)
        points = scaled_block(points[:, :n_numbers], points[:, n_numbers:], kernel.units)
        self._is_dense = points.nnz >= _DENSE_SHARE * points.shape[0] * points.shape[1]
        # Distances come from a difference of squares, which loses less near the origin.
        self._origin = points.mean(axis=0) if kernel.name == "rbf" and points.nnz else 0.0
        self._points = self._placed(points)
        self._norms = kernel.gamma * row_norms(self._points, squared=True)
        transposed = self._points.T * (kernel.gamma * (2 if kernel.name == "rbf" else 1))
        self._transposed = transposed if self._is_dense else transposed.tocsr()

    def matrix(self, threads: Threads) -> Array:
        """The kernel matrix of the points themselves."""
        matrix = np.empty((self.count, self.count))

        def fill(rows: slice) -> None:
            matrix[rows] = self._values(self._points[rows])

        threads.map(fill, self._ranges(self.count))
        if self._kernel.name == "rbf":  # or rounding would choose the first pivot of its factor
            np.fill_diagonal(matrix, 1)
        return matrix

    def at(self, coding: Coding, chunk: Chunk) -> Iterator[tuple[slice, Array]]:
        """The values at a chunk's rows, a block at a time, each with its place among all rows."""
        block = scaled_block(*coding.split(chunk), self._kernel.units, keep_dense=self._is_dense)
        for rows in self._ranges(block.shape[0]):
            place = slice(chunk.rows.start + rows.start, chunk.rows.start + rows.stop)
            yield place, self._values(self._placed(block[rows]))

    def _ranges(self, n_rows: int) -> list[slice]:
        step = max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // max(self.count, 1))
        return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]

    def _placed(self, block: Any) -> Any:
        if not self._is_dense:
            return block
        return (block.toarray() if sparse.issparse(block) else block) - self._origin

    def _values(self, block: Any) -> Array:
        kernel = self._kernel
        with np.errstate(over="ignore", invalid="ignore"):
            values: Array = safe_sparse_dot(block, self._transposed, dense_output=True)
            if kernel.name == "rbf":
                norms = kernel.gamma * row_norms(block, squared=True)
                _check_magnitude(norms.max() + self._norms.max(initial=0))
                values -= norms[:, None]
                values -= self._norms
                return np.exp(values.clip(_MIN_EXPONENT, 0, values), out=values)
            values += kernel.coef0
            powers = values.copy()
            for bit in f"{kernel.degree:b}"[1:]:  # several times faster than pow
                powers *= powers
                if bit == "1":
                    powers *= values
            _check_magnitude(np.abs(powers).max(initial=0))
            return powers


def _check_magnitude(largest: float) -> None:
    if not largest < _MAX_MAGNITUDE:
        raise ValueError(
            "The features are so large that the kernel would overflow. Pass standardize=True, "
            "or lower gamma or degree."
        )
