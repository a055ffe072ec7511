"""Moving a node's rows to the one rank that will finish its subtree, and their leaves back."""

import heapq
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Arrays, Collective
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.compute.tiles import copy_bytes
from distmargin.trees.arrays import (
    LeafIndices,
    RowIndices,
    Statistics,
)
from distmargin.trees.binning.rows import BinnedRows, join_lists, take_lists
from distmargin.trees.growing.histograms import copy_statistic, prefetch_row
from distmargin.trees.growing.routing import TreeRows
from distmargin.trees.growing.shared import SharedNodes

_BATCH_BYTES = 2**23  # of the average rank's rows in one exchange


class RowsInPlace:
    """`OwnedRows` for a lone rank, which only joins a node's stripes."""

    def __init__(self, n_rows: int) -> None:
        self._order = np.empty(n_rows, np.uint32)

    def start(self, source: TreeRows) -> None:
        self.data, self._count = source._replace(order=self._order), 0

    def hand_over(self, nodes: Array, chosen: Array, shared: SharedNodes) -> None:
        stripes = [stripe for own in shared.rows_of(nodes, chosen) for stripe in own]
        ends = self._count + np.cumsum(nodes["n_rows"][chosen])
        np.concatenate(stripes, out=self._order[self._count : ends[-1]])
        nodes["owner"][chosen], nodes["start"][chosen] = 0, ends - nodes["n_rows"][chosen]
        self._count = ends[-1]

    def return_leaves(
        self, nodes: Array, leaf_nodes: Array, owners: Array, leaves: LeafIndices
    ) -> None:
        label_rows(nodes, leaf_nodes, np.flatnonzero(owners == 0), self._order, leaves)


class OwnedRows:
    """Copies of the rows of the subtrees that this rank owns, in the current tree."""

    def __init__(self, source: BinnedRows, collective: Collective, threads: Threads) -> None:
        self._collective, self._threads, self._most_rows = collective, threads, len(source.dense)
        self.rows = source._replace(dense=source.dense[:0])
        self.statistics: Array = np.empty(0)
        self.order = self.spare = np.empty(0, np.uint32)
        self._outgoing: tuple[Array, Array] | None = None

    @property
    def data(self) -> TreeRows:
        return TreeRows(self.rows, self.statistics, self.order, self.spare)

    def start(self, source: TreeRows) -> None:
        self._source, self._source_statistics = source.binned, source.statistics
        self._has_sparse, dense = len(source.binned.starts) > 0, self.rows.dense
        if dense.shape[1] != source.binned.dense.shape[1]:
            dense, self.order, self._outgoing = source.binned.dense[:0], self.order[:0], None
        self.rows = BinnedRows(dense, *join_lists([], self._has_sparse))
        self._count = 0
        self._sent: list[list[Array]] = []  # for each hand-over and rank: the rows sent there
        self._received: list[list[slice]] = []  # and where the rows from there lie

    def hand_over(self, nodes: Array, chosen: Array, shared: SharedNodes) -> None:
        """Give shared nodes an owner, and move their rows to it. Every rank must call this."""
        rank, size = self._collective.rank, self._collective.size
        nodes["owner"][chosen] = owners = balance(nodes["n_rows"][chosen], size)
        pieces = [shared.rows_of(nodes, chosen[owners == peer]) for peer in range(size)]
        sent = [np.concatenate([self.order[:0], *(s for n in own for s in n)]) for own in pieces]
        counts = [np.array([sum(map(len, n)) for n in own], np.int64) for own in pieces]
        mine = chosen[owners == rank]
        self._reserve(self._count + int(nodes["n_rows"][mine].sum()))

        row_bytes = self._source.dense.shape[1] + self._source_statistics.itemsize
        n_rows = int(nodes["n_rows"][chosen].sum())
        batches = self._batches(sent, 1 + n_rows * row_bytes // (size * _BATCH_BYTES))
        # The first batch also says how many rows will come, and carries all their lists.
        messages = [
            (*batch, counts[peer], *take_lists(self._source, sent[peer]))
            for peer, batch in enumerate(next(batches))
        ]
        received = self._collective.all_to_all(messages)
        counts = [message[2] for message in received]
        ends = np.cumsum([self._count, *map(np.sum, counts)]).tolist()
        lists = [self.rows, *(BinnedRows(message[0], *message[3:]) for message in received)]
        self.rows = BinnedRows(self.rows.dense, *join_lists(lists, self._has_sparse))
        places = [slice(*each) for each in itertools.pairwise(ends)]
        self._copy(sent[rank], self.rows.dense[places[rank]], self.statistics[places[rank]])
        filled = self._store(received, ends[:-1])
        for batch in batches:
            filled = self._store(self._collective.all_to_all(batch), filled)
        _order_by_node(nodes, mine, np.array(counts), self._count, self.order)
        self._count = ends[-1]
        self._sent.append(sent)
        self._received.append(places)

    def return_leaves(
        self, nodes: Array, leaf_nodes: Array, owners: Array, leaves: LeafIndices
    ) -> None:
        """Set `leaves` for this rank's rows in owned leaves. Every rank must call this.

        Rows that were handed over below a shared leaf get an arbitrary one.
        """
        if not self._sent:
            return
        rank, size = self._collective.rank, self._collective.size
        owned = np.flatnonzero(owners == rank)
        found = self.spare.view(np.int32)  # which the finished tree no longer needs
        label_rows(nodes, leaf_nodes, owned, self.order, found)
        outgoing = [[found[each[peer]] for each in self._received] for peer in range(size)]
        for peer, replies in enumerate(self._collective.all_to_all(outgoing)):
            for sent, reply in zip(self._sent, replies, strict=True):
                _scatter(sent[peer], reply, leaves)

    def _batches(self, sent: list[Array], n_batches: int) -> Iterator[list[Arrays]]:
        """Each peer's bins and statistics, a part at a time, so that few are ever in transit.

        Fresh pages cost more than a copy, so batches take turns in two places. Each is free again
        once the next exchange has returned, and the ranks exchange nodes after every hand-over.
        """
        if self._outgoing is None:
            # Room for any split of all the rows. Pages that no batch reaches cost nothing.
            capacity = self._most_rows + 2 * len(sent)
            self._outgoing = (
                np.empty((capacity, self._source.dense.shape[1]), np.uint8),
                np.empty(capacity, self._source_statistics.dtype),
            )
        shares = [np.array_split(row_indices, n_batches) for row_indices in sent]
        shares[self._collective.rank] = [self.order[:0]] * n_batches
        for number, batch in enumerate(zip(*shares, strict=True)):
            packed = number % 2 * sum(len(share[0]) for share in shares)
            messages: list[Arrays] = []
            for row_indices in batch:
                dense, statistics = (
                    each[packed : packed + len(row_indices)] for each in self._outgoing
                )
                packed += len(row_indices)
                if len(row_indices):
                    self._copy(row_indices, dense, statistics)
                messages.append((dense, statistics.view(np.uint8)))
            yield messages

    def _store(self, received: list[Arrays], starts: list[int]) -> list[int]:
        """Keep each peer's batch from its start on, and return where they end."""
        ends = []
        for (dense, statistics, *_), start in zip(received, starts, strict=True):
            ends.append(start + len(dense))
            self.rows.dense[start : ends[-1]] = dense
            self.statistics[start : ends[-1]].view(np.uint8)[:] = statistics
        return ends

    def _copy(self, row_indices: RowIndices, dense: Array, statistics: Statistics) -> None:
        def copy(start: int, stop: int) -> None:
            rows = slice(start, stop)
            _gather(
                self._source.dense,
                self._source_statistics,
                row_indices[rows],
                dense[rows],
                statistics[rows],
            )

        self._threads.over_rows(copy, len(row_indices))

    def _reserve(self, n_rows: int) -> None:
        dtype = self._source_statistics.dtype
        if n_rows <= len(self.order) and self.statistics.dtype == dtype:
            return
        capacity = 2 * n_rows  # pages that no row reaches cost nothing, and growing again would

        def grown(old: Array, like: Array) -> Array:
            new = np.empty((capacity, *like.shape[1:]), like.dtype)
            if self._count:
                new[: self._count] = old[: self._count]
            return new

        self.rows = self.rows._replace(dense=grown(self.rows.dense, self.rows.dense))
        self.statistics = grown(self.statistics, self._source_statistics)
        self.order = grown(self.order, self.order)
        self.spare = np.empty(capacity, np.uint32)


def balance(sizes: Sequence[int] | Array, n_ranks: int) -> Array:
    """Give each node, largest first, to the rank with the fewest rows so far."""
    owners = np.zeros(len(sizes), np.int32)
    loads = [(0, rank) for rank in range(n_ranks)]
    for node in np.argsort(np.negative(sizes), kind="stable"):
        load, owners[node] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[node]), int(owners[node])))
    return owners


@kernel
def _gather(
    dense: Array, statistics: Statistics, row_indices: RowIndices, out: Array, out_statistics: Array
) -> None:
    """Copy the listed rows of `dense` (rows, columns) and of `statistics`, in that order."""
    width = dense.shape[1]
    for i in range(len(row_indices)):
        prefetch_row(dense, statistics, row_indices, i)
        row = row_indices[i]
        copy_statistic(statistics, row, out_statistics, i)
        if width:
            copy_bytes(dense, np.int64(row) * width, out, i * width, width)


@kernel
def _order_by_node(
    nodes: Array, chosen: Array, counts: Array, first: int, order: RowIndices
) -> None:
    """List each node's rows together, given that they lie rank by rank, then node by node.

    `counts` (ranks, chosen) is how many came from each rank, and `first` is where they begin.
    """
    position = first
    for node in chosen:
        position += nodes[node].n_rows
        nodes[node].start = position  # its end, until the loop below has filled it backwards
    for rank in range(len(counts) - 1, -1, -1):
        for i in range(len(chosen) - 1, -1, -1):
            node = nodes[chosen[i]]
            node.start -= counts[rank, i]
            position -= counts[rank, i]
            row_indices = order[node.start : node.start + counts[rank, i]]
            for j in range(len(row_indices)):
                row_indices[j] = position + j


@kernel
def label_rows(
    nodes: Array, leaf_nodes: Array, chosen: Array, order: RowIndices, leaves: LeafIndices
) -> None:
    """Set `leaves` (owned rows,) in the rows of the `chosen` leaves, whose nodes are listed."""
    for leaf in chosen:
        node = nodes[leaf_nodes[leaf]]
        for row in order[node.start : node.start + node.n_rows]:
            leaves[row] = leaf


@kernel
def _scatter(row_indices: RowIndices, values: Array, out: Array) -> None:
    """`out[row_indices] = values`, without NumPy's conversion of the indices."""
    for i in range(len(row_indices)):
        out[row_indices[i]] = values[i]
