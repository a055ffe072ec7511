"""The weight of the training rows in each leaf, which explanations need."""

import numpy as np

from distmargin._types import Array
from distmargin.boosting.rows import RowSet
from distmargin.compute.exact import fixed_point_bits
from distmargin.compute.jit.kernel import kernel
from distmargin.trees.arrays import LeafIndices, Weights
from distmargin.trees.forest import TreeStructure

_LARGEST_UNIT = 2.0**60  # more extreme weights keep only their proportions, to fit a float32


class LeafWeights:
    """Every rank must make every call, the constructor's too."""

    def __init__(self, rows: RowSet, draws_rows: bool) -> None:
        self._rows, weights = rows, rows.local.weights
        extremes = np.array([weights.max(initial=0), -weights.min(initial=1)])
        largest, negated_least = rows.collective.allreduce(extremes, "max").tolist()
        self._common = largest if largest == -negated_least and not draws_rows else None

    def measure(self, grown: TreeStructure, leaves: LeafIndices) -> Array:
        """float32 (leaves,), for a tree as the grower returned it."""
        rows, counts, unit = self._rows, grown.weights, self._rows.local.weight_unit
        if self._common is not None:  # which saves a pass and an exchange
            return real_weights(counts * self._common, unit)
        scale = 2.0 ** fixed_point_bits(rows.n_rows)

        def sum_rows(a: int, b: int) -> Array:
            sums = np.zeros(len(counts), np.int64)
            _sum_weights(rows.local.weights[a:b], scale, leaves[a:b], sums)
            return sums

        local = np.asarray(sum(rows.threads.over_rows(sum_rows, len(leaves))))
        return real_weights(rows.collective.allreduce(local) / scale, unit)


def real_weights(weights: Weights, unit: float) -> Array:
    """In the user's units, as float32."""
    return np.asarray(weights * min(max(unit, 1 / _LARGEST_UNIT), _LARGEST_UNIT), np.float32)


@kernel
def _sum_weights(weights: Weights, scale: float, leaves: LeafIndices, sums: Array) -> None:
    """Add each row's weight, in fixed point, to `sums` (leaves,)."""
    for row in range(len(weights)):
        sums[np.uint32(leaves[row])] += np.int64(weights[row] * scale)
