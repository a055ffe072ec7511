"""Grouping all ranks' rows by a 64-bit hash.

Hashes are spread evenly, so each rank answers for one range of them. Every rank must call each
function that takes the collective.
"""

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Arrays, Collective


def find_repeated(keys: Array, collective: Collective) -> tuple[Array, int]:
    """Which rows share their key with another, and the number of distinct keys."""
    asked = _by_range(collective, np.sort(keys))
    held = asked[0][0]
    if collective.size > 1:
        held = _merged(asked)
    repeats = held[1:][held[1:] == held[:-1]]
    common = _without_repeats(repeats)
    replies = collective.all_to_all([(common[is_among(common, each)],) for (each,) in asked])
    is_repeated = is_among(keys, np.concatenate([each for (each,) in replies]))
    return is_repeated, collective.count(len(held) - len(repeats))


def tally(
    keys: Array, amounts: Array, collective: Collective, combine: np.ufunc = np.add
) -> tuple[Array, Array]:
    """For each row, the `amounts` of all rows with its key, combined; and its number among them."""
    distinct, of_row, totals, counts, numbers = _group(
        keys, amounts, np.ones(len(keys), int), combine
    )
    asked = _by_range(collective, distinct, totals, counts)
    if collective.size > 1:
        held_keys, held_totals, held_counts = map(np.concatenate, zip(*asked, strict=True))
        _, of_key, totals, _, earlier = _group(held_keys, held_totals, held_counts, combine)
        cuts = np.cumsum([len(each[0]) for each in asked])[:-1]
        replies = collective.all_to_all(
            list(zip(np.split(totals[of_key], cuts), np.split(earlier, cuts), strict=True))
        )
        totals, earlier = map(np.concatenate, zip(*replies, strict=True))
        numbers += earlier[of_row]
    return totals[of_row], numbers


def _group(keys: Array, amounts: Array, counts: Array, combine: np.ufunc) -> tuple[Array, ...]:
    """The distinct keys, each row's among them, their totals and counts, and each row's number."""
    order = np.argsort(keys)
    ordered, counts = keys[order], counts[order]
    is_first = np.ones(len(keys), np.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    firsts, groups = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    running = np.cumsum(counts) - counts
    of_row, numbers = np.empty((2, len(keys)), np.int64)
    of_row[order], numbers[order] = groups, running - running[firsts][groups]
    totals = combine.reduceat(amounts[order], firsts)
    return ordered[firsts], of_row, totals, np.add.reduceat(counts, firsts), numbers


def smallest_distinct(keys: Array, size: int, collective: Collective) -> tuple[int, np.uint64]:
    """How many of the `size` smallest distinct keys there are, and the largest of them."""
    # Each rank collects the keys of one remainder, so that none hears from all about everything.
    smallest = _smallest(keys, size)
    owners = smallest % np.uint64(collective.size)
    held = collective.all_to_all([(smallest[owners == rank],) for rank in range(collective.size)])
    mine = _without_repeats(_merged(held))[:size]
    # If every rank has its even share up to some bound, the sample ends no later.
    share = -(-size // collective.size)
    bound = mine[share - 1 : share] if len(mine) >= share else np.array([2**64 - 1], np.uint64)
    gathered = collective.gather(mine[mine <= collective.allreduce(bound, "max")])
    summary = np.zeros(2, np.uint64)
    if collective.rank == 0:
        smallest = _without_repeats(_merged(gathered))[:size]
        summary[:] = np.uint64(len(smallest)), smallest.max(initial=0)
    count, cutoff = collective.broadcast(summary)[0]
    return int(count), cutoff


def gather_distinct(collective: Collective, keys: Array, *values: Array) -> list[Array]:
    """All ranks' distinct keys, rising, and then the `values`, which must follow from a key."""
    _, first = np.unique(keys, return_index=True)
    gathered = collective.allgather(*(each[first] for each in (keys, *values)))
    joined = [np.concatenate(each) for each in zip(*gathered, strict=True)]
    _, first = np.unique(joined[0], return_index=True)
    return [each[first] for each in joined]


def is_among(keys: Array, ordered: Array) -> Array:
    # np.isin would first make both sides distinct, which takes twenty times as long.
    if not len(ordered):
        return np.zeros(len(keys), np.bool_)
    return np.asarray(ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys)


def _by_range(collective: Collective, keys: Array, *others: Array) -> list[Arrays]:
    """Send each rank its range of the rising `keys`, with the same rows of the `others`."""
    step = np.uint64((2**64 - 1) // collective.size)
    cuts = np.searchsorted(keys, np.arange(1, collective.size, dtype=np.uint64) * step)
    pieces = [np.split(each, cuts) for each in (keys, *others)]
    return collective.all_to_all(list(zip(*pieces, strict=True)))


def _smallest(keys: Array, size: int) -> Array:
    # Unless many rows are equal, those above a bound need no sorting.
    bound = np.uint64(min(2**64 * (size + size // 8) // max(len(keys), 1), 2**64 - 1))
    smallest = distinct(keys.compress(keys <= bound))
    return (smallest if len(smallest) >= size else distinct(keys))[:size]


def distinct(keys: Array) -> Array:
    # Several times faster than np.unique, whose hash table leaves the result still to be sorted.
    return _without_repeats(np.sort(keys))


def _merged(messages: list[Arrays]) -> Array:
    """Each message holds rising keys, and only the stable sort makes use of that."""
    keys = np.concatenate([each for (each,) in messages])
    keys.sort(kind="stable")
    return keys


def _without_repeats(ordered: Array) -> Array:
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
