"""Each row's own margin f_y, which is all the state that Algorithms 6.1 to 6.3 keep for it."""

import numpy as np

from distmargin._types import Array
from distmargin.boosting.rows import RowSet
from distmargin.compute.jit.kernel import kernel
from distmargin.trees.arrays import Labels, LeafIndices
from distmargin.trees.forest import Tree


class OwnMargins:
    def __init__(self, rows: RowSet) -> None:
        self._rows = rows
        self.values = np.zeros(len(rows.local))
        self._lowest = self.values.min(initial=np.inf)

    def add(self, tree: Tree, leaves: LeafIndices) -> None:
        """Add each leaf's value to its class's score, and centre the scores."""
        labels, leaf_values, m = self._rows.local.labels, tree.values[:, 0], self._rows.n_classes

        def add_rows(a: int, b: int) -> float:
            return _add(leaf_values, tree.classes, m, labels[a:b], leaves[a:b], self.values[a:b])

        self._lowest = min(self._rows.threads.over_rows(add_rows, len(labels)))

    def lowest(self) -> float:
        """On any rank. Its row has the steepest slope. Every rank must call this."""
        return -self._rows.collective.max(-self._lowest)


@kernel
def _add(
    values: Array,
    classes: Array,
    n_classes: int,
    labels: Labels,
    leaves: LeafIndices,
    margins: Array,
) -> float:
    """Add the `values` and `classes` (leaves,) to `margins` (rows,), and return the lowest."""
    lowest, other = np.inf, np.inf  # taking turns, so that a row need not wait for the last
    for row in range(len(labels)):
        leaf = np.uint32(leaves[row])
        margins[row] += values[leaf] * (np.float64(classes[leaf] == labels[row]) - 1 / n_classes)
        lowest, other = other, min(lowest, margins[row])
    return min(lowest, other)
