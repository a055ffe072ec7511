"""Bringing warnings about the rows from wherever those are to the user's process, once."""

import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data import findings
from distmargin.data.part import RankData
from distmargin.engines.base import Program

# Takes a message for each column, on a worker.
Relay: TypeAlias = Callable[[dict[str, str]], None]

_REMEMBERED = 4096
_told: dict[Any, None] = {}
_told_lock = threading.Lock()


class Remark(NamedTuple):
    """An event of a fit: the ranks have found something to warn of, as they loaded their rows."""

    message: str


def with_remarks(
    program: Program, data: RankData, collective: Collective, threads: Threads
) -> Iterator[Any]:
    events, end = program(data, collective, threads), object()
    try:
        while True:
            with findings.gathering() as found:
                event = next(events, end)
            yield from map(Remark, found.messages())
            if event is end:
                return
            yield event
    finally:
        if isinstance(events, Generator):
            events.close()


@dataclass(frozen=True)
class Relaying:
    """Predicts one partition, and passes on a warning about its categories."""

    predict: Callable[[Any], Array]
    relay: Relay

    def __call__(self, features: Any) -> Array:
        with findings.gathering() as found:
            result = self.predict(features)
        if messages := found.mostly_unseen():
            self.relay(messages)
        return result


def untold(occasion: str, messages: dict[str, str]) -> dict[str, str]:
    """The messages about columns that this process has not yet met on this occasion."""
    with _told_lock:
        new = {name: text for name, text in messages.items() if (occasion, name) not in _told}
        _told.update(dict.fromkeys((occasion, name) for name in new))
        while len(_told) > _REMEMBERED:
            del _told[next(iter(_told))]
    return new


def warn_once(occasion: str, messages: dict[str, str]) -> None:
    for message in untold(occasion, messages).values():
        findings.warn(message)
