"""Choosing rows by their content, so that no choice depends on row order or partitioning."""

from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from distmargin._types import Array
from distmargin.compute.comm.collective import Arrays, Collective
from distmargin.compute.exact import to_fixed_point
from distmargin.compute.hashing import draw, mix_each, seed_for
from distmargin.data import copies
from distmargin.data.shard import Shard
from distmargin.data.table import Table, take_rows

SAMPLE_SIZE = 2**16  # distinct rows: over 250 for each of a column's 255 bins

_MANY_COPIES = 5
_FEW_DISTINCT = 1000
_STRAY_LABELS = 0.02  # of the twins
_MAX_COPIES = 2**31  # of one row, as far as they are counted
_GRID_COLUMNS, _GRID_CELLS_PER_ROW = 64, 10  # at most, for each distinct row


class Sample(NamedTuple):
    """This rank's share of a sample of the distinct rows, which favours those with many copies."""

    rows: Array  # rising
    weights: Array  # int64 fixed-point totals of each row's copies on this rank, over its chance


def sample_size(cells_per_row: float, most_cells: int) -> int:
    """The most distinct rows that all ranks sample, by their non-zero cells."""
    size = SAMPLE_SIZE
    while size * cells_per_row > most_cells and size > SAMPLE_SIZE // 16:
        size //= 2
    return size


class RowIdentity:
    """What follows from the hashes of all rows. Every rank must construct it.

    `hashes` comes from `distmargin.data.table.hash_rows`. Whole-number sample weights count as
    copies of a row; with other weights every row counts once.
    """

    def __init__(
        self, shard: Shard, hashes: Array, collective: Collective, n_sampled: int = SAMPLE_SIZE
    ) -> None:
        self.hashes = hashes
        self._shard, self._collective = shard, collective
        # Not cached properties, whose one lock would deadlock ranks that share a process.
        self._repeated: Array | None = None
        self._groups: copies.Groups | None = None
        self._division: copies.Division | None = None
        self._any_repeats: bool | None = None
        self._sampled: list[Table] | None = None
        integers, exponent = to_fixed_point(shard.weights, shard.total_rows, collective)
        fractional = np.count_nonzero(shard.weights != np.rint(shard.weights))
        local = np.array([fractional, np.count_nonzero(shard.weights != 1), integers.sum()])
        fractional, n_heavy, weight = collective.allreduce(local).tolist()
        counts_once = fractional or not local[1]
        self._copies = np.broadcast_to(1.0, len(hashes)) if counts_once else shard.weights
        self._all_count_once = bool(fractional or not n_heavy)
        self.n_copies = float(shard.total_rows if fractional else np.ldexp(weight, exponent))
        self.sample = self._draw_sample(integers, n_sampled)
        self._is_counted = self._n_sampled < n_sampled

    def _draw_sample(self, weights: Array, size: int) -> Sample:
        """The rows with the smallest hashes, each divided by its copies if it has many."""
        self._n_sampled, cutoff = _smallest_distinct(self.hashes, size, self._collective)
        priorities = self.hashes
        if self._n_sampled == size and self._has_repeats():
            repeated, n_copies = self.repeated(), self._find_groups().n_copies
            priorities = priorities.copy()
            priorities[repeated] //= n_copies.astype(np.uint64)
            cutoff = _smallest_distinct(priorities, size, self._collective)[1]
            weights[repeated] //= np.minimum(n_copies, min(2**64 // (int(cutoff) + 1), 2**62))
        chosen = np.flatnonzero(priorities <= cutoff)
        _, first, copy_of = np.unique(self.hashes[chosen], return_index=True, return_inverse=True)
        totals = np.zeros(len(chosen), np.int64)
        np.add.at(totals, first[copy_of], weights[chosen])
        first.sort()
        return Sample(chosen[first], totals[first])

    def sampled_tables(self) -> list[Table]:
        """The rows of `sample`. They are kept, since taking them may cost a pass over a file."""
        if self._sampled is None:
            tables, rows = self._shard.tables, self.sample.rows
            is_whole = len(rows) == len(self.hashes) and all(each.is_held for each in tables)
            self._sampled = tables if is_whole else take_rows(tables, rows)
        return self._sampled

    def smaller_sample(self, size: int) -> tuple[list[Table], Array]:
        """About `size` of the distinct rows in `sample`, and their weights."""
        keys = self.hashes[self.sample.rows]
        kept = np.flatnonzero(draw(keys, seed_for("smaller sample"), size / self._n_sampled))
        return take_rows(self.sampled_tables(), kept), self.sample.weights[kept]

    def twin_share(self) -> float:
        """Of the rows, those that repeat another. Every rank must call this.

        It is 0 if equal rows differ in label, as they do by chance where columns have few values,
        or if the distinct rows are too many to count.
        """
        n_twins = self.n_copies - self._n_sampled
        if not self._is_counted or n_twins <= 0:
            return 0.0
        labelled = self.hashes + self._shard.labels.astype(np.uint64)
        n_labelled = _smallest_distinct(labelled, 2 * self._n_sampled, self._collective)[0]
        is_agreed = n_labelled - self._n_sampled <= _STRAY_LABELS * n_twins
        return n_twins / self.n_copies if is_agreed else 0.0

    def is_count(self) -> Array:
        """Which rows' weights count separate observations. Every rank must call this."""
        return np.asarray((self.division().keys != self.hashes) & (self._copies > 1))

    def repeated(self) -> Array:
        """Which rows have several copies. Every rank must call this."""
        if self._repeated is None:
            self._repeated = self._find_repeated()
        return self._repeated

    def _find_repeated(self) -> Array:
        """Each rank counts the copies in one range of hashes."""
        collective, needed = self._collective, float(_MANY_COPIES)
        if self._all_count_once:  # the usual case, in which only the hashes need travel
            asked = _by_range(collective, np.sort(self.hashes))
            hashes = asked[0][0]
            if collective.size > 1:
                hashes = np.concatenate([each for (each,) in asked])
                hashes.sort()
            later = hashes[_MANY_COPIES - 1 :]
            common = _distinct(later[later == hashes[: len(later)]])
        else:
            if self._n_sampled > _FEW_DISTINCT:  # then weights that are all large are only a unit
                needed *= -collective.max(-self._copies.min(initial=np.inf))
            hashes, copies = _sorted_together(self.hashes, self._copies)
            asked = _by_range(collective, hashes, copies)
            if collective.size > 1:
                hashes, copies = _sorted_together(*map(np.concatenate, zip(*asked, strict=True)))
            is_first = np.ones(len(hashes), np.bool_)
            is_first[1:] = hashes[1:] != hashes[:-1]
            common = hashes[is_first][np.add.reduceat(copies, np.flatnonzero(is_first)) >= needed]
        replies = collective.all_to_all([(common[_is_among(common, each[0])],) for each in asked])
        return _is_among(self.hashes, np.concatenate([each for (each,) in replies]))

    def division(self) -> copies.Division:
        """The keys by which to draw rows, as if at random. Every rank must call this."""
        if self._division is None:
            self._division = copies.Division(self.hashes, np.zeros(len(self.hashes), np.bool_))
            if self._has_repeats():
                rows, groups = self.repeated(), self._find_groups()
                known = self.hashes[rows], self._shard.labels[rows], self._shard.weights[rows]
                is_grid = self._is_grid()
                is_small = self._n_sampled <= _FEW_DISTINCT or self._shard.schema.n_features == 1
                found = copies.divide(
                    (*known, self._copies[rows]),
                    groups,
                    self.n_copies,
                    (is_grid, is_grid and is_small),
                    self._collective,
                )
                self._division = self._division._replace(keys=self.hashes.copy())
                self._division.keys[rows], self._division.is_spread[rows] = found
        return self._division

    def hold_out(self, weights: Array, fraction: float, salt: np.uint64) -> tuple[Array, Array]:
        """Each row's weight in training and in validation. Every rank must call this.

        Equal rows stay on one side, unless `division` tells them apart.
        """
        keys, is_spread = self.division()
        share = draw(keys, salt, fraction).astype(np.float64)
        if is_spread.any():  # as a random split of each one's copies would
            chances = ((mix_each(keys[is_spread], salt) >> np.uint64(12)) + 0.5) / 2**52
            n_copies = np.minimum(self._copies[is_spread], _MAX_COPIES)
            share[is_spread] = binom.ppf(chances, n_copies, fraction) / n_copies
        return self._sides(weights, share, fraction)

    def _sides(self, weights: Array, share: Array, fraction: float) -> tuple[Array, Array]:
        """If a side would be empty, every row's weight is divided."""
        sides = weights * (1 - share), weights * share
        if self._collective.allreduce(np.array([np.count_nonzero(each) for each in sides])).all():
            return sides
        return weights * (1 - fraction), weights * fraction

    def _has_repeats(self) -> bool:
        if self._any_repeats is None:
            self._any_repeats = self._collective.count(int(np.count_nonzero(self.repeated()))) > 0
        return self._any_repeats

    def _find_groups(self) -> copies.Groups:
        """Of the repeated rows."""
        if self._groups is None:
            rows = self.repeated()
            own = np.minimum(self._copies[rows], _MAX_COPIES).astype(np.int64)
            labels = self._shard.labels[rows]
            self._groups = copies.find_groups(self.hashes[rows], labels, own, self._collective)
        return self._groups

    def _is_grid(self) -> bool:
        """Whether the distinct rows fill a good part of all that their columns' values allow."""
        n_features, most = self._shard.schema.n_features, _GRID_CELLS_PER_ROW * self._n_sampled
        if n_features > _GRID_COLUMNS:
            return False
        tables = self.sampled_tables()
        cells = np.concatenate([np.empty((0, n_features)), *(t.dense(0, t.n_rows) for t in tables)])
        n_cells = 1
        for column in cells.T:
            gathered = self._collective.allgather(np.unique(column))
            n_cells *= len(np.unique(np.concatenate([each for (each,) in gathered])))
            if n_cells > most:
                return False
        return True


def _by_range(collective: Collective, hashes: Array, *others: Array) -> list[Arrays]:
    """Send each rank its range of the rising `hashes`, with the same rows of the `others`."""
    step = np.uint64((2**64 - 1) // collective.size)
    cuts = np.searchsorted(hashes, np.arange(1, collective.size, dtype=np.uint64) * step)
    pieces = [np.split(each, cuts) for each in (hashes, *others)]
    return collective.all_to_all(list(zip(*pieces, strict=True)))


def _sorted_together(hashes: Array, copies: Array) -> tuple[Array, Array]:
    if (copies == copies[:1]).all():  # then a plain sort is far quicker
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
