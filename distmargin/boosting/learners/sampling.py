"""Drawing each round's rows in proportion to their loss, with weights that undo the bias.

After a few rounds most rows are well classified and hardly move a split. A row whose loss is 1/k of
a cutoff is drawn with chance 1/k, and then counts k times. Rows near or above it always are.
"""

from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.rows import LabelledRows
from distmargin.compute.hashing import is_drawn
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.threads import Threads
from distmargin.trees.arrays import RowIndices

_MAX_FACTOR = 1024  # so that every row keeps a chance
_WEIGHT_BITS = 30  # of a weight of 1
# Losses are counted in buckets: a float32's exponent, and the first three bits of its fraction.
_DROPPED_BITS, _BUCKETS = 20, 2**11
_BLOCK = 512  # rows, whose draws vectorise apart from their listing


class Sample(NamedTuple):
    rows: RowIndices  # rising
    factors: Array  # uint16 (drawn rows,): how often each counts

    def part(self, start: int, stop: int) -> "Sample":
        return Sample(self.rows[start:stop], self.factors[start:stop])


def draw_by_loss(
    data: LabelledRows, losses: Array, cutoff: float, salt: np.uint64, threads: Threads
) -> Sample:
    """Each loss, float32, must bound its row's statistic."""

    def draw_rows(a: int, b: int) -> Sample:
        room = Sample(np.empty(b - a + 1, np.uint32), np.empty(b - a + 1, np.uint16))
        rows, factors = (
            (losses[a:b], data.hashes[a:b], data.always_drawn[a:b]),
            np.empty(_BLOCK, "u2"),
        )
        return room.part(0, _draw(*rows, a, cutoff, salt, factors, room))

    shares = threads.over_rows(draw_rows, len(losses), cost=2)
    return (
        shares[0] if len(shares) == 1 else Sample(*map(np.concatenate, zip(*shares, strict=True)))
    )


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
    first_row: int,
    cutoff: float,
    salt: np.uint64,
    factors: Array,
    out: Sample,
) -> int:
    """List the drawn rows in `out`, and count them. `factors` is room for a block of rows."""
    count = np.uint64(0)
    for start in range(0, len(losses), len(factors)):
        sizes, keys, sure = (
            losses[start : start + len(factors)],
            hashes[start:],
            always_drawn[start:],
        )
        for i in range(len(sizes)):
            factor = 1.0 if sure[i] else _factor(cutoff, sizes[i])
            factors[i] = np.int32(factor) * is_drawn(keys[i], salt, 1 / factor)
        for i in range(len(sizes)):
            out.rows[count], out.factors[count] = first_row + start + i, factors[i]
            count += np.uint64(factors[i] != 0)
    return int(np.int64(count))
