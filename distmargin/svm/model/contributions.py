"""A linear machine's scores, column by column."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.threads import Threads
from distmargin.data.table import Chunk, Table, chunks_of
from distmargin.svm.features.coding import Coding
from distmargin.svm.model.linear import LinearModel


@dataclass(frozen=True)
class LinearContributions:
    """The Shapley values against a row of zeros that has no category."""

    model: LinearModel

    def scores(self, table: Table, threads: Threads) -> Array:
        """Flat: (rows, (inputs + 1) * classes), or one part of f_1 - f_0 for two classes."""
        coding, coef, intercept = Coding(self.model.schema), self.model.coef, self.model.intercept
        if len(intercept) == 2:
            coef, intercept = np.diff(coef), np.diff(intercept)
        sizes = [len(coding.schema.categories[column]) for column in coding.categorical]
        owners = np.append(coding.numeric(), np.repeat(np.array(coding.categorical, int), sizes))
        out = np.zeros((table.n_rows, table.n_features + 1, len(intercept)))
        out[:, -1] = intercept

        def explain(chunk: Chunk) -> None:
            parts = [sparse.coo_array(each) for each in coding.split(chunk) if each is not None]
            cells = sparse.hstack(parts, format="coo")
            out[chunk.rows][cells.row, owners[cells.col]] = cells.data[:, None] * coef[cells.col]

        threads.map(explain, chunks_of([table]))
        return out.reshape(len(out), out.shape[1] * out.shape[2])
