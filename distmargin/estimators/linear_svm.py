"""The linear multi-class support vector machines."""

import secrets
import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from distmargin import model_file
from distmargin._types import Array
from distmargin.data.part import Part
from distmargin.estimators.base import BaseClassifier
from distmargin.svm.coding import Coding
from distmargin.svm.linear import LinearFit, LinearModel, LinearSettings
from distmargin.svm.machines import MACHINES
from distmargin.svm.solving import SOLVERS, Effort, Solution

_COLLAPSED_SHARE = 0.95  # of the objective at W = 0


class LinearMultiSVC(BaseClassifier):
    """Ten linear multi-class SVMs, each trained until its duality gap certifies it.

    Minimises `0.5 * sum_c |w_c|^2 + C * sum_i weight_i * L_i`, where `machine` chooses the loss L
    of the scores `f_c = w_c . x`. The hinge loss estimates no probabilities; for those, wrap the
    model in scikit-learn's `CalibratedClassifierCV`.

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
    C : float, default=1.0
        The weight of the loss against the penalty.
    tol : float, default=1e-3
        Stop when the objective is proven to be within this share of the optimum.
    max_iter : int, default=1000
        The most rounds. A round is one Newton step, or a few sweeps of descent.
    solver : {"auto", "bcd", "newton"}, default="auto"
        Dual block coordinate descent suits wide data, and Newton steps suit tall data. "auto"
        takes Newton steps on a small model; otherwise it descends for as long as that is brisk.
    fit_intercept : bool, default=True
        Add a constant feature, which is penalised like the rest.
    intercept_scaling : float, default=1.0
        That feature's value. A larger one penalises the intercept less.
    ehl_d : float, default=1.0
        The d of "ehl", at least 1. At 1 the machine is "llw".
    standardize : bool, default=False
        Train on numeric columns of mean 0 and deviation 1, weighted by `sample_weight`. Columns
        are only scaled if the data is sparse or there is no intercept.
    categorical_features : array-like of names, positions or booleans, default=None
        Columns to one-hot code, besides those of strings or of the category dtype.
    class_weight : dict or "balanced", default=None
        A factor on the sample weights of each class.
    warm_start : bool, default=False
        Start from the previous fit's coefficients, if it had the same columns and classes.
    random_state : int or None, default=0
        Seeds the order in which descent visits the rows.
    n_jobs : int, default=None
        Threads in this process, or on each worker. None means all.
    verbose : bool, default=None
        Show each round on standard error. None shows only fits that take several seconds.
    callbacks : list of callables, default=None
        Each gets a record of every round, with `round`, `metrics` and `seconds`. Returning true
        ends the fit at that round.

    Attributes
    ----------
    coef_ : ndarray of shape (m, n_coded_features)
        In the input's units. It has a row for each class, even with two classes.
    intercept_ : ndarray of shape (m,)
    coef_names_ : ndarray of shape (n_coded_features,)
        The numeric columns, then "column=value" for each category.
    objective_ : float
        Of these coefficients, in standardised units if `standardize` is set.
    duality_gap_ : float
        The optimum is at least `objective_ * (1 - duality_gap_)`.
    n_iter_ : int
    history_ : DataFrame
        The objective, the gap and the seconds after each round.
    classes_ : ndarray of shape (m,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Set only if the columns had names.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseClassifier._parameter_constraints,
        "machine": [StrOptions(set(MACHINES))],
        "C": [Interval(Real, 0, None, closed="neither")],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "solver": [StrOptions(set(SOLVERS))],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [Interval(Real, 0, None, closed="neither")],
        "ehl_d": [Interval(Real, 1, None, closed="left")],
        "standardize": ["boolean"],
    }

    def __init__(
        self,
        *,
        machine: str = "ww",
        C: float = 1.0,
        tol: float = 1e-3,
        max_iter: int = 1000,
        solver: str = "auto",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        ehl_d: float = 1.0,
        standardize: bool = False,
        categorical_features: Any = None,
        class_weight: Any = None,
        warm_start: bool = False,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        verbose: bool | int | None = None,
        callbacks: Any = None,
    ) -> None:
        self.machine = machine
        self.C = C
        self.tol = tol
        self.max_iter = max_iter
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.ehl_d = ehl_d
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.callbacks = callbacks

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train where the data is: in this process, or on the current client for Dask data.

        `y` and `sample_weight` may be the names of columns of a frame.
        """
        self._validate_params()
        warm = self.warm_start and self.__sklearn_is_fitted__()
        state = LinearFit(self._settings(), self._scorer if warm else None)
        history, by_callback = self._train(state, self.max_iter, Part(X, y, sample_weight))
        model, solution = state.model(), state.solution
        self._adopt(model.schema, history)
        self.coef_, self.intercept_ = model.coef.T, model.intercept
        self.objective_, self.duality_gap_ = solution.objective, solution.gap
        self.n_iter_ = state.n_rounds
        if solution.gap > self.tol and not by_callback:
            self._warn_of_gap()
        self._warn_if_collapsed(solution)
        return self

    @property
    def coef_names_(self) -> Array:
        check_is_fitted(self)
        return Coding(self._schema).names()  # on demand, since there may be millions

    @property
    def _scorer(self) -> LinearModel:
        return LinearModel(self._schema, np.ascontiguousarray(self.coef_.T), self.intercept_)

    def _settings(self) -> LinearSettings:
        seed = secrets.randbits(63) if self.random_state is None else self.random_state
        return LinearSettings(
            machine=self.machine,
            C=float(self.C),
            ehl_d=float(self.ehl_d),
            constant=float(self.intercept_scaling) if self.fit_intercept else 0.0,
            standardize=self.standardize,
            categorical_features=self.categorical_features,
            class_weight=self.class_weight,
            effort=Effort(self.solver, float(self.tol), self.max_iter, seed),
        )

    def _warn_of_gap(self) -> None:
        cures = [
            "pass standardize=True" if not self.standardize else None,
            'use solver="auto"' if self.solver != "auto" else None,
            "lower C",
        ]
        last = "raise max_iter" if self.n_iter_ == self.max_iter else "raise tol"
        warnings.warn(
            f"{type(self).__name__} stopped after {self.n_iter_} rounds with a relative duality "
            f"gap of {self.duality_gap_:.3g}, above tol={self.tol:g}. To get there, "
            f"{', '.join(filter(None, cures))} or {last}.",
            ConvergenceWarning,
            stacklevel=3,
        )

    def _warn_if_collapsed(self, solution: Solution) -> None:
        m = len(self.classes_)
        machine = MACHINES[self.machine](m, self.ehl_d)
        share = solution.objective * (1 - solution.gap) / solution.objective_at_zero
        if machine.maximum and machine.sum_to_zero and share > _COLLAPSED_SHARE:
            warnings.warn(
                f"The {self.machine!r} machine has collapsed: its optimum is {share:.1%} of the "
                "objective of all-zero scores, so its predictions mean little. Its loss is least "
                f"at zero wherever no class has a probability above {m - 1}/{m}. Use "
                'machine="ww" or "cs", or richer features and a larger C.',
                stacklevel=3,
            )

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fitted = {
            "objective": self.objective_,
            "duality_gap": self.duality_gap_,
            "n_iter": self.n_iter_,
        }
        return fitted, {"coef": self.coef_.T, "intercept": self.intercept_}

    def _restore(self, fitted: dict[str, Any], file: model_file.ModelFile) -> None:
        m = len(self.classes_)
        self.coef_ = file.array("coef", np.float64, Coding(self._schema).n_features, m).T
        self.intercept_ = file.array("intercept", np.float64, m)
        finite = np.isfinite(self.coef_).all() and np.isfinite(self.intercept_).all()
        model_file.require(finite, "a coefficient is not finite")
        self.objective_ = float(fitted["objective"])
        self.duality_gap_ = float(fitted["duality_gap"])
        self.n_iter_ = int(fitted["n_iter"])
