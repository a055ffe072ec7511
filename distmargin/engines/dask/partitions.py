"""Cutting Dask collections into partitions whose features, labels and other fields line up."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.sizeof import sizeof

from distmargin._types import Array
from distmargin.data.part import (
    ROLES,
    Part,
    as_columns,
    as_matrix,
    check_lengths,
    checked,
    is_per_row,
)
from distmargin.data.spill import loaded
from distmargin.engines.dask.together import persist_together


class Blocks(list[Any]):
    """Stands for a collection, of which these are the delayed partitions."""


def current_client() -> Any:
    # Nobody has a client without importing distributed, which local users should not pay for.
    distributed = sys.modules.get("distributed")
    try:
        return distributed and distributed.get_client()
    except ValueError:
        return None


def persist_for_counting(whole: Part) -> Part:
    """Compute a part's collections together and once, for `split_into_parts` to count."""
    if not any(map(is_per_row, whole.given().values())):
        return whole
    lazy = {name: each for name, each in vars(whole).items() if dask.is_dask_collection(each)}
    return replace(whole, **dict(zip(lazy, persist_together(list(lazy.values())), strict=True)))


def split_into_parts(whole: Part, compute: Callable[..., Any] = dask.compute) -> list[Any]:
    """One delayed `Part` for each partition of the features. Only row counts are computed here."""
    separate = {
        field: values if _is_cut(values) else checked(values, ROLES[field])
        for field, values in whole.given().items()
        if is_per_row(values)
    }
    matrix = whole.features if _is_cut(whole.features) else as_matrix(whole.features)
    features, *others = map(row_blocks, [matrix, *separate.values()])
    pieces = {field: [getattr(whole, field)] * len(features) for field in ROLES}
    if separate:
        lengths, *other_lengths = compute(*map(_lengths, [features, *others]))
        for field, blocks, sizes in zip(separate, others, other_lengths, strict=True):
            check_lengths(sum(lengths), sum(sizes), ROLES[field].argument)
            pieces[field] = _recut(blocks, np.cumsum([0, *sizes]), np.cumsum([0, *lengths]))
    return [dask.delayed(Part)(*each) for each in zip(features, *pieces.values(), strict=True)]


def describe_part(part: Part) -> tuple[int, int, bool]:
    """Its rows, its bytes, and whether all its fields have that many rows."""
    held = list(filter(is_per_row, vars(part).values()))
    n_bytes = sum(sizeof(each) for each in held if not isinstance(each, np.memmap))
    return _count_rows(held[0]), n_bytes, len(set(map(_count_rows, held))) == 1


def whole_rows(array: Any) -> Any:
    """A Dask array in which no chunk splits a row."""
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def row_blocks(collection: Any) -> list[Any]:
    """A collection's partitions as delayed objects; data in memory is its own only partition."""
    if isinstance(collection, Blocks):
        return collection
    if not dask.is_dask_collection(collection):
        return [collection]
    if hasattr(collection, "chunks"):
        return list(whole_rows(collection).to_delayed().ravel())
    return list(collection.to_delayed())


def _is_cut(values: Any) -> bool:
    return isinstance(values, Blocks) or dask.is_dask_collection(values)


def _lengths(blocks: Sequence[Any]) -> list[Any]:
    count = dask.delayed(_count_rows)
    return [count(each) if dask.is_dask_collection(each) else _count_rows(each) for each in blocks]


def _count_rows(block: Any) -> int:
    return int(block.shape[0])


def _recut(blocks: Sequence[Any], have: Array, want: Array) -> list[Any]:
    """Regroup a column that is cut at the row numbers `have` so that it is cut at `want`."""
    if np.array_equal(have, want):
        return list(blocks)
    regrouped = []
    for start, stop in zip(want[:-1].tolist(), want[1:].tolist(), strict=True):
        slices = []
        for i in np.flatnonzero((have[:-1] < stop) & (have[1:] > start)).tolist():
            cut = dask.delayed(_slice) if dask.is_dask_collection(blocks[i]) else _slice
            slices.append(cut(blocks[i], max(start - have[i], 0), stop - have[i]))
        regrouped.append(dask.delayed(_join)(*slices))
    return regrouped


def _slice(block: Any, start: int, stop: int) -> Any:
    values = as_columns(loaded(block))
    in_pandas = pd.Series if values.ndim == 1 else pd.DataFrame
    return in_pandas(values, copy=False).iloc[start:stop]


def _join(*slices: Any) -> Any:
    return pd.concat(slices) if slices else np.empty(0)
