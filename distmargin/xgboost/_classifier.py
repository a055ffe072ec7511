"""The scikit-learn estimator that trains XGBoost with a margin-vector objective."""

import itertools
import secrets
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, get_args

import xgboost
from sklearn.exceptions import ConvergenceWarning

from distmargin._types import Array
from distmargin.boosting.settings import StopReason
from distmargin.data.part import Part
from distmargin.engines.choice import is_lazy
from distmargin.estimators.base import (
    BaseClassifier,
    check_warm_rounds,
    continued_history,
    evaluation_part,
)
from distmargin.estimators.boosted_trees import BoostedTrees
from distmargin.estimators.costs import COSTS
from distmargin.estimators.predictor import Fitted
from distmargin.estimators.sklearn_internals import Interval, StrOptions
from distmargin.losses import LOSS_NAMES
from distmargin.losses.relative import RELATIVE_LOSSES
from distmargin.model_file import ModelFile, require
from distmargin.xgboost import _params
from distmargin.xgboost._margins import Margin
from distmargin.xgboost._model import Model
from distmargin.xgboost._objective import MarginObjective
from distmargin.xgboost._training import XGBoostParams, XGBoostState
from distmargin.xgboost._tree_size import is_stalled
from distmargin.xgboost._trees import Trees

_AS_IN_THE_BOOSTERS = ("n_estimators", "early_stopping", "validation_fraction", "n_iter_no_change")


@dataclass(kw_only=True, repr=False, eq=False)
class XGBMarginClassifier(BaseClassifier):
    """Boosted trees grown by XGBoost, on a margin-vector loss.

    It takes the same data as distmargin's other estimators, on one machine or a cluster. XGBoost
    grows the trees, so they depend slightly on the partitioning, and a lost worker ends the fit.

    Parameters
    ----------
    loss : str, default="exponential"
        "exponential" or "logit" with either margin; "least_squares", "squared_hinge" or
        "modified_huber" with the absolute margin; "multinomial" with the relative one.
    margin : {"auto", "absolute", "relative"}, default="auto"
        What the loss sees: a row's own margin f_y, or its leads f_y - f_c. "auto" is the relative
        margin, which is the more accurate, unless the loss has only an absolute form.
    n_estimators : int, default=100
        The most rounds. Each grows one tree for each class.
    learning_rate : float or "auto", default="auto"
        "auto" is 0.2 with the relative margin. With the absolute one it is 2 / n_classes, or
        1 / n_classes for the quadratic losses, and at most 0.3. In a leaf of one class that
        margin's diagonal step is n_classes times Newton's, and the quadratic losses diverge above
        about 2 / n_classes.
    max_leaf_nodes : int, "auto" or None, default="auto"
        "auto" allows a leaf for each 150 rows, from 8 to 8,192. With validation rows, trees start
        at 8 leaves and double towards that only while 70% of their gain carries over to those rows.
        A stalled absolute margin gets that size at once, and then more, up to 2,048.
        On a cluster that size is the mean of a round's trees, and not a limit on each: trees of
        over 32 leaves grow level by level there, which saves an exchange for each node. The first
        such round has at most 128. Your own limit on leaves, `gamma` or `grow_policy` turns all
        that off, as do over 32,768 bins.
        None is no limit.
    early_stopping : bool or "auto", default="auto"
        Stop when neither the validation error nor the Brier score falls, and keep the last round
        that lowered one. "auto" does so with an `eval_set`, or from 10,000 rows on.
    validation_fraction : float, default=0.1
        The share of rows held out for early stopping, unless there is an `eval_set`.
    n_iter_no_change : int, default=10
        How many rounds without improvement end the fit.
    booster_params : dict, optional
        Further parameters of XGBoost's tree booster, such as `subsample` or `reg_lambda`. A
        misspelt name is an error. Unless you say otherwise, trees grow best first to any depth,
        with `colsample_bynode=0.5` and `max_cat_threshold=8`. The relative margin has
        `min_child_weight=0.25`, and the absolute one `min_child_weight=0` and `reg_lambda=0.01`.
        DART, linear boosters, parallel trees, multi-output trees and tree methods other than
        "hist" are refused: use `MarginObjective` for those.
    categorical_features : names, positions or a mask, optional
        Columns to treat as categories, besides the string and category columns.
    class_weight : dict or "balanced", optional
        Factors on the sample weights of each class.
    costs : array or frame of shape (m, m), optional
        `costs[true, predicted]` for `predict`, as in `MarginBoostClassifier`.
    warm_start : bool, default=False
        Keep the fitted rounds, and add more up to `n_estimators`. The rows may be new, and bring
        new ranges and categories. Early stopping then watches the validation loss too.
    random_state : int or None, default=0
        Seeds the validation split and XGBoost's sampling.
    n_jobs : int, optional
        Threads in this process, or on each worker. By default all.
    verbose : bool, optional
        Whether to show progress. By default only long fits do.
    callbacks : list of functions, optional
        Each is called on the driver after every round, with a record of `round`, `metrics` and
        `seconds`. Returning true ends the fit at that round.
    checkpoint : None
        Any path is refused, since XGBoost's rounds cannot be repeated exactly.

    Attributes
    ----------
    classes_ : array of shape (m,)
        The sorted labels.
    objective_ : MarginObjective
        The loss and margin that were trained. It turns `get_booster()`'s scores into probabilities.
    n_estimators_ : int
        The rounds kept.
    stop_reason_ : {"max_rounds", "early_stopping", "perfect_fit", "no_progress", "callback"}
        As in `MarginBoostClassifier`.
    history_ : DataFrame
        One row for each round that was run.
    feature_importances_ : array of shape (p,)
        Each feature's share of the gain of all splits.
    """

    loss: str = "exponential"
    margin: str = "auto"
    n_estimators: int = 100
    learning_rate: float | Literal["auto"] = "auto"
    max_leaf_nodes: int | Literal["auto"] | None = "auto"
    early_stopping: bool | Literal["auto"] = "auto"
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    booster_params: dict[str, Any] | None = None
    class_weight: Any = None
    costs: Any = None

    _model = Fitted[Model]()
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseClassifier._parameter_constraints,
        **{name: BoostedTrees._parameter_constraints[name] for name in _AS_IN_THE_BOOSTERS},
        "loss": [StrOptions({*LOSS_NAMES, *RELATIVE_LOSSES})],
        "margin": [StrOptions({"auto", "absolute", "relative"})],
        # Bounded, so that the sum of all steps stays within float32.
        "learning_rate": [Interval(Real, 0, 1e6, closed="right"), StrOptions({"auto"})],
        "max_leaf_nodes": [Interval(Integral, 2, 2**30, closed="both"), StrOptions({"auto"}), None],
        "booster_params": [dict, None],
        "costs": COSTS,
    }

    # Groups that scikit-learn routes to a splitter must not leak across our own folds either.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        eval_set: Sequence[Any] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Train where the rows are, with the arguments of `MarginBoostClassifier.fit`.

        Whole-number sample weights count as copies of a row. Others are scaled to a mean of 1.
        """
        self._validate_params()
        if self.checkpoint is not None:
            raise ValueError(
                "XGBMarginClassifier cannot resume from a checkpoint. Use MarginBoostClassifier, "
                "which can, or fit in stages with warm_start=True and save the model after each."
            )
        state = self._initial_state()
        n_earlier = state.n_rounds
        history, interrupted = self._train(
            state,
            self.n_estimators,
            Part(X, y, sample_weight, groups, times),
            evaluation_part(eval_set, X_val, y_val, sample_weight_val),
        )
        if n_earlier:
            history = continued_history(self.history_, n_earlier, history)
        model = state.model()
        self._adopt(model.schema, history)
        self._set_model(model, "callback" if interrupted else state.stop_reason)
        self._warn_if_stalled()
        return self

    def predict_proba(self, X: Any) -> Any:
        """Class probabilities by the loss's own link, shape (n, m)."""
        return self._predict(X, self._link, "probability")

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """Yield what `predict` would give after each round."""
        return self._staged(X, self._labels(), "prediction")

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """Yield what `predict_proba` would give after each round."""
        return self._staged(X, self._link, "probability")

    def _staged(self, X: Any, finish: Callable[[Array], Array], name: str) -> Iterator[Any]:
        if is_lazy(X):
            for n_rounds in range(1, self.n_estimators_ + 1):
                yield self._predict(X, finish, name, self._model.first(n_rounds))
            return
        table = self._schema.table(self._schema.align(X, type(self).__name__))
        with self._local_threads() as threads:
            steps = (each.scores(table, threads) for each in self._model.each_round())
            yield from map(finish, itertools.accumulate(steps))

    def get_booster(self) -> xgboost.Booster:
        """A new plain booster with the fitted trees, which stock XGBoost can save, load and serve.

        - Its `predict` gives probabilities with the relative margin or the exponential loss, and
          otherwise classes. For probabilities under any loss, pass its
          `predict(..., output_margin=True)` to `objective_.probabilities`.
        - It knows nothing of `costs`.
        - Its classes are positions in `classes_`, which its attribute "classes" holds as JSON.
        - It checks column names, unless one has `[`, `]` or `<`, which XGBoost forbids.
        - It matches a frame's category columns by value, if all hold signed integers or ASCII
          strings. Otherwise, and in arrays, pass each value's position in its attribute
          "categories".
        - It reads an absent cell of a sparse row as missing, where the estimator reads a zero. So
          pass dense rows.
        - The exception is a model trained on sparse data with 1,000 or more columns, no categories
          and under 10% of its cells stored. Pass that one CSR rows without stored zeros or NaN.
          Each of its splits has learnt a direction for zeros, and NaN counts as the lowest value.
        """
        return self._model.standalone_booster()

    @property
    def feature_importances_(self) -> Array:
        gains = self._model.trees.gains(self.n_features_in_)
        return gains / gains.sum() if gains.any() else gains

    def _initial_state(self) -> XGBoostState:
        margin, seed = self.margin, self.random_state
        if margin == "auto":
            margin = "relative" if self.loss in RELATIVE_LOSSES else "absolute"
        given = self.get_params(deep=False) | {
            "objective": MarginObjective(self.loss, margin),
            "booster_params": _params.checked(self.booster_params),
            "random_state": secrets.randbits(31) if seed is None else int(seed),
        }
        settings = XGBoostParams(**{each.name: given[each.name] for each in fields(XGBoostParams)})
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return XGBoostState(settings)
        if settings.objective != self.objective_:
            raise ValueError(
                f"warm_start cannot change the objective from {self.objective_}. "
                "Set loss and margin back, or turn warm_start off."
            )
        check_warm_rounds(self.n_estimators, self.n_estimators_)
        return XGBoostState.resuming(settings, self._model)

    def _set_model(self, model: Model, stop_reason: StopReason) -> None:
        self._model = model
        self.objective_ = model.objective
        self.n_estimators_ = model.n_rounds
        self.stop_reason_ = stop_reason

    def _warn_if_stalled(self) -> None:
        last = self.history_.iloc[-1]  # perhaps after the round kept, but a stall lasts
        loss, error = last["train_loss"], last["train_error"]
        # Trees that stop short of their limit have met equal rows with different labels.
        is_cramped = self._model.trees.most_leaves == self.max_leaf_nodes or bool(
            (self.booster_params or {}).get("max_depth")
        )
        if is_cramped and is_stalled(self._margin, last):
            warnings.warn(
                f"The fit has stalled: its loss is down to {loss:.2g}, yet {error:.0%} of the "
                "training rows are wrong. Small trees lower an absolute-margin loss by sinking "
                "absent classes, without separating the others. Raise max_leaf_nodes, or use "
                "margin='relative'.",
                ConvergenceWarning,
                stacklevel=3,
            )

    @property
    def _margin(self) -> Margin:
        return self._model.objective._margin

    @property
    def _link(self) -> Callable[[Array], Array]:
        return self._margin.probabilities

    @property
    def _scorer(self) -> Model:
        return self._model

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fitted = {
            "loss": self.objective_.loss,
            "margin": self.objective_.margin,
            "skip_zeros": self._model.skip_zeros,
            "stop_reason": self.stop_reason_,
            "rows_digest": self._model.rows_digest,
        }
        return fitted, self._model.trees.to_arrays()

    def _restore(self, fitted: dict[str, Any], file: ModelFile) -> None:
        objective = MarginObjective(fitted["loss"], fitted["margin"])
        trees = Trees.read(file, self._schema)
        digest = fitted.get("rows_digest")
        require(isinstance(digest, str | None), "the digest of the rows is malformed")
        model = Model(self._schema, objective, bool(fitted["skip_zeros"]), trees, digest)
        require(fitted["stop_reason"] in get_args(StopReason), "the stop reason is unknown")
        self._set_model(model, fitted["stop_reason"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
