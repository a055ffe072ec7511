"""The kernel machines: the ten SVMs, and the classifiers of the smooth admissible losses."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from distmargin._types import Array
from distmargin.estimators.certified import CertifiedClassifier, HingeClassifier
from distmargin.estimators.costs import COSTS
from distmargin.estimators.predictor import Fitted
from distmargin.estimators.sklearn_internals import Interval, StrOptions
from distmargin.losses import LOSS_NAMES, Loss, get_loss
from distmargin.losses.checking import check_loss
from distmargin.losses.saving import AbsentLoss
from distmargin.svm.features.coding import Coding
from distmargin.svm.features.kernels import KERNELS, MAX_DEGREE
from distmargin.svm.model.kernel import KernelModel
from distmargin.svm.model.linear import LinearModel
from distmargin.svm.model.space import Model
from distmargin.svm.solvers.risks import SmoothRisk
from distmargin.svm.training import MEASURED_GAMMAS, KernelSettings


@dataclass(kw_only=True, repr=False, eq=False)
class _KernelClassifier(CertifiedClassifier):
    kernel: str = "rbf"
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0
    n_components: int | str = "auto"
    standardize: bool | str = "auto"

    _model = Fitted[Model]()
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **CertifiedClassifier._parameter_constraints,
        "kernel": [StrOptions(set(KERNELS))],
        "gamma": [
            Interval(Real, 0, None, closed="neither"),
            StrOptions({*MEASURED_GAMMAS, "auto"}),
        ],
        "standardize": ["boolean", StrOptions({"auto"})],
        "degree": [Interval(Integral, 1, MAX_DEGREE, closed="both")],
        # With a negative one the kernel is not an inner product, and no gap could be proven.
        "coef0": [Interval(Real, 0, None, closed="left")],
        "n_components": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
    }

    @property
    def intercept_(self) -> Array:
        return self._scorer.intercept

    @property
    def coef_(self) -> Array:
        model = self._scorer
        if not isinstance(model, LinearModel):
            raise AttributeError('coef_ needs kernel="linear". The others have dual_coef_.')
        return model.coef.T

    @property
    def coef_names_(self) -> Array:
        return Coding(self._scorer.schema).names()

    @property
    def dual_coef_(self) -> Array:
        return self._kernel_model().coef.T

    @property
    def support_vectors_(self) -> Any:
        return self._kernel_model().points

    @property
    def gamma_(self) -> float:
        return self._kernel_model().kernel.gamma

    @property
    def column_factors_(self) -> Array:
        return self._kernel_model().kernel.units.factors

    @property
    def _scorer(self) -> Model:
        return self._model

    def _kernel_model(self) -> KernelModel:
        model = self._scorer
        if not isinstance(model, KernelModel):
            raise AttributeError('kernel="linear" has only coef_ and intercept_.')
        return model

    def _kernel_settings(self) -> KernelSettings | None:
        if self.kernel == "linear":
            return None
        count = None if self.n_components == "auto" else int(self.n_components)
        # Any other gamma is in the input's units.
        balances = self.standardize == "auto" and self.gamma in MEASURED_GAMMAS
        return KernelSettings(
            self.kernel, self.gamma, int(self.degree), float(self.coef0), count, balances
        )

    def _keep(self, model: Model) -> None:
        self._model, self.exact_, self.n_components_ = model, True, 0
        if isinstance(model, KernelModel):
            self.exact_, self.n_components_ = model.is_exact, model.n_landmarks


@dataclass(kw_only=True, repr=False, eq=False)
class KernelMultiSVC(_KernelClassifier, HingeClassifier):
    """The ten multi-class SVMs of `LinearMultiSVC`, in the feature space of a kernel.

    Minimises `0.5 * sum_c |f_c|^2 + C * sum_i weight_i * L_i`. Up to 8,000 distinct rows the fit is
    exact. Beyond that each f_c is a sum over a sample of the rows, the landmarks (Nystrom's
    method), and the duality gap certifies the best such sum.

    An exact fit of n rows runs on one worker, and needs 8 n^2 bytes. `solver="newton"` and
    `KernelMarginClassifier` factor that matrix, which takes three times the memory and time of
    order n^3. With k landmarks, each worker keeps k features for each of its rows: 4 bytes each,
    or 8 while all workers together have at most 2**25.

    Parameters
    ----------
    machine : str, default="ww"
        "ww", "cs", "ova", "mmr", "llw", "amo", "ats", "atm", "rm" or "ehl", as `LinearMultiSVC`
        defines them.
    C : float, default=1.0
        The weight of the loss against the penalty.
    kernel : {"rbf", "poly", "linear"}, default="rbf"
        `exp(-gamma |x - z|^2)`, `(gamma x . z + coef0)^degree` or `x . z`. The linear kernel needs
        no landmarks, so it is exact at any size.
    gamma : float, "scale", "narrow" or "auto", default="scale"
        "scale" is 1 over the sum of the coded columns' variances, and "auto" 1 over their number.
        "scale" is scikit-learn's value when all columns have one mean, and unlike it ignores a
        shift of one column. "narrow" is log2(m) times "scale" for "rbf", and otherwise the same.
    standardize : bool or "auto", default="auto"
        True is as in `LinearMultiSVC`, and False takes the columns as they are. "auto" scales them
        so that their units do not matter, without stretching rare ones: each is divided by
        `2 mean(d^2) / mean(d)`, with d a cell's distance from the mean, or from zero for "poly".
        It is False for the linear kernel, and for a `gamma` that is a number or "auto".
    degree : int, default=3
        The power of "poly".
    coef0 : float, default=0.0
        The constant of "poly", at least 0.
    n_components : int or "auto", default="auto"
        The most landmarks. The fit is exact if there are no more distinct rows than that. "auto"
        is exact up to 8,000 of them, and takes 1,000 landmarks beyond. They are the rows of least
        hash, so they do not depend on the rows' order or partitioning.
    tol, max_iter, fit_intercept, intercept_scaling, ehl_d
        As in `LinearMultiSVC`. The intercept adds `intercept_scaling ** 2` to the kernel.
    solver : {"auto", "bcd", "newton"}, default="auto"
        As in `LinearMultiSVC`. An exact fit descends on the kernel matrix itself. Up to 4,096 rows
        times classes, "auto" then turns to Newton steps if the gap stops halving.
    random_state : int or None, default=0
        Seeds the choice of landmarks, and the order in which descent visits the rows.
    categorical_features, class_weight, warm_start, n_jobs, verbose, callbacks, checkpoint
        As in `LinearMultiSVC`.

    Attributes
    ----------
    exact_ : bool
        Whether the gap certifies the kernel machine itself, and not its approximation.
    n_components_ : int
        The landmarks, which in an exact fit are all distinct rows. 0 for the linear kernel.
    support_vectors_ : CSR array of shape (n_support, n_coded_features)
        The landmarks that have a coefficient, in the input's units. Not for the linear kernel.
    dual_coef_ : ndarray of shape (m, n_support)
        Class c scores `intercept_[c] + sum_j dual_coef_[c, j] * k(x, support_vectors_[j])`,
        with both rows scaled as `standardize` says. Not for the linear kernel.
    gamma_ : float
        What `gamma` came to, for the scaled columns. Not for the linear kernel.
    column_factors_ : ndarray of shape (n_numeric_columns,)
        What `standardize` multiplied the numeric columns by. Not for the linear kernel.
    coef_ : ndarray of shape (m, n_coded_features)
        For the linear kernel only.
    intercept_ : ndarray of shape (m,)
        As in `LinearMultiSVC`, whose other attributes it also has.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **HingeClassifier._parameter_constraints,
        **_KernelClassifier._parameter_constraints,
    }


class _NeedsLoss:
    """Hides a method while the loss is absent, so that reports and scoring do without it."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is not None and isinstance(model.loss, AbsentLoss):
            raise AttributeError(model.loss.explanation)
        return self._method.__get__(model, owner)


@dataclass(kw_only=True, repr=False, eq=False)
class KernelMarginClassifier(_KernelClassifier):
    """A kernel machine with a smooth admissible loss, which also estimates probabilities.

    Minimises `mean_i phi(f_y(x_i)) + alpha * sum_c |g_c|^2` over scores `f_c = b_c + g_c` that sum
    to zero. This is equation 15 in the draft of Zou, Zhu and Hastie, "New multicategory boosting
    algorithms based on multicategory Fisher-consistent losses". The mean is weighted. The fitted
    attributes are those of `KernelMultiSVC`.

    Parameters
    ----------
    loss : str or Loss, default="logit"
        phi: "exponential", "logit", "least_squares", "squared_hinge", "modified_huber", or a
        convex, non-negative `distmargin.losses.Loss`. A saved model does not hold your own class:
        after `load`, pass it to `set_params` to get probabilities. A checkpoint knows it by its
        class's name and its values at 70 margins.

        The three quadratic losses can be more accurate at an `alpha` of 1e-3 or 1e-4, but give
        probabilities of zero. At a smaller `alpha` they overfit, and take tens of times as long.
    alpha : float, default=1e-5
        The weight of the penalty; the paper's lambda.
    gamma : float, "scale", "narrow" or "auto", default="narrow"
        As in `KernelMultiSVC`. The loss sees only a row's own score, so it is the kernel that must
        keep neighbouring classes apart, and more classes need a narrower one.
    kernel, degree, coef0, n_components, standardize
        As in `KernelMultiSVC`.
    tol : float, default=1e-4
        Stop when the objective is proven to be within this share of the optimum.
    max_iter : int, default=1000
        The most Newton steps.
    fit_intercept : bool or "auto", default="auto"
        Fit the b_c, which are not penalised. Every class then needs some weight. "auto" leaves them
        out for "rbf", whose scores fade between the rows, so that the b_c would decide there.
    random_state : int or None, default=0
        Seeds the choice of landmarks.
    costs : array or frame of shape (m, m), optional
        `costs[true, predicted]` for `predict`, as in `MarginBoostClassifier`.
    categorical_features, class_weight, warm_start
        As in `LinearMultiSVC`, and so are `n_jobs`, `verbose`, `callbacks` and `checkpoint`.
    """

    loss: str | Loss = "logit"
    alpha: float = 1e-5
    gamma: float | str = "narrow"
    tol: float = 1e-4
    fit_intercept: bool | str = "auto"
    costs: Any = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **_KernelClassifier._parameter_constraints,
        "loss": [StrOptions(set(LOSS_NAMES)), Loss],
        "costs": COSTS,
        "alpha": [Interval(Real, 0, None, closed="neither")],
        "fit_intercept": ["boolean", StrOptions({"auto"})],
    }

    @_NeedsLoss
    def predict_proba(self, X: Any) -> Any:
        """Probabilities by the loss's link, shape (n, m). Lazy on Dask and Spark."""
        return self._predict(X, self._link, "probability")

    @property
    def _link(self) -> Callable[[Array], Array]:
        return self._loss.probabilities

    @property
    def _loss(self) -> Loss:
        return get_loss(self.loss) if isinstance(self.loss, str) else self.loss

    def _has_intercept(self) -> bool:
        return self.kernel != "rbf" if self.fit_intercept == "auto" else bool(self.fit_intercept)

    def _risk(self) -> SmoothRisk:
        check_loss(self._loss)
        return SmoothRisk(self._loss, float(self.alpha))

    def _cures(self) -> list[str]:
        return ["raise alpha"]
