"""`distmargin inspect`, and the same facts as `train` prints them."""

import json
import math
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from distmargin.cli.algorithms import ALGORITHMS, RESERVED
from distmargin.cli.console import counted, listed, say, say_table
from distmargin.files.signature import Signature, load_model
from distmargin.losses import Loss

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
    label = "" if facts["label"] is None else f" in {facts['label']}"
    say(f"  {len(model.classes_):,} classes{label}: {listed(facts['classes'], 12)}")
    if facts["features"] is None:
        say(f"  {counted(model.n_features_in_, 'feature')} without names")
    else:
        say_kinds([(each["name"], each["kind"]) for each in facts["features"]])
    say("  settings: " + " ".join(f"{k}={_typed(v)}" for k, v in facts["settings"].items()))
    if facts["importances"]:
        top = facts["importances"][:_MOST_IMPORTANT]
        say()
        say_table(
            [["feature", "gain"], *([each["feature"], f"{each['share']:.1%}"] for each in top)]
        )


def describe_fit(model: Any) -> str:
    if hasattr(model, "stop_reason_"):
        history, rounds = model.history_, model.n_estimators_
        summary = f"{counted(rounds, 'round')} ({model.stop_reason_.replace('_', ' ')})"
        if "validation_error" in history:
            errors = history["validation_error"][history["round"] == rounds].dropna()
            summary += "".join(f", {error:.2%} error on held-out rows" for error in errors[-1:])
        return summary
    summary = f"{counted(model.n_iter_, 'round')}, duality gap {model.duality_gap_:.2g}"
    if not getattr(model, "exact_", True):
        summary += f" for its approximation by {counted(model.n_components_, 'landmark')}"
    return summary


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
    features = [
        {
            "name": each.name,
            "kind": _KIND_NAMES.get(each.kind, each.kind),
            "categories": list(each.codes) if each.kind in _KIND_NAMES else None,
        }
        for each in (signature.feature(i, name=name) for i, name in enumerate(names))
    ]
    importances = None
    if (shares := getattr(model, "feature_importances_", None)) is not None:
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)].tolist()
        importances = [{"feature": signature.name_of(i), "share": shares[i]} for i in order]
    facts = {
        "algorithm": next(name for name, each in ALGORITHMS.items() if each == estimator),
        "estimator": estimator,
        "label": signature.origin.label,
        "classes": model.classes_.tolist(),
        "n_features": model.n_features_in_,
        "features": features or None,
        "settings": {k: v for k, v in model.get_params().items() if k not in RESERVED},
        "fit": {k: v for k, v in fit.items() if isinstance(v, int | float | str)},
        "importances": importances,
    }
    return dict(_finite(facts))


def _finite(value: Any) -> Any:
    """JSON has no NaN, no infinity and no `Loss`."""
    if isinstance(value, Loss):
        return repr(value)
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _typed(value: Any) -> str:
    """A setting as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
