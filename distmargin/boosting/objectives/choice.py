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
    if schema.task == "classes":
        return OwnMargin(m, phi=loss, coding=schema.coding) if is_own else Classes(m, link, loss)
    if is_own:
        raise ValueError(
            "A matrix of labels is learnt by the log loss, and takes no loss of your own. Drop "
            "loss=, or fit a model to each label."
        )
    return Labels(m, schema.n_strata, slope=2.0 if link == "one_against_all" else 1.0)
