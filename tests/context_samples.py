"""Rows with a context, and what the ranks of any engine make of them."""

import contextlib

import numpy as np
import pandas as pd

from distmargin.data.part import Part, unpack
from distmargin.data.shard import load_shard
from distmargin.data.spill import loaded
from distmargin.engines.choice import engine_for

_RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "row": np.arange(60),
        "user": [f"user {each}" for each in _RNG.integers(12, size=60)],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(_RNG.integers(99, size=60), "D"),
        "label": _RNG.integers(2, size=60),
        "weight": np.arange(60) % 7,
        "s0": _RNG.normal(size=60),
        "s1": _RNG.integers(9, size=60) / 1,
    }
)
NAMED = {
    "labels": "label",
    "weights": "weight",
    "groups": "user",
    "times": "day",
    "init_score": ["s0", "s1"],
}


def context_of(whole, streams=False):
    """The features' names, and each row's number, group, time and scores."""

    def program(data, collective, threads):
        shard = load_shard(data.training, collective)
        numbers = [row for table in shard.tables for row in table.dense(0, table.n_rows)[:, 0]]
        own = zip(numbers, shard.groups.tolist(), shard.times, *shard.init_score.T, strict=True)
        rows = sorted(row for some in collective.allgather_json(list(own)) for row in some)
        yield {"names": list(shard.schema.names), "rows": rows}

    return _result(program, whole, streams)


def expected_context():
    columns = (FRAME[name] for name in NAMED.values())
    return context_of(Part(FRAME[["row", "user", "day"]], *columns))


def labels_of(whole, streams=False):
    """Each row's number and labels."""

    def program(data, collective, threads):
        parts = [unpack(Part(loaded(part.features), loaded(part.labels))) for part in data.training]
        own = np.vstack([np.column_stack([each.features["row"], each.labels]) for each in parts])
        yield sorted(row for some in collective.allgather_json(own.tolist()) for row in some)

    return _result(program, whole, streams)


def _result(program, whole, streams):
    with contextlib.closing(engine_for(whole, None, 1, streams)) as engine:
        (result,) = engine.attempt(program)
    return result
