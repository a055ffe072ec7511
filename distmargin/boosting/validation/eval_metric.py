"""`eval_metric`: the number that early stopping follows, exact on any layout of the rows.

Each metric is a function of sums over rows, and those are taken in integers. Every rank must call
a metric's `measure`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.rows import RowSet
from distmargin.compute.exact import to_fixed_point


class Metric(NamedTuple):
    name: str
    # From the rows and their probabilities (rows, classes). None if every round measures it anyway.
    measure: Callable[[RowSet, Array], float] | None
    greater_is_better: bool = False

    @property
    def key(self) -> str:
        """Its column in `history_`."""
        return f"validation_{self.name}"

    def as_loss(self, value: float) -> float:
        return -value if self.greater_is_better else value


@dataclass(frozen=True)
class AbsentMetric:
    """What is left of a user's metric in a loaded model, since a file holds no code."""

    name: str

    def __call__(self, labels: Array, probabilities: Array) -> Array:
        raise ValueError(
            f"This model's eval_metric is your own {self.name}, and a saved file holds no code. "
            "To fit again, pass it with set_params(eval_metric=...)."
        )


def metric_for(given: Any) -> Metric | None:
    """The meaning of the parameter. "auto" follows no single metric."""
    if isinstance(given, str):
        return None if given == "auto" else METRICS[given]
    return Metric(
        own_name(given),
        lambda rows, probabilities: _measure_own(given, rows, probabilities),
        bool(getattr(given, "greater_is_better", False)),
    )


def own_name(function: Any) -> str:
    """The name of a user's metric, which never takes a built-in one's column."""
    name = str(
        getattr(function, "name", None) or getattr(function, "__name__", type(function).__name__)
    )
    if name in METRICS:
        return f"own_{name}"
    return name if name.isidentifier() else "metric"


def _measure_own(function: Any, rows: RowSet, probabilities: Array) -> float:
    labels, finish = rows.local.labels, getattr(function, "finish", None)
    terms = np.empty((0, 0))
    if len(labels):  # a user's function need not cope with a rank that has no rows
        terms = np.asarray(function(labels.copy(), probabilities), np.float64)
        if terms.shape[:1] != labels.shape or terms.ndim > (2 if finish else 1):
            raise ValueError(
                f"eval_metric returned the shape {terms.shape} for {len(labels)} rows. Return one "
                "number for each row, so that workers can add them up. For several numbers a row, "
                "give it a method finish(means)."
            )
        _require_finite(terms)
        terms = terms.reshape(len(labels), -1)
    width = int(rows.collective.max(terms.shape[1]))
    columns = np.ascontiguousarray(terms.reshape(len(labels), width).T)
    means = np.array(rows.sums(*((rows.local.weights, each) for each in columns)))
    means /= rows.total_weight
    value = float(finish(means) if finish else means[0])
    _require_finite(value)
    return value


def _require_finite(values: Any) -> None:
    if not np.isfinite(values).all():
        raise ValueError(
            "eval_metric returned NaN or infinity. Guard its divisions and logarithms against zero."
        )


def _integer_weights(rows: RowSet) -> Array:
    return to_fixed_point(rows.local.weights, rows.n_rows, rows.collective)[0]


def _class_totals(rows: RowSet, probabilities: Array) -> Array:
    """The weight that is of each class, is predicted as it, and is both: (3, classes)."""
    labels, predicted = rows.local.labels, probabilities.argmax(axis=1)
    weights, totals = _integer_weights(rows), np.zeros((3, rows.n_classes), np.int64)
    np.add.at(totals[0], labels, weights)
    np.add.at(totals[1], predicted, weights)
    np.add.at(totals[2], predicted, weights * (predicted == labels))
    return rows.collective.allreduce(totals).astype(np.float64)


def _balanced_error(rows: RowSet, probabilities: Array) -> float:
    """One less the mean recall of the classes that have rows."""
    true, _, right = _class_totals(rows, probabilities)
    return 1 - _mean(right[true > 0] / true[true > 0])


def _macro_f1(rows: RowSet, probabilities: Array) -> float:
    """The mean F1 of the classes that have rows or are predicted."""
    true, predicted, right = _class_totals(rows, probabilities)
    either = true + predicted
    return _mean(2 * right[either > 0] / either[either > 0])


def _auc(rows: RowSet, probabilities: Array) -> float:
    """The mean area under the ROC curve of each class that has rows, against the rest.

    All ranks get a class's own scores. Each other row then knows the share of those that beat it,
    and the area is the mean of that share. So each row's score travels only once.
    """
    labels, weights = rows.local.labels, _integer_weights(rows)
    totals = _class_totals(rows, probabilities)[0]
    classes = np.flatnonzero(totals)
    if len(classes) < 2:
        raise ValueError(
            'eval_metric="auc" needs two classes among the validation rows, and they have one. '
            "Pass a larger eval_set or validation_fraction, or choose another metric."
        )
    if rows.n_classes == 2:  # both curves have one area, so only the lighter class need travel
        probabilities, classes = probabilities[:, 1:] * [-1, 1], totals.argmin(keepdims=True)
    sent = np.flatnonzero(np.isin(labels, classes))
    gathered = rows.collective.allgather(
        labels[sent], probabilities[sent, labels[sent]], weights[sent]
    )
    owners, scores, masses = (np.concatenate(each) for each in zip(*gathered, strict=True))
    order = np.lexsort((scores, owners))
    owners, scores, below = owners[order], scores[order], np.append(0, np.cumsum(masses[order]))
    shares = np.zeros(len(labels))
    for c in classes.tolist():
        start, stop = owners.searchsorted([c, c + 1])
        beating = sum(  # twice over, so that ties count half
            below[stop] - below[start + scores[start:stop].searchsorted(probabilities[:, c], side)]
            for side in ("left", "right")
        )
        shares += (labels != c) * (beating / (2 * totals[c] * math.fsum(np.delete(totals, c))))
    return rows.sums((weights.astype(np.float64), shares))[0] / len(classes)


def _mean(values: Array) -> float:
    return math.fsum(values) / len(values)


METRICS = {
    each.name: each
    for each in (
        Metric("error", None),
        Metric("log_loss", None),
        Metric("balanced_error", _balanced_error),
        Metric("macro_f1", _macro_f1, greater_is_better=True),
        Metric("auc", _auc, greater_is_better=True),
    )
}
