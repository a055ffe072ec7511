"""The five boosting classifiers."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from distmargin.boosting.algorithms.adaboost_me import AdaBoostME
from distmargin.boosting.algorithms.adaboost_mh import AdaBoostMH
from distmargin.boosting.algorithms.adaboost_ml import AdaBoostML
from distmargin.boosting.algorithms.gentleboost import GentleBoost
from distmargin.boosting.automatic import FEWEST_ROWS
from distmargin.boosting.settings import Auto
from distmargin.boosting.validation.conformal import Sets
from distmargin.estimators.boosted_classifier import BoostedClassifier
from distmargin.estimators.boosted_trees import AUTO, Linked, TunedTrees
from distmargin.estimators.booster_docs import SHARED_DOCUMENTATION
from distmargin.estimators.sklearn_internals import Interval, StrOptions
from distmargin.losses import LOSS_NAMES, Loss
from distmargin.losses.checking import check_curved, check_loss
from distmargin.losses.relative import RELATIVE_LOSSES
from distmargin.losses.saving import AbsentLoss
from distmargin.trees.binning.edges import MAX_BINS

T = TypeVar("T", bound=type)


def _documented(cls: T) -> T:
    """Append the shared sections. A class's own parameters, if it has any, come first."""
    own = (cls.__doc__ or "").rstrip()
    shared = SHARED_DOCUMENTATION.split("-\n", 1)[1] if "---" in own else SHARED_DOCUMENTATION
    cls.__doc__ = f"{own}\n{shared}"
    return cls


class _PaperBooster(BoostedClassifier):
    _paper_leaves: ClassVar[int | str]

    @classmethod
    def from_paper(cls, **overrides: Any) -> Self:
        """The algorithm as Zou, Zhu and Hastie ran it. Any parameter can be overridden.

        That is 200 rounds with no shrinkage, regularisation, subsampling or early stopping. Trees
        have a leaf for each class in AdaBoost.ME and ML, 8 leaves in GentleBoost and 2 in
        AdaBoost.MH. Features are still cut into at most 255 bins.
        """
        paper = {
            "n_estimators": 200,
            "learning_rate": 1.0,
            "max_leaf_nodes": cls._paper_leaves,
            "min_leaf_weight": 0.0,
            "l2_regularization": 0.0,
            "max_bins": MAX_BINS,
            "max_features": 1.0,
            "subsample": 1.0,
            "early_stopping": False,
            "derived_features": False,
        }
        return cls(**{**paper, **overrides})


@_documented
@dataclass(kw_only=True, repr=False, eq=False)
class MarginBoostClassifier(TunedTrees, BoostedClassifier):
    """Boosting on relative margins, with one tree a round for all classes. The one to try first.

    Parameters
    ----------
    loss : {"exponential", "logit", "multinomial"}, or a `distmargin.losses.Loss` or its name
        The function of a row's leads f_y - f_c over the other classes that is minimised. Your own
        phi is summed over those leads, and must be convex, not negative, and falling and curved at
        0. A matrix of labels is always learnt by each label's log loss.
    score_scale : float or "auto"
        The factor on the trees' sums, at most 1. "auto" calibrates the probabilities, by the factor
        that gives held-out rows their lowest log loss.
    monotonic_cst : list, dict or None
        With two classes, makes the score of `classes_[1]` only rise (1) or only fall (-1) as a
        numeric column grows. Give a dict by name, or a list with 1, -1 or 0 for each column.
        Missing values have no order, so their score may lie anywhere. No derived column involves a
        constrained one. A warm start may keep or drop a constraint, but not add one.
    """

    loss: str | Loss = "exponential"
    score_scale: float | Auto = "auto"

    _tasks = "classes", "labels"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BoostedClassifier._parameter_constraints,
        **TunedTrees._parameter_constraints,
        "loss": [StrOptions({*RELATIVE_LOSSES, *LOSS_NAMES}), Loss],
        "score_scale": [Interval(Real, 0, 1, closed="right"), AUTO],
    }

    def predict_set(self, X: Any, coverage: float = 0.9, *, init_score: Any = None) -> Any:
        """Sets of classes that hold the true one in `coverage` of new rows: booleans, (n, m).

        They are split-conformal, from the rows that the fit or its trial of the rounds held out.
        So the share holds over all rows like those, and not for each class. A set always holds
        the likeliest class, so a model that is more accurate than `coverage` covers more.
        A trial learns from fewer rows than the fit, so on small data the sets are a little wide.

        `coverage` is rounded up to a whole percent, and above 99% to a tenth or a hundredth of one.
        Where too few rows were held out to vouch for it, a set holds every class.

        It is lazy on Dask, and on Spark it adds the array column "prediction_set".
        """
        if self._schema.task == "labels":
            raise ValueError("predict_set needs one class for each row. Use predict_proba.")
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage is {coverage!r}. Pass a share between 0 and 1, as in 0.9.")
        floors = self._model.floors[-1:]
        if not np.isfinite(floors).any():
            raise ValueError(
                "predict_set needs held-out rows, and none were measured at this model's last "
                f"round. Fit it with an eval_set, or on {FEWEST_ROWS} rows or more with "
                'n_estimators and early_stopping left at "auto".'
            )
        sets = Sets.covering(coverage, floors[0])
        return self._predict(X, sets, "prediction_set", Linked(self._model), init_score)

    def _validate_params(self) -> None:
        super()._validate_params()
        if isinstance(self.loss, Loss) and not isinstance(self.loss, AbsentLoss):
            check_loss(self.loss)
            check_curved(self.loss)


@_documented
@dataclass(kw_only=True, repr=False, eq=False)
class GentleBoostClassifier(_PaperBooster):
    """Multi-class GentleBoost: one regression tree a round for each class, on exponential loss."""

    n_estimators: int = 100
    learning_rate: float = 0.5
    l2_regularization: float | Auto = "auto"

    _algorithm = GentleBoost
    _paper_leaves = 8


@_documented
class AdaBoostMEClassifier(_PaperBooster):
    """AdaBoost.ME, also known as SAMME: one classification tree a round, on exponential loss."""

    _algorithm = AdaBoostME
    _paper_leaves = "n_classes"


@_documented
class AdaBoostMLClassifier(_PaperBooster):
    """AdaBoost.ML: one classification tree a round, with a line search on the logit loss."""

    _algorithm = AdaBoostML
    _paper_leaves = "n_classes"


@_documented
@dataclass(kw_only=True, repr=False, eq=False)
class AdaBoostMHClassifier(_PaperBooster):
    """AdaBoost.MH: one two-class AdaBoost for each class against the rest."""

    n_estimators: int = 100
    max_features: float = 0.4

    _algorithm = AdaBoostMH
    _tasks = "classes", "labels"
    _paper_leaves = 2
