"""The splits' gains by input feature: in all, and round by round for a model that is cut short."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.features.columns import DerivedColumns
from distmargin.model_file import ModelFile, require
from distmargin.trees.forest import Tree


class Gains(NamedTuple):
    totals: Array  # (input features,)
    # An entry for each feature, input or derived, that a round splits on. Direct gains have none,
    # nor have those that an earlier model format gave only in all.
    rounds: Array  # int32
    features: Array  # int32
    shares: Array  # float32, of the sum of `totals`, which itself may be too large for a float32

    @classmethod
    def of(cls, rounds: Sequence[list[Tree]], derived: DerivedColumns, n_features: int) -> "Gains":
        """Of the splits whose gains are known. `n_features` counts the derived ones too."""
        trees = [(i, tree.structure) for i, trees in enumerate(rounds) for tree in trees]
        keys = [each.splits["feature"].astype(np.int64) + i * n_features for i, each in trees]
        cells = np.concatenate([np.empty(0, np.int64), *keys])
        gains = np.concatenate([[], *(each.gains for _, each in trees)])
        totals = np.zeros(n_features)
        np.add.at(totals, cells % n_features, gains)
        distinct, places = np.unique(cells[gains > 0], return_inverse=True)
        shares = np.bincount(places, gains[gains > 0]) / (totals.sum() or 1)
        numbers, features = np.array(np.divmod(distinct, n_features), np.int32)
        return cls(derived.to_inputs(totals), numbers, features, shares.astype(np.float32))

    def with_direct(self, feature: int, gain: float) -> "Gains":
        """With the gain of an input column that adds to the scores beside the trees."""
        totals = self.totals + gain * (np.arange(len(self.totals)) == feature)
        shares = self.shares * np.float32(self.totals.sum() / (totals.sum() or 1))
        return self._replace(totals=totals, shares=shares)

    def then(self, later: "Gains") -> "Gains":
        """These and a warm start's."""
        totals = later.totals + self.totals
        shares = [each.shares * (each.totals.sum() / (totals.sum() or 1)) for each in (self, later)]
        return Gains(
            totals,
            np.append(self.rounds, later.rounds),
            np.append(self.features, later.features),
            np.concatenate(shares, dtype=np.float32),
        )

    def first(self, n_rounds: int, derived: DerivedColumns) -> "Gains":
        kept, n_features = self.rounds < n_rounds, len(self.totals) + len(derived)
        if kept.all():
            return self

        def sum_of(chosen: Array) -> Array:
            sums = np.bincount(self.features[chosen], self.shares[chosen], n_features)
            return np.asarray(derived.to_inputs(sums) * self.totals.sum())

        undated = self.totals - sum_of(np.ones_like(kept))
        totals = sum_of(kept) + undated * (undated > 1e-6 * self.totals)  # the rest is rounding
        shares = self.shares[kept] * (self.totals.sum() / (totals.sum() or 1))
        return Gains(totals, self.rounds[kept], self.features[kept], shares.astype(np.float32))

    def arrays(self) -> dict[str, Array]:
        cells = np.stack([self.rounds, self.features])
        return {"gains": self.totals, "gain_cells": cells, "gain_shares": self.shares}

    @classmethod
    def read(cls, file: ModelFile, n_inputs: int, derived: DerivedColumns) -> "Gains":
        """The inverse of `arrays`, with every index checked."""
        cells, shares = np.empty((2, 0), np.int32), np.empty(0, np.float32)
        if file.version >= 3:
            cells = file.array("gain_cells", np.int32, 2, None)
            shares = file.array("gain_shares", np.float32, cells.shape[1])
        are_known = (cells >= 0).all() and (cells[1] < n_inputs + len(derived)).all()
        require(are_known, "it has the gain of an unknown column")
        return cls(file.array("gains", np.float64, n_inputs), cells[0], cells[1], shares)
