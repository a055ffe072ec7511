"""The kernels that work on one level of shared nodes."""

from typing import NamedTuple

from distmargin._types import Array
from distmargin.compute import blocks, simd
from distmargin.compute.jit.kernel import kernel
from distmargin.trees.arrays import (
    LeafIndices,
    NodeIndices,
    RowIndices,
    Vectors,
)
from distmargin.trees.binning.layout import FeatureLayout
from distmargin.trees.growing.cuts import SplitParams
from distmargin.trees.growing.histograms import (
    SparseHistograms,
    accumulate,
    drain,
    move_to_table,
    subtract,
)
from distmargin.trees.growing.nodes import NONE, add_children
from distmargin.trees.growing.routing import TreeRows, partition
from distmargin.trees.growing.scratch import Scratch
from distmargin.trees.growing.splitting import find_split

# Which of a node's rows to sum. A child's side is its distance from the left child, so that is 0.
RIGHT, NEITHER, WHOLE = 1, 2, 3


class Level(NamedTuple):
    """Shared nodes that are worked on together. A stripe is one thread's share of the rows."""

    nodes: Array  # of NODE: the whole explored tree
    chosen: NodeIndices
    ranges: Array  # int64 (shared nodes, stripes, 2): a node's start and stop, at `node.start`
    sides: Array  # int64 (chosen,): which of each node's rows to sum
    halves: Array  # int64 (2 * chosen, stripes, 2): the `ranges` of their children


class Children(NamedTuple):
    """Where a level's children go."""

    first_node: int
    first_range: int
    places: Array  # int64 (chosen,): room for each summed child's histogram
    n_left: Array  # int64 (chosen,): the left child's rows on all ranks


@kernel
def count_up(first: int, order: RowIndices) -> None:
    """Fill `order` with the numbers from `first` on."""
    for i in range(len(order)):
        order[i] = first + i


@kernel
def poll(
    layout: FeatureLayout,
    data: TreeRows,
    level: Level,
    polled: RowIndices,
    sides: Array,
    leads: Array,
) -> None:
    """Add to `leads` (chosen,) how many more rows go left than right, judged by a few."""
    ranges = level.ranges
    for i in range(len(level.chosen)):
        node = level.nodes[level.chosen[i]]
        for stripe in range(ranges.shape[1]):
            start, stop = ranges[node.start, stripe, 0], ranges[node.start, stripe, 1]
            count = min(stop - start, 1 + (len(polled) - 1) // ranges.shape[1])
            for j in range(count):
                polled[j] = data.order[start + (stop - start) * j // count]
            feature, some = layout.features[node.feature], polled[:count]
            n_left = partition(feature, node, node.categories, data.binned, some, data.spare, sides)
            leads[i] += (2 * n_left - count) * (stop - start) // max(count, 1)


@kernel
def measure(level: Level) -> tuple[int, int]:
    """The entries that a level's sums take, and its rows on this rank."""
    nodes, chosen, ranges, sides, _ = level
    size = n_rows = 0
    for i in range(len(chosen)):
        node = nodes[chosen[i]]
        size += node.histogram_size if sides[i] != NEITHER else 0
        for stripe in range(ranges.shape[1]):
            n_rows += ranges[node.start, stripe, 1] - ranges[node.start, stripe, 0]
    return size, n_rows


@kernel
def sum_stripe(
    layout: FeatureLayout,
    data: TreeRows,
    histograms: SparseHistograms,
    level: Level,
    stripe: int,
    scratch: Scratch,
    target: Array,
    by_class: Array,
    out: Vectors,
) -> None:
    """Partition a stripe of each node, and sum one side at the slots that the node occupies.

    `out` takes those sums, node after node. Rows are first added to `target`, which is the
    scratch's table or `by_class` (lanes, slots).
    """
    rows, statistics, order, spare = data
    nodes, chosen, ranges, sides, halves = level
    written = 0
    for i in range(len(chosen)):
        node = nodes[chosen[i]]
        start, stop = ranges[node.start, stripe, 0], ranges[node.start, stripe, 1]
        middle = stop
        if sides[i] != WHOLE:
            feature, row_indices, room = (
                layout.features[node.feature],
                order[start:stop],
                spare[start:],
            )
            n_left = partition(
                feature, node, node.categories, rows, row_indices, room, scratch.sides
            )
            middle = start + n_left
        halves[2 * i, stripe, 0], halves[2 * i, stripe, 1] = start, middle
        halves[2 * i + 1, stripe, 0], halves[2 * i + 1, stripe, 1] = middle, stop
        if sides[i] != NEITHER:
            row_indices = order[middle:stop] if sides[i] == RIGHT else order[start:middle]
            accumulate(
                layout, rows, statistics, row_indices, scratch.table, target, scratch.touched
            )
            move_to_table(by_class, scratch.table)
            slots = histograms.slots[node.histogram : node.histogram + node.histogram_size]
            drain(statistics, scratch.table, slots, out[written:])
            written += node.histogram_size


@kernel
def join_stripes(halves: Array, parts: Array, size: int, counts: Array) -> None:
    """Add up `parts` (stripes, entries) in the first, and count each left child's rows."""
    for stripe in range(1, len(parts)):
        sums, part = parts[0], parts[stripe]
        for i in range(size * blocks.count(sums)):
            simd.store(sums, i, simd.load(sums, i) + simd.load(part, i))
    for i in range(len(counts)):
        counts[i] = 0
        for stripe in range(len(parts)):
            counts[i] += halves[2 * i, stripe, 1] - halves[2 * i, stripe, 0]


@kernel
def label(ranges: Array, numbers: Array, order: RowIndices, leaves: LeafIndices) -> None:
    """Set `leaves` to `numbers[i]` in the rows of `order` within `ranges[i]`, of shape (2,)."""
    for i in range(len(numbers)):
        for row in order[ranges[i, 0] : ranges[i, 1]]:
            leaves[row] = numbers[i]


@kernel
def adopt(
    layout: FeatureLayout,
    params: SplitParams,
    histograms: SparseHistograms,
    nodes: Array,
    chosen: Array,
    sums: Vectors,
    scratch: Scratch,
) -> None:
    """Keep the occupied entries of `sums` (chosen * slots,), and find each node's split."""
    for i in range(len(chosen)):
        node, size = nodes[chosen[i]], 0
        for entry in range(len(layout.slots)):
            histograms.slots[node.histogram + size] = layout.slots[entry]
            is_occupied = entry == 0
            for block in range(blocks.count(sums)):
                vector = blocks.load(sums, i * len(layout.slots) + entry, block)
                blocks.store(histograms.sums, node.histogram + size, block, vector)
                is_occupied |= simd.any_nonzero(vector)
            size += is_occupied
        node.histogram_size = size
        find_split(layout, params, histograms, node, scratch)


@kernel
def finish_level(
    layout: FeatureLayout,
    params: SplitParams,
    histograms: SparseHistograms,
    level: Level,
    children: Children,
    sums: Vectors,
    scratch: Scratch,
) -> None:
    """Add the children, given `sum_stripe`'s sums over all ranks, and find their splits.

    The summed child's histogram goes to its place, and its sibling takes over the parent's.
    """
    nodes, parents, _, sides, _ = level
    first_child, first_range, places, n_left = children
    read = 0
    for i in range(len(parents)):
        parent, left = nodes[parents[i]], first_child + 2 * i
        add_children(nodes, parent, left, n_left[i])
        # Shared children start at rows of the ranges, not within their parent's rows.
        nodes[left].start, nodes[left + 1].start = first_range + 2 * i, first_range + 2 * i + 1
        if sides[i] == NEITHER:
            continue
        summed, other = nodes[left + sides[i]], nodes[left + 1 - sides[i]]
        summed.histogram, other.histogram, parent.histogram = places[i], parent.histogram, NONE
        summed.histogram_size, other.histogram_size = subtract(
            histograms, other.histogram, parent.histogram_size, sums[read:], summed.histogram
        )
        read += parent.histogram_size
        find_split(layout, params, histograms, summed, scratch)
        find_split(layout, params, histograms, other, scratch)
