"""Each limit in docs/data.md refuses what is just past it, before much is allocated."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from samples import NO_TRIALS, numbers, on_ranks
from scipy import sparse

from distmargin import AdaBoostMEClassifier, KernelMultiSVC, LinearMultiSVC, MarginBoostClassifier
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.part import Part
from distmargin.data.shard import load_shard
from distmargin.trees.binning.edges import Bins
from distmargin.trees.binning.layout import make_layout
from distmargin.trees.binning.rows import BinnedRows
from distmargin.trees.growing.grower import Grower
from distmargin.xgboost import XGBMarginClassifier


def with_classes(count, n_rows=None, n_features=1):
    n_rows = n_rows or count
    return sparse.eye_array(n_rows, n_features, format="csr"), np.arange(n_rows) % count


def with_categories(count):
    return pd.DataFrame({"id": pd.Categorical(np.arange(count))}), np.arange(count) % 2


def with_rows(count):
    return np.broadcast_to(np.int8(0), (count, 1)), np.broadcast_to(np.int8(0), count)


def peak_of(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_refused(model, data, message):
    def fit():
        with pytest.raises(ValueError, match=message):
            model.fit(*data)

    assert peak_of(fit) < 2**26


@pytest.mark.parametrize(
    "estimator", [MarginBoostClassifier, LinearMultiSVC, KernelMultiSVC, XGBMarginClassifier]
)
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_rows(2**31), "rows, and the limit is 2,147,483,647"),
        (with_classes(1001), "classes, and the limit is 1,000"),
        (with_classes(2, n_features=2**27 + 1), "features, and the limit is 134,217,728"),
        (with_categories(100_001), "'id' has 100,001 or more categories, and the limit is 100,000"),
    ],
    ids=["rows", "classes", "features", "categories"],
)
def test_limits_of_every_estimator(estimator, data, message):
    model = estimator()
    if "text_features" in model.get_params():  # or it would read the many categories as words
        model.set_params(text_features=False)
    if estimator is MarginBoostClassifier and "categories" in message:  # which it hashes instead
        model.set_params(n_estimators=1, max_leaf_nodes=2, **NO_TRIALS).fit(*data)
        assert model._schema.texts == {0}
    else:
        assert_refused(model, data, message)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (MarginBoostClassifier(max_leaf_nodes=2**20 + 1), numbers(), r"\[2, 1048576\]"),
        (AdaBoostMEClassifier(), with_classes(1000, 88_769, 88_769), "limit is 2 GiB"),
        (LinearMultiSVC(), with_classes(1000, 1000, 134_218), "134,217,728 coefficients"),
        (LinearMultiSVC(), with_classes(1000, 536_871), "536,870,912 dual variables"),
        (KernelMultiSVC(n_components=32_769), with_classes(2, 40_000, 40_000), "32,768 landmarks"),
    ],
    ids=["leaves", "histogram", "coefficients", "duals", "landmarks"],
)
def test_limits_of_one_family(model, data, message):
    assert_refused(model, data, message)


@pytest.mark.parametrize(
    "data", [with_classes(1000), with_classes(2, n_features=2**27), with_categories(100_000)]
)
def test_data_at_a_limit_is_taken(data):
    assert load_shard([Part(*data)], Collective.alone()).total_rows == len(data[1])


def test_a_limit_that_only_all_ranks_together_pass():
    frame = pd.DataFrame({"x": 0, "label": np.arange(1001)})
    assert_refused(MarginBoostClassifier(), (on_ranks(frame, 4), "label"), "limit is 1,000")


def test_threads_share_their_room_when_one_histogram_is_huge():
    n_features, n_rows, lanes, n_threads = 6000, 10_000, 1024, 4
    bins = Bins(np.zeros(n_features), np.arange(n_features + 1), np.zeros(n_features, bool))
    layout = make_layout(bins, [], range(n_features))
    rows = BinnedRows(
        np.zeros((n_rows, 0), np.uint8), np.zeros(n_rows + 1, int), np.zeros(0, np.uint32)
    )
    with Threads(n_threads) as threads:  # the pages are reserved, and never touched
        reserved = peak_of(
            lambda: Grower(layout, rows, lanes, np.int64, Collective.alone(), threads)
        )
    assert reserved < n_threads * 2**29 + 2.1 * len(layout.slots) * lanes * 8
