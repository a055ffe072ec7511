"""Scoring adds up where the rows are."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from samples import numbers

from distmargin import MarginBoostClassifier
from distmargin.data.findings import Findings

X, Y = numbers()
WEIGHTS = np.random.default_rng(0).integers(0, 3, len(Y)) * (np.arange(len(Y)) >= 100)
FRAME = pd.DataFrame(X, columns=list("abcde")).assign(label=Y, weight=WEIGHTS)


@pytest.fixture(scope="module")
def model():
    return MarginBoostClassifier(n_estimators=2, max_leaf_nodes=4).fit(FRAME.iloc[:, :5], Y)


@pytest.mark.parametrize(
    "rows",
    [
        (FRAME, "label", "weight"),
        (dd.from_pandas(FRAME, 3), "label", "weight"),
        (da.from_array(X, (70, 2)), da.from_array(Y, 110), WEIGHTS),
        (X, da.from_array(Y, 110), WEIGHTS),
    ],
)
def test_weighted_accuracy(model, rows):
    expected = np.average(model.predict(X) == Y, weights=WEIGHTS)
    assert 0.4 < expected < 1
    assert model.score(*rows) == pytest.approx(expected)


def test_only_totals_reach_the_driver(model):
    fetched = []

    def scheduler(graph, keys, **options):
        fetched.append(dask.get(graph, keys))
        return fetched[-1]

    with dask.config.set(scheduler=scheduler):
        model.score(dd.from_pandas(FRAME, 3), "label")
    (parts,) = fetched
    assert [(np.size(totals), found) for totals, found in parts] == [(2, Findings())] * 3


def test_no_rows(model):
    with pytest.raises(ValueError, match="0 samples"):
        model.score(FRAME[:100], "label", "weight")
