"""The top of a tree, where all threads of all ranks work on every node, a level at a time."""

import numpy as np

from distmargin._types import Array
from distmargin.compute import blocks
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.trees.arrays import (
    LeafIndices,
    NodeIndices,
    Statistics,
)
from distmargin.trees.binning.layout import FeatureLayout
from distmargin.trees.binning.rows import BinnedRows
from distmargin.trees.growing import levels
from distmargin.trees.growing.cuts import SplitParams
from distmargin.trees.growing.histograms import make_histograms
from distmargin.trees.growing.nodes import NONE
from distmargin.trees.growing.routing import TreeRows
from distmargin.trees.growing.scratch import Scratch

_KEPT_BYTES = 2**28  # for histograms that wait for their node's split; the rest are rebuilt
_FEW_ADDITIONS = 2**20  # on each rank: about the time of one step of two exchanges
_FEW_PACKED = 2**14  # rows, for which a table by class is not worth compiling
_MAX_BY_CLASS_BYTES = 2**22  # past which no cache holds much of that table either
_POLLED_ROWS = 128


class SharedNodes:
    """Each thread keeps one stripe of this rank's rows, in which every shared node is a range."""

    def __init__(
        self,
        layout: FeatureLayout,
        rows: BinnedRows,
        scratches: list[Scratch],
        collective: Collective,
        threads: Threads,
    ) -> None:
        self._layout, self.rows, self._scratches = layout, rows, scratches
        self._collective, self._threads = collective, threads
        self._n_entries = len(layout.slots)
        table = scratches[0].table
        lanes = blocks.as_matrix(table).shape[1]
        self.capacity = int(np.clip(_KEPT_BYTES // (self._n_entries * table[:1].nbytes), 2, 512))
        self.histograms = make_histograms(self.capacity * self._n_entries, table)
        self._parts = blocks.empty_like((len(scratches), len(self.histograms.slots) // 2), table)
        self.order, self.spare = np.empty((2, len(rows.dense)), np.uint32)
        n_slots = len(table) * (table.ndim == 1 and table.nbytes <= _MAX_BY_CLASS_BYTES)
        self._by_class = np.zeros((len(scratches), lanes, n_slots), np.int64)
        self._poll = np.empty(_POLLED_ROWS, np.uint32)
        few_additions = _FEW_ADDITIONS * collective.size * (collective.size - 1).bit_length()
        self._few_rows = few_additions // (len(layout.column_slots) + 1)

    def use(self, layout: FeatureLayout, rows: BinnedRows) -> None:
        """Change to some of the constructor's rows and features."""
        if layout is not self._layout:  # the table by class is not cleared, so it is given up
            self._by_class = self._by_class[:, :0, :0]
        self._layout, self.rows, self._n_entries = layout, rows, len(layout.slots)

    def start(self, statistics: Statistics, params: SplitParams) -> None:
        """Begin a tree, whose root holds all the rows."""
        self.data = TreeRows(self.rows, statistics, self.order, self.spare)
        self._params, n_rows = params, len(statistics)
        self._threads.over_rows(lambda a, b: levels.count_up(a, self.order[a:b]), n_rows)

    def share_root(self, nodes: Array) -> None:
        """Cut the rows into stripes, and `build` the root. Every rank must call this."""
        n_rows = len(self.data.statistics)
        self._can_sum_by_class = self.data.statistics.dtype == np.int64 and self._by_class.size > 0
        cuts = np.arange(len(self._scratches) + 1) * n_rows // len(self._scratches)
        self._ranges = np.column_stack([cuts[:-1], cuts[1:]])[None]  # (node, stripe, start or stop)
        self._free = list(range((self.capacity - 1) * self._n_entries, -1, -self._n_entries))
        self.build(nodes, np.zeros(1, np.int32))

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

    def rows_of(self, nodes: Array, chosen: Array) -> list[list[Array]]:
        """Each node's rows in each stripe."""
        ranges = self._ranges[nodes["start"][chosen]].tolist()
        return [[self.order[start:stop] for start, stop in each] for each in ranges]

    def label(self, nodes: Array, chosen: Array, numbers: Array, leaves: LeafIndices) -> None:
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
            self.histograms.slots[start : start + self._n_entries] = self._layout.slots
        sums, nodes["n_rows"][chosen] = self._sum(self._level(nodes, chosen))
        levels.adopt(
            self._layout, self._params, self.histograms, nodes, chosen, sums, self._scratches[0]
        )

    def split(self, nodes: Array, parents: NodeIndices, first_child: int) -> None:
        """Add the parents' children and find their best splits. Every rank must call this."""
        level = self._level(nodes, parents)
        level.sides[:] = self._smaller_sides(level)
        is_deepest = nodes["depth"][parents] + 1 >= self._params.max_depth
        level.sides[is_deepest] = levels.NEITHER
        sums, n_left = self._sum(level)
        places = np.array([NONE if each else self._free.pop() for each in is_deepest.tolist()])
        children = levels.Children(first_child, len(self._ranges), places, n_left)
        levels.finish_level(
            self._layout, self._params, self.histograms, level, children, sums, self._scratches[0]
        )
        self._ranges = np.concatenate([self._ranges, level.halves])
        self.release(nodes, parents)

    def _level(self, nodes: Array, chosen: Array) -> levels.Level:
        halves = np.empty((2 * len(chosen), len(self._scratches), 2), np.int64)
        return levels.Level(nodes, chosen, self._ranges, np.full(len(chosen), levels.WHOLE), halves)

    def _smaller_sides(self, level: levels.Level) -> Array:
        """A guess at each parent's smaller child. A wrong one costs only time."""
        nodes, parents = level.nodes, level.chosen
        if self._collective.size > 1 and nodes["n_rows"][parents].sum() <= self._few_rows:
            return nodes["left_is_heavier"][parents]  # which needs no exchange
        leads = np.zeros(len(parents), np.int64)
        levels.poll(self._layout, self.data, level, self._poll, self._scratches[0].sides, leads)
        return self._collective.allreduce(leads) > 0

    def _sum(self, level: levels.Level) -> tuple[Array, Array]:
        """Partition nodes, and sum one side of each over all ranks, at the slots that it occupies.

        Also returns the rows on all ranks of each left or whole node.
        """
        size, n_rows = levels.measure(level)
        is_long = n_rows > max(self._by_class.size * len(level.chosen), _FEW_PACKED)
        is_long &= self._can_sum_by_class
        by_class = self._by_class if is_long else self._by_class[:, :0, :0]
        parts, counts = self._parts[:, :size], np.empty_like(level.sides)

        def sum_stripe(stripe: int) -> None:
            scratch = self._scratches[stripe]
            target = by_class[stripe] if is_long else scratch.table
            work = self._layout, self.data, self.histograms, level, stripe
            levels.sum_stripe(*work, scratch, target, by_class[stripe], parts[stripe])

        self._threads.run(sum_stripe, len(self._scratches))
        levels.join_stripes(level.halves, self._parts, size, counts)
        lanes = parts[0]["lanes"]
        sums, counts = self._collective.sum_each(lanes, counts.astype(lanes.dtype))
        return sums.reshape(-1).view(parts.dtype).reshape(parts[0].shape), counts.astype(np.int64)
