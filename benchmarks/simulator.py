"""Run the real code on many ranks in this process, and work out how long a cluster would take.

The ranks take turns, and each keeps a clock of its own. A clock advances by its rank's CPU time and
by the cost of its messages, and waits for each message to arrive. So the last clock to stop gives
the critical path. All ranks share this machine's caches, which a real cluster's would not.
"""

import contextlib
import gc
import inspect
import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import dask.array as da
import numpy as np

from distmargin.boosting.fitting.events import Round
from distmargin.compute.comm.collective import Collective
from distmargin.compute.comm.mailbox import Arrays
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks, engine_for
from distmargin.engines.local import LocalEngine

_CARRIERS = {"simulator", "collective", "exact", "exchange", "relay"}  # they exchange for others


class Costs(NamedTuple):
    """In seconds. Both ends of a message pay the first two."""

    message: float
    byte: float
    fit: float  # to start the ranks and bring back their result


class Network(NamedTuple):
    latency: float  # seconds, one way
    bandwidth: float  # bytes a second, into and out of each rank


TEN_GIGABITS, LOOPBACK = Network(50e-6, 1.25e9), Network(10e-6, np.inf)


class Outcome(NamedTuple):
    seconds: float
    exchanges: int
    messages: int  # that the busiest rank sends
    n_bytes: int  # likewise
    path: Mapping[str, float]  # the critical path's seconds, by the exchange that they lead up to
    round_ends: Sequence[float]


def measure_costs(client: Any) -> Costs:
    """On a real cluster of two workers."""

    def program(lengths: Sequence[int]) -> Any:
        def run(data: RankData, collective: Collective, threads: Any) -> Iterator[float]:
            collective.count(1)
            for length in lengths:
                array, started = np.ones(length, np.uint8), time.thread_time()
                for _ in range(200):
                    collective.allgather(array)
                yield (time.thread_time() - started) / 400

        return run

    def attempt(*lengths: int) -> tuple[float, list[float]]:
        started = time.perf_counter()
        with contextlib.closing(engine_for(rows, None, None)) as engine:
            events = list(engine.attempt(program(lengths)))
        return time.perf_counter() - started, events

    rows = Part(*client.persist([da.zeros((2, 1), chunks=1), da.zeros(2, chunks=1)]))
    small, large = attempt(64, 2**20)[1]
    return Costs(small, (large - small) / 2**20, float(np.median([attempt()[0] for _ in range(5)])))


class _Rank:
    def __init__(self, collective: Collective, cluster: "_Cluster") -> None:
        self.collective, self._cluster, self._swap = collective, cluster, collective._transport
        self.clock = self._link_is_free = 0.0
        self.path: Any = Counter()
        self.round_ends: list[float] = []

    def note(self, event: Any) -> Any:
        if isinstance(event, Round):
            self.round_ends.append(self.clock + time.thread_time() - self._resumed)
        return event

    def resume(self) -> None:
        self._cluster.turn.acquire()
        self._resumed = time.thread_time()

    def pause(self) -> str:
        """Returns what the rank has been working towards."""
        seconds, caller = time.thread_time() - self._resumed, _caller()
        self._spend(seconds, caller)
        self._cluster.turn.release()
        return caller

    def swap(
        self, sequence: int, outgoing: Mapping[int, Arrays], sources: Sequence[int]
    ) -> list[Arrays]:
        costs, network = self._cluster.costs, self._cluster.network
        exchange = f"{self.pause()}, messages"
        try:
            stamped: dict[int, Any] = {}
            for peer, arrays in outgoing.items():
                n_bytes = sum(array.nbytes for array in arrays)
                begun = max(self._link_is_free, self.clock + costs.message)
                self._spend(costs.message + costs.byte * n_bytes, exchange)
                self._link_is_free = max(begun + n_bytes / network.bandwidth, self.clock)
                stamped[peer] = self._link_is_free + network.latency, n_bytes, +self.path, arrays
            received: list[Any] = self._swap(sequence, stamped, sources)
            last_byte = 0.0
            for arrival, n_bytes, path, _ in sorted(received, key=lambda each: each[0]):
                last_byte = max(arrival, last_byte + n_bytes / network.bandwidth)
                # Its bytes are copied as they come, so only the last can keep the rank waiting.
                self._spend(costs.byte * n_bytes, exchange)
                if last_byte > self.clock:
                    self.path, self.clock = path, path.total()
                    self._spend(last_byte - self.clock, exchange)
                self._spend(costs.message, exchange)
            return [arrays for *_, arrays in received]
        finally:
            self.resume()

    def _spend(self, seconds: float, purpose: str) -> None:
        self.clock += seconds
        self.path[purpose] += seconds


class _Cluster:
    def __init__(self, costs: Costs, network: Network) -> None:
        self.costs, self.network, self.turn = costs, network, threading.Lock()
        self.ranks: list[_Rank] = []

    def timed(self, program: Any) -> Any:
        def run(data: RankData, collective: Collective, threads: Any) -> Iterator[Any]:
            self.ranks.append(rank := _Rank(collective, self))
            collective._transport = rank.swap
            rank.resume()
            try:
                # The driver has its own core.
                events = list(map(rank.note, program(data, collective, threads)))
            finally:
                rank.pause()
            yield from events

        return run


def _caller() -> str:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if (module := Path(frame.f_code.co_filename).stem) not in _CARRIERS:
            return f"{module}.{frame.f_code.co_name}"
    return "the end"


def in_process(X: Any, y: Any, n_ranks: int) -> InProcessRanks:
    """Equal runs of the rows, to pass to `fit` with any name for the labels."""
    cuts = np.arange(n_ranks + 1) * len(y) // n_ranks
    return InProcessRanks([RankData([Part(X[a:b], y[a:b])]) for a, b in itertools.pairwise(cuts)])


def simulate(
    model: Any, X: Any, y: Any, n_ranks: int, costs: Costs, network: Network = TEN_GIGABITS
) -> Outcome:
    """Fit `model` on one-thread ranks that hold equal shares of the rows."""
    cluster, attempt = _Cluster(costs, network), LocalEngine.attempt
    # On a cluster all ranks would collect at once, and each only its own objects.
    gc.disable()
    with mock.patch.object(LocalEngine, "attempt", lambda e, p: attempt(e, cluster.timed(p))):
        model.set_params(n_jobs=1).fit(in_process(X, y, n_ranks), "label")
    gc.enable()
    last = max(cluster.ranks, key=lambda rank: rank.clock)
    return Outcome(
        last.clock + costs.fit,
        last.collective.exchanges,
        max(rank.collective.messages_sent for rank in cluster.ranks),
        max(rank.collective.bytes_sent for rank in cluster.ranks),
        last.path,
        last.round_ends,
    )
