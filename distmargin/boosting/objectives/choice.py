"""From a target and a `loss` to the objective. A new regression loss needs one line here."""

from collections.abc import Callable

from distmargin.boosting.objectives.classes import Classes
from distmargin.boosting.objectives.labels import Labels
from distmargin.boosting.objectives.links import Link
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.objectives.own_margin import OwnMargin
from distmargin.boosting.objectives.own_regression import OwnRegression
from distmargin.boosting.objectives.quantile import Quantile
from distmargin.boosting.objectives.squared_error import SquaredError
from distmargin.boosting.objectives.tweedie import Tweedie
from distmargin.boosting.settings import BoostingParams
from distmargin.data.schema import Coding, Schema
from distmargin.losses import get_loss
from distmargin.losses.relative import RELATIVE_LOSSES
from distmargin.losses.saving import loss_to_json

REGRESSION_LOSSES: dict[str, Callable[[int, Coding, BoostingParams], Objective]] = {
    "squared_error": lambda m, coding, params: SquaredError(m, coding),
    "poisson": lambda m, coding, params: Tweedie(m, coding, 1.0),
    "tweedie": lambda m, coding, params: Tweedie(m, coding, params.power),
    "quantile": lambda m, coding, params: Quantile(m, coding, params.quantile),
}


def objective_for(schema: Schema, params: BoostingParams, link: Link) -> Objective:
    m, loss, is_own = len(schema.classes), params.loss, not isinstance(params.loss, str)
    if schema.task == "numbers":
        if is_own:
            return OwnRegression(m, schema.coding, loss)
        return REGRESSION_LOSSES[loss](m, schema.coding, params)
    name = loss_to_json(loss) if is_own else loss  # a file keeps only the name of one of ours
    is_compiled = isinstance(name, str) and name in RELATIVE_LOSSES
    if schema.task == "classes":
        if is_compiled:
            return Classes(m, link, name)
        return OwnMargin(m, phi=loss if is_own else get_loss(name), coding=schema.coding)
    if not is_compiled:
        raise ValueError(
            "A matrix of labels is learnt by the log loss, and takes no loss of your own. Drop "
            "loss=, or fit a model to each label."
        )
    return Labels(m, schema.n_strata, slope=2.0 if link == "one_against_all" else 1.0)
