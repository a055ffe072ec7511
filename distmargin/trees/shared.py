"""The top of a tree, where all threads of all ranks work on every node, a level at a time."""

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.trees import levels
from distmargin.trees.histograms import make_lists
from distmargin.trees.layout import Layout
from distmargin.trees.nodes import NONE
from distmargin.trees.rows import Rows, with_columns
from distmargin.trees.splitting import Rules, Scratch

_KEPT_BYTES = 2**28  # for histograms that wait for their node's split; the rest are rebuilt
_FEW_ADDITIONS = 2**21  # on each rank: about the time of two exchanges
_FEW_PACKED = 2**14  # rows, for which a table by class is not worth compiling
_MAX_BY_CLASS_BYTES = 2**22  # past which no cache holds much of that table either
_POLLED_ROWS = 128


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
        n_slots = len(layout.slot_features) * (scratches[0].table.nbytes <= _MAX_BY_CLASS_BYTES)
        self._by_class = np.zeros((len(scratches), lanes, n_slots), np.int64)
        self._poll = np.empty(_POLLED_ROWS, np.uint32)
        self._few_rows = _FEW_ADDITIONS * collective.size // (len(layout.column_slots) + 1)

    def start(self, statistics: Array, members: Array, rules: Rules) -> None:
        """Begin a tree whose root holds the rows `members`."""
        self._statistics, self._rules = statistics, rules
        self._can_sum_by_class = statistics.dtype == np.int64 and self._by_class.size > 0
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
        self._threads.run(
            lambda i: levels.label(ranges[i], numbers, self.order, leaves), len(ranges)
        )

    def build(self, nodes: Array, chosen: Array) -> None:
        """Give nodes their row count, histogram and best split. Every rank must call this."""
        starts = np.array([self._free.pop() for _ in chosen])
        nodes["histogram"][chosen], nodes["histogram_size"][chosen] = starts, self._n_entries
        for start in starts:
            self.lists.slots[start : start + self._n_entries] = self._layout.slots
        sums, _, nodes["n_rows"][chosen] = self._sum(
            nodes, chosen, np.full(len(chosen), levels.WHOLE)
        )
        levels.adopt(self._layout, self._rules, self.lists, nodes, chosen, sums, self._scratches[0])

    def split(self, nodes: Array, parents: Array, first_child: int) -> None:
        """Add the parents' children and find their best splits. Every rank must call this."""
        sides = self._smaller_sides(nodes, parents)
        is_deepest = nodes["depth"][parents] + 1 >= self._rules.max_depth
        sides[is_deepest] = levels.NEITHER
        sums, halves, n_left = self._sum(nodes, parents, sides)
        places = [NONE if each else self._free.pop() for each in is_deepest.tolist()]
        levels.finish_level(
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
        levels.poll(self._layout, nodes, parents, *rows, scratch.sides, leads)
        return (self._collective.allreduce(leads) > 0).astype(np.int64)

    def _sum(self, nodes: Array, chosen: Array, sides: Array) -> tuple[Array, Array, Array]:
        """Partition nodes, and sum one side of each over all ranks, at the slots that it occupies.

        Also returns the children's ranges, and the rows on all ranks of each left or whole node.
        """
        n_stripes = len(self._scratches)
        halves, counts = np.empty((2 * len(chosen), n_stripes, 2), np.int64), np.empty_like(sides)
        size, n_rows = levels.measure(nodes, chosen, sides, self._ranges)
        is_long = n_rows > max(self._by_class.size * len(chosen), _FEW_PACKED)
        is_long &= self._can_sum_by_class
        by_class = self._by_class if is_long else self._by_class[:, :0, :0]
        parts = self._parts[:, :size]
        self._threads.run(
            lambda stripe: levels.sum_stripe(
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
        levels.join_stripes(halves, self._parts, size, counts)
        sums, counts = self._collective.sum_each(parts[0].view(np.int64), counts)
        return sums.view(parts.dtype), halves, counts
