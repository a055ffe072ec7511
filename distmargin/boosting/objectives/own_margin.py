"""Classes under a user's own loss phi: a row costs the sum over c != y of phi(f_y - f_c).

The loss is stretched to have the slope and the curvature of the built-in ones at 0, and tabulated.
So their rates and penalties suit it, and the rounds run no Python.

Between two classes the minimiser's log-odds are log(phi'(-d) / phi'(d)) at the lead d. Where that
is d itself, the link is the softmax. Otherwise each class gets those odds against the best one.
"""

from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.boosting.objectives.classes import Classes
from distmargin.boosting.objectives.derivatives import RowDerivatives
from distmargin.boosting.objectives.objective import Derivatives
from distmargin.boosting.objectives.targets import Targets
from distmargin.boosting.rows import RowSet
from distmargin.data.schema import Coding
from distmargin.losses.absolute import Loss
from distmargin.losses.relative import TABLE_LEADS, Tabulated
from distmargin.model_file import require
from distmargin.trees.arrays import LeafIndices, Scores

_LEADS = np.linspace(0, 16, 129)  # at which a link that is not the softmax is kept
_LEAST_SLOPE = 1e-3  # so that no class is ruled out where the loss has stopped falling
_LARGEST_VALUE = 1e17


@dataclass(frozen=True, kw_only=True)
class OwnMargin(Classes):
    phi: Loss
    coding: Coding  # the log-odds at `_LEADS`, or nothing for the softmax

    def __post_init__(self) -> None:
        require(np.shape(self.coding) in ((0,), (1, len(_LEADS))), "its link is malformed")

    @property
    def is_softmax(self) -> bool:
        return not self.coding

    def fit_coding(self, targets: Targets) -> Coding:
        behind, ahead = (self._table(each)[:, 1] for each in (_LEADS, -_LEADS))
        if np.allclose(behind, ahead * np.exp(_LEADS), rtol=1e-3, atol=0):
            return ()
        # The floor fades with the lead, so that wider leads still rank higher.
        least = _LEAST_SLOPE / (1 + _LEADS)
        return (tuple(np.log((behind + least) / (ahead + least)).tolist()),)

    def derivatives(
        self, rows: RowSet, leaves: LeafIndices, lanes: int, draws: bool
    ) -> Derivatives:
        table = self._table(TABLE_LEADS).astype(np.float32)
        return RowDerivatives(rows, leaves, Tabulated(table), lanes, draws)

    def predictions(self, sums: Scores) -> Scores:
        if self.coding:
            gaps = sums.max(axis=1, keepdims=True) - sums
            sums = -np.interp(gaps, _LEADS, self.coding[0]) - np.maximum(gaps - _LEADS[-1], 0)
        return super().predictions(sums)

    def _table(self, leads: Array) -> Array:
        """The value, slope and curvature at a rival's rising `leads`: (leads, 3).

        A loss that rises again is held at its lowest, as in the paper's Theorem 2.
        """
        phi, zero = self.phi, np.zeros(1)
        slope, curvature = -phi.derivative(zero)[0], phi.second_derivative(zero)[0]
        stretch = slope / (2 * curvature)
        margins = -leads * stretch
        with np.errstate(all="ignore"):
            values = phi.value(margins.copy()) / (2 * slope * stretch)
            slopes = -phi.derivative(margins.copy()) / (2 * slope)
            curvatures = phi.second_derivative(margins.copy()) * stretch / (2 * slope)
        table = np.column_stack([values, slopes, curvatures])
        if np.isnan(table).any():
            raise ValueError(
                f"{phi!r} gives NaN at the margin {margins[np.isnan(table).any(axis=1)][0]:.3g}. "
                "Write it so that it cannot overflow, as with numpy.logaddexp."
            )
        table[slopes <= 0] = values.min(), 0, 0
        # Curvatures are rounded on the scale of the slopes, and must fit it.
        table[:, 2] = np.minimum(table[:, 2], table[:, 1])
        return np.asarray(table.clip(0, _LARGEST_VALUE))
