"""Exact path-dependent TreeSHAP, by quadrature.

The game is that of Lundberg, Erion and Lee, "Consistent Individualized Feature Attribution for
Tree Ensembles": at a split on an absent feature, a row goes both ways, as the training weight did.

Take a leaf of value v. For each of the d features on its path, let z be the share of the weight
that follows the path at that feature's splits, and o be 1 if the row follows it there, or else 0.
A Shapley value is the integral of a derivative along the diagonal (Owen, "Multilinear Extensions
of Games"), so the leaf gives feature i

    v (o_i - z_i) * integral from 0 to 1 of P(t) / (z_i + (o_i - z_i) t) dt,

where P(t) is the product of z_j + (o_j - z_j) t over all d features. The integrand is a polynomial
of degree d - 1, so Gauss-Legendre quadrature on d / 2 points is exact. P is carried down the tree
at those points, and serves all classes. Every row visits every node, so rows fill a vector's lanes.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.simd import Vector
from distmargin.compute.threads import Threads
from distmargin.data.table import Table
from distmargin.trees.arrays import Vectors
from distmargin.trees.depth_first import NONE, list_edges
from distmargin.trees.forest import Forest
from distmargin.trees.predictor import LeafValues

_ROWS = 16  # at a time: four AVX2 registers, whose additions then overlap


class _Trees(NamedTuple):
    starts: Array  # this and the next two as in `Forest`
    splits: Array
    categories: Array
    sets: Array  # (splits,): each categorical split's row of `categories`
    features: Array  # the layout's
    edges: Array
    values: LeafValues  # float64, with `starts` for all
    point_starts: Array  # (trees + 1,): of each tree's quadrature points
    points: Array  # (2, points): t, and its weight


class _Path(NamedTuple):
    """One thread's way from the root to its present node. Arrays begin with the depth."""

    columns: Array
    earlier_depths: Array
    hidden_at: Array  # the last leaf at which a lower edge was seen to have the same feature
    follows: Vectors  # o, for the feature so far
    products: Vectors  # (depths * points,): P
    factors: Array  # (depths, points): the weight times (1 - z) / (z + (1 - z) t)
    strays: Array  # (points,): the weight over 1 - t, which is minus that factor where o is 0


def shapley_values(
    forest: Forest, values: LeafValues, sources: Array, table: Table, out: Array, threads: Threads
) -> None:
    """Add each row's Shapley values to `out` (rows, inputs + 1, outputs), and last the mean score.

    The leaves' `values` may be for other outputs than classes. A feature's value goes in halves to
    its two `sources` (features, 2) among the inputs.
    """
    edges, _, leaf_shares = list_edges(forest)
    if not len(values.starts):
        values = values._replace(starts=np.arange(len(leaf_shares) + 1))
    values = values._replace(values=values.values.astype(np.float64))
    out[:, -1] += _mean_scores(values, leaf_shares, out.shape[2])
    if not len(edges):
        return
    layout, binned = forest.bin_densely(table, threads)
    trees = _Trees(
        forest.starts,
        forest.splits,
        forest.categories,
        np.cumsum(forest.bins.categorical[forest.splits["feature"]]) - 1,
        layout.features,
        edges,
        values,
        *_quadrature(forest.starts, edges),
    )
    targets, deepest = sources[layout.features["column"] >= 0], int(edges["depth"].max())

    def explain(first_block: int, end_block: int) -> None:
        rows = slice(first_block * _ROWS, end_block * _ROWS)
        path = _make_path(deepest + 1, int(np.diff(trees.point_starts).max()))
        cells, sums = _vectors(len(targets)), _vectors(len(targets) * out.shape[2])
        _explain(trees, binned.dense[rows], targets, path, cells, sums, out[rows])

    threads.over_rows(explain, -(-len(out) // _ROWS), cost=min(len(edges), 2**13))


def _mean_scores(leaves: LeafValues, leaf_shares: Array, n_outputs: int) -> Array:
    weighted = leaves.values * np.repeat(leaf_shares, np.diff(leaves.starts))[:, None]
    outputs = leaves.classes[:, None] + np.arange(weighted.shape[1])
    return np.bincount(outputs.ravel(), weighted.ravel(), n_outputs)


def _quadrature(starts: Array, edges: Array) -> tuple[Array, Array]:
    """For each tree, enough points for its path with the most features."""
    counts, has_edges = np.zeros(len(starts) - 1, np.int64), np.diff(starts) > 0
    most = np.maximum.reduceat(edges["n_features"], 2 * starts[:-1][has_edges])
    counts[has_edges] = (most + 1) // 2
    points = np.hstack([_gauss_legendre(count) for count in counts[has_edges].tolist()])
    return np.append(0, np.cumsum(counts)), points


@functools.cache
def _gauss_legendre(count: int) -> Array:
    points, weights = np.polynomial.legendre.leggauss(count)
    return np.array([points + 1, weights]) / 2


def _vectors(count: int) -> Vectors:
    return simd.zeros(count, np.float64, _ROWS)


def _make_path(n_depths: int, n_points: int) -> _Path:
    follows, products = _vectors(n_depths), _vectors(n_depths * n_points)
    follows["lanes"][0], products["lanes"][:n_points] = 1, 1
    columns, earlier_depths, hidden_at = np.full((3, n_depths), NONE, np.int64)
    factors, strays = np.empty((n_depths, n_points)), np.empty(n_points)
    return _Path(columns, earlier_depths, hidden_at, follows, products, factors, strays)


@kernel
def _explain(
    trees: _Trees,
    binned: Array,
    targets: Array,
    path: _Path,
    cells: Vectors,
    sums: Vectors,
    out: Array,
) -> None:
    """Add the values of `binned` (rows, columns) to the `targets` (columns, 2) in `out`.

    `cells` (columns,) and `sums` (columns * outputs,) are room for a block of rows.
    """
    n_outputs = out.shape[2]
    for first in range(0, len(binned), _ROWS):
        n_rows = min(_ROWS, len(binned) - first)
        for column in range(len(cells)):
            for row in range(n_rows):
                cells[column].lanes[row] = binned[first + row, column]
        for place in range(len(sums)):
            simd.store(sums, place, simd.zero(sums))
        for depth in range(len(path.hidden_at)):
            path.hidden_at[depth] = NONE
        for tree in range(len(trees.starts) - 1):
            _explain_tree(trees, tree, cells, path, sums, n_outputs)
        for column in range(len(cells)):
            for row in range(n_rows):
                for output in range(n_outputs):
                    half = sums[column * n_outputs + output].lanes[row] / 2
                    out[first + row, targets[column, 0], output] += half
                    out[first + row, targets[column, 1], output] += half


@inline
def _explain_tree(
    trees: _Trees, tree: int, cells: Vectors, path: _Path, sums: Vectors, n_outputs: int
) -> None:
    """Add one tree's values to a block's `sums`."""
    start, stop = trees.point_starts[tree], trees.point_starts[tree + 1]
    points, weights = trees.points[0, start:stop], trees.points[1, start:stop]
    for q in range(len(points)):
        path.strays[q] = weights[q] / (1 - points[q])
    for index in range(2 * trees.starts[tree], 2 * trees.starts[tree + 1]):
        edge = trees.edges[np.uint64(index)]
        so_far = simd.load(path.follows, edge.earlier_depth)
        if edge.is_right:  # its sibling was the last edge at this depth
            follows = so_far - simd.load(path.follows, edge.depth)
        else:
            follows = so_far * _goes_left(trees, edge, cells, path)
        _descend(edge, so_far, follows, points, weights, path)
        if edge.leaf != NONE:
            _share_out(edge, len(points), trees.values, path, sums, n_outputs)


@inline
def _goes_left(trees: _Trees, edge: Any, cells: Vectors, path: _Path) -> Vector:
    """1 for the rows that an edge's split sends left. Also puts the split on the path."""
    split = trees.splits[edge.split]
    feature = trees.features[split.feature]
    path.columns[edge.depth], path.earlier_depths[edge.depth] = feature.column, edge.earlier_depth
    if feature.categorical:
        words = trees.categories[trees.sets[edge.split]]
        for row in range(_ROWS):
            found = np.uint8(cells[feature.column].lanes[row])
            bit = words[found >> 6] >> np.uint64(found & 63) & np.uint64(1)
            path.follows[edge.depth].lanes[row] = np.int64(bit)
        return simd.load(path.follows, edge.depth)
    bins = simd.load(cells, feature.column)
    is_missing = simd.exceeds(bins, np.float64(feature.missing_bin - 1))
    is_low = 1.0 - simd.exceeds(bins, np.float64(split.threshold))
    return is_low * (1.0 - is_missing) + is_missing * np.float64(split.missing_left)


@inline
def _descend(
    edge: Any, so_far: Vector, follows: Vector, points: Array, weights: Array, path: _Path
) -> None:
    """In P, replace the feature's factor for `so_far` with that for `follows`, its new o."""
    depth, width = np.uint64(edge.depth), np.uint64(len(path.strays))
    simd.store(path.follows, depth, follows)
    before, share = edge.earlier_share, edge.earlier_share * edge.ratio
    strayed_here, strayed_above = so_far - follows, (1.0 - so_far) * edge.ratio
    for q in range(np.uint64(len(points))):
        t = points[q]
        old, absent = 1 / (before * (1 - t) + t), share * (1 - t)
        change = follows * ((absent + t) * old) + strayed_here * (absent * old) + strayed_above
        above = simd.load(path.products, (depth - np.uint64(1)) * width + q)
        simd.store(path.products, depth * width + q, above * change)
        path.factors[depth, q] = weights[q] * (1 - share) / (absent + t)


@inline
def _share_out(
    edge: Any, n_points: int, leaves: LeafValues, path: _Path, sums: Vectors, n_outputs: int
) -> None:
    """Give each feature on the path its part of a leaf's values."""
    products, (values, classes, starts) = path.products[edge.depth * len(path.strays) :], leaves
    strayed = simd.zero(sums)
    for q in range(np.uint64(n_points)):
        strayed += simd.load(products, q) * path.strays[q]
    for level in range(edge.depth, 0, -1):
        depth = np.uint64(level)
        path.hidden_at[np.uint64(path.earlier_depths[depth])] = edge.leaf
        if path.hidden_at[depth] == edge.leaf:
            continue
        part = strayed
        for q in range(np.uint64(n_points)):
            part += simd.load(products, q) * path.factors[depth, q]
        part = part * simd.load(path.follows, depth) - strayed
        for entry in range(np.uint64(starts[edge.leaf]), np.uint64(starts[edge.leaf + 1])):
            first = np.uint64(path.columns[depth] * n_outputs + classes[entry])
            for lane in range(np.uint64(values.shape[1])):
                total = simd.load(sums, first + lane) + part * values[entry, lane]
                simd.store(sums, first + lane, total)
