"""Row order, partitioning, threads and workers do not change one bit."""

import functools

import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client
from faults import forked_cluster
from samples import BOOSTERS, mixed_frame, on_ranks

from distmargin import MarginBoostClassifier
from distmargin.boosting.validation import observations

FRAME = mixed_frame(30_000)  # large enough that threads and ranks really share the work
FRAME = FRAME.iloc[np.r_[:29_000, np.arange(1000) % 200]]  # and some rows repeat
FRAME = FRAME.reset_index(drop=True)
FRAME["weight"] = np.random.default_rng(0).uniform(0.1, 3, len(FRAME))
ORDERS = {
    "shuffled": FRAME.sample(frac=1, random_state=0),
    "class-sorted": FRAME.sort_values("label"),
}


def fit(booster, data, **extra):
    model = booster(
        n_estimators=6,
        max_leaf_nodes=extra.pop("max_leaf_nodes", 150),
        subsample=0.8,
        max_features=0.7,
        early_stopping=True,
        n_iter_no_change=2,
        class_weight="balanced",
        **extra,
    ).fit(data, "label", "weight")
    return (
        model.decision_function(FRAME[:2000]).tobytes(),
        model.history_.drop(columns="seconds").to_dict(),
        model.feature_importances_.tobytes(),
        model.stop_reason_,
    )


@functools.cache
def reference(booster):
    return fit(booster, FRAME, n_jobs=1)


@pytest.mark.parametrize("booster", BOOSTERS)
@pytest.mark.parametrize(
    ("order", "ranks", "threads"),
    [("shuffled", 1, 2), ("class-sorted", 2, 1), ("shuffled", 3, 2), ("class-sorted", 5, 1)],
)
def test_in_process_ranks(booster, order, ranks, threads):
    data = on_ranks(ORDERS[order], ranks, seed=ranks, weights="weight")
    assert fit(booster, data, n_jobs=threads) == reference(booster)


@pytest.mark.kernels
def test_sampled_bins_and_automatic_size(monkeypatch):
    monkeypatch.setattr(observations, "SAMPLE_SIZE", 100)  # so small that it proposes false bundles
    data = on_ranks(ORDERS["class-sorted"], 3, weights="weight")
    expected = fit(MarginBoostClassifier, FRAME, max_leaf_nodes="auto")
    assert fit(MarginBoostClassifier, data, max_leaf_nodes="auto") == expected


def test_worker_processes():
    layouts = [(1, "shuffled", 1), (2, "class-sorted", 5), (3, "shuffled", 7)]
    with forked_cluster(0) as cluster, Client(cluster) as client:
        for n_workers, order, n_partitions in layouts:
            cluster.scale(n_workers)
            client.wait_for_workers(n_workers)
            data = dd.from_pandas(ORDERS[order], npartitions=n_partitions, sort=False)
            for booster in BOOSTERS:
                assert fit(booster, data) == reference(booster), (booster, n_workers)
