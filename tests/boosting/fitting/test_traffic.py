"""What a rank sends and receives must not grow in proportion to the ranks."""

import numpy as np
import pandas as pd
import pytest
from samples import mixed_frame, on_ranks

from distmargin import MarginBoostClassifier
from distmargin.compute.comm.relay import allgather_evenly
from distmargin.compute.keys import find_repeated, smallest_distinct, tally
from distmargin.data.agreement import agree_on_schema
from distmargin.data.part import Part, RankData
from distmargin.data.partition import Partition
from distmargin.engines.local import LocalEngine


def on_each_rank(n_ranks, function):
    """Each rank's result, and the most bytes that any sent."""
    results, sent = [None] * n_ranks, [0] * n_ranks

    def program(data, collective, threads):
        results[collective.rank] = function(collective)
        sent[collective.rank] = collective.bytes_sent
        yield

    list(LocalEngine([RankData([])] * n_ranks, 1).attempt(program))
    return results, max(sent)


@pytest.mark.parametrize("n_ranks", [1, 3, 9, 24])
def test_an_uneven_allgather_is_relayed(n_ranks):
    arrays = [np.arange({0: 5, 1: 50_000, 2: 31}.get(rank, 0)) + rank for rank in range(n_ranks)]
    results, sent = on_each_rank(n_ranks, lambda c: allgather_evenly(arrays[c.rank], c))
    for result in results:
        assert all(np.array_equal(*pair) for pair in zip(result, arrays, strict=True))
    assert sent <= 2 * sum(array.nbytes for array in arrays)


def test_many_ranks_grow_the_trees_of_one():
    frame = mixed_frame(1500)
    options = {"n_estimators": 2, "max_leaf_nodes": 100, "n_jobs": 1}
    one, many = (
        MarginBoostClassifier(**options).fit(rows, "label") for rows in (frame, on_ranks(frame, 11))
    )
    assert np.array_equal(many.decision_function(frame), one.decision_function(frame))


@pytest.mark.parametrize(("n_distinct", "n_ranks"), [(50, 5), (1000, 1), (1000, 4), (40_000, 24)])
def test_the_sample_ends_at_the_right_hash(n_distinct, n_ranks):
    rng = np.random.default_rng(0)
    # Even hashes leave half of the ranks with none to collect.
    for pool in rng.integers(0, 2**63, n_distinct, np.uint64) * np.array([[1], [2]], np.uint64):
        hashes = [rng.choice(pool, 3000 * (rank != 1)) for rank in range(n_ranks)]
        expected = np.unique(np.concatenate(hashes))[:1000]
        results, _ = on_each_rank(
            n_ranks, lambda c, h=hashes: smallest_distinct(h[c.rank], 1000, c)
        )
        assert results == [(len(expected), expected[-1])] * n_ranks


@pytest.mark.parametrize("n_ranks", [1, 4])
def test_rows_are_tallied_by_key_across_ranks(n_ranks):
    rng = np.random.default_rng(0)
    keys = rng.choice(rng.integers(0, 2**64, 300, np.uint64), 500)
    amounts, parts = (
        rng.integers(9, size=500),
        np.split(np.arange(500), [0, 70, 400][: n_ranks - 1]),
    )

    def run(collective):
        own = parts[collective.rank]
        return *tally(keys[own], amounts[own], collective), *find_repeated(keys[own], collective)

    totals, numbers, repeated, counts = zip(*on_each_rank(n_ranks, run)[0], strict=True)
    groups = pd.DataFrame({"amount": amounts, "number": np.concatenate(numbers)}).groupby(keys)
    assert np.array_equal(np.concatenate(totals), groups["amount"].transform("sum"))
    assert all(sorted(each) == list(range(len(each))) for _, each in groups["number"])
    assert np.array_equal(np.concatenate(repeated), groups["amount"].transform("size") > 1)
    assert set(counts) == {groups.ngroups}


def test_agreeing_on_categories_costs_no_more_on_more_ranks():
    frame = pd.DataFrame({"town": np.arange(4000).astype(str)})

    def agree(collective):
        own = Part(frame[collective.rank :], np.arange(collective.rank, 4000) % 2)
        return agree_on_schema([Partition(own)], None, None, ["classes"], collective)

    (_, on_few), (schemas, on_many) = on_each_rank(4, agree), on_each_rank(16, agree)
    assert all(each.categories[0].tolist() == sorted(frame.town) for each in schemas)
    assert on_many < 1.6 * on_few
