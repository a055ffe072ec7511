"""Small made-up data sets, in the forms that lead a fit to different kernels."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from distmargin._types import Array
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks

FEW_ROWS, MANY_ROWS = 240, 24_000  # on either side of every rule that goes by the size
BUSINESS_RECIPES = [
    ("word scores", "text"),
    ("words", "shop"),
    ("weekday", "when"),
    ("statistics", "shop", "many"),
    ("count", "text"),
    ("sum", "x0", "x1"),
]


def numbers(n_classes: int, n_rows: int = FEW_ROWS, width: int = 6) -> tuple[Array, Array]:
    """Columns that tell the classes apart but not without mistakes."""
    random = np.random.default_rng(0)
    labels = np.arange(n_rows) % n_classes
    noise = random.normal(size=(n_rows, width))
    return noise + 2 * random.normal(size=(n_classes, width))[labels], labels


def mixed(n_classes: int, n_rows: int = FEW_ROWS) -> tuple[Any, Array]:
    """A frame with gaps, flags that exclude each other, rare values, and few or many categories."""
    X, labels = numbers(n_classes, n_rows)
    frame, rows = pd.DataFrame(X).add_prefix("x"), np.arange(n_rows)
    frame.loc[::7, "x0"] = np.nan
    frame["few"] = pd.Categorical((labels + rows // 50) % 5)
    frame["many"] = pd.Categorical(rows * 7 % max(n_rows // 4, 60) % 600)
    for flag in range(4):
        frame[f"flag{flag}"] = rows // 3 % 4 == flag
    frame["rare"] = np.where(rows % 41 == 0, X[:, 1], 0)
    return frame, labels


def words(n_classes: int, n_rows: int = FEW_ROWS, width: int = 5000) -> tuple[Any, Array]:
    """Sparse rows, as of a text."""
    random, labels = np.random.default_rng(0), np.arange(n_rows) % n_classes
    used = np.column_stack([labels, random.integers(width, size=(n_rows, 120))])
    cells = np.repeat(np.arange(n_rows), used.shape[1]), used.ravel()
    return sparse.csr_array((random.random(used.size), cells), (n_rows, width)), labels


def business(n_classes: int, n_rows: int = 2 * FEW_ROWS) -> tuple[Any, Array]:
    """`mixed`, with free text, a timestamp, an id and a category of strings."""
    (frame, labels), rows = mixed(n_classes, n_rows), np.arange(n_rows)
    topics = np.where(rows % 5, labels, 0).tolist()
    frame["text"] = [f"Topic{topic}, número {row}" for row, topic in enumerate(topics)]
    frame["when"] = pd.date_range("2024-01-01", periods=n_rows, freq="7h")
    return frame.assign(id=rows, shop=[f"shop{row % 37}" for row in rows]), labels


def forms(X: Array) -> Iterator[Any]:
    """The same numbers with other types and layouts."""
    yield from (X.astype(np.float32), np.asfortranarray(X), X[:, ::-1], X.astype(np.int64))
    yield from (pd.DataFrame(X), sparse.csr_array(X), sparse.csr_array(X.astype(np.float32)))
    narrow = sparse.csr_array(X)
    indices = narrow.indices.astype(np.int64), narrow.indptr.astype(np.int64)
    yield sparse.csr_array((narrow.data, *indices), X.shape)


def on_ranks(X: Any, labels: Array, n_ranks: int = 2, **context: Array) -> InProcessRanks:
    """Stands for X, y and any groups or times, with two partitions on each rank."""
    bounds = np.linspace(0, len(labels), 2 * n_ranks + 1, dtype=int)
    parts = [
        Part(X[a:b], labels[a:b], **{role: values[a:b] for role, values in context.items()})
        for a, b in itertools.pairwise(bounds)
    ]
    return InProcessRanks([RankData(parts[rank::n_ranks]) for rank in range(n_ranks)])
