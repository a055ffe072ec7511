"""A fitted linear machine."""

from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.compute.threads import Threads
from distmargin.data.schema import Schema
from distmargin.data.table import Chunk, Table, chunks_of
from distmargin.svm.features.coding import Coding


@dataclass(frozen=True)
class LinearModel:
    """Coefficients in the input's units."""

    coding: Coding
    coef: Array  # one row for each feature
    intercept: Array

    @property
    def schema(self) -> Schema:
        return self.coding.schema

    def scores(self, table: Table, threads: Threads) -> Array:
        coding, scores = self.coding, np.empty((table.n_rows, len(self.intercept)))

        def score(chunk: Chunk) -> None:
            numbers, others = coding.split(chunk)
            scores[chunk.rows] = numbers @ self.coef[: coding.n_numbers] + self.intercept
            if others is not None:
                scores[chunk.rows] += others @ self.coef[coding.n_numbers :]

        threads.map(score, chunks_of([table]))
        return scores
