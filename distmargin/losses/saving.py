"""A `Loss` as JSON values. A file holds no code, so a user's own is recognised but not rebuilt."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from distmargin.losses.absolute import LOSS_NAMES, Linearized, Loss, get_loss
from distmargin.losses.regression import RegressionLoss

# Two losses count as one if their values agree here. Few digits, since CPUs round differently.
_MARGINS = np.outer([-1, 1], 1.3 ** np.arange(-10, 25)).ravel()
_DIGITS = ".7e"


@dataclass(frozen=True, repr=False)
class AbsentLoss(Loss):
    """What is left of a user's loss in a loaded model."""

    name: str
    digest: str

    def _refuse(self, margins: Any) -> NoReturn:
        raise ValueError(self.explanation)

    value = derivative = second_derivative = _refuse

    @property
    def explanation(self) -> str:
        return (
            f"This model's loss is your own {self.name}, and a saved file holds no code. For "
            "probabilities or another fit, pass it again with set_params(loss=...)."
        )

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class AbsentRegressionLoss(RegressionLoss):
    """The same for a regressor, whose predictions do not need it."""

    name: str
    digest: str

    def _refuse(self, y: Any, scores: Any) -> NoReturn:
        raise ValueError(
            f"This model's loss is your own {self.name}, and a saved file holds no code. To fit "
            "again, pass it with set_params(loss=...)."
        )

    value = derivative = second_derivative = _refuse

    def __repr__(self) -> str:
        return self.name


def regression_loss_to_json(loss: RegressionLoss) -> Any:
    if isinstance(loss, AbsentRegressionLoss):
        return {"own_regression": loss.name, "digest": loss.digest}
    with np.errstate(all="ignore"):
        values = loss.value(*(each.reshape(-1, 1) for each in np.meshgrid(_MARGINS, _MARGINS)))
    return {"own_regression": RegressionLoss.__repr__(loss), "digest": _digest(values.ravel())}


def _digest(values: Any) -> str:
    text = " ".join(format(each, _DIGITS) for each in values)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def loss_to_json(loss: Loss) -> Any:
    if (formula := _formula(loss)) is not None:
        return formula
    if isinstance(loss, AbsentLoss):
        return {"own": loss.name, "digest": loss.digest}
    with np.errstate(all="ignore"):
        return {"own": Loss.__repr__(loss), "digest": _digest(loss.value(_MARGINS))}


def regression_loss_from_json(saved: Any) -> RegressionLoss:
    return AbsentRegressionLoss(str(saved["own_regression"]), str(saved["digest"]))


def loss_from_json(saved: Any) -> Loss:
    if isinstance(saved, str):
        return get_loss(saved)
    if "own" in saved:
        return AbsentLoss(str(saved["own"]), str(saved["digest"]))
    below = -math.inf if saved["below"] is None else float(saved["below"])
    return loss_from_json(saved["linearized"]).linearized(below)


def _formula(loss: Loss) -> Any:
    """How to make the loss from the table, or None if it does not come from there."""
    if isinstance(loss, Linearized):
        smooth, below = _formula(loss.smooth), None if loss.below == -math.inf else loss.below
        return smooth and {"linearized": smooth, "below": below}
    return next((name for name in LOSS_NAMES if type(get_loss(name)) is type(loss)), None)
