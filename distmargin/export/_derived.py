"""Derived columns in a graph. A family is one entry of `_COLUMNS`, and any other is refused."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmargin.boosting.features import calendar, statistics
from distmargin.boosting.features.columns import DerivedColumns
from distmargin.boosting.features.copies import Copy
from distmargin.boosting.features.family import Derived
from distmargin.boosting.features.pairs import Pair
from distmargin.data.schema import Schema
from distmargin.export._graph import Graph
from distmargin.export._inputs import Inputs


def derived_columns(
    graph: Graph, inputs: Inputs, derived: DerivedColumns, schema: Schema
) -> list[str]:
    """Each recipe's columns, as float64 of shape (n, width)."""
    _check_exportable(derived, schema)
    return [
        _COLUMNS[type(each)](graph, each, *map(inputs.cells, each.recipe.sources))
        for each in derived.parts
    ]


def _check_exportable(derived: DerivedColumns, schema: Schema) -> None:
    def is_exportable(part: Derived) -> bool:
        return type(part) in _COLUMNS and schema.texts.isdisjoint(part.recipe.sources)

    if refused := [each.title(schema) for each in derived.parts if not is_exportable(each)]:
        others = dict.fromkeys(each.recipe for each in derived.parts if is_exportable(each))
        names = schema.names or range(schema.n_features)
        kept = [(kind, *(names[each] for each in sources)) for kind, sources in others]
        words = " (text_features=False leaves out only the words)" if schema.worded else ""
        raise ValueError(
            f"This model uses {', '.join(dict.fromkeys(refused))}, but ONNX cannot split or hash "
            f"text as we do. Serve it from Python, or fit with derived_features={kept}{words}."
        )


@dataclass(frozen=True)
class _Integers:
    """An int64 value of a graph, with Python's arithmetic."""

    graph: Graph
    name: str

    def _apply(self, operator: str, other: "_Integers | int") -> "_Integers":
        operand = other.name if isinstance(other, _Integers) else np.int64(other)
        return _Integers(self.graph, self.graph(operator, self.name, operand))

    __add__ = functools.partialmethod(_apply, "Add")
    __sub__ = functools.partialmethod(_apply, "Sub")
    __mul__ = functools.partialmethod(_apply, "Mul")
    __mod__ = functools.partialmethod(_apply, "Mod")

    def __floordiv__(self, divisor: int) -> "_Integers":
        """Div alone would round towards zero."""
        return self._apply("Sub", self._apply("Mod", divisor))._apply("Div", divisor)


def _calendar(graph: Graph, part: calendar.Calendar, days: str) -> str:
    is_known = graph("Less", graph("Abs", days), float(calendar.LAST_DAY))
    known = graph("Where", is_known, days, 0.0)
    seconds = graph.to_index(graph("Round", graph("Mul", known, float(calendar.DAY))))
    offsets = graph("Gather", part.offsets, graph.search_sorted(part.changes, seconds))
    found = calendar.PARTS[part.recipe.kind](_Integers(graph, graph("Add", seconds, offsets)))
    return graph.to_column(graph("Where", is_known, graph.to_float(found.name), np.nan))


def _statistics(graph: Graph, part: statistics.Statistics, *sources: str) -> str:
    """Each source's cell is a digit of one key. A cell that is not listed has a digit too."""
    keys, key = np.zeros(len(part.categories), np.int64), None
    for cells, listed in zip(sources, part.categories.T, strict=True):
        distinct, digits = np.unique(listed, return_inverse=True)
        spelt = graph("Where", graph("IsNaN", cells), statistics.MISSING, cells)
        digit = graph.look_up(spelt, distinct, np.arange(len(distinct)), len(distinct))
        base = np.int64(len(distinct) + 1)
        keys = keys * base + digits
        key = digit if key is None else graph("Add", graph("Mul", key, base), digit)
    assert key is not None
    places = graph.look_up(key, keys, np.arange(len(keys)), len(keys))
    return graph.to_float(graph("Gather", part.values[-1], places))


def _pair(graph: Graph, part: Pair, a: str, b: str) -> str:
    return graph.to_column(graph("Add" if part.sign > 0 else "Sub", a, b))


# From a graph, a fitted recipe and the `Inputs.cells` of its sources.
_COLUMNS: dict[Any, Callable[..., str]] = {
    calendar.Calendar: _calendar,
    statistics.Statistics: _statistics,
    Pair: _pair,
    Copy: lambda graph, part, cells: graph.to_column(cells),
}
