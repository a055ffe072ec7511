"""Sending rows left or right. Any split becomes a 256-bit mask of the bytes that go left."""

from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute.kernel import inline, kernel, subroutine
from distmargin.trees.layout import SPARSE, Layout
from distmargin.trees.rows import Rows, listed_bin

# A child is a later split of the same tree, or ~leaf.
SPLIT = np.dtype(
    [
        ("feature", "<i4"),
        ("children", "<i4", (2,)),
        ("threshold", "u1"),  # of a number: the last bin on the left
        ("missing_left", "?"),
    ]
)
_ROUTE = np.dtype(
    [("mask", np.uint64, (4,)), ("children", np.int32, (2,)), ("column", np.int32)], align=True
)
_BLOCK = 2048  # rows that walk down a tree together

_ONE, _ALL = np.uint64(1), ~np.uint64(0)


@inline
def _has(mask: Array, byte: Any) -> Any:
    return (mask[np.uint64(byte) >> np.uint64(6)] >> (np.uint64(byte) & np.uint64(63))) & _ONE


@inline
def _flip(mask: Array, byte: Any) -> None:
    mask[np.uint64(byte) >> np.uint64(6)] ^= _ONE << (np.uint64(byte) & np.uint64(63))


@inline
def _goes_left(feature: Any, split: Any, categories: Array, found: int) -> Any:
    if feature.categorical:
        return _has(categories, found) == _ONE
    return split.missing_left if found == feature.missing_bin else found <= split.threshold


@inline
def _fill_mask(feature: Any, split: Any, categories: Array, mask: Array) -> None:
    if feature.first_byte:  # other features' bytes mean that this one is zero
        default = _goes_left(feature, split, categories, feature.zero_bin)
        for word in range(4):
            mask[word] = _ALL if default else np.uint64(0)
        for found in range(feature.missing_bin + 1):
            if _goes_left(feature, split, categories, found) != default:
                _flip(mask, feature.first_byte + found)
    elif feature.categorical:
        for word in range(4):
            mask[word] = categories[word]
    else:
        for word in range(4):
            bits = min(split.threshold + 1 - 64 * word, 64)
            mask[word] = _ALL >> np.uint64(64 - bits) if bits > 0 else np.uint64(0)
        if split.missing_left:
            _flip(mask, feature.missing_bin)


@subroutine
def partition(
    layout: Layout, rows: Rows, node: Any, members: Array, spare: Array, mask: Array
) -> int:
    """Move the members that go left to the front, keeping their order. Returns how many do."""
    feature = layout.features[node.feature]
    _fill_mask(feature, node, node.categories, mask)
    column = np.uint64(feature.column)
    n_left, n_right = np.uint64(0), np.uint64(0)
    for i in range(len(members)):
        row = members[i]
        is_listed = feature.column == SPARSE
        left = _has(mask, listed_bin(rows, row, feature) if is_listed else rows.dense[row, column])
        members[n_left], spare[n_right] = row, row
        n_left += left
        n_right += _ONE - left
    for j in range(n_right):
        members[n_left + j] = spare[j]
    return int(np.int64(n_left))


def compile_routes(layout: Layout, splits: Array, categories: Array) -> Array:
    """Translate splits for rows in `layout`. `categories` has a row per categorical split."""
    routes = np.empty(len(splits), _ROUTE)
    _compile_routes(
        layout.features, splits, np.vstack([categories, np.zeros(4, np.uint64)]), routes
    )
    return routes


@kernel
def _compile_routes(features: Array, splits: Array, categories: Array, routes: Array) -> None:
    n_categorical = 0
    for i in range(len(splits)):
        split, route = splits[i], routes[i]
        feature = features[split.feature]
        _fill_mask(feature, split, categories[n_categorical], route.mask)
        n_categorical += feature.categorical
        route.column = ~split.feature if feature.column == SPARSE else feature.column
        route.children[0], route.children[1] = split.children[1], split.children[0]


def make_walkers() -> Array:
    """One thread's working memory for `find_leaves` and `add_scores`."""
    return np.empty((3, _BLOCK), np.int32)


@subroutine
def _walk(features: Array, rows: Rows, routes: Array, block: Array, walkers: Array) -> None:
    """Write the leaf of each row of `block` to `walkers[0]`.

    All rows take one step before any takes the next, so that their loads overlap.
    """
    leaves, places, nodes = walkers[0], walkers[1], walkers[2]
    for i in range(len(block)):
        leaves[i], places[i], nodes[i] = 0, i, 0
    walking = np.uint64(len(block) if len(routes) else 0)
    while walking:
        still = np.uint64(0)
        for j in range(walking):
            place, route = np.uint32(places[j]), routes[np.uint32(nodes[j])]
            if route.column >= 0:
                byte = rows.dense[block[place], np.uint32(route.column)]
            else:
                byte = listed_bin(rows, block[place], features[~route.column])
            child = route.children[_has(route.mask, byte)]
            leaves[place], places[still], nodes[still] = ~child, place, child
            still += np.uint64(child >= 0)
        walking = still


@kernel
def find_leaves(
    features: Array, rows: Rows, routes: Array, members: Array, walkers: Array, leaves: Array
) -> None:
    """Set `leaves[row]` for each member, in one tree."""
    for start in range(0, len(members), _BLOCK):
        block = members[start : start + _BLOCK]
        _walk(features, rows, routes, block, walkers)
        for i in range(len(block)):
            leaves[block[i]] = walkers[0, i]


@kernel
def add_scores(
    features: Array,
    rows: Rows,
    routes: Array,
    tree_starts: Array,
    values: Array,
    classes: Array,
    members: Array,
    walkers: Array,
    scores: Array,
) -> None:
    """Add each tree's leaf `values` to the members' scores, from the leaf's first class on."""
    for tree in range(len(tree_starts) - 1):
        own_routes = routes[tree_starts[tree] : tree_starts[tree + 1]]
        first_leaf = tree_starts[tree] + tree
        for start in range(0, len(members), _BLOCK):
            block = members[start : start + _BLOCK]
            _walk(features, rows, own_routes, block, walkers)
            for i in range(len(block)):
                leaf = np.uint64(first_leaf + walkers[0, i])
                first_class = np.uint64(classes[leaf])
                for lane in range(np.uint64(values.shape[1])):
                    scores[block[i], first_class + lane] += values[leaf, lane]
