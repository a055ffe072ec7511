"""Trees as lists of edges, depth first, with the share of the training weight that takes each."""

from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.trees.forest import Forest

NONE = -1
_LEAST_WEIGHT = 1e-38  # of a leaf, so that no share is 0 / 0

EDGE = np.dtype(
    [
        ("ratio", np.float64),  # of its child's weight to its parent's
        ("earlier_share", np.float64),  # the product of the ratios above it on the same feature
        ("split", np.int32),  # its parent, among all trees' splits
        ("leaf", np.int32),  # its child among all trees' leaves, or NONE if that is a split
        ("above", np.int32),  # the edge into its parent, or NONE
        ("depth", np.int32),  # of its child; the root's is 0
        ("earlier_depth", np.int32),  # of the nearest edge above it on the same feature, or 0
        ("n_features", np.int32),  # the distinct ones on the way to its child
        ("is_right", np.bool_),
    ],
    align=True,
)


class Edges(NamedTuple):
    """Tree t's edges begin at twice its first split."""

    edges: Array  # of EDGE
    split_weights: Array  # float64 (splits,)
    leaf_shares: Array  # float64 (leaves,): of its tree's weight


def list_edges(forest: Forest) -> Edges:
    n_splits, weights = len(forest.splits), forest.weights.astype(np.float64)
    out = Edges(
        np.zeros(2 * n_splits, EDGE), np.zeros(n_splits), np.maximum(weights, _LEAST_WEIGHT)
    )
    sizes, entries = np.empty((2, n_splits), np.int64)
    _list_edges(forest.starts, forest.splits, sizes, entries, out)
    return out


@kernel
def _list_edges(starts: Array, splits: Array, sizes: Array, entries: Array, out: Edges) -> None:
    """Fill `out`, whose `leaf_shares` begin as weights.

    `sizes` and `entries` (splits,) are room for each split's edges and the edge into it.
    """
    edges, split_weights, leaf_weights = out
    for tree in range(len(starts) - 1):
        first, end, first_leaf = starts[tree], starts[tree + 1], starts[tree] + tree
        for index in range(end - 1, first - 1, -1):  # children come after their parent
            sizes[index], entries[index] = 2, NONE
            for side in range(2):
                child = splits[index].children[side]
                sizes[index] += 0 if child < 0 else sizes[first + child]
                split_weights[index] += _weight(out, first, first_leaf, child)
        for index in range(first, end):
            place = 2 * first if index == first else entries[index] + 1
            for side in range(2):
                edge, child = edges[place], splits[index].children[side]
                edge.ratio = _weight(out, first, first_leaf, child) / split_weights[index]
                edge.split, edge.above, edge.is_right = index, entries[index], side == 1
                edge.leaf = first_leaf + ~child if child < 0 else NONE
                _look_up(edges, splits, edge)
                if child >= 0:
                    entries[first + child] = place
                place += 1 if child < 0 else 1 + sizes[first + child]
        total = split_weights[first] if end > first else leaf_weights[first_leaf]
        for leaf in range(first_leaf, first_leaf + end - first + 1):
            leaf_weights[leaf] /= total


@inline
def _weight(out: Edges, first_split: int, first_leaf: int, child: int) -> Any:
    """Of a split's child."""
    if child < 0:
        return out.leaf_shares[first_leaf + ~child]
    return out.split_weights[first_split + child]


@inline
def _look_up(edges: Array, splits: Array, edge: Any) -> None:
    """Set what an edge's fields say of the path above it."""
    edge.depth, edge.n_features, edge.earlier_share, place = 1, 1, 1.0, edge.above
    if place != NONE:
        edge.depth, edge.n_features = edges[place].depth + 1, edges[place].n_features + 1
    while place != NONE:
        other = edges[place]
        if splits[other.split].feature == splits[edge.split].feature:
            edge.earlier_depth, edge.earlier_share = other.depth, other.earlier_share * other.ratio
            edge.n_features -= 1
            return
        place = other.above
