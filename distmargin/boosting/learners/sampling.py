"""Drawing each round's rows in proportion to their loss, with weights that undo the bias.

After a few rounds most rows are well classified and hardly move a split. A row whose loss is 1/k of
a cutoff is drawn with chance 1/k, and then counts k times. Rows near or above it always are.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from distmargin._types import Array
from distmargin.boosting.rows import LabelledRows
from distmargin.compute import blocks, simd
from distmargin.compute.hashing import is_drawn
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.threads import Threads
from distmargin.trees.arrays import RowIndices, VectorStatistics

_MAX_FACTOR = 1024  # so that every row keeps a chance
_WEIGHT_BITS = 30  # of a weight of 1
# Losses are counted in buckets: a float32's exponent, and the first three bits of its fraction.
_DROPPED_BITS, _BUCKETS = 20, 2**11


class LossSampler:
    """It rearranges `order`, which lists every row once, so that the drawn ones come first."""

    def __init__(self, data: LabelledRows, order: RowIndices, threads: Threads) -> None:
        self._data, self._order, self._threads = data, order, threads
        self._factors = np.empty(len(order), np.uint16)  # 0 for a row that is not drawn

    def draw(self, losses: Array, cutoff: float, salt: np.uint64) -> tuple[RowIndices, RowIndices]:
        """The drawn rows and the others, each in rising order."""
        data, factors = self._data, self._factors

        def draw_rows(a: int, b: int) -> tuple[int, int, int]:
            rows = losses[a:b], data.hashes[a:b], data.always_drawn[a:b]
            return a, b, _draw(*rows, cutoff, salt, factors[a:b])

        shares = self._threads.over_rows(draw_rows, len(losses), cost=2)
        n_drawn = sum(count for *_, count in shares)

        def list_rows(share: int) -> None:
            (a, b, _), before = shares[share], sum(count for *_, count in shares[:share])
            _list(factors, a, b, before, n_drawn + a - before, self._order)

        self._threads.run(list_rows, len(shares))
        return self._order[:n_drawn], self._order[n_drawn:]

    @contextlib.contextmanager
    def scaling(self, statistics: VectorStatistics) -> Iterator[None]:
        """Meanwhile each drawn row counts by its factor. A copy would take far more memory.

        Each loss must bound its row's gradient, and one of `cutoff` must fit the statistics' scale.
        """

        def multiply(a: int, b: int) -> tuple[slice, Array]:
            scaled = np.flatnonzero(self._factors[a:b] > 1)
            _scale(statistics[a:b], self._factors[a:b], scaled, 1)
            return slice(a, b), scaled

        def divide(share: int) -> None:
            rows, scaled = shares[share]
            _scale(statistics[rows], self._factors[rows], scaled, -1)

        shares = self._threads.over_rows(multiply, len(statistics))
        yield
        self._threads.run(divide, len(shares))


def count_losses(losses: Array, weights: Array) -> Array:
    """The rows' weight at each size of loss, as integers that other rows' can be added to."""
    masses = np.zeros(_BUCKETS, np.int64)
    _count(losses.view(np.uint32), weights, masses)
    return masses


def cutoff_for(masses: Array, share: float) -> float:
    """The cutoff that draws about `share` of the counted weight."""
    (buckets,) = masses.nonzero()
    middles = ((2 * buckets + 1) << (_DROPPED_BITS - 1)).astype(np.uint32).view(np.float32)
    sizes = middles.astype(np.float64)
    return _bisect(sizes, masses[buckets] / masses.sum(), float(share))


@kernel
def _bisect(sizes: Array, shares: Array, wanted: float) -> float:
    """The cutoff that draws the `wanted` share, given the `shares` of rising loss `sizes`."""
    low, high = sizes[0], sizes[-1] * _MAX_FACTOR
    for _ in range(12):
        middle, expected = np.sqrt(low * high), 0.0
        for i in range(len(sizes)):
            expected += shares[i] / _factor(middle, sizes[i])
        low, high = (middle, high) if expected > wanted else (low, middle)
    return float(low)


@inline
def _factor(cutoff: float, loss: float) -> float:
    """How many times a drawn row counts."""
    return float(max(np.floor(min(cutoff / abs(loss), _MAX_FACTOR)), 1.0))


@kernel
def _count(loss_bits: Array, weights: Array, masses: Array) -> None:
    """Add each row's weight to `masses` (buckets,), by the bits of its float32 loss."""
    for row in range(len(weights)):
        bucket = np.uint32((loss_bits[row] >> _DROPPED_BITS) & (_BUCKETS - 1))
        masses[bucket] += np.int64(weights[row] * 2**_WEIGHT_BITS)


@kernel
def _draw(
    losses: Array,
    hashes: Array,
    always_drawn: Array,
    cutoff: float,
    salt: np.uint64,
    factors: Array,
) -> int:
    """Set how often each row counts, and return how many are drawn. Arrays are (rows,)."""
    count = 0
    for i in range(len(losses)):
        factor = _factor(cutoff, losses[i])
        factor = 1.0 if always_drawn[i] else factor
        is_taken = is_drawn(hashes[i], salt, 1 / factor)
        factors[i] = np.int32(factor) * is_taken
        count += is_taken
    return count


@kernel
def _list(
    factors: Array, start: int, stop: int, first_drawn: int, first_other: int, order: RowIndices
) -> None:
    """Write rows `start:stop` to `order` in two runs: those with a factor, and the others."""
    drawn, other = np.uint64(first_drawn), np.uint64(first_other)
    for row in range(np.uint64(start), np.uint64(stop)):
        order[simd.select(factors[row] != 0, drawn, other)] = row
        drawn, other = drawn + np.uint64(factors[row] != 0), other + np.uint64(factors[row] == 0)


@kernel
def _scale(statistics: VectorStatistics, factors: Array, chosen: Array, power: int) -> None:
    """Multiply the `chosen` rows by their `factors` (rows,), or divide if `power` is negative.

    Both are exact: a float64 holds any int32, and the result is rounded to the nearest.
    """
    for row in chosen:
        factor = np.float64(factors[row]) if power > 0 else 1 / np.float64(factors[row])
        for block in range(blocks.count(statistics)):
            own = simd.convert(blocks.load(statistics, row, block), np.float64)
            blocks.store(statistics, row, block, simd.convert(own * factor, np.int32))
