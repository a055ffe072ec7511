"""Arrays over sockets that the rank's own thread reads and writes.

No other thread wakes for a message, and a large array goes from its memory to the socket uncopied.
A message is its sequence number and two sizes, the arrays' types and shapes, and then their bytes.
"""

import marshal
import math
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from distmargin.compute.comm.mailbox import AbortedError, Arrays, Mailbox, check_sequence

# It yields the event that its socket must wait for.
_Transfer: TypeAlias = Generator[int, None, Any]

_PREFIX = struct.Struct("<QQQ")
_ALIGNMENT = 16
_JOINED_BYTES = 2**16  # copying so many costs less than a system call of their own
_ABORT_SECONDS = 0.05  # how soon a waiting rank sees an abort
_BLOCKED = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
# Unlike the default, these two need no system call to register a socket.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Wires:
    """A socket to each peer. `addresses` name the peers' workers in errors."""

    def __init__(self, mailbox: Mailbox, addresses: Sequence[str]) -> None:
        self._mailbox, self._addresses = mailbox, addresses
        self._sockets: dict[int, socket.socket] = {}

    def add(self, peer: int, connected: socket.socket) -> None:
        self._sockets[peer] = connected
        connected.setblocking(False)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Dask sets it, and Linux would then drop a peer that is too busy to read for so long.
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)

    def close(self) -> None:
        """The system still delivers what has been sent."""
        while self._sockets:
            self._sockets.popitem()[1].close()

    def swap(
        self, sequence: int, outgoing: Mapping[int, Arrays], sources: Sequence[int]
    ) -> list[Arrays]:
        """A `Transport`. All transfers advance together, so no full buffer can block two ranks."""
        received: dict[int, Arrays] = {}
        ready = [(peer, self._send(peer, sequence, arrays)) for peer, arrays in outgoing.items()]
        ready += [(peer, self._receive(peer, sequence, received)) for peer in sources]
        waiting: dict[int, dict[_Transfer, int]] = {}
        while True:
            for peer, transfer in ready:
                try:
                    event = next(transfer, None)
                except OSError as error:
                    raise AbortedError(closed(self._addresses[peer])) from error
                if event is not None:
                    waiting.setdefault(peer, {})[transfer] = event
            if not waiting:
                return [received[peer] for peer in sources]
            peers = self._wait(waiting, sequence)
            ready = [(peer, transfer) for peer in peers for transfer in waiting.pop(peer)]

    def _wait(self, waiting: dict[int, dict[_Transfer, int]], sequence: int) -> list[int]:
        """The peers with which some transfer can go on."""
        selector, give_up = _Selector(), time.monotonic() + (self._mailbox.patience or math.inf)
        for peer, transfers in waiting.items():
            selector.register(self._sockets[peer].fileno(), sum({*transfers.values()}), peer)
        while not (events := selector.select(_ABORT_SECONDS)):
            self._mailbox.check()
            if time.monotonic() > give_up:
                raise self._mailbox.too_slow(min(waiting), sequence)
        return [key.data for key, _ in events]

    def _send(self, peer: int, sequence: int, arrays: Arrays) -> _Transfer:
        for piece in _encode(sequence, arrays):
            left = memoryview(piece)
            while left:
                try:
                    left = left[self._sockets[peer].send(left) :]
                except _BLOCKED as error:
                    yield _event(error, selectors.EVENT_WRITE)

    def _receive(self, peer: int, sequence: int, received: dict[int, Arrays]) -> _Transfer:
        prefix = bytearray(_PREFIX.size)
        yield from self._fill(peer, memoryview(prefix))
        found, header_size, size = _PREFIX.unpack(prefix)
        check_sequence(peer, found, sequence)
        content = np.empty(size, np.uint8)
        yield from self._fill(peer, content.data)
        received[peer] = [
            np.ndarray(shape, dtype, content, header_size + offset)
            for dtype, shape, offset in marshal.loads(content.data[:header_size])
        ]

    def _fill(self, peer: int, left: memoryview) -> _Transfer:
        while left:
            try:
                if not (count := self._sockets[peer].recv_into(left)):
                    raise ConnectionResetError
                left = left[count:]
            except _BLOCKED as error:
                yield _event(error, selectors.EVENT_READ)


def closed(address: str) -> str:
    return f"The connection with worker {address} closed."


def _event(error: OSError, usual: int) -> int:
    """TLS may have to read in order to write, and the other way round."""
    if isinstance(error, BlockingIOError):
        return usual
    is_read = isinstance(error, ssl.SSLWantReadError)
    return selectors.EVENT_READ if is_read else selectors.EVENT_WRITE


def _encode(sequence: int, arrays: Arrays) -> list[Any]:
    """The pieces of a message: runs of small arrays, and each large one where it lies."""
    described, size = [], 0
    runs: list[list[Any]] = [[]]
    for array in arrays:
        described.append((array.dtype.str, array.shape, size))
        padding = bytes(-array.nbytes % _ALIGNMENT)
        size += array.nbytes + len(padding)
        if array.nbytes <= _JOINED_BYTES:
            runs[-1] += array.tobytes(), padding
        else:
            runs += [array.ravel().view(np.uint8).data], [padding]
    header = marshal.dumps(described)
    header += bytes(-len(header) % _ALIGNMENT)
    runs[0][:0] = _PREFIX.pack(sequence, len(header), len(header) + size), header
    return [run[0] if len(run) == 1 else b"".join(run) for run in runs]
