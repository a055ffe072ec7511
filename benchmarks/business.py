"""Business tables as they are: a default MarginBoost, against peers that are told about the text.

Each fit has one thread and a process of its own, and runs to its end.
"""

import argparse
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


class Fitted(NamedTuple):
    predict_proba: Callable[[Any], Any]
    validation: dict[str, Any] | None = None


def _marginboost(X: Any, y: Any, table: sets.Business) -> Fitted:
    from distmargin import MarginBoostClassifier

    model = MarginBoostClassifier(n_jobs=1, verbose=False)
    model.fit(X, y, groups=table.groups, times=table.times)
    return Fitted(model.predict_proba, model.validation_)


def _catboost(X: Any, y: Any, table: sets.Business) -> Fitted:
    from catboost import CatBoostClassifier

    dates = list(X.select_dtypes("datetime"))
    strings = list(X.select_dtypes(exclude=["number", "datetime"]))

    def prepared(rows: Any) -> Any:  # it takes no missing string, and no timestamp
        filled = {name: rows[name].astype(object).fillna("") for name in strings}
        days = {name: (rows[name] - pd.Timestamp(0)) / pd.Timedelta(days=1) for name in dates}
        return rows.assign(**filled, **days)

    categories = [name for name in strings if name not in table.texts]
    model = CatBoostClassifier(thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(prepared(X), y, cat_features=categories, text_features=list(table.texts))
    return Fitted(lambda rows: model.predict_proba(prepared(rows), thread_count=1))


def _lightgbm(X: Any, y: Any, _: sets.Business) -> Fitted:
    from lightgbm import LGBMClassifier
    from skrub import TableVectorizer

    # As arrays, since LightGBM refuses some of the characters in the new columns' names.
    vectorizer, model = TableVectorizer(), LGBMClassifier(n_jobs=1, verbose=-1)
    model.fit(vectorizer.fit_transform(X).to_numpy(), y)
    return Fitted(lambda rows: model.predict_proba(vectorizer.transform(rows).to_numpy()))


FITS = {"MarginBoost": _marginboost, "CatBoost": _catboost, "LightGBM": _lightgbm}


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
            _marginboost(*_sample(data, _WARMING_ROWS)[:2], table)
        started = time.perf_counter()
        fitted = FITS[library](data.X, data.y, table)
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
    """Business tables, with defaults and one thread each. LightGBM has skrub's TableVectorizer"""
    yield results(list(sets.BUSINESS), list(FITS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=sets.BUSINESS, default=list(sets.BUSINESS))
    parser.add_argument("--libraries", nargs="+", choices=FITS, default=list(FITS))
    parser.add_argument("--rows", type=int, help="train on a sample of so many rows")
    arguments = parser.parse_args()
    print(results(arguments.sets, arguments.libraries, arguments.rows))
