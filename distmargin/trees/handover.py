"""Moving a node's rows to the one rank that will finish its subtree, and their leaves back."""

import heapq
from collections.abc import Sequence

import numpy as np

from distmargin._types import Array
from distmargin.compute.collective import Arrays, Collective
from distmargin.compute.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.trees.histograms import prefetch_row
from distmargin.trees.layout import Layout
from distmargin.trees.rows import Rows, join_lists, take_lists
from distmargin.trees.shared import SharedNodes


class OwnedRows:
    """Copies of the rows of the subtrees that this rank owns, in the current tree.

    Even a lone rank copies them: a subtree's rows then lie together, and stay in the cache.
    """

    def __init__(
        self, layout: Layout, source: Rows, collective: Collective, threads: Threads
    ) -> None:
        self._has_sparse, self._source = layout.has_sparse, source
        self._collective, self._threads = collective, threads
        self.rows = Rows(source.dense[:0], *join_lists([], self._has_sparse))
        self.statistics: Array = np.empty(0)
        self.order = self.spare = np.empty(0, np.uint32)
        self._leaves = np.empty(0, np.int32)
        self._outgoing: tuple[Array, Array] | None = None

    def start(self, statistics: Array) -> None:
        self._source_statistics = statistics
        self.rows = Rows(self.rows.dense, *join_lists([], self._has_sparse))
        self._count = 0
        self._sent: list[list[Array]] = []  # for each hand-over and rank: the rows sent there
        self._received: list[list[slice]] = []  # and where the rows from there lie

    def hand_over(self, nodes: Array, chosen: Array, shared: SharedNodes) -> None:
        """Give shared nodes an owner, and move their rows to it. Every rank must call this."""
        rank, size = self._collective.rank, self._collective.size
        nodes["owner"][chosen] = owners = _balance(nodes["n_rows"][chosen], size)
        pieces = [[shared.members(n) for n in chosen[owners == r].tolist()] for r in range(size)]
        sent = [np.concatenate([self.order[:0], *(s for n in own for s in n)]) for own in pieces]
        counts = [np.array([sum(map(len, n)) for n in own], np.int64) for own in pieces]
        mine = chosen[owners == rank]
        self._reserve(self._count + int(nodes["n_rows"][mine].sum()))

        messages = self._pack(sent, counts)
        first = self._count
        places, lists = [], [self.rows]
        for peer, message in enumerate(self._collective.all_to_all(messages)):
            counts[peer] = counts[peer] if peer == rank else message[0]
            place = slice(self._count, self._count + int(counts[peer].sum()))
            dense, statistics = self.rows.dense[place], self.statistics[place]
            if peer == rank:
                self._copy(sent[rank], dense, statistics)
                lists.append(Rows(dense, *take_lists(self._source, sent[rank])))
            else:
                dense[:], statistics.view(np.uint8)[:] = message[1:3]
                lists.append(Rows(dense, *message[3:]))
            places.append(place)
            self._count = place.stop
        self.rows = Rows(self.rows.dense, *join_lists(lists, self._has_sparse))
        _order_by_node(nodes, mine, np.array(counts), first, self.order)
        self._sent.append(sent)
        self._received.append(places)

    def return_leaves(self, nodes: Array, leaf_nodes: Array, leaves: Array) -> None:
        """Set `leaves` for this rank's rows in owned leaves. Every rank must call this.

        Rows that were handed over below a shared leaf get an arbitrary one.
        """
        if not self._sent:
            return
        rank, size = self._collective.rank, self._collective.size
        owned = np.flatnonzero(nodes["owner"][leaf_nodes] == rank)
        _label(nodes, leaf_nodes, owned, self.order, self._leaves)
        outgoing = [[self._leaves[each[peer]] for each in self._received] for peer in range(size)]
        for peer, replies in enumerate(self._collective.all_to_all(outgoing)):
            for sent, reply in zip(self._sent, replies, strict=True):
                _scatter(sent[peer], np.require(reply, requirements="W"), leaves)

    def _pack(self, sent: list[Array], counts: list[Array]) -> list[Arrays]:
        """Each peer's message, in memory that is reused because fresh pages cost more than a copy.

        The ranks exchange their new nodes before the next hand-over, so it is free again by then.
        """
        if len(sent) > 1 and self._outgoing is None:
            self._outgoing = (
                np.empty_like(self._source.dense),
                np.empty_like(self._source_statistics),
            )
        messages: list[Arrays] = []
        packed = 0
        for peer, members in enumerate(sent):
            if peer == self._collective.rank or self._outgoing is None:
                messages.append(())
                continue
            dense, statistics = (each[packed : packed + len(members)] for each in self._outgoing)
            packed += len(members)
            self._copy(members, dense, statistics)
            lists = take_lists(self._source, members)
            messages.append((counts[peer], dense, statistics.view(np.uint8), *lists))
        return messages

    def _copy(self, members: Array, dense: Array, statistics: Array) -> None:
        def copy(start: int, stop: int) -> None:
            rows = slice(start, stop)
            _gather(
                self._source.dense,
                self._source_statistics,
                members[rows],
                dense[rows],
                statistics[rows],
            )

        self._threads.over_rows(copy, len(members))

    def _reserve(self, n_rows: int) -> None:
        dtype = self._source_statistics.dtype
        if n_rows <= len(self.order) and self.statistics.dtype == dtype:
            return
        capacity = n_rows + n_rows // 4

        def grown(old: Array, dtype: np.dtype) -> Array:
            new = np.empty((capacity, *old.shape[1:]), dtype)
            if self._count:
                new[: self._count] = old[: self._count]
            return new

        self.rows = self.rows._replace(dense=grown(self.rows.dense, self.rows.dense.dtype))
        self.statistics = grown(self.statistics, dtype)
        self.order = grown(self.order, self.order.dtype)
        self.spare, self._leaves = np.empty(capacity, np.uint32), np.zeros(capacity, np.int32)


def _balance(sizes: Sequence[int] | Array, n_ranks: int) -> Array:
    """Give each node, largest first, to the rank with the fewest rows so far."""
    owners = np.zeros(len(sizes), np.int32)
    loads = [(0, rank) for rank in range(n_ranks)]
    for node in np.argsort(np.negative(sizes), kind="stable"):
        load, owners[node] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[node]), int(owners[node])))
    return owners


@kernel
def _gather(
    dense: Array, statistics: Array, members: Array, out: Array, out_statistics: Array
) -> None:
    for i in range(len(members)):
        prefetch_row(dense, statistics, members, i)
        row = members[i]
        out_statistics[i] = statistics[row]
        for column in range(dense.shape[1]):
            out[i, column] = dense[row, column]


@kernel
def _order_by_node(nodes: Array, chosen: Array, counts: Array, first: int, order: Array) -> None:
    """List each node's rows together, given that they lie rank by rank, and then node by node."""
    position = first
    for node in chosen:
        position += nodes[node].n_rows
        nodes[node].start = position  # its end, until the loop below has filled it backwards
    for rank in range(len(counts) - 1, -1, -1):
        for i in range(len(chosen) - 1, -1, -1):
            node = nodes[chosen[i]]
            node.start -= counts[rank, i]
            position -= counts[rank, i]
            members = order[node.start : node.start + counts[rank, i]]
            for j in range(len(members)):
                members[j] = position + j


@kernel
def _label(nodes: Array, leaf_nodes: Array, chosen: Array, order: Array, leaves: Array) -> None:
    for leaf in chosen:
        node = nodes[leaf_nodes[leaf]]
        for row in order[node.start : node.start + node.n_rows]:
            leaves[row] = leaf


@kernel
def _scatter(members: Array, values: Array, out: Array) -> None:
    for i in range(len(members)):
        out[members[i]] = values[i]
