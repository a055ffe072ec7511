"""Time the linear SVMs on Covertype, on 2 Dask workers, beside LIBLINEAR's Crammer-Singer solver.

Both get the same standardised rows, already in memory. An untimed fit compiles our kernels, and
each of our figures is a median. LIBLINEAR is stopped at a cap, which then counts as its time.
"""

import argparse
import multiprocessing
import statistics
import time
import warnings
from pathlib import Path
from typing import Any

import dask.array as da
import pandas as pd
from distributed import Client, LocalCluster, wait
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from distmargin import LinearMultiSVC

DATA = Path(__file__).parents[1] / "jobs" / "data" / "covertype.parquet"
# The machine, log2 C, and the optimum, which a separate NumPy solver certified to 1e-4.
PROBLEMS = [
    ("ova", -1, 274_938),
    ("mmr", -18, 0.953799),
    ("ww", -11, 178.455),
    ("ww", 0, 306_224),
    ("cs", 2, 1_029_690),
    ("llw", 7, 135_785_000),
    ("amo", -5, 12_416.5),
    ("ats", 5, 37_961_900),
    ("atm", -5, 12_416.5),
    ("rm", -4, 126_952),
]


def fit_liblinear(X: Any, y: Any, loaded: Any) -> None:
    loaded.set()
    LinearSVC(C=1, multi_class="crammer_singer").fit(X, y)


def time_liblinear(X: Any, y: Any, cap: float) -> float:
    """In a process of its own, because LIBLINEAR cannot be interrupted."""
    context = multiprocessing.get_context("spawn")
    loaded = context.Event()
    process = context.Process(target=fit_liblinear, args=(X, y, loaded), daemon=True)
    process.start()
    loaded.wait(60)
    started = time.perf_counter()
    process.join(cap)
    seconds = min(time.perf_counter() - started, cap)
    if process.exitcode:
        raise SystemExit("LIBLINEAR failed.")
    print(f"LIBLINEAR {'was stopped' if process.is_alive() else 'finished'} at {seconds:.0f} s\n")
    process.kill()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--solver", default="auto", choices=["auto", "bcd", "newton"])
    parser.add_argument("--cap", type=float, default=400, help="LIBLINEAR's seconds; 0 skips it")
    arguments = parser.parse_args()
    frame = pd.read_parquet(DATA)
    y, is_test = frame.pop("label").to_numpy(), frame.pop("test").to_numpy()
    X = frame.to_numpy(float)
    X = StandardScaler().fit(X[~is_test]).transform(X)
    peer = time_liblinear(X[~is_test], y[~is_test], arguments.cap) if arguments.cap else None

    warnings.filterwarnings("ignore", ".*(has collapsed|large graph)")
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        chunk = -(-int((~is_test).sum()) // 8)
        rows = client.persist([da.from_array(each[~is_test], chunk) for each in (X, y)])
        wait(rows)
        LinearMultiSVC(C=1e-3, solver=arguments.solver, verbose=False).fit(*rows)
        print("| Machine | log2 C | Above optimum | Gap | Accuracy | Rounds | Seconds | Ratio |")
        for machine, log2_c, optimum in PROBLEMS:
            model = LinearMultiSVC(
                machine=machine, C=2.0**log2_c, solver=arguments.solver, verbose=False
            )
            times = []
            for _ in range(arguments.repeats):
                started = time.perf_counter()
                model.fit(*rows)
                times.append(time.perf_counter() - started)
            seconds = statistics.median(times)
            print(
                f"| {machine} | {log2_c} | {model.objective_ / optimum - 1:.3%} "
                f"| {model.duality_gap_:.1e} | {model.score(X[is_test], y[is_test]):.1%} "
                f"| {model.n_iter_} | {seconds:.1f} | {f'{peer / seconds:.0f}' if peer else ''} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
