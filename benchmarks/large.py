"""The race on millions of made-up rows: seconds to the error at which LightGBM levels off.

Each library's settings are searched on a 32nd of the rows. It then runs on all of them, with
larger trees and penalties. LightGBM goes first, until its error on validation rows has levelled
off, and the target is its lowest plus one standard error. The others run until they reach that, or
are slower than an earlier peer. Ours are quick enough to try larger trees and samples on all rows.
"""

import argparse
import cProfile
import functools
import itertools
import math
import multiprocessing
import pstats
import re
import sys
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
_FEWEST_ROUNDS, _PROFILED_ROUNDS = 12, 50
_SIDES = "train", "validation", "test"
_SEARCHED_PART, _LARGER_TREES = 32, 4
_LEVEL = 0.01  # of the error


class Shape(NamedTuple):
    n_rows: int
    n_components: int | None  # of the USPS digits, odd against even; or else Covertype's columns
    noise: float  # of a measured column's deviation
    leaves: tuple[int, ...]  # in the search


SHAPES = {
    "covertype": Shape(8_000_000, None, 0.2, (255, 63)),
    "narrow": Shape(8_000_000, 28, 1.0, (127, 31)),
    "wide": Shape(2_000_000, 200, 1.0, (63, 15)),
}


class Recipe(NamedTuple):
    library: str
    leaves: int
    rate: float = 0.2
    bins: int = 63
    penalty: float | None = None  # ours is then "auto", which grows with the rows
    row_share: float = 1.0
    feature_share: float = 1.0
    is_quantized: bool = False

    @property
    def settings(self) -> Settings:
        if self.library == _OURS:
            return {
                "max_leaf_nodes": self.leaves,
                "learning_rate": self.rate,
                "max_bins": self.bins,
                "l2_regularization": self.penalty or "auto",
                "subsample": "auto" if self.row_share == 1 else self.row_share,
                "max_features": "auto" if self.feature_share == 1 else 1.0,
                "derived_features": False,
            }
        both = {
            "learning_rate": self.rate,
            "max_bin": self.bins,
            "subsample": self.row_share,
            "colsample_bytree": self.feature_share,
            "max_delta_step": 2,
            "reg_lambda": self.penalty,
        }
        if self.library == "XGBoost":
            return {**both, "max_leaves": self.leaves, "max_depth": 0, "grow_policy": "lossguide"}
        if self.is_quantized:  # with which a draw of the features has crashed it
            both["colsample_bytree"] = 1.0
        own = {"subsample_freq": 1, "force_row_wise": True, "use_quantized_grad": self.is_quantized}
        return {**both, **own, "num_leaves": self.leaves}

    def larger(self) -> "Recipe":
        """For all the rows."""
        penalty = self.penalty and self.penalty * _LARGER_TREES
        return self._replace(leaves=(self.leaves + 1) * _LARGER_TREES - 1, penalty=penalty)

    def neighbours(self, shape: Shape) -> list["Recipe"]:
        """Each differs in one setting. Our default already draws rows and features."""
        changes: list[dict[str, Any]] = [
            {"leaves": shape.leaves[1]},
            {"rate": self.rate / 2},
            {"rate": self.rate * 1.5},
            {"bins": 255},
            {"penalty": 100.0},
            {"row_share": 0.3},
            {"feature_share": 0.5},
        ]
        return [self._replace(**each) for each in changes]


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
    for side, count in zip(_SIDES, (n_rows, n_held_out, n_held_out), strict=True):
        X, y = np.empty((count, len(spread)), np.float32), np.empty(count, np.int32)
        for start in range(0, count, _BLOCK_ROWS):
            X[start : start + _BLOCK_ROWS] = block = draw(min(_BLOCK_ROWS, count - start))[0]
            below = teacher.predict_proba(block).cumsum(axis=1)[:, :-1]
            y[start : start + _BLOCK_ROWS] = (random.random((len(block), 1)) > below).sum(axis=1)
        np.save(folder / f"{side}.X.npy", X)
        np.save(folder / f"{side}.y.npy", y)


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


class Run(NamedTuple):
    curve: Curve
    model: Any
    n_bytes: float  # at the peak, for each row, beyond the input


def _load(folder: Path, part: int, recipe: Recipe, threads: int) -> sets.Split:
    """A part of the training rows, and the validation rows. It also loads the library's kernels."""
    X, y, *held = (
        np.load(folder / f"{side}.{name}.npy", "r") for side in _SIDES[:2] for name in "Xy"
    )
    data = sets.Split(*map(np.array, (X[: len(y) // part], y[: len(y) // part], *held)))
    few = sets.Split(*(each[:50_000] for each in data))
    CONTENDERS[recipe.library].fit(few, recipe.settings, 1, threads, lambda _: False, True)
    return data


def _run(
    folder: Path, part: int, threads: int, target: float, most_seconds: float, recipe: Recipe
) -> Run:
    """To the target, or else until the last third of the rounds gains next to nothing."""
    data, curve = _load(folder, part, recipe, threads), Curve(recipe, [], [])
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, started = _resident_bytes("VmRSS"), time.perf_counter()

    def observe(error: Any) -> bool:
        curve.seconds.append(time.perf_counter() - started)
        curve.errors.append(float(error))
        if error <= target or curve.seconds[-1] > most_seconds:
            return True
        if target or (n_rounds := len(curve.errors)) < _FEWEST_ROUNDS:
            return False
        gain = min(curve.errors[: 2 * n_rounds // 3]) - min(curve.errors)
        return bool(gain <= _LEVEL * error)

    contender = CONTENDERS[recipe.library]
    model = contender.fit(data, recipe.settings, _MOST_ROUNDS, threads, observe, True)
    if recipe.library == _OURS:
        model.callbacks = None  # which cannot be pickled
    print(recipe, len(curve.errors), *curve.rank(target), file=sys.stderr, flush=True)
    return Run(curve, model, (_resident_bytes("VmHWM") - before) / len(data.y))


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _profile(folder: Path, recipe: Recipe, rounds: int) -> str:
    """On one thread, which is all that the profiler sees."""
    data, profile = _load(folder, 1, recipe, 1), cProfile.Profile()
    profile.runcall(CONTENDERS[_OURS].fit, data, recipe.settings, rounds, 1, lambda _: False)
    stats: Any = pstats.Stats(profile)
    shares = [(own / stats.total_tt, name) for (*_, name), (_, _, own, *_) in stats.stats.items()]
    return "; ".join(f"`{name}` {share:.0%}" for share, name in sorted(shares, reverse=True)[:10])


def _bandwidth() -> float:
    """The bytes that one thread reads and writes in a second."""
    source, target = np.ones((2, 2**28), np.uint8)
    copies = Stopwatch(5, math.inf).race({"copy": lambda: np.copyto(target, source)})
    return 2 * source.nbytes / copies["copy"].median


def _processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that no run inherits another's memory or threads."""
    with _processes(1) as process:
        return process.submit(work, *arguments).result()


def _target(curve: Curve, n_held_out: int) -> float:
    return min(curve.errors) + _standard_error(min(curve.errors), n_held_out)


def _search(shape: Shape, folder: Path, n_held_out: int, seconds: float) -> list[Recipe]:
    """For each library, the quickest of a first recipe, its neighbours and their gains together."""
    peers = [Recipe(name, shape.leaves[0], penalty=10.0) for name in ("LightGBM", "XGBoost")]
    firsts = [Recipe(_OURS, shape.leaves[0]), *peers]
    if shape.n_components:  # with two classes, our rate moves the margin twice as far
        firsts[0] = firsts[0]._replace(rate=firsts[0].rate / 2)
    pacer: Curve = _apart(_run, folder, _SEARCHED_PART, 1, 0, seconds, firsts[1]).curve
    target, curves = _target(pacer, n_held_out), {pacer.recipe: pacer}
    run = functools.partial(_run, folder, _SEARCHED_PART, 1, target, 1.5 * pacer.rank(target)[1])
    with _processes(_THREADS) as pool:

        def curves_of(recipes: list[Recipe]) -> dict[Recipe, Curve]:
            runs = pool.map(run, [each for each in recipes if each not in curves])
            return {each.curve.recipe: each.curve for each in runs}

        curves |= curves_of([e for first in firsts for e in (first, *first.neighbours(shape))])

        def rank(recipe: Recipe) -> tuple[float, float]:
            return curves[recipe].rank(target)

        joint = []
        for first in firsts:
            better = sorted((e for e in first.neighbours(shape) if rank(e) < rank(first)), key=rank)
            changes = [
                set(each._asdict().items()) - set(first._asdict().items()) for each in better
            ]
            joint.append(first._replace(**dict(itertools.chain(*changes[::-1]))))
        curves |= curves_of(joint)
    best = [min((e for e in curves if e.library == first.library), key=rank) for first in firsts]
    return [each.larger() for each in best]


def _our_best(folder: Path, searched: Recipe, target: float, most_seconds: float) -> Run:
    """Each change is kept if it is quicker to the target."""
    best: Run = _apart(_run, folder, 1, _THREADS, target, most_seconds, searched)
    changes: list[dict[str, Any]] = [{"leaves": searched.larger().leaves}, {"row_share": 0.35}]
    for change in changes:
        recipe, seconds = best.curve.recipe._replace(**change), best.curve.seconds[-1]
        other = _apart(_run, folder, 1, _THREADS, target, seconds, recipe)
        best = min(best, other, key=lambda each: each.curve.rank(target))
    return best


def _race(shape: Shape, n_rows: int, folder: Path, seconds: float) -> Iterator[str]:
    _write_rows(shape, n_rows, folder)
    X_test, y_test = (np.load(folder / f"test.{name}.npy") for name in "Xy")
    own, lightgbm, xgboost = _search(
        shape, folder, len(y_test), seconds * _THREADS / _SEARCHED_PART
    )
    run = functools.partial(_apart, _run, folder, 1, _THREADS)
    runs = [run(0, seconds, lightgbm)]
    target = _target(runs[0].curve, len(y_test))
    for recipe in lightgbm._replace(is_quantized=True), xgboost:
        runs.append(run(target, min(each.curve.rank(target) for each in runs)[1], recipe))
    runs.insert(0, _our_best(folder, own, target, min(e.curve.rank(target) for e in runs)[1]))

    titles = (
        "Test error",
        "Rounds",
        "Seconds",
        "Times ours",
        "Peak bytes a row",
        "Settings",
    )
    lines, ours = [header("Library", *titles)], runs[0].curve
    for curve, model, n_bytes in runs:
        recipe, rounds, seconds = curve.recipe, curve.rounds_to(target), curve.rank(target)[1]
        contender = CONTENDERS[recipe.library]
        error = np.mean(contender.predict(contender.first(model, rounds), X_test) != y_test)
        bound = "over " if min(curve.errors) > target else ""
        cells = f"{error:.2%}", rounds, f"{bound}{seconds:.3g}"
        settings = ", ".join(f"{key}={value}" for key, value in recipe.settings.items())
        ratio = f"{bound}{seconds / ours.rank(target)[1]:.1f}"
        ratio = ratio if min(ours.errors) <= target else "We missed the target"
        lines.append(row(recipe.library, *cells, ratio, f"{n_bytes:.0f}", settings))
    yield f"The target is a validation error of {target:.2%}."
    yield "\n".join(lines)
    rounds = min(ours.rounds_to(target), _PROFILED_ROUNDS)
    yield f"Our first {rounds} rounds: " + _apart(_profile, folder, ours.recipe, rounds)


def large(
    _: Stopwatch, size: float = 1, shapes: tuple[str, ...] = (*SHAPES,), seconds: float = math.inf
) -> Iterator[str]:
    """Millions of rows, on two threads"""
    yield f"One thread copies {_bandwidth() / 1e9:.0f} GB a second, reads and writes together."
    for name in shapes:
        n_rows = round(SHAPES[name].n_rows * size)
        yield f"### {name}, {n_rows:,} rows"
        with tempfile.TemporaryDirectory() as folder:
            yield from _race(SHAPES[name], n_rows, Path(folder), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="a factor on the numbers of rows")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument(
        "--seconds",
        type=float,
        default=math.inf,
        help="LightGBM's at most. With two classes, it takes hours to level off",
    )
    for text in large(Stopwatch(1, math.inf), **vars(parser.parse_args())):
        print(text, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
