"""XGBoost's parameters for the estimator: our defaults, and the user's on top."""

import difflib
import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import xgboost

from distmargin.data.schema import Schema
from distmargin.xgboost._objective import MarginObjective

# Chosen on ten data sets, small and noisy ones among them, and on Covertype.
_DEFAULTS = {
    "tree_method": "hist",
    "grow_policy": "lossguide",  # absolute margins stall unless trees dig deep where the loss is
    "max_depth": 0,
    "max_bin": 256,
    "min_child_weight": 0.25,
    "colsample_bynode": 0.5,
    "max_cat_threshold": 8,
}

_ALIASES = {"lambda": "reg_lambda"}  # the only default that XGBoost knows by two names

_SET_THROUGH = {
    "objective": "loss and margin",
    "eta": "learning_rate",
    "learning_rate": "learning_rate",
    "max_leaves": "max_leaf_nodes",
    "nthread": "n_jobs",
    "n_jobs": "n_jobs",
    "seed": "random_state",
    "random_state": "random_state",
    "n_estimators": "n_estimators",
    "early_stopping_rounds": "n_iter_no_change",
}

# The estimator keeps one plain tree for each round and class. None: no value can be allowed.
_FIXED = {
    "booster": "gbtree",
    "tree_method": "hist",
    "multi_strategy": "one_output_per_tree",
    "num_parallel_tree": 1,
    "process_type": "default",
    **dict.fromkeys(["updater", "base_score", "num_class", "num_feature", "num_target"]),
    **dict.fromkeys(["eval_metric", "rate_drop", "one_drop", "skip_drop"]),
}


def checked(booster_params: Mapping[str, Any] | None) -> dict[str, Any]:
    """The user's parameters. XGBoost would only warn of a wrong name, and only on the workers."""
    for name, value in (booster_params or {}).items():
        if name in _SET_THROUGH:
            raise ValueError(
                f"booster_params cannot hold {name!r}. Set the estimator's {_SET_THROUGH[name]}."
            )
        if name in _FIXED and (_FIXED[name] is None or value != _FIXED[name]):
            raise ValueError(
                f"XGBMarginClassifier does not support {name}={value!r}. Remove it from "
                "booster_params, or pass a MarginObjective to xgboost.train yourself."
            )
        if name not in _known_names():
            similar = difflib.get_close_matches(str(name), _known_names(), n=1)
            raise ValueError(
                f"booster_params holds {name!r}, which XGBoost's tree booster does not know. "
                + (f"Did you mean {similar[0]!r}?" if similar else "Remove it.")
            )
    return {_ALIASES.get(name, name): value for name, value in (booster_params or {}).items()}


def complete(
    objective: MarginObjective, n_classes: int, learning_rate: float | str, given: dict[str, Any]
) -> dict[str, Any]:
    """All the parameters that the ranks share."""
    if learning_rate == "auto":
        learning_rate = _automatic_rate(objective, n_classes)
    return {**_DEFAULTS, **objective.booster_params(n_classes), "eta": learning_rate, **given}


def _automatic_rate(objective: MarginObjective, n_classes: int) -> float:
    if objective.margin == "relative":
        return 0.2
    # In a pure leaf the diagonal Hessian makes a step m times Newton's. Twice Newton's is still
    # safe for a loss that keeps falling, but would make a quadratic one diverge.
    return min(0.3, (2 if objective.loss in ("exponential", "logit") else 1) / n_classes)


def resolve_column_names(params: dict[str, Any], schema: Schema) -> None:
    """Rewrite constraints that name columns, since XGBoost is given only their positions."""

    def position(column: Any) -> int:
        if not isinstance(column, str):
            return int(column)
        if column not in (names := schema.names or ()):
            raise ValueError(f"A constraint in booster_params names {column!r}, but X lacks it.")
        return names.index(column)

    if not isinstance(groups := params.get("interaction_constraints", ""), str):
        params["interaction_constraints"] = str([list(map(position, each)) for each in groups])
    if isinstance(signs := params.get("monotone_constraints"), Mapping):
        signs = {position(column): sign for column, sign in signs.items()}
        params["monotone_constraints"] = [signs.get(i, 0) for i in range(schema.n_features)]
    if not isinstance(signs := params.get("monotone_constraints", ""), str):
        params["monotone_constraints"] = f"({','.join(map(str, signs))})"


@functools.cache
def _known_names() -> frozenset[str]:
    def names(section: Any) -> Iterator[str]:
        for member in section if isinstance(section, list) else [section]:
            for name, value in member.items():
                yield from names(value) if isinstance(value, dict | list) else [name]

    row = xgboost.DMatrix([[0.0]], [0.0], nthread=1)
    config = json.loads(xgboost.train({"nthread": 1}, row, num_boost_round=1).save_config())
    return frozenset([*names(config["learner"]), "verbosity"]) - {"name"}
