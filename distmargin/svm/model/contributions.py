"""A linear machine's scores, column by column."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.threads import Threads
from distmargin.data.table import Chunk, Table, chunks_of
from distmargin.svm.model.linear import LinearModel


@dataclass(frozen=True)
class LinearContributions:
    """The Shapley values against a row of zeros that has no category and no term."""

    model: LinearModel

    def scores(self, table: Table, threads: Threads) -> Array:
        """Flat: (rows, (inputs + 1) * classes), or one part of f_1 - f_0 for two classes."""
        coding, coef, intercept = self.model.coding, self.model.coef, self.model.intercept
        if len(intercept) == 2:
            coef, intercept = np.diff(coef), np.diff(intercept)
        owners = coding.owners()
        out = np.zeros((table.n_rows, table.n_features + 1, len(intercept)))
        out[:, -1] = intercept

        def explain(chunk: Chunk) -> None:
            parts = [sparse.coo_array(each) for each in coding.split(chunk) if each is not None]
            cells = sparse.hstack(parts, format="coo")
            # A row for each cell of the table, which a text spreads over many features.
            places = cells.row.astype(np.int64) * table.n_features + owners[cells.col]
            filled, rows = np.unique(places, return_inverse=True)
            by_cell = sparse.csr_array((cells.data, (rows, cells.col)), (len(filled), len(coef)))
            out[chunk.rows][np.divmod(filled, table.n_features)] = by_cell @ coef

        threads.map(explain, chunks_of([table]))
        return out.reshape(len(out), out.shape[1] * out.shape[2])
