"""Which rows are separate observations. Nothing here depends on row order or partitioning.

A weight is importance, not evidence, and equal rows are copies of one observation. So multiplying
the weights by a constant, or repeating every row, changes nothing.

The one exception is a *discrete table*, whose columns allow so few distinct rows that new data will
repeat them. There equal rows are separate observations, and so are the units of whole weights if
no row is repeated.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.exact import power_of_two_above, to_fixed_point
from distmargin.compute.hashing import mix_each, seed_for
from distmargin.compute.keys import find_repeated, gather_distinct, smallest_distinct, tally
from distmargin.data.shard import Shard
from distmargin.data.table import Table, take_rows

SAMPLE_SIZE = 2**16  # distinct rows: over 250 for each of a column's 255 bins
PIECES = 20  # the most rows into which a count is cut

_HEAVY = 4  # mean weights, from which a draw that took or left a row whole would be too noisy
_PROFILED_ROWS, _MOST_PROFILED_COLUMNS = 2**11, 2**10
_ENOUGH_FOR_A_DIVISOR = 100  # counts, which share none by chance
_POSSIBLE_PER_KNOWN = 10  # rows, at most, in a discrete table
_MOST_WHOLE_NUMBERS, _MOST_FRACTIONS = 255, 32  # in a numeric column of a discrete table


class Sample(NamedTuple):
    """This rank's share of a sample of the distinct rows, which favours the heavy ones."""

    rows: Array  # rising
    weights: Array  # int64 fixed-point totals of each row's copies on this rank, over its chance
    tables: list[Table]
    n_distinct: int  # on all ranks


def sample_size(cells_per_row: float, most_cells: int) -> int:
    """The most distinct rows that all ranks sample, by their non-zero cells."""
    size = SAMPLE_SIZE
    while size * cells_per_row > most_cells and size > SAMPLE_SIZE // 16:
        size //= 2
    return size


class Observations:
    """Every rank must make every call, the constructor's too.

    `hashes` comes from `distmargin.data.table.hash_rows`, and `class_factors` multiply the sample
    weights. In a table of counts, `shard` has more rows than the one that was passed.
    """

    def __init__(
        self, shard: Shard, hashes: Array, class_factors: Array, collective: Collective
    ) -> None:
        self.shard, self.hashes, self._collective = shard, hashes, collective
        self.pieces: Array | None = None  # each row's number in a count that was cut, or -1
        self._is_repeated, self.n_distinct = find_repeated(hashes, collective)
        self.count, self.n_strata = float(self.n_distinct), shard.schema.n_strata
        self.keys = hashes  # equal in the rows of one observation
        has_repeats, has_counts = self.n_distinct < shard.total_rows, self._has_counts()
        self.is_discrete = (has_repeats or has_counts) and self._allows_few_rows()
        if self.is_discrete:
            self._separate(has_counts)
        self.weights, self.weight_unit = normalised_weights(self.shard, class_factors, collective)
        integers, exponent = to_fixed_point(self.weights, self.shard.total_rows, collective)
        total = collective.count(int(integers.sum()))
        self.mean_weight = float(np.ldexp(total, exponent)) / self.count * self.weight_unit
        own = integers if self.is_discrete else self._with_copies(integers)
        self.is_heavy = own > _HEAVY * total / self.count
        # Training cannot spare a quarter of a fold.
        self.is_needed = self.is_heavy & (own > total / PIECES)

    @property
    def rows_per_observation(self) -> float:
        """Below 1 in a table of counts. Copies of a row are not counted."""
        return min(self.shard.total_rows / self.count, 1)

    def sample(self, size: int) -> Sample:
        """The rows with the smallest hashes, each divided by its weight if it is heavy."""
        collective, priorities = self._collective, self.hashes
        weights, _ = to_fixed_point(self.weights, self.shard.total_rows, collective)
        n_sampled, cutoff = smallest_distinct(priorities, size, collective)
        if n_sampled == size and collective.count(int(self.is_heavy.sum())):
            mean = collective.count(int(weights.sum())) / self.n_distinct
            factors = (self._with_copies(weights) / mean).astype(np.int64)
            heavy = np.flatnonzero(factors > _HEAVY)
            priorities = priorities.copy()
            priorities[heavy] //= factors[heavy].astype(np.uint64)
            cutoff = smallest_distinct(priorities, size, collective)[1]
            weights[heavy] //= np.minimum(factors[heavy], min(2**64 // (int(cutoff) + 1), 2**62))
        chosen = np.flatnonzero(priorities <= cutoff)
        _, first, copy_of = np.unique(self.hashes[chosen], return_index=True, return_inverse=True)
        totals = np.zeros(len(chosen), np.int64)
        np.add.at(totals, first[copy_of], weights[chosen])
        first.sort()
        return Sample(chosen[first], totals[first], self.take(chosen[first]), n_sampled)

    def take(self, rows: Array) -> list[Table]:
        """The rows at some rising positions, in memory."""
        tables = self.shard.tables
        is_whole = len(rows) == len(self.hashes) and all(each.is_held for each in tables)
        return tables if is_whole else take_rows(tables, rows)

    def profile(self, features: Array) -> Array:
        """These columns in some of the distinct rows, alike on all ranks: (rows, features)."""
        cutoff = smallest_distinct(self.hashes, _PROFILED_ROWS, self._collective)[1]
        rows = np.flatnonzero(self.hashes <= cutoff)
        rows = np.sort(rows[np.unique(self.hashes[rows], return_index=True)[1]])
        pieces = [each.columns(features, 0, each.n_rows).T for each in self.take(rows)]
        cells = np.concatenate([np.empty((0, len(features))), *pieces])
        return gather_distinct(self._collective, self.hashes[rows], cells)[1]

    def _with_copies(self, weights: Array) -> Array:
        """Each row's weight, with that of all rows that have its features."""
        if self.n_distinct == self.shard.total_rows:
            return weights
        rows, totals = self._is_repeated, weights.copy()
        totals[rows] = tally(self.hashes[rows], weights[rows], self._collective)[0]
        return totals

    def _has_counts(self) -> bool:
        weights = self.shard.weights
        local = np.array([(weights != np.rint(weights)).any(), (weights > 1).any()])
        has_fractions, has_counts = self._collective.allreduce(local, "max")
        return bool(has_counts and not has_fractions)

    def _allows_few_rows(self) -> bool:
        """The possible rows are the product of the columns' perplexities, if all are codes."""
        schema, entropy = self.shard.schema, 0.0
        if schema.n_features > _MOST_PROFILED_COLUMNS:
            return False
        for feature, cells in enumerate(self.profile(np.arange(schema.n_features)).T):
            values, counts = np.unique(cells, return_counts=True)
            has_fractions = (values > np.floor(values)).any()
            most = _MOST_FRACTIONS if has_fractions else _MOST_WHOLE_NUMBERS
            if feature in schema.texts or (feature not in schema.categories and len(values) > most):
                return False
            entropy -= math.fsum(counts * np.log(counts / len(cells))) / len(cells)
        return bool(entropy <= np.log(_POSSIBLE_PER_KNOWN * self.n_distinct))

    def _separate(self, has_counts: bool) -> None:
        """Give each observation of a discrete table a key of its own."""
        shard, collective = self.shard, self._collective
        self.count, kinds = float(shard.total_rows), shard.with_target(self.hashes)
        if has_counts and find_repeated(kinds, collective)[1] == shard.total_rows:
            integers, exponent = to_fixed_point(shard.weights, shard.total_rows, collective)
            self.count = float(np.ldexp(collective.count(int(integers.sum())), exponent))
            kinds = kinds[self._cut_counts()]
        # Rows of one kind cannot be told apart, so numbering them in any order gives the same keys.
        kinds = self.shard.with_context(mix_each(kinds, self.shard.weights.view(np.uint64)))
        counts, numbers = tally(kinds, np.ones(len(kinds), np.int64), collective)
        times = self._times_repeated(counts[numbers == 0]) if self.pieces is None else 1
        self.count /= times
        self.keys = mix_each(mix_each(kinds, numbers // times), seed_for("observations"))
        if self.pieces is not None:  # pieces of one kind are in one place, so they need no tally
            self.keys = np.where(self.pieces < 0, self.keys, mix_each(kinds, self.pieces))

    def _times_repeated(self, counts: Array) -> int:
        """How often the whole table is there. Counts that are all equal show only a design."""
        own = [len(counts), int(np.gcd.reduce(counts)), int(counts.max(initial=0))]
        sizes, divisors, largest = zip(*self._collective.allgather_json(own), strict=True)
        divisor = math.gcd(*divisors)
        return divisor if sum(sizes) >= _ENOUGH_FOR_A_DIVISOR and divisor < max(largest) else 1

    def _cut_counts(self) -> Array:
        """Cut each row into whole pieces, which folds can share. Returns each piece's old row."""
        shard = self.shard
        n_pieces = np.minimum(shard.weights, PIECES).astype(np.int64)
        rows = np.repeat(np.arange(len(n_pieces)), n_pieces)
        numbers = np.arange(len(rows)) - (np.cumsum(n_pieces) - n_pieces)[rows]
        each, rest = np.divmod(shard.weights[rows], n_pieces[rows])
        # The larger pieces begin at a random one, so that no fold gets them all.
        turn = (self.hashes[rows] % np.uint64(PIECES)).astype(np.int64)
        self.pieces = np.where(n_pieces[rows] == PIECES, (numbers + turn) % PIECES, -1)
        per_row: dict[str, Any] = {
            name: values[rows]
            for name, values in vars(shard).items()
            if isinstance(values, np.ndarray)
        }
        self.shard = replace(
            shard,
            **{**per_row, "weights": each + (numbers < rest)},
            tables=take_rows(shard.tables, rows),
            total_rows=self._collective.count(len(rows)),
        )
        self.hashes = self.hashes[rows]
        self._is_repeated = np.ones(len(rows), np.bool_)
        return rows


def normalised_weights(
    shard: Shard, class_factors: Array, collective: Collective
) -> tuple[Array, float]:
    """Sample times class weights as multiples of a unit, at most 1; and that unit.

    The multiples have the same bits whatever constant the weights were multiplied by, and whole
    weights from 1 on are exact. Every rank must call this.
    """
    weights = shard.weights
    if (class_factors != 1).any():
        weights = weights * class_factors[shard.labels]
    extremes = np.array([weights.max(initial=0), -weights.min(initial=np.inf, where=weights > 0)])
    largest, negated_least = collective.allreduce(extremes, "max").tolist()
    if not 0 < largest < np.inf:
        raise ValueError(
            f"The largest product of sample_weight and class_weight is {largest}. "
            "Rescale them so that it is positive and finite."
        )
    if largest == -negated_least:  # which is usual, and needs no copy
        return weights if largest == 1 else weights / largest, largest
    least_digits = 2 * np.frexp(-negated_least)[0]
    weights, largest = _rounded(weights / least_digits), _rounded(np.array(largest / least_digits))
    exponent = min(power_of_two_above(float(largest)), 1023)
    return np.ldexp(weights, -exponent), float(np.ldexp(least_digits, exponent))


def _rounded(weights: Array) -> Array:
    """To 40 bits, which drops the error of a division."""
    fractions, exponents = np.frexp(weights)
    return np.asarray(np.ldexp(np.rint(fractions * 2.0**40), exponents - 40))
