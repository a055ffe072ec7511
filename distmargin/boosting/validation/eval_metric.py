"""`eval_metric`: the number that early stopping follows, exact on any layout of the rows.

Each metric is a function of sums over rows, and those are taken in integers. Every rank must call
a metric's `measure`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.validation.stopping import BestRanking, EarlyStopping
from distmargin.compute.exact import to_fixed_point


class Metric(NamedTuple):
    name: str
    # From the rows and their probabilities (rows, classes). None if every round measures it anyway.
    measure: Callable[[RowSet, Array], float] | None
    greater_is_better: bool = False
    is_ranking: bool = False  # it sees only the rows' order, and is NaN without two classes

    @property
    def key(self) -> str:
        """Its column in `history_`."""
        return f"validation_{self.name}"

    def as_loss(self, value: float) -> float:
        return -value if self.greater_is_better else value

    def pooled(self, values: Array, shares: Array) -> float:
        """The mean of some folds' values, by their shares of the weight."""
        known = ~np.isnan(values)
        total = math.fsum(shares[known]) or math.nan
        return self.checked(math.fsum(values[known] * shares[known]) / total)

    def checked(self, value: float) -> float:
        if math.isnan(value):
            raise ValueError(
                f'eval_metric="{self.name}" needs two classes among the validation rows, and they '
                "have one. Pass a larger eval_set or validation_fraction, or choose another metric."
            )
        return value


@dataclass(frozen=True)
class AbsentMetric:
    """What is left of a user's metric in a loaded model, since a file holds no code."""

    name: str

    def __call__(self, labels: Array, probabilities: Array) -> Array:
        raise ValueError(
            f"This model's eval_metric is your own {self.name}, and a saved file holds no code. "
            "To fit again, pass it with set_params(eval_metric=...)."
        )


def stopping_for(metric: Metric | None, patience: int) -> EarlyStopping:
    """Of a named metric the very best round is kept, and of equal ones the first."""
    if metric is None:
        return EarlyStopping(patience)
    return BestRanking(patience) if metric.is_ranking else EarlyStopping(patience, tolerance=0.0)


def metric_for(given: Any, objective: Objective) -> Metric | None:
    """The meaning of the parameter. "auto" follows no single metric."""
    if isinstance(given, str):
        if given in objective.metric_names:
            return Metric(given, None)
        if given != "auto" and not (objective.is_centred and given in METRICS):
            raise ValueError(
                f'eval_metric="{given}" does not suit this target and loss. Use one of '
                f"{list(objective.metric_names)}, or a function of your own."
            )
        return METRICS.get(given)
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
    if name in (*METRICS, *REGRESSION_METRICS):
        return f"own_{name}"
    return name if name.isidentifier() else "metric"


def _measure_own(function: Any, rows: RowSet, probabilities: Array) -> float:
    labels = rows.local.labels if rows.local.targets is None else rows.local.targets
    if probabilities.shape[1] == 1:  # of one output, as `predict` gives it
        labels, probabilities = labels[:, 0], probabilities[:, 0]
    finish = getattr(function, "finish", None)
    terms = np.empty((0, 0))
    if len(labels):  # a user's function need not cope with a rank that has no rows
        terms = _own_terms(function, labels.copy(), probabilities)
        if terms.shape[:1] != labels.shape[:1] or terms.ndim > (2 if finish else 1):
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


def _own_terms(function: Any, labels: Array, probabilities: Array) -> Array:
    form = (
        "eval_metric must take (class_positions, probabilities) and return one loss for each row, "
        "so that workers can add them up: lambda y, p: p.argmax(axis=1) != y."
    )
    try:
        terms = function(labels, probabilities)
    except (AttributeError, TypeError) as error:  # as one that expects a Dataset or a DMatrix
        raise TypeError(f"{form} Yours failed with: {error}") from error
    first = terms[0] if isinstance(terms, tuple | list) and terms else None
    if isinstance(first[0] if isinstance(first, tuple) and first else first, str):
        raise TypeError(
            f"{form} Yours returned a name and a value, as LightGBM's and XGBoost's do."
        )
    return np.asarray(terms, np.float64)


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


def _ranking(rows: RowSet, probabilities: Array) -> tuple[Array, Array, Array]:
    """Each class's weight, the classes that have rows, and scores that rank their rows first."""
    totals = rows.class_totals().astype(np.float64)
    scores = probabilities[:, 1:] * [-1, 1] if rows.n_classes == 2 else probabilities
    return totals, np.flatnonzero(totals), scores


def _own_scores(rows: RowSet, scores: Array, classes: Array) -> Iterator[tuple[Array, Array]]:
    """For each class, the rising scores of all ranks' rows of it, and their weights."""
    labels, sent = rows.local.labels, np.flatnonzero(np.isin(rows.local.labels, classes))
    gathered = rows.collective.allgather(
        labels[sent], scores[sent, labels[sent]], _integer_weights(rows)[sent]
    )
    owners, own, weights = (np.concatenate(each) for each in zip(*gathered, strict=True))
    order = np.lexsort((own, owners))
    cuts = owners[order].searchsorted(classes[1:])
    return zip(np.split(own[order], cuts), np.split(weights[order], cuts), strict=True)


def _auc(rows: RowSet, probabilities: Array) -> float:
    """The mean area under the ROC curve of each class that has rows, against the rest.

    All ranks get a class's own scores. Each other row then knows the share of those that beat it,
    and the area is the mean of that share. So each row's score travels only once.
    """
    totals, classes, scores = _ranking(rows, probabilities)
    if len(classes) < 2:
        return math.nan
    if rows.n_classes == 2:  # both curves have one area, so only the lighter class need travel
        classes = np.array([totals.argmin()])
    shares = np.zeros(len(scores))
    for c, (own, weights) in zip(classes.tolist(), _own_scores(rows, scores, classes), strict=True):
        below = np.append(0, np.cumsum(weights))
        # Twice over, so that ties count half.
        beating = sum(
            below[-1] - below[own.searchsorted(scores[:, c], side)] for side in ("left", "right")
        )
        shares += (rows.local.labels != c) * (
            beating / (2 * totals[c] * math.fsum(np.delete(totals, c)))
        )
    return rows.sums((_integer_weights(rows).astype(np.float64), shares))[0] / len(classes)


def _average_precision(rows: RowSet, probabilities: Array) -> float:
    """The mean precision at the scores of a class's rows: of the second class, or of each."""
    totals, classes, scores = _ranking(rows, probabilities)
    if len(classes) < 2:
        return math.nan
    classes, weights, means = classes[rows.n_classes == 2 :], _integer_weights(rows), []
    for c, (own, masses) in zip(classes.tolist(), _own_scores(rows, scores, classes), strict=True):
        thresholds, firsts = np.unique(own, return_index=True)
        reached = np.zeros(len(thresholds) + 1, np.int64)
        np.add.at(reached, thresholds.searchsorted(scores[:, c], "right"), weights)
        found = np.add.reduceat(masses, firsts)
        true, said = (
            np.cumsum(each[::-1])[::-1] for each in (found, rows.collective.allreduce(reached)[1:])
        )
        means.append(math.fsum(found / totals[c] * (true / np.maximum(said, 1))))
    return _mean(np.array(means))


def _mean(values: Array) -> float:
    return math.fsum(values) / len(values)


REGRESSION_METRICS = "mae", "rmse", "deviance", "pinball_loss", "loss"  # each of some objective
METRICS = {
    each.name: each
    for each in (
        Metric("error", None),
        Metric("log_loss", None),
        Metric("balanced_error", _balanced_error),
        Metric("macro_f1", _macro_f1, greater_is_better=True),
        Metric("auc", _auc, greater_is_better=True, is_ranking=True),
        Metric("average_precision", _average_precision, greater_is_better=True, is_ranking=True),
    )
}
