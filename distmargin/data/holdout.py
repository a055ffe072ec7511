"""Choosing rows by their content, so that no choice depends on row order or partitioning."""

from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.compute.collective import Collective
from distmargin.compute.exact import to_fixed_point
from distmargin.compute.hashing import draw
from distmargin.data.shard import Shard

SAMPLE_SIZE = 2**16  # distinct rows: over 250 for each of a column's 255 bins

# With this many copies of the average row, new data mostly repeats rows seen in training.
_MANY_COPIES = 5


@dataclass(frozen=True)
class Sample:
    """This rank's share of the distinct rows with the smallest hashes."""

    rows: Array  # rising
    weights: Array  # int64 fixed-point totals over each row's copies on this rank


class RowIdentity:
    """What follows from the hashes of all rows. Every rank must construct it.

    `hashes` comes from `distmargin.data.table.hash_rows`. Whole-number sample weights count as
    copies of a row; with other weights every row counts once.
    """

    def __init__(self, shard: Shard, hashes: Array, collective: Collective) -> None:
        self.hashes = hashes
        self._collective = collective
        n_sampled, cutoff = _smallest_distinct(hashes, collective)
        chosen = np.flatnonzero(hashes <= cutoff)
        integers, exponent = to_fixed_point(shard.weights, shard.total_rows, collective)

        _, first, copy_of = np.unique(hashes[chosen], return_index=True, return_inverse=True)
        totals = np.zeros(len(chosen), np.int64)
        np.add.at(totals, first[copy_of], integers[chosen])
        first.sort()
        self.sample = Sample(chosen[first], totals[first])

        fractional = np.count_nonzero(shard.weights != np.rint(shard.weights))
        sums = np.array([fractional, len(chosen), totals.sum(), integers.sum()])
        fractional, sampled_copies, sampled_weight, weight = collective.allreduce(sums).tolist()
        self.n_copies = float(shard.total_rows)
        if not fractional:
            sampled_copies, self.n_copies = np.ldexp([sampled_weight, weight], exponent).tolist()
        self.few_distinct = sampled_copies >= _MANY_COPIES * n_sampled

    def hold_out(self, weights: Array, fraction: float, salt: np.uint64) -> tuple[Array, Array]:
        """Each row's weight in training and in validation. Every rank must call this.

        Equal rows stay on one side. Where that would hide whole cells of a small table from
        training, or leave a side empty, every row's weight is divided between the sides instead.
        """
        held = draw(self.hashes, salt, fraction)
        sides = np.bincount(held[weights > 0], minlength=2)
        if self.few_distinct or not self._collective.allreduce(sides).all():
            return weights * (1 - fraction), weights * fraction
        return weights * ~held, weights * held


def _smallest_distinct(hashes: Array, collective: Collective) -> tuple[int, np.uint64]:
    """How many distinct hashes the sample has, and the largest of them."""
    gathered = collective.gather(_distinct(hashes)[:SAMPLE_SIZE])
    summary = np.zeros(2, np.uint64)
    if collective.rank == 0:
        smallest = _distinct(np.concatenate([each for (each,) in gathered]))[:SAMPLE_SIZE]
        summary[:] = np.uint64(len(smallest)), smallest[-1]
    count, cutoff = collective.broadcast(summary)[0]
    return int(count), cutoff


def _distinct(hashes: Array) -> Array:
    # Several times faster than np.unique, whose hash table leaves the result still to be sorted.
    ordered = np.sort(hashes)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
