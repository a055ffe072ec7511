"""From a table's columns to an SVM's features: the numbers, then an indicator for each category."""

from typing import Any

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.data.schema import Schema
from distmargin.data.table import Chunk, SparseTable


class Coding:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.categorical = sorted(schema.categories)
        self.n_numbers = schema.n_features - len(self.categorical)
        sizes = [len(schema.categories[column]) for column in self.categorical]
        self._offsets = np.cumsum([0, *sizes])
        self.n_features = self.n_numbers + sum(sizes)

    def numeric(self) -> Array:
        """The positions of the columns that hold numbers."""
        return np.delete(np.arange(self.schema.n_features), self.categorical)

    def names(self) -> Array:
        names = self.schema.display_names()
        indicators = [
            f"{names[column]}={value}"
            for column in self.categorical
            for value in self.schema.categories[column].tolist()
        ]
        return np.array([*(names[i] for i in self.numeric().tolist()), *indicators], object)

    def split(self, chunk: Chunk) -> tuple[Any, Any]:
        """A chunk's numbers, sparse if it is, and its indicators, which are None if it has none."""
        cells: Any
        if isinstance(chunk.table, SparseTable):
            starts, columns, values = chunk.entries()
            shape = len(starts) - 1, self.schema.n_features
            cells = sparse.csr_array((values, columns, starts), shape)
        else:
            cells = chunk.dense()
        numbers = cells[:, self.numeric()] if self.categorical else cells
        self._check_finite(numbers)
        return numbers, self._indicators(cells[:, self.categorical]) if self.categorical else None

    def _indicators(self, codes: Any) -> Any:
        """A missing or unknown category sets none."""
        codes = codes.toarray() if sparse.issparse(codes) else codes
        known = ~np.isnan(codes)
        features = (codes + self._offsets[:-1])[known].astype(np.int32)
        starts = np.concatenate([[0], np.cumsum(known.sum(axis=1))])
        shape = len(codes), self.n_features - self.n_numbers
        return sparse.csr_array((np.ones(len(features)), features, starts), shape)

    def _check_finite(self, numbers: Any) -> None:
        finite = np.isfinite(numbers.data if sparse.issparse(numbers) else numbers)
        if finite.all():
            return
        first = numbers.indices[~finite][0] if sparse.issparse(numbers) else finite.all(0).argmin()
        raise ValueError(
            f"Column {self.schema.name_of(int(self.numeric()[first]))} holds NaN or infinity, "
            "which an SVM cannot use. Impute those cells, drop their rows or list the column in "
            "categorical_features. The boosters accept missing values."
        )
