"""Kill workers during fits: at random in many small ones, or half-way through a Covertype one.

Exits with an error if a fit hangs, fails or gives a wrong model. Workers are forked with distmargin
imported, so that a restart is short. The seed fixes each fit's data, victims and delays.

Every other fit streams: its partitions are slow to read and are spilled at once, so that about half
of its kills fall while they are read.
"""

import argparse
import collections
import contextlib
import functools
import logging
import multiprocessing
import os
import signal
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from multiprocessing import forkserver
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

import distmargin

DATA = Path(__file__).parents[1] / "jobs" / "data" / "covertype.parquet"
HANG_SECONDS = 120
SETUP_SECONDS = 0.3  # about what a small fit takes before its first round
READ_SECONDS = 0.2  # for each partition of a fit that streams
STREAMED_PARTITIONS = 12

TREES: dict[str, Any] = {"max_leaf_nodes": 12, "subsample": 0.8, "early_stopping": True}
MODELS = {
    "MarginBoost": distmargin.MarginBoostClassifier(n_estimators=12, **TREES),
    "GentleBoost": distmargin.GentleBoostClassifier(n_estimators=4, **TREES),
    "AdaBoost.ME": distmargin.AdaBoostMEClassifier(n_estimators=12, **TREES),
    "AdaBoost.ML": distmargin.AdaBoostMLClassifier(n_estimators=8, **TREES),
    "AdaBoost.MH": distmargin.AdaBoostMHClassifier(n_estimators=4, **TREES),
    "SVM, Newton": distmargin.LinearMultiSVC(solver="newton", tol=1e-4),
    "SVM, descent": distmargin.LinearMultiSVC(solver="bcd", C=0.01),
}


class Hang(BaseException):
    """Not an Exception, so that nothing on the way can take it for its own."""


class Recoveries(logging.Handler):
    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += 1


@contextlib.contextmanager
def forked_workers(count: int) -> Iterator[Client]:
    estimators = [f"distmargin.estimators.{name}" for name in ("boosters", "linear_svm")]
    multiprocessing.set_forkserver_preload(
        ["dask.dataframe", "distmargin.engines.dask.rank", "sklearn.datasets", *estimators]
    )
    forkserver.ensure_running()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        LocalCluster(n_workers=count, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def kill(client: Client, victim: int, while_loading: list[bool] | None = None) -> None:
    """Kill one of this cluster's workers, unless it is still restarting."""
    nanny = client.cluster.workers[victim]
    if nanny.worker_address in client.cluster.scheduler.workers and (pid := nanny.pid):
        if while_loading is not None:
            keys = [str(key) for key in list(client.cluster.scheduler.tasks)]
            is_loading = keys and not any(key.startswith("distmargin-rank") for key in keys)
            while_loading.append(bool(is_loading))
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def read_slowly(X: Any, y: Any) -> Any:
    time.sleep(READ_SECONDS)
    return np.column_stack([X, y])


def streamed(X: Any, y: Any) -> tuple[Any, Any]:
    """Features and labels that come from one slow source."""
    blocks = []
    for rows in np.array_split(np.arange(len(y)), STREAMED_PARTITIONS):
        block = dask.delayed(functools.partial(read_slowly, X[rows], y[rows]))()
        blocks.append(da.from_delayed(block, (len(rows), X.shape[1] + 1), float))
    whole = da.concatenate(blocks)
    return whole[:, :-1], whole[:, -1].astype(int)


def is_same(model: Any, expected: Any, X: Any) -> bool:
    rounds = model.history_["round"].tolist()
    if rounds != list(range(1, len(rounds) + 1)):
        return False
    if isinstance(model, distmargin.LinearMultiSVC):
        distance = abs(model.objective_ / expected.objective_ - 1)
        return bool(model.duality_gap_ <= model.tol and distance <= model.tol / (1 - model.tol))
    return len(rounds) == len(expected.history_) and np.array_equal(
        model.decision_function(X), expected.decision_function(X)
    )


def chaos(n_fits: int, seed: int) -> bool:
    def give_up(*_: object) -> None:
        raise Hang

    warnings.simplefilter("ignore", ConvergenceWarning)  # the trees are small on purpose
    signal.signal(signal.SIGALRM, give_up)
    random, n_workers = np.random.default_rng(seed), 3
    logging.getLogger("distmargin").addHandler(recoveries := Recoveries())
    tallies: dict[str, collections.Counter[str]] = {name: collections.Counter() for name in MODELS}
    slowest = dict.fromkeys(MODELS, 0.0)

    def problem(number: int) -> tuple[Any, Any, Any]:
        X, y = make_classification(1500, 8, n_informative=5, n_classes=3, random_state=number)
        return X, y, da.from_array(X, chunks=(int(random.integers(150, 500)), -1))

    with dask.config.set({"distmargin.spill-after": 0}), contextlib.ExitStack() as cluster:
        client = cluster.enter_context(forked_workers(n_workers))
        usual: dict[str, float] = {}
        for number in range(n_fits):
            try:
                client.wait_for_workers(n_workers, 15)
            except TimeoutError:  # a nanny gives up on a worker that is killed as it starts
                cluster.close()
                client = cluster.enter_context(forked_workers(n_workers))
            name = list(MODELS)[number % len(MODELS)]
            X, y, lazy = problem(seed + number)
            model = MODELS[name].set_params(verbose=False)
            expected = clone(model).fit(X, y)  # which also compiles, once for all workers
            if name not in usual:
                # From its first round on, since what comes before includes the loading of kernels.
                seconds = clone(model).fit(lazy, y).history_["seconds"]
                usual[name] = SETUP_SECONDS + seconds.iloc[-1] - seconds.iloc[0]
            data, span = (lazy, y), usual[name]
            if number % 2:
                data, span = streamed(X, y), span + READ_SECONDS * STREAMED_PARTITIONS / n_workers
            # Every third fit has a second kill, which tends to fall in the recovery from the first.
            delays = np.cumsum(random.uniform(0, span, 1 + (number % 3 == 0)))
            victims = random.integers(n_workers, size=len(delays)).tolist()
            while_loading: list[bool] = []
            timers = [
                threading.Timer(delay, kill, (client, victim, while_loading))
                for delay, victim in zip(delays, victims, strict=True)
            ]
            recoveries.count, started = 0, time.perf_counter()
            signal.alarm(HANG_SECONDS)
            try:
                for timer in timers:
                    timer.start()
                is_right = is_same(clone(model).fit(*data), expected, X)
                outcome = "Right" if is_right else "Wrong"
            except Hang:
                outcome = "Hung"
            except Exception:
                logging.exception("Fit %d failed", number)
                outcome = "Failed"
            signal.alarm(0)
            for timer in timers:
                timer.cancel()
            elapsed = time.perf_counter() - started
            slowest[name] = max(slowest[name], elapsed)
            note = f"{outcome.lower()} after {recoveries.count} recoveries and {elapsed:.1f} s"
            print(f"Fit {number + 1}, {name}: {note}", file=sys.stderr, flush=True)
            tallies[name].update({"Fits": 1, "Recoveries": recoveries.count, outcome: 1})
            tallies[name]["Kills while loading"] += sum(while_loading)

    columns = ["Fits", "Kills while loading", "Recoveries", "Right", "Wrong", "Failed", "Hung"]
    print(f"| Model | {' | '.join(columns)} | Slowest (s) |\n|---|{'---:|' * (len(columns) + 1)}")
    for name, tally in tallies.items():
        counts = " | ".join(str(tally[column]) for column in columns)
        print(f"| {name} | {counts} | {slowest[name]:.1f} |")
    return all(tally["Right"] == tally["Fits"] for tally in tallies.values())


def one_kill(n_rows: int | None, n_rounds: int, repeats: int) -> bool:
    frame = pd.read_parquet(DATA).query("not test").drop(columns="test")[:n_rows]
    model = distmargin.MarginBoostClassifier(n_estimators=n_rounds, subsample=1.0, verbose=False)
    clone(model).set_params(n_estimators=2).fit(frame, "label")  # compiles

    def timed(victim: int | None, at_round: int = 0) -> tuple[Any, float, float]:
        """A model, its seconds, and the seconds for which the cluster lacked a worker."""
        absence = [0.0]

        def kill_and_time() -> None:
            workers, began = client.cluster.scheduler.workers, time.perf_counter()
            before = set(workers)
            kill(client, victim or 0)
            while set(workers) <= before:
                time.sleep(0.01)
            absence[0] = time.perf_counter() - began

        def strike(progress: Any) -> None:
            if victim is not None and progress.round == at_round:
                threading.Thread(target=kill_and_time).start()

        started = time.perf_counter()
        fitted = clone(model).set_params(callbacks=[strike]).fit(lazy, "label")
        return fitted, time.perf_counter() - started, absence[0]

    with forked_workers(2) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        wait(lazy := dd.from_pandas(frame, npartitions=4).persist())
        clone(model).set_params(n_estimators=2).fit(lazy, "label")  # loads the kernels
        calm, disturbed, restarts, all_same = [], [], [], True
        for repeat in range(repeats):
            expected, seconds, _ = timed(None)
            calm.append(seconds)
            history = expected.history_
            halfway = int(history["round"][history["seconds"] >= seconds / 2].iloc[0])
            fitted, seconds, restart = timed(repeat % 2, halfway)
            disturbed.append(seconds)
            restarts.append(restart)
            all_same &= restart > 0 and is_same(fitted, expected, frame[:5000])

    before, after, restart = map(statistics.median, (calm, disturbed, restarts))
    print("| Rounds | Undisturbed (s) | With a kill (s) | Restart (s) | Added, less that | Same |")
    print(f"|{'---:|' * 5}---|")
    print(
        f"| {len(history)} | {before:.1f} | {after:.1f} | {restart:.1f} "
        f"| {(after - restart) / before - 1:.0%} | {'yes' if all_same else 'NO'} |"
    )
    return all_same


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fits", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--covertype", action="store_true", help="time one kill instead")
    parser.add_argument("--rows", type=int, help="of Covertype; by default all")
    parser.add_argument("--rounds", type=int, default=200, help="the most, on Covertype")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    passed = (
        one_kill(given.rows, given.rounds, given.repeats)
        if given.covertype
        else chaos(given.fits, given.seed)
    )
    raise SystemExit(0 if passed else "A fit hung, failed or gave another model.")


if __name__ == "__main__":
    main()
