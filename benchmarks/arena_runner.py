"""One library's run on one set, in a process of its own: each round's seconds and test error.

It imports only that library, so that another Python can run it. The clock is the wall's, and
covers binning and training. Test rows are scored only after it has stopped.
"""

import json
import math
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

_SHORT = 0.3  # seconds

Settings = dict[str, Any]
Stop = Callable[[], bool]  # called after each round
Stages = Callable[[Any], Iterator[Any]]  # from rows to their classes after each round


def marginboost(
    X: Any, y: Any, settings: Settings, rounds: int, threads: int, stop: Stop
) -> Stages:
    from distmargin import MarginBoostClassifier

    # Trials of these would cost more than they gain in a race.
    is_small = len(y) < 10_000 and X.shape[1] <= 64
    if y.max() == 1:  # where a rate moves the margin twice as far
        settings = {**settings, "learning_rate": settings["learning_rate"] / 2}
    model = MarginBoostClassifier(
        n_estimators=rounds,
        early_stopping=False,
        category_penalty=1.0,
        ignored_features=None,
        n_jobs=threads,
        verbose=False,
        callbacks=[lambda _: stop()],
        **{"max_bins": 63 if is_small else "auto", **settings},
    )
    return model.fit(X, y).staged_predict


def lightgbm(X: Any, y: Any, settings: Settings, rounds: int, threads: int, stop: Stop) -> Stages:
    import lightgbm

    task = (
        {"objective": "multiclass", "num_class": y.max() + 1}
        if y.max() > 1
        else {"objective": "binary"}
    )
    parameters = {**task, "num_threads": threads, "verbose": -1, **settings}
    booster = lightgbm.Booster(parameters, lightgbm.Dataset(X, y, params=parameters))
    for _ in range(rounds):
        if booster.update() or stop():
            break

    def stages(rows: Any) -> Iterator[Any]:
        if hasattr(rows, "iloc"):  # once, instead of in every round
            codes = {name: rows[name].cat.codes for name in rows.select_dtypes("category")}
            rows = np.ascontiguousarray(rows.assign(**codes), np.float64)
        scores = 0
        for number in range(booster.current_iteration()):
            scores += booster.predict(rows, number, 1, raw_score=True, num_threads=threads)
            yield _classes(scores)

    return stages


def xgboost(X: Any, y: Any, settings: Settings, rounds: int, threads: int, stop: Stop) -> Stages:
    import xgboost

    task = (
        {"objective": "multi:softprob", "num_class": y.max() + 1}
        if y.max() > 1
        else {"objective": "binary:logistic"}
    )
    bins = settings.get("max_bin")
    matrix = xgboost.QuantileDMatrix(X, y, enable_categorical=True, nthread=threads, max_bin=bins)
    booster = xgboost.Booster({**task, "nthread": threads, **settings}, [matrix])
    for number in range(rounds):
        booster.update(matrix, number)
        if stop():
            break

    def stages(rows: Any) -> Iterator[Any]:
        test = xgboost.DMatrix(rows, enable_categorical=True, nthread=threads)
        for number in range(booster.num_boosted_rounds()):
            scores = booster.predict(test, output_margin=True, iteration_range=(number, number + 1))
            test.set_base_margin(scores)
            yield _classes(scores)

    return stages


def _classes(scores: Any) -> Any:
    return scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)


LIBRARIES = {each.__name__: each for each in (marginboost, lightgbm, xgboost)}


def run(data: tuple[Any, ...], job: dict[str, Any]) -> dict[str, list[float]]:
    X, y, X_test, y_test = data
    ends: list[float] = []

    def fit(rows: Any, labels: Any, rounds: int, budget: float) -> Stages:
        ends.clear()
        started = time.perf_counter()

        def stop() -> bool:
            ends.append(time.perf_counter() - started)
            return ends[-1] > budget

        return LIBRARIES[job["library"]](
            rows, labels, job["settings"], rounds, job["threads"], stop
        )

    # Imports, and our kernels, are loaded before the clock starts.
    if job["library"] == "marginboost":
        fit(X, y, 3, math.inf)
    else:
        fit(X[:200], np.arange(200) % 3, 1, math.inf)
    # With a target, ever longer fits spare the rest of the budget. Their rounds are the same.
    for budget in job["budget"] / np.array([25, 5, 1] if job.get("target") else [1]):
        stages = fit(X, y, job["rounds"], budget)
        errors = [float(np.mean(classes != y_test)) for classes in stages(X_test)]
        if min(errors) <= job.get("target", 0) or len(errors) == job["rounds"]:
            break
    seconds = ends[: len(errors)]
    # A short time is noisy, so the first rounds take the best of three runs.
    for _ in range(2 if seconds[0] < _SHORT else 0):
        fit(X, y, len(seconds), _SHORT)
        seconds[: len(ends)] = map(min, seconds, ends)
    return {"seconds": seconds, "errors": errors}


if __name__ == "__main__":
    print(json.dumps(run(pickle.loads(Path(sys.argv[1]).read_bytes()), json.loads(sys.argv[2]))))
