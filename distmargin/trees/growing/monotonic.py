"""The best cut of a feature that the score may only rise with, or only fall with.

It serves two classes, whose histograms hold the first class's gradient and then the weight. This
only steers the search. `boosting.monotonic` makes the leaves' values obey.
"""

import numpy as np

from distmargin.compute import blocks
from distmargin.compute.jit.kernel import subroutine
from distmargin.trees.arrays import Vectors
from distmargin.trees.growing.cuts import NO_ENTRY, OrderedBins, SplitParams


@subroutine
def best_monotonic_cut(
    params: SplitParams,
    bins: OrderedBins,
    total: Vectors,
    best: float,
    direction: int,
    free_cut: int,
) -> tuple[float, int, bool]:
    """`best_cut`, among those whose right side favours the second class if `direction` is 1.

    The cut `free_cut` parts the numbers from the missing values, which have no order to obey.
    """
    sums, start, stop, always_left = bins
    left = left_weight = np.int64(0)
    if always_left != NO_ENTRY:
        left, left_weight = blocks.lane(sums, always_left, 0), blocks.last(sums, always_left)
    cut, left_is_heavier = NO_ENTRY, False
    for i in range(start, stop):
        left += blocks.lane(sums, i, 0)
        left_weight += blocks.last(sums, i)
        right, right_weight = blocks.lane(total, 0, 0) - left, blocks.last(total, 0) - left_weight
        left_step, right_step = left / (left_weight + params.l2), right / (right_weight + params.l2)
        score = left * left_step + right * right_step
        if (
            score > best * params.tie_factor
            and min(left_weight, right_weight) >= params.min_leaf_weight
            and (direction * (left_step - right_step) > 0 or i == free_cut)
        ):
            best, cut, left_is_heavier = score, i, left_weight >= right_weight
    return best, cut, left_is_heavier
