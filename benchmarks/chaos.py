"""Kill workers during fits: at random in many small ones, or half-way through a Covertype one.

Exits with an error if a fit hangs, fails or gives a wrong model. Workers are forked with their
kernels loaded, so that a restart is short. The seed fixes each fit's data, victims and moments.

A moment is drawn from the fit's own steps, its trials and rounds, because on the clock most of a
small fit goes to loading its rows. Every other fit reads lazy rows, and spills them at once.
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
from typing import Any, NamedTuple
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from chaos_fits import MODELS, N_WORKERS, TURNS, rows
from distributed import Client, LocalCluster, wait
from sklearn.base import clone

import distmargin
from distmargin.boosting.fitting.events import Round
from distmargin.boosting.tuning.trial import Measured
from distmargin.compute.jit.watch import Compiling
from distmargin.engines.dask.engine import DaskEngine
from distmargin.engines.local import LocalEngine
from distmargin.svm.solvers.solving import Solution

DATA = Path(__file__).parents[1] / "jobs" / "data" / "covertype.parquet"
HANG_SECONDS = 120
N_DATA_SETS = 4  # for each model


class Hang(BaseException):
    """Not an Exception, so that nothing on the way can take it for its own."""


class Recoveries(logging.Handler):
    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += 1


@contextlib.contextmanager
def forked_workers(count: int) -> Iterator[Client]:
    # The server finds the modules to preload only through its environment.
    paths = str(Path(__file__).parent), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    multiprocessing.set_forkserver_preload(["chaos", "distmargin.engines.dask.rank"])
    forkserver.ensure_running()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        # Or the cluster gives up a worker that happens to be down again 15 s after an earlier loss.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=count, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


class Blow(NamedTuple):
    """A rank kills its own process during one step: the work that leads to one event."""

    victim: int
    step: int
    delay: float  # into the step, as a share of the length of the one before

    def strike(self, program: Any, data: Any, collective: Any, threads: Any) -> Iterator[Any]:
        is_victim, began = collective.rank == self.victim % collective.size, time.perf_counter()
        for step, event in enumerate(program(data, collective, threads)):
            if is_victim and step == self.step:  # which was shorter than its delay
                die()
            yield event
            seconds, began = time.perf_counter() - began, time.perf_counter()
            if is_victim and step + 1 == self.step:
                threading.Timer(self.delay * seconds, die).start()


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def struck_by(blows: list[Blow]) -> Any:
    """Meanwhile, each attempt on Dask takes the next of the blows."""
    attempt, left = DaskEngine.attempt, iter(blows)

    def struck(engine: DaskEngine, program: Any) -> Any:
        blow = next(left, None)
        return attempt(engine, functools.partial(blow.strike, program) if blow else program)

    return mock.patch.object(DaskEngine, "attempt", struck)


@functools.cache
def undisturbed(name: str, seed: int) -> tuple[Any, Any, Any, dict[str, list[int]]]:
    """Rows, labels and their local model, and the steps in each phase of that fit."""
    X, y = rows(seed)
    attempt, phases = LocalEngine.attempt, collections.defaultdict(list)

    def noted(engine: LocalEngine, program: Any) -> Iterator[Any]:
        events = (each for each in attempt(engine, program) if not isinstance(each, Compiling))
        for step, event in enumerate(events):
            if isinstance(event, Measured | Round | Solution):
                phases["tuning" if isinstance(event, Measured) else "training"].append(step)
            yield event

    with mock.patch.object(LocalEngine, "attempt", noted):
        return X, y, clone(MODELS[name]).fit(X, y), phases


def partitioned(X: Any, y: Any, n_rows: int, is_streamed: bool) -> tuple[Any, Any]:
    if not is_streamed:
        return da.from_array(X, chunks=(n_rows, -1)), y
    blocks = []
    for piece in np.split(np.column_stack([X, y]), range(n_rows, len(y), n_rows)):
        block = dask.delayed(functools.partial(np.copy, piece))()  # hides the rows from Dask
        blocks.append(da.from_delayed(block, piece.shape, float))
    whole = da.concatenate(blocks)
    return whole[:, :-1], whole[:, -1].astype(int)


def is_same(model: Any, expected: Any, X: Any) -> bool:
    rounds = model.history_["round"].tolist()
    if rounds != list(range(1, len(rounds) + 1)):
        return False
    if isinstance(model, distmargin.LinearMultiSVC):
        distance = abs(model.objective_ / expected.objective_ - 1)
        return bool(model.duality_gap_ <= model.tol and distance <= model.tol / (1 - model.tol))
    scores = (getattr(each, "decision_function", each.predict)(X) for each in (model, expected))
    return len(rounds) == len(expected.history_) and np.array_equal(*scores)


def chaos(n_fits: int, seed: int) -> bool:
    def give_up(*_: object) -> None:
        raise Hang

    signal.signal(signal.SIGALRM, give_up)
    random = np.random.default_rng(seed)
    logging.getLogger("distmargin").addHandler(recoveries := Recoveries())
    tallies: dict[str, collections.Counter[str]] = {name: collections.Counter() for name in MODELS}
    slowest = dict.fromkeys(MODELS, 0.0)

    with dask.config.set({"distmargin.spill-after": 0}), forked_workers(N_WORKERS) as client:
        for number in range(n_fits):
            name = TURNS[number % len(TURNS)]
            X, y, expected, phases = undisturbed(name, seed + int(random.integers(N_DATA_SETS)))
            data = partitioned(X, y, int(random.integers(100, 200)), is_streamed=number % 2 == 1)
            phase = "tuning" if phases["tuning"] and random.random() < 2 / 3 else "training"
            # A third of the fits have a second kill, in the first steps of the recovery.
            steps = [random.choice(phases[phase]), random.integers(2)][
                : 1 + (random.random() < 1 / 3)
            ]
            blows = [
                Blow(int(random.integers(N_WORKERS)), int(step), random.random()) for step in steps
            ]
            client.wait_for_workers(N_WORKERS, HANG_SECONDS)
            recoveries.count, started = 0, time.perf_counter()
            signal.alarm(HANG_SECONDS)
            try:
                with struck_by(blows):
                    model = clone(expected).fit(*data)
                outcome = "Right" if is_same(model, expected, X) else "Wrong"
            except Hang:
                outcome = "Hung"
            except Exception:
                logging.exception("Fit %d failed", number + 1)
                outcome = "Failed"
            signal.alarm(0)
            elapsed = time.perf_counter() - started
            slowest[name] = max(slowest[name], elapsed)
            note = f"{outcome.lower()} after {recoveries.count} recoveries and {elapsed:.1f} s"
            print(f"Fit {number + 1}, {name}, {phase}: {note}", file=sys.stderr, flush=True)
            tallies[name].update({"Fits": 1, "Recoveries": recoveries.count, outcome: 1})
            tallies[name][f"Struck in {phase}"] += recoveries.count > 0

    struck = ["Struck in tuning", "Struck in training"]
    columns = ["Fits", *struck, "Recoveries", "Right", "Wrong", "Failed", "Hung"]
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
            os.kill(client.cluster.workers[victim].pid, signal.SIGKILL)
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
