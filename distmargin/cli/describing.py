"""`distmargin inspect`, and the same facts as `train` prints them."""

import json
import math
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from distmargin.cli.algorithms import ALGORITHMS, RESERVED
from distmargin.cli.console import counted, listed, say, say_table
from distmargin.estimators.access import describe_target, describe_validation
from distmargin.files.signature import Signature, load_model
from distmargin.losses import Loss, RegressionLoss

_FIT_ATTRIBUTES = (
    "n_estimators_",
    "max_leaf_nodes_",
    "stop_reason_",
    "n_iter_",
    "objective_",
    "duality_gap_",
    "exact_",
    "n_components_",
)
_KIND_NAMES = {"text": "category", "code": "category"}
_MOST_IMPORTANT = 10


def inspect(path: str, as_json: bool) -> None:
    model, signature = load_model(path)
    facts = _facts(model, signature)
    if as_json:
        click.echo(json.dumps(facts, indent=2, allow_nan=False))
        return
    say(f"{facts['algorithm']} ({facts['estimator']}): {describe_fit(model)}")
    label = f" in {listed(signature.label_names)}" if signature.label_names else ""
    names = f": {listed(facts['classes'], 12)}" if signature.schema.task == "classes" else ""
    say(f"  {describe_target(model)}{label}{names}")
    if signature.init_score:
        say(f"  scores to start from in {listed(signature.init_score)}")
    if facts["features"] is None:
        say(f"  {counted(model.n_features_in_, 'feature')} without names")
    else:
        say_kinds([(each["name"], each["kind"]) for each in facts["features"]])
    say_columns_used(model)
    for title in ("settings", "plan"):
        if facts[title]:
            say(f"  {title}: " + " ".join(f"{k}={_typed(v)}" for k, v in facts[title].items()))
    if facts["trials"]:
        say()
        for each in facts["trials"]:
            say(f"  {'kept' if each['is_kept'] else 'left'}  {each['choice']}: {each['reason']}")
    if facts["importances"]:
        top = facts["importances"][:_MOST_IMPORTANT]
        say()
        say_table(
            [["feature", "gain"], *([each["feature"], f"{each['share']:.1%}"] for each in top)]
        )


def describe_fit(model: Any) -> str:
    if hasattr(model, "stop_reason_"):
        reason = model.stop_reason_.replace("_", " ")
        summary = f"{counted(model.n_estimators_, 'round')} ({reason})"
        return ", ".join(filter(None, [summary, describe_validation(model) or _last_error(model)]))
    summary = f"{counted(model.n_iter_, 'round')}, duality gap {model.duality_gap_:.2g}"
    if not getattr(model, "exact_", True):
        summary += f" for its approximation by {counted(model.n_components_, 'landmark')}"
    return summary


def _last_error(model: Any) -> str | None:
    """For a model without `validation_`: XGBoost's, or one from a file before format 4."""
    history = model.history_.reindex(columns=["round", "validation_error"]).dropna()
    errors = history["validation_error"][history["round"] == model.n_estimators_]
    return f"{errors.iloc[-1]:.2%} error on held-out rows" if len(errors) else None


def say_columns_used(model: Any) -> None:
    """What a fit made of its columns."""
    plan = getattr(model, "plan_", {})
    found = {
        "read as words": getattr(model, "text_features_", []),
        "derived": getattr(model, "derived_features_", []),
        "not split on": plan.get("ignored_features", []),
    }
    for title, names in found.items():
        if len(names):
            say(f"  {title}: {listed(names)}")


def say_kinds(columns: Sequence[tuple[str, str]]) -> None:
    groups: dict[str, list[str]] = {}
    for name, kind in columns:
        groups.setdefault(_KIND_NAMES.get(kind, kind), []).append(name)
    for kind, names in sorted(groups.items(), reverse=True):
        say(f"  {counted(len(names), f'{kind} column')}: {listed(names)}")


def _facts(model: Any, signature: Signature) -> dict[str, Any]:
    estimator = type(model).__name__
    fit = {name.rstrip("_"): getattr(model, name, None) for name in _FIT_ATTRIBUTES}
    names = signature.schema.given_names or ()
    features = [_feature(signature, i, name) for i, name in enumerate(names)]
    plan, trials = getattr(model, "plan_", None), getattr(model, "trials_", None)
    importances = None
    if (shares := getattr(model, "feature_importances_", None)) is not None:
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)].tolist()
        importances = [{"feature": signature.name_of(i), "share": shares[i]} for i in order]
    facts = {
        "algorithm": next(name for name, each in ALGORITHMS.items() if each == estimator),
        "estimator": estimator,
        "label": signature.origin.label or signature.label_names or None,
        "classes": model.classes_.tolist() if hasattr(model, "classes_") else None,
        "n_features": model.n_features_in_,
        "features": features or None,
        "settings": {k: v for k, v in model.get_params().items() if k not in RESERVED},
        "fit": {k: v for k, v in fit.items() if isinstance(v, int | float | str)},
        "validation": getattr(model, "validation_", None),
        "plan": plan and {k: v for k, v in plan.items() if k not in RESERVED},
        "trials": None if trials is None else trials.to_dict("records"),
        "importances": importances,
    }
    return dict(_finite(facts))


def _feature(signature: Signature, feature: int, name: str) -> dict[str, Any]:
    schema, kind = signature.schema, signature.feature(feature).kind
    known = schema.categories.get(feature) if kind in _KIND_NAMES else None
    return {
        "name": name,
        "kind": "free text" if feature in schema.texts else _KIND_NAMES.get(kind, kind),
        "categories": None if known is None else known.tolist(),
    }


def _finite(value: Any) -> Any:
    """JSON has no NaN, no infinity no `Loss` and no metric of the user's."""
    if isinstance(value, Loss | RegressionLoss) or callable(value):
        return repr(value)
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _typed(value: Any) -> str:
    """A setting as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
