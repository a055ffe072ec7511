"""Multi-class margin classifiers on a laptop or a cluster."""

import importlib
from typing import TYPE_CHECKING, Any

from distmargin._version import __version__

if TYPE_CHECKING:
    from distmargin.estimators.boosters import (
        AdaBoostMEClassifier,
        AdaBoostMHClassifier,
        AdaBoostMLClassifier,
        GentleBoostClassifier,
        MarginBoostClassifier,
    )
    from distmargin.estimators.kernel_machines import KernelMarginClassifier, KernelMultiSVC
    from distmargin.estimators.linear_svm import LinearMultiSVC
    from distmargin.estimators.loading import load
    from distmargin.estimators.regressor import BoostedRegressor

__all__ = [
    "AdaBoostMEClassifier",
    "AdaBoostMHClassifier",
    "AdaBoostMLClassifier",
    "BoostedRegressor",
    "GentleBoostClassifier",
    "KernelMarginClassifier",
    "KernelMultiSVC",
    "LinearMultiSVC",
    "MarginBoostClassifier",
    "__version__",
    "load",
]

# Imported on first use, because every `dask` command imports this package for `dask submit`.
_SOURCES = (
    "distmargin.estimators.loading",
    "distmargin.estimators.boosters",
    "distmargin.estimators.regressor",
    "distmargin.estimators.linear_svm",
    "distmargin.estimators.kernel_machines",
)


def __getattr__(name: str) -> Any:
    if name in ("explain", "losses"):
        return importlib.import_module(f"distmargin.{name}")
    if name in __all__:
        for module in map(importlib.import_module, _SOURCES):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
