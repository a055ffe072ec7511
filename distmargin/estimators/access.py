"""What the packages above may ask of an estimator beyond its public methods."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from distmargin import model_file
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.boosting.model.explaining import has_leaf_weights
from distmargin.data.schema import Schema
from distmargin.estimators.base import BaseClassifier
from distmargin.estimators.predictor import Scorer


def schema_of(model: BaseClassifier) -> Schema:
    """The columns, categories and classes of a fitted model."""
    check_is_fitted(model)
    return model._schema


def scorer_of(model: BaseClassifier) -> Scorer:
    """The fitted part of a model. A booster's is a `BoostedModel`."""
    return model._scorer


def contributions_of(model: Any, X: Any) -> Any:
    """`predict_contributions`, or an error that says which models have it."""
    if not hasattr(model, "predict_contributions"):
        raise ValueError(
            f"{type(model).__name__} has no contributions. Explain a booster or a linear SVM."
        )
    return model.predict_contributions(X)


def has_contributions(model: Any) -> bool:
    if not hasattr(model, "predict_contributions"):
        return False
    scorer = scorer_of(model)
    return not isinstance(scorer, BoostedModel) or has_leaf_weights(scorer)


def check_parameters(model: BaseClassifier) -> None:
    """Raise now what `fit` would raise for a wrong parameter."""
    model._validate_params()


def save_annotated(
    model: BaseClassifier, path: model_file.PathLike, annotations: Mapping[str, Any]
) -> None:
    """Write an ordinary model file with more entries in its header, for `load_annotated`.

    The model keeps them, here and wherever it is loaded, until it is fitted anew.
    """
    model._annotations = {**model._annotations, **annotations}
    model.save(path)


def mark_missing(model: BaseClassifier, marks: Iterable[str]) -> None:
    """Have a fitted model take these cells for missing, as its training rows' reader did."""
    model._schema = replace(model._schema, missing=tuple(marks))
