"""What the driver knows of a fit, and the contract that lets any algorithm recover."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from distmargin._types import Array
from distmargin.data.fingerprint import Fingerprint
from distmargin.data.schema import Schema
from distmargin.engines.base import Program
from distmargin.model_file import ModelFile


@dataclass(frozen=True)
class Progress:
    """One finished round, as a callback sees it."""

    round: int  # counted from 1
    metrics: Mapping[str, float]
    seconds: float  # since `fit` was called, plus the seconds of a checkpoint that it resumed


@dataclass(frozen=True)
class Decision:
    """One choice of a tuner, as a callback's `on_trial` sees it."""

    number: int  # counted from 1
    choice: str
    is_kept: bool
    reason: str

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Decision":
        return cls(
            int(saved["number"]),
            str(saved["choice"]),
            saved["is_kept"] is True,
            str(saved["reason"]),
        )


class FitState(Protocol):
    """An algorithm's side of the driver. It is always a whole model, whichever rank is lost."""

    @property
    def n_rounds(self) -> int: ...

    def schema(self) -> Schema:
        """Once a round has finished."""

    def program(self) -> Program:
        """The program that carries on from this state."""

    def absorb(self, event: Any) -> Mapping[str, float] | None:
        """Take in one of rank 0's events, and return its metrics if it finished a round."""


@runtime_checkable
class ResumableState(FitState, Protocol):
    """A state that outlives its attempt. The supervisor retries and checkpoints only these.

    `program` may be called after any event, the last included, and then runs on any number of
    ranks. Its rounds must follow on from `n_rounds`, and there are none if the fit had ended.
    """

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The state after a round or more, with any seed it drew, as JSON values and arrays."""

    def restore(self, saved: dict[str, Any], file: ModelFile) -> None:
        """The inverse of `export`, on a new state of the same parameters. Check every index."""


@runtime_checkable
class TunedState(Protocol):
    """A state whose program yields `Decision`s before its rounds, and the same in each attempt."""

    def end_tuning(self, n_decisions: int) -> None:
        """Have the next attempt try no further candidate."""


@dataclass
class Record:
    """The supervisor's side of the driver, which is the same for every algorithm."""

    history: list[Progress] = field(default_factory=list)
    fingerprint: Fingerprint | None = None  # of the data; taken only for a checkpoint
    is_finished: bool = False  # the program ran to its end
