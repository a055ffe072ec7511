"""The margin-vector losses as an XGBoost objective, and an estimator that trains with it."""

try:
    import xgboost as _xgboost  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "xgboost":
        raise
    raise ModuleNotFoundError(
        "distmargin.xgboost needs XGBoost, here and on every worker. In your copy of distmargin, "
        'run: pip install ".[xgboost]"',
        name="xgboost",
    ) from None

from distmargin.xgboost._classifier import XGBMarginClassifier
from distmargin.xgboost._objective import MarginObjective

__all__ = ["MarginObjective", "XGBMarginClassifier"]
