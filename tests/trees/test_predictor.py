"""Compiled trees against a plain walk, on every kind of stored feature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.table import DenseTable
from distmargin.trees.binning.edges import Bins
from distmargin.trees.binning.tables import bin_and_bundle
from distmargin.trees.forest import Forest, Tree, TreeStructure, find_leaves
from distmargin.trees.growing.routing import SPLIT

pytestmark = pytest.mark.kernels

# Zero lies in the last, a middle and the first bin of three exclusive features.
EDGES = [np.arange(254.0) - 99, [-2.0, -1.0], [-1.0, 0.5, 2.0], [0.5, 1.5], np.arange(200.0)]
BINS = Bins(np.concatenate(EDGES), np.cumsum([0, *map(len, EDGES)]), np.arange(5) == 4)


def random_tree(rng, n_splits, features):
    splits, places = np.zeros(n_splits, SPLIT), []
    for index in range(n_splits):
        if index:
            splits["children"][places.pop(rng.integers(len(places)))] = index
        places += [(index, 0), (index, 1)]
        feature = splits["feature"][index] = rng.choice(features)
        splits["threshold"][index] = rng.integers(len(EDGES[feature]) + 1)
    for leaf, place in enumerate(places):
        splits["children"][place] = ~leaf
    splits["missing_left"] = rng.random(n_splits) < 0.5
    return TreeStructure(
        splits, rng.integers(2**64, size=(sum(splits["feature"] == 4), 4), dtype="u8"), []
    )


def plain_walk(shape, row):
    node = 0 if len(shape.splits) else ~0
    while node >= 0:
        feature, children, threshold, missing_left = shape.splits[node]
        value, edges = row[feature], EDGES[feature]
        found = len(edges) + 1 if np.isnan(value) else int(np.searchsorted(edges, value))
        if feature == 4:
            words = shape.categories[sum(shape.splits["feature"][:node] == 4)]
            goes_left = int(words[found // 64]) >> found % 64 & 1
        else:
            goes_left = missing_left if np.isnan(value) else found <= threshold
        node = children[0 if goes_left else 1]
    return ~node


LAYOUTS = pytest.mark.parametrize(
    ("groups", "features"),
    [
        pytest.param(([[0], [1], [2], [3]], []), [0, 1, 2, 3], id="own columns"),
        pytest.param(([[0], [1, 2, 3]], []), [0, 3], id="bundled above zero"),
        pytest.param(([[0], [1, 2, 3], [4]], []), [0, 1, 2, 3, 4], id="bundled and categorical"),
        pytest.param(([], [0, 1, 2, 3, 4]), [0, 1, 2, 3, 4], id="sparse"),
    ],
)


def random_rows(rng, n_rows, missing_share, groups):
    X = np.zeros((n_rows, 5))
    X[:, 0], X[:, 4] = rng.integers(-110, 170, n_rows), rng.integers(0, 200, n_rows)
    X[np.arange(n_rows), rng.integers(1, 4, n_rows)] = rng.integers(-3, 4, n_rows)
    X[(X != 0) & (rng.random(X.shape) < missing_share)] = np.nan
    return X, *bin_and_bundle([DenseTable(X)], BINS, groups, Collective.alone(), Threads())


@LAYOUTS
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), n_splits=st.integers(0, 400))
def test_rows_reach_the_leaves_of_a_plain_walk(groups, features, seed, n_splits):
    rng, n_rows = np.random.default_rng(seed), seed % 1400
    X, rows, layout = random_rows(rng, n_rows, 0.2, groups)
    shape, leaves = random_tree(rng, n_splits, features), np.full(n_rows, -1, np.int32)
    find_leaves(shape, layout, rows, leaves, Threads())
    assert leaves.tolist() == [plain_walk(shape, row) for row in X]


@LAYOUTS
@pytest.mark.parametrize("missing_share", [0, 0.01])
@pytest.mark.parametrize("n_classes", [3, 4, 7, 8, 13])
def test_scores_are_the_sums_of_a_plain_walk(groups, features, missing_share, n_classes):
    rng = np.random.default_rng(n_classes)
    X, rows, layout = random_rows(rng, 600, missing_share, groups)
    trees, expected = [], np.zeros((len(X), n_classes))
    for n_splits in (40, 0, 1, 6, 400):
        shape = random_tree(rng, n_splits, features)
        values = rng.normal(size=(n_splits + 1, n_classes)).astype(np.float32)
        trees.append(Tree(shape, values, np.zeros(n_splits + 1, np.int16)))
        expected += values[[plain_walk(shape, row) for row in X]]
    scores = np.zeros_like(expected)
    Forest.of(trees, BINS, n_classes).add_scores(layout, rows, scores, Threads())
    np.testing.assert_array_equal(scores, expected)
