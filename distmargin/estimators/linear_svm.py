"""The linear multi-class support vector machines."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.estimators.certified import HingeClassifier
from distmargin.estimators.predictor import Fitted
from distmargin.estimators.sklearn_internals import Options, StrOptions
from distmargin.svm.features.coding import Coding
from distmargin.svm.model.contributions import LinearContributions
from distmargin.svm.model.linear import LinearModel
from distmargin.svm.model.space import Model


@dataclass(kw_only=True, repr=False, eq=False)
class LinearMultiSVC(HingeClassifier):
    """Ten linear multi-class SVMs, each trained until its duality gap certifies it.

    Minimises `0.5 * sum_c |w_c|^2 + C * sum_i weight_i * L_i`, where `machine` chooses the loss L
    of the scores `f_c = w_c . x`. The hinge loss estimates no probabilities; for those, wrap the
    model in scikit-learn's `CalibratedClassifierCV`.

    Kernels are compiled for steps in the number of classes: up to 8, 16, 24, 32, then by 16 to 128,
    and up to 192, 256, 384, 512 and 1,024. A fit's time and memory follow the step.

    Parameters
    ----------
    machine : str, default="ww"
        With [t] = max(t, 0), and c running over the classes other than the row's own, y:

        - "ww" (Weston-Watkins): sum [1 - (f_y - f_c) / 2]
        - "cs" (Crammer-Singer): max [1 - (f_y - f_c) / 2]
        - "ova" (one versus all): [1 - f_y] + sum [1 + f_c]

        The others constrain the scores to sum to zero:

        - "mmr": [1 - f_y]
        - "llw" (Lee-Lin-Wahba): sum [1 + f_c]
        - "amo": max [1 + f_c]
        - "ats": [1 - f_y] + sum [1 + f_c]
        - "atm": max([1 - f_y], max [1 + f_c])
        - "rm": [m - 1 - f_y] + sum [1 + f_c], with m classes
        - "ehl": d * sum [1 + f_c] + (d - 1) * [1 + f_y], with d = `ehl_d`

        The scores of "ww" and "cs" sum to zero without a constraint. Our "cs" at C is LIBLINEAR's
        at C / 4, with the coefficients doubled.
    C : float, default=1.0
        The weight of the loss against the penalty.
    tol : float, default=1e-3
        Stop when the objective is proven to be within this share of the optimum. A fit that stops
        short warns with the gap that it reached, and keeps its best coefficients.
    max_iter : int, default=1000
        The most rounds, over all attempts. A round is one Newton step, or a few sweeps of descent.
    solver : {"auto", "bcd", "newton"}, default="auto"
        Dual block coordinate descent, "bcd", suits wide or sparse data. Newton steps suit tall
        data, a large C and unscaled columns, but are slow beyond 4,096 coefficients. "auto" takes
        them up to 1,024 coefficients. Beyond, it descends until the gap stops halving.
    fit_intercept : bool, default=True
        Add a constant feature, which is penalised like the rest.
    intercept_scaling : float, default=1.0
        That feature's value. A larger one penalises the intercept less.
    ehl_d : float, default=1.0
        The d of "ehl", at least 1. At 1 the machine is "llw".
    standardize : bool, default=False
        Train on numeric columns of mean 0 and deviation 1, weighted by `sample_weight`. Columns
        are only scaled if any partition is sparse or there is no intercept. Indicators stay 0 or 1.
    categorical_features : array-like of names, positions or booleans, default=None
        Columns to one-hot code, besides those of strings or of the category dtype. A missing or
        new category sets no indicator.
    text_features : "auto", False or array-like of names, positions or booleans, default="auto"
        Columns of strings to read as words: the TF-IDF of their hashed words, pairs of words and
        trigrams, with a length of 1 in each cell. "auto" takes those with at least 50 values, and
        over half as many as rows. A column keeps its 131,072 commonest terms, or fewer beyond 64
        classes times text columns, and none that only one row has. A weight of 2 is two rows.
    class_weight : dict or "balanced", default=None
        A factor on the sample weights of each class.
    warm_start : bool, default=False
        Start from the previous fit's coefficients, if it had the same columns and classes. A model
        holds no dual variables, so the saving is modest.
    random_state : int or None, default=0
        Seeds the order in which descent visits the rows.
    n_jobs : int, default=None
        Threads in this process, or on each worker. None means all.
    verbose : bool, default=None
        Show each round on standard error. None shows only fits that take several seconds.
    callbacks : list of callables, default=None
        Each gets a record of every round, with `round`, `metrics` and `seconds`. Returning true
        ends the fit at that round.
    checkpoint : str or path, default=None
        A file, at any fsspec path, that keeps the fit's progress. The same call resumes from it.

    Attributes
    ----------
    coef_ : ndarray of shape (m, n_coded_features)
        In the input's units. It has a row for each class, even with two classes.
    intercept_ : ndarray of shape (m,)
        In the same units.
    coef_names_ : ndarray of shape (n_coded_features,)
        The numeric columns, "column=value" for each category, and "column#hash" for each term.
    text_features_ : list of str
        The columns that were read as words.
    objective_ : float
        Of these coefficients, in standardised units if `standardize` is set.
    duality_gap_ : float
        The optimum is at least `objective_ * (1 - duality_gap_)`.
    n_iter_ : int
        The rounds that ran.
    history_ : DataFrame
        The objective, the gap and the seconds after each round.
    classes_ : ndarray of shape (m,)
        The sorted labels.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Set only if the columns had names.
    """

    text_features: Any = "auto"

    _coding = Fitted[Coding]()
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **HingeClassifier._parameter_constraints,
        "text_features": [
            StrOptions({"auto"}),
            Options(bool, {False}),
            *(list, tuple, range, np.ndarray, pd.Index, pd.Series),
        ],
    }

    def predict_contributions(self, X: Any) -> Any:
        """Each column's part of `decision_function`: its cell times its coefficient.

        A text's part is that of all its terms. A part counts from zero, and not from the column's
        mean. The result is laid out as that of `MarginBoostClassifier.predict_contributions`, with
        the intercept as the base value.
        """
        return self._contributions(X, LinearContributions(self._scorer))

    @property
    def coef_names_(self) -> Array:
        return self._coding.names()  # on demand, since there may be millions

    @property
    def text_features_(self) -> list[str]:
        names = self._schema.display_names()
        return [names[column] for column in self._coding.vocabularies]

    @property
    def _scorer(self) -> LinearModel:
        return LinearModel(self._coding, np.ascontiguousarray(self.coef_.T), self.intercept_)

    def _keep(self, model: Model) -> None:
        if not isinstance(model, LinearModel):
            raise ValueError("it holds a kernel machine")
        self.coef_, self.intercept_ = model.coef.T, model.intercept
        self._coding = model.coding
