"""Cutting Dask collections into partitions whose features, labels and weights line up."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.sizeof import sizeof

from distmargin._types import Array
from distmargin.data.part import Part, as_column, as_matrix, check_lengths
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
    """Compute features, labels and weights together and once, for `split_into_parts` to count."""
    if all(each is None or np.isscalar(each) for each in (whole.labels, whole.weights)):
        return whole
    lazy = {name: each for name, each in vars(whole).items() if dask.is_dask_collection(each)}
    return replace(whole, **dict(zip(lazy, persist_together(list(lazy.values())), strict=True)))


def split_into_parts(whole: Part, compute: Callable[..., Any] = dask.compute) -> list[Any]:
    """One delayed `Part` for each partition of the features. Only row counts are computed here."""
    columns = {"y": whole.labels, "sample_weight": whole.weights}
    separate = {
        name: column if _is_cut(column) else as_column(column)
        for name, column in columns.items()
        if column is not None and not np.isscalar(column)
    }
    matrix = whole.features if _is_cut(whole.features) else as_matrix(whole.features)
    features, *others = map(row_blocks, [matrix, *separate.values()])
    pieces = {name: [column] * len(features) for name, column in columns.items()}
    if separate:
        lengths, *other_lengths = compute(*map(_lengths, [features, *others]))
        for name, blocks, sizes in zip(separate, others, other_lengths, strict=True):
            check_lengths(sum(lengths), sum(sizes), name)
            pieces[name] = _recut(blocks, np.cumsum([0, *sizes]), np.cumsum([0, *lengths]))
    return [dask.delayed(Part)(*each) for each in zip(features, *pieces.values(), strict=True)]


def describe_part(part: Part) -> tuple[int, int, bool]:
    """Its rows, its bytes, and whether it has a label and weight for each row."""
    held = [each for each in vars(part).values() if each is not None and not np.isscalar(each)]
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


def _slice(column: Any, start: int, stop: int) -> Any:
    return pd.Series(as_column(loaded(column)), copy=False).iloc[start:stop]


def _join(*slices: Any) -> Any:
    return pd.concat(slices) if slices else np.empty(0)
