"""Telling that a column looks like an id, which would let a model learn its rows by heart."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.data import columns
from distmargin.data.findings import Findings, gathering, report
from distmargin.data.part import Part, column_at
from distmargin.data.partition import Partition
from distmargin.data.schema import Schema
from distmargin.data.table import Table

_ID_ROWS = 50  # with fewer rows, a proper feature may well differ in each
_FIRST_ROWS = 16  # rule out nearly every column, before any is read whole
_MORE_ROWS = 4096  # and then those of wide ranges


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


def warn_of_ids(schema: Schema, parts: Sequence[Part], collective: Collective) -> None:
    """For an estimator that uses every column of a frame. Every rank must call this."""
    if schema.column_names is None:
        return
    n_breaks, n_values = counts = np.zeros((2, schema.n_features), np.int64)
    for partition in (each for each in map(Partition, parts) if len(each.weights)):
        with gathering():  # loading the rows has told of their columns
            matrix = schema.align(partition.matrix())
        for feature in range(schema.n_features):
            column = column_at(matrix, feature)
            if feature in schema.categories:
                n_values[feature] += pd.notna(column).sum()
            elif feature not in schema.texts and feature not in schema.times:
                n_breaks[feature] += not _counts_up(
                    columns.as_numbers(column, schema.name_of(feature))
                )
                n_values[feature] += len(column) - 1  # the steps, since a lone row proves nothing
    n_breaks, n_values = collective.allreduce(counts)
    for feature, name in enumerate(schema.column_names):
        known, doubt = schema.categories.get(feature), None
        if known is not None and len(known) == n_values[feature] >= _ID_ROWS:
            doubt = "differs in every row. If it is an id,"
        elif known is None and not n_breaks[feature] and n_values[feature] + 1 >= _ID_ROWS:
            doubt = "rises from row to row. If it is an id,"
        elif schema.is_numeric(feature) and name.lower() == "id":
            doubt = "is used as a feature. To leave it out,"
        if doubt:
            report(Findings([f"Column {schema.name_of(feature)} {doubt} drop it from X."]))


def _counts_up(values: Array) -> bool:
    """Whether they are whole numbers that rise, with or without gaps."""
    with np.errstate(invalid="ignore"):
        return bool((values[1:] > values[:-1]).all() and (values % 1 == 0).all())
