"""A checked partition, whose features are either held or loaded again for each pass."""

import functools
from dataclasses import replace
from typing import Any

from distmargin._types import Array
from distmargin.data.context import code_context
from distmargin.data.findings import gathering
from distmargin.data.part import Part, as_column, unpack
from distmargin.data.schema import Schema
from distmargin.data.spill import Kept, loaded
from distmargin.data.table import Entries, Table


class Partition:
    """A part's rows, less those whose weight is zero."""

    def __init__(self, part: Part) -> None:
        self.is_held = not (isinstance(part.features, Kept) and part.features.is_packed)
        rows = _unpack(part, exact=self.is_held)
        self.targets, self.weights = rows.labels, rows.weights
        self.context = code_context(rows) if len(rows.weights) else {}
        # Later passes need only what decides the matrix's rows and columns.
        self._part = replace(Part(part.features, part.labels, part.weights), **part.named())
        self._matrix = rows.features if self.is_held else None

    @functools.cached_property
    def labels(self) -> Any:
        """The `targets` as one column."""
        if self.targets.ndim == 2 and self.targets.shape[1] > 1:
            raise ValueError(
                f"y should be a 1d array of classes, but has {self.targets.shape[1]} columns. Pass "
                "one. Only MarginBoost and AdaBoost.MH can be fitted to a 0/1 matrix of labels."
            )
        return as_column(self.targets)

    def matrix(self, exact: bool = False) -> Any:
        """Unless `exact`, numbers may come in narrower types than they were given in."""
        return self._matrix if self.is_held else _unpack(self._part, exact).features

    def lasting(self, schema: Schema) -> Table:
        """The rows, coded, or else a table that codes them again for each pass."""
        table = schema.table(schema.align(self.matrix()))
        return table if self.is_held else _SpilledTable(self._part, schema, table)


def _unpack(part: Part, exact: bool) -> Part:
    features = part.features
    if isinstance(features, Kept):
        named = [name for each in part.named().values() for name in each.names]
        features = features.load(exact, named)
    return unpack(Part(features, **{field: loaded(each) for field, each in part.given().items()}))


class _SpilledTable(Table):
    """Every call loads the whole partition, so a pass should go through `batches_of`."""

    is_held = False

    def __init__(self, part: Part, schema: Schema, like: Table) -> None:
        self._part, self._schema = part, schema
        self.n_rows, self.n_features, self.is_sparse = like.n_rows, like.n_features, like.is_sparse

    def held(self) -> Table:
        with gathering():  # what there is to say was said when it was first coded
            return self._schema.table(self._schema.align(_unpack(self._part, exact=False).features))

    def dense(self, start: int, stop: int) -> Array:
        return self.held().dense(start, stop)

    def entries(self, start: int, stop: int) -> Entries:
        return self.held().entries(start, stop)

    def take(self, rows: Array) -> Table:
        return self.held().take(rows)

    def columns(self, features: Array, start: int, stop: int) -> Array:
        return self.held().columns(features, start, stop)

    def strings(self, feature: int, start: int, stop: int) -> Any:
        return self.held().strings(feature, start, stop)

    def beside(self, more: Array, start: int) -> Table:
        return self.held().beside(more, start)
