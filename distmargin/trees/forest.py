"""Fitted trees and their predictions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.data.table import Table
from distmargin.trees import predictor
from distmargin.trees.arrays import (
    LeafIndices,
    Scores,
)
from distmargin.trees.binning.edges import Bins
from distmargin.trees.binning.layout import FeatureLayout, plain_layout
from distmargin.trees.binning.rows import BinnedRows, block
from distmargin.trees.binning.tables import bin_rows
from distmargin.trees.growing import routing
from distmargin.trees.one_row import RowPredictor

_BLOCK_ROWS = 2**15  # enough to repay loading each tree, and few enough to stay in the cache


class TreeStructure(NamedTuple):
    """A tree without leaf values. Its splits are in the order in which they were chosen."""

    splits: Array  # of routing.SPLIT
    categories: Array  # uint64 (categorical splits, 4): the bins that go left
    gains: Array
    weights: Array = np.empty(0, np.float32)  # (leaves,): of the training rows, if known


class Tree(NamedTuple):
    """Entry i adds `values[i]` to the scores from class `classes[i]` on: to one class, or to all.

    Each leaf has one entry, unless `sizes` gives it several, each for one class.
    """

    structure: TreeStructure
    values: Array  # (entries, 1 or classes): float32 for MarginBoost, and otherwise float64
    classes: Array  # int16 (entries,)
    sizes: Array = np.empty(0, np.int16)  # (leaves,), or empty

    def dense_values(self, n_classes: int) -> Array:
        """What each leaf adds to each class: (leaves, classes)."""
        if self.values.shape[1] == n_classes:
            return self.values
        n_leaves = len(self.structure.splits) + 1
        leaves = np.repeat(np.arange(n_leaves), self.sizes if len(self.sizes) else 1)
        dense = np.zeros((n_leaves, n_classes), self.values.dtype)
        dense[leaves, self.classes] = self.values[:, 0]
        return dense


def find_leaves(
    structure: TreeStructure,
    layout: FeatureLayout,
    rows: BinnedRows,
    leaves: LeafIndices,
    threads: Threads,
) -> None:
    """Set every row's leaf."""
    starts = np.array([0, len(structure.splits)])
    paths = predictor.compile_paths(layout, starts, structure.splits, structure.categories)
    threads.over_rows(
        lambda a, b: predictor.find_leaves(paths, block(rows, a, b), leaves[a:b]),
        len(leaves),
        cost=4,
    )


@dataclass(frozen=True)
class Forest:
    """Trees laid end to end. Tree t has the splits from `starts[t]`, and one more leaf."""

    bins: Bins
    n_classes: int
    starts: Array
    splits: Array
    categories: Array
    values: Array
    classes: Array
    sizes: Array
    weights: Array  # NaN in trees that come from a model format before 3

    @classmethod
    def of(cls, trees: Sequence[Tree], bins: Bins, n_classes: int) -> "Forest":
        def join(arrays: list[Array], dtype: Any, *shape: int) -> Array:
            if not arrays:
                return np.empty((0, *shape), dtype)
            return np.concatenate(arrays) if len(arrays) > 1 else np.ascontiguousarray(arrays[0])

        weights = [
            each.weights if len(each.weights) else np.full(len(each.splits) + 1, np.nan, np.float32)
            for each, *_ in trees
        ]
        return cls(
            bins,
            n_classes,
            np.cumsum([0, *(len(tree.structure.splits) for tree in trees)]),
            join([tree.structure.splits.view(np.uint8) for tree in trees], np.uint8).view(
                routing.SPLIT
            ),
            join([tree.structure.categories for tree in trees], np.uint64, 4),
            join([tree.values for tree in trees], np.float64, 1),
            join([tree.classes for tree in trees], np.int16),
            join([tree.sizes for tree in trees], np.int16),
            join(weights, np.float32),
        )

    def trees(self) -> list[Tree]:
        """The inverse of `of`, except that the gains are gone."""
        is_categorical = self.bins.categorical[self.splits["feature"]]
        set_starts = np.append(0, np.cumsum(is_categorical))[self.starts]
        trees = []
        for tree in range(len(self.starts) - 1):
            start, stop = self.starts[tree : tree + 2]
            sets = self.categories[set_starts[tree] : set_starts[tree + 1]]
            leaves = slice(start + tree, stop + tree + 1)
            entries = (
                slice(*self.entry_starts[[leaves.start, leaves.stop]])
                if len(self.sizes)
                else leaves
            )
            structure = TreeStructure(
                self.splits[start:stop], sets, np.zeros(stop - start), self.weights[leaves]
            )
            trees.append(
                Tree(structure, self.values[entries], self.classes[entries], self.sizes[leaves])
            )
        return trees

    @property
    def entry_starts(self) -> Array:
        """Where each leaf's entries start, and their end. Empty if each has one."""
        return self.leaf_values.starts

    def first(self, n_trees: int) -> "Forest":
        return Forest.of(self.trees()[:n_trees], self.bins, self.n_classes)

    def row_scores(self, row: Array) -> Scores:
        """The trees' sums for one coded row, (features,)."""
        return self._row_predictor.scores(row)

    def staged_scores(self, table: Table, ends: Sequence[int], threads: Threads) -> Iterator[Array]:
        """Yield one array, again and again, holding the scores of the trees before each end."""
        layout, paths = self._on_sparse if table.is_sparse else self._on_dense
        scores = np.zeros((table.n_rows, self.n_classes))
        rows = bin_rows([table], self.bins, layout, threads)
        for trees in itertools.pairwise([0, *ends]):
            self._add_trees(paths, range(*trees), rows, scores, threads)
            yield scores

    def leaves(self, table: Table, threads: Threads) -> Array:
        """Each row's leaf in each tree: int32 (rows, trees)."""
        layout, paths = self._on_sparse if table.is_sparse else self._on_dense
        rows = bin_rows([table], self.bins, layout, threads)
        found = np.empty((len(self.starts) - 1, table.n_rows), np.int32)

        def find(start: int, stop: int) -> None:
            for tree, own in enumerate(found):
                predictor.find_leaves(paths, block(rows, start, stop), own[start:stop], tree)

        threads.over_rows(find, table.n_rows, cost=4 * len(found))
        return found.T

    def bin_densely(self, table: Table, threads: Threads) -> tuple[FeatureLayout, BinnedRows]:
        """With a column for each feature that the trees use, in their order."""
        layout = self._on_dense[0]
        return layout, bin_rows([table], self.bins, layout, threads)

    def add_scores(
        self, layout: FeatureLayout, rows: BinnedRows, scores: Scores, threads: Threads
    ) -> None:
        """Add the values of all trees to the scores of binned rows."""
        self._add_trees(self._paths(layout), range(len(self.starts) - 1), rows, scores, threads)

    def _add_trees(
        self,
        paths: predictor.Paths,
        trees: range,
        rows: BinnedRows,
        scores: Scores,
        threads: Threads,
    ) -> None:
        def add(start: int, stop: int) -> None:
            for first in range(start, stop, _BLOCK_ROWS):
                end = min(first + _BLOCK_ROWS, stop)
                some = block(rows, first, end)
                predictor.add_scores(paths, trees, self.leaf_values, some, scores[first:end])

        threads.over_rows(add, len(scores), cost=4 * len(trees))

    def _paths(self, layout: FeatureLayout) -> predictor.Paths:
        return predictor.compile_paths(layout, self.starts, self.splits, self.categories)

    @cached_property
    def leaf_values(self) -> predictor.LeafValues:
        starts = np.append(0, np.cumsum(self.sizes)) if len(self.sizes) else np.empty(0, np.int64)
        return predictor.LeafValues(self.values, self.classes, starts)

    @cached_property
    def _on_dense(self) -> tuple[FeatureLayout, predictor.Paths]:
        layout = plain_layout(self.bins, self._used_features(), is_sparse=False)
        return layout, self._paths(layout)

    @cached_property
    def _on_sparse(self) -> tuple[FeatureLayout, predictor.Paths]:
        layout = plain_layout(self.bins, self._used_features(), is_sparse=True)
        return layout, self._paths(layout)

    @cached_property
    def _row_predictor(self) -> RowPredictor:
        return RowPredictor(self.bins, self._on_dense[1], self.leaf_values, self.n_classes)

    def _used_features(self) -> Array:
        return np.flatnonzero(np.bincount(self.splits["feature"]))

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


@kernel
def centre(scores: Scores) -> None:
    """Subtract from `scores` (rows, classes) each row's mean."""
    for row in range(len(scores)):
        total = 0.0
        for c in range(scores.shape[1]):
            total += scores[row, c]
        for c in range(scores.shape[1]):
            scores[row, c] -= total / scores.shape[1]
