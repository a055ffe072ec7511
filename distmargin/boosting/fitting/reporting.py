"""What a fitted booster says of its plan, and of its error on new rows."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from distmargin.boosting.features.columns import with_recipes
from distmargin.boosting.fitting.events import Setup
from distmargin.boosting.model.boosted import BoostedModel


def chosen_parameters(setup: Setup, model: BoostedModel) -> dict[str, Any]:
    """Those that make a fit repeat the plan without any trial."""
    plan, names = setup.plan, setup.schema.names

    def column(feature: int) -> str | int:
        return names[feature] if names else feature

    recipes = with_recipes((), (each.recipe for each in model.derived.parts))
    return {
        "n_estimators": max(model.n_rounds, 1),
        "learning_rate": plan.learning_rate,
        "max_leaf_nodes": plan.max_leaves,
        "max_bins": plan.max_bins,
        "category_penalty": plan.category_penalty,
        "subsample": plan.subsample,
        "derived_features": [(kind, *map(column, sources)) for kind, sources in recipes],
        "ignored_features": [column(each) for each in sorted(plan.ignored - setup.schema.texts)],
        "score_scale": model.scale if plan.is_calibrated else "auto",
        "early_stopping": False,
        **model.objective.corrected(plan.correction).parameters(),
    }


def decisions_frame(setup: Setup) -> pd.DataFrame:
    rows = [asdict(each) for each in setup.plan.decisions]
    return pd.DataFrame(rows, columns=["number", "choice", "is_kept", "reason"]).set_index("number")


def validation_figures(
    setup: Setup, model: BoostedModel, history: pd.DataFrame
) -> dict[str, Any] | None:
    """Measured on the fit's own held-out rows, or else in its trial of the rounds."""
    plan, names = setup.plan, model.objective.metric_names
    n_own = model.n_rounds - setup.lineage.n_rounds
    if plan.split is None or n_own < 1:
        return None
    last = (
        history[history["round"] == model.n_rounds]
        .reindex(columns=[f"validation_{e}" for e in names])
        .dropna()
    )
    if len(last):
        figures = last.iloc[0].tolist()
    elif plan.curve is not None and n_own * plan.curve.pace <= len(plan.curve.figures) + 1:
        figures = [*model.objective.reported(*plan.curve.metrics(n_own))]
    else:
        return None
    return {**dict(zip(names, figures, strict=True)), "rows": plan.n_held_out, "split": plan.split}
