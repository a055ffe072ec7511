"""Opening a saved model."""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

from distmargin import model_file

T = TypeVar("T")

# The only classes that a file can name. Modules are imported on demand, since some need extras.
_MODULES = {
    "AdaBoostMEClassifier": "distmargin",
    "AdaBoostMHClassifier": "distmargin",
    "AdaBoostMLClassifier": "distmargin",
    "BoostedRegressor": "distmargin",
    "GentleBoostClassifier": "distmargin",
    "KernelMarginClassifier": "distmargin",
    "KernelMultiSVC": "distmargin",
    "LinearMultiSVC": "distmargin",
    "MarginBoostClassifier": "distmargin",
    "XGBMarginClassifier": "distmargin.xgboost",
}


def estimator_class(name: str) -> Any:
    """The class that a saved file names."""
    if name not in _MODULES:
        raise ValueError(f"This version has no estimator named {name!r}. Upgrade distmargin.")
    return getattr(importlib.import_module(_MODULES[name]), name)


def load(path: model_file.PathLike) -> Any:
    """Read a model that `save` wrote, from any fsspec path. No code in the file is run.

    It reads past any cache that the URL names, such as `simplecache::`.

    Raises `ValueError` if the file is damaged or comes from a newer format.
    """
    return load_annotated(path, dict)[0]


def load_annotated(
    path: model_file.PathLike, parse: Callable[[Any], T], content: bytes | None = None
) -> tuple[Any, T]:
    """The model, and what `parse` makes of the header. If that fails, the file is damaged."""
    with model_file.read(path) if content is None else model_file.unpack(content, path) as file:
        name = file.header["estimator"]
        if name in _MODULES:
            return estimator_class(name)._load(file), parse(file.header)
    raise ValueError(f"{path} holds a {name}, which this version lacks. Upgrade distmargin.")
