"""The base learner of every booster: a tree, grown on one round's subsample of the rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from distmargin._types import Array
from distmargin.boosting.learners.feature_draw import FeatureDraw
from distmargin.boosting.learners.leaf_weights import LeafWeights
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import RoundParams
from distmargin.compute.hashing import draw, seed_for
from distmargin.trees.arrays import LeafIndices, RowIndices, Statistics
from distmargin.trees.binning.layout import UNUSED
from distmargin.trees.binning.selection import Selector
from distmargin.trees.forest import TreeStructure, find_leaves
from distmargin.trees.growing.grower import GainGuess, Grower, TreeParams
from distmargin.trees.growing.histograms import sum_by_leaf


class TreeLearner:
    """Every rank must make every call, the constructor's too."""

    def __init__(
        self,
        rows: RowSet,
        params: RoundParams,
        lanes: int,
        sum_type: DTypeLike = np.int64,
        tie: float = TreeParams.tie,
    ) -> None:
        self.rows, self.lanes, self._params = rows, lanes, params
        local, unit = rows.local, rows.local.weight_unit
        self.leaves: LeafIndices = np.zeros(len(local), np.int32)  # in the latest tree
        self.draws_rows = rows.collective.count(int((~local.always_drawn).sum())) > 0
        self.l2 = _scaled(params.l2_regularization, unit)
        directions = np.zeros(len(local.layout.features) if params.directions else 0, np.int8)
        directions[list(params.directions)] = list(params.directions.values())
        self.tree_params = TreeParams(
            params.max_leaves,
            params.max_depth,
            _scaled(params.min_leaf_weight, unit),
            self.l2,
            params.features_per_node,
            tie,
            directions,
            params.category_penalty,
        )
        self._grower = Grower(
            local.layout, local.binned, lanes, sum_type, rows.collective, rows.threads
        )
        self._selector = Selector(local.layout, local.binned, rows.threads)
        self.drawn: RowIndices = np.arange(0 if self.draws_rows else len(local), dtype=np.uint32)
        self._is_selected = False
        self._feature_draw = None
        is_usable = local.layout.features["column"] != UNUSED
        if params.features_per_tree < 1 and is_usable.any():
            self._feature_draw = FeatureDraw(
                is_usable, params.features_per_tree, params.random_state
            )
        self._leaf_weights = LeafWeights(rows, self.draws_rows)
        self._guesses: dict[int, GainGuess] = {}
        self.begin_round(0)

    @property
    def draws_features(self) -> bool:
        return self._feature_draw is not None

    def set_l2(self, l2: float) -> None:
        self.l2 = _scaled(l2, self.rows.local.weight_unit)
        self.tree_params = replace(self.tree_params, l2=self.l2)

    def begin_round(self, number: int) -> None:
        """Seed the round's draws."""
        self.round = number

    @property
    def subsample_salt(self) -> np.uint64:
        return seed_for(self._params.random_state, "subsample", self.round)

    def draw_rows(self) -> None:
        """Draw this round's subsample, with the same chance for every row."""
        if self.draws_rows:
            local = self.rows.local
            drawn = draw(local.hashes, self.subsample_salt, self._params.subsample)
            drawn |= local.always_drawn
            self.use_rows(np.flatnonzero(drawn).astype(np.uint32))

    def use_rows(self, drawn: RowIndices) -> None:
        """Grow this round's trees on the `drawn` rows, which rise."""
        self.drawn, self._is_selected = drawn, False

    def of_drawn(self, values: Array) -> Array:
        """The drawn rows' part of all rows' values."""
        return values.take(self.drawn, axis=0) if self.draws_rows else values

    def grow(self, statistics: Statistics, unit: float, series: int = 0) -> TreeStructure:
        """Grow a tree on the drawn rows' `statistics`, and set all rows' `leaves`.

        `unit` is the real size of the statistics' integer step. Trees of one `series`, such as one
        class's, are expected to resemble each other.
        """
        guess = self._guesses.setdefault(series, GainGuess())
        key = seed_for(self._params.random_state, "features", self.round, series)
        if self._feature_draw is not None:
            self._grower.use(*self._selector.select(self.drawn, self._feature_draw.is_chosen))
        elif not self._is_selected:
            self._grower.use(*self._selector.select(self.drawn))
        self._is_selected = True
        # Sifting all rows is quicker than sorting out those that the grower has placed.
        leaves = None if self.draws_rows else self.leaves
        structure = self._grower.grow(statistics, unit, self.tree_params, key, guess.value, leaves)
        guess.update(structure, self.tree_params)
        if leaves is None:
            self._route(structure)
        if self._feature_draw is not None:
            self._feature_draw.observe(structure)
        return structure._replace(weights=self._leaf_weights.measure(structure, self.leaves))

    def route(self, structure: TreeStructure) -> None:
        """Set all rows' `leaves` in a tree that is already grown."""
        self._route(structure)
        if self._feature_draw is not None:
            self._feature_draw.observe(structure)

    def leaf_sums(self, structure: TreeStructure, statistics: Statistics) -> Array:
        """The drawn rows' statistics, summed over the latest tree's leaves: (leaves, lanes)."""
        n_leaves, threads = len(structure.splits) + 1, self.rows.threads
        local = sum_by_leaf(statistics, self.of_drawn(self.leaves), n_leaves, self.lanes, threads)
        return self.rows.collective.allreduce(local)

    def _route(self, structure: TreeStructure) -> None:
        local, threads = self.rows.local, self.rows.threads
        find_leaves(structure, local.layout, local.binned, self.leaves, threads)


def _scaled(weight: float, unit: float) -> float:
    """A user's amount of weight, in the units of the rows' weights."""
    return min(weight / unit, 2.0**300)
