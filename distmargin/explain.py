"""Contributions in the form that the `shap` library plots."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from distmargin._extras import importing
from distmargin.data.part import each_column
from distmargin.engines.choice import is_lazy
from distmargin.estimators.access import schema_of

__all__ = ["to_shap"]


def to_shap(model: Any, X: Any) -> Any:
    """A `shap.Explanation` of `decision_function(X)`, for a booster or a linear SVM.

    Its shape is (n, p) with two classes, and otherwise (n, p, m): then choose a class to plot, as
    in `explanation[:, :, 0]`. Plots label a row with its own cells, and colour a category by its
    position among the sorted ones. Free text has no colour.
    """
    with importing("shap", "shap", "to_shap"):
        import shap
    if is_lazy(X):
        raise TypeError(
            "to_shap takes rows in memory. Fetch a sample with compute() or toPandas(), or call "
            "predict_contributions, which is lazy."
        )
    if not hasattr(model, "predict_contributions"):
        raise ValueError(
            f"{type(model).__name__} has no contributions. Explain a booster or a linear SVM."
        )
    parts, schema = model.predict_contributions(X), schema_of(model)
    matrix = schema.align(X)
    numbers = schema.table(matrix).dense(0, len(parts))
    cells = numbers.astype(object)
    if not sparse.issparse(matrix):
        for feature, column in enumerate(each_column(matrix)):
            if any(feature in each for each in (schema.categories, schema.times, schema.texts)):
                cells[:, feature] = pd.Series(column).astype(object).map(str)
    numbers = np.array(numbers)
    numbers[:, sorted(schema.texts)] = np.nan  # mere hashes
    return shap.Explanation(
        parts[:, :-1],
        base_values=parts[:, -1],
        data=numbers,
        display_data=cells,
        feature_names=schema.display_names(),
        output_names=list(map(str, schema.classes)) if parts.ndim == 3 else None,
    )
