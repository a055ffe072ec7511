"""A numeric column again, with all 255 bins to itself.

Wide rows have few bins, which may be too few for their strongest columns. A warm start also takes
one where its rows lie beyond the old ones, and the old trees use up the bins.
"""

from collections.abc import Sequence

import numpy as np

from distmargin._types import Array
from distmargin.boosting.features.family import Derived, Evidence, Proposal, Recipe
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import Table

_STRONG_SHARE = 0.03  # of the gain
_FINE_BINS = 63


class Copy(Derived):
    kinds = ("copy",)
    has_all_bins = True

    @staticmethod
    def propose(evidence: Evidence) -> list[list[Proposal]]:
        gains, schema = evidence.gains, evidence.schema
        is_strong = evidence.is_free & (gains > _STRONG_SHARE * gains.sum())
        is_coarse = (2 * evidence.n_edges > evidence.max_bins) & (evidence.max_bins < _FINE_BINS)
        features = np.flatnonzero(is_strong & is_coarse).tolist()
        return [[(Recipe("copy", (each,)),) for each in features if schema.is_numeric(each)]]

    @staticmethod
    def accepts(recipe: Recipe, schema: Schema) -> bool:
        return len(recipe.sources) == 1 and schema.is_numeric(recipe.sources[0])

    def names(self, schema: Schema) -> list[str]:
        return [schema.display_names()[self.recipe.sources[0]]]

    def compute(self, table: Table, start: int, stop: int, folds: Array | None) -> Array:
        return table.columns(np.array(self.recipe.sources), start, stop)

    def compute_row(self, row: Row) -> Sequence[float]:
        return [row.cells.item(self.recipe.sources[0])]
