"""One thread's working memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from distmargin._types import Array
from distmargin.compute import blocks
from distmargin.trees.arrays import Vectors
from distmargin.trees.binning.layout import FeatureLayout
from distmargin.trees.growing.histograms import SparseHistograms, make_histograms
from distmargin.trees.growing.routing import make_sides

BINS = 256  # the most of one feature


class Scratch(NamedTuple):
    table: Vectors  # (slots,): where rows are added up; zero between uses
    touched: Array  # bool (slots,): the sparse slots that they were added to
    feature: SparseHistograms  # one feature's bins, then the same reordered
    running: Vectors  # (1,): a sum that is too wide for registers
    axes: Vectors  # float64 (3,): for ordering categories
    keys: Array  # float64 (BINS,): each category's place along the axis
    ranking: Array  # int64 (BINS,)
    sides: Array  # uint8 (BINS,): for `partition`


def make_scratch(layout: FeatureLayout, lanes: int, sum_type: DTypeLike) -> Scratch:
    n_slots = len(layout.slot_features)
    return Scratch(
        table := blocks.zeros(n_slots, sum_type, lanes),
        np.zeros(n_slots, np.bool_),
        make_histograms(2 * BINS, table),
        blocks.zeros(1, sum_type, lanes),
        blocks.zeros(3, np.float64, lanes),
        np.zeros(BINS),
        np.zeros(BINS, np.int64),
        make_sides(),
    )
