"""The bottom of a tree, where one thread finishes a whole subtree, depth first."""

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.kernel import inline, kernel
from distmargin.trees.histograms import (
    Lists,
    accumulate,
    drain,
    drain_and_subtract,
    list_touched,
    make_lists,
)
from distmargin.trees.layout import Layout
from distmargin.trees.nodes import NONE, add_children
from distmargin.trees.routing import partition
from distmargin.trees.rows import Rows
from distmargin.trees.splitting import Rules, Scratch, find_split

NEXT_ROOT, NEXT_NODE = 0, 1

# The smaller child goes first, so at most one node waits for each halving of 2**31 rows.
MAX_WAITING = 33
_STACK_BYTES = 2**28


def make_stack(layout: Layout, lanes: int) -> Lists:
    """Room for the histograms of one thread's waiting nodes."""
    n_entries = len(layout.slots) + 1
    depth = int(np.clip(_STACK_BYTES // (n_entries * lanes * 8), 2, MAX_WAITING))
    return make_lists(depth * n_entries, lanes)


@kernel
def grow_subtrees(
    layout: Layout,
    rules: Rules,
    threshold: float,
    rows: Rows,
    statistics: Array,
    order: Array,
    spare: Array,
    nodes: Array,
    roots: Array,
    inherited: Lists,
    counters: Array,
    scratch: Scratch,
    stack: Lists,
    waiting: Array,
) -> None:
    """Split each root, and every descendant whose gain reaches the threshold, which is positive.

    Threads draw roots and new nodes from `counters`. When `nodes` or the stack is full, a node is
    simply left unexpanded: the selection asks for it again if it matters.
    """
    table = scratch.table
    while True:
        ticket = simd.fetch_add(counters, NEXT_ROOT, 1)
        if ticket >= len(roots):
            return
        root = nodes[roots[ticket]]
        if root.histogram == NONE:
            members = order[root.start : root.start + root.n_rows]
            accumulate(layout, rows, statistics, members, table, table, scratch.touched)
            root.histogram_size = list_touched(layout, scratch.touched, stack.slots)
            drain(statistics, table, stack.slots[: root.histogram_size], stack.sums)
        else:
            _copy(inherited, root.histogram, root.histogram_size, stack)
        root.histogram = 0
        waiting[0], n_waiting = roots[ticket], 1

        while n_waiting:
            n_waiting -= 1
            node = nodes[waiting[n_waiting]]
            base, size = node.histogram, node.histogram_size
            node.histogram = NONE
            if base + 2 * size > len(stack.slots):
                continue
            left = simd.fetch_add(counters, NEXT_NODE, 2)
            if left + 2 > len(nodes):
                continue
            members = order[node.start : node.start + node.n_rows]
            feature, room = layout.features[node.feature], spare[node.start :]
            n_left = partition(feature, node, node.categories, rows, members, room, scratch.sides)
            add_children(nodes, node, left, n_left)
            if node.depth + 1 >= rules.max_depth:
                continue

            side = 2 * n_left > node.n_rows
            small, large = nodes[left + side], nodes[left + 1 - side]
            members = order[small.start : small.start + small.n_rows]
            accumulate(layout, rows, statistics, members, table, table, scratch.touched)
            small.histogram, large.histogram = base + size, base
            small.histogram_size, large.histogram_size = drain_and_subtract(
                statistics, table, stack, base, size, small.histogram
            )
            for index in (left + 1 - side, left + side):
                child = nodes[index]
                find_split(layout, rules, stack, child, scratch)
                if child.gain >= threshold:
                    waiting[n_waiting] = index
                    n_waiting += 1
                else:
                    child.histogram = NONE


@inline
def _copy(source: Lists, start: int, size: int, target: Lists) -> None:
    for i in range(size):
        target.slots[i] = source.slots[start + i]
        simd.store(target.sums, i, simd.load(source.sums, start + i))
