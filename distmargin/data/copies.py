"""Rows with equal features: mere copies of one observation, or separate observations?

Copies must stay on one side of a validation split, or validation would reward learning their noise
by heart. So a group of equal rows stays together, unless training cannot spare it or its rows are
plainly separate observations. Such a group is *divided*: each row gets a key of its own.
"""

import math
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.hashing import mix_each

_HEAVY_SHARE = 1 / 64  # of all copies: training cannot spare such a group
_COMMON_SHARE, _MANY_OBSERVATIONS = 1 / 1000, 32  # either shows that new data will repeat a group
_ENOUGH_FOR_A_DIVISOR = 100  # counts, which share none by chance


class Groups(NamedTuple):
    """For each of some rows, facts on all ranks' rows with its features."""

    n_rows: Array
    n_copies: Array
    has_other_labels: Array


class Division(NamedTuple):
    """For each of some rows."""

    keys: Array  # uint64: its hash, unless its group is divided
    is_spread: Array  # whether its own weight stands for many observations, to be divided too


def find_groups(hashes: Array, labels: Array, copies: Array, collective: Collective) -> Groups:
    """Every rank must call this, with all the rows that it has of each group."""
    labels = labels.astype(np.int64)
    amounts = np.column_stack([np.ones_like(labels), copies, labels, labels**2])
    n_rows, n_copies, first, second = _tally(hashes, amounts, collective)[0].T
    return Groups(n_rows, n_copies, (first != n_rows * labels) | (second != n_rows * labels**2))


def divide(
    rows: tuple[Array, Array, Array, Array],
    groups: Groups,
    total_copies: float,
    grid: tuple[bool, bool],
    collective: Collective,
) -> Division:
    """Every rank must call this. `rows` are the hashes, labels, weights and copies of `groups`.

    `grid` says whether the columns allow so few distinct rows that these repeat by chance, and
    whether those rows are a mere look-up table, in which even equal counts show no copying.
    """
    (hashes, labels, weights, copies), (is_grid, is_lookup) = rows, grid
    # Rows of one kind cannot be told apart, so numbering them in any order gives the same keys.
    kinds = mix_each(mix_each(hashes, labels), weights.view(np.uint64))
    counts, numbers = _tally(kinds, np.ones((len(kinds), 1), np.int64), collective)
    times = 1 if is_lookup else _times_copied(counts[numbers == 0, 0], collective)
    shares = groups.n_copies / total_copies
    is_common = (groups.n_rows >= _MANY_OBSERVATIONS * times) | (shares >= _COMMON_SHARE)
    is_divided = (shares >= _HEAVY_SHARE) | (is_common & (groups.has_other_labels | is_grid))
    keys = np.where(is_divided, mix_each(kinds, numbers // times), hashes)
    return Division(keys, is_divided & (copies > max(_COMMON_SHARE * total_copies / 8, 1)))


def _times_copied(counts: Array, collective: Collective) -> int:
    """How often the whole table was repeated, as the counts' common divisor shows."""
    summaries = collective.allgather_json([len(counts), int(np.gcd.reduce(counts))])
    sizes, divisors = zip(*summaries, strict=True)
    return math.gcd(*divisors) if sum(sizes) >= _ENOUGH_FOR_A_DIVISOR else 1


def _tally(keys: Array, amounts: Array, collective: Collective) -> tuple[Array, Array]:
    """For each row, the sum of `amounts` (rows, k) over all ranks' rows with its key.

    Also returns the first column's sum over those of them that come before it.
    """
    distinct, of_row, sums, before = _sum_equal(keys, amounts)
    # Each rank sums the keys of one range.
    step = np.uint64((2**64 - 1) // collective.size)
    cuts = np.searchsorted(distinct, np.arange(1, collective.size, dtype=np.uint64) * step)
    asked = collective.all_to_all(
        list(zip(np.split(distinct, cuts), np.split(sums, cuts), strict=True))
    )
    if collective.size > 1:
        _, of_key, totals, earlier = _sum_equal(*map(np.concatenate, zip(*asked, strict=True)))
        cuts = np.cumsum([len(each) for each, _ in asked])[:-1]
        replies = collective.all_to_all(
            list(zip(np.split(totals[of_key], cuts), np.split(earlier, cuts), strict=True))
        )
        sums, earlier = map(np.concatenate, zip(*replies, strict=True))
        before += earlier[of_row]
    return sums[of_row], before


def _sum_equal(keys: Array, amounts: Array) -> tuple[Array, Array, Array, Array]:
    """The distinct keys, each row's among them, their sums, and `_tally`'s second result."""
    order = np.argsort(keys)
    ordered, amounts = keys[order], amounts[order]
    is_first = np.ones(len(keys), np.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    firsts, groups = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    running = np.cumsum(amounts[:, 0]) - amounts[:, 0]
    of_row, before = np.empty((2, len(keys)), np.int64)
    of_row[order], before[order] = groups, running - running[firsts][groups]
    return ordered[firsts], of_row, np.add.reduceat(amounts, firsts), before
