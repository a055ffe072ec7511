"""The kernels that work on one level of shared nodes.

`ranges[node.start, stripe]` is the start and stop of a shared node's rows in one thread's stripe.
"""

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.kernel import kernel
from distmargin.trees.histograms import Lists, accumulate, drain, move_to_table, subtract
from distmargin.trees.layout import Layout
from distmargin.trees.nodes import NONE, add_children
from distmargin.trees.routing import partition
from distmargin.trees.rows import Rows
from distmargin.trees.splitting import Rules, Scratch, find_split

# Which of a node's rows to sum. A child's side is its distance from the left child, so that is 0.
RIGHT, NEITHER, WHOLE = 1, 2, 3


@kernel
def poll(
    layout: Layout,
    nodes: Array,
    parents: Array,
    rows: Rows,
    ranges: Array,
    order: Array,
    spare: Array,
    polled: Array,
    sides: Array,
    leads: Array,
) -> None:
    """Estimate from a few rows how many more go left than right."""
    for i in range(len(parents)):
        node = nodes[parents[i]]
        for stripe in range(ranges.shape[1]):
            start, stop = ranges[node.start, stripe, 0], ranges[node.start, stripe, 1]
            count = min(stop - start, 1 + (len(polled) - 1) // ranges.shape[1])
            for j in range(count):
                polled[j] = order[start + (stop - start) * j // count]
            feature = layout.features[node.feature]
            n_left = partition(feature, node, node.categories, rows, polled[:count], spare, sides)
            leads[i] += (2 * n_left - count) * (stop - start) // max(count, 1)


@kernel
def measure(nodes: Array, chosen: Array, sides: Array, ranges: Array) -> tuple[int, int]:
    """The entries that these nodes' sums take, and their rows on this rank."""
    size = n_rows = 0
    for i in range(len(chosen)):
        node = nodes[chosen[i]]
        size += node.histogram_size if sides[i] != NEITHER else 0
        for stripe in range(ranges.shape[1]):
            n_rows += ranges[node.start, stripe, 1] - ranges[node.start, stripe, 0]
    return size, n_rows


@kernel
def sum_stripe(
    layout: Layout,
    rows: Rows,
    statistics: Array,
    order: Array,
    spare: Array,
    ranges: Array,
    stripe: int,
    lists: Lists,
    nodes: Array,
    chosen: Array,
    sides: Array,
    target: Array,
    by_class: Array,
    scratch: Scratch,
    halves: Array,
    out: Array,
) -> None:
    written = 0
    for i in range(len(chosen)):
        node = nodes[chosen[i]]
        start, stop = ranges[node.start, stripe, 0], ranges[node.start, stripe, 1]
        middle = stop
        if sides[i] != WHOLE:
            feature, members, room = layout.features[node.feature], order[start:stop], spare[start:]
            n_left = partition(feature, node, node.categories, rows, members, room, scratch.sides)
            middle = start + n_left
        halves[2 * i, stripe, 0], halves[2 * i, stripe, 1] = start, middle
        halves[2 * i + 1, stripe, 0], halves[2 * i + 1, stripe, 1] = middle, stop
        if sides[i] != NEITHER:
            members = order[middle:stop] if sides[i] == RIGHT else order[start:middle]
            accumulate(layout, rows, statistics, members, scratch.table, target, scratch.touched)
            move_to_table(by_class, scratch.table)
            slots = lists.slots[node.histogram : node.histogram + node.histogram_size]
            drain(statistics, scratch.table, slots, out[written:])
            written += node.histogram_size


@kernel
def join_stripes(halves: Array, parts: Array, size: int, counts: Array) -> None:
    for stripe in range(1, len(parts)):
        sums, part = parts[0], parts[stripe]
        for entry in range(size):
            simd.store(sums, entry, simd.load(sums, entry) + simd.load(part, entry))
    for i in range(len(counts)):
        counts[i] = 0
        for stripe in range(len(parts)):
            counts[i] += halves[2 * i, stripe, 1] - halves[2 * i, stripe, 0]


@kernel
def label(ranges: Array, numbers: Array, order: Array, leaves: Array) -> None:
    for i in range(len(numbers)):
        for row in order[ranges[i, 0] : ranges[i, 1]]:
            leaves[row] = numbers[i]


@kernel
def adopt(
    layout: Layout,
    rules: Rules,
    lists: Lists,
    nodes: Array,
    chosen: Array,
    sums: Array,
    scratch: Scratch,
) -> None:
    for i in range(len(chosen)):
        node, size = nodes[chosen[i]], 0
        for entry in range(len(layout.slots)):
            vector = simd.load(sums, i * len(layout.slots) + entry)
            lists.slots[node.histogram + size] = layout.slots[entry]
            simd.store(lists.sums, node.histogram + size, vector)
            size += simd.any_nonzero(vector) or entry == 0
        node.histogram_size = size
        find_split(layout, rules, lists, node, scratch)


@kernel
def finish_level(
    layout: Layout,
    rules: Rules,
    lists: Lists,
    nodes: Array,
    parents: Array,
    sides: Array,
    places: Array,
    n_left: Array,
    first_child: int,
    first_range: int,
    sums: Array,
    scratch: Scratch,
) -> None:
    """The summed child's histogram goes to its place, and its sibling takes over the parent's."""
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
            lists, other.histogram, parent.histogram_size, sums[read:], summed.histogram
        )
        read += parent.histogram_size
        find_split(layout, rules, lists, summed, scratch)
        find_split(layout, rules, lists, other, scratch)
