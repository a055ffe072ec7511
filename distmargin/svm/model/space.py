"""What a solver's coefficients mean."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from distmargin._types import Array
from distmargin.data.schema import Schema
from distmargin.svm.features.coding import Coding
from distmargin.svm.features.kernels import Kernel
from distmargin.svm.features.landmarks import carried_over
from distmargin.svm.features.scaling import Units
from distmargin.svm.model.kernel import KernelModel
from distmargin.svm.model.linear import LinearModel

Model: TypeAlias = LinearModel | KernelModel

_NEGLIGIBLE = 1e-13  # of the largest coefficient: about the rounding of the sum that it is in


@dataclass(frozen=True)
class LinearSpace:
    """A coefficient for each coded column, and last the constant's."""

    coding: Coding
    units: Units

    @property
    def schema(self) -> Schema:
        return self.coding.schema

    def model(self, coef: Array) -> Model:
        return LinearModel(self.coding, *self.units.to_input(coef))

    def start_from(self, model: Model | None) -> Array | None:
        """A start changes only the time, so one for other columns or classes is of no use."""
        if isinstance(model, LinearModel) and model.coding.is_like(self.coding):
            return self.units.to_solver(model.coef, model.intercept)
        return None


@dataclass(frozen=True)
class KernelSpace:
    """A coefficient for each landmark, and last the constant's."""

    schema: Schema
    kernel: Kernel
    points: Any
    is_exact: bool  # the landmarks are all the rows

    def model(self, coef: Array) -> Model:
        sizes = np.abs(coef[: self.points.shape[0]]).max(axis=1)
        kept = np.flatnonzero(sizes > _NEGLIGIBLE * sizes.max())
        intercept = self.kernel.units.constant * coef[-1]
        return KernelModel(
            self.schema,
            self.kernel,
            self.points[kept],
            coef[kept],
            intercept,
            len(sizes),
            self.is_exact,
        )

    def start_from(self, model: Model | None) -> Array | None:
        if not isinstance(model, KernelModel) or not model.schema.codes_like(self.schema):
            return None
        coef = carried_over(model.coef, model.points, self.points)
        constant = self.kernel.units.constant
        return np.vstack([coef, model.intercept / constant]) if constant else coef


Space: TypeAlias = LinearSpace | KernelSpace
