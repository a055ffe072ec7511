"""Sums and differences of two columns.

A tree needs many splits to follow a slanting boundary, and one if a + b or a - b is a column.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from distmargin._types import Array
from distmargin.boosting.features.family import Derived, Evidence, Proposal, Recipe
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import Table

_MOST_NUMBERS, _MOST_DATES = 12, 6  # that are paired
_FEWEST_EDGES = 8  # a column with fewer is a code or a flag, which trees combine well enough


class Pair(Derived):
    kinds = "sum", "difference"

    @staticmethod
    def propose(evidence: Evidence) -> list[list[Proposal]]:
        """Only columns of one kind are paired, since a number minus a date means nothing."""
        schema, gains = evidence.schema, evidence.gains
        is_number = evidence.is_free & (evidence.n_edges >= _FEWEST_EDGES) & (gains > 0)
        is_number[[*schema.categories, *schema.times]] = False
        numbers = np.flatnonzero(is_number)
        numbers = np.sort(numbers[np.argsort(-gains[numbers], kind="stable")[:_MOST_NUMBERS]])
        times = [each for each in sorted(schema.times) if evidence.is_free[each]]
        times = sorted(sorted(times, key=lambda each: -gains[each])[:_MOST_DATES])
        return [
            [
                (Recipe("difference", (a, b)),)
                for a, b in itertools.combinations(times, 2)
                if schema.times[a] == schema.times[b] and not {a, b} & schema.categories.keys()
            ],
            [
                (Recipe(kind, pair),)
                for pair in itertools.combinations(numbers.tolist(), 2)
                for kind in Pair.kinds
            ],
        ]

    @staticmethod
    def accepts(recipe: Recipe, schema: Schema) -> bool:
        return len(recipe.sources) == 2 and all(map(schema.is_numeric, recipe.sources))

    @property
    def sign(self) -> int:
        return 1 if self.recipe.kind == "sum" else -1

    def names(self, schema: Schema) -> list[str]:
        return [self.title(schema)]

    def title(self, schema: Schema) -> str:
        names, (a, b) = schema.display_names(), self.recipe.sources
        return f"{names[a]} {'+' if self.sign > 0 else '-'} {names[b]}"

    def compute(self, table: Table, start: int, stop: int, folds: Array | None) -> Array:
        a, b = table.columns(np.array(self.recipe.sources), start, stop)
        with np.errstate(all="ignore"):  # opposite infinities make a missing value
            return np.asarray((a + b if self.sign > 0 else a - b)[None])

    def compute_row(self, row: Row) -> Sequence[float]:
        a, b = self.recipe.sources
        return [row.cells.item(a) + row.cells.item(b) * self.sign]
