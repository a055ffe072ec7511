"""The margin-vector losses as an XGBoost objective, and an estimator that trains with it."""

try:
    import xgboost as _xgboost  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "xgboost":
        raise
    raise ModuleNotFoundError(
        'distmargin.xgboost needs XGBoost. Install it with `pip install "xgboost>=3.2"`, or with '
        '`pip install ".[xgboost]"` in distmargin\'s folder.',
        name="xgboost",
    ) from None

from distmargin.xgboost._classifier import XGBMarginClassifier
from distmargin.xgboost._objective import MarginObjective

__all__ = ["MarginObjective", "XGBMarginClassifier"]
