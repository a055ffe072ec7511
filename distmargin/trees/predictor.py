"""Sending rows down finished trees.

A tree is first compiled against the rows' layout, so that a step is one word and one stored byte,
with no branch. Many rows take each step together, so that none waits for another's loads.
"""

from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.trees.arrays import (
    LeafIndices,
    RowIndices,
)
from distmargin.trees.binning.layout import SPARSE, FeatureLayout
from distmargin.trees.binning.rows import BinnedRows, listed_bin
from distmargin.trees.growing.routing import fill_sides, make_sides

# What a node's word has no room for.
_DETAIL = np.dtype(
    [
        ("column", np.int32),  # or ~feature, if that is sparse
        ("set", np.uint32),  # the row of further bytes that go right; row 0 is empty
    ]
)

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
    ceilings: Array  # int16: a column's splits are mere thresholds up to this byte; -1 if never
    is_plain: bool  # if the words say all
    is_below_ceilings: bool  # set in the copy for a block of rows, if no cell exceeds its ceiling


class LeafValues(NamedTuple):
    """The entries of all trees' leaves, as `Tree` describes them."""

    values: Array
    classes: Array
    starts: Array  # int64, of each leaf's entries and their end; empty if each has one


class _Walkers(NamedTuple):
    """Rows on their way down. As records, they would be filled by slow scatter instructions."""

    rows: Array
    first_cells: Array
    nodes: Array


class _Walk(NamedTuple):
    """Some rows, and the room to walk them."""

    rows: BinnedRows
    cells: Array  # `rows.dense`, flat
    row_indices: RowIndices
    walkers: _Walkers
    leaves: LeafIndices


def _make_walkers() -> _Walkers:
    return _Walkers(*(np.empty(_WALKERS, kind) for kind in (np.uint32, np.uint64, np.uint32)))


def compile_paths(layout: FeatureLayout, starts: Array, splits: Array, categories: Array) -> Paths:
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
        np.full(len(layout.column_slots), 255, np.int16),
        is_plain=False,
        is_below_ceilings=False,
    )
    padded = np.vstack([categories, paths.sets[0]])
    is_plain = _compile(splits, padded, make_sides(), np.empty(len(splits), np.uint32), paths)
    return paths._replace(is_plain=is_plain and 0 < len(layout.column_slots) <= _PLAIN_COLUMNS)


def find_leaves(
    paths: Paths, rows: BinnedRows, row_indices: RowIndices, leaves: LeafIndices, tree: int = 0
) -> None:
    """Set `leaves[row]` for each listed row, in one tree."""
    _find_leaves(paths, tree, _Walk(rows, rows.dense.ravel(), row_indices, _make_walkers(), leaves))


def add_scores(
    paths: Paths, trees: range, values: LeafValues, rows: BinnedRows, scores: Array
) -> None:
    """Add some trees' leaf `values` to all rows' scores, from each leaf's first class on."""
    # The look at every cell repays only several trees.
    if paths.is_plain and len(trees) > 1 and _is_below(rows.dense, paths.ceilings):
        paths = paths._replace(is_below_ceilings=True)
    row_indices, leaves = np.arange(len(scores), dtype=np.uint32), np.empty(len(scores), np.int32)
    walk = _Walk(rows, rows.dense.ravel(), row_indices, _make_walkers(), leaves)
    _add_scores(paths, trees.start, trees.stop, values, walk, scores)


@inline
def _word(left: Any, column: Any, low: Any, width: Any) -> Any:
    """The `width` bytes from `low` on, counted round from 255 to 0, go to the node after `left`.

    From the top, the bits are 32 of `left`, 8 of `-low`, 8 of `width` and 16 of `column`.
    `-low` lies just under `left`, so that adding a byte to it can carry into the child.
    """
    return np.uint64(left << 32 | (-low & 255) << 24 | width << 16 | column & (_PLAIN_COLUMNS - 1))


@inline
def left_child(word: Any) -> Any:
    """A word's left child."""
    return word >> np.uint64(32)


@inline
def in_range(word: Any, byte: Any) -> Any:
    """1 if a word sends this byte right, and otherwise 0."""
    past_low = np.uint8(byte + np.uint8(word >> np.uint64(24)))
    return np.uint64(past_low < np.uint8(word >> np.uint64(16)))


@inline
def _child_by_threshold(word: Any, byte: Any) -> Any:
    """A byte from `low` on carries into `left`. This ignores where the range ends."""
    return left_child(word + (np.uint64(byte) << np.uint64(24)))


@kernel
def _compile(splits: Array, categories: Array, sides: Array, places: Array, out: Paths) -> bool:
    """Fill `out` from all trees' splits, and return whether the words alone say all.

    `sides` (256,) and `places` (splits,) are working memory.
    """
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
            if is_plain:
                last = low + width - 1
                ceiling = last if last <= 255 else -1
                out.ceilings[feature.column] = min(out.ceilings[feature.column], ceiling)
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


@kernel
def _is_below(dense: Array, ceilings: Array) -> bool:
    """Whether no byte of `dense` (rows, columns) is above its column's ceiling."""
    for row in range(len(dense)):
        is_above = False
        for column in range(np.uint64(len(ceilings))):
            is_above |= dense[row, column] > ceilings[column]
        if is_above:
            return False
    return True


@inline
def _step_twice_by_thresholds(words: Array, cells: Array, walkers: _Walkers, count: Any) -> None:
    """Two steps of `count` walkers, where every split is a mere threshold."""
    first_cells, nodes = walkers.first_cells, walkers.nodes
    for i in range(count):
        node, first_cell = np.uint64(nodes[i]), first_cells[i]
        for _ in range(2):
            word = words[node]
            node = _child_by_threshold(word, cells[first_cell + np.uint16(word)])
        nodes[i] = node


@inline
def _step_plainly(words: Array, cells: Array, walkers: _Walkers, count: Any) -> None:
    """One step of `count` walkers, where the words say all."""
    first_cells, nodes = walkers.first_cells, walkers.nodes
    for i in range(count):
        word = words[nodes[i]]
        byte = cells[first_cells[i] + np.uint16(word)]
        nodes[i] = left_child(word) + in_range(word, byte)


@inline
def _step(
    paths: Paths, root: int, rows: BinnedRows, cells: Array, walkers: _Walkers, count: Any
) -> None:
    """One step of `count` walkers, through any kind of split."""
    words, details, nodes = paths.words[root:], paths.details[root:], walkers.nodes
    for i in range(count):
        word, detail, byte = words[nodes[i]], details[nodes[i]], np.uint8(0)
        if detail.column < 0:
            byte = listed_bin(rows, walkers.rows[i], paths.features[~detail.column])
        elif len(cells):
            byte = cells[walkers.first_cells[i] + np.uint32(detail.column)]
        in_set = paths.sets[detail.set, np.uint8(byte >> 6)] >> np.uint64(byte & 63)
        nodes[i] = left_child(word) + (in_range(word, byte) | in_set & np.uint64(1))


@inline
def _drop_arrived(words: Array, walkers: _Walkers, count: Any, reached: Array) -> Any:
    """Note the node that each row has reached, and count the rows that walk on."""
    rows, first_cells, nodes = walkers
    kept = np.uint64(0)
    for i in range(count):
        row, node = rows[i], nodes[i]
        reached[row] = node
        rows[kept], first_cells[kept], nodes[kept] = row, first_cells[i], node
        kept += np.uint64(left_child(words[node]) != node)
    return kept


@kernel
def _find_leaves(
    paths: Paths,
    tree: int,
    walk: _Walk,
) -> None:
    """Set `walk.leaves` for the listed rows, in one tree."""
    rows, cells, row_indices, walkers, leaves = walk
    root = 2 * paths.starts[tree] + tree
    words, numbers = paths.words[root:], paths.leaves[root:]
    # Few rows arrive before the depth of a balanced tree, so looking for them sooner is a waste.
    balanced_depth = 0
    while (paths.starts[tree + 1] - paths.starts[tree]) >> balanced_depth:
        balanced_depth += 1
    for first in range(0, len(row_indices), _WALKERS):
        group = row_indices[first : first + _WALKERS]
        count, stride = np.uint64(len(group)), balanced_depth
        for i in range(count):
            walkers.rows[i], walkers.nodes[i] = group[i], 0
            walkers.first_cells[i] = group[i] * rows.dense.shape[1]
        while count:
            if paths.is_below_ceilings:
                for _ in range(0, stride, 2):
                    _step_twice_by_thresholds(words, cells, walkers, count)
            elif paths.is_plain:
                for _ in range(stride):
                    _step_plainly(words, cells, walkers, count)
            else:
                for _ in range(stride):
                    _step(paths, root, rows, cells, walkers, count)
            count, stride = _drop_arrived(words, walkers, count, leaves), min(stride, _STRIDE)
        for row in group:
            leaves[row] = numbers[np.uint32(leaves[row])]


@inline
def _add_by_fours(values: Array, scores: Array) -> None:
    """`scores += values`, for four or more. The last four may overlap the four before."""
    last = len(values) - 4
    tail = simd.load_four(scores, last) + simd.convert(simd.load_four(values, last), np.float64)
    for lane in range(0, last, 4):
        four = simd.convert(simd.load_four(values, lane), np.float64)
        simd.store_four(scores, lane, simd.load_four(scores, lane) + four)
    simd.store_four(scores, last, tail)


@kernel
def _add_scores(
    paths: Paths,
    first_tree: int,
    end_tree: int,
    leaf_values: LeafValues,
    walk: _Walk,
    scores: Array,
) -> None:
    """Add some trees' values to `scores` (rows, classes)."""
    (values, classes, starts), leaves = leaf_values, walk.leaves
    for tree in range(first_tree, end_tree):
        _find_leaves(paths, tree, walk)
        first_leaf = paths.starts[tree] + tree
        if len(starts):
            for row in range(np.uint64(len(leaves))):
                leaf = np.uint64(first_leaf + leaves[row])
                for entry in range(np.uint64(starts[leaf]), np.uint64(starts[leaf + np.uint64(1)])):
                    scores[row, np.uint64(classes[entry])] += values[entry, 0]
            continue
        for row in range(np.uint64(len(leaves))):
            leaf = np.uint64(first_leaf + leaves[row])
            if values.shape[1] >= 4:  # such leaves hold every class, so they start at the first
                _add_by_fours(values[leaf], scores[row])
                continue
            first_class = np.uint64(classes[leaf])
            for lane in range(np.uint64(values.shape[1])):
                scores[row, first_class + lane] += values[leaf, lane]
