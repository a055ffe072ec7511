"""The explored tree, and best-first selection over it."""

from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute.hashing import mix
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.trees.growing.heap import first, pop, push
from distmargin.trees.growing.routing import SPLIT

NONE = -1

NODE = np.dtype(
    [
        ("key", np.uint64),  # a hash of the tree's seed and the path from the root
        ("categories", np.uint64, (4,)),  # of a categorical split: the bins that go left
        ("gain", np.float32),  # of its best split, in the histograms' units; 0 if it has none
        ("feature", np.int32),
        ("left", np.int32),  # NONE until it is expanded; the right child follows the left
        ("depth", np.int32),
        ("n_rows", np.int32),  # on all ranks
        ("owner", np.int32),  # the rank that holds all its rows, or NONE while all ranks share them
        ("start", np.int32),  # of its rows in the owner's order; if shared, its row of ranges
        ("histogram", np.int32),  # its first entry in some `SparseHistograms`, or NONE
        ("histogram_size", np.int32),
        ("threshold", np.uint8),
        ("missing_left", np.bool_),
        ("left_is_heavier", np.bool_),
    ],
    align=True,
)


@inline
def add_children(nodes: Array, parent: Any, left: int, n_left: int) -> None:
    """Make `nodes[left]` and the next node the children of `parent`, with no split yet."""
    parent.left = left
    for side in range(2):
        child = nodes[left + side]
        child.gain, child.left, child.histogram = 0.0, NONE, NONE
        child.key, child.depth, child.owner = (
            mix(parent.key, side + 1),
            parent.depth + 1,
            parent.owner,
        )
        child.n_rows = parent.n_rows - n_left if side else n_left
        child.start = parent.start + side * n_left


def best_first(nodes: Array, max_splits: int) -> Array:
    """The nodes that a priority queue would split, in its order, as far as they are explored.

    Of equal gains, the node further left goes first.
    """
    chosen = np.empty(min(max_splits, len(nodes)), np.int32)
    heap, place, at_place = (
        np.zeros(len(nodes) + 2, np.uint64),
        *np.empty((2, len(nodes)), np.int32),
    )
    return chosen[: _best_first(nodes, heap, place, at_place, chosen)]


@kernel
def _best_first(nodes: Array, heap: Array, place: Array, at_place: Array, chosen: Array) -> int:
    """Fill `chosen` (most splits,), and return their count. The rest is room for each node."""
    # Children come after their parent, so two sweeps number the nodes from left to right.
    sizes = at_place
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node].left
        sizes[node] = 1 if left == NONE else 1 + sizes[left] + sizes[left + 1]
    place[0] = 0
    for node in range(len(nodes)):
        left = nodes[node].left
        if left != NONE:
            place[left], place[left + 1] = place[node] + 1, place[node] + 1 + sizes[left]
    for node in range(len(nodes)):
        at_place[place[node]] = node

    size, count = push(heap, np.uint64(0), nodes[0].gain, 0), 0
    while size and count < len(chosen):
        node = chosen[count] = at_place[first(heap)]
        count += 1
        size = pop(heap, size)
        if nodes[node].left != NONE:
            for child in range(nodes[node].left, nodes[node].left + 2):
                size = push(heap, size, nodes[child].gain, place[child])
    return count


def number_tree(nodes: Array, chosen: Array, features: Array) -> tuple[Array, Array]:
    """The chosen nodes as a tree's splits, and the node of each of its leaves."""
    splits, leaf_nodes = np.zeros(len(chosen), SPLIT), np.zeros(len(chosen) + 1, np.int32)
    _number_tree(nodes, chosen, features, np.full(len(nodes), NONE, np.int32), splits, leaf_nodes)
    return splits, leaf_nodes


@kernel
def _number_tree(
    nodes: Array, chosen: Array, features: Array, numbers: Array, splits: Array, leaf_nodes: Array
) -> None:
    """Fill `splits` (chosen,) and `leaf_nodes` (chosen + 1,). `numbers` (nodes,) begins as NONE."""
    for index in range(len(chosen)):
        numbers[chosen[index]] = index
    n_leaves = 0
    for index in range(len(chosen)):
        node, split = nodes[chosen[index]], splits[index]
        split.feature = node.feature
        if not features[node.feature].categorical:
            split.threshold, split.missing_left = node.threshold, node.missing_left
        for side in range(2):
            number = numbers[node.left + side]
            split.children[side] = ~n_leaves if number == NONE else number
            if number == NONE:
                leaf_nodes[n_leaves] = node.left + side
                n_leaves += 1
