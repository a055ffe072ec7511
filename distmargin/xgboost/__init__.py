"""The margin-vector losses as an XGBoost objective, and an estimator that trains with it."""

from distmargin._extras import importing

with importing("xgboost", "xgboost", "distmargin.xgboost, here and on every worker,"):
    import xgboost as _xgboost  # noqa: F401

from distmargin.xgboost._classifier import XGBMarginClassifier
from distmargin.xgboost._objective import MarginObjective

__all__ = ["MarginObjective", "XGBMarginClassifier"]
