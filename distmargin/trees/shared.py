"""The top of a tree, where all threads of all ranks work on every node, a level at a time."""

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.collective import Collective
from distmargin.compute.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.trees.histograms import (
    Lists,
    accumulate,
    drain,
    make_lists,
    move_to_table,
    subtract,
)
from distmargin.trees.layout import Layout
from distmargin.trees.nodes import NONE, add_children
from distmargin.trees.routing import partition
from distmargin.trees.rows import Rows, with_columns
from distmargin.trees.splitting import Rules, Scratch, find_split

_KEPT_BYTES = 2**28  # for histograms that wait for their node's split; the rest are rebuilt
_FEW_ADDITIONS = 2**21  # on each rank: about the time of two exchanges
_FEW_PACKED = 2**14  # rows, for which a table by class is not worth compiling
_POLLED_ROWS = 128

_LEFT, _RIGHT, _NEITHER, _WHOLE = range(4)  # which of a node's rows to sum


class SharedNodes:
    """Each thread keeps one stripe of this rank's rows, in which every shared node is a range."""

    def __init__(
        self,
        layout: Layout,
        rows: Rows,
        scratches: list[Scratch],
        collective: Collective,
        threads: Threads,
    ) -> None:
        self._layout, self._rows, self._scratches = layout, with_columns(rows), scratches
        self._collective, self._threads = collective, threads
        self._n_entries = len(layout.slots)
        (lanes,) = scratches[0].table.dtype["lanes"].shape
        self.capacity = int(np.clip(_KEPT_BYTES // (self._n_entries * lanes * 8), 2, 512))
        self.lists = make_lists(self.capacity * self._n_entries, lanes)
        self._parts = simd.zeros((len(scratches), len(self.lists.slots) // 2), np.int64, lanes)
        self.order, self._spare = np.empty((2, len(rows.dense)), np.uint32)
        self._by_class = np.zeros((len(scratches), lanes, len(layout.slot_features)), np.int64)
        self._poll = np.empty(_POLLED_ROWS, np.uint32)
        self._few_rows = _FEW_ADDITIONS * collective.size // (len(layout.column_slots) + 1)

    def start(self, statistics: Array, members: Array, rules: Rules) -> None:
        """Begin a tree whose root holds the rows `members`."""
        self._statistics, self._rules = statistics, rules
        self._is_packed = statistics.dtype == np.int64
        self._threads.over_rows(lambda a, b: np.copyto(self.order[a:b], members[a:b]), len(members))
        cuts = np.arange(len(self._scratches) + 1) * len(members) // len(self._scratches)
        self._ranges = np.column_stack([cuts[:-1], cuts[1:]])[None]  # (node, stripe, start or stop)
        self._free = list(range((self.capacity - 1) * self._n_entries, -1, -self._n_entries))

    def release(self, nodes: Array, finished: Array) -> None:
        self.free(nodes["histogram"][finished])
        nodes["histogram"][finished] = NONE

    def free(self, histograms: Array) -> None:
        self._free += [each for each in histograms.tolist() if each != NONE]

    @property
    def is_crowded(self) -> bool:
        """Whether histograms that only a later pass might need should give up their room."""
        return len(self._free) < max(self.capacity // 2, 2)

    @property
    def room(self) -> int:
        """For how many more histograms."""
        return len(self._free)

    def members(self, nodes: Array, chosen: Array) -> list[list[Array]]:
        """Each node's rows in each stripe."""
        ranges = self._ranges[nodes["start"][chosen]].tolist()
        return [[self.order[start:stop] for start, stop in each] for each in ranges]

    def label(self, nodes: Array, chosen: Array, numbers: Array, leaves: Array) -> None:
        """Set `leaves` to each chosen node's number in its rows."""
        ranges = self._ranges.swapaxes(0, 1).take(nodes["start"][chosen], 1)
        self._threads.run(lambda i: _label(ranges[i], numbers, self.order, leaves), len(ranges))

    def build(self, nodes: Array, chosen: Array) -> None:
        """Give nodes their row count, histogram and best split. Every rank must call this."""
        starts = np.array([self._free.pop() for _ in chosen])
        nodes["histogram"][chosen], nodes["histogram_size"][chosen] = starts, self._n_entries
        for start in starts:
            self.lists.slots[start : start + self._n_entries] = self._layout.slots
        sums, _, nodes["n_rows"][chosen] = self._sum(nodes, chosen, np.full(len(chosen), _WHOLE))
        _adopt(self._layout, self._rules, self.lists, nodes, chosen, sums, self._scratches[0])

    def split(self, nodes: Array, parents: Array, first_child: int) -> None:
        """Add the parents' children and find their best splits. Every rank must call this."""
        sides = self._smaller_sides(nodes, parents)
        is_deepest = nodes["depth"][parents] + 1 >= self._rules.max_depth
        sides[is_deepest] = _NEITHER
        sums, halves, n_left = self._sum(nodes, parents, sides)
        places = [NONE if each else self._free.pop() for each in is_deepest.tolist()]
        _add_children(
            self._layout, self._rules, self.lists, nodes, parents, sides, np.array(places), n_left,
            first_child, len(self._ranges), sums, self._scratches[0],
        )  # fmt: skip
        self._ranges = np.concatenate([self._ranges, halves])
        self.release(nodes, parents)

    def _smaller_sides(self, nodes: Array, parents: Array) -> Array:
        """A guess at each parent's smaller child. A wrong one costs only time."""
        if self._collective.size > 1 and nodes["n_rows"][parents].sum() <= self._few_rows:
            return nodes["left_is_heavier"][parents].astype(np.int64)  # which needs no exchange
        leads, scratch = np.zeros(len(parents), np.int64), self._scratches[0]
        rows = self._rows, self._ranges, self.order, self._spare, self._poll
        _poll(self._layout, nodes, parents, *rows, scratch.sides, leads)
        return (self._collective.allreduce(leads) > 0).astype(np.int64)

    def _sum(self, nodes: Array, chosen: Array, sides: Array) -> tuple[Array, Array, Array]:
        """Partition nodes, and sum one side of each over all ranks, at the slots that it occupies.

        Also returns the children's ranges, and the rows on all ranks of each left or whole node.
        """
        n_stripes = len(self._scratches)
        halves, counts = np.empty((2 * len(chosen), n_stripes, 2), np.int64), np.empty_like(sides)
        size, n_rows = _measure(nodes, chosen, sides, self._ranges)
        is_long = self._is_packed and n_rows > max(self._by_class.size * len(chosen), _FEW_PACKED)
        by_class = self._by_class if is_long else self._by_class[:, :0, :0]
        parts = self._parts[:, :size]
        self._threads.run(
            lambda stripe: _sum_stripe(
                self._layout,
                self._rows,
                self._statistics,
                self.order,
                self._spare,
                self._ranges,
                stripe,
                self.lists,
                nodes,
                chosen,
                sides,
                by_class[stripe] if is_long else self._scratches[stripe].table,
                by_class[stripe],
                self._scratches[stripe],
                halves,
                parts[stripe],
            ),
            n_stripes,
        )
        _join_stripes(halves, self._parts, size, counts)
        sums, counts = self._collective.sum_each(parts[0].view(np.int64), counts)
        return sums.view(parts.dtype), halves, counts


@kernel
def _poll(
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
def _measure(nodes: Array, chosen: Array, sides: Array, ranges: Array) -> tuple[int, int]:
    """The entries that these nodes' sums take, and their rows on this rank."""
    size = n_rows = 0
    for i in range(len(chosen)):
        node = nodes[chosen[i]]
        size += node.histogram_size if sides[i] != _NEITHER else 0
        for stripe in range(ranges.shape[1]):
            n_rows += ranges[node.start, stripe, 1] - ranges[node.start, stripe, 0]
    return size, n_rows


@kernel
def _sum_stripe(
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
        if sides[i] != _WHOLE:
            feature, members, room = layout.features[node.feature], order[start:stop], spare[start:]
            n_left = partition(feature, node, node.categories, rows, members, room, scratch.sides)
            middle = start + n_left
        halves[2 * i, stripe, 0], halves[2 * i, stripe, 1] = start, middle
        halves[2 * i + 1, stripe, 0], halves[2 * i + 1, stripe, 1] = middle, stop
        if sides[i] != _NEITHER:
            members = order[middle:stop] if sides[i] == _RIGHT else order[start:middle]
            accumulate(layout, rows, statistics, members, scratch.table, target, scratch.touched)
            move_to_table(by_class, scratch.table)
            slots = lists.slots[node.histogram : node.histogram + node.histogram_size]
            drain(statistics, scratch.table, slots, out[written:])
            written += node.histogram_size


@kernel
def _join_stripes(halves: Array, parts: Array, size: int, counts: Array) -> None:
    for stripe in range(1, len(parts)):
        sums, part = parts[0], parts[stripe]
        for entry in range(size):
            simd.store(sums, entry, simd.load(sums, entry) + simd.load(part, entry))
    for i in range(len(counts)):
        counts[i] = 0
        for stripe in range(len(parts)):
            counts[i] += halves[2 * i, stripe, 1] - halves[2 * i, stripe, 0]


@kernel
def _label(ranges: Array, numbers: Array, order: Array, leaves: Array) -> None:
    for i in range(len(numbers)):
        for row in order[ranges[i, 0] : ranges[i, 1]]:
            leaves[row] = numbers[i]


@kernel
def _adopt(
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
def _add_children(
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
        nodes[left].start, nodes[left + 1].start = first_range + 2 * i, first_range + 2 * i + 1
        if sides[i] == _NEITHER:
            continue
        summed, other = nodes[left + sides[i]], nodes[left + 1 - sides[i]]
        summed.histogram, other.histogram, parent.histogram = places[i], parent.histogram, NONE
        summed.histogram_size, other.histogram_size = subtract(
            lists, other.histogram, parent.histogram_size, sums[read:], summed.histogram
        )
        read += parent.histogram_size
        find_split(layout, rules, lists, summed, scratch)
        find_split(layout, rules, lists, other, scratch)
