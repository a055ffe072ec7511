"""What more workers gain: two real ones against one, and many simulated ones."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import dask.array as da
import numpy as np
import search
import sets
import xgboost.dask
from contenders import racer
from dask_race import spread, two_workers
from distributed import wait
from simulator import LOOPBACK, Outcome, in_process, measure_costs, simulate
from sklearn.feature_extraction.text import TfidfTransformer
from timing import Stopwatch, header, row, table

from distmargin import LinearMultiSVC, MarginBoostClassifier
from distmargin.xgboost import XGBMarginClassifier

COPIES, JITTER = 10, 0.02  # of a measured column's deviation
MANY_RANKS, _ROWS_PER_RANK = (8, 32), 500_000


def jittered_copies(X: Any, y: Any, count: int = COPIES) -> tuple[Any, Any]:
    measured, random = np.flatnonzero(X.nunique() > 10), np.random.default_rng(0)
    copies = np.tile(X.to_numpy(np.float32), (count, 1))
    noise = random.standard_normal((len(copies), len(measured)), np.float32)
    copies[:, measured] += noise * JITTER * X.iloc[:, measured].std().to_numpy(np.float32)
    return copies, np.tile(y, count)


def _held(client: Any, X: Any, y: Any, n_workers: int) -> list[list[Any]]:
    """For each of some workers, the futures of its equal share of X and y."""
    cuts = np.arange(n_workers + 1) * len(y) // n_workers
    return [
        client.scatter([X[cuts[i] : cuts[i + 1]], y[cuts[i] : cuts[i + 1]]], [worker], hash=False)
        for i, worker in enumerate(sorted(client.nthreads())[:n_workers])
    ]


def _arrays(client: Any, X: Any, y: Any, shares: list[list[Any]]) -> list[Any]:
    sizes = np.diff(np.arange(len(shares) + 1) * len(y) // len(shares)).tolist()
    joined = [
        da.concatenate(
            [
                da.from_delayed(share[i], (size, *whole.shape[1:]), meta=whole[:0])
                for share, size in zip(shares, sizes, strict=True)
            ]
        )
        for i, whole in enumerate((X, y))
    ]
    wait(held := client.persist(joined))
    return list(held)


def _race_workers(make: Callable[[], Any], X: Any, y: Any, clock: Stopwatch) -> list[float]:
    """The seconds of one worker, of two, and of two that each fit half the rows alone."""
    with two_workers() as client:

        def unconnected() -> None:
            def fit(X: Any, y: Any) -> None:
                make().set_params(n_jobs=1).fit(in_process(X, y, 1), "label")

            client.gather([client.submit(fit, *half, pure=False) for half in halves])

        halves, few = _held(client, X, y, 2), (X[::16].copy(), y[::16])
        make().fit(*_arrays(client, *few, _held(client, *few, 2)))  # loads the kernels
        one, two = (_arrays(client, X, y, each) for each in (_held(client, X, y, 1), halves))
        fits = {"1": lambda: make().fit(*one), "2": lambda: make().fit(*two), "": unconnected}
        return [each.median for each in clock.race(fits).values()]


_booster = functools.partial(MarginBoostClassifier, verbose=False)
_LARGE = {"n_estimators": 20, "max_leaf_nodes": 3000, "early_stopping": True, "subsample": 1.0}


def scaling(clock: Stopwatch) -> Iterator[str]:
    """More workers for MarginBoost, real and simulated"""
    data, trial = sets.load("covertype"), search.best("covertype", "MarginBoost")
    quick = functools.partial(_booster, **racer(trial["rounds"], trial["settings"]))
    work = {
        "MarginBoost to 3.2%": (quick, (data.X.to_numpy(np.float32), data.y)),
        "MarginBoost": (functools.partial(_booster, **_LARGE), jittered_copies(data.X, data.y)),
    }
    return _gains(work, clock)


def svm_scaling(clock: Stopwatch) -> Iterator[str]:
    """More workers for a linear SVM, real and simulated"""
    make = functools.partial(LinearMultiSVC, standardize=True, verbose=False)
    return _gains({"Linear SVM": (make, jittered_copies(*sets.load("covertype")[:2]))}, clock)


def growing_rows(_: Stopwatch) -> Iterator[str]:
    """A simulated round, with as many rows on each rank"""
    X, y = jittered_copies(*sets.load("covertype")[:2], count=40)
    settings = racer(8, {"max_leaf_nodes": 3000, "derived_features": False})
    with two_workers() as client:
        costs = measure_costs(client)
    simulate(_booster(**settings), X[::64].copy(), y[::64], 2, costs)  # loads the kernels
    lines = [header("`subsample`", "One rank, ms", f"{MANY_RANKS[-1]} ranks, ms", "Times")]
    for subsample in 1.0, "auto":
        model, rounds = _booster(**{**settings, "subsample": subsample}), []
        for n_ranks in 1, MANY_RANKS[-1]:
            rows = slice(n_ranks * _ROWS_PER_RANK)
            ends = simulate(model, X[rows], y[rows], n_ranks, costs).round_ends
            rounds.append(1e3 * np.median(np.diff(ends)))
        lines.append(row(subsample, *map(round, rounds), f"{rounds[1] / rounds[0]:.2f}"))
    yield "\n".join(lines)


def _gains(work: dict[str, Any], clock: Stopwatch) -> Iterator[str]:
    """`work` has a maker of models, and its rows. The last is also run on many ranks."""
    with two_workers() as client:
        costs = measure_costs(client)
    yield (
        f"Each end of a message costs {costs.message * 1e6:.0f} µs and {costs.byte * 1e9:.2f} ns a "
        f"byte, and a fit {costs.fit:.2f} s."
    )
    real = [
        header("Model", "Rows", "One worker, s", "Two, s", "Gain", "Unconnected", "Simulated, s")
    ]
    simulated = [
        header("Model", "Ranks", "Seconds", "Gain", "A round's", "Exchanges", "Messages", "MB sent")
    ]
    paths = []
    for name, (make, (X, y)) in work.items():
        one, two, apart = _race_workers(make, X, y, clock)
        simulate(make(), X[::16].copy(), y[::16], 2, costs)  # loads the kernels
        check = simulate(make(), X, y, 2, costs, LOOPBACK).seconds
        gains = f"{one / two:.2f}", f"{one / apart:.2f}"
        real.append(row(name, f"{len(y):,}", f"{one:.3g}", f"{two:.3g}", *gains, f"{check:.3g}"))
        if name == [*work][-1]:
            outcomes = {n: simulate(make(), X, y, n, costs) for n in (1, *MANY_RANKS)}
            simulated += [row(name, n, *_cells(each, outcomes[1])) for n, each in outcomes.items()]
            paths += [f"- {name} on {n}: {_path(outcomes[n])}" for n in MANY_RANKS]
    yield "\n".join(real)
    yield "\n".join(simulated)
    yield "The critical paths' seconds, by the exchange that they lead to:\n\n" + "\n".join(paths)


def _cells(outcome: Outcome, alone: Outcome) -> list[str]:
    seconds, exchanges, messages, n_bytes, *_ = outcome
    counts = f"{exchanges:,}", f"{messages:,}", f"{n_bytes / 1e6:,.0f}"
    rounds = [np.median(np.diff(each.round_ends or [0, np.nan])) for each in (alone, outcome)]
    gains = f"{alone.seconds / seconds:.1f}", f"{rounds[0] / rounds[1]:.1f}"
    return [f"{seconds:.3g}", *gains, *counts]


def _path(outcome: Outcome) -> str:
    longest = sorted(outcome.path.items(), key=lambda each: -each[1])[:10]
    return "; ".join(f"{name} {seconds:.2f}" for name, seconds in longest)


def wide_svms(clock: Stopwatch) -> Iterator[str]:
    """Wide sparse SVMs to the default gap, on two threads and on two one-thread workers"""
    lines = [header("Data", "Threads, s", "Workers, s", "Times", "Rounds on 1, 2 and 8 ranks")]
    machines: dict[str, Any] = {
        "news20_bydate": {"machine": "ww"},
        "sector": {"machine": "cs", "C": 4.0},
    }
    for name, settings in machines.items():
        X, y, *_ = sets.load(name)
        X = TfidfTransformer().fit_transform(X) if name == "news20_bydate" else X
        make = functools.partial(LinearMultiSVC, **settings, fit_intercept=False, verbose=False)
        with two_workers() as client:
            fits: dict[str, Any] = {
                "threads": (make(n_jobs=2).fit, in_process(X, y, 1), "label"),
                "workers": (make().fit, *_arrays(client, X, y, _held(client, X, y, 2))),
            }
            rivals = {place: functools.partial(*call) for place, call in fits.items()}
            models = [fit() for fit in rivals.values()]  # loads the kernels
            local, apart = (each.median for each in clock.race(rivals).values())
        models.append(make().fit(in_process(X, y, 8), "label"))
        assert all(model.duality_gap_ <= model.tol for model in models)
        rounds = ", ".join(str(len(model.history_)) for model in models)
        lines.append(row(name, f"{local:.3g}", f"{apart:.3g}", f"{apart / local:.2f}", rounds))
    yield "\n".join(lines)


def xgboost_workers(clock: Stopwatch) -> Iterator[str]:
    """The Covertype job's XGBMarginClassifier against softmax, on two one-thread workers"""
    data, settings = sets.load("covertype"), search.best("covertype", "XGBoost")["settings"]
    softmax = {"objective": "multi:softmax", "num_class": int(data.y.max()) + 1, **settings}
    tracker = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    ours = XGBMarginClassifier(
        n_estimators=24,
        learning_rate=0.45,
        early_stopping=False,
        booster_params={"colsample_bynode": 1.0},
    )
    with two_workers() as client:
        X, y = spread(client, data, 2)
        ours.set_params(verbose=False)
        XGBMarginClassifier(n_estimators=1, early_stopping=False, verbose=False).fit(X, y)
        fits = clock.race({"XGBMarginClassifier": lambda: ours.fit(X, y)})
        target = 1 - ours.score(data.X_test, data.y_test)

        def train(rounds: int) -> Any:
            rows = xgboost.dask.DaskQuantileDMatrix(client, X, y)
            return xgboost.dask.train(client, softmax, rows, rounds, coll_cfg=tracker)["booster"]

        longest, test = train(40), xgboost.DMatrix(data.X_test)
        curve = [np.mean(longest[:n].predict(test) != data.y_test) for n in range(1, 41)]
        rounds = next((n for n, error in enumerate(curve, 1) if error <= target), len(curve))
        fits |= clock.race({"xgboost.dask": lambda: train(rounds)})
    yield table(fits, dict(zip(fits, (target, curve[rounds - 1]), strict=True)), target)
