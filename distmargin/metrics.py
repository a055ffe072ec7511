"""How well a model predicts labelled rows, in counts that add up from batch to batch."""

import copy
import functools
import operator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import dask
import numpy as np

from distmargin._ranking import Ranking
from distmargin._types import Array
from distmargin.data import columns
from distmargin.data.findings import gathering, report
from distmargin.data.part import Part, as_column, as_matrix, check_lengths
from distmargin.data.schema import Schema
from distmargin.data.targets import code_targets
from distmargin.engines.choice import is_spark_frame, measure_parts
from distmargin.engines.dask.partitions import persist_for_counting
from distmargin.estimators.access import class_order, init_columns, schema_of
from distmargin.estimators.base import BaseClassifier
from distmargin.estimators.boosted_classifier import BoostedClassifier
from distmargin.estimators.boosted_trees import Linked
from distmargin.estimators.regression_metrics import RegressionMetrics
from distmargin.estimators.regressor import BoostedRegressor

__all__ = ["LabelMetrics", "Metrics", "RegressionMetrics", "evaluate"]

_SMALLEST_PROBABILITY = 1e-15  # bounds one row's log loss, as in validation
_RELIABILITY_BINS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Metrics:
    """What `evaluate` returns. `a + b` covers the rows of both.

    `classes` are sorted, or in the order of the ordered Categorical that the model learnt.
    A row whose label is not among `classes` counts as wrong. An undefined ratio is NaN.
    """

    classes: Array
    _counts: Array  # by true and predicted class, with a last row for unknown labels
    _total_log_loss: float | None
    _unknown_label: Any = None
    _claims: Array | float = 0.0  # see `reliability`; a plain zero without probabilities
    _rankings: tuple[Ranking, ...] = ()  # of each class, or of the second of two
    _aucs: tuple[float, ...] = ()  # theirs, from before they were last bounded

    @classmethod
    def empty(cls, classes: Array) -> "Metrics":
        """The metrics of no rows, to add batches to."""
        return cls(classes, np.zeros((len(classes) + 1, len(classes)), np.int64), 0.0)

    def __add__(self, other: "Metrics") -> "Metrics":
        if not np.array_equal(self.classes, other.classes):
            fewer, more = sorted((self, other), key=lambda each: each.n_rows)
            if not fewer.n_rows and set(self.classes) == set(other.classes):
                return more  # `empty(model.classes_)` knows nothing of the label's order
            raise ValueError("Only metrics of models with the same classes can be added.")
        mine, theirs = self._total_log_loss, other._total_log_loss
        total = None if mine is None or theirs is None else mine + theirs
        example = self._unknown_label if self.n_unknown else other._unknown_label
        counts, claims = self._counts + other._counts, self._claims + other._claims
        whole = self if self._rankings else other
        rankings, aucs = whole._rankings, whole._aucs
        if self._rankings and other._rankings:
            pairs = zip(self._rankings, other._rankings, strict=True)
            rankings = tuple(a.joined(b).bounded(len(self.classes)) for a, b in pairs)
            aucs = tuple(each.auc for each in rankings)
        return Metrics(self.classes, counts, total, example, claims, rankings, aucs)

    def __repr__(self) -> str:
        loss = "" if self.log_loss is None else f", log_loss={self.log_loss:.4f}"
        return f"Metrics(n_rows={self.n_rows}, accuracy={self.accuracy:.4f}{loss})"

    @property
    def confusion(self) -> Array:
        """Rows counted by true class, and then by predicted class; shape (m, m)."""
        return self._counts[:-1]

    @property
    def n_rows(self) -> int:
        """All rows, also those of unknown labels."""
        return int(self._counts.sum())

    @property
    def n_unknown(self) -> int:
        """The rows whose label the model never saw. They are not in `confusion`."""
        return int(self._counts[-1].sum())

    @property
    def accuracy(self) -> float:
        """The share of all rows that were predicted rightly."""
        return float(_ratio(np.trace(self.confusion), self.n_rows))

    @property
    def log_loss(self) -> float | None:
        """With probabilities raised to at least 1e-15. None if the model estimates none."""
        total = self._total_log_loss
        return None if total is None else float(_ratio(total, self.n_rows))

    @property
    def auc(self) -> float | None:
        """The area under the ROC curve. None if the model estimates no probabilities.

        Of two classes it is the second's. Of more it is the mean over those that have rows, each
        against the rest. It is exact for one batch in memory. Sums of batches, as on Dask, on Spark
        and in the command, round a class's probabilities to at most 8,192 levels, which fall to 512
        at 128 classes. That typically moves it by less than 0.0001.
        """
        if self._total_log_loss is None:
            return None
        return _mean_of_known(self._aucs)

    @property
    def support(self) -> Array:
        """The rows of each class."""
        return np.asarray(self.confusion.sum(axis=1))

    @property
    def precision(self) -> Array:
        """For each class, the share of its predictions that were right."""
        return _ratio(self.confusion.diagonal(), self._counts.sum(axis=0))

    @property
    def recall(self) -> Array:
        """For each class, the share of its rows that were found."""
        return _ratio(self.confusion.diagonal(), self.support)

    def to_json(self) -> dict[str, Any]:
        """Plain values, with None for NaN."""
        per_class = self.classes.tolist(), self.support.tolist(), self.precision, self.recall
        return {
            "rows": self.n_rows,
            "accuracy": _plain(self.accuracy),
            "log_loss": _plain(self.log_loss),
            "auc": _plain(self.auc),
            "unknown_label_rows": self.n_unknown,
            "classes": self.classes.tolist(),
            "confusion": self.confusion.tolist(),
            "per_class": [
                {"class": name, "rows": rows, "precision": _plain(p), "recall": _plain(r)}
                for name, rows, p, r in zip(*per_class, strict=True)
            ],
        }


@dataclass(frozen=True, eq=False)
class LabelMetrics:
    """What `evaluate` returns for a matrix of labels. `a + b` covers the rows of both.

    `per_label` has each label's `Metrics`, of the classes 0 and 1. The figures are their means.
    """

    per_label: dict[Any, Metrics]

    def __add__(self, other: "LabelMetrics") -> "LabelMetrics":
        return LabelMetrics({k: each + other.per_label[k] for k, each in self.per_label.items()})

    @property
    def n_rows(self) -> int:
        """All rows."""
        return next(iter(self.per_label.values())).n_rows

    @property
    def accuracy(self) -> float:
        """The share of all labels that were predicted rightly."""
        return self._mean("accuracy")

    @property
    def log_loss(self) -> float:
        """As in `Metrics`."""
        return self._mean("log_loss")

    @property
    def auc(self) -> float:
        """Over the labels that some rows have and some lack."""
        return self._mean("auc")

    def to_json(self) -> dict[str, Any]:
        """Plain values, with None for NaN."""
        means = {name: _plain(self._mean(name)) for name in ("accuracy", "log_loss", "auc")}
        per_label = [{"label": name, **each.to_json()} for name, each in self.per_label.items()]
        return {"rows": self.n_rows, **means, "per_label": per_label}

    def _mean(self, figure: str) -> float:
        return _mean_of_known([getattr(each, figure) for each in self.per_label.values()])


AnyMetrics: TypeAlias = Metrics | LabelMetrics | RegressionMetrics


def evaluate(model: Any, X: Any, y: Any, *, init_score: Any = None) -> Any:
    """A fitted model's `Metrics`, `LabelMetrics` or `RegressionMetrics`, as suits its target.

    As in `fit`, `y` and `init_score` may name columns of a frame.

    Every row counts once. On Dask and Spark the workers do the counting, but a pipeline's
    predictions come to the driver.
    """
    whole = Part(X, y, init_score=init_score)
    if isinstance(model, BoostedRegressor):
        return model._metrics(whole)
    if isinstance(model, BoostedClassifier) and schema_of(model).task == "labels":
        return model._measure(_count_labels, whole, np.asarray, Linked(model._model))
    is_lazy = dask.is_dask_collection(X)
    if isinstance(y, str) and not is_spark_frame(X):
        X = X if is_lazy else as_matrix(X)
        if y not in getattr(X, "columns", ()):
            raise ValueError(f"X has no column named {y!r}. Pass a column's name, or the labels.")
    if is_spark_frame(X) or (is_lazy and isinstance(model, BaseClassifier)):  # not a pipeline
        return _evaluate_on_workers(model, whole)
    if isinstance(y, str):
        X, y = X.drop(columns=y), X[y]
    held = persist_for_counting(Part(X, y))
    start = {} if init_score is None else {"init_score": init_score}
    with gathering() as found:
        results = [held.labels, model.predict(held.features, **start)]
    report(found)
    if hasattr(model, "predict_proba"):
        with gathering():  # the same again
            results.append(model.predict_proba(held.features, **start))
    return _count(model.classes_, class_order(model), *dask.compute(*results, traverse=False))


def unknown_label(metrics: Metrics) -> Any:
    """One of the labels that `n_unknown` counts, for a message."""
    return metrics._unknown_label


def reliability(metrics: Metrics) -> Array | None:
    """For each tenth of probability that has rows: those, their mean claim, and the share true.

    The shape is (3, bins). The claim is the second class's probability if there are two, and
    otherwise the largest.
    """
    if metrics.log_loss is None or not np.any(metrics._claims):
        return None
    claims = np.asarray(metrics._claims)
    rows, claimed, true = claims[:, claims[0] > 0]
    return np.array([rows, claimed / rows, true / rows])


def along_thresholds(metrics: Metrics, position: int) -> Array:
    """Rising thresholds on a class's probability, and the other rows and its own that reach each.

    The shape is (3, thresholds). All rows reach the first, and none is counted at the last. Of two
    classes only the second has them.
    """
    ranking = metrics._rankings[position - (len(metrics.classes) == 2)]
    reaching = ranking.counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.column_stack([np.vstack([ranking.thresholds, reaching]), [1, 0, 0]])


def _evaluate_on_workers(model: Any, whole: Part) -> Metrics:
    """Labels and features come from one copy of each partition, whose order may not repeat."""
    # An engine runs a task on each core, and callbacks may hold what cannot travel.
    sent = copy.copy(model).set_params(n_jobs=1, callbacks=None)
    if whole.init_score is None and (names := init_columns(model)):  # or Spark would not send them
        whole = replace(whole, init_score=list(names))
    counted = measure_parts(functools.partial(_evaluate_part, sent), whole, schema_of(model))
    return functools.reduce(operator.add, counted, Metrics.empty(model.classes_))


def _evaluate_part(model: Any, part: Part) -> Metrics:
    metrics: Metrics = evaluate(model, part.features, part.labels, init_score=part.init_score)
    return metrics


def _count(
    classes: Array, order: Array, labels: Any, predicted: Any, probabilities: Any = None
) -> Metrics:
    labels, m, classes = as_column(labels), len(classes), classes[order]
    check_lengths(len(predicted), len(labels), "y")
    true, example = columns.encode_labels(labels, classes)
    cells = true % (m + 1) * m + columns.encode(predicted, classes, "The prediction")
    counts = np.bincount(cells, minlength=(m + 1) * m).reshape(m + 1, m)
    if probabilities is None:
        return Metrics(classes, counts, None, example)
    probabilities = np.asarray(probabilities)[:, order]
    own = np.where(true < 0, 0, probabilities[np.arange(len(true)), true])
    total = float(-np.log(np.maximum(own, _SMALLEST_PROBABILITY)).sum())
    claims = _claims(probabilities, true)
    return Metrics(classes, counts, total, example, claims, *_rankings(probabilities, true))


def _count_labels(schema: Schema, y: Any, probabilities: Array, weights: Array) -> LabelMetrics:
    both = np.arange(2)
    counted = (
        _count(both, both, true, claims > 0.5, np.column_stack([1 - claims, claims]))
        for true, claims in zip(code_targets(y, schema).T, probabilities.T, strict=True)
    )
    return LabelMetrics(dict(zip(schema.classes.tolist(), counted, strict=True)))


def _rankings(probabilities: Array, true: Array) -> tuple[tuple[Ranking, ...], tuple[float, ...]]:
    m, rankings, aucs = probabilities.shape[1], [], []
    for c in range(m == 2, m) if len(true) else ():
        exact = Ranking.of(probabilities[:, c], true == c)
        rankings.append(exact.bounded(m))
        aucs.append(exact.auc)
    return tuple(rankings), tuple(aucs)


def _claims(probabilities: Array, true: Array) -> Array:
    """The rows in each bin, the sum of their claims, and how many came true: (3, bins)."""
    said = np.ones_like(true) if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    claims = probabilities[np.arange(len(true)), said]
    bins = np.clip(np.nan_to_num(claims * _RELIABILITY_BINS), 0, _RELIABILITY_BINS - 1).astype(int)
    terms = None, claims, said == true
    return np.array([np.bincount(bins, each, _RELIABILITY_BINS) for each in terms], np.float64)


def _ratio(part: Any, whole: Any) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.divide(part, whole))


def _mean_of_known(figures: Any) -> float:
    return float(_ratio(np.nansum(figures), np.isfinite(figures).sum()))


def _plain(value: float | None) -> float | None:
    return None if value is None or np.isnan(value) else float(value)
