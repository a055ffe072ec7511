import copy
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import binned_rows
from scipy import sparse

from distmargin.boosting.validation import observations
from distmargin.compute.comm.collective import Collective
from distmargin.compute.exact import ExactSums
from distmargin.compute.threads import Threads
from distmargin.data.part import Part, RankData
from distmargin.data.table import ColumnTable
from distmargin.trees.binning.layout import SPARSE, UNUSED

pytestmark = pytest.mark.kernels


def binned(X, **options):
    data = RankData([Part(X, np.arange(X.shape[0]) % 2)])
    return binned_rows(data, Collective.alone(), Threads(), **options)


def edges_of(dataset, feature):
    return dataset.bins.edges[slice(*dataset.bins.starts[feature : feature + 2])]


def assert_rows_hold_their_bins(dataset, X):
    layout, rows = dataset.training.layout, dataset.training.binned
    for index, feature in enumerate(layout.features):
        edges = edges_of(dataset, index)
        expected = np.where(np.isnan(X[:, index]), len(edges) + 1, edges.searchsorted(X[:, index]))
        found = np.full(len(X), feature["zero_bin"])
        if feature["column"] == UNUSED:
            assert len(set(expected)) == 1
            continue
        if feature["column"] == SPARSE:
            holders = np.repeat(np.arange(len(X)), np.diff(rows.starts))
            stored = rows.slots.astype(int) - feature["first_slot"]
        else:
            holders = np.arange(len(X))
            stored = rows.dense[:, feature["column"]].astype(int) - feature["first_byte"]
        own = (stored >= 0) & (stored <= feature["missing_bin"])
        found[holders[own]] = stored[own]
        assert np.array_equal(found, expected)


@given(arrays(float, st.tuples(st.integers(2, 40), st.integers(1, 4))), st.integers(2, 255))
def test_any_floats_are_binned_as_searchsorted_would(X, max_bins):
    dataset = binned(X, max_bins=max_bins)
    assert_rows_hold_their_bins(dataset, X)
    for feature, column in enumerate(X.T):
        distinct, edges = np.unique(column[~np.isnan(column)]), edges_of(dataset, feature)
        assert len(edges) < max_bins
        if len(distinct) <= max_bins:
            assert np.array_equal(edges.searchsorted(distinct), np.arange(len(distinct)))


def test_bins_narrow_towards_the_tails():
    column = np.random.default_rng(0).normal(size=10_000)
    counts = np.bincount(edges_of(binned(column[:, None], max_bins=63), 0).searchsorted(column))
    assert max(counts[0], counts[-1]) < 20  # even ones would hold 159
    assert counts.max() < 240


def test_few_bins_are_even_around_a_dominant_value():
    column = np.concatenate([np.zeros(9000), np.random.default_rng(0).normal(size=3100)])
    edges = edges_of(binned(column[:, None], max_bins=32), 0)
    counts = np.sort(np.bincount(edges.searchsorted(column)))
    assert (len(counts), counts[-1]) == (32, 9000)
    assert counts[-2] < 130


def test_one_hot_groups_become_one_column_each():
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(k)[rng.integers(0, k, 2000)] for k in (4, 40)] + [rng.random((2000, 2))])
    dataset = binned(X)
    assert dataset.training.binned.dense.shape[1] == 4
    assert_rows_hold_their_bins(dataset, X)


def test_what_the_sample_misses_is_still_found(monkeypatch):
    monkeypatch.setattr(observations, "SAMPLE_SIZE", 20)
    rng = np.random.default_rng(0)
    X = np.hstack([rng.random((3000, 30)) < 0.02, rng.random((3000, 1))])
    dataset = binned(X)
    assert (np.diff(dataset.bins.starts)[:30] == 1).all()
    assert dataset.training.layout.has_sparse  # evicted from the bundles that the sample allowed
    assert_rows_hold_their_bins(dataset, X)


@given(arrays(float, st.integers(0, 50), elements=st.floats(-1e300, 1e300)))
def test_exact_sums_round_once(values):
    (total,) = ExactSums(Collective.alone(), Threads())((np.ones(len(values)), values))
    assert total == float(sum(map(Fraction, values))) == math.fsum(values)


@pytest.mark.parametrize(
    "dtype",
    ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ">f8", ">i2", "g"],
)
def test_columns_of_any_type_and_stride_are_read_as_their_sparse_twin(dtype):
    rng = np.random.default_rng(0)
    numbers = rng.integers(-(2**40), 2**40, (1402, 6)) * (rng.random((1402, 6)) < 0.8)
    whole = (numbers % 2001 - 1000 * (numbers != 0) if "f" in dtype else numbers).astype(dtype)
    for X in (whole, np.asfortranarray(whole), whole[::-2, 1::2]):
        expected = binned(sparse.csr_array(X.astype(float)))
        for ours in (binned(X), binned(pd.DataFrame(X, copy=False))):
            assert np.array_equal(ours.training.hashes, expected.training.hashes)
            assert np.array_equal(ours.bins.edges, expected.bins.edges)
            assert np.array_equal(ours.training.binned.dense, expected.training.binned.dense)


def test_a_bundle_that_the_sample_allowed_is_broken_up(monkeypatch):
    monkeypatch.setattr(observations, "SAMPLE_SIZE", 20)
    X = np.column_stack([np.eye(2)[np.arange(3000) % 2], np.arange(3000.0)])
    X[7], X[9] = (1, 1, 7), (0, 0, 9)
    dataset = binned(X)
    assert dataset.training.layout.has_sparse
    assert_rows_hold_their_bins(dataset, X)


def test_a_copied_table_reads_its_own_columns():
    column = np.arange(1.0, 4.0)
    twin = copy.deepcopy(ColumnTable([column]))
    column[:] = 7
    assert twin.entries(0, 3).values.tolist() == [1, 2, 3]


@given(
    st.integers(0, 10**6),
    st.integers(0, 1500),
    st.integers(-1074, 900) | st.integers(-60, 60),
    st.integers(0, 80),
)
def test_exact_sums_of_like_sizes_round_once(seed, count, exponent, spread):
    rng = np.random.default_rng(seed)
    values = np.ldexp(rng.normal(size=count), exponent + rng.integers(0, spread + 1, count))
    values = np.append(values, -values[: count // 2 : 2])
    assert ExactSums(Collective.alone(), Threads())((np.ones(len(values)), values)) == [
        math.fsum(values)
    ]
