"""What the user should hear about their rows, gathered wherever those are and told once."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class DataWarning(UserWarning):
    """The command line turns these off, because it says the same in terms of its files."""


class Unseen(NamedTuple):
    """The cells of one categorical column."""

    n_unseen: int
    n_present: int
    example: Any = None


@dataclass
class Findings:
    remarks: list[str] = field(default_factory=list)
    unseen: dict[str, Unseen] = field(default_factory=dict)  # by column, as messages name it

    def add(self, other: "Findings") -> None:
        self.remarks += [each for each in other.remarks if each not in self.remarks]
        for name, new in other.unseen.items():
            old = self.unseen.get(name, Unseen(0, 0))
            example = old.example if old.n_unseen else new.example
            self.unseen[name] = Unseen(old[0] + new[0], old[1] + new[1], example)

    def mostly_unseen(self) -> dict[str, str]:
        """A message for each column in which most categories are new."""
        return {
            # A single row gets no example, so that a server's log can fold equal warnings.
            name: f"{name} holds mostly categories that training never saw"
            + (f", such as {each.example!r}" if each.n_present > 1 else "")
            + ". They count as missing. Check that it is coded as it was in training."
            for name, each in self.unseen.items()
            if 2 * each.n_unseen > each.n_present
        }

    def messages(self) -> list[str]:
        return [*self.remarks, *self.mostly_unseen().values()]


_gathered: ContextVar[Findings | None] = ContextVar("findings", default=None)


def report(found: Findings, told: set[str] | None = None) -> None:
    """Warn now, unless a caller is gathering, or the message is among those already `told`."""
    if (gathered := _gathered.get()) is not None:
        gathered.add(found)
        return
    for message in found.messages():
        if told is None or message not in told:
            warn(message)
        if told is not None:
            told.add(message)


@contextlib.contextmanager
def gathering() -> Iterator[Findings]:
    """Hold back what this thread reports, for the caller to add up or pass on."""
    token = _gathered.set(found := Findings())
    try:
        yield found
    finally:
        _gathered.reset(token)


def warn(message: str) -> None:
    """Warn at the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("distmargin."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, DataWarning, stacklevel=level)
