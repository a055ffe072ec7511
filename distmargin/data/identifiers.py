"""Telling that a column looks like an id, which would let a model learn its rows by heart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.data import columns
from distmargin.data.part import column_at
from distmargin.data.schema import Schema
from distmargin.data.table import Table

_ID_ROWS = 50  # with fewer rows, a proper feature may well differ in each
_FIRST_ROWS = 16  # rule out nearly every column, before any is read whole
_MORE_ROWS = 4096  # and then those of wide ranges


def counts_up(values: Array) -> bool:
    """Whether they are whole numbers that rise, with or without gaps."""
    with np.errstate(invalid="ignore"):
        return bool((values[1:] > values[:-1]).all() and (values % 1 == 0).all())


def doubt_about_numbers(name: str, n_rising: int) -> str | None:
    """The middle of a warning, which ends with how to drop the column.

    `n_rising` is the number of its values if they count up, and otherwise 0.
    """
    if n_rising >= _ID_ROWS:
        return "rises from row to row. If it is an id,"
    return "is used as a feature. To leave it out," if name.lower() == "id" else None


def doubt_about_categories(n_distinct: int, n_values: int) -> str | None:
    """As `doubt_about_numbers`."""
    return "differs in every row. If it is an id," if n_distinct == n_values >= _ID_ROWS else None


def find_identifiers(
    schema: Schema, tables: Sequence[Table], total_rows: int, collective: Collective
) -> frozenset[int]:
    """A frame's numeric columns of whole numbers that all differ. Every rank must call this."""
    if schema.column_names is None or total_rows < _ID_ROWS:
        return frozenset()
    may_be = np.ones(schema.n_features, np.bool_)
    may_be[[*schema.categories, *schema.times, *schema.texts]] = False
    for first in (table.held() for table in tables[:1]):
        may_be &= _all_differ(first.dense(0, min(first.n_rows, _FIRST_ROWS)).T)
        if len(left := np.flatnonzero(may_be)):
            may_be[left] = _all_differ(first.columns(left, 0, min(first.n_rows, _MORE_ROWS)))
    left = np.flatnonzero(collective.allreduce((~may_be).astype(np.int64)) == 0)
    return frozenset(i for i in left.tolist() if _differs_everywhere(i, tables, collective))


def _all_differ(values: Array) -> Array:
    """Whether they are distinct whole numbers, along the last axis."""
    is_whole = np.isfinite(values) & (values == np.rint(values))
    rising = np.sort(values)
    return np.asarray(is_whole.all(axis=-1) & (rising[..., 1:] > rising[..., :-1]).all(axis=-1))


def _differs_everywhere(feature: int, tables: Sequence[Table], collective: Collective) -> bool:
    """Equal values meet on one rank."""
    pieces = (table.columns(np.array([feature]), 0, table.n_rows)[0] for table in tables)
    values = np.concatenate([np.empty(0), *pieces]) + 0.0  # which makes -0.0 hash as 0.0
    if collective.size > 1:
        owners = pd.util.hash_array(values) % collective.size
        shares = [(values[owners == rank],) for rank in range(collective.size)]
        values = np.concatenate([each for (each,) in collective.all_to_all(shares)])
    return collective.count(int(not _all_differ(values))) == 0


class IdSigns:
    """Counts, a partition at a time, what shows a column of a frame to be an id."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._counts = np.zeros((2, len(schema.column_names or ())), np.int64)

    def add(self, matrix: Any, table: Table) -> None:
        """Take in one partition, aligned and coded."""
        schema, (n_breaks, n_values) = self._schema, self._counts
        if schema.column_names is None:
            return
        head = table.dense(0, min(table.n_rows, _FIRST_ROWS))
        rises = np.asarray((head[1:] >= head[:-1]).all(axis=0))  # large integers may tie as floats
        rises[[*schema.categories, *schema.times]] = False
        for feature in np.flatnonzero(rises).tolist():
            values = columns.as_numbers(column_at(matrix, feature), schema.name_of(feature))
            rises[feature] = counts_up(values[:_FIRST_ROWS]) and counts_up(values)
        n_breaks += ~rises
        n_values[rises] += table.n_rows - 1  # the steps, since a lone row proves nothing
        for feature in schema.categories:
            n_values[feature] += pd.notna(column_at(matrix, feature)).sum()

    def warnings(self, collective: Collective) -> list[str]:
        """Every rank must call this."""
        schema = self._schema
        if schema.column_names is None:
            return []
        n_breaks, n_values = collective.allreduce(self._counts)
        doubts = (
            doubt_about_categories(len(schema.categories[i]), n_values[i])
            if i in schema.categories
            else doubt_about_numbers(name, 0 if n_breaks[i] else n_values[i] + 1)
            for i, name in enumerate(schema.column_names)
        )
        return [
            f"Column {schema.name_of(i)} {doubt} drop it from X."
            for i, doubt in enumerate(doubts)
            if doubt
        ]
