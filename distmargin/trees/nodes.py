"""The explored tree, and best-first selection over it."""

from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute.hashing import mix
from distmargin.compute.kernel import inline, kernel

NONE = -1

NODE = np.dtype(
    [
        ("gain", np.float64),  # of its best split; 0 if it has none
        ("key", np.uint64),  # a hash of the tree's seed and the path from the root
        ("categories", np.uint64, (4,)),  # of a categorical split: the bins that go left
        ("feature", np.int32),
        ("left", np.int32),  # NONE until it is expanded; the right child follows the left
        ("depth", np.int32),
        ("n_rows", np.int32),  # on all ranks
        ("owner", np.int32),  # the rank that holds all its rows, or NONE while all ranks share them
        ("start", np.int32),  # of its rows in the owner's order
        ("histogram", np.int32),  # its first entry in some lists, or NONE
        ("histogram_size", np.int32),
        ("threshold", np.uint8),
        ("missing_left", np.bool_),
    ],
    align=True,
)


@inline
def add_children(nodes: Array, parent: Any, left: int, n_left: int) -> None:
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
    heap, place = np.empty((2, len(nodes) + 1), np.int32)
    return chosen[: _best_first(nodes, np.empty(len(nodes) + 1), heap, place, chosen)]


@kernel
def _best_first(nodes: Array, gains: Array, heap: Array, place: Array, chosen: Array) -> int:
    stack, size = heap, 1
    stack[0] = 0
    for visited in range(len(nodes)):
        size -= 1
        node = stack[size]
        place[node] = visited
        if nodes[node].left != NONE:
            stack[size], stack[size + 1] = nodes[node].left + 1, nodes[node].left
            size += 2

    size, count = _push(gains, heap, place, 0, nodes[0].gain, 0), 0
    while size and count < len(chosen):
        node = chosen[count] = heap[0]
        count += 1
        size = _pop(gains, heap, place, size)
        if nodes[node].left != NONE:
            for child in range(nodes[node].left, nodes[node].left + 2):
                size = _push(gains, heap, place, size, nodes[child].gain, child)
    return count


@inline
def _push(gains: Array, heap: Array, place: Array, size: int, gain: float, node: int) -> int:
    if not gain > 0:
        return size
    _sift_up(gains, heap, place, size, gain, node)
    return size + 1


@inline
def _sift_up(gains: Array, heap: Array, place: Array, hole: int, gain: float, node: int) -> None:
    while hole:
        above = (hole - 1) >> 1
        if gains[above] > gain or (gains[above] == gain and place[heap[above]] < place[node]):
            break
        gains[hole], heap[hole] = gains[above], heap[above]
        hole = above
    gains[hole], heap[hole] = gain, node


@inline
def _pop(gains: Array, heap: Array, place: Array, size: int) -> int:
    """Sink the root's hole to the bottom and refill it from there, which rarely mispredicts."""
    size -= 1
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if gains[child] == gains[child + 1]:
            child += place[heap[child + 1]] < place[heap[child]]
        else:
            child += gains[child + 1] > gains[child]
        gains[hole], heap[hole] = gains[child], heap[child]
        hole = child
    if hole < size:
        _sift_up(gains, heap, place, hole, gains[size], heap[size])
    return size
