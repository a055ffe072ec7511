"""What the five boosting classifiers add to boosted trees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from distmargin.data.part import Part
from distmargin.estimators.base import BaseClassifier
from distmargin.estimators.boosted_trees import BoostedTrees, Linked
from distmargin.estimators.costs import COSTS
from distmargin.estimators.predictor import Scorer, decision_values


@dataclass(kw_only=True, repr=False, eq=False)
class BoostedClassifier(BoostedTrees, BaseClassifier):
    class_weight: Any = None
    costs: Any = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BoostedTrees._parameter_constraints,
        "costs": COSTS,
    }

    def predict(self, X: Any, *, init_score: Any = None) -> Any:
        """The class with the largest score, or with `costs` the least expected cost; shape (n,).

        With a matrix of labels it is (n, m), and 1 where a label's probability is above a half.

        Like all predictions it is lazy on Dask and Spark. A Spark frame comes back with one more
        column, here "prediction"; that of `predict_proba` is "probability". Every prediction method
        also takes one row as a dict by column name, and `init_score` as `fit` does.
        """
        return self._predict(X, self._labels(), "prediction", self._label_scorer, init_score)

    def predict_proba(self, X: Any, *, init_score: Any = None) -> Any:
        """Probabilities by the loss's link, shape (n, m). Lazy on Dask and Spark."""
        return self._predict(X, np.asarray, "probability", Linked(self._model), init_score)

    def decision_function(self, X: Any, *, init_score: Any = None) -> Any:
        """The classes' or labels' scores, shape (n, m); with two classes f_1 - f_0, shape (n,).

        On a Spark frame they are the column "decision".
        """
        finish = decision_values if self._schema.task == "classes" else np.asarray
        return self._predict(X, finish, "decision", self._model, init_score)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, init_score: Any = None) -> float:
        """Accuracy; with a matrix of labels, the share of rows in which all are right.

        As in `fit`, the other arguments may name columns of a frame.
        """
        return self._accuracy(Part(X, y, sample_weight, init_score=init_score))

    def staged_predict(self, X: Any, *, init_score: Any = None) -> Iterator[Any]:
        """Yield what `predict` would give after each round."""
        return self._staged(X, self._labels(), "prediction", init_score, self.costs is not None)

    def staged_predict_proba(self, X: Any, *, init_score: Any = None) -> Iterator[Any]:
        """Yield what `predict_proba` would give after each round."""
        return self._staged(X, np.asarray, "probability", init_score, is_linked=True)

    @property
    def _label_scorer(self) -> Scorer:
        return self._model if self.costs is None else Linked(self._model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = "labels" in self._tasks
        return tags
