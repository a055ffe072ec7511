"""How MarginBoost's statistics become integers.

A split needs few of a gradient's digits (Shi and others, "Quantized Training of Gradient Boosting
Decision Trees"), and leaves are fitted on finer sums. So the more observations there are, the
coarser the integers, and histograms can be int32, which halves their bytes.

The step does not depend on the weights' scale or on repeated rows, and whole weights from 1 to 128
give exactly the sums of so many copies. Where those or sheer size could overflow int32, histograms
are int64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from distmargin.boosting.rows import RowSet
from distmargin.compute import simd
from distmargin.compute.exact import power_of_two_above
from distmargin.compute.jit.kernel import inline
from distmargin.compute.simd import Vector

# The finest integer is a 23-bit gradient times a 7-bit weight, which fits int32.
GRADIENT_BITS, WEIGHT_BITS = 23, 7

_TOTAL_BITS = 29  # of all rows' sum, if each is an observation of its own
_NARROW_LIMIT = 2**31
_LEAST_STEPS = 64.0  # of a mean row
_LONGEST_SKETCH = 1.2  # of a gradient whose loss is 1


class Scale(NamedTuple):
    """What a row's statistic and its weight are multiplied by. Both are powers of two."""

    statistic: float
    weight: float

    @property
    def unit(self) -> float:
        """The real size of the integers' step."""
        return 1 / (self.statistic * self.weight)


class Rounding:
    """Every rank must construct it."""

    def __init__(self, rows: RowSet, n_distinct: float) -> None:
        self._weight = _weight_scale(rows)
        self._steps = max(2.0 ** (_TOTAL_BITS - power_of_two_above(n_distinct)), _LEAST_STEPS)
        # Rounding adds at most 1 to each row, or to each unit of its weight.
        weight = rows.total_weight * self._weight
        most = weight * (self._steps * _LONGEST_SKETCH + 1) + rows.n_rows
        self.sum_type: type[np.signedinteger] = np.int32 if most < _NARROW_LIMIT else np.int64

    def scale(self, largest: float, mean: float) -> Scale:
        """For statistics with these bounds on their size and on its weighted mean."""
        weight_bits = max(power_of_two_above(self._weight), WEIGHT_BITS)
        finest = GRADIENT_BITS + WEIGHT_BITS - weight_bits - power_of_two_above(largest)
        by_mean = self._steps * 2.0 ** -power_of_two_above(mean)
        return Scale(min(2.0**finest, by_mean), self._weight)


def _weight_scale(rows: RowSet) -> float:
    """The least power of two that makes all weights whole, or else brings their mean near 1."""
    weights = rows.local.weights
    if rows.total_weight == rows.n_rows:
        return 1.0
    steps = np.ldexp(weights, WEIGHT_BITS)
    whole = steps.astype(np.int16)
    bits = np.bitwise_or.reduce(whole, initial=2**WEIGHT_BITS) if (whole == steps).all() else 0
    if lowest := -int(rows.collective.max(-(bits & -bits))):
        return float(2**WEIGHT_BITS // lowest)
    return 2.0 ** math.floor(math.log2(rows.n_rows / rows.total_weight))


@inline
def integers(values: Vector, scale: Scale, factor: Any, weight: float) -> Vector:
    """A row's statistic, which counts `factor` times. Histograms need a positive last lane."""
    copies = max(np.floor(weight * scale.weight), 1.0)
    rounded = simd.rint(values * (scale.statistic * factor * (weight * scale.weight / copies)))
    least = simd.with_last(simd.where_lane_below(0, values, -np.inf), np.float32(1))
    return simd.convert(simd.maximum(rounded, least), np.int32) * np.int32(copies)
