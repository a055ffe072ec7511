"""Coded feature rows, left in the user's own memory and read a chunk at a time.

Every cell is a number: NaN if missing, a category's position in the schema, or a free text's hash.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.hashing import mix
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.data import strided
from distmargin.data.strings import as_strings

# A chunk's float64 copy stays in the cache, yet is large enough to hide Python's overhead.
_CHUNK_CELLS = 2**18
_MIN_CHUNK_ROWS = 256
_STAGED_ROWS = 56  # not a power of two, whose columns would compete for a few cache sets


class Entries(NamedTuple):
    """The cells that are not zero, row by row: the one form in which all storage looks alike."""

    starts: Array  # int64, one more than the rows
    features: Array  # int32, rising within a row
    values: Array  # float64


class Table(ABC):
    n_rows: int
    n_features: int
    is_sparse = False
    is_held = True  # in memory, and not in a spill file

    @abstractmethod
    def dense(self, start: int, stop: int) -> Array:
        """Rows as a float64 matrix, which may be a view."""

    @abstractmethod
    def entries(self, start: int, stop: int) -> Entries: ...

    @abstractmethod
    def take(self, rows: Array) -> "Table":
        """A copy of some rows."""

    @abstractmethod
    def columns(self, features: Array, start: int, stop: int) -> Array:
        """Some rows of some columns: float64 (features, rows)."""

    @abstractmethod
    def beside(self, more: Array, start: int) -> "Table":
        """The rows from `start` on, with the columns `more` (columns, rows) after their own."""

    def strings(self, feature: int, start: int, stop: int) -> Any:
        """Some rows of one of `Schema.string_features` as they were given: a `LargeStringArray`.

        Missing cells are null. Categories that training never saw are there.
        """
        raise KeyError(f"this table does not keep the strings of column {feature}")

    def held(self) -> "Table":
        """The same table, loaded if it is not held."""
        return self

    def stored(self, start: int, stop: int) -> tuple["Table", int]:
        """A table that holds these rows in memory, and where they begin in it."""
        return self, start

    @property
    def cells_per_row(self) -> int:
        return self.n_features


class StridedTable(Table):
    """A table that stores every cell, so that kernels can also read it column by column."""

    @abstractmethod
    def describe(self) -> Array:
        """The columns for `strided.read`, valid while the table lives in this process."""

    def entries(self, start: int, stop: int) -> Entries:
        size = (stop - start) * self.n_features
        out = Entries(
            np.zeros(stop - start + 1, np.int64), np.empty(size, np.int32), np.empty(size)
        )
        _drop_zeros(self.describe(), start, np.empty((self.n_features, _STAGED_ROWS)), out)
        return Entries(out.starts, out.features[: out.starts[-1]], out.values[: out.starts[-1]])

    def columns(self, features: Array, start: int, stop: int) -> Array:
        out = np.empty((len(features), stop - start))
        _read_columns(self.describe()[features], start, out)
        return out

    def beside(self, more: Array, start: int) -> Table:
        described = np.concatenate([self.describe(), strided.describe_matrix(more.T)])
        described["address"][: self.n_features] += start * described["stride"][: self.n_features]
        return _View(described, more.shape[1], owners=(self, more))


class _View(StridedTable):
    """Columns that lie in the memory of its `owners`."""

    def __init__(self, described: Array, n_rows: int, owners: object) -> None:
        self._described, self._owners = described, owners
        self.n_rows, self.n_features = n_rows, len(described)

    def dense(self, start: int, stop: int) -> Array:
        return self.columns(np.arange(self.n_features), start, stop).T

    def describe(self) -> Array:
        return self._described

    def take(self, rows: Array) -> Table:
        return DenseTable(self.dense(0, self.n_rows)[rows])


class DenseTable(StridedTable):
    def __init__(self, matrix: Array) -> None:
        self._matrix = strided.readable(matrix)
        self.n_rows, self.n_features = matrix.shape

    def dense(self, start: int, stop: int) -> Array:
        return np.asarray(self._matrix[start:stop], np.float64)

    def describe(self) -> Array:
        return strided.describe_matrix(self._matrix)

    def take(self, rows: Array) -> Table:
        return DenseTable(self._matrix[rows])


class ColumnTable(StridedTable):
    def __init__(self, columns: Sequence[Array], raw: dict[int, Any] | None = None) -> None:
        """`raw` has the `sliceable` cells from which columns of strings were coded."""
        self._raw = raw or {}
        self._columns = [strided.readable(column) for column in columns]
        self._described = strided.describe(self._columns)
        self.n_rows, self.n_features = len(columns[0]), len(columns)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return ColumnTable, (self._columns, self._raw)  # a copy has other addresses

    def dense(self, start: int, stop: int) -> Array:
        return np.array([column[start:stop] for column in self._columns], np.float64).T

    def describe(self) -> Array:
        return self._described

    def take(self, rows: Array) -> Table:
        raw = {feature: cells[rows] for feature, cells in self._raw.items()}
        return ColumnTable([column[rows] for column in self._columns], raw)

    def strings(self, feature: int, start: int, stop: int) -> Any:
        return as_strings(self._raw[feature][start:stop])


class SparseTable(Table):
    is_sparse = True

    def __init__(self, matrix: Any, coded: dict[int, Array]) -> None:
        """Wrap a CSR matrix, with the columns in `coded` replaced."""
        matrix.check_format()  # kernels trust its indices
        if coded:
            width = matrix.shape[1]
            source = np.arange(width)
            source[list(coded)] = width + np.arange(len(coded))
            codes = sparse.csr_array(np.column_stack(list(coded.values())))
            matrix = sparse.hstack([matrix, codes], format="csr")[:, source]
        self.matrix = matrix
        self.n_rows, self.n_features = matrix.shape

    @property
    def cells_per_row(self) -> int:
        return int(self.matrix.nnz // max(self.n_rows, 1)) + 1

    def dense(self, start: int, stop: int) -> Array:
        return np.asarray(self.matrix[start:stop].toarray(), np.float64)

    def take(self, rows: Array) -> Table:
        return SparseTable(self.matrix[rows], {})

    def entries(self, start: int, stop: int) -> Entries:
        block = self.matrix[start:stop].astype(np.float64)
        block.sum_duplicates()
        block.eliminate_zeros()
        return Entries(block.indptr.astype(np.int64), block.indices.astype(np.int32), block.data)

    def columns(self, features: Array, start: int, stop: int) -> Array:
        return np.ascontiguousarray(self.matrix[start:stop][:, features].toarray().T, np.float64)

    def beside(self, more: Array, start: int) -> Table:
        own = self.matrix[start : start + more.shape[1]].astype(np.float64)
        return SparseTable(sparse.hstack([own, sparse.csr_array(more.T)], format="csr"), {})


class ExtendedTable(Table):
    """A table and further columns, which `compute(table, start, stop)` makes for each chunk."""

    def __init__(
        self, table: Table, n_more: int, compute: Callable[[Table, int, int], Array]
    ) -> None:
        self._table, self._n_more, self._compute = table, n_more, compute
        self.n_rows, self.n_features = table.n_rows, table.n_features + n_more
        self.is_sparse, self.is_held = table.is_sparse, table.is_held

    def held(self) -> Table:
        return ExtendedTable(self._table.held(), self._n_more, self._compute)

    def stored(self, start: int, stop: int) -> tuple[Table, int]:
        return self._table.beside(self._compute(self._table, start, stop), start), 0

    @property
    def cells_per_row(self) -> int:
        return self._table.cells_per_row + self._n_more

    def dense(self, start: int, stop: int) -> Array:
        return self.stored(start, stop)[0].dense(0, stop - start)

    def entries(self, start: int, stop: int) -> Entries:
        return self.stored(start, stop)[0].entries(0, stop - start)

    def take(self, rows: Array) -> Table:
        return self.stored(0, self.n_rows)[0].take(rows)

    def columns(self, features: Array, start: int, stop: int) -> Array:
        return self.stored(start, stop)[0].columns(features, 0, stop - start)

    def strings(self, feature: int, start: int, stop: int) -> Any:
        return self._table.strings(feature, start, stop)

    def beside(self, more: Array, start: int) -> Table:
        return self.stored(start, start + more.shape[1])[0].beside(more, 0)


class Chunk(NamedTuple):
    """A range of one table's rows, and where those fall among the rows of all the tables."""

    table: Table
    start: int
    stop: int
    rows: slice

    def entries(self) -> Entries:
        return self.table.entries(self.start, self.stop)

    def dense(self) -> Array:
        return self.table.dense(self.start, self.stop)

    def stored(self) -> "Chunk":
        table, start = self.table.stored(self.start, self.stop)
        return Chunk(table, start, start + self.stop - self.start, self.rows)


def chunks_of(tables: Sequence[Table], offset: int = 0) -> list[Chunk]:
    chunks = []
    for table in tables:
        step = max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // table.cells_per_row)
        for start in range(0, table.n_rows, step):
            stop = min(start + step, table.n_rows)
            chunks.append(Chunk(table, start, stop, slice(offset + start, offset + stop)))
        offset += table.n_rows
    return chunks


def batches_of(tables: Sequence[Table]) -> Iterator[list[Chunk]]:
    """One pass over the chunks, which loads only one table at a time of those that are not held."""
    if all(table.is_held for table in tables):
        yield chunks_of(tables)
        return
    offset = 0
    for table in tables:
        yield (chunks := chunks_of([table.held()], offset))
        chunks.clear()  # or the caller would hold this table while the next is loaded
        offset += table.n_rows


def take_rows(tables: Sequence[Table], rows: Array) -> list[Table]:
    """Copy rows, given by their rising positions among the rows of all the tables."""
    offsets = np.cumsum([0, *(table.n_rows for table in tables)])
    cuts = np.searchsorted(rows, offsets)
    return [table.take(rows[cuts[i] : cuts[i + 1]] - offsets[i]) for i, table in enumerate(tables)]


@kernel
def _read_columns(columns: Array, first_row: int, out: Array) -> None:
    """Fill `out` (columns, rows)."""
    for feature in range(len(columns)):
        strided.read(columns[feature], first_row, out[feature])


@kernel
def _drop_zeros(columns: Array, first_row: int, stage: Array, out: Entries) -> None:
    """Fill `out` with the rows from `first_row` on. `stage` (columns, a few rows) is room."""
    starts, features, values = out
    count = np.uint64(0)
    for done in range(0, len(starts) - 1, stage.shape[1]):
        n_rows = min(stage.shape[1], len(starts) - 1 - done)
        for feature in range(len(columns)):
            strided.read(columns[feature], first_row + done, stage[feature][:n_rows])
        for row in range(n_rows):
            for feature in range(len(columns)):
                features[count], values[count] = feature, stage[feature, row]
                count += np.uint64(stage[feature, row] != 0)
            starts[done + row + 1] = count


@inline
def hash_cell(value: float, feature: int) -> np.uint64:
    """A row's hash is the sum of these over the cells that are not zero."""
    canonical = np.nan if np.isnan(value) else value  # NaN has many bit patterns
    return mix(np.float64(canonical).view(np.uint64), feature + 1)


@kernel
def hash_rows(entries: Entries, hashes: Array) -> None:
    """Hash each row's values, whatever dtype or storage they came in."""
    starts, features, values = entries
    for row in range(len(hashes)):
        total = np.uint64(0)
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += hash_cell(values[i], features[i])
        hashes[row] = total
