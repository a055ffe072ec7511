"""The grower against a plain priority queue, in every way that it can share out its work."""

import math

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import binned_rows
from scipy import sparse

from distmargin.compute import simd
from distmargin.data.part import Part, RankData
from distmargin.engines.local import LocalEngine
from distmargin.trees.binning.selection import Selector
from distmargin.trees.forest import find_leaves
from distmargin.trees.growing import grower, shared, subtrees
from distmargin.trees.growing.grower import Grower, TreeParams
from distmargin.trees.growing.histograms import CLASS_BITS

pytestmark = pytest.mark.kernels


def grow(X, statistics, limits, threshold=math.inf, ranks=1, threads=1, categorical=None):
    """Our tree's shape, each row's leaf, the layout and the exchanges that growing took."""
    pieces = np.array_split(np.arange(X.shape[0]), ranks)
    is_narrow = statistics.dtype != np.int64 and np.abs(statistics["lanes"]).sum() < 2**31
    sum_type = np.int32 if is_narrow else np.int64

    def program(data, collective, pool):
        own = pieces[collective.rank]
        binned = binned_rows(data, collective, pool, categorical_features=categorical).training
        leaves, routed = np.full((2, len(own)), -1, np.int32)
        builder = Grower(binned.layout, binned.binned, 4, sum_type, collective, pool)
        selector = Selector(binned.layout, binned.binned, pool)
        builder.use(*selector.select(np.arange(len(own), dtype=np.uint32)))
        before = collective.exchanges
        shape = builder.grow(statistics[own], 1.0, limits, np.uint64(0), threshold, leaves)
        exchanges = collective.exchanges - before
        find_leaves(shape, binned.layout, binned.binned, routed, pool)
        assert np.array_equal(routed, leaves)
        leaves = np.concatenate([each for (each,) in collective.allgather(leaves)])
        yield shape, leaves, binned.layout, exchanges

    data = [RankData([Part(X[rows], rows % 2)]) for rows in pieces]
    (result,) = LocalEngine(data, threads).attempt(program)
    return result


def table(rng, n_rows):
    """Numbers, missing values, a bundle and enough rare columns to need sparse lists."""
    dense = rng.integers(-6, 7, (n_rows, 3)).astype(float)
    dense[rng.random(n_rows) < 0.2, 1] = np.nan
    one_hot = np.eye(4)[rng.integers(0, 4, n_rows)] * rng.choice([-1, 1, 2, np.nan], (n_rows, 1))
    one_hot[np.isnan(one_hot).all(axis=1), 1:] = 0
    rare = (rng.random((n_rows, 40)) < 0.06) * rng.choice([-1, 1, 2], (n_rows, 40))
    return np.hstack([dense, one_hot, rare, np.ones((n_rows, 1))])


def gradients(rng, n_rows, width=3):
    sums, weights = rng.integers(-999, 1000, (n_rows, width)), rng.integers(1, 1000, n_rows)
    statistics = simd.pad(sums, np.int32, 4)
    statistics["lanes"][:, -1] = weights
    return statistics, sums.astype(float), weights.astype(float)


def assert_same_tree(ours, theirs):
    (shape, leaves, *_), (naive_leaves, gains) = ours, theirs
    np.testing.assert_allclose(shape.gains, gains, rtol=1e-6)
    assert len(set(zip(leaves, naive_leaves, strict=True))) == len(gains) + 1


@pytest.fixture
def nothing_is_small(monkeypatch):
    monkeypatch.setattr(grower, "_SMALL_JOB", 0)
    monkeypatch.setattr(grower, "_WHOLE_JOB", 0)


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    X, (statistics, sums, weights) = table(rng, 900), gradients(rng, 900)
    return X, statistics, naive.grow(X, sums, weights, 120, l2=50.0)


@pytest.mark.parametrize("threshold", [0.0, 5000.0, math.inf])
@pytest.mark.parametrize(("ranks", "threads"), [(1, 1), (1, 2), (2, 1), (3, 2)])
@pytest.mark.usefixtures("nothing_is_small")
def test_any_threshold_and_layout_give_the_priority_queues_tree(problem, threshold, ranks, threads):
    X, statistics, expected = problem
    ours = grow(X, statistics, TreeParams(120, l2=50.0), threshold, ranks, threads)
    assert len(ours[0].splits) == 119
    assert ours[2].has_sparse
    assert ours[2].features["first_byte"].any()
    assert_same_tree(ours, expected)


@pytest.mark.parametrize("threshold", [0.0, 5000.0, math.inf])
def test_a_lone_rank_grows_a_small_tree_whole(problem, threshold):
    X, statistics, expected = problem
    ours = grow(X, statistics, TreeParams(120, l2=50.0), threshold)
    assert ours[3] == 0  # exchanges
    assert np.array_equal(
        ours[0].splits, grow(X, statistics, TreeParams(120, l2=50.0), ranks=2)[0].splits
    )
    assert_same_tree(ours, expected)


def test_a_whole_tree_that_outgrows_its_room_costs_only_time(problem, monkeypatch):
    make_stack = subtrees.make_stack
    monkeypatch.setattr(subtrees, "_STACK_BYTES", 0)
    monkeypatch.setattr(subtrees, "make_stack", lambda layout, lanes, *_: make_stack(layout, lanes))
    X, statistics, expected = problem
    assert_same_tree(grow(X, statistics, TreeParams(120, l2=50.0)), expected)


@pytest.mark.usefixtures("nothing_is_small")
def test_too_little_histogram_memory_costs_only_time(problem, monkeypatch):
    monkeypatch.setattr(shared, "_KEPT_BYTES", 0)
    monkeypatch.setattr(subtrees, "_STACK_BYTES", 0)
    X, statistics, expected = problem
    assert_same_tree(
        grow(sparse.csr_array(X), statistics, TreeParams(120, l2=50.0), 0.0, 2), expected
    )


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    n_rows=st.integers(2, 80),
    leaves=st.integers(2, 40),
    depth=st.none() | st.integers(1, 5),
    min_weight=st.sampled_from([0, 1500]),
    ranks=st.integers(1, 4),
)
def test_limits_hold_on_random_problems(seed, n_rows, leaves, depth, min_weight, ranks):
    rng = np.random.default_rng(seed)
    X, (statistics, sums, weights) = table(rng, n_rows)[:, :9], gradients(rng, n_rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grower, "_SMALL_JOB", 0)
        ours = grow(X, statistics, TreeParams(leaves, depth, min_weight), ranks=ranks)
    assert_same_tree(ours, naive.grow(X, sums, weights, leaves, 0, min_weight, depth or np.inf))


@pytest.mark.parametrize("leaves", [3, 6, 11])
@pytest.mark.usefixtures("nothing_is_small")
def test_equal_gains_break_by_path(leaves):
    # Four blocks hold the same pattern at four levels, so that their splits tie exactly.
    block, place = np.divmod(np.arange(16), 4)
    X, sums = (
        np.column_stack([block, place]).astype(float),
        100 * block + np.array([0, 1, 4, 5])[place],
    )
    statistics = simd.pad(np.column_stack([sums, 0 * sums, 0 * sums, 0 * sums + 1]), np.int32, 4)
    expected = naive.grow(X, sums[:, None].astype(float), np.ones(16), leaves)
    for threshold in (0.0, math.inf):
        assert_same_tree(grow(X, statistics, TreeParams(leaves), threshold, ranks=2), expected)


@pytest.mark.usefixtures("nothing_is_small")
def test_class_weights_give_the_gini_tree():
    rng = np.random.default_rng(1)
    X, y, weights = table(rng, 400), rng.integers(0, 3, 400), rng.integers(1, 10**6, 400)
    expected = naive.grow(X, np.eye(3)[y] * weights[:, None], weights.astype(float), 40)
    assert_same_tree(grow(X, (weights << CLASS_BITS) | y, TreeParams(40), ranks=2), expected)


@pytest.mark.parametrize(("ranks", "threads", "few"), [(1, 2, 0), (2, 1, 0), (2, 2, 2**21)])
@pytest.mark.usefixtures("nothing_is_small")
def test_many_rows_in_few_bins_give_the_gini_tree(ranks, threads, few, monkeypatch):
    # These are summed by class. Without `few`, ranks poll their rows for the smaller child.
    monkeypatch.setattr(shared, "_FEW_PACKED", 0)
    monkeypatch.setattr(shared, "_FEW_ADDITIONS", few)
    rng = np.random.default_rng(1)
    X, y, weights = table(rng, 6000), rng.integers(0, 3, 6000), rng.integers(1, 10**6, 6000)
    expected = naive.grow(X, np.eye(3)[y] * weights[:, None], weights.astype(float), 6)
    ours = grow(X, (weights << CLASS_BITS) | y, TreeParams(6), ranks=ranks, threads=threads)
    assert_same_tree(ours, expected)


def test_one_output_gets_the_best_of_all_category_subsets():
    rng = np.random.default_rng(2)
    X = rng.choice([0, 1, 2, 3, 4, 5, np.nan], (300, 3))
    statistics, sums, weights = gradients(rng, 300, width=1)
    ours = grow(X, statistics, TreeParams(15), categorical=[0, 2])
    assert len(ours[0].categories) > 5
    assert_same_tree(ours, naive.grow(X, sums, weights, 15, categorical=(0, 2)))


def test_thousands_of_leaves_take_few_exchanges():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(40_000, 4))
    statistics = simd.pad(
        np.column_stack([np.sin(3 * X[:, :3]) * 999, np.full(len(X), 99)]), np.int32, 4
    )
    first, *_ = grow(X, statistics, TreeParams(3000))
    shape, _, _, exchanges = grow(X, statistics, TreeParams(3000), 0.9 * first.gains.min(), ranks=2)
    assert len(shape.splits) == 2999
    assert np.array_equal(shape.splits, first.splits)
    assert exchanges < 30
