"""Time MarginBoost and LightGBM to 3.2% Covertype test error, on threads and on Dask workers.

An untimed fit finds the round at which each first reaches the target, and compiles our kernels.
Fits of exactly that many rounds are then timed in turn, from rows in memory to a fitted model, so
binning and data movement count. Each figure is a median.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import lightgbm
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait

from distmargin import MarginBoostClassifier

TARGET = 0.032
CORES = 2
DATA = Path(__file__).parents[1] / "jobs" / "data" / "covertype.parquet"

OURS: dict[str, Any] = {
    "max_leaf_nodes": 3000,
    "learning_rate": 0.5,
    "l2_regularization": 1.0,
    "max_features": 1.0,
    "early_stopping": False,
    "verbose": False,
}
THEIRS: dict[str, Any] = {"num_leaves": 1023, "learning_rate": 0.3, "reg_lambda": 1, "verbose": -1}


def first_round_at_target(errors: Any) -> int:
    if min(errors) > TARGET:
        raise SystemExit(f"The target was not reached: the lowest error was {min(errors):.2%}.")
    return int(np.argmax(np.asarray(errors) <= TARGET)) + 1


def race(
    title: str, fits: dict[str, Callable[[], Any]], test: tuple[Any, Any], repeats: int
) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in fits}
    models = {}
    for _ in range(repeats):
        for name, fit in fits.items():
            started = time.perf_counter()
            models[name] = fit()
            seconds[name].append(time.perf_counter() - started)
    ours = statistics.median(seconds["MarginBoost"])
    for name, model in models.items():
        error = np.mean(getattr(model, "to_local", lambda m=model: m)().predict(test[0]) != test[1])
        median, spread = (
            statistics.median(seconds[name]),
            f"{min(seconds[name]):.2f}-{max(seconds[name]):.2f}",
        )
        print(
            f"| {title} | {name} | {model.n_estimators} | {error:.2%} | {median:.2f} | {spread} "
            f"| {median / ours:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats

    frame = pd.read_parquet(DATA)
    # From zero, because LightGBM does not recode the labels of its evaluation rows.
    is_test, labels = frame.pop("test"), frame.pop("label") - 1
    X, y, test = frame[~is_test], labels[~is_test], (frame[is_test], labels[is_test])

    scout = MarginBoostClassifier(n_estimators=50, **OURS).fit(X, y, eval_set=test)
    ours = {**OURS, "n_estimators": first_round_at_target(scout.history_["validation_error"])}
    peer = lightgbm.LGBMClassifier(n_estimators=65, n_jobs=CORES, metric="multi_error", **THEIRS)
    errors = peer.fit(X, y, eval_X=test[0], eval_y=test[1]).evals_result_["valid_0"]["multi_error"]
    theirs = {**THEIRS, "n_estimators": first_round_at_target(errors)}

    print("| Cores | Library | Rounds | Test error | Seconds | Range | Times ours |")
    print("|---|---|---|---|---|---|---|")
    local: dict[str, Callable[[], Any]] = {
        "MarginBoost": lambda: MarginBoostClassifier(n_jobs=CORES, **ours).fit(X, y),
        "LightGBM": lambda: lightgbm.LGBMClassifier(n_jobs=CORES, **theirs).fit(X, y),
    }
    race(f"{CORES} threads", local, test, repeats)

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=CORES, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        # One partition on each worker, or LightGBM may train on only one of them.
        halves = np.array_split(np.arange(len(X)), CORES)
        placed = [
            client.scatter([X.iloc[rows], y.iloc[rows]], workers=[worker])
            for rows, worker in zip(halves, client.nthreads(), strict=True)
        ]
        rows, classes = client.persist(
            [dd.from_delayed(list(each)) for each in zip(*placed, strict=True)]
        )
        wait([rows, classes])
        distributed: dict[str, Callable[[], Any]] = {
            "MarginBoost": lambda: MarginBoostClassifier(**ours).fit(rows, classes),
            "lightgbm.dask": lambda: lightgbm.DaskLGBMClassifier(**theirs).fit(rows, classes),
        }
        # Both libraries load on the workers before the clock starts.
        MarginBoostClassifier(**{**ours, "n_estimators": 2}).fit(rows, classes)
        client.run(lambda: __import__("lightgbm").__version__)
        race(f"{CORES} workers", distributed, test, repeats)


if __name__ == "__main__":
    main()
