"""`max_features="auto"` on wide data: each tree sees some features, and most often the useful ones.

A tree's cost is in proportion to its features, and wide data seldom needs all of them at once.
"""

import numpy as np

from distmargin._types import Array
from distmargin.compute.hashing import mix_each, seed_for
from distmargin.trees.forest import TreeStructure

_EVEN_PART = 0.3  # of the chances, so that no feature is forgotten
_PRIOR_TREES = 1.0


class FeatureDraw:
    """The draws follow from the seed and the earlier trees, so a replay repeats them."""

    def __init__(self, is_usable: Array, share: float, seed: int) -> None:
        self._usable, self._share, self._seed = np.flatnonzero(is_usable), share, seed
        self._credits, self._offers = np.zeros((2, len(is_usable)))
        self._n_trees = 0
        self._draw()

    def observe(self, structure: TreeStructure) -> None:
        """Credit the features of the latest tree, and draw those of the next."""
        features = structure.splits["feature"]
        # Splits come best first, and their gains are not kept in a model.
        credits = 1 / np.sqrt(np.arange(1.0, len(features) + 1))
        self._credits += np.bincount(features, credits, len(self._credits))
        self._offers += self.is_chosen
        self._n_trees += 1
        self._draw()

    def _draw(self) -> None:
        credits, offers = self._credits[self._usable], self._offers[self._usable]
        usual = (credits.sum() or 1) / (offers.sum() or 1)
        rates = (credits + _PRIOR_TREES * usual) / (offers + _PRIOR_TREES)
        chances = self._share * (_EVEN_PART + (1 - _EVEN_PART) * rates / rates.mean())
        salt = seed_for(self._seed, "columns", self._n_trees)
        luck = (mix_each(self._usable.astype(np.uint64), salt) >> np.uint64(11)) / 2.0**53
        self.is_chosen = np.zeros(len(self._credits), np.bool_)
        self.is_chosen[self._usable[luck < chances]] = True
