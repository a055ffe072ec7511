"""What the packages above may ask of an estimator beyond its public methods."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distmargin import model_file
from distmargin._types import Array
from distmargin.boosting.features.words import Words
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.boosting.model.explaining import has_leaf_weights
from distmargin.data.schema import Schema
from distmargin.estimators.base import BaseModel
from distmargin.estimators.boosted_trees import BoostedTrees
from distmargin.estimators.predictor import Scorer

_HELD_OUT = {
    "rows": "held-out rows",
    "groups": "rows of held-out groups",
    "times": "later rows",
    "groups and times": "later rows of held-out groups",
    "eval_set": "rows of the eval_set",
}


def schema_of(model: BaseModel) -> Schema:
    """The columns, categories and classes of a fitted model."""
    return model._schema


def class_order(model: Any) -> Array:
    """The positions in `classes_` in the order to show them, for any classifier or pipeline."""
    last = model.steps[-1][1] if hasattr(model, "steps") else model
    if not isinstance(last, BaseModel):
        return np.arange(len(model.classes_))
    return np.array(schema_of(last).class_order or range(len(schema_of(last).classes)))


def init_columns(model: BaseModel) -> tuple[str, ...] | None:
    """Those that training's `init_score` named: none if it was values, and None without one."""
    return model._init_columns


def describe_target(model: BaseModel) -> str:
    """As in "3 classes"."""
    schema = schema_of(model)
    noun = "outputs" if schema.task == "numbers" else schema.task
    return "1 output" if len(schema.classes) == 1 else f"{len(schema.classes):,} {noun}"


def scorer_of(model: BaseModel) -> Scorer:
    """The fitted part of a model. A booster's is a `BoostedModel`."""
    return model._scorer


def has_contributions(model: Any) -> bool:
    if not hasattr(model, "predict_contributions"):
        return False
    scorer = scorer_of(model)
    return not isinstance(scorer, BoostedModel) or has_leaf_weights(scorer)


def telling_words(model: Any) -> dict[str, list[list[str]]]:
    """For each column that a booster reads as words, those of each class. They are users' text."""
    if not isinstance(model, BoostedTrees) or schema_of(model).task != "classes":
        return {}
    names = schema_of(model).display_names()
    parts = (each for each in model._model.derived.parts if isinstance(each, Words))
    return {names[each.recipe.sources[0]]: each.models[-1].telling_words() for each in parts}


def trial_history(model: Any) -> pd.DataFrame | None:
    """What a booster's trial of the rounds measured on held-out rows, as "trial_METRIC".

    A trial takes longer steps than the fit. Its `round` is the fit's round that had come as far.
    """
    if not isinstance(model, BoostedTrees) or (curve := model._setup.plan.curve) is None:
        return None
    names = [f"trial_{name}" for name in model._model.objective.metric_names]
    figures = [model._model.objective.reported(*each) for each in curve.figures[:, 1:].tolist()]
    rounds = model._setup.lineage.n_rounds + np.arange(1, len(curve.figures) + 1) / curve.pace
    return pd.DataFrame(figures, columns=names).assign(round=rounds)


def describe_validation(model: Any) -> str | None:
    """`validation_` in words, for the command and the report."""
    if not (figures := dict(getattr(model, "validation_", None) or {})):
        return None
    rows, split = figures.pop("rows"), figures.pop("split")
    parts = (
        f"{value:.2%} error" if name == "error" else f"{name.replace('_', ' ')} {value:.4g}"
        for name, value in figures.items()
    )
    return f"{' and '.join(parts)} on {rows:,} {_HELD_OUT[split]}"


def check_parameters(model: BaseModel) -> None:
    """Raise now what `fit` would raise for a wrong parameter."""
    model._validate_params()


def save_annotated(
    model: BaseModel, path: model_file.PathLike, annotations: Mapping[str, Any]
) -> None:
    """Write an ordinary model file with more entries in its header, for `load_annotated`.

    The model keeps them, here and wherever it is loaded, until it is fitted anew.
    """
    model._annotations = {**model._annotations, **annotations}
    model.save(path)


def amend_schema(model: BaseModel, **fields: Any) -> None:
    """Tell a fitted model what only the reader of its rows knew, such as marks of missing cells."""
    model._schema = replace(model._schema, **fields)
