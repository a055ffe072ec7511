"""Choosing rows by their content, so that no choice depends on row order or partitioning."""

from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.compute.collective import Collective
from distmargin.compute.exact import to_fixed_point
from distmargin.compute.hashing import draw
from distmargin.data.shard import Shard

SAMPLE_SIZE = 2**16  # distinct rows: over 250 for each of a column's 255 bins
_SAMPLE_CELLS = 2**24  # non-zero ones; wider rows get a smaller sample

_MANY_COPIES = 5
_FEW_DISTINCT = 1000


@dataclass(frozen=True)
class Sample:
    """This rank's share of the distinct rows with the smallest hashes."""

    rows: Array  # rising
    weights: Array  # int64 fixed-point totals over each row's copies on this rank


def sample_size(cells_per_row: float) -> int:
    """The most distinct rows that all ranks sample."""
    size = SAMPLE_SIZE
    while size * cells_per_row > _SAMPLE_CELLS and size > SAMPLE_SIZE // 16:
        size //= 2
    return size


class RowIdentity:
    """What follows from the hashes of all rows. Every rank must construct it.

    `hashes` comes from `distmargin.data.table.hash_rows`. Whole-number sample weights count as
    copies of a row; with other weights every row counts once.
    """

    def __init__(
        self, shard: Shard, hashes: Array, collective: Collective, cells_per_row: float = 1
    ) -> None:
        self.hashes = hashes
        self._collective = collective
        self._repeated: Array | None = None
        self._n_sampled, cutoff = _smallest_distinct(hashes, sample_size(cells_per_row), collective)
        chosen = np.flatnonzero(hashes <= cutoff)
        integers, exponent = to_fixed_point(shard.weights, shard.total_rows, collective)

        _, first, copy_of = np.unique(hashes[chosen], return_index=True, return_inverse=True)
        totals = np.zeros(len(chosen), np.int64)
        np.add.at(totals, first[copy_of], integers[chosen])
        first.sort()
        self.sample = Sample(chosen[first], totals[first])

        fractional = np.count_nonzero(shard.weights != np.rint(shard.weights))
        fractional, weight = collective.allreduce(np.array([fractional, integers.sum()])).tolist()
        counts_once = fractional or (shard.weights == 1).all()  # then the weights need not be kept
        self._copies = np.broadcast_to(1.0, len(hashes)) if counts_once else shard.weights
        self.n_copies = float(shard.total_rows if fractional else np.ldexp(weight, exponent))

    def repeated(self) -> Array:
        """Which rows are so common that new data will repeat them. Every rank must call this."""
        # Not a cached_property, whose one lock would deadlock ranks that share a process.
        if self._repeated is None:
            self._repeated = self._find_repeated()
        return self._repeated

    def _find_repeated(self) -> Array:
        collective, needed = self._collective, float(_MANY_COPIES)
        if self._n_sampled > _FEW_DISTINCT:  # then weights that are all large are only a unit
            needed *= -collective.max(-self._copies.min(initial=np.inf))
        hashes, copies = _sorted_together(self.hashes, self._copies)
        # Each rank counts the copies in one range of hashes.
        bounds = np.arange(1, collective.size, dtype=np.uint64) * np.uint64(
            (2**64 - 1) // collective.size
        )
        cuts = np.searchsorted(hashes, bounds)
        asked = collective.all_to_all(
            list(zip(np.split(hashes, cuts), np.split(copies, cuts), strict=True))
        )
        if collective.size > 1:
            hashes, copies = _sorted_together(*map(np.concatenate, zip(*asked, strict=True)))
        is_first = np.ones(len(hashes), np.bool_)
        is_first[1:] = hashes[1:] != hashes[:-1]
        common = hashes[is_first][np.add.reduceat(copies, np.flatnonzero(is_first)) >= needed]
        replies = collective.all_to_all([(common[_is_among(common, each)],) for each, _ in asked])
        return _is_among(self.hashes, np.concatenate([each for (each,) in replies]))

    def hold_out(self, weights: Array, fraction: float, salt: np.uint64) -> tuple[Array, Array]:
        """Each row's weight in training and in validation. Every rank must call this.

        Equal rows stay on one side, except that a `repeated` row's weight is divided between the
        sides, so that training still sees it. So is every row's, if a side would be empty.
        """
        share = np.where(self.repeated(), fraction, draw(self.hashes, salt, fraction))
        sides = weights * (1 - share), weights * share
        if self._collective.allreduce(np.array([np.count_nonzero(each) for each in sides])).all():
            return sides
        return weights * (1 - fraction), weights * fraction


def _sorted_together(hashes: Array, copies: Array) -> tuple[Array, Array]:
    if (copies == copies[:1]).all():  # the usual case, in which a plain sort is far quicker
        return np.sort(hashes), np.ascontiguousarray(copies)
    order = np.argsort(hashes)
    return hashes[order], copies[order]


def _is_among(hashes: Array, ordered: Array) -> Array:
    # np.isin would first make both sides distinct, which takes twenty times as long.
    if not len(ordered):
        return np.zeros(len(hashes), np.bool_)
    return np.asarray(ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes)


def _smallest_distinct(hashes: Array, size: int, collective: Collective) -> tuple[int, np.uint64]:
    """How many distinct hashes the sample has, and the largest of them."""
    # Each rank collects the hashes of one remainder, so that none hears from all about everything.
    smallest = _smallest(hashes, size)
    owners = smallest % np.uint64(collective.size)
    held = collective.all_to_all([(smallest[owners == rank],) for rank in range(collective.size)])
    mine = _distinct(np.concatenate([each for (each,) in held]))[:size]
    # If every rank has its even share up to some bound, the sample ends no later.
    share = -(-size // collective.size)
    bound = mine[share - 1 : share] if len(mine) >= share else np.array([2**64 - 1], np.uint64)
    gathered = collective.gather(mine[mine <= collective.allreduce(bound, "max")])
    summary = np.zeros(2, np.uint64)
    if collective.rank == 0:
        smallest = _distinct(np.concatenate([each for (each,) in gathered]))[:size]
        summary[:] = np.uint64(len(smallest)), smallest[-1]
    count, cutoff = collective.broadcast(summary)[0]
    return int(count), cutoff


def _smallest(hashes: Array, size: int) -> Array:
    # Hashes are spread evenly, so unless many rows are equal, those above a bound need no sorting.
    bound = np.uint64(min(2**64 * (size + size // 8) // max(len(hashes), 1), 2**64 - 1))
    smallest = _distinct(hashes.compress(hashes <= bound))
    return (smallest if len(smallest) >= size else _distinct(hashes))[:size]


def _distinct(hashes: Array) -> Array:
    # Several times faster than np.unique, whose hash table leaves the result still to be sorted.
    ordered = np.sort(hashes)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
