"""What every estimator shares: choosing an engine, supervising a fit and saving."""

import copyreg
import os
import time
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from types import MappingProxyType
from typing import Any, ClassVar, SupportsIndex

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from distmargin import model_file
from distmargin._types import Array
from distmargin.boosting.validation.eval_metric import AbsentMetric, own_name
from distmargin.data.part import Part
from distmargin.data.schema import Schema, Task
from distmargin.engines.checkpoint import Checkpoint
from distmargin.engines.choice import engine_for, label_names
from distmargin.engines.progress import ProgressDisplay
from distmargin.engines.state import FitState, Progress
from distmargin.engines.supervisor import Callback, supervise
from distmargin.estimators.costs import cost_matrix, costs_from_json, costs_to_json
from distmargin.estimators.predictor import Classifier, Predictor
from distmargin.estimators.sklearn_internals import Interval, StrOptions
from distmargin.losses import Loss, RegressionLoss
from distmargin.losses.saving import loss_from_json, loss_to_json

# These belong to one run, and a checkpoint's URL may hold a password.
_UNSAVED = ("callbacks", "checkpoint")
_NOT_IN_TRAINING = ("n_jobs", "verbose", "costs")
_MODEL_FILE = "model_file"
_TRAINING_FILE = "training_file"  # the command's annotation
_OWN_KEYS = {
    *model_file.STAMP,
    *("estimator", "parameters", "schema", "history", "fitted", "label_names"),
}


@dataclass(kw_only=True, repr=False, eq=False)
class _CommonParameters:
    """Estimators are dataclasses, so that each states only the parameters that it adds."""

    categorical_features: Any = None
    warm_start: bool = False
    random_state: int | None = 0
    n_jobs: int | None = None
    verbose: bool | int | None = None
    callbacks: Sequence[Callback] | None = None
    checkpoint: model_file.PathLike | None = None


class BaseModel(_CommonParameters, Predictor, BaseEstimator):  # type: ignore[misc]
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
        "checkpoint": [str, os.PathLike, None],
    }

    _streams: ClassVar[bool] = False  # its program reads the rows in a few passes, and no more
    _tasks: ClassVar[tuple[Task, ...]] = ("classes",)

    history_: pd.DataFrame
    _annotations: Mapping[str, Any] = MappingProxyType({})  # further entries of its file's header

    @abstractmethod
    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The fitted state beyond schema and history, as JSON values and arrays."""

    @abstractmethod
    def _restore(self, fitted: dict[str, Any], file: model_file.ModelFile) -> None:
        """The inverse of `_export`, called once the schema is set. It must check every index."""

    def save(self, path: model_file.PathLike) -> None:
        """Write the model to any fsspec path, atomically, without callbacks and checkpoint.

        On a store that can rename, a draft is renamed over the file. Where that is not allowed, as
        on WebHDFS, the old file first moves to `NAME.previous.tmp`, which `load` reads if the
        writer dies just then. An object store gets one upload, which needs only the right to write
        that object and never creates a bucket.
        """
        model_file.write(path, *self._contents())

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A model file's header and arrays."""
        self._check_costs(self._schema)
        fitted, arrays = self._export()
        header = {
            **self._annotations,
            "estimator": type(self).__name__,
            "parameters": parameters_to_json(self.get_params()),
            "schema": self._schema.to_json(),
            "history": self.history_.to_dict("list"),
            "fitted": fitted,
            "label_names": self._label_names,
        }
        return header, arrays

    @classmethod
    def _load(cls, file: model_file.ModelFile) -> "BaseModel":
        is_model = "checkpoint_version" not in file.header
        model_file.require(is_model, "it is a checkpoint: pass it as checkpoint= and call fit")
        parameters = parameters_from_json(file.header["parameters"])
        model = cls(**parameters)
        model._validate_params()
        history = pd.DataFrame(file.header["history"])
        is_whole = np.isfinite(history[["round", "seconds"]].to_numpy(float)).all()
        is_numeric = history.empty or all(each.kind in "if" for each in history.dtypes)
        model_file.require(is_whole and is_numeric, "its history is malformed")
        model._adopt(_schema_in(file.header), history)
        model._annotations = {key: file.header[key] for key in file.header.keys() - _OWN_KEYS}
        model._label_names = [str(each) for each in file.header.get("label_names") or ()] or None
        model._restore(file.header["fitted"], file)
        return model

    def _train(
        self,
        state: FitState,
        max_rounds: int | None,
        training: Part,
        evaluation: Part | None = None,
    ) -> tuple[pd.DataFrame, bool]:
        """Advance `state` on the data's engine. Returns the history, and if a callback ended it."""
        started = time.perf_counter()
        if training.labels is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if not all(map(callable, self.callbacks or ())):
            raise TypeError("callbacks must be a list of functions that take one argument.")
        _warn_of_leaks(training)
        engine = engine_for(training, evaluation, self.n_jobs, self._streams)
        with ProgressDisplay(type(self).__name__, max_rounds, self.verbose) as display:
            callbacks: list[Callback] = [display, *(self.callbacks or ())]
            if getattr(self, "costs", None) is not None:  # the classes are known from round 1 on
                callbacks.append(lambda _: self._check_costs(state.schema()))
            rounds, stopped = supervise(
                engine, state, callbacks, started, self._checkpoint(), display.note
            )
        self._label_names = label_names(training) or (
            self._label_names if self.warm_start else None
        )
        if not self.warm_start:
            self._annotations = {}  # they describe the rows of an earlier fit
        rows = [{"round": each.round, **each.metrics, "seconds": each.seconds} for each in rounds]
        return pd.DataFrame(rows, columns=None if rows else ["round", "seconds"]), stopped

    def _check_costs(self, schema: Schema) -> None:
        if (costs := getattr(self, "costs", None)) is not None:
            cost_matrix(costs, schema)

    def _checkpoint(self) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        shaping = {k: v for k, v in self.get_params().items() if k not in _NOT_IN_TRAINING}
        parameters = parameters_to_json(shaping)
        start = None
        if self.warm_start and self.__sklearn_is_fitted__() and len(self.history_):
            metrics = self.history_.iloc[-1].dropna().to_dict()
            number, seconds = int(metrics.pop("round")), metrics.pop("seconds")
            start = Progress(number, metrics, seconds)
        return Checkpoint(self.checkpoint, type(self).__name__, parameters, start, self._tasks)

    def _adopt(self, schema: Schema, history: pd.DataFrame) -> None:
        self._check_costs(schema)
        self._schema = schema
        self.history_ = history
        self.n_features_in_ = schema.n_features
        if schema.names:
            self.feature_names_in_ = np.array(schema.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def __getstate__(self) -> Any:
        """For skops: a model file, which is checked on loading and needs trust in no other type."""
        if self.__sklearn_is_fitted__() and not _is_users_subclass(self):
            return {_MODEL_FILE: model_file.pack(*self._contents())}
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _MODEL_FILE in state:
            with model_file.unpack(state[_MODEL_FILE], "The stored model") as file:
                self.__dict__.update(self._load(file).__dict__)
        else:
            super().__setstate__(state)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """`pickle` and `copy` take the attributes as they are, callbacks included."""
        if _is_users_subclass(self):
            return super().__reduce_ex__(protocol)
        return copyreg.__newobj__, (type(self),), super().__getstate__()  # type: ignore[attr-defined]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class BaseClassifier(Classifier, BaseModel):
    def _adopt(self, schema: Schema, history: pd.DataFrame) -> None:
        super()._adopt(schema, history)
        self.classes_ = schema.classes


def _warn_of_leaks(training: Part) -> None:
    y, columns = training.labels, getattr(training.features, "columns", ())
    names = [*y.columns] if hasattr(type(y), "columns") else [getattr(y, "name", None)]
    if shared := [each for each in names if isinstance(each, str) and each in columns]:
        warnings.warn(
            f"y is named {shared[0]!r}, and so is a column of X, which will be used as a feature. "
            f"If it is the label, call fit(X, {names if len(names) > 1 else names[0]!r}) instead.",
            stacklevel=4,
        )


def _is_users_subclass(model: BaseModel) -> bool:
    """Such a class may have state of its own, which a model file would lose."""
    return not type(model).__module__.startswith("distmargin.")


def _schema_in(header: Mapping[str, Any]) -> Schema:
    schema = Schema.from_json(header["schema"])
    if (origin := header.get(_TRAINING_FILE)) is None:
        return schema
    if header["format_version"] < 4:  # the command kept its marks and its times to itself
        schema = replace(schema, missing=tuple(map(str, origin["missing"])), takes_days=True)
    # Such a fit, or one that resumed its checkpoint, saw its dates as numbers of days.
    dates = {i for i, name in enumerate(schema.names or ()) if name in origin.get("dates", ())}
    if dates := dates - schema.times.keys():
        schema = replace(schema, times=schema.times | dict.fromkeys(dates, "date"), takes_days=True)
    return schema


def check_warm_rounds(n_estimators: int | str, n_fitted: int) -> None:
    if not isinstance(n_estimators, str) and n_estimators < n_fitted:
        raise ValueError(
            f"n_estimators={n_estimators} is below the {n_fitted} rounds already fitted, which "
            "warm_start keeps. Raise it, or set warm_start=False to begin again."
        )


def continued_history(earlier: pd.DataFrame, n_kept: int, later: pd.DataFrame) -> pd.DataFrame:
    """The rounds that a warm start began with, and then its own."""
    earlier = earlier[earlier["round"] <= n_kept]
    return pd.concat([earlier, later], ignore_index=True).infer_objects() if len(later) else earlier


def evaluation_part(
    eval_set: Sequence[Any] | None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    takes_init_score: bool = False,
) -> Part | None:
    """Read the validation rows of `fit`, in either spelling."""
    if any(each is not None for each in (X_val, y_val, sample_weight_val)):
        if eval_set is not None:
            raise ValueError("eval_set and X_val both give validation rows. Pass only one of them.")
        if X_val is None or y_val is None:
            raise ValueError("Validation rows need both X_val and y_val. Pass the two together.")
        return Part(X_val, y_val, sample_weight_val)
    if eval_set is None:
        return None
    if isinstance(eval_set, list) and len(eval_set) == 1:  # as XGBoost and LightGBM spell it
        eval_set = eval_set[0]
    is_sequence = isinstance(eval_set, tuple | list) and len(eval_set) in (2, 3, 4)
    if not is_sequence or isinstance(eval_set[0], tuple) or eval_set[1] is None:
        raise ValueError("eval_set must be one tuple, (X, y) or (X, y, sample_weight).")
    if len(eval_set) == 4 and not takes_init_score:
        raise ValueError(
            "eval_set must be (X, y) or (X, y, sample_weight), unless the fit has an init_score."
        )
    return Part(
        **dict(zip(("features", "labels", "weights", "init_score"), eval_set, strict=False))
    )


def parameters_to_json(parameters: Mapping[str, Any]) -> dict[str, Any]:
    saved = {name: _plain(value) for name, value in parameters.items() if name not in _UNSAVED}
    if isinstance(saved.get("class_weight"), dict):  # JSON keys would turn labels into strings
        saved["class_weight"] = _plain(list(saved["class_weight"].items()))
    if isinstance(saved.get("monotonic_cst"), dict):  # columns are matched by their names as text
        saved["monotonic_cst"] = {str(name): sign for name, sign in saved["monotonic_cst"].items()}
    if saved.get("costs") is not None:
        saved["costs"] = _plain(costs_to_json(parameters["costs"]))
    if callable(saved.get("eval_metric")):
        saved["eval_metric"] = {"own": own_name(saved["eval_metric"])}
    return saved


def parameters_from_json(saved: Mapping[str, Any]) -> dict[str, Any]:
    # A file must not be able to choose a path that a later fit writes to.
    parameters = {name: value for name, value in saved.items() if name not in _UNSAVED}
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    if isinstance(parameters.get("loss"), dict):
        parameters["loss"] = loss_from_json(parameters["loss"])
    if "costs" in parameters:
        parameters["costs"] = costs_from_json(parameters["costs"])
    if isinstance(parameters.get("eval_metric"), dict):
        parameters["eval_metric"] = AbsentMetric(str(parameters["eval_metric"]["own"]))
    return parameters


def _plain(value: Any) -> Any:
    if isinstance(value, Loss | RegressionLoss):
        return loss_to_json(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple | range) else value
