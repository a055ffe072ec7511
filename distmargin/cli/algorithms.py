"""The names of `--algorithm`, and the settings of `--set`."""

import contextlib
import difflib
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

ALGORITHMS = {
    "marginboost": "MarginBoostClassifier",
    "gentleboost": "GentleBoostClassifier",
    "adaboost-me": "AdaBoostMEClassifier",
    "adaboost-ml": "AdaBoostMLClassifier",
    "adaboost-mh": "AdaBoostMHClassifier",
    "linear-svm": "LinearMultiSVC",
    "kernel-svm": "KernelMultiSVC",
    "kernel-margin": "KernelMarginClassifier",
    "xgboost": "XGBMarginClassifier",
    "regressor": "BoostedRegressor",
}

# LightGBM's and XGBoost's names for our settings, as hints.
_PEERS_NAMES = {
    "num_leaves": "max_leaf_nodes",
    "max_leaves": "max_leaf_nodes",
    "eta": "learning_rate",
    "reg_lambda": "l2_regularization",
    "min_child_weight": "min_leaf_weight",
    "min_child_samples": "min_leaf_weight",
    "feature_fraction": "max_features",
    "colsample_bytree": "max_features",
    "bagging_fraction": "subsample",
    "early_stopping_rounds": "n_iter_no_change",
}
# Parameters that `--set` does not take, and what to do instead.
RESERVED = {
    "categorical_features": "Use --categorical.",
    "checkpoint": "Use --checkpoint.",
    "warm_start": "Use --checkpoint to carry on with a fit.",
    "callbacks": "Callbacks need Python.",
}
_OF_COLUMNS = "text_features", "ignored_features"  # which take names with commas between
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def find_algorithm(given: str) -> str:
    """The name that `given` or its class stands for, whatever the case and punctuation."""

    def key(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    for name, estimator in ALGORITHMS.items():
        if key(given) in (key(name), key(estimator)):
            return name
    raise ValueError(f"There is no algorithm {given!r}. Choose from {', '.join(ALGORITHMS)}.")


def for_task(task: str | None, given: str | None) -> str:
    """The algorithm that `--task` and `--algorithm` leave."""
    algorithm = find_algorithm(given or "marginboost")
    if task == "regression" and algorithm in ("marginboost", "regressor"):
        return "regressor"
    if task is not None and (task == "regression" or algorithm == "regressor"):
        raise ValueError(f"{algorithm} does no {task}. Leave out --algorithm, or --task.")
    return algorithm


def build(algorithm: str, settings: Iterable[str]) -> tuple[Any, set[str]]:
    """An estimator whose parameters have been checked, and the names of those that were set."""
    from distmargin.estimators.access import check_parameters
    from distmargin.estimators.loading import estimator_class

    model = estimator_class(ALGORITHMS[algorithm])()
    allowed = sorted(model.get_params().keys() - RESERVED.keys())
    chosen: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, as in --set {allowed[0]}=..., not {key!r}.")
        name, dot, entry = key.partition(".")
        if algorithm != "regressor" and _is_for_numbers(name.lower(), text):
            raise ValueError(
                f"--set {key}={text} is for predicting numbers. Pass --task regression."
            )
        name = _parameter(name, algorithm, allowed)
        if dot:
            earlier = chosen.get(name)
            chosen[name] = {**(earlier if isinstance(earlier, dict) else {}), entry: _value(text)}
        elif name in _OF_COLUMNS and isinstance(_value(text), str) and text != "auto":
            chosen[name] = [each.strip() for each in text.split(",")]
        else:
            chosen[name] = _value(text)
    check_parameters(model.set_params(**chosen))
    return model, set(chosen)


def weights_by_class(weights: dict[str, Any], classes: Collection[Any]) -> dict[Any, Any]:
    """A command line holds only text, while classes may be numbers or booleans."""
    by_class = {}
    for name, weight in weights.items():
        matches = [
            each for each in classes if each == (name if isinstance(each, str) else _value(name))
        ]
        if not matches:
            raise ValueError(
                f"class_weight names {name!r}, but the classes are {list(classes)[:20]}."
            )
        by_class[matches[0]] = weight
    return by_class


def _is_for_numbers(name: str, text: str) -> bool:
    from distmargin.boosting.objectives.choice import REGRESSION_LOSSES

    return name in ("power", "quantile") or (name == "loss" and text in REGRESSION_LOSSES)


def _parameter(given: str, algorithm: str, allowed: list[str]) -> str:
    key = given.lower().replace("-", "_")
    if key in RESERVED:
        raise ValueError(f"--set does not take {key}. {RESERVED[key]}")
    for name in allowed:
        if name.lower() == key:
            return name
    near = difflib.get_close_matches(_PEERS_NAMES.get(key, key), allowed, 1)
    guesses = "".join(f" Did you mean {each}?" for each in near)
    raise ValueError(
        f"{algorithm} has no setting {given!r}.{guesses} Its settings are {', '.join(allowed)}."
    )


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (int, float, json.loads):
        with contextlib.suppress(ValueError):
            return parse(text)
    return text
