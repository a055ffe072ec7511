"""Sending rows down finished trees.

A tree is first compiled against the rows' layout, so that a step is one word and one stored byte,
with no branch. Many rows take each step together, so that none waits for another's loads.
"""

from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.kernel import inline, kernel
from distmargin.trees.layout import SPARSE, Layout
from distmargin.trees.routing import fill_sides, make_sides
from distmargin.trees.rows import Rows, listed_bin

# What a node's word has no room for.
_DETAIL = np.dtype(
    [
        ("column", np.int32),  # or ~feature, if that is sparse
        ("set", np.uint32),  # the row of further bytes that go right; row 0 is empty
    ]
)
_WALKER = np.dtype([("first_cell", np.uint64), ("row", np.uint32), ("node", np.uint32)])

_PLAIN_COLUMNS = 2**16
_WALKERS = 256
_STRIDE = 4  # steps between looks for the rows that have arrived


class Paths(NamedTuple):
    """Compiled trees, end to end. Tree t has the splits from `starts[t]`.

    Split s of a tree has its children at the nodes 2s + 1 and 2s + 2. A leaf leads to itself.
    """

    features: Array  # the layout's
    starts: Array
    words: Array  # uint64, for each node
    leaves: Array  # the number of each node that is a leaf
    details: Array  # of _DETAIL
    sets: Array  # uint64 (sets, 4)
    is_plain: bool  # if the words say all


def compile_paths(layout: Layout, starts: Array, splits: Array, categories: Array) -> Paths:
    """`categories` has a row for each split on a categorical feature."""
    features, n_nodes = layout.features, 2 * len(splits) + len(starts) - 1
    has_negatives = (features["first_byte"] > 0) & (features["zero_bin"] > 0)
    most_sets = np.count_nonzero((features["categorical"] | has_negatives)[splits["feature"]])
    paths = Paths(
        features,
        starts,
        np.zeros(n_nodes, np.uint64),
        np.zeros(n_nodes, np.int32),
        np.zeros(n_nodes, _DETAIL),
        np.zeros((1 + most_sets, 4), np.uint64),
        is_plain=False,
    )
    padded = np.vstack([categories, paths.sets[0]])
    is_plain = _compile(splits, padded, make_sides(), np.empty(len(splits), np.uint32), paths)
    return paths._replace(is_plain=is_plain and 0 < len(layout.column_slots) <= _PLAIN_COLUMNS)


def find_leaves(paths: Paths, rows: Rows, members: Array, leaves: Array) -> None:
    """Set `leaves[row]` for each member, in the first tree."""
    _find_leaves(paths, 0, rows, rows.dense.ravel(), members, np.empty(_WALKERS, _WALKER), leaves)


def add_scores(
    paths: Paths, trees: range, values: Array, classes: Array, rows: Rows, scores: Array
) -> None:
    """Add some trees' leaf `values` to all rows' scores, from each leaf's first class on."""
    members, leaves = np.arange(len(scores), dtype=np.uint32), np.empty(len(scores), np.int32)
    memory = rows.dense.ravel(), members, np.empty(_WALKERS, _WALKER), leaves
    _add_scores(paths, trees.start, trees.stop, values, classes, rows, *memory, scores)


@inline
def _word(left: Any, column: Any, low: Any, width: Any) -> Any:
    """The `width` bytes from `low` on, counted round from 255 to 0, go to the node after `left`."""
    return np.uint64(left << 32 | (column & (_PLAIN_COLUMNS - 1)) << 16 | width << 8 | low & 255)


@inline
def _left(word: Any) -> Any:
    return word >> np.uint64(32)


@inline
def _in_range(word: Any, byte: Any) -> Any:
    return np.uint64(np.uint8(byte - np.uint8(word)) < np.uint8(word >> np.uint64(8)))


@kernel
def _compile(splits: Array, categories: Array, sides: Array, places: Array, out: Paths) -> bool:
    n_sets, n_categorical, is_plain = 1, 0, True
    for tree in range(len(out.starts) - 1):
        first, root = out.starts[tree], 2 * out.starts[tree] + tree
        for index in range(out.starts[tree + 1] - first):
            split, left = splits[first + index], 2 * index + 1
            node, feature = root + (places[index] if index else 0), out.features[split.feature]
            detail = out.details[node]
            detail.column = ~split.feature if feature.column == SPARSE else feature.column
            # In a bundle, the other features' bytes mean that this one is zero.
            others_go_right = feature.first_byte > 0 and feature.zero_bin > split.threshold
            if feature.categorical or (others_go_right and split.missing_left):
                fill_sides(feature, split, categories[n_categorical], sides)
                for byte in range(len(sides)):
                    goes_right = np.uint64(sides[byte] == 0)
                    out.sets[n_sets, byte >> 6] |= goes_right << np.uint64(byte & 63)
                detail.set, width = n_sets, 0
                n_sets += 1
                n_categorical += feature.categorical
            elif others_go_right:
                width = 255 - split.threshold
            else:
                width = feature.missing_bin - split.threshold - split.missing_left
            low = feature.first_byte + split.threshold + 1
            out.words[node] = _word(left, feature.column, low, width)
            is_plain &= detail.column >= 0 and detail.set == 0
            for place in range(left, left + 2):
                child = split.children[place - left]
                if child >= 0:
                    places[child] = place
                else:
                    out.words[root + place], out.leaves[root + place] = (
                        _word(place, 0, 0, 0),
                        ~child,
                    )
    return is_plain


@inline
def _step_plainly(words: Array, cells: Array, walkers: Array) -> None:
    for i in range(np.uint64(len(walkers))):
        walker = walkers[i]
        word = words[walker.node]
        byte = cells[walker.first_cell + np.uint16(word >> np.uint64(16))]
        walker.node = _left(word) + _in_range(word, byte)


@inline
def _step(paths: Paths, root: int, rows: Rows, cells: Array, walkers: Array) -> None:
    words, details = paths.words[root:], paths.details[root:]
    for i in range(np.uint64(len(walkers))):
        walker = walkers[i]
        word, detail, byte = words[walker.node], details[walker.node], np.uint8(0)
        if detail.column < 0:
            byte = listed_bin(rows, walker.row, paths.features[~detail.column])
        elif len(cells):
            byte = cells[walker.first_cell + np.uint32(detail.column)]
        in_set = paths.sets[detail.set, np.uint8(byte >> 6)] >> np.uint64(byte & 63)
        walker.node = _left(word) + (_in_range(word, byte) | in_set & np.uint64(1))


@kernel
def _find_leaves(
    paths: Paths, tree: int, rows: Rows, cells: Array, members: Array, walkers: Array, leaves: Array
) -> None:
    """`cells` is `rows.dense`, flat."""
    root = 2 * paths.starts[tree] + tree
    words, numbers = paths.words[root:], paths.leaves[root:]
    stride = min(_STRIDE, paths.starts[tree + 1] - paths.starts[tree])
    n_started, n_walking = 0, np.uint64(0)
    while n_walking or n_started < len(members):
        joining = members[n_started : n_started + len(walkers) - np.int64(n_walking)]
        for i in range(np.uint64(len(joining))):
            walker, row = walkers[n_walking + i], joining[i]
            walker.row, walker.node, walker.first_cell = row, 0, row * rows.dense.shape[1]
        n_started += len(joining)
        n_walking += np.uint64(len(joining))
        for _ in range(stride):
            if paths.is_plain:
                _step_plainly(words, cells, walkers[:n_walking])
            else:
                _step(paths, root, rows, cells, walkers[:n_walking])
        kept = np.uint64(0)
        for i in range(n_walking):
            row, node = walkers[i].row, walkers[i].node
            leaves[row], walkers[kept] = node, walkers[i]
            kept += np.uint64(_left(words[node]) != node)
        n_walking = kept
    for row in members:
        leaves[row] = numbers[np.uint32(leaves[row])]


@kernel
def _add_scores(
    paths: Paths,
    first_tree: int,
    end_tree: int,
    values: Array,
    classes: Array,
    rows: Rows,
    cells: Array,
    members: Array,
    walkers: Array,
    leaves: Array,
    scores: Array,
) -> None:
    for tree in range(first_tree, end_tree):
        _find_leaves(paths, tree, rows, cells, members, walkers, leaves)
        first_leaf = paths.starts[tree] + tree
        for row in range(len(members)):
            leaf = np.uint64(first_leaf + leaves[row])
            first_class = np.uint64(classes[leaf])
            for lane in range(np.uint64(values.shape[1])):
                scores[row, first_class + lane] += values[leaf, lane]
