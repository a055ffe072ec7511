"""A linear or kernel model as JSON values and arrays, for model files and checkpoints."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.data.schema import Schema
from distmargin.model_file import ModelFile, require
from distmargin.svm.features.coding import Coding
from distmargin.svm.features.kernels import MAX_DEGREE, Kernel
from distmargin.svm.features.landmarks import MAX_LANDMARKS
from distmargin.svm.features.scaling import Units
from distmargin.svm.model.kernel import KernelModel
from distmargin.svm.model.linear import LinearModel
from distmargin.svm.model.space import Model
from distmargin.text.vocabulary import Vocabulary


def export_model(model: Model) -> tuple[dict[str, Any], dict[str, Array]]:
    arrays = {"coef": model.coef, "intercept": model.intercept}
    if isinstance(model, LinearModel):
        for column, vocabulary in model.coding.vocabularies.items():
            arrays |= vocabulary.arrays(f"terms{column}_")
        return {}, arrays
    kernel, points = model.kernel, model.points
    saved = {name: getattr(kernel, name) for name in ("name", "gamma", "degree", "coef0")}
    arrays |= {
        "shifts": kernel.units.shifts,
        "factors": kernel.units.factors,
        "point_starts": points.indptr.astype(np.int64),
        "point_features": points.indices.astype(np.int32),
        "point_values": points.data,
    }
    return {"kernel": saved, "exact": model.is_exact, "n_landmarks": model.n_landmarks}, arrays


def restore_linear(file: ModelFile, schema: Schema) -> LinearModel:
    coding = Coding(schema, {i: Vocabulary.read(file, f"terms{i}_") for i in schema.texts})
    return LinearModel(coding, *_coefficients(file, coding.n_features, schema))


def restore_model(saved: dict[str, Any], file: ModelFile, schema: Schema) -> Model:
    if "kernel" not in saved:
        return restore_linear(file, schema)
    require(not schema.texts, "its kernel machine has a text column")
    coding, shape = Coding(schema), saved["kernel"]
    shifts, factors = (finite_array(file, name, coding.n_numbers) for name in ("shifts", "factors"))
    gamma, degree, coef0 = float(shape["gamma"]), int(shape["degree"]), float(shape["coef0"])
    is_known = shape["name"] in ("rbf", "poly") and 1 <= degree <= MAX_DEGREE
    require(is_known and 0 < gamma < math.inf and 0 <= coef0 < math.inf, "its kernel is unknown")
    points = _points(file, coding.n_features)
    return KernelModel(
        schema,
        Kernel(shape["name"], gamma, degree, coef0, Units(shifts, factors, 0.0)),
        points,
        *_coefficients(file, points.shape[0], schema),
        int(saved["n_landmarks"]),
        saved["exact"] is True,
    )


def _coefficients(file: ModelFile, count: int, schema: Schema) -> tuple[Array, Array]:
    m = len(schema.classes)
    return finite_array(file, "coef", count, m), finite_array(file, "intercept", m)


def _points(file: ModelFile, width: int) -> Any:
    starts, values = (
        file.array("point_starts", np.int64, None),
        finite_array(file, "point_values", None),
    )
    features = file.array("point_features", np.int32, len(values))
    is_whole = 0 < len(starts) <= MAX_LANDMARKS + 1 and (starts[0], starts[-1]) == (0, len(values))
    is_inside = ((features >= 0) & (features < width)).all() and (starts[1:] >= starts[:-1]).all()
    require(is_whole and is_inside, "a support vector is malformed")
    return sparse.csr_array((values, features, starts), (len(starts) - 1, width))


def finite_array(file: ModelFile, name: str, *shape: int | None) -> Array:
    array = file.array(name, np.float64, *shape)
    require(np.isfinite(array).all(), f"{name} is not finite")
    return array
