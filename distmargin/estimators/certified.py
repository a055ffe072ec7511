"""What the linear and kernel machines share: a fit that ends with a duality gap."""

import secrets
import warnings
from abc import abstractmethod
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from sklearn.exceptions import ConvergenceWarning

from distmargin import model_file
from distmargin._types import Array
from distmargin.data.part import Part
from distmargin.estimators.base import BaseClassifier
from distmargin.estimators.sklearn_internals import Interval, StrOptions
from distmargin.svm.machines import MACHINES
from distmargin.svm.model.saving import export_model, restore_model
from distmargin.svm.model.space import Model
from distmargin.svm.solvers.risks import HingeRisk, Risk
from distmargin.svm.solvers.solving import SOLVERS, Certificate, SolverParams
from distmargin.svm.state import SvmState
from distmargin.svm.training import KernelSettings, SvmSettings

_COLLAPSED_SHARE = 0.95  # of the objective at W = 0


@dataclass(kw_only=True, repr=False, eq=False)
class CertifiedClassifier(BaseClassifier):
    tol: float = 1e-3
    max_iter: int = 1000
    fit_intercept: bool | str = True
    standardize: bool | str = False
    class_weight: Any = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseClassifier._parameter_constraints,
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "fit_intercept": ["boolean"],
        "standardize": ["boolean"],
    }

    # Parameters of some machines, and constants of the others.
    text_features = False
    solver = "auto"
    intercept_scaling = 1.0

    @abstractmethod
    def _risk(self) -> Risk: ...

    @abstractmethod
    def _cures(self) -> list[str]:
        """What would make the problem easier to solve."""

    @abstractmethod
    def _keep(self, model: Model) -> None:
        """Set the fitted attributes that `_scorer` is made of."""

    @property
    @abstractmethod
    def _scorer(self) -> Model: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train where the rows are: in this process, on the current Dask client or on Spark.

        `y` and `sample_weight` may be the names of columns of a frame.
        """
        self._validate_params()
        warm = self.warm_start and self.__sklearn_is_fitted__()
        state = SvmState(self._settings(), self._scorer if warm else None)
        history, by_callback = self._train(state, self.max_iter, Part(X, y, sample_weight))
        model, certificate = state.model(), state.certificate
        self._adopt(model.schema, history)
        self._keep(model)
        self.objective_, self.duality_gap_ = certificate.objective, certificate.gap
        self.n_iter_ = state.n_rounds
        if certificate.gap > self.tol and not by_callback:
            self._warn_of_gap()
        self._warn_if_collapsed(certificate)
        return self

    def _kernel_settings(self) -> KernelSettings | None:
        return None

    def _has_intercept(self) -> bool:
        return bool(self.fit_intercept)

    def _standardizes(self) -> bool:
        return self.standardize != "auto" and bool(self.standardize)

    def _settings(self) -> SvmSettings:
        seed = secrets.randbits(63) if self.random_state is None else self.random_state
        return SvmSettings(
            risk=self._risk(),
            kernel=self._kernel_settings(),
            constant=float(self.intercept_scaling) if self._has_intercept() else 0.0,
            standardize=self._standardizes(),
            categorical_features=self.categorical_features,
            text_features=self.text_features,
            class_weight=self.class_weight,
            params=SolverParams(self.solver, float(self.tol), self.max_iter, seed),
        )

    def _warn_of_gap(self) -> None:
        cures = ([] if self._standardizes() else ["pass standardize=True"]) + self._cures()
        last = "raise max_iter" if self.n_iter_ == self.max_iter else "raise tol"
        warnings.warn(
            f"{type(self).__name__} stopped after {self.n_iter_} rounds with a relative duality "
            f"gap of {self.duality_gap_:.3g}, above tol={self.tol:g}. To get there, "
            f"{', '.join(cures)} or {last}.",
            ConvergenceWarning,
            stacklevel=3,
        )

    def _warn_if_collapsed(self, certificate: Certificate) -> None:
        m, risk = len(self.classes_), self._risk()
        if not isinstance(risk, HingeRisk):
            return
        machine = MACHINES[risk.machine](m, risk.ehl_d)
        share = certificate.lower_bound / certificate.objective_at_zero
        if machine.maximum and machine.sum_to_zero and share > _COLLAPSED_SHARE:
            warnings.warn(
                f"The {risk.machine!r} machine has collapsed: its optimum is {share:.1%} of the "
                "objective of all-zero scores, so its predictions mean little. Its loss is least "
                f"at zero wherever no class has a probability above {m - 1}/{m}. Use "
                'machine="ww" or "cs", or richer features and a larger C.',
                stacklevel=3,
            )

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fitted, arrays = export_model(self._scorer)
        fitted |= {"objective": self.objective_, "duality_gap": self.duality_gap_}
        return {**fitted, "n_iter": self.n_iter_}, arrays

    def _restore(self, fitted: dict[str, Any], file: model_file.ModelFile) -> None:
        self._keep(restore_model(fitted, file, self._schema))
        self.objective_ = float(fitted["objective"])
        self.duality_gap_ = float(fitted["duality_gap"])
        self.n_iter_ = int(fitted["n_iter"])


@dataclass(kw_only=True, repr=False, eq=False)
class HingeClassifier(CertifiedClassifier):
    """One of the table of machines."""

    machine: str = "ww"
    C: float = 1.0
    solver: str = "auto"
    intercept_scaling: float = 1.0
    ehl_d: float = 1.0

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **CertifiedClassifier._parameter_constraints,
        "machine": [StrOptions(set(MACHINES))],
        "C": [Interval(Real, 0, None, closed="neither")],
        "solver": [StrOptions(set(SOLVERS))],
        "intercept_scaling": [Interval(Real, 0, None, closed="neither")],
        "ehl_d": [Interval(Real, 1, None, closed="left")],
    }

    def _risk(self) -> HingeRisk:
        return HingeRisk(self.machine, float(self.C), float(self.ehl_d))

    def _cures(self) -> list[str]:
        return ["lower C"] if self.solver == "auto" else ['use solver="auto"', "lower C"]
