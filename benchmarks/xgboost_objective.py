"""Time MarginObjective inside XGBoost on Covertype.

    python benchmarks/xgboost_objective.py [share | race] [--threads N]

`share` gives the part of a round that each objective takes. `race` gives the time to 3.3% test
error of the relative margin and of XGBoost's own softmax, each at the best of the same settings.
"""

import argparse
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xgboost

from distmargin._types import Array
from distmargin.losses import LOSS_NAMES
from distmargin.xgboost import MarginObjective

COVERTYPE = Path(__file__).parents[1] / "jobs" / "data" / "covertype.parquet"
N_CLASSES = 7
TARGET_ERROR = 0.033

BEST_FIRST = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 2048}
SAMPLED = {"colsample_bynode": 0.5, "min_child_weight": 0.25}
CANDIDATES: list[dict[str, Any]] = [
    {**BEST_FIRST, **SAMPLED, "eta": 0.45},
    {**BEST_FIRST, **SAMPLED, "eta": 0.7},
    {"max_depth": 26, "eta": 0.5},
    {"max_depth": 26, "colsample_bynode": 0.7, "eta": 0.35},
    {"max_depth": 26, "colsample_bynode": 0.7, "eta": 0.7},
]


class Data(NamedTuple):
    training: xgboost.DMatrix
    test: xgboost.DMatrix
    test_labels: Array


def load() -> Data:
    frame = pd.read_parquet(COVERTYPE)
    is_test, y = frame.pop("test").to_numpy(), frame.pop("label").to_numpy() - 1
    X = frame.to_numpy(np.float32)
    training = xgboost.QuantileDMatrix(X[~is_test], y[~is_test])
    return Data(training, xgboost.DMatrix(X[is_test]), y[is_test])


class Timed:
    """An objective that adds up its own time, apart from compiling its kernels."""

    def __init__(self, objective: MarginObjective, data: Data) -> None:
        objective(np.zeros((data.training.num_row(), N_CLASSES), np.float32), data.training)
        self._objective = objective
        self.seconds = 0.0

    def __call__(self, scores: Array, matrix: xgboost.DMatrix) -> tuple[Array, Array]:
        started = time.perf_counter()
        derivatives = self._objective(scores, matrix)
        self.seconds += time.perf_counter() - started
        return derivatives


def rounds(
    data: Data, params: dict[str, Any], objective: Timed | None
) -> Iterator[tuple[float, xgboost.Booster]]:
    """The booster after each round, with the seconds spent in training so far."""
    booster, seconds = xgboost.Booster(params, [data.training, data.test]), 0.0
    for number in range(1000):
        started = time.perf_counter()
        booster.update(data.training, number, objective)
        seconds += time.perf_counter() - started
        yield seconds, booster


def share_of_round(data: Data, objective: MarginObjective) -> tuple[float, float]:
    """The seconds of the objective and of a whole round, both as the mean of a few rounds."""
    timed = Timed(objective, data)
    fit = rounds(data, {**BEST_FIRST, **SAMPLED, **objective.booster_params(N_CLASSES)}, timed)
    first, _ = next(fit)  # slow, because it allocates the histograms
    timed.seconds = 0.0
    ends = [next(fit)[0] for _ in range(3)]
    return timed.seconds / len(ends), (ends[-1] - first) / len(ends)


def time_to_target(
    data: Data, params: dict[str, Any], objective: Timed | None, limit: float
) -> tuple[float, int, float]:
    """The seconds, rounds and test error on reaching the target or the time limit."""
    fit = rounds(data, params, objective)
    while True:
        seconds, booster = next(fit)
        predicted = booster.predict(data.test, output_margin=True).argmax(axis=1)
        error = float(np.mean(predicted != data.test_labels))
        if error <= TARGET_ERROR or seconds > limit:
            return seconds, booster.num_boosted_rounds(), error


def report_shares(data: Data) -> None:
    objectives = [MarginObjective(loss) for loss in LOSS_NAMES]
    objectives += [
        MarginObjective(each, "relative") for each in ("exponential", "logit", "multinomial")
    ]
    print(f"\n{'margin':<10}{'loss':<16}{'objective':>10}{'round':>10}{'share':>8}")
    for objective in objectives:
        own, whole = share_of_round(data, objective)
        print(
            f"{objective.margin:<10}{objective.loss:<16}"
            f"{own * 1e3:>7.0f} ms{whole * 1e3:>7.0f} ms{own / whole:>8.1%}",
            flush=True,
        )


def report_race(data: Data, limit: float) -> None:
    relative = MarginObjective(margin="relative")
    needs = {
        "relative": relative.booster_params(N_CLASSES),
        "softmax": {"objective": "multi:softprob", "num_class": N_CLASSES},
    }
    best: dict[str, float] = {}
    print(f"\n{'objective':<10}{'seconds':>8}{'rounds':>7}{'error':>7}{'share':>7}  settings")
    for params, name in itertools.product(CANDIDATES, needs):
        timed = Timed(relative, data) if name == "relative" else None
        # A candidate is given up once it can no longer be the best.
        allowed = best.get(name, limit)
        seconds, count, error = time_to_target(data, {**needs[name], **params}, timed, allowed)
        if error <= TARGET_ERROR:
            best[name] = min(seconds, best.get(name, seconds))
        share = f"{timed.seconds / seconds:.1%}" if timed else ""
        print(f"{name:<10}{seconds:>8.1f}{count:>7}{error:>7.2%}{share:>7}  {params}", flush=True)
    summary = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in best.items())
    print(f"\nBest time to {TARGET_ERROR:.1%}: {summary or 'none within the limit'}")
    if len(best) == 2:
        print(f"Softmax takes {best['softmax'] / best['relative']:.2f} times as long.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["share", "race"], help="default: both")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--limit", type=float, default=60, help="seconds for each candidate")
    arguments = parser.parse_args()
    xgboost.set_config(nthread=arguments.threads)
    print(f"XGBoost {xgboost.__version__}, {arguments.threads} threads")
    data = load()
    if arguments.part != "race":
        report_shares(data)
    if arguments.part != "share":
        report_race(data, arguments.limit)


if __name__ == "__main__":
    main()
