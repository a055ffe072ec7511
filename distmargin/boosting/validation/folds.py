"""The folds of a fit, on which every trial, validation and out-of-fold column depends.

Each row has a *position* between 0 and 1, which follows from its time, or its group, or else its
own cells. A fold is a range of positions, and the first to be held out is the last.
"""

from typing import Literal, TypeAlias

import numpy as np

from distmargin._types import Array
from distmargin.boosting.validation.observations import PIECES, Observations
from distmargin.compute.comm.collective import Collective
from distmargin.compute.hashing import mix_each, seed_for
from distmargin.compute.keys import gather_distinct, is_among, smallest_distinct, tally
from distmargin.data.findings import Findings, report

N_FOLDS = 5
N_BLOCKS = 200  # ranges of positions, whose losses count as independent

Split: TypeAlias = Literal["rows", "groups", "times", "groups and times", "eval_set"]

_POSITIONS = 60_000  # which fit 16 bits
_LAST = 0.999  # a position that even a narrow split holds out
_RARE = 256  # keys of a class; with more, chance spreads them evenly enough
_SAMPLED_KEYS = 2**13
_GOLDEN = 0.6180339887498949  # whose multiples spread evenly


class Folds:
    """Every rank must make every call, the constructor's too."""

    def __init__(self, observations: Observations, seed: int, collective: Collective) -> None:
        shard, self._collective = observations.shard, collective
        self.is_needed = observations.is_needed  # by training, so that no split holds it out
        self.split: Split = "rows"
        self.n_independent, keys = observations.count, observations.keys
        self._row_keys = keys
        groups, times = (
            self._if_varied(shard.groups, "groups"),
            self._if_varied(shard.times, "times"),
        )
        if groups is not None:
            self.split, keys = "groups", groups
            count, cutoff = smallest_distinct(keys, _SAMPLED_KEYS, collective)
            self.n_independent = count if count < _SAMPLED_KEYS else count * 2**64 / int(cutoff)
            self.is_needed = np.zeros(len(keys), np.bool_)
        keys = mix_each(keys, seed_for(seed, "folds"))
        positions = (keys >> np.uint64(11)) / 2.0**53
        if times is None:
            self._stratify(observations, keys, positions)
        elif groups is None:
            self.split, self.is_needed = "times", np.zeros(len(keys), np.bool_)
            positions = self._time_ranks(observations.hashes, times)[0]
        else:  # the groups that began last are held out, and chance orders those that tie
            self.split = "groups and times"
            begun = tally(keys, times, collective, np.minimum)[0]
            before, through = self._time_ranks(keys, begun)
            order = before + positions * (through - before)
            positions = _LAST * self._time_ranks(keys, order)[1]  # evenly, however few they are
        self._narrowest = 1  # split that is fair to all rows
        if observations.pieces is not None and self.split == "rows":
            self._narrowest = _POSITIONS // PIECES
            is_piece = observations.pieces >= 0
            positions[is_piece] = (observations.pieces[is_piece] + 0.5) / PIECES
        self._positions = np.minimum(positions * _POSITIONS, _POSITIONS - 1).astype(np.uint16)
        if groups is not None and not collective.max(float(not self.is_needed.all())):
            remark = (
                "Every group is the only one with some class, so none can be held out, and the fit "
                "is neither tuned nor validated. Check that groups is not the label."
            )
            report(Findings([remark]))

    @property
    def numbers(self) -> Array:
        """Each row's fold, uint8."""
        return np.asarray(self._positions // (_POSITIONS // N_FOLDS), np.uint8)

    def keep_in_training(self, rows: Array) -> None:
        self.is_needed = self.is_needed | rows

    def number_of(self, is_held_out: Array, rows: Array | slice = slice(None)) -> int:
        """The last fold that a split holds out, in whole or in part."""
        last = self._collective.max(self._positions[rows].max(initial=0, where=is_held_out))
        return int(last) // (_POSITIONS // N_FOLDS)

    def blocks(self, rows: Array) -> Array:
        """Each row's block. One group or one time shows no spread, so then the rows must."""
        blocks = np.asarray(self._positions[rows] // (_POSITIONS // N_BLOCKS))
        sizes = self._collective.allreduce(np.bincount(blocks, minlength=N_BLOCKS))
        if np.count_nonzero(sizes) > 1:
            return blocks
        return (self._row_keys[rows] % np.uint64(N_BLOCKS)).astype(blocks.dtype)

    def splits(
        self, fraction: float, most: int = 1, rows: Array | slice = slice(None)
    ) -> list[Array]:
        """Which of the `rows` each split holds out. One with an empty side is passed over."""
        positions, is_free = self._positions[rows], ~self.is_needed[rows]
        width = max(round(fraction * _POSITIONS / self._narrowest), 1) * self._narrowest
        count = 1 if "times" in self.split else _POSITIONS // width
        masks = []
        for stop in _POSITIONS - width * np.arange(count):
            held = (positions >= int(stop) - width) & (positions < int(stop)) & is_free
            if self._collective.allreduce(np.array([held.any(), not held.all()]), "max").all():
                masks.append(held)
            if len(masks) == most:
                break
        return masks

    def _if_varied(self, values: Array | None, name: str) -> Array | None:
        """A single group or time cannot be split, so the rows are."""
        if values is None or smallest_distinct(values.view(np.uint64), 2, self._collective)[0] > 1:
            return values
        remark = (
            f"{name} has one value in all rows, so rows are held out without regard to it. "
            "Check that it is the right column, or leave it out."
        )
        report(Findings([remark]))
        return None

    def _stratify(self, observations: Observations, keys: Array, positions: Array) -> None:
        """Space each rare class's keys evenly. A key goes with the rarest class that has it."""
        shard = observations.shard
        n_rows = self._collective.allreduce(
            np.bincount(shard.labels, minlength=observations.n_strata)
        )
        rows = np.flatnonzero(
            (n_rows * (self.n_independent / shard.total_rows) <= _RARE)[shard.labels]
        )
        pairs = mix_each(keys[rows], shard.labels[rows])
        _, rare, labels = gather_distinct(self._collective, pairs, keys[rows], shard.labels[rows])
        if not len(rare):
            return
        sizes = np.bincount(labels)
        lone = np.sort(rare[sizes[labels] == 1])
        rarity = np.argsort(np.argsort(sizes + (sizes == 1) * sizes.max(), kind="stable"))[labels]
        order = np.lexsort((rarity, rare))
        order = order[np.unique(rare[order], return_index=True)[1]]
        rare, rarity = rare[order], np.unique(rarity[order], return_inverse=True)[1]

        counts, by_class = np.bincount(rarity), np.argsort(rarity, kind="stable")
        numbers = np.argsort(by_class) - (np.cumsum(counts) - counts)[rarity]
        # The rarest class ends in the last fold, and the others are shifted apart.
        spaced = (numbers + (_LAST - _GOLDEN * rarity) % 1) / counts[rarity]
        found = np.flatnonzero(is_among(keys, rare))
        positions[found] = spaced[rare.searchsorted(keys[found])]
        self.is_needed = self.is_needed | is_among(keys, lone)

    def _time_ranks(self, hashes: Array, times: Array) -> tuple[Array, Array]:
        """The share of the rows that are earlier than each, and that are no later, by a sample."""
        keys = mix_each(hashes, (times + 0.0).view(np.uint64))
        is_drawn = keys <= smallest_distinct(keys, _SAMPLED_KEYS, self._collective)[1]
        known = np.sort(gather_distinct(self._collective, keys[is_drawn], times[is_drawn])[1])
        before, through = (
            known.searchsorted(times, side) / len(known) for side in ("left", "right")
        )
        # The latest rows are held out even where they are most of all.
        return np.where((through == 1) & (before > 0) & (self.split == "times"), 1, before), through
