"""The bottom of a tree, where one thread finishes a whole subtree.

Depth first, few histograms wait, so they stay in the cache. But only a guess at the least gain says
where to stop. A thread that has the whole tree can go best first, and split no node in vain.
"""

from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import blocks, simd
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.trees.arrays import (
    NodeIndices,
    Vectors,
)
from distmargin.trees.binning.layout import FeatureLayout
from distmargin.trees.growing.cuts import SplitParams
from distmargin.trees.growing.heap import first, pop, push
from distmargin.trees.growing.histograms import (
    SparseHistograms,
    accumulate,
    drain,
    drain_and_subtract,
    drop_empty,
    list_touched,
    make_histograms,
)
from distmargin.trees.growing.nodes import NONE, add_children
from distmargin.trees.growing.routing import TreeRows, partition
from distmargin.trees.growing.scratch import Scratch
from distmargin.trees.growing.splitting import find_split

NEXT_ROOT, NEXT_NODE = 0, 1

_MAX_WAITING = 2**15
_MAX_DEPTH = 33  # depth first, at most one node waits for each halving of 2**31 rows
_STACK_BYTES = 2**28


class Subtrees(NamedTuple):
    """The work that one rank's threads share."""

    nodes: Array  # of NODE, with room for the new ones
    roots: NodeIndices
    inherited: SparseHistograms  # where the roots that have a histogram keep it
    counters: Array  # int64 (2,): the next root and the next node to be taken
    min_gain: float  # positive
    is_best_first: bool


class Stack(NamedTuple):
    """One thread's nodes that wait for their split, and their histograms."""

    histograms: SparseHistograms
    waiting: Array  # a heap


def make_stack(layout: FeatureLayout, table: Vectors, extra_entries: int = 0) -> Stack:
    """With room to go depth first. Best first needs more."""
    n_entries = len(layout.slots) + 1
    depth = min(max(_STACK_BYTES // (n_entries * table[:1].nbytes), 2), _MAX_DEPTH)
    histograms = make_histograms(depth * n_entries + extra_entries, table)
    return Stack(histograms, np.empty(_MAX_WAITING + 1, np.uint64))


@kernel
def grow_subtrees(
    layout: FeatureLayout,
    params: SplitParams,
    data: TreeRows,
    work: Subtrees,
    scratch: Scratch,
    own: Stack,
) -> None:
    """Split each root, and every descendant whose gain reaches `work.min_gain`.

    When the nodes or the stack are full, a node is simply left unexpanded: the selection asks for
    it again if it matters.
    """
    rows, statistics, order, spare = data
    nodes, roots, inherited, counters, min_gain, is_best_first = work
    stack, waiting = own
    table = scratch.table
    while True:
        ticket = simd.fetch_add(counters, NEXT_ROOT, 1)
        if ticket >= len(roots):
            return
        root = nodes[roots[ticket]]
        if root.histogram == NONE:
            row_indices = order[root.start : root.start + root.n_rows]
            accumulate(layout, rows, statistics, row_indices, table, table, scratch.touched)
            size = list_touched(layout, scratch.touched, stack.slots)
            drain(statistics, table, stack.slots[:size], stack.sums)
            root.histogram_size = drop_empty(stack, size)
        else:
            _copy(inherited, root.histogram, root.histogram_size, stack)
        root.histogram = 0
        if root.feature == NONE:  # the root of a whole tree
            find_split(layout, params, stack, root, scratch)
        if not root.gain > 0:
            root.histogram = NONE
            continue
        n_waiting, end = push(waiting, np.uint64(0), 1.0, roots[ticket]), root.histogram_size

        while n_waiting:
            node = nodes[first(waiting)]
            n_waiting = pop(waiting, n_waiting)
            base, size = node.histogram, node.histogram_size
            node.histogram = NONE
            if not is_best_first:  # every later histogram is finished with
                end = base + size
            if end + size > len(stack.slots) or n_waiting + 2 >= len(waiting):
                continue
            left = simd.fetch_add(counters, NEXT_NODE, 2)
            if left + 2 > len(nodes):
                continue
            row_indices = order[node.start : node.start + node.n_rows]
            feature, room = layout.features[node.feature], spare[node.start :]
            n_left = partition(
                feature, node, node.categories, rows, row_indices, room, scratch.sides
            )
            add_children(nodes, node, left, n_left)
            if node.depth + 1 >= params.max_depth:
                continue

            side = 2 * n_left > node.n_rows
            small, large = nodes[left + side], nodes[left + 1 - side]
            row_indices = order[small.start : small.start + small.n_rows]
            accumulate(layout, rows, statistics, row_indices, table, table, scratch.touched)
            small.histogram, large.histogram = end, base
            small.histogram_size, large.histogram_size = drain_and_subtract(
                statistics, table, stack, base, size, small.histogram
            )
            end += small.histogram_size
            for index in (left + 1 - side, left + side):  # depth first, the smaller is next
                child = nodes[index]
                find_split(layout, params, stack, child, scratch)
                if child.gain >= min_gain:
                    priority = child.gain if is_best_first else n_waiting + 1.0
                    n_waiting = push(waiting, n_waiting, priority, index)
                else:
                    child.histogram = NONE


@inline
def _copy(source: SparseHistograms, start: int, size: int, target: SparseHistograms) -> None:
    """Copy the histogram at `start` to the front of `target`."""
    for i in range(size):
        target.slots[i] = source.slots[start + i]
        blocks.copy(source.sums, start + i, target.sums, i)
