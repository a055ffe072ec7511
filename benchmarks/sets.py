"""The data sets that the benchmarks share."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_files

COVERTYPE = Path(__file__).parents[1] / "jobs" / "data" / "covertype.parquet"

# The dense sets with at least 2,000 training rows, from the slowest to race.
DENSE = (
    *("uji_rooms", "fashion_mnist", "covertype", "kddcup99", "flights", "walking", "connect4"),
    *("usps", "diabetes130", "diamonds_cut", "letter", "bach_chords", "pendigits", "dry_bean"),
    *("abalone", "optdigits", "adult", "magic", "sat", "wine_white", "page_blocks"),
)
SPARSE = ("news20_bydate", "sector")


class Split(NamedTuple):
    """Labels count from zero, as XGBoost requires, and text columns are categories."""

    X: Any
    y: Any
    X_test: Any
    y_test: Any


class Business(NamedTuple):
    """What the libraries may be told of a table, by its columns' names."""

    texts: tuple[str, ...] = ()
    groups: str | None = None
    times: str | None = None


BUSINESS = {
    "banking77": Business(("text",)),
    "usda_foods": Business(("description",)),
    "car_class": Business(("model",), groups="model"),
    "houston_flights": Business(times="ScheduledDeparture"),
    "nyc_violations": Business(("dba",), times="inspection_date"),
}


def data_folder() -> Path:
    if "DISTMARGIN_DATA" not in os.environ:
        raise SystemExit("Set DISTMARGIN_DATA to the folder that docs/measurements describes.")
    return Path(os.environ["DISTMARGIN_DATA"])


def load(name: str) -> Split:
    """A set's own split, or a seeded 70/30 one where it has none."""
    if name in SPARSE:
        return load_sparse(name)
    frame, is_test = _read(name)
    labels = frame.pop("label").to_numpy()
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    return divide(frame, labels, is_test)


def load_business(name: str) -> Split:
    """With its columns as they are. It tests on 30% of any groups, or on the latest 30%."""
    (frame, is_test), table = _read(name), BUSINESS[name]
    if table.groups:
        groups = frame[table.groups].unique()
        is_test = frame[table.groups].isin(groups[drawn(len(groups), 0.3, seed=0)]).to_numpy()
    elif table.times:
        is_test = (frame[table.times] > frame[table.times].quantile(0.7)).to_numpy()
    labels = frame.pop("label").to_numpy()
    return divide(frame, labels, is_test)


def _read(name: str) -> tuple[Any, Any]:
    """All rows, and which are for testing."""
    if name == "covertype":
        frame = pd.read_parquet(COVERTYPE)
        return frame, frame.pop("test").to_numpy()
    if (whole := data_folder() / name / "all.parquet").exists():
        frame = pd.read_parquet(whole)
        return frame, drawn(len(frame), 0.3, seed=0)
    train, test = (pd.read_parquet(whole.with_stem(side)) for side in ("train", "test"))
    frame = pd.concat([train, test], ignore_index=True)
    return frame, np.arange(len(frame)) >= len(train)


def tickets(n_rows: int, n_words: int) -> Any:
    """Made-up rows whose label follows from three of a text's words, the hour and some numbers."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 8))).add_prefix("x")
    frame["opened"] = pd.to_datetime(rng.integers(10**8, size=n_rows), unit="s", origin="2020")
    topics = rng.integers(5, size=n_rows)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (50_000, 6))
    vocabulary = np.array(list(map("".join, letters)), object)
    words = rng.zipf(1.2, (n_rows, n_words)) % len(vocabulary)
    words[:, :3] = 100 + 30 * topics[:, None] + rng.integers(50, size=(n_rows, 3))
    frame["message"] = [" ".join(vocabulary[each]) for each in words]
    shifts = (frame["opened"].dt.hour < 6) | (frame["x0"] * frame["x1"] > 1)
    return frame.assign(label=(topics + shifts) % 5)


def drawn(n_rows: int, share: float, seed: int) -> Any:
    return np.random.default_rng(seed).permutation(n_rows) < share * n_rows


def divide(frame: Any, labels: Any, is_test: Any) -> Split:
    """A class without training rows gets the label -1, which no model predicts."""
    codes = pd.Index(np.unique(labels[~is_test])).get_indexer(labels)
    return Split(frame[~is_test], codes[~is_test], frame[is_test], codes[is_test])


def load_sparse(name: str) -> Split:
    files = [data_folder() / name / f"{side}.svm.bz2" for side in ("train", "test")]
    X, y, X_test, y_test = load_svmlight_files(files, dtype=np.float32)
    classes = pd.Index(np.unique(y))
    return Split(X, classes.get_indexer(y), X_test, classes.get_indexer(y_test))
