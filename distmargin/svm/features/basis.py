"""Nystrom features: coordinates in the span of the landmarks, whose products are the kernel.

Pivoted Cholesky factors the landmarks' kernel matrix as K = L L', and stops at its numerical rank.
With P the pivots and T their rows of L, which are triangular, x has the features `T^-1 k(P, x)`. A
linear machine W on those is the kernel machine with the coefficients `T'^-1 W` on the pivots.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.comm.relay import allgather_evenly
from distmargin.compute.threads import Threads
from distmargin.data.table import Chunk
from distmargin.svm.features.coding import Coding
from distmargin.svm.features.kernels import Kernel, KernelColumns

# Larger problems keep float32 features, which halves their memory and the time to read them.
MAX_FLOAT64_CELLS = 2**25
_PANEL = 256  # features computed at once, so that most zeros of the triangle are skipped


def feature_dtype(total_rows: int, n_landmarks: int) -> np.dtype[Any]:
    return np.dtype(np.float64 if total_rows * n_landmarks <= MAX_FLOAT64_CELLS else np.float32)


class Basis:
    """Every rank must construct this. Coefficients end with the constant's row, if there is one."""

    def __init__(
        self, kernel: Kernel, points: Any, collective: Collective, threads: Threads
    ) -> None:
        self._kernel, self._points, self._threads = kernel, points, threads
        self._n_constants = int(bool(kernel.units.constant))
        pivots, factor, inverse = np.empty(0, np.int32), np.empty(0), np.empty(0)
        # One rank decides, because LAPACK rounds differently on different CPUs.
        if collective.rank == 0:
            pivots, factor, inverse = _factor(KernelColumns(kernel, points).matrix(threads))
        self._pivots, factor, inverse = (
            allgather_evenly(each.ravel(), collective)[0] for each in (pivots, factor, inverse)
        )
        self._rank = len(self._pivots)
        self._factor = factor.reshape(points.shape[0], self._rank)  # L
        self._inverse = inverse.reshape(self._rank, self._rank)  # T'^-1

    def landmark_features(self) -> Array:
        features = self._new_features(len(self._factor), np.dtype(np.float64))
        features[:, : self._rank] = self._factor
        return features

    def features(self, coding: Coding, chunks: Sequence[Chunk], dtype: np.dtype[Any]) -> Array:
        features = self._new_features(chunks[-1].rows.stop if chunks else 0, dtype)
        columns = KernelColumns(self._kernel, self._points[self._pivots])

        def fill(chunk: Chunk) -> None:
            for rows, values in columns.at(coding, chunk):
                for start in range(0, self._rank, _PANEL):
                    stop = min(start + _PANEL, self._rank)
                    features[rows, start:stop] = values[:, :stop] @ self._inverse[:stop, start:stop]

        self._threads.map(fill, chunks)
        return features

    def to_landmarks(self, solved: Array) -> Array:
        coef = np.zeros((len(self._factor), solved.shape[1]))
        coef[self._pivots] = self._inverse @ solved[: self._rank]
        return np.vstack([coef, solved[self._rank :]])

    def to_solver(self, coef: Array, collective: Collective) -> Array:
        """Every rank must call this, and all get the same bits."""
        count = len(self._factor)
        solved = np.vstack([self._factor.T @ coef[:count], coef[count:]])
        return collective.allreduce(solved * (collective.rank == 0))

    def _new_features(self, n_rows: int, dtype: np.dtype[Any]) -> Array:
        features = np.empty((n_rows, self._rank + self._n_constants), dtype)
        features[:, self._rank :] = self._kernel.units.constant
        return features


def _factor(gram: Array) -> tuple[Array, Array, Array]:
    """The pivots, L with its rows in the order of the landmarks, and the inverse of T'."""
    upper, order, rank, _ = lapack.dpstrf(gram.T, overwrite_a=True)
    if rank == 0:  # the kernel is zero everywhere
        return np.zeros(1, np.int32), np.zeros((len(gram), 1)), np.zeros((1, 1))
    lower = np.tril(upper[:rank].T)
    del gram, upper  # or four such matrices would be held at once
    factor = lower[np.argsort(order)]
    inverse, _ = lapack.dtrtri(lower[:rank].T, overwrite_c=True)
    return (order[:rank] - 1).astype(np.int32), factor, inverse
