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
class Absent:
    """What is left of a user's loss in a loaded model."""

    name: str
    digest: str

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise ValueError(self.explanation)

    value = derivative = second_derivative = _refuse

    @property
    def explanation(self) -> str:
        need = "probabilities or another fit" if isinstance(self, Loss) else "another fit"
        return (
            f"This model's loss is your own {self.name}, and a saved file holds no code. For "
            f"{need}, pass it again with set_params(loss=...)."
        )

    def __repr__(self) -> str:
        return self.name


class AbsentLoss(Absent, Loss):
    pass


class AbsentRegressionLoss(Absent, RegressionLoss):
    pass


def loss_to_json(loss: Loss | RegressionLoss) -> Any:
    key = "own" if isinstance(loss, Loss) else "own_regression"
    if isinstance(loss, Absent):
        return {key: loss.name, "digest": loss.digest}
    if isinstance(loss, Loss) and (formula := _formula(loss)):
        return formula
    with np.errstate(all="ignore"):
        if isinstance(loss, Loss):
            return {key: Loss.__repr__(loss), "digest": _digest(loss.value(_MARGINS))}
        values = loss.value(*(each.reshape(-1, 1) for each in np.meshgrid(_MARGINS, _MARGINS)))
    return {key: RegressionLoss.__repr__(loss), "digest": _digest(values.ravel())}


def loss_from_json(saved: Any) -> Any:
    if isinstance(saved, str):
        return get_loss(saved)
    for key, kind in ("own", AbsentLoss), ("own_regression", AbsentRegressionLoss):
        if key in saved:
            return kind(str(saved[key]), str(saved["digest"]))
    below = -math.inf if saved["below"] is None else float(saved["below"])
    return loss_from_json(saved["linearized"]).linearized(below)


def _digest(values: Any) -> str:
    text = " ".join(format(each, _DIGITS) for each in values)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _formula(loss: Loss) -> Any:
    """How to make the loss from the table, or None if it does not come from there."""
    if isinstance(loss, Linearized):
        smooth, below = _formula(loss.smooth), None if loss.below == -math.inf else loss.below
        return smooth and {"linearized": smooth, "below": below}
    return next((name for name in LOSS_NAMES if type(get_loss(name)) is type(loss)), None)
