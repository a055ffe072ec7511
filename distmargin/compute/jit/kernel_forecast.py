"""Which kernels a fit will call next, judged by the recorded calls of typical fits.

Ranks need the same kernels in the same order, so they can divide the work only by looking ahead.
`make forecast` writes the record. It is a hint: an old one costs time, and changes no result.
"""

import collections
import functools
import json
import pkgutil
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any, NamedTuple

from distmargin.compute.jit import kernel_types
from distmargin.compute.jit.kernel_types import Signature

_LIKELY, _POSSIBLE = 0.7, 0.45  # of the fits that began alike


class Call(NamedTuple):
    """A kernel and its argument types, as text."""

    kernel: str
    types: str

    @classmethod
    def of(cls, kernel: Any, signature: Signature) -> "Call":
        types = json.dumps([kernel_types.to_json(each) for each in signature])
        return cls(f"{kernel.__module__}:{kernel.__qualname__}", types)

    def resolve(self) -> tuple[Any, Signature]:
        signature = tuple(map(kernel_types.from_json, json.loads(self.types)))
        return pkgutil.resolve_name(self.kernel), signature


_disregarded: set[Call] = set()


def disregard(call: Call) -> None:
    _disregarded.add(call)


def likely_after(history: Sequence[Call]) -> list[Call]:
    """The calls still to come that similar fits agree on: the surest, and then the soonest."""
    fits, past = _similar_fits(history), {*history, *_disregarded}
    votes = collections.Counter(call for fit in fits for call in fit if call not in past)
    calls = [call for call, count in votes.items() if count >= _POSSIBLE * len(fits)]
    return sorted(calls, key=lambda call: votes[call] < _LIKELY * len(fits))


def count_after(history: Sequence[Call]) -> int:
    """About how many calls are still to come."""
    counts = sorted(len(fit.keys() - history) for fit in _similar_fits(history))
    return counts[len(counts) // 2] if counts else 0


def _similar_fits(history: Sequence[Call]) -> list[dict[Call, None]]:
    """The latest calls count first, since earlier ones may be those of another fit."""
    fits = _recorded_fits()
    if not any(call in fit for call in history[-3:] for fit in fits):
        return []
    for call in reversed(history):
        fits = [fit for fit in fits if call in fit] or fits
    return fits


@functools.cache
def _recorded_fits() -> list[dict[Call, None]]:
    record = json.loads(resources.files(__package__).joinpath("kernel_forecast.json").read_bytes())
    calls = [Call(kernel, json.dumps(types)) for kernel, *types in record["calls"]]
    return [dict.fromkeys(calls[number] for number in fit) for fit in record["fits"]]


def to_text(fits: Iterable[Sequence[Call]]) -> str:
    """The content of `kernel_forecast.json`: a line for each call, and one for each fit."""
    distinct = list(dict.fromkeys(map(tuple, fits)))
    calls = sorted({call for fit in distinct for call in fit})
    sections = {
        "calls": [[call.kernel, *json.loads(call.types)] for call in calls],
        "fits": [[calls.index(call) for call in fit] for fit in distinct],
    }
    lines = {name: ",\n".join(map(json.dumps, items)) for name, items in sections.items()}
    return "{" + ",\n".join(f'"{name}": [\n{text}\n]' for name, text in lines.items()) + "}\n"
