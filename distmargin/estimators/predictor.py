"""Predicting with a fitted model, at once or lazily on the data's engine."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Generic, Protocol, TypeVar, cast

import dask
import numpy as np
from dask.system import CPU_COUNT
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError

from distmargin._types import Array
from distmargin.compute.threads import Threads
from distmargin.data.columns import encode_labels
from distmargin.data.one_row import code_row
from distmargin.data.part import Part, as_column, unpack
from distmargin.data.schema import Schema
from distmargin.data.table import Table
from distmargin.data.targets import code_targets
from distmargin.engines.base import thread_count
from distmargin.engines.choice import is_lazy, is_spark_frame, measure_parts, predict_lazily
from distmargin.estimators.costs import cost_matrix
from distmargin.estimators.init_score import InitScore, locate

T = TypeVar("T")


class Scorer(Protocol):
    """The fitted part of a model. It travels to workers, so it holds nothing else.

    One that has a quicker way for a single `Row` offers it as `row_scores(row)`. One that
    takes an `init_score` gives the scorer for those rows as `starting_from(init_score)`.
    """

    def scores(self, table: Table, threads: Threads) -> Array:
        """One float64 score for each row and class."""


@dataclass(frozen=True)
class _Prediction:
    schema: Schema
    scorer: Any
    finish: Callable[[Array], Array]
    n_threads: int
    owner: str  # the estimator, as messages name it
    init_score: InitScore | None = None

    def __call__(self, features: Any) -> Array:
        scorer = self.scorer
        if self.init_score is not None:
            features, given = self.init_score.split(features, self.schema)
            scorer = scorer.starting_from(given)
        table = self.schema.table(self.schema.align(features, self.owner))
        with Threads(self.n_threads) as threads:
            return self.finish(scorer.scores(table, threads))


@dataclass(frozen=True)
class Labels:
    """The class of the largest score, or with `costs` that of least expected cost."""

    classes: Array
    costs: Array | None = None
    link: Callable[[Array], Array] = np.asarray  # from the scores to probabilities

    def __call__(self, scores: Array) -> Array:
        return np.asarray(self.classes[self.positions(scores)])

    def positions(self, scores: Array) -> Array:
        if self.costs is None:
            return np.asarray(scores.argmax(axis=1))
        return np.asarray((self.link(scores) @ self.costs).argmin(axis=1))


class Signs:
    """1 for each label whose score is positive, and otherwise 0."""

    def __call__(self, scores: Array) -> Array:
        return np.asarray(scores > 0, np.int64)

    positions = __call__


@dataclass(frozen=True)
class _Measure:
    """`summary(schema, y, predictions, weights)` of one partition, or None if it has no rows."""

    summary: Callable[[Schema, Any, Array, Array], Any]
    predict: _Prediction

    def __call__(self, part: Part) -> Any:
        rows, predict = unpack(part), self.predict
        if not len(rows.weights):
            return None
        if rows.init_score is not None:
            predict = replace(predict, init_score=InitScore(values=rows.init_score))
        return self.summary(predict.schema, rows.labels, predict(rows.features), rows.weights)


def _tally(schema: Schema, y: Any, predicted: Array, weights: Array) -> Array:
    """The weight of the rows that are wholly right, and of all."""
    if schema.task == "labels":
        is_right = (code_targets(y, schema) == predicted).all(axis=1)
    else:
        is_right = encode_labels(as_column(y), schema.classes)[0] == predicted
    return np.array([weights[is_right].sum(), weights.sum()])


def _lazily(
    predict: _Prediction, X: Any, empty: Array, name: str, columns: Array | None = None
) -> Any:
    schema, start = predict.schema, predict.init_score
    if dask.is_dask_collection(X):  # wrong columns are reported now, not when it is computed
        sample = np.empty((0, *X.shape[1:])) if hasattr(X, "chunks") else X._meta
        schema.align(start.split(sample, schema)[0] if start else sample, predict.owner)
    return predict_lazily(
        predict, X, empty, start.widened(schema) if start else schema, name, columns
    )


def decision_values(scores: Array) -> Array:
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def _unflatten(flat: Array, shape: tuple[int, int]) -> Array:
    return flat.reshape(len(flat), *shape)


class Fitted(Generic[T]):
    """An attribute that `fit` sets. Until then, whatever reads it raises `NotFittedError`."""

    def __get__(self, model: Any, owner: type | None = None) -> T:
        if model is None:
            return cast(T, self)
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call fit first.")


class Predictor(ABC):
    n_jobs: int | None
    _schema = Fitted[Schema]()
    _label_names: list[str] | None = None  # of a Spark label column from `StringIndexer`
    # That training's `init_score` named: none if it was values, and None if there was none.
    _init_columns: tuple[str, ...] | None = None

    @property
    @abstractmethod
    def _scorer(self) -> Scorer: ...

    def _predict(
        self,
        X: Any,
        finish: Callable[[Array], Array],
        name: str,
        scorer: Any = None,
        init_score: Any = None,
    ) -> Any:
        """`finish(scores)` for each row: at once, or lazily where the rows are."""
        schema, scorer = self._schema, scorer or self._scorer
        X, start = locate(X, init_score, self._init_columns)
        if hasattr(scorer, "row_scores") and (row := code_row(schema, X)) is not None:
            if start is not None:
                scorer = scorer.starting_from(start.of_row(X, schema))
            return finish(scorer.row_scores(row))
        predict = self._prediction(X, finish, scorer, start)
        if not is_lazy(X):
            return predict(X)
        result = _lazily(predict, X, finish(np.zeros((0, len(schema.classes)))), name)
        if isinstance(finish, Labels) and is_spark_frame(X):
            from distmargin.engines.spark.columns import with_label_names

            return with_label_names(result, name, schema.classes, self._label_names)
        return result

    def _contributions(self, X: Any, scorer: Scorer, init_score: Any = None) -> Any:
        """`predict_contributions`, from a scorer that gives each row's parts end to end."""
        classes, n_parts = self._schema.classes, self._schema.n_features + 1
        is_flat = self._schema.has_one_score

        def columns() -> list[str]:
            names = [*self._schema.display_names(), "(base)"]
            return names if is_flat else [f"{a}:{b}" for a in names for b in classes]

        X, start = locate(X, init_score, self._init_columns)
        flat = self._predict_columns(X, scorer, "contributions", columns, np.float64, start)
        shape = n_parts, len(classes)
        if is_flat:
            return flat
        if isinstance(flat, np.ndarray):
            return _unflatten(flat, shape)
        if hasattr(flat, "chunks"):  # `reshape` would need to know the chunks' lengths
            options = {"chunks": (flat.chunks[0], *shape), "meta": np.empty((0, 0, 0))}
            return flat.map_blocks(_unflatten, shape, new_axis=2, **options)
        return flat

    def _predict_columns(
        self,
        X: Any,
        scorer: Scorer,
        name: str,
        columns: Callable[[], Sequence[Any]],
        dtype: Any,
        start: InitScore | None = None,
    ) -> Any:
        """`_predict` for a scorer whose columns are not the classes."""
        predict = self._prediction(X, np.asarray, scorer, start)
        if not is_lazy(X):
            return predict(X)
        labels = np.array(columns(), object)
        empty = np.zeros((0, len(labels)), dtype)
        return _lazily(predict, X, empty, name, labels)

    def _measure(
        self, summary: Any, rows: Part, finish: Callable[[Array], Array], scorer: Scorer
    ) -> Any:
        """The sum of the partitions' `_Measure`s, each computed where its rows are."""
        start = None
        if rows.init_score is None or isinstance(rows.init_score, Real):
            _, start = locate(rows.features, rows.init_score, self._init_columns)
            rows = replace(rows, init_score=[*start.names] if start and start.names else None)
        predict = self._prediction(rows.features, finish, scorer, start)
        results = measure_parts(_Measure(summary, predict), rows, self._schema)
        if not (results := [each for each in results if each is not None]):
            raise ValueError("X has 0 samples, or all their weights are zero. Pass rows to score.")
        return functools.reduce(operator.add, results)

    def _prediction(
        self,
        X: Any,
        finish: Callable[[Array], Array],
        scorer: Scorer,
        start: InitScore | None = None,
    ) -> _Prediction:
        # An engine already runs one partition on each core.
        n_threads = 1 if is_lazy(X) else thread_count(self.n_jobs, CPU_COUNT)
        return _Prediction(self._schema, scorer, finish, n_threads, type(self).__name__, start)

    def _local_threads(self) -> Threads:
        return Threads(thread_count(self.n_jobs, CPU_COUNT))


class Classifier(ClassifierMixin, Predictor):  # type: ignore[misc]
    costs: Any = None  # a parameter of those that estimate probabilities

    @property
    def _label_scorer(self) -> Scorer:
        """What `_labels` takes."""
        return self._scorer

    @property
    def _link(self) -> Callable[[Array], Array]:
        """From the results of `_label_scorer` to probabilities, if there are `costs`."""
        return np.asarray

    def _labels(self) -> Labels | Signs:
        schema = self._schema
        if self.costs is not None:
            return Labels(schema.classes, cost_matrix(self.costs, schema), self._link)
        return Signs() if schema.task == "labels" else Labels(schema.classes)

    def predict(self, X: Any) -> Any:
        """The class with the largest score, or with `costs` the least expected cost; shape (n,).

        Like all predictions it is lazy on Dask and Spark. A Spark frame comes back with one more
        column, here "prediction"; that of `predict_proba` is "probability".

        Every prediction method also takes one row as a dict by column name. None and NaN are then
        missing values, further keys are passed over, and an absent one is an error. A model without
        column names takes the keys 0, 1, 2 and so on, or else the values in order. A dict of lists
        is several rows, and so is a list of dicts, in which a key that only some lack is missing.
        """
        return self._predict(X, self._labels(), "prediction", self._label_scorer)

    def decision_function(self, X: Any) -> Any:
        """The classes' scores, shape (n, m); with two classes f_1 - f_0, shape (n,).

        On a Spark frame they are the column "decision".
        """
        return self._predict(X, decision_values, "decision")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. As in `fit`, `y` and `sample_weight` may name columns of a frame."""
        return self._accuracy(Part(X, y, sample_weight))

    def _accuracy(self, rows: Part) -> float:
        right, total = self._measure(_tally, rows, self._labels().positions, self._label_scorer)
        return float(right / total)
