"""The parameters and methods that all boosters share."""

import copy
import secrets
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from distmargin._types import Array
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.algorithms.marginboost import MarginBoost
from distmargin.boosting.fitting.events import Setup
from distmargin.boosting.fitting.reporting import (
    chosen_parameters,
    decisions_frame,
    validation_figures,
)
from distmargin.boosting.fitting.saved_setup import export_setup, read_setup
from distmargin.boosting.fitting.state import BoostingState
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.boosting.model.explaining import LeafNumbers, TreeContributions
from distmargin.boosting.model.gains import Gains
from distmargin.boosting.model.trees_frame import trees_frame
from distmargin.boosting.objectives.own_margin import OwnMargin
from distmargin.boosting.settings import MAX_LEAVES, Auto, BoostingParams, StopReason
from distmargin.boosting.validation.eval_metric import METRICS
from distmargin.compute.threads import Threads
from distmargin.data.one_row import Row
from distmargin.data.part import Part
from distmargin.data.table import Table
from distmargin.engines.choice import is_lazy
from distmargin.estimators.base import (
    BaseModel,
    check_warm_rounds,
    continued_history,
    evaluation_part,
    parameters_from_json,
    parameters_to_json,
)
from distmargin.estimators.init_score import columns_of, locate
from distmargin.estimators.predictor import Fitted, Scorer
from distmargin.estimators.sklearn_internals import Interval, Options, StrOptions
from distmargin.model_file import ModelFile, require
from distmargin.trees.binning.edges import MAX_BINS

AUTO = StrOptions({"auto"})
_COLUMNS = [list, tuple, range, np.ndarray, pd.Index]
_TUNED = "n_estimators", "learning_rate", "max_features", "subsample", "validation_fraction"
_OF_ONE_RUN = {"warm_start", "n_jobs", "verbose", "callbacks", "checkpoint"}


@dataclass(frozen=True)
class Linked:
    """The scorer of a model's probabilities, or of a regressor's predictions."""

    model: BoostedModel

    def starting_from(self, init_score: Array) -> "Linked":
        return Linked(self.model.starting_from(init_score))

    def scores(self, table: Table, threads: Threads) -> Array:
        return self.model.predictions(table, threads)

    def row_scores(self, row: Row) -> Array:
        return self.model.row_predictions(row)


@dataclass(kw_only=True, repr=False, eq=False)
class BoostedTrees(BaseModel):
    n_estimators: int | Auto = 200
    learning_rate: float | Auto = 1.0
    max_leaf_nodes: int | Literal["auto", "n_classes"] | None = "auto"
    max_depth: int | None = None
    min_leaf_weight: float | Auto = 0.0
    l2_regularization: float | Auto = 0.0
    category_penalty: float | Auto = "auto"
    max_bins: int | Auto = "auto"
    max_features: float | Auto = 1.0
    subsample: float | Auto = 1.0
    early_stopping: bool | Auto = "auto"
    validation_fraction: float | Auto = 0.1
    n_iter_no_change: int = 20
    eval_metric: str | Callable[[Array, Array], Any] = "auto"
    text_features: Any = "auto"
    derived_features: Any = "auto"
    ignored_features: Any = "auto"

    _model = Fitted[BoostedModel]()
    _setup = Fitted[Setup]()
    _gains = Fitted[Gains]()
    _algorithm: ClassVar[type[Booster]]
    _streams = True
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseModel._parameter_constraints,
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, 1e6, closed="right")],
        "max_leaf_nodes": [
            Interval(Integral, 2, MAX_LEAVES, closed="both"),
            StrOptions({"auto", "n_classes"}),
            None,
        ],
        "max_depth": [Interval(Integral, 1, None, closed="left"), None],
        "min_leaf_weight": [Interval(Real, 0, None, closed="left"), AUTO],
        "l2_regularization": [Interval(Real, 0, None, closed="left"), AUTO],
        "category_penalty": [Interval(Real, 0, None, closed="left"), AUTO],
        "text_features": [AUTO, Options(bool, {False}), *_COLUMNS],
        "derived_features": [
            AUTO,
            "boolean",
            Interval(Integral, 0, None, closed="left"),
            list,
            tuple,
        ],
        "ignored_features": [AUTO, None, *_COLUMNS],
        "max_bins": [Interval(Integral, 2, MAX_BINS, closed="both"), AUTO],
        "max_features": [Interval(Real, 0, 1, closed="right")],
        "subsample": [Interval(Real, 0, 1, closed="right")],
        "early_stopping": ["boolean", AUTO],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "eval_metric": [StrOptions({"auto", *METRICS}), callable],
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
        init_score: Any = None,
    ) -> Self:
        """Train where the rows are: in this process, on the current Dask client or on Spark.

        Parameters
        ----------
        X : array, frame, Arrow table, sparse matrix, Dask collection or Spark frame
            The rows, of shape (n, p).
        y : array of shape (n,) or (n, k), str or list of str
            The targets, or the names of their columns in `X`. Several are the outputs of a
            regressor, or a 0/1 matrix of labels for MarginBoost and AdaBoost.MH.
        sample_weight : array of shape (n,), str or None
            The rows' weights, or the name of their column in `X`.
        groups : array of shape (n,), str or None
            Each row's group, such as its customer, or the name of their column in `X`, which stays
            a feature. Validation holds out whole groups.
        times : array of shape (n,), str or None
            Each row's time, as a number, a date or ISO 8601 text, or the name of their column in
            `X`, which stays a feature. Validation holds out the latest rows.
        init_score : array of shape (n,) or (n, m), str, list of str or None
            Scores to which the trees of MarginBoost or the regressor add, or the names of their
            columns in `X`, which are then no features. They come before the link: log-odds with
            two classes, or the log of an exposure with counts. Predictions read the same columns,
            or else need `init_score` too.
        eval_set : (X, y), (X, y, sample_weight) or (X, y, sample_weight, init_score), or None
            Rows to score after each round, and to stop early on.
        X_val, y_val, sample_weight_val : as X, y and sample_weight, or None
            `eval_set` in the form that a Pipeline's `transform_input` can transform.
        """
        self._validate_params()
        continues = self.warm_start and self.__sklearn_is_fitted__()
        training, params = Part(X, y, sample_weight, groups, times, init_score), self._params()
        evaluation = evaluation_part(
            eval_set, X_val, y_val, sample_weight_val, init_score is not None
        )
        if init_score is not None:
            evaluation = self._check_init_score(training, evaluation)
            if params.score_scale == "auto":  # which would scale the user's scores too
                params = replace(params, score_scale=1.0)
        state = (
            self._fitted_state(params, training)
            if continues
            else BoostingState(self._algorithm, params)
        )
        n_earlier = state.n_rounds
        max_rounds = None if self.n_estimators == "auto" else self.n_estimators
        history, _ = self._train(state, max_rounds, training, evaluation)
        self._init_columns, self._fitted_loss = columns_of(training), _loss_in(params)
        assert state.setup is not None
        gains = self._gains.then(state.gains()) if continues else state.gains()
        if continues:
            history = continued_history(self.history_, n_earlier, history)
        self._adopt(state.setup.schema, history)
        self._keep(state.setup, state.model(), gains)
        self.stop_reason_ = state.ending.reason if state.ending else "callback"
        for message in state.ending.warnings if state.ending else ():
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict_contributions(self, X: Any, *, init_score: Any = None) -> Any:
        """Each column's part of the scores before their link, by exact path-dependent TreeSHAP.

        The shape is (n, p + 1, m), or (n, p + 1) with two classes, where a positive part favours
        `classes_[1]`. The last of the p + 1 is the base value: the weighted mean score of the
        training rows. A derived column's part goes in halves to its two sources, and that of a
        large category's statistics to their column. One output has the shape (n, p + 1) too, and
        the base value includes any `init_score`.

        Returns
        -------
        contributions : array, Dask collection or Spark frame
            For rows in memory a float64 array, dense even if `X` is sparse. On Dask and Spark it is
            lazy. A Dask frame's columns are named "COLUMN:CLASS", or "COLUMN" with two classes, and
            the base value's column is "(base)". A Spark frame gains the array column
            "contributions", whose entry `j * m + c` is for column j and class c.
        """
        return self._contributions(X, TreeContributions(self._model), init_score)

    def apply(self, X: Any) -> Any:
        """Each row's `leaf` in each `tree` of `trees_frame`, shape (n, trees).

        It is lazy on Dask, and on Spark it adds the column "leaves".
        """
        trees = range(self._model.round_starts[-1])
        return self._predict_columns(X, LeafNumbers(self._model), "leaves", lambda: trees, np.int32)

    def trees_frame(self) -> pd.DataFrame:
        """A row for each node. The leaves that a row of data reaches add up to its margins.

        | Column | Meaning |
        |---|---|
        | `round`, `tree` | Rounds count from 1 and trees from 0. A round can have several trees |
        | `node`, `depth` | The root is 0 in both. Splits come in the order chosen, then leaves |
        | `weight` | Of the training rows that reach the node; NaN in files before format 3 |
        | `feature` | The column of a split, which may be one that the model added |
        | `threshold` | A number goes left if it is at most this. Times count in days |
        | `categories` | The list of those that go left, if the column is categorical |
        | `missing_left` | Whether missing values and unseen categories go left |
        | `left`, `right` | The children's `node` |
        | `leaf` | A leaf's number, as `apply` gives it |
        | `value_CLASS` | What a leaf adds to that class's margin |
        """
        return trees_frame(self._model, self._schema)

    def _staged(
        self, X: Any, finish: Callable[[Array], Array], name: str, init_score: Any, is_linked: bool
    ) -> Iterator[Any]:
        """Yield `finish` of each round's predictions, or of scores that rank as they do."""
        model, schema = self._model, self._schema
        if is_lazy(X):
            for short in map(model.first, range(1, self.n_estimators_ + 1)):
                scorer = Linked(short) if is_linked else short
                yield self._predict(X, finish, name, scorer, init_score)
            return
        X, start = locate(X, init_score, self._init_columns)
        if start is not None:
            X, given = start.split(X, schema)
            model = model.starting_from(given)
        table = schema.table(schema.align(X, type(self).__name__))
        with self._local_threads() as threads:
            stages = model.staged_predictions if is_linked else model.staged_sums
            yield from map(finish, stages(table, threads))

    def truncated(self, n_rounds: int) -> Self:
        """A copy of the model as it was after `n_rounds` rounds, with the same parameters.

        It has that round's `history_` and `feature_importances_`. A model from a file before
        format 3 keeps the importances of the whole fit.
        """
        if not (isinstance(n_rounds, int | np.integer) and 1 <= n_rounds <= self._model.n_rounds):
            raise ValueError(
                f"n_rounds is {n_rounds!r}, but the model has {self._model.n_rounds} rounds. Pass "
                "a whole number from 1 to that."
            )
        short, model = copy.copy(self), self._model.first(int(n_rounds))
        short._keep(self._setup, model, self._gains.first(n_rounds, model.derived))
        short.history_ = self.history_[self.history_["round"] <= n_rounds].copy()
        if n_rounds < self.n_estimators_:
            short.stop_reason_ = "max_rounds"
        return short

    @property
    def feature_importances_(self) -> Array:
        return np.asarray(self._gains.totals / (self._gains.totals.sum() or 1))

    @property
    def plan_(self) -> dict[str, Any]:
        given, defaults = self.get_params(), type(self)().get_params()
        own = {
            k: v for k, v in given.items() if k not in _OF_ONE_RUN and repr(v) != repr(defaults[k])
        }
        chosen = chosen_parameters(self._setup, self._model)
        return own | {name: value for name, value in chosen.items() if name in given}

    @property
    def trials_(self) -> pd.DataFrame:
        return decisions_frame(self._setup)

    @property
    def validation_(self) -> dict[str, Any] | None:
        return validation_figures(self._setup, self._model, self.history_)

    @property
    def derived_features_(self) -> list[str]:
        return list(dict.fromkeys(each.title(self._schema) for each in self._model.derived.parts))

    @property
    def text_features_(self) -> list[str]:
        return [self._schema.display_names()[each] for each in sorted(self._schema.worded)]

    @property
    def _scorer(self) -> Scorer:
        return self._model

    def _params(self) -> BoostingParams:
        given = {
            each.name: copy.deepcopy(getattr(self, each.name))
            for each in fields(BoostingParams)
            if hasattr(self, each.name)
        }
        given["tasks"] = self._tasks
        if self.random_state is None:
            given["random_state"] = secrets.randbits(63)
        # NumPy's scalars, as a grid search passes them, would overflow or compile more kernels.
        return BoostingParams(
            **{k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
        )

    def _check_init_score(self, training: Part, evaluation: Part | None) -> Part | None:
        """Returns the validation rows, which by default have theirs in the same columns."""
        if not self._algorithm.has_vector_leaves:
            raise ValueError(
                f"{type(self).__name__} begins at zero, and takes no init_score. Use "
                "MarginBoostClassifier."
            )
        if evaluation is None or evaluation.init_score is not None:
            return evaluation
        if not columns_of(training):
            raise ValueError(
                "The validation rows need their init_score too. Pass eval_set=(X, y, None, "
                "init_score), or name its columns."
            )
        return replace(evaluation, init_score=training.init_score)

    def _fitted_state(self, params: BoostingParams, training: Part) -> BoostingState:
        check_warm_rounds(self.n_estimators, self.n_estimators_)
        if (self._init_columns is None) != (training.init_score is None):
            raise ValueError(
                "warm_start keeps trees that were fitted "
                f"{'without' if self._init_columns is None else 'with'} init_score. Do the same "
                "now, or set warm_start=False to begin again."
            )
        kind, old = type(self._algorithm.objective(self._schema, params)), self._model.objective
        has_other_link = kind is OwnMargin and _loss_in(params) != self._fitted_loss
        if kind is not type(old) or has_other_link:
            raise ValueError(
                f"warm_start keeps trees whose scores mean nothing to loss={params.loss!r}. Keep "
                "the loss, or set warm_start=False to begin again."
            )
        return BoostingState(
            self._algorithm,
            params,
            self._setup,
            self._model.rounds(),
            self._model.scales.tolist(),
            list(self._model.floors),
        )

    def _keep(self, setup: Setup, model: BoostedModel, gains: Gains) -> None:
        self._setup, self._model, self._gains = setup, model, gains
        self.n_estimators_, self.max_leaf_nodes_ = model.n_rounds, setup.plan.max_leaves
        self.learning_rate_ = setup.plan.learning_rate
        if unused := setup.plan.ignored - set(model.derived.sources.ravel().tolist()):
            unused -= set(np.unique(model.forest.splits["feature"]).tolist())  # by an earlier fit
        self._schema = replace(self._schema, unused=unused)

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        decided, arrays = export_setup(self._setup)
        return (
            {
                **decided,
                "stop_reason": self.stop_reason_,
                "init_columns": self._init_columns,
                "loss": self._fitted_loss,
            },
            {**arrays, **self._model.arrays(), **self._gains.arrays()},
        )

    def _restore(self, fitted: dict[str, Any], file: ModelFile) -> None:
        schema = self._schema
        params = self._params()
        if saved := fitted.get("loss"):  # which `set_params` may have changed since
            power, quantile = float(saved["power"]), float(saved["quantile"])
            loss = parameters_from_json(saved)["loss"]
            params = replace(params, loss=loss, power=power, quantile=quantile)
        self._fitted_loss = _loss_in(params)
        model = BoostedModel.read(file, schema, self._algorithm, params)
        setup = read_setup(fitted, file, schema, model)
        self._keep(setup, model, Gains.read(file, self.n_features_in_, model.derived))
        if (names := fitted.get("init_columns")) is not None:
            self._init_columns = tuple(map(str, names))
        self.stop_reason_ = fitted["stop_reason"]
        require(self.stop_reason_ in get_args(StopReason), "the stop reason is unknown")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _loss_in(params: BoostingParams) -> dict[str, Any]:
    """As JSON values."""
    return parameters_to_json(
        {each: getattr(params, each) for each in ("loss", "power", "quantile")}
    )


@dataclass(kw_only=True, repr=False, eq=False)
class TunedTrees(BoostedTrees):
    """The estimators that are fitted by MarginBoost's loop, which can choose more for itself."""

    n_estimators: int | Auto = "auto"
    learning_rate: float | Auto = "auto"
    min_leaf_weight: float | Auto = "auto"
    l2_regularization: float | Auto = "auto"
    max_features: float | Auto = "auto"
    subsample: float | Auto = "auto"
    validation_fraction: float | Auto = "auto"
    monotonic_cst: Any = None

    _algorithm = MarginBoost
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BoostedTrees._parameter_constraints,
        **{name: [*BoostedTrees._parameter_constraints[name], AUTO] for name in _TUNED},
        "monotonic_cst": [list, tuple, np.ndarray, dict, None],
    }
