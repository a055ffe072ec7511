"""Business tables as they are: a default MarginBoost, against peers that are told about the text.

Each fit has one thread and a process of its own, and runs to its end.
"""

import argparse
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sets
from threadpoolctl import threadpool_limits
from timing import Stopwatch, header, row

_WARMING_ROWS = 2000
# CatBoost's defaults take many hours on these sets, so these settings let it finish.
_QUICK_CATBOOST: dict[str, Any] = {
    "iterations": 400,
    "learning_rate": 0.3,
    "early_stopping_rounds": 20,
    "depth": 4,
    "max_ctr_complexity": 1,
    "dictionaries": [{"dictionary_id": "Word", "occurrence_lower_bound": "3"}],
    "feature_calcers": ["BoW:top_tokens_count=500", "NaiveBayes"],
}


class Fitted(NamedTuple):
    predict_proba: Callable[[Any], Any]
    validation: dict[str, Any] | None = None


def _marginboost(data: sets.Split, table: sets.Business) -> Fitted:
    from distmargin import MarginBoostClassifier

    model = MarginBoostClassifier(n_jobs=1, verbose=False)
    model.fit(data.X, data.y, groups=table.groups, times=table.times)
    return Fitted(model.predict_proba, model.validation_)


def _catboost(data: sets.Split, table: sets.Business, **settings: Any) -> Fitted:
    """If it stops early, it keeps its best round on the test rows, which flatters it."""
    from catboost import CatBoostClassifier

    # Its text statistics leak where the rows are sorted by class.
    order = np.random.default_rng(0).permutation(len(data.y))
    X, y, X_test, y_test = data.X.iloc[order], data.y[order], data.X_test, data.y_test
    dates = list(X.select_dtypes("datetime"))
    strings = list(X.select_dtypes(exclude=["number", "datetime"]))

    def prepared(rows: Any) -> Any:  # it takes no missing string, and no timestamp
        filled = {name: rows[name].astype(object).fillna("") for name in strings}
        days = {name: (rows[name] - pd.Timestamp(0)) / pd.Timedelta(days=1) for name in dates}
        return rows.assign(**filled, **days)

    categories = [name for name in strings if name not in table.texts]
    model = CatBoostClassifier(thread_count=1, verbose=False, allow_writing_files=False, **settings)
    held = (prepared(X_test[y_test >= 0]), y_test[y_test >= 0]) if settings else None
    model.fit(prepared(X), y, categories, text_features=list(table.texts), eval_set=held)
    print(f"CatBoost kept {model.tree_count_} rounds.", file=sys.stderr)
    return Fitted(lambda rows: model.predict_proba(prepared(rows), thread_count=1))


def _lightgbm(data: sets.Split, _: sets.Business) -> Fitted:
    from lightgbm import LGBMClassifier
    from skrub import TableVectorizer

    # As arrays, since LightGBM refuses some of the characters in the new columns' names.
    vectorizer, model = TableVectorizer(), LGBMClassifier(n_jobs=1, verbose=-1)
    model.fit(vectorizer.fit_transform(data.X).to_numpy(), data.y)
    return Fitted(lambda rows: model.predict_proba(vectorizer.transform(rows).to_numpy()))


FITS: dict[str, Callable[[sets.Split, sets.Business], Fitted]] = {
    "MarginBoost": _marginboost,
    "LightGBM": _lightgbm,
    "quick-CatBoost": functools.partial(_catboost, **_QUICK_CATBOOST),
    "CatBoost": _catboost,
}
_USUAL = [each for each in FITS if each != "CatBoost"]


def _sample(data: sets.Split, n_rows: int) -> sets.Split:
    some = sets.drawn(len(data.y), n_rows / len(data.y), seed=0)
    frame, labels = pd.concat([data.X[some], data.X_test]), np.append(data.y[some], data.y_test)
    return sets.divide(frame, labels, np.arange(len(frame)) >= some.sum())


def measure(name: str, library: str, most_rows: int | None) -> str:
    """A line of the table. The log loss is of the rows whose class training saw."""
    data, table = sets.load_business(name), sets.BUSINESS[name]
    data = _sample(data, most_rows) if most_rows else data
    import catboost, lightgbm, skrub  # noqa: E401, F401, I001  # before the clock and the limit

    with threadpool_limits(1):
        if library == "MarginBoost":  # loads the kernels
            _marginboost(_sample(data, _WARMING_ROWS), table)
        started = time.perf_counter()
        fitted = FITS[library](data, table)
        seconds, found = time.perf_counter() - started, fitted.predict_proba(data.X_test)
    own = found[np.arange(len(found)), data.y_test][data.y_test >= 0]
    error = np.mean(found.argmax(axis=1) != data.y_test)
    log_loss = -np.log(np.maximum(own, 1e-15)).mean()
    claim = "{error:.2%}, {log_loss:.4f}".format(**fitted.validation) if fitted.validation else ""
    return row(f"`{name}`", library, f"{error:.2%}", f"{log_loss:.4f}", f"{seconds:.1f}", claim)


def results(names: Sequence[str], libraries: Sequence[str], most_rows: int | None = None) -> str:
    lines = [header("Set", "Library", "Test error", "Log loss", "Seconds", "`validation_`")]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in names:
            for library in libraries:
                lines.append(pool.submit(measure, name, library, most_rows).result())
                print(lines[-1], file=sys.stderr, flush=True)
    return "\n".join(lines)


def business(_: Stopwatch) -> Iterator[str]:
    """Business tables, on one thread each. Only quick-CatBoost departs from its defaults"""
    yield results(list(sets.BUSINESS), _USUAL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=sets.BUSINESS, default=list(sets.BUSINESS))
    parser.add_argument("--libraries", nargs="+", choices=FITS, default=_USUAL)
    parser.add_argument("--rows", type=int, help="train on a sample of so many rows")
    arguments = parser.parse_args()
    print(results(arguments.sets, arguments.libraries, arguments.rows))
