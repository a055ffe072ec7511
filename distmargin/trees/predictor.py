"""Sending rows down finished trees.

A tree is first compiled against the rows' layout, so that a step is one word and one stored byte,
with no branch. A group of rows is sifted through the top of the tree in vectors, which test a
split on all of them at once. Below, they take each step together, so that none waits for a load.
"""

from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.tiles import SIFTED, sift
from distmargin.trees.arrays import (
    LeafIndices,
)
from distmargin.trees.binning.layout import SPARSE, FeatureLayout
from distmargin.trees.binning.rows import BinnedRows, listed_bin, transpose
from distmargin.trees.growing import heap
from distmargin.trees.growing.routing import fill_sides, make_sides

# What a node's word has no room for.
_DETAIL = np.dtype(
    [
        ("column", np.int32),  # or ~feature, if that is sparse
        ("set", np.uint32),  # the row of further bytes that go right; row 0 is empty
        ("n_splits", np.int32),  # in its subtree, its own included
    ]
)

_PLAIN_COLUMNS = 2**16
_LABELS, _MOST_SIEVES = 256, 512  # a label is a byte
_MOST_RANGES = 16  # of a sifted set of bytes, each of which takes a sieve
_COLUMNS_PER_TREE = 256  # of a row, beyond which transposing costs more than sifting saves
_CHUNK_BYTES = 2**16  # of rows that are transposed for one tree
_STRIDE = 3  # steps between looks for the rows that have arrived


class Paths(NamedTuple):
    """Compiled trees, end to end. Tree t has the splits from `starts[t]`.

    Split s of a tree has its children at the nodes 2s + 1 and 2s + 2. A leaf leads to itself.
    """

    features: Array  # the layout's
    starts: Array
    words: Array  # uint64, for each node
    leaves: Array  # the number of each node that is a leaf, or -1
    details: Array  # of _DETAIL
    sets: Array  # uint64 (sets, 4)
    is_plain: bool  # if the words say all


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


class _Top(NamedTuple):
    """The splits of one tree with the largest subtrees, which tend to have the most rows."""

    sieves: Array  # int64, for `sift`
    exits: Array  # uint32: the node at which each label leaves the top
    numbers: Array  # int32: its entry of `Paths.leaves`
    waiting: Array  # a heap of the labels whose node is a split
    labels: Array  # uint8: of a group's rows


class _Walk(NamedTuple):
    """Some rows, and the room to walk them."""

    rows: BinnedRows
    cells: Array  # `rows.dense`, flat
    by_column: Array  # for a chunk of the rows, transposed; with no columns if they are not sifted
    top: _Top
    walkers: _Walkers
    leaves: LeafIndices


def _make_walk(rows: BinnedRows, leaves: LeafIndices, n_trees: int, chunk_rows: int) -> _Walk:
    n_rows, width = rows.dense.shape
    is_sifted = 2 * n_rows >= SIFTED and width <= _COLUMNS_PER_TREE * n_trees
    # An odd number of cache lines keeps the columns from competing for a few cache sets.
    length = -(-min(chunk_rows, n_rows) // SIFTED) * SIFTED + SIFTED // 4
    top = _Top(
        np.empty((_MOST_SIEVES + _LABELS, 5), np.int64),
        np.empty(_LABELS, np.uint32),
        np.empty(_LABELS, np.int32),
        np.zeros(_LABELS + 2, np.uint64),
        np.empty(SIFTED, np.uint8),
    )
    walkers = _Walkers(*(np.empty(SIFTED, kind) for kind in (np.uint32, np.uint64, np.uint32)))
    by_column = np.empty((width * is_sifted, length), np.uint8)
    return _Walk(rows, rows.dense.ravel(), by_column, top, walkers, leaves)


def compile_paths(layout: FeatureLayout, starts: Array, splits: Array, categories: Array) -> Paths:
    """`categories` has a row for each split on a categorical feature."""
    features, n_nodes = layout.features, 2 * len(splits) + len(starts) - 1
    has_negatives = (features["first_byte"] > 0) & (features["zero_bin"] > 0)
    most_sets = np.count_nonzero((features["categorical"] | has_negatives)[splits["feature"]])
    paths = Paths(
        features,
        starts,
        np.zeros(n_nodes, np.uint64),
        np.full(n_nodes, -1, np.int32),
        np.zeros(n_nodes, _DETAIL),
        np.zeros((1 + most_sets, 4), np.uint64),
        is_plain=False,
    )
    padded = np.vstack([categories, paths.sets[0]])
    is_plain = _compile(splits, padded, make_sides(), np.empty(len(splits), np.uint32), paths)
    return paths._replace(is_plain=is_plain and 0 < len(layout.column_slots) <= _PLAIN_COLUMNS)


def find_leaves(paths: Paths, rows: BinnedRows, leaves: LeafIndices, tree: int = 0) -> None:
    """Set every row's leaf in one tree."""
    chunk_rows = max(_CHUNK_BYTES // (rows.dense.shape[1] + 1), 4 * SIFTED)
    _find_leaves(paths, tree, _make_walk(rows, leaves, 1, chunk_rows), True)


def add_scores(
    paths: Paths, trees: range, values: LeafValues, rows: BinnedRows, scores: Array
) -> None:
    """Add some trees' leaf `values` to all rows' scores, from each leaf's first class on."""
    walk = _make_walk(rows, np.empty(len(scores), np.int32), len(trees), len(scores))
    _add_scores(paths, trees.start, trees.stop, values, walk, scores)


@inline
def _word(left: Any, column: Any, low: Any, width: Any) -> Any:
    """The `width` bytes from `low` on, counted round from 255 to 0, go to the node after `left`.

    From the top, the bits are 32 of `left`, 8 of `-low`, 8 of `width` and 16 of `column`.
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
def _count_splits(words: Array, details: Array, last_node: int) -> None:
    """Set `n_splits` in one tree, whose children come after their parents."""
    for node in range(last_node, -1, -1):
        left = np.int64(left_child(words[node]))
        if left != node:
            details[node].n_splits = 1 + details[left].n_splits + details[left + 1].n_splits


@kernel
def _compile(splits: Array, categories: Array, sides: Array, places: Array, out: Paths) -> bool:
    """Fill `out` from all trees' splits, and return whether the words alone say all.

    `sides` (256,) and `places` (splits,) are working memory.
    """
    n_sets, n_categorical, is_plain = 1, 0, True
    for tree in range(len(out.starts) - 1):
        first, root = out.starts[tree], 2 * out.starts[tree] + tree
        out.leaves[root] = 0 if out.starts[tree + 1] == first else -1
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
        _count_splits(out.words[root:], out.details[root:], 2 * (out.starts[tree + 1] - first))
    return is_plain


@inline
def _list_top(paths: Paths, root: int, most: int, top: _Top) -> tuple[int, int]:
    """Fill `top` with up to about `most` sieves. Returns their count and that of their splits."""
    words, details = paths.words[root:], paths.details[root:]
    top.exits[0] = n_sieves = n_splits = 0
    n_waiting = heap.push(top.waiting, np.uint64(0), details[0].n_splits, 0)
    while n_waiting and n_sieves < most and n_splits + 1 < _LABELS:
        label = heap.first(top.waiting)
        n_waiting = heap.pop(top.waiting, n_waiting)
        word, detail = words[top.exits[label]], details[top.exits[label]]
        sieves, count, left = top.sieves[n_sieves:], 1, np.int64(left_child(word))
        sieves[0, 3], sieves[0, 4] = (
            np.uint8(word >> np.uint64(24)),
            np.uint8(word >> np.uint64(16)),
        )
        if detail.set:
            count = _list_ranges(paths.sets[detail.set], sieves)
        if detail.column < 0 or count > _MOST_RANGES:
            continue
        n_sieves, n_splits = n_sieves + count, n_splits + 1
        for i in range(count):
            sieves[i, 0], sieves[i, 1], sieves[i, 2] = label, n_splits, detail.column
        top.exits[label], top.exits[n_splits] = left, left + 1
        n_waiting = heap.push(top.waiting, n_waiting, details[left].n_splits, label)
        n_waiting = heap.push(top.waiting, n_waiting, details[left + 1].n_splits, n_splits)
    return n_sieves, n_splits


@inline
def _list_ranges(bits: Array, sieves: Array) -> int:
    """Give a sieve the shift and bound of each run in a set of bytes, (4,). Returns their count."""
    count = length = 0
    for byte in range(256):
        is_in: Any = np.int64(bits[byte >> 6] >> np.uint64(byte & 63)) & 1
        count, length = count + (is_in & (length == 0)), (length + 1) * is_in
        if is_in:
            sieves[count - 1, 3], sieves[count - 1, 4] = length - 1 - byte, length
    return count if length < 256 else _MOST_RANGES + 1  # no bound is above every byte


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
def _drop_arrived(walkers: _Walkers, count: Any, numbers: Array, leaves: Array) -> Any:
    """Note the leaves that rows have reached, and count the rows that walk on."""
    rows, first_cells, nodes = walkers
    kept = np.uint64(0)
    for i in range(count):
        row, node = rows[i], nodes[i]
        leaves[row] = number = numbers[node]
        rows[kept], first_cells[kept], nodes[kept] = row, first_cells[i], node
        kept += np.uint64(number < 0)
    return kept


@kernel
def _find_leaves(paths: Paths, tree: int, walk: _Walk, transposes: bool) -> None:
    """Set `walk.leaves` for one tree. Unless it `transposes`, an earlier call has done so."""
    rows, cells, by_column, top, walkers, leaves = walk
    root = 2 * paths.starts[tree] + tree
    words, numbers = paths.words[root:], paths.leaves[root:]
    most = _MOST_SIEVES if len(by_column) else 0
    n_sieves, n_splits = _list_top(paths, root, most, top)
    for label in range(n_splits + 1):
        top.numbers[label] = numbers[top.exits[label]]
    chunk_rows = by_column.shape[1] // SIFTED * SIFTED
    for first in range(0, len(leaves), SIFTED):
        group, place = leaves[first : first + SIFTED], first % chunk_rows
        if transposes and place == 0 and len(by_column):
            transpose(rows.dense[first:], 0, min(chunk_rows, len(leaves) - first), by_column)
        sift(by_column, place, top.sieves[:n_sieves], top.labels)
        count = np.uint64(0)
        if n_splits == paths.details[root].n_splits:
            for i in range(len(group)):
                group[i] = top.numbers[top.labels[i]]
            continue
        for i in range(len(group)):
            label = top.labels[i]
            group[i] = top.numbers[label]
            walkers.rows[count], walkers.nodes[count] = first + i, top.exits[label]
            count += np.uint64(top.numbers[label] < 0)
        for i in range(count):
            walkers.first_cells[i] = walkers.rows[i] * rows.dense.shape[1]
        while count:
            for _ in range(_STRIDE):
                if paths.is_plain:
                    _step_plainly(words, cells, walkers, count)
                else:
                    _step(paths, root, rows, cells, walkers, count)
            count = _drop_arrived(walkers, count, numbers, leaves)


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
        _find_leaves(paths, tree, walk, tree == first_tree)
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
