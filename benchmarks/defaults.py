"""MarginBoost with no arguments, against three libraries with none and a careful LightGBM.

Each fit has one thread and a process of its own. A peer is cut short after some seconds.
"""

import argparse
import math
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import sets
from threadpoolctl import threadpool_limits
from timing import Stopwatch, header, row

_CAP, _CAREFUL_CAP = 20, 100  # seconds
_SIDE_BY_SIDE = 2
CAREFUL = {
    **{"learning_rate": 0.05, "num_leaves": 50, "subsample": 0.75, "subsample_freq": 1},
    **{"feature_fraction_bynode": 0.5, "max_delta_step": 2},
}

Predict = Callable[[Any], Any]  # from rows to probabilities


class Clock:
    def __init__(self, cap: float) -> None:
        self._cap, self._started = cap, time.perf_counter()
        self.was_cut = False

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def is_up(self) -> bool:
        self.was_cut = self.seconds > self._cap
        return self.was_cut


def _marginboost(X: Any, y: Any, _: Clock) -> Predict:
    from distmargin import MarginBoostClassifier

    return MarginBoostClassifier(n_jobs=1, verbose=False).fit(X, y).predict_proba


def _lightgbm(X: Any, y: Any, clock: Clock, is_careful: bool = False) -> Predict:
    import lightgbm

    def cut(state: Any) -> None:
        if clock.is_up():
            raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

    task = (
        {"objective": "multiclass", "num_class": y.max() + 1}
        if y.max() > 1
        else {"objective": "binary"}
    )
    parameters = {**task, "num_threads": 1, "verbose": -1}
    if is_careful:
        held = sets.drawn(len(y), 0.1, seed=0)
        rows = lightgbm.Dataset(X[~held], y[~held])
        booster = lightgbm.train(
            {**parameters, **CAREFUL},
            rows,
            1000,
            [rows.create_valid(X[held], y[held])],
            callbacks=[cut, lightgbm.early_stopping(50, verbose=False)],
        )
    else:
        booster = lightgbm.train(parameters, lightgbm.Dataset(X, y), 100, callbacks=[cut])

    def predict(rows: Any) -> Any:
        found = booster.predict(rows, num_threads=1)
        return np.column_stack([1 - found, found]) if found.ndim == 1 else found

    return predict


def _careful(X: Any, y: Any, clock: Clock) -> Predict:
    return _lightgbm(X, y, clock, is_careful=True)


def _xgboost(X: Any, y: Any, clock: Clock) -> Predict:
    import xgboost

    class Cut(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            return clock.is_up()

    model = xgboost.XGBClassifier(enable_categorical=True, n_jobs=1, callbacks=[Cut()])
    return model.fit(X, y).predict_proba


def _catboost(X: Any, y: Any, clock: Clock) -> Predict:
    import catboost

    class Cut:
        def after_iteration(self, info: Any) -> bool:
            return not clock.is_up()

    names = list(X.select_dtypes("category"))

    def coded(rows: Any) -> Any:  # it takes no missing category
        return rows.assign(**{name: rows[name].cat.codes for name in names})

    model = catboost.CatBoostClassifier(thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(coded(X), y, cat_features=names, callbacks=[Cut()])
    return lambda rows: model.predict_proba(coded(rows), thread_count=1)


FITS: dict[str, Callable[[Any, Any, Clock], Predict]] = {
    "MarginBoost": _marginboost,
    "careful": _careful,
    "LightGBM": _lightgbm,
    "XGBoost": _xgboost,
    "CatBoost": _catboost,
}
# Its histograms of so many classes and columns would not fit this machine's memory.
_MOST_CATBOOST_SUMS = 100_000


class Score(NamedTuple):
    error: float
    log_loss: float  # on the rows of known classes
    seconds: float
    was_cut: bool
    standard_error: float


def score(name: str, library: str) -> Score | None:
    data = sets.load(name)
    if library == "CatBoost" and (data.y.max() + 1) * data.X.shape[1] > _MOST_CATBOOST_SUMS:
        return None
    with threadpool_limits(1):
        # Imports, and our kernels, are loaded before the clock starts.
        some = sets.drawn(len(data.y), 3000 / len(data.y), seed=0)
        labels = np.unique(data.y[some], return_inverse=True)[1]
        FITS[library](data.X[some], labels if library == "MarginBoost" else labels % 2, Clock(0))
        clock = Clock(_CAREFUL_CAP if library == "careful" else _CAP)
        predict = FITS[library](data.X, data.y, clock)
        seconds, found = clock.seconds, predict(data.X_test)
    own = found[np.arange(len(found)), data.y_test][data.y_test >= 0]
    error = float(np.mean(found.argmax(axis=1) != data.y_test))
    log_loss = float(-np.log(np.maximum(own, 1e-15)).mean())
    result = Score(
        error, log_loss, seconds, clock.was_cut, math.sqrt(error * (1 - error) / len(found))
    )
    print(name, library, result, file=sys.stderr, flush=True)
    return result


def tables(names: list[str]) -> Iterator[str]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(_SIDE_BY_SIDE, context, max_tasks_per_child=1) as pool:
        futures = {name: {each: pool.submit(score, name, each) for each in FITS} for name in names}
    lines = [
        header(
            "Set",
            "Error, %",
            "Best peer's",
            "Lead, standard errors",
            "Log loss",
            "Best peer's",
            "Seconds",
            "Times sooner than careful",
        )
    ]
    leads, ratios, speeds = [], [], []
    for name in sorted(names):
        scores = {each: found for each, f in futures[name].items() if (found := f.result())}
        ours, careful = scores.pop("MarginBoost"), scores["careful"]
        scores = {each + "*" * found.was_cut: found for each, found in scores.items()}
        a, by_error = min(scores.items(), key=lambda each: each[1].error)
        b, by_loss = min(scores.items(), key=lambda each: each[1].log_loss)
        leads.append((by_error.error - ours.error) / by_error.standard_error)
        ratios.append(ours.log_loss / by_loss.log_loss)
        speeds.append(careful.seconds / ours.seconds)
        errors = f"{100 * ours.error:.2f}", f"{100 * by_error.error:.2f}, {a}", f"{leads[-1]:+.1f}"
        losses = f"{ours.log_loss:.4g}", f"{by_loss.log_loss:.4g}, {b}"
        times = f"{ours.seconds:.2g}", f"{'over ' * careful.was_cut}{speeds[-1]:.1f}"
        lines.append(row(f"`{name}`", *errors, *losses, *times))
    yield "\n".join(lines)
    yield (
        f"Of {len(names)} sets, our error is the lowest on {sum(each >= 0 for each in leads)}, and "
        f"over a standard error above the best on {sum(each < -1 for each in leads)}. Our log loss "
        f"is the lowest on {sum(each <= 1 for each in ratios)}, and over 3% above the best on "
        f"{sum(each > 1.03 for each in ratios)}. The median fit ends "
        f"{statistics.median(speeds):.1f} times sooner than the careful LightGBM's."
    )


def defaults(_: Stopwatch) -> Iterator[str]:
    """Defaults, on one thread each"""
    return tables(list(sets.DENSE))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=sets.DENSE, metavar="SET")
    print(*tables(parser.parse_args().sets), sep="\n\n")
