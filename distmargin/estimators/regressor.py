"""The boosted regressor."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.base import RegressorMixin

from distmargin._types import Array
from distmargin.boosting.objectives.choice import REGRESSION_LOSSES
from distmargin.boosting.settings import MAX_LEAVES
from distmargin.boosting.validation.eval_metric import REGRESSION_METRICS
from distmargin.data.part import Part
from distmargin.estimators.boosted_trees import AUTO, Linked, TunedTrees
from distmargin.estimators.regression_metrics import RegressionMetrics, measure_errors
from distmargin.estimators.sklearn_internals import Interval, StrOptions
from distmargin.losses import RegressionLoss


@dataclass(kw_only=True, repr=False, eq=False)
class BoostedRegressor(RegressorMixin, TunedTrees):  # type: ignore[misc]
    """Boosting of numbers, with one tree a round for all outputs.

    It has the tuner of `MarginBoostClassifier`, and all its other parameters and attributes but
    those about classes. The target is standardised first, so `l2_regularization` and
    `min_leaf_weight` count in about the weight of a row, whatever the target's size.

    Parameters
    ----------
    loss : {"squared_error", "poisson", "tweedie", "quantile"} or a `losses.RegressionLoss`
        The first three predict the mean. Poisson and Tweedie take no negative target and have a
        log link, so an exposure enters as `init_score=np.log(exposure)`.
    power : float
        Of the Tweedie loss: from 1, which is Poisson's, to 2, which is the gamma's.
    quantile : float
        The one that the quantile loss predicts, between 0 and 1. With automatic rounds, training
        aims as much further out as held-out rows need, and `plan_` says how far.
    monotonic_cst : list, dict or None
        With one output, makes it only rise (1) or only fall (-1) as a numeric column grows. Give a
        dict by name, or a list with 1, -1 or 0 for each column.
    eval_metric : str or callable
        What early stopping follows. `history_` and `validation_` have "mae" and, by the loss,
        "rmse", "deviance" or "loss"; a quantile has its "coverage" and "pinball_loss". With several
        outputs they are means over the standardised ones. Your own is `f(y, predictions)`, and
        returns a loss for each row.
    """

    loss: str | RegressionLoss = "squared_error"
    power: float = 1.5
    quantile: float = 0.5

    _tasks = ("numbers",)
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **{k: v for k, v in TunedTrees._parameter_constraints.items() if k != "class_weight"},
        "loss": [StrOptions(set(REGRESSION_LOSSES)), RegressionLoss],
        "power": [Interval(Real, 1, 2, closed="both")],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
        "max_leaf_nodes": [Interval(Integral, 2, MAX_LEAVES, closed="both"), AUTO, None],
        "eval_metric": [StrOptions({"auto", *REGRESSION_METRICS}), callable],
    }

    def predict(self, X: Any, *, init_score: Any = None) -> Any:
        """The predictions, shape (n,), or (n, k) with several outputs.

        They are lazy on Dask and Spark, where a frame comes back with the column "prediction".
        Every prediction method also takes one row as a dict by column name, and `init_score` as
        `fit` does.
        """
        return self._predict(X, _squeezed, "prediction", Linked(self._model), init_score)

    def staged_predict(self, X: Any, *, init_score: Any = None) -> Iterator[Any]:
        """Yield what `predict` would give after each round."""
        return self._staged(X, _squeezed, "prediction", init_score, is_linked=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, init_score: Any = None) -> float:
        """R², as a mean over the outputs. As in `fit`, the others may name columns of a frame."""
        return self._metrics(Part(X, y, sample_weight, init_score=init_score)).r2

    def _metrics(self, rows: Part) -> RegressionMetrics:
        summary = partial(measure_errors, self._model.objective)
        return cast(
            RegressionMetrics, self._measure(summary, rows, np.asarray, Linked(self._model))
        )

    def _validate_params(self) -> None:
        super()._validate_params()
        for name, loss in (("power", "tweedie"), ("quantile", "quantile")):
            if getattr(self, name) != getattr(BoostedRegressor, name) and self.loss != loss:
                raise ValueError(f'{name} is set, but only loss="{loss}" reads it. Pass that too.')

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in ("poisson", "tweedie")
        return tags


def _squeezed(predictions: Array) -> Array:
    return predictions[:, 0] if predictions.shape[1] == 1 else predictions
