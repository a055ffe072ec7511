"""Exact best-first growth in few exchanges.

A pass expands some nodes, and all their descendants whose gain reaches `min_gain`. A priority
queue then chooses the splits among what has been explored; if it reaches nodes that are not yet
expanded, they start another pass. `min_gain` is a guess from earlier trees, and affects only the
time. Within a pass, large nodes are shared by all ranks, which sum their histograms. Small ones
are handed to one rank, where one thread finishes each. A lone rank with few rows skips all that,
and one thread grows the whole tree as such a subtree, which needs no guess.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.trees.arrays import (
    LeafIndices,
    NodeIndices,
    Statistics,
)
from distmargin.trees.binning.layout import FeatureLayout
from distmargin.trees.binning.rows import BinnedRows
from distmargin.trees.forest import TreeStructure
from distmargin.trees.growing import subtrees
from distmargin.trees.growing.cuts import SplitParams
from distmargin.trees.growing.handover import OwnedRows, RowsInPlace, label_rows
from distmargin.trees.growing.nodes import NODE, NONE, best_first, number_tree
from distmargin.trees.growing.routing import TreeRows
from distmargin.trees.growing.scratch import make_scratch
from distmargin.trees.growing.shared import SharedNodes

_SUBTREES_PER_THREAD = 32  # at most, since the time of each follows its rows only loosely
_SMALL_JOB = 2**17  # vector additions that one thread does faster than several can share them
_WHOLE_JOB = 2**19  # of the same, that other threads must take to repay the sharing of a root
_WHOLE_BYTES = 2**27  # of a whole tree's histograms, at the worst

_CACHED_CELLS = 2**24  # among more, best-first growth would lose each node's rows from the cache
_SHARING_COST = 4  # a histogram travels twice, and halving a node saves only half of its rows
_MAX_UNEVEN_BYTES = 2**28  # of rows in a node that is too large a share for one thread
_HISTOGRAMS_PER_THREAD, _BYTES_PER_THREAD = 4, 2**29  # the fewest that it needs, and its room
_SMALLEST_GAIN, _LARGEST_GAIN = 2.0**-126, 2.0**127  # of a normal float32
_ROOT = np.zeros(1, np.int32)
_LARGEST_DROP = 16  # of the least gain, between passes that find too few splits


@dataclass(frozen=True)
class TreeParams:
    max_leaves: int
    max_depth: int | None = None
    min_leaf_weight: float = 0.0
    l2: float = 0.0
    feature_fraction: float = 1.0
    tie: float = 2.0**-36  # scores this close, relatively, differ only by rounding
    directions: Array = field(default_factory=lambda: np.empty(0, np.int8))  # see `SplitParams`
    category_penalty: float = 1.0  # as a multiple of `l2`


class Grower:
    """Grows trees on one rank's rows, reusing its memory. Every rank must construct it."""

    def __init__(
        self,
        layout: FeatureLayout,
        rows: BinnedRows,
        lanes: int,
        sum_type: DTypeLike,
        collective: Collective,
        threads: Threads,
    ) -> None:
        self._layout, self._collective, self._threads = layout, collective, threads
        local = np.array([len(rows.dense), rows.dense.size + len(rows.slots), threads.count])
        n_rows, n_cells, self._all_threads = collective.allreduce(local).tolist()
        self._cells_per_row = self._all_cells_per_row = n_cells / n_rows + 1
        self._widest = layout
        self._lanes, self._entry_bytes = lanes, lanes * np.dtype(sum_type).itemsize
        is_small = self._additions(len(rows.dense)) <= _SMALL_JOB
        self._histogram_bytes = len(layout.slots) * self._entry_bytes
        # Where one histogram is huge, some threads give up their room to the others.
        room = threads.count * _BYTES_PER_THREAD // (_HISTOGRAMS_PER_THREAD * self._histogram_bytes)
        n_threads = 1 if is_small else min(max(room, 1), threads.count)
        self._scratches = [make_scratch(layout, lanes, sum_type) for _ in range(n_threads)]
        self._stacks = [subtrees.make_stack(layout, each.table) for each in self._scratches]
        self._shared = SharedNodes(layout, rows, self._scratches, collective, threads)
        self._owned = (
            OwnedRows(rows, collective, threads)
            if collective.size > 1
            else RowsInPlace(len(rows.dense))
        )
        self._nodes = np.zeros(0, NODE)

    def use(self, layout: FeatureLayout, rows: BinnedRows) -> None:
        """Grow the next trees on a selection of the constructor's rows and features."""
        if layout is not self._layout:  # slots that no feature owned were never drained
            for scratch in self._scratches:
                scratch.table[: len(layout.slot_features)].view(np.uint8).fill(0)
        self._layout, self._histogram_bytes = layout, len(layout.slots) * self._entry_bytes
        # An estimate, on which all ranks agree without an exchange.
        share = len(layout.slots) / len(self._widest.slots)
        self._cells_per_row = 1 + self._all_cells_per_row * share
        self._shared.use(layout, rows)

    def grow(
        self,
        statistics: Statistics,
        unit: float,
        tree_params: TreeParams,
        key: np.uint64,
        min_gain: float,
        leaves: LeafIndices | None,
    ) -> TreeStructure:
        """Grow a tree on the rows' `statistics`, and set any `leaves`. Every rank must call this.

        `unit` is the real size of the statistics' integer step, and `key` seeds the feature draws.
        The tree's `weights` are its leaves' numbers of rows.
        """
        self._params = SplitParams(
            min(tree_params.l2 / unit, 1e100),
            max(tree_params.min_leaf_weight / unit, 1.0),
            min(tree_params.max_depth or tree_params.max_leaves, tree_params.max_leaves - 1),
            float(tree_params.feature_fraction),
            1 + tree_params.tie,
            tree_params.directions,
            min(tree_params.l2 / unit, 1e100) * tree_params.category_penalty,
        )
        min_gain = float(np.float32(min(min_gain / unit, _LARGEST_GAIN)))
        self._n_nodes = 0
        self._reserve(1)
        self._nodes[0] = (key, 0, 0, NONE, NONE, 0, 0, NONE, 0, NONE, 0, 0, False, False)
        self._n_nodes = 1
        self._shared.start(statistics, self._params)
        if self._reserve_whole(len(statistics), tree_params.max_leaves):
            return self._grow_whole(tree_params, unit, leaves)
        self._owned.start(self._shared.data)
        self._shared.share_root(self._nodes)
        chosen = self._choose(tree_params, self._explore, min_gain)
        structure, leaf_nodes = self._number(chosen, unit)
        if leaves is None:
            return structure
        nodes = self._nodes[: self._n_nodes]
        owners = nodes["owner"][leaf_nodes]
        self._owned.return_leaves(nodes, leaf_nodes, owners, leaves)
        if len(shared := np.flatnonzero(owners == NONE)):
            self._shared.label(nodes, leaf_nodes[shared], shared, leaves)
        return structure

    def _reserve_whole(self, n_rows: int, max_leaves: int) -> bool:
        """Make room for one thread to grow the whole tree, unless that is too large or too slow."""
        # A row fills a slot for each cell, and is in the smaller child about once in four levels.
        most_filled = n_rows * self._cells_per_row * (1 + math.log2(max_leaves) / 4)
        n_entries = int(min(max_leaves * len(self._layout.slots), most_filled))
        if (
            self._collective.size > 1
            or n_rows * self._cells_per_row > _CACHED_CELLS
            or self._additions(n_rows) * (1 - 1 / len(self._scratches)) >= _WHOLE_JOB
            or n_entries * self._entry_bytes > _WHOLE_BYTES
        ):
            return False
        if n_entries > len(self._stacks[0].histograms.slots):
            self._stacks[0] = subtrees.make_stack(self._widest, self._scratches[0].table, n_entries)
        return True

    def _grow_whole(
        self, tree_params: TreeParams, unit: float, leaves: LeafIndices | None
    ) -> TreeStructure:
        root, data = self._nodes[0], self._shared.data
        root["n_rows"], root["owner"], root["gain"] = len(data.statistics), 0, 1

        def explore(roots: NodeIndices, min_gain: float) -> None:
            self._grow_subtrees(data, roots, min_gain, is_best_first=self._n_nodes == 1)
            self._nodes["histogram"][roots] = NONE

        structure, leaf_nodes = self._number(self._choose(tree_params, explore, 0.0), unit)
        if leaves is not None:
            label_rows(self._nodes, leaf_nodes, np.arange(len(leaf_nodes)), data.order, leaves)
        return structure

    def _choose(
        self,
        tree_params: TreeParams,
        explore: Callable[[NodeIndices, float], None],
        min_gain: float,
    ) -> NodeIndices:
        """The nodes to split, best first, found by as many passes of `explore` as it takes."""
        self._n_rows = int(self._nodes["n_rows"][0])
        self._max_splits = max(min(tree_params.max_leaves, self._n_rows) - 1, 0)
        chosen = pending = _ROOT if self._max_splits and self._nodes["gain"][0] > 0 else _ROOT[:0]
        while len(pending):
            explore(pending, max(min_gain, _SMALLEST_GAIN))
            chosen = best_first(self._nodes[: self._n_nodes], self._max_splits)
            pending = chosen[self._nodes["left"][chosen] == NONE]
            if len(pending):
                min_gain = self._next_min_gain(chosen, pending)
                pending = pending[self._nodes["gain"][pending] >= min_gain]
        return chosen

    def _next_min_gain(self, chosen: Array, pending: NodeIndices) -> float:
        gains = self._nodes["gain"]
        strongest = float(gains[pending].max())
        if len(chosen) == self._max_splits:
            # What lies below the pending nodes will displace some of the weakest splits.
            return min(float(np.sort(gains[chosen])[len(pending) // 2]), strongest)
        # The number of splits tends to grow as the inverse square of the least gain.
        explored = len(chosen) - len(pending)
        return strongest * max(math.sqrt(explored / self._max_splits), 1 / _LARGEST_DROP)

    def _explore(self, pending: NodeIndices, min_gain: float) -> None:
        is_shared = self._nodes["owner"][pending] == NONE
        small = self._explore_shared(pending[is_shared], min_gain)
        if len(small):
            self._owned.hand_over(self._nodes, small, self._shared)
        roots = np.concatenate([small, pending[~is_shared]])
        if len(roots):
            inherited = self._nodes["histogram"][small]
            self._explore_owned(roots, min_gain)
            self._nodes["histogram"][roots] = NONE
            self._shared.free(inherited)
        if self._shared.is_crowded:
            self._shared.release(self._nodes, np.arange(self._n_nodes))

    def _explore_shared(self, level: Array, min_gain: float) -> Array:
        """Expand large nodes level by level, and return the small ones that this reaches."""
        shared, small = self._shared, level[:0]
        budget = self._n_nodes + 2 * self._max_splits
        while len(level):
            self._reserve(2 * len(level))
            nodes, first = self._nodes, self._n_nodes
            if (is_small := self._is_small(level)).any():
                small, level = np.append(small, level[is_small]), level[~is_small]
            if first >= budget or 2 * len(level) > shared.room:
                level = self._those_that_fit(level, first < budget)
            if not len(level):
                break
            if len(bare := level[nodes["histogram"][level] == NONE]):
                shared.build(nodes, bare)
            shared.split(nodes, level, first)
            self._n_nodes += 2 * len(level)
            passes = nodes["gain"][first : self._n_nodes] >= min_gain
            children = np.arange(first, self._n_nodes, dtype=np.int32)
            if shared.is_crowded:
                shared.release(nodes, children[~passes])
            level = children[passes]
        return small

    def _those_that_fit(self, level: Array, is_within_budget: bool) -> Array:
        """The best nodes whose children's histograms have room. The rest wait for a later pass."""
        nodes, shared = self._nodes, self._shared
        level = level[np.argsort(-nodes["gain"][level], kind="stable")]
        needs = np.cumsum(1 + (nodes["histogram"][level] == NONE))
        fits = (needs <= shared.room) & (np.arange(len(level)) < shared.capacity // 2)
        fits &= is_within_budget
        shared.release(nodes, level[~fits])
        return np.asarray(level[fits])

    def _additions(self, n_rows: Any) -> Any:
        return n_rows * (self._cells_per_row * max(1, self._lanes // 8))

    def _is_small(self, level: Array) -> Array:
        """Whether moving these nodes' rows costs less than summing their subtrees' histograms."""
        n_rows, bytes_per_row = self._nodes["n_rows"][level], self._cells_per_row + 4 * self._lanes
        # A node costs a histogram for each split, of which it gets its share, and at least one.
        # Every rank pays for a whole histogram, but only for its own part of the rows.
        rows_per_split = self._collective.size * self._histogram_bytes / bytes_per_row
        root_is_cheaper = self._max_splits * rows_per_split >= self._n_rows
        root_is_cheaper |= self._collective.size == 1  # which moves no rows
        is_cheaper: Array = n_rows <= (math.inf if root_is_cheaper else rows_per_split)
        others = self._all_threads - 1
        is_balanced = n_rows <= self._n_rows / max(_SUBTREES_PER_THREAD * others, 1)
        # Halving all nodes of this size costs every thread a histogram for each. Once that is more
        # than it saves, it is quicker to leave threads idle, so more ranks add no traffic.
        sent_bytes = _SHARING_COST * self._histogram_bytes * others / self._all_threads
        level_bytes = self._n_rows / n_rows * sent_bytes
        is_short = n_rows * bytes_per_row <= np.minimum(level_bytes, _MAX_UNEVEN_BYTES)
        if self._collective.size == 1:  # threads share a node too cheaply for any to be left idle
            is_short &= n_rows <= self._n_rows / self._all_threads
        is_short |= self._additions(n_rows) <= _SMALL_JOB
        return np.asarray(is_cheaper & (is_balanced | is_short))

    def _explore_owned(self, roots: NodeIndices, min_gain: float) -> None:
        nodes, first = self._nodes, self._n_nodes
        mine = roots[nodes["owner"][roots] == self._collective.rank]
        mine = mine[np.argsort(-nodes["n_rows"][mine], kind="stable")]
        self._grow_subtrees(self._owned.data, mine, min_gain)
        if self._collective.size > 1:
            self._merge(mine, first)

    def _grow_subtrees(
        self, data: TreeRows, roots: NodeIndices, min_gain: float, is_best_first: bool = False
    ) -> None:
        # A least gain far too low may explore twice the splits that the tree can take, but no more.
        allowance = (2 if is_best_first else 4) * self._max_splits
        self._reserve(allowance)
        nodes, counters = self._nodes[: self._n_nodes + allowance], np.array([0, self._n_nodes])
        work = subtrees.Subtrees(
            nodes, roots, self._shared.histograms, counters, min_gain, is_best_first
        )
        self._threads.run(
            lambda i: subtrees.grow_subtrees(
                self._layout, self._params, data, work, self._scratches[i], self._stacks[i]
            ),
            max(1, min(len(self._scratches), len(roots))),
        )
        self._n_nodes = min(int(counters[subtrees.NEXT_NODE]), len(nodes))

    def _merge(self, mine: Array, first: int) -> None:
        """Give every rank the nodes that all ranks have added from `first` on."""
        added = self._nodes[first : self._n_nodes].view(np.int32)
        parts = [len(mine)], mine, self._nodes["left"][mine], added
        gathered = self._collective.allgather(np.concatenate(parts, dtype=np.int32))
        self._n_nodes = first
        for (message,) in gathered:
            roots, lefts = message[1 : 1 + 2 * message[0]].reshape(2, -1)
            raw = message[1 + 2 * len(roots) :].view(np.uint8)
            count, shift = len(raw) // NODE.itemsize, self._n_nodes - first
            self._reserve(count)
            block = self._nodes[self._n_nodes : self._n_nodes + count]
            block.view(np.uint8)[:] = raw
            block["left"] += shift * (block["left"] != NONE)
            self._nodes["left"][roots] = lefts + shift * (lefts != NONE)
            self._n_nodes += count

    def _reserve(self, extra: int) -> None:
        if self._n_nodes + extra > len(self._nodes):
            grown = np.zeros(2 * (self._n_nodes + extra), NODE)
            grown[: self._n_nodes] = self._nodes[: self._n_nodes]
            self._nodes = grown

    def _number(self, chosen: NodeIndices, unit: float) -> tuple[TreeStructure, NodeIndices]:
        """The tree of the chosen splits, and the node of each of its leaves."""
        nodes, features = self._nodes[: self._n_nodes], self._layout.features
        splits, leaf_nodes = number_tree(nodes, chosen, features)
        sets = nodes["categories"][chosen[features["categorical"][splits["feature"]]]]
        gains = nodes["gain"][chosen] * np.float64(unit)
        return TreeStructure(splits, sets, gains, nodes["n_rows"][leaf_nodes]), leaf_nodes


class GainGuess:
    """Predicts the weakest gain of the next tree in a series, by Holt's smoothing of logarithms.

    Among weak splits, a guess that is a tenth too low may explore twice too many.
    """

    def __init__(self) -> None:
        self.value = math.inf
        self._expected: float | None = None
        self._trend = math.log(0.8)

    def update(self, structure: TreeStructure, tree_params: TreeParams) -> None:
        is_full = len(structure.gains) == tree_params.max_leaves - 1
        if not is_full or not 0 < (weakest := float(structure.gains.min())) < math.inf:
            self.value, self._expected = 0.0, None
            return
        found = math.log(weakest)
        surprise = 0.0 if self._expected is None else found - self._expected
        self._trend = min(self._trend + 0.2 * surprise, 0.0)
        self._expected = found - 0.4 * surprise + self._trend
        self.value = 0.98 * math.exp(self._expected)
