"""Tiny fits and predictions that together call every kernel with all the types that it can meet.

So no list of signatures is kept. A new kernel needs a line here only if none of these reaches it,
and then a test says so.
"""

import contextlib
import importlib.util
import itertools
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import distmargin
from distmargin.boosting.learners import rounding
from distmargin.boosting.objectives import derivatives
from distmargin.boosting.objectives.choice import REGRESSION_LOSSES
from distmargin.losses.relative import RELATIVE_LOSSES
from distmargin.svm.features import basis
from distmargin.svm.solvers import newton_system
from distmargin.trees.growing import shared
from distmargin.warmup import samples
from distmargin.warmup.building import Exercise
from distmargin.warmup.samples import FEW_ROWS, MANY_ROWS

_PAPER_BOOSTERS = [f"{name}Classifier" for name in ("GentleBoost", "AdaBoostME", "AdaBoostML")]
_BOOSTERS = ["MarginBoostClassifier", *_PAPER_BOOSTERS, "AdaBoostMHClassifier"]
_MACHINES = ["LinearMultiSVC", "KernelMultiSVC", "KernelMarginClassifier"]

# A count for each way in which classes are laid out in lanes, leaves and scores.
_TREE_CLASSES = 3, 7, 2, 8, 12, 40
_MACHINE_CLASSES = 3, 12, 20, 30, 40
_SHORT = {"n_estimators": 2, "early_stopping": False}


def has_xgboost() -> bool:
    return importlib.util.find_spec("xgboost") is not None


def _typical_fits() -> Iterator[Exercise]:
    for name, n_classes in itertools.product(_BOOSTERS, (3, 7, 2, 12, 40)):
        settings = {} if name == "MarginBoostClassifier" else _SHORT
        yield partial(_fit, name, *samples.numbers(n_classes), **settings)
        if n_classes <= 12:
            yield partial(_fit_on_ranks, name, n_classes, **settings)
    for name, n_classes in itertools.product(_MACHINES, (3, 12, 40)):
        yield partial(_fit, name, *samples.numbers(n_classes), max_iter=3)


def all_exercises() -> Iterator[Exercise]:
    """Neighbours need different kernels, so that processes seldom compile the same one."""
    for trees, machines in itertools.zip_longest(_TREE_CLASSES, _MACHINE_CLASSES):
        yield from (partial(_boost, name, trees) for name in _BOOSTERS)
        yield from (partial(_solve, name, machines) for name in _MACHINES if machines)
        yield partial(_boost_in_other_ways, trees)
        yield partial(_boost_with_wide_sums, trees)
        yield partial(_boost_a_business_table, trees)
        yield partial(_boost_other_targets, trees - 1)
        if has_xgboost():
            yield partial(_boost_with_xgboost, trees)
    yield from (partial(_vary_the_input, name) for name in (*_BOOSTERS[:2], *_MACHINES))
    yield _read_text
    yield from _typical_fits()


def _fit(name: str, X: Any, y: Any = None, given: Any = None, **settings: Any) -> Any:
    """A default fit ends after two rounds, like the others."""
    common = {"n_jobs": 1, "verbose": False, "callbacks": [lambda progress: progress.round > 2]}
    return getattr(distmargin, name)(**common | settings).fit(X, y, **given or {})


def _fit_on_ranks(name: str, n_classes: int, **settings: Any) -> None:
    X, y = samples.numbers(n_classes, MANY_ROWS)
    _fit(name, samples.on_ranks(X, y), "label", **settings)


def _predict(model: Any, X: Any) -> None:
    for method in "predict", "predict_proba", "decision_function", "predict_contributions", "apply":
        if hasattr(model, method):
            getattr(model, method)(X)
            getattr(model, method)(X[:1])
    if hasattr(model, "staged_predict_proba"):
        list(model.staged_predict_proba(X))


def _boost(name: str, n_classes: int) -> None:
    watched = {"n_estimators": 2, "early_stopping": True}
    for X, y in samples.numbers(n_classes), samples.mixed(n_classes), samples.words(n_classes):
        given = {"eval_set": (X, y), "sample_weight": 1 + y % 3 / 2}
        _predict(_fit(name, X, y, given, **watched, class_weight="balanced"), X)
        with _as_if_beyond(shared, "_FEW_ADDITIONS"):
            _fit(name, samples.on_ranks(X, y), "label", **watched, subsample=0.5, max_features=0.5)
    X, y = samples.mixed(n_classes, MANY_ROWS)
    large = {"n_estimators": 1, "early_stopping": False, "subsample": 0.9, "max_leaf_nodes": 300}
    if name == "MarginBoostClassifier" or n_classes == _TREE_CLASSES[0] or "ME" in name:
        _predict(_fit(name, X, y, **large, n_jobs=2), X[:FEW_ROWS])
        _fit(name, samples.on_ranks(X, y, 3), "label", **large)
        tall = samples.on_ranks(*samples.numbers(n_classes, 2 * MANY_ROWS))
        with _as_if_beyond(shared, "_FEW_ADDITIONS"):  # so that the ranks poll their rows
            _fit(name, tall, "label", **large, max_bins=7)  # whose root is summed by class
    _carry_on(name, *samples.numbers(n_classes), **_SHORT)


def _boost_with_wide_sums(n_classes: int) -> None:
    with _as_if_beyond(rounding, "_NARROW_LIMIT"):
        _boost("MarginBoostClassifier", n_classes)


def _boost_in_other_ways(n_classes: int) -> None:
    name, (X, y) = "MarginBoostClassifier", samples.numbers(n_classes)
    for loss, subsample in itertools.product([*RELATIVE_LOSSES, "squared_hinge"], (1.0, 0.5)):
        _predict(_fit(name, X, y, **_SHORT, loss=loss, subsample=subsample), X)
    with _as_if_beyond(derivatives, "_CACHED_SUMS"):
        _predict(_fit(name, X, y, **_SHORT, derived_features=2), X)
    _predict(_fit(name, X, y, n_estimators=2, eval_metric="auc"), X)
    _fit(name, *samples.words(n_classes))
    _fit(name, *samples.numbers(n_classes, width=120))
    _fit(name, *samples.mixed(n_classes, 10 * FEW_ROWS))
    if n_classes == 2:
        for sign in 1, -1:  # one of them suits the first split
            _fit(name, X, y, **_SHORT, monotonic_cst=[sign] * X.shape[1])


def _boost_a_business_table(n_classes: int) -> None:
    name, (X, y) = "MarginBoostClassifier", samples.business(n_classes)
    context = {"groups": X["shop"].to_numpy(), "times": X["when"].to_numpy()}
    _predict(_fit(name, X, y, context), X)
    # A trial may leave out any family, so this fit is given them all.
    model = _fit(name, X, y, **_SHORT, derived_features=samples.BUSINESS_RECIPES)
    _predict(model, X)
    if n_classes == _TREE_CLASSES[0]:
        later = X.assign(x1=X["x1"] + 9, shop=X["shop"] + " annex")
        model.set_params(warm_start=True, n_estimators=3).fit(later, y)
        _carry_on(name, X, y, **_SHORT, derived_features=samples.BUSINESS_RECIPES)
        for argument, values in context.items():
            _fit(name, samples.on_ranks(X, y, **{argument: values}), "label")
        _fit(name, X[["few", "flag0"]], y, {"sample_weight": 1 + y})  # a discrete table


def _boost_other_targets(n_outputs: int) -> None:
    X, labels = samples.numbers(n_outputs + 1)
    marks = (labels[:, None] == np.arange(n_outputs)).astype(np.int64)
    amounts = marks + np.abs(X[:, :1])
    if n_outputs == 1:
        amounts = amounts[:, 0]
    else:
        for name in "MarginBoostClassifier", "AdaBoostMHClassifier":
            _predict(_fit(name, X, marks, {"eval_set": (X, marks)}, **_SHORT), X)
    _predict(_fit("BoostedRegressor", X, amounts), X)
    for loss in REGRESSION_LOSSES:
        settings = {**_SHORT, "loss": loss, "subsample": 0.5}
        _fit("BoostedRegressor", samples.on_ranks(X, amounts), "label", **settings)


def _boost_with_xgboost(n_classes: int) -> None:
    from distmargin.xgboost import XGBMarginClassifier

    X, y = samples.numbers(n_classes)
    ways = [("absolute", "exponential"), *(("relative", loss) for loss in RELATIVE_LOSSES)]
    for (margin, loss), weights in itertools.product(ways, (None, 1 + y % 3 / 2)):
        model = XGBMarginClassifier(n_estimators=2, early_stopping=True, n_jobs=1, verbose=False)
        model.set_params(loss=loss, margin=margin)
        _predict(model.fit(X, y, sample_weight=weights), X)


def _solve(name: str, n_classes: int) -> None:
    X, y = samples.numbers(n_classes)
    solvers = [{}] if "Margin" in name else [{"solver": "bcd"}, {"solver": "newton"}]
    spaces = [{}] if "Linear" in name else [{}, {"n_components": 20}]
    for solver, space in itertools.product(solvers, spaces):
        settings = {"max_iter": 2, **solver, **space}
        _predict(_fit(name, X, y, **settings, standardize=True), X)
        _fit(name, samples.on_ranks(*samples.words(n_classes), 3), "label", **settings)
        _carry_on(name, X, y, **settings)
        if space:
            with _as_if_beyond(basis, "MAX_FLOAT64_CELLS"):
                _fit(name, samples.on_ranks(X, y), "label", **settings)
                with _as_if_beyond(newton_system, "MAX_FACTORED"):
                    _fit(name, X, y, **settings)


@contextlib.contextmanager
def _as_if_beyond(module: ModuleType, limit: str) -> Iterator[None]:
    """Lower a limit that only fits far too large for an exercise would pass."""
    value = getattr(module, limit)
    setattr(module, limit, 0)
    try:
        yield
    finally:
        setattr(module, limit, value)


def _carry_on(name: str, X: Any, y: Any, **settings: Any) -> None:
    """From a checkpoint, from a fitted model, and from a file."""
    with tempfile.TemporaryDirectory() as folder:
        kept = {**settings, "checkpoint": Path(folder, "checkpoint")}
        _fit(name, X, y, **kept, callbacks=[lambda _: True])
        model = _fit(name, X, y, **kept)
        longer = {key: 3 for key in ("n_estimators", "max_iter") if key in settings}
        model.set_params(warm_start=True, checkpoint=None, callbacks=None, **longer).fit(X, y)
        model.save(Path(folder, "model"))
        _predict(distmargin.load(Path(folder, "model")), X)


def _read_text() -> None:
    X, y = samples.business(3)
    _predict(_fit("LinearMultiSVC", X[["text"]], y, max_iter=1), X)


def _vary_the_input(name: str) -> None:
    settings = _SHORT if name in _BOOSTERS else {"max_iter": 1, "standardize": True}
    X, y = samples.numbers(3)
    for form in (*samples.forms(X), samples.mixed(3)[0].drop(columns="x0")):
        _predict(_fit(name, form, y, {"sample_weight": np.ones(2 * len(y))[::2]}, **settings), form)
