"""Sending one row down all trees. Many trees take each step together, as many rows otherwise do."""

from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.trees.binning.edges import Bins
from distmargin.trees.binning.layout import bin_of
from distmargin.trees.predictor import LeafValues, Paths, in_range, left_child

_TREES = 16  # at a time, whose loads then overlap


class RowPredictor:
    """It never changes, so threads may share it."""

    def __init__(self, bins: Bins, paths: Paths, values: LeafValues, n_classes: int) -> None:
        """`paths` must have a column to itself for each feature that it uses, in their order."""
        used = np.flatnonzero(paths.features["column"] >= 0)
        self._columns = _Columns(used, bins.edges, bins.starts, bins.categorical)
        self._paths, self._values, self._n_classes = paths, values, n_classes

    def scores(self, row: Array) -> Array:
        """The trees' sums (1, classes) for float64 (features,), with the bits of a batch's."""
        scores = np.zeros((1, self._n_classes))
        room = np.zeros(_TREES + 1 + len(self._columns.features), np.int64)
        _add_scores(self._columns, self._paths, self._values, row, room, scores)
        return scores


class _Columns(NamedTuple):
    features: Array  # of each column
    edges: Array  # this and the rest as in `Bins`
    starts: Array
    categorical: Array


@kernel
def _add_scores(
    columns: _Columns, paths: Paths, leaf_values: LeafValues, row: Array, room: Array, scores: Array
) -> None:
    """Add all trees' values, in order, to `scores` (1, classes). `room` is for nodes and bins."""
    nodes, cells = room[:_TREES], room[_TREES:]
    for column in range(len(columns.features)):
        feature = columns.features[column]
        start, stop = columns.starts[feature], columns.starts[feature + 1]
        is_category = columns.categorical[feature]
        cells[column] = bin_of(row[feature], columns.edges, start, stop - start, is_category)
    values, classes, starts = leaf_values
    for first in range(0, len(paths.starts) - 1, _TREES):
        count = min(_TREES, len(paths.starts) - 1 - first)
        _walk(paths, first, cells, nodes[:count])
        for tree in range(first, first + count):
            root = 2 * paths.starts[tree] + tree
            leaf = paths.starts[tree] + tree + paths.leaves[root + nodes[tree - first]]
            start, stop = (starts[leaf], starts[leaf + 1]) if len(starts) else (leaf, leaf + 1)
            for entry in range(start, stop):
                for lane in range(np.uint64(values.shape[1])):
                    scores[0, np.uint64(classes[entry]) + lane] += values[entry, lane]


@inline
def _walk(paths: Paths, first: int, cells: Array, nodes: Array) -> None:
    """Set `nodes` to where the bins `cells` (columns,) lead in the trees from `first` on."""
    for i in range(len(nodes)):
        nodes[i] = 0
    has_moved = True
    while has_moved:
        has_moved = False
        for i in range(len(nodes)):
            place = np.uint64(2 * paths.starts[first + i] + first + i + nodes[i])
            word = paths.words[place]
            if paths.is_plain:
                goes_right = in_range(word, np.uint8(cells[np.uint16(word)]))
            else:
                detail = paths.details[place]
                byte = np.uint8(cells[np.uint32(detail.column)])
                in_set = paths.sets[detail.set, np.uint8(byte >> 6)] >> np.uint64(byte & 63)
                goes_right = in_range(word, byte) | in_set & np.uint64(1)
            node = np.int64(left_child(word) + goes_right)
            has_moved |= node != nodes[i]
            nodes[i] = node
