"""From a table's columns to an SVM's features: numbers, categories' indicators, texts' terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.data.schema import Schema
from distmargin.data.table import Chunk, SparseTable
from distmargin.text.terms import batches
from distmargin.text.vocabulary import Vocabulary


class Coding:
    def __init__(
        self, schema: Schema, vocabularies: Mapping[int, Vocabulary] | None = None
    ) -> None:
        """`vocabularies` are those of the schema's `texts`."""
        self.schema, self.vocabularies = schema, dict(sorted((vocabularies or {}).items()))
        self.categorical = sorted(schema.categories)
        self.n_numbers = schema.n_features - len(self.categorical) - len(schema.texts)
        self._sizes = {column: len(schema.categories[column]) for column in self.categorical}
        self._offsets = np.cumsum([0, *self._sizes.values()])
        self._sizes |= {column: len(each) for column, each in self.vocabularies.items()}
        self.n_features = self.n_numbers + sum(self._sizes.values())

    @property
    def is_numeric(self) -> bool:
        return self.n_numbers == self.schema.n_features

    def is_like(self, other: "Coding") -> bool:
        """Whether each feature means the same in both."""
        mine, theirs = self.vocabularies, other.vocabularies
        return (
            self.schema.codes_like(other.schema)
            and mine.keys() == theirs.keys()
            and all(np.array_equal(mine[column].keys, theirs[column].keys) for column in mine)
        )

    def numeric(self) -> Array:
        """The positions of the columns that hold numbers."""
        others = [*self.categorical, *self.schema.texts]
        return np.delete(np.arange(self.schema.n_features), others)

    def owners(self) -> Array:
        """The position of each feature's column."""
        columns, sizes = np.array(list(self._sizes), int), np.array([*self._sizes.values()], int)
        return np.append(self.numeric(), np.repeat(columns, sizes))

    def names(self) -> Array:
        names = self.schema.display_names()
        indicators = [
            f"{names[column]}={value}"
            for column in self.categorical
            for value in self.schema.categories[column].tolist()
        ]
        terms = [
            f"{names[column]}#{key:08x}"
            for column, vocabulary in self.vocabularies.items()
            for key in vocabulary.keys.tolist()
        ]
        return np.array([*(names[i] for i in self.numeric().tolist()), *indicators, *terms], object)

    def numbers(self, chunk: Chunk) -> Any:
        """A chunk's numbers, sparse if it is."""
        return self._numbers(self._cells(chunk))

    def split(self, chunk: Chunk) -> tuple[Any, Any]:
        """A chunk's numbers, and its other features, which are CSR, or None if it has none."""
        cells = self._cells(chunk)
        others = [self._indicators(cells[:, self.categorical])] if self.categorical else []
        others += self.terms(chunk)
        return self._numbers(cells), sparse.hstack(others, "csr") if others else None

    def terms(self, chunk: Chunk) -> list[Any]:
        """Each text column's TF-IDF, as CSR."""
        return [
            _tf_idf(chunk.table.strings(column, chunk.start, chunk.stop), vocabulary)
            for column, vocabulary in self.vocabularies.items()
        ]

    def _cells(self, chunk: Chunk) -> Any:
        if not isinstance(chunk.table, SparseTable):
            return chunk.dense()
        starts, columns, values = chunk.entries()
        shape = len(starts) - 1, self.schema.n_features
        return sparse.csr_array((values, columns, starts), shape)

    def _numbers(self, cells: Any) -> Any:
        numbers = cells if self.is_numeric else cells[:, self.numeric()]
        self._check_finite(numbers)
        return numbers

    def _indicators(self, codes: Any) -> Any:
        """A missing or unknown category sets none."""
        codes = codes.toarray() if sparse.issparse(codes) else codes
        known = ~np.isnan(codes)
        features = (codes + self._offsets[:-1])[known].astype(np.int32)
        starts = np.concatenate([[0], np.cumsum(known.sum(axis=1))])
        shape = len(codes), self._offsets[-1]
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


def _tf_idf(texts: Any, vocabulary: Vocabulary) -> Any:
    blocks = []
    for _, terms in batches(texts):
        starts, columns, values = vocabulary.weigh(terms.bags, terms.ids)
        arrays = values.astype(np.float64), columns.astype(np.int32), starts
        blocks.append(sparse.csr_array(arrays, (len(terms), len(vocabulary))))
    return sparse.vstack(blocks, "csr").sorted_indices()
