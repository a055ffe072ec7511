"""Time Crammer-Singer on Sector (sparse, 105 classes), on 2 threads, beside LIBLINEAR.

LIBLINEAR has no duality gap to stop on, so its tolerance is tightened until its objective is as
low as ours. DISTMARGIN_DATA names the folder that holds `sector`.
"""

import os
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_files
from sklearn.svm import LinearSVC

from distmargin import LinearMultiSVC

C = 4.0
REPEATS = 3
TOLERANCES = (0.05, 0.02, 0.01, 0.005, 0.001)


def objective(coef: Any, X: Any, y: Any) -> float:
    scores, own = X @ coef.T, (np.arange(len(y)), np.unique(y, return_inverse=True)[1])
    violations = 1 - (scores[own][:, None] - scores) / 2
    violations[own] = 0
    return float((coef**2).sum() / 2 + C * violations.max(axis=1).sum())


def median_seconds(model: Any, X: Any, y: Any) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> None:
    if "DISTMARGIN_DATA" not in os.environ:
        raise SystemExit("Set DISTMARGIN_DATA to the folder that holds sector.")
    folder = Path(os.environ["DISTMARGIN_DATA"], "sector")
    X, y, test_X, test_y = load_svmlight_files([folder / "train.svm.bz2", folder / "test.svm.bz2"])
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # for LIBLINEAR

    model = LinearMultiSVC(machine="cs", C=C, fit_intercept=False, n_jobs=2, verbose=False)
    model.fit(X, y)  # compiles
    ours, target = median_seconds(model, X, y), objective(model.coef_, X, y)
    print("| Solver | Objective | Accuracy | Seconds | Ratio |")
    print(
        f"| LinearMultiSVC, gap {model.duality_gap_:.1e} | {target:.1f} "
        f"| {model.score(test_X, test_y):.1%} | {ours:.2f} | 1.0 |"
    )
    for tol in TOLERANCES:
        # Our margin has a half in it: LIBLINEAR's C is a quarter, and its coefficients a half.
        peer = LinearSVC(
            C=C / 4, multi_class="crammer_singer", fit_intercept=False, tol=tol, random_state=0
        )
        seconds, reached = median_seconds(peer, X, y), objective(2 * peer.coef_, X, y)
        print(
            f"| LIBLINEAR, tol {tol} | {reached:.1f} | {peer.score(test_X, test_y):.1%} "
            f"| {seconds:.2f} | {seconds / ours:.1f} |",
            flush=True,
        )
        if reached <= target:
            break


if __name__ == "__main__":
    main()
