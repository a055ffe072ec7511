"""The race on millions of made-up rows: seconds to the best error that any peer reaches.

Every recipe runs until its error on validation rows has levelled off. The target is the peers'
lowest, plus one standard error. Each library's quickest recipe is then timed and tested.
"""

import argparse
import cProfile
import math
import multiprocessing
import pstats
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sets
from contenders import CONTENDERS, Settings
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import Stopwatch, header, row

_OURS, _THREADS, _MOST_ROUNDS = "MarginBoost", 2, 10_000
_HELD_OUT_SHARE = 1 / 40  # for validation, and as many again for the test
_TEACHING_ROWS, _BLOCK_ROWS = 200_000, 2**16
_FEWEST_ROUNDS = 12


class Shape(NamedTuple):
    n_rows: int
    n_components: int | None  # of the USPS digits, odd against even; or else Covertype's columns
    noise: float  # of a measured column's deviation
    leaves: tuple[int, ...]


SHAPES = {
    "covertype": Shape(8_000_000, None, 0.2, (255, 2047)),
    "narrow": Shape(8_000_000, 28, 1.0, (255, 2047)),
    "wide": Shape(2_000_000, 200, 1.0, (63, 511)),
}


class Recipe(NamedTuple):
    name: str
    library: str
    settings: Settings


def _recipes(leaves: int, rate: float) -> list[Recipe]:
    ours = {"max_leaf_nodes": leaves, "learning_rate": rate, "derived_features": False}
    both = {"learning_rate": rate, "max_delta_step": 2, "reg_lambda": 1}
    lightgbm = {**both, "num_leaves": leaves, "force_row_wise": True}
    xgboost = {**both, "max_leaves": leaves, "max_depth": 0, "grow_policy": "lossguide"}
    return [
        *(Recipe(_OURS, _OURS, {**ours, "subsample": share}) for share in (0.15, 0.5)),
        Recipe("LightGBM", "LightGBM", lightgbm),
        Recipe("LightGBM, quantized", "LightGBM", {**lightgbm, "use_quantized_grad": True}),
        Recipe("XGBoost", "XGBoost", xgboost),
    ]


def _write_rows(shape: Shape, n_rows: int, folder: Path) -> None:
    """Real rows with noise, whose labels a network draws, so that no tree learns them by heart."""
    real, random = (
        sets.load("usps" if shape.n_components else "covertype"),
        np.random.default_rng(0),
    )
    seeds, classes = real.X.to_numpy(np.float32), real.y
    if shape.n_components:
        seeds, classes = PCA(shape.n_components, random_state=0).fit_transform(seeds), classes % 2
    is_measured = np.array([len(np.unique(column)) > 10 for column in seeds.T])
    spread = shape.noise * seeds.std(axis=0) * is_measured

    def draw(count: int) -> tuple[Any, Any]:
        chosen = random.integers(len(seeds), size=count)
        noise = random.standard_normal((count, len(spread)), np.float32)
        return seeds[chosen] + noise * spread, classes[chosen]

    network = MLPClassifier((128, 64), early_stopping=True, n_iter_no_change=3, random_state=0)
    teacher = make_pipeline(StandardScaler(), network).fit(*draw(min(_TEACHING_ROWS, n_rows)))
    n_held_out = math.ceil(n_rows * _HELD_OUT_SHARE)
    for side, count in (("train", n_rows), ("validation", n_held_out), ("test", n_held_out)):
        X, y = np.empty((count, len(spread)), np.float32), np.empty(count, np.int32)
        for start in range(0, count, _BLOCK_ROWS):
            X[start : start + _BLOCK_ROWS] = block = draw(min(_BLOCK_ROWS, count - start))[0]
            below = teacher.predict_proba(block).cumsum(axis=1)[:, :-1]
            y[start : start + _BLOCK_ROWS] = (random.random((len(block), 1)) > below).sum(axis=1)
        np.savez(folder / side, X=X, y=y)


def _load(folder: Path, side: str, recipe: Recipe) -> sets.Split:
    """The training rows and one held-out side. It also loads the library's kernels."""
    train, held = np.load(folder / "train.npz"), np.load(folder / f"{side}.npz")
    data = sets.Split(train["X"], train["y"], held["X"], held["y"])
    few = data._replace(X=data.X[:100_000], y=data.y[:100_000])
    CONTENDERS[recipe.library].fit(few, recipe.settings, 2, _THREADS, lambda _: False)
    return data


def _standard_error(error: float, n_rows: int) -> float:
    return math.sqrt(error * (1 - error) / n_rows)


class Curve(NamedTuple):
    recipe: Recipe
    seconds: list[float]
    errors: list[float]

    def rounds_to(self, target: float) -> int:
        """Or to its lowest error, if that is higher."""
        enough = max(target, min(self.errors))
        return next(n for n, error in enumerate(self.errors, 1) if error <= enough)

    def rank(self, target: float) -> tuple[float, float]:
        return max(target, min(self.errors)), self.seconds[self.rounds_to(target) - 1]


def _explore(folder: Path, recipe: Recipe) -> Curve:
    """Until the last third of the rounds has gained under half a standard error."""
    data, curve = _load(folder, "validation", recipe), Curve(recipe, [], [])
    started = time.perf_counter()

    def observe(error: Any) -> bool:
        curve.seconds.append(time.perf_counter() - started)
        curve.errors.append(float(error))
        if (n_rounds := len(curve.errors)) < _FEWEST_ROUNDS:
            return False
        gain = min(curve.errors[: 2 * n_rounds // 3]) - min(curve.errors)
        return gain <= _standard_error(error, len(data.y_test)) / 2

    CONTENDERS[recipe.library].fit(data, recipe.settings, _MOST_ROUNDS, _THREADS, observe, True)
    return curve


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _time(folder: Path, recipe: Recipe, rounds: int) -> tuple[float, float, float]:
    """The seconds, the test error, and the peak bytes a row beyond the input."""
    data, contender = _load(folder, "test", recipe), CONTENDERS[recipe.library]
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, started = _resident_bytes("VmRSS"), time.perf_counter()
    model = contender.fit(data, recipe.settings, rounds, _THREADS, lambda _: False)
    seconds, peak = time.perf_counter() - started, _resident_bytes("VmHWM") - before
    error = float(np.mean(contender.predict(model, data.X_test) != data.y_test))
    return seconds, error, peak / len(data.y)


def _profile(folder: Path, recipe: Recipe, rounds: int) -> str:
    """On one thread, which is all that the profiler sees."""
    data, profile = _load(folder, "test", recipe), cProfile.Profile()
    profile.runcall(CONTENDERS[_OURS].fit, data, recipe.settings, rounds, 1, lambda _: False)
    stats: Any = pstats.Stats(profile)
    shares = [(own / stats.total_tt, name) for (*_, name), (_, _, own, *_) in stats.stats.items()]
    return "; ".join(f"`{name}` {share:.0%}" for share, name in sorted(shares, reverse=True)[:10])


def _bandwidth() -> float:
    """The bytes that one thread reads and writes in a second."""
    source, target = np.ones((2, 2**28), np.uint8)
    copies = Stopwatch(5, math.inf).race({"copy": lambda: np.copyto(target, source)})
    return 2 * source.nbytes / copies["copy"].median


def _apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that no run inherits another's memory or threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def _race(shape: Shape, n_rows: int, folder: Path, clock: Stopwatch) -> Iterator[str]:
    _write_rows(shape, n_rows, folder)
    recipes = [each for n in shape.leaves for rate in (0.2, 0.5) for each in _recipes(n, rate)]
    curves = [_apart(_explore, folder, recipe) for recipe in recipes]
    lowest = min(min(each.errors) for each in curves if each.recipe.library != _OURS)
    target = lowest + _standard_error(lowest, math.ceil(n_rows * _HELD_OUT_SHARE))
    best = {
        name: min((c for c in curves if c.recipe.name == name), key=lambda c: c.rank(target))
        for name in dict.fromkeys(recipe.name for recipe in recipes)
    }
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in best}
    for _ in range(clock.repeats):
        for name, curve in best.items():
            if sum(seconds for seconds, *_ in runs[name]) < clock.patience:
                runs[name].append(_apart(_time, folder, curve.recipe, curve.rounds_to(target)))

    titles = "Test error", "Rounds", "Seconds", "Times ours", "Peak bytes a row", "Settings"
    lines, ours = [header("Library", *titles)], np.median(runs[_OURS], axis=0)[0]
    for name, curve in best.items():
        seconds, error, n_bytes = np.median(runs[name], axis=0)
        bound = "over " if min(curve.errors) > target else ""
        cells = f"{error:.2%}", curve.rounds_to(target), f"{bound}{seconds:.3g}"
        settings = ", ".join(f"{key}={value}" for key, value in curve.recipe.settings.items())
        lines.append(row(name, *cells, f"{seconds / ours:.1f}", f"{n_bytes:.0f}", settings))
    yield f"The target is a validation error of {target:.2%}."
    yield "\n".join(lines)
    yield "Our time: " + _apart(_profile, folder, best[_OURS].recipe, best[_OURS].rounds_to(target))


def large(clock: Stopwatch, size: float = 1, shapes: tuple[str, ...] = (*SHAPES,)) -> Iterator[str]:
    """Millions of rows, on two threads"""
    yield f"One thread copies {_bandwidth() / 1e9:.0f} GB a second, reads and writes together."
    for name in shapes:
        n_rows = round(SHAPES[name].n_rows * size)
        yield f"### {name}, {n_rows:,} rows"
        with tempfile.TemporaryDirectory() as folder:
            yield from _race(SHAPES[name], n_rows, Path(folder), clock)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="a factor on the numbers of rows")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    for text in large(Stopwatch(arguments.repeats, math.inf), arguments.size, arguments.shapes):
        print(text, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
