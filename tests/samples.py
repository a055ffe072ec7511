"""Seeded data and small helpers that several test files share."""

import numpy as np
import pandas as pd

import distmargin
from distmargin.boosting.algorithms.marginboost import MarginBoost
from distmargin.boosting.dataset import Dataset, RawRows
from distmargin.boosting.features.columns import DerivedColumns, Features
from distmargin.data.part import Part, RankData
from distmargin.data.shard import load_shard
from distmargin.engines.choice import InProcessRanks
from distmargin.engines.local import LocalEngine

BOOSTERS = [
    distmargin.GentleBoostClassifier,
    distmargin.AdaBoostMEClassifier,
    distmargin.AdaBoostMLClassifier,
    distmargin.AdaBoostMHClassifier,
    distmargin.MarginBoostClassifier,
]

# For tests that are not about tuning. With a number for `n_estimators`, MarginBoost runs no trial.
NO_TRIALS = {
    "derived_features": False,
    "ignored_features": None,
    "max_bins": 63,
    "category_penalty": 1.0,
    "score_scale": 1.0,
}


def numbers(n_rows=300, n_classes=3, seed=0, noise=0.7):
    """Five features with few enough values that binning loses nothing, and noisy labels."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5)).round(1)
    scores = np.sin(X @ np.random.default_rng(1).normal(size=(5, n_classes)) * 0.7)
    return X, (scores + noise * 0.5 * rng.normal(size=scores.shape)).argmax(axis=1)


def mixed_frame(n_rows=3000, seed=0):
    """Continuous, missing, string, one-hot and rare columns, with the class in `label`."""
    rng = np.random.default_rng(seed)
    X, y = numbers(n_rows, seed=seed)
    frame = pd.DataFrame(X + rng.normal(size=X.shape) / 50, columns=list("abcde"))
    frame.loc[rng.random(n_rows) < 0.1 * (1 + y), "b"] = np.nan
    frame["colour"] = np.array(["red", "green", "blue", "grey", None])[
        (y + rng.integers(0, 3, n_rows)) % 5
    ]
    soil = (2 * y + rng.integers(0, 4, n_rows)) % 7
    for kind in range(7):
        frame[f"soil{kind}"] = (soil == kind).astype(np.int8)
    for rare in range(40):
        frame[f"rare{rare}"] = (rng.random(n_rows) < 0.05) * rng.integers(-2, 3, n_rows) * (1 + y)
    frame["label"] = np.array(["fir", "oak", "pine"])[y]
    return frame


def slanted(n_rows, seed=0):
    """Three classes that the small difference of two large columns decides."""
    rng = np.random.default_rng(seed)
    bottom, gap = rng.uniform(0, 100, n_rows), rng.normal(size=n_rows)
    frame = pd.DataFrame({"top": bottom + 8 * gap, "bottom": bottom})
    frame[["u", "v", "w"]] = rng.normal(size=(n_rows, 3))
    frame.loc[::100, "top"] = np.nan
    return frame.assign(label=np.digitize(gap, [-0.4, 0.4]))


def shops(n_rows, n_shops, seed=0):
    """Each shop has a class, which four of its rows in five have too."""
    rng = np.random.default_rng(seed)
    shop, others = rng.integers(0, n_shops, n_rows), rng.choice(3, n_rows, p=[0.8, 0.1, 0.1])
    label = (np.random.default_rng(99).integers(0, 3, n_shops)[shop] + others) % 3
    return pd.DataFrame(
        {"shop": [f"shop {i}" for i in shop], "x": rng.random(n_rows), "label": label}
    )


def tickets(n_rows=1200, seed=0):
    """An id, text, a zoned time and a large category, of which the last three each tell a class."""
    rng = np.random.default_rng(seed)
    topic, shop = rng.integers(0, 2, n_rows), rng.integers(0, 300, n_rows)
    hours = rng.integers(0, 24 * 400, n_rows)
    opened = pd.Timestamp("2023-01-01", tz="Europe/Paris") + pd.to_timedelta(hours, "h")
    label = np.where(opened.hour < 7, 2, np.where(shop % 3, topic, 3))
    words = rng.integers(0, 200, (n_rows, 2))
    return pd.DataFrame(
        {
            "ticket_id": rng.permutation(n_rows),
            "customer": rng.integers(0, 150, n_rows),
            "note": [
                f"w{a} {['refund', 'broken'][each]} w{b}"
                for each, (a, b) in zip(topic, words, strict=True)
            ],
            "opened": opened,
            "shop": [f"s{each}" for each in shop],
            "amount": rng.normal(size=n_rows).round(1),
            "label": np.where(rng.random(n_rows) < 0.1, rng.integers(0, 4, n_rows), label),
        }
    )


class TrialWatcher:
    """A callback that keeps the tuner's decisions, and ends the tuning at number `last`."""

    def __init__(self, last=None):
        self.last, self.choices = last, []

    def __call__(self, progress):
        return False

    def on_trial(self, decision):
        self.choices.append(decision.choice)
        return decision.number == self.last


def on_ranks(frame, n_ranks, seed=0, weights=None):
    """The frame cut at random into twice as many partitions as ranks, one of them empty."""
    cuts = np.sort(np.random.default_rng(seed).integers(0, len(frame), 2 * n_ranks - 2))
    bounds = [0, 0, *cuts, len(frame)]
    parts = [
        Part(frame.iloc[bounds[i] : bounds[i + 1]], "label", weights) for i in range(2 * n_ranks)
    ]
    return InProcessRanks([RankData(parts[rank::n_ranks]) for rank in range(n_ranks)])


def binned_rows(data, collective, threads, **options):
    """One rank's rows as a booster of these parameters bins them."""
    params = distmargin.MarginBoostClassifier(**{"max_bins": 255, **options})._params()
    raw = RawRows(data, MarginBoost, params, None, collective, threads)
    bins = raw.input_bins(params.max_bins)
    features = Features(DerivedColumns(()), bins)
    return Dataset(bins, raw.binned(features, raw.groups(bins), frozenset()))


def shard_on_ranks(frame, n_ranks, **options):
    """Rank 0's shard, of a frame with the column "label"."""
    cuts = np.array_split(np.arange(len(frame)), n_ranks)
    ranks = [RankData([Part(frame.iloc[rows], "label")]) for rows in cuts]

    def program(data, collective, threads):
        yield load_shard(data.training, collective, **options)

    (shard,) = LocalEngine(ranks, 1).attempt(program)
    return shard
