"""The race on Dask, from partitions in the workers' memory to a model on the driver."""

import contextlib
from collections.abc import Iterator
from typing import Any

import dask.dataframe as dd
import lightgbm
import numpy as np
import search
import sets
import xgboost.dask
from contenders import CONTENDERS, racer
from distributed import Client, LocalCluster, wait
from timing import Stopwatch, table

from distmargin import MarginBoostClassifier


@contextlib.contextmanager
def two_workers() -> Iterator[Any]:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        yield client


def spread(client: Any, data: sets.Split, n_workers: int) -> list[Any]:
    """X and y with one partition on each of some workers, or LightGBM may use only one of them."""
    frame = data.X.assign(label=data.y)
    shares = np.array_split(np.arange(len(frame)), n_workers)
    placed = [
        client.scatter([data.X.iloc[rows], frame["label"].iloc[rows]], workers=[worker], hash=False)
        for rows, worker in zip(shares, client.nthreads(), strict=False)
    ]
    held = client.persist([dd.from_delayed(list(each)) for each in zip(*placed, strict=True)])
    wait(held)
    return list(held)


def fit_ours(X: Any, y: Any) -> Any:
    trial = search.best("covertype", "MarginBoost")
    settings = racer(trial["rounds"], trial["settings"])
    return MarginBoostClassifier(verbose=False, **settings).fit(X, y)


def fit_lightgbm(X: Any, y: Any) -> Any:
    trial = search.best("covertype", "LightGBM")
    model = lightgbm.DaskLGBMClassifier(n_estimators=trial["rounds"], verbose=-1)
    return model.set_params(**trial["settings"]).fit(X, y).booster_


def _fit_xgboost(client: Any, X: Any, y: Any, n_classes: int) -> Any:
    trial = search.best("covertype", "XGBoost")
    parameters = {"objective": "multi:softmax", "num_class": n_classes, **trial["settings"]}
    rows = xgboost.dask.DaskQuantileDMatrix(client, X, y)
    tracker = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    return xgboost.dask.train(client, parameters, rows, trial["rounds"], coll_cfg=tracker)[
        "booster"
    ]


def workers(clock: Stopwatch) -> Iterator[str]:
    """Covertype to 3.2% test error, on two one-thread Dask workers"""
    data = sets.load("covertype")
    with two_workers() as client:
        halves, whole = spread(client, data, 2), spread(client, data, 1)
        X, y = halves
        fit_ours(X, y)  # compiles
        client.run(lambda: [__import__(name).__name__ for name in ("lightgbm", "xgboost.dask")])
        fits = clock.race(
            {
                "MarginBoost": lambda: fit_ours(X, y),
                "MarginBoost on one worker": lambda: fit_ours(*whole),
                "LightGBM": lambda: fit_lightgbm(X, y),
                "XGBoost": lambda: _fit_xgboost(client, X, y, int(data.y.max()) + 1),
            }
        )
    errors = {
        name: np.mean(CONTENDERS[name.split()[0]].predict(each.result, data.X_test) != data.y_test)
        for name, each in fits.items()
    }
    yield table(fits, errors, search.COVERTYPE_TARGET)
