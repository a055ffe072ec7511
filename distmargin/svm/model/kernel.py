"""A fitted kernel machine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute.threads import Threads
from distmargin.data.schema import Schema
from distmargin.data.table import Chunk, Table, chunks_of
from distmargin.svm.features.coding import Coding
from distmargin.svm.features.kernels import Kernel, KernelColumns


@dataclass(frozen=True)
class KernelModel:
    """`f(x) = intercept + sum_j coef[j] k(x, points[j])`."""

    schema: Schema
    kernel: Kernel
    points: Any  # coded CSR rows, in the input's units
    coef: Array  # one row for each point
    intercept: Array
    n_landmarks: int  # of which the points are those with a coefficient
    is_exact: bool  # the landmarks were all the rows

    def scores(self, table: Table, threads: Threads) -> Array:
        coding, columns = Coding(self.schema), KernelColumns(self.kernel, self.points)
        scores = np.empty((table.n_rows, len(self.intercept)))

        def score(chunk: Chunk) -> None:
            for rows, values in columns.at(coding, chunk):
                scores[rows] = values @ self.coef + self.intercept

        threads.map(score, chunks_of([table]))
        return scores
