"""MarginBoost: gradient boosting on the relative margins f_y - f_c, with one tree for all classes.

1. Begin with f as the logarithms of the classes' shares.
2. In each round:
   (a) g_ic and h_ic are the negative gradient and diagonal curvature of row i's loss at f_c(x_i).
   (b) Draw rows in proportion to their loss, and grow a tree on them. With G and H the sums of g
       and h over a node, the node scores sum_c G_c² / (sum_c H_c / 2 + lambda).
   (c) Over all rows of each leaf, its step is s_c = rate G_c / (H_c + lambda), clipped and centred.
   (d) f += s.
3. Predict the class c with the largest f_c.

Beyond seven classes, the tree of step (b) grows on a sketch of g: three sums with random signs.

Numbers and labels take the same steps under their own loss, and their leaves are not centred.
"""

import math
from collections.abc import Iterable

import numpy as np

from distmargin._types import Array
from distmargin.boosting.algorithms import monotonic
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.algorithms.steps import (
    constant_tree,
    dense_tree,
    newton_steps,
    sparse_tree,
)
from distmargin.boosting.learners.learner import TreeLearner
from distmargin.boosting.learners.rounding import GRADIENT_BITS, Rounding
from distmargin.boosting.learners.sampling import Sample, cutoff_for, draw_by_loss
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import Pilot, RoundParams
from distmargin.compute import blocks
from distmargin.compute.hashing import mix_each, seed_for
from distmargin.trees.forest import Tree, TreeStructure

_FEWEST_LEAVES, _USUAL_LEAVES = 8, 64
_ROWS_PER_SQUARED_LEAF = 4
_WEAK_SIGNALS = 0.1, 0.18
_ROWS_PER_L2, _USUAL_L2 = 100, 15.0
_PLENTY_OF_ROWS = 100_000
_EXACT_CLASSES, _SKETCH_LANES = 7, 4
_DENSE_CLASSES = 32


class MarginBoost(Booster):
    has_vector_leaves = is_tuned = True
    bytes_per_class = 4
    smallest_weight = 2.0**-GRADIENT_BITS

    def __init__(self, rows: RowSet, objective: Objective, params: RoundParams) -> None:
        objective = objective.corrected(params.correction)
        self.m, self.rate = objective.n_scores, float(params.learning_rate)
        self._objective, lanes = objective, self.lanes_for(self.m)
        if self.m == 2 and not objective.is_centred:  # so neither gradient mirrors the other
            lanes = blocks.width_for(3)
        self._n_projections = lanes - 1 if self.m > _EXACT_CLASSES else 0
        self._has_sparse_leaves = self.m > _DENSE_CLASSES and objective.is_centred
        self._seed, self._n_trees = params.random_state, 0
        self._params, self._has_split = params, False
        self._rounding = Rounding(rows, params.n_distinct)
        tie = 2 * self.smallest_weight
        self.learner = learner = TreeLearner(rows, params, lanes, self._rounding.sum_type, tie)
        self.derivatives = objective.derivatives(rows, learner.leaves, lanes, learner.draws_rows)
        self._statistics = blocks.empty(len(rows.local), np.int32, lanes)  # of the drawn rows

    def fit_round(self) -> list[Tree]:
        trees = []
        if not self._n_trees:
            first = self._objective.first_scores(self.learner.rows)  # 1
            trees.append(constant_tree(first, self.learner.rows, self._has_sparse_leaves))
            self.learner.route(trees[0].structure)
            self.add(trees[0])
        structure = self._draw_and_grow()  # 2(a) and 2(b)
        structure = structure._replace(gains=structure.gains * self.derivatives.dispersion)
        sums = self.derivatives.sum_by_leaf(len(structure.splits) + 1)
        steps = newton_steps(sums, self._objective, self.rate, self.learner.l2)  # 2(c)
        if len(directions := self.learner.tree_params.directions):
            weights = sums.integers[:, 1, self.m - 1] * sums.curvature_unit + self.learner.l2
            features = self.learner.rows.local.layout.features
            monotonic.enforce(structure.splits, directions, features, steps, weights)
        if self._has_sparse_leaves:
            tree = sparse_tree(structure, steps, sums, self.learner.l2)
        else:
            tree = dense_tree(structure, steps)
        self.add(tree)  # 2(d)
        return [*trees, tree]

    def add(self, tree: Tree) -> None:
        """Also reweighs, because a second pass over the rows would cost as much again."""
        self._n_trees += 1
        self._has_split |= len(tree.structure.splits) > 0
        self._advance(tree.dense_values(self.m))

    def reweigh(self) -> None:
        self._advance(np.empty((0, self.m), np.float32))

    def replay(self, trees: Iterable[Tree]) -> None:
        self.reweigh()  # first, as in the fit: the penalty and the dispersion remember it
        for tree in trees:
            self.learner.route(tree.structure)
            self.add(tree)

    def _advance(self, steps: Array) -> None:
        self._losses = self.derivatives.advance(steps, self._projections())
        self.loss = self._losses.mean
        if self._n_trees <= 1 and not self._has_split:
            self._first_loss = self.loss
        first, least = self._params.l2_regularization, self._params.least_l2
        if least < first and self._first_loss:  # noise keeps the loss high, and so the penalty
            self.learner.set_l2(max(first * min(self.loss / self._first_loss, 1) ** 2, least))
        self.stop_reason = "perfect_fit" if self.loss < self._objective.perfect_loss else None

    def _projections(self) -> Array:
        """The next tree's sketch: a sign for each lane and class, scaled to keep lengths."""
        k = self._n_projections
        if not k:
            return np.empty((0, self.m))
        salt = seed_for(self._seed, "sketch", self._n_trees)
        bits = mix_each(np.arange((k + 1) * self.m, dtype=np.uint64), salt) >> np.uint64(63)
        return np.asarray((2.0 * bits - 1).reshape(k + 1, self.m) / np.sqrt(k))

    def _draw_and_grow(self) -> TreeStructure:
        losses, learner, rows, cutoff = self._losses, self.learner, self.learner.rows, 0.0
        if learner.draws_rows:
            cutoff, salt = cutoff_for(losses.masses, self._params.subsample), learner.subsample_salt
            sample = draw_by_loss(rows.local, losses.sizes, cutoff, salt, rows.threads)
            learner.use_rows(sample.rows)
        else:
            sample = Sample(learner.drawn, np.ones(len(rows.local), np.uint16))
        # A drawn row counts up to the cutoff, or as itself.
        scale = self._rounding.scale(max(losses.largest, cutoff), losses.mean_size + cutoff)
        statistics = self._statistics[: len(sample.rows)]
        self.derivatives.round_statistics(sample, scale, statistics)
        return learner.grow(statistics, scale.unit)

    @staticmethod
    def lanes_for(n_classes: int) -> int:
        if 2 < n_classes <= _EXACT_CLASSES:
            return blocks.width_for(n_classes + 1)
        return 2 if n_classes <= 2 else _SKETCH_LANES

    @staticmethod
    def class_codes(n_classes: int) -> Array:
        if n_classes <= _EXACT_CLASSES:
            return np.array([[-1.0], [1.0]]) if n_classes == 2 else np.eye(n_classes)
        numbers = np.arange(n_classes * (_SKETCH_LANES - 1), dtype=np.uint64)
        points = (mix_each(numbers, seed_for("codes")) >> np.uint64(56)) / 128 - 1
        return np.asarray(points.reshape(n_classes, -1))

    @staticmethod
    def automatic_leaves(pilot: Pilot, n_classes: int) -> int:
        # Many trees average away the noise that ruins one, unless a tree finds little else.
        usual = min(max(math.sqrt(pilot.n_rows / _ROWS_PER_SQUARED_LEAF), 16), _USUAL_LEAVES)
        floor = np.interp(pilot.signal, _WEAK_SIGNALS, (_FEWEST_LEAVES, usual))
        # A fifth of a pilot of 1,000 leaves, and a third of one of 13,000.
        return round(max(pilot.best_size**1.2 / 20, float(floor)))

    @staticmethod
    def automatic_l2(n_rows: float, is_calibrated: bool) -> tuple[float, float]:
        # More rows offer more splits that only noise favours.
        first = max(min(n_rows / _ROWS_PER_L2, max(_USUAL_L2, math.sqrt(n_rows) / 8)), 1)
        # A low penalty lets the scores grow, which only a fit that calibrates them can afford.
        return first, 0.03 if is_calibrated else 1.0

    @staticmethod
    def needs_every_row(automatic_leaves: int, n_rows: float) -> bool:
        return automatic_leaves > _USUAL_LEAVES and n_rows < _PLENTY_OF_ROWS
