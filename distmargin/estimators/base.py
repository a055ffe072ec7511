"""What every estimator shares: choosing an engine, supervising a fit, predicting and saving."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Protocol

import dask
import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from distmargin import model_file
from distmargin._types import Array
from distmargin.compute.threads import Threads
from distmargin.data.part import Part
from distmargin.data.schema import Schema
from distmargin.data.table import Table
from distmargin.engines.base import thread_count
from distmargin.engines.choice import engine_for
from distmargin.engines.dask.prediction import map_rows
from distmargin.engines.progress import ProgressDisplay
from distmargin.engines.supervisor import Callback, FitState, supervise


class Scorer(Protocol):
    """The fitted part of a model. It travels to workers, so it holds nothing else."""

    def scores(self, table: Table, threads: Threads) -> Array:
        """One float64 score for each row and class."""


@dataclass(frozen=True)
class _Prediction:
    schema: Schema
    scorer: Scorer
    finish: Callable[[Array], Array]
    n_threads: int

    def __call__(self, features: Any) -> Array:
        table = self.schema.table(self.schema.align(features))
        with Threads(self.n_threads) as threads:
            return self.finish(self.scorer.scores(table, threads))


@dataclass(frozen=True)
class Labels:
    classes: Array

    def __call__(self, scores: Array) -> Array:
        return np.asarray(self.classes[scores.argmax(axis=1)])


def _decision_values(scores: Array) -> Array:
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


class BaseClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "categorical_features": [list, tuple, range, np.ndarray, pd.Index, pd.Series, None],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "warm_start": ["boolean"],
        "random_state": [Interval(Integral, 0, None, closed="left"), None],
        "n_jobs": [
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
            None,
        ],
        "verbose": ["verbose", None],
        "callbacks": [list, tuple, None],
    }

    n_jobs: int | None
    verbose: bool | int | None
    callbacks: Sequence[Callback] | None
    history_: pd.DataFrame
    _schema: Schema

    @property
    @abstractmethod
    def _scorer(self) -> Scorer: ...

    @abstractmethod
    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The fitted state beyond schema and history, as JSON values and arrays."""

    @abstractmethod
    def _restore(self, fitted: dict[str, Any], file: model_file.ModelFile) -> None:
        """The inverse of `_export`, called once the schema is set. It must check every index."""

    def predict(self, X: Any) -> Any:
        """The class with the largest score, shape (n,). Lazy if `X` is a Dask collection."""
        check_is_fitted(self)
        return self._predict(X, Labels(self.classes_), "prediction")

    def decision_function(self, X: Any) -> Any:
        """The classes' scores, shape (n, m); with two classes f_1 - f_0, shape (n,)."""
        return self._predict(X, _decision_values, "decision")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. As in `fit`, `y` and `sample_weight` may name columns of a frame."""
        from sklearn.metrics import accuracy_score

        named = [each for each in (y, sample_weight) if isinstance(each, str)]
        y, weights = (X[each] if isinstance(each, str) else each for each in (y, sample_weight))
        X = X.drop(columns=named) if named else X
        predicted, y, weights = dask.compute(self.predict(X), y, weights, traverse=False)
        return float(accuracy_score(y, predicted, sample_weight=weights))

    def save(self, path: model_file.PathLike) -> None:
        """Write the model to any fsspec path, atomically. Callbacks are left out."""
        check_is_fitted(self)
        fitted, arrays = self._export()
        header = {
            "estimator": type(self).__name__,
            "parameters": _parameters_to_json(self.get_params()),
            "schema": self._schema.to_json(),
            "history": self.history_.to_dict("list"),
            "fitted": fitted,
        }
        model_file.write(path, header, arrays)

    @classmethod
    def _load(cls, file: model_file.ModelFile) -> "BaseClassifier":
        parameters = dict(file.header["parameters"])
        if isinstance(parameters.get("class_weight"), list):
            parameters["class_weight"] = dict(parameters["class_weight"])
        model = cls(**parameters)
        model._validate_params()
        model._adopt(Schema.from_json(file.header["schema"]), pd.DataFrame(file.header["history"]))
        model._restore(file.header["fitted"], file)
        return model

    def _train(
        self, state: FitState, max_rounds: int, training: Part, evaluation: Part | None = None
    ) -> tuple[pd.DataFrame, bool]:
        """Advance `state` on the data's engine. Returns the history, and if a callback ended it."""
        started = time.perf_counter()
        if training.labels is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if not all(map(callable, self.callbacks or ())):
            raise TypeError("callbacks must be a list of functions that take one argument.")
        name = getattr(training.labels, "name", None)
        if isinstance(name, str) and name in getattr(training.features, "columns", ()):
            warnings.warn(
                f"y is named {name!r}, and so is a column of X, which will be used as a feature. "
                f"If it is the label, call fit(X, {name!r}) instead.",
                stacklevel=3,
            )
        engine = engine_for(training, evaluation, self.n_jobs)
        with ProgressDisplay(type(self).__name__, max_rounds, self.verbose) as display:
            rounds, stopped = supervise(engine, state, [display, *(self.callbacks or ())], started)
        rows = [{"round": each.round, **each.metrics, "seconds": each.seconds} for each in rounds]
        return pd.DataFrame(rows, columns=None if rows else ["round", "seconds"]), stopped

    def _adopt(self, schema: Schema, history: pd.DataFrame) -> None:
        self._schema = schema
        self.history_ = history
        self.classes_ = schema.classes
        self.n_features_in_ = schema.n_features
        if schema.names:
            self.feature_names_in_ = np.array(schema.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _predict(
        self, X: Any, finish: Callable[[Array], Array], name: str, scorer: Scorer | None = None
    ) -> Any:
        """`finish(scores)` for each row: at once, or lazily with one thread for each partition."""
        check_is_fitted(self)
        schema, scorer = self._schema, scorer or self._scorer
        if not dask.is_dask_collection(X):
            predict = _Prediction(schema, scorer, finish, thread_count(self.n_jobs, CPU_COUNT))
            return predict(schema.align(X, type(self).__name__))
        # Wrong columns are reported now, not when the result is computed.
        sample = np.empty((0, *X.shape[1:])) if hasattr(X, "chunks") else X._meta
        schema.align(sample, type(self).__name__)
        empty = finish(np.zeros((0, len(schema.classes))))
        return map_rows(_Prediction(schema, scorer, finish, 1), X, empty, schema.classes, name)

    def _local_threads(self) -> Threads:
        return Threads(thread_count(self.n_jobs, CPU_COUNT))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def evaluation_part(eval_set: Sequence[Any] | None) -> Part | None:
    """Read the `eval_set` argument of `fit`."""
    if eval_set is None:
        return None
    if isinstance(eval_set, list) and len(eval_set) == 1:  # as XGBoost and LightGBM spell it
        eval_set = eval_set[0]
    is_sequence = isinstance(eval_set, tuple | list) and len(eval_set) in (2, 3)
    if not is_sequence or isinstance(eval_set[0], tuple) or eval_set[1] is None:
        raise ValueError("eval_set must be one tuple, (X, y) or (X, y, sample_weight).")
    return Part(*eval_set)


def _parameters_to_json(parameters: Mapping[str, Any]) -> dict[str, Any]:
    saved = {name: _plain(value) for name, value in parameters.items() if name != "callbacks"}
    if isinstance(saved.get("class_weight"), dict):  # JSON keys would turn labels into strings
        saved["class_weight"] = _plain(list(saved["class_weight"].items()))
    return saved


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple | range) else value
