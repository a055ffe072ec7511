"""The race on every shape of data: seconds to the best error that any peer reaches.

Each library has two fixed recipes, and each run has a process of its own. The target is the lowest
test error of any peer's round within the budget, plus one standard error.
"""

import argparse
import json
import math
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sets
from timing import Stopwatch, header, row

_RUNNER = Path(__file__).with_name("arena_runner.py")
# Where `.ci/versions newest` installs the newest XGBoost, which needs a later Python.
_NEWER_PYTHON = Path(__file__).parents[1] / "build" / "newest" / "venv" / "bin" / "python"
_OURS = "MarginBoost"
_WIDE, _FEW_BINS = 128, 15  # dense columns, and their bins

_SMALL_TREES = {"max_leaf_nodes": 64, "max_features": 0.6, "derived_features": False}
_LIGHTGBM = {"max_delta_step": 2, "reg_lambda": 1, "feature_fraction_bynode": 0.5}
_XGBOOST = {"max_delta_step": 2, "colsample_bynode": 0.5}
_LARGE_XGBOOST = {**_XGBOOST, "max_depth": 12, "eta": 0.2}
_VECTORS = {"multi_strategy": "multi_output_tree"}


class Recipe(NamedTuple):
    name: str
    library: str
    rounds: int
    settings: dict[str, Any]

    def for_wide_rows(self) -> "Recipe":
        """Few bins are far quicker there, so each library's first recipe has them."""
        if self is not next(each for each in RECIPES if each.name == self.name):
            return self
        name = "max_bins" if self.name == _OURS else "max_bin"
        return self._replace(settings={**self.settings, name: _FEW_BINS})


RECIPES = [
    Recipe(_OURS, "marginboost", 1000, {**_SMALL_TREES, "learning_rate": 0.3, "subsample": 0.5}),
    Recipe(_OURS, "marginboost", 1000, {"learning_rate": 0.2, "subsample": 0.5}),
    Recipe("LightGBM", "lightgbm", 300, _LIGHTGBM),
    Recipe(
        "LightGBM",
        "lightgbm",
        200,
        {**_LIGHTGBM, "num_leaves": 255, "learning_rate": 0.2, "min_data_in_leaf": 5},
    ),
    Recipe("XGBoost", "xgboost", 300, _XGBOOST),
    Recipe("XGBoost", "xgboost", 200, _LARGE_XGBOOST),
    Recipe("XGBoost's vector leaves", "xgboost", 300, {**_XGBOOST, **_VECTORS}),
    Recipe("XGBoost's vector leaves", "xgboost", 200, {**_LARGE_XGBOOST, **_VECTORS}),
]


class Terms(NamedTuple):
    budget: float = 15  # seconds of each run
    threads: int = 1  # of each run
    side_by_side: int = 2  # sets


class Run(NamedTuple):
    name: str
    seconds: list[float]
    errors: list[float]

    def seconds_to(self, target: float) -> float:
        reached = (s for s, error in zip(self.seconds, self.errors, strict=True) if error <= target)
        return next(reached, math.inf)


class Result(NamedTuple):
    name: str
    n_classes: int
    target: float
    runs: list[Run]

    def fastest(self, ours: bool) -> Run:
        own = [run for run in self.runs if (run.name == _OURS) == ours]
        return min(own, key=lambda run: (run.seconds_to(self.target), min(run.errors)))

    @property
    def lead(self) -> float:
        ours, peer = (self.fastest(side).seconds_to(self.target) for side in (True, False))
        return peer / ours


def _run(recipe: Recipe, path: Path, terms: Terms, target: float = 0) -> Run | None:
    """None if it has no round to show: it ran out of memory, or took many times the budget."""
    is_newer = "multi_strategy" in recipe.settings
    job = {**recipe._asdict(), "budget": terms.budget, "threads": terms.threads, "target": target}
    command = [_NEWER_PYTHON if is_newer else sys.executable, _RUNNER, path, json.dumps(job)]
    environment = {**os.environ, "OMP_NUM_THREADS": str(terms.threads), "OPENBLAS_NUM_THREADS": "1"}
    limit = None if recipe.name == _OURS else 4 * terms.budget + 20
    try:
        done = subprocess.run(
            list(map(str, command)), env=environment, capture_output=True, timeout=limit, check=True
        )
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as error:
        if recipe.name == _OURS:
            raise
        print(
            f"{recipe.name} gave nothing: {(error.stderr or b'too slow')[-300:]!r}", file=sys.stderr
        )
        return None
    return Run(recipe.name, **json.loads(done.stdout.splitlines()[-1]))


def race(name: str, terms: Terms) -> Result:
    data = sets.load(name)
    n_classes = int(data.y.max()) + 1
    has_vectors = _NEWER_PYTHON.exists() and n_classes > 2
    is_wide = name in sets.DENSE and data.X.shape[1] >= _WIDE
    recipes = [each.for_wide_rows() if is_wide else each for each in RECIPES]
    peers = [
        r
        for r in recipes
        if r.name != _OURS and (has_vectors or "multi_strategy" not in r.settings)
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.pickle")
        path.write_bytes(pickle.dumps(tuple(data)))
        runs = [run for recipe in peers if (run := _run(recipe, path, terms))]
        best = min(min(run.errors) for run in runs)
        target = best + math.sqrt(best * (1 - best) / len(data.y_test))
        ours = [_run(recipe, path, terms, target) for recipe in recipes if recipe.name == _OURS]
    result = Result(name, n_classes, target, [*runs, *filter(None, ours)])
    print(_row(result), file=sys.stderr, flush=True)
    return result


def _row(result: Result) -> str:
    ours, peer = result.fastest(ours=True), result.fastest(ours=False)
    mine, theirs = ours.seconds_to(result.target), peer.seconds_to(result.target)
    cells = f"`{result.name}`", result.n_classes, f"{result.target:.2%}", peer.name, f"{theirs:.3g}"
    if math.isinf(mine):
        return row(*cells, f"Not reached: {min(ours.errors):.2%}", "Lost")
    return row(*cells, f"{mine:.3g}", f"{result.lead:.1f}")


def races(names: list[str], terms: Terms) -> Iterator[str]:
    with ThreadPoolExecutor(terms.side_by_side) as pool:
        results = list(pool.map(lambda name: race(name, terms), names))
    titles = "Set", "Classes", "Target", "Fastest peer", "Its seconds", "Ours", "Times sooner"
    yield "\n".join([header(*titles), *map(_row, sorted(results, key=lambda each: -each.lead))])
    if leads := [each.lead for each in results if each.n_classes > 2 and each.name in sets.DENSE]:
        yield (
            f"On {len(leads)} dense sets with more than two classes, the median lead is "
            f"{statistics.median(leads):.1f} times, and the least is {np.min(leads):.1f}."
        )


def arena(_: Stopwatch) -> Iterator[str]:
    """The arena: seconds to the best peer's error, on one thread each"""
    return races([*sets.SPARSE, *sets.DENSE], Terms())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=[*sets.DENSE, *sets.SPARSE], metavar="SET")
    for field, default in Terms._field_defaults.items():
        parser.add_argument(f"--{field.replace('_', '-')}", type=int, default=default)
    arguments = vars(parser.parse_args())
    print(*races(arguments.pop("sets"), Terms(**arguments)), sep="\n\n")
