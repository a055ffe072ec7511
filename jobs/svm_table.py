"""Train the nine linear SVMs on the other data sets of Table 5, and print their test accuracy.

    dask-submit --workers 2 jobs/svm_table.py --data DIR

The table is in the supplement of Dogan, Glasmachers and Igel, "A Unified View on Multi-class
Support Vector Classification". docs/svm.md says what DIR must hold. Each fit is one Dask task.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from covertype import LABEL, connect
from sklearn.datasets import load_svmlight_files
from sklearn.feature_extraction.text import TfidfTransformer

from distmargin import LinearMultiSVC

MACHINES = ("ova", "mmr", "ww", "cs", "llw", "amo", "ats", "atm", "rm")
LOG2_C = {
    "letter": (12, -10, -4, 8, 14, -12, 11, -12, -8),
    "news20_bydate": (1, 0, 1, 2, 6, 10, 6, 10, 5),
    "sector": (1, 1, 1, 2, 8, 14, 8, 14, 7),
    "usps": (-3, -11, 1, -2, 17, -4, 13, -4, 0),
    "abalone": (-9, -14, 3, -5, -5, -3, -3, -3, -5),
    "car": (1, -17, 10, 0, 19, -11, 0, -11, -1),
    "glass": (7, -3, 2, 5, 8, 9, 6, 9, 8),
    "iris": (2, -6, 1, -2, 2, -8, 3, -8, 4),
    "optdigits": (-1, -7, -2, -3, -13, -6, -12, -6, -6),
    "page_blocks": (11, -5, 13, 5, 3, 5, 4, 5, 2),
    "sat": (1, -23, 2, 5, 5, 0, -7, 0, -11),
    "segment": (-1, -10, 12, 8, 2, 14, 7, 14, 6),
    "soybean": (-2, -6, 3, 10, 22, 5, 8, 5, 9),
    "vehicle": (9, -4, 8, 7, 7, 11, 11, 11, -4),
    "wine_red": (-1, -8, -1, 2, 6, -11, -3, -11, 3),
    "wine_white": (-5, -5, 0, -2, 0, -8, 1, -8, 5),
}
# From Table 2, for the sets that come without a split.
TRAINING_ROWS = {
    "abalone": 3133,
    "car": 1209,
    "glass": 149,
    "iris": 105,
    "page_blocks": 3831,
    "segment": 1617,
    "soybean": 214,
    "vehicle": 592,
    "wine_red": 1120,
    "wine_white": 3428,
}
TEXT = ("news20_bydate", "sector")


class Split(NamedTuple):
    X: Any
    y: Any
    test_X: Any
    test_y: Any


class Result(NamedTuple):
    accuracy: float
    objective: float
    gap: float
    stopped_short: bool
    seconds: float


def read_text(folder: Path) -> Split:
    X, y, test_X, test_y = load_svmlight_files([folder / "train.svm.bz2", folder / "test.svm.bz2"])
    if folder.name == "news20_bydate":  # word counts; Sector comes weighted already
        weighting = TfidfTransformer().fit(X)
        X, test_X = weighting.transform(X), weighting.transform(test_X)
    return Split(X, y, test_X, test_y)


def read_frames(folder: Path) -> Split:
    if folder.name in TRAINING_ROWS:
        frame = pd.read_parquet(folder / "all.parquet")
        if folder.name == "car":  # Table 2 counts six features; the file lists values in order
            frame = frame.apply(lambda column: column.factorize()[0])
        order = np.random.default_rng(0).permutation(len(frame))
        train, test = (frame.iloc[rows] for rows in np.split(order, [TRAINING_ROWS[folder.name]]))
    else:
        train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    modes = train.mode().iloc[0]
    X, test_X = (part.fillna(modes).drop(columns=LABEL) for part in (train, test))
    return Split(X, train[LABEL], test_X, test[LABEL])


def fit(split: Split, machine: str, log2_c: int, is_text: bool, max_seconds: float) -> Result:
    model = LinearMultiSVC(
        machine=machine,
        C=2.0**log2_c,
        standardize=not is_text,
        fit_intercept=not is_text,
        n_jobs=1,
        verbose=False,
        callbacks=[lambda progress: progress.seconds > max_seconds],
    )
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the table shows them
        model.fit(split.X, split.y)
    seconds = time.perf_counter() - started
    accuracy = model.score(split.test_X, split.test_y)
    gap = model.duality_gap_
    return Result(accuracy, model.objective_, gap, gap > model.tol, seconds)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, type=Path, metavar="DIR")
    parser.add_argument(
        "--sets", nargs="+", choices=list(LOG2_C), metavar="NAME", help="default: all in DIR"
    )
    parser.add_argument(
        "--max-seconds", type=float, default=120, help="for each fit (default: %(default)s)"
    )
    arguments = parser.parse_args()
    present = [name for name in LOG2_C if (arguments.data / name).is_dir()]
    if not present or set(arguments.sets or ()) - set(present):
        wanted = ", ".join(name for name in arguments.sets or LOG2_C if name not in present)
        parser.error(f"{arguments.data} lacks the folders {wanted}")
    arguments.sets = arguments.sets or present
    return arguments


def main() -> None:
    arguments, client = parse_arguments(), connect()
    client.wait_for_workers(1)
    tasks = {}
    for name in arguments.sets:
        is_text = name in TEXT
        [split] = client.scatter([(read_text if is_text else read_frames)(arguments.data / name)])
        for machine, log2_c in zip(MACHINES, LOG2_C[name], strict=True):
            task = client.submit(fit, split, machine, log2_c, is_text, arguments.max_seconds)
            tasks[name, machine, log2_c] = task

    print(
        f"{'data':<14}{'machine':<8}{'log2 C':>7}{'objective':>14}{'gap':>9}{'accuracy':>10}"
        f"{'seconds':>9}"
    )
    accuracies: dict[str, list[str]] = {name: [] for name in arguments.sets}
    for (name, machine, log2_c), task in tasks.items():
        result = task.result()
        mark = "*" if result.stopped_short else " "
        accuracies[name].append(f"{100 * result.accuracy:>6.1f}{mark}")
        print(
            f"{name:<14}{machine:<8}{log2_c:>7}{result.objective:>14.7g}{result.gap:>9.1e}{mark}"
            f"{result.accuracy:>9.1%}{result.seconds:>9.1f}",
            flush=True,
        )
    print(f"\n{'accuracy, %':<14}" + "".join(f"{machine:>6} " for machine in MACHINES))
    for name, cells in accuracies.items():
        print(f"{name:<14}{''.join(cells)}")
    print("\n* stopped short of a relative duality gap of 1e-3")


if __name__ == "__main__":
    main()
