"""Fit on Covertype and on ten times as many rows, and compare time and memory.

Copies of the training rows get jitter on their ten measurements and go to Parquet files, which two
one-thread workers, and then one, read for themselves. Each size and layout has a new driver and
workers, so that no peak of memory hides another. Memory is the first fit's, from Linux's /proc.
"""

import argparse
import ctypes
import multiprocessing
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client, LocalCluster, wait
from timing import header

from distmargin import LinearMultiSVC, MarginBoostClassifier

DATA = Path(__file__).parents[1] / "jobs" / "data" / "covertype.parquet"
JITTER = 0.02  # of a column's deviation
FILES_PER_COPY = 2


class Measurement(NamedTuple):
    rows: int
    rounds: int
    seconds: float
    worker_bytes: int  # the workers' peaks beyond the loaded input, summed
    driver_bytes: int  # its peak, input and imports included


def write_copies(folder: Path, n_copies: int, n_rows: int | None) -> list[Path]:
    frame = pd.read_parquet(DATA)
    frame = frame[~frame.pop("test")][:n_rows]
    measured = [name for name in frame if frame[name].nunique() > 10]
    values, random = frame[measured].to_numpy(np.float32), np.random.default_rng(0)
    files = []
    for copy in range(n_copies):
        noise = random.standard_normal(values.shape, np.float32) * JITTER * values.std(axis=0)
        frame[measured] = values + noise
        for part in range(FILES_PER_COPY):
            files.append(folder / f"{copy}-{part}.parquet")
            frame[part::FILES_PER_COPY].to_parquet(files[-1], index=False)
    return files


def resident(field: str = "VmHWM") -> int:
    """This process's peak, or with "VmRSS" what it holds now."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reset_peak() -> int:
    """Give freed memory back, or a fit could reuse it unseen. Returns what is still held."""
    pa.default_memory_pool().release_unused()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return resident("VmRSS")


def measure(model: Any, files: list[Path], repeats: int, n_workers: int) -> Measurement:
    cluster = LocalCluster(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        frame = dd.from_map(pd.read_parquet, files).persist()
        wait(frame)
        model.fit(frame.sample(frac=0.1 / len(files), random_state=0), "label")  # loads the kernels
        before = sum(client.run(reset_peak).values())
        seconds = []
        for _ in range(repeats):
            started = time.perf_counter()
            model.fit(frame, "label")
            seconds.append(time.perf_counter() - started)
            if len(seconds) == 1:
                peaks = sum(client.run(resident).values()) - before, resident()
        return Measurement(len(frame), len(model.history_), statistics.median(seconds), *peaks)


def measure_afresh(*arguments: Any) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:
        return driver.submit(measure, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--times", type=int, default=10, help="the copies in the larger set")
    parser.add_argument("--rows", type=int, help="in a copy; the default is all 406,707")
    parser.add_argument("--rounds", type=int, default=20, help="of MarginBoost")
    parser.add_argument("--repeats", type=int, default=3, help="of each fit")
    parser.add_argument("--only", help="one model's name")
    arguments = parser.parse_args()
    models = {
        "MarginBoost": MarginBoostClassifier(
            n_estimators=arguments.rounds, max_leaf_nodes=3000, early_stopping=True, verbose=False
        ),
        "LinearMultiSVC": LinearMultiSVC(standardize=True, verbose=False),
    }

    times = "Seconds", "Times as long", "Times faster than one worker"
    print(header("Model", "Rows", "Rounds", *times, "Workers' bytes a row", "Driver's MB"))
    with tempfile.TemporaryDirectory() as folder:
        files = write_copies(Path(folder), arguments.times, arguments.rows)
        for name in [arguments.only] if arguments.only else models:
            results = []
            for chosen in files[:FILES_PER_COPY], files:
                two, one = (
                    measure_afresh(models[name], chosen, arguments.repeats, n_workers)
                    for n_workers in (2, 1)
                )
                results.append(two)
                rows, rounds, seconds, worker_bytes, driver_bytes = two
                print(
                    f"| {name} | {rows:,} | {rounds} | {seconds:.1f} "
                    f"| {seconds / results[0].seconds:.1f} | {one.seconds / seconds:.1f} "
                    f"| {worker_bytes / rows:.0f} | {driver_bytes / 1e6:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
