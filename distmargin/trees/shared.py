"""The top of a tree, where all threads of all ranks work on every node, a level at a time."""

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.collective import Collective
from distmargin.compute.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.trees.histograms import Lists, accumulate, drain, make_lists, subtract
from distmargin.trees.layout import Layout
from distmargin.trees.nodes import NONE, add_children
from distmargin.trees.routing import partition
from distmargin.trees.rows import Rows, with_columns
from distmargin.trees.splitting import Rules, Scratch, find_split

_KEPT_BYTES = 2**28  # for histograms that wait for their node's split; the rest are rebuilt
_FEW_ADDITIONS = 2**21  # on each rank: about the time of two exchanges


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
        self._few_rows = _FEW_ADDITIONS * collective.size // (len(layout.column_slots) + 1)

    def start(self, statistics: Array, members: Array, rules: Rules) -> None:
        """Begin a tree whose root holds the rows `members`."""
        self._statistics, self._rules = statistics, rules
        self.order[: len(members)] = members
        cuts = np.arange(len(self._scratches) + 1) * len(members) // len(self._scratches)
        self._ranges = np.column_stack([cuts[:-1], cuts[1:]])[None]  # (node, stripe, start or stop)
        self.forget_histograms()

    def forget_histograms(self) -> None:
        self._free = list(range((self.capacity - 1) * self._n_entries, -1, -self._n_entries))

    def release(self, nodes: Array, finished: Array) -> None:
        self._free += [each for each in nodes["histogram"][finished].tolist() if each != NONE]
        nodes["histogram"][finished] = NONE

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
        ranges = self._ranges_of(nodes, chosen)
        self._threads.run(lambda i: _label(ranges[i], numbers, self.order, leaves), len(ranges))

    def build(self, nodes: Array, chosen: Array) -> None:
        """Give nodes their row count, histogram and best split. Every rank must call this."""
        starts = np.array([self._free.pop() for _ in chosen])
        nodes["histogram"][chosen], nodes["histogram_size"][chosen] = starts, self._n_entries
        for start in starts:
            self.lists.slots[start : start + self._n_entries] = self._layout.slots
        ranges = self._ranges_of(nodes, chosen)
        sums, nodes["n_rows"][chosen] = self._sum_rows(nodes, ranges, chosen, _lengths(ranges))
        _adopt(self._layout, self._rules, self.lists, nodes, chosen, sums, self._scratches[0])

    def split(self, nodes: Array, parents: Array, first_child: int) -> None:
        """Add the parents' children and find their best splits. Every rank must call this."""
        ranges = self._ranges_of(nodes, parents)
        halves = np.empty((len(ranges), len(parents), 2, 2), np.int64)
        self._threads.run(
            lambda stripe: _partition(
                self._layout,
                self._rows,
                nodes,
                parents,
                ranges[stripe],
                self.order,
                self._spare,
                self._scratches[stripe].sides,
                halves[stripe],
            ),
            len(ranges),
        )
        own_left, n_rows = _lengths(halves[:, :, 0]), nodes["n_rows"][parents]
        (deeper,) = (nodes["depth"][parents] + 1 < self._rules.max_depth).nonzero()
        # One child is summed, and it is best the smaller. On few rows a wrong guess costs less than
        # an exchange of counts would.
        if self._collective.size > 1 and n_rows.sum() <= self._few_rows:
            sides = nodes["left_is_heavier"][parents]
        else:
            sides = 2 * self._collective.allreduce(own_left) > n_rows
        summed = 2 * deeper + sides[deeper]
        halves = halves.reshape(len(ranges), -1, 2)
        sums, n_left = self._sum_rows(nodes, halves.take(summed, 1), parents[deeper], own_left)

        _add_children(nodes, parents, first_child, n_left, len(self._ranges))
        self._ranges = np.concatenate([self._ranges, halves.swapaxes(0, 1)])
        nodes["histogram"][first_child + summed] = [self._free.pop() for _ in summed]
        _subtract(
            self._layout, self._rules, self.lists, nodes, parents[deeper], first_child + summed,
            sums, self._scratches[0],
        )  # fmt: skip
        self.release(nodes, parents)

    def _sum_rows(
        self, nodes: Array, ranges: Array, listed_by: Array, counts: Array
    ) -> tuple[Array, Array]:
        """All ranks' sums over some ranges, at the slots that `listed_by` occupy, and of `counts`."""
        parts = self._parts[:, : nodes["histogram_size"][listed_by].sum()]
        self._threads.run(
            lambda stripe: _sum_stripe(
                self._layout,
                self._rows,
                self._statistics,
                self.order,
                ranges[stripe],
                self.lists,
                nodes,
                listed_by,
                self._scratches[stripe],
                parts[stripe],
            ),
            len(ranges),
        )
        local = parts[0].view(np.int64)
        for part in parts[1:]:
            local += part.view(np.int64)
        sums, counts = self._collective.sum_each(local, counts)
        return sums.view(parts.dtype), counts

    def _ranges_of(self, nodes: Array, chosen: Array) -> Array:
        return self._ranges.swapaxes(0, 1).take(nodes["start"][chosen], 1)


def _lengths(ranges: Array) -> Array:
    """Each node's rows in all stripes."""
    return np.asarray((ranges[:, :, 1] - ranges[:, :, 0]).sum(axis=0))


@kernel
def _partition(
    layout: Layout,
    rows: Rows,
    nodes: Array,
    parents: Array,
    ranges: Array,
    order: Array,
    spare: Array,
    sides: Array,
    halves: Array,
) -> None:
    for i in range(len(parents)):
        start, stop = ranges[i, 0], ranges[i, 1]
        node = nodes[parents[i]]
        feature, members = layout.features[node.feature], order[start:stop]
        n_left = partition(feature, node, node.categories, rows, members, spare[start:], sides)
        halves[i, 0, 0], halves[i, 0, 1] = start, start + n_left
        halves[i, 1, 0], halves[i, 1, 1] = start + n_left, stop


@kernel
def _label(ranges: Array, numbers: Array, order: Array, leaves: Array) -> None:
    for i in range(len(numbers)):
        for row in order[ranges[i, 0] : ranges[i, 1]]:
            leaves[row] = numbers[i]


@kernel
def _add_children(
    nodes: Array, parents: Array, first_child: int, n_left: Array, first_range: int
) -> None:
    for i in range(len(parents)):
        add_children(nodes, nodes[parents[i]], first_child + 2 * i, n_left[i])
    for i in range(2 * len(parents)):
        nodes[first_child + i].start = first_range + i


@kernel
def _sum_stripe(
    layout: Layout,
    rows: Rows,
    statistics: Array,
    order: Array,
    ranges: Array,
    lists: Lists,
    nodes: Array,
    listed_by: Array,
    scratch: Scratch,
    out: Array,
) -> None:
    written = 0
    for i in range(len(listed_by)):
        members, node = order[ranges[i, 0] : ranges[i, 1]], nodes[listed_by[i]]
        accumulate(layout, rows, statistics, members, scratch.table, scratch.touched)
        slots = lists.slots[node.histogram : node.histogram + node.histogram_size]
        drain(statistics, scratch.table, slots, out[written:])
        written += node.histogram_size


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
def _subtract(
    layout: Layout,
    rules: Rules,
    lists: Lists,
    nodes: Array,
    parents: Array,
    smaller: Array,
    sums: Array,
    scratch: Scratch,
) -> None:
    read = 0
    for i in range(len(parents)):
        parent, small = nodes[parents[i]], nodes[smaller[i]]
        large = nodes[2 * parent.left + 1 - smaller[i]]
        large.histogram, parent.histogram = parent.histogram, NONE
        small.histogram_size, large.histogram_size = subtract(
            lists, large.histogram, parent.histogram_size, sums[read:], small.histogram
        )
        read += parent.histogram_size
        find_split(layout, rules, lists, small, scratch)
        find_split(layout, rules, lists, large, scratch)
