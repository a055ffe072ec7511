"""Showing the names of classes and columns, which may be long and may hold anything."""

from collections.abc import Iterable
from typing import Any

from distmargin._types import Array

_LONGEST = 36  # characters in a plot; tables have the whole name


def printable(name: Any) -> str:
    """With escapes for the characters that have no picture, or that SVG forbids."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def shown(value: Any) -> Any:
    """A parameter's value, or a function's name without its address in memory."""
    return getattr(value, "__name__", value)


def short_names(names: Iterable[Any], positions: Iterable[int]) -> list[str]:
    """Without the middles of long ones. If that makes two alike, each gets its number from 1."""
    short = list(map(_shorten, names))
    if len(set(short)) == len(short):
        return short
    return [f"{name} #{position + 1}" for name, position in zip(short, positions, strict=True)]


def look_alike(names: Array) -> bool:
    """Whether a plot may have to number these."""
    return len(set(map(_shorten, names))) < len(names)


def _shorten(name: Any) -> str:
    text, half = printable(name), _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[: half - 1]}…{text[-half:]}"
