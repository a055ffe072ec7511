"""Sending rows left or right, in growing a tree and in predicting with it.

Both move a node's rows together, so that a row's step costs a byte and a table look-up.
"""

from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.kernel import inline, kernel, subroutine
from distmargin.trees.layout import SPARSE
from distmargin.trees.rows import Rows, listed_bin

SPLIT = np.dtype(
    [
        ("feature", np.int32),
        ("children", np.int32, (2,)),  # each is a later split of the same tree, or ~leaf
        ("threshold", np.uint8),  # of a number: the last bin on the left
        ("missing_left", np.bool_),
    ]
)

_BYTES = 256


class Splits(NamedTuple):
    """The splits of trees laid end to end."""

    splits: Array  # of SPLIT
    categories: Array  # uint64 (categorical splits + 1, 4): the bins that go left
    category_rows: Array  # each split's row of `categories`; any row for a number


def index_splits(splits: Array, categories: Array, is_categorical: Array) -> Splits:
    """`categories` has a row for each split on a feature that `is_categorical`."""
    uses_row = is_categorical[splits["feature"]]
    padded = np.vstack([categories, np.zeros(4, np.uint64)])
    return Splits(splits, padded, np.cumsum(uses_row, dtype=np.int32) - uses_row)


def make_sides() -> Array:
    """Working memory for `partition`."""
    return np.empty(_BYTES, np.uint8)


@inline
def _goes_left(feature: Any, split: Any, categories: Array, found: int) -> Any:
    if feature.categorical:
        return (categories[found >> 6] >> np.uint64(found & 63)) & np.uint64(1) != 0
    return split.missing_left if found == feature.missing_bin else found <= split.threshold


@inline
def _fill_sides(feature: Any, split: Any, categories: Array, sides: Array) -> None:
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
    rows: Rows,
    members: Array,
    spare: Array,
    sides: Array,
) -> int:
    """Move the members that go left to the front, keeping their order. Returns how many do."""
    _fill_sides(feature, split, categories, sides)
    column = np.uint64(feature.column)
    n_left = np.uint64(0)
    if feature.column == SPARSE:
        for i in range(np.uint64(len(members))):
            n_left = _place(members, spare, i, n_left, sides[listed_bin(rows, members[i], feature)])
    elif len(rows.by_column):
        for i in range(np.uint64(len(members))):
            n_left = _place(members, spare, i, n_left, sides[rows.by_column[column, members[i]]])
    else:
        for i in range(np.uint64(len(members))):
            n_left = _place(members, spare, i, n_left, sides[rows.dense[members[i], column]])
    for i in range(np.uint64(len(members)) - n_left):
        members[n_left + i] = spare[i]
    return int(np.int64(n_left))


@inline
def _place(members: Array, spare: Array, i: Any, n_left: Any, goes_left: Any) -> Any:
    row = members[i]
    members[n_left], spare[i - n_left] = row, row
    return n_left + np.uint64(goes_left)


class Router:
    """One thread's working memory for sending up to `n_rows` rows down trees."""

    def __init__(self, n_rows: int, max_splits: int) -> None:
        self._spare = np.empty(n_rows, np.uint32)
        self._sides = make_sides()
        # Every range that waits holds a row, and hangs from a different split.
        self._waiting = np.empty((min(n_rows, max_splits) + 2, 3), np.int64)

    def find_leaves(
        self, features: Array, rows: Rows, tree: Splits, members: Array, leaves: Array
    ) -> None:
        """Set `leaves[row]` for each member."""
        memory = self._spare, self._sides, self._waiting
        _find_leaves(features, rows, tree, 0, len(tree.splits), members.copy(), *memory, leaves)

    def add_scores(
        self,
        features: Array,
        rows: Rows,
        trees: Splits,
        starts: Array,
        values: Array,
        classes: Array,
        scores: Array,
    ) -> None:
        """Add each tree's leaf `values` to all rows' scores, from the leaf's first class on."""
        members, leaves = np.empty(len(scores), np.uint32), np.empty(len(scores), np.int32)
        memory = self._spare, self._sides, self._waiting
        _add_scores(
            features, rows, trees, starts, values, classes, members, *memory, leaves, scores
        )


@kernel
def _find_leaves(
    features: Array,
    rows: Rows,
    trees: Splits,
    first: int,
    end: int,
    members: Array,
    spare: Array,
    sides: Array,
    waiting: Array,
    leaves: Array,
) -> None:
    node, start, stop, n_waiting = 0 if first < end else ~0, 0, len(members), 0
    while True:
        if node < 0:
            for row in members[start:stop]:
                leaves[row] = ~node
            if n_waiting == 0:
                return
            n_waiting -= 1
            node, start, stop = waiting[n_waiting, 0], waiting[n_waiting, 1], waiting[n_waiting, 2]
            continue
        split = trees.splits[first + node]
        categories = trees.categories[trees.category_rows[first + node]]
        middle = start + partition(
            features[split.feature], split, categories, rows, members[start:stop], spare, sides
        )
        if middle == start:
            node = split.children[1]
            continue
        waiting[n_waiting, 0], waiting[n_waiting, 1] = split.children[1], middle
        waiting[n_waiting, 2] = stop
        n_waiting += middle < stop
        node, stop = split.children[0], middle


@kernel
def _add_scores(
    features: Array,
    rows: Rows,
    trees: Splits,
    starts: Array,
    values: Array,
    classes: Array,
    members: Array,
    spare: Array,
    sides: Array,
    waiting: Array,
    leaves: Array,
    scores: Array,
) -> None:
    for tree in range(len(starts) - 1):
        for row in range(len(members)):
            members[row] = row
        first, end = starts[tree], starts[tree + 1]
        _find_leaves(features, rows, trees, first, end, members, spare, sides, waiting, leaves)
        for row in range(len(members)):
            leaf = np.uint64(first + tree + leaves[row])
            first_class = np.uint64(classes[leaf])
            for lane in range(np.uint64(values.shape[1])):
                scores[row, first_class + lane] += values[leaf, lane]
