"""Splits, and moving a node's rows to its two children."""

from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.jit.kernel import inline, subroutine
from distmargin.trees.arrays import (
    RowIndices,
    Statistics,
)
from distmargin.trees.binning.layout import SPARSE
from distmargin.trees.binning.rows import BinnedRows, listed_bin

SPLIT = np.dtype(
    [
        ("feature", np.int32),
        ("children", np.int32, (2,)),  # each is a later split of the same tree, or ~leaf
        ("threshold", np.uint8),  # of a number: the last bin on the left
        ("missing_left", np.bool_),
    ]
)

_BYTES = 256

_CACHE_LINE = 64


class TreeRows(NamedTuple):
    """The rows on which a tree grows, and the order in which each node is a range of them."""

    binned: BinnedRows
    statistics: Statistics
    order: RowIndices
    spare: RowIndices  # as long as `order`, for `partition`


def make_sides() -> Array:
    """Working memory for `partition`."""
    return np.empty(_BYTES, np.uint8)


@inline
def _goes_left(feature: Any, split: Any, categories: Array, found: int) -> Any:
    """Whether a split sends the bin `found` left. `categories` is its (4,) words of bits."""
    if feature.categorical:
        return (categories[found >> 6] >> np.uint64(found & 63)) & np.uint64(1) != 0
    return split.missing_left if found == feature.missing_bin else found <= split.threshold


@inline
def fill_sides(feature: Any, split: Any, categories: Array, sides: Array) -> None:
    """Set `sides[byte]` to 1 for each stored byte that goes left."""
    if feature.first_byte or feature.categorical:
        # In a bundle, the other features' bytes mean that this one is zero.
        default = _goes_left(feature, split, categories, feature.zero_bin)
        for byte in range(_BYTES):
            sides[byte] = default
        for found in range(feature.missing_bin + 1):
            sides[feature.first_byte + found] = _goes_left(feature, split, categories, found)
    else:
        threshold = split.threshold
        for byte in range(_BYTES):
            sides[byte] = np.uint8(byte) <= threshold
        sides[feature.missing_bin] = split.missing_left


@subroutine
def partition(
    feature: Any,
    split: Any,
    categories: Array,
    rows: BinnedRows,
    row_indices: RowIndices,
    spare: RowIndices,
    sides: Array,
) -> int:
    """Move the rows that go left to the front, keeping their order. Returns how many do."""
    fill_sides(feature, split, categories, sides)
    column = np.uint64(feature.column)
    counts = np.uint64(0), np.uint64(0)
    if feature.column == SPARSE:
        for row in row_indices:
            counts = _place(row_indices, spare, row, counts, sides[listed_bin(rows, row, feature)])
    # A column helps only a node that has several rows in each of its cache lines.
    elif len(rows.by_column) and len(row_indices) * _CACHE_LINE > rows.by_column.shape[1]:
        for i in range(np.uint64(len(row_indices))):
            row = row_indices[i]
            counts = _place(row_indices, spare, row, counts, sides[rows.by_column[column, row]])
    else:
        for i in range(np.uint64(len(row_indices))):
            row = row_indices[i]
            counts = _place(row_indices, spare, row, counts, sides[rows.dense[row, column]])
    n_left, n_right = counts
    for i in range(n_right):
        row_indices[n_left + i] = spare[i]
    return int(np.int64(n_left))


@inline
def _place(
    row_indices: RowIndices, spare: RowIndices, row: Any, counts: Any, goes_left: Any
) -> Any:
    """Write a row to both sides, and count it on one: a branch here would mispredict."""
    n_left, n_right = counts
    row_indices[n_left], spare[n_right] = row, row
    return n_left + np.uint64(goes_left), n_right + (np.uint64(goes_left) ^ np.uint64(1))
