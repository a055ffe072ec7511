"""The paper's row weights, which never underflow all together and never leave their rank."""

import math
from collections.abc import Callable

import numpy as np

from distmargin._types import Array
from distmargin.boosting.rows import RowSet
from distmargin.compute.exact import (
    bucket_sums,
    fixed_point_bits,
    power_of_two_above,
    round_buckets,
)
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.trees.growing.histograms import CLASS_BITS

# A perfect tree's vote would be infinite; it gets the vote of this error instead.
SMALLEST_ERROR = 1e-16
# Weights this close are equal but for rounding: two classes' in a leaf, or an error and guessing.
TIE = 1e-11

_MAX_LOG = 700.0  # of a float64
_LN2_HIGH = 6.93147180369123816490e-01  # few enough bits that its whole multiples are exact
_LN2_LOW = 1.90821492927058770002e-10
_TAYLOR = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(12, 0, -2))


class RowWeights:
    """Sample weights times a loss's slope at each margin, up to a common factor.

    Every rank must call each method.
    """

    def __init__(self, rows: RowSet) -> None:
        self._rows = rows
        self.slopes = np.empty(len(rows.local))
        self.integers = np.empty(len(rows.local), np.int64)
        self.total = self._peak = 0.0
        self._quantized: tuple[int, bool] | None = None  # how `integers` hold the present weights

    def set_exponential(self, margins: Array, lowest: float) -> float:
        """Use the slopes exp(-f), and return the mean loss. `lowest` is all ranks' margin."""
        self.set_slopes(lambda a, b: _exponentials(margins[a:b], lowest, self.slopes[a:b]))
        return self.total / self._rows.total_weight * math.exp(min(-lowest, _MAX_LOG))

    def set_slopes(self, fill: Callable[[int, int], None]) -> None:
        """Have `fill` write a range of `slopes` at a time, and sum the weights that result."""
        rows, weights = self._rows, self._rows.local.weights

        def weigh(start: int, stop: int) -> tuple[float, Array]:
            fill(start, stop)
            factors = weights[start:stop], self.slopes[start:stop]
            return _largest_product(*factors), bucket_sums(*factors)

        peaks, buckets = zip(*rows.threads.over_rows(weigh, len(weights), cost=8), strict=True)
        self._peak, (total,) = rows.collective.max_and_sums(max(peaks), np.sum(buckets, axis=0))
        self.total, self._quantized = round_buckets(total), None

    def quantize(self, headroom: int = 1, classes: Array | None = None) -> float:
        """Set `integers` to the weights in fixed point, and return the size of one step.

        The real weights sum to the sample weights' total. The integers still sum without overflow
        if each is multiplied by `headroom`. With `classes` they are packed for a histogram.
        """
        rows, weights = self._rows, self._rows.local.weights
        exponent = max(power_of_two_above(self._peak), -900)
        scale = 2.0 ** (fixed_point_bits(rows.n_rows) - (headroom - 1).bit_length() - exponent)
        packed = rows.local.labels[:0] if classes is None else classes
        if self._quantized != (headroom, classes is None):
            self._quantized = headroom, classes is None
            rows.threads.over_rows(
                lambda a, b: _quantize(
                    weights[a:b], self.slopes[a:b], scale, packed[a:b], self.integers[a:b]
                ),
                len(weights),
            )
        return rows.total_weight / self.total / scale


@kernel
def _exponentials(margins: Array, lowest: float, slopes: Array) -> None:
    """Set `slopes` (rows,) to exp(lowest - margins)."""
    for row in range(len(margins)):
        slopes[row] = vectorised_exp(max(lowest - margins[row], -_MAX_LOG))


@inline
def vectorised_exp(x: float) -> float:
    """For |x| <= 700, to an ulp or two. Unlike a call to the C library's, it vectorises."""
    k = np.rint(x * (1 / math.log(2)))
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    # Even and odd powers apart, so that each multiplication waits for half as many others.
    square, even, odd = r * r, 0.0, 0.0
    for even_term, odd_term in _TAYLOR:
        even, odd = even * square + even_term, odd * square + odd_term
    series = 1 + (r + square * (even + r * odd))
    return float(series * np.int64((np.int64(k) + 1023) << 52).view(np.float64))


@kernel
def _largest_product(weights: Array, slopes: Array) -> float:
    """Of two arrays of shape (rows,)."""
    largest = np.int64(0)  # non-negative floats order as their bits do, and integers vectorise
    for row in range(len(weights)):
        largest = max(largest, np.float64(weights[row] * slopes[row]).view(np.int64))
    return float(np.int64(largest).view(np.float64))


@kernel
def _quantize(weights: Array, slopes: Array, scale: float, classes: Array, out: Array) -> None:
    """Round the scaled weights into `out` (rows,), packed with `classes` unless that is empty."""
    for row in range(len(weights)):
        integer = np.int64(np.rint(weights[row] * slopes[row] * scale))
        out[row] = (integer << CLASS_BITS) | classes[row] if len(classes) else integer
