"""Columns that a model computes from its input, and its trees split on like any other.

They follow the input's columns: first the class statistics of large categorical columns, and then
the sums and differences of pairs.
"""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.data.schema import Schema
from distmargin.data.table import ExtendedTable, Table
from distmargin.model_file import ModelFile, require

N_FOLDS = 5
ALL_FOLDS = N_FOLDS  # the statistics that new rows get
MAX_STATISTICS = 8  # columns for one categorical column
MAX_PAIRS = 132


class CategoryStatistics(NamedTuple):
    feature: int
    # float32 (folds + 1, categories + 1, columns). Entry f leaves out the rows of fold f, and the
    # last category is that of missing and unseen ones.
    values: Array


@dataclass(frozen=True)
class AddedColumns:
    statistics: tuple[CategoryStatistics, ...] = ()
    # int32 (pairs, 3): the features a and b and a sign, for a + sign * b
    pairs: Array = field(default_factory=lambda: np.empty((0, 3), np.int32))

    def __len__(self) -> int:
        return len(self.sources)

    @functools.cached_property
    def sources(self) -> Array:
        """The two input features behind each column, which may be the same: (columns, 2)."""
        own = [np.full((each.values.shape[2], 2), each.feature) for each in self.statistics]
        return np.concatenate([*own, self.pairs[:, :2]], dtype=np.intp)

    def extend(self, table: Table, folds: Array | None = None) -> Table:
        """The table and these columns. Training rows must give their `folds`."""
        if not len(self):
            return table
        return ExtendedTable(table, len(self), functools.partial(self._compute, folds))

    def extend_row(self, row: Array) -> Array:
        """`extend` for one new row, (features,). Python's floats are quicker here than NumPy."""
        if not len(self):
            return row
        more = []
        for feature, values in self.statistics:
            code = row.item(feature)
            more += values[ALL_FOLDS, -1 if math.isnan(code) else int(code)].tolist()
        more += [row.item(a) + row.item(b) * sign for a, b, sign in self.pairs.tolist()]
        return np.concatenate([row, more])

    def _compute(self, folds: Array | None, table: Table, start: int, stop: int) -> Array:
        """Some rows of these columns: (columns, rows)."""
        out, filled = np.empty((len(self), stop - start)), 0
        for feature, values in self.statistics:
            (codes,) = table.columns(np.array([feature]), start, stop)
            rows = np.where(np.isnan(codes), -1, codes).astype(np.intp)
            found = values[ALL_FOLDS if folds is None else folds[start:stop], rows]
            out[filled : filled + values.shape[2]] = found.T
            filled += values.shape[2]
        if len(self.pairs):
            features, (firsts, seconds) = self._operands
            cells = table.columns(features, start, stop)
            with np.errstate(all="ignore"):  # opposite infinities make a missing value
                np.add(cells[firsts], cells[seconds] * self.pairs[:, 2:], out=out[filled:])
        return out

    @functools.cached_property
    def _operands(self) -> tuple[Array, Array]:
        """The pairs' distinct features, and where each pair's two are among those."""
        features = np.unique(self.pairs[:, :2])
        return features, features.searchsorted(self.pairs[:, :2].T)

    def to_inputs(self, amounts: Array) -> Array:
        """Give each added column's entry of `amounts` (all features, ...) to its sources."""
        n_inputs = len(amounts) - len(self)
        folded = amounts[:n_inputs].copy()
        for side in self.sources.T:
            np.add.at(folded, side, amounts[n_inputs:] / 2)
        return folded

    def pair_names(self, schema: Schema) -> list[str]:
        names = schema.display_names()
        return [f"{names[a]} {'+' if s > 0 else '-'} {names[b]}" for a, b, s in self.pairs.tolist()]

    def names(self, schema: Schema) -> list[str]:
        inputs = schema.display_names()
        own = [
            f"{inputs[feature]} (statistic {number + 1})"
            for feature, values in self.statistics
            for number in range(values.shape[2])
        ]
        return own + self.pair_names(schema)

    def arrays(self) -> dict[str, Array]:
        shapes = [(each.feature, each.values.shape[2]) for each in self.statistics]
        values = [np.empty(0, np.float32), *(each.values.ravel() for each in self.statistics)]
        return {
            "statistic_features": np.array(shapes, np.int32).reshape(-1, 2),
            "statistic_values": np.concatenate(values),
            "derived_pairs": self.pairs,
        }

    @classmethod
    def read(cls, file: ModelFile, schema: Schema) -> "AddedColumns":
        """The inverse of `arrays`, with every index checked."""
        if file.version < 3:
            return cls()
        listed = file.array("statistic_features", np.int32, None, 2).tolist()
        is_known = all(f in schema.categories and 1 <= k <= MAX_STATISTICS for f, k in listed)
        require(is_known, "it has statistics of an unknown column")
        shapes = [(N_FOLDS + 1, len(schema.categories[f]) + 1, k) for f, k in listed]
        ends = np.cumsum([0, *map(np.prod, shapes)])
        values = file.array("statistic_values", np.float32, int(ends[-1]))
        statistics = tuple(
            CategoryStatistics(feature, values[start:stop].reshape(shape))
            for (feature, _), shape, start, stop in zip(
                listed, shapes, ends, ends[1:], strict=False
            )
        )
        pairs = file.array("derived_pairs", np.int32, None, 3)
        require(len(pairs) <= MAX_PAIRS, "it has too many derived columns")
        operands = pairs[:, :2].ravel().tolist()
        are_numbers = all(
            0 <= f < schema.n_features and f not in schema.categories for f in operands
        )
        require(are_numbers and (np.abs(pairs[:, 2]) == 1).all(), "a derived column is unknown")
        return cls(statistics, pairs)
