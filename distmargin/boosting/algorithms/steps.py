"""The values of MarginBoost's leaves."""

import numpy as np

from distmargin._types import Array
from distmargin.boosting.learners.leaf_weights import real_weights
from distmargin.boosting.objectives.objective import LeafSums, Objective
from distmargin.boosting.rows import RowSet
from distmargin.compute.exact import power_of_two_above
from distmargin.compute.jit.kernel import kernel
from distmargin.trees.forest import Tree, TreeStructure
from distmargin.trees.growing.routing import SPLIT

_STEP_BITS, _SPARSE_STEP_BITS = 22, 12  # below a tree's largest step
_LEAST_GAIN = 1 / 256  # of a class in a sparse leaf, as a share of its best class's


def constant_tree(scores: Array, rows: RowSet, is_sparse: bool) -> Tree:
    """One leaf, which holds all the `rows` and has these `scores`."""
    m, values = len(scores), scores[None].astype(np.float32)
    weights = real_weights(np.array([rows.total_weight]), rows.local.weight_unit)
    structure = TreeStructure(np.empty(0, SPLIT), np.empty((0, 4), np.uint64), np.empty(0), weights)
    if is_sparse:
        return Tree(
            structure, values.reshape(m, 1), np.arange(m, dtype=np.int16), np.array([m], np.int16)
        )
    return Tree(structure, values, np.zeros(1, np.int16))


def newton_steps(sums: LeafSums, objective: Objective, rate: float, l2: float) -> Array:
    """Each leaf's steps, clipped and centred as the objective asks: float32 (leaves, scores)."""
    steps = np.empty((len(sums.integers), objective.n_scores), np.float32)
    _newton_steps(sums, rate, l2, objective.largest_step, objective.is_centred, steps)
    return steps


def dense_tree(structure: TreeStructure, steps: Array) -> Tree:
    return Tree(structure, _rounded(steps, _STEP_BITS), np.zeros(len(steps), np.int16))


def sparse_tree(structure: TreeStructure, steps: Array, sums: LeafSums, l2: float) -> Tree:
    """Keep only the steps that stand out in their leaf. Among many classes, few do.

    The others are about equal, and a step that all classes share changes no probability.
    """
    values, classes = np.empty(steps.size + 1, np.float32), np.empty(steps.size + 1, np.int16)
    sizes = np.empty(len(steps), np.int16)
    count = _keep_outstanding(steps, sums, l2, values, classes, sizes)
    kept = _rounded(values[:count, None], _SPARSE_STEP_BITS)
    return Tree(structure, kept, classes[:count].copy(), sizes)


def _rounded(steps: Array, bits: int) -> Array:
    """Finer digits would be lost in the scores, and they would fill much of the file."""
    grid = max(power_of_two_above(float(np.abs(steps).max(initial=0))) - bits, -126)
    return np.asarray(np.rint(steps * np.float32(2.0**-grid)) * np.float32(2.0**grid))


@kernel
def _newton_steps(
    sums: LeafSums, rate: float, l2: float, largest: float, centres: bool, steps: Array
) -> None:
    """Fill `steps` (leaves, classes)."""
    integers, unit, curvature_unit = sums
    for leaf in range(len(steps)):
        mean = 0.0
        for c in range(steps.shape[1]):
            curvature = max(integers[leaf, 1, c] * curvature_unit + l2, unit)
            step = rate * (integers[leaf, 0, c] * unit) / curvature
            steps[leaf, c] = min(max(step, -largest), largest)
            mean += steps[leaf, c]
        for c in range(steps.shape[1] if centres else 0):
            steps[leaf, c] -= mean / steps.shape[1]


@kernel
def _keep_outstanding(
    steps: Array, sums: LeafSums, l2: float, values: Array, classes: Array, sizes: Array
) -> int:
    """List the kept `steps` (leaves, classes), less the usual one. Returns their count."""
    count = 0
    for leaf in range(len(steps)):
        own, curvatures, first = steps[leaf], sums.integers[leaf, 1], count
        usual, n_usual = 0.0, 0
        for c in range(len(own)):  # the steps are centred, so these are the absent classes'
            usual += own[c] * (own[c] <= 0)
            n_usual += own[c] <= 0
        usual, best = usual / max(n_usual, 1), 0.0
        for c in range(len(own)):
            best = max(best, (curvatures[c] * sums.curvature_unit + l2) * (own[c] - usual) ** 2)
        for c in range(len(own)):
            gain = (curvatures[c] * sums.curvature_unit + l2) * (own[c] - usual) ** 2
            values[count], classes[count] = own[c] - usual, c
            count += gain > best * _LEAST_GAIN
        sizes[leaf] = count - first
    return count
