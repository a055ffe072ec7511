"""Predicting with a fitted model, at once or lazily on the data's engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import dask
import numpy as np
from dask.system import CPU_COUNT
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from distmargin._types import Array
from distmargin.compute.threads import Threads
from distmargin.data.columns import encode_labels
from distmargin.data.one_row import code_row
from distmargin.data.part import Part, as_column, unpack
from distmargin.data.schema import Schema
from distmargin.data.table import Table
from distmargin.engines.base import thread_count
from distmargin.engines.choice import is_lazy, is_spark_frame, measure_parts, predict_lazily
from distmargin.estimators.costs import cost_matrix


class Scorer(Protocol):
    """The fitted part of a model. It travels to workers, so it holds nothing else.

    One that has a quicker way for a single `Row` offers it as `row_scores(row)`.
    """

    def scores(self, table: Table, threads: Threads) -> Array:
        """One float64 score for each row and class."""


@dataclass(frozen=True)
class _Prediction:
    schema: Schema
    scorer: Scorer
    finish: Callable[[Array], Array]
    n_threads: int
    owner: str  # the estimator, as messages name it

    def __call__(self, features: Any) -> Array:
        table = self.schema.table(self.schema.align(features, self.owner))
        with Threads(self.n_threads) as threads:
            return self.finish(self.scorer.scores(table, threads))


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


@dataclass(frozen=True)
class _Tally:
    predict: _Prediction

    def __call__(self, part: Part) -> Array:
        """The weight of a partition's correct predictions, and of all its rows."""
        rows = unpack(part)
        matrix, labels, weights = rows.features, as_column(rows.labels), rows.weights
        if not len(weights):
            return np.zeros(2)
        true, _ = encode_labels(labels, self.predict.schema.classes)
        return np.array([weights[true == self.predict(matrix)].sum(), weights.sum()])


def _decision_values(scores: Array) -> Array:
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def _unflatten(flat: Array, shape: tuple[int, int]) -> Array:
    return flat.reshape(len(flat), *shape)


class Predictor(ClassifierMixin, ABC):  # type: ignore[misc]
    n_jobs: int | None
    costs: Any = None  # a parameter of those that estimate probabilities
    _schema: Schema
    _label_names: list[str] | None = None  # of a Spark label column from `StringIndexer`

    @property
    @abstractmethod
    def _scorer(self) -> Scorer: ...

    @property
    def _label_scorer(self) -> Scorer:
        """What `_labels` takes."""
        return self._scorer

    @property
    def _link(self) -> Callable[[Array], Array]:
        """From the results of `_label_scorer` to probabilities, if there are `costs`."""
        return np.asarray

    def _labels(self) -> Labels:
        if self.costs is None:
            return Labels(self.classes_)
        return Labels(self.classes_, cost_matrix(self.costs, self.classes_), self._link)

    def predict(self, X: Any) -> Any:
        """The class with the largest score, or with `costs` the least expected cost; shape (n,).

        Like all predictions it is lazy on Dask and Spark. A Spark frame comes back with one more
        column, here "prediction"; that of `predict_proba` is "probability".

        Every prediction method also takes one row as a dict by column name. None and NaN are then
        missing values, further keys are passed over, and an absent one is an error. A model without
        column names takes the keys 0, 1, 2 and so on, or else the values in order. A dict of lists
        is several rows, and so is a list of dicts, in which a key that only some lack is missing.
        """
        self._check_fitted()
        return self._predict(X, self._labels(), "prediction", self._label_scorer)

    def decision_function(self, X: Any) -> Any:
        """The classes' scores, shape (n, m); with two classes f_1 - f_0, shape (n,).

        On a Spark frame they are the column "decision".
        """
        return self._predict(X, _decision_values, "decision")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. As in `fit`, `y` and `sample_weight` may name columns of a frame."""
        check_is_fitted(self)
        predict = self._prediction(X, self._labels().positions, self._label_scorer)
        tallies = measure_parts(_Tally(predict), Part(X, y, sample_weight), self._schema)
        right, total = sum(tallies, np.zeros(2))
        if total == 0:
            raise ValueError("X has 0 samples, or all their weights are zero. Pass rows to score.")
        return float(right / total)

    def _predict(
        self, X: Any, finish: Callable[[Array], Array], name: str, scorer: Scorer | None = None
    ) -> Any:
        """`finish(scores)` for each row: at once, or lazily where the rows are."""
        self._check_fitted()
        schema, scorer = self._schema, scorer or self._scorer
        if hasattr(scorer, "row_scores") and (row := code_row(schema, X)) is not None:
            return finish(scorer.row_scores(row))
        predict = self._prediction(X, finish, scorer)
        if not is_lazy(X):
            return predict(X)
        self._check_lazy_columns(X)
        empty = finish(np.zeros((0, len(schema.classes))))
        result = predict_lazily(predict, X, empty, schema, name)
        if isinstance(finish, Labels) and is_spark_frame(X):
            from distmargin.engines.spark.columns import with_label_names

            return with_label_names(result, name, schema.classes, self._label_names)
        return result

    def _contributions(self, X: Any, scorer: Scorer) -> Any:
        """`predict_contributions`, from a scorer that gives each row's parts end to end."""
        classes, n_parts = self._schema.classes, self._schema.n_features + 1

        def columns() -> list[str]:
            names = [*self._schema.display_names(), "(base)"]
            return names if len(classes) == 2 else [f"{a}:{b}" for a in names for b in classes]

        flat = self._predict_columns(X, scorer, "contributions", columns, np.float64)
        shape = n_parts, len(classes)
        if len(classes) == 2:
            return flat
        if isinstance(flat, np.ndarray):
            return _unflatten(flat, shape)
        if hasattr(flat, "chunks"):  # `reshape` would need to know the chunks' lengths
            options = {"chunks": (flat.chunks[0], *shape), "meta": np.empty((0, 0, 0))}
            return flat.map_blocks(_unflatten, shape, new_axis=2, **options)
        return flat

    def _predict_columns(
        self, X: Any, scorer: Scorer, name: str, columns: Callable[[], Sequence[Any]], dtype: Any
    ) -> Any:
        """`_predict` for a scorer whose columns are not the classes."""
        predict = self._prediction(X, np.asarray, scorer)
        if not is_lazy(X):
            return predict(X)
        self._check_lazy_columns(X)
        labels = np.array(columns(), object)
        empty = np.zeros((0, len(labels)), dtype)
        return predict_lazily(predict, X, empty, self._schema, name, labels)

    def _check_lazy_columns(self, X: Any) -> None:
        """Report wrong columns now, not when the result is computed."""
        if dask.is_dask_collection(X):
            sample = np.empty((0, *X.shape[1:])) if hasattr(X, "chunks") else X._meta
            self._schema.align(sample, type(self).__name__)

    def _prediction(self, X: Any, finish: Callable[[Array], Array], scorer: Scorer) -> _Prediction:
        # An engine already runs one partition on each core.
        n_threads = 1 if is_lazy(X) else thread_count(self.n_jobs, CPU_COUNT)
        return _Prediction(self._schema, scorer, finish, n_threads, type(self).__name__)

    def _check_fitted(self) -> None:
        if not hasattr(self, "_schema"):  # scikit-learn's check takes as long as a row's prediction
            check_is_fitted(self)

    def _local_threads(self) -> Threads:
        return Threads(thread_count(self.n_jobs, CPU_COUNT))
