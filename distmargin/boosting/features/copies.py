"""A numeric column again, with bins of its own.

A warm start takes one where its rows lie beyond the old ones, and the old trees use up the bins.
"""

from collections.abc import Sequence

import numpy as np

from distmargin._types import Array
from distmargin.boosting.features.family import Derived, Evidence, Proposal, Recipe
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import Table


class Copy(Derived):
    kinds = ("copy",)

    @staticmethod
    def propose(evidence: Evidence) -> list[list[Proposal]]:
        return []

    @staticmethod
    def accepts(recipe: Recipe, schema: Schema) -> bool:
        return len(recipe.sources) == 1 and schema.is_numeric(recipe.sources[0])

    def names(self, schema: Schema) -> list[str]:
        return [schema.display_names()[self.recipe.sources[0]]]

    def compute(self, table: Table, start: int, stop: int, folds: Array | None) -> Array:
        return table.columns(np.array(self.recipe.sources), start, stop)

    def compute_row(self, row: Row) -> Sequence[float]:
        return [row.cells.item(self.recipe.sources[0])]
