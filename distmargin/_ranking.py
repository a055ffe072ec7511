"""How a class's probabilities rank its rows among the others, in counts of bounded size."""

from typing import NamedTuple

import numpy as np

from distmargin._types import Array

_LEVELS_OF_ALL_CLASSES, _FEWEST_LEVELS, _MOST_LEVELS = 2**16, 2**9, 2**13
_BITS_OF_HALF = int(np.float64(0.5).view(np.int64))


class Ranking(NamedTuple):
    """Rows counted by the leading bits of their probability.

    It drops as few bits as it must. So it does not depend on how the rows came in batches.
    """

    levels: Array  # int64, rising
    counts: Array  # float64 (2, levels): the other classes' rows, and its own
    n_dropped: int  # bits

    @classmethod
    def of(cls, probabilities: Array, is_own: Array) -> "Ranking":
        """With all their bits. A probability near 1 is told apart as finely as one near 0."""
        probabilities = probabilities.astype(np.float64)
        bits = np.abs(np.minimum(probabilities, 1 - probabilities)).view(np.int64)
        levels = np.where(probabilities > 0.5, 2 * _BITS_OF_HALF - bits, bits)
        return cls._tallied(levels, np.array([~is_own, is_own]), 0)

    @classmethod
    def _tallied(cls, levels: Array, counts: Array, n_dropped: int) -> "Ranking":
        distinct, places = np.unique(levels, return_inverse=True)
        return cls(distinct, np.array([np.bincount(places, each) for each in counts]), n_dropped)

    def joined(self, other: "Ranking") -> "Ranking":
        n_dropped = max(self.n_dropped, other.n_dropped)
        levels = [each.levels >> (n_dropped - each.n_dropped) for each in (self, other)]
        counts = np.hstack([self.counts, other.counts])
        return self._tallied(np.concatenate(levels), counts, n_dropped)

    def bounded(self, n_classes: int) -> "Ranking":
        most = min(max(_LEVELS_OF_ALL_CLASSES // n_classes, _FEWEST_LEVELS), _MOST_LEVELS)
        if len(self.levels) <= most:
            return self
        # Two neighbours become one level once the highest bit in which they differ is dropped.
        differences = self.levels[1:] ^ self.levels[:-1]
        n_more = int(np.partition(differences, -most)[-most]).bit_length()
        return self._tallied(self.levels >> n_more, self.counts, self.n_dropped + n_more)

    @property
    def thresholds(self) -> Array:
        """The lowest probability on each level."""
        levels = self.levels << self.n_dropped
        nearest_end = np.minimum(levels, 2 * _BITS_OF_HALF - levels).view(np.float64)
        return np.asarray(np.where(levels > _BITS_OF_HALF, 1 - nearest_end, nearest_end))

    @property
    def auc(self) -> float:
        """A pair of rows on one level counts half. NaN without both kinds of rows."""
        others, own = self.counts
        n_pairs = others.sum() * own.sum()
        return float((own * (others.cumsum() - others / 2)).sum() / n_pairs) if n_pairs else np.nan
