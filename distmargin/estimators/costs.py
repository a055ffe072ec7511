"""The parameter `costs`: what each prediction costs for each true class."""

from typing import Any

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.data.schema import Schema

COSTS = [np.ndarray, pd.DataFrame, list, tuple, None]  # as a parameter's constraint

_FORM = "costs[true, predicted] needs a row and a column for each class"


def cost_matrix(costs: Any, schema: Schema) -> Array:
    """Float64 (m, m), in the order of the classes. A frame is matched by label."""
    if schema.task == "labels":
        raise ValueError(
            "costs needs one class for each row. With a matrix of labels, compare each column "
            "of predict_proba with a threshold of your own."
        )
    classes = schema.classes
    try:
        matrix = np.asarray(costs, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"costs is not a table of numbers. {_FORM}.") from None
    if isinstance(costs, pd.DataFrame):
        true = _positions(costs.index, classes, "row")
        matrix = matrix[true][:, _positions(costs.columns, classes, "column")]
    if matrix.shape != (len(classes), len(classes)):
        raise ValueError(
            f"costs has the shape {matrix.shape}, but {_FORM}. Pass {len(classes)} by "
            f"{len(classes)}, in the order {classes[:20].tolist()}, or a frame with those labels."
        )
    if not np.isfinite(matrix).all():
        raise ValueError(
            "costs holds a missing or infinite value. Give 0 for a prediction that costs nothing, "
            "and a large number for one to avoid."
        )
    if (matrix == matrix[:, :1]).all():
        raise ValueError(
            "costs makes every prediction cost the same, so it decides nothing. Make mistakes cost "
            "more than right answers, as in [[0, 1], [10, 0]]."
        )
    return matrix


def _positions(labels: Any, classes: Array, side: str) -> list[int]:
    position = {label: i for i, label in enumerate(labels.tolist())}
    if len(position) < len(labels):
        raise ValueError(f"costs has two {side}s with one label. Keep one for each class.")
    try:
        return [position[each] for each in classes.tolist()]
    except KeyError as absent:
        raise ValueError(
            f"costs has no {side} for the class {absent}, only {[*position][:20]}. Label its index "
            "with the true classes and its columns with the predicted ones, or pass an array."
        ) from None


def costs_to_json(costs: Any) -> Any:
    cells = np.asarray(costs, np.float64).tolist()
    if not isinstance(costs, pd.DataFrame):
        return cells
    return {"true": list(costs.index), "predicted": list(costs.columns), "cells": cells}


def costs_from_json(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return saved
    return pd.DataFrame(saved["cells"], saved["true"], saved["predicted"])
